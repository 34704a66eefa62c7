"""The semi-bandit's policy: how it draws, and how it estimates the loss of the piece it observed.

For example, at a fixed rate, a piece that held a quarter of the weight shows a loss of 0.5. The
importance-weighted estimate is 0.5 / 0.25 = 2 on that piece and 0 elsewhere, and the weights learn
that as a curve. A `stats_array` is a `LOSS_STATISTICS` record as a flat array of floats.
"""

import math

import numpy as np

from dispersion._kernels import learning_rate, step_tree, step_weights
from dispersion._kernels.jit import kernel
from dispersion._kernels.loss_statistics import (
    LOSS_STATISTICS,
    compute_baseline,
    get_exploration_rate,
    update_loss_stats,
)
from dispersion._kernels.step_weights import TreeState
from dispersion._kernels.table import (
    ZERO,
    allocate,
    get_coefficient,
    get_edge,
    is_closing_row,
    write_closing_row,
    write_row,
)
from dispersion._limits import MAX_CURVE_MAGNITUDE
from dispersion._typing import Array, Interval

ESTIMATE_ROW_COUNT = 4  # the table of a loss estimate has up to three pieces and a closing row
ESTIMATE_EDGE_COUNT = 2  # and adds up to two edges to the tree
_EFFECTIVE_ARM_COUNT = 4.0  # it explores like a bandit with this many arms; empirical
# A gain is divided by at least the probability of exploring this fraction of the domain. Otherwise
# sampling error on one narrow piece could drive the adaptive rate to 0. The value is empirical.
_MIN_GAIN_WIDTH = 1 / 16


@kernel
def compute_exploration_rate(stats_array: Array) -> float:
    """Return the probability that the semi-bandit's next choice is uniform on the domain.

    `stats_array` is a flat `LOSS_STATISTICS` record. The probability is proportional to the
    baseline that is subtracted from each loss, since only a loss below it needs exploration.
    """
    loss_stats = stats_array.view(LOSS_STATISTICS)[0]
    max_loss: float = loss_stats.max_loss
    if max_loss == 0.0:
        return 0.0
    bandit_rate = get_exploration_rate(loss_stats, _EFFECTIVE_ARM_COUNT)
    return bandit_rate * compute_baseline(loss_stats, 0.0) / max_loss


@kernel
def sample_choice(
    nodes: Array, stats_array: Array, domain: Interval, quantile: float
) -> tuple[float, float]:
    """Draw at `quantile` from the mixture of the uniform density and the weights in `nodes`.

    `nodes` is the semi-bandit's `step_tree` on `domain`, and `stats_array` its flat
    `LOSS_STATISTICS` record. Return the point, and the exploration rate, which is the uniform
    density's part of the mixture.
    """
    low, high = domain
    exploration_rate = compute_exploration_rate(stats_array)
    if quantile < exploration_rate:
        choice = low + (high - low) * (quantile / exploration_rate)
        return min(choice, np.nextafter(high, low)), exploration_rate
    tree_quantile = (quantile - exploration_rate) / (1.0 - exploration_rate)
    return step_tree.sample_point(nodes, low, high, tree_quantile), exploration_rate


@kernel
def update_loss(
    tree_state: TreeState,
    stats_array: Array,
    domain: Interval,
    piece: Interval,
    loss: float,
    weight_fraction: float,
    exploration_rate: float,
) -> None:
    """Subtract the importance-weighted `loss` from the semi-bandit's total utility on `piece`.

    `tree_state` (the weight tree's nodes, their count, the rate schedule) and the running loss
    statistics in `stats_array` change in place. `weight_fraction` is the piece's fraction of the
    weight, and `exploration_rate` the probability of a uniform draw, both at the time of the draw.
    If `weight_fraction` is NaN, it is computed from the current weights.
    """
    nodes, node_counter, schedule_array = tree_state
    low, high = domain
    left, right = piece
    loss_stats = stats_array.view(LOSS_STATISTICS)[0]
    excess_loss = loss - compute_baseline(loss_stats, 0.0)
    min_gain_probability = _MIN_GAIN_WIDTH * get_exploration_rate(loss_stats, _EFFECTIVE_ARM_COUNT)
    update_loss_stats(loss_stats, loss)
    if excess_loss == 0.0:
        return

    if math.isnan(weight_fraction):
        root = step_tree.get_root(nodes)
        weight_fraction = step_tree.compute_interval_probability(
            nodes, root, low, high, left, right
        )
    width_fraction = (right - left) / (high - low)
    probability = (1.0 - exploration_rate) * weight_fraction + exploration_rate * width_fraction
    if excess_loss < 0.0:
        probability = max(probability, min_gain_probability)
    estimate = excess_loss / probability
    estimate = max(-MAX_CURVE_MAGNITUDE, min(estimate, MAX_CURVE_MAGNITUDE))

    table = allocate(ESTIMATE_ROW_COUNT, 0)
    pieces = (low, left, ZERO), (left, right, (-estimate, 0.0, 0.0)), (right, high, ZERO)
    piece_count = 0
    for start, stop, polynomial in pieces:
        if start < stop:
            write_row(table, piece_count, start, polynomial)
            piece_count += 1
    write_closing_row(table, piece_count, high)
    schedule = learning_rate.view_schedule(schedule_array)
    frames = np.empty(step_tree.MAX_DEPTH, step_tree.STACK_FRAME)
    step_weights.add_curve(nodes, node_counter, schedule, frames, table[: piece_count + 1], 0)


@kernel
def play_rounds(
    tree_state: TreeState, stats_array: Array, table: Array, quantiles: Array, best_reward: float
) -> tuple[Array, Array, Array]:
    """Play one semi-bandit round for each of the step functions concatenated in `table`.

    `tree_state` (the weight tree's nodes, their count, the rate schedule) and the running loss
    statistics in `stats_array` change in place. Round i draws at `quantiles[i]`, and observes only
    the piece that it drew. Its loss is the reward's distance from `best_reward`.

    Return the choices, the rewards and the expected rewards, by round.
    """
    nodes = tree_state[0]
    low = get_edge(table, 0)
    high = get_edge(table, len(table) - 1)
    domain = (low, high)
    choices = np.empty(len(quantiles))
    rewards = np.empty(len(quantiles))
    expected_rewards = np.empty(len(quantiles))
    row = 0
    for round_index, quantile in enumerate(quantiles):
        choice, exploration_rate = sample_choice(nodes, stats_array, domain, quantile)
        weighted_mean = step_weights.compute_curve_mean(nodes, table, row)
        expected_reward = weighted_mean
        chosen_row = row
        while not is_closing_row(table, row):
            width_fraction = (get_edge(table, row + 1) - get_edge(table, row)) / (high - low)
            value = get_coefficient(table, row, 0)
            expected_reward += exploration_rate * width_fraction * (value - weighted_mean)
            if get_edge(table, row) <= choice:
                chosen_row = row
            row += 1
        row += 1  # past the closing row
        reward = get_coefficient(table, chosen_row, 0)
        choices[round_index] = choice
        rewards[round_index] = reward
        expected_rewards[round_index] = expected_reward
        piece = (get_edge(table, chosen_row), get_edge(table, chosen_row + 1))
        loss = abs(best_reward - reward)
        # NaN as `weight_fraction` selects the current weights, unchanged since the draw.
        update_loss(tree_state, stats_array, domain, piece, loss, math.nan, exploration_rate)
    return choices, rewards, expected_rewards
