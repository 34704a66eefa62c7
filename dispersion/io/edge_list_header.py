"""Finding the titles, the header and the column names of a plain edge list."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dispersion.io.csv_rows import normalize_column_name, trim_row
from dispersion.io.edge_list_rows import EdgeTable
from dispersion.io.errors import Option, create_line_error
from dispersion.io.line_reader import MAX_QUOTED_LINE_LENGTH
from dispersion.io.text import COMMENT_PREFIXES, is_number

COLUMNS_HINT = (
    t"say what each is, as in {Option('columns', ('from', 'to', 'weight'))}; "
    t"others may have any name"
)
_HEADER_HINT = t"give {Option('header', True)} or {Option('header', False)}"

_MAX_TITLE_ROWS = 5  # an arbitrary limit on the search for a header
_TAIL_COLUMN_NAME = re.compile(r"#?(source\w*|from(node\w*|id)?|src)")
_HEAD_COLUMN_NAME = re.compile(r"target\w*|dest\w*|to(node\w*|id)?|dst|tgt")
_NUMBERED_NAME_PAIR = re.compile(r"(\D{2,})1,\1[2]")  # matches "node1,node2", but not "A1,A2"
# A comment prefix, and any label after it, as in "# columns: ".
_COMMENT_PREFIX_AND_LABEL = re.compile(r"^\s*(?:[#%]+|//)\s*(?:[^:,;\t]*:)?\s*")
_FIELD_SEPARATOR = re.compile(r"[,;\t]")


class EdgeListOptions(NamedTuple):
    """The user's description of an edge list. None means that it is inferred from the file."""

    header: bool | None = None  # whether a row of column names precedes the edges
    columns: Sequence[str] | None = None  # the meaning of each field of a row


def resolve_columns(table: EdgeTable, options: EdgeListOptions) -> tuple[int, list[str]]:
    """Return the index of the first edge's row in `table`, and the normalised column names.

    The names come from `options.columns`, a header row or a comment, in that order of precedence.
    They are [] if there is none of these.
    """
    first_edge_index, header_names = _find_header(table, options.header)
    if first_edge_index == len(table.rows):
        raise table.create_error(-1, "there are no edges below the header")
    header_index = first_edge_index - 1
    if header_names and len(header_names) != len(table.rows[-1]):
        raise table.create_error(
            header_index, f"the header has {len(header_names)} fields, unlike the last row"
        )
    header_endpoints = find_endpoint_columns(header_names)
    if options.columns is not None:
        given_names = _validate_columns(table, options.columns)
        if header_endpoints and set(header_endpoints) != set(find_endpoint_columns(given_names)):
            raise table.create_error(
                header_index, t"this header contradicts {Option('columns', tuple(options.columns))}"
            )
        return first_edge_index, given_names
    if not header_names:
        return first_edge_index, _find_commented_header(table, first_edge_index)
    if not header_endpoints and any(name in ("", "weight") for name in header_names[:2]):
        raise table.create_error(
            header_index, t"the first two fields are not an edge's ends; {COLUMNS_HINT}"
        )
    return first_edge_index, header_names


def find_endpoint_columns(names: list[str]) -> list[int]:
    """Return `[tail_column, head_column]`, as indices into the normalised column `names`.

    The result is [] unless `names` identify both, as "source" and "target" do.
    """
    if _NUMBERED_NAME_PAIR.fullmatch(",".join(names[:2])):
        return [0, 1]
    endpoint_columns = []
    for pattern in (_TAIL_COLUMN_NAME, _HEAD_COLUMN_NAME):
        matching_names = [name for name in names if pattern.fullmatch(name)]
        if not matching_names:
            return []
        shortest_name = min(matching_names, key=len)  # "source" rather than "sourcetype"
        endpoint_columns.append(names.index(shortest_name))
    return endpoint_columns


def _normalize_names(fields: list[str]) -> list[str]:
    """Return each of a header's `fields` as a normalised column name."""
    return [normalize_column_name(field) for field in fields]


def _find_header(table: EdgeTable, has_header: bool | None) -> tuple[int, list[str]]:
    """Return the index of the first edge's row, and the header's normalised names or [].

    `has_header` is the user's statement of whether a row of column names precedes the edges. If it
    is None, a row that could be either a header or an edge raises `FormatError`.
    """
    rows = table.rows
    if has_header is not False:
        header_index = _find_known_header(table, is_header_certain=bool(has_header))
        if header_index is not None:
            return header_index + 1, _normalize_names(rows[header_index])
    first_index = _count_title_rows(rows, table.column_count)
    first_row = rows[first_index]
    if has_header:
        return first_index + 1, _normalize_names(first_row)
    if has_header is None and len(first_row) == table.column_count:
        later_rows = rows[first_index + 1 :]
        has_number = any(map(is_number, first_row))
        if later_rows and not has_number and not _shares_vertex(first_row, later_rows):
            raise table.create_error(
                first_index, t"this fits as a title and as an edge, or as a header; {_HEADER_HINT}"
            )
    return first_index, []


def _find_known_header(table: EdgeTable, is_header_certain: bool) -> int | None:
    """Return the index of a leading row with column names such as "source" and "target", or None.

    `is_header_certain` means that the user said there is a header. Otherwise this raises
    `FormatError` if that row, or one above it, could be an edge.
    """
    rows = table.rows
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        later_rows = [] if is_header_certain else rows[index + 1 :]
        if len(row) == table.column_count and _is_known_header(table, index, later_rows):
            for title_index, title in enumerate(rows[:index]):
                if len(title) == table.column_count and _shares_vertex(title, later_rows):
                    raise table.create_error(
                        title_index, t"this edge stands above a header; {_HEADER_HINT}"
                    )
            return index
    return None


def _is_known_header(table: EdgeTable, row_index: int, later_rows: list[list[str]]) -> bool:
    """Return whether the row at `row_index` is a header that names an edge's two endpoint columns.

    `later_rows` are the rows below it, or [] to skip these tests: "node1 node2" is an edge if they
    have similar vertices, and a name such as "target" that is also a vertex raises `FormatError`.
    """
    row = table.rows[row_index]
    names = _normalize_names(row)
    endpoint_columns = find_endpoint_columns(names)
    if not endpoint_columns:
        return False
    later_vertices = (vertex for edge in later_rows for vertex in edge[:2])
    if numbered_pair := _NUMBERED_NAME_PAIR.fullmatch(",".join(names[:2])):
        stem = numbered_pair[1]
        return not any(normalize_column_name(vertex).startswith(stem) for vertex in later_vertices)
    endpoint_names = {row[column] for column in endpoint_columns}
    if not endpoint_names.isdisjoint(later_vertices):
        raise table.create_error(
            row_index, t"this fits as the header and as an edge; {_HEADER_HINT}"
        )
    return True


def _shares_vertex(row: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether one of the first two fields of `row` is among those of any of `other_rows`."""
    endpoints = set(row[:2])
    return any(not endpoints.isdisjoint(other[:2]) for other in other_rows)


def _count_title_rows(rows: list[list[str]], column_count: int) -> int:
    """Return how many leading `rows` of an edge list are titles.

    A title does not have `column_count` fields, is not all numbers, and has no vertex among its
    first two words. If such rows are many, or outnumber the rest, none counts as a title.
    """
    first_full_index = next(index for index, row in enumerate(rows) if len(row) == column_count)
    if first_full_index > min(_MAX_TITLE_ROWS, len(rows) - first_full_index):
        return 0
    vertices = {vertex for row in rows[first_full_index:] for vertex in row[:2]}
    for index in range(first_full_index):
        words = re.split(r"[\s,;]+", " ".join(rows[index]))
        if all(map(is_number, words)) or not vertices.isdisjoint(words[:2]):
            return index
    return first_full_index


def _validate_columns(table: EdgeTable, columns: Sequence[str]) -> list[str]:
    """Return the user's `columns` as normalised names, one for each column of `table`.

    Raises `ValueError` if their number is wrong, an endpoint is missing or the weight is misnamed.
    """
    names = [normalize_column_name(str(name)) for name in columns]
    if isinstance(columns, str) or not find_endpoint_columns(names):
        raise ValueError(f"columns must list 'from' and 'to', and may list 'weight': {columns!r}")
    if "weight" not in names and any(name == "w" or "weight" in name for name in names):
        raise ValueError(f"in columns, the weight must be called 'weight': {columns!r}")
    if len(names) != table.column_count:
        raise table.create_error(
            -1,
            t"{Option('columns')} lists {len(names)} fields, "
            t"and the last row has {table.column_count}",
        )
    return names


def _find_commented_header(table: EdgeTable, first_edge_index: int) -> list[str]:
    """Return the normalised column names in the nearest comment above the first edge, or [].

    A comment that seems to list the columns, but with unknown names for the endpoints, raises
    `FormatError` if it has a third column that is not the weight.
    """
    leading_line_count = table.line_numbers[first_edge_index] - 1
    leading_lines = table.source.text.split("\n", leading_line_count)[:-1]
    for line_number, line in reversed(list(enumerate(leading_lines, 1))):
        if not line.lstrip().startswith(COMMENT_PREFIXES):
            continue
        comment = _COMMENT_PREFIX_AND_LABEL.sub("", line)
        has_separators = bool(_FIELD_SEPARATOR.search(comment))
        fields = _FIELD_SEPARATOR.split(comment) if has_separators else comment.split()
        names = [name.strip("\"'") for name in _normalize_names(trim_row(fields))]
        if len(names) != table.column_count or any(map(is_number, names)):
            continue
        if find_endpoint_columns(names):
            return names
        resembles_header = (
            (has_separators and table.separator != " ")
            or "\t" in comment
            or "weight" in names
            or names[0][:-1] == names[1][:-1]  # as in "u v year" or "node_a node_b year"
        )
        if resembles_header and table.column_count > 2 and names[2] not in ("weight", "w"):
            raise create_line_error(
                table.source.name,
                line_number,
                t"{line[:MAX_QUOTED_LINE_LENGTH]!r} may or may not name the columns; "
                t"{COLUMNS_HINT}",
            )
    return []
