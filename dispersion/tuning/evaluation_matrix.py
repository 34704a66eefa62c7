"""The values of functions at points of a box, as a batch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._typing import Array, Interval
from dispersion.piecewise import TunableBatch
from dispersion.tuning.log import Point


@dataclass(eq=False)
class EvaluationMatrix(TunableBatch):
    """The values of each instance at the points where every instance succeeded."""

    values: Array  # shape (instances, points)
    points: Array  # shape (points, dimension)
    setting_count: float  # of all that could have been evaluated, which were fixed in advance
    tried_points: Array  # shape (tried, dimension): all that were evaluated on any instance
    tried_means: Array  # estimated where only some instances were evaluated; NaN after a failure

    exact = False

    @cached_property
    def _column_of_point(self) -> dict[Point, int]:
        return {tuple(point): column for column, point in enumerate(self.points.tolist())}

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __call__(self, points: ArrayLike) -> Array:
        """Return each instance's value: all at one of the matrix's points, or each at its own."""
        try:
            rows = np.array(points, float, ndmin=2).tolist()
            columns = [self._column_of_point[tuple(row)] for row in rows]
        except KeyError:
            raise ValueError(
                f"{points!s} was not sampled, and a pickle holds no functions to run"
            ) from None
        return self.values[np.arange(len(self)), columns]

    def mean(self, weights: ArrayLike | None = None) -> dict[Point, float]:
        """Return the weighted mean of the instances' values, by point."""
        means = np.average(self.values, 0, None if weights is None else np.asarray(weights))
        return dict(zip(self._column_of_point, means.tolist(), strict=True))

    def best(
        self, sign: float = 1.0, weights: Array | None = None
    ) -> tuple[Array, tuple[Interval, ...]]:
        """Return the best point, and for each coordinate the interval that holds only that."""
        if not len(self.points):
            raise ValueError("at each parameter, some instance fails")
        point = self.points[self._select_column(sign, weights)]
        return point, tuple((x, x) for x in point.tolist())

    def _select_column(self, sign: float, weights: Array | None) -> int:
        """Return the column in which `sign` times the weighted sum of the values is largest."""
        # Summed row by row: a matrix product would round differently on another machine.
        totals = np.sum(self.values * (1.0 if weights is None else weights[:, None]), axis=0)
        return int(np.argmax(sign * totals))

    def compute_extremes(self) -> tuple[Array, Array]:
        """Return each instance's smallest value and each instance's largest."""
        return self.values.min(axis=1), self.values.max(axis=1)

    def iter_neighbourhood_bounds(
        self, parameter: ArrayLike, sign: float
    ) -> Iterator[tuple[float, Array]]:
        """Yield one pair: the number of settings, and `sign` times the values at `parameter`.

        `Tuning.guarantee` takes a union bound over that many settings.
        """
        yield self.setting_count, sign * self(parameter)

    def compute_covering_bounds(self) -> tuple[Array, Array, Array]:
        """Return `([setting_count], [0], [0])`: the size and error terms of a net of all settings.

        That net has radius w = 0, so its Lipschitz term L·w and its count of jumps k(w) are 0.
        """
        return np.array([self.setting_count]), np.zeros(1), np.zeros(1, int)


@dataclass(eq=False)
class SearchMatrix(EvaluationMatrix):
    """The matrix of a search, whose points depend on the instances. Its choice comes first."""

    held_out: Array | None = None
    #: Searches again on halves of the instances. It calls user functions, so no pickle has it.
    compute_held_out: Callable[[], Array] | None = None

    def get_held_out_values(self) -> Array:
        """Return each instance's value at the point that a search on the other half chose.

        The first call runs those searches. Raises `ValueError` if they can no longer be run.
        """
        if self.held_out is None:
            if self.compute_held_out is None:
                raise ValueError(
                    "a search that was stopped by Ctrl-C cannot be validated. Nor can a pickled "
                    "one, which holds no functions: call cross_validated() once before pickling"
                )
            self.held_out = self.compute_held_out()
        return self.held_out

    def _select_column(self, sign: float, weights: Array | None) -> int:
        """Return 0, the column of the point that the search has selected."""
        return 0

    def maximize_weighted_sum(self, weights: Array, offset: float) -> float:
        """Return infinity: the maximum is unknown, since most settings were never evaluated."""
        return math.inf
