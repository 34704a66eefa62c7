"""Convex polygons in the unit square.

A polygon is an array of shape (corner_count, 5), with a row (x, y, a, b, c) for each corner in
anticlockwise order. (a, b, c) is the line of the edge that leaves the corner (x, y). The *depth*
a·x + b·y + c of a point is its distance from that line, positive on the polygon's side. Lines are
stored, and not recomputed from corners, since a short edge would lose its direction.

Several polygons are concatenated as `rows`, and polygon i is `rows[starts[i]:starts[i + 1]]`.
"""

import math

import numpy as np

from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._typing import Array

# Both tolerances are distances in the unit square, and their values are empirical.
COLLINEAR_TOLERANCE = 1e-12  # a corner this close to a line is on it
MERGE_TOLERANCE = 1e-9  # lines of different cells or utilities that are this close are one line
# Edges can be shared only if their inward normals are nearly opposite. This is a loose prefilter.
_MAX_OPPOSITE_COSINE = -0.99

COLUMN_COUNT = 5
CORNER_COLUMNS = slice(0, 2)  # (x, y)
LINE_COLUMNS = slice(2, 5)  # (a, b, c)
NORMAL_COLUMNS = slice(2, 4)  # (a, b)
OFFSET_COLUMN = 4  # c
UNIT_SQUARE = np.array([[0.0, 0, 0, 1, 0], [1, 0, -1, 0, 1], [1, 1, 0, -1, 1], [0, 1, 1, 0, 0]])


@inline_kernel
def compute_depth(rows: Array, row: int, x: float, y: float) -> float:
    """Return the distance of (`x`, `y`) from the line of the edge in `row`, positive inside.

    Each of a polygon's `rows` is (x, y, a, b, c): a corner, and the line a·x + b·y + c = 0 of the
    edge that leaves it.
    """
    depth: float = rows[row, 2] * x + rows[row, 3] * y + rows[row, 4]
    return depth


@inline_kernel
def clip_polygon(
    polygon: Array, corner_count: int, a: float, b: float, c: float, tolerance: float, output: Array
) -> int:
    """Write the part of `polygon[:corner_count]` with a·x + b·y + c ≥ 0 to `output`.

    A row is (x, y, a, b, c): a corner, and the line of the edge that leaves it. Return the part's
    number of corners, or 0 if it has no area. This is one Sutherland–Hodgman step, in which a
    corner within `tolerance` of the line is on it.
    """
    output_count = 0
    max_depth = 0.0
    for i in range(corner_count):
        j = i + 1 if i + 1 < corner_count else 0
        depth = a * polygon[i, 0] + b * polygon[i, 1] + c
        next_depth = a * polygon[j, 0] + b * polygon[j, 1] + c
        max_depth = max(max_depth, depth)
        if depth >= -tolerance:
            for column in range(COLUMN_COUNT):
                output[output_count, column] = polygon[i, column]
            output_count += 1
        crosses_outwards = depth > tolerance and next_depth < -tolerance
        crosses_inwards = depth < -tolerance and next_depth > tolerance
        if crosses_outwards or crosses_inwards:
            fraction = depth / (depth - next_depth)
            for column in range(2):
                step = fraction * (polygon[j, column] - polygon[i, column])
                output[output_count, column] = polygon[i, column] + step
            for column in range(2, COLUMN_COUNT):
                output[output_count, column] = polygon[i, column]
            output_count += 1
        if depth >= -tolerance and next_depth < -tolerance:
            # The edge from the last corner written follows the clipping line.
            output[output_count - 1, 2] = a
            output[output_count - 1, 3] = b
            output[output_count - 1, 4] = c
    return output_count if max_depth > tolerance and output_count > 2 else 0


@kernel
def intersect_half_planes(lines: Array) -> Array:
    """Return the polygon in the unit square where a·x + b·y + c ≥ 0 for each row of `lines`.

    `lines` has shape (line_count, 3). The polygon has a row (x, y, a, b, c) for each corner and the
    line of the edge that leaves it, or no rows if it has no area.
    """
    corner_count = len(UNIT_SQUARE)
    capacity = 2 * (len(lines) + corner_count)
    polygon = np.empty((capacity, COLUMN_COUNT))
    clipped = np.empty((capacity, COLUMN_COUNT))
    polygon[:corner_count] = UNIT_SQUARE
    for i in range(len(lines)):
        a, b, c = lines[i]
        corner_count = clip_polygon(polygon, corner_count, a, b, c, COLLINEAR_TOLERANCE, clipped)
        polygon, clipped = clipped, polygon
    return polygon[:corner_count]


@kernel
def compute_envelope_cell(planes: Array, index: int) -> Array:
    """Return the polygon in the unit square on which `planes[index]` is the highest plane.

    `planes` has a row (constant, x slope, y slope) for each. Of equal planes, the first is highest.
    """
    lines = np.empty((len(planes), 3))
    for other in range(len(planes)):
        c = planes[index, 0] - planes[other, 0]
        a = planes[index, 1] - planes[other, 1]
        b = planes[index, 2] - planes[other, 2]
        norm = math.hypot(a, b)
        if norm == 0.0:  # parallel planes: the half-plane is everything or nothing
            is_higher = c > 0.0 or (c == 0.0 and index <= other)
            c = 1.0 if is_higher else -1.0
            norm = 1.0
        lines[other, 0] = a / norm
        lines[other, 1] = b / norm
        lines[other, 2] = c / norm
    return intersect_half_planes(lines).copy()


@inline_kernel
def _compute_polygon_depth(
    rows: Array, start: int, stop: int, x: float, y: float, cutoff: float
) -> float:
    """Return the minimum depth of (`x`, `y`) over the edges of the polygon `rows[start:stop]`.

    Depth is the signed distance from an edge's line, negative outside. The loop stops early, and
    returns the first depth at or below `cutoff`.
    """
    min_depth = math.inf
    for row in range(start, stop):
        min_depth = min(min_depth, compute_depth(rows, row, x, y))
        if min_depth <= cutoff:
            break
    return min_depth


@kernel
def locate_points(rows: Array, starts: Array, points: Array) -> tuple[Array, Array]:
    """Return the index of the polygon that holds each point, and the point's depth in it.

    The polygons do not overlap. Polygon i is `rows[starts[i]:starts[i + 1]]`, a row for each corner
    and the edge that leaves it. Depth is the distance to the nearest edge, and is negative outside.
    `points` has shape (point_count, 2), and both results have shape (point_count,).
    """
    cell_indices = np.empty(len(points), np.int64)
    depths = np.empty(len(points))
    cell = 0
    for i in range(len(points)):
        x = points[i, 0]
        y = points[i, 1]
        # The previous point's polygon is tried first, since consecutive points are often close.
        max_depth = _compute_polygon_depth(
            rows, starts[cell], starts[cell + 1], x, y, MERGE_TOLERANCE
        )
        if max_depth <= MERGE_TOLERANCE:
            max_depth = -math.inf
            for candidate in range(len(starts) - 1):
                depth = _compute_polygon_depth(
                    rows, starts[candidate], starts[candidate + 1], x, y, max_depth
                )
                if depth > max_depth:
                    max_depth = depth
                    cell = candidate
                    if depth > MERGE_TOLERANCE:
                        break
        cell_indices[i] = cell
        depths[i] = max_depth
    return cell_indices, depths


@inline_kernel
def _are_edges_collinear(rows: Array, edge_ends: Array, i: int, j: int) -> bool:
    """Return whether both ends of the shorter of edges `i` and `j` are on the longer one's line.

    `edge_ends` has a row (x, y, length) for the end of the edge that starts in each of `rows`.
    """
    shorter, longer = (i, j) if edge_ends[i, 2] < edge_ends[j, 2] else (j, i)
    start_depth = compute_depth(rows, longer, rows[shorter, 0], rows[shorter, 1])
    end_depth = compute_depth(rows, longer, edge_ends[shorter, 0], edge_ends[shorter, 1])
    return max(abs(start_depth), abs(end_depth)) <= MERGE_TOLERANCE


@kernel
def find_shared_segments(rows: Array, edge_ends: Array, cell_of_row: Array) -> Array:
    """Return a row (cell, other cell, x0, y0, x1, y1) for each segment that two polygons share.

    Each of `rows` is (x, y, a, b, c): a corner, and the line of the edge that leaves it. For that
    edge, `edge_ends` has a row (x, y, length) for its end, and `cell_of_row` has the index of its
    polygon. Every pair of edges is compared.
    """
    segments = []
    for i in range(len(rows)):
        a, b, c = rows[i, 2:]
        for j in range(i + 1, len(rows)):
            if a * rows[j, 2] + b * rows[j, 3] > _MAX_OPPOSITE_COSINE:
                continue
            if not _are_edges_collinear(rows, edge_ends, i, j):
                continue
            # The position of (x, y) along edge i is b·x - a·y. Edge j has the opposite direction.
            low = max(b * rows[i, 0] - a * rows[i, 1], b * edge_ends[j, 0] - a * edge_ends[j, 1])
            high = min(b * edge_ends[i, 0] - a * edge_ends[i, 1], b * rows[j, 0] - a * rows[j, 1])
            if high - low > COLLINEAR_TOLERANCE and cell_of_row[i] != cell_of_row[j]:
                x0 = b * low - a * c
                y0 = -a * low - b * c
                x1 = b * high - a * c
                y1 = -a * high - b * c
                segments.append((float(cell_of_row[i]), float(cell_of_row[j]), x0, y0, x1, y1))
    return np.array(segments) if segments else np.empty((0, 6))
