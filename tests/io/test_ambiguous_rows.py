"""An ambiguous row raises `FormatError`, and the option that the error names resolves it."""

import unicodedata

import pytest

import dispersion as dp

BIDS = "auction,bidder,bid\nlamp,ann,40\nlamp,bob,30\nvase,ann,20\nvase,cy,10\n"
ITEMS = "item,value,size\na,5,4\nb,3,2\nc,2,2\n"


def read_edge_weights(path, **options):
    """Return the weights of the plain edge list at `path`, as `read_max_cut` reads them."""
    (problem,) = dp.read_max_cut(path, format="edges", **options)
    return problem.edges.weights.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "# source, target, year, weight\n0,1,1998,2\n1,2,2004,5\n",
        "% roads\n% columns: From To Year Weight\n% 2 edges\n0 1 1998 2\n1 2 2004 5\n",
        "// weight;src;dst\n2;a;b\n5;b;c\n",
        "# FromNodeId\tToNodeId\tYear\tWeight\n0\t1\t1998\t2\n1\t2\t2004\t5\n",
        "# Roads of Norway\na b 2\nb c 5\n",
        "# u v weight\na b 2\nb c 5\n",
    ],
)
def test_commented_header_determines_the_columns(text, write_file):
    assert read_edge_weights(write_file(text)) == [2, 5]


@pytest.mark.parametrize(
    ("comment", "rows", "columns", "expected"),
    [
        ("", "0,1,1998,2\n1,2,2004,5\n", "from to year weight", [2, 5]),
        ("# left, right, year, cost\n", "0,1,1998,2\n1,2,2004,5\n", "from to year weight", [2, 5]),
        ("# left, right, year\n", "0,1,1998\n1,2,2004\n", "from to year", [1, 1]),
        ("# u v year\n", "0 1 1998\n1 2 2004\n", "from to year", [1, 1]),
        ("# from to year\n", "0 1 1998\n1 2 2004\n", "from to weight", [1998, 2004]),
    ],
)
def test_ambiguous_weight_column_requires_columns(comment, rows, columns, expected, write_file):
    path = write_file(comment + rows)
    with pytest.raises(dp.FormatError, match="columns="):
        read_edge_weights(path)
    assert read_edge_weights(path, columns=columns.split()) == expected


@pytest.mark.parametrize("first_row", ["id_0,id_1", "von,nach", "a,b"])
def test_ambiguous_first_row_requires_header(first_row, write_file):
    path = write_file(f"{first_row}\nann,bob\nbob,cy\n")
    with pytest.raises(dp.FormatError, match=r"line 1: .*header=True or header=False"):
        dp.read_independent_set(path, format="edges")
    for header, vertex_count in [(True, 3), (False, 5)]:
        (problem,) = dp.read_independent_set(path, format="edges", header=header)
        assert len(problem.weights) == vertex_count


def test_edge_above_a_header_raises(write_file):
    with pytest.raises(dp.FormatError, match="line 1: this edge stands above a header"):
        read_edge_weights(write_file("a b\nsrc dst\nb c\n"))


@pytest.mark.parametrize(
    "text", ['a b\nb "c\nc d\n', 'a b\nb "c', 'a,b\nb,"c\nc,d"\nd,e\n', 'a,b,x\nb,c,"x\nc,d,x\n']
)
def test_unclosed_quote_raises(text, write_file):
    with pytest.raises(dp.FormatError, match=r"line [23]: .*quote"):
        dp.read_independent_set(write_file(text), format="edges")


@pytest.mark.parametrize(
    "row", ["Total,,100", "TOTAL:,all,60", "Grand Total,,60", "Mittel,,25", "Gesamt,alle,100"]
)
def test_total_row_of_bids_requires_footer(row, write_file):
    path = write_file(f"{BIDS}{row}\n")
    with pytest.raises(dp.FormatError, match=r"line 6: .*footer="):
        dp.read_auctions(path)
    assert len(dp.read_auctions(path, footer=0)) == 3
    assert len(dp.read_auctions(path, footer=1)) == 2


@pytest.mark.parametrize("row", ["Total,9,9", "Summe,10,8", ",10,8"])
def test_total_row_of_items_requires_footer(row, write_file):
    path = write_file(f"{ITEMS}{row}\n")
    with pytest.raises(dp.FormatError, match=r"line 5: .*footer="):
        dp.read_knapsack(path, capacity=9)
    (problem,) = dp.read_knapsack(path, capacity=9, footer=1)
    assert problem.values.tolist() == [5, 3, 2]


def test_composed_and_decomposed_accents_give_the_same_name(write_file):
    composed = "Zoë"
    decomposed = unicodedata.normalize("NFD", composed)
    path = write_file(f"from,to\na,{composed}\n{decomposed},b\n")
    (problem,) = dp.read_independent_set(path, format="edges")
    assert len(problem.weights) == 3
    path = write_file(f"lot,{composed},bid\n1,{composed},5\n1,{decomposed},4\n")
    (auction,) = dp.read_auctions(path, bidder=decomposed, where={decomposed: decomposed})
    assert auction.bids.tolist() == [5]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"{ITEMS}Total,10,8\nAverage,3.3,2.7\n", {"capacity": 9}),
        (f"{ITEMS}Grand Total,11,\nAverage,3.3,2.7\n", {"capacity": 9, "footer": 1}),
        (f"{BIDS}vase,Subtotal,30\nrug,cy,5\n", {}),
        (f"{BIDS}vase Total,,30\nGrand Total,,100\n", {"footer": 1}),
        ("id,auction,bidder,bid\n1,a,x,3\n2,a,y,4\nTotal,1,2,7\n", {}),
    ],
)
def test_labelled_total_raises_in_any_row(text, options, write_file):
    reader = dp.read_knapsack if "capacity" in options else dp.read_auctions
    with pytest.raises(dp.FormatError, match="fits as a total"):
        reader(write_file(text), **options)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (",u,v,weight\n0,7,8,2\n1,8,9,3\n", {"header": True}, "columns="),
        ("# id, u, v\n0,7,8\n1,8,9\n", {}, "columns="),
        ("# node_a node_b year\n1 2 2001\n", {}, "columns="),
        ("A1,A2\nB1,B2\nB1,C1\n", {}, "header="),
        ("source,target,weight\n1,2,5\n", {"columns": ["weight", "from", "to"]}, "contradicts"),
        ("1,2,5\n", {"columns": ["from", "to", "w"]}, "must be called 'weight'"),
    ],
)
def test_ambiguous_endpoint_columns_raise(text, options, cause, write_file):
    with pytest.raises(ValueError, match=cause):
        dp.read_independent_set(write_file(text), format="edges", **options)


def test_header_of_another_width_is_refused(write_file):
    with pytest.raises(dp.FormatError, match="line 1: the header has 2 fields"):
        read_edge_weights(write_file("3 2\n1 2 -1.5\n3 1 2\n"), header=True)
