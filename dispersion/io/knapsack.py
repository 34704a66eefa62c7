"""The reader of knapsack files, which detects their layout. docs/formats.md shows the layouts."""

from collections.abc import Sequence

from dispersion._validation import validate_finite
from dispersion.io.errors import FormatError, Option
from dispersion.io.knapsack_layouts import (
    create_unknown_layout_error,
    is_pisinger_header_line,
    parse_pisinger,
    parse_plain_layout,
)
from dispersion.io.knapsack_names import validate_columns, validate_header
from dispersion.io.knapsack_table import detect_item_table, parse_item_table
from dispersion.io.line_reader import LineReader
from dispersion.io.text import PathLike, read_source_file
from dispersion.io.total_rows import validate_footer
from dispersion.problems.knapsack.instance import Knapsack


def read_knapsack(
    path: PathLike,
    *,
    columns: Sequence[str] | None = None,
    header: Sequence[str] | None = None,
    capacity: float | None = None,
    footer: int | None = None,
) -> list[Knapsack]:
    """Read the knapsack instances in a file, whose layout is recognised from its content.

    The layouts are Pisinger's CSV, kplib's, Jooken's, a line `count capacity` above rows
    `value size`, and a table of items with a header row. docs/formats.md describes each.

    A line that names the columns, such as `weight value`, determines their order.

    Parameters
    ----------
    path : str or path
        The file. A name that ends in ".gz" is decompressed, and "-" is standard input.
    columns : list of str, optional
        The meaning of each field of an item's row, as in `("index", "size", "value")`. Fields with
        unknown names are skipped.
    header : list of str, optional
        The order of the numbers above the items, as in `("capacity", "count")`. It is empty if the
        file has none.
    capacity : float, optional
        The capacity, for a file that has none. It also replaces any in the file.
    footer : int, optional
        The number of rows to skip at the end of a table of items. A remaining row that may be a
        sum of other rows raises `FormatError`, unless `footer` is 0.

    Returns
    -------
    list of Knapsack
        The instances in the file's order. Only Pisinger's CSV can hold more than one.
    """
    column_roles = None if columns is None else validate_columns(columns)
    header_roles = None if header is None else validate_header(header)
    if capacity is not None and validate_finite("capacity", capacity) < 0:
        raise ValueError(f"capacity must not be negative, got {capacity}")
    footer = validate_footer(footer)

    source = read_source_file(path)
    lines = LineReader(source)
    data_index = _find_first_data_line(lines)
    is_pisinger = is_pisinger_header_line(lines, data_index)
    if not is_pisinger and not header_roles:
        table = detect_item_table(source, lines, data_index, column_roles, capacity)
        if table is not None:
            return [parse_item_table(table, column_roles, capacity, footer)]
    if footer:
        raise FormatError(
            t"{source.name}: {Option('footer')} is for a table of items with a row of names"
        )
    if is_pisinger:
        return parse_pisinger(lines, data_index, capacity)
    if data_index == len(lines):
        raise create_unknown_layout_error(lines)
    return [parse_plain_layout(lines, data_index, column_roles, header_roles, capacity)]


def _find_first_data_line(lines: LineReader) -> int:
    """Return the index of the first numeric line or Pisinger header, or `len(lines)` if none."""
    for index in lines.get_header_search_range():
        if lines.is_data_line(index) or is_pisinger_header_line(lines, index):
            return index
    return len(lines)
