"""Graph formats with numbered vertices: Gset, DIMACS, PACE, Matrix Market and METIS.

docs/formats.md shows their layouts.
"""

import io
import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from dispersion._typing import Array
from dispersion.io.errors import FormatError, Message
from dispersion.io.line_reader import LineIndices, LineReader
from dispersion.problems.graphs import MAX_EDGES, MAX_VERTICES, build_graph_from_arcs

type EdgeErrorFactory = Callable[[int, Message], FormatError]  # takes an edge's index and a cause

_TRUNCATION_HINT = " (is the file cut short?)"
_METIS_HEADER_FIELDS = ("vertices", "edges", "format", "constraints")
_SCIPY_ERROR = re.compile(r"(?:Line (\d+): )?(.*)")
_SCIPY_HEADER_LINE_NUMBER = 2  # in the text that scipy receives, only the banner precedes it


class EdgeList(NamedTuple):
    """Edges as a file lists them, including loops and duplicates. Vertices are indexed from 0."""

    vertex_count: int
    tails: Array  # shape (edges,), as are `heads` and `weights`
    heads: Array
    weights: Array | None
    create_edge_error: EdgeErrorFactory
    vertex_weights: Array | None = None  # shape (vertex_count,)
    labels: list[Hashable] | None = None  # the vertices' names in the file


class _MetisHeader(NamedTuple):
    """The counts in a METIS header, and the two flags of its format code."""

    vertex_count: int
    edge_count: int
    has_vertex_weights: bool
    has_edge_weights: bool


def _build_edge_error_factory(lines: LineReader, edge_lines: LineIndices) -> EdgeErrorFactory:
    """Return a function of `(edge_index, cause)` that creates an error quoting that edge's line.

    `edge_lines` holds each edge's index in `lines`.
    """
    return lambda edge_index, cause: lines.create_quoting_error(edge_lines[edge_index], cause)


def _parse_counts(lines: LineReader, header_index: int, keyword_count: int) -> tuple[int, int]:
    """Return `(vertex_count, edge_count)` from the line at `header_index`.

    They follow `keyword_count` words, such as the two of "p edge".
    """
    vertex_count, edge_count = lines.parse_row(
        header_index, ("vertices", "edges"), keyword_count=keyword_count
    )
    return (
        lines.validate_count(header_index, vertex_count, "vertices", MAX_VERTICES),
        lines.validate_count(header_index, edge_count, "edges", MAX_EDGES),
    )


def _convert_vertex_numbers(
    lines: LineReader, line_indices: LineIndices, vertex_numbers: Array, vertex_count: int
) -> Array:
    """Return the file's `vertex_numbers`, floats from 1, as integer indices from 0.

    Both have shape (line_indices, columns). A number that is not an integer from 1 to
    `vertex_count` raises `FormatError` at its line.
    """
    clipped: Array = vertex_numbers.clip(1, max(vertex_count, 1)).astype(np.int64)
    if vertex_count == 0 or not np.array_equal(clipped, vertex_numbers):
        is_valid = (clipped == vertex_numbers).all(axis=1) & (vertex_count > 0)
        lines.check_all(line_indices, is_valid, f"vertices are numbered from 1 to {vertex_count:,}")
    return clipped - 1


def _parse_edges(
    lines: LineReader, edge_lines: LineIndices, vertex_count: int, keyword_count: int = 0
) -> EdgeList:
    """Return the edges in the rows "from to [weight]" at the indices `edge_lines`.

    Each row starts with `keyword_count` keywords. The first row decides whether all have weights.
    """
    is_weighted = len(edge_lines) > 0 and lines.count_fields(edge_lines[0]) != keyword_count + 2
    field_names = ("from", "to", "weight") if is_weighted else ("from", "to")
    rows = lines.parse_rows(edge_lines, field_names, keyword_count=keyword_count)
    tails, heads = _convert_vertex_numbers(lines, edge_lines, rows[:, :2], vertex_count).T
    weights = rows[:, 2] if is_weighted else None
    create_edge_error = _build_edge_error_factory(lines, edge_lines)
    return EdgeList(vertex_count, tails, heads, weights, create_edge_error)


def parse_gset(lines: LineReader, header_index: int) -> EdgeList:
    """Return the edges of a Gset file, whose line "vertices edges" is at `header_index`."""
    vertex_count, edge_count = _parse_counts(lines, header_index, keyword_count=0)
    edge_lines = range(header_index + 1, header_index + 1 + edge_count)
    edges = _parse_edges(lines, edge_lines, vertex_count)
    if edge_lines.stop < len(lines):
        raise lines.create_error(
            edge_lines.stop, f"the header says {edge_count:,} edges, but more lines follow"
        )
    if edges.weights is None:  # then the header has the same form as an edge
        lines.check_title_is_not_header(header_index, edge_count)
    lower_ends = np.minimum(edges.tails, edges.heads)
    upper_ends = np.maximum(edges.tails, edges.heads)
    edge_keys = lower_ends * vertex_count + upper_ends
    lines.check_distinct(edge_lines, edge_keys, "this edge is listed twice")
    return edges


def parse_dimacs(lines: LineReader, header_index: int) -> EdgeList:
    """Return the edges and vertex weights of a DIMACS file whose "p" line is at `header_index`.

    This also parses PACE, in which an edge's line has no keyword "e".
    """
    vertex_count, edge_count = _parse_counts(lines, header_index, keyword_count=2)
    body_lines = np.arange(header_index + 1, len(lines))
    prefixes = np.array(lines.texts[header_index + 1 :], "U2")  # each line's first two characters
    is_comment = prefixes.astype("U1") == "c"
    is_edge = ~(np.isin(prefixes, ["n ", "d ", "v ", "x "]) | is_comment)
    has_edge_keyword = prefixes == "e "
    keyword_count = 0
    if has_edge_keyword.any():
        keyword_count = 1
        lines.check_all(body_lines, has_edge_keyword == is_edge, "expected an 'e', 'n' or 'c' line")
    edges = _parse_edges(lines, body_lines[is_edge], vertex_count, keyword_count)
    _check_dimacs_edge_count(lines, header_index, edges, edge_count)

    is_vertex_weight = prefixes == "n "
    if "d " not in prefixes:  # in a file with a "d" line, "v" gives a vertex's coordinates
        is_vertex_weight |= prefixes == "v "
    vertex_weights = _parse_dimacs_vertex_weights(lines, body_lines[is_vertex_weight], vertex_count)
    return edges._replace(vertex_weights=vertex_weights)


def _parse_dimacs_vertex_weights(
    lines: LineReader, weight_lines: Array, vertex_count: int
) -> Array:
    """Return the weights, of shape (vertex_count,), in the rows "n vertex weight".

    `weight_lines` holds the indices of those rows. A vertex without one has the weight 1.
    """
    rows = lines.parse_rows(weight_lines, ("vertex", "weight"), keyword_count=1)
    vertices = _convert_vertex_numbers(lines, weight_lines, rows[:, :1], vertex_count)[:, 0]
    listed_weights = rows[:, 1]
    lines.check_all(weight_lines, listed_weights >= 0, "a weight is negative")
    lines.check_distinct(weight_lines, vertices, "this vertex has a weight already")
    vertex_weights = np.ones(vertex_count)
    vertex_weights[vertices] = listed_weights
    return vertex_weights


def _check_dimacs_edge_count(
    lines: LineReader, header_index: int, edges: EdgeList, declared_count: int
) -> None:
    """Raise `FormatError` unless the header's `declared_count` is consistent with `edges`.

    It may count the lines, the distinct edges or both directions of each, with or without loops.
    """
    if declared_count == len(edges.tails):
        return
    graph = build_graph_from_arcs(edges.vertex_count, edges.tails, edges.heads)
    loop_count = int(np.sum(graph.tails == graph.heads))
    edge_count = len(graph.tails) - loop_count
    accepted_counts = (
        edge_count,
        edge_count + loop_count,
        2 * edge_count + loop_count,
        2 * (edge_count + loop_count),
    )
    if declared_count not in accepted_counts:
        raise _create_count_error(lines, header_index, "edges", declared_count, edge_count)


def _create_count_error(
    lines: LineReader, header_index: int, plural_noun: str, declared_count: int, actual_count: int
) -> FormatError:
    """Return the error for a header whose count of `plural_noun` differs from the file's."""
    cause = f"the header says {declared_count:,} {plural_noun}, but there are {actual_count:,}"
    if declared_count > actual_count:
        cause += _TRUNCATION_HINT
    return lines.create_error(header_index, cause)


def parse_matrix_market(lines: LineReader, header_index: int, banner: str) -> EdgeList:
    """Return the nonzero entries of a Matrix Market file as edges.

    The matrix's dimensions are at `header_index`. `banner` is the text after "%%MatrixMarket",
    such as "matrix coordinate real symmetric".
    """
    from scipy import sparse
    from scipy.io import mmread

    vertex_count = _validate_matrix_market(lines, header_index, banner)
    # scipy receives the lines without comments, and with spaces as their only separator.
    real_banner = re.sub(r"\S*integer", "real", banner)
    text = "\n".join([f"%%MatrixMarket {real_banner}", *lines.texts[header_index:], ""])
    try:
        file = io.BytesIO(text.encode(errors="replace"))
        matrix = sparse.coo_array(mmread(file, spmatrix=False))
    except (ValueError, OverflowError) as error:
        scipy_line_number, cause = _SCIPY_ERROR.findall(str(error))[0]
        line_offset = max(int(scipy_line_number or 0) - _SCIPY_HEADER_LINE_NUMBER, 0)
        raise lines.create_error(header_index + line_offset, cause) from None
    matrix.eliminate_zeros()

    def create_entry_error(edge_index: int, cause: Message) -> FormatError:
        """Return an error that names `cause`, and the matrix row and column of an edge."""
        entry = f"row {matrix.row[edge_index] + 1}, column {matrix.col[edge_index] + 1}"
        return FormatError(t"{lines.file_name}, {entry}: {cause}")

    weights = None if "pattern" in banner.split() else matrix.data
    return EdgeList(vertex_count, matrix.row, matrix.col, weights, create_entry_error)


def _validate_matrix_market(lines: LineReader, header_index: int, banner: str) -> int:
    """Return the number of rows of a Matrix Market matrix, after checking its header and entries.

    Raises `FormatError` unless it is square and real, and its lines match the header and `banner`.
    """
    qualifiers = banner.split()
    is_dense = " array" in banner
    header_fields = ("rows", "columns") if is_dense else ("rows", "columns", "entries")
    header_numbers = lines.parse_row(header_index, header_fields)
    row_count, column_count = header_numbers[:2]
    if row_count != column_count or "complex" in qualifiers or "skew-symmetric" in qualifiers:
        raise lines.create_error(
            header_index, "a graph's matrix must be square and real, and not skew"
        )
    vertex_count = lines.validate_count(header_index, row_count, "vertices", MAX_VERTICES)

    if not is_dense:
        declared_count = header_numbers[2]
    elif "general" in qualifiers:
        declared_count = vertex_count * vertex_count
    else:  # only one triangle is stored
        declared_count = vertex_count * (vertex_count + 1) // 2
    entry_count = lines.validate_count(header_index, declared_count, "entries", MAX_EDGES)
    entry_lines = range(header_index + 1, len(lines))
    if entry_count != len(entry_lines):
        raise _create_count_error(lines, header_index, "entries", entry_count, len(entry_lines))

    if is_dense:
        entry_fields = ["weight"]
    elif "pattern" in qualifiers:
        entry_fields = ["row", "column"]
    else:
        entry_fields = ["row", "column", "weight"]
    lines.parse_rows(entry_lines, entry_fields)  # raises at an invalid entry
    return vertex_count


def parse_metis(lines: LineReader, header_index: int) -> EdgeList:
    """Return the vertex weights, and both directions of each edge, of a METIS file.

    After the header at `header_index`, each vertex has a row: its weight if the format has vertex
    weights, and then its neighbours, each followed by a weight if the format has edge weights.
    """
    header = _parse_metis_header(lines, header_index)
    vertex_count = header.vertex_count
    neighbour_offset = 1 if header.has_vertex_weights else 0
    neighbour_stride = 2 if header.has_edge_weights else 1

    body_lines = range(header_index + 1, len(lines))
    numbers, row_lengths = lines.parse_ragged_rows(body_lines.start)
    _check_metis_row_count(lines, body_lines, header)
    has_complete_pairs = (row_lengths - neighbour_offset) % neighbour_stride == 0
    lines.check_all(body_lines, has_complete_pairs, "a neighbour lacks its edge weight")

    # `row_indices`, `positions` and `is_neighbour` have one entry for each of `numbers`.
    row_starts = np.cumsum(row_lengths) - row_lengths
    row_indices = np.repeat(np.arange(len(row_lengths)), row_lengths)
    positions = np.arange(len(numbers)) - row_starts[row_indices] - neighbour_offset
    is_neighbour = (positions >= 0) & (positions % neighbour_stride == 0)

    tails = row_indices[is_neighbour]
    arc_lines = body_lines.start + tails
    neighbours = numbers[is_neighbour, None]
    heads = _convert_vertex_numbers(lines, arc_lines, neighbours, vertex_count)[:, 0]
    if len(body_lines) < vertex_count:
        tails = _infer_metis_row_vertices(lines, heads, len(body_lines))[tails]
    _check_metis_arcs(lines, arc_lines, tails, heads, vertex_count)
    if len(tails) != 2 * header.edge_count:
        raise lines.create_error(
            header_index,
            f"the header says {header.edge_count:,} edges, but there are {len(tails) // 2:,}",
        )

    vertex_weights = numbers[row_starts] if header.has_vertex_weights else np.ones(vertex_count)
    lines.check_all(body_lines, vertex_weights >= 0, "a weight is negative")
    edge_weights = numbers[np.flatnonzero(is_neighbour) + 1] if header.has_edge_weights else None
    create_edge_error = _build_edge_error_factory(lines, arc_lines)
    return EdgeList(vertex_count, tails, heads, edge_weights, create_edge_error, vertex_weights)


def _parse_metis_header(lines: LineReader, header_index: int) -> _MetisHeader:
    """Return the counts and flags in the line "vertices edges [format [constraints]]"."""
    field_names = _METIS_HEADER_FIELDS[: max(2, lines.count_fields(header_index))]
    numbers = dict(zip(field_names, lines.parse_row(header_index, field_names), strict=True))
    vertex_count = lines.validate_count(header_index, numbers["vertices"], "vertices", MAX_VERTICES)
    edge_count = lines.validate_count(header_index, numbers["edges"], "edges", MAX_EDGES)
    format_code = numbers.get("format", 0)
    if format_code not in (0, 1, 10, 11) or numbers.get("constraints", 1) != 1:
        raise lines.create_error(
            header_index, "only the METIS formats 0, 1, 10 and 11 with one weight are read"
        )
    return _MetisHeader(
        vertex_count,
        edge_count,
        has_vertex_weights=format_code in (10, 11),
        has_edge_weights=format_code in (1, 11),
    )


def _check_metis_row_count(lines: LineReader, body_lines: range, header: _MetisHeader) -> None:
    """Raise `FormatError` if the rows at `body_lines` outnumber the header's vertices.

    Fewer rows are an error only with vertex weights, since otherwise a vertex's line may be blank.
    """
    if len(body_lines) > header.vertex_count:
        raise lines.create_quoting_error(
            body_lines[header.vertex_count],
            f"the header says {header.vertex_count:,} vertices, but more follow",
        )
    if header.has_vertex_weights and len(body_lines) < header.vertex_count:
        raise lines.create_error(
            len(lines),
            f"the file is cut short: {len(body_lines):,} of {header.vertex_count:,} vertices",
        )


def _infer_metis_row_vertices(lines: LineReader, heads: Array, row_count: int) -> Array:
    """Return the vertex that each of the `row_count` non-blank rows of a METIS file describes.

    An isolated vertex's blank line cannot be told from a stray one. But exactly the other vertices
    occur in `heads`, the array of all listed neighbours, so the rows belong to those, in order.
    """
    row_vertices = np.flatnonzero(np.bincount(heads, minlength=1))
    if len(row_vertices) != row_count:
        raise lines.create_error(
            len(lines),
            f"{len(row_vertices):,} vertices are named as neighbours, but {row_count:,} have a "
            f"line{_TRUNCATION_HINT}",
        )
    return row_vertices


def _check_metis_arcs(
    lines: LineReader, arc_lines: Array, tails: Array, heads: Array, vertex_count: int
) -> None:
    """Raise `FormatError` at an arc that is a loop, is a duplicate or lacks its reverse arc.

    Arc `i` goes from `tails[i]` to `heads[i]`, and is listed in the line at `arc_lines[i]`.
    """
    lines.check_all(arc_lines, tails != heads, "a vertex is joined to itself")
    arc_keys = tails * vertex_count + heads
    reverse_keys = heads * vertex_count + tails
    lines.check_distinct(arc_lines, arc_keys, "a neighbour is listed twice")
    if not np.array_equal(np.sort(arc_keys), np.sort(reverse_keys)):
        cause = "a neighbour does not list this vertex (is a line missing, or one too many?)"
        lines.check_all(arc_lines, np.isin(reverse_keys, arc_keys), cause)
