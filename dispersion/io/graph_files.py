"""Graph files in any supported format, as instances of independent set or of max-cut."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Literal

import numpy as np

from dispersion.io.edge_list import parse_edge_list
from dispersion.io.edge_list_header import EdgeListOptions
from dispersion.io.errors import FormatError, Message, Option, ReaderError
from dispersion.io.graph_layouts import (
    EdgeList,
    parse_dimacs,
    parse_gset,
    parse_matrix_market,
    parse_metis,
)
from dispersion.io.line_reader import LineReader
from dispersion.io.text import PathLike, SourceFile, is_number, read_source_file
from dispersion.problems.graphs import Graph, build_graph_from_arcs
from dispersion.problems.independent_set import IndependentSet
from dispersion.problems.quadratic.program import MAX_VARIABLES, MaxCut

FORMATS = ("dimacs", "pace", "matrix-market", "metis", "gset", "edges")
MAX_VERTICES_TO_COMPLEMENT = 10_000  # the complement is built from a dense Boolean matrix

# A file with more rows than this multiple of its header's count is reported as an unknown format,
# and not as an invalid METIS or Gset file. The value is only a heuristic.
_MAX_ROW_COUNT_RATIO = 1.4
_MATRIX_MARKET_BANNER = re.compile(r"^\W*matrixmarket\W+(.*)", re.IGNORECASE | re.MULTILINE)
_PACE_PROBLEM_NAMES = ("td", "tdp", "tw", "vc", "ds", "cep", "tww")
_QUBO_DESCRIPTION = "a QUBO, like Biq Mac's .sparse files, which is another problem than max-cut"


def read_independent_set(
    path: PathLike,
    *,
    format: str | None = None,
    complement: bool = False,
    header: bool | None = None,
    columns: Sequence[str] | None = None,
) -> list[IndependentSet]:
    """Read a graph file as an independent-set instance. Loops and edge weights are ignored.

    Parameters
    ----------
    path : str or path
        The file. A name that ends in ".gz" is decompressed, and "-" is standard input.
    format : str, optional
        "gset", or "edges" for a plain edge list with any vertex names. DIMACS, PACE, Matrix Market
        and METIS are detected without it.
    complement : bool, default=False
        Whether to swap edges and non-edges, which converts a clique instance.
    header : bool, optional
        For an edge list: whether a row of column names precedes the edges. By default, a first row
        that could be a header or an edge raises `FormatError`.
    columns : list of str, optional
        For an edge list: the meaning of each field, as in `("from", "to", "year", "weight")`.
        Fields with unknown names are skipped.

    Returns
    -------
    list of IndependentSet
        One instance, in a list as from every reader. A vertex without a weight has the weight 1.
    """
    source = read_source_file(path)
    edges = _parse_graph(source, format, "metis", EdgeListOptions(header, columns))
    is_not_loop = edges.tails != edges.heads
    graph = build_graph_from_arcs(
        edges.vertex_count, edges.tails[is_not_loop], edges.heads[is_not_loop]
    )
    if complement:
        _check_vertex_limit(source, edges.vertex_count, MAX_VERTICES_TO_COMPLEMENT, "to complement")
        graph = _build_complement(graph)
    return [IndependentSet(graph._replace(labels=edges.labels), edges.vertex_weights)]


def read_max_cut(
    path: PathLike,
    *,
    format: str | None = None,
    header: bool | None = None,
    columns: Sequence[str] | None = None,
) -> list[MaxCut]:
    """Read a graph file as a max-cut instance. Vertex weights are ignored.

    A QUBO, which has weights on the diagonal or a name that ends in ".sparse", raises
    `FormatError`.

    Parameters
    ----------
    path : str or path
        The file. A name that ends in ".gz" is decompressed, and "-" is standard input.
    format : str, optional
        "metis", or "edges" for a plain edge list with any vertex names. Gset (as in Biq Mac),
        DIMACS, PACE and Matrix Market are detected without it.
    header : bool, optional
        For an edge list: whether a row of column names precedes the edges. By default, a first row
        that could be a header or an edge raises `FormatError`.
    columns : list of str, optional
        For an edge list: the meaning of each field, as in `("from", "to", "year", "weight")`.
        Fields with unknown names are skipped.

    Returns
    -------
    list of MaxCut
        One instance, in a list as from every reader. An edge without a weight has the weight 1.
    """
    source = read_source_file(path)
    edges = _parse_graph(source, format, "gset", EdgeListOptions(header, columns))
    _check_no_weighted_loops(edges)
    if format is None and source.name.lower().removesuffix(".gz").endswith(".sparse"):
        raise FormatError(
            t"{source.name}: its name says {_QUBO_DESCRIPTION}; "
            t"if not, give {Option('format', 'gset')}"
        )
    if edges.vertex_count == 0:
        raise FormatError(f"{source.name}: the graph has no vertices")
    _check_vertex_limit(source, edges.vertex_count, MAX_VARIABLES, "for max-cut")
    if edges.weights is None:
        graph = build_graph_from_arcs(edges.vertex_count, edges.tails, edges.heads)
    else:
        graph = _build_weighted_graph(edges)
    return [MaxCut(graph._replace(labels=edges.labels))]


def _build_complement(graph: Graph) -> Graph:
    """Return the graph that joins, with weight 1, exactly the pairs that `graph` does not."""
    is_non_edge = ~np.tri(graph.size, dtype=bool)  # starts as the strict upper triangle
    is_non_edge[graph.tails, graph.heads] = False
    tails, heads = (vertices.astype(np.int32) for vertices in np.nonzero(is_non_edge))
    return Graph(graph.size, tails, heads, np.ones(len(tails)))


def _build_weighted_graph(edges: EdgeList) -> Graph:
    """Return the undirected graph of the weighted `edges`, with each edge once.

    An edge may be listed once in each direction, with equal weights. Any other duplicate raises
    `FormatError`.
    """
    assert edges.weights is not None
    lower_ends = np.minimum(edges.tails, edges.heads)
    upper_ends = np.maximum(edges.tails, edges.heads)
    edge_keys = lower_ends.astype(np.int64) * edges.vertex_count + upper_ends
    arc_keys = 2 * edge_keys + (edges.tails > edges.heads)  # the lowest bit is the direction
    order = np.argsort(arc_keys, kind="stable")
    sorted_keys = arc_keys[order]
    sorted_weights = edges.weights[order]

    # These compare each sorted arc, from the second on, with its predecessor.
    is_same_arc = sorted_keys[1:] == sorted_keys[:-1]
    is_same_edge = sorted_keys[1:] >> 1 == sorted_keys[:-1] >> 1
    is_conflict = is_same_arc | (is_same_edge & (sorted_weights[1:] != sorted_weights[:-1]))
    if is_conflict.any():
        raise edges.create_edge_error(
            int(order[1 + np.argmax(is_conflict)]),
            "this edge is listed twice, and its weights could be summed or not",
        )

    is_first_arc = np.ones(len(order), bool)
    is_first_arc[1:] = ~is_same_edge
    kept_indices = order[is_first_arc]
    tails = lower_ends[kept_indices].astype(np.int32)
    heads = upper_ends[kept_indices].astype(np.int32)
    return Graph(edges.vertex_count, tails, heads, sorted_weights[is_first_arc])


def _check_no_weighted_loops(edges: EdgeList) -> None:
    """Raise `FormatError` at the first loop with a nonzero weight, which indicates a QUBO."""
    if edges.weights is None:
        return
    is_weighted_loop = (edges.tails == edges.heads) & (edges.weights != 0)
    if is_weighted_loop.any():
        raise edges.create_edge_error(
            int(np.argmax(is_weighted_loop)),
            f"a weight on the diagonal makes this {_QUBO_DESCRIPTION}; in a graph, delete the loop",
        )


def _check_vertex_limit(source: SourceFile, vertex_count: int, maximum: int, purpose: str) -> None:
    """Raise `FormatError` if `vertex_count` exceeds `maximum`. `purpose` ends the message."""
    if vertex_count > maximum:
        raise FormatError(
            f"{source.name}: {vertex_count:,} vertices exceed the limit of {maximum:,} {purpose}"
        )


def _parse_graph(
    source: SourceFile,
    format: str | None,
    default_format: Literal["metis", "gset"],
    options: EdgeListOptions,
) -> EdgeList:
    """Return the edges in `source`, in the user's `format` or, for None, in the one detected.

    `default_format` is "metis" for independent set and "gset" for max-cut, and only the latter
    reads a plain edge list's weights. `options` are valid only with the format "edges".
    """
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, got {format!r}")
    if format == "edges":
        if options.header not in (None, True, False):
            raise ValueError(f"header must be True or False, got {options.header!r}")
        return parse_edge_list(source, options, read_weights=default_format == "gset")
    if options.header is not None or options.columns is not None:
        raise ReaderError(
            t"{Option('header')} and {Option('columns')} are for an edge list: "
            t"give {Option('format', 'edges')}"
        )
    return _parse_numbered_graph(LineReader(source), format, default_format)


def _parse_numbered_graph(
    lines: LineReader, format: str | None, default_format: Literal["metis", "gset"]
) -> EdgeList:
    """Return the edges of a DIMACS, PACE, Matrix Market, METIS or Gset file, by its header.

    METIS and Gset headers are both bare numbers. Such a file is parsed in the user's `format` or,
    if that is None, in `default_format`.
    """
    header_index = _find_header_index(lines)
    fields = lines.get_fields(header_index)
    if fields and fields[0] in ("e", "n"):
        raise lines.create_error(
            header_index, f"{lines.quote_line(header_index)} comes before any line 'p edge ...'"
        )
    if fields and fields[0] == "p":
        if fields[1] in _PACE_PROBLEM_NAMES or _is_dimacs_graph(lines, header_index):
            return parse_dimacs(lines, header_index)
        raise _create_unknown_format_error(lines, default_format)
    if fields and (banner := _find_matrix_market_banner(lines, header_index)):
        return parse_matrix_market(lines, header_index, banner)
    if format == "metis":
        return parse_metis(lines, header_index)
    if format == "gset":
        return parse_gset(lines, header_index)
    if format is None:
        try:
            if default_format == "metis" and _resembles_metis(lines, header_index):
                return parse_metis(lines, header_index)
            if default_format == "gset" and _resembles_gset(lines, header_index):
                return parse_gset(lines, header_index)
        except FormatError as error:
            raise FormatError(t"{error}. {_describe_formats(default_format)}") from None
    raise _create_unknown_format_error(lines, default_format)


def _create_unknown_format_error(
    lines: LineReader, default_format: Literal["metis", "gset"]
) -> FormatError:
    """Return the error for a graph file in no supported format, with the list of those.

    `default_format` is the one of METIS and Gset that is read without a `format` option.
    """
    return FormatError(
        t"{lines.file_name}: this layout is not known. {_describe_formats(default_format)}"
    )


def _describe_formats(default_format: Literal["metis", "gset"]) -> Message:
    """Return a sentence that lists the graph formats, and the option that some of them need.

    Of METIS and Gset, only `default_format` is read without an option.
    """
    if default_format == "metis":
        detected_format = "METIS"
        explicit_format = t"Gset, given {Option('format', 'gset')}"
    else:
        detected_format = "Gset"
        explicit_format = t"METIS, given {Option('format', 'metis')}"
    return (
        t"The layouts that are read are {detected_format}, DIMACS, PACE and Matrix Market; "
        t"plain edge lists, given {Option('format', 'edges')}; and {explicit_format}"
    )


def _find_header_index(lines: LineReader) -> int:
    """Return the index of a graph file's first line after any title, or `len(lines)` if none.

    That is a DIMACS "p", "e" or "n" line, or a line of numbers.
    """
    for index in lines.get_header_search_range():
        keyword, *arguments = lines.get_fields(index)
        if keyword == "p":
            is_title = len(arguments) < 3 or not is_number(arguments[1])
        elif keyword in ("e", "n"):
            is_title = len(arguments) != 2 or not all(map(is_number, arguments))
        else:
            is_title = not lines.is_data_line(index)
        if not is_title:
            return index
    return len(lines)


def _is_dimacs_graph(lines: LineReader, header_index: int) -> bool:
    """Return whether the "p" line at `header_index` starts a graph, and not, say, a CNF formula."""
    problem_name = lines.get_fields(header_index)[1]
    if problem_name.startswith("edge"):
        return True
    for text in islice(lines.texts, header_index + 1, None):
        if text[0] not in "cdnvx":  # comments and vertex data may precede the edges
            return text[0] == "e"
    return True


def _find_matrix_market_banner(lines: LineReader, header_index: int) -> str:
    """Return the words after "%%MatrixMarket" above `header_index`, or "" if there are none."""
    text_above = "\n".join(text for _, text in lines.get_lines_above(header_index))
    match = _MATRIX_MARKET_BANNER.search(text_above)
    if match is None:
        return ""
    return " ".join(re.findall(r"[\w-]+", match[1]))


def _resembles_metis(lines: LineReader, header_index: int) -> bool:
    """Return whether the header and the row count are close enough to METIS to try its parser."""
    fields = lines.get_fields(header_index)
    if not 2 <= len(fields) <= 4 or not all(map(is_number, fields)):
        return False
    has_valid_format_code = len(fields) == 2 or set(fields[2]) <= {"0", "1"}
    vertex_count = float(fields[0])
    row_count = len(lines) - header_index - 1
    return has_valid_format_code and row_count <= _MAX_ROW_COUNT_RATIO * vertex_count


def _resembles_gset(lines: LineReader, header_index: int) -> bool:
    """Return whether the header and the rows are close enough to Gset to try its parser."""
    fields = lines.get_fields(header_index)
    if len(fields) != 2 or not all(map(is_number, fields)):
        return False
    vertex_count, edge_count = map(float, fields)
    row_count = len(lines) - header_index - 1
    return (
        vertex_count > 0
        and row_count <= _MAX_ROW_COUNT_RATIO * edge_count + 1
        and lines.count_fields(header_index + 1) in (0, 2, 3, 4)
    )
