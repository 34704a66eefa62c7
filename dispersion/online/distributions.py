"""The distributions that learners draw from. A game needs only a utility's `mean` under one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispersion._typing import Array
from dispersion.piecewise import Piecewise
from dispersion.piecewise.protocol import evaluate_utility

# The two Gauss–Legendre nodes on [0, 1], of shape (2, 1). The rule is exact up to degree 3.
_GAUSS_NODES = 0.5 + np.array([[-1], [1]]) / 12**0.5


class Discrete:
    """A distribution on finitely many `points`, with probabilities in proportion to `weights`.

    `points` has shape (n,), or (n, dimension) for several parameters. `weights` has shape (n,).
    """

    def __init__(self, points: ArrayLike, weights: ArrayLike) -> None:
        self.points = np.asarray(points, float)
        self.probabilities = _normalize_weights(weights, len(self.points))

    def mean(self, utility: Callable[[Array], ArrayLike]) -> float:
        """Return the expected value of `utility`, which maps an array of points to their values."""
        return float(self.probabilities @ evaluate_utility(utility, self.points))


class StepDensity:
    """A density that is constant between consecutive `edges`.

    `edges` has n + 1 increasing entries. The n pieces have probabilities, and not heights, in
    proportion to `weights`.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.StepDensity([0, 1, 3], [1, 1]).mean(dp.Piecewise([0, 2, 3], [0, 8]))
    2.0
    """

    def __init__(self, edges: ArrayLike, weights: ArrayLike) -> None:
        self.edges = np.asarray(edges, float)
        self.probabilities = _normalize_weights(weights, len(self.edges) - 1)
        widths = np.diff(self.edges)
        is_empty = (widths == 0) & (self.probabilities == 0)
        if not ((widths > 0) | is_empty).all():
            raise ValueError("the edges of a density must increase")

    def mean(self, utility: Piecewise) -> float:
        """Return the exact expected value of the curve `utility`, on the same interval."""
        low, high = self.edges[[0, -1]]
        # Between these edges, the density is constant and the curve is one polynomial.
        edges = np.union1d(self.edges, utility.edges.clip(low, high))
        lefts = edges[:-1]
        widths = np.diff(edges)
        piece_indices = np.searchsorted(self.edges, lefts, side="right") - 1
        width_fractions = widths / np.diff(self.edges)[piece_indices]
        probabilities = self.probabilities[piece_indices] * width_fractions
        # In a very narrow interval, a node could be rounded onto the next one's edge.
        nodes = np.minimum(lefts + widths * _GAUSS_NODES, np.nextafter(edges[1:], low))
        return float(probabilities @ utility(nodes).mean(axis=0))


class ImplicitDistribution(NamedTuple):
    """A distribution given only by `mean`, a learner's function from a utility to its expectation.

    It is a view: it changes when the learner receives feedback.
    """

    mean: Callable[[Any], float]


def _normalize_weights(weights: ArrayLike, expected_length: int) -> Array:
    """Return `weights` scaled to sum to 1, or raise `ValueError` if they are no valid weights."""
    weights = np.asarray(weights, float)
    has_expected_shape = weights.shape == (expected_length,)
    if not (has_expected_shape and weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"expected {expected_length:,} finite weights, none negative and not all zero"
        )
    probabilities: Array = weights / weights.sum()
    return probabilities
