"""Polynomials of low degree as tuples, because numpy's polynomials cost microseconds per call."""

import math
from itertools import zip_longest

import numpy as np

Polynomial = tuple[float, ...]  # the coefficients, with the constant term first


def trim_polynomial(terms: list[float]) -> Polynomial:
    """Remove the trailing zeros from the coefficients `terms`, in place, and return a tuple.

    The constant term always stays.
    """
    while len(terms) > 1 and not terms[-1]:
        terms.pop()
    return tuple(terms)


def add_polynomials(left: Polynomial, right: Polynomial, sign: float = 1.0) -> Polynomial:
    """Return the polynomial `left + sign * right`."""
    pairs = zip_longest(left, right, fillvalue=0.0)
    return trim_polynomial([left_term + sign * right_term for left_term, right_term in pairs])


def multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    """Return the polynomial `left * right`."""
    terms = [0.0] * (len(left) + len(right) - 1)
    for left_degree, left_term in enumerate(left):
        for product_degree, right_term in enumerate(right, left_degree):
            terms[product_degree] += left_term * right_term
    return trim_polynomial(terms)


def evaluate_polynomial(polynomial: Polynomial, x: float) -> float:
    """Return the value of `polynomial` at `x`, by Horner's method."""
    total = 0.0
    for term in reversed(polynomial):
        total = total * x + term
    return total


def get_absolute_terms(polynomial: Polynomial) -> Polynomial:
    """Return the absolute value of each coefficient."""
    return tuple(map(abs, polynomial))


def sum_term_magnitudes(polynomial: Polynomial, x: float) -> float:
    """Return the sum of the terms' absolute values at `x`, which scales the rounding error."""
    return evaluate_polynomial(get_absolute_terms(polynomial), abs(x))


def differentiate_polynomial(polynomial: Polynomial) -> Polynomial:
    """Return the derivative of `polynomial`. That of a constant is the empty tuple."""
    return tuple(degree * term for degree, term in enumerate(polynomial))[1:]


def find_sign_changes(polynomial: Polynomial) -> list[float]:
    """Return the real roots of `polynomial`, unsorted. A quadratic's double root is left out."""
    if len(polynomial) < 2:
        return []
    if len(polynomial) == 2:
        return [-polynomial[0] / polynomial[1]]
    if len(polynomial) > 3:
        return [root.real for root in np.roots(polynomial[::-1]).tolist() if root.imag == 0]
    largest_term = max(map(abs, polynomial))  # dividing by it prevents overflow
    constant, linear, quadratic = (term / largest_term for term in polynomial)
    discriminant = linear * linear - 4 * quadratic * constant
    if discriminant <= 0:
        return []
    # This form of the quadratic formula avoids cancellation.
    scaled_root = -(linear + math.copysign(math.sqrt(discriminant), linear)) / 2
    if not quadratic:
        return [constant / scaled_root]
    return [constant / scaled_root, scaled_root / quadratic]
