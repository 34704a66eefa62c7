"""The memoised calls of the solver that `envelope` was given, and the checks that it is exact.

A *plane* holds the coefficients (c0, c1, ...) of one solution's objective: the constant term, and
then a slope for each parameter. Planes are multiplied by a sign, so that the highest is the best.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import are_arrays_close
from dispersion._typing import Array
from dispersion._validation import convert_array
from dispersion.domains import Box
from dispersion.tracing.ties import INTERIOR_FRACTION

Point = tuple[float, ...]  # one value for each parameter

# These two are relative to the summed magnitudes of an objective's terms, so they grow with its
# constant term. A solver's own sums are assumed to be accurate to 12 digits.
OBJECTIVE_TOLERANCE = 1e-12  # a larger improvement always makes a solution new
_OBJECTIVE_RESOLUTION = 4 * float(np.finfo(float).eps)  # no smaller improvement can be measured
_PLANE_DIGITS = 12  # planes that agree to this many digits are equal
_MIN_MAGNITUDE = 1e-300  # prevents a division by zero

# These three are fractions of the domain, and empirical. docs/tracing.md states the last two.
NEGLIGIBLE_WIDTH = 1e-7  # a narrower piece, or a smaller distance from an edge, counts as none
_MAX_EXACT_TIE_WIDTH = 1e-5  # if rounding hides the best solution on more, the result is not exact
_MAX_TIE_WIDTH = 1e-3  # if it does so on more than this, `ValueError` is raised

# Planes count as parallel if their slopes differ by less than this fraction of the steepest slope.
_PARALLEL_TOLERANCE = 1e-6  # empirical
# Each piece or cell is checked at two points or more, and a small result at about this many in all.
CHECK_COUNT = 48  # empirical
_KRONECKER_STEPS = np.sqrt([2, 3, 7, 11, 13, 17])  # irrational, and rationally independent


class SolverCache:
    """The planes and utilities that `solve` has returned on `box`, by point.

    `sign` is 1 if the solver maximises, and -1 if it minimises. `tolerance` is the relative amount
    by which a solution may be suboptimal.
    """

    def __init__(
        self, solve: Callable[[Any], Any], box: Box, sign: float, tolerance: float, max_runs: int
    ) -> None:
        self._solve = solve
        self._sign = sign
        self._tolerance = tolerance
        self._max_runs = max_runs
        self._side_lengths = box.lengths
        #: The planes that improved on all earlier ones, with shape (count, dimension + 1).
        self.planes: Array = np.empty((0, box.dimension + 1))
        self.plane_by_point: dict[Point, Array] = {}
        #: A utility is affine too, and has coefficients in the same order as a plane.
        self.utility_by_point: dict[Point, Array] = {}
        self._utilities_by_plane: dict[tuple[float, ...], list[Array]] = defaultdict(list)

    def _call_solver(self, point: Point) -> tuple[Array, Array]:
        """Return the affine coefficients of the solver's objective and utility at `point`.

        Both have shape (dimension + 1,). The objective is negated if the solver minimises. Raises
        `ValueError` if the solver's result is malformed.
        """
        dimension = len(point)
        result = self._solve(point[0] if dimension == 1 else np.array(point))
        try:
            plane, utility = map(convert_array, result)
            if not utility.ndim:
                utility = np.array([utility, *[0.0] * dimension])
            has_valid_shape = plane.shape == utility.shape == (dimension + 1,)
            if has_valid_shape and np.isfinite(plane + utility).all():
                return self._sign * plane, utility
        except TypeError, ValueError:
            pass
        coefficient_names = ", ".join(f"c{i}" for i in range(dimension + 1))
        raise ValueError(
            f"solve must return (({coefficient_names}), utility) in finite numbers, but at "
            f"{_format_point(point)} it gave {result!r}"
        )

    def solve_at(self, point: Point) -> None:
        """Call the solver at `point`, and cache its solution's objective coefficients and utility.

        The coefficients are added to `planes` if they beat all of those at `point`. Raises
        `ValueError` if `max_runs` calls cannot finish the envelope.
        """
        # Each solution takes one call to find, and at least one more to confirm.
        if max(len(self.plane_by_point), 2 * len(self.planes)) >= self._max_runs:
            self.check_envelope(self.planes)
            raise ValueError(
                f"{len(self.planes):,} solutions were found, and max_runs={self._max_runs:,} will "
                "not find the rest. If the optimum changes smoothly, call tune(functions, domain)"
            )
        plane, utility = self._call_solver(point)
        self.plane_by_point[point] = plane
        self.utility_by_point[point] = utility
        self.get_utilities_of_plane(plane).append(utility)
        if not len(self.planes) or self._is_new_solution(point):
            self.planes = np.vstack([self.planes, plane])

    def confirm_points(self, points: Iterable[Point]) -> bool:
        """Call the solver at the unsolved `points`, and return whether it found no better solution.

        A better solution's objective is added to `planes`. Later points at which such a new plane
        is the highest are skipped.
        """
        known_count = len(self.planes)
        for point in points:
            if point in self.plane_by_point:
                continue
            has_new_planes = len(self.planes) > known_count
            if has_new_planes and np.argmax(self.planes @ (1.0, *point)) >= known_count:
                continue
            self.solve_at(point)
        return len(self.planes) == known_count

    def evaluate_utility(self, parameter: ArrayLike) -> float:
        """Return the solver's utility at `parameter`, from the cache or else from a new call."""
        point = tuple(np.ravel(parameter).tolist())
        if point in self.utility_by_point:
            utility = self.utility_by_point[point]
        else:
            _, utility = self._call_solver(point)
        return float(utility @ [1.0, *point])

    def get_utilities_of_plane(self, plane: Array) -> list[Array]:
        """Return the utilities of all solver calls whose objective coefficients were `plane`.

        Coefficients are compared to 12 digits. The result is the stored list, not a copy.
        """
        coefficients = plane.tolist()
        _, exponent = math.frexp(max(map(abs, coefficients)))
        mantissas = (round(math.ldexp(each, -exponent), _PLANE_DIGITS) for each in coefficients)
        return self._utilities_by_plane[exponent, *mantissas]

    def _is_new_solution(self, point: Point) -> bool:
        """Return whether the solution cached for `point` beats all known objectives there."""
        improvement = self._compute_improvement(point, self.planes)
        if improvement > OBJECTIVE_TOLERANCE:
            return True
        if improvement > _OBJECTIVE_RESOLUTION:
            # With a large constant term, even this small improvement can be a visible piece.
            return self._compute_tie_width(point, improvement) > NEGLIGIBLE_WIDTH
        return False

    def _compute_improvement(self, point: Point, planes: Array) -> float:
        """Return the relative amount by which the solution at `point` exceeds all `planes` there.

        Raises `ValueError` if it is worse by more than the tolerance, as no exact solver's can be.
        Each row of `planes` holds the affine coefficients of a solution's objective.
        """
        homogeneous_point = np.array([1.0, *point])
        plane = self.plane_by_point[point]
        best_plane = planes[np.argmax(planes @ homogeneous_point)]
        difference = (plane - best_plane) @ homogeneous_point
        magnitude = (abs(plane) + abs(best_plane)) @ abs(homogeneous_point)
        improvement = float(difference / (magnitude + _MIN_MAGNITUDE))
        if improvement >= -self._tolerance:
            return improvement
        returned = self._sign * plane
        better = self._sign * best_plane
        direction = "maximises" if self._sign > 0 else "minimises"
        raise ValueError(
            f"the solver is not exact: at {_format_point(point)} it gave the objective "
            f"{returned @ homogeneous_point:.12g}, from {returned.tolist()}, but its solution "
            f"{better.tolist()} has {better @ homogeneous_point:.12g} there. Check that it "
            f"{direction} (see `minimise`), and that the coefficients are those of its objective. "
            "Turn off its shortcuts and gaps, or raise `tolerance`. For a heuristic, call "
            "tune(functions, domain)"
        )

    def _compute_tie_width(self, point: Point, tolerance: float) -> float:
        """Return the fraction of the domain on which the solution at `point` ties with another.

        Two solutions of different slopes tie where their objectives are within the relative
        `tolerance`. The widest such tie counts, and the result is 0 if there is none at `point`.
        """
        homogeneous_point = np.array([1.0, *point])
        plane = self.plane_by_point[point]
        margins = tolerance * ((abs(self.planes) + abs(plane)) @ abs(homogeneous_point))
        slopes = self.planes[:, 1:]
        # Multiplied by the side lengths, a slope is a change of the objective across the domain.
        slope_gaps = abs(slopes - plane[1:]) @ self._side_lengths
        steepest_slope = np.max(abs(slopes) @ self._side_lengths)
        is_tied = abs((self.planes - plane) @ homogeneous_point) <= 2 * margins
        is_tied &= slope_gaps > _PARALLEL_TOLERANCE * steepest_slope
        return float(np.max(margins[is_tied] / slope_gaps[is_tied], initial=0.0))

    def _has_consistent_utilities(self) -> bool:
        """Return whether solutions with equal objective coefficients have had equal utilities."""
        groups = self._utilities_by_plane.values()
        first_utilities = [group[0] for group in groups for _ in group]
        utilities = [utility for group in groups for utility in group]
        return are_arrays_close(np.array(first_utilities), np.array(utilities))

    def _bound_tie_widths(self) -> float:
        """Return a bound on the fraction of the domain where rounding hides the best solution.

        It is the widest such region around a solved point, unless a cheaper bound is negligible.
        """
        max_coordinates = abs(np.array([(1.0, *point) for point in self.plane_by_point])).max(
            axis=0
        )
        max_magnitude = np.max(abs(np.array(list(self.plane_by_point.values()))) @ max_coordinates)
        min_slope_gap = _PARALLEL_TOLERANCE * np.max(abs(self.planes[:, 1:]) @ self._side_lengths)
        if 2 * _OBJECTIVE_RESOLUTION * max_magnitude <= _MAX_EXACT_TIE_WIDTH * min_slope_gap:
            return _MAX_EXACT_TIE_WIDTH
        return max(
            self._compute_tie_width(point, _OBJECTIVE_RESOLUTION) for point in self.plane_by_point
        )

    def check_exactness(self) -> bool:
        """Return whether the utility function built from the solver's calls can be marked `exact`.

        Solutions with equal objectives must have equal utilities, and rounding must hide the best
        solution almost nowhere. If it does so on a large part of the domain, this raises
        `ValueError`.
        """
        tie_width = self._bound_tie_widths()
        if tie_width > _MAX_TIE_WIDTH:
            raise ValueError(
                "the objective is so large, relative to its change over the domain, that rounding "
                "hides which solution is best. Leave any common constant out of c0, or widen the "
                "domain"
            )
        return self._has_consistent_utilities() and tie_width <= _MAX_EXACT_TIE_WIDTH

    def check_envelope(self, planes: Array) -> None:
        """Raise `ValueError` unless the maximum of `planes` matches every cached objective.

        Each row of `planes` holds affine coefficients. Equality is up to the relative tolerance.
        """
        for point in self.plane_by_point:
            if self._compute_improvement(point, planes) > self._tolerance:
                raise ValueError(
                    f"the solution at {_format_point(point)} is optimal on a cell that is too "
                    "small to resolve in so wide a domain; narrow the domain"
                )


def _format_point(point: Point) -> str:
    """Return `point` as text for an error message, without parentheses if it is one number."""
    return str(point[0] if len(point) == 1 else point)


def generate_check_fractions(region_count: int, dimension: int) -> Array:
    """Return evenly spread points of the unit cube (a Kronecker sequence), to check one region.

    The shape is (count, dimension). The `region_count` pieces or cells share `CHECK_COUNT` points,
    but each gets at least one.
    """
    count = max(1, CHECK_COUNT // region_count)
    steps = _KRONECKER_STEPS[np.arange(dimension) % len(_KRONECKER_STEPS)]
    fractions: Array = (INTERIOR_FRACTION + np.arange(1, count + 1)[:, None] * steps) % 1
    return fractions
