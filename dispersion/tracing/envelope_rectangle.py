"""The utility of an exact solver with two parameters, from the upper envelope of planes."""

import numpy as np

from dispersion._typing import Array
from dispersion.domains import Box
from dispersion.piecewise import Cells
from dispersion.tracing.solver_cache import (
    CHECK_COUNT,
    NEGLIGIBLE_WIDTH,
    Point,
    SolverCache,
    generate_check_fractions,
)

# Corners are merged on a grid in the unit square. Its spacing is a minimum plus a multiple of the
# box's rounding error. Both values are empirical.
_MIN_CORNER_SPACING = 2.0**-36
_CORNER_ROUNDINGS = 64
# The weight of a corner in a check point is a cubed fraction, which moves the point towards the
# cell's boundary, plus this minimum, which keeps it inside. Both choices are empirical.
_MIN_CORNER_WEIGHT = 1e-3


def _average_corners(polygon: Array, weights: Array) -> Point:
    """Return the weighted mean of the corners of `polygon`, which has shape (corners, 2)."""
    return tuple((weights @ polygon / weights.sum()).tolist())


def _list_distinct_corners(
    cells: Cells, box: Box, corner_by_key: dict[tuple[float, ...], Point]
) -> list[Point]:
    """Return the corners of `cells` in `box`, merging those that differ only by rounding.

    `corner_by_key` maps a grid position to the first corner seen there, and is updated. Passing it
    again gives the same points, so that the solver's cached results are reused.
    """
    unit_corners = cells.rows[:, :2]
    spacing = _MIN_CORNER_SPACING + _CORNER_ROUNDINGS * box.rounding_error
    keys = list(map(tuple, (unit_corners / spacing).round().tolist()))
    for key, corner in zip(keys, box.from_unit(unit_corners).tolist(), strict=True):
        corner_by_key.setdefault(key, tuple(corner))
    return [corner_by_key[key] for key in dict.fromkeys(keys)]


def _choose_interior_points(solver: SolverCache, cells: Cells) -> list[Point]:
    """Return one point inside each of `cells`, at which to read the solver's utility.

    A point that `solver` has cached is preferred, which saves a call.
    """
    solved_points = list(solver.plane_by_point)
    cell_indices, depths = cells.locate(solved_points)
    solved_point_by_cell = {
        cell_index: point
        for point, cell_index, depth in zip(solved_points, cell_indices, depths, strict=True)
        if depth > NEGLIGIBLE_WIDTH
    }
    points = []
    for cell_index, polygon in enumerate(cells.polygons):
        if cell_index in solved_point_by_cell:
            points.append(solved_point_by_cell[cell_index])
        else:
            # Unequal, irrational weights avoid the round numbers at which solutions tend to tie.
            points.append(_average_corners(polygon, np.sqrt(2 + np.arange(len(polygon)))))
    return points


def _list_check_points(
    solver: SolverCache, cells: Cells, interior_points: list[Point]
) -> list[Point]:
    """Return more points inside `cells`, at which to test that the solver finds nothing better.

    `interior_points` has one solved point per cell. If there are many cells, one whose objective
    coefficients the solver has already returned twice gets none.
    """
    points = []
    for polygon, interior_point in zip(cells.polygons, interior_points, strict=True):
        if len(cells) >= CHECK_COUNT:
            plane = solver.plane_by_point[interior_point]
            if len(solver.get_utilities_of_plane(plane)) >= 2:
                continue
        for fractions in generate_check_fractions(len(cells), len(polygon)):
            points.append(_average_corners(polygon, fractions**3 + _MIN_CORNER_WEIGHT))
    return points


def compute_utility_cells(solver: SolverCache, box: Box) -> Cells:
    """Return the utility of the solver's optimal solution, as a function on the rectangle `box`.

    Each cell is the region where one solution is optimal. The solver is called at the cells'
    corners, and then inside them, until no call finds a better solution.
    """
    first_corner = tuple(box.low.tolist())
    solver.solve_at(first_corner)
    corner_by_key: dict[tuple[float, ...], Point] = {(0.0, 0.0): first_corner}
    while True:
        cells = Cells.from_planes(box, solver.planes, solver.planes)
        if not solver.confirm_points(_list_distinct_corners(cells, box, corner_by_key)):
            continue
        interior_points = _choose_interior_points(solver, cells)
        if not solver.confirm_points(interior_points):
            continue
        if solver.confirm_points(_list_check_points(solver, cells, interior_points)):
            break
    solver.check_envelope(cells.planes)
    utilities = [solver.utility_by_point[point] for point in interior_points]
    utility_cells = Cells.from_table(box, cells.rows, cells.starts, utilities)
    utility_cells.exact = solver.check_exactness()
    utility_cells._solver = solver.evaluate_utility
    return utility_cells
