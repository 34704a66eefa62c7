"""Builds a curve from intervals and the ties between them. Both `trace` and `envelope` use it.

At an end of the domain, or at a round number on a tie, a direct evaluation gives the curve's value.
`tune` may pick that float unless rounding chose the value. The rest of a tie is uncertain.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from dispersion._typing import Interval
from dispersion.piecewise import Piecewise
from dispersion.piecewise.uncertain_intervals import UncertainInterval, UncertainIntervals
from dispersion.tracing.polynomials import Polynomial, sum_term_magnitudes

# Where to sample an interval: near its middle, but irrational, so that no tie is likely there.
INTERIOR_FRACTION = math.sqrt(0.23)
GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2  # its multiples modulo 1 are evenly spread
# A round number has at most 8 significant digits, or is a fraction with a denominator up to 16.
_MAX_ROUND_DIGITS = 8
_COMMON_DENOMINATOR = 720_720  # the least common multiple of 1, ..., 16
# A traced value may differ from a direct evaluation in its last bits, because sums are in another
# order and constants cancel. docs/tracing.md promises 12 digits.
_RELATIVE_TOLERANCE = 1e-12
_ABSOLUTE_TOLERANCE = 1e-300  # for results near underflow


@dataclass(slots=True)
class Tie:
    """Two scores cross at `point`, and rounding may decide their order from `first` to `last`."""

    first: float
    point: float
    last: float
    #: Whether nothing was rounded, so that the tie is the single float `point`.
    is_exact: bool


@dataclass(slots=True)
class PathInterval:
    """The floats from `first` to `last`, on which the function takes one execution path."""

    first: float
    last: float
    #: The constant, linear and quadratic coefficients of the function's result.
    terms: Polynomial
    #: Whether the path compares scores that stay within rounding error of each other.
    is_rounding_sensitive: bool


def matches_polynomial(terms: Polynomial | None, rho: float, value: float) -> bool:
    """Return whether the quadratic with coefficients `terms` equals `value` at `rho`, to 12 digits.

    The result is False if `terms` is None.
    """
    if terms is None:
        return False
    error = abs(value - (terms[0] + rho * (terms[1] + rho * terms[2])))
    if not error:
        return True
    return error <= _RELATIVE_TOLERANCE * sum_term_magnitudes(terms, rho) + _ABSOLUTE_TOLERANCE


def find_round_number(first: float, last: float) -> float | None:
    """Return a short decimal or else a simple fraction in [first, last], or None if there is none.

    These are the values of rho that a user might choose as a baseline.
    """
    if first <= 0.0 <= last:
        return 0.0
    middle = (first + last) / 2
    if first <= float(f"{middle:.{_MAX_ROUND_DIGITS - 1}e}") <= last:
        decimals = (float(f"{middle:.{precision}e}") for precision in range(_MAX_ROUND_DIGITS))
        return next(decimal for decimal in decimals if first <= decimal <= last)
    fraction = round(middle * _COMMON_DENOMINATOR) / _COMMON_DENOMINATOR
    return fraction if first <= fraction <= last else None


class CurveBuilder:
    """The pieces and uncertain intervals of a curve, from `segments` that cover `domain` in order.

    `evaluate(rho)` returns a direct evaluation, or NaN on failure. `follows_tie_rule(rho, value)`
    returns whether `value` comes from the function's own tie-breaking rule, and not from rounding.
    """

    def __init__(
        self,
        domain: Interval,
        segments: list[PathInterval | Tie],
        evaluate: Callable[[float], float],
        follows_tie_rule: Callable[[float, float], bool],
    ) -> None:
        self._low, self._high = domain
        self._evaluate = evaluate
        self._follows_tie_rule = follows_tie_rule
        self.left_edges: list[float] = []
        #: The three coefficients of the piece that starts at each of `left_edges`.
        self.piece_terms: list[Polynomial] = []
        self.uncertain_intervals: list[UncertainInterval] = []
        #: The first and last float of each group of adjacent ties at which the value changes.
        self.jumps: list[Interval] = []
        self._add_segments(segments)

    def build_curve(self, is_exact: bool = True) -> Piecewise:
        """Return the curve with its uncertain intervals, marked as sampled unless `is_exact`."""
        intervals = UncertainIntervals.from_intervals(
            self.uncertain_intervals, is_sampled=not is_exact
        )
        curve = Piecewise([*self.left_edges, self._high], self.piece_terms)
        return Piecewise.from_table(curve.table, intervals)

    def _start_piece(self, edge: float, terms: Polynomial | None) -> None:
        """Give the curve the coefficients `terms` from `edge` on. Do nothing if `terms` is None.

        The new piece replaces one that starts at `edge`, and merges with an equal predecessor.
        """
        if terms is None or edge > self._high:
            return
        if self.left_edges and self.left_edges[-1] == edge:
            self.left_edges.pop()
            self.piece_terms.pop()
        if not self.piece_terms or self.piece_terms[-1] != terms:
            self.left_edges.append(edge if self.piece_terms else self._low)
            self.piece_terms.append(terms)

    def _add_segments(self, segments: list[PathInterval | Tie]) -> None:
        """Write the curve's pieces from `segments`, which cover the domain from left to right.

        Each is an interval with one polynomial, or a tie, where a comparison changes its result. At
        each end of the domain, the function is evaluated directly.
        """
        pending_ties: list[Tie] = []
        if isinstance(segments[0], PathInterval):
            pending_ties.append(Tie(self._low, self._low, self._low, is_exact=True))
            segments[0].first = math.nextafter(self._low, self._high)
        for segment in segments:
            if isinstance(segment, Tie):
                pending_ties.append(segment)
                continue
            if pending_ties:
                self._add_ties(pending_ties, segment.terms)
                pending_ties = []
            if not self.piece_terms or self.piece_terms[-1] != segment.terms:
                self._start_piece(segment.first, segment.terms)
        if not pending_ties:
            pending_ties.append(Tie(self._high, self._high, self._high, is_exact=True))
        self._add_ties(pending_ties, None)

    def _add_ties(self, ties: list[Tie], next_terms: Polynomial | None) -> None:
        """Extend the curve across the adjacent `ties`, and record a jump if its value changes.

        `next_terms` are the coefficients after the ties, or None at the end of the domain. A tie is
        a range of floats in which a comparison changes its result.
        """
        first = ties[0].first
        last = ties[-1].last
        piece_count = max(len(self.piece_terms), 1)
        inexact_points = [tie.point for tie in ties if not tie.is_exact]
        if inexact_points:
            self._add_inexact_tie(first, inexact_points[0], last, next_terms)
        else:
            for tie in ties:
                value = self._add_evaluated_point(tie.point, next_terms)
                if math.isnan(value):
                    failure = UncertainInterval(tie.point, tie.point, is_failure=True)
                    self.uncertain_intervals.append(failure)
        if len(self.piece_terms) != piece_count:
            self.jumps.append((first, last))

    def _add_inexact_tie(
        self, first: float, crossing: float, last: float, next_terms: Polynomial | None
    ) -> None:
        """Extend the curve across [first, last], where rounding decides a comparison, as uncertain.

        The curve's coefficients change to `next_terms` (None at the domain's end) at an end of the
        domain or a round number in that range, which is evaluated directly. If there is neither,
        they change at `crossing`, where the compared numbers are equal.
        """
        rho: float | None
        if first == self._low:
            rho = self._low
        elif last == self._high:
            rho = self._high
        else:
            rho = find_round_number(first, last)
        intervals = self.uncertain_intervals
        if rho is None:
            if next_terms != self.piece_terms[-1]:
                self._start_piece(min(max(crossing, first), last), next_terms)
            intervals.append(UncertainInterval(first, last))
            return
        piece_count = max(len(self.piece_terms), 1)
        value = self._add_evaluated_point(rho, next_terms)
        if math.isnan(value):
            intervals.append(UncertainInterval(first, last))
            intervals.append(UncertainInterval(rho, rho, is_failure=True))
        elif len(self.piece_terms) == piece_count or self._follows_tie_rule(rho, value):
            # Rounding did not choose the value at rho, so `tune` may pick that float.
            intervals.append(UncertainInterval(first, math.nextafter(rho, -math.inf)))
            intervals.append(UncertainInterval(math.nextafter(rho, math.inf), last))
        else:
            intervals.append(UncertainInterval(first, last, checked_point=rho))

    def _add_evaluated_point(self, rho: float, next_terms: Polynomial | None) -> float:
        """Give the curve the function's value at `rho`, and the coefficients `next_terms` after it.

        This makes the curve right at a breakpoint, where the value may belong to either piece or to
        neither. With `next_terms=None`, no new piece starts after `rho`. Returns the directly
        evaluated value, which is NaN if the function fails.
        """
        value = self._evaluate(rho)
        if math.isnan(value) or matches_polynomial(next_terms, rho, value):
            self._start_piece(rho, next_terms)
            return value
        previous_index = bisect_left(self.left_edges, rho) - 1
        previous_terms = self.piece_terms[previous_index] if previous_index >= 0 else None
        if matches_polynomial(previous_terms, rho, value):
            self._start_piece(rho, previous_terms)
        else:
            self._start_piece(rho, (value, 0.0, 0.0))
        self._start_piece(math.nextafter(rho, math.inf), next_terms)
        return value
