"""The floats at which a curve may differ from its function: near a tie, or between samples."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dispersion._conventions import make_read_only
from dispersion._kernels import table as tables
from dispersion._typing import Array, Interval

# `Piecewise.doubts` and pickles hold rows (first, last, code). Only this module reads the codes.
_UNCHECKED_CODE = math.nan
_FAILURE_CODE = -math.inf
_SAMPLED_ROW = (math.inf, math.inf, math.inf)


class UncertainInterval(NamedTuple):
    """The floats from `first` to `last`, on which a curve may be wrong."""

    first: float
    last: float
    #: A float in the interval where a direct evaluation gave the value, though rounding chose it.
    checked_point: float | None = None
    #: Whether the function failed here, so that the curve is undefined.
    is_failure: bool = False


def _encode_interval(interval: UncertainInterval) -> tuple[float, float, float]:
    """Return the row `(first, last, code)` that stores `interval`.

    `code` is -inf if the function failed there, else the float that was checked, or NaN for none.
    """
    if interval.is_failure:
        return interval.first, interval.last, _FAILURE_CODE
    code = _UNCHECKED_CODE if interval.checked_point is None else interval.checked_point
    return interval.first, interval.last, code


@dataclass(frozen=True, slots=True, eq=False)
class UncertainIntervals:
    """An immutable collection of `UncertainInterval`, and whether the curve was sampled.

    It is false if it is empty and the curve was not sampled.
    """

    rows: Array  # shape (count, 3), as `Piecewise.doubts` documents it

    @classmethod
    def from_intervals(
        cls, intervals: Iterable[UncertainInterval], is_sampled: bool = False
    ) -> UncertainIntervals:
        """Return the non-empty `intervals` as a collection, marked as sampled if `is_sampled`.

        A curve may differ from its function on them. `is_sampled` says that it was built from
        samples.
        """
        floats = array("d")
        for interval in intervals:
            if interval.first <= interval.last:
                floats.extend(_encode_interval(interval))
        if is_sampled:
            floats.extend(_SAMPLED_ROW)
        if not floats:
            return NO_UNCERTAINTY
        return cls(np.frombuffer(bytes(floats)).reshape(-1, 3))

    @classmethod
    def concatenate(cls, collections: Iterable[UncertainIntervals]) -> UncertainIntervals:
        """Return the union of `collections`. Rows that several curves share are copied once."""
        rows_by_id = {
            id(collection.rows): collection.rows
            for collection in collections
            if collection is not NO_UNCERTAINTY
        }
        if not rows_by_id:
            return NO_UNCERTAINTY
        return cls(make_read_only(np.concatenate(list(rows_by_id.values()))))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def firsts(self) -> Array:
        """The first float of each interval."""
        return self.rows[:, 0]

    @property
    def lasts(self) -> Array:
        """The last float of each interval."""
        return self.rows[:, 1]

    @property
    def is_sampled(self) -> bool:
        """Whether the curve, or any that it was made from, was sampled."""
        return bool(np.isinf(self.firsts).any())

    def select_overlapping(self, low: float, high: float) -> UncertainIntervals:
        """Return the intervals that contain a float from `low` to `high`."""
        if not self:
            return self
        return UncertainIntervals(self.rows[(self.firsts <= high) & (low <= self.lasts)])

    def select_failures(self) -> UncertainIntervals:
        """Return the intervals on which the curve is undefined."""
        if not self:
            return self
        return UncertainIntervals(self.rows[self.rows[:, 2] == _FAILURE_CODE])

    def select_wide_failures(self, domain: Interval) -> UncertainIntervals:
        """Return the undefined intervals that overlap `domain` and are wider than one float.

        A single float has probability 0 under any density, so learners can ignore it.
        """
        failures = self.select_failures().select_overlapping(*domain)
        if not failures:
            return failures
        return UncertainIntervals(failures.rows[failures.firsts < failures.lasts])

    def clear_failures(self) -> UncertainIntervals:
        """Return the same intervals, but with none marked as a failure of the function.

        The curve may still differ from its function on them. `Piecewise.filled` uses this.
        """
        return UncertainIntervals(np.where(self.rows == _FAILURE_CODE, _UNCHECKED_CODE, self.rows))

    def is_value_known(self, rho: float) -> bool:
        """Return whether the curve is known to equal its function at `rho`.

        It is if every interval that contains `rho` was checked by a direct evaluation at `rho`.
        """
        checked_points = self.select_overlapping(rho, rho).rows[:, 2]
        return bool((checked_points == rho).all())

    def contains_points(self, points: Array) -> Array:
        """Return a Boolean for each of `points`: whether some interval contains it."""
        started_counts = np.searchsorted(np.sort(self.firsts), points, "right")
        ended_counts = np.searchsorted(np.sort(self.lasts), points, "left")
        return started_counts > ended_counts

    def build_indicator(self, domain: Interval) -> tuple[Array, Array]:
        """Return the edges and Boolean values of the intervals' indicator function on `domain`."""
        low, high = domain
        edges = np.unique(np.concatenate([[low], self.firsts, np.nextafter(self.lasts, np.inf)]))
        edges = edges[(low <= edges) & (edges <= high)]
        return np.append(edges, high), self.contains_points(edges)

    def fill_table(self, table: Array, value: float) -> tuple[Array, Array]:
        """Return the curve in `table` with the constant `value` on the intervals.

        The result is its edges and coefficients, of shapes (piece_count + 1,) and (piece_count,
        degree + 1). Overlapping or adjacent intervals become one piece.
        """
        edges = tables.get_edges(table)
        coefficients = tables.get_coefficients(table)
        if not self:
            return edges, coefficients
        indicator_edges, _ = self.build_indicator(tables.get_domain(table))
        left_edges = np.union1d(edges[:-1], indicator_edges[:-1])
        original_indices = np.searchsorted(edges[:-1], left_edges, "right") - 1
        coefficients = coefficients[original_indices]
        is_inside = self.contains_points(left_edges)
        constant_one = np.eye(coefficients.shape[1])[0]
        coefficients[is_inside] = value * constant_one  # a NaN `value` fills every coefficient
        is_kept = np.append(True, ~(is_inside[1:] & is_inside[:-1]))
        return np.append(left_edges[is_kept], edges[-1]), coefficients[is_kept]

    def require_values(self, domain: Interval) -> None:
        """Raise `ValueError` if the curve is undefined on more than single floats of `domain`."""
        if failures := self.select_wide_failures(domain):
            raise ValueError(
                f"a curve has no value from {failures.firsts[0]:.6g} to {failures.lasts[0]:.6g}, "
                "where its function failed. Narrow the domain, or give failures a value with "
                "curves.filled(value)"
            )


NO_UNCERTAINTY = UncertainIntervals(make_read_only(np.empty((0, 3))))
