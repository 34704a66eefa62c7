import csv
import gzip
import re

import pytest

from dispersion import FormatError, read_knapsack
from tests.io.samples import FORMAT_VARIANTS, KNAPSACK_FIELD_ORDERS, KNAPSACK_LAYOUTS, PISINGER
from tests.references import get_edges_and_neighbours

OPTIMUM_TOLERANCE = 1e-4  # one optimum is published to four decimals


def assert_has_sample_items(problem):
    """Assert that `problem` has the values and sizes of the instance in `samples`."""
    assert problem.values.tolist() == [10, 6, 6.5]
    assert problem.sizes.tolist() == [9, 5, 4]


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
@pytest.mark.parametrize("layout", KNAPSACK_LAYOUTS)
def test_each_layout_is_read_in_each_format_variant(write_file, write_gzip, layout, variant):
    text = FORMAT_VARIANTS[variant](KNAPSACK_LAYOUTS[layout])
    for path in (write_file(text), write_gzip(text)):
        (problem,) = read_knapsack(path)
        assert_has_sample_items(problem)
        assert problem.capacity == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("just words\n", "not known. The layouts"),
        ("2 10\n1 2\n", "line 2: the file is cut short: 1 of 2"),
        ("1 10\n1 2\n3 4\n", "line 3: the header says 1 items"),
        ("2 10\n1 2\n\n3 x\n", "line 4: the size 'x'"),
        ("2 10\n1 2\nnan 3\n", "line 3: the value 'nan'"),
        ("2 10\n1 2\n3 -4\n", "line 3: a size is negative"),
        ("2 10\n1 2\n3\n", "line 3: expected 'value size'"),
        ("1 -10\n1 2\n", "line 1: the capacity is negative"),
        ("1.5 10\n1 2\n", "line 1: the number of items must be whole"),
        ("1000000000000 10\n1 2\n", "line 1: .* more than the limit"),
        ("1;10\n1,5;2\n", "line 2: .* decimal comma"),
        ("1\n1,5 2\n10\n", "line 2: .* decimal comma"),
        ("1,10\n1,,2\n", "line 2: .* empty field"),
        ("2\n0 1 2\n1 3 4\n", "line 3: the file is cut short"),
        ("2\n0 1 2\n0 3 4\n9\n", "line 3: an item's index appears twice"),
        ("1 10\n1_0 2\n", "line 2: the value '1_0'"),
        ("2 items, capacity 10\n1 9\n3 4\n", "line 1: .* as a title and as the header"),
        ("n=2 c=10\n1 9\n3 4\n", "line 1: .* as a title and as the header"),
        ("2 10# note\n1 2\n", "line 2: the file is cut short: 1 of 2"),
        ("2 10\n5 4\n6 3\n1 1\n", "line 4: the header says 2 items"),
        ("weight,value\n2,20\n5,8\n6,1\n", "line 1: a table of items .* capacity="),
        ("item weight value\ntent 2 20\n", "line 1: a table of items .* capacity="),
        ("10 3\n9 2\n8 5\n1 6\n", r"line 1: .* header=\('capacity', 'count'\)"),
        ("10\n9 2\n8 5\n", r"line 1: .* header=\('capacity',\)"),
        ("2 10\n1 9 2\n2 8 5\n", "line 1: the rows have 3 numbers.* columns="),
        ("9 2\n8 5\n1 6\n", "cut short.* give capacity="),
        ("Rows are weight, value\n1 10\n1 2\n", "line 1: .* may or may not name the columns"),
        ("# weight cost\n1 10\n1 2\n", "line 1: .* may or may not name the columns"),
        ("6 10 3800\n100 600 1200 2400 500 2000\n", "not known. The layouts"),
        ("p edge 2 1\ne 1 2\n", "not known. The layouts"),
        (PISINGER.replace("n 3", "n 2"), "line 8: the header says 2 items"),
        (PISINGER.replace("n 3", "n 4"), "line 9: expected 'index value size packed'"),
        (PISINGER.replace("c 10\n", ""), "line 2: this instance has no 'c' line"),
        (PISINGER + "demo_2\n", "line 11: the file is cut short"),
    ],
)
def test_error_names_file_line_and_cause(write_file, text, message):
    with pytest.raises(FormatError, match=f"input.csv.*{message}"):
        read_knapsack(write_file(text))


@pytest.mark.parametrize("variant", [name for name in FORMAT_VARIANTS if name != "comments"])
@pytest.mark.parametrize("order", KNAPSACK_FIELD_ORDERS)
def test_each_field_order_is_read_in_each_format_variant(write_file, order, variant):
    text, options = KNAPSACK_FIELD_ORDERS[order]
    path = write_file(FORMAT_VARIANTS[variant](text))
    try:
        (problem,) = read_knapsack(path, **options)
    except FormatError as error:
        # With any separator but a space, names above the numbers make the file a table of items.
        assert text.startswith("weight value\n3")
        assert "header=" in str(error)  # noqa: PT017
        (problem,) = read_knapsack(path, header=("count", "capacity"))
    assert_has_sample_items(problem)
    assert problem.capacity == 10


@pytest.mark.parametrize(
    "variant", [name for name in FORMAT_VARIANTS if "title" not in name and name != "comments"]
)
@pytest.mark.parametrize("preamble", ["", "Packliste\nwas kg eur\n"])
def test_columns_option_reads_table_without_known_names(write_file, preamble, variant):
    path = write_file(FORMAT_VARIANTS[variant](preamble + "A1 9 10\n7 5 6\n8 4 6.5\n"))
    (problem,) = read_knapsack(path, columns=("name", "size", "value"), capacity=10)
    assert_has_sample_items(problem)


def test_spreadsheet_with_title_units_and_decimal_commas_is_read(write_file):
    rows = ["Packing list", "Name;Weight (kg);Value (€)", '"tent; #2";2,5;20', "% rope;1;0,5"]
    (problem,) = read_knapsack(write_file("\r\n".join(rows)), capacity=3)
    assert problem.values.tolist() == [20, 0.5]
    assert problem.sizes.tolist() == [2.5, 1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("2 10\n1 2\n3 4\n", {"capacity": 5}, "fits as an item and as the header"),
        ("kg,eur\n7,10\n1,2\n", {"capacity": 5}, "unknown; give columns="),
        ("weight,volume,value\n1,2,3\n", {"capacity": 5}, "'weight' or in 'volume'"),
        ("name,size,value\na,1,2\nTotal,1,2\n", {"capacity": 5}, "line 3: .* a total"),
        ("size,value\n", {"capacity": 5}, "no items"),
        ("weight,value,quantity\n1,2,3\n", {"capacity": 5}, "quantities"),
        ("size value\n1 10\n1 2\n", {"columns": ("value", "size")}, "contradicts"),
        ("size,value\n1,2\n", {"columns": ("value", "size"), "capacity": 1}, "contradicts"),
        ("1 10\n1 2\n", {"columns": ("value", "value")}, "once each"),
        ("1 10\n1 2\n", {"header": ("count", "optimum")}, "header must list"),
        ("1 10\n1 2\n", {"header": ()}, "give capacity="),
    ],
)
def test_invalid_or_insufficient_options_raise(write_file, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_knapsack(write_file(text), **options)


def test_truncated_gzip_raises(tmp_path):
    path = tmp_path / "truncated.gz"
    path.write_bytes(gzip.compress(PISINGER.encode())[:-9])
    with pytest.raises(FormatError, match="cut short"):
        read_knapsack(path)


def test_utf16_file_raises(tmp_path):
    path = tmp_path / "utf16"
    path.write_text(PISINGER, encoding="utf-16")
    with pytest.raises(FormatError, match="UTF-8"):
        read_knapsack(path)


def test_public_instances_agree_with_solve_and_with_published_optima(public_data):
    with (public_data / "known_values.csv").open() as file:
        optima_by_file = {row["file"]: [float(row["value"])] for row in csv.DictReader(file)}
    paths = [path for path in (public_data / "knapsack").rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        problems = read_knapsack(path)
        # Pisinger's files hold their own optima.
        optima = [float(z) for z in re.findall(r"^z (\d+)", path.read_text(), re.MULTILINE)]
        if not optima:
            optima = optima_by_file.get(path.relative_to(public_data).as_posix(), [None])
        for problem, optimum in zip(problems, optima, strict=True):
            curve = problem.curve((0, 3))
            points = get_edges_and_neighbours(curve)
            stride = 1 + len(points) // 100
            for rho in points[::stride]:
                assert curve(rho) == problem.solve(rho).value
            if optimum is not None:
                assert curve.maximum().value - OPTIMUM_TOLERANCE <= optimum
                assert optimum <= problem.upper_bound + OPTIMUM_TOLERANCE
                expected = pytest.approx(optimum, rel=0, abs=OPTIMUM_TOLERANCE)
                assert problem.optimum().value == expected


@pytest.mark.parametrize("second_capacity", ["", "11"])
def test_capacity_column_must_hold_one_distinct_value(write_file, second_capacity):
    text = f"Weights,Profits,Capacity\n4,9,11\n6,5,{second_capacity}\n"
    path = write_file(text)
    assert read_knapsack(path)[0].capacity == 11
    assert read_knapsack(path, capacity=3)[0].capacity == 3
    with pytest.raises(FormatError, match="2 values, not 1"):
        read_knapsack(write_file(text + "3,8,12\n"))
