import pytest

import dispersion as dp
from tests.io.samples import FORMAT_VARIANTS, GRAPH_LAYOUTS, MATRIX_BANNER

WEIGHT_MATRIX = [[0, -1.5, 2], [-1.5, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
@pytest.mark.parametrize("layout", GRAPH_LAYOUTS)
def test_each_layout_is_read_in_each_format_variant(write_gzip, layout, variant):
    path = write_gzip(FORMAT_VARIANTS[variant](GRAPH_LAYOUTS[layout]))
    (problem,) = dp.read_independent_set(path)
    assert problem.graph.toarray().tolist() == [[0, 0, 1, 0], [0] * 4, [1, 0, 0, 1], [0, 0, 1, 0]]
    assert problem.weights.tolist() == [1] * 4
    (complement,) = dp.read_independent_set(path, complement=True)
    assert complement.graph.nnz == 8


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_gset_is_read_in_each_format_variant(write_gzip, variant):
    path = write_gzip(FORMAT_VARIANTS[variant]("3 3\n1 2 -1.5\n3 1 2\n2 3 0\n"))
    (problem,) = dp.read_max_cut(path)
    assert problem.graph.toarray().tolist() == WEIGHT_MATRIX


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("p edge 3 2\ne 1 2 -1.5\ne 3 1 2\n", None),
        (MATRIX_BANNER + "real symmetric\n3 3 2\n2 1 -1.5\n3 1 2\n", None),
        (MATRIX_BANNER + "real general\n3 3 3\n2 1 -1.5\n1 2 -1.5\n3 1 2\n", None),
        ("%%MatrixMarket matrix array real symmetric\n3 3\n0\n-1.5\n2\n0\n0\n0\n", None),
        ("3 2 1\n2 -1.5 3 2\n1 -1.5\n1 2\n", "metis"),
        (",weight,src,dst\n0,-1.5,a,b\n1,2,a,c\n", "edges"),
        ("a b -1.5\nb a -1.5\na c 2\n", "edges"),
        ("a b {'weight': -1.5}\na c {'colour': 'red', 'weight': 2}\n", "edges"),
        ("Source,Target,Type,Weight\na,b,Undirected,-1.5\na,c,Undirected,2\n", "edges"),
    ],
)
def test_edge_weights_are_read_in_each_layout(write_gzip, text, format):
    (problem,) = dp.read_max_cut(write_gzip(text), format=format)
    assert problem.graph.toarray().tolist() == WEIGHT_MATRIX


@pytest.mark.parametrize(
    "variant", [name for name in FORMAT_VARIANTS if "title" not in name and "comments" not in name]
)
@pytest.mark.parametrize("preamble", ["", "from to\n", "Roads of the north\n"])
def test_edge_list_is_read_in_each_format_variant(write_gzip, preamble, variant):
    path = write_gzip(FORMAT_VARIANTS[variant](preamble + "0 70\n70 0\n70 5\n5 5\n"))
    assert dp.read_independent_set(path, format="edges")[0].solve(1) == (2, [0, 5])
    assert dp.read_max_cut(path, format="edges")[0].value([1, -1, 1]) == 2


@pytest.mark.parametrize(
    ("text", "expected_labels"),
    [
        ("# Nodes: 3\n# FromNodeId\tToNodeId\na\tA\nA\t007\n", ["a", "007"]),
        ("% sym\na A # first\n// more\n  A   C#\n", ["a", "C#"]),
        ('"New York" Boston\nBoston "St. Louis, MO"\n', ["New York", "St. Louis, MO"]),
        ("New York,Boston\nBoston,Lot # 5\n", ["New York", "Lot # 5"]),
        ("protein1 protein2\na b\nb c\n", ["a", "c"]),
        ("node1 node2\nnode2 node3\n", ["node1", "node3"]),
        ("from to\nsource target\ntarget sink\n", ["source", "sink"]),
        ("source_type,source,target_type,target\nx,1,y,2\nx,2,y,3\n", [1, 3]),
        ("source,target\n/a/{id},/a\n/a,/a/{name}\n", ["/a/{id}", "/a/{name}"]),
        ("source,target\n1,2.0\n2,3.0\n", [1, 3]),
        ("#a #b\n#b c\n", ["#a", "c"]),
        ("Source,Target,weight,part\nAda,Bo,4,2\nBo,Cy,3,\n", ["Ada", "Cy"]),
        ("Ada,Bo,,\nBo,Cy,3,x\nAda,Bo,4,\n", ["Ada", "Cy"]),
        ("Source,Target\nTales 4,Ada\nAda,1984 10\n", ["Tales 4", "1984 10"]),
        ("Ada,Bo\nBo,Tales; part 2\n", ["Ada", "Tales; part 2"]),
        ("a b {}\nb c {}\n", ["a", "c"]),
    ],
)
def test_edge_list_preserves_vertex_names(write_gzip, text, expected_labels):
    (problem,) = dp.read_independent_set(write_gzip(text), format="edges")
    assert problem.solve(1) == (2, expected_labels)


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 3\n3 4\n",
        "a b\nb c\n",
        "p cnf 3 2\n1 -2 0\n2 3 0\n",
        "p sp 2 1\na 1 2 5\n",
        '<?xml version="1.0"?>\n<graphml/>\n',
        '{"nodes": [1, 2]}',
        "3\n0 1 1\n1 0 1\n1 1 0\n",
        "NAME: tour\nNODE_COORD_SECTION\n1 565.0 575.0\n2 25.0 185.0\n",
    ],
)
@pytest.mark.parametrize("reader", [dp.read_independent_set, dp.read_max_cut])
def test_unknown_layout_error_lists_supported_layouts(write_gzip, reader, text):
    with pytest.raises(dp.FormatError, match=r"not known.*DIMACS, PACE.*format='edges'"):
        reader(write_gzip(text))


def test_file_named_sparse_raises_as_qubo_unless_format_is_given(tmp_path):
    path = tmp_path / "be.sparse"
    path.write_text("2 1\n1 2 7\n")
    with pytest.raises(dp.FormatError, match="QUBO"):
        dp.read_max_cut(path)
    assert dp.read_max_cut(path, format="gset")[0].value([1, -1]) == 7


def test_vertex_weight_defaults_to_one(write_gzip):
    (problem,) = dp.read_independent_set(write_gzip("p edge 3 1\nn 2 5\ne 1 2\n"))
    assert problem.weights.tolist() == [1, 5, 1]
