"""`Curves`: many curves on one domain, stored as one stacked table."""

# Without this, `inspect.signature` would fail on the types that are imported only for checking.
from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import make_read_only
from dispersion._kernels import evaluation, sums
from dispersion._kernels import table as tables
from dispersion._limits import MAX_CURVE_MAGNITUDE
from dispersion._typing import Array, Interval
from dispersion._validation import TraceError, validate_instances
from dispersion.piecewise import pickling
from dispersion.piecewise.curve import Piecewise, create_piece_frame, stack_curves, validate_points
from dispersion.piecewise.dispersion_measures import IntervalDispersion, SampledDispersion
from dispersion.piecewise.protocol import PiecewiseBatch, apply_solvers
from dispersion.piecewise.uncertain_intervals import NO_UNCERTAINTY, UncertainIntervals

if TYPE_CHECKING:
    import pandas as pd


class Curves(PiecewiseBatch):
    """An immutable sequence of curves on one domain, packed for compiled code.

    Whatever takes a list of curves takes this too, and then skips the packing.

    Parameters
    ----------
    curves : list of Piecewise
        A curve for each instance. All must have the same domain.

    Examples
    --------
    >>> import dispersion as dp
    >>> curves = dp.Curves([dp.Piecewise([0, 1, 2], [0, 1]), dp.Piecewise([0, 2], [3])])
    >>> curves(1.5), curves.total().values
    (array([1., 3.]), array([3., 4.]))
    """

    table: Array
    starts: Array  # curve i has the rows `starts[i]:starts[i + 1]`
    # All the curves if any has a solver or uncertain intervals, which `table` lacks; else empty.
    _source_curves: list[Piecewise]

    def __init__(self, curves: Iterable[Piecewise]) -> None:
        if isinstance(curves, Curves):
            self.__dict__ = curves.__dict__  # shared, so that `sweep_order` is computed only once
            return
        curves = validate_instances(curves)
        table = stack_curves(curves)
        self._set_table(table, _compute_starts(table))
        for curve in curves:
            if curve._solver or curve._intervals is not NO_UNCERTAINTY:
                self._source_curves = curves
                break

    @classmethod
    def from_table(cls, table: Array, interval_rows: Sequence[Array] = ()) -> Curves:
        """Return the curves in `table`, a stack of valid tables, which is not copied.

        `interval_rows` is empty, or holds each curve's `doubts`: the ranges on which it may be
        wrong. Pickles call this method by name.
        """
        curves = object.__new__(cls)
        curves._set_table(table, _compute_starts(table))
        curves._source_curves = [
            Piecewise.from_table(curves[index].table, pickling.decode_intervals(rows))
            for index, rows in enumerate(interval_rows)
        ]
        return curves

    def _set_table(self, table: Array, starts: Array) -> None:
        """Initialise the batch with a `table` in which curve i begins at row `starts[i]`."""
        self.table = make_read_only(table)
        self.starts = make_read_only(starts)
        self.sides = (self.domain,)
        self._source_curves = []

    @property
    def domain(self) -> Interval:
        """The interval (low, high) on which all the curves are defined."""
        return tables.get_domain(self.table)

    @property
    def degree(self) -> int:
        """The highest degree of any curve."""
        return tables.get_degree(self.table)

    def __call__(self, rho: ArrayLike) -> Array:
        """Return each curve's value at `rho`, which is one parameter or one for each curve."""
        points = validate_points(self.domain, rho)
        if points.shape not in ((), (len(self),)):
            raise ValueError(
                f"expected one parameter, or one for each of {len(self):,} curves, but got shape "
                f"{points.shape}. For every curve at every point, use curves.matrix(points)"
            )
        if points.ndim == 0:
            points = np.full(len(self), points)
        values = evaluation.evaluate_elementwise(self.table, self.starts, points)
        for index in self._failing_indices:
            values[index] = self[index](points[index])
        return values

    def matrix(self, points: ArrayLike) -> Array:
        """Return every curve's value at all `points`, with shape (curve_count, point_count)."""
        points = validate_points(self.domain, points).ravel()
        values = evaluation.evaluate_all_pairs(self.table, self.starts, points)
        for index in self._failing_indices:
            values[index] = self[index](points)
        return values

    @cached_property
    def _failing_indices(self) -> list[int]:
        """The indices of the curves that are undefined somewhere, because a function failed."""
        if not self._uncertain_intervals.select_failures():
            return []
        return [
            index
            for index, curve in enumerate(self._source_curves)
            if curve._uncertain_intervals.select_failures()
        ]

    def filled(self, value: float) -> Curves:
        """Return the same curves, with the finite `value` wherever a function failed."""
        if not self._failing_indices:
            return self
        return Curves(curve.filled(value) for curve in self)

    def to_frame(self) -> pd.DataFrame:
        """Return each curve's `Piecewise.to_frame`, with its index in the column `curve`."""
        return create_piece_frame(self, self.degree)

    @cached_property
    def _uncertain_intervals(self) -> UncertainIntervals:
        """The intervals in which any of the curves may be wrong or is undefined."""
        return UncertainIntervals.concatenate(curve._intervals for curve in self._source_curves)

    @property
    def doubts(self) -> Array:
        """The intervals on which some curve may differ from its function, a row each.

        A row is `(first, last, checked)`, as in `Piecewise.doubts`. It does not say which curve.
        """
        return self._uncertain_intervals.rows

    @cached_property
    def sweep_order(self) -> Array:
        """The indices of the rows of `table` at which one piece follows another, sorted by edge."""
        return sums.compute_sweep_order(self.table)

    def total(self, offset: float = 0.0, weights: ArrayLike | None = None) -> Piecewise:
        """Return the sum of the curves. Each coefficient is summed exactly and rounded once.

        Parameters
        ----------
        offset : float, default=0.0
            A number that is added before the rounding.
        weights : array-like, optional
            A factor for each curve, by which it is multiplied before the summation.
        """
        table = self.table
        evaluation.require_precise(table)
        if weights is not None:
            if np.shape(weights) != (len(self),):
                raise ValueError(f"expected {len(self)} weights, got shape {np.shape(weights)}")
            row_weights = np.repeat(weights, np.diff(self.starts))
            table = tables.scale(table, np.multiply, row_weights)
        total_table = sums.sum_curves(table, self.sweep_order, float(offset))
        return Piecewise.from_table(total_table, self._uncertain_intervals)

    def mean(self, weights: ArrayLike | None = None) -> Piecewise:
        """Return the mean curve. `weights` has one entry for each curve, and need not sum to 1."""
        total = self.total(weights=weights)
        total_weight = len(self) if weights is None else np.sum(np.asarray(weights))
        return total / total_weight

    # The rest of the `PiecewiseBatch` protocol.

    @property
    def exact(self) -> bool:  # type: ignore[override]
        """False if any curve was sampled."""
        return not self._uncertain_intervals.is_sampled

    @property
    def supports_kernels(self) -> bool:  # type: ignore[override]
        """Whether every curve is defined everywhere, so that compiled code can read `table`."""
        return not self._failing_indices

    def require_values(self) -> None:
        """Raise `ValueError` if a curve is undefined on an interval wider than one float."""
        self._uncertain_intervals.require_values(self.domain)

    def evaluate_with_solver(self, points: ArrayLike) -> Array:
        """Return each curve's value at `points`, which is one parameter or one for each curve.

        A curve from `envelope` runs the user's solver instead, which may break a tie differently.
        """
        return apply_solvers(self._source_curves, np.full(len(self), points), self(points))

    def evaluate_baseline(self, parameter: ArrayLike) -> Array:
        """Return each curve's value at `parameter`, which `Tuning.gain_over` compares against.

        A curve from `envelope` runs the user's solver. Raise `TraceError` if any other curve may be
        wrong at `parameter`, because that is near a tie or between samples.
        """
        values = self.evaluate_with_solver(parameter)
        unresolved_intervals = UncertainIntervals.concatenate(
            curve._uncertain_intervals for curve in self._source_curves if not curve._solver
        )
        for rho in np.unique(parameter).tolist():
            if not unresolved_intervals.is_value_known(rho):
                raise TraceError(
                    f"the baseline {rho!r} is within rounding of a tie, or between samples, and "
                    "this result has only curves. Choose a round number or a sample, give tune() "
                    "the functions, or pass direct evaluations to gain_over_values()"
                )
        return values

    def compute_lower_bounds(self, box: Array, sign: float) -> Array:
        """Return the minimum of `sign` times each curve on `box`, which is `[[low, high]]`."""
        low, high = box[0]
        return evaluation.compute_minima_within(self.table, self.starts, low, high, sign)

    def compute_lipschitz_constant(self) -> float:
        """Return the largest absolute slope of any curve between its jumps."""
        return float(evaluation.compute_max_slope(self.table))

    def measure_dispersion(self, assume_exact: bool = False) -> IntervalDispersion:
        """Return the jumps, as an object whose `k(w)` counts the curves that jump in a ball.

        For sampled curves it gives lower and upper bounds, unless `assume_exact` is true.
        """
        if self.exact or assume_exact:
            return IntervalDispersion(self)
        return SampledDispersion(self)

    def maximize_weighted_sum(self, weights: Array, offset: float) -> float:
        """Return the maximum over the domain of `offset` plus the weighted sum of the curves."""
        return self.total(offset, weights).maximum().value

    def best(self, sign: float = 1.0, weights: Array | None = None) -> tuple[float, Interval]:
        """Return where `sign` times the weighted sum is largest, outside the curves' `doubts`.

        Parameters
        ----------
        sign : float, default=1.0
            1 to maximise, -1 to minimise.
        weights : ndarray, optional
            A weight for each curve. By default all are 1.

        Returns
        -------
        tuple
            The best parameter, and the interval around it on which the sum is the same.
        """
        find_extremum = Piecewise.maximum if sign > 0 else Piecewise.minimum
        total = self.total(weights=weights)
        extremum = find_extremum(total)
        if math.isnan(extremum.value):
            raise ValueError("at each parameter, some instance fails")
        if self._may_hide_better_sum(total, extremum.value, extremum.interval):
            # Sums that round to one float are distinguished by summing relative to the extremum.
            del total  # frees its memory before the second sum
            total = self.total(-extremum.value, weights)
            extremum = find_extremum(total)
        parameter, value, interval = extremum
        if self._uncertain_intervals.select_overlapping(parameter, parameter):
            return _find_certain_maximum(sign * total, interval, sign * value)
        return parameter, interval

    def _may_hide_better_sum(self, total: Piecewise, value: float, interval: Interval) -> bool:
        """Return whether different exact sums may have been rounded to the extremum of `total`.

        That extremum is `value`, on `interval`. The result is false if only one constant piece has
        that value, and no curve of the batch has an edge inside it.
        """
        if total.degree > 0 or np.count_nonzero(total.values == value) != 1:
            return True
        left, right = interval
        edges = tables.get_edges(self.table)
        return bool(((left < edges) & (edges < right)).any())

    def __len__(self) -> int:
        return len(self.starts) - 1

    @overload
    def __getitem__(self, index: int) -> Piecewise: ...
    @overload
    def __getitem__(self, index: slice) -> Curves: ...
    def __getitem__(self, index: int | slice) -> Piecewise | Curves:
        """Return one curve, or for a slice a batch. A contiguous slice shares this one's table."""
        selection = range(len(self))[index]
        if isinstance(selection, int):
            if self._source_curves:
                return self._source_curves[selection]
            rows = slice(self.starts[selection], self.starts[selection + 1])
            return Piecewise.from_table(self.table[rows])
        if selection.step != 1 or len(selection) == 0:
            return Curves([self[i] for i in selection])
        starts = self.starts[selection.start : selection.stop + 1]
        subset = object.__new__(Curves)
        subset._set_table(self.table[starts[0] : starts[-1]], starts - starts[0])
        subset._source_curves = self._source_curves[selection.start : selection.stop]
        return subset

    def __add__(self, other: Iterable[Piecewise]) -> Curves:
        """Return these curves followed by those of `other`, as with lists."""
        other = Curves(other)
        if self._source_curves or other._source_curves:
            return Curves([*self, *other])
        # Joining the tables avoids creating a `Piecewise` for each curve.
        parts = [tables.trim_stack_degree(self.table), tables.trim_stack_degree(other.table)]
        return Curves.from_table(tables.stack(parts))

    def __reduce__(self) -> tuple[object, ...]:
        return Curves.from_table, pickling.get_curves_arguments(self)

    def __repr__(self) -> str:
        low, high = self.domain
        piece_count = len(self.table) - len(self)
        return f"<Curves on [{low:g}, {high:g}]: {len(self):,} curves, {piece_count:,} pieces>"


def _compute_starts(table: Array) -> Array:
    """Return the first row of each curve in the stack `table`, followed by its row count.

    Raise `ValueError` if the curves do not all have the same domain.
    """
    starts, mismatch_index = tables.index_curves(table)
    if mismatch_index > 0:
        expected = tables.get_domain(table[: starts[1]])
        actual = tables.get_domain(table[starts[mismatch_index] : starts[mismatch_index + 1]])
        raise ValueError(
            f"curves must share a domain, but curve 0 is on {list(expected)} "
            f"and curve {mismatch_index} on {list(actual)}"
        )
    return starts


def _find_certain_maximum(
    total: Piecewise, interval: Interval, maximum: float
) -> tuple[float, Interval]:
    """Return the best parameter at which `total` is reliable, and the interval with its value.

    `total` takes its `maximum` on `interval`, whose middle is uncertain: near a tie or between
    samples. The result is a certain point near that middle if there is one, and else a point of the
    best piece that has one. Raise `TraceError` if no point is certain.
    """
    uncertainty = Piecewise(*total._uncertain_intervals.build_indicator(total.domain))
    best_certain = (total - uncertainty * (MAX_CURVE_MAGNITUDE / 2)).maximum()
    if uncertainty(best_certain.parameter):
        raise TraceError(
            "there is no parameter at which all the curves are known: they were sampled at "
            "different points, or depend on rounding all over their domain"
        )
    if total.degree > 0:
        return best_certain.parameter, best_certain.interval

    left, right = interval
    candidates = _find_certain_midpoints(uncertainty, left, right)
    if total(best_certain.parameter) != maximum or len(candidates) == 0:
        left, right, _ = total.piece(best_certain.parameter)
        candidates = _find_certain_midpoints(uncertainty, left, right)
    middle = (left + right) / 2
    if middle < right and not uncertainty(middle):
        return middle, (left, right)
    nearest = min(candidates, key=lambda x: abs(x - middle), default=best_certain.parameter)
    return float(nearest), (left, right)


def _find_certain_midpoints(uncertainty: Piecewise, left: float, right: float) -> Array:
    """Return the middle of each part of [`left`, `right`) on which the step `uncertainty` is 0.

    `uncertainty` is 1 where a curve may differ from its function, near a tie or between samples.
    """
    starts = uncertainty.edges[:-1].clip(min=left)
    stops = uncertainty.edges[1:].clip(max=right)
    middles = (starts + stops) / 2
    middles = np.where(middles < stops, middles, starts)  # a part may be a single float
    certain_middles: Array = middles[(starts < stops) & (uncertainty.values == 0)]
    return certain_middles
