import csv
import io

import pytest

import dispersion as dp
from tests.io.samples import BIDS, FORMAT_VARIANTS

# Parts of names that resemble comments, separators, quotes or a header.
NAME_PARTS = ["Lot #A", "Lot #B", "% off", "# 7", "//", "x\n#old", '"', ",", ";", "\t", "é", "bid"]


def list_bids(auctions):
    """Return each auction's bids as a list."""
    return [auction.bids.tolist() for auction in auctions]


@pytest.mark.parametrize("separator", ",;\t")
def test_output_of_csv_writer_round_trips(write_gzip, rng, separator):
    for _ in range(50):
        columns = rng.permutation(["lot", "bidder", "bid", "note"])
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, columns, delimiter=separator)
        writer.writeheader()
        highest_bids_by_lot = {}
        for _ in range(12):
            lot, bidder, note = ("".join(rng.choice(NAME_PARTS, 2)) + "." for _ in range(3))
            bid = rng.random()
            writer.writerow({"lot": lot, "bidder": bidder, "bid": bid, "note": note})
            highest_bids = highest_bids_by_lot.setdefault(lot.strip(), {})
            highest_bids[bidder.strip()] = max(bid, highest_bids.get(bidder.strip(), 0))
        expected = [list(bids.values()) for bids in highest_bids_by_lot.values()]
        assert list_bids(dp.read_auctions(write_gzip(buffer.getvalue()))) == expected


def test_comment_that_lists_the_columns_may_precede_the_header(write_gzip):
    path = write_gzip("# columns: auction, bidder, bid\n" + BIDS)
    assert len(dp.read_auctions(path)) == 2


def test_decimal_commas_long_fields_and_filters_are_supported(write_gzip):
    rows = ["lot;who;bid;note", "7;a;177,5;" + "x" * 200_000, "7;b;0,125;", "7;b;90;"]
    path = write_gzip("\n".join(rows))
    assert list_bids(dp.read_auctions(path, bidder="who", where={"lot": 7})) == [[177.5, 90]]
    assert list_bids(dp.read_auctions(path, bidder=False)) == [[177.5, 0.125, 90]]
    with pytest.raises(dp.FormatError, match="bidder=False"):
        dp.read_auctions(path, where={"who": "b", "note": ""})


@pytest.mark.parametrize("variant", [name for name in FORMAT_VARIANTS if name != "comments"])
def test_bids_are_read_in_each_format_variant(write_gzip, variant):
    text = FORMAT_VARIANTS[variant](BIDS)
    path = write_gzip(text.replace("\n", "\n# checked\n", 1))
    assert list_bids(dp.read_auctions(path)) == [[4, 5.5, 1], [2]]
    assert len(dp.read_auctions(path, where={"item": "Ink"})) == 1


def test_table_of_two_named_columns_needs_no_bidder(write_gzip):
    path = write_gzip("sale;offer\n#a;1\n#a;2\n")
    assert list_bids(dp.read_auctions(path, auction="sale", bid="offer")) == [[1, 2]]


def test_bidder_names_that_are_not_utf8_remain_distinct(tmp_path):
    path = tmp_path / "bids"
    path.write_text("lot,bidder,bid\n1,Jörg,5\n1,Jürg,4\n", encoding="latin-1")
    assert list_bids(dp.read_auctions(path)) == [[5, 4]]
