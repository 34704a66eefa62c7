"""CSV tables whose columns are found by name. A title may precede the header."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dispersion._limits import MAX_INPUT_MAGNITUDE
from dispersion.io.csv_rows import (
    detect_separator,
    iter_csv_rows,
    normalize_column_name,
    split_csv_line,
    trim_row,
)
from dispersion.io.errors import FormatError, Message, Option, create_line_error, quote_field
from dispersion.io.text import COMMENT_PREFIXES, SourceFile, is_number, parse_number
from dispersion.io.total_rows import contains_total_label

DEFAULT_SEPARATORS = ",;\t"

_MAX_TITLE_LINES = 100  # an arbitrary limit on the search for a header
_DECIMAL_COMMA_NUMBER = re.compile(r"\d*,\d+(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_THOUSANDS_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?")


class CsvTable:
    """A CSV file's header, and a cursor over its data rows.

    A *role* is what a column means to the reader, such as "bid". Its *aliases* are the normalised
    names that such a column may have, in order of preference.
    """

    def __init__(
        self,
        source: SourceFile,
        column_aliases: Mapping[str, Sequence[str]],
        separators: str = DEFAULT_SEPARATORS,
    ) -> None:
        """Find the header in `source`, whose delimiter is one of the characters `separators`.

        `column_aliases` maps each expected column, such as "bid", to the names that it may have.
        """
        #: The normalised column names. It is empty if no header was found.
        self.header: list[str] = []
        self.separator = ","
        #: How many roles have a column in the header.
        self.matched_role_count = 0
        #: The line that errors name: the header's, and then that of the latest row yielded.
        self.line_number = 1
        self._source = source
        self._column_aliases = column_aliases
        self._leading_lines = source.text.split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES]
        self._first_data_line_number = 1
        self._has_decimal_comma = False
        self._has_possible_thousands_point = False
        self._locate_header(separators)

    def may_have_total_label(self) -> bool:
        """Return whether "total" or "sum" occurs in the file. If not, no row has that label."""
        return contains_total_label(self._source.text)

    def _locate_header(self, separators: str) -> None:
        """Set the header to the first line that names two expected columns or more, or else one.

        Each of `separators` is tried on each line, and the one that matches most columns is kept.
        """
        for line_number, line in enumerate(self._leading_lines, 1):
            for separator in separators:
                fields = split_csv_line(line, separator)
                names = trim_row([normalize_column_name(field) for field in fields])
                role_count = sum(
                    not set(names).isdisjoint(aliases) for aliases in self._column_aliases.values()
                )
                if len(names) > 1 and role_count > self.matched_role_count:
                    self.header = names
                    self.separator = separator
                    self.matched_role_count = role_count
                    self.line_number = line_number
                    self._first_data_line_number = line_number + 1
            # A comment may list the columns too, so it does not end the search.
            if self.matched_role_count > 1 and not line.startswith(COMMENT_PREFIXES):
                break

    def use_unnamed_columns(self, column_count: int, numeric_columns: Sequence[int]) -> None:
        """Discard the header, and expect rows of `column_count` fields.

        The data then starts at the first row with a number at an index in `numeric_columns`.
        """
        self.header = [""] * column_count
        self.separator = detect_separator(self._source.text)
        for line_number, line in enumerate(self._leading_lines, 1):
            self._first_data_line_number = line_number
            line_with_points = line if self.separator == "," else line.replace(",", ".")
            fields = split_csv_line(line_with_points, self.separator)
            has_number = any(
                is_number(field) for column, field in enumerate(fields) if column in numeric_columns
            )
            if has_number and not line.startswith(COMMENT_PREFIXES):
                break

    def find_column(self, role: str, hint: Message) -> int:
        """Return the index of the column for `role`, such as "bid", by any of its accepted names.

        If none or several match, this raises `FormatError`, ending with the advice `hint`. But of
        two names such as "lotid" and "lot", where one is a prefix of the other, the one that is
        listed first for `role` is taken.
        """
        aliases = self._column_aliases[role]
        matches = [name for alias in aliases for name in self.header if name == alias]
        if not matches:
            raise self.create_error(t"no column {aliases[0]!r} among {self.header}; {hint}")
        preferred, *others = matches
        for other in others:
            is_variant = other.startswith(preferred) or preferred.startswith(other)
            if other == preferred or not is_variant:
                raise self.create_error(
                    t"the {role} may be in {preferred!r} or in {other!r}; {hint}"
                )
        return self.header.index(preferred)

    def iter_rows(self, footer: int | None) -> Iterator[list[str]]:
        """Yield each data row's fields, skipping blank rows, comments and the last `footer` rows.

        `line_number` follows the rows. A row that does not match the header's width raises
        `FormatError`.
        """
        column_count = len(self.header)
        numbered_rows: Iterable[tuple[int, list[str]]] = iter_csv_rows(
            self._source, self.separator, self._first_data_line_number
        )
        if footer:
            data_rows = [(number, row) for number, row in numbered_rows if not _is_comment_row(row)]
            numbered_rows = data_rows[:-footer]
        for line_number, row in numbered_rows:
            self.line_number = line_number
            if len(row) != column_count or not row[-1]:
                if _is_comment_row(row):
                    continue
                if len(row) < column_count or len(trim_row(row)) > column_count:
                    raise self.create_error(
                        f"{len(row)} fields where the header has {column_count}"
                    )
            yield row

    def parse_amount(self, role: str, field: str) -> float:
        """Return the non-negative number in `field`, or raise a `FormatError` that names `role`.

        Between semicolons or tabs, a decimal comma is accepted unless it could group thousands.
        """
        number = parse_number(field)
        if self.separator in ";\t" and ("," in field or "." in field):
            field = field.strip()
            if _THOUSANDS_GROUPED_NUMBER.fullmatch(field):
                if "," not in field:
                    self._has_possible_thousands_point = True
            elif "," in field and _DECIMAL_COMMA_NUMBER.fullmatch(field):
                number = float(field.replace(",", "."))
                self._has_decimal_comma = True
            if self._has_decimal_comma and self._has_possible_thousands_point:
                raise self.create_error(
                    "there are decimal commas, and also a point that could mark thousands; "
                    "write numbers as 1234.5"
                )
        if 0.0 <= number <= MAX_INPUT_MAGNITUDE:
            return number
        raise self._create_amount_error(role, field.strip())

    def _create_amount_error(self, role: str, field: str) -> FormatError:
        """Return the error for a `field` of the column `role` that is no non-negative number."""
        if _THOUSANDS_GROUPED_NUMBER.fullmatch(field):
            cause = "has a mark that could be for thousands; write numbers as 1234.5"
        elif "," in field:
            cause = "is not a finite number from 0 up; write numbers as 1234.5"
        else:
            cause = "is not a finite number from 0 up"
        return self.create_error(f"the {role} {quote_field(field)} {cause}")

    def create_error(self, cause: Message) -> FormatError:
        """Return an error that names the file, the current line and `cause`."""
        return create_line_error(self._source.name, self.line_number, cause)

    def create_total_row_error(self, record_noun: str) -> FormatError:
        """Return the error for a current row that may be a total or a record, such as "a bid"."""
        return self.create_error(
            t"this row fits as a total and as {record_noun}. Delete it or, at the end of the file, "
            t"skip rows with {Option('footer')}; to read every row as data, "
            t"give {Option('footer', 0)}"
        )


def _is_comment_row(row: list[str]) -> bool:
    """Return whether the CSV `row` is a single field that starts with a comment prefix."""
    return len(trim_row(row)) == 1 and row[0].lstrip().startswith(COMMENT_PREFIXES)
