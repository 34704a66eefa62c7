"""The exact curve of greedy knapsack, by sweeping rho from left to right.

As rho grows, smaller items overtake larger ones. Almost all such swaps leave the packing unchanged.
It changes exactly when an unpacked item overtakes a larger packed item, because the capacity that
remains for it is then at least that item's size.

A kinetic tournament tree finds those events. It is an array of `_NODE` records with shape
(2 * n_leaves,): the root is 1, the children of i are 2i and 2i + 1, and the leaves are the items by
rising size. Each node holds two matches, for the best unpacked and the worst packed item below it.

For example, with capacity 10 and the (value, size) pairs (10, 10), (6, 5) and (6, 4), rho = 0 packs
the first item alone. The best unpacked item, (6, 4), overtakes it at ln(10/6) / ln(10/4) = 0.557.
The sweep jumps there, unpacks the first item, and packs the other two, for a value of 12.
"""

import math

import numpy as np

from dispersion._kernels.exact import MAX_PARTIALS, add_to_partials, round_partials
from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._kernels.knapsack_greedy import KnapsackItems, find_swap_point, ranks_before
from dispersion._kernels.table import allocate, write_closing_row, write_row
from dispersion._typing import Array

_NO_ITEM = -1
_ROOT = 1
# Each float is a value of rho, or inf if the event never happens.
_NODE = create_record_dtype(
    best_unpacked="i4",
    worst_packed="i4",
    next_swap="f8",  # the least `unpacked_swap` or `packed_swap` in the subtree
    next_change="f8",  # the least `own_change` in the subtree
    unpacked_swap="f8",  # when the left child's `best_unpacked` overtakes the right child's
    packed_swap="f8",  # when the left child's `worst_packed` overtakes the right child's
    own_change="f8",  # when the left `best_unpacked` overtakes the right `worst_packed`
)


@inline_kernel
def _replay_matches(
    tree: Array, logs: Array, index: int, rho: float, replay_unpacked: bool, replay_packed: bool
) -> tuple[bool, bool]:
    """Recompute the flagged winners of tournament node `index` from its children, at `rho`.

    Its winners are the best unpacked and the worst packed knapsack item below it, by
    `value / size**rho` from `logs`. Its own event times are also updated. Return whether each of
    the two winners changed.
    """
    node = tree[index]
    left = tree[2 * index]
    right = tree[2 * index + 1]
    unpacked_changed = False
    if replay_unpacked:
        best = max(left.best_unpacked, right.best_unpacked)  # the right child's, if it has one
        node.unpacked_swap = math.inf
        if min(left.best_unpacked, right.best_unpacked) != _NO_ITEM:
            swap_point = find_swap_point(logs, left.best_unpacked, right.best_unpacked)
            has_swapped = rho >= swap_point
            best = left.best_unpacked if has_swapped else best
            node.unpacked_swap = math.inf if has_swapped else swap_point
        unpacked_changed = best != node.best_unpacked
        node.best_unpacked = best
    packed_changed = False
    if replay_packed:
        worst = max(left.worst_packed, right.worst_packed)
        node.packed_swap = math.inf
        if min(left.worst_packed, right.worst_packed) != _NO_ITEM:
            swap_point = find_swap_point(logs, left.worst_packed, right.worst_packed)
            has_swapped = rho >= swap_point
            worst = worst if has_swapped else left.worst_packed
            node.packed_swap = math.inf if has_swapped else swap_point
        packed_changed = worst != node.worst_packed
        node.worst_packed = worst
    node.own_change = math.inf
    if min(left.best_unpacked, right.worst_packed) != _NO_ITEM:
        node.own_change = find_swap_point(logs, left.best_unpacked, right.worst_packed)
    return unpacked_changed, packed_changed


@inline_kernel
def _update_next_events(tree: Array, index: int) -> None:
    """Set `next_swap` and `next_change` of tournament node `index` to the minima in its subtree.

    They are the next rho at which a match's winner changes, and at which the packing does.
    """
    node = tree[index]
    left = tree[2 * index]
    right = tree[2 * index + 1]
    own_swap = min(node.unpacked_swap, node.packed_swap)
    node.next_swap = min(own_swap, min(left.next_swap, right.next_swap))
    node.next_change = min(node.own_change, min(left.next_change, right.next_change))


@inline_kernel
def _update_path_to_root(tree: Array, logs: Array, index: int, rho: float) -> None:
    """Recompute the winners and event times of tournament node `index` and of its ancestors.

    The winners are the best unpacked and the worst packed knapsack item below a node, by
    `value / size**rho` from `logs`. An event time is a rho at which one item overtakes another.
    """
    unpacked_changed = True
    packed_changed = True
    while index >= _ROOT:
        if unpacked_changed or packed_changed:
            unpacked_changed, packed_changed = _replay_matches(
                tree, logs, index, rho, unpacked_changed, packed_changed
            )
        _update_next_events(tree, index)
        index >>= 1


@inline_kernel
def _initialize_tree(tree: Array, items: KnapsackItems, packed_items: Array, rho: float) -> None:
    """Fill the tournament `tree` for the greedy run at `rho`, which packs `packed_items`.

    Items of size zero are always packed, so their leaves stay empty.
    """
    leaf_count = len(tree) // 2
    for item in range(leaf_count):
        leaf = tree[leaf_count + item]
        is_competing = items.zero_size_count <= item < len(items.integer_sizes)
        leaf.best_unpacked = item if is_competing else _NO_ITEM
        leaf.worst_packed = _NO_ITEM
        leaf.next_swap = math.inf
        leaf.next_change = math.inf
    for item in packed_items:
        leaf = tree[leaf_count + item]
        leaf.worst_packed = leaf.best_unpacked
        leaf.best_unpacked = _NO_ITEM
    for index in range(leaf_count - 1, 0, -1):
        _replay_matches(tree, items.logs, index, rho, True, True)
        _update_next_events(tree, index)


@inline_kernel
def _toggle_item(tree: Array, logs: Array, item: int, rho: float) -> None:
    """Mark an unpacked `item` as packed in the tournament `tree`, or a packed one as unpacked."""
    index = len(tree) // 2 + item
    leaf = tree[index]
    leaf.best_unpacked, leaf.worst_packed = leaf.worst_packed, leaf.best_unpacked
    _update_path_to_root(tree, logs, index >> 1, rho)


@inline_kernel
def _advance_tree(tree: Array, logs: Array, rho: float) -> None:
    """Replay every match of the tournament whose winner has changed by `rho`, deepest first.

    `tree` is a kinetic tournament of knapsack items by `value / size**rho`, computed from `logs`.
    """
    while tree[_ROOT].next_swap <= rho:
        index = _ROOT
        while min(tree[2 * index].next_swap, tree[2 * index + 1].next_swap) <= rho:
            # Branch-free, because the direction is unpredictable.
            go_right = tree[2 * index].next_swap > rho
            index = 2 * index + go_right
        _update_path_to_root(tree, logs, index, rho)


@inline_kernel
def _find_best_overtaking_item(tree: Array, logs: Array, rho: float) -> int:
    """Return the best unpacked item that ranks before a larger packed item at `rho`.

    Items rank by falling `value / size**rho`, from `logs`. The kinetic tournament `tree` must have
    been advanced to `rho`. The result is `_NO_ITEM` if there is none.
    """
    best = _NO_ITEM
    index = _ROOT
    # A preorder traversal without a stack, which skips the subtrees that have no change by `rho`.
    while index >= _ROOT:
        if tree[index].next_change <= rho:
            item = tree[2 * index].best_unpacked
            is_overtaking = tree[index].own_change <= rho
            if is_overtaking and (best == _NO_ITEM or ranks_before(logs, item, best, rho)):
                best = item
            index *= 2
        else:
            while index & 1:  # a right child, or the root
                index >>= 1
            if index >= _ROOT:
                index += 1
    return best


@inline_kernel
def _find_best_fitting_item(
    tree: Array, logs: Array, integer_sizes: Array, remaining_capacity: int, rho: float
) -> int:
    """Return the best unpacked item at `rho` that fits in `remaining_capacity`, or `_NO_ITEM`.

    The best has the highest `value / size**rho`. `logs` holds the logarithms that compare these
    scores. The leaves of the tournament `tree` are the items by increasing size, so those that fit
    are a prefix, and one descent covers them.
    """
    best = _NO_ITEM
    index = _ROOT
    start = 0
    width = len(tree) // 2
    while width > 1:
        width //= 2
        index *= 2  # the left child, which covers the items from `start` to `stop`
        stop = start + width
        if stop <= len(integer_sizes) and integer_sizes[stop - 1] <= remaining_capacity:
            item = tree[index].best_unpacked
            if item != _NO_ITEM and (best == _NO_ITEM or rho < find_swap_point(logs, best, item)):
                best = item
            start = stop
            index += 1
    return best


@kernel
def sweep_chunk(
    items: KnapsackItems, packed_items: Array, low: float, high: float, step_budget: int
) -> Array:
    """Return the curve table of the greedy packing's value, for rho from `low` to `high`.

    `packed_items` is the packing at `low`. The table ends before `high` if the sweep needs more
    than `step_budget` updates of its kinetic tournament.
    """
    _, logs, scaled_values, integer_sizes, remaining_capacity, _, denominator = items
    leaf_count = 2
    # One leaf stays empty, because `_find_best_fitting_item` never visits the last.
    while leaf_count <= len(integer_sizes):
        leaf_count *= 2
    tree = np.empty(2 * leaf_count, _NODE)
    _initialize_tree(tree, items, packed_items, low)
    partials = np.empty(MAX_PARTIALS)
    partial_count = 0
    for item in packed_items:
        remaining_capacity -= integer_sizes[item]
        partial_count = add_to_partials(partials, partial_count, scaled_values[item])

    root = tree[_ROOT]
    edges = [low]
    values = [round_partials(partials, partial_count) / denominator]
    while min(root.next_swap, root.next_change) <= high:
        rho = min(root.next_swap, root.next_change)
        if step_budget < 0 and rho < high:
            high = rho
            break
        step_budget -= 1
        _advance_tree(tree, logs, rho)
        if root.next_change > rho:
            continue
        # The run is unchanged before the overtaking item. Undo the rest of it, and run that again.
        item = _find_best_overtaking_item(tree, logs, rho)
        while root.worst_packed != _NO_ITEM and ranks_before(logs, item, root.worst_packed, rho):
            worst = root.worst_packed
            step_budget -= 2
            _toggle_item(tree, logs, worst, rho)
            remaining_capacity += integer_sizes[worst]
            partial_count = add_to_partials(partials, partial_count, -scaled_values[worst])
        while item != _NO_ITEM:
            _toggle_item(tree, logs, item, rho)
            remaining_capacity -= integer_sizes[item]
            partial_count = add_to_partials(partials, partial_count, scaled_values[item])
            item = _find_best_fitting_item(tree, logs, integer_sizes, remaining_capacity, rho)
        value = round_partials(partials, partial_count) / denominator
        if value != values[-1]:
            edges.append(rho)
            values.append(value)

    table = allocate(len(edges) + 1, 0)
    for row, left_edge in enumerate(edges):
        write_row(table, row, left_edge, (values[row], 0.0, 0.0))
    write_closing_row(table, len(edges), high)
    return table
