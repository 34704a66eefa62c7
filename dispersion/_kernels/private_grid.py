"""Each private curve as a score from 0 to 1 on a public grid.

A record's score depends on that record and on public settings alone, and is checked to be in range.
So whatever a curve holds, replacing it moves the total by at most 1, up to a known rounding error.
A score is a curve of the *step*, which is the index of a grid point, held as a float.

For example, with the domain [0, 1] and the range [0, 10], a curve that is 5 up to 0.25 and 30 after
it scores 0.5 on the first 2**30 steps, and 1 on the others. A slope that leaves the range is
bisected until each part is inside it, or is flat.
"""

import math

import numpy as np

from dispersion._kernels import table as tables
from dispersion._kernels.evaluation import (
    compute_stationary_point,
    evaluate_polynomial,
    evaluate_row,
)
from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._kernels.table import ZERO, Polynomial, get_edge, get_polynomial, is_closing_row
from dispersion._typing import Array, Interval

STEP_COUNT = 2**32  # the grid's points are the steps from 0 to this
# A piece whose terms sum to more becomes a staircase, which bounds the rounding error of sums.
MAX_TERM_SUM = 2.0**10
MAX_LEVEL = 40  # all 2**32 steps together are rarely proposed from this level
_STAIR_HEIGHT = 2.0**-10
_MAX_SPLITS = 8192  # of one piece: more than a staircase from 0 to 1 and back needs
_MAX_ROWS_PER_PIECE = _MAX_SPLITS + 4  # with the zero scores on both sides, and the closing row
_MAX_BISECTION_DEPTH = 64
_LEVEL_ROUNDING = 1.0 - 2.0**-50  # so that a level never exceeds the true deficit


@inline_kernel
def _compute_point(domain: Interval, step: float) -> float:
    """Return the point with index `step`, from 0 to `STEP_COUNT`, of a uniform grid on `domain`."""
    low, high = domain
    return high if step == STEP_COUNT else min(low + (high - low) * (step / STEP_COUNT), high)


get_grid_point = kernel(_compute_point)


@inline_kernel
def _find_step(domain: Interval, x: float) -> float:
    """Return the first step whose grid point is at least `x`, or `STEP_COUNT + 1` if none is.

    A step is an index, held as a float, into the uniform grid of `STEP_COUNT + 1` points on
    `domain`.
    """
    low, high = domain
    if not low < x <= high:
        return 0.0 if x <= low else STEP_COUNT + 1.0
    guess = float(np.ceil((x - low) / (high - low) * STEP_COUNT))
    if _compute_point(domain, guess - 1.0) < x <= _compute_point(domain, guess):
        return guess
    below = 0.0
    above = float(STEP_COUNT)
    while above - below > 1.0:
        middle = np.floor((below + above) / 2)
        if _compute_point(domain, middle) < x:
            below = middle
        else:
            above = middle
    return above


@kernel
def find_steps(domain: Interval, points: Array) -> Array:
    """Return, for each of `points`, the first step whose grid point is not below it.

    A step is an index, held as a float, into the uniform grid of `STEP_COUNT + 1` points on
    `domain`.
    """
    return np.array([_find_step(domain, x) for x in points])


@inline_kernel
def _compute_range(polynomial: Polynomial, first: float, last: float) -> tuple[float, float]:
    """Return `(min, max)` of `polynomial` on [`first`, `last`], or NaNs if it evaluates to NaN."""
    first_value = evaluate_polynomial(polynomial, first)
    last_value = evaluate_polynomial(polynomial, last)
    inner_value = first_value
    stationary_point = compute_stationary_point(polynomial)
    if first < stationary_point < last:
        inner_value = evaluate_polynomial(polynomial, stationary_point)
    if math.isnan(first_value + last_value + inner_value):
        return math.nan, math.nan
    return min(first_value, last_value, inner_value), max(first_value, last_value, inner_value)


@inline_kernel
def _find_row_start(domain: Interval, table: Array, row: int) -> float:
    """Return the index of the first grid point of `domain` at or after the edge of `table[row]`.

    If `row` ends a curve, its edge belongs to that curve, so the point is strictly after it.
    """
    x = get_edge(table, row)
    return _find_step(domain, np.nextafter(x, math.inf) if is_closing_row(table, row) else x)


@inline_kernel
def _clip_score(score: float) -> float:
    """Return `score` clipped to [0, 1]. NaN becomes 0."""
    return min(score, 1.0) if score > 0.0 else 0.0


@inline_kernel
def _rescale_piece(
    table: Array, row: int, domain: Interval, worst_and_best: Interval
) -> Polynomial:
    """Return the curve's piece in `table[row]` as a polynomial of the grid index on `domain`.

    Its values are rescaled so that the utilities `worst_and_best` become 0 and 1.
    """
    low, high = domain
    worst, best = worst_and_best
    step_length = (high - low) / STEP_COUNT
    spread = best - worst
    _, linear, quadratic = get_polynomial(table, row)
    return (
        (evaluate_row(table, row, low) - worst) / spread,
        (linear + 2.0 * quadratic * low) * step_length / spread,
        quadratic * step_length * step_length / spread,
    )


@inline_kernel
def _append_piece(
    scores: Array, row_count: int, curve_start: int, step: float, polynomial: Polynomial
) -> int:
    """Append a piece that starts at grid index `step` to `scores[:row_count]`.

    Return the table's new row count. Nothing is appended if the curve that starts at row
    `curve_start` ends with that polynomial.
    """
    if row_count > curve_start and get_polynomial(scores, row_count - 1) == polynomial:
        return row_count
    tables.write_row(scores, row_count, step, polynomial)
    return row_count + 1


@kernel
def compute_scores(table: Array, domain: Interval, worst_and_best: Interval) -> Array:
    """Convert each curve concatenated in `table` to a score for the exponential mechanism.

    A score is a curve of the index, in [0, STEP_COUNT + 1], into a uniform grid on `domain`.
    Utilities are mapped from `worst_and_best` to [0, 1], and clipped. Outside its own domain a
    curve scores 0. Return the scores' tables, concatenated likewise.
    """
    scores = tables.allocate(2 * len(table) + 2 * _MAX_SPLITS, tables.get_degree(table))
    row_count = 0
    curve_start = 0
    stops = np.empty(_MAX_BISECTION_DEPTH)  # a stack of the ends of the parts still to be written
    for row in range(len(table)):
        if len(scores) - row_count < _MAX_ROWS_PER_PIECE:
            scores = np.concatenate((scores, np.empty_like(scores)))
        if row_count == curve_start:
            step = _find_row_start(domain, table, row)
            if step > 0.0:
                row_count = _append_piece(scores, row_count, curve_start, 0.0, ZERO)
        if is_closing_row(table, row):
            if step <= STEP_COUNT:
                row_count = _append_piece(scores, row_count, curve_start, step, ZERO)
            tables.write_closing_row(scores, row_count, STEP_COUNT + 1.0)
            row_count += 1
            curve_start = row_count
            continue
        stops[0] = _find_row_start(domain, table, row + 1)
        polynomial = _rescale_piece(table, row, domain, worst_and_best)
        constant, linear, quadratic = polynomial
        term_sum = abs(constant) + STEP_COUNT * (abs(linear) + STEP_COUNT * abs(quadratic))
        has_small_terms = term_sum <= MAX_TERM_SUM
        flatness_tolerance = 0.0 if has_small_terms else _STAIR_HEIGHT
        depth = 0
        split_count = 0
        while depth >= 0:
            if step >= stops[depth]:
                depth -= 1
                continue
            minimum, maximum = _compute_range(polynomial, step, stops[depth] - 1.0)
            is_flat = _clip_score(maximum) - _clip_score(minimum) <= flatness_tolerance
            if has_small_terms and minimum >= 0.0 and maximum <= 1.0:
                row_count = _append_piece(scores, row_count, curve_start, step, polynomial)
            elif is_flat or split_count == _MAX_SPLITS:
                stair = ((_clip_score(minimum) + _clip_score(maximum)) / 2, 0.0, 0.0)
                row_count = _append_piece(scores, row_count, curve_start, step, stair)
            else:
                stops[depth + 1] = np.floor((step + stops[depth]) / 2)
                depth += 1
                split_count += 1
                continue
            step = stops[depth]
    return scores[:row_count]


@inline_kernel
def _compute_max_score(scores: Array) -> float:
    """Return the exponential mechanism's largest total score at any point of its grid.

    `scores` is the table of that score as a curve of the grid index, with integer edges and pieces
    of degree at most 2. The sampler subtracts this maximum, so that no weight overflows.
    """
    max_score = -math.inf
    for row in range(len(scores) - 1):
        first = get_edge(scores, row)
        last = get_edge(scores, row + 1) - 1.0
        stationary_step = np.rint(compute_stationary_point(get_polynomial(scores, row)))
        for step in (first, last, stationary_step if first < stationary_step < last else first):
            max_score = max(max_score, evaluate_row(scores, row, step))
    return max_score


@kernel
def build_proposal_cells(scores: Array, rate: float) -> tuple[float, Array, Array]:
    """Partition the grid into intervals (cells) for rejection sampling from exp(rate * score).

    `scores` is the table of the score as a curve of the grid index. A cell is bisected until
    rate * score varies by at most 1 on it, or its level is `MAX_LEVEL`. Its level is an integer
    lower bound on rate * (maximum score - score) there.

    Return the maximum score; each cell's first index and then the grid's end; and the levels.
    """
    max_score = _compute_max_score(scores)
    cell_starts = [get_edge(scores, 0)]
    levels = [np.int8(0)]  # a placeholder, which gives the list its type
    stops = np.empty(_MAX_BISECTION_DEPTH)
    for row in range(len(scores) - 1):
        depth = 0
        stops[0] = get_edge(scores, row + 1)
        while depth >= 0:
            first = cell_starts[-1]
            minimum, maximum = _compute_range(
                get_polynomial(scores, row), first, stops[depth] - 1.0
            )
            deficit = rate * (max_score - maximum) * _LEVEL_ROUNDING
            if rate * (maximum - minimum) > 1.0 and deficit < MAX_LEVEL:
                stops[depth + 1] = np.floor((first + stops[depth]) / 2)
                depth += 1
                continue
            cell_starts.append(stops[depth])
            levels.append(np.int8(max(0.0, min(deficit, MAX_LEVEL))))
            depth -= 1
    return max_score, np.array(cell_starts), np.array(levels)[1:]
