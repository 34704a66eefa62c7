"""The knapsack problem and its family of greedy algorithms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from dispersion._conventions import get_labels, order_by_label
from dispersion._kernels import knapsack_greedy, knapsack_sweep, table
from dispersion._typing import Array
from dispersion._validation import validate_finite, validate_interval, validate_positive
from dispersion.piecewise import Piecewise
from dispersion.problems.family import Family, validate_nonnegative_array
from dispersion.problems.knapsack.optimum import find_optimal_packing

MAX_ITEMS = 1_000_000  # larger instances raise `ValueError`
_STEPS_PER_CHUNK = 500_000  # empirical; `KeyboardInterrupt` can be raised only between chunks


class Packing(NamedTuple):
    """A knapsack solution: its total value, and the items' indices in the order of packing."""

    value: float
    items: Array


class Knapsack(Family):
    """A knapsack instance, with a greedy algorithm that ranks items by ``value / size**rho``.

    The algorithm visits the items by falling score, and packs each one that fits. Ties go to the
    smaller item, which is the order just to the right of the tie, and between identical items to
    the earlier one. Items of size zero are packed first, and items of value zero never.

    If 15 digits hold all the sizes at one number of decimal places, they are treated as exact
    decimals, so 0.1 and 0.2 fit a capacity of 0.3. Otherwise each size is its float value, rounded
    up to a multiple of about 2**-61 of the capacity.

    Parameters
    ----------
    values : array-like
        The non-negative value of each item.
    sizes : array-like
        The non-negative size of each item. Two pandas Series are matched by their labels.
    capacity : float
        The largest total size that can be packed.

    Examples
    --------
    >>> import dispersion as dp
    >>> problem = dp.Knapsack(values=[10, 6, 6], sizes=[10, 5, 4], capacity=10)
    >>> problem.solve(0).value, problem.solve(1).value
    (10.0, 12.0)
    >>> problem.curve((0, 3)).edges.round(3)
    array([0.   , 0.557, 3.   ])
    """

    __slots__ = ("_capacity", "_items", "_sizes", "_values")

    def __init__(self, values: ArrayLike, sizes: ArrayLike, capacity: float) -> None:
        self._values = validate_nonnegative_array("values", values, MAX_ITEMS)
        value_labels = get_labels(values)
        if value_labels is not None:
            size_labels = get_labels(sizes)
            if size_labels is not None and size_labels != value_labels:
                order_by_label("value", values, size_labels, "item")  # raises if one is missing
                sizes = order_by_label("size", sizes, value_labels, "item")
        self._sizes = validate_nonnegative_array("sizes", sizes, MAX_ITEMS)
        if len(self._values) != len(self._sizes):
            raise ValueError(
                f"lengths do not match: {len(self._values)} values and {len(self._sizes)} sizes"
            )
        self._capacity = validate_finite("capacity", capacity)
        if capacity < 0:
            raise ValueError(f"capacity must not be negative, got {capacity}")
        self._items = knapsack_greedy.prepare_items(self._values, self._sizes, self._capacity)

    @property
    def values(self) -> Array:
        """The items' values, as a read-only array."""
        return self._values

    @property
    def sizes(self) -> Array:
        """The items' sizes, as a read-only array."""
        return self._sizes

    @property
    def capacity(self) -> float:
        """The largest total size that can be packed."""
        return self._capacity

    def _pack_greedily(self, rho: float) -> Array:
        """Return the items that the greedy algorithm packs at `rho`, as indices into `_items`."""
        items = self._items
        order = knapsack_greedy.rank_items(items, rho)
        return knapsack_greedy.pack_in_order(order, items.integer_sizes, items.integer_capacity)

    def _build_packing(self, packed_items: Array) -> Packing:
        """Convert indices into `_items` to a `Packing` with the user's indices and units."""
        items = self._items
        scaled_total = knapsack_greedy.sum_packed_values(packed_items, items.scaled_values)
        return Packing(scaled_total / items.denominator, items.original_indices[packed_items])

    def solve(self, rho: float) -> Packing:
        """Run the greedy algorithm once.

        Parameters
        ----------
        rho : float
            The exponent of the size in an item's score. 0 ranks by value, and 1 by value per size.

        Returns
        -------
        named tuple
            `value` is the total packed value. `items` holds the packed items' indices, in the
            order of packing.
        """
        return self._build_packing(self._pack_greedily(validate_finite("rho", rho)))

    def curve(self, domain: Sequence[float]) -> Piecewise:
        """Return the packed value as a step function of rho, on the interval `domain`.

        It equals ``solve(rho).value`` at every float.
        """
        low, high = validate_interval(domain)
        step_budget = _STEPS_PER_CHUNK + len(self._values)

        def compute_chunk(rho: float) -> tuple[Array, float]:
            """Return the curve table from `rho` on, and the next chunk's start, or inf if none."""
            packed_items = self._pack_greedily(rho)
            rows = knapsack_sweep.sweep_chunk(self._items, packed_items, rho, high, step_budget)
            _, chunk_end = table.get_domain(rows)
            return rows, chunk_end if chunk_end < high else math.inf

        return Piecewise.from_table(table.sweep_in_chunks(compute_chunk, low, high))

    @property
    def upper_bound(self) -> float:
        """The optimal value if items could be split (Dantzig's bound). No packing exceeds it."""
        items = self._items
        order = knapsack_greedy.rank_items(items, 1.0)
        scaled_bound = knapsack_greedy.compute_fractional_bound(
            order, items.scaled_values, items.integer_sizes, items.integer_capacity
        )
        return scaled_bound / items.denominator

    def optimum(self, time_limit: float = 60.0) -> Packing:
        """Find a packing of maximum value, in exact arithmetic.

        Parameters
        ----------
        time_limit : float, default=60.0
            The timeout in seconds. `RuntimeError` is raised if no packing is proved optimal by
            then, or if the proof needs too much memory.

        Returns
        -------
        named tuple
            `value` is the optimal value, and `items` holds the packed items' indices.
        """
        items = self._items
        time_limit = validate_positive("time_limit", time_limit)
        packed_items = find_optimal_packing(
            items.scaled_values, items.integer_sizes, items.integer_capacity, time_limit
        )
        return self._build_packing(packed_items)

    def __reduce__(self) -> tuple[type, tuple[Array, Array, float]]:
        """Pickle only the constructor's arguments."""
        return Knapsack, (self.values, self.sizes, self.capacity)

    def __repr__(self) -> str:
        return f"<Knapsack: {len(self.values):,} items, capacity {self.capacity:g}>"
