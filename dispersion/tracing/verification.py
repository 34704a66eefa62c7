"""Checks a traced curve by direct evaluations: in each piece, beside jumps and at round numbers."""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import groupby, pairwise

from dispersion._kernels.evaluation import require_precise
from dispersion._typing import Algorithm
from dispersion._validation import TraceError, validate_result
from dispersion.piecewise import Piecewise
from dispersion.piecewise.uncertain_intervals import UncertainInterval
from dispersion.tracing.context import TraceContext
from dispersion.tracing.polynomials import Polynomial, evaluate_polynomial
from dispersion.tracing.ties import (
    GOLDEN_FRACTION,
    INTERIOR_FRACTION,
    CurveBuilder,
    PathInterval,
    Tie,
    matches_polynomial,
)

# The values below are empirical. docs/tracing.md states the first three.
_MIN_ROUND_CHECKS = 16  # over the whole domain
_MIN_ROUND_CHECKS_IF_FORMATTED = 1000  # if the function has converted a traced number to text
_MIN_SENSITIVE_CHECKS = 24  # in each piece whose comparisons are sensitive to rounding
_DETERMINISM_CHECKS = 8  # repeated evaluations after a mismatch
_WIDENING_FACTOR = 4  # for each step of the search outwards from a jump
_MIN_WIDENING_LIMIT_ULPS = 64  # that search may always go this far, even in a narrow domain

_MIN_SPACING = 1e-300  # of round numbers, so that its reciprocal is finite


def check_traced_value(
    algorithm: Algorithm, terms: Polynomial, rho: float, is_rounding_sensitive: bool
) -> None:
    """Raise `TraceError` unless `algorithm(rho)` equals the traced polynomial `terms` at `rho`.

    The message names the likely cause, which is rounding if `is_rounding_sensitive`.
    """
    direct_value = validate_result(algorithm(rho), rho)
    if matches_polynomial(terms, rho, direct_value):
        return
    repeated_values = (validate_result(algorithm(rho), rho) for _ in range(_DETERMINISM_CHECKS))
    if any(value != direct_value for value in repeated_values):
        cause = (
            "Repeated evaluations differ, and the function must be deterministic: seed its "
            "randomness inside it, and change no shared state"
        )
    elif is_rounding_sensitive:
        cause = (
            "The result turns on rounding: it compares scores that are equal, or nearly, for every "
            "rho, and their last bits decide the order. Compare with a tolerance, as in "
            "`a > b + 1e-9` and `abs(a - b) < 1e-9`, so that ties follow a rule; in numpy's "
            "sorts, pass kind='stable'"
        )
    else:
        cause = (
            "If it sorts equal scores with numpy, pass kind='stable'. Otherwise it has a NaN among "
            "its scores, tests the type of rho, reads it as text, catches an error, keeps state "
            "between calls or turns on rounding"
        )
    raise TraceError(
        f"at rho = {rho}, a direct evaluation gives {direct_value} and a traced run "
        f"{evaluate_polynomial(terms, rho)}. {cause}. Or use approximate_curve(), which needs only "
        "direct evaluations."
    )


def _list_round_numbers(low: float, high: float, min_count: int) -> list[float]:
    """Return at least about `min_count` evenly spaced round numbers between `low` and `high`.

    Their spacing is 1, 2 or 5 times a power of ten.
    """
    max_spacing = max((high - low) / min_count, _MIN_SPACING)
    mantissa, exponent = map(float, f"{max_spacing:e}".split("e"))
    step = max(digit for digit in (1, 2, 5) if digit <= mantissa)
    spacing = step * 10.0**exponent
    multiples = range(math.ceil(low / spacing) * step, math.floor(high / spacing) * step + 1, step)
    # A negative power of ten is not exact as a float, so divide by its reciprocal.
    power_of_ten = 10.0 ** abs(exponent)
    if exponent < 0:
        points = [multiple / power_of_ten for multiple in multiples]
    else:
        points = [multiple * power_of_ten for multiple in multiples]
    return [point for point in points if low < point < high]


class CurveVerifier:
    """Builds the curve of `algorithm` from traced `segments`, and checks it by direct evaluations.

    `trace_at(rho)` returns the coefficients from a traced run at `rho`, or None if it has no
    result. In such a run, scores within rounding error of each other are equal.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        context: TraceContext,
        segments: list[PathInterval | Tie],
        trace_at: Callable[[float], Polynomial | None],
    ) -> None:
        self._algorithm = algorithm
        self._context = context
        self._sensitive_intervals = [
            segment
            for segment in segments
            if isinstance(segment, PathInterval) and segment.is_rounding_sensitive
        ]
        self._builder = CurveBuilder(
            (context.low, context.high),
            segments,
            evaluate=self._evaluate_or_nan,
            follows_tie_rule=lambda rho, value: matches_polynomial(trace_at(rho), rho, value),
        )

    def build_verified_curve(self) -> Piecewise:
        """Return the curve, or raise `TraceError` if a direct evaluation contradicts it."""
        builder = self._builder
        if any(quadratic for _, _, quadratic in builder.piece_terms):
            require_precise(builder.build_curve().table)
        for first, last in builder.jumps:
            self._widen_tie(first, last)
        for rho in self._list_check_points():
            if not self._matches_curve(rho) and not self._is_uncertain(rho):
                self._diagnose_mismatch(rho)
        self._check_no_stale_comparison()
        return builder.build_curve()

    def _evaluate_or_nan(self, rho: float) -> float:
        """Return the user's function at the ordinary float `rho`, or NaN if that fails."""
        try:
            return validate_result(self._algorithm(rho), rho)
        except Exception:
            return math.nan

    def _get_piece_terms(self, rho: float) -> Polynomial:
        """Return the coefficients of the curve's piece that contains `rho`."""
        return self._builder.piece_terms[bisect_right(self._builder.left_edges, rho) - 1]

    def _matches_curve(self, rho: float) -> bool:
        """Return whether the user's function, called on the float `rho`, agrees with the curve."""
        terms = self._get_piece_terms(rho)
        value = self._evaluate_or_nan(rho)
        return terms == (value, 0.0, 0.0) or matches_polynomial(terms, rho, value)

    def _is_uncertain(self, rho: float) -> bool:
        """Return whether `rho` is so near a tie that rounding may decide the function's value."""
        intervals = self._builder.uncertain_intervals
        return any(interval.first <= rho <= interval.last for interval in intervals)

    def _widen_tie(self, first: float, last: float) -> None:
        """Mark as uncertain the floats beside the jump [first, last] at which the curve is wrong.

        On each side, the search takes growing steps until a direct evaluation agrees with the
        curve. It raises `TraceError` if a mismatch is too far away to be due to rounding.
        """
        context = self._context
        for end, direction in ((first, -1.0), (last, 1.0)):
            adjacent = math.nextafter(end, direction * math.inf)
            rho = adjacent
            distance = _WIDENING_FACTOR * max(last - first, math.ulp(end))
            while context.low < rho < context.high and not self._matches_curve(rho):
                if distance > max(context.max_tie_radius, _MIN_WIDENING_LIMIT_ULPS * math.ulp(end)):
                    self._diagnose_mismatch(rho)
                    break
                rho = end + direction * distance
                distance *= _WIDENING_FACTOR
            if rho != adjacent:
                farthest = end + direction * distance
                interval = UncertainInterval(min(adjacent, farthest), max(adjacent, farthest))
                self._builder.uncertain_intervals.append(interval)

    def _diagnose_mismatch(self, rho: float) -> None:
        """Raise an error that explains why the curve and the function disagree at `rho`.

        The function is evaluated again, and nothing is raised if it then agrees.
        """
        self._check_no_stale_comparison()
        is_rounding_sensitive = bool(self._sensitive_intervals)
        check_traced_value(self._algorithm, self._get_piece_terms(rho), rho, is_rounding_sensitive)

    def _check_no_stale_comparison(self) -> None:
        """Raise `TraceError` if the function has compared a traced number after its run ended."""
        if self._context.has_stale_comparison:
            raise TraceError(
                "cannot trace a function that stores rho, or a number computed from it, and "
                "compares it in a later call, as a cache or a record of the best so far does. Move "
                "that outside the function, or use approximate_curve()."
            )

    def _list_check_points(self) -> list[float]:
        """Return the values of rho at which to compare the curve with direct evaluations.

        They are one point in each piece, round numbers, and more points where rounding matters.
        """
        context = self._context
        edges = self._builder.left_edges
        pieces = pairwise([*edges, context.high])
        points = [left + INTERIOR_FRACTION * (right - left) for left, right in pieces]
        round_count = _MIN_ROUND_CHECKS
        if context.has_formatted_number:
            round_count = _MIN_ROUND_CHECKS_IF_FORMATTED
        points += _list_round_numbers(context.low, context.high, round_count)
        intervals_by_piece = groupby(
            self._sensitive_intervals, key=lambda interval: bisect_right(edges, interval.first)
        )
        for _, group in intervals_by_piece:
            intervals = list(group)
            for index in range(max(len(intervals), _MIN_SENSITIVE_CHECKS)):
                interval = intervals[index % len(intervals)]
                fraction = (INTERIOR_FRACTION + index * GOLDEN_FRACTION) % 1
                points.append(interval.first + fraction * (interval.last - interval.first))
        return points
