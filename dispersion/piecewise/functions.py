"""Batches that are backed by a list, such as that of utilities which can only be called."""

from typing import Any

import numpy as np

from dispersion._typing import Array
from dispersion.piecewise.dispersion_measures import HyperplaneDispersion
from dispersion.piecewise.protocol import PlayableBatch


class ListBatch(PlayableBatch):
    """A batch that keeps its utilities in a list."""

    def __init__(self, utilities: list[Any]) -> None:
        self._utilities = utilities

    def __len__(self) -> int:
        return len(self._utilities)

    def __getitem__(self, index: int | slice) -> Any:
        """Return one utility, or for a slice a batch of the same class."""
        if isinstance(index, slice):
            return type(self)(self._utilities[index])
        return self._utilities[index]


class CallableBatch(ListBatch):
    """Users' own utilities. To be played, each must map an array of points to their values."""

    def require_within(self, low: float, high: float) -> None:
        """Do nothing: a callable's range is not known in advance, so the learner checks rewards."""

    def get_comparators(self, net: Array | None, sign: float) -> Array:
        """Return the learner's `net` as the points that regret is measured against.

        Raise `ValueError` if it is None, since a callable's optimum on the domain is unknown.
        """
        if net is None:
            raise ValueError("callables have no known optimum: give points as `against`")
        return np.asarray(net, float)

    def measure_dispersion(self) -> HyperplaneDispersion:
        """Return the jumps that the utilities declare in their attribute `hyperplanes`."""
        if not all(hasattr(utility, "hyperplanes") for utility in self):
            raise TypeError(
                "measure needs Piecewise, Cells or Separable utilities, or ones with "
                "`hyperplanes`. For functions, call compute_curves first"
            )
        planes_by_utility = [np.array(utility.hyperplanes, float, ndmin=2) for utility in self]
        owners = np.repeat(np.arange(len(self)), list(map(len, planes_by_utility)))
        return HyperplaneDispersion(len(self), owners, np.concatenate(planes_by_utility))


class Samples:
    """The evaluation matrix of a `Tuning` that release 0.5 pickled under this name and module.

    It only receives the stored attributes, which unpickling a `Tuning` then converts.
    """
