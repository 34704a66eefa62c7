"""The utility curve of an exact solver with one parameter, from the upper envelope of lines."""

import bisect
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dispersion._conventions import are_arrays_close
from dispersion._typing import Array, Interval
from dispersion.piecewise import Piecewise
from dispersion.tracing.solver_cache import (
    NEGLIGIBLE_WIDTH,
    OBJECTIVE_TOLERANCE,
    Point,
    SolverCache,
    generate_check_fractions,
)
from dispersion.tracing.ties import (
    GOLDEN_FRACTION,
    CurveBuilder,
    PathInterval,
    Tie,
    find_round_number,
)

# A point is in the interior of a piece if its distance from both ends is at least this fraction of
# the piece plus this many tie radii. Both values are empirical.
_INTERIOR_MARGIN_FRACTION = 1e-3
_INTERIOR_MARGIN_RADII = 4
_MAX_TIE_FRACTION = NEGLIGIBLE_WIDTH / 4  # of the domain: the largest radius of a tie; empirical


class _Breakpoint(NamedTuple):
    """An end of a piece of the envelope, which rounding could move by up to `radius`."""

    position: float
    radius: float


class _EnvelopeLine(NamedTuple):
    """A line that is the highest from `start` ± `start_radius` on."""

    constant_term: float
    slope: float
    start: float
    start_radius: float


def _compute_upper_envelope(lines: Array, low: float, high: float) -> list[_EnvelopeLine]:
    """Return those of `lines` that are the highest somewhere in [low, high], from left to right.

    `lines` has rows (constant term, slope). They are pushed onto a stack in order of slope, as in
    the convex hull trick.
    """
    max_radius = _MAX_TIE_FRACTION * (high - low)
    stack: list[_EnvelopeLine] = []
    for constant_term, slope in lines[np.lexsort(lines.T)].tolist():
        while stack:
            top = stack[-1]
            if slope != top.slope:
                slope_gap = slope - top.slope
                start = (top.constant_term - constant_term) / slope_gap
                constant_magnitude = abs(constant_term) + abs(top.constant_term)
                magnitude = constant_magnitude + (abs(slope) + abs(top.slope)) * abs(start)
                radius = min(OBJECTIVE_TOLERANCE * magnitude / slope_gap, max_radius)
                if start - radius > top.start:
                    break
            stack.pop()
        if not stack:
            start = low
            radius = 0.0
        if start + radius < high:
            stack.append(_EnvelopeLine(constant_term, slope, start, radius))
    return stack


def _find_breakpoints(lines: Array, low: float, high: float) -> list[_Breakpoint]:
    """Return `low`, the points at which the highest of `lines` changes, and `high`, in order.

    `lines` has rows (constant term, slope). A point within rounding error of a round number is
    moved to that number.
    """
    breakpoints = [_Breakpoint(low, 0.0)]
    for _, _, start, radius in _compute_upper_envelope(lines, low, high)[1:]:
        round_number = find_round_number(start - radius, start + radius)
        breakpoints.append(_Breakpoint(start if round_number is None else round_number, radius))
    breakpoints.append(_Breakpoint(high, 0.0))
    return breakpoints


def _choose_interior_points(solver: SolverCache, breakpoints: list[_Breakpoint]) -> list[Point]:
    """Return one point inside each piece between `breakpoints`, at which to read its utility.

    A point that `solver` has cached is preferred, which saves a call.
    """
    solved_positions = np.sort([position for (position,) in solver.plane_by_point])
    points: list[Point] = []
    for (left, left_radius), (right, right_radius) in pairwise(breakpoints):
        width = right - left
        radius = max(left_radius, right_radius)
        margin = _INTERIOR_MARGIN_FRACTION * width + _INTERIOR_MARGIN_RADII * radius
        index = solved_positions.searchsorted(left + margin)
        candidate = float(solved_positions.take(index, mode="clip"))
        if left + margin <= candidate < right - margin:
            points.append((candidate,))
        else:
            points.append((left + GOLDEN_FRACTION * width,))
    return points


def _list_check_points(breakpoints: list[_Breakpoint]) -> list[Point]:
    """Return evenly spread points in each piece between `breakpoints`, to test the solver at."""
    fractions = generate_check_fractions(len(breakpoints) - 1, 1).ravel().tolist()
    return [
        (left + fraction * (right - left),)
        for (left, _), (right, _) in pairwise(breakpoints)
        for fraction in fractions
    ]


def _build_utility_curve(
    solver: SolverCache, breakpoints: list[_Breakpoint], interior_points: list[Point]
) -> Piecewise:
    """Return the solver's utility as a curve, given the `breakpoints` where its solution changes.

    Each piece has the utility that `solver` gave at that piece's entry of `interior_points`. Within
    a breakpoint's rounding radius of it, either neighbouring solution may be chosen: that is a tie.
    """
    low = breakpoints[0].position
    high = breakpoints[-1].position
    segments: list[PathInterval | Tie] = [Tie(low, low, low, is_exact=False)]
    for point, (end, radius) in zip(interior_points, breakpoints[1:], strict=True):
        terms = (*solver.utility_by_point[point].tolist(), 0.0)
        start = segments[-1].last
        segments.append(PathInterval(start, end - radius, terms, is_rounding_sensitive=False))
        segments.append(Tie(end - radius, end, end + radius, is_exact=False))

    def follows_tie_rule(rho: float, value: float) -> bool:
        """Return whether the solver's tie-breaking rule, and not rounding, chose at `rho`.

        The tied objectives must be equal as floats, and the chosen plane must have one utility.
        """
        point = (rho,)
        if point not in solver.plane_by_point:
            return False
        next_index = bisect.bisect(interior_points, point)
        neighbours = interior_points[max(next_index - 1, 0) : next_index + 1]
        tied_planes = [solver.plane_by_point[each] for each in [point, *neighbours]]
        objectives = {constant_term + slope * rho for constant_term, slope in tied_planes}
        utilities = np.array(solver.get_utilities_of_plane(solver.plane_by_point[point]))
        return len(objectives) == 1 and are_arrays_close(utilities, utilities[0])

    builder = CurveBuilder((low, high), segments, solver.evaluate_utility, follows_tie_rule)
    curve = builder.build_curve(is_exact=solver.check_exactness())
    curve._solver = solver.evaluate_utility
    return curve


def compute_utility_curve(solver: SolverCache, domain: Interval) -> Piecewise:
    """Return the utility of the solver's optimal solution, as a curve on the interval `domain`.

    The solver is called where the best known solution changes, and then between those points, until
    no call finds a better solution.
    """
    low, high = domain
    solver.solve_at((low,))
    while True:
        breakpoints = _find_breakpoints(solver.planes, low, high)
        if not solver.confirm_points((position,) for position, _ in breakpoints):
            continue
        interior_points = _choose_interior_points(solver, breakpoints)
        if solver.confirm_points(interior_points + _list_check_points(breakpoints)):
            solver.check_envelope(solver.planes)
            return _build_utility_curve(solver, breakpoints, interior_points)
