"""Knapsack instances as CSV tables with one row per item."""

from dispersion.io.csv_table import DEFAULT_SEPARATORS, CsvTable
from dispersion.io.errors import Option
from dispersion.io.knapsack_names import (
    ALIASES_BY_ROLE,
    DEFAULT_COLUMNS,
    DEFAULT_HEADER,
    ROLE_BY_ALIAS,
    Roles,
    resolve_field_order,
)
from dispersion.io.line_reader import LineReader
from dispersion.io.text import SourceFile
from dispersion.io.total_rows import ends_with_total_label, is_last_value_a_sum
from dispersion.problems.knapsack.instance import MAX_ITEMS, Knapsack

_QUANTITY_COLUMN_NAMES = frozenset({"quantity", "qty", "count", "copies"})
_COLUMNS_HINT = t"say what each column is with {Option('columns')}"


def detect_item_table(
    source: SourceFile,
    lines: LineReader,
    data_index: int,
    columns: Roles | None,
    capacity: float | None,
) -> CsvTable | None:
    """Return `source` as a table of items, or None if it has another knapsack layout.

    `lines` is the same file, and `data_index` is its first all-numeric line, or `len(lines)`.
    `columns` is the user's meaning for each field, such as ("size", "value"). A table has no line
    for the capacity, so a file that fits another layout too is a table only given `capacity`.
    """
    positional_roles = None
    if columns is not None and capacity is not None:
        # With both options, a table needs no known column names.
        positional_roles = columns if _matches_columns(lines, data_index, len(columns)) else None
    if data_index == 0 and positional_roles is None:
        return None

    column_aliases = {role: ALIASES_BY_ROLE[role] for role in DEFAULT_COLUMNS}
    table = CsvTable(source, column_aliases, _select_separators(lines, data_index, capacity))
    is_header_above_data = table.line_number <= lines.get_line_number(data_index)
    if table.matched_role_count == len(column_aliases) and is_header_above_data:
        min_field_count = len(table.header) if table.separator == " " else 2
        if data_index == len(lines) or lines.count_fields(data_index) >= min_field_count:
            return table
        return None

    if positional_roles is None:
        return None
    # This raises if a title or a comment contradicts the user's columns.
    resolve_field_order(lines, data_index, DEFAULT_COLUMNS, positional_roles)
    numeric_columns = [positional_roles.index(role) for role in DEFAULT_COLUMNS]
    table.use_unnamed_columns(len(positional_roles), numeric_columns)
    return table


def _matches_columns(lines: LineReader, data_index: int, column_count: int) -> bool:
    """Return whether the file can be a table of `column_count` columns with unknown names.

    The first numeric line, at `data_index`, must not look like a header "count capacity". For two
    columns, that requires a line of as many names above it.
    """
    field_count = lines.count_fields(data_index)
    if column_count > 2:
        return field_count not in (1, 2)
    return data_index > 0 and lines.count_fields(data_index - 1) == field_count


def _select_separators(lines: LineReader, data_index: int, capacity: float | None) -> str:
    """Return the characters that may separate the column names of a table of knapsack items.

    `data_index` is the first all-numeric line, or `len(lines)` if none. Names between spaces may
    also be a title, so a space is included only if the user gave a `capacity`, a column holds it,
    or no line is all-numeric.
    """
    names = lines.get_fields(data_index - 1)
    has_capacity_column = "capacity" in names and len(names) == lines.count_fields(data_index) > 2
    if capacity is not None or has_capacity_column or data_index == len(lines):
        return DEFAULT_SEPARATORS + " "
    return DEFAULT_SEPARATORS


def parse_item_table(
    table: CsvTable, columns: Roles | None, capacity: float | None, footer: int | None
) -> Knapsack:
    """Return the instance whose items are the rows of `table`, except for the last `footer` rows.

    `columns` is the user's meaning for each field, such as ("size", "value"), or None to use the
    header. If `capacity` is None, a column must hold it. A row that may be a spreadsheet's total
    raises `FormatError`, unless `footer` is 0.
    """
    capacity_column = None
    if capacity is None:
        capacity_column = _find_capacity_column(table)
    value_column, size_column = _find_item_columns(table, columns)
    values = []
    sizes = []
    capacities = set()
    checks_labels = footer != 0 and table.may_have_total_label()
    for row in table.iter_rows(footer):
        if checks_labels and any(map(ends_with_total_label, row)):
            raise table.create_total_row_error("an item")
        values.append(table.parse_amount("value", row[value_column]))
        sizes.append(table.parse_amount("size", row[size_column]))
        if capacity_column is not None and row[capacity_column].strip():
            capacities.add(table.parse_amount("capacity", row[capacity_column]))
        if len(values) > MAX_ITEMS:
            raise table.create_error(f"there are more items than the limit of {MAX_ITEMS:,}")
    if not values:
        raise table.create_error("the table has no items")
    if footer != 0 and is_last_value_a_sum(values) and is_last_value_a_sum(sizes):
        raise table.create_total_row_error("an item")
    if capacity is None:
        if len(capacities) != 1:
            raise table.create_error(
                t"the capacity column has {len(capacities)} values, not 1: "
                t"give {Option('capacity')}"
            )
        capacity = capacities.pop()
    return Knapsack(values, sizes, capacity)


def _find_capacity_column(table: CsvTable) -> int:
    """Return the index of the column named "capacity", or raise `FormatError` if there is none."""
    if "capacity" not in table.header:
        raise table.create_error(
            t"a table of items does not say how much fits: give {Option('capacity')}. If its first "
            t"row is the count and the capacity, give {Option('header', DEFAULT_HEADER)}"
        )
    return table.header.index("capacity")


def _find_item_columns(table: CsvTable, columns: Roles | None) -> tuple[int, int]:
    """Return the indices `(value_column, size_column)` in `table`.

    `columns` is the user's meaning for each field, such as ("index", "size", "value"). It decides
    if it is as long as the header. Otherwise the header's names do.
    """
    if columns and len(columns) == len(table.header):
        value_column = columns.index("value")
        size_column = columns.index("size")
        header_roles = [ROLE_BY_ALIAS.get(name) for name in table.header]
        if header_roles[value_column] == "size" or header_roles[size_column] == "value":
            raise table.create_error(t"{table.header} contradicts {Option('columns', columns)}")
        return value_column, size_column
    if not _QUANTITY_COLUMN_NAMES.isdisjoint(table.header):
        raise table.create_error(
            t"each row is one item, but a column gives quantities; {_COLUMNS_HINT}"
        )
    return table.find_column("value", _COLUMNS_HINT), table.find_column("size", _COLUMNS_HINT)
