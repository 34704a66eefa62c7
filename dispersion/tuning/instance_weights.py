"""A batch as a statistical sample: how much each instance counts, and which belong together."""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import get_labels, order_by_label
from dispersion._typing import Array


class InstanceWeights:
    """The weight, the group and the label of each of `count` instances.

    Groups are independent of each other. Without any, each instance is a group of its own.
    """

    def __init__(
        self,
        count: int,
        weights: ArrayLike | None,
        groups: Iterable[Hashable] | None,
        labels: list[Hashable] | None,
    ) -> None:
        self.count = count
        self.labels = labels
        #: The user's weights, rescaled, or None if there are none.
        self.given_weights: Array | None = None
        self._given_groups: Array | None = None
        if weights is not None:
            self.given_weights = _validate_weights(
                self.order_like_instances("weight", weights), count
            )
        if groups is not None:
            self._given_groups = _number_groups(self.order_like_instances("group", groups), count)

    def order_like_instances(self, entry_name: str, data: Any) -> Any:
        """Return a user's `data`, one entry for each instance, in the order of the instances.

        A dict is matched by label, and so is a pandas Series if the instances have labels.
        `entry_name`, such as "weight", names an entry in error messages.
        """
        has_other_order = self.labels and get_labels(data) not in (None, self.labels)
        if has_other_order or isinstance(data, Mapping):
            return order_by_label(entry_name, data, self.labels or range(self.count), "curve")
        return data

    def select(self, indices: list[int]) -> InstanceWeights:
        """Return the weights, groups and labels of only the instances at `indices`."""
        weights = None if self.given_weights is None else self.given_weights[indices]
        labels = None if self.labels is None else [self.labels[index] for index in indices]
        return InstanceWeights(len(indices), weights, self.groups[indices].tolist(), labels)

    @cached_property
    def weights(self) -> Array:
        """Each instance's weight, which is 1 by default."""
        return np.ones(self.count) if self.given_weights is None else self.given_weights

    @cached_property
    def groups(self) -> Array:
        """Each instance's group, numbered from 0."""
        return np.arange(self.count) if self._given_groups is None else self._given_groups

    @cached_property
    def group_fractions(self) -> Array:
        """Each group's fraction of the total weight."""
        return np.bincount(self.groups, self.weights) / float(self.weights.sum())

    @property
    def effective_size(self) -> float:
        """The number of equally weighted groups whose mean would be as noisy."""
        return float(1 / (self.group_fractions @ self.group_fractions))

    def compute_mean(self, values: Array) -> float:
        """Return the weighted mean of `values`, one for each instance, from exact sums."""
        if self.given_weights is None:
            return math.fsum(values.tolist()) / len(values)
        return math.fsum((self.weights * values).tolist()) / math.fsum(self.weights.tolist())

    def compute_residuals(self, values: Array) -> Array:
        """Return each group's weighted sum of `values` minus their mean, over the total weight.

        `values` has an entry for each instance. Groups of weight 0 are left out. The results sum to
        0, and their squares give the variance of the mean.
        """
        terms = np.bincount(self.groups, self.weights * (values - self.compute_mean(values)))
        return terms[self.group_fractions > 0] / float(self.weights.sum())

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> Array:
        """Return a random fold number for each instance. A group stays in one fold."""
        has_weight = self.group_fractions > 0
        fold_of_group = np.zeros(len(has_weight), int)
        fold_of_group[has_weight] = rng.permutation(np.count_nonzero(has_weight)) % fold_count
        return fold_of_group[self.groups]


def _validate_weights(weights: ArrayLike, count: int) -> Array:
    """Return `count` weights, scaled by a power of two so that the largest is below 1.

    That scaling rounds nothing. Raises `ValueError` unless they are finite, at least 0,
    and not all 0.
    """
    weights = np.array(weights, float)
    if weights.shape != (count,):
        raise ValueError(f"expected {count:,} weights, one a curve, got shape {weights.shape}")
    is_valid = (weights >= 0) & (weights < math.inf)
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        raise ValueError(
            f"weights must be finite and not negative, but {index} is {weights[index]}"
        )
    if not weights.any():
        raise ValueError("all the weights are zero")
    _, exponent = math.frexp(weights.max())
    scaled_weights: Array = np.ldexp(weights, -exponent)
    return scaled_weights


def _number_groups(groups: Iterable[Hashable], count: int) -> Array:
    """Return a number for each of the `count` labels in `groups`, from 0 by first appearance."""
    number_of_label: dict[Hashable, int] = {}
    try:
        numbers = [number_of_label.setdefault(label, len(number_of_label)) for label in groups]
    except TypeError as error:
        raise TypeError(f"groups must list a label for each curve ({error})") from None
    if len(numbers) != count:
        raise ValueError(f"expected {count:,} group labels, one a curve, got {len(numbers):,}")
    for label, number in number_of_label.items():
        if label is None or str(label == label) != "True":  # NaN, or pandas' NA
            raise ValueError(f"the group of curve {numbers.index(number)} is missing: {label}")
    return np.array(numbers)
