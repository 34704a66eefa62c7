"""Exponential weights on step functions: O(K log P) a round for K new pieces among P."""

from typing import Self

import numpy as np

from dispersion._kernels import learning_rate, step_tree
from dispersion._kernels.jit import grow_array, kernel
from dispersion._kernels.table import (
    get_coefficient,
    get_domain,
    get_edge,
    is_closing_row,
    pack,
    stack,
)
from dispersion._typing import Array, Interval

# What kernels update in place: the nodes, their count in an array of shape (1,), and the schedule.
TreeState = tuple[Array, Array, Array]
_GROWTH_FACTOR = 4  # of the array of nodes, when it is full


class StepWeights:
    """The density proportional to exp(rate * total), for a total with constant pieces."""

    def __init__(self, domain: Interval, schedule: Array, nodes: Array | None = None) -> None:
        """Copy the tree in `nodes`, or start uniform. `schedule` holds the rate, and is shared."""
        if nodes is None:
            nodes = np.zeros(1, step_tree.NODE)
            nodes["mass"][step_tree.HEAD, 0] = domain[1] - domain[0]
        self.domain = domain
        self.schedule = schedule
        self.nodes = nodes.copy()
        self._node_counter = np.array([len(nodes)])

    @classmethod
    def from_totals(cls, totals: Array, schedule: Array) -> Self:
        """Return the weights of the step function with the table `totals`, at `schedule`'s rate."""
        fixed_schedule = learning_rate.create_schedule(learning_rate.get_rate(schedule))
        weights = cls(get_domain(totals), fixed_schedule)  # so that the totals count as no round
        weights.play_rounds(stack([totals]), np.zeros(1), np.empty(1), np.empty(1))
        weights.schedule = schedule
        return weights

    @property
    def node_count(self) -> int:
        """The number of entries of `nodes` that are in use."""
        count: int = self._node_counter.item()
        return count

    @property
    def mass(self) -> float:
        """The integral of the weights over the domain, relative to the largest weight."""
        return float(self.nodes["mass"][step_tree.HEAD, 0])

    def compute_relative_totals(self) -> Array:
        """Return the table of the total utility minus its maximum."""
        low, high = self.domain
        left_edges, values = step_tree.list_pieces(self.nodes, self.node_count, low)
        order = np.argsort(left_edges)
        return pack(np.append(left_edges[order], high), values[order, None])

    def sample_point(self, quantile: float) -> float:
        """Return the point with the fraction `quantile` of the weight to its left."""
        return _sample_point(self.nodes, *self.domain, quantile)

    def compute_mean(self, table: Array) -> float:
        """Return the mean of the step function in `table` under the density."""
        return compute_curve_mean(self.nodes, table, 0)

    def reserve_nodes(self, edge_count: int) -> TreeState:
        """Ensure capacity for `edge_count` more edges, and return the arrays for a kernel.

        They are the tree's nodes, their count in an array of shape (1,), and the rate schedule.
        """
        node_count = self.node_count
        if node_count + edge_count > len(self.nodes):
            capacity = _GROWTH_FACTOR * node_count + edge_count
            self.nodes = grow_array(self.nodes[:node_count], capacity)
        return self.nodes, self._node_counter, self.schedule

    def play_rounds(self, table: Array, quantiles: Array, choices: Array, means: Array) -> None:
        """Add each of the curves concatenated in `table` to the total utility, one per round.

        Before curve i is added, the point at `quantiles[i]` is written to `choices[i]`, and the
        curve's mean under the density to `means[i]`.
        """
        _play_rounds(self.reserve_nodes(len(table)), table, quantiles, choices, means)


_sample_point = kernel(step_tree.sample_point, brief=True)


@kernel
def compute_curve_mean(nodes: Array, table: Array, first_row: int) -> float:
    """Return the mean, under the tree's weights, of the step function at `first_row` of `table`.

    `nodes` is a `step_tree`, and `table` concatenates one or more curves on its domain.
    """
    low = get_edge(table, 0)
    high = get_edge(table, len(table) - 1)
    root = step_tree.get_root(nodes)
    mean = 0.0
    row = first_row
    while not is_closing_row(table, row):
        left = get_edge(table, row)
        right = get_edge(table, row + 1)
        probability = step_tree.compute_interval_probability(nodes, root, low, high, left, right)
        mean += get_coefficient(table, row, 0) * probability
        row += 1
    return mean


@kernel
def add_curve(
    nodes: Array,
    node_counter: Array,
    schedule: np.record,
    frames: Array,
    table: Array,
    first_row: int,
) -> tuple[float, int]:
    """Add one step function to the total utility in the `step_tree` `nodes`, and adapt the rate.

    The function starts at `first_row` of `table`, which concatenates curves. `node_counter[0]`
    counts the nodes in use, `schedule` holds the learning rate, and `frames` is a scratch stack.
    Return the curve's mean under the old weights, and the first row of the next curve.
    """
    low = get_edge(table, 0)
    high = get_edge(table, len(table) - 1)
    node_count = node_counter[0]
    last_row = first_row
    min_value = get_coefficient(table, first_row, 0)
    max_value = min_value
    while get_edge(table, last_row + 1) < high:  # a last piece that is one point has no weight
        last_row += 1
        value = get_coefficient(table, last_row, 0)
        min_value = min(min_value, value)
        max_value = max(max_value, value)
        edge = get_edge(table, last_row)
        node_count = step_tree.insert_edge(
            nodes, node_count, frames, low, high, edge, schedule.rate
        )
    node_counter[0] = node_count

    value_range = max_value - min_value
    if learning_rate.needs_initial_rate(schedule, value_range):
        mean_deviation = learning_rate.estimate_mean_deviation(table, first_row, last_row)
        learning_rate.initialize_rate(schedule, value_range, mean_deviation)
    old_mass = step_tree.get_total_mass(nodes)
    max_increase, relative_mean = step_tree.add_pieces(
        nodes, frames, table, first_row, last_row, max_value, schedule.rate
    )
    round_regret = max_increase - relative_mean
    new_mass = step_tree.get_total_mass(nodes)
    if learning_rate.add_mixability_gap(schedule, value_range, round_regret, old_mass, new_mass):
        step_tree.recompute_masses(nodes, node_count, schedule.rate)

    closing_row = last_row + 1 if is_closing_row(table, last_row + 1) else last_row + 2
    return max_value + relative_mean, closing_row + 1


@kernel
def _play_rounds(
    tree_state: TreeState, table: Array, quantiles: Array, choices: Array, means: Array
) -> None:
    """Play exponential weights on the step functions concatenated in `table`, one per round.

    `tree_state` (the tree's nodes, their count, the rate schedule) changes in place, and must have
    a free node for each new edge. Before curve i is added, the point at `quantiles[i]` is written
    to `choices[i]`, and the curve's mean under the weights to `means[i]`.
    """
    nodes, node_counter, schedule_array = tree_state
    schedule = learning_rate.view_schedule(schedule_array)
    low = get_edge(table, 0)
    high = get_edge(table, len(table) - 1)
    frames = np.empty(step_tree.MAX_DEPTH, step_tree.STACK_FRAME)
    row = 0
    for round_index, quantile in enumerate(quantiles):
        choices[round_index] = step_tree.sample_point(nodes, low, high, quantile)
        means[round_index], row = add_curve(nodes, node_counter, schedule, frames, table, row)
