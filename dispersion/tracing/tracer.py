"""Exact curves of ordinary Python functions, from one traced run for each execution path."""

import heapq
import math
import sys
import sysconfig
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from dispersion._typing import Algorithm
from dispersion._validation import TraceError, validate_count, validate_interval, validate_result
from dispersion.piecewise import Piece, Piecewise
from dispersion.piecewise.curve import validate_points
from dispersion.tracing.arrays import apply_array_operator
from dispersion.tracing.context import FALLBACK_HINT, TraceContext
from dispersion.tracing.numbers import Affine, Ratio, Traced
from dispersion.tracing.operators import COMMON_CONSTANT_TYPES, enable_memoization
from dispersion.tracing.polynomials import Polynomial
from dispersion.tracing.ties import INTERIOR_FRACTION, PathInterval, Tie
from dispersion.tracing.verification import CurveVerifier, check_traced_value

type _SourceLocation = tuple[CodeType, int]  # a function's code and a line number

_MAX_RUN_LIMIT = 10**12  # the largest valid `max_runs`, far more than could finish
_CACHE_CAPACITY = 100_000  # memoised results, which bounds their memory
_MAX_CAUSE_LENGTH = 300  # characters of another exception's message that an error quotes
_MIN_INTERVAL_WIDTH = 1e-300  # prevents a division by zero
# Recording exceptions is slow, so it is done in run 0, and then in runs 16, 32, 64 and so on.
_SECOND_MONITORED_RUN = 16
# After n runs, the estimated number of runs must exceed `max_runs` by the factor 1 + 24 / n to be
# an error. The value is empirical.
_ESTIMATE_WARMUP_RUNS = 24
# Libraries catch exceptions to test the types of their arguments, and then continue correctly.
_LIBRARY_DIRECTORIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)


class _Gap(NamedTuple):
    """The floats from `left` to `right`, which no run has covered yet."""

    negative_width: float  # so that a min-heap yields the widest gap
    left: float
    right: float
    parent_width: float  # of the path interval whose run left this gap
    grandparent_width: float  # of the path interval whose run left the parent's gap


class _Tracer:
    """Makes traced runs of `algorithm` on [low, high], and memoises `cache_capacity` results."""

    def __init__(self, algorithm: Algorithm, low: float, high: float, cache_capacity: int) -> None:
        self.algorithm = algorithm
        self.context = TraceContext(low, high, cache_capacity)
        self.context.array_operator = apply_array_operator
        # The variable of each run shares this number's cache.
        self._cache_owner = Affine(self.context, 0.0, 1.0, 0.0, 0.0)
        if cache_capacity:
            enable_memoization(self._cache_owner)

    def trace_run(self, left: float, rho: float, right: float) -> Polynomial | None:
        """Call the user's function on a traced `rho`, which records the comparisons made with it.

        Returns the result's constant, linear and quadratic coefficients in rho, or None if the
        function fails on a tie, as at a pole. `self.context` then holds the nearest ties (points
        where a comparison changes) that reach [left, right].
        """
        context = self.context
        was_vectorized = context.array_operator is not None
        context.start_run(left, rho, right)
        variable = Affine(context, 0.0, 1.0, 0.0, 0.0)  # a new object, as a new float would be
        variable.cache = self._cache_owner.cache
        variable.cache_key = self._cache_owner.cache_key
        try:
            terms = _convert_result(self.algorithm(variable), context.rho)
            if context.failure:
                raise context.failure
        except Exception as error:
            context.end_run()
            if was_vectorized and context.array_operator is None:
                return self.trace_run(left, rho, right)  # now with arrays of traced scalars
            if context.tie_at_rho:
                return None
            if context.failure:
                raise context.failure from None
            if isinstance(error, TraceError):
                raise error from None
            # If a direct evaluation fails too, the function's own exception propagates.
            validate_result(self.algorithm(rho), rho)
            raise _create_float_required_error(error) from error
        context.end_run()
        return terms

    def trace_monitored_run(self, left: float, rho: float, right: float) -> Polynomial | None:
        """Run the user's function on a traced `rho` in [`left`, `right`], and watch its exceptions.

        Returns the function's result as a polynomial in rho, or None if `rho` is on a tie at which
        the function fails. Raises `TraceError` if it catches an exception that a float would not
        cause.
        """
        terms, traced_errors = _record_exceptions(self.trace_run, left, rho, right)
        if not traced_errors or self.context.tie_at_rho:
            return terms
        _, direct_errors = _record_exceptions(self.algorithm, rho)
        # The traced run is repeated, because the first call may have initialised something.
        terms, traced_errors = _record_exceptions(self.trace_run, left, rho, right)
        locations = traced_errors.keys() - direct_errors.keys()
        if locations:
            code, line_number = next(iter(locations))
            detail = f", caught in {code.co_name}, line {line_number}"
            raise _create_float_required_error(traced_errors[code, line_number], detail)
        return terms

    def cover_domain(self, max_runs: int) -> list[PathInterval | Tie]:
        """Trace the whole domain, and return its intervals of one execution path and ties, sorted.

        The widest gap is traced first, so that the early runs give a fair estimate of the total.
        Raises `TraceError` once that estimate exceeds `max_runs`.
        """
        context = self.context
        length = context.high - context.low
        gaps = [_Gap(-length, context.low, context.high, length, length)]
        segments: list[PathInterval | Tie] = []
        run_count = 0
        while gaps:
            is_zero_or_power_of_two = run_count & (run_count - 1) == 0
            if is_zero_or_power_of_two or run_count >= max_runs:
                _check_run_limit(run_count, gaps, max_runs)
            gap = heapq.heappop(gaps)
            rho = gap.left + INTERIOR_FRACTION * (gap.right - gap.left)
            if is_zero_or_power_of_two and run_count % _SECOND_MONITORED_RUN == 0:
                terms = self.trace_monitored_run(gap.left, rho, gap.right)
            else:
                terms = self.trace_run(gap.left, rho, gap.right)
            self._split_gap(gap, terms, gaps, segments)
            run_count += 1
        return sorted(segments, key=attrgetter("first"))

    def _split_gap(
        self,
        gap: _Gap,
        terms: Polynomial | None,
        gaps: list[_Gap],
        segments: list[PathInterval | Tie],
    ) -> None:
        """Append to `segments` the part of the untraced interval `gap` that the last run covered.

        That is the interval on which the run's comparisons hold, with the result polynomial
        `terms`, and the ties at its ends. The rest of `gap` is pushed onto the heap `gaps`.
        """
        context = self.context
        _, left, right, parent_width, _ = gap
        if context.tie_at_rho:
            tie_below = context.tie_at_rho
            tie_above = context.tie_at_rho
            width = parent_width
        else:
            tie_below = context.tie_below
            tie_above = context.tie_above
            width = min(tie_above.first, right) - max(tie_below.last, left)

        # On each side, either a gap remains beyond the tie, or the tie is clipped to this gap.
        if tie_above.last < right:
            start = math.nextafter(tie_above.last, math.inf)
            heapq.heappush(gaps, _Gap(start - right, start, right, width, parent_width))
        elif tie_above.first <= right:
            tie_above.last = right
        if tie_below.first > left:
            end = math.nextafter(tie_below.first, -math.inf)
            heapq.heappush(gaps, _Gap(left - end, left, end, width, parent_width))
        elif tie_below.last >= left:
            tie_below.first = left

        if context.tie_at_rho or terms is None:
            segments.append(tie_below)
            return
        if tie_below.last >= left:
            segments.append(tie_below)
            left = math.nextafter(tie_below.last, math.inf)
        if tie_above.first <= right:
            segments.append(tie_above)
            right = math.nextafter(tie_above.first, -math.inf)
        segments.append(PathInterval(left, right, terms, context.is_rounding_sensitive))

    def compute_curve(self, max_runs: int) -> Piecewise:
        """Trace the whole domain in at most `max_runs` runs, and return the verified curve."""
        segments = self.cover_domain(max_runs)
        with np.errstate(all="ignore"):  # a tie may be a pole
            verifier = CurveVerifier(
                self.algorithm, self.context, segments, lambda rho: self.trace_run(rho, rho, rho)
            )
            return verifier.build_verified_curve()


def _convert_result(result: Any, rho: float) -> Polynomial:
    """Return the constant, linear and quadratic coefficients of the `result` of a run at `rho`.

    Raises `TraceError` for another function of rho, and `ValueError` for an invalid constant.
    """
    if type(result) in COMMON_CONSTANT_TYPES:
        return validate_result(result, rho), 0.0, 0.0
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.item()
    if isinstance(result, Affine):
        return result.intercept, result.slope, 0.0
    if isinstance(result, Ratio):
        numerator = result.numerator_terms
        denominator = result.denominator_terms
        if len(numerator) == 3 and len(denominator) == 1:
            return tuple(term / denominator[0] for term in numerator)
    if isinstance(result, Traced):
        raise TraceError(
            f"cannot trace a result that is not constant, linear or quadratic. {FALLBACK_HINT}"
        )
    return validate_result(result, rho), 0.0, 0.0


def _check_run_limit(run_count: int, gaps: list[_Gap], max_runs: int) -> None:
    """Raise `TraceError` if `run_count` runs, and those that `gaps` still need, exceed `max_runs`.

    The estimate for the gaps tends to be low, and its margin shrinks as `run_count` grows. `gaps`
    are the intervals of the domain that no traced run has covered yet.
    """
    runs_per_gap = (
        (gap.right - gap.left) / max(gap.parent_width, gap.grandparent_width, _MIN_INTERVAL_WIDTH)
        for gap in gaps
    )
    estimate = run_count + sum(max(1.0, runs) for runs in runs_per_gap)
    is_estimate_too_high = estimate * run_count > max_runs * (run_count + _ESTIMATE_WARMUP_RUNS)
    if run_count >= max_runs or is_estimate_too_high:
        raise TraceError(
            f"after {run_count:,} runs, this curve is estimated to need {estimate:,.0f} or more, "
            f"and max_runs is {max_runs:,}. Call tune(functions, domain) without exact=True, or "
            "approximate_curve(). For an exact solver, call envelope(). Or narrow the domain, or "
            "raise max_runs"
        )


def _create_float_required_error(error: BaseException, detail: str = "") -> TraceError:
    """Return a `TraceError` that quotes `error` and `detail`, for code that needs a real float."""
    cause = f"{type(error).__name__}: {str(error).strip()[:_MAX_CAUSE_LENGTH]}{detail}"
    return TraceError(f"cannot trace a call that needs a real float ({cause}). {FALLBACK_HINT}")


def _record_exceptions[Result](
    function: Callable[..., Result], *arguments: float
) -> tuple[Result, dict[_SourceLocation, Exception]]:
    """Return `function(*arguments)`, and the exceptions that were caught in it, by source location.

    It records only `TypeError`, `ValueError` and `AttributeError`, outside installed packages.
    """
    errors: dict[_SourceLocation, Exception] = {}

    def handle_event(frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        """Record an exception event. As a `sys.settrace` hook, return None to skip a frame."""
        if event == "call":
            frame.f_trace_lines = False
            if frame.f_code.co_filename.startswith(_LIBRARY_DIRECTORIES):
                return None
        elif event == "exception":
            error_type, error, _ = argument
            if issubclass(error_type, TypeError | ValueError | AttributeError):
                errors[frame.f_code, frame.f_lineno] = error
        return handle_event

    previous_hook = sys.gettrace()
    sys.settrace(handle_event)
    try:
        return function(*arguments), errors
    finally:
        sys.settrace(previous_hook)


def trace(algorithm: Algorithm, domain: Sequence[float], *, max_runs: int = 100_000) -> Piecewise:
    """Return the exact curve of an unmodified Python function of rho.

    The function may compare, sort and branch on scores that are affine in rho, ratios of those, or
    products of powers such as `value / size**rho` or `c * np.exp(a / rho)`, also in numpy arrays.
    Its result must be constant, linear or quadratic between jumps. Anything else raises
    `TraceError`. Every piece is checked against direct evaluations, which pass ordinary floats.

    Where scores tie at an end of the domain or at a round number, a direct evaluation gives the
    value, which may be a piece of one float. The other floats within rounding error of a tie are
    the curve's `doubts`: `tune` never picks one, and `gain_over` rejects one as its baseline.

    Parameters
    ----------
    algorithm : callable
        A deterministic function of rho that returns a number.
    domain : (float, float)
        The interval `(low, high)` of rho.
    max_runs : int, default=100000
        The limit on traced runs, of which each execution path needs one. `TraceError` is raised as
        soon as the estimated total exceeds it.

    Returns
    -------
    Piecewise
        The function's value at every rho in the domain.

    Examples
    --------
    >>> import dispersion as dp
    >>> curve = dp.trace(lambda rho: max((2 / 4**rho, 10), (1, 20))[1], (0, 3))
    >>> curve.edges, curve(0.5)
    (array([0. , 0.5, 3. ]), 20.0)
    """
    low, high = validate_interval(domain)
    max_runs = validate_count("max_runs", max_runs, _MAX_RUN_LIMIT)
    return _Tracer(algorithm, low, high, _CACHE_CAPACITY).compute_curve(max_runs)


def trace_piece(algorithm: Algorithm, rho: float, domain: Sequence[float]) -> Piece:
    """Return the value of `algorithm` at `rho`, and an interval of `domain` on which it holds.

    The result is a `Piece`, which is the feedback that `SemiBandit` needs. It takes one traced run,
    and a direct evaluation that checks the value. The interval's ends are exact up to rounding. On
    a tie, the interval is the one float `rho`. A result that is not constant around `rho` raises
    `TraceError`.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.trace_piece(lambda rho: 5 if rho < 2 else 7, 0.3, (0, 3))
    Piece(left=0.0, right=2.0, value=5.0)
    """
    low, high = validate_interval(domain)
    if type(rho) is not float or not low <= rho <= high:
        rho = float(validate_points((low, high), rho))
    tracer = _Tracer(algorithm, low, high, cache_capacity=0)
    terms = tracer.trace_run(low, rho, high)
    context = tracer.context
    if context.tie_at_rho or terms is None:
        return Piece(rho, math.nextafter(rho, high), validate_result(algorithm(rho), rho))
    if any(terms[1:]):
        raise TraceError(f"the result varies with rho around {rho}, so no interval has one value")
    check_traced_value(algorithm, terms, rho, context.is_rounding_sensitive)
    return Piece(max(low, context.tie_below.point), min(high, context.tie_above.point), terms[0])
