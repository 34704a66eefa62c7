"""Plain edge lists, whose vertices may have any names."""

import re
from collections.abc import Hashable
from itertools import chain

import numpy as np

from dispersion._limits import MAX_INPUT_MAGNITUDE
from dispersion._typing import Array
from dispersion.io.edge_list_header import (
    COLUMNS_HINT,
    EdgeListOptions,
    find_endpoint_columns,
    resolve_columns,
)
from dispersion.io.edge_list_rows import EdgeTable, split_edge_rows
from dispersion.io.errors import FormatError, Message, Option
from dispersion.io.graph_layouts import EdgeList
from dispersion.io.text import COMMENT_PREFIXES, SourceFile, parse_number
from dispersion.problems.graphs import MAX_VERTICES

# The first line of Matrix Market, of a bipartite graph, or of DIMACS and PACE.
_OTHER_FORMAT_SIGNATURE = re.compile(r"^(%+MatrixMarket|% *bip\b|p [a-z]+ \d+ \d+)", re.MULTILINE)
_SIGNATURE_SEARCH_LENGTH = 10_000  # characters; an arbitrary limit
_NUMBERS_AND_SEPARATORS = re.compile(r"[-\d.\s,;]+")
_SEPARATOR = re.compile(r"[\s,;]")
_INTEGER_OR_INTEGRAL_FLOAT = re.compile(r"\d+(\.0)?")
_CANONICAL_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")  # without leading zeros, and within int64


def parse_edge_list(
    source: SourceFile, options: EdgeListOptions, *, read_weights: bool
) -> EdgeList:
    """Return the edges of a plain edge list, with vertices indexed in order of first appearance.

    The result has weights only if `read_weights` is true and the file has a weight column.
    """
    _check_no_other_format(source)
    table = split_edge_rows(source)
    if table.column_count < 2:
        raise table.create_error(-1, "expected 'from to'")
    first_edge_index, column_names = resolve_columns(table, options)
    table.drop_leading_rows(first_edge_index)
    column_names = _move_endpoints_to_front(table, column_names)

    endpoints = _list_endpoints(table.rows)
    vertex_names = list(dict.fromkeys(endpoints))
    if len(vertex_names) > MAX_VERTICES:
        raise table.create_error(-1, f"there are more vertices than the limit of {MAX_VERTICES:,}")
    _check_no_commented_edges(table, endpoints)
    if not column_names:
        _check_single_separator(table, vertex_names, endpoints)

    weights = None
    if table.column_count > 2:
        if read_weights and (options.columns is None or "weight" in column_names):
            weights = _parse_weights(table, _find_weight_column(table, column_names))
        elif table.separator == " " and not column_names:
            # This only validates: a third field that is no number would be part of a vertex name.
            _parse_weights(table, 2)

    vertex_indices = {name: index for index, name in enumerate(vertex_names)}
    endpoint_indices = np.fromiter(map(vertex_indices.__getitem__, endpoints), np.int64)
    tails, heads = endpoint_indices.reshape(-1, 2).T
    labels = _convert_integer_labels(vertex_names)
    return EdgeList(len(labels), tails, heads, weights, table.create_error, labels=labels)


def _check_no_other_format(source: SourceFile) -> None:
    """Raise `FormatError` if `source` starts like Matrix Market, DIMACS or a bipartite graph."""
    match = _OTHER_FORMAT_SIGNATURE.search(source.text, 0, _SIGNATURE_SEARCH_LENGTH)
    if match is None:
        return
    signature = match[0]
    hint: Message = t"leave out {Option('format')}"
    if "bip" in signature:
        hint = "its two sides share their numbers"
    raise FormatError(t"{source.name}: {signature!r} does not open a plain edge list; {hint}")


def _move_endpoints_to_front(table: EdgeTable, column_names: list[str]) -> list[str]:
    """Reorder the columns of `table` so that tail and head come first, and return the new names.

    If `column_names` do not identify the endpoints, the order is kept. Raises `FormatError` at a
    row that has the wrong length or an invalid endpoint.
    """
    column_order = list(range(table.column_count))
    if endpoint_columns := find_endpoint_columns(column_names):
        other_columns = [i for i in range(len(column_names)) if i not in endpoint_columns]
        column_order = endpoint_columns + other_columns
    reordered_names = [column_names[column] for column in column_order] if column_names else []
    _check_edge_rows(table, tail_column=column_order[0], head_column=column_order[1])
    if column_order != sorted(column_order):
        table.rows = [[row[column] for column in column_order] for row in table.rows]
    return reordered_names


def _check_edge_rows(table: EdgeTable, tail_column: int, head_column: int) -> None:
    """Raise `FormatError` at a row of the wrong length, or with an empty or multi-line endpoint."""
    column_count = table.column_count
    for index, row in enumerate(table.rows):
        if len(row) != column_count or not row[tail_column] or not row[head_column]:
            raise table.create_error(
                index, f"expected two names, in {column_count} fields like the last line"
            )
        if "\n" in row[tail_column] or "\n" in row[head_column]:
            raise table.create_error(
                index, "a name runs over several lines; a quote above is not closed"
            )


def _list_endpoints(rows: list[list[str]]) -> list[str]:
    """Return the first two fields of all `rows` in one flat list: tail, head, tail, head and so on.

    If pandas has written a column of integer names as floats, the suffix ".0" is removed.
    """
    endpoints = list(chain.from_iterable(row[:2] for row in rows))
    has_float_column = any(name.endswith(".0") for name in endpoints[:2])
    if has_float_column and all(map(_INTEGER_OR_INTEGRAL_FLOAT.fullmatch, endpoints)):
        return [name.removesuffix(".0") for name in endpoints]
    return endpoints


def _check_no_commented_edges(table: EdgeTable, endpoints: list[str]) -> None:
    """Raise `FormatError` at a row such as "#old b", which could be a comment or an edge.

    `endpoints` alternates tails and heads. If a head also starts like a comment, all are edges.
    """
    if any(head.startswith(COMMENT_PREFIXES) for head in set(endpoints[1::2])):
        return
    for index, tail in enumerate(endpoints[::2]):
        if tail.startswith(COMMENT_PREFIXES):
            raise table.create_error(
                index, "this fits as a comment and as an edge; add a space after the mark"
            )


def _check_single_separator(
    table: EdgeTable, vertex_names: list[str], endpoints: list[str]
) -> None:
    """Raise `FormatError` if all `vertex_names` are numeric and one has a separator, as "1 2" has.

    `endpoints` alternates the tails and heads of the rows, and locates the row for the error.
    """
    if table.separator == " " or not all(map(_NUMBERS_AND_SEPARATORS.fullmatch, vertex_names)):
        return
    for name in vertex_names:
        if _SEPARATOR.search(name):
            row_index = endpoints.index(name) // 2
            raise table.create_error(row_index, "use one separator, and write numbers as 1234.5")


def _find_weight_column(table: EdgeTable, column_names: list[str]) -> int:
    """Return the index of the column named "weight" or, without names, of the third of three.

    Any other case is ambiguous, and raises `FormatError`.
    """
    if "weight" in column_names:
        return column_names.index("weight")
    if column_names:
        raise table.create_error(
            0, t"no column is called 'weight' among {column_names}; {COLUMNS_HINT}"
        )
    if table.column_count > 3:
        raise table.create_error(
            0, t"any of the last {table.column_count - 2} fields may be the weight; {COLUMNS_HINT}"
        )
    return 2


def _parse_weights(table: EdgeTable, weight_column: int) -> Array:
    """Return each row's number in `weight_column`, or raise `FormatError` if one is not finite."""
    weights = np.array([parse_number(row[weight_column]) for row in table.rows])
    is_valid = abs(weights) <= MAX_INPUT_MAGNITUDE
    if not is_valid.all():
        raise table.create_error(
            int(np.argmin(is_valid)),
            "the weight is not a finite number; write it as 1234.5, and put names that hold "
            "spaces in quotes",
        )
    return weights


def _convert_integer_labels(vertex_names: list[str]) -> list[Hashable]:
    """Return `vertex_names` as ints if all are digits without leading zeros, or else unchanged."""
    if all(map(_CANONICAL_INTEGER.fullmatch, vertex_names)):
        return list(map(int, vertex_names))
    return list(vertex_names)
