"""Checks and conversions of what users pass in, and of what their functions return."""

import math
import numbers
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dispersion._limits import MAX_CURVE_MAGNITUDE, MAX_INPUT_MAGNITUDE
from dispersion._typing import Array, Interval

_PYTHON_NUMBERS = (float, int)  # a constant, since `float | int` would be rebuilt in each call


class TraceError(ValueError):
    """The function cannot be traced exactly. The message says why, and what to do instead."""


def validate_interval(ends: Sequence[float], name: str = "the domain") -> Interval:
    """Return `ends` as finite floats with low < high, or raise a `ValueError` about `name`."""
    try:
        low, high = map(float, ends)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a pair (low, high), got {ends!r}") from None
    if not -MAX_CURVE_MAGNITUDE <= low < high <= MAX_CURVE_MAGNITUDE:
        raise ValueError(f"{name} must be finite with low < high, got ({low}, {high})")
    return low + 0.0, high + 0.0


def convert_scalar(value: Any) -> float:
    """Return the float that a user's function, or a user's reward, stands for.

    Real numbers, `Decimal`, and arrays or tensors with one entry are accepted. A masked value
    becomes NaN. Anything else raises `TypeError`.
    """
    if isinstance(value, _PYTHON_NUMBERS):
        return float(value)
    if np.ma.is_masked(value):
        return math.nan
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    # An array with several entries also has `__float__`, and a long double is its own item.
    is_array = hasattr(value, "item") and not isinstance(value, numbers.Real)
    if is_array or not hasattr(value, "__float__"):
        raise TypeError(f"expected one real number, got {reprlib.repr(value)}")
    return float(value)


def convert_array(values: Any) -> Array:
    """Return a new float array of a user's `values`, with NaN for masked entries."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), math.nan)
    return np.array(values, float)


def validate_reward(reward: Any, low: float, high: float) -> float:
    """Return `reward` as a float, or raise `ValueError` if it is outside [`low`, `high`]."""
    try:
        number = convert_scalar(reward)
    except TypeError:
        raise TypeError(f"the reward must be a number, not a {type(reward).__name__}") from None
    if not low <= number <= high:
        raise ValueError(f"the reward {reward} is not in the learner's utility_range {[low, high]}")
    return number


def validate_result(result: Any, rho: Any = None) -> float:
    """Return a function's `result` as a finite float, or raise `ValueError` that names `rho`."""
    try:
        number = float(result) if isinstance(result, float) else convert_scalar(result)
    except TypeError, OverflowError:
        number = math.nan
    if not abs(number) <= MAX_INPUT_MAGNITUDE:
        location = "" if rho is None else f" at {rho}"
        raise ValueError(
            f"the function must return a finite number of size at most {MAX_INPUT_MAGNITUDE:g}, "
            f"but gave {reprlib.repr(result)}{location}"
        )
    return number


def validate_flag(name: str, flag: object) -> bool:
    """Return the argument `name` as a Boolean. Text raises `TypeError`, since "no" is true."""
    if isinstance(flag, str):
        raise TypeError(f"{name} must be True or False, not the text {flag!r}")
    return bool(flag)


def validate_finite(name: str, number: float) -> float:
    """Return the argument `name` as a float, or raise `ValueError` if it is not finite."""
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    return float(number)


def validate_positive(name: str, number: float) -> float:
    """Return the argument `name` as a float, or raise an error unless it is positive and finite."""
    if isinstance(number, str):
        raise TypeError(f"{name} must be a number, not the text {number!r}")
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {number}")
    return float(number)


def validate_probability(name: str, number: float) -> float:
    """Return the argument `name` as a float, or raise `ValueError` unless it is between 0 and 1."""
    if not 0 < number < 1:
        raise ValueError(f"{name} must be between 0 and 1, got {number}")
    return float(number)


def validate_count(name: str, count: int, maximum: int) -> int:
    """Return the argument `name` as an integer, which must be from 1 to `maximum`."""
    if not isinstance(count, numbers.Real) or not 1 <= count <= maximum or count != int(count):
        raise ValueError(f"{name} must be a whole number from 1 to {maximum:,}, got {count!r}")
    return int(count)


def validate_instances(instances: Any) -> list[Any]:
    """Return a user's collection of `instances` as a non-empty list. A dict gives its values."""
    if callable(instances) and not isinstance(instances, Iterable):
        raise TypeError(
            "expected a list but got one curve or function; write [function] or [curve]"
        )
    instance_list = list(instances.values() if isinstance(instances, Mapping) else instances)
    if not instance_list:
        raise ValueError("the batch is empty: at least one instance is needed")
    return instance_list
