"""CSV tables of bids, with one row per bid."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from dispersion.io.csv_rows import normalize_column_name
from dispersion.io.csv_table import CsvTable
from dispersion.io.errors import FormatError, Option
from dispersion.io.text import PathLike, normalize_text, read_source_file
from dispersion.io.total_rows import (
    ends_with_total_label,
    is_last_value_a_sum,
    is_total_label,
    validate_footer,
)
from dispersion.problems.auction import Auction

# A bidder's name, which is "" if it is unknown. Without a bidder column, a serial number from 1.
type BidderKey = str | int
type BidsByAuction = dict[str, dict[BidderKey, float]]  # each bidder's highest bid

_DEFAULT_COLUMN_ALIASES = {
    "auction": ("auctionid", "auction", "lotid", "lot"),
    "bidder": ("bidder", "bidderid", "buyer", "user"),
    "bid": ("bid", "bidamount", "amount"),
}
_UNKNOWN_BIDDER_NAMES = ("", "na", "n/a")
_NO_BIDDER_HINT = t"if each row is another bidder's, give {Option('bidder', False)}"


class BidColumnNames(NamedTuple):
    """The column names that the user gave. None selects the default aliases."""

    auction: str | None
    bidder: str | Literal[False] | None  # False if the table has no bidder column
    bid: str | None


def read_auctions(
    path: PathLike | Iterable[PathLike],
    *,
    auction: str | None = None,
    bidder: str | Literal[False] | None = None,
    bid: str | None = None,
    where: Mapping[str, str] | None = None,
    footer: int | None = None,
) -> list[Auction]:
    """Read the auctions in one or several CSV files that have one row per bid.

    An auction is identified by its name, so its bids may be in several files. Each bidder counts
    once, with their highest bid. Within an auction, bids without a bidder's name count as one
    bidder's.

    Parameters
    ----------
    path : str or path or list of str or path
        The file or files. A name that ends in ".gz" is decompressed, and "-" is standard input.
    auction : str, optional
        The column that identifies the auction, if it has none of the usual names, such as "lot".
    bidder : str or False, optional
        The column that identifies the bidder, if it has none of the usual names, such as "buyer".
        False means that there is no such column, and then every row counts.
    bid : str, optional
        The column of the bids, if it has none of the usual names, such as "amount".
    where : dict, optional
        Keeps only the rows with these values, ignoring case, as in `{"item": "Xbox"}`.
    footer : int, optional
        The number of rows to skip at the end of each file. Any other row that may be a total
        raises `FormatError`, unless this is 0.

    Returns
    -------
    list of Auction
        One instance per auction, in order of first appearance.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    column_names = BidColumnNames(auction, bidder, bid)
    bids_by_auction = read_highest_bids(paths, column_names, where or {}, footer=footer)
    file_names = ", ".join(map(str, paths))
    if not bids_by_auction:
        filter_note = f" with {where}" if where else ""
        raise FormatError(f"{file_names}: there are no bids{filter_note}")
    if not any(bidder_key for bids in bids_by_auction.values() for bidder_key in bids):
        raise FormatError(t"{file_names}: the bidder column is empty; {_NO_BIDDER_HINT}")
    return build_auctions(bids_by_auction)


def build_auctions(bids_by_auction: BidsByAuction) -> list[Auction]:
    """Return one `Auction` per entry of `bids_by_auction`, with each bidder's highest bid."""
    return [Auction(list(bids.values())) for bids in bids_by_auction.values()]


def read_highest_bids(
    paths: Iterable[PathLike],
    column_names: BidColumnNames,
    required_values: Mapping[str, str],
    *,
    footer: int | None = None,
    is_private: bool = False,
) -> BidsByAuction:
    """Return each bidder's highest bid, by auction name, from the CSV files at `paths`.

    Only rows with the `required_values`, by column name, count, and each file's last `footer` rows
    are skipped. `is_private` is for differential privacy: then neither an error nor the number of
    auctions reveals which rows match.
    """
    footer = validate_footer(footer)
    column_aliases: dict[str, Sequence[str]] = dict(_DEFAULT_COLUMN_ALIASES)
    for role, name in column_names._asdict().items():
        if name:
            column_aliases[role] = [normalize_column_name(name)]
    distinct_paths = {os.path.realpath(path): path for path in paths}.values()
    bids_by_auction: BidsByAuction = defaultdict(dict)
    for path in distinct_paths:
        table = CsvTable(read_source_file(path), column_aliases)
        if not table.header:
            raise table.create_error(
                t"no header names the columns. The layout that is read is CSV, with commas, "
                t"semicolons or tabs, and columns such as {', '.join(_DEFAULT_COLUMN_ALIASES)}; "
                t"name others with {Option('auction')}, {Option('bidder')} and {Option('bid')}"
            )
        _add_bids(bids_by_auction, table, column_names.bidder, required_values, footer, is_private)
    return bids_by_auction


def _add_bids(
    bids_by_auction: BidsByAuction,
    table: CsvTable,
    bidder_column_name: str | Literal[False] | None,
    required_values: Mapping[str, str],
    footer: int | None,
    is_private: bool,
) -> None:
    """Update each bidder's highest bid in the defaultdict `bids_by_auction` from `table`.

    `bidder_column_name` is False if each row is another bidder's, and None to detect the column.
    The last `footer` rows are skipped, and a row that may be a spreadsheet's total raises
    `FormatError` unless `footer` is 0. A row without the `required_values`, by column name, adds no
    bid. If `is_private` (differential privacy), it is still validated and creates its auction, so
    that neither reveals which rows match.
    """
    bid_column = table.find_column("bid", t"name it with {Option('bid')}")
    auction_column = table.find_column("auction", t"name it with {Option('auction')}")
    bidder_column = _find_bidder_column(table, bidder_column_name)
    filters = _resolve_filters(table, required_values)
    amounts: list[float] = []
    has_named_bidder = False
    starts_new_auction = False  # describes the latest row, as `bidder` does
    bidder = ""
    checks_labels = footer != 0 and table.may_have_total_label()
    for row in table.iter_rows(footer):
        is_excluded = False
        if filters:
            is_excluded = any(row[column].strip().lower() != value for column, value in filters)
        if is_excluded and not is_private:
            starts_new_auction = False
            continue
        amount = table.parse_amount("bid", row[bid_column])
        amounts.append(amount)
        auction = row[auction_column].strip()
        if not auction:
            raise table.create_error(
                t"the auction is not named. To skip a total at the end, give {Option('footer')}"
            )
        starts_new_auction = auction not in bids_by_auction
        bids = bids_by_auction[auction]
        if bidder_column is None:
            bidder_key: BidderKey = len(bids) + 1
        else:
            bidder = row[bidder_column].strip()
            bidder_key = "" if bidder.lower() in _UNKNOWN_BIDDER_NAMES else bidder
        if checks_labels and _is_labelled_as_total(row[0], auction, bidder):
            raise table.create_total_row_error("a bid")
        if bidder:
            has_named_bidder = True
        if not is_excluded and amount > bids.get(bidder_key, -1.0):  # no amount is negative
            bids[bidder_key] = amount
    # These two tests of the last row depend on the bids, so a private run must not apply them.
    if footer != 0 and starts_new_auction and not is_private:
        lacks_bidder = has_named_bidder and not bidder
        if lacks_bidder or is_last_value_a_sum(amounts):
            raise table.create_total_row_error("a bid")


def _find_bidder_column(table: CsvTable, column_name: str | Literal[False] | None) -> int | None:
    """Return the index of the bidder column in `table`, or None if each row is another bidder's.

    The user's `column_name` is False for "no such column", and None for "detect it", in which case
    a table with at most two named columns has none. A name is already among the table's aliases.
    """
    if column_name is None:
        named_column_count = sum(map(bool, table.header))
        if named_column_count <= 2:
            return None
    elif not column_name:
        return None
    return table.find_column("bidder", t"name it with {Option('bidder')}, or {_NO_BIDDER_HINT}")


def _resolve_filters(table: CsvTable, required_values: Mapping[str, str]) -> list[tuple[int, str]]:
    """Return `(column_index, lower_case_value)` for each column name in `required_values`.

    Raises `FormatError` unless exactly one column of `table` has that name.
    """
    filters = []
    for name, value in required_values.items():
        normalized_name = normalize_column_name(name)
        if table.header.count(normalized_name) != 1:
            raise table.create_error(f"the filter needs one column {name!r} among {table.header}")
        normalized_value = normalize_text(str(value)).strip().lower()
        filters.append((table.header.index(normalized_name), normalized_value))
    return filters


def _is_labelled_as_total(first_field: str, auction: str, bidder: str) -> bool:
    """Return whether a row's first field, auction name or bidder name labels it as a total.

    In a row that has a bidder, a name such as "Colgate Total" is an ordinary auction.
    """
    if bidder:
        return (
            is_total_label(first_field) or is_total_label(auction) or ends_with_total_label(bidder)
        )
    return ends_with_total_label(first_field) or ends_with_total_label(auction)
