"""A lazy segment tree of the weights exp(rate * U) of a function U with pieces of degree up to 2.

The tree is an array `nodes` of `NODE`. A leaf is halved when it has too many pieces. A polynomial
that is added to a node's whole interval stays there as its `lazy_update`. The node stores the
moments of its weight without that update, and the exponential of a small update is a short power
series, so the updated weight can be integrated without visiting the subtree. An update that has
grown steep is pushed down. A node half as wide takes twice as long to need that, so each level
costs the same per round.

These are the moment expansions of a fast multipole method. A node's *local coordinate* y runs from
-1 to 1. For example, let its weight have the moments m0, m1, m2, … in y, and let its lazy update be
b·y. With a = rate·b, its mass is m0 + a·m1 + a²·m2/2 + …, and no leaf is read.

A *level* is a value of U to which a mass is relative: the true mass is mass * exp(rate * level).
"""

import math
from typing import NamedTuple

import numpy as np

from dispersion._kernels import quadrature
from dispersion._kernels.evaluation import evaluate_polynomial
from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._kernels.table import (
    ZERO,
    Polynomial,
    find_row,
    get_coefficients,
    get_edge,
    get_edges,
    get_polynomial,
    write_row,
)
from dispersion._typing import Array

_MAX_LEAF_PIECES = 8
# The lazy updates above a node add up to at most 1 / rate on it, and 1/18! is below rounding.
_MOMENT_COUNT = 18
# Saved learners hold these fields by position: see online/saved_format.py.
NODE = create_record_dtype(
    left="f8",
    right="f8",
    left_child="i4",  # the right child has the next index
    piece_count="i4",  # 0 for an internal node
    next_node="i4",  # links the nodes that `add_curve` has still to visit or to recompute
    is_pending="i4",  # whether `add_curve` has still to add its curve to this node
    level="f8",  # of `moments`: an upper bound on U without the lazy update
    lazy_update=("f8", 3),
    moments=("f8", _MOMENT_COUNT),
    pieces=("f8", (_MAX_LEAF_PIECES + 1, 4)),  # a leaf's table
)
ROOT = 0
_END_OF_LIST = -1
# An update is pushed down once rate * its linear coefficient in y exceeds this. That coefficient
# halves with each level, so the updates above a node add up to at most 1 / rate.
_MAX_LAZY_SLOPE = 0.5
_CURVATURE_FACTOR = 100.0  # the limit on the quadratic coefficient is this many times smaller
_SERIES_TOLERANCE = 1e-18  # later terms of a power series are below rounding
_MIN_MASS = math.ulp(0.0)  # the smallest float, so that a mass can be a divisor
_MIN_SEGMENT_LENGTH = 1e3 * _MIN_MASS  # so that its product with an integral stays positive

# A level, a mass relative to that level, and the mean of a curve under that mass.
WeightedMean = tuple[float, float, float]


def _compute_child_to_parent_matrices() -> Array:
    """Return M, of shape (2, moments, moments), that converts a child's moments to its parent's.

    M[side, k, j] is the coefficient of y**j in ((y - 1) / 2)**k for side 0, or ((y + 1) / 2)**k.
    """
    k, j = np.indices((_MOMENT_COUNT, _MOMENT_COUNT))
    binomials = np.vectorize(math.comb)(k, j)
    return np.array([binomials * shift ** (k - j) / 2**k for shift in (-1.0, 1.0)])


_CHILD_TO_PARENT = _compute_child_to_parent_matrices()


class TreeWorkspace(NamedTuple):
    """Temporary arrays, so that the tree's kernels need not allocate."""

    segments: Array  # a leaf's monotone segments, two per piece
    series: Array  # the coefficients of a power series
    moments: Array  # a node's moments with an update applied


def create_workspace() -> TreeWorkspace:
    """Return uninitialised temporary arrays for the kernels of one tree."""
    segments = np.empty(2 * _MAX_LEAF_PIECES, quadrature.SEGMENT)
    return TreeWorkspace(segments, np.empty(_MOMENT_COUNT), np.empty(_MOMENT_COUNT))


def create_zero_tree(low: float, high: float) -> Array:
    """Return a tree of one leaf for the function 0 on [low, high]. Its moments are not yet set."""
    nodes = np.zeros(1, NODE)
    nodes["left"] = low
    nodes["right"] = high
    nodes["piece_count"] = 1
    for row, edge in enumerate((low, high)):
        write_row(nodes["pieces"][ROOT], row, edge, ZERO)
    return nodes


def is_valid_tree(nodes: Array) -> bool:
    """Return whether the nodes form a tree, with parents before children and no overfull leaf."""
    piece_counts = nodes["piece_count"]
    parents = np.flatnonzero(piece_counts == 0)
    left_children = nodes["left_child"][parents]
    return bool(
        len(nodes) % 2 == 1
        and np.array_equal(np.sort(left_children), np.arange(1, len(nodes), 2))
        and (left_children > parents).all()
        and ((piece_counts >= 0) & (piece_counts <= _MAX_LEAF_PIECES)).all()
    )


@inline_kernel
def _add_polynomials(first: Polynomial, second: Polynomial | Array) -> Polynomial:
    """Return the sum of two polynomials, each given by three coefficients in ascending powers."""
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@inline_kernel
def _get_lazy_update(node: np.record) -> Polynomial:
    """Return the polynomial that is still to be added to the node's whole interval, as a tuple."""
    return _add_polynomials(ZERO, node.lazy_update)  # adding zero turns the array into a tuple


@inline_kernel
def _convert_to_local(node: np.record, polynomial: Polynomial) -> Polynomial:
    """Return the coefficients of `polynomial` in a coordinate that is ±1 at the node's ends."""
    centre = (node.left + node.right) / 2
    half_width = (node.right - node.left) / 2
    slope = polynomial[1] + 2.0 * polynomial[2] * centre
    constant = evaluate_polynomial(polynomial, centre)
    return constant, slope * half_width, polynomial[2] * half_width * half_width


@inline_kernel
def _compute_level(node: np.record, update: Polynomial) -> float:
    """Return an upper bound on the node's function plus the polynomial `update`.

    `node.level` bounds that function on the node's interval. It excludes the node's own lazy
    update, so `update` must include that.
    """
    constant, linear, quadratic = _convert_to_local(node, update)
    return float(node.level + constant + (abs(linear) + abs(quadratic)))


@inline_kernel
def _compute_updated_moments(
    node: np.record, update: Polynomial, rate: float, workspace: TreeWorkspace, moment_count: int
) -> float:
    """Write the moments of the node's weight times exp(rate * update) to `workspace.moments`.

    Moment k < `moment_count` integrates that weight times y**k, where y runs from -1 to 1 over the
    segment tree `node`. All are divided by exp(rate * `_compute_level(node, update)`), against
    overflow. Return moment 0, the integral of the weight.
    """
    _, linear, quadratic = _convert_to_local(node, update)
    _, series, moments = workspace
    # The Taylor series of exp(a*y + b*y**2 - |a| - |b|), by its three-term recurrence.
    a = rate * linear
    b = rate * quadratic
    previous_term = 0.0
    term = math.exp(-abs(a) - abs(b))
    term_count = 0
    while term_count < _MOMENT_COUNT and abs(term) + abs(previous_term * b) > _SERIES_TOLERANCE:
        series[term_count] = term
        term_count += 1
        next_term = (a * term + 2.0 * b * previous_term) * (1.0 / term_count)
        previous_term = term
        term = next_term
    for power in range(moment_count):
        moment = 0.0
        for i in range(min(term_count, _MOMENT_COUNT - power)):
            moment += series[i] * node.moments[power + i]
        moments[power] = moment
    return max(float(moments[0]), _MIN_MASS)


@inline_kernel
def _list_segments(
    leaf: np.record, update: Polynomial, rate: float, segments: Array
) -> tuple[int, float]:
    """Write the monotone segments of the leaf's pieces plus the polynomial `update` to `segments`.

    Each is a `quadrature.SEGMENT` record, for integrating exp(rate * that sum). Return their count,
    and the maximum value on any of them.
    """
    segment_count = 0
    max_value = -math.inf
    for row in range(leaf.piece_count):
        left = get_edge(leaf.pieces, row)
        right = get_edge(leaf.pieces, row + 1)
        polynomial = _add_polynomials(update, get_polynomial(leaf.pieces, row))
        while left < right:
            segment = segments[segment_count]
            quadrature.initialize_segment(segment, polynomial, left, right, rate)
            left = segment.right
            max_value = max(max_value, segment.peak_value)
            segment_count += 1
    return segment_count, max_value


@inline_kernel
def _compute_segment_scale(segment: np.record, level: float, rate: float) -> float:
    """Return the segment's length times its peak weight, relative to exp(rate * level).

    `segment` is a monotone part of a weight exp(rate * polynomial). The result converts an integral
    from `quadrature.integrate_segment` into one over the parameter. `level` is an upper bound on
    the polynomial, which is subtracted so that the exponential cannot overflow.
    """
    length: float = max(abs(segment.signed_length), _MIN_SEGMENT_LENGTH)
    return length * math.exp(rate * (segment.peak_value - level))


@inline_kernel
def recompute_moments(nodes: Array, index: int, rate: float, workspace: TreeWorkspace) -> None:
    """Recompute the level and the moments of `nodes[index]` from its pieces or its two children.

    The level is an upper bound on the node's function U. Moment k integrates
    exp(rate * (U - level)) * y**k, where y runs from -1 to 1 over the node. Both exclude the node's
    own lazy update.
    """
    node = nodes[index]
    segments, _, child_moments = workspace
    for power in range(_MOMENT_COUNT):
        node.moments[power] = 0.0
    if node.piece_count > 0:
        segment_count, node.level = _list_segments(node, ZERO, rate, segments)
        for i in range(segment_count):
            factor = _compute_segment_scale(segments[i], node.level, rate)
            quadrature.add_moments(segments[i], node.left, node.right, factor, node.moments)
    else:
        left_child = nodes[node.left_child]
        right_child = nodes[node.left_child + 1]
        child_levels = (
            _compute_level(left_child, _get_lazy_update(left_child)),
            _compute_level(right_child, _get_lazy_update(right_child)),
        )
        node.level = max(child_levels[0], child_levels[1])
        for side in range(2):
            child = nodes[node.left_child + side]
            _compute_updated_moments(child, _get_lazy_update(child), rate, workspace, _MOMENT_COUNT)
            factor = math.exp(rate * (child_levels[side] - node.level))
            for power in range(_MOMENT_COUNT):
                moment = 0.0
                for child_power in range(power + 1):
                    coefficient = _CHILD_TO_PARENT[side, power, child_power]
                    moment += coefficient * child_moments[child_power]
                node.moments[power] += factor * moment
    node.moments[0] = max(node.moments[0], _MIN_MASS)


@inline_kernel
def _merge_means(
    accumulated: WeightedMean, level: float, mass: float, mean: float, rate: float
) -> WeightedMean:
    """Return the running weighted mean `accumulated`, with one more interval's `mean` included.

    It is a tuple (level, mass, mean), whose total weight is mass * exp(rate * level), as in
    log-sum-exp. The interval's `level` and `mass` give its weight likewise.
    """
    old_level, old_mass, old_mean = accumulated
    new_level = max(old_level, level)
    mass *= math.exp(rate * (level - new_level))
    total_mass = mass
    if old_mass != 0.0:
        total_mass += old_mass * math.exp(rate * (old_level - new_level))
    return new_level, total_mass, old_mean + mass / total_mass * (mean - old_mean)


@inline_kernel
def _add_to_piece(leaf: np.record, row: int, polynomial: Polynomial) -> None:
    """Add `polynomial` to the piece in `row` of the leaf's table."""
    coefficients = _add_polynomials(get_polynomial(leaf.pieces, row), polynomial)
    write_row(leaf.pieces, row, get_edge(leaf.pieces, row), coefficients)


@inline_kernel
def _push_down_update(nodes: Array, index: int) -> None:
    """Move the lazy update of `nodes[index]` to its pieces, or to its children's lazy updates."""
    node = nodes[index]
    for row in range(node.piece_count):
        _add_to_piece(node, row, _get_lazy_update(node))
    for power in range(3):
        if node.piece_count == 0:
            nodes[node.left_child].lazy_update[power] += node.lazy_update[power]
            nodes[node.left_child + 1].lazy_update[power] += node.lazy_update[power]
        node.lazy_update[power] = 0.0


@inline_kernel
def _split_leaf(
    nodes: Array, index: int, node_count: int, rate: float, workspace: TreeWorkspace
) -> None:
    """Halve the leaf `nodes[index]`, into the two free nodes at `node_count` and after it.

    `node_count` is the number of segment tree nodes in use, and the caller must add 2 to it. The
    children's moments are computed at the learning `rate`.
    """
    node = nodes[index]
    edges = (node.left, (node.left + node.right) / 2, node.right)
    for side in range(2):
        child = nodes[node_count + side]
        child.left = edges[side]
        child.right = edges[side + 1]
        for row in range(node.piece_count):
            left = max(get_edge(node.pieces, row), child.left)
            right = min(get_edge(node.pieces, row + 1), child.right)
            if left < right:
                write_row(child.pieces, child.piece_count, left, get_polynomial(node.pieces, row))
                child.piece_count += 1
        write_row(child.pieces, child.piece_count, child.right, ZERO)
        recompute_moments(nodes, node_count + side, rate, workspace)
    node.left_child = node_count
    node.piece_count = 0


@inline_kernel
def _split_piece(leaf: np.record, row: int, x: float) -> None:
    """Split the piece in `row` of the leaf's table at `x`. The leaf must not be full."""
    for source_row in range(leaf.piece_count, row - 1, -1):
        left = x if source_row == row else get_edge(leaf.pieces, source_row)
        write_row(leaf.pieces, source_row + 1, left, get_polynomial(leaf.pieces, source_row))
    leaf.piece_count += 1


@kernel
def insert_edges(
    nodes: Array, node_counter: Array, curve: Array, rate: float, workspace: TreeWorkspace
) -> bool:
    """Split the tree's pieces at the edges of the table `curve`, with no change of value.

    `node_counter[0]` counts the nodes in use. Return false if `nodes` is full: the caller must then
    grow it and call again.
    """
    for curve_row in range(1, len(curve) - 1):
        x = get_edge(curve, curve_row)
        if x >= nodes[ROOT].right:  # a last piece that is one point has no weight
            continue
        index = ROOT
        while True:
            node = nodes[index]
            if node.piece_count == 0:
                # Branch-free, because the side would be mispredicted.
                index = node.left_child + (x >= nodes[node.left_child].right)
                continue
            row = 0
            while get_edge(node.pieces, row + 1) <= x:
                row += 1
            if get_edge(node.pieces, row) == x:
                break
            if node.piece_count < _MAX_LEAF_PIECES:
                _split_piece(node, row, x)
                break
            if node_counter[0] + 2 > len(nodes):
                return False
            _split_leaf(nodes, index, node_counter[0], rate, workspace)
            node_counter[0] += 2
    return True


@inline_kernel
def _find_curve_row(curve: Array, x: float) -> int:
    """Return the row of the piece that contains `x`, in the table of one `curve`."""
    return find_row(curve, 0, len(curve) - 2, x)


@inline_kernel
def _get_shifted_polynomial(curve: Array, row: int, offset: float) -> Polynomial:
    """Return the polynomial in `row` of the table `curve`, minus the constant `offset`."""
    return _add_polynomials(get_polynomial(curve, row), (-offset, 0.0, 0.0))


@inline_kernel
def _accumulate_leaf_mean(
    leaf: np.record,
    update: Polynomial,
    curve: Array,
    offset: float,
    rate: float,
    segment: np.record,
    accumulated: WeightedMean,
) -> WeightedMean:
    """Return the running weighted mean `accumulated`, extended over one segment tree `leaf`.

    The mean is of the table `curve` minus the constant `offset`. The weight is exp(rate * (the
    leaf's pieces + `update`)), where `update` sums the lazy updates from the root to the leaf.
    `accumulated` is (level, mass, mean), with the total weight mass * exp(rate * level). `segment`
    is a scratch record.
    """
    for leaf_row in range(leaf.piece_count):
        left = get_edge(leaf.pieces, leaf_row)
        right = get_edge(leaf.pieces, leaf_row + 1)
        exponent = _add_polynomials(update, get_polynomial(leaf.pieces, leaf_row))
        while left < right:
            curve_row = _find_curve_row(curve, left)
            end = min(right, get_edge(curve, curve_row + 1))
            quadrature.initialize_segment(segment, exponent, left, end, rate)
            integrand = _get_shifted_polynomial(curve, curve_row, offset)
            integral, weighted_sum = quadrature.integrate_segment(segment, integrand, 1.0)
            level = segment.peak_value
            mass = integral * _compute_segment_scale(segment, level, rate)
            accumulated = _merge_means(accumulated, level, mass, weighted_sum / integral, rate)
            left = segment.right
    return accumulated


@kernel
def compute_curve_mean(
    nodes: Array, curve: Array, offset: float, rate: float, workspace: TreeWorkspace
) -> float:
    """Return the mean of the table `curve`, minus `offset`, under the weights of the tree.

    The weights are exp(rate * U), for the piecewise polynomial U in the segment tree `nodes`.
    """
    accumulated = (-math.inf, 0.0, 0.0)
    stack = [(ROOT, ZERO)]  # a node's index, and the sum of its ancestors' lazy updates
    while stack:
        index, update = stack.pop()
        node = nodes[index]
        update = _add_polynomials(update, node.lazy_update)
        row = _find_curve_row(curve, node.left)
        if index != ROOT and get_edge(curve, row + 1) >= node.right:  # one piece covers the node
            mass = _compute_updated_moments(node, update, rate, workspace, 3)
            polynomial = _get_shifted_polynomial(curve, row, offset)
            constant, linear, quadratic = _convert_to_local(node, polynomial)
            moments = workspace.moments
            mean = constant + linear * (moments[1] / mass) + quadratic * (moments[2] / mass)
            accumulated = _merge_means(accumulated, _compute_level(node, update), mass, mean, rate)
        elif node.piece_count > 0:
            accumulated = _accumulate_leaf_mean(
                node, update, curve, offset, rate, workspace.segments[0], accumulated
            )
        else:
            stack.append((node.left_child + 0, update))  # the sum is an int64, like `ROOT`
            stack.append((node.left_child + 1, update))
    return accumulated[2]


@inline_kernel
def _is_update_small(node: np.record, rate: float) -> bool:
    """Return whether the segment tree node's lazy update need not be pushed down.

    That holds while the polynomial varies so little on the node that a short Taylor series gives
    exp(rate * update).
    """
    _, linear, quadratic = _convert_to_local(node, _get_lazy_update(node))
    return rate * max(abs(linear), _CURVATURE_FACTOR * abs(quadratic)) <= _MAX_LAZY_SLOPE


@kernel
def add_curve(
    nodes: Array, curve: Array, offset: float, rate: float, workspace: TreeWorkspace
) -> None:
    """Add the table `curve`, minus the constant `offset`, to the segment tree `nodes`, in place.

    `insert_edges` must have been called with `curve`. The moments of the weights,
    exp(rate * the tree's function), are updated.
    """
    # The heads of two stacks, both linked through `next_node`.
    to_visit = ROOT
    to_recompute = _END_OF_LIST
    nodes[ROOT].next_node = _END_OF_LIST
    nodes[ROOT].is_pending = True
    while to_visit != _END_OF_LIST:
        index = to_visit
        node = nodes[index]
        to_visit = node.next_node
        if node.is_pending and index != ROOT:
            row = _find_curve_row(curve, node.left)
            if get_edge(curve, row + 1) >= node.right:  # one piece covers the node
                polynomial = _get_shifted_polynomial(curve, row, offset)
                update = _add_polynomials(polynomial, node.lazy_update)
                node.lazy_update[0], node.lazy_update[1], node.lazy_update[2] = update
                node.is_pending = False
        if not node.is_pending and _is_update_small(node, rate):
            continue
        _push_down_update(nodes, index)
        if node.piece_count == 0:
            for child in range(node.left_child, node.left_child + 2):
                nodes[child].is_pending = node.is_pending
                nodes[child].next_node = to_visit
                to_visit = child
        elif node.is_pending:
            for leaf_row in range(node.piece_count):
                row = _find_curve_row(curve, get_edge(node.pieces, leaf_row))
                _add_to_piece(node, leaf_row, _get_shifted_polynomial(curve, row, offset))
        node.next_node = to_recompute
        to_recompute = index
    while to_recompute != _END_OF_LIST:  # children come before their parents
        recompute_moments(nodes, to_recompute, rate, workspace)
        to_recompute = nodes[to_recompute].next_node


@inline_kernel
def _sample_in_leaf(
    leaf: np.record, update: Polynomial, rate: float, quantile: float, workspace: TreeWorkspace
) -> float:
    """Return the point at `quantile` of the weights exp(rate * (the leaf's pieces + `update`)).

    `update` is the sum of the segment tree's lazy polynomial updates from the root to `leaf`.
    """
    segments = workspace.segments
    masses = workspace.series
    segment_count, level = _list_segments(leaf, update, rate, segments)
    total_mass = 0.0
    for i in range(segment_count):
        integral, _ = quadrature.integrate_segment(segments[i], ZERO, 1.0)
        masses[i] = _compute_segment_scale(segments[i], level, rate) * integral
        total_mass += masses[i]
    remaining_mass = quantile * total_mass
    chosen = 0
    for i in range(segment_count):
        if masses[i] > 0.0:
            chosen = i
            if remaining_mass < masses[i]:
                break
            remaining_mass -= masses[i]
    return quadrature.find_quantile(segments[chosen], min(remaining_mass / masses[chosen], 1.0))


@kernel
def sample_point(nodes: Array, rate: float, quantile: float, workspace: TreeWorkspace) -> float:
    """Return the point with the fraction `quantile` of the tree's weight to its left.

    The weight is exp(rate * U), for the piecewise polynomial U in the segment tree `nodes`.
    """
    node = nodes[ROOT]
    update = ZERO  # the sum of the lazy updates from the root to `node`
    while node.piece_count == 0:
        left_child = nodes[node.left_child]
        right_child = nodes[node.left_child + 1]
        left_update = _add_polynomials(update, left_child.lazy_update)
        right_update = _add_polynomials(update, right_child.lazy_update)
        left_level = _compute_level(left_child, left_update)
        right_level = _compute_level(right_child, right_update)
        log_ratio = rate * (right_level - left_level)
        left_mass = _compute_updated_moments(left_child, left_update, rate, workspace, 1)
        right_mass = _compute_updated_moments(right_child, right_update, rate, workspace, 1)
        left_mass *= math.exp(min(0.0, -log_ratio))
        right_mass *= math.exp(min(0.0, log_ratio))
        left_probability = left_mass / (left_mass + right_mass)
        if quantile < left_probability or left_probability == 1.0:
            node = left_child
            update = left_update
            quantile /= left_probability
        else:
            node = right_child
            update = right_update
            quantile = (quantile - left_probability) / (1.0 - left_probability)
    return _sample_in_leaf(node, update, rate, quantile, workspace)


def list_pieces(nodes: Array) -> tuple[Array, Array]:
    """Return the left edges of the tree's pieces, and their coefficients, in no particular order.

    The coefficients have shape (pieces, 3), and include all lazy updates.
    """
    updates = nodes["lazy_update"].copy()
    is_internal = nodes["piece_count"] == 0
    indices = np.array([ROOT])  # of the nodes at one depth
    while is_internal[indices].any():
        parents = indices[is_internal[indices]]
        children = nodes["left_child"][parents] + np.array([[0], [1]])
        updates[children] += updates[parents]
        indices = children.ravel()
    leaves, rows = np.nonzero(np.arange(_MAX_LEAF_PIECES) < nodes["piece_count"][:, None])
    # A table ends with a closing row. Any row will do, since it is dropped again.
    table = nodes["pieces"][np.append(leaves, ROOT), np.append(rows, 0)]
    return get_edges(table)[:-1], get_coefficients(table) + updates[leaves]
