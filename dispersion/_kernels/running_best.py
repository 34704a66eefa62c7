"""The maximum of a growing sum of curves, after each curve is added: a lazy segment tree.

All the edges are known in advance, so the intervals between them are the leaves of a fixed tree.
A piece's polynomial is added to the O(log n) nodes that cover it, and stays there as their lazy
update. Each node has an upper `bound` on the sum over its interval. That bound is exact once every
lazy update on the path to its highest leaf is a constant.

For example, with the leaves [0, 1), [1, 2), [2, 3) and [3, 4], adding 5 on [0, 3) updates the
parent of the first two leaves, and the third leaf. Only their ancestors need new bounds.

A comparator that may switch j times can also continue, at any parameter, from the best total with
j - 1 switches. So each round raises all totals to that `floor`, and a node's lazy update is the map
x -> max(x + polynomial, floor).

`nodes` has shape (2 * leaf_count,) and the layout of a binary heap: the root is at index 1, and the
children of node i are 2i and 2i + 1.
"""

import math

import numpy as np

from dispersion._chunking import iter_timed_chunks
from dispersion._kernels.evaluation import maximize_polynomial
from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._kernels.table import (
    ZERO,
    Polynomial,
    get_degree,
    get_edges,
    get_polynomial,
    is_closing_row,
)
from dispersion._typing import Array

_NODE = create_record_dtype(
    first="f8",  # the first and the last float of the node's interval
    last="f8",
    constant="f8",  # the coefficients of its lazy polynomial
    linear="f8",
    quadratic="f8",
    floor="f8",
    bound="f8",
)
_ROOT = 1
_NO_FLOOR = -math.inf
_FIRST_CHUNK_ROWS = 20_000  # empirical; later chunks are sized by their running time


def compute_prefix_regrets(table: Array, starts: Array, rewards: Array, segments: int) -> Array:
    """Return the regret after each round t: the best total of curves 0 to t, minus `rewards[:t+1]`.

    `table` stacks one curve for each round, and curve t begins at row `starts[t]`. `rewards` and
    the result have shape (rounds,). The comparator may play one parameter in each of `segments`
    consecutive runs of rounds. More than one segment needs step functions.
    """
    round_count = len(rewards)
    edges, leaf_by_row = np.unique(get_edges(table), return_inverse=True)
    first_chunk_size = 1 + _FIRST_CHUNK_ROWS * round_count // len(table)
    # Entry t is the regret after t rounds. Each pass allows one more segment than the last.
    regrets = np.full(round_count + 1, _NO_FLOOR)
    for _ in range(min(segments, round_count)):
        nodes = _build_tree(edges)
        floors = regrets
        regrets = np.zeros(round_count + 1)
        for chunk in iter_timed_chunks(round_count, first_chunk_size):
            maxima = regrets[1:][chunk]
            _add_curves(
                nodes, table, leaf_by_row, starts[chunk], rewards[chunk], floors[chunk], maxima
            )
    return regrets[1:]


@kernel
def _build_tree(edges: Array) -> Array:
    """Return a segment tree of the zero function, with a leaf for each of the sorted `edges`.

    A leaf ends just before the next edge. The last edge's leaf is that point alone, and copies of
    it pad the leaves to a power of two. The result has shape (2 * leaf_count,).
    """
    leaf_count = 2
    while leaf_count <= len(edges):
        leaf_count *= 2
    nodes = np.zeros(2 * leaf_count, _NODE)
    for index in range(2 * leaf_count - 1, 0, -1):
        node = nodes[index]
        node.floor = _NO_FLOOR
        leaf = index - leaf_count
        if leaf < 0:
            node.first = nodes[2 * index].first
            node.last = nodes[2 * index + 1].last
        elif leaf + 1 < len(edges):
            node.first = edges[leaf]
            node.last = np.nextafter(edges[leaf + 1], -math.inf)
        else:
            node.first = edges[-1]
            node.last = edges[-1]
    return nodes


@inline_kernel
def _apply_lazy_update(nodes: Array, index: int, polynomial: Polynomial, floor: float) -> None:
    """Apply x -> max(x + polynomial, floor) to segment tree node `index`, and update its bound.

    x is the sum of curves on the node's interval, and `bound` an upper bound on it. `floor` is -inf
    except for a comparator that may switch.
    """
    node = nodes[index]
    node.floor = max(node.floor + polynomial[0], floor)
    node.constant += polynomial[0]
    node.linear += polynomial[1]
    node.quadratic += polynomial[2]
    node.bound = node.constant
    if node.linear != 0.0 or node.quadratic != 0.0:
        coefficients = (node.constant, node.linear, node.quadratic)
        node.bound = maximize_polynomial(coefficients, node.first, node.last)[1]
    if 2 * index < len(nodes):
        node.bound += max(nodes[2 * index].bound, nodes[2 * index + 1].bound)
    node.bound = max(node.bound, node.floor)


@inline_kernel
def _push_lazy_update(nodes: Array, index: int) -> None:
    """Move the lazy update of the segment tree's inner node `index` to its two children."""
    node = nodes[index]
    for child in (2 * index, 2 * index + 1):
        _apply_lazy_update(nodes, child, (node.constant, node.linear, node.quadratic), node.floor)
    node.constant = 0.0
    node.linear = 0.0
    node.quadratic = 0.0
    node.floor = _NO_FLOOR


@inline_kernel
def _update_ancestors(nodes: Array, index: int) -> None:
    """Recompute the bounds of the segment tree's nodes above `index`, up to the root."""
    while index > _ROOT:
        index >>= 1
        _apply_lazy_update(nodes, index, ZERO, _NO_FLOOR)


@inline_kernel
def _tighten_root_bound(nodes: Array) -> None:
    """Make the segment tree's root bound the exact maximum.

    Lazy updates are pushed down the path of highest bounds, until all on that path are constants.
    """
    is_exact = False
    while not is_exact:
        is_exact = True
        index = _ROOT
        while 2 * index < len(nodes):
            if nodes[index].linear != 0.0 or nodes[index].quadratic != 0.0:
                is_exact = False
                _push_lazy_update(nodes, index)
            # Branch-free, because the direction would often be mispredicted.
            go_right = nodes[2 * index + 1].bound > nodes[2 * index].bound
            index = 2 * index + go_right
        _update_ancestors(nodes, index)


@inline_kernel
def _add_to_leaves(nodes: Array, left: int, right: int, polynomial: Polynomial) -> None:
    """Add `polynomial` to the segment tree's leaves at node indices [`left`, `right`), lazily.

    The caller must then update the ancestors of both ends.
    """
    while left < right:
        if left & 1:
            _apply_lazy_update(nodes, left, polynomial, _NO_FLOOR)
        if right & 1:
            _apply_lazy_update(nodes, right - 1, polynomial, _NO_FLOOR)
        left = (left + 1) >> 1
        right >>= 1


@kernel
def _add_curves(
    nodes: Array,
    table: Array,
    leaf_by_row: Array,
    starts: Array,
    rewards: Array,
    floors: Array,
    maxima: Array,
) -> None:
    """Add curves to the lazy segment tree `nodes`, and write its maximum after each to `maxima`.

    Round t raises the sum to at least `floors[t]`, adds the curve that begins at row `starts[t]` of
    `table`, and subtracts `rewards[t]`. Those three arrays and `maxima` have shape (rounds,).
    `leaf_by_row`, of shape (rows,), is the leaf that begins at each row's edge.
    """
    leaf_count = len(nodes) // 2
    depth = int(math.log2(len(nodes))) - 1
    for round_index, first_row in enumerate(starts):
        _apply_lazy_update(nodes, _ROOT, ZERO, floors[round_index])
        if floors[round_index] > _NO_FLOOR:
            # The floor must reach a node before this round's piece does, so push it to each edge.
            row = first_row
            while not is_closing_row(table, row):
                for level in range(depth, 0, -1):
                    _push_lazy_update(nodes, (leaf_count + leaf_by_row[row]) >> level)
                row += 1
        row = first_row
        while not is_closing_row(table, row):
            constant, linear, quadratic = get_polynomial(table, row)
            left = leaf_count + leaf_by_row[row]
            is_last_piece = is_closing_row(table, row + 1)
            right = 2 * leaf_count if is_last_piece else leaf_count + leaf_by_row[row + 1]
            _add_to_leaves(nodes, left, right, (constant - rewards[round_index], linear, quadratic))
            _update_ancestors(nodes, left)  # the next piece updates those of `right`
            row += 1
        if get_degree(table):
            _tighten_root_bound(nodes)
        maxima[round_index] = nodes[_ROOT].bound
