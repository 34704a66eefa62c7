"""Evaluates private records so that no error, warning or exit depends on their values."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from dispersion._conventions import call_function
from dispersion._typing import Algorithm, Array, Interval
from dispersion._validation import validate_result
from dispersion.domains import Box
from dispersion.piecewise import Cells, Piecewise, Separable


class _SuppressExceptions:
    """Suppresses any exception but `KeyboardInterrupt`, since it would reveal its record."""

    def __enter__(self) -> None: ...

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> bool:
        return error_type is not KeyboardInterrupt


@contextlib.contextmanager
def _suppress_diagnostics() -> Iterator[None]:
    """Suppress exceptions and warnings in the block, since they could reveal a private instance.

    Warning filters and numpy's error state are restored, so that no instance affects the next.
    """
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), _SuppressExceptions():
        yield


def get_record_curve(record: Any, domain: Interval) -> Piecewise | None:
    """Return the curve of `record`, one private instance, which is a `Piecewise` or a `Family`.

    Return None if computing a family's curve on `domain` fails. Another type raises `TypeError`.
    """
    if isinstance(record, Piecewise):
        return record
    if not hasattr(record, "curve"):
        raise TypeError(f"expected utilities, instances or functions, got {type(record).__name__}")
    with _suppress_diagnostics():
        curve: Piecewise = record.curve(domain)
        return curve
    return None


def evaluate_record(record: Any, box: Box, points: Array) -> Array:
    """Return the value of `record` at each row of `points` in `box`, or NaN where it has none.

    A record is one private instance: a function, a utility or a `Family`. Only its type and
    dimension can cause an error, and never its values.
    """
    if not callable(record):
        if box.dimension > 1:
            raise ValueError(f"the domain has {box.dimension} dimensions, and a family has 1")
        record = get_record_curve(record, box.sides[0])
        if record is None:
            return np.full(len(points), np.nan)
    if isinstance(record, Piecewise | Cells | Separable):
        return _evaluate_utility(record, points)
    return _evaluate_function(record, box, points)


def _evaluate_function(function: Algorithm, box: Box, points: Array) -> Array:
    """Return the value of `function` at each of the `points` of `box`, or NaN where it fails."""
    values = np.full(len(points), np.nan)
    with _suppress_diagnostics():
        for index, point in enumerate(points):
            with _SuppressExceptions():
                values[index] = validate_result(call_function(function, box.build_argument(point)))
    return values


def _evaluate_utility(utility: Piecewise | Cells | Separable, points: Array) -> Array:
    """Return the value of `utility` at each of `points`, or NaN outside its own domain."""
    dimension = points.shape[1]
    domain = Box(utility.domain)
    if domain.dimension != dimension:
        raise ValueError(f"the domain has {dimension} dimensions, and a utility {domain.dimension}")
    values = np.full(len(points), np.nan)
    is_inside = ((domain.low <= points) & (points <= domain.high)).all(axis=1)
    with _suppress_diagnostics():
        values[is_inside] = utility(points[is_inside] if dimension > 1 else points[is_inside, 0])
    return values
