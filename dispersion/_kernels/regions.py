"""The steps of two branch-and-bound searches of the plane: for the best point, and for k(w).

For the best point, a region's bound is the sum of each utility's maximum in it. For example, if one
utility is 1 only left of a line and another only right of it, the square's bound is 2. Splitting
along that line gives two regions, each with the exact total 1.

Regions and cells are polygons as `polygons.py` defines them. A plane is a row (constant, x slope,
y slope).
"""

import math

import numpy as np

from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._kernels.polygons import COLUMN_COUNT, MERGE_TOLERANCE, clip_polygon, compute_depth
from dispersion._typing import Array

NO_EDGE = -1
_MIN_SQUARED_LENGTH = 1e-300  # avoids 0 / 0 for a segment that is a single point

# The best point.


@inline_kernel
def _compute_depth_range(
    edges: Array, edge_row: int, corners: Array, start: int, stop: int
) -> tuple[float, float]:
    """Return the minimum and maximum signed distance of `corners[start:stop]` from a line.

    The line is that of the polygon edge `edges[edge_row]`, and its inner side is positive.
    """
    min_depth = math.inf
    max_depth = -math.inf
    for corner in range(start, stop):
        depth = compute_depth(edges, edge_row, corners[corner, 0], corners[corner, 1])
        min_depth = min(min_depth, depth)
        max_depth = max(max_depth, depth)
    return min_depth, max_depth


@inline_kernel
def _maximize_plane(planes: Array, index: int, corners: Array, start: int, stop: int) -> float:
    """Return the maximum of the affine function `planes[index]` on `corners[start:stop]`.

    A plane is a row (constant, x slope, y slope), and a corner's row begins with (x, y).
    """
    maximum = -math.inf
    for i in range(start, stop):
        maximum = max(maximum, planes[index, 1] * corners[i, 0] + planes[index, 2] * corners[i, 1])
    constant: float = planes[index, 0]
    return constant + maximum


@inline_kernel
def _compute_centre_and_area(polygon: Array) -> tuple[float, float, float]:
    """Return the mean x and y of `polygon`'s corners, and its area by the trapezoid formula."""
    x = 0.0
    y = 0.0
    area = 0.0
    for i in range(len(polygon)):
        x += polygon[i, 0] / len(polygon)
        y += polygon[i, 1] / len(polygon)
        area += (polygon[i - 1, 0] - polygon[i, 0]) * (polygon[i - 1, 1] + polygon[i, 1]) / 2
    return x, y, area


@inline_kernel
def _find_crossing_edge(
    rows: Array, start: int, stop: int, region: Array, x: float, y: float
) -> tuple[bool, int]:
    """Return `(overlaps, edge_row)` for the cell `rows[start:stop]` and the polygon `region`.

    If they overlap, `edge_row` is the cell's edge nearest to (`x`, `y`) whose line crosses the
    region, or `NO_EDGE` if the cell covers the region. This is the separating axis test.
    """
    nearest_edge = NO_EDGE
    min_distance = math.inf
    for row in range(start, stop):
        min_depth, max_depth = _compute_depth_range(rows, row, region, 0, len(region))
        if max_depth <= MERGE_TOLERANCE:
            return False, NO_EDGE
        if min_depth < -MERGE_TOLERANCE:
            distance = abs(compute_depth(rows, row, x, y))
            if distance < min_distance:
                nearest_edge = row
                min_distance = distance
    if nearest_edge != NO_EDGE:
        for region_edge in range(len(region)):
            _, max_depth = _compute_depth_range(region, region_edge, rows, start, stop)
            if max_depth <= MERGE_TOLERANCE:
                return False, NO_EDGE
    return True, nearest_edge


@inline_kernel
def _select_nearer_edge(rows: Array, edge_row: int, other_row: int, x: float, y: float) -> int:
    """Return whichever of two edges has its line nearer to (`x`, `y`), and `edge_row` on a tie.

    Each is an index into `rows`, or `NO_EDGE`, which loses against any edge.
    """
    if other_row == NO_EDGE:
        return edge_row
    if edge_row == NO_EDGE:
        return other_row
    if abs(compute_depth(rows, other_row, x, y)) < abs(compute_depth(rows, edge_row, x, y)):
        return other_row
    return edge_row


@kernel
def bound_subregion(
    rows: Array,
    starts: Array,
    owners: Array,
    planes: Array,
    parent_region: Array,
    parent_cells: Array,
    parent_plane: Array,
    a: float,
    b: float,
    c: float,
) -> tuple[float, float, Array, Array, Array, int]:
    """Clip `parent_region` to a·x + b·y + c ≥ 0, and bound the sum of the utilities on that part.

    Cell i is the polygon `rows[starts[i]:starts[i + 1]]`, on which utility `owners[i]` equals
    `planes[i]`. A utility is *resolved* on a region if it is a single plane there. `parent_plane`,
    of shape (1, 3), is the sum of the resolved utilities. `parent_cells` holds, in increasing
    order, the indices of the other utilities' cells that overlap `parent_region`.

    Return `(upper_bound, area, region, cells, resolved_plane, split_edge)` for the part.
    `upper_bound` is -inf if the part is empty. `split_edge` is the row of the edge along which to
    split it next, or `NO_EDGE` if all utilities are resolved.
    """
    region = np.empty((2 * len(parent_region), COLUMN_COUNT))
    corner_count = clip_polygon(parent_region, len(parent_region), a, b, c, MERGE_TOLERANCE, region)
    region = region[:corner_count]
    x, y, area = _compute_centre_and_area(region)

    cells = np.empty_like(parent_cells)
    cell_count = 0
    resolved_plane = parent_plane.copy()
    upper_bound = 0.0 if corner_count > 0 else -math.inf
    split_edge = NO_EDGE
    i = 0
    while i < len(parent_cells) and upper_bound > -math.inf:
        # Collect the cells of one utility that overlap the region, from `cells[owner_start]` on.
        owner = owners[parent_cells[i]]
        owner_start = cell_count
        owner_bound = -math.inf
        owner_edge = NO_EDGE
        are_planes_equal = True
        while i < len(parent_cells) and owners[parent_cells[i]] == owner:
            cell = parent_cells[i]
            i += 1
            overlaps, edge = _find_crossing_edge(rows, starts[cell], starts[cell + 1], region, x, y)
            if overlaps:
                cells[cell_count] = cell
                cell_count += 1
                max_on_cell = _maximize_plane(planes, cell, rows, starts[cell], starts[cell + 1])
                max_on_region = _maximize_plane(planes, cell, region, 0, corner_count)
                owner_bound = max(owner_bound, min(max_on_cell, max_on_region))
                owner_edge = _select_nearer_edge(rows, owner_edge, edge, x, y)
                for column in range(3):
                    are_planes_equal &= planes[cell, column] == planes[cells[owner_start], column]

        is_resolved = cell_count > owner_start and (are_planes_equal or owner_edge == NO_EDGE)
        if is_resolved:
            for column in range(3):
                resolved_plane[0, column] += planes[cells[owner_start], column]
            cell_count = owner_start
        else:
            upper_bound += owner_bound  # -inf if the region is so thin that no cell overlaps it
            split_edge = _select_nearer_edge(rows, split_edge, owner_edge, x, y)
    upper_bound += _maximize_plane(resolved_plane, 0, region, 0, corner_count)
    return upper_bound, area, region, cells[:cell_count].copy(), resolved_plane, split_edge


# The ball in which most utilities jump. `segments` has a row (x0, y0, x1, y1) for each jump.


@inline_kernel
def _compute_segment_distance(segments: Array, index: int, x: float, y: float) -> float:
    """Return the distance from (`x`, `y`) to `segments[index]`, which is (x0, y0, x1, y1)."""
    segment_dx = segments[index, 2] - segments[index, 0]
    segment_dy = segments[index, 3] - segments[index, 1]
    point_dx = x - segments[index, 0]
    point_dy = y - segments[index, 1]
    squared_length = max(segment_dx * segment_dx + segment_dy * segment_dy, _MIN_SQUARED_LENGTH)
    projection = (point_dx * segment_dx + point_dy * segment_dy) / squared_length
    fraction = min(max(projection, 0.0), 1.0)
    residual_x = point_dx - fraction * segment_dx
    residual_y = point_dy - fraction * segment_dy
    return math.sqrt(residual_x**2 + residual_y**2)


@kernel
def compute_segment_distances(segments: Array, x: float, y: float) -> Array:
    """Return the distance from (`x`, `y`) to each of `segments`, the rows (x0, y0, x1, y1)."""
    distances = np.empty(len(segments))
    for index in range(len(segments)):
        distances[index] = _compute_segment_distance(segments, index, x, y)
    return distances


@kernel
def count_nearby_utilities(
    segments: Array, owners: Array, candidates: Array, x: float, y: float, w: float, margin: float
) -> tuple[int, int, int, Array]:
    """Count the utilities that have a jump near (`x`, `y`), among the segments `candidates`.

    Utility `owners[i]` jumps along `segments[i]`, and `candidates` holds increasing indices.
    Return `(centre_count, possible_count, certain_count, undecided)`. The counts are of utilities
    within `w`, `w + margin` and `w - margin`, so the last two bound the count for any centre within
    `margin`. `undecided` holds the candidates within `w + margin` whose utility is not certain.
    """
    undecided = np.empty_like(candidates)
    undecided_count = 0
    centre_count = 0
    possible_count = 0
    certain_count = 0
    i = 0
    while i < len(candidates):
        owner = owners[candidates[i]]
        owner_start = undecided_count
        min_distance = math.inf
        while i < len(candidates) and owners[candidates[i]] == owner:
            distance = _compute_segment_distance(segments, candidates[i], x, y)
            min_distance = min(min_distance, distance)
            # Branch-free: a distant segment is written too, and then overwritten.
            undecided[undecided_count] = candidates[i]
            undecided_count += distance <= w + margin
            i += 1
        # Also branch-free, because these comparisons are unpredictable.
        centre_count += min_distance <= w
        possible_count += min_distance <= w + margin
        if min_distance <= w - margin:
            certain_count += 1
            undecided_count = owner_start
    return centre_count, possible_count, certain_count, undecided[:undecided_count].copy()
