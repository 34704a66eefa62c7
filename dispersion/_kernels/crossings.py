"""The rho at which two scores of the form value / size**rho cross.

The logarithm of each score is a line in rho. With float64 logarithms, lines that meet in one point
appear to meet in several nearby points, and the intervals between those have orders that the
algorithm never takes. So an *extended logarithm* keeps 94 fractional bits, as two floats on fixed
grids whose differences are exact, and a crossing is rounded to the nearest float.
"""

import math
from decimal import Context, Decimal
from fractions import Fraction
from typing import Protocol

import numpy as np

from dispersion._kernels.exact import fused_multiply_add, two_sum
from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._typing import Array

DoubleDouble = tuple[float, float]  # the unevaluated sum of a float and a far smaller one
EXTENDED_LOG = create_record_dtype(coarse="f8", fine="f8")
# This times 1 + |rho| exceeds the error in a difference of two log scores that are computed from
# the `coarse` parts alone. Each of those parts is within 2**-43 of its logarithm.
COARSE_TOLERANCE = 2.0**-39


class ExtendedLog(Protocol):
    """A record of dtype `EXTENDED_LOG`. The logarithm is `coarse + fine`."""

    coarse: float  # a multiple of 2**-42
    fine: float  # a multiple of 2**-94


def _round_to_double_double(number: Fraction) -> DoubleDouble:
    """Return the float nearest to `number`, and the float nearest to the remainder."""
    high = float(number)
    return high, float(number - Fraction(high))


_LN2 = _round_to_double_double(Fraction(Decimal(2).ln(Context(prec=40))))
# ln(m) = z * (2/1 + 2/3 z^2 + 2/5 z^4 + ...) for z = (m - 1)/(m + 1). Here z^2 < 1/33, so the
# terms after the first 20 are below 2**-100.
_SERIES_COEFFICIENTS = np.array(
    [_round_to_double_double(Fraction(2, 2 * power + 1)) for power in range(20)]
)


@inline_kernel
def _multiply_add(a: DoubleDouble, b: DoubleDouble, c: DoubleDouble) -> DoubleDouble:
    """Return `a * b + c` in double-double arithmetic, where a number is a pair (high, low)."""
    product = a[0] * b[0]
    total, sum_error = two_sum(product, c[0])
    product_error = fused_multiply_add(a[0], b[0], -product) + (a[0] * b[1] + a[1] * b[0])
    return total, sum_error + (product_error + c[1])


@inline_kernel
def _divide(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return `a / b` in double-double arithmetic, where a number is a pair (high, low)."""
    quotient = a[0] / b[0]
    remainder = fused_multiply_add(-quotient, b[0], a[0]) + (a[1] - quotient * b[1])
    return quotient, remainder * (1.0 / b[0])


@kernel
def compute_extended_logs(numbers: Array) -> Array:
    """Return the natural logarithms of the positive `numbers`, as `EXTENDED_LOG` records.

    Both arrays have shape (n,). A logarithm is its record's `coarse + fine`, rounded to 94
    fractional bits.
    """
    # Each stage is a separate loop over all the numbers, so that it is vectorised.
    count = len(numbers)
    exponents = np.empty(count)
    z_high = np.empty(count)
    z_low = np.empty(count)
    square_high = np.empty(count)
    square_low = np.empty(count)
    zero = (0.0, 0.0)
    for i in range(count):
        mantissa, exponent = math.frexp(numbers[i])
        # Move the mantissa into [sqrt(1/2), sqrt(2)), without a branch.
        needs_doubling = mantissa < math.sqrt(0.5)
        mantissa *= 1.0 + needs_doubling
        exponents[i] = exponent - needs_doubling
        z = _divide((mantissa - 1.0, 0.0), two_sum(mantissa, 1.0))
        z_high[i], z_low[i] = z
        square_high[i], square_low[i] = _multiply_add(z, z, zero)

    series_high = np.zeros(count)
    series_low = np.zeros(count)
    for term in range(len(_SERIES_COEFFICIENTS) - 1, -1, -1):  # Horner's method in z^2
        coefficient = (_SERIES_COEFFICIENTS[term, 0], _SERIES_COEFFICIENTS[term, 1])
        for i in range(count):
            series = (series_high[i], series_low[i])
            square = (square_high[i], square_low[i])
            series_high[i], series_low[i] = _multiply_add(series, square, coefficient)

    logs = np.empty(count, EXTENDED_LOG)
    for i in range(count):
        exponent_log = _multiply_add((exponents[i], 0.0), _LN2, zero)
        series = (series_high[i], series_low[i])
        high, low = _multiply_add((z_high[i], z_low[i]), series, exponent_log)
        logs[i].coarse = np.rint((high + low) * 2.0**42) * 2.0**-42
        logs[i].fine = np.rint(((high - logs[i].coarse) + low) * 2.0**94) * 2.0**-94
    return logs


@inline_kernel
def compute_crossing(
    log_value_a: ExtendedLog,
    log_size_a: ExtendedLog,
    log_value_b: ExtendedLog,
    log_size_b: ExtendedLog,
) -> float:
    """Return the float nearest to the rho at which a and b have equal `value / size**rho`.

    Each argument is a logarithm in extended precision, `coarse + fine`. The two sizes must differ.
    """
    log_value_ratio = two_sum(
        log_value_b.coarse - log_value_a.coarse, log_value_b.fine - log_value_a.fine
    )
    log_size_ratio = two_sum(
        log_size_b.coarse - log_size_a.coarse, log_size_b.fine - log_size_a.fine
    )
    quotient, correction = _divide(log_value_ratio, log_size_ratio)
    return quotient + correction


@inline_kernel
def subtract_logs(a: ExtendedLog, b: ExtendedLog) -> float:
    """Return the difference `a - b` of two extended logarithms, rounded once to a float."""
    return (a.coarse - b.coarse) + (a.fine - b.fine)
