"""Detection of a spreadsheet's total rows, which must not be read as data."""

import math
from collections.abc import Sequence
from numbers import Integral

_TOTAL_LABELS = ("total", "totals", "sum")
_MIN_TERM_COUNT = 3  # in small examples, a number is often the sum of the two before it


def validate_footer(footer: int | None) -> int | None:
    """Return `footer`, the number of final rows to skip or None. Raise `ValueError` if invalid."""
    if footer is not None and not (isinstance(footer, Integral) and footer >= 0):
        raise ValueError(f"footer must be a number of rows from 0 up, got {footer!r}")
    return footer


def contains_total_label(text: str) -> bool:
    """Return whether "total" or "sum" occurs anywhere in `text`, ignoring case."""
    lower_case_text = text.lower()
    return any(label in lower_case_text for label in _TOTAL_LABELS)


def is_total_label(field: str) -> bool:
    """Return whether `field` is "total", "totals" or "sum", ignoring case, spaces and colons."""
    return field.strip(" :").lower() in _TOTAL_LABELS


def ends_with_total_label(field: str) -> bool:
    """Return whether `field` labels a sum, as "Sum", "Total", "Subtotal" or "Grand Totals" do."""
    return is_total_label(field) or field.strip(" :").lower().removesuffix("s").endswith("total")


def is_last_value_a_sum(values: Sequence[float]) -> bool:
    """Return whether the last of `values` is positive and is the sum of all the others.

    With fewer than `_MIN_TERM_COUNT` others, that counts as a coincidence and gives False.
    """
    terms = values[:-1]
    if len(terms) < _MIN_TERM_COUNT:
        return False
    return values[-1] > 0 and math.isclose(values[-1], math.fsum(terms))
