"""Conventions of the whole library: signs, seeds, calls, tolerances, labels and warnings."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispersion._typing import Array, Interval, Seed
from dispersion._validation import validate_flag

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep
_RELATIVE_TOLERANCE = 1e-9  # far above the rounding error of a long sum
_ZERO_TOLERANCE = 1e-12  # of the largest entry


def derive_generator(rng: Seed) -> np.random.Generator:
    """Return `rng` if it is a generator, and else one that is independent of `default_rng(rng)`.

    A learner that drew the very numbers of the simulator beside it would see biased rewards.
    """
    if isinstance(rng, np.random.Generator):
        return rng
    return np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=4))


def get_sign(minimise: object) -> float:
    """Return -1 if `minimise` is true, and else 1. A value times this sign is to be maximised."""
    return -1.0 if validate_flag("minimise", minimise) else 1.0


def get_worst_and_best(limits: Interval, sign: float) -> Interval:
    """Return the range `limits` with its worst end first. `sign` is -1 for costs, and else 1."""
    return limits if sign > 0 else (limits[1], limits[0])


def call_function(function: Any, argument: Any) -> Any:
    """Call a user's `function` with a dict `argument` as keywords, and with any other as it is.

    An array is copied, since the function may change it.
    """
    if type(argument) is dict:
        return function(**argument)
    return function(argument.copy() if type(argument) is np.ndarray else argument)


def warn_user(message: str) -> None:
    """Issue a `UserWarning` that points at the first caller outside this package."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def are_arrays_close(actual: Array, expected: Array) -> bool:
    """Return whether two arrays are equal up to rounding, which may also perturb a zero."""
    zero_tolerance = _ZERO_TOLERANCE * np.abs(expected).max()
    return np.allclose(actual, expected, rtol=_RELATIVE_TOLERANCE, atol=zero_tolerance)


def make_read_only(array: Array) -> Array:
    """Make `array` read-only, and return it."""
    array.flags.writeable = False
    return array


def get_labels(data: Any) -> list[Any] | None:
    """Return the keys of a dict or a pandas Series, or None for `data` that go by position."""
    return list(data.keys()) if hasattr(data, "keys") else None


def order_by_label(entry_name: str, data: Any, labels: Sequence[Any], owner_name: str) -> list[Any]:
    """Return the entries of a dict or a pandas Series in the order of `labels`.

    A missing or repeated label raises `ValueError`, as in "no <entry_name> for <owner_name> 3".
    """
    entries = dict(data.items())
    if len(entries) < len(data):
        raise ValueError(
            f"the {entry_name}s have a label twice, so they cannot be matched by label"
        )
    for label in labels:
        if label not in entries:
            raise ValueError(
                f"there is no {entry_name} for {owner_name} {label!r}; "
                "to match by position, pass a list"
            )
    return [entries[label] for label in labels]
