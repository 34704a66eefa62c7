"""Splitting CSV text into rows and fields."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from dispersion.io.errors import create_line_error
from dispersion.io.text import MAX_CHARACTERS, SourceFile, normalize_text

_SEPARATOR_SAMPLE_LINES = 20  # an arbitrary sample, taken at the end because titles are at the top
_QUOTED_FIELD_OR_COMMENT = re.compile(r'"[^"]*"|[ \t]#\s.*')
_SPACING_OR_UNIT = re.compile(r"[\s_-]|(?<=.)[(\[].*[)\]]\s*$")


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces, underscores, hyphens or a unit in brackets."""
    return _SPACING_OR_UNIT.sub("", normalize_text(name).lower())


def detect_separator(text: str) -> str:
    """Return the tab, semicolon or comma that occurs, unquoted, in most of the last lines.

    If the very last line of `text` has none of these, the separator is a space.
    """
    masked_text = _QUOTED_FIELD_OR_COMMENT.sub("x", text.rstrip(" \t\n,;"))
    last_lines = masked_text.rsplit("\n", _SEPARATOR_SAMPLE_LINES)[-_SEPARATOR_SAMPLE_LINES:]
    last_lines = [line.strip() for line in last_lines]
    candidates = "\t;,"  # the first wins a tie
    if not any(separator in last_lines[-1] for separator in candidates):
        return " "
    return max(candidates, key=lambda separator: sum(separator in line for line in last_lines))


def iter_csv_rows(
    source: SourceFile, separator: str, first_line_number: int = 1, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield `(line_number, fields)` for each non-blank CSV row from `first_line_number` on.

    A row of several lines has the number of its last. If `strict`, invalid quoting raises
    `FormatError`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    skipped_line_count = first_line_number - 1
    lines = islice(io.StringIO(source.text), skipped_line_count, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line_number = skipped_line_count
    try:
        for row in reader:
            line_number = skipped_line_count + reader.line_num
            if any(map(str.strip, row)):
                yield line_number, row
    except csv.Error as error:
        cause = f"cut short or wrongly quoted ({error})"
        raise create_line_error(source.name, line_number + 1, cause) from None


def split_csv_line(line: str, separator: str) -> list[str]:
    """Return the fields of one CSV `line`, or [] if it is blank. Invalid quoting is tolerated."""
    rows = iter_csv_rows(SourceFile("", line), separator, strict=False)
    return next((fields for _, fields in rows), [])


def trim_row(row: list[str]) -> list[str]:
    """Return a copy of `row` without whitespace around its fields or empty fields at its end."""
    fields = list(map(str.strip, row))
    while fields and not fields[-1]:
        fields.pop()
    return fields
