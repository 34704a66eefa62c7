"""Splitting a plain edge list into rows of fields."""

import re
from dataclasses import dataclass

from dispersion.io.csv_rows import detect_separator, iter_csv_rows, trim_row
from dispersion.io.errors import FormatError, Message, create_line_error
from dispersion.io.text import SourceFile

_MAX_QUOTED_ROW_LENGTH = 80  # characters; an arbitrary limit that keeps a message short
# The prefix must be followed by whitespace or a rule, because a vertex may be named "#tag".
_COMMENT_LINE = re.compile(r"^[ \t]*(?:[#%]+|//)(?:[ \t].*|[-=*]*)$", re.MULTILINE)
_TRAILING_COMMENT = re.compile(r"[ \t]#[ \t].*")
# An edge's attribute dict, as networkx writes it. Group 1 is the weight, if there is one.
_NETWORKX_ATTRIBUTES = re.compile(
    r"(?<=[\s,;])\{(?=['}])(?:.*?'weight': (?:np\.\w+\()?([^,})]+))?.*\}$", re.MULTILINE
)


@dataclass
class EdgeTable:
    """The rows of a plain edge list, without comments or blank lines, and their line numbers."""

    source: SourceFile
    separator: str
    rows: list[list[str]]
    line_numbers: list[int]
    column_count: int  # that of the last row, which is neither a title nor a header

    def create_error(self, row_index: int, cause: Message) -> FormatError:
        """Return an error that names `cause`, and names and quotes the row at `row_index`."""
        quoted_row = repr(self.rows[row_index])[:_MAX_QUOTED_ROW_LENGTH]
        line_number = self.line_numbers[row_index]
        return create_line_error(self.source.name, line_number, t"{cause}: {quoted_row}")

    def drop_leading_rows(self, row_count: int) -> None:
        """Remove the first `row_count` rows and their line numbers."""
        del self.rows[:row_count]
        del self.line_numbers[:row_count]


def split_edge_rows(source: SourceFile) -> EdgeTable:
    """Return the rows of the plain edge list `source`, split at the separator that it uses.

    A networkx attribute dict becomes one field with its weight, or with 1.
    """
    text = _COMMENT_LINE.sub("", source.text)
    if "{" in text:
        text = _NETWORKX_ATTRIBUTES.sub(lambda match: match[1] or "1", text)
    separator = detect_separator(text)
    if separator in " \t":
        text = _TRAILING_COMMENT.sub("", text.replace("\t", separator))
    cleaned_source = SourceFile(source.name, text + "\n")
    numbered_rows = list(iter_csv_rows(cleaned_source, separator, strict=False))
    if '"' in text and any("\n" in field for _, row in numbered_rows for field in row):
        # A field spans lines. Strict parsing raises if its quote is never closed.
        numbered_rows = list(iter_csv_rows(cleaned_source, separator))
    if not numbered_rows:
        raise FormatError(f"{source.name}: no edges")
    rows = [trim_row(row) for _, row in numbered_rows]
    if separator != " " and len(rows[-1]) > 1:
        _pad_complete_rows(rows, [len(row) for _, row in numbered_rows])
    line_numbers = [line_number for line_number, _ in numbered_rows]
    return EdgeTable(source, separator, rows, line_numbers, len(rows[-1]))


def _pad_complete_rows(rows: list[list[str]], untrimmed_lengths: list[int]) -> None:
    """Pad the complete ones of the trimmed CSV `rows` to one length, in place, with empty fields.

    A row is complete if it has two fields or more, and its untrimmed length is the last row's.
    """
    complete_rows = [
        row
        for row, untrimmed_length in zip(rows, untrimmed_lengths, strict=True)
        if len(row) > 1 and untrimmed_length == untrimmed_lengths[-1]
    ]
    column_count = max(map(len, complete_rows))
    for row in complete_rows:
        row.extend([""] * (column_count - len(row)))
