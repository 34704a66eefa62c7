"""EXP3's weights exp(-rate * loss), in a sum tree (a segment tree of sums).

A `sum_tree` has shape (2 * leaf_count,). Node 1 is the root, node i has the children 2i and 2i + 1,
and the leaves are the arms, in the order of their first coordinate. `losses` has shape
(arm_count,).

For example, the weights 1, 2, 3, 4 give the nodes 10; 3, 7; 1, 2, 3, 4. To draw at the quantile
0.45, descend with 4.5: it exceeds 3, so go right with 1.5, which is below 3, so go left. That is
the third arm. Changing one weight changes only the sums above it.

For exact expected rewards, a block of rounds keeps more sum trees, in an array `moment_trees` of
shape (dimension, degree + 1, 2 * leaf_count). The leaves of `moment_trees[axis, power]` are
weight * x**power, in the order of the coordinate x on that axis. `moment_trees[0, 0]` is not
maintained, because it would equal `sum_tree`.

A `state` is an `EXP3_STATE` record, and a `state_array` is that record as a flat array of floats.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dispersion._kernels import learning_rate
from dispersion._kernels.evaluation import evaluate_row
from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._kernels.loss_statistics import (
    LOSS_STATISTICS,
    compute_baseline,
    create_loss_stats,
    get_exploration_rate,
    update_loss_stats,
)
from dispersion._kernels.table import find_row, get_coefficient, get_degree, get_edge
from dispersion._typing import Array, Interval

# Saved learners hold these fields by position: see online/saved_format.py.
EXP3_STATE = create_record_dtype(
    loss_offset="f8",  # the total loss whose weight is 1
    schedule=learning_rate.SCHEDULE,
    loss_stats=LOSS_STATISTICS,  # enabled if the rate is adaptive
)
_ROOT = 1
# Beyond these two, the loss offset is reset, long before a weight could underflow or overflow.
_MIN_TOTAL_WEIGHT = 1e-100
_MAX_LOG_WEIGHT = 200.0

_MAX_TOTAL_LOSS = 1e300  # so that it does not overflow
_MIN_MASS = 1e-300  # so that its logarithm is finite


class SortedAxes(NamedTuple):
    """The arms of a net, sorted along each axis."""

    coordinates: Array  # shape (dimension, leaf_count): ascending, padded with the largest float
    ranks: Array  # shape (dimension, arm_count): each arm's index in `coordinates[axis]`


def sort_axes(net: Array) -> SortedAxes:
    """Sort the points of `net`, of shape (arm_count,) or (arm_count, dimension), on each axis."""
    arm_count = len(net)
    columns = net.reshape(arm_count, -1).T
    coordinates = np.full((len(columns), count_leaves(arm_count)), np.finfo(float).max)
    ranks = np.empty(columns.shape, np.int32)
    for axis, column in enumerate(columns):
        order = np.argsort(column, kind="stable")
        ranks[axis, order] = np.arange(arm_count)
        coordinates[axis, :arm_count] = column[order]
    return SortedAxes(coordinates, ranks)


def create_state(is_adaptive: bool) -> Array:
    """Return EXP3's initial loss offset, rate schedule and loss statistics, as one flat array.

    Its layout is `EXP3_STATE`. Unless `is_adaptive`, the learning rate is 1 until the caller sets
    it, and no loss statistics are recorded.
    """
    schedule_array = learning_rate.create_schedule(None if is_adaptive else 1.0)
    return np.concatenate([[0.0], schedule_array, create_loss_stats(is_adaptive)])


def view_state(state_array: Array) -> np.record:
    """Return the `EXP3_STATE` record that shares its memory with the flat `state_array`."""
    state: np.record = state_array.view(EXP3_STATE)[0]
    return state


def count_leaves(arm_count: int) -> int:
    """Return the number of leaves of a sum tree: the least power of two that is >= `arm_count`."""
    return 1 << (arm_count - 1).bit_length()


def compute_probabilities(sum_tree: Array, state_array: Array, arm_count: int) -> Array:
    """Return each arm's probability of being drawn, uniform exploration included.

    The leaves of `sum_tree` are the arms' weights. `state_array`, a flat `EXP3_STATE` record, holds
    the loss statistics that set the exploration rate.
    """
    exploration_rate = get_exploration_rate(view_state(state_array)["loss_stats"], arm_count)
    weights = sum_tree[len(sum_tree) // 2 :][:arm_count]
    total_weight: float = sum_tree[_ROOT]
    return (1 - exploration_rate) * weights / total_weight + exploration_rate / arm_count


@inline_kernel
def _get_leaf_node(sum_tree: Array, leaf_index: int) -> int:
    """Return the index in `sum_tree` of the leaf that is at `leaf_index` from the left."""
    return len(sum_tree) // 2 + leaf_index


@inline_kernel
def _set_leaf(sum_tree: Array, leaf_index: int, value: float) -> None:
    """Set one leaf of `sum_tree` to `value`, and update the sums above it."""
    node = _get_leaf_node(sum_tree, leaf_index)
    sum_tree[node] = value
    while node > _ROOT:
        value += sum_tree[node ^ 1]  # the sibling
        node >>= 1
        sum_tree[node] = value


@inline_kernel
def _recompute_sums(sum_tree: Array) -> None:
    """Recompute all internal nodes of `sum_tree` from its leaves."""
    for node in range(len(sum_tree) // 2 - 1, 0, -1):
        sum_tree[node] = sum_tree[2 * node] + sum_tree[2 * node + 1]


@inline_kernel
def _compute_log_weight(state: np.record, total_loss: float) -> float:
    """Return the logarithm of the weight of an arm with this `total_loss`.

    `state` is the `EXP3_STATE` record with the learning rate, and the loss whose weight is 1.
    """
    return float(-state.schedule.rate * (total_loss - state.loss_offset))


@inline_kernel
def _recompute_weights(sum_tree: Array, losses: Array, state: np.record) -> None:
    """Fill `sum_tree` with the weights of the arms' total `losses`, and with their sums.

    A weight is exp(-rate * (loss - loss_offset)), with the rate and the offset from `state`.
    """
    for arm in range(len(losses)):
        sum_tree[_get_leaf_node(sum_tree, arm)] = math.exp(_compute_log_weight(state, losses[arm]))
    _recompute_sums(sum_tree)


@inline_kernel
def _sample_arm(
    sum_tree: Array, state: np.record, arm_count: int, quantile: float
) -> tuple[int, float]:
    """Return the index of the arm at `quantile` in [0, 1), and that arm's probability.

    EXP3 draws in proportion to the leaves of `sum_tree`, or uniformly at the exploration rate that
    `state.loss_stats` sets.
    """
    exploration_rate = get_exploration_rate(state.loss_stats, arm_count)
    first_leaf = len(sum_tree) // 2
    total_weight = sum_tree[_ROOT]
    if quantile < exploration_rate:
        node = first_leaf + min(int(quantile / exploration_rate * arm_count), arm_count - 1)
    else:
        node = _ROOT
        remaining_weight = (quantile - exploration_rate) / (1.0 - exploration_rate) * total_weight
        while node < first_leaf:
            left_weight = sum_tree[2 * node]
            right_weight = sum_tree[2 * node + 1]
            # Branch-free, because the direction is random and would be mispredicted.
            go_right = (remaining_weight >= left_weight) & (right_weight > 0.0)
            remaining_weight -= go_right * left_weight
            node = 2 * node + go_right
    weight_fraction = sum_tree[node] / total_weight
    probability = (1.0 - exploration_rate) * weight_fraction + exploration_rate / arm_count
    return node - first_leaf, probability


@inline_kernel
def _update_adaptive_state(
    state: np.record, weight_fraction: float, loss: float, probability: float
) -> tuple[float, bool]:
    """Record an arm's `loss` in the loss statistics and the adaptive rate of EXP3's `state`.

    The arm was drawn with `probability`, and now holds `weight_fraction` of the total weight.
    Return the loss minus the baseline (a little below the mean loss), and whether the rate changed.
    """
    loss_stats = state.loss_stats
    schedule = state.schedule
    old_rate = schedule.rate
    excess_loss = 0.0
    if loss_stats.count:
        excess_loss = loss - compute_baseline(loss_stats, loss_stats.min_loss)
    update_loss_stats(loss_stats, loss)
    if learning_rate.needs_initial_rate(schedule, abs(excess_loss)):
        learning_rate.initialize_rate(schedule, abs(excess_loss), abs(excess_loss))
    # The estimated utility is `gain` on this arm and 0 on the others.
    gain = -excess_loss / probability
    max_gain = max(gain, 0.0)
    arm_mass = weight_fraction * math.exp(schedule.rate * (gain - max_gain))
    other_mass = (1.0 - weight_fraction) * math.exp(-schedule.rate * max_gain)
    new_mass = max(arm_mass + other_mass, _MIN_MASS)
    round_regret = max_gain - weight_fraction * gain
    learning_rate.add_mixability_gap(schedule, abs(gain), round_regret, 1.0, new_mass)
    return excess_loss, schedule.rate != old_rate


@inline_kernel
def _add_loss_estimate(
    sum_tree: Array, losses: Array, state: np.record, arm: int, estimate: float, needs_rebuild: bool
) -> bool:
    """Add `estimate` to `losses[arm]`, and update `sum_tree`. Return whether it was rebuilt.

    `sum_tree` holds EXP3's weights, at the rate in `state`. It is rebuilt, with a new
    `state.loss_offset`, if `needs_rebuild` is true, or if the weights approach overflow or
    underflow.
    """
    losses[arm] = min(losses[arm] + estimate, _MAX_TOTAL_LOSS)
    log_weight = _compute_log_weight(state, losses[arm])
    if not needs_rebuild and log_weight < _MAX_LOG_WEIGHT:
        _set_leaf(sum_tree, arm, math.exp(log_weight))
        if sum_tree[_ROOT] >= _MIN_TOTAL_WEIGHT:
            return False
    state.loss_offset = math.inf
    for other_arm in range(len(losses)):
        state.loss_offset = min(state.loss_offset, losses[other_arm])
    _recompute_weights(sum_tree, losses, state)
    return True


@inline_kernel
def _update_loss(
    sum_tree: Array, losses: Array, state: np.record, arm: int, loss: float, probability: float
) -> bool:
    """Add the importance-weighted `loss` of an `arm` that was drawn with `probability`.

    EXP3's total `losses`, its weights in `sum_tree` and its `state` record change in place. Return
    true if all weights were recomputed, and false if only that arm's weight changed.
    """
    rate_changed = False
    if state.loss_stats.enabled:
        weight_fraction = sum_tree[_get_leaf_node(sum_tree, arm)] / sum_tree[_ROOT]
        loss, rate_changed = _update_adaptive_state(state, weight_fraction, loss, probability)
    return _add_loss_estimate(sum_tree, losses, state, arm, loss / probability, rate_changed)


@kernel
def recompute_weights(sum_tree: Array, losses: Array, state_array: Array) -> None:
    """Fill `sum_tree` with the weights of the arms' total `losses`, and with their sums.

    An arm's weight falls exponentially in its loss. The learning rate and the loss offset are read
    from `state_array`, which holds one `EXP3_STATE` record.
    """
    _recompute_weights(sum_tree, losses, state_array.view(EXP3_STATE)[0])


@partial(kernel, brief=True)
def sample_arm(
    sum_tree: Array, state_array: Array, arm_count: int, quantile: float
) -> tuple[int, float]:
    """Return the index of the arm at `quantile` in [0, 1), and that arm's probability.

    EXP3 draws in proportion to the leaves of `sum_tree`, or uniformly at the exploration rate that
    the flat `EXP3_STATE` record in `state_array` sets.
    """
    return _sample_arm(sum_tree, state_array.view(EXP3_STATE)[0], arm_count, quantile)


@partial(kernel, brief=True)
def update_loss(
    sum_tree: Array, losses: Array, state_array: Array, arm: int, loss: float, probability: float
) -> None:
    """Add the importance-weighted `loss` of an `arm` that was drawn with `probability`.

    EXP3's total `losses`, its weights in `sum_tree`, and its rate and loss statistics in
    `state_array` change in place.
    """
    _update_loss(sum_tree, losses, state_array.view(EXP3_STATE)[0], arm, loss, probability)


@kernel
def update_group_loss(
    sum_tree: Array, losses: Array, state_array: Array, arms: Array, loss: float, probability: float
) -> None:
    """Add one importance-weighted `loss` to each of `arms`.

    They have replaced one arm of a coarser net, which was drawn with `probability`. EXP3's total
    `losses`, its weights in `sum_tree`, and its rate and loss statistics in `state_array` change in
    place.
    """
    state = state_array.view(EXP3_STATE)[0]
    rate_changed = False
    if state.loss_stats.enabled:
        group_weight = sum_tree[len(sum_tree) // 2 + arms].sum()
        weight_fraction = min(group_weight / sum_tree[_ROOT], 1.0)
        loss, rate_changed = _update_adaptive_state(state, weight_fraction, loss, probability)
    for arm in arms:
        needs_rebuild = rate_changed and arm == arms[-1]
        _add_loss_estimate(sum_tree, losses, state, arm, loss / probability, needs_rebuild)


@inline_kernel
def _sum_leaves_below(sum_tree: Array, coordinates: Array, x: float) -> float:
    """Return the sum of the leaves whose entry in the ascending `coordinates` is less than `x`."""
    total = 0.0
    node = _ROOT
    first_leaf = 0  # the subtree of `node` has `leaf_count` leaves, from this one on
    leaf_count = len(sum_tree) // 2
    while leaf_count > 1:
        leaf_count >>= 1
        # Branch-free, because the direction would be mispredicted.
        go_right = coordinates[first_leaf + leaf_count - 1] < x
        total += go_right * sum_tree[2 * node]
        node = 2 * node + go_right
        first_leaf += go_right * leaf_count
    return float(total + (coordinates[first_leaf] < x) * sum_tree[node])


@inline_kernel
def _set_arm_moments(
    sum_tree: Array, moment_trees: Array, axes: SortedAxes, arm: int, update_sums: bool
) -> None:
    """Set the leaf of `arm` in each `moment_trees[axis, power]` to its weight * x**power.

    The weight is the arm's leaf in `sum_tree`, and x is its coordinate in `axes`. If `update_sums`
    is false, the caller must recompute the internal nodes.
    """
    for axis in range(len(moment_trees)):
        rank = axes.ranks[axis, arm]
        moment = sum_tree[_get_leaf_node(sum_tree, arm)]
        for power in range(moment_trees.shape[1]):
            if axis > 0 or power > 0:
                if update_sums:
                    _set_leaf(moment_trees[axis, power], rank, moment)
                else:
                    moment_trees[axis, power, _get_leaf_node(sum_tree, rank)] = moment
            moment *= axes.coordinates[axis, rank]


@inline_kernel
def _recompute_moments(sum_tree: Array, moment_trees: Array, axes: SortedAxes) -> None:
    """Rebuild each `moment_trees[axis, power]`, the sum tree of weight * x**power.

    An arm's weight is its leaf in `sum_tree`, and x is its coordinate in `axes`.
    """
    for arm in range(axes.ranks.shape[1]):
        _set_arm_moments(sum_tree, moment_trees, axes, arm, False)
    for axis in range(len(moment_trees)):
        for power in range(moment_trees.shape[1]):
            _recompute_sums(moment_trees[axis, power])


@inline_kernel
def _evaluate_round(
    sum_tree: Array,
    moment_trees: Array,
    axes: SortedAxes,
    table: Array,
    start_rows: Array,
    round_index: int,
    arm: int,
) -> tuple[float, float]:
    """Return one round's utility at `arm`, and its mean over all arms under their weights.

    The utility is a sum of one curve per axis, which start at the rows `start_rows[:, round_index]`
    of `table`. `sum_tree` holds the arms' weights, and `axes` their sorted coordinates. For each
    axis, `moment_trees` holds partial sums of weight * coordinate**power, so that a piece's
    contribution to the mean takes O(log N).
    """
    reward = 0.0
    weighted_sum = 0.0
    for axis in range(len(moment_trees)):
        first_row = start_rows[axis, round_index]
        last_row = start_rows[axis, round_index + 1] - 2  # the row before the closing row
        coordinates = axes.coordinates[axis]
        x = coordinates[axes.ranks[axis, arm]]
        reward += evaluate_row(table, find_row(table, first_row, last_row, x), x)
        for power in range(get_degree(table) + 1):
            tree = moment_trees[axis, power] if axis > 0 or power > 0 else sum_tree
            left_sum = 0.0
            for row in range(first_row, last_row):
                right_sum = _sum_leaves_below(tree, coordinates, get_edge(table, row + 1))
                weighted_sum += (right_sum - left_sum) * get_coefficient(table, row, power)
                left_sum = right_sum
            weighted_sum += (tree[_ROOT] - left_sum) * get_coefficient(table, last_row, power)
    return reward, weighted_sum / sum_tree[_ROOT]


@kernel
def play_rounds(
    sum_tree: Array,
    losses: Array,
    state_array: Array,
    axes: SortedAxes,
    table: Array,
    start_rows: Array,
    quantiles: Array,
    worst_and_best: Interval,
) -> tuple[Array, Array, Array]:
    """Play one round of EXP3 for each of `quantiles`, the uniform draws that select the arms.

    The weights in `sum_tree`, the arms' total `losses`, and the rate and loss statistics in
    `state_array` change in place. `axes` holds the arms' coordinates. Round t's utility is a sum of
    one curve per axis, which starts at row `start_rows[axis, t]` of `table`. `start_rows` has shape
    (dimension, rounds + 1). The rewards in `worst_and_best` have the losses 1 and 0.

    Return the chosen arms, the rewards and the expected rewards, by round.
    """
    state = state_array.view(EXP3_STATE)[0]
    worst, best = worst_and_best
    arm_count = len(losses)
    chosen_arms = np.empty(len(quantiles), np.int64)
    rewards = np.empty(len(quantiles))
    expected_rewards = np.empty(len(quantiles))

    moments_shape = (len(start_rows), get_degree(table) + 1, len(sum_tree))
    moment_trees = np.zeros(moments_shape)
    needs_moments = len(start_rows) > 1 or get_degree(table) > 0
    if needs_moments:
        _recompute_moments(sum_tree, moment_trees, axes)
    # The same trees with equal weights, for the mean reward of a uniform draw.
    uniform_tree = np.zeros(len(sum_tree))
    uniform_moment_trees = np.zeros(moments_shape)
    if state.loss_stats.enabled:
        for arm in range(arm_count):
            uniform_tree[_get_leaf_node(uniform_tree, arm)] = 1.0
        _recompute_sums(uniform_tree)
        _recompute_moments(uniform_tree, uniform_moment_trees, axes)

    for round_index, quantile in enumerate(quantiles):
        arm, probability = _sample_arm(sum_tree, state, arm_count, quantile)
        reward, mean = _evaluate_round(
            sum_tree, moment_trees, axes, table, start_rows, round_index, arm
        )
        if state.loss_stats.enabled:
            _, uniform_mean = _evaluate_round(
                uniform_tree, uniform_moment_trees, axes, table, start_rows, round_index, arm
            )
            mean += get_exploration_rate(state.loss_stats, arm_count) * (uniform_mean - mean)
        chosen_arms[round_index] = arm
        rewards[round_index] = reward
        expected_rewards[round_index] = mean
        loss = (best - reward) / (best - worst)
        if loss != 0.0 or state.loss_stats.enabled:
            was_rebuilt = _update_loss(sum_tree, losses, state, arm, loss, probability)
            if needs_moments and was_rebuilt:
                _recompute_moments(sum_tree, moment_trees, axes)
            elif needs_moments:
                _set_arm_moments(sum_tree, moment_trees, axes, arm, True)
    return chosen_arms, rewards, expected_rewards
