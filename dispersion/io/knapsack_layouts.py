"""Knapsack files of numeric rows: Pisinger's CSV, and the plain, kplib and Jooken layouts."""

from typing import NamedTuple

from dispersion._typing import Array
from dispersion.io.errors import FormatError, Message, Option
from dispersion.io.knapsack_names import (
    DEFAULT_COLUMNS,
    DEFAULT_HEADER,
    ROLE_BY_ALIAS,
    Roles,
    resolve_field_order,
)
from dispersion.io.line_reader import LineReader
from dispersion.io.text import is_number
from dispersion.problems.knapsack.instance import MAX_ITEMS, Knapsack

_PISINGER_KEYS = ("n", "c", "z", "time")  # item count, capacity, optimum and solver time
_PISINGER_COLUMNS = ("index", "value", "size", "packed")
_JOOKEN_COLUMNS = ("index", "value", "size")
_SUPPORTED_LAYOUTS = (
    t"The layouts that are read are Pisinger's CSV; 'count capacity' and then rows 'value size', "
    t"as in kplib; Jooken's; and a table of items, given {Option('capacity')}. For other orders, "
    t"give {Option('header')} and {Option('columns')}"
)
_UNKNOWN_LAYOUT = t"this layout is not known. {_SUPPORTED_LAYOUTS}"


class _HeaderField(NamedTuple):
    """A number that describes the instance, such as its capacity, and the index of its line."""

    line_index: int
    value: float


def create_unknown_layout_error(lines: LineReader) -> FormatError:
    """Return the error for a knapsack file in no supported layout, with the list of those."""
    return FormatError(t"{lines.file_name}: {_UNKNOWN_LAYOUT}")


def is_pisinger_header_line(lines: LineReader, index: int) -> bool:
    """Return whether the line at `index` is one of Pisinger's keys and a number, as in "n 50"."""
    fields = lines.get_fields(index)
    return len(fields) == 2 and fields[0] in _PISINGER_KEYS and is_number(fields[1])


def parse_pisinger(lines: LineReader, start_index: int, capacity: float | None) -> list[Knapsack]:
    """Return all instances of a file in Pisinger's CSV, whose first header is at `start_index`.

    A `capacity` other than None replaces that of each instance.
    """
    instances = []
    index = start_index
    while index < len(lines):
        header = _parse_pisinger_header(lines, index)
        item_count = _validate_item_count(lines, header["n"])
        first_item_index = index + len(header)
        item_lines = range(first_item_index, first_item_index + item_count)
        values, sizes = _parse_items(lines, item_lines, _PISINGER_COLUMNS)
        _check_nonnegative_items(lines, item_lines, values, sizes)
        instances.append(Knapsack(values, sizes, _resolve_capacity(lines, header["c"], capacity)))
        index = _find_next_pisinger_header(lines, item_lines)
    return instances


def _parse_pisinger_header(lines: LineReader, start_index: int) -> dict[str, _HeaderField]:
    """Return, by key, the numbers in the consecutive lines "key number" from `start_index` on.

    Raises `FormatError` if a key is repeated, or if "n" or "c" is missing.
    """
    header: dict[str, _HeaderField] = {}
    for index in range(start_index, len(lines)):
        key = lines.get_fields(index)[0]
        if key not in _PISINGER_KEYS:
            break
        if key in header:
            raise lines.create_error(index, f"a second '{key}' line for one instance")
        (value,) = lines.parse_row(index, (key,), keyword_count=1)
        header[key] = _HeaderField(index, value)
    for key in ("n", "c"):
        if key not in header:
            raise lines.create_error(
                start_index, f"this instance has no '{key}' line before its items"
            )
    return header


def _find_next_pisinger_header(lines: LineReader, item_lines: range) -> int:
    """Return the index of the first header line after `item_lines`, or `len(lines)` if none.

    A line of dashes and the next instance's name are skipped. A further item, or a name at the end
    of the file, raises `FormatError`.
    """
    for index in range(item_lines.stop, len(lines)):
        if is_pisinger_header_line(lines, index):
            return index
        fields = lines.get_fields(index)
        if lines.is_data_line(index) and len(fields) > 1:
            raise _create_extra_item_error(lines, index, len(item_lines))
        if index == len(lines) - 1 and not fields[0].startswith("-"):
            raise lines.create_error(
                index, f"the file is cut short after {lines.quote_line(index)}"
            )
    return len(lines)


def parse_plain_layout(
    lines: LineReader,
    start_index: int,
    columns: Roles | None,
    header: Roles | None,
    capacity: float | None,
) -> Knapsack:
    """Return the instance in a plain, kplib or Jooken file, whose numbers begin at `start_index`.

    Such a file has a header of up to two numbers, the items, and the capacity if the header lacks
    it. The user's `columns`, such as ("size", "value"), and `header`, such as ("count",
    "capacity"), name those fields in order. For them and `capacity`, None means "as in the file".
    """
    header = resolve_field_order(lines, start_index, DEFAULT_HEADER, header)
    is_header_inferred = header is None
    if header is None:
        header = _infer_header_roles(lines, start_index, columns, capacity)
    header_fields, first_item_index = _parse_plain_header(lines, start_index, header)
    columns = resolve_field_order(lines, first_item_index, DEFAULT_COLUMNS, columns)
    if columns is None:
        is_jooken = header == ("count",) and lines.count_fields(first_item_index) == 3
        columns = _JOOKEN_COLUMNS if is_jooken else DEFAULT_COLUMNS

    body_lines = range(first_item_index, len(lines))
    if "capacity" not in header_fields and body_lines and lines.count_fields(body_lines[-1]) == 1:
        (file_capacity,) = lines.parse_row(body_lines[-1], ("capacity",))
        header_fields["capacity"] = _HeaderField(body_lines[-1], file_capacity)
        body_lines = body_lines[:-1]
    row_lines = _exclude_solution_line(lines, body_lines, len(columns))
    if is_header_inferred:
        cause = _diagnose_other_layout(lines, row_lines, header_fields, len(columns))
        if cause is not None:
            raise lines.create_error(start_index, cause)

    count_field = header_fields.get("count", _HeaderField(first_item_index, len(row_lines)))
    item_count = _validate_item_count(lines, count_field)
    item_lines = range(first_item_index, first_item_index + item_count)
    try:
        values, sizes = _parse_items(lines, item_lines, columns)
        if item_count < len(row_lines):
            raise _create_extra_item_error(lines, item_lines.stop, item_count)
    except FormatError as error:
        if is_header_inferred and item_count != len(row_lines):
            raise FormatError(t"{error}. {_SUPPORTED_LAYOUTS}") from None
        raise
    if is_header_inferred and lines.count_fields(start_index) == len(header):
        lines.check_title_is_not_header(start_index, len(row_lines))

    if capacity is None and "capacity" not in header_fields:
        raise lines.create_error(
            len(lines), t"the file is cut short, or has no capacity: give {Option('capacity')}"
        )
    _check_nonnegative_items(lines, item_lines, values, sizes)
    if "capacity" in header_fields:
        capacity = _resolve_capacity(lines, header_fields["capacity"], capacity)
    assert capacity is not None
    return Knapsack(values, sizes, capacity)


def _infer_header_roles(
    lines: LineReader, start_index: int, columns: Roles | None, capacity: float | None
) -> Roles:
    """Infer what the header's numbers at `start_index` are: ("count", "capacity") or ("count",).

    If the user gave a `capacity`, a line of several numbers is an item, so the result is ().
    `columns` is the user's meaning for an item's fields. An ambiguous file raises `FormatError`.
    """
    fields = lines.get_fields(start_index)
    if len(fields) == 1:
        is_kplib = lines.count_fields(start_index + 1) == 1
        return DEFAULT_HEADER if is_kplib else ("count",)
    if capacity is None:
        if len(fields) > 2:
            raise create_unknown_layout_error(lines)
        return DEFAULT_HEADER
    later_line_count = len(lines) - start_index - 1
    # The first number could count the later lines, or all of them but a solution.
    if len(fields) == 2 and 0 <= later_line_count - float(fields[0]) <= 1:
        raise lines.create_error(
            start_index,
            t"{lines.quote_line(start_index)} fits as an item and as the header; "
            t"give {Option('header', ())} or {Option('header', DEFAULT_HEADER)}",
        )
    has_names_above = start_index > 0 and lines.count_fields(start_index - 1) == len(fields)
    if has_names_above and not resolve_field_order(lines, start_index, DEFAULT_COLUMNS, columns):
        raise lines.create_error(
            start_index - 1,
            t"the names {lines.quote_line(start_index - 1)} are unknown; give {Option('columns')}",
        )
    return ()


def _parse_plain_header(
    lines: LineReader, start_index: int, header: Roles
) -> tuple[dict[str, _HeaderField], int]:
    """Return a knapsack header's numbers by name, and the index of the first item's line.

    `header` names them in order, as in ("count", "capacity"). They start at `start_index`, on one
    line or on one line each. A line of column names after them is skipped.
    """
    if len(header) == lines.count_fields(start_index):
        roles_by_line = [header]
    else:
        roles_by_line = [(role,) for role in header]
    header_fields = {}
    for index, roles in enumerate(roles_by_line, start_index):
        for role, value in zip(roles, lines.parse_row(index, roles), strict=True):
            header_fields[role] = _HeaderField(index, value)
    next_index = start_index + len(roles_by_line)
    next_fields = lines.get_fields(next_index)
    if next_fields and all(field in ROLE_BY_ALIAS for field in next_fields):
        next_index += 1
    return header_fields, next_index


def _exclude_solution_line(lines: LineReader, body_lines: range, column_count: int) -> range:
    """Return the line indices `body_lines`, without the last if that line is a knapsack solution.

    A solution has a 0 or 1 for each other line. With `column_count` fields, it counts as an item.
    """
    item_count = len(body_lines) - 1
    if item_count <= 0 or item_count == column_count:
        return body_lines
    last_fields = lines.get_fields(body_lines[-1])
    if len(last_fields) == item_count and set(last_fields) <= {"0", "1"}:
        return body_lines[:-1]
    return body_lines


def _diagnose_other_layout(
    lines: LineReader, row_lines: range, header_fields: dict[str, _HeaderField], column_count: int
) -> Message | None:
    """Return an error message if a knapsack file contradicts its guessed layout, or else None.

    The item rows at `row_lines` should have `column_count` fields each, and be as many as the
    "count" in `header_fields`, which holds the header's numbers by name.
    """
    row_count = len(row_lines)
    lines.check_separators(range(row_lines.start, row_lines.start + 1))
    field_count = lines.count_fields(row_lines.start)
    declared_count = header_fields["count"].value if "count" in header_fields else row_count
    if row_count > 0 and field_count != column_count:
        if declared_count == row_count and field_count > 2:
            return t"the rows have {field_count} numbers; say what each is with {Option('columns')}"
        return None if row_count == 1 else _UNKNOWN_LAYOUT
    if declared_count == row_count:
        return None
    if "capacity" not in header_fields:
        hint = t"if that number is the capacity, give {Option('header', ('capacity',))}"
    elif header_fields["capacity"].value == row_count:
        hint = t"if the capacity comes first, give {Option('header', ('capacity', 'count'))}"
    else:
        return None
    return (
        t"the header says {declared_count:,.10g} items, but there are {row_count:,}. "
        t"The file may be cut short; {hint}; if it has no header, give {Option('capacity')}"
    )


def _validate_item_count(lines: LineReader, count: _HeaderField) -> int:
    """Return the header's item `count` as an int, or raise `FormatError` if it is invalid."""
    return lines.validate_count(count.line_index, count.value, "items", MAX_ITEMS)


def _parse_items(lines: LineReader, item_lines: range, columns: Roles) -> tuple[Array, Array]:
    """Return `(values, sizes)`, with one entry for each line at the indices `item_lines`.

    `columns` names each field, as in ("index", "value", "size"). Indices must be distinct integers.
    """
    rows = lines.parse_rows(item_lines, columns)
    if "index" in columns:
        item_indices = rows[:, columns.index("index")]
        lines.check_distinct(item_lines, item_indices, "an item's index appears twice")
        lines.check_all(item_lines, item_indices % 1 == 0, "an item's index must be whole")
    return rows[:, columns.index("value")], rows[:, columns.index("size")]


def _check_nonnegative_items(
    lines: LineReader, item_lines: range, values: Array, sizes: Array
) -> None:
    """Raise `FormatError` at the line, among `item_lines`, of a negative value or size."""
    lines.check_all(item_lines, values >= 0, "a value is negative")
    lines.check_all(item_lines, sizes >= 0, "a size is negative")


def _resolve_capacity(
    lines: LineReader, file_capacity: _HeaderField, given_capacity: float | None
) -> float:
    """Return the user's `given_capacity`, or else the file's, which must not be negative anyway."""
    if file_capacity.value < 0:
        raise lines.create_error(
            file_capacity.line_index, f"the capacity is negative: {file_capacity.value:g}"
        )
    return file_capacity.value if given_capacity is None else given_capacity


def _create_extra_item_error(lines: LineReader, index: int, item_count: int) -> FormatError:
    """Return the error for an item at `index` that follows the header's `item_count` items."""
    return lines.create_error(
        index, f"the header says {item_count:,} items, but {lines.quote_line(index)} follows"
    )
