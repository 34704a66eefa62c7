"""Files of numeric rows, tokenised into fields whatever their separators and comments."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from dispersion._limits import MAX_INPUT_MAGNITUDE
from dispersion._typing import Array
from dispersion.io.errors import FormatError, Message, create_line_error, quote_field
from dispersion.io.text import SourceFile, is_number, parse_number

type LineIndices = range | Array  # indices of a `LineReader`'s lines

MAX_QUOTED_LINE_LENGTH = 60  # characters; an arbitrary limit that keeps a message short
_MAX_TITLE_LINES = 100_000  # an arbitrary limit on the search for a header

_COMMENT = re.compile(r"(?:#|(?<!\S)//|^[ \t]*%).*", re.MULTILINE)
_EMPTY_FIELD = re.compile(r"[,;][ \t]*[,;][ \t]*[-+.\d]")
_COMMA_BETWEEN_DIGITS = re.compile(r"\d,\d")
# Numbers that a space, a tab or a semicolon separates, or a quoted number with a comma in it.
_NON_COMMA_SEPARATOR = re.compile(r"""[\d"'][ \t]*[ \t;][ \t]*["']?[-+.\d]|["']-?\d+,\d+["']""")
# A field that starts with a letter, is not "nan" or "inf", and is not a single letter at the end.
_WORD = re.compile(r"(?<!\S)(?!(?:nan|inf|infinity)\b)[^\W\d_](?:\S| +\S)")
_SEPARATORS_TO_SPACES = str.maketrans(",;\"'\t", "     ")


class LineReader:
    """The lines of a file that are neither blank nor comments, in lower case.

    An *index* counts these lines from 0. A *line number* counts all lines of the file from 1.
    """

    def __init__(self, source: SourceFile) -> None:
        """Split `source` into lines, and raise `FormatError` if none has any content."""
        self.file_name = source.name
        self._text_with_comments = source.text.lower()
        text = self._text_with_comments
        if "#" in text or "%" in text or "//" in text:
            text = _COMMENT.sub("", text)
        stripped_lines = list(map(str.strip, text.translate(_SEPARATORS_TO_SPACES).split("\n")))
        has_content = np.fromiter(map(bool, stripped_lines), bool, len(stripped_lines))
        self._line_numbers = np.flatnonzero(has_content) + 1
        # Only commas and semicolons can be ambiguous, so other files need no second copy.
        self._texts_with_separators: list[str] = []
        if "," in text or ";" in text:
            self._texts_with_separators = list(compress(text.split("\n"), stripped_lines))
        #: Each line's text, with spaces in place of its separators and quotes.
        self.texts = list(filter(None, stripped_lines))
        if not self.texts:
            raise FormatError(f"{self.file_name}: the file is empty")

    def __len__(self) -> int:
        return len(self.texts)

    def get_fields(self, index: int) -> list[str]:
        """Return the fields of the line at `index`, or [] if that is past the last line."""
        return self.texts[index].split() if index < len(self.texts) else []

    def count_fields(self, index: int) -> int:
        """Return the number of fields in the line at `index`, or 0 past the last line."""
        return len(self.get_fields(index))

    def get_line_number(self, index: int) -> int:
        """Return the file's line number, from 1, of the line at `index` or else of the last."""
        return int(self._line_numbers[min(index, len(self) - 1)])

    def get_header_search_range(self) -> range:
        """Return the indices of the leading lines, in which a reader searches for a header."""
        return range(min(len(self), _MAX_TITLE_LINES))

    def get_lines_above(self, index: int) -> list[tuple[int, str]]:
        """Return `(line_number, text)` for the file's lines above `index`, the nearest first.

        Comments and blank lines are included.
        """
        line_count = self.get_line_number(index)
        if index < len(self):
            line_count -= 1
        texts = self._text_with_comments.split("\n", line_count)[:line_count]
        numbered_lines = list(enumerate(map(str.strip, texts), 1))
        numbered_lines.reverse()
        return numbered_lines[:_MAX_TITLE_LINES]

    def is_data_line(self, index: int) -> bool:
        """Return whether the line starts with a number and, unlike "2026 orders", has no word."""
        return is_number(self.get_fields(index)[0]) and not _WORD.search(self.texts[index])

    def quote_line(self, index: int) -> str:
        """Return the line at `index`, with its comment, truncated and quoted for an error."""
        line_number = self.get_line_number(index)
        text = self._text_with_comments.split("\n", line_number)[line_number - 1].strip()
        if len(text) > MAX_QUOTED_LINE_LENGTH:
            text = text[: MAX_QUOTED_LINE_LENGTH - len("...")] + "..."
        return repr(text)

    def create_error(self, index: int, cause: Message) -> FormatError:
        """Return an error that names `cause` and the line at `index`, or else the last line."""
        return create_line_error(self.file_name, self.get_line_number(index), cause)

    def create_quoting_error(self, index: int, cause: Message) -> FormatError:
        """Return an error that names `cause`, and names and quotes the line at `index`."""
        return self.create_error(index, t"{cause}: {self.quote_line(index)}")

    def parse_row(
        self,
        index: int,
        field_names: Sequence[str],
        *,
        keyword_count: int = 0,
        position_note: str = "",
    ) -> list[float]:
        """Return one finite number for each of `field_names`, from the line at `index`.

        The first `keyword_count` fields are skipped. Any other content raises `FormatError`, and
        `position_note`, such as " as row 2 of 9", is added to the error about the field count.
        """
        layout = " ".join(field_names)
        if index >= len(self):
            raise self.create_error(index, f"the file is cut short: '{layout}' is missing")
        self.check_separators(range(index, index + 1))
        fields = self.get_fields(index)[keyword_count:]
        if len(fields) != len(field_names):
            raise self.create_error(
                index, f"expected '{layout}'{position_note}, found {self.quote_line(index)}"
            )
        return self._parse_finite_numbers(index, zip(field_names, fields, strict=True))

    def parse_rows(
        self, indices: LineIndices, field_names: Sequence[str], *, keyword_count: int = 0
    ) -> Array:
        """Return the lines at `indices` as finite numbers, of shape (indices, field_names).

        The first `keyword_count` fields of a line are skipped. Raises `FormatError` at the first
        line that is invalid or missing.
        """
        texts = _select_texts(self.texts, indices)
        self.check_separators(indices)
        column_count = len(field_names)
        if len(texts) == len(indices):
            matrix = _parse_matrix(texts, keyword_count, column_count)
            if matrix is not None:
                return matrix
        if texts:
            row_index = _find_first_invalid_row(texts, keyword_count, column_count)
            self.parse_row(  # raises if the row is invalid
                indices[row_index],
                field_names,
                keyword_count=keyword_count,
                position_note=f" as row {row_index + 1:,} of {len(indices):,}",
            )
        layout = " ".join(field_names)
        raise self.create_error(
            len(self),
            f"the file is cut short: {len(texts):,} of {len(indices):,} rows '{layout}' are there",
        )

    def parse_ragged_rows(self, start_index: int) -> tuple[Array, Array]:
        """Return `(numbers, row_lengths)` for the lines from `start_index` to the end.

        `numbers` holds all their numbers in one flat array, and `row_lengths` the count per line.
        """
        indices = range(start_index, len(self))
        self.check_separators(indices)
        texts = self.texts[start_index:]
        row_lengths = np.fromiter(map(len, map(str.split, texts)), int, len(texts))
        joined_row = [" ".join(texts)] if texts else []
        numbers = _parse_matrix(joined_row, 0, int(row_lengths.sum()))
        if numbers is None:
            for index in indices:  # raises at the first invalid field
                named_fields = (("field", field) for field in self.get_fields(index))
                self._parse_finite_numbers(index, named_fields)
        assert numbers is not None
        return numbers.ravel(), row_lengths

    def _parse_finite_numbers(
        self, index: int, named_fields: Iterable[tuple[str, str]]
    ) -> list[float]:
        """Return the number in each `(name, field)` pair of the line at `index`.

        Raises `FormatError`, with the name, if a field is not finite or is too large.
        """
        numbers = []
        for name, field in named_fields:
            number = parse_number(field)
            if not abs(number) <= MAX_INPUT_MAGNITUDE:
                cause = "not a finite number"
                if math.isfinite(number):
                    cause = f"above {MAX_INPUT_MAGNITUDE:g}"
                raise self.create_error(index, f"the {name} {quote_field(field)} is {cause}")
            numbers.append(number)
        return numbers

    def validate_count(self, index: int, count: float, plural_noun: str, maximum: int) -> int:
        """Return a header's `count` as an int, before anything of that size is allocated.

        Raises `FormatError` at the line `index` unless it is an integer from 0 to `maximum`.
        """
        if count < 0 or count != int(count):
            raise self.create_error(
                index, f"the number of {plural_noun} must be whole, got {count:g}"
            )
        if count > maximum:
            raise self.create_error(
                index, f"{count:,.0f} {plural_noun} are more than the limit of {maximum:,}"
            )
        return int(count)

    def check_separators(self, indices: LineIndices) -> None:
        """Raise `FormatError` if a line at `indices` has a decimal comma or an empty field."""
        if not self._texts_with_separators:
            return
        texts = _select_texts(self._texts_with_separators, indices)
        # Substring tests on all the lines at once spare most files the regexes on each line.
        block = "\n".join(texts)
        has_mixed_separators = "," in block and any(other in block for other in " \t;\"'")
        if not (has_mixed_separators or ";" in block or ",," in block):
            return
        for index, text in zip(indices, texts, strict=False):
            if _COMMA_BETWEEN_DIGITS.search(text) and _NON_COMMA_SEPARATOR.search(text):
                raise self.create_error(
                    index,
                    f"{self.quote_line(index)} has a decimal comma or a thousands separator; "
                    "write numbers as 1234.5",
                )
            if _EMPTY_FIELD.search(text.lstrip(",; \t")):
                raise self.create_error(index, f"{self.quote_line(index)} has an empty field")

    def check_title_is_not_header(self, header_index: int, row_count: int) -> None:
        """Raise `FormatError` if the text line above `header_index` could be the real header.

        A title such as "3 items, capacity 10" could be if it holds the number `row_count + 1`: the
        supposed header would then be one more data row, besides the `row_count` below it.
        """
        if header_index == 0:
            return
        title_index = header_index - 1
        title = self.texts[title_index]
        integers = re.findall(r"\d+", title)
        if str(row_count + 1) in integers and (len(integers) > 1 or title[0].isdigit()):
            raise self.create_error(
                title_index,
                f"{self.quote_line(title_index)} fits as a title and as the header; "
                "make it a # comment, or leave only its numbers",
            )

    def check_all(self, indices: LineIndices, is_valid: Array, cause: str) -> None:
        """Raise `FormatError` with `cause` at the line of the first false entry of `is_valid`.

        Entry `i` of that Boolean array belongs to the line at `indices[i]`.
        """
        if not is_valid.all():
            first_invalid = int(np.argmin(is_valid))
            raise self.create_quoting_error(int(indices[first_invalid]), cause)

    def check_distinct(self, indices: LineIndices, keys: Array, cause: str) -> None:
        """Raise `FormatError` with `cause` at the line of the first key that repeats another.

        `keys[i]` belongs to the line at `indices[i]`.
        """
        is_increasing = (keys[1:] > keys[:-1]).all()  # the usual case, which needs no sort
        if is_increasing or np.diff(np.sort(keys)).all():
            return
        _, first_occurrences = np.unique(keys, return_index=True)
        is_first_occurrence = np.zeros(len(keys), bool)
        is_first_occurrence[first_occurrences] = True
        self.check_all(indices, is_first_occurrence, cause)


def _select_texts(texts: list[str], indices: LineIndices) -> list[str]:
    """Return the entries of `texts` at `indices`. A range may extend past the end."""
    if isinstance(indices, range):
        return texts[indices.start : indices.stop]
    return list(map(texts.__getitem__, indices.data))


def _parse_matrix(texts: list[str], keyword_count: int, column_count: int) -> Array | None:
    """Return the lines `texts` as floats of shape (texts, column_count), or None if one is invalid.

    A valid line has `keyword_count` ignored fields, then finite numbers within the input limit.
    """
    dtype = np.dtype([("keywords", "U1", (keyword_count,)), ("numbers", float, (column_count,))])
    try:
        records = np.loadtxt(texts, dtype, comments=None, ndmin=1) if texts else np.empty(0, dtype)
    except ValueError:
        return None
    matrix = records["numbers"]
    return matrix if abs(matrix).max(initial=0) <= MAX_INPUT_MAGNITUDE else None


def _find_first_invalid_row(texts: list[str], keyword_count: int, column_count: int) -> int:
    """Return the index of the first invalid line of `texts`, by bisection, or else the last index.

    A valid line has `keyword_count` ignored fields, then `column_count` finite numbers.
    """
    start = 0
    stop = len(texts)
    while stop - start > 1:
        middle = (start + stop) // 2
        if _parse_matrix(texts[start:middle], keyword_count, column_count) is None:
            stop = middle
        else:
            start = middle
    return start
