"""Seeded generators of knapsack instances."""

import numpy as np

from dispersion._typing import Array, Seed
from dispersion._validation import validate_count
from dispersion.problems.knapsack.instance import MAX_ITEMS, Knapsack

# One call is limited so that a mistyped `count` fails before it exhausts memory.
_MAX_GENERATED_ITEMS = 100_000_000
_MAX_GENERATED_KNAPSACKS = 5_000_000
_MAX_DATA_RANGE = 10**9  # 100 times this, for each of `MAX_ITEMS` items, sums within an int64
PISINGER_CLASSES = (
    "uncorrelated",
    "weakly correlated",
    "strongly correlated",
    "inverse strongly correlated",
    "almost strongly correlated",
    "subset sum",
    "similar sizes",
    "spanner",
    "multiple strongly correlated",
    "profit ceiling",
    "circle",
)


def _validate_shape(instance_count: int, item_count: int) -> tuple[int, int]:
    """Return a generator's two counts as ints, or raise `ValueError` if either is out of range."""
    item_count = validate_count("items", item_count, MAX_ITEMS)
    max_instances = min(_MAX_GENERATED_ITEMS // item_count, _MAX_GENERATED_KNAPSACKS)
    return validate_count("count", instance_count, max_instances), item_count


def _sample_values_and_sizes(
    kind: str, shape: tuple[int, int], data_range: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return random item values and sizes of Pisinger's class `kind`, on the scale `data_range`.

    Both have the `shape` (n_instances, n_items). The constants are the classes' definitions.
    """

    def sample_integers(low: int | Array, high: int | Array) -> Array:
        """Return an array of `shape` that is uniform from `low` to `high`, inclusive."""
        return rng.integers(low, high, shape, endpoint=True)

    sizes = sample_integers(1, data_range)
    offset = data_range // 10
    match kind:
        case "uncorrelated":
            values = sample_integers(1, data_range)
        case "weakly correlated":
            values = sample_integers(np.maximum(sizes - offset, 1), sizes + offset)
        case "strongly correlated":
            values = sizes + offset
        case "inverse strongly correlated":
            values = sizes
            sizes = values + offset
        case "almost strongly correlated":
            max_noise = data_range // 500
            values = sizes + offset + sample_integers(-max_noise, max_noise)
        case "subset sum":
            values = sizes
        case "similar sizes":
            values = sample_integers(1, data_range)
            sizes = sample_integers(100 * data_range, 100 * data_range + offset)
        case "spanner":  # multiples, up to tenfold, of two strongly correlated items
            base_indices = sample_integers(0, min(1, shape[1] - 1))
            base_sizes = np.take_along_axis(sizes, base_indices, axis=1)
            multipliers = sample_integers(1, 10)
            values = multipliers * np.ceil((base_sizes + offset) / 5)
            sizes = multipliers * np.ceil(base_sizes / 5)
        case "multiple strongly correlated":
            values = sizes + np.where(sizes % 6 == 0, 3 * offset, 2 * offset)
        case "profit ceiling":
            values = 3 * np.ceil(sizes / 3)
        case "circle":
            values = np.floor(2 / 3 * np.sqrt(sizes * (4.0 * data_range - sizes)))
        case _:
            raise ValueError(f"unknown kind {kind!r}; choose from {', '.join(PISINGER_CLASSES)}")
    return values, sizes


def pisinger_knapsacks(
    kind: str, count: int, items: int = 50, *, data_range: int = 1000, rng: Seed = None
) -> list[Knapsack]:
    """Generate knapsack instances from one of the benchmark classes of Pisinger (2005).

    Each capacity is the fraction h/101 of the total size, for a uniform h from 1 to 100, and at
    least the largest size.

    Parameters
    ----------
    kind : str
        One of `PISINGER_CLASSES`, which differ in how an item's value depends on its size.
    count : int
        The number of instances.
    items : int, default=50
        The number of items in each instance.
    data_range : int, default=1000
        The scale of the values and sizes, which are integers. Most classes draw sizes from 1 to
        this number.
    rng : int or Generator, optional
        A seed or a numpy generator. With None, the result differs on each call.

    Returns
    -------
    list of Knapsack
        Independent instances.
    """
    shape = _validate_shape(count, items)
    generator = np.random.default_rng(rng)
    data_range = validate_count("data_range", data_range, _MAX_DATA_RANGE)
    values, sizes = _sample_values_and_sizes(kind, shape, data_range, generator)
    capacity_fractions = generator.integers(1, 101, len(sizes)) / 101
    capacities = np.maximum(np.floor(capacity_fractions * sizes.sum(axis=1)), sizes.max(axis=1))
    return list(map(Knapsack, values, sizes, capacities, strict=True))


class SmoothedKnapsacks:
    """A distribution of knapsacks: a fixed instance with random noise added to its values.

    The base values are scaled to [0, 1 - noise], and each gets an independent uniform amount
    from (0, noise] added. So values lie in (0, 1] and do not depend on the fixed sizes, and any
    two have a joint density of at most `density_bound`.

    Parameters
    ----------
    base : Knapsack
        The instance to perturb. Every sample has its sizes and its capacity.
    noise : float
        The width of the perturbation, above 0 and at most 1.

    Examples
    --------
    >>> import dispersion as dp
    >>> source = dp.SmoothedKnapsacks(dp.Knapsack([10, 6, 6], [10, 5, 4], 10), noise=0.5)
    >>> source.density_bound, len(source.sample(3, rng=0))
    (4.0, 3)
    """

    def __init__(self, base: Knapsack, noise: float) -> None:
        if not 0 < noise <= 1:
            raise ValueError(f"noise must be above 0 and at most 1, got {noise}")
        self.base = base
        self.noise = noise

    @property
    def density_bound(self) -> float:
        """The bound κ = 1 / noise² on the joint density of any two items' values."""
        return 1 / self.noise**2

    def sample(self, count: int, rng: Seed = None) -> list[Knapsack]:
        """Return `count` independent perturbations of the base instance.

        `rng` is a seed or a numpy generator. With None, the result differs on each call.
        """
        base = self.base
        shape = _validate_shape(count, len(base.values))
        perturbations = 1 - np.random.default_rng(rng).random(shape)
        max_value = base.values.max()
        normalized_values = base.values / max_value if max_value > 0 else base.values
        values = (1 - self.noise) * normalized_values + self.noise * perturbations
        return [Knapsack(row, base.sizes, base.capacity) for row in values]
