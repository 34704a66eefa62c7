"""numpy's ufuncs, applied to the coefficients of traced arrays.

Each rule takes the context and its operands' `Coefficients`, of which at least one depends on rho.
If no `FunctionForm` can represent the result, the rule aborts the run, and the tracer repeats it
with arrays of traced scalars.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels import lines
from dispersion._typing import Array
from dispersion.tracing.coefficients import (
    AFFINE_FORM,
    INVERSE_AFFINE_FORM,
    Coefficients,
    FunctionForm,
    convert_to_scalar,
    get_common_form,
)
from dispersion.tracing.context import TraceContext
from dispersion.tracing.operators import reshape_like
from dispersion.tracing.ordering import compute_difference_signs

type ArrayRule = Callable[..., Coefficients | Array]

_MAX_NATURAL_EXPONENT = 690  # exp(690) is about 1e300, near the limit of a float


def _add_arrays(
    context: TraceContext, left: Coefficients, right: Coefficients, operation: np.ufunc = np.add
) -> Coefficients:
    """Return `operation(left, right)`, the sum or difference of two arrays of functions of rho.

    Each is `constant + rate * t`, with t = rho or 1 / rho. Exponentials abort the traced run.
    """
    form = get_common_form(context, left, right)
    if form.is_power:
        context.fall_back_to_scalars("a sum of powers")
    constants = operation(left.constant, right.constant)
    return Coefficients(constants, operation(left.rate, right.rate), form)


def multiply_line_by_array(
    context: TraceContext, line: Coefficients, factors: Array
) -> Coefficients:
    """Return the coefficients of the array `line * factors`, as functions of the parameter rho.

    `line` is one number, `constant + rate * rho` or `constant + rate / rho`. An infinite factor
    gives an infinity with the sign that the product has at the traced value, `context.rho`.
    """
    constant, rate, form = line
    line_sign = math.copysign(1, line.evaluate_at(context.rho))
    constants, rates, has_nonfinite = lines.scale_line(factors.ravel(), constant, rate, line_sign)
    if has_nonfinite and (form != AFFINE_FORM or context.low < -constant / rate < context.high):
        # An infinite product changes sign at the line's root. Testing a traced number's truth
        # compares it with 0, which makes `context` end the current piece at that root.
        bool(convert_to_scalar(line, context))
    return Coefficients(reshape_like(constants, factors), reshape_like(rates, factors), form)


def _multiply_arrays(
    context: TraceContext, left: Coefficients, right: Coefficients
) -> Coefficients:
    """Return `left * right`, for arrays of functions of rho given as `(constant, rate, form)`.

    Both must be exponentials, or one constant. Otherwise the traced run restarts with scalars.
    """
    if left.form is None:
        left, right = right, left
    form = get_common_form(context, left, right)
    if form.is_power:
        return Coefficients(left.constant * right.constant, left.rate + right.rate, form)
    if right.form is None and type(left.constant) is float:
        return multiply_line_by_array(context, left, right.constant)
    if right.form is not None or not np.isfinite(right.constant).all():
        context.fall_back_to_scalars("this product of arrays")
    return Coefficients(left.constant * right.constant, left.rate * right.constant, form)


def _is_multiple_of_rho(scores: Coefficients) -> bool:
    """Return whether each of the affine `scores` is a nonzero constant times rho."""
    if type(scores.constant) is float:
        return not scores.constant
    return not scores.constant.any() and bool(scores.rate.all())


def _divide_arrays(context: TraceContext, left: Coefficients, right: Coefficients) -> Coefficients:
    """Return `left / right`, for arrays of functions of rho given as `(constant, rate, form)`.

    It supports a line over a constant, a constant over a multiple of rho > 0, and quotients of
    exponentials and constants. Otherwise the traced run restarts with scalars.
    """
    if right.form is None and left.form and not left.form.is_power:
        if np.count_nonzero(right.constant) < np.size(right.constant):
            context.fall_back_to_scalars("a division by zero")
        return Coefficients(left.constant / right.constant, left.rate / right.constant, left.form)
    if left.form is None and right.form == AFFINE_FORM:
        # The line with intercept 0 and slope 1 is rho itself.
        if not (_is_multiple_of_rho(right) and context.decide_line_sign(0.0, 1.0, 0.0, 0.0) > 0):
            context.fall_back_to_scalars("this quotient of arrays")
        inverse_rho = Coefficients(0.0, 1.0, INVERSE_AFFINE_FORM)
        return multiply_line_by_array(context, inverse_rho, np.asarray(left.constant / right.rate))
    form = get_common_form(context, left, right)
    if not form.is_power:
        context.fall_back_to_scalars("this quotient of arrays")
    return Coefficients(left.constant / right.constant, left.rate - right.rate, form)


def _exponentiate_arrays(
    context: TraceContext, base: Coefficients, exponent: Coefficients
) -> Coefficients:
    """Return `base ** exponent`, for arrays of functions of rho given as `(constant, rate, form)`.

    It supports an exponential to a constant, and a positive finite constant to a line. Otherwise
    the traced run restarts with scalars.
    """
    if base.form and base.form.is_power and exponent.form is None:
        constants = base.constant**exponent.constant
        return Coefficients(constants, base.rate * exponent.constant, base.form)
    if base.form or not np.logical_and(base.constant > 0, base.constant < math.inf).all():
        context.fall_back_to_scalars("this power of an array")
    log_base = Coefficients(np.log(base.constant))
    return _compute_exp(context, _multiply_arrays(context, exponent, log_base))


def _compute_sqrt(context: TraceContext, scores: Coefficients) -> Coefficients:
    """Return `np.sqrt(scores)`, for an array of exponentials in the traced parameter rho."""
    return _exponentiate_arrays(context, scores, Coefficients(0.5))


def _compute_exp(context: TraceContext, scores: Coefficients) -> Coefficients:
    """Return `np.exp(scores)` as `constant * 2 ** (rate * t)`, for an array of lines in t.

    t is the traced parameter rho, or 1 / rho. Other `scores` restart the run with scalars.
    """
    if not scores.form or scores.form.is_power:
        context.fall_back_to_scalars("a power of a power")
    is_out_of_range = abs(scores.constant) > _MAX_NATURAL_EXPONENT
    if np.count_nonzero(is_out_of_range) and np.isfinite(scores.constant[is_out_of_range]).any():
        context.fall_back_to_scalars("a power that underflows or overflows at rho = 0")
    form = FunctionForm(is_power=True, is_inverse=scores.form.is_inverse)
    return Coefficients(np.exp(scores.constant), scores.rate / math.log(2), form)


def _compute_log(context: TraceContext, scores: Coefficients) -> Coefficients:
    """Return `np.log(scores)` as lines in t, for an array of `constant * 2 ** (rate * t)`.

    t is the traced parameter rho, or 1 / rho. Other `scores` restart the run with scalars.
    """
    if not (scores.form and scores.form.is_power):
        context.fall_back_to_scalars("the logarithm of anything but a power")
    form = FunctionForm(is_power=False, is_inverse=scores.form.is_inverse)
    return Coefficients(np.log(scores.constant), scores.rate * math.log(2), form)


def select_where(
    context: TraceContext, if_true: Coefficients, if_false: Coefficients, condition: ArrayLike
) -> Coefficients:
    """Return `np.where(condition, if_true, if_false)`, for two arrays of functions of rho."""
    constants = np.where(condition, if_true.constant, if_false.constant)
    rates = np.where(condition, if_true.rate, if_false.rate)
    return Coefficients(constants, rates, get_common_form(context, if_true, if_false))


def _select_by_relation(
    context: TraceContext, left: Coefficients, right: Coefficients, relation: np.ufunc
) -> Coefficients:
    """Return the elementwise maximum (`relation` is `np.greater`) or minimum (`np.less`).

    The operands are arrays of functions of rho, compared at `context.rho`, and `context` records
    where a choice would change. NaN propagates.
    """
    holds = relation(compute_difference_signs(context, left, right), 0)
    return select_where(context, left, right, holds | np.isnan(left.constant))


def _negate_array(context: TraceContext, scores: Coefficients) -> Coefficients:
    """Return `-scores`, for an array of functions of the traced parameter rho."""
    return _multiply_arrays(context, scores, Coefficients(-1.0))


def _compute_absolute(context: TraceContext, scores: Coefficients) -> Coefficients:
    """Return `abs(scores)`, for an array of functions of rho, by their signs at `context.rho`.

    `context` records the interval of rho on which those signs hold.
    """
    return _select_by_relation(context, scores, _negate_array(context, scores), np.greater)


def multiply_matrices(
    context: TraceContext, left: Coefficients, right: Coefficients
) -> Coefficients:
    """Return `left @ right`, where one is affine in rho or 1 / rho, and one is a finite constant.

    For other operands, the traced run in `context` restarts with scalars.
    """
    form = get_common_form(context, left, right)
    constant_operand = right if left.form else left
    if constant_operand.form or form.is_power or not np.isfinite(constant_operand.constant).all():
        context.fall_back_to_scalars("this product of arrays")
    constants = left.constant @ right.constant
    rates = left.rate @ right.constant if left.form else left.constant @ right.rate
    return Coefficients(constants, rates, form)


def _compare_arrays(
    context: TraceContext, left: Coefficients, right: Coefficients, relation: np.ufunc
) -> Array:
    """Compare two arrays of functions of the parameter rho, at its traced value `context.rho`.

    Returns the Boolean array `relation(left, right)`. `context` records where an entry of that
    would change, so that it knows the interval of rho on which this run's decisions hold.
    """
    result: Array = relation(compute_difference_signs(context, left, right), 0)
    return result


def _classify_scores(context: TraceContext, scores: Coefficients, predicate: np.ufunc) -> Array:
    """Return the Boolean array `predicate(scores)`, for `np.isnan`, `np.isinf` or `np.isfinite`.

    `scores` are functions of rho, and their constant terms alone decide the result.
    """
    result: Array = predicate(scores.constant)
    return result


RELATIONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_PREDICATES = (np.isnan, np.isinf, np.isfinite)
UFUNC_RULES: dict[np.ufunc, ArrayRule] = {
    np.add: _add_arrays,
    np.subtract: partial(_add_arrays, operation=np.subtract),
    np.multiply: _multiply_arrays,
    np.divide: _divide_arrays,
    np.power: _exponentiate_arrays,
    np.matmul: multiply_matrices,
    np.negative: _negate_array,
    np.exp: _compute_exp,
    np.sqrt: _compute_sqrt,
    np.log: _compute_log,
    np.maximum: partial(_select_by_relation, relation=np.greater),
    np.minimum: partial(_select_by_relation, relation=np.less),
    np.absolute: _compute_absolute,
    **{predicate: partial(_classify_scores, predicate=predicate) for predicate in _PREDICATES},
    **{relation: partial(_compare_arrays, relation=relation) for relation in RELATIONS},
}
