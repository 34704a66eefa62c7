"""One representation of constants, traced numbers and traced arrays, so that they can be mixed."""

import math
from typing import Any, NamedTuple

import numpy as np

from dispersion.tracing.context import TraceContext
from dispersion.tracing.numbers import Affine, InversePower, Power, Ratio, Scalar

# Arrays do not track their rounding errors, so each is assumed to have this relative error, in
# units of `ROUNDING_UNIT`. It is empirical. Where it is too small, verification widens the tie.
ARRAY_ROUNDINGS = 16.0

type FloatOrArray = Any  # a float or a float array, as the user's operands happen to be


class FunctionForm(NamedTuple):
    """How a score depends on rho.

    It is `constant + rate * t`, or `constant * 2 ** (rate * t)` if `is_power`. The variable t is
    rho, or 1 / rho if `is_inverse`, in which case rho is positive.
    """

    is_power: bool
    is_inverse: bool


AFFINE_FORM = FunctionForm(is_power=False, is_inverse=False)
INVERSE_AFFINE_FORM = FunctionForm(is_power=False, is_inverse=True)


class Coefficients(NamedTuple):
    """A function of the parameter rho (a score), or an array of such functions.

    It is `constant + rate * t` or `constant * 2 ** (rate * t)`, with t = rho or 1 / rho, as `form`
    says. If `form` is None, or where `constant` is not finite, it is just `constant`.
    """

    constant: FloatOrArray
    rate: FloatOrArray = 0.0
    form: FunctionForm | None = None

    def evaluate_at(self, rho: float) -> FloatOrArray:
        """Return the scores at `rho`, in the shape of the coefficients."""
        is_power, is_inverse = self.form or AFFINE_FORM
        values = self.rate * (1 / rho if is_inverse else rho)
        if is_power:
            return self.constant * np.exp2(values)
        values += self.constant
        return values


def convert_to_coefficients(operand: Any, context: TraceContext) -> Coefficients:
    """Return a traced number, or a constant number or array, as `(constant, rate, form)` in rho.

    Any other operand aborts the run with `TraceError`.
    """
    operand_type = type(operand)
    if operand_type is np.ndarray and operand.dtype == np.float64:
        return Coefficients(operand)
    if operand_type is Affine:
        return Coefficients(operand.intercept, operand.slope, AFFINE_FORM)
    if operand_type is Power or operand_type is InversePower:
        form = FunctionForm(True, operand_type is InversePower)
        return Coefficients(operand.scale, operand.rate, form)
    if operand_type is Ratio:
        inverse_terms = operand.get_inverse_terms()
        if inverse_terms is not None:
            constant, rate = inverse_terms
            return Coefficients(constant, rate, INVERSE_AFFINE_FORM)
    if isinstance(operand, np.matrix):
        context.raise_unsupported("np.matrix", "Use an array and @")
    array = np.asarray(operand)
    is_numeric = array.dtype.kind in "fiub"
    if not is_numeric or (operand_type is not np.ndarray and hasattr(operand, "mask")):
        context.fall_back_to_scalars(f"arithmetic between an array and a {operand_type.__name__}")
    return Coefficients(array.astype(float, copy=False))


def convert_to_scalar(score: Coefficients, context: TraceContext) -> Scalar:
    """Convert the coefficients of one function of rho to a number for the user's code.

    The result is a traced number in `context`, or a `np.float64` if `score` is constant.
    """
    constant = float(score.constant)
    rate = float(score.rate)
    is_power, is_inverse = score.form or AFFINE_FORM
    if not rate or not math.isfinite(constant) or (is_power and not constant):
        return np.float64(constant)
    if is_power:
        power_type = InversePower if is_inverse else Power
        return power_type(context, constant, rate)
    if is_inverse:
        numerator = (rate, constant) if constant else (rate,)
        return Ratio(context, numerator, (0.0, 1.0))
    return Affine(
        context, constant, rate, ARRAY_ROUNDINGS * abs(constant), ARRAY_ROUNDINGS * abs(rate)
    )


def get_common_form(
    context: TraceContext, first: Coefficients, *others: Coefficients
) -> FunctionForm:
    """Return how the operands depend on rho: as a line or an exponential, in rho or in 1 / rho.

    Constants fit any form, and alone give `AFFINE_FORM`. If the forms differ, the traced run in
    `context` is aborted and repeated with arrays of traced scalars.
    """
    form = first.form
    for other in others:
        if form is None:
            form = other.form
        elif other.form is not None and other.form != form:
            context.fall_back_to_scalars("arrays of two forms together")
    return form or AFFINE_FORM
