"""A malformed file raises a `FormatError` that names the file, and never another exception."""

import re
from functools import partial

import pytest

import dispersion as dp
from tests.io.samples import (
    BIDS,
    DIMACS,
    GRAPH_LAYOUTS,
    KNAPSACK_FIELD_ORDERS,
    KNAPSACK_LAYOUTS,
    MATRIX_BANNER,
)

read_max_cut_edge_list = partial(dp.read_max_cut, format="edges")

SYNTAX_TOKENS = ["", "\n", " ", ",", ";", '"', "#"]
NUMBER_TOKENS = ["-1", "0", "2", "1e999", "1e15", "nan", "0.5"]
KEYWORD_TOKENS = ["n", "e", "p"]
REPLACEMENT_TOKENS = SYNTAX_TOKENS + NUMBER_TOKENS + KEYWORD_TOKENS
VALID_FILES = [
    *((dp.read_independent_set, text) for text in GRAPH_LAYOUTS.values()),
    (dp.read_auctions, BIDS),
    (dp.read_max_cut, "3 2\n1 2 -1.5\n3 1 2\n"),
    (read_max_cut_edge_list, "from,to,weight\na,b,1\nb,c,2\n"),
    (read_max_cut_edge_list, "# x\n1 2\n2 3\n"),
    *(
        (partial(dp.read_knapsack, **options), text)
        for text, options in KNAPSACK_FIELD_ORDERS.values()
    ),
    *((dp.read_knapsack, text) for text in KNAPSACK_LAYOUTS.values()),
]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (dp.read_independent_set, DIMACS.replace("4 2", "4 3"), "line 2: the header says 3 edges"),
        (dp.read_independent_set, DIMACS.replace("3 4", "3 5"), "line 4: .* from 1 to 4"),
        (dp.read_independent_set, "p td 4 3\n1 2\n2 3\n", "line 1: .* cut short"),
        (
            dp.read_independent_set,
            MATRIX_BANNER + "real general\n2 2 2\n1 2 1\n",
            "line 2: .* cut short",
        ),
        (
            dp.read_independent_set,
            MATRIX_BANNER + "real general\n2 3 1\n1 2 1\n",
            "line 2: .* square",
        ),
        (
            dp.read_independent_set,
            MATRIX_BANNER + "real general\n\n2 2 1\n1 3 1\n",
            "line 4: .*bounds",
        ),
        (dp.read_max_cut, "3 2\n1 2 7\n2 2 -4\n", "line 3: .* QUBO"),
        (
            dp.read_max_cut,
            MATRIX_BANNER + "real general\n2 2 1\n2 2 1\n",
            "row 2, column 2: .* QUBO",
        ),
        (read_max_cut_edge_list, "1 2\n2 3\n4,5\n5,6\n6,7\n", "line 1: expected two names"),
        (read_max_cut_edge_list, "a b\nb c\nc Smith,J\n", "line 1: expected two names"),
        (read_max_cut_edge_list, "1 2 0,5\n2 3 1,5\n", "line 1: use one separator"),
        (read_max_cut_edge_list, "% bip unweighted\n1 1\n1 2\n", ".* two sides"),
        (read_max_cut_edge_list, DIMACS, ".* leave out format="),
        (
            dp.read_max_cut,
            "%%MatrixMarket matrix array real symmetric\n2 2\n0\n1\n",
            "line 2: .* cut short",
        ),
        (
            read_max_cut_edge_list,
            "source,target\nebay,target\n",
            "line 1: .* as the header and as an edge",
        ),
        (read_max_cut_edge_list, "a b 1\nb a 2\n", "line 2: this edge is listed twice"),
        (read_max_cut_edge_list, "a b\nb c 2\n", "line 1: expected two names, in 3 fields"),
        (read_max_cut_edge_list, "a b 1\nNew York Boston\n", "line 2: the weight .* quotes"),
        (read_max_cut_edge_list, "My graph\n1 2\n", "line 1: .* as a title and as an edge"),
        (read_max_cut_edge_list, "a b\n#old b\n", "line 2: .* as a comment and as an edge"),
        (
            read_max_cut_edge_list,
            "from,to,year\na,b,1999\n",
            "line 2: no column is called 'weight'",
        ),
        (dp.read_auctions, "lot;bid\n1;1,234\n", "line 2: .* thousands"),
        (dp.read_auctions, "lot;bid\n1;1.234\n1;2,5\n", "line 3: .* thousands"),
        (dp.read_auctions, "auction,lot,user,bid\n1,1,a,1\n", "line 1: .* 'auction' or in 'lot'"),
        (dp.read_independent_set, DIMACS + "n 1 2\n", "line 9: .* already"),
        (dp.read_independent_set, DIMACS + "q 1 2\n", "line 9: expected an 'e'"),
        (dp.read_independent_set, "p edge 1000000000000 0\n", "line 1: .* limit"),
        (dp.read_independent_set, "e 1 2\n", "line 1: .* before"),
        (dp.read_independent_set, "3 2\n2\n1 3\n", "line 3: 3 vertices are named .* cut short"),
        (dp.read_independent_set, "3 2\n2\n1 3\n1\n", "line 3: a neighbour does not list"),
        (dp.read_independent_set, "2 1 10\n5 2\n", "line 2: the file is cut short"),
        (dp.read_independent_set, "2 1\n2\n1 x\n", "line 3: the field 'x'"),
        (dp.read_max_cut, "3 2\n1 2 1\n", "line 2: the file is cut short"),
        (dp.read_max_cut, "3 1\n1 2 1\n2 3 1\n", "line 3: the header says 1"),
        (dp.read_max_cut, "3 2\n1 2 1\n2 1 1\n", "line 3: this edge is listed twice"),
        (dp.read_max_cut, "3 1\n1 2 0,5\n", "line 2: .* decimal comma"),
        (dp.read_max_cut, "3 1000000000000\n", "line 1: .* limit"),
        (dp.read_auctions, BIDS.replace("5.5", "5,5"), "line 3: 5 fields"),
        (dp.read_auctions, BIDS.replace("5.5", '"5,5"'), "line 3: .* 1234.5"),
        (dp.read_auctions, BIDS.replace("5.5", "NA"), "line 3: the bid 'NA'"),
        (dp.read_auctions, BIDS.replace("Bidder", "who"), "line 1: no column 'bidder'"),
        (dp.read_auctions, BIDS + '9,"an', "line 7: cut short"),
        (dp.read_auctions, "lot,bidder,bid\n1,,2\n1,,3\n", "the bidder column is empty"),
        (dp.read_auctions, 'lot,bid\n1,"5\n0"\n', "line 3: the bid"),
        (dp.read_max_cut, "4 vertices 3 edges\n4 2\n1 2\n2 3\n", "line 1: .* as the header"),
        (dp.read_independent_set, "p edge 4 6\ne 1 2\ne 2 1\ne 2 3\n", "line 1: .* there are 2"),
        (dp.read_auctions, "a,b\n1,2\n", "line 1: no header"),
    ],
)
def test_error_names_file_line_and_cause(write_gzip, reader, text, message):
    with pytest.raises(dp.FormatError, match=f"input.gz[,:] {message}"):
        reader(write_gzip(text))


def corrupt_text(text, rng):
    """Return `text` with up to three random words or separators replaced by other tokens."""
    tokens = re.split(r"(\W)", text)
    for index in rng.integers(len(tokens), size=rng.integers(1, 4)):
        tokens[index] = rng.choice(REPLACEMENT_TOKENS)
    return "".join(tokens)


@pytest.mark.parametrize(("reader", "text"), VALID_FILES)
def test_corrupted_file_is_read_or_raises_format_error(write_gzip, rng, reader, text):
    for _ in range(150):
        path = write_gzip(corrupt_text(text, rng))
        try:
            instances = reader(path)
        except dp.FormatError as error:
            message = str(error)
            assert "input.gz" in message
        else:
            assert isinstance(instances[0], dp.Family | dp.MaxCut)
