"""Maximum-weight independent set and its family of greedy algorithms."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dispersion._conventions import get_labels, order_by_label
from dispersion._kernels import independent_set_bitset, independent_set_incremental, table
from dispersion._kernels.crossings import compute_extended_logs
from dispersion._kernels.exact import scale_decimals_to_integers
from dispersion._kernels.independent_set_greedy import (
    VERTEX_COLUMN,
    ScoreLogs,
    mark_clique_leaders,
    run_greedy,
)
from dispersion._typing import Array, Seed
from dispersion._validation import validate_count, validate_finite, validate_interval
from dispersion.piecewise import Piecewise
from dispersion.problems.family import MAX_GENERATED_INSTANCES, Family, validate_nonnegative_array
from dispersion.problems.graphs import (
    MAX_VERTICES,
    SparseMatrix,
    convert_graph,
    is_networkx_graph,
    sample_random_graph,
)

# The measured break-even between the two sweeps: bitsets are faster on any small graph, and
# while mean_degree**2 / n_vertices is at least 1 / _BITSET_DENSITY_FACTOR.
_SMALL_GRAPH_VERTICES = 100
_BITSET_DENSITY_FACTOR = 40
_MAX_BITSET_VERTICES = 20_000  # the bitsets then take 100 MB


class Selection(NamedTuple):
    """An independent set: its total weight, and its vertices by index or by the graph's labels."""

    value: float
    vertices: list[Hashable]


class IndependentSet(Family):
    """A weighted graph, with a greedy algorithm for its maximum-weight independent set.

    The algorithm repeatedly picks the vertex with the largest ``weight / (1 + degree)**rho``, and
    deletes it and its neighbours. Degrees are in the remaining graph. Ties go to the lower degree,
    which is the order just to the right of the tie, and then to the earlier vertex. Vertices of
    weight zero are never picked.

    Parameters
    ----------
    graph : graph or matrix
        An undirected networkx graph, or a dense or sparse adjacency matrix, with no self-loops.
    weights : array-like or dict, optional
        The non-negative vertex weights: a list in the order of the vertices, or a dict or pandas
        Series keyed by their labels. The default is a networkx graph's node attribute "weight",
        or else 1.

    Examples
    --------
    >>> import dispersion as dp
    >>> path = dp.IndependentSet([[0, 1, 0], [1, 0, 1], [0, 1, 0]], weights=[2, 3, 2])
    >>> path.solve(0), path.solve(2)
    (Selection(value=3.0, vertices=[1]), Selection(value=4.0, vertices=[0, 2]))
    """

    def __init__(self, graph: Any, weights: Any = None) -> None:
        edges = convert_graph(graph, weighted=False)
        labels = edges.labels or range(edges.size)
        loop_vertices = edges.tails[edges.tails == edges.heads]
        if len(loop_vertices) > 0:
            raise ValueError(f"vertex {labels[loop_vertices[0]]!r} has a self-loop; remove it")

        if weights is None and is_networkx_graph(graph):
            weights = dict(graph.nodes(data="weight", default=1))
        elif weights is None:
            weights = np.ones(edges.size)
        if get_labels(weights) is not None:
            weights = order_by_label("weight", weights, labels, "vertex")
        self._weights = validate_nonnegative_array("weights", weights, MAX_VERTICES)
        if len(self._weights) != edges.size:
            raise ValueError(
                f"lengths do not match: {edges.size} vertices and {len(self._weights)} weights"
            )

        self._edges = edges
        self._adjacency = edges.build_adjacency_lists()
        self._scaled_weights = self._weights.copy()
        self._denominator = scale_decimals_to_integers(self._scaled_weights)
        max_degree = np.diff(self._adjacency.offsets).max(initial=0)
        # A vertex of weight zero is never picked, so any finite logarithm serves for it.
        positive_weights = np.where(self._scaled_weights > 0, self._scaled_weights, 1.0)
        self._logs = ScoreLogs(
            weights=compute_extended_logs(positive_weights),
            sizes=compute_extended_logs(np.arange(1.0, max_degree + 2)),
        )

    @property
    def weights(self) -> Array:
        """The vertex weights, as a read-only array in the order of the vertices."""
        return self._weights

    @property
    def graph(self) -> SparseMatrix:
        """The adjacency matrix, as a scipy.sparse array."""
        return self._edges.build_sparse_matrix()

    def solve(self, rho: float) -> Selection:
        """Run the greedy algorithm once.

        Parameters
        ----------
        rho : float
            The exponent of 1 + degree in a vertex's score. At 0 the heaviest vertex is picked.

        Returns
        -------
        named tuple
            `value` is the total weight. `vertices` lists the independent set, by the graph's
            labels if it has any and otherwise by index.
        """
        rho = validate_finite("rho", rho)
        scaled_total, picks, _ = run_greedy(self._adjacency, self._logs, self._scaled_weights, rho)
        vertices = np.sort(picks[:, VERTEX_COLUMN]).tolist()
        labels = self._edges.labels
        if labels:
            vertices = [labels[index] for index in vertices]
        return Selection(scaled_total / self._denominator, vertices)

    def curve(self, domain: Sequence[float]) -> Piecewise:
        """Return the greedy set's weight as a step function of rho, on the interval `domain`.

        It equals ``solve(rho).value`` at every float.
        """
        low, high = validate_interval(domain)
        if _should_use_bitsets(self._edges.size, len(self._adjacency.neighbours)):
            compute_table = independent_set_bitset.compute_curve_table
        else:
            compute_table = independent_set_incremental.compute_curve_table
        rows = compute_table(self._adjacency, self._logs, self._scaled_weights, low, high)
        if self._denominator != 1:
            rows = table.scale(rows, np.divide, self._denominator)
        return Piecewise.from_table(table.merge_equal_pieces(rows))

    @cached_property
    def upper_bound(self) -> float:
        """The sum of the largest weight in each clique of a greedy clique cover.

        An independent set has at most one vertex in each clique, so none weighs more.
        """
        vertices_by_falling_weight = np.argsort(-self._scaled_weights, kind="stable")
        is_leader = mark_clique_leaders(self._adjacency, vertices_by_falling_weight)
        return math.fsum(self._scaled_weights[is_leader].tolist()) / self._denominator

    def __repr__(self) -> str:
        vertex_count = self._edges.size
        edge_count = len(self._edges.tails)
        return f"<IndependentSet: {vertex_count:,} vertices, {edge_count:,} edges>"


def _should_use_bitsets(vertex_count: int, degree_sum: int) -> bool:
    """Return whether a graph is small or dense enough for the bitset sweep to be the faster one."""
    if vertex_count <= _SMALL_GRAPH_VERTICES:
        return True
    is_dense = vertex_count**3 <= _BITSET_DENSITY_FACTOR * degree_sum**2
    return is_dense and vertex_count <= _MAX_BITSET_VERTICES


def random_independent_sets(
    count: int, vertices: int, edge_probability: float, rng: Seed = None
) -> list[IndependentSet]:
    """Generate Erdős–Rényi graphs whose vertex weights are independent and uniform on (0, 1].

    Parameters
    ----------
    count : int
        The number of graphs.
    vertices : int
        The number of vertices in each graph.
    edge_probability : float
        The probability that a pair of vertices is an edge.
    rng : int or Generator, optional
        A seed or a numpy generator. With None, the result differs on each call.

    Returns
    -------
    list of IndependentSet
        Problem instances, drawn separately. Each weight has a probability density of at most 1.
    """
    generator = np.random.default_rng(rng)
    problems = []
    for _ in range(validate_count("count", count, MAX_GENERATED_INSTANCES)):
        graph = sample_random_graph(vertices, edge_probability, generator)
        problems.append(IndependentSet(graph, 1 - generator.random(graph.size)))
    return problems
