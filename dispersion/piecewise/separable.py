"""Utilities of several parameters that are sums of one curve for each parameter."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from dispersion._typing import Array, Interval
from dispersion.piecewise import pickling
from dispersion.piecewise.batch import Curves
from dispersion.piecewise.curve import Piecewise
from dispersion.piecewise.dispersion_measures import HyperplaneDispersion
from dispersion.piecewise.protocol import PiecewiseBatch


def _pair_with_coordinates[T](
    functions: tuple[T, ...], points: ArrayLike
) -> Iterator[tuple[T, Array]]:
    """Return the pairs `(functions[i], points[..., i])`, for one function of each coordinate.

    Raise `ValueError` if the last axis of `points` does not have an entry for each function.
    """
    points = np.asarray(points, float)
    if points.shape[-1:] != (len(functions),):
        raise ValueError(f"points must have {len(functions)} coordinates, got shape {points.shape}")
    return zip(functions, np.moveaxis(points, -1, 0), strict=True)


class Separable:
    """The function `coordinates[0](rho[0]) + coordinates[1](rho[1]) + …` on a box.

    Parameters
    ----------
    coordinates : list of Piecewise
        A curve for each of two or more parameters.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.Separable([dp.Piecewise([0, 1, 2], [0, 1]), dp.Piecewise([0, 5], [[0, 2]])])([1.5, 3])
    7.0
    """

    coordinates: tuple[Piecewise, ...]

    def __init__(self, coordinates: Iterable[Piecewise]) -> None:
        self.coordinates = tuple(coordinates)
        are_curves = all(isinstance(curve, Piecewise) for curve in self.coordinates)
        if len(self.coordinates) < 2 or not are_curves:
            raise TypeError("a Separable needs a Piecewise for each of two or more coordinates")

    @property
    def domain(self) -> tuple[Interval, ...]:
        """The interval (low, high) of each parameter."""
        return tuple(curve.domain for curve in self.coordinates)

    def __call__(self, points: ArrayLike) -> float | Array:
        """Return the value at one point, or at each point of an array of shape (..., dimension)."""
        return sum(curve(x) for curve, x in _pair_with_coordinates(self.coordinates, points))

    def __getstate__(self) -> dict[str, object]:
        return pickling.get_separable_state(self)

    def __setstate__(self, state: Mapping[str, object]) -> None:
        pickling.set_separable_state(self, state)

    def __repr__(self) -> str:
        return f"Separable({list(self.coordinates)})"


class SeparableCurves(PiecewiseBatch):
    """A sequence of `Separable` utilities, given as the curves of each coordinate.

    Parameters
    ----------
    coordinates : list
        For each of two or more parameters, a list with that parameter's curve of every utility.
    """

    coordinates: tuple[Curves, ...]

    def __init__(self, coordinates: Iterable[Iterable[Piecewise]]) -> None:
        self.coordinates = tuple(map(Curves, coordinates))
        if len(self.coordinates) < 2 or len(set(map(len, self.coordinates))) > 1:
            raise ValueError("two or more coordinates are needed, with equally many curves each")

    @property
    def domain(self) -> tuple[Interval, ...]:
        """The interval (low, high) of each parameter."""
        return tuple(curves.domain for curves in self.coordinates)

    def __call__(self, points: ArrayLike) -> Array:
        """Return each utility's value at `points`: one point for all, or a row for each utility."""
        pairs = _pair_with_coordinates(self.coordinates, points)
        return np.asarray(sum(curves(x) for curves, x in pairs))

    def __len__(self) -> int:
        return len(self.coordinates[0])

    @overload
    def __getitem__(self, index: int) -> Separable: ...
    @overload
    def __getitem__(self, index: slice) -> SeparableCurves: ...
    def __getitem__(self, index: int | slice) -> Separable | SeparableCurves:
        if isinstance(index, slice):
            return SeparableCurves(curves[index] for curves in self.coordinates)
        return Separable(curves[index] for curves in self.coordinates)

    def __getstate__(self) -> dict[str, object]:
        return pickling.get_separable_state(self)

    def __setstate__(self, state: Mapping[str, object]) -> None:
        pickling.set_separable_state(self, state)

    def __repr__(self) -> str:
        return f"<SeparableCurves: {len(self):,} utilities of {len(self.coordinates)} parameters>"

    # The `PiecewiseBatch` protocol, one coordinate at a time.

    @property
    def sides(self) -> tuple[Interval, ...]:  # type: ignore[override]
        """The interval (low, high) of each parameter."""
        return self.domain

    @property
    def exact(self) -> bool:  # type: ignore[override]
        """False if any curve was sampled."""
        return all(curves.exact for curves in self.coordinates)

    @property
    def supports_kernels(self) -> bool:  # type: ignore[override]
        """Whether every curve is defined everywhere, so that compiled code can read the tables."""
        return all(curves.supports_kernels for curves in self.coordinates)

    def matrix(self, points: ArrayLike) -> Array:
        """Return every utility's value at each row of `points`, with a row for each utility."""
        pairs = _pair_with_coordinates(self.coordinates, points)
        return reduce(np.add, (curves.matrix(x) for curves, x in pairs))

    def evaluate_with_solver(self, points: ArrayLike) -> Array:
        """Return each utility's value at `points`: one point for all, or a row for each utility.

        A curve from `envelope` runs the user's solver instead, which may break a tie differently.
        """
        pairs = _pair_with_coordinates(self.coordinates, points)
        values: Array = np.sum([curves.evaluate_with_solver(x) for curves, x in pairs], axis=0)
        return values

    def evaluate_baseline(self, parameter: ArrayLike) -> Array:
        """Return each utility's value at `parameter`, which `Tuning.gain_over` compares against.

        Raise `TraceError` if a curve with no solver may be wrong there, near a tie or between
        samples.
        """
        pairs = _pair_with_coordinates(self.coordinates, parameter)
        values: Array = np.sum([curves.evaluate_baseline(x) for curves, x in pairs], axis=0)
        return values

    def mean(self, weights: ArrayLike | None = None) -> Separable:
        """Return the mean utility. `weights` has one entry for each, and need not sum to 1."""
        return Separable(curves.mean(weights) for curves in self.coordinates)

    def require_values(self) -> None:
        """Raise `ValueError` if a curve is undefined on an interval wider than one float."""
        for curves in self.coordinates:
            curves.require_values()

    def best(
        self, sign: float = 1.0, weights: Array | None = None
    ) -> tuple[Array, tuple[Interval, ...]]:
        """Return the point that maximises `sign` times the sum of the utilities times `weights`.

        The second result holds, for each parameter, the interval around it with the same sum.
        """
        optima = [curves.best(sign, weights) for curves in self.coordinates]
        parameters, intervals = zip(*optima, strict=True)
        return np.array(parameters), intervals

    def compute_lower_bounds(self, box: Array, sign: float) -> Array:
        """Return the minimum of `sign` times each utility in `box`, a row (low, high) per axis."""
        minima_by_axis = [
            curves.compute_lower_bounds(box[[axis]], sign)
            for axis, curves in enumerate(self.coordinates)
        ]
        minima: Array = np.sum(minima_by_axis, axis=0)
        return minima

    def compute_lipschitz_constant(self) -> float:
        """Return an upper bound on the norm of any utility's gradient between its jumps."""
        return math.hypot(*(curves.compute_lipschitz_constant() for curves in self.coordinates))

    def maximize_weighted_sum(self, weights: Array, offset: float) -> float:
        """Return the maximum over the domain of `offset` plus the weighted sum of the utilities."""
        offset_per_axis = offset / len(self.coordinates)
        return sum(
            curves.maximize_weighted_sum(weights, offset_per_axis) for curves in self.coordinates
        )

    def measure_dispersion(self, assume_exact: bool = False) -> HyperplaneDispersion:
        """Return the utilities' jumps, each as a hyperplane that is perpendicular to its axis.

        Sampled curves raise `ValueError`, unless `assume_exact` is true.
        """
        if not (self.exact or assume_exact):
            raise ValueError(
                "a sum over sampled curves cannot be measured: measure each coordinate"
            )
        axes = [curves.measure_dispersion(assume_exact) for curves in self.coordinates]
        jump_counts = [len(axis.owners) for axis in axes]
        normals = np.repeat(np.eye(len(axes)), jump_counts, axis=0)
        offsets = np.concatenate([axis.jump_positions for axis in axes])
        owners = np.concatenate([axis.owners for axis in axes])
        return HyperplaneDispersion(len(self), owners, np.column_stack([normals, offsets]), axes)
