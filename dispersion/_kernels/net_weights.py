"""Exponential weights on a net, at O(N) a round for N points.

`relative_totals`, of shape (N,), is each point's total utility minus the best total. `weights` is
exp(rate * relative_totals), so no weight exceeds 1.
"""

import numpy as np

from dispersion._kernels import learning_rate
from dispersion._kernels.jit import kernel
from dispersion._typing import Array


@kernel
def sample_index(weights: Array, quantile: float) -> int:
    """Return the index at `quantile` in [0, 1) of the distribution proportional to `weights`."""
    remaining_weight = quantile * weights.sum()
    chosen_index = 0
    for index, weight in enumerate(weights):
        if weight > 0.0:
            chosen_index = index
            remaining_weight -= weight
            if remaining_weight < 0.0:
                break
    return chosen_index


@kernel
def add_utility(
    relative_totals: Array, weights: Array, schedule_array: Array, values: Array
) -> float:
    """Add one utility's `values` at the net's points, and return their mean under the old weights.

    `relative_totals` is each point's total utility minus the best, and `weights` is
    exp(rate * relative_totals). Both have shape (N,) like `values`. They and the learning rate in
    `schedule_array` are updated in place.
    """
    schedule = learning_rate.view_schedule(schedule_array)
    max_value: float = values.max()
    value_range = max_value - values.min()
    old_mass = weights.sum()
    if learning_rate.needs_initial_rate(schedule, value_range):
        centre = values.sum() / len(values)
        mean_deviation = 0.0
        for value in values:
            mean_deviation += abs(value - centre) / len(values)
        learning_rate.initialize_rate(schedule, value_range, mean_deviation)
    relative_mean = 0.0
    best_total = -np.inf
    for i in range(len(values)):
        relative_mean += weights[i] / old_mass * (values[i] - max_value)
        relative_totals[i] += values[i] - max_value
        best_total = max(best_total, relative_totals[i])
    for i in range(len(values)):
        relative_totals[i] -= best_total
        weights[i] = np.exp(schedule.rate * relative_totals[i])
    round_regret = best_total - relative_mean
    rate_changed = learning_rate.add_mixability_gap(
        schedule, value_range, round_regret, old_mass, weights.sum()
    )
    if rate_changed:
        for i in range(len(values)):
            weights[i] = np.exp(schedule.rate * relative_totals[i])
    return max_value + relative_mean


@kernel
def play_rounds(
    relative_totals: Array, weights: Array, schedule_array: Array, values: Array, quantiles: Array
) -> tuple[Array, Array]:
    """Draw a point at each round's quantile, then add that round's row of `values` to the totals.

    `values`, of shape (rounds, N), holds the utilities at a net's N points. `relative_totals`
    (each total minus the best), their exponential `weights` and the learning rate in
    `schedule_array` change in place. Return the chosen indices and the expected rewards, by round.
    """
    chosen_indices = np.empty(len(values), np.int64)
    expected_rewards = np.empty(len(values))
    for round_index in range(len(values)):
        chosen_indices[round_index] = sample_index(weights, quantiles[round_index])
        expected_rewards[round_index] = add_utility(
            relative_totals, weights, schedule_array, values[round_index]
        )
    return chosen_indices, expected_rewards
