"""Running statistics of an adaptive bandit's losses, which set its baseline and its exploration.

Dividing a loss by its probability multiplies its noise. So a loss is first measured from a
baseline, a little below the mean loss so far. That changes no expected difference between two
choices. But a loss below the baseline is a gain, which reinforces the current choice. So some
choices must be uniform, or the learner might never leave it.
"""

import math

import numpy as np

from dispersion._kernels.jit import create_record_dtype, inline_kernel
from dispersion._typing import Array

# Saved learners hold these fields by position: see online/saved_format.py.
LOSS_STATISTICS = create_record_dtype(
    enabled="f8",  # if false, no loss is recorded and no choice is uniform
    count="f8",
    mean_loss="f8",
    squared_deviations="f8",  # their sum
    min_loss="f8",
    max_loss="f8",
)
# Both are empirical.
_BASELINE_OFFSET = 0.5  # standard deviations below the mean loss
_EXPLORATION_SCALE = 0.3  # in exploration_rate = scale * sqrt(arm_count / (count + 1))

_MAX_SQUARED_DEVIATIONS = 1e300  # so that the sum does not overflow


def create_loss_stats(enabled: bool) -> Array:
    """Return a bandit's empty running loss statistics, as a flat `LOSS_STATISTICS` record.

    Unless `enabled`, no loss is ever recorded, so there is no uniform exploration.
    """
    stats_array = np.zeros(LOSS_STATISTICS.itemsize // np.dtype(float).itemsize)
    stats_array.view(LOSS_STATISTICS)[0].enabled = enabled
    return stats_array


@inline_kernel
def compute_baseline(loss_stats: np.record, minimum: float) -> float:
    """Return the value that a bandit subtracts from each loss: a little below the mean so far.

    It is at least `minimum`, and equals it if no loss has been recorded.
    """
    if not loss_stats.count:
        return minimum
    standard_deviation = math.sqrt(loss_stats.squared_deviations / loss_stats.count)
    baseline: float = loss_stats.mean_loss - _BASELINE_OFFSET * standard_deviation
    return max(minimum, baseline)


@inline_kernel
def get_exploration_rate(loss_stats: np.record, arm_count: float) -> float:
    """Return a bandit's probability of a uniform draw, or 0 if `loss_stats.enabled` is false."""
    if not loss_stats.enabled:
        return 0.0
    return min(1.0, _EXPLORATION_SCALE * math.sqrt(arm_count / (loss_stats.count + 1.0)))


@inline_kernel
def update_loss_stats(loss_stats: np.record, loss: float) -> None:
    """Record one `loss` by Welford's algorithm, if `loss_stats.enabled` is true."""
    if not loss_stats.enabled:
        return
    loss_stats.min_loss = min(loss_stats.min_loss, loss) if loss_stats.count else loss
    loss_stats.max_loss = max(loss_stats.max_loss, loss)
    loss_stats.count += 1.0
    deviation = loss - loss_stats.mean_loss
    loss_stats.mean_loss += deviation / loss_stats.count
    squared_deviations = loss_stats.squared_deviations + deviation * (loss - loss_stats.mean_loss)
    loss_stats.squared_deviations = min(squared_deviations, _MAX_SQUARED_DEVIATIONS)
