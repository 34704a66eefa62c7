"""Curves of greedy independent set on large sparse graphs, by change propagation.

As in self-adjusting computation, the run is updated only where a rising rho changes it.

A *pick* is a step of the run: a vertex, and its degree at that time. Its *parent* is the last
earlier pick with a lower score. Picks happen in the preorder of that forest, with siblings by
falling score, so two picks can be ordered without listing those between. A vertex's *removal pick*
is its own pick or a neighbour's. It follows from the neighbours' removal picks, and is valid until
its *expiry*: the rho at which one of the comparisons behind it reverses. Vertices whose removal
pick changes are corrected in the order of the run.

For example, picks with the scores 5, 7, 6, 4, in that order, give the forest 5(7, 6), 4: the first
pick lowered degrees, which raised the next two scores. If 6 comes to overtake 7, only the vertices
adjacent to those two are recomputed.
"""

import math
from typing import NamedTuple

import numpy as np

from dispersion._kernels.exact import MAX_PARTIALS, add_to_partials, round_partials
from dispersion._kernels.graph_edges import AdjacencyLists
from dispersion._kernels.independent_set_greedy import (
    DEGREE_COLUMN,
    NO_STEP,
    VERTEX_COLUMN,
    ScoreLogs,
    find_next_crossing,
    ranks_before,
    run_greedy,
)
from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._kernels.table import (
    allocate,
    get_coefficient,
    sweep_in_chunks,
    write_closing_row,
    write_row,
)
from dispersion._typing import Array

# A pick is a row index of `picks`, which has these columns after the vertex and the degree.
_PARENT_COLUMN = 2
_DEPTH_COLUMN = 3
_ROOT_PICK = 0  # a virtual pick that precedes all others
_NO_PICK = -1  # follows all others; the removal pick of a vertex that becomes isolated

# The columns of `removal_picks`.
_CURRENT_COLUMN = 0
_PROPOSED_COLUMN = 1  # what the neighbours' current removal picks imply
_DUE_COLUMN = 2  # the earlier of those two if they differ, and otherwise `_NO_PICK`

# The columns of a binary heap, whose first row has the earliest pick.
_HEAP_PICK_COLUMN = 0
_HEAP_VERTEX_COLUMN = 1

# The entries of `counters`.
_PICK_COUNT = 0
_QUEUE_LENGTH = 1
_PARTIAL_COUNT = 2
_CORRECTION_BUDGET = 3  # the corrections that remain before the state is rebuilt

_STEPS_PER_CHUNK = 20_000  # empirical; `KeyboardInterrupt` can be raised only between chunks
_MAX_CORRECTIONS_PER_VERTEX = 0.1  # at one rho; empirically, a new run is cheaper beyond this


class _RunState(NamedTuple):
    """A greedy run in the form that change propagation updates."""

    picks: Array  # the forest, shape (capacity, 4); a row never changes once it is written
    removal_picks: Array  # shape (n_vertices, 3)
    expiry_tree: Array  # a min segment tree of the vertices' expiries, shape (2 * n_vertices,)
    correction_queue: Array  # a heap of (due pick, vertex), shape (capacity, 2)
    neighbour_heap: Array  # scratch heap of (removal pick, neighbour), shape (max_degree, 2)
    partials: Array  # the exact total weight of the independent set
    counters: Array  # shape (4,)


def compute_curve_table(
    graph: AdjacencyLists, logs: ScoreLogs, scaled_weights: Array, low: float, high: float
) -> Array:
    """Return the curve table of the greedy independent set's weight, for rho in [`low`, `high`].

    Vertices are picked by `weight / (1 + degree)**rho`, and `logs` holds the logarithms of both
    terms. The curve is in the units of `scaled_weights`, the vertices' weights.
    """
    vertex_count = len(scaled_weights)
    max_degree = np.diff(graph.offsets).max(initial=0)
    capacity = 2 * vertex_count + max_degree + 2
    state = _RunState(
        picks=np.zeros((capacity, 4), np.int32),
        removal_picks=np.empty((vertex_count, 3), np.int32),
        expiry_tree=np.empty(2 * vertex_count),
        correction_queue=np.empty((capacity, 2), np.int32),
        neighbour_heap=np.empty((max_degree, 2), np.int32),
        partials=np.empty(MAX_PARTIALS),
        counters=np.zeros(4, int),
    )

    def compute_chunk(rho: float) -> tuple[Array, float]:
        """Return the curve table of a chunk that starts at `rho`, and the next chunk's start."""
        if state.counters[_CORRECTION_BUDGET] <= 0:
            _rebuild_state(graph, logs, scaled_weights, state, rho)
        return _sweep_chunk(graph, logs, scaled_weights, state, rho, high)

    return sweep_in_chunks(compute_chunk, low, high)


# The order of picks.


@inline_kernel
def _get_vertex_and_degree(picks: Array, pick: int) -> tuple[int, int]:
    """Return the vertex in row `pick` of `picks`, and its degree when it is picked."""
    return picks[pick, VERTEX_COLUMN], picks[pick, DEGREE_COLUMN]


@inline_kernel
def _find_sibling_ancestors(picks: Array, pick: int, other_pick: int) -> tuple[int, int]:
    """Return the children of two picks' lowest common ancestor that lead to each of them.

    A pick is a step of the greedy run: a row of the forest `picks`, with its parent and depth. If a
    pick is that ancestor itself, its entry is `_NO_PICK`.
    """
    child = _NO_PICK
    other_child = _NO_PICK
    while pick != other_pick:
        if picks[pick, _DEPTH_COLUMN] >= picks[other_pick, _DEPTH_COLUMN]:
            child = pick
            pick = picks[pick, _PARENT_COLUMN]
        else:
            other_child = other_pick
            other_pick = picks[other_pick, _PARENT_COLUMN]
    return child, other_child


@inline_kernel
def _is_earlier(logs: ScoreLogs, picks: Array, pick: int, other_pick: int, rho: float) -> bool:
    """Return whether `pick` strictly precedes `other_pick` in the greedy run at `rho`.

    Both are rows of the forest `picks`, or `_NO_PICK`, which follows every pick.
    """
    if pick == other_pick or min(pick, other_pick) == _NO_PICK:
        return pick != other_pick and other_pick == _NO_PICK
    sibling, other_sibling = _find_sibling_ancestors(picks, pick, other_pick)
    if min(sibling, other_sibling) == _NO_PICK:  # an ancestor precedes its descendants
        return sibling == _NO_PICK
    vertex, degree = _get_vertex_and_degree(picks, sibling)
    other_vertex, other_degree = _get_vertex_and_degree(picks, other_sibling)
    if vertex == other_vertex and degree == other_degree:
        return sibling < other_sibling
    return ranks_before(logs, vertex, degree, other_vertex, other_degree, rho)


@inline_kernel
def _find_order_expiry(
    logs: ScoreLogs, picks: Array, earlier_pick: int, later_pick: int, limit: float
) -> float:
    """Return the rho from which `later_pick` precedes `earlier_pick`, or `limit` if earlier.

    Both are steps of the greedy run, as rows of the forest `picks`. Their order changes when the
    scores of their ancestors just below the lowest common ancestor cross.
    """
    if earlier_pick == later_pick or later_pick == _NO_PICK:
        return limit
    sibling, later_sibling = _find_sibling_ancestors(picks, earlier_pick, later_pick)
    if sibling == _NO_PICK:  # an ancestor always precedes its descendants
        return limit
    vertex, degree = _get_vertex_and_degree(picks, sibling)
    later_vertex, later_degree = _get_vertex_and_degree(picks, later_sibling)
    return find_next_crossing(logs, vertex, degree, later_vertex, later_degree, limit)


@inline_kernel
def _compare_with_pick(
    logs: ScoreLogs, picks: Array, vertex: int, degree: int, pick: int, rho: float, limit: float
) -> tuple[bool, float]:
    """Return whether `vertex` with `degree` outranks `pick` at `rho`, and that result's expiry.

    `pick` is a step of the greedy run, as a row of `picks`, and the higher
    `weight / (1 + degree)**rho` outranks. The expiry is the rho at which the two scores cross, or
    `limit` if earlier.
    """
    pick_vertex, pick_degree = _get_vertex_and_degree(picks, pick)
    if ranks_before(logs, pick_vertex, pick_degree, vertex, degree, rho):
        return False, find_next_crossing(logs, pick_vertex, pick_degree, vertex, degree, limit)
    return True, find_next_crossing(logs, vertex, degree, pick_vertex, pick_degree, limit)


# Heaps of (pick, vertex), and the tree of expiries.


@inline_kernel
def _push_heap(
    logs: ScoreLogs, picks: Array, heap: Array, index: int, pick: int, vertex: int, rho: float
) -> None:
    """Insert the row (`pick`, `vertex`) into a binary `heap`, sifting up from the vacant `index`.

    A pick is a step of the greedy run, as a row of `picks`. The heap's first row has the earliest
    at `rho`.
    """
    while index > 0:
        parent = (index - 1) >> 1
        if not _is_earlier(logs, picks, pick, heap[parent, _HEAP_PICK_COLUMN], rho):
            break
        heap[index, _HEAP_PICK_COLUMN] = heap[parent, _HEAP_PICK_COLUMN]
        heap[index, _HEAP_VERTEX_COLUMN] = heap[parent, _HEAP_VERTEX_COLUMN]
        index = parent
    heap[index, _HEAP_PICK_COLUMN] = pick
    heap[index, _HEAP_VERTEX_COLUMN] = vertex


@inline_kernel
def _pop_heap(
    logs: ScoreLogs, picks: Array, heap: Array, new_length: int, rho: float
) -> tuple[int, int]:
    """Remove and return the row (pick, vertex) of a binary `heap` whose pick is earliest at `rho`.

    A pick is a step of the greedy run, as a row of `picks`. The heap has `new_length + 1` rows
    before the call.
    """
    first_row = (heap[0, _HEAP_PICK_COLUMN], heap[0, _HEAP_VERTEX_COLUMN])
    # Move the vacancy down to a leaf, and insert the last row from there.
    index = 0
    while 2 * index + 1 < new_length:
        child = 2 * index + 1
        if child + 1 < new_length:
            left_pick = heap[child, _HEAP_PICK_COLUMN]
            right_pick = heap[child + 1, _HEAP_PICK_COLUMN]
            # Branch-free, because the direction is unpredictable.
            child += _is_earlier(logs, picks, right_pick, left_pick, rho)
        heap[index, _HEAP_PICK_COLUMN] = heap[child, _HEAP_PICK_COLUMN]
        heap[index, _HEAP_VERTEX_COLUMN] = heap[child, _HEAP_VERTEX_COLUMN]
        index = child
    last_pick = heap[new_length, _HEAP_PICK_COLUMN]
    last_vertex = heap[new_length, _HEAP_VERTEX_COLUMN]
    _push_heap(logs, picks, heap, index, last_pick, last_vertex, rho)
    return first_row


@inline_kernel
def _set_expiry(expiry_tree: Array, vertex: int, expiry: float) -> None:
    """Set the leaf of `vertex` in a min segment tree to `expiry`, and update its ancestors."""
    node = len(expiry_tree) // 2 + vertex
    while node > 0 and expiry_tree[node] != expiry:
        expiry_tree[node] = expiry
        node >>= 1
        expiry = min(expiry_tree[2 * node], expiry_tree[2 * node + 1])


@inline_kernel
def _find_expired_vertex(expiry_tree: Array, rho: float) -> int:
    """Return a vertex whose leaf in a min segment tree is at most `rho`. There must be one."""
    vertex_count = len(expiry_tree) // 2
    node = 1
    while node < vertex_count:
        # Branch-free, because the direction is unpredictable.
        go_right = expiry_tree[2 * node] > rho
        node = 2 * node + go_right
    return node - vertex_count


# Change propagation.


@inline_kernel
def _get_or_create_pick(state: _RunState, vertex: int, degree: int, parent: int) -> int:
    """Return the row of `state.picks` that has this `vertex`, `degree` and `parent`.

    A row is a step of the greedy run, and its parent is the last earlier step with a lower score.
    The step that currently removes `vertex`, or its proposed replacement, is reused if it matches.
    Otherwise a row is added.
    """
    picks = state.picks
    current_pick: int = state.removal_picks[vertex, _CURRENT_COLUMN]
    proposed_pick: int = state.removal_picks[vertex, _PROPOSED_COLUMN]
    for pick in (current_pick, proposed_pick):
        if (
            pick != _NO_PICK
            and _get_vertex_and_degree(picks, pick) == (vertex, degree)
            and picks[pick, _PARENT_COLUMN] == parent
        ):
            return pick
    new_pick: int = state.counters[_PICK_COUNT]
    state.counters[_PICK_COUNT] += 1
    picks[new_pick, VERTEX_COLUMN] = vertex
    picks[new_pick, DEGREE_COLUMN] = degree
    picks[new_pick, _PARENT_COLUMN] = parent
    picks[new_pick, _DEPTH_COLUMN] = picks[parent, _DEPTH_COLUMN] + 1
    return new_pick


@inline_kernel
def _fill_neighbour_heap(
    graph: AdjacencyLists, logs: ScoreLogs, state: _RunState, vertex: int, rho: float
) -> int:
    """Fill `state.neighbour_heap` with the neighbours of `vertex`, and return the heap's length.

    They are keyed by the greedy step that removes each, earliest at `rho` first. Those that have
    none, or that `vertex` removes, are left out.
    """
    offsets, neighbours, _ = graph
    picks = state.picks
    heap_length = 0
    for edge in range(offsets[vertex], offsets[vertex + 1]):
        neighbour = neighbours[edge]
        pick = state.removal_picks[neighbour, _CURRENT_COLUMN]
        if pick != _NO_PICK and picks[pick, VERTEX_COLUMN] != vertex:
            _push_heap(logs, picks, state.neighbour_heap, heap_length, pick, neighbour, rho)
            heap_length += 1
    return heap_length


@inline_kernel
def _compute_removal_pick(
    graph: AdjacencyLists,
    logs: ScoreLogs,
    scaled_weights: Array,
    state: _RunState,
    vertex: int,
    rho: float,
) -> tuple[int, float]:
    """Return the pick that removes `vertex` at `rho`, given its neighbours' removal picks.

    A pick is a step of the greedy run, as a row of `state.picks`. The result is a neighbour's pick,
    the vertex's own (which may be a new row), or `_NO_PICK` if no step removes it. The second value
    is the expiry: the next rho at which the result may change.
    """
    picks = state.picks
    heap = state.neighbour_heap
    heap_length = _fill_neighbour_heap(graph, logs, state, vertex, rho)
    degree = graph.offsets[vertex + 1] - graph.offsets[vertex]
    removal_pick = _NO_PICK
    previous_pick = _ROOT_PICK
    expiry = math.inf

    # Replay the neighbours' removals, until one of the neighbours or the vertex itself is picked.
    while heap_length > 0:
        pick = heap[0, _HEAP_PICK_COLUMN]
        if pick != previous_pick:
            expiry = _find_order_expiry(logs, picks, previous_pick, pick, expiry)
            if scaled_weights[vertex] > 0.0:
                # The vertex is picked first if it outranks the lowest pick since `previous_pick`.
                _, lowest_pick = _find_sibling_ancestors(picks, previous_pick, pick)
                outranks, expiry = _compare_with_pick(
                    logs, picks, vertex, degree, lowest_pick, rho, expiry
                )
                if outranks:
                    break
        heap_length -= 1
        degree -= 1
        previous_pick = pick
        _, neighbour = _pop_heap(logs, picks, heap, heap_length, rho)
        if neighbour == picks[pick, VERTEX_COLUMN]:
            removal_pick = pick
            break

    if removal_pick == _NO_PICK and degree > 0 and scaled_weights[vertex] > 0.0:
        # The vertex is picked. Its parent is the last earlier pick that it outranks.
        parent = previous_pick
        while parent != _ROOT_PICK:
            outranks, expiry = _compare_with_pick(logs, picks, vertex, degree, parent, rho, expiry)
            if outranks and _get_vertex_and_degree(picks, parent) != (vertex, degree):
                break
            parent = picks[parent, _PARENT_COLUMN]
        removal_pick = _get_or_create_pick(state, vertex, degree, parent)

    # The result also expires if a later removal of a neighbour moves before it.
    for row in range(heap_length):
        later_pick = heap[row, _HEAP_PICK_COLUMN]
        if _is_earlier(logs, picks, removal_pick, later_pick, rho):
            expiry = _find_order_expiry(logs, picks, removal_pick, later_pick, expiry)
    if expiry > rho:
        return removal_pick, expiry
    return removal_pick, np.nextafter(rho, math.inf)


@inline_kernel
def _propose_removal_pick(
    graph: AdjacencyLists,
    logs: ScoreLogs,
    scaled_weights: Array,
    state: _RunState,
    vertex: int,
    rho: float,
) -> None:
    """Recompute the removal pick of `vertex` at `rho`, and queue a correction if it has changed.

    That pick is the greedy step that removes `vertex`. It is stored in `state` as a proposal, with
    the rho at which it may next change, and `_apply_correction` makes it current.
    """
    picks, removal_picks, expiry_tree, correction_queue, _, _, counters = state
    proposed_pick, expiry = _compute_removal_pick(graph, logs, scaled_weights, state, vertex, rho)
    current_pick = removal_picks[vertex, _CURRENT_COLUMN]
    _set_expiry(expiry_tree, vertex, expiry)
    if proposed_pick == current_pick:
        due_pick = _NO_PICK
    elif _is_earlier(logs, picks, proposed_pick, current_pick, rho):
        due_pick = proposed_pick
    else:
        due_pick = current_pick
    if due_pick != _NO_PICK and due_pick != removal_picks[vertex, _DUE_COLUMN]:
        _push_heap(logs, picks, correction_queue, counters[_QUEUE_LENGTH], due_pick, vertex, rho)
        counters[_QUEUE_LENGTH] += 1
    removal_picks[vertex, _PROPOSED_COLUMN] = proposed_pick
    removal_picks[vertex, _DUE_COLUMN] = due_pick


@inline_kernel
def _apply_correction(
    graph: AdjacencyLists,
    logs: ScoreLogs,
    scaled_weights: Array,
    state: _RunState,
    vertex: int,
    rho: float,
) -> None:
    """Replace the removal pick of `vertex`, whose queued correction is due, in `state`.

    That pick is the greedy step that removes `vertex`. The independent set's total weight is
    updated, and the neighbours that the change may affect are recomputed.
    """
    offsets, neighbours, _ = graph
    picks, removal_picks, expiry_tree, _, _, partials, counters = state
    old_pick = removal_picks[vertex, _CURRENT_COLUMN]
    new_pick = removal_picks[vertex, _PROPOSED_COLUMN]
    due_pick = removal_picks[vertex, _DUE_COLUMN]
    if new_pick != due_pick:
        # The proposed pick is later than the old one and may depend on it. So only undo the old
        # pick now, and mark the vertex as expired.
        new_pick = _NO_PICK
        _set_expiry(expiry_tree, vertex, -math.inf)
    removal_picks[vertex, _CURRENT_COLUMN] = new_pick
    removal_picks[vertex, _DUE_COLUMN] = _NO_PICK

    was_in_set = old_pick == _NO_PICK or picks[old_pick, VERTEX_COLUMN] == vertex
    is_in_set = new_pick == _NO_PICK or picks[new_pick, VERTEX_COLUMN] == vertex
    if was_in_set != is_in_set:
        change = scaled_weights[vertex] if is_in_set else -scaled_weights[vertex]
        counters[_PARTIAL_COUNT] = add_to_partials(partials, counters[_PARTIAL_COUNT], change)

    for edge in range(offsets[vertex], offsets[vertex + 1]):
        neighbour = neighbours[edge]
        neighbour_pick = removal_picks[neighbour, _CURRENT_COLUMN]
        if _is_earlier(logs, picks, neighbour_pick, due_pick, rho):
            # The neighbour is removed before the change, so only its expiry is affected.
            expiry = expiry_tree[len(removal_picks) + neighbour]
            expiry = _find_order_expiry(logs, picks, neighbour_pick, new_pick, expiry)
            _set_expiry(expiry_tree, neighbour, expiry)
            continue
        is_removed_by_neighbour = (
            neighbour_pick == new_pick
            and new_pick != _NO_PICK
            and picks[new_pick, VERTEX_COLUMN] == neighbour
        )
        if not is_removed_by_neighbour:
            _propose_removal_pick(graph, logs, scaled_weights, state, neighbour, rho)


@kernel
def _rebuild_state(
    graph: AdjacencyLists, logs: ScoreLogs, scaled_weights: Array, state: _RunState, rho: float
) -> None:
    """Overwrite the incremental sweep's `state` with a new greedy independent set run at `rho`.

    This also empties its queue of corrections, and frees the obsolete rows of `state.picks`.
    """
    _, steps, removal_steps = run_greedy(graph, logs, scaled_weights, rho)
    picks, removal_picks, expiry_tree, _, _, partials, counters = state
    counters[_PICK_COUNT] = len(steps) + 1
    counters[_QUEUE_LENGTH] = 0
    counters[_PARTIAL_COUNT] = 0
    counters[_CORRECTION_BUDGET] = 1

    parent = _ROOT_PICK
    for step in range(len(steps)):
        pick = step + 1
        vertex = steps[step, VERTEX_COLUMN]
        degree = steps[step, DEGREE_COLUMN]
        weight = scaled_weights[vertex]
        counters[_PARTIAL_COUNT] = add_to_partials(partials, counters[_PARTIAL_COUNT], weight)
        picks[pick, VERTEX_COLUMN] = vertex
        picks[pick, DEGREE_COLUMN] = degree
        if degree == 0:  # an isolated vertex affects no other, and stays out of the forest
            continue
        while parent != _ROOT_PICK:
            outranks, _ = _compare_with_pick(logs, picks, vertex, degree, parent, rho, rho)
            if outranks:
                break
            parent = picks[parent, _PARENT_COLUMN]
        picks[pick, _PARENT_COLUMN] = parent
        picks[pick, _DEPTH_COLUMN] = picks[parent, _DEPTH_COLUMN] + 1
        parent = pick

    for vertex, step in enumerate(removal_steps):
        is_isolated = step == NO_STEP or steps[step, DEGREE_COLUMN] == 0
        removal_pick = _NO_PICK if is_isolated else step + 1
        removal_picks[vertex, _CURRENT_COLUMN] = removal_pick
        removal_picks[vertex, _PROPOSED_COLUMN] = removal_pick
        removal_picks[vertex, _DUE_COLUMN] = _NO_PICK

    vertex_count = len(removal_picks)
    for vertex in range(vertex_count):
        _, expiry = _compute_removal_pick(graph, logs, scaled_weights, state, vertex, rho)
        expiry_tree[vertex_count + vertex] = expiry
    for node in range(vertex_count - 1, 0, -1):
        expiry_tree[node] = min(expiry_tree[2 * node], expiry_tree[2 * node + 1])


@kernel
def _sweep_chunk(
    graph: AdjacencyLists,
    logs: ScoreLogs,
    scaled_weights: Array,
    state: _RunState,
    rho: float,
    high: float,
) -> tuple[Array, float]:
    """Sweep from `rho` towards `high` for a bounded number of steps, and update `state` in place.

    Return the curve table of the greedy independent set's weight on that interval, and the rho at
    which the next chunk starts. `state` is the greedy run, and must be rebuilt if
    `state.counters[_CORRECTION_BUDGET]` is then 0.
    """
    picks, removal_picks, expiry_tree, correction_queue, neighbour_heap, partials, counters = state
    rows = allocate(_STEPS_PER_CHUNK + 1, 0)
    piece_count = 0
    for _ in range(_STEPS_PER_CHUNK):
        if expiry_tree[1] > rho and counters[_QUEUE_LENGTH] == 0:  # the run at `rho` is complete
            total_weight = round_partials(partials, counters[_PARTIAL_COUNT])
            if piece_count == 0 or total_weight != get_coefficient(rows, piece_count - 1, 0):
                write_row(rows, piece_count, rho, (total_weight, 0.0, 0.0))
                piece_count += 1
            rho = expiry_tree[1]
            counters[_CORRECTION_BUDGET] = 1 + int(_MAX_CORRECTIONS_PER_VERTEX * len(removal_picks))
        # One step can add a pick and a correction for each neighbour of a vertex.
        used_rows = max(counters[_PICK_COUNT], counters[_QUEUE_LENGTH])
        if used_rows + len(neighbour_heap) >= len(picks):
            counters[_CORRECTION_BUDGET] = 0
        if rho > high or counters[_CORRECTION_BUDGET] <= 0:
            break
        if expiry_tree[1] <= rho:
            expired_vertex = _find_expired_vertex(expiry_tree, rho)
            _propose_removal_pick(graph, logs, scaled_weights, state, expired_vertex, rho)
        else:
            counters[_QUEUE_LENGTH] -= 1
            pick, vertex = _pop_heap(logs, picks, correction_queue, counters[_QUEUE_LENGTH], rho)
            if pick == removal_picks[vertex, _DUE_COLUMN]:  # otherwise the entry is stale
                _apply_correction(graph, logs, scaled_weights, state, vertex, rho)
                counters[_CORRECTION_BUDGET] -= 1
    write_closing_row(rows, piece_count, min(rho, high))
    return rows[: piece_count + 1], rho
