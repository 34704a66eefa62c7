"""Comparisons, extrema and sorts of traced arrays.

Each narrows the run's interval only to where its own result changes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dispersion._kernels import lines
from dispersion._typing import Array
from dispersion.tracing.coefficients import (
    AFFINE_FORM,
    ARRAY_ROUNDINGS,
    Coefficients,
    FloatOrArray,
    convert_to_coefficients,
    get_common_form,
)
from dispersion.tracing.context import ROUNDING_UNIT, TraceContext
from dispersion.tracing.numbers import Traced
from dispersion.tracing.operators import reshape_like


def _run_decision_kernel(
    context: TraceContext,
    kernel: Callable[..., Array],
    *arguments: object,
    expected_duplicates: int,
    roundings: float = ARRAY_ROUNDINGS,
) -> Array:
    """Return `kernel(*arguments, ...)`, which compares scores (functions of rho) at `context.rho`.

    The result is a decision, such as the indices of the minima or a sorted order. `context` records
    the nearest values of rho at which it changes: above, at and below the current one.

    Scores with equal coefficients may differ by rounding as floats, so more of them than
    `expected_duplicates` mark the run as sensitive to rounding. `roundings` is the scores' relative
    error, in units of `ROUNDING_UNIT`.
    """
    if math.isnan(context.rho):  # the run that created these scores has ended
        context.record_stale_comparison()
    search_window = (
        context.rho,
        context.window_left,
        context.window_right,
        context.max_tie_radius,
        roundings * ROUNDING_UNIT,
    )
    tie_report = lines.EMPTY_TIE_REPORT.copy()
    result = kernel(*arguments, search_window, tie_report)
    *ties, duplicate_count, near_equal_count = tie_report.tolist()
    if duplicate_count > expected_duplicates or near_equal_count > 0:
        context.is_rounding_sensitive = True
    for point, radius in (ties[:2], ties[2:4], ties[4:]):
        if not math.isnan(point):
            context.record_crossing(point, radius)
    return result


def _count_expected_duplicates(values: FloatOrArray) -> int:
    """Return how many equal entries of the array `values` are no sign of a tie: 2 or 1.

    A square matrix is assumed to be symmetric, so each of its entries should occur twice.
    """
    is_square = np.ndim(values) == 2 and len(values) == values.shape[1]
    return 2 if is_square else 1


def _broadcast_and_flatten(values: FloatOrArray, shape: tuple[int, ...]) -> Array:
    """Return `values` broadcast to `shape`, as a contiguous 1-D array."""
    has_shape = shape != () and np.shape(values) == shape
    broadcast: Array = values if has_shape else np.full(shape, values)
    return broadcast.ravel()


def compute_difference_signs(
    context: TraceContext,
    left: Coefficients,
    right: Coefficients,
    roundings: float = ARRAY_ROUNDINGS,
) -> Array:
    """Return the elementwise sign of `left - right`, two arrays of functions of rho.

    The signs are those at `context.rho`, and `context` records where one would change. A sign is 0
    on a tie, and NaN for a NaN operand. `roundings` is the operands' relative error, in units of
    `ROUNDING_UNIT`.
    """
    shape = np.broadcast(left.constant, right.constant).shape
    right_shape = shape if np.ndim(right.constant) else ()  # the kernel broadcasts a single score
    signs = _run_decision_kernel(
        context,
        lines.compare_scores,
        _broadcast_and_flatten(left.constant, shape),
        _broadcast_and_flatten(left.rate, shape),
        _broadcast_and_flatten(right.constant, right_shape),
        _broadcast_and_flatten(right.rate, right_shape),
        *get_common_form(context, left, right),
        expected_duplicates=_count_expected_duplicates(left.constant),
        roundings=roundings,
    )
    operands = (left.constant, right.constant)
    if len(shape) < 2 or all(np.ndim(each) < 2 or each.flags.c_contiguous for each in operands):
        return signs.reshape(shape)
    # numpy's own comparison shows which memory order the result must have.
    return reshape_like(signs, np.less(*operands))


def compare_with_threshold(
    relation: Callable[[Any, Any], Any], threshold: Traced, array: Array
) -> Array:
    """Return the Boolean array `relation(threshold, array)`, for an `array` of constants.

    `threshold` is a function of the parameter rho, taken at its traced value. Its context records
    where it crosses the two nearest elements, which is where the result would change.
    """
    flat_array = array.ravel()
    threshold_value = threshold.evaluate_at_rho()
    result: Array = relation(threshold_value, array)
    floats = convert_to_coefficients(flat_array, threshold.context).constant
    for index in lines.find_neighbours(floats, threshold_value):
        if index < 0:
            continue
        traced_result = relation(threshold, flat_array[index])
        if traced_result != result.flat[index]:  # rho is on a tie with this element
            result[array == flat_array[index]] = traced_result
    return result


def _reshape_to_rows(
    scores: Coefficients, axis: int | None
) -> tuple[Coefficients, tuple[int, ...]]:
    """Return `scores` as a matrix whose rows run along `axis`, and the shape of the other axes.

    If `axis` is None, all the scores are in one row. `scores` holds an array of functions of rho,
    as two coefficient arrays of one shape.
    """
    constants, rates, form = scores
    if axis is None:
        return Coefficients(constants.reshape(1, -1), rates.reshape(1, -1), form), ()
    constants = np.moveaxis(constants, axis, -1)
    rates = np.moveaxis(rates, axis, -1)
    row_length = constants.shape[-1]
    rows = Coefficients(constants.reshape(-1, row_length), rates.reshape(-1, row_length), form)
    return rows, constants.shape[:-1]


def _find_extremum(
    name: str,
    context: TraceContext,
    scores: Coefficients,
    axis: int | tuple[int, ...] | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Array | Coefficients:
    """Apply the numpy reduction `name`, such as "nanargmax", to `scores`, an array of functions.

    They are compared at `context.rho`, and `context` records where the winner changes. Returns
    indices if `name` contains "arg", and otherwise the winners' coefficients. The remaining
    parameters are numpy's.
    """
    if isinstance(axis, tuple) or not scores.constant.size:
        context.fall_back_to_scalars(f"{name} over several axes, or of an empty array")
    rows, result_shape = _reshape_to_rows(scores, axis)
    constants, rates, form = rows
    sign = 1.0 if "min" in name else -1.0
    skips_nan = "nan" in name
    indices = _run_decision_kernel(
        context,
        lines.find_row_minima,
        np.ascontiguousarray(constants),
        np.ascontiguousarray(rates),
        sign,
        skips_nan,
        *(form or AFFINE_FORM),
        expected_duplicates=_count_expected_duplicates(scores.constant) if axis is None else 1,
    )
    if min(indices.tolist()) < 0:
        context.fall_back_to_scalars("scores that underflow, or are all NaN")
    if keepdims:
        result_shape = scores.constant.any(axis=axis, keepdims=True).shape
    if "arg" in name:
        indices = indices.reshape(result_shape)[()]  # `[()]` makes a 0-D array a scalar
        return indices
    selection = (np.arange(len(constants)), indices)
    return Coefficients(
        constants[selection].reshape(result_shape), rates[selection].reshape(result_shape), form
    )


def _argsort_scores(
    context: TraceContext, scores: Coefficients, axis: Any = -1, *arguments: Any, **options: Any
) -> Array:
    """Return the indices that sort `scores`, an array of functions of rho, at `context.rho`.

    `context` records the interval of rho on which that order holds. `axis`, `arguments` and
    `options` are the user's arguments to `np.argsort`.
    """
    constants: Array = scores.constant
    if not constants.size:
        return constants.argsort(axis)
    rows, other_shape = _reshape_to_rows(scores, None if constants.ndim == 1 else axis)
    form = scores.form or AFFINE_FORM
    order: Array = rows.evaluate_at(context.rho).argsort(1, *arguments, **options)
    row_count, row_length = order.shape
    flat_indices = order + row_length * np.arange(row_count)[:, None]
    # The order holds as long as each score stays above its predecessor.
    successors = flat_indices[:, 1:]
    predecessors = flat_indices[:, :-1]
    step_signs = _run_decision_kernel(
        context,
        lines.compare_scores,
        rows.constant.take(successors).ravel(),
        rows.rate.take(successors).ravel(),
        rows.constant.take(predecessors).ravel(),
        rows.rate.take(predecessors).ravel(),
        *form,
        expected_duplicates=0,
    ).reshape(row_count, -1)
    if form.is_power and (step_signs < 0).any() and not context.is_rounding_sensitive:
        context.fall_back_to_scalars("scores that underflow")
    if context.tie_at_rho:  # tied scores keep their original order
        ranks = np.cumsum(np.pad(step_signs != 0, ((0, 0), (1, 0))), axis=1)
        order = np.take_along_axis(order, np.lexsort((order, ranks)), 1)
    if not other_shape:
        return order.reshape(-1)
    return np.moveaxis(order.reshape(*other_shape, -1), -1, axis)


def _sort_scores(
    context: TraceContext, scores: Coefficients, axis: Any = -1, *arguments: Any, **options: Any
) -> Coefficients:
    """Return `scores`, an array of functions of rho, sorted by their values at `context.rho`.

    `axis`, `arguments` and `options` are the user's arguments to `np.sort`.
    """
    order = _argsort_scores(context, scores, axis, *arguments, **options)
    constants = np.take_along_axis(scores.constant, order, axis)
    rates = np.take_along_axis(scores.rate, order, axis)
    if axis is not None:
        constants = np.full_like(scores.constant, constants)  # `np.sort` keeps the memory order
    return Coefficients(constants, rates, scores.form)


def _argpartition_scores(
    context: TraceContext, scores: Coefficients, kth: Any, axis: Any = -1
) -> Array:
    """Return `np.argpartition` of `scores`, an array of functions of rho, at `context.rho`.

    `kth` and `axis` are numpy's. The result may depend on any comparison, so `context` records the
    interval of rho on which the full order holds.
    """
    ranks = _argsort_scores(context, scores, axis, kind="stable").argsort(axis=axis)
    if context.tie_at_rho:
        return np.argpartition(ranks.reshape(scores.constant.shape), kth, axis)
    return np.argpartition(scores.evaluate_at(context.rho), kth, axis)


EXTREMUM_NAMES = (
    *("min", "amin", "nanmin", "argmin", "nanargmin"),
    *("max", "amax", "nanmax", "argmax", "nanargmax"),
)
# By numpy's name. Each takes the context, the array's coefficients and the user's other arguments.
ORDERING_FUNCTIONS: dict[str, Callable[..., Array | Coefficients]] = {
    **{name: partial(_find_extremum, name) for name in EXTREMUM_NAMES},
    "argsort": _argsort_scores,
    "sort": _sort_scores,
    "argpartition": _argpartition_scores,
}
