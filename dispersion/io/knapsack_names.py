"""The names of a knapsack file's fields, as the file or the user gives them.

A *role* is the meaning of a field: "value", "size", "count", "capacity", "index" or "other".
"""

import re
from collections.abc import Iterable, Sequence

from dispersion.io.errors import Option, create_line_error
from dispersion.io.line_reader import MAX_QUOTED_LINE_LENGTH, LineReader

type Roles = tuple[str, ...]  # the role of each field, in the file's order

DEFAULT_HEADER = ("count", "capacity")
DEFAULT_COLUMNS = ("value", "size")

_VALUE_WORDS = ("value", "values", "profit", "profits", "worth", "benefit", "utility", "price")
ALIASES_BY_ROLE = {
    "value": (*_VALUE_WORDS, "val", "v", "vi", "p", "pi"),
    "size": ("size", "sizes", "weight", "weights", "volume", "wt", "w", "wi"),
    "count": ("count", "n", "items"),
    "capacity": ("capacity", "c", "wmax"),
    "index": ("index", "id", "item", "i"),
}
ROLE_BY_ALIAS = {alias: role for role, aliases in ALIASES_BY_ROLE.items() for alias in aliases}

_SIZE_THEN_VALUE = re.compile(
    rf"\b({'|'.join(ALIASES_BY_ROLE['size'])})[\s,;]+({'|'.join(ALIASES_BY_ROLE['value'])})\b"
)
_LABEL_UNIT_OR_SUBSCRIPT = re.compile(r"^.*:|[(\[].*?[)\]]|_[ij]\b")  # "columns:", "(kg)", "_i"
_WORD_OR_INTEGER = re.compile(r"[^\W\d_]+|\d+")


def _get_roles(lower_case_names: Iterable[str]) -> Roles:
    """Return the role of each field name, such as "size" for "weight", or "other" if unknown."""
    return tuple(ROLE_BY_ALIAS.get(name, "other") for name in lower_case_names)


def validate_columns(columns: Sequence[str]) -> Roles:
    """Return the meaning of each of the user's `columns`, such as "size" for "weight".

    An unknown name gives "other". Raises `ValueError` unless there is one value and one size.
    """
    roles = _get_roles(str(name).lower() for name in columns)
    if isinstance(columns, str) or roles.count("value") != 1 or roles.count("size") != 1:
        raise ValueError(f"columns must list 'value' and 'size' once each, got {columns!r}")
    return roles


def validate_header(header: Sequence[str]) -> Roles:
    """Return "count" or "capacity" for each of the user's names for the numbers above the items.

    Raises `ValueError` if a name in `header` means neither, or if two mean the same.
    """
    roles = _get_roles(str(name).lower() for name in header)
    has_duplicates = len(set(roles)) < len(roles)
    if isinstance(header, str) or has_duplicates or not set(roles) <= set(DEFAULT_HEADER):
        raise ValueError(f"header must list 'count', 'capacity', both or neither, got {header!r}")
    return roles


def resolve_field_order(
    lines: LineReader, data_index: int, role_pair: Roles, given_roles: Roles | None
) -> Roles | None:
    """Return the meanings of a knapsack file's fields in order, such as ("size", "value").

    They are the user's `given_roles`, or else those named in a title or comment above the line
    `data_index`, or else None. `role_pair` is the pair to search for: count and capacity, or value
    and size. A line that contradicts `given_roles` raises `FormatError`. Without those, so does a
    line that only suggests that sizes precede values, as "weight cost" does.
    """
    for line_number, text in lines.get_lines_above(data_index):
        words = _WORD_OR_INTEGER.findall(_LABEL_UNIT_OR_SUBSCRIPT.sub("", text))
        roles = _get_roles(words)
        stated_order = [role for role in roles if role in role_pair]
        has_only_field_names = set(roles) <= {*role_pair, "index"}
        excerpt = text[:MAX_QUOTED_LINE_LENGTH]
        if has_only_field_names and sorted(stated_order) == sorted(role_pair):
            if given_roles is None:
                return roles
            if stated_order != [role for role in given_roles if role in role_pair]:
                cause = f"{excerpt!r} contradicts the order given, {given_roles}"
                raise create_line_error(lines.file_name, line_number, cause)
            return given_roles
        if given_roles is None and "size" in role_pair and _suggests_size_first(text, roles):
            raise create_line_error(
                lines.file_name,
                line_number,
                t"{excerpt!r} may or may not name the columns; give "
                t"{Option('columns', ('size', 'value'))} or {Option('columns', ('value', 'size'))}",
            )
    return given_roles


def _suggests_size_first(text: str, word_roles: Roles) -> bool:
    """Return whether a title or comment suggests that the size column precedes the value column.

    `word_roles` holds the meaning of each word of `text`, such as "size", "value" or "other".
    """
    is_word_pair = len(word_roles) == 2 and not re.search(r"\d", text)
    if is_word_pair and (word_roles[0] == "size" or word_roles[1] == "value"):
        return True
    return bool(_SIZE_THEN_VALUE.search(text))
