"""Greedy independent set: the comparison of two scores, one run, and an upper bound.

A vertex's *score* is `weight / (1 + degree)**rho`, with its degree in the remaining graph.
"""

import math
from typing import NamedTuple

import numpy as np

from dispersion._kernels.crossings import COARSE_TOLERANCE, compute_crossing, subtract_logs
from dispersion._kernels.exact import MAX_PARTIALS, add_to_partials, round_partials
from dispersion._kernels.graph_edges import AdjacencyLists
from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._typing import Array

VERTEX_COLUMN = 0  # in an array of picks
DEGREE_COLUMN = 1
NO_STEP = -1  # the removal step of a vertex that is never removed
_NO_VERTEX = -1
_REMOVED = -1  # the degree of a vertex that has left the graph
_ROOT = 1


class ScoreLogs(NamedTuple):
    """The extended logarithms from which the vertices' scores are computed."""

    weights: Array  # of each vertex's weight, shape (n_vertices,)
    sizes: Array  # of 1 + degree, indexed by the degree, shape (max_degree + 1,)


@inline_kernel
def _estimate_log_score_ratio(
    logs: ScoreLogs, vertex: int, degree: int, other_vertex: int, other_degree: int, rho: float
) -> float:
    """Return approximately log(score of `vertex` / score of `other_vertex`) at `rho`.

    A score is `weight / (1 + degree)**rho`. Only the high-order parts of `logs` are used.
    """
    log_size_ratio: float = logs.sizes[degree].coarse - logs.sizes[other_degree].coarse
    log_weight_ratio: float = logs.weights[vertex].coarse - logs.weights[other_vertex].coarse
    return log_weight_ratio - rho * log_size_ratio


@inline_kernel
def ranks_before(
    logs: ScoreLogs, vertex: int, degree: int, other_vertex: int, other_degree: int, rho: float
) -> bool:
    """Return whether `vertex` has a higher `weight / (1 + degree)**rho` than `other_vertex`.

    Ties go to the lower degree, and then to the lower index.
    """
    weights, sizes = logs
    log_ratio = _estimate_log_score_ratio(logs, vertex, degree, other_vertex, other_degree, rho)
    if COARSE_TOLERANCE * (1.0 + abs(rho)) < abs(log_ratio) < math.inf:
        return log_ratio > 0.0
    if degree == other_degree:
        log_weight_ratio = subtract_logs(weights[vertex], weights[other_vertex])
        return log_weight_ratio > 0.0 or (log_weight_ratio == 0.0 and vertex < other_vertex)
    lower_degree_is_first = rho >= compute_crossing(
        weights[vertex], sizes[degree], weights[other_vertex], sizes[other_degree]
    )
    return lower_degree_is_first == (degree < other_degree)


@inline_kernel
def find_next_crossing(
    logs: ScoreLogs, vertex: int, degree: int, other_vertex: int, other_degree: int, limit: float
) -> float:
    """Return the rho at which `other_vertex` overtakes `vertex` in score, or `limit` if earlier.

    A score is `weight / (1 + degree)**rho`, so only a vertex of lower degree can overtake as rho
    grows.
    """
    weights, sizes = logs
    log_ratio = _estimate_log_score_ratio(logs, vertex, degree, other_vertex, other_degree, limit)
    leads_at_limit = log_ratio > COARSE_TOLERANCE * (1.0 + abs(limit))
    if (other_degree >= degree) | leads_at_limit:  # `|` saves an unpredictable branch
        return limit
    crossing = compute_crossing(
        weights[vertex], sizes[degree], weights[other_vertex], sizes[other_degree]
    )
    return min(limit, crossing)


@inline_kernel
def _find_match_winner(logs: ScoreLogs, tree: Array, degrees: Array, node: int, rho: float) -> int:
    """Return the better at `rho` of the vertices in the two children of a tournament's `node`.

    `tree` holds each node's winner: the vertex with the highest `weight / (1 + degree)**rho`. The
    result is `_NO_VERTEX` if both children are empty.
    """
    left: int = tree[2 * node]
    right: int = tree[2 * node + 1]
    if min(left, right) == _NO_VERTEX:
        return max(left, right)
    return left if ranks_before(logs, left, degrees[left], right, degrees[right], rho) else right


@inline_kernel
def _update_ancestors(
    logs: ScoreLogs, tree: Array, degrees: Array, vertex: int, rho: float
) -> None:
    """Replay the tournament's matches above the leaf of `vertex`, after its score has changed.

    Each node of `tree` holds the vertex below it with the highest `weight / (1 + degree)**rho`, and
    is updated in place.
    """
    node = (len(logs.weights) + vertex) >> 1
    while node >= _ROOT:
        previous_winner = tree[node]
        tree[node] = _find_match_winner(logs, tree, degrees, node, rho)
        if tree[node] == previous_winner and previous_winner != vertex:
            return
        node >>= 1


@kernel
def run_greedy(
    graph: AdjacencyLists, logs: ScoreLogs, scaled_weights: Array, rho: float
) -> tuple[float, Array, Array]:
    """Run greedy independent set at `rho`, with a tournament tree over the vertices' scores.

    A score is `weight / (1 + degree)**rho`, computed from `logs`. The total sums `scaled_weights`.
    Return `(total_weight, picks, removal_steps)`. `picks` has shape (n_steps, 2), with the vertex
    that each step picks and its degree at that time. `removal_steps` has shape (n_vertices,), with
    the step that removes each vertex, or `NO_STEP`.
    """
    offsets, neighbours, _ = graph
    vertex_count = len(scaled_weights)
    degrees = np.empty(vertex_count, np.int32)
    tree = np.empty(2 * vertex_count + 2, np.int32)
    tree[_ROOT] = _NO_VERTEX  # for a graph with no vertices
    for vertex in range(vertex_count):
        degrees[vertex] = offsets[vertex + 1] - offsets[vertex]
        tree[vertex_count + vertex] = vertex if scaled_weights[vertex] > 0.0 else _NO_VERTEX
    for node in range(vertex_count - 1, 0, -1):
        tree[node] = _find_match_winner(logs, tree, degrees, node, rho)

    picks = np.empty((vertex_count, 2), np.int32)
    removal_steps = np.full(vertex_count, NO_STEP, np.int32)
    removed = np.empty(vertex_count, np.int32)  # in one step: the pick, and then its neighbours
    partials = np.empty(MAX_PARTIALS)
    partial_count = 0
    step = 0
    while tree[_ROOT] != _NO_VERTEX:
        picked_vertex = tree[_ROOT]
        picks[step, VERTEX_COLUMN] = picked_vertex
        picks[step, DEGREE_COLUMN] = degrees[picked_vertex]
        removed[0] = picked_vertex
        removed_count = 1
        for edge in range(offsets[picked_vertex], offsets[picked_vertex + 1]):
            if degrees[neighbours[edge]] != _REMOVED:
                removed[removed_count] = neighbours[edge]
                removed_count += 1
        for i in range(removed_count):
            tree[vertex_count + removed[i]] = _NO_VERTEX
            _update_ancestors(logs, tree, degrees, removed[i], rho)
            degrees[removed[i]] = _REMOVED
            removal_steps[removed[i]] = step
        for i in range(1, removed_count):
            for edge in range(offsets[removed[i]], offsets[removed[i] + 1]):
                neighbour = neighbours[edge]
                if degrees[neighbour] != _REMOVED:
                    degrees[neighbour] -= 1
                    _update_ancestors(logs, tree, degrees, neighbour, rho)
        partial_count = add_to_partials(partials, partial_count, scaled_weights[picked_vertex])
        step += 1
    return round_partials(partials, partial_count), picks[:step], removal_steps


@kernel
def mark_clique_leaders(graph: AdjacencyLists, vertices_by_falling_weight: Array) -> Array:
    """Cover `graph` by cliques greedily, and mark each clique's heaviest vertex, its *leader*.

    Return a Boolean mask of shape (n_vertices,). Each vertex joins the largest clique to which it
    is fully adjacent, or else starts one.
    """
    offsets, neighbours, _ = graph
    vertex_count = len(vertices_by_falling_weight)
    leaders = np.full(vertex_count, _NO_VERTEX)
    clique_sizes = np.zeros(vertex_count, np.int64)  # indexed by the leader
    adjacent_counts = np.zeros(vertex_count, np.int64)  # the members adjacent to `vertex`, likewise
    for vertex in vertices_by_falling_weight:
        best_leader = vertex
        for neighbour in neighbours[offsets[vertex] : offsets[vertex + 1]]:
            leader = leaders[neighbour]
            if leader != _NO_VERTEX:
                adjacent_counts[leader] += 1
                is_fully_adjacent = adjacent_counts[leader] == clique_sizes[leader]
                if is_fully_adjacent and clique_sizes[leader] > clique_sizes[best_leader]:
                    best_leader = leader
        for neighbour in neighbours[offsets[vertex] : offsets[vertex + 1]]:
            adjacent_counts[leaders[neighbour]] = 0
        leaders[vertex] = best_leader
        clique_sizes[best_leader] += 1
    return clique_sizes > 0
