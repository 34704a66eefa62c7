"""Sequences of utilities on [0, 1] that are hard, or instructive, to learn."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels.table import pack_steps
from dispersion._typing import Array, Seed
from dispersion._validation import validate_count, validate_interval
from dispersion.piecewise import Curves, SeparableCurves

# Limits of `coin_flip_cells`, which bound its memory. The values are arbitrary round numbers.
_MAX_CELLS = 10**7
_MAX_DIMENSION = 1000
_MAX_TABLE_ROWS = 200_000_000  # over all rounds and coordinates

_CLOSING_VALUE = -1  # marks a curve's closing row among values that are 0 or 1


def thresholds(cuts: ArrayLike, rewards_right: ArrayLike) -> Curves:
    """Return a curve on [0, 1] for each of the `cuts`, which is 1 on one side and 0 on the other.

    `rewards_right` is one Boolean, or one for each cut. If it is true, the curve is 1 from the cut
    onwards, and otherwise before the cut. A cut outside (0, 1] gives a constant.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.thresholds([0.25, 0.75], [True, False])(0.5)
    array([1., 1.])
    """
    cuts = np.asarray(cuts, float)
    rewards_right = np.asarray(rewards_right, bool)
    if cuts.ndim != 1 or not len(cuts) or np.isnan(cuts).any():
        raise ValueError("cuts must be a flat list of numbers that is not empty and has no NaN")
    if rewards_right.shape not in ((), cuts.shape):
        raise ValueError(
            f"lengths do not match: {len(cuts)} cuts and {rewards_right.size} in rewards_right"
        )
    lefts = np.where(rewards_right, cuts, -math.inf)
    rights = np.where(rewards_right, math.inf, cuts)
    return windows(lefts, rights)


def windows(lefts: ArrayLike, rights: ArrayLike) -> Curves:
    """Return a curve on [0, 1] for each window, which is 1 on [left, right) and 0 elsewhere.

    `lefts` and `rights` list the windows' ends, which may lie outside [0, 1].

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.windows([0.25, 0.6], [0.75, 2])(0.5)
    array([1., 0.])
    """
    lefts = np.asarray(lefts, float)
    rights = np.asarray(rights, float)
    if lefts.ndim != 1 or not len(lefts) or lefts.shape != rights.shape:
        raise ValueError(
            "lefts and rights must be flat lists of one length, and not empty; "
            f"got shapes {lefts.shape} and {rights.shape}"
        )
    is_ordered = lefts <= rights
    if not is_ordered.all():
        raise ValueError(f"window {np.argmin(is_ordered)} ends before it begins, or has a NaN")
    # A curve has up to four table rows: from 0, from its left, from its right, and the closing row.
    shape = (len(lefts), 4)
    edges = np.zeros(shape)
    edges[:, 1] = lefts
    edges[:, 2] = rights
    edges[:, 3] = 1.0
    values = np.zeros(shape, bool)
    values[:, 0] = (lefts <= 0) & (rights > 0)
    values[:, 1] = True
    is_used = (edges > 0) & (edges <= 1) & (lefts < rights)[:, None]
    is_used[:, [0, 3]] = True
    is_closing = np.broadcast_to([False, False, False, True], shape)
    table = pack_steps(edges[is_used], values[is_used].astype(float), is_closing[is_used])
    return Curves.from_table(table)


def smoothed_thresholds(
    cuts: ArrayLike, rewards_right: ArrayLike, sigma: float, rng: Seed = None
) -> Curves:
    """Return `thresholds` for `cuts` and `rewards_right`, with normal noise added to each cut.

    The noise is independent, with standard deviation `sigma`. `rng` is a seed or a numpy generator.
    """
    if not 0 <= sigma < math.inf:
        raise ValueError(f"sigma must be finite and not negative, got {sigma}")
    noise = np.random.default_rng(rng).normal(0, sigma, np.shape(cuts))
    return thresholds(noise + np.asarray(cuts, float), rewards_right)


def coin_flip_cells(
    cells: int, rounds: int, dimension: int = 1, rng: Seed = None
) -> Curves | SeparableCurves:
    """Return a utility for each round, in which each cell of [0, 1] is 0 or 1 by a fair coin.

    Parameters
    ----------
    cells : int
        The number of equal cells into which each coordinate is divided.
    rounds : int
        The number of utilities. All coins are independent.
    dimension : int, default=1
        The number of parameters. Round t rewards only the cells of coordinate t mod `dimension`.
    rng : int or Generator, optional
        A seed or a numpy generator. By default the coins are not reproducible.

    Returns
    -------
    Curves or SeparableCurves
        `Curves` for one parameter, and `SeparableCurves` for several.

    Examples
    --------
    >>> import dispersion as dp
    >>> set(dp.coin_flip_cells(4, 100, rng=0).total().edges) <= {0, 0.25, 0.5, 0.75, 1}
    True
    """
    cells = validate_count("cells", cells, _MAX_CELLS)
    dimension = validate_count("dimension", dimension, _MAX_DIMENSION)
    rounds = validate_count("rounds", rounds, _MAX_TABLE_ROWS // (cells + 2 * dimension))
    coins = np.random.default_rng(rng).integers(0, 2, (rounds, cells), np.int8)
    coordinates = []
    for axis in range(dimension):
        values = np.zeros((rounds, cells + 1), np.int8)
        values[axis::dimension, :-1] = coins[axis::dimension]
        values[:, -1] = _CLOSING_VALUE
        coordinates.append(_merge_equal_cells(values))
    return coordinates[0] if dimension == 1 else SeparableCurves(coordinates)


def _merge_equal_cells(values: Array) -> Curves:
    """Return a step curve on [0, 1] for each row of `values`, with equal neighbours merged.

    `values` has shape (curves, cells + 1): 0 or 1 for each equal cell, and then `_CLOSING_VALUE`.
    """
    cell_count = values.shape[1] - 1
    flat_values = values.ravel()
    change_indices = np.flatnonzero(np.diff(flat_values, prepend=np.int8(_CLOSING_VALUE)))
    edges = change_indices % (cell_count + 1) / cell_count
    piece_values = flat_values[change_indices]
    table = pack_steps(edges, piece_values, closing=piece_values == _CLOSING_VALUE)
    return Curves.from_table(table)


class MeanAdversary:
    """Halves an interval in each round, and lets a fair coin choose the side that earns 1.

    That side's half survives to the next round. The interval is kept in exact rationals, because
    after about 55 rounds it holds no float.

    `curves` is exact at every float, so a learner's rewards are the true ones. But the best point,
    `survivor`, is not a float: regret is `total(survivor)` minus the rewards, and not `Run.regret`.

    Parameters
    ----------
    rounds : int
        The number of curves, at most 100,000.
    rng : int or Generator, optional
        A seed or a numpy generator. By default the coins are not reproducible.
    within : (float, float), default=(0, 1)
        The initial interval, which must be a part of [0, 1].

    Examples
    --------
    >>> import dispersion as dp
    >>> adversary = dp.MeanAdversary(1000, rng=0)
    >>> adversary.total(adversary.survivor)
    1000
    """

    MAX_ROUNDS = 100_000  # round t computes with integers of t bits, so the time is quadratic

    def __init__(self, rounds: int, rng: Seed = None, *, within: Sequence[float] = (0, 1)) -> None:
        rounds = validate_count("rounds", rounds, self.MAX_ROUNDS)
        self._low, self._high = map(Fraction, validate_interval(within, "within"))
        if self._low < 0 or self._high > 1:
            raise ValueError(f"within must be a part of [0, 1], got {within}")
        self.rewards_right = np.random.default_rng(rng).random(rounds) < 0.5
        self.cuts = np.empty(rounds)
        # The surviving interval is [left, left + width) / denominator.
        denominator = max(self._low.denominator, self._high.denominator)
        left = int(self._low * denominator)
        width = int((self._high - self._low) * denominator)
        for round_index, rewards_right in enumerate(self.rewards_right.tolist()):
            left *= 2
            denominator *= 2
            self.cuts[round_index] = _round_up_to_float(left + width, denominator)
            if rewards_right:
                left += width
        self.survivor = Fraction(2 * left + width, 2 * denominator)
        self.curves = thresholds(self.cuts, self.rewards_right)

    def total(self, rho: Fraction | float) -> int:
        """Return the number of rounds in which the fixed parameter `rho` earns 1, exactly."""
        # The position of rho is numerator / denominator, with the surviving interval as [0, 1).
        position = (Fraction(rho) - self._low) / (self._high - self._low)
        numerator, denominator = position.as_integer_ratio()
        total = 0
        for rewards_right in self.rewards_right.tolist():
            numerator *= 2
            is_right_of_cut = numerator >= denominator
            if is_right_of_cut == rewards_right:
                total += 1
            if rewards_right:
                numerator -= denominator
        return total


def _round_up_to_float(numerator: int, denominator: int) -> float:
    """Return the least float that is at least the exact ratio `numerator` / `denominator`."""
    nearest = numerator / denominator
    nearest_numerator, nearest_denominator = nearest.as_integer_ratio()
    if nearest_numerator * denominator < numerator * nearest_denominator:
        return math.nextafter(nearest, math.inf)
    return nearest
