"""The state of a traced run: the interval around rho on which its comparisons keep their results.

The *radius* of a tie is the distance from the crossing of two scores within which rounding may
decide their order.
"""

import itertools
import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from dispersion._validation import TraceError
from dispersion.tracing.polynomials import (
    Polynomial,
    differentiate_polynomial,
    evaluate_polynomial,
    find_sign_changes,
    sum_term_magnitudes,
)
from dispersion.tracing.ties import Tie

FALLBACK_HINT = (
    "A score may be a line in rho, a ratio of polynomials, or a product of powers such as "
    "`size ** rho` or `np.exp(a / rho)`. For anything else, use direct evaluations only: "
    "tune(functions, domain) without exact=True, or approximate_curve()."
)
_MACHINE_EPSILON = 2.0**-52
# The relative error of each intermediate result. It is rounded in the input data, in a direct
# evaluation and in the traced run, each time by up to half of the machine epsilon.
ROUNDING_UNIT = 2 * _MACHINE_EPSILON

# The values below are empirical.
_MAX_TIE_FRACTION = 1e-4  # the largest radius of a tie, as a fraction of the domain
_POLYNOMIAL_ROUNDINGS = 4  # the error of a polynomial's terms, in units of `ROUNDING_UNIT`
_ROOT_ROUNDINGS = 32  # the same, when the radius of the tie at a root is computed
_MIN_ROOT_RADIUS_ULPS = 16
# A polynomial's sign must be measurable at the larger of two distances from its root.
_SIGN_TESTS_PER_RADIUS = 10  # one is the largest radius of a tie divided by this
_MIN_RELATIVE_SIGN_STEP = 1e-13  # the other is this fraction of the root

_NO_TIE_BELOW = Tie(-math.inf, -math.inf, -math.inf, is_exact=True)
_NO_TIE_ABOVE = Tie(math.inf, math.inf, math.inf, is_exact=True)
_RUN_IDS = itertools.count()


class TraceContext:
    """The constraints on rho from the current traced run on the domain [low, high].

    The run's comparisons so far have the same results everywhere between `tie_below` and
    `tie_above`. One context serves all the runs on a domain, so that they share memoised numbers.
    """

    #: The parameter of the current run. It is NaN between runs, so that comparisons with it are
    #: false and the fast paths need no separate test.
    rho: float
    run_id: int
    tie_below: Tie
    tie_above: Tie
    #: The widest tie that contains rho itself, where the scores count as equal.
    tie_at_rho: Tie | None
    #: A crossing outside this window cannot narrow the run's interval, and may be ignored.
    window_left: float
    window_right: float
    #: Whether the run has compared scores that stay within rounding error of each other.
    is_rounding_sensitive: bool
    #: The error for the run's first unsupported operation.
    failure: TraceError | None

    def __init__(self, low: float, high: float, cache_capacity: int) -> None:
        self.low = low
        self.high = high
        self.max_tie_radius = _MAX_TIE_FRACTION * (high - low)
        #: How many more results of arithmetic may be memoised.
        self.cache_capacity = cache_capacity
        #: Counts the decisions that vary over the domain. A result that needs one is not memoised.
        self.branch_count = 0
        #: Whether any run has converted a traced number to text, which cannot be traced further.
        self.has_formatted_number = False
        #: Whether a traced number has been compared after its run had ended.
        self.has_stale_comparison = False
        #: `arrays.apply_array_operator`, or None if arrays are traced element by element.
        self.array_operator: Callable[..., Any] | None = None

    def start_run(self, left: float, rho: float, right: float) -> None:
        """Reset the state before the user's function is called with the traced parameter `rho`.

        The run need not record comparisons that change their result only outside [left, right].
        """
        self.rho = rho
        self.run_id = next(_RUN_IDS)
        self.tie_below = _NO_TIE_BELOW
        self.tie_above = _NO_TIE_ABOVE
        self.tie_at_rho = None
        self.window_left = left - self.max_tie_radius
        self.window_right = right + self.max_tie_radius
        self.is_rounding_sensitive = False
        self.failure = None

    def end_run(self) -> None:
        """End the run. A traced number that the function has stored now compares like NaN."""
        self.rho = math.nan
        self.window_left = -math.inf
        self.window_right = math.inf

    def record_crossing(self, point: float, radius: float) -> float:
        """Record that a comparison changes its result at `point` ± `radius`, its rounding error.

        The nearest such ties around `self.rho` bound the interval on which this run's path holds.
        Returns 1 if rho is above the tie, -1 if below, 0 if inside, and NaN between runs.
        """
        rho = self.rho
        if not radius <= self.max_tie_radius:
            # The scores are nearly equal over a wide range. Verification samples such runs more.
            max_distance = radius + self.high - self.low
            self.is_rounding_sensitive |= abs(rho - point) <= max_distance < math.inf
            radius = 0.0
        first = point - radius
        last = point + radius
        if self.low < point < self.high:
            self.branch_count += 1
        if last < rho:
            if last > self.tie_below.last:
                self.tie_below = Tie(first, point, last, not radius)
                self.window_left = last - self.max_tie_radius
            return 1.0
        if first > rho:
            if first < self.tie_above.first:
                self.tie_above = Tie(first, point, last, not radius)
                self.window_right = first + self.max_tie_radius
            return -1.0
        if math.isnan(rho):
            return self.record_stale_comparison()
        widest_tie = self.tie_at_rho
        if widest_tie is None or last - first > widest_tie.last - widest_tie.first:
            self.tie_at_rho = Tie(first, point, last, not radius)
        self.branch_count += 1
        return 0.0

    def record_stale_comparison(self) -> float:
        """Record that a traced number was compared after its run ended, and return the sign NaN."""
        self.has_stale_comparison = True
        return math.nan

    def decide_line_sign(
        self, intercept: float, slope: float, intercept_error: float, slope_error: float
    ) -> float:
        """Return a number with the sign of `intercept + slope * self.rho`.

        The line's root is recorded as a limit of the interval on which this run's path holds. The
        errors bound those of the two coefficients, in units of `ROUNDING_UNIT`. The result is 0 if
        rho is within rounding error of the root, and NaN between runs.
        """
        if slope:
            root = -intercept / slope
            radius = ROUNDING_UNIT * (intercept_error + slope_error * abs(root)) / abs(slope)
            return slope * self.record_crossing(root, radius)
        if math.isnan(self.rho):
            return self.record_stale_comparison()
        rounding_error = ROUNDING_UNIT * (intercept_error + slope_error * abs(self.rho))
        self.is_rounding_sensitive |= abs(intercept) <= rounding_error
        return intercept

    def decide_polynomial_sign(self, polynomial: Polynomial, magnitudes: Polynomial) -> float:
        """Return a number with the sign of `polynomial` at `self.rho`, or 0 if that is a tie.

        The roots are recorded as limits of the interval on which this run's path holds.
        `magnitudes` has, for each degree, the size of the terms that were subtracted to give
        `polynomial`. A tie is a value of rho within rounding error of a root.
        """
        if len(polynomial) <= 2:
            slope = polynomial[1] if len(polynomial) == 2 else 0.0
            intercept_error = _POLYNOMIAL_ROUNDINGS * sum_term_magnitudes(magnitudes[:1], 0)
            slope_error = _POLYNOMIAL_ROUNDINGS * sum_term_magnitudes(magnitudes[1:], self.rho)
            return self.decide_line_sign(polynomial[0], slope, intercept_error, slope_error)
        sign = math.copysign(1.0, polynomial[-1])
        for root in find_sign_changes(polynomial):
            radius = self._compute_root_radius(polynomial, magnitudes, root)
            sign *= self.record_crossing(root, radius)
        for extremum in find_sign_changes(differentiate_polynomial(polynomial)):
            magnitude = sum_term_magnitudes(magnitudes, extremum)
            rounding_error = _POLYNOMIAL_ROUNDINGS * ROUNDING_UNIT * magnitude
            if abs(evaluate_polynomial(polynomial, extremum)) <= rounding_error:
                # This is a double root: a tie, at which the sign does not change.
                radius = self._compute_root_radius(polynomial, magnitudes, extremum)
                sign *= abs(self.record_crossing(extremum, radius))
        return sign

    def _compute_root_radius(
        self, polynomial: Polynomial, magnitudes: Polynomial, root: float
    ) -> float:
        """Return how far from `root` the `polynomial` stays within rounding error of zero.

        That error is proportional to the terms of `magnitudes`. A root far outside the domain has
        radius 0. Raises `TraceError` if rounding hides the sign on a wide part of the domain.
        """
        nearest = min(max(root, self.low), self.high)
        step = max(
            self.max_tie_radius / _SIGN_TESTS_PER_RADIUS, _MIN_RELATIVE_SIGN_STEP * abs(nearest)
        )
        resolution = _MACHINE_EPSILON * sum_term_magnitudes(polynomial, nearest)
        if _is_negligible_around(polynomial, nearest, step, resolution):
            self.raise_unsupported(
                f"a polynomial whose sign near rho = {nearest:g} is lost in rounding"
            )
        if abs(root - nearest) > self.max_tie_radius:
            return 0.0
        rounding_error = _ROOT_ROUNDINGS * ROUNDING_UNIT * sum_term_magnitudes(magnitudes, root)
        radius = _MIN_ROOT_RADIUS_ULPS * math.ulp(root)
        while radius <= self.max_tie_radius and _is_negligible_around(
            polynomial, root, radius, rounding_error
        ):
            radius *= 2
        return radius

    def fall_back_to_scalars(self, operation: str) -> NoReturn:
        """Abort the run with `TraceError`, because `TracedArray` does not support `operation`.

        The tracer then repeats the run with object arrays of traced scalars.
        """
        self.array_operator = None
        self.raise_unsupported(operation)

    def raise_unsupported(self, operation: str, hint: str = "") -> NoReturn:
        """Raise a `TraceError` that names `operation`, the user's source line and any `hint`.

        The run's first such error is stored in `failure`, because the user's code may catch it.
        """
        if self.failure is None:
            package_directory = Path(__file__).parent
            outside_frames = [
                frame
                for frame in traceback.extract_stack()
                if Path(frame.filename).parent != package_directory
            ]
            source_line = outside_frames[-1].line
            location = f" in `{source_line}`" if source_line else ""
            sentences = [f"cannot trace {operation}{location}"]
            if hint:
                sentences.append(hint)
            self.failure = TraceError(". ".join([*sentences, FALLBACK_HINT]))
        raise self.failure


def _is_negligible_around(
    polynomial: Polynomial, center: float, distance: float, tolerance: float
) -> bool:
    """Return whether |polynomial| is below `tolerance` at both points `center` ± `distance`."""
    left_value = evaluate_polynomial(polynomial, center - distance)
    right_value = evaluate_polynomial(polynomial, center + distance)
    return max(abs(left_value), abs(right_value)) < tolerance
