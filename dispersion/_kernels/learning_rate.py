"""The learning rate of exponential weights: fixed, or adaptive in the manner of AdaHedge.

The adaptive rate is 8 / (an estimate of the utilities' range + the mixability gaps so far), rounded
down to a power of two so that the weights are recomputed only when that sum doubles.

The estimate is the range of the first non-constant utility, and much less if a tiny part of the
domain accounts for that range. The first gap is capped at the estimate. An estimate that is too
small is soon corrected by the gaps, whereas one that is too large would keep the rate low for good.

A `schedule` is a `SCHEDULE` record. A `schedule_array` is the same record as a flat array of
floats, which is much faster to pass from Python to a kernel.
"""

import math

import numpy as np
from numba.extending import register_jitable

from dispersion._kernels.evaluation import evaluate_row
from dispersion._kernels.jit import create_record_dtype, inline_kernel
from dispersion._kernels.table import get_edge
from dispersion._typing import Array
from dispersion._validation import validate_positive

# Saved learners hold these fields by position: see online/saved_format.py.
SCHEDULE = create_record_dtype(
    rate="f8",
    is_adaptive="f8",
    range_estimate="f8",  # 0 until a utility is not constant
    gap="f8",  # the sum of the mixability gaps that lower the rate
    uncounted_gap="f8",  # the part of the first gap that exceeded `range_estimate`
)
_RATE_SCALE = 8.0  # the adaptive rate times its denominator is in (_RATE_SCALE / 2, _RATE_SCALE]
_MIN_DENOMINATOR = 1e-300  # so that the rate is finite
# The estimate shrinks if a utility's range exceeds this many mean deviations. The factor and the
# cube in `initialize_rate` are empirical.
_MAX_RANGE_IN_DEVIATIONS = 16.0
_SMALLEST_FLOAT = math.ulp(0.0)


def create_schedule(rate: float | None) -> Array:
    """Return a learning-rate `SCHEDULE` as a flat array: fixed at `rate`, or adaptive if None."""
    schedule_array = np.zeros(SCHEDULE.itemsize // np.dtype(float).itemsize)
    schedule = view_schedule(schedule_array)
    # While all utilities are constant, the weights are uniform at any rate.
    schedule.rate = 1.0 if rate is None else validate_positive("rate", rate)
    schedule.is_adaptive = rate is None
    return schedule_array


@register_jitable  # type: ignore[untyped-decorator]
def view_schedule(schedule_array: Array) -> np.record:
    """Return the `SCHEDULE` record that shares its memory with the flat `schedule_array`."""
    schedule: np.record = schedule_array.view(SCHEDULE)[0]
    return schedule


def get_rate(schedule_array: Array) -> float:
    """Return the learning rate at which the weights are computed. It is always finite."""
    rate: float = schedule_array.item(0)
    return rate


def get_reported_rate(schedule_array: Array) -> float:
    """Return the learning rate as users see it: an adaptive one is inf until a utility varies."""
    schedule = view_schedule(schedule_array)
    if schedule.is_adaptive and not schedule.range_estimate:
        return math.inf
    return get_rate(schedule_array)


@inline_kernel
def _adapt_rate(schedule: np.record) -> bool:
    """Update an adaptive learning rate in `schedule`, and return whether it changed.

    It is `_RATE_SCALE` / (range estimate + sum of mixability gaps), rounded down to a power of two.
    """
    old_rate: float = schedule.rate
    denominator = schedule.range_estimate + schedule.gap
    if schedule.is_adaptive and not _RATE_SCALE / 2 < old_rate * denominator <= _RATE_SCALE:
        _, exponent = math.frexp(_RATE_SCALE / max(denominator, _MIN_DENOMINATOR))
        schedule.rate = math.ldexp(0.5, exponent)
    new_rate: float = schedule.rate
    return new_rate != old_rate


@inline_kernel
def needs_initial_rate(schedule: np.record, value_range: float) -> bool:
    """Return whether a utility with max - min = `value_range` is the first that is not constant.

    If so, the caller must set the learning-rate `schedule` from it, with `initialize_rate`.
    """
    return value_range > 0.0 and schedule.range_estimate == 0.0


@inline_kernel
def initialize_rate(schedule: np.record, value_range: float, mean_deviation: float) -> None:
    """Set the range estimate, and an adaptive rate, from the first utility that is not constant.

    `value_range` is that utility's max - min, and `mean_deviation` its mean absolute deviation.
    """
    shrinkage = min(1.0, _MAX_RANGE_IN_DEVIATIONS * mean_deviation / value_range) ** 3
    schedule.range_estimate = max(value_range * shrinkage, _SMALLEST_FLOAT)
    _adapt_rate(schedule)


@inline_kernel
def estimate_mean_deviation(table: Array, first_row: int, last_row: int) -> float:
    """Return the mean absolute deviation of the curve in rows `first_row` to `last_row`, inclusive.

    Each piece is sampled at three points.
    """
    length = get_edge(table, last_row + 1) - get_edge(table, first_row)
    total = 0.0
    for is_second_pass in (False, True):  # the first pass computes the mean
        centre = total
        total = 0.0
        for row in range(first_row, last_row + 1):
            left = get_edge(table, row)
            width = get_edge(table, row + 1) - left
            for fraction in (1 / 6, 1 / 2, 5 / 6):
                deviation = evaluate_row(table, row, left + fraction * width) - centre
                total += width / length / 3 * (abs(deviation) if is_second_pass else deviation)
    return total


@inline_kernel
def add_mixability_gap(
    schedule: np.record, value_range: float, round_regret: float, old_mass: float, new_mass: float
) -> bool:
    """Add one round's mixability gap to `schedule`, and return whether that changed the rate.

    `value_range` is the max - min of the round's utility, and `round_regret` the increase of the
    best total minus the expected utility. `old_mass` and `new_mass` are the integrals of the
    weights before and after the round, each relative to its own largest weight.
    """
    if value_range == 0.0:
        return False
    gap = round_regret + (math.log(new_mass) - math.log(old_mass)) / schedule.rate
    # Hoeffding's lemma and Jensen's inequality bound the gap. Only rounding can violate them.
    hoeffding_bound = schedule.rate * value_range * value_range / 8.0
    gap = max(0.0, min(gap, value_range, hoeffding_bound))
    if schedule.gap == 0.0 and gap > schedule.range_estimate:
        schedule.uncounted_gap = gap - schedule.range_estimate
        gap = schedule.range_estimate
    schedule.gap += gap
    return _adapt_rate(schedule)
