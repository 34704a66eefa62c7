"""An AVL tree of the weights exp(rate * U) of a step function U, in an array `nodes` of `NODE`.

Each node divides its interval at `split`. It stores no value of U, only `max_difference`: the
maximum of U on its right side minus that on its left. Adding a constant to a whole subtree
therefore changes nothing inside it. The `mass` of a side is the integral of exp(rate * (U - the
side's own maximum)), which lies between the width of one piece and that of the side, at any rate.

For example, U = 0 on [0, 1) and 2 on [1, 4] is one node, with split 1, difference 2 and masses
(1, 3). Its probabilities are in the ratio exp(-2·rate) to 3. Adding 5 on [0, 1) only sets the
difference to -3. This is lazy propagation, with differences in place of pending additions.

A `side` is 0 for left and 1 for right. A `stack` is workspace: `MAX_DEPTH` records of
`STACK_FRAME`.
"""

import math

import numpy as np

from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._kernels.table import find_row, get_coefficient, get_edge
from dispersion._typing import Array

# Saved learners hold these fields by position: see online/saved_format.py.
NODE = create_record_dtype(
    split="f8",
    max_difference="f8",
    mass=("f8", 2),
    probability=("f8", 2),  # of each side, given the node
    child=("i4", 2),
    height=("i4", 2),
)
HEAD = 0  # the index of a sentinel node, whose left child is the root
LEAF = 0  # as a child: that side is one piece
MAX_DEPTH = 48  # an AVL tree of 2**31 nodes is lower than this
STACK_FRAME = create_record_dtype(
    node="i4",
    side="i4",  # the one that is being visited
    first_row=("i8", 2),  # by side: the rows of the added curve that overlap it
    last_row=("i8", 2),
    left_increase="f8",  # of the maximum of U on the left side
    left_mean="f8",  # of the added curve on the left side
)


def is_valid_tree(nodes: Array) -> bool:
    """Return whether each node but the head is a child exactly once, and all heights are right."""
    children = nodes["child"]
    if not np.array_equal(np.sort(children[children != LEAF]), np.arange(1, len(nodes))):
        return False
    if len(nodes) == 0 or children[HEAD, 1] != LEAF:
        return False
    heights = np.where(children == LEAF, 0, 1 + nodes["height"].max(axis=1)[children])
    return bool((heights == nodes["height"]).all() and heights.max() < MAX_DEPTH)


@inline_kernel
def get_root(nodes: Array) -> int:
    """Return the index of the root node, or `LEAF` if the function has only one piece."""
    root: int = nodes[HEAD].child[0]
    return root


@inline_kernel
def get_total_mass(nodes: Array) -> float:
    """Return the integral of the weights over the domain, relative to the largest weight."""
    return float(nodes[HEAD].mass[0])


@inline_kernel
def _update_probabilities(nodes: Array, index: int, rate: float) -> float:
    """Recompute the probabilities of the two sides of `nodes[index]`, and return its mass.

    The mass is the integral of exp(rate * (U - max U)) over the node's interval, for the tree's
    step function U.
    """
    node = nodes[index]
    discount = math.exp(-rate * abs(node.max_difference))  # of the side with the lower maximum
    left_mass: float = node.mass[0] * (discount if node.max_difference > 0.0 else 1.0)
    right_mass: float = node.mass[1] * (1.0 if node.max_difference > 0.0 else discount)
    mass = left_mass + right_mass
    node.probability[0] = left_mass / mass
    node.probability[1] = right_mass / mass
    return mass


@inline_kernel
def _attach_child(nodes: Array, parent: int, side: int, child: int, rate: float) -> None:
    """Link the node `child` to one `side` of `parent`, and set that side's mass and height.

    `side` is 0 for left or 1 for right. Its mass is the integral of exp(rate * (U - max U)) there,
    for the tree's step function U.
    """
    node = nodes[parent]
    node.mass[side] = _update_probabilities(nodes, child, rate)
    node.child[side] = child
    node.height[side] = 1 + max(nodes[child].height[0], nodes[child].height[1])


@inline_kernel
def _rotate_subtree(nodes: Array, index: int, side: int, rate: float) -> int:
    """Rotate the child on `side` of `nodes[index]` above it. Return the index of that child.

    This is an AVL rotation, and `side` is 0 for left or 1 for right. The weights are updated at the
    learning `rate`. The caller must link the result to the subtree's former parent.
    """
    parent = nodes[index]
    child_index: int = parent.child[side]
    child = nodes[child_index]
    inner_side = 1 - side
    sign = 2.0 * side - 1.0
    # The maxima of the three subtrees that move, relative to the child's maximum.
    outer_max = min(0.0, sign * child.max_difference)
    inner_max = min(0.0, -sign * child.max_difference)
    sibling_max = -sign * parent.max_difference
    parent.max_difference = sign * (inner_max - sibling_max)
    child.max_difference = sign * (outer_max - max(inner_max, sibling_max))
    parent.child[side] = child.child[inner_side]
    parent.mass[side] = child.mass[inner_side]
    parent.height[side] = child.height[inner_side]
    _attach_child(nodes, child_index, inner_side, index, rate)
    return child_index


@inline_kernel
def _attach_and_rebalance(nodes: Array, stack: Array, depth: int, child: int, rate: float) -> None:
    """Attach the new node `child` below the path `stack[: depth + 1]`, and rebalance the tree.

    `stack` holds each (node, side) from the AVL tree's sentinel head down. The weights of the nodes
    that change are updated at the learning `rate`.
    """
    while True:
        index = stack[depth].node
        side = stack[depth].side
        node = nodes[index]
        old_height = node.height[side]
        _attach_child(nodes, index, side, child, rate)
        height = node.height[side]
        sibling_height = node.height[1 - side]
        if depth == 0 or height == old_height or height <= sibling_height:
            return
        if height > sibling_height + 1:
            if nodes[child].height[1 - side] > nodes[child].height[side]:  # a double rotation
                grandchild = _rotate_subtree(nodes, child, 1 - side, rate)
                _attach_child(nodes, index, side, grandchild, rate)
            index = _rotate_subtree(nodes, index, side, rate)
        child = index
        depth -= 1


@inline_kernel
def insert_edge(
    nodes: Array, node_count: int, stack: Array, low: float, high: float, x: float, rate: float
) -> int:
    """Split the piece that contains `x` at `x`, with no change of value. Return the new node count.

    `nodes` is an AVL tree of the weights exp(rate * a step function) on [low, high].
    `nodes[node_count]` must be free, and `stack` is workspace.
    """
    depth = 0
    stack[0].node = HEAD
    stack[0].side = 0
    index = get_root(nodes)
    while index != LEAF:
        split = nodes[index].split
        if split == x:
            return node_count
        side = int(split < x)
        low = split if side else low
        high = high if side else split
        depth += 1
        stack[depth].node = index
        stack[depth].side = side
        index = nodes[index].child[side]
    new_node = nodes[node_count]
    new_node.split = x
    new_node.max_difference = 0.0
    new_node.mass[0] = x - low
    new_node.mass[1] = high - x
    for side in range(2):
        new_node.child[side] = LEAF
        new_node.height[side] = 0
    _attach_and_rebalance(nodes, stack, depth, node_count, rate)
    return node_count + 1


@inline_kernel
def add_pieces(
    nodes: Array,
    stack: Array,
    table: Array,
    first_row: int,
    last_row: int,
    offset: float,
    rate: float,
) -> tuple[float, float]:
    """Add the step function in `table[first_row : last_row + 1]`, minus `offset`, to the tree.

    The AVL tree `nodes` holds the weights exp(rate * its function), and changes in place. The new
    edges must have been inserted, and `stack` is workspace. Return the increase of the maximum of
    the tree's function, and the mean of what was added under the old weights.
    """
    depth = 0
    frame = stack[0]
    frame.node = HEAD
    frame.side = 0
    frame.first_row[0] = first_row
    frame.last_row[0] = last_row
    while True:  # a post-order traversal
        side = frame.side
        first_row = frame.first_row[side]
        last_row = frame.last_row[side]
        if first_row < last_row:  # several pieces overlap this side, so descend
            index = nodes[frame.node].child[side]
            split = nodes[index].split
            split_row = find_row(table, first_row, last_row, split)
            depth += 1
            frame = stack[depth]
            frame.node = index
            frame.side = 0
            frame.first_row[0] = first_row
            frame.last_row[0] = split_row - 1 if get_edge(table, split_row) == split else split_row
            frame.first_row[1] = split_row
            frame.last_row[1] = last_row
            continue
        increase = get_coefficient(table, first_row, 0) - offset
        mean = increase
        while frame.side == 1:  # both sides are done, so combine them and ascend
            node = nodes[frame.node]
            mean = node.probability[0] * frame.left_mean + node.probability[1] * mean
            old_difference = node.max_difference
            node.max_difference += increase - frame.left_increase
            # The new maxima of the two sides, relative to the node's old maximum.
            left_max = frame.left_increase - max(old_difference, 0.0)
            right_max = increase + min(old_difference, 0.0)
            increase = max(left_max, right_max)
            mass = _update_probabilities(nodes, frame.node, rate)
            depth -= 1
            frame = stack[depth]
            nodes[frame.node].mass[frame.side] = mass
        if depth == 0:
            return increase, mean
        frame.left_increase = increase
        frame.left_mean = mean
        frame.side = 1


@inline_kernel
def sample_point(nodes: Array, low: float, high: float, quantile: float) -> float:
    """Return the point of [low, high) with the fraction `quantile` of the weight to its left.

    `nodes` is the AVL tree of the weights, whose nodes hold the probability of each side.
    """
    index = get_root(nodes)
    probability = 1.0  # of the interval [low, high), which narrows
    while index != LEAF:
        node = nodes[index]
        left_probability = probability * node.probability[0]
        # Branch-free, because the side is random and would be mispredicted.
        side = int(quantile >= left_probability and node.probability[1] > 0.0)
        low = node.split if side else low
        high = high if side else node.split
        quantile -= side * left_probability
        probability *= node.probability[side]
        index = node.child[side]
    x = low + (high - low) * (quantile / probability)
    return x if x < high else np.nextafter(high, low)


@inline_kernel
def compute_interval_probability(
    nodes: Array, root: int, low: float, high: float, left: float, right: float
) -> float:
    """Return the fraction of the weight in [left, right), for the tree at `root` on [low, high].

    It is a sum with no subtraction, so that a tiny probability keeps its relative precision.
    """
    total = 0.0
    for end in range(2):  # the paths to `left` and to `right`, which coincide until they fork
        index = root
        node_probability = 1.0
        node_low = low
        node_high = high
        has_forked = False
        while index != LEAF:
            node = nodes[index]
            side = int(node.split < right if end == 1 else node.split <= left)
            if has_forked and side == end:  # the other side lies within the interval
                total += node_probability * node.probability[1 - side]
            has_forked |= left < node.split < right
            node_low = node.split if side else node_low
            node_high = node_high if side else node.split
            node_probability *= node.probability[side]
            index = node.child[side]
        if has_forked or end == 0:
            overlap = max(0.0, min(right, node_high) - max(left, node_low))
            total += node_probability * (overlap / (node_high - node_low))
    return total


@kernel
def _list_breadth_first(nodes: Array, node_count: int) -> Array:
    """Return the indices of the tree's `node_count` nodes in breadth-first order, from the head."""
    order = np.empty(node_count, np.int32)
    order[0] = HEAD
    listed_count = 1
    for position in range(node_count):
        for side in range(2):
            child = nodes[order[position]].child[side]
            if child != LEAF:
                order[listed_count] = child
                listed_count += 1
    return order


@kernel
def recompute_masses(nodes: Array, node_count: int, rate: float) -> None:
    """Recompute the masses and probabilities of all nodes for a new learning `rate`.

    A node's mass on each side is the integral of exp(rate * (U - max U)) there, for the step
    function U in the AVL tree `nodes[:node_count]`.
    """
    for index in _list_breadth_first(nodes, node_count)[::-1]:
        node = nodes[index]
        for side in range(2):
            if node.child[side] != LEAF:
                node.mass[side] = _update_probabilities(nodes, node.child[side], rate)


@kernel
def list_pieces(nodes: Array, node_count: int, low: float) -> tuple[Array, Array]:
    """Return each piece's left edge, and its value minus the maximum value, in no particular order.

    `nodes[:node_count]` is the AVL tree of a step function whose domain starts at `low`. Both
    arrays have shape (node_count,).
    """
    # The first half of each array describes the nodes' intervals, and the second half the pieces.
    left_edges = np.empty(2 * node_count)
    relative_maxima = np.empty(2 * node_count)
    left_edges[HEAD] = low
    relative_maxima[HEAD] = 0.0
    next_piece = node_count
    for index in _list_breadth_first(nodes, node_count):
        node = nodes[index]
        side_count = 1 if index == HEAD else 2
        for side in range(side_count):
            target = node.child[side]
            if target == LEAF:
                target = next_piece
                next_piece += 1
            left_edges[target] = node.split if side else left_edges[index]
            difference = node.max_difference if side else -node.max_difference
            relative_maxima[target] = relative_maxima[index] + min(0.0, difference)
    return left_edges[node_count:], relative_maxima[node_count:]
