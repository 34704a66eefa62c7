"""A second-price auction, whose parameter is the reserve price."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dispersion._typing import Seed
from dispersion._validation import validate_count, validate_finite, validate_interval
from dispersion.piecewise import Piecewise
from dispersion.problems.family import MAX_GENERATED_INSTANCES, Family, validate_nonnegative_array
from dispersion.problems.posted_prices import Sale

MAX_BIDS = 100_000_000  # 800 MB, in one auction or in one call of `random_auctions`


class Auction(Family):
    """A second-price auction of one item, with a reserve price as the parameter.

    If the top bid meets the reserve, that bidder pays the reserve or the second bid, whichever is
    higher. So revenue is highest when the reserve equals the top bid, and is zero from the next
    float on.

    Parameters
    ----------
    bids : array-like
        One non-negative bid for each bidder.

    Examples
    --------
    >>> import dispersion as dp
    >>> auction = dp.Auction([3, 8, 5])
    >>> auction.solve(0).value, auction.curve((0, 10)).maximum().parameter
    (5.0, 8.0)
    """

    __slots__ = ("_second_bid", "_top_bid", "bids")

    def __init__(self, bids: ArrayLike) -> None:
        self.bids = validate_nonnegative_array("bids", bids, MAX_BIDS)
        highest_bids: list[float] = np.sort(self.bids)[-2:].tolist()
        self._top_bid = highest_bids[-1] if len(highest_bids) >= 1 else 0.0
        self._second_bid = highest_bids[-2] if len(highest_bids) >= 2 else 0.0

    def solve(self, reserve: float) -> Sale:
        """Run the auction once.

        Parameters
        ----------
        reserve : float
            The lowest price at which the seller sells.

        Returns
        -------
        named tuple
            `value` is the revenue. `item` is the index of the winning bid, or None if no bid meets
            the reserve.
        """
        if validate_finite("the reserve", reserve) > self._top_bid or len(self.bids) == 0:
            return Sale(0.0, None)
        return Sale(float(max(reserve, self._second_bid)), int(self.bids.argmax()))

    def curve(self, domain: Sequence[float]) -> Piecewise:
        """Return the revenue as a function of the reserve price, on the interval `domain`."""
        low, high = validate_interval(domain)
        # Each piece's (constant, slope), by its left edge.
        pieces = {-math.inf: (self._second_bid, 0.0)}
        if self._second_bid < self._top_bid:
            pieces[self._second_bid] = (0.0, 1.0)
        pieces[math.nextafter(self._top_bid, math.inf)] = (0.0, 0.0)
        # Of the pieces that start at or before `low`, the last overwrites the others.
        clipped = {max(edge, low): terms for edge, terms in pieces.items() if edge <= high}
        return Piecewise([*clipped, high], list(clipped.values()))

    @property
    def upper_bound(self) -> float:
        """The top bid, which no revenue exceeds."""
        return self._top_bid

    def __repr__(self) -> str:
        top_two = f"{self._top_bid:g} and {self._second_bid:g}"
        return f"<Auction: {len(self.bids):,} bids, the top two {top_two}>"


def random_auctions(count: int, bidders: int = 2, rng: Seed = None) -> list[Auction]:
    """Generate auctions whose bids are independent and uniform on [0, 1].

    Parameters
    ----------
    count : int
        The number of auctions.
    bidders : int, default=2
        The number of bids in each auction. It also bounds the density of the top bid.
    rng : int or Generator, optional
        A seed or a numpy generator. With None, the result differs on each call.

    Returns
    -------
    list of Auction
        Independent instances.
    """
    bidders = validate_count("bidders", bidders, MAX_BIDS)
    count = validate_count("count", count, min(MAX_BIDS // bidders, MAX_GENERATED_INSTANCES))
    bids = np.random.default_rng(rng).random((count, bidders))
    return [Auction(row) for row in bids]
