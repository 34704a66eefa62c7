"""The interface of a family of algorithms, and the validation of instance data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels.evaluation import find_first_outside
from dispersion._limits import MAX_INPUT_MAGNITUDE
from dispersion._typing import Array
from dispersion.piecewise import Piece, Piecewise

# The limit on a generator's `count`, so that a mistyped one fails before it exhausts memory.
MAX_GENERATED_INSTANCES = 10**7


class Solution(Protocol):
    """The result of one run of an algorithm. Each family adds fields for what was chosen."""

    @property
    def value(self) -> float:
        """The objective value of the solution."""


class Family(ABC):
    """One problem instance, together with an algorithm for it that has one real parameter."""

    __slots__ = ()

    @abstractmethod
    def solve(self, rho: float, /) -> Solution:
        """Run the algorithm once with the parameter `rho`, and return a result with a `value`."""

    @abstractmethod
    def curve(self, domain: Sequence[float]) -> Piecewise:
        """Return the solution's value as a function of the parameter, on an interval.

        Parameters
        ----------
        domain : (float, float)
            The closed interval of parameters to cover.

        Returns
        -------
        Piecewise
            A curve that equals ``solve(rho).value`` at every float rho in the domain.
        """

    @property
    @abstractmethod
    def upper_bound(self) -> float:
        """A value that no solution of this instance exceeds."""

    @property
    def scale(self) -> float:
        """The divisor in `utility`, which is `upper_bound`, or 1 if that is not positive."""
        bound = self.upper_bound
        return bound if bound > 0 else 1.0

    def utility(self, domain: Sequence[float]) -> Piecewise:
        """Return `curve` on the interval `domain`, divided by `scale` so that it is at most 1."""
        return self.curve(domain) / self.scale

    def piece(self, rho: float, domain: Sequence[float]) -> Piece:
        """Return `(left, right, value)` for the piece of `curve(domain)` that contains `rho`.

        That is the feedback that a `SemiBandit` on the interval `domain` needs after playing `rho`.
        """
        return self.curve(domain).piece(rho)


def validate_nonnegative_array(name: str, numbers: ArrayLike, max_length: int) -> Array:
    """Return the argument `numbers` as an immutable one-dimensional float array.

    Raise a `ValueError` that mentions `name` if there are more than `max_length` entries, or if one
    is negative, NaN or above `MAX_INPUT_MAGNITUDE`.
    """
    array = np.asarray(numbers, float)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list of numbers, got shape {array.shape}")
    if len(array) > max_length:
        raise ValueError(f"{len(array):,} {name} are more than the limit of {max_length:,}")
    array = np.frombuffer(array.tobytes())  # backed by bytes, so it cannot be made writeable
    index = find_first_outside(array, 0.0, MAX_INPUT_MAGNITUDE)
    if index >= 0:
        problem = "negative" if array[index] < 0 else f"NaN or above {MAX_INPUT_MAGNITUDE:g}"
        raise ValueError(f"{name} must not be {problem}, but item {index} has {array[index]}")
    return array
