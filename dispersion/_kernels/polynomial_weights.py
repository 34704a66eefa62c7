"""Exponential weights on linear and quadratic pieces."""

import math
from typing import Self

import numpy as np

from dispersion._kernels import learning_rate, polynomial_tree
from dispersion._kernels.evaluation import maximize_piece
from dispersion._kernels.jit import grow_array, inline_kernel, kernel
from dispersion._kernels.polynomial_tree import ROOT, TreeWorkspace
from dispersion._kernels.step_weights import TreeState
from dispersion._kernels.table import get_domain, get_edge, is_closing_row, pack, stack
from dispersion._typing import Array

# The entries of a `cursor`, which says where to resume after the array of nodes has grown.
_NEXT_ROUND = 0
_NEXT_ROW = 1
# A full array of n nodes grows to _GROWTH_FACTOR * n + _MIN_GROWTH.
_GROWTH_FACTOR = 3
_MIN_GROWTH = 30


class PolynomialWeights:
    """The density proportional to exp(rate * total), for a total with pieces of degree up to 2."""

    def __init__(self, nodes: Array, schedule: Array) -> None:
        """Copy the polynomial tree in `nodes`. `schedule` holds the rate, and is shared."""
        self.nodes = nodes.copy()
        self.schedule = schedule
        self._node_counter = np.array([len(nodes)])
        self._workspace = polynomial_tree.create_workspace()

    @classmethod
    def from_totals(cls, totals: Array, schedule: Array) -> Self:
        """Return the weights of the curve with the table `totals`, at the rate in `schedule`."""
        weights = cls(polynomial_tree.create_zero_tree(*get_domain(totals)), schedule)
        curve = stack([totals])
        rate = learning_rate.get_rate(schedule)
        while not polynomial_tree.insert_edges(
            weights.nodes, weights._node_counter, curve, rate, weights._workspace
        ):
            weights._grow_nodes()
        polynomial_tree.add_curve(weights.nodes, curve, 0.0, rate, weights._workspace)
        return weights

    def _grow_nodes(self) -> None:
        """Replace the array of nodes by a copy with more free nodes at its end."""
        self.nodes = grow_array(self.nodes, _GROWTH_FACTOR * len(self.nodes) + _MIN_GROWTH)

    @property
    def node_count(self) -> int:
        """The number of entries of `nodes` that are in use."""
        count: int = self._node_counter.item()
        return count

    @property
    def level(self) -> float:
        """An upper bound on the total utility. Weights are relative to it, so none overflows."""
        return float(self.nodes["level"][ROOT])

    @property
    def mass(self) -> float:
        """The integral of exp(rate * (total - `level`)) over the domain."""
        return float(self.nodes["moments"][ROOT, 0])

    def compute_relative_totals(self) -> Array:
        """Return the table of the total utility minus `level`, an upper bound on it."""
        left_edges, coefficients = polynomial_tree.list_pieces(self.nodes[: self.node_count])
        order = np.argsort(left_edges)
        edges = np.append(left_edges[order], self.nodes["right"][ROOT])
        return pack(edges, coefficients[order] - [self.level, 0.0, 0.0])

    def sample_point(self, quantile: float) -> float:
        """Return the point with the fraction `quantile` of the weight to its left."""
        rate = learning_rate.get_rate(self.schedule)
        return polynomial_tree.sample_point(self.nodes, rate, quantile, self._workspace)

    def compute_mean(self, table: Array) -> float:
        """Return the mean of the curve in `table` under the density."""
        rate = learning_rate.get_rate(self.schedule)
        return polynomial_tree.compute_curve_mean(self.nodes, table, 0.0, rate, self._workspace)

    def play_rounds(self, table: Array, quantiles: Array, choices: Array, means: Array) -> None:
        """Add each of the curves concatenated in `table` to the total utility, one per round.

        Before curve i is added, the point at `quantiles[i]` is written to `choices[i]`, and the
        curve's mean under the density to `means[i]`.
        """
        cursor = np.zeros(2, int)
        choices[:] = math.nan
        while True:
            tree_state = (self.nodes, self._node_counter, self.schedule)
            if _play_rounds(tree_state, self._workspace, table, quantiles, choices, means, cursor):
                return
            self._grow_nodes()


@inline_kernel
def _scan_curve(table: Array, first_row: int, high: float) -> tuple[int, float, float]:
    """Return the end row, the minimum and the maximum of the curve at `first_row` of `table`.

    The end row is the one after the curve's last piece. A last piece that is only the domain's end
    `high` has no weight, and is ignored.
    """
    min_value = math.inf
    max_value = -math.inf
    row = first_row
    while not is_closing_row(table, row):
        if get_edge(table, row) < high:
            min_value = min(min_value, -maximize_piece(table, row, -1.0)[1])
            max_value = max(max_value, maximize_piece(table, row, 1.0)[1])
        row += 1
    return row, min_value, max_value


@kernel
def _play_rounds(
    tree_state: TreeState,
    workspace: TreeWorkspace,
    table: Array,
    quantiles: Array,
    choices: Array,
    means: Array,
    cursor: Array,
) -> bool:
    """Play exponential weights on the curves concatenated in `table`, one curve per round.

    `tree_state` (the segment tree's nodes, their count, the rate schedule) and `cursor`
    (the next round and row) change in place. Before curve i is added, the point at `quantiles[i]`
    is written to `choices[i]` if that is NaN, and the curve's mean to `means[i]`. Return true when
    done, or false if the array of nodes is full: the caller must then grow it and call again with
    the same `cursor`.
    """
    nodes, node_counter, schedule_array = tree_state
    schedule = learning_rate.view_schedule(schedule_array)
    root = nodes[ROOT]
    for round_index in range(cursor[_NEXT_ROUND], len(quantiles)):
        if math.isnan(choices[round_index]):  # a resumed round has already drawn
            choices[round_index] = polynomial_tree.sample_point(
                nodes, schedule.rate, quantiles[round_index], workspace
            )
        first_row = cursor[_NEXT_ROW]
        closing_row, min_value, max_value = _scan_curve(table, first_row, root.right)
        curve = table[first_row : closing_row + 1]
        value_range = max_value - min_value
        if learning_rate.needs_initial_rate(schedule, value_range):
            mean_deviation = learning_rate.estimate_mean_deviation(curve, 0, len(curve) - 2)
            learning_rate.initialize_rate(schedule, value_range, mean_deviation)
        rate = schedule.rate
        if not polynomial_tree.insert_edges(nodes, node_counter, curve, rate, workspace):
            return False
        cursor[_NEXT_ROUND] = round_index + 1
        cursor[_NEXT_ROW] = closing_row + 1

        old_level = root.level
        old_mass = root.moments[0]
        relative_mean = polynomial_tree.compute_curve_mean(nodes, curve, max_value, rate, workspace)
        polynomial_tree.add_curve(nodes, curve, max_value, rate, workspace)
        means[round_index] = max_value + relative_mean
        round_regret = root.level - old_level - relative_mean
        rate_changed = learning_rate.add_mixability_gap(
            schedule, value_range, round_regret, old_mass, root.moments[0]
        )
        if rate_changed:
            for index in range(node_counter[0] - 1, -1, -1):  # children come after their parents
                polynomial_tree.recompute_moments(nodes, index, schedule.rate, workspace)
    return True
