"""A problem with two parameters: a seller prices two items for a buyer who takes at most one."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispersion._typing import Array
from dispersion._validation import validate_instances
from dispersion.piecewise import Cells
from dispersion.piecewise.cell_batch import CellBatch
from dispersion.problems.family import validate_nonnegative_array

_NO_ITEM = -1
# `best_prices` searches up to this multiple of the top value. Any factor above 1 includes the
# prices at which nobody buys the item.
_PRICE_RANGE_FACTOR = 1.5
# It then tries each price rounded to this many digits, and lowered by this fraction. Both values
# are empirical: they undo the small offset of the optimiser's point from the corner of its cell.
_SIGNIFICANT_DIGITS = 8
_RELATIVE_DISCOUNT = 1e-8


class Sale(NamedTuple):
    """The price paid, and the index of the item sold or of the winning bid (None for no sale)."""

    value: float
    item: int | None


class PostedPrices:
    """A buyer with values for two items. Calling it on prices returns the seller's revenue.

    The buyer takes the item with the larger surplus, value minus price, unless that is negative.
    Ties go to the more expensive item. Revenue is 1-Lipschitz on each of three pieces.

    Parameters
    ----------
    values : array-like
        The buyer's non-negative value for each of the two items.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.PostedPrices([0.9, 0.5])([[0.6, 0.4], [0.6, 0.1], [1, 1]])
    array([0.6, 0.1, 0. ])
    """

    def __init__(self, values: ArrayLike) -> None:
        if np.shape(values) != (2,):
            raise ValueError(f"values must be two finite numbers, got {values!r}")
        self.values = validate_nonnegative_array("values", values, 2)

    def __call__(self, prices: ArrayLike) -> float | Array:
        """Return the revenue at `prices` of shape (..., 2), as a scalar for a single pair."""
        revenues, _ = _compute_sales(self.values, prices)
        return revenues[()]

    def solve(self, prices: ArrayLike) -> Sale:
        """Return the buyer's purchase at one pair of prices.

        Parameters
        ----------
        prices : array-like
            The price of each of the two items.

        Returns
        -------
        named tuple
            `value` is the revenue. `item` is 0 or 1, or None if the buyer takes neither.
        """
        revenue, item = _compute_sales(self.values, prices)
        return Sale(float(revenue), None if item == _NO_ITEM else int(item))

    def cells(self, domain: Sequence[Sequence[float]]) -> Cells:
        """Return the revenue as a piecewise linear function of the two prices.

        Parameters
        ----------
        domain : pair of (float, float)
            An interval ``(low, high)`` for each price.

        Returns
        -------
        Cells
            Up to three cells, where the buyer takes the first item, the second, or neither.
        """
        # Each plane is (constant, slope in the first price, slope in the second).
        surplus_planes = [(self.values[0], -1, 0), (self.values[1], 0, -1), (0, 0, 0)]
        revenue_planes = [(0, 1, 0), (0, 0, 1), (0, 0, 0)]
        return Cells.from_planes(domain, surplus_planes, revenue_planes)

    @property
    def hyperplanes(self) -> Array:
        """Rows (a, b, c) for the lines a*p + b*q = c on which the revenue at (p, q) can jump."""
        first_value, second_value = self.values
        return np.array(
            [[1, 0, first_value], [0, 1, second_value], [1, -1, first_value - second_value]]
        )

    def __repr__(self) -> str:
        return f"PostedPrices({self.values.tolist()})"


def _compute_sales(values: Array, prices: ArrayLike) -> tuple[Array, Array]:
    """Return the revenue, and the item bought (0, 1 or `_NO_ITEM`), for buyers of two items.

    `values` and `prices` have shape (..., 2), and their leading axes are broadcast together.
    """
    prices = np.asarray(prices, float)
    if prices.shape[-1:] != (2,) or np.isnan(prices).any():
        raise ValueError(f"prices must have shape (..., 2) and no NaN, got shape {prices.shape}")
    first_price = prices[..., 0]
    second_price = prices[..., 1]
    first_surplus = values[..., 0] - first_price
    second_surplus = values[..., 1] - second_price
    second_wins_tie = (second_surplus == first_surplus) & (second_price > first_price)
    prefers_second = (second_surplus > first_surplus) | second_wins_tie
    buys = np.maximum(first_surplus, second_surplus) >= 0
    preferred_price = np.where(prefers_second, second_price, first_price)
    return np.where(buys, preferred_price, 0.0), np.where(buys, prefers_second, _NO_ITEM)


def best_prices(buyers: Iterable[PostedPrices]) -> Array:
    """Return the two prices that maximise the total revenue from a set of buyers.

    `tune` on the buyers' `cells` returns a point just inside the best cell. A buyer's ties favour
    the seller, so this moves on to the cell's corner, if that is a buyer's value or a short
    decimal.

    Parameters
    ----------
    buyers : iterable of PostedPrices
        At least one buyer. All are offered the same prices.

    Returns
    -------
    ndarray
        The price of each item, with shape (2,).
    """
    buyers = validate_instances(buyers)
    if not all(isinstance(buyer, PostedPrices) for buyer in buyers):
        raise TypeError("each entry of buyers must be a PostedPrices")
    values = np.array([buyer.values for buyer in buyers])
    domain = [(0, _PRICE_RANGE_FACTOR * top if top > 0 else 1) for top in values.max(axis=0)]
    interior_point, _ = CellBatch([buyer.cells(domain) for buyer in buyers]).best()

    nearest_values = values[abs(values - interior_point).argmin(axis=0), [0, 1]]
    rounded_point = [float(f"{price:.{_SIGNIFICANT_DIGITS}g}") for price in interior_point]
    discounted_point = interior_point * (1 - _RELATIVE_DISCOUNT)
    prices_by_item = np.column_stack(
        [nearest_values, rounded_point, interior_point, discounted_point]
    )
    candidates = np.array(list(itertools.product(*prices_by_item)))
    revenues, _ = _compute_sales(values, candidates[:, None])
    best_candidate: Array = candidates[revenues.sum(axis=1).argmax()]
    return best_candidate
