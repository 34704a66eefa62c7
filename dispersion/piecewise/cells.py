"""`Cells`, the utility of two parameters.

Its polygons are stored in the unit square, in the layout that `_kernels/polygons.py` defines. Its
values are stored as planes `(a, b, c)`, which stand for `a + b*x + c*y` in the domain's own units.
"""

# Without this, `inspect.signature` would fail on the types that are imported only for checking.
from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import make_read_only
from dispersion._kernels.polygons import (
    COLLINEAR_TOLERANCE,
    CORNER_COLUMNS,
    MERGE_TOLERANCE,
    NORMAL_COLUMNS,
    OFFSET_COLUMN,
    compute_envelope_cell,
    find_shared_segments,
    locate_points,
)
from dispersion._limits import MAX_CURVE_MAGNITUDE
from dispersion._plotting import get_axes
from dispersion._typing import Array
from dispersion.domains import Box
from dispersion.piecewise import pickling
from dispersion.piecewise.arithmetic import ArithmeticMixin
from dispersion.piecewise.curve import Piecewise, Solver, compose_solver
from dispersion.piecewise.protocol import plot_heat_map

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The errors that a user's polygons may have, in the unit square. The values are empirical.
_AREA_TOLERANCE = 1e-7  # of the sum of their areas
_LENGTH_TOLERANCE = 1e-6  # of the length of the edges that have no neighbour
_CONVEXITY_TOLERANCE = 1e-6  # how far a corner may be outside the line of another edge
_UNIT_SQUARE_PERIMETER = 4
_RELATIVE_ROUNDING_ERROR = 1e-15  # of a coordinate: a few times the machine epsilon


class Cells(ArithmeticMixin):
    """An immutable function on a rectangle that is constant or affine on each of its polygons.

    On an edge, the value is that of one of the cells that meet there. Lines that are within a
    billionth of a range of each other count as one. It can be scaled and shifted by numbers, and
    pickled.

    Parameters
    ----------
    domain : pair or list of pairs
        A rectangle, as two intervals.
    polygons : list of array-like
        Each cell's corners, in order. The cells are convex, and tile the domain.
    values : array-like
        For each polygon, a number, or a row `(a, b, c)` that stands for `a + b*x + c*y`.

    Examples
    --------
    >>> import dispersion as dp
    >>> halves = [[(0, 0), (2, 0), (2, 1)], [(0, 0), (2, 1), (0, 1)]]
    >>> cells = dp.Cells([(0, 2), (0, 1)], halves, [5, 7])
    >>> cells((1.5, 0.1)), (cells / 2)([(1.5, 0.1), (0.5, 0.9)]), len(cells)
    (5.0, array([2.5, 3.5]), 2)
    """

    #: False if `envelope` saw its solver give two utilities in one cell.
    exact = True
    _solver: Solver = None  # set if the cells came from `envelope`; not pickled
    _is_user_defined = False  # true if they were given as polygons or planes, and not by a solver

    def __init__(self, domain: Any, polygons: Iterable[ArrayLike], values: ArrayLike) -> None:
        box = _validate_rectangle(domain)
        unit_polygons = [
            _validate_polygon(box, corners, index) for index, corners in enumerate(polygons)
        ]
        rows, starts = _stack_polygons(unit_polygons)
        self._set_table(box, rows, starts, values)
        self._is_user_defined = True
        self._require_tiling(unit_polygons)

    def _require_tiling(self, unit_polygons: list[Array]) -> None:
        """Raise `ValueError` unless `unit_polygons`, this object's cells, tile the unit square.

        Their areas must sum to 1, and each edge inside the square must be shared by two cells.
        """
        total_area = sum(map(compute_area, unit_polygons))
        inner_length = self._edge_ends[:, 2].sum() - _UNIT_SQUARE_PERIMETER
        _, segments = self._find_shared_segments()
        shared_length = np.hypot(*(segments[:, 0] - segments[:, 1]).T).sum()
        has_wrong_area = abs(total_area - 1) > _AREA_TOLERANCE
        has_unshared_edges = abs(2 * shared_length - inner_length) > _LENGTH_TOLERANCE
        if has_wrong_area or has_unshared_edges:
            raise ValueError("the polygons must tile the domain, with no gap and no overlap")

    @classmethod
    def from_table(cls, domain: Any, rows: Array, starts: Array, values: ArrayLike) -> Cells:
        """Return the cells with a copy of valid polygons. Pickles call this method by name.

        Cell i is `rows[starts[i]:starts[i + 1]]` in the unit square, and has `values[i]`. A row is
        a corner (x, y), and the line (a, b, c) of the edge that leaves it.
        """
        cells = object.__new__(cls)
        cells._set_table(_validate_rectangle(domain), rows, starts, values)
        return cells

    @classmethod
    def from_planes(cls, domain: Any, planes: ArrayLike, values: ArrayLike) -> Cells:
        """Return the utility of a solver that picks the solution whose plane is highest.

        Parameters
        ----------
        domain : pair or list of pairs
            A rectangle, as two intervals.
        planes : array-like
            For each solution, a row `(a, b, c)` that stands for its score `a + b*x + c*y`.
        values : array-like
            For each solution, its utility: a number, or a row `(a, b, c)`.

        Returns
        -------
        Cells
            A cell for each plane that is highest somewhere in the domain.
        """
        box = _validate_rectangle(domain)
        planes = np.array(planes, float)
        values = _validate_values(values, len(planes))
        if planes.shape[1:] != (3,) or not np.isfinite(planes).all():
            raise ValueError("each plane must be three finite numbers")
        unit_planes = convert_planes_to_unit(box, planes)
        polygons = [compute_envelope_cell(unit_planes, index) for index in range(len(planes))]
        nonempty_indices = [index for index, polygon in enumerate(polygons) if len(polygon) > 0]
        rows, starts = _stack_polygons([polygons[index] for index in nonempty_indices])
        cells = cls.from_table(box, rows, starts, values[nonempty_indices])
        cells._is_user_defined = True
        return cells

    def _set_table(self, box: Box, rows: Array, starts: Array, values: ArrayLike) -> None:
        """Initialise the cells on `box` with read-only copies of their polygons and `values`."""
        self.box = box
        self.domain = box.sides
        self.rows = make_read_only(np.array(rows))
        self.starts = make_read_only(np.array(starts))
        self.planes = make_read_only(_validate_values(values, len(starts) - 1))

    def __len__(self) -> int:
        return len(self.planes)

    @property
    def degree(self) -> int:
        """0 if every cell is constant, else 1."""
        return int(self.planes[:, 1:].any())

    @property
    def values(self) -> Array:
        """A number for each cell if all are constant, or else a row `(a, b, c)` for each."""
        return self.planes if self.degree > 0 else self.planes[:, 0]

    @property
    def polygons(self) -> list[Array]:
        """Each cell's corners, anticlockwise, as an array with a row (x, y) for each."""
        return np.split(self.box.from_unit(self.rows[:, CORNER_COLUMNS]), self.starts[1:-1])

    def locate(self, points: ArrayLike) -> tuple[Array, Array]:
        """Return the cell that contains each of `points`, which is one point or a row for each.

        The results are the cells' indices, and each point's distance from its cell's boundary, with
        the domain's ranges scaled to 1.
        """
        return locate_points(self.rows, self.starts, self.box.to_unit(points))

    def __call__(self, points: ArrayLike) -> float | Array:
        """Return the value at one point, or at each point of an array of shape (..., 2)."""
        points = np.asarray(points, float)
        cell_indices, _ = self.locate(points)
        values = _evaluate_planes(self.planes[cell_indices], points.reshape(-1, 2))
        return values.reshape(points.shape[:-1]) if points.ndim > 1 else float(values[0])

    @cached_property
    def _edge_ends(self) -> Array:
        """For the edge that starts in each of `rows`, its end and its length: (x, y, length)."""
        next_rows = np.arange(1, len(self.rows) + 1)
        next_rows[self.starts[1:] - 1] = self.starts[:-1]  # a polygon's last edge closes it
        ends = self.rows[next_rows, CORNER_COLUMNS]
        lengths = np.hypot(*(ends - self.rows[:, CORNER_COLUMNS]).T)
        return np.column_stack([ends, lengths])

    def _find_shared_segments(self) -> tuple[Array, Array]:
        """Return `(cell_pairs, segments)` for the segments along which two cells meet.

        `cell_pairs` has shape (count, 2). `segments` has shape (count, 2, 2), and holds each
        segment's two ends in the unit square.
        """
        cell_of_row = np.repeat(np.arange(len(self)), np.diff(self.starts))
        shared = find_shared_segments(self.rows, self._edge_ends, cell_of_row)
        return shared[:, :2].astype(int), shared[:, 2:].reshape(-1, 2, 2)

    @cached_property
    def discontinuities(self) -> Array:
        """The two ends of each segment along which the function jumps, with shape (count, 2, 2).

        Kinks, and edges between equal values, are not included.
        """
        cell_pairs, unit_segments = self._find_shared_segments()
        segments = self.box.from_unit(unit_segments)
        differences = self.planes[cell_pairs[:, 0]] - self.planes[cell_pairs[:, 1]]
        # Planes that meet in a kink still differ on it, by their slopes times its position's error.
        rounding_errors = _RELATIVE_ROUNDING_ERROR * abs(self.box.low)
        position_errors = MERGE_TOLERANCE * self.box.lengths + rounding_errors
        tolerances = abs(differences[:, 1:]) @ position_errors
        jumps_at_start = abs(_evaluate_planes(differences, segments[:, 0])) > tolerances
        jumps_at_end = abs(_evaluate_planes(differences, segments[:, 1])) > tolerances
        jumps: Array = segments[jumps_at_start | jumps_at_end]
        return jumps

    def restrict(self, start: ArrayLike, end: ArrayLike) -> Piecewise:
        """Return the function along the segment from the point `start` to the point `end`.

        The result is a curve on [0, 1], whose value at t is that at `start + t * (end - start)`.
        """
        start_point, end_point = np.array([start, end], float)
        direction = end_point - start_point
        edges = self._find_crossings(start_point, end_point)
        midpoints = start_point + (edges[:-1] + edges[1:])[:, None] / 2 * direction
        cell_indices, _ = self.locate(midpoints.clip(self.box.low, self.box.high))
        planes = self.planes[cell_indices]
        coefficients = np.column_stack([planes @ [1, *start_point], planes[:, 1:] @ direction])
        return Piecewise(edges, coefficients).simplified()

    def _find_crossings(self, start: Array, end: Array) -> Array:
        """Return the increasing fractions of a segment at which it may pass to another cell.

        They include 0 for the point `start` and 1 for `end`. This is Cyrus–Beck line clipping.
        """
        normals = self.rows[:, NORMAL_COLUMNS]
        offsets = self.rows[:, OFFSET_COLUMN]
        start_depths, end_depths = self.box.to_unit([start, end]) @ normals.T + offsets
        with np.errstate(all="ignore"):
            line_crossings = start_depths / (start_depths - end_depths)
        is_entering = (start_depths < -COLLINEAR_TOLERANCE) & (end_depths > start_depths)
        is_leaving = (end_depths < -COLLINEAR_TOLERANCE) & (end_depths < start_depths)
        entries = np.maximum.reduceat(np.where(is_entering, line_crossings, 0), self.starts[:-1])
        exits = np.minimum.reduceat(np.where(is_leaving, line_crossings, 1), self.starts[:-1])
        fractions = np.union1d(entries, exits)
        fractions = fractions[(fractions > MERGE_TOLERANCE) & (fractions < 1 - MERGE_TOLERANCE)]
        is_distinct = np.diff(fractions, prepend=0) > COLLINEAR_TOLERANCE
        return np.concatenate([[0], fractions[is_distinct], [1]])

    def plot(self, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw a heat map with each cell outlined, and return the axes.

        `ax.collections[-1]` can then be passed to a colour bar.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on, by default the current ones.
        **style
            Options of a matplotlib collection, such as `cmap`.
        """
        from matplotlib.collections import PolyCollection

        axes: Axes = get_axes(ax)
        if self.degree > 0:
            plot_heat_map(self, axes, **style)
            gap = [np.nan, np.nan]
            outlines = [[*corners, corners[0], gap] for corners in self.polygons]
            axes.plot(*np.concatenate(outlines).T, color="white", linewidth=0.6, label="_edges")
        else:
            colour_limits = (style.pop("vmin", None), style.pop("vmax", None))
            style = {"edgecolor": "white", "linewidth": 0.4, "label": "_cells", **style}
            axes.add_collection(
                PolyCollection(self.polygons, array=self.values, clim=colour_limits, **style)
            )
        x_limits, y_limits = self.domain
        axes.set(xlim=x_limits, ylim=y_limits)
        return axes

    def _replace_planes(self, planes: Array, transform: Callable[[float], float]) -> Cells:
        """Return the same polygons with new `planes`, which are `transform` of the old values.

        `transform` is applied to the results of the solver, if there is one.
        """
        cells = Cells.from_table(self.box, self.rows, self.starts, planes)
        cells.exact = self.exact
        cells._is_user_defined = self._is_user_defined
        cells._solver = compose_solver(transform, self._solver)
        return cells

    def _scale_values(self, operation: np.ufunc, operand: float) -> Cells:
        """Return the utility `operation(self, operand)`, for `np.multiply` or `np.divide`."""
        planes = operation(self.planes, operand)
        return self._replace_planes(planes, lambda value: operation(value, operand))

    def __add__(self, shift: float) -> Cells:
        """Return the utility with the number `shift` added everywhere."""
        if not isinstance(shift, Real):
            raise TypeError("only a number can be added to Cells; for a mean, see tune(...).mean")
        planes = self.planes + np.array([shift, 0, 0])
        return self._replace_planes(planes, lambda value: value + shift)

    def __reduce__(self) -> tuple[object, ...]:
        return Cells.from_table, pickling.get_cells_arguments(self), pickling.get_cells_state(self)

    def __setstate__(self, state: Mapping[str, bool]) -> None:
        pickling.set_cells_state(self, state)

    def __repr__(self) -> str:
        rectangle = " × ".join(f"[{low:g}, {high:g}]" for low, high in self.domain)
        kind = "affine" if self.degree > 0 else "constant"
        name = "Cells" if self.exact else "approximate Cells"
        return f"<{name} on {rectangle}: {len(self):,} {kind} cells>"


def convert_planes_to_unit(box: Box, planes: Array) -> Array:
    """Return `planes`, rows (constant, x slope, y slope) on `box`, as planes on its unit square."""
    return np.column_stack([planes @ [1, *box.low], planes[:, 1:] * box.lengths])


def compute_area(polygon: Array) -> float:
    """Return the signed area of `polygon`, whose first two columns are its corners' x and y.

    It is positive if the corners are anticlockwise. This is the shoelace formula.
    """
    x, y = (polygon[:, CORNER_COLUMNS] - polygon[:1, CORNER_COLUMNS]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _stack_polygons(polygons: Sequence[Array]) -> tuple[Array, Array]:
    """Return `(rows, starts)`, such that `polygons[i]` is `rows[starts[i]:starts[i + 1]]`."""
    if not polygons:
        raise ValueError("at least one polygon is needed")
    return np.concatenate(polygons), np.cumsum([0, *map(len, polygons)])


def _evaluate_planes(planes: Array, points: Array) -> Array:
    """Return `a + b*x + c*y` for each row (a, b, c) of `planes` and that row (x, y) of `points`."""
    values: Array = planes[:, 0] + planes[:, 1] * points[:, 0] + planes[:, 2] * points[:, 1]
    return values


def _validate_rectangle(domain: Any) -> Box:
    """Return a user's `domain` as a `Box`. Raise `ValueError` unless it is two real intervals."""
    box = domain if isinstance(domain, Box) else Box(domain)
    if box.dimension != 2 or not box.is_plain:
        raise ValueError(f"the domain must be two pairs (low, high), got {domain!r}")
    return box


def _validate_values(values: ArrayLike, cell_count: int) -> Array:
    """Return `values`, a number or a row (a, b, c) for each cell, as rows for `a + b*x + c*y`.

    The result is a new array. Raise `ValueError` for another shape, NaN, or too large a value.
    """
    values = np.array(values, float)
    if values.shape not in ((cell_count,), (cell_count, 3)):
        raise ValueError(
            f"{cell_count} cells need a number or three each, got shape {values.shape}"
        )
    if not (abs(values) <= MAX_CURVE_MAGNITUDE).all():
        raise ValueError(f"values must be finite, not NaN, and at most {MAX_CURVE_MAGNITUDE:g}")
    if values.ndim == 2:
        return values
    return np.column_stack([values, np.zeros((cell_count, 2))])


def _validate_polygon(box: Box, polygon: ArrayLike, index: int) -> Array:
    """Return a user's corners in `box` as anticlockwise rows (x, y, a, b, c) in the unit square.

    (a, b, c) is the line of the edge that leaves (x, y), with a unit normal that points inwards.
    Raise `ValueError`, which names polygon `index`, if it has no area or is not convex.
    """
    corners = box.to_unit(polygon)
    distances_to_previous = np.hypot(*(corners - np.roll(corners, 1, axis=0)).T)
    corners = corners[distances_to_previous > COLLINEAR_TOLERANCE]
    signed_area = compute_area(corners) if len(corners) >= 3 else 0.0
    if signed_area == 0:
        raise ValueError(f"polygon {index} has no area")
    if signed_area < 0:
        corners = corners[::-1]
    edge_vectors = np.roll(corners, -1, axis=0) - corners
    normals = edge_vectors[:, ::-1] * [-1, 1] / np.hypot(*edge_vectors.T)[:, None]
    offsets = -(normals * corners).sum(axis=1)
    if (corners @ normals.T + offsets).min() < -_CONVEXITY_TOLERANCE:
        raise ValueError(f"polygon {index} is not convex, or its corners are not in order")
    return np.column_stack([corners, normals, offsets])
