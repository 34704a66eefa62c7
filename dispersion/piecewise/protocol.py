"""What each caller may ask of a batch, which is one utility for each instance or round.

`play` needs a `PlayableBatch`, and `tune` a `TunableBatch`. A `PiecewiseBatch` knows its utilities
everywhere, so it is both, and `measure` can count its jumps.
"""

# Without this, `inspect.signature` would fail on the types that are imported only for checking.
from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels.evaluation import find_first_outside
from dispersion._limits import MAX_CURVE_MAGNITUDE
from dispersion._plotting import get_axes
from dispersion._typing import Array, Interval
from dispersion._validation import convert_array
from dispersion.piecewise.dispersion_measures import Bracket, Dispersion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dispersion.piecewise.cells import Cells
    from dispersion.piecewise.curve import Piecewise

_MANTISSA_BITS = 52  # after this many halvings of a side, a cell is a single float
_FLOAT_BITS = 64
_MAX_EXPONENT = 1000  # of a count of cells, so that it does not overflow
_MAX_BLOCK_VALUES = 1_000_000  # about 8 MB for a block of an evaluation matrix
_HEAT_MAP_RESOLUTION = 120  # pixels along each side; the value is empirical


class Batch(Sequence[Any]):
    """One utility for each instance or round, all on one domain."""

    sides: tuple[Interval, ...] = ()  # each parameter's (low, high); empty if they are unknown

    @abstractmethod
    def __getitem__(self, index: int | slice) -> Any:
        """Return one utility, or for a slice a batch."""

    def __call__(self, points: ArrayLike) -> Array:
        """Return each utility's value at `points`: one point for all, or a row for each utility."""
        points = np.broadcast_to(np.asarray(points, float), (len(self), len(self.sides)))
        return np.array([utility(point) for utility, point in zip(self, points, strict=True)])

    @abstractmethod
    def require_within(self, low: float, high: float) -> None:
        """Raise `ValueError` if a utility is known to leave the range from `low` to `high`."""


class PlayableBatch(Batch):
    """A batch that can be evaluated at any points that a learner chooses."""

    supports_kernels = False  # whether compiled code can play it, with no value missing

    def matrix(self, points: Array) -> Array:
        """Return every utility's value at all `points`, with shape (utility_count, point_count)."""
        return np.array([evaluate_utility(utility, points) for utility in self])

    def iter_matrix_blocks(self, points: Array) -> Iterator[Array]:
        """Yield `matrix(points)` in blocks of rows. A missing value raises `ValueError`."""
        block_size = 1 + _MAX_BLOCK_VALUES // len(points)
        for start in range(0, len(self), block_size):
            values = self[start : start + block_size].matrix(points)
            _require_finite_values(values, points)
            yield values

    def require_values(self) -> None:
        """Raise `ValueError` if a utility is known to be undefined on a part of the domain."""

    def get_comparators(self, net: Array | None, sign: float) -> Array | None:
        """Return the points against which regret is measured, or None for the whole domain.

        `net` holds the learner's points, if it has any. `sign` is 1 for utilities, -1 for costs.
        """
        return None


class TunableBatch(Batch):
    """A batch whose weighted sums can be maximised. `sign` is 1 for utilities and -1 for costs."""

    exact = True  # false if any utility was sampled
    rademacher_draw_count = 100  # how many maximisations `guarantee` can afford by default

    @abstractmethod
    def best(self, sign: float = 1.0, weights: Array | None = None) -> tuple[Any, Any]:
        """Return where `sign` times the weighted sum is largest, and the region with that sum."""

    @abstractmethod
    def mean(self, weights: Array | None = None) -> Any:
        """Return the weighted mean of the utilities as a function or a table of the parameter."""

    @abstractmethod
    def compute_extremes(self) -> tuple[Array, Array]:
        """Return each utility's minimum and each utility's maximum."""

    @abstractmethod
    def iter_neighbourhood_bounds(
        self, parameter: ArrayLike, sign: float
    ) -> Iterator[tuple[float, Array]]:
        """Yield `(cell_count, lower_bounds)` for ever finer partitions that are fixed in advance.

        `lower_bounds` bounds `sign` times each utility on the cell that contains `parameter`.
        `Tuning.guarantee` takes a union bound over the `cell_count` cells of the domain.
        """

    @abstractmethod
    def compute_covering_bounds(self) -> tuple[Array, Array, Array]:
        """Return three arrays with an entry for each of a sequence of ever finer nets of radius w.

        They hold the net's size, L·w for the Lipschitz constant L, and an upper bound on k(w), the
        most utilities that jump in one ball of radius w. `Tuning.guarantee` uses them.
        """

    def evaluate_with_solver(self, points: ArrayLike) -> Array:
        """Return each utility's value at `points`, as calling the batch does.

        A batch whose curves came from `envelope` overrides this to run the user's solver instead,
        which may break a tie differently than its curve.
        """
        return self(points)

    def evaluate_baseline(self, parameter: ArrayLike) -> Array:
        """Return each utility's value at `parameter`, which `Tuning.gain_over` compares against.

        An override raises if a value there is unreliable, as at a tie or between samples.
        """
        return self.evaluate_with_solver(parameter)

    def filled(self, value: float) -> Self:
        """Return the same utilities, with `value` wherever a function failed."""
        return self

    def require_resolved(self, best: Array, weights: Array) -> None:
        """Raise `ValueError` if the search for the point `best` may have missed a thin region.

        `best` maximises the sum of the utilities times `weights`.
        """

    def require_within(self, low: float, high: float) -> None:
        """Raise `ValueError` if a utility takes a value outside [`low`, `high`]."""
        minima, maxima = self.compute_extremes()
        is_outside = (minima < low) | (maxima > high)
        if is_outside.any():
            index = is_outside.argmax()
            raise ValueError(
                f"utility {index} runs from {minima[index]} to {maxima[index]}, outside the "
                f"utility_range {[low, high]}"
            )

    def maximize_weighted_sum(self, weights: Array, offset: float) -> float:
        """Return the maximum of `offset` plus a weighted sum, whose `weights` may be negative."""
        best_point, _ = self.best(1.0, weights)
        return float(weights @ self(best_point)) + offset


class PiecewiseBatch(PlayableBatch, TunableBatch):
    """A batch that knows its utilities on the whole domain."""

    net_levels: Sequence[int] = range(41)  # `guarantee` tries nets with 2**level points per axis

    @abstractmethod
    def compute_lower_bounds(self, box: Array, sign: float) -> Array:
        """Return lower bounds on `sign` times each utility in `box`, a row (low, high) per axis."""

    @abstractmethod
    def compute_lipschitz_constant(self) -> float:
        """Return L, the largest slope of any utility between its jumps."""

    @abstractmethod
    def measure_dispersion(self, assume_exact: bool = False) -> Dispersion:
        """Return the jumps, as an object whose `k(w)` counts the utilities that jump in a ball.

        For sampled curves it gives lower and upper bounds, unless `assume_exact` is true.
        """

    def mean(self, weights: Array | None = None) -> Any:
        """Return the function that is the mean of the utilities, with equal `weights` if None."""
        return MeanUtility(self, np.ones(len(self)) if weights is None else weights)

    def compute_extremes(self) -> tuple[Array, Array]:
        """Return `(minima, maxima)` of the utilities on the domain, each of shape (len(self),)."""
        box = np.array(self.sides)
        return self.compute_lower_bounds(box, 1.0), -self.compute_lower_bounds(box, -1.0)

    def iter_neighbourhood_bounds(
        self, parameter: ArrayLike, sign: float
    ) -> Iterator[tuple[float, Array]]:
        """Yield `(cell_count, lower_bounds)` as the sides are halved, down to a single float.

        `lower_bounds` bounds `sign` (1 or -1) times each utility on the cell that contains
        `parameter`. `Tuning.guarantee` takes a union bound over the `cell_count` cells.
        """
        box = np.array(self.sides)
        dimension = len(box)
        point = np.array(parameter, float, ndmin=1)
        for level in range(_MANTISSA_BITS + 1):
            cell_count = 2.0 ** min(level * dimension, _MAX_EXPONENT)
            yield cell_count, self.compute_lower_bounds(box, sign)
            middle = box.mean(axis=1)
            replaced_ends = np.where(point < middle, 1, 0)  # column 1 holds the upper ends
            box[np.arange(dimension), replaced_ends] = middle
        float_count = 2.0 ** min(_FLOAT_BITS * dimension, _MAX_EXPONENT)
        yield float_count, self.compute_lower_bounds(np.column_stack([point, point]), sign)

    def compute_covering_bounds(self) -> tuple[Array, Array, Array]:
        """Return three arrays with an entry for each of `net_levels`, whose grid has a radius w.

        They hold the grid's size, L·w for the Lipschitz constant L, and an upper bound on k(w), the
        most utilities that jump in one ball of radius w. `Tuning.guarantee` uses them.
        """
        dimension = len(self.sides)
        levels = [level for level in self.net_levels if level * dimension <= _MAX_EXPONENT]
        points_per_axis = 2.0 ** np.array(levels)
        diameter = math.hypot(*np.ptp(self.sides, axis=1))
        w = diameter / (2 * points_per_axis)
        k = self.measure_dispersion(assume_exact=True).k(w)
        max_k = np.asarray(k.high if isinstance(k, Bracket) else k)
        return points_per_axis**dimension, self.compute_lipschitz_constant() * w, max_k


class MeanUtility(NamedTuple):
    """The weighted mean of a batch's utilities, as a function of points."""

    batch: Batch
    weights: Array

    @property
    def domain(self) -> tuple[Interval, ...]:
        """The interval (low, high) of each parameter."""
        return self.batch.sides

    def __call__(self, points: ArrayLike) -> float | Array:
        """Return the mean utility at one point, or at each point of shape (..., dimension)."""
        pairs = zip(self.weights, self.batch, strict=True)
        total = sum(weight * utility(points) for weight, utility in pairs)
        mean: float | Array = total / self.weights.sum()
        return mean

    def plot(self, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw a heat map on `ax` or the current axes, and return them. See `plot_heat_map`."""
        return plot_heat_map(self, ax, **style)

    def __repr__(self) -> str:
        return f"<the mean of {len(self.batch):,} utilities>"


def plot_heat_map(utility: Cells | MeanUtility, ax: Axes | None, **style: Any) -> Axes:
    """Draw a `utility` of two parameters on `ax` or the current axes, and return those axes.

    It is sampled at the centres of a grid of pixels. `style` is passed to `pcolormesh`.
    """
    x, y = (
        np.linspace(low, high, 2 * _HEAT_MAP_RESOLUTION + 1)[1::2] for low, high in utility.domain
    )
    values = utility(np.stack(np.meshgrid(x, y), axis=-1))
    axes: Axes = get_axes(ax)
    style = {"rasterized": True, "label": "_map", **style}
    axes.pcolormesh(x, y, values, **style)
    return axes


def apply_solvers(utilities: Sequence[Piecewise | Cells], points: Array, values: Array) -> Array:
    """Overwrite `values[i]` with the result of utility i's solver at `points[i]`, if it has one.

    A solver is the user's function behind a utility from `envelope`. Return `values`.
    """
    for index, utility in enumerate(utilities):
        if utility._solver:
            values[index] = utility._solver(points[index].tolist())
    return values


def evaluate_utility(utility: Any, points: Array) -> Array:
    """Return a user's vectorised `utility` at `points`, as an array of shape (len(points),).

    Raise `TypeError` if it is not callable, and `ValueError` for a wrong shape or an invalid value.
    """
    if not callable(utility):
        raise TypeError(f"a utility must be a function of the points, not {type(utility).__name__}")
    values = convert_array(utility(points))
    if values.shape != (len(points),):
        raise ValueError(
            f"a utility must give one value for each of {len(points):,} points, "
            f"but gave shape {values.shape}"
        )
    _require_finite_values(values, points)
    return values


def _require_finite_values(values: Array, points: Array) -> None:
    """Raise `ValueError`, naming the point, if one of `values` is NaN or too large in magnitude.

    The last axis of `values` corresponds to `points`.
    """
    index = find_first_outside(values.ravel(), -MAX_CURVE_MAGNITUDE, MAX_CURVE_MAGNITUDE)
    if index >= 0:
        point = points[index % len(points)]
        raise ValueError(f"a utility is {values.flat[index]} at {point}, not a usable number")
