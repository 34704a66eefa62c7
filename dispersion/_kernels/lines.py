"""Comparisons of arrays of scores for the tracer: their order at rho, and where that next changes.

For example, at rho = 1 the least of the scores 2 + rho, 4 and 3·rho + 1 is the first. The second
crosses it at rho = 2, and the third at 0.5. So `find_row_minima` returns 0, and reports those two
crossings. Where the other two scores cross each other does not matter.

A score is `constant + rate * t`, or `constant * 2 ** (rate * t)` if `is_power`. The variable t is
rho, or 1 / rho if `is_inverse`.
"""

import math

import numpy as np

from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._typing import Array

# (intercept, slope, intercept_magnitude, slope_magnitude). The magnitudes are those of the terms
# that were subtracted, and so scale the rounding error.
DifferenceLine = tuple[float, float, float, float]
# (rho, left, right, max_tie_radius, relative_error). Crossings outside [left, right] are ignored.
SearchWindow = tuple[float, float, float, float, float]

# A tie report has shape (8,). It starts with three pairs (point, radius), which are NaN if absent:
# the nearest tie above rho, the widest tie at rho, and the nearest tie below. Two counts follow.
EMPTY_TIE_REPORT = np.array([math.nan] * 6 + [0.0, 0.0])
_TIE_AT_RHO = 2
_DUPLICATE_COUNT = 6  # of comparisons between scores that are equal at every rho
_NEAR_EQUAL_COUNT = 7  # positive if rounding may have decided any other comparison

_EXACT_SIGN = -1.0  # as an intercept magnitude: the intercept is the sign at every rho
_SUB_EPSILON_DIFFERENCE = 1e-17  # stands for the difference of two logarithms that round alike
_PRUNING_MARGIN = 1e-12  # relative to a score's terms; over 100 times their rounding error


@kernel
def scale_line(
    factors: Array, constant: float, rate: float, line_sign: float
) -> tuple[Array, Array, bool]:
    """Multiply the line `constant + rate * t` by each of `factors`, of shape (n,).

    Returns the products' constants and rates, each of shape (n,), and whether any factor is not
    finite. Such a factor gives the constant `factor * line_sign` and the rate 0.
    """
    constants = np.empty_like(factors)
    rates = np.empty_like(factors)
    nonfinite_count = 0
    for i in range(len(factors)):
        factor = factors[i]
        # Selections instead of branches let the loop be vectorised.
        is_finite = abs(factor) < math.inf
        constants[i] = factor * (constant if is_finite else line_sign)
        rates[i] = factor * rate if is_finite else 0
        nonfinite_count += not is_finite
    return constants, rates, nonfinite_count > 0


@kernel
def find_neighbours(values: Array, threshold: float) -> tuple[int, int]:
    """Return the indices of the largest value <= `threshold` and the smallest value above it.

    `values` has shape (n,) and is unsorted. An index is -1 if there is no such finite value.
    """
    value_below = -math.inf
    value_above = math.inf
    index_below = -1
    index_above = -1
    for i in range(len(values)):
        # `&` gives one branch that is rarely taken, where `and` would give two unpredictable ones.
        if (value_below < values[i]) & (values[i] < value_above):
            if values[i] <= threshold:
                value_below = values[i]
                index_below = i
            else:
                value_above = values[i]
                index_above = i
    return index_below, index_above


@inline_kernel
def _compute_difference_line(
    left_constant: float,
    left_rate: float,
    right_constant: float,
    right_rate: float,
    is_power: bool,
    is_inverse: bool,
) -> DifferenceLine:
    """Return a line in rho that has the sign of the left score minus the right score.

    A score is `constant + rate * t`, or `constant * 2**(rate * t)` if `is_power`, where t is rho,
    or 1 / rho if `is_inverse`. The result is (intercept, slope, intercept_magnitude,
    slope_magnitude), where the magnitudes scale the rounding errors. Powers are compared by their
    logarithms.
    """
    are_finite = abs(left_constant) < math.inf and abs(right_constant) < math.inf
    if not are_finite or (is_power and not left_constant * np.sign(right_constant) > 0.0):
        # The constants decide alone: one is not finite, or two powers differ in sign or are 0.
        sign = 0.0 if left_constant == right_constant else np.sign(left_constant - right_constant)
        return sign, 0.0, _EXACT_SIGN, 0.0
    if is_power:
        sign = np.sign(left_constant)
        left_log = math.log2(abs(left_constant))
        right_log = math.log2(abs(right_constant))
        constant = sign * (left_log - right_log)
        if not constant:
            constant = np.sign(left_constant - right_constant) * _SUB_EPSILON_DIFFERENCE
        rate = sign * (left_rate - right_rate)
        constant_magnitude = 1.0 + abs(left_log) + abs(right_log)
    else:
        constant = left_constant - right_constant
        rate = left_rate - right_rate
        constant_magnitude = abs(left_constant) + abs(right_constant)
    rate_magnitude = abs(left_rate) + abs(right_rate)
    if is_inverse:  # multiplying by rho > 0 keeps the sign, and swaps the coefficients
        return rate, constant, rate_magnitude, constant_magnitude
    return constant, rate, constant_magnitude, rate_magnitude


@inline_kernel
def _decide_sign(line: DifferenceLine, search_window: SearchWindow, tie_report: Array) -> float:
    """Return the sign of `line` at the window's rho, or 0 within rounding error of its root.

    `line` is a difference of two scores, from `_compute_difference_line`. `search_window` is (rho,
    left, right, max_tie_radius, relative_error). A root in [left, right] is written to
    `tie_report`, of shape (8,), if it is the nearest so far on its side of rho.
    """
    intercept, slope, intercept_magnitude, slope_magnitude = line
    rho, left, right, max_tie_radius, relative_error = search_window
    if intercept_magnitude == _EXACT_SIGN:
        return intercept
    max_magnitude = intercept_magnitude + slope_magnitude * max(abs(left), abs(right))
    rounding_error = relative_error * max_magnitude
    left_value = intercept + slope * left
    right_value = intercept + slope * right
    if min(left_value, right_value) > rounding_error:
        return 1.0
    if max(left_value, right_value) < -rounding_error:
        return -1.0
    if slope == 0.0:
        if intercept != 0.0:
            tie_report[_NEAR_EQUAL_COUNT] += 1.0
        elif slope_magnitude > 0.0:
            tie_report[_DUPLICATE_COUNT] += 1.0
        return float(np.sign(intercept))
    root = -intercept / slope
    radius = relative_error * (intercept_magnitude + slope_magnitude * abs(root)) / abs(slope)
    if not radius <= max_tie_radius:
        radius = 0.0
        tie_report[_NEAR_EQUAL_COUNT] = 1.0
    if root + radius < rho:
        side = 1
    elif root - radius > rho:
        side = -1
    else:
        side = 0
    # This keeps the tie that reaches closest to rho, or the widest if `side` is 0. The test is
    # negated so that it passes on an empty entry, which is NaN.
    index = _TIE_AT_RHO + 2 * side
    if not side * root + radius <= side * tie_report[index] + tie_report[index + 1]:
        tie_report[index] = root
        tie_report[index + 1] = radius
    return side * float(np.sign(slope))


@kernel
def compare_scores(
    left_constants: Array,
    left_rates: Array,
    right_constants: Array,
    right_rates: Array,
    is_power: bool,
    is_inverse: bool,
    search_window: SearchWindow,
    tie_report: Array,
) -> Array:
    """Return the sign at rho of each left score minus its right score, with shape (n,).

    A score is `constant + rate * t`, or `constant * 2**(rate * t)` if `is_power`, where t is rho,
    or 1 / rho if `is_inverse`. `search_window` holds rho, the interval to search for crossings, and
    tolerances. The left arrays have shape (n,), and the right ones (n,) or (1,). A sign is 0 on a
    tie. The crossings nearest to rho are written to `tie_report`.
    """
    signs = np.empty(len(left_constants))
    right_stride = int(len(right_constants) > 1)
    for i in range(len(left_constants)):
        right_index = i * right_stride
        line = _compute_difference_line(
            left_constants[i],
            left_rates[i],
            right_constants[right_index],
            right_rates[right_index],
            is_power,
            is_inverse,
        )
        signs[i] = _decide_sign(line, search_window, tie_report)
    return signs


@inline_kernel
def _find_minimum_index(
    constants: Array, rates: Array, sign: float, variable: float, is_power: bool, skips_nan: bool
) -> int:
    """Return the first index at which `sign * score` is least, for coefficients of shape (n,).

    A score is `constant + rate * variable`, or `constant * 2**(rate * variable)` if `is_power`. The
    first NaN is the minimum, as in `np.argmin`, unless `skips_nan`. The result is then -1 if all
    the scores are NaN.
    """
    best_index = -1
    minimum = math.nan
    for i in range(len(constants)):
        if is_power:
            value = sign * (constants[i] * 2.0 ** (rates[i] * variable))
        else:
            value = sign * (constants[i] + rates[i] * variable)
        if not value >= minimum:  # also if either is NaN
            if not math.isnan(value):
                best_index = i
                minimum = value
            elif not skips_nan:
                return i
    return best_index


@kernel
def find_row_minima(
    constants: Array,
    rates: Array,
    sign: float,
    skips_nan: bool,
    is_power: bool,
    is_inverse: bool,
    search_window: SearchWindow,
    tie_report: Array,
) -> Array:
    """Return for each row the first column at which `sign * score` is least at rho.

    A score is `constant + rate * t`, or `constant * 2**(rate * t)` if `is_power`, where t is rho,
    or 1 / rho if `is_inverse`. `search_window` holds rho, the interval to search for crossings, and
    tolerances. The coefficients have shape (rows, columns), and the result (rows,). An entry is -1
    if the scores underflow, or if `skips_nan` and all are NaN. The nearest points at which any
    row's minimum changes are written to `tie_report`.
    """
    rho, left, right, _, _ = search_window
    indices = np.empty(len(constants), np.int64)
    max_duplicate_count = 0.0
    for row in range(len(constants)):
        row_constants = constants[row]
        row_rates = rates[row]
        variable = 1 / rho if is_inverse else rho
        best = _find_minimum_index(row_constants, row_rates, sign, variable, is_power, skips_nan)
        indices[row] = best
        best_constant = row_constants[best]
        best_rate = row_rates[best]
        if math.isnan(best_constant):
            continue
        # An affine score that exceeds the minimum at both ends of the window cannot cross it.
        magnitude = abs(best_constant) + abs(best_rate) * (abs(left) + abs(right))
        margin = math.inf if is_power or is_inverse else _PRUNING_MARGIN * magnitude
        left_bound = sign * (best_constant + best_rate * left) + margin
        right_bound = sign * (best_constant + best_rate * right) + margin
        tie_report[_DUPLICATE_COUNT] = 0.0
        for i in range(len(row_constants)):
            exceeds_on_left = sign * (row_constants[i] + row_rates[i] * left) > left_bound
            exceeds_on_right = sign * (row_constants[i] + row_rates[i] * right) > right_bound
            if exceeds_on_left & exceeds_on_right:  # one branch instead of two
                continue
            line = _compute_difference_line(
                row_constants[i], row_rates[i], best_constant, best_rate, is_power, is_inverse
            )
            difference_sign = sign * _decide_sign(line, search_window, tie_report)
            if difference_sign == 0.0 and i < indices[row]:
                indices[row] = i
            elif difference_sign < 0.0 and is_power and not tie_report[_NEAR_EQUAL_COUNT]:
                indices[row] = -1  # the logarithms contradict the values, which have underflowed
        max_duplicate_count = max(max_duplicate_count, tie_report[_DUPLICATE_COUNT])
    tie_report[_DUPLICATE_COUNT] = max_duplicate_count
    return indices
