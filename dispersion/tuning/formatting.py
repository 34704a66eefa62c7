"""A tuned parameter as text, with enough digits to be typed back in."""

import reprlib
from collections.abc import Hashable, Mapping

from dispersion._typing import Interval

_MIN_DIGITS = 6
_MAX_DIGITS = 17  # enough for any float
_MAX_ROUNDING_FRACTION = 1e-4  # of a side's length


def format_within(number: float, side: Interval) -> str:
    """Return `number` with enough digits to locate it on `side`, however narrow that is."""
    low, high = side
    tolerance = _MAX_ROUNDING_FRACTION * (high - low)
    for digits in range(_MIN_DIGITS, _MAX_DIGITS):
        text = f"{number:.{digits}g}"
        if low <= float(text) <= high and abs(float(text) - number) <= tolerance:
            return text
    return repr(float(number))


def format_entries(entries: Mapping[Hashable, object], sides: Mapping[Hashable, Interval]) -> str:
    """Return a parameter's `entries` in parentheses, each after its name if it has one.

    `sides` has the range of each tuned entry. The others are fixed, and may be large data.
    """
    texts = []
    for key, entry in entries.items():
        if isinstance(entry, float) and key in sides:
            text = format_within(entry, sides[key])
        else:
            text = reprlib.repr(entry)
        texts.append(f"{key}={text}" if isinstance(key, str) else text)
    return f"({', '.join(texts)})"
