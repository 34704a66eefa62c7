"""The command's errors name real flags, and quote the user's text unchanged."""

import ast
import importlib
import inspect
import pkgutil
import re
import shlex

import pytest

import dispersion as dp
import dispersion.io
from dispersion.cli import main
from dispersion.cli.errors import format_as_flag
from dispersion.cli.families import FAMILIES
from dispersion.cli.options import parse_arguments
from dispersion.io.errors import Option, format_as_keyword

READER_BY_FAMILY = {
    "knapsack": dp.read_knapsack,
    "independent-set": dp.read_independent_set,
    "outward-rotation": dp.read_max_cut,
    "s-linear": dp.read_max_cut,
    "auction": dp.read_auctions,
}
IO_MODULES = [
    importlib.import_module(f"dispersion.io.{module.name}")
    for module in pkgutil.iter_modules(dispersion.io.__path__)
]
# A value for each option that an error may name without one, or with one known only at run time.
EXAMPLE_VALUES = {
    "auction": "sale",
    "bid": "offer",
    "bidder": "customer",
    "capacity": 9,
    "columns": ("a", "b"),
    "footer": 1,
    "format": "edges",
}


def iter_syntax_nodes(module, node_type):
    """Yield the nodes of `node_type` in the syntax tree of `module`."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, node_type):
            yield node


def find_imported_io_modules(module):
    """Return `module` and the modules of `dispersion.io` that it imports transitively."""
    modules = {module}
    for node in iter_syntax_nodes(module, ast.ImportFrom):
        if node.module.startswith("dispersion.io."):
            modules |= find_imported_io_modules(importlib.import_module(node.module))
    return modules


def find_options(module):
    """Return each `Option` in the source of `module`, with None for a value that is not static."""
    options = set()
    for call in iter_syntax_nodes(module, ast.Call):
        if ast.unparse(call.func) == "Option":
            try:
                options.add(eval(ast.unparse(call), vars(module)))
            except NameError:  # the value is a local variable
                options.add(Option(ast.literal_eval(call.args[0])))
    return options


@pytest.mark.parametrize("family", FAMILIES)
def test_every_option_in_a_readers_errors_is_a_keyword_and_a_flag(family):
    reader = READER_BY_FAMILY[family]
    modules = find_imported_io_modules(inspect.getmodule(reader))
    options = {option for module in modules for option in find_options(module)}
    assert options
    for name, value in options:
        assert name in inspect.signature(reader).parameters
        if value is None:
            value = EXAMPLE_VALUES.get(name)
        flags = shlex.split(format_as_flag(Option(name, value)))
        parsed_options = parse_arguments(["tune", family, "input", *flags])
        if value is not None:
            expected = list(value) if isinstance(value, tuple) else value
            assert getattr(parsed_options, name) == expected


@pytest.mark.parametrize("module", IO_MODULES, ids=lambda module: module.__name__)
def test_no_message_names_an_option_as_literal_text(module):
    """The command would print such a keyword argument unchanged, and not as a flag."""
    names = {
        name
        for reader in READER_BY_FAMILY.values()
        for name in inspect.signature(reader).parameters
    }
    keyword_pattern = re.compile(rf"\b({'|'.join(names)})=")
    docstrings = {ast.dump(node.value) for node in iter_syntax_nodes(module, ast.Expr)}
    for node in iter_syntax_nodes(module, ast.Constant):
        if isinstance(node.value, str) and ast.dump(node) not in docstrings:
            assert not keyword_pattern.search(node.value), node.value
    for f_string in iter_syntax_nodes(module, ast.JoinedStr):
        assert "Option(" not in ast.unparse(f_string), "an option needs a t-string"


@pytest.mark.parametrize(
    ("option", "keyword", "flag"),
    [
        (Option("capacity"), "capacity=", "--capacity"),
        (Option("footer", 0), "footer=0", "--footer 0"),
        (Option("footer", 1), "footer=1", "--footer 1"),
        (Option("header", True), "header=True", "--header"),
        (Option("bidder", False), "bidder=False", "--no-bidder"),
        (Option("format", "edges"), "format='edges'", "--format edges"),
        (Option("header", ()), "header=()", "--header"),
        (Option("columns", ("to", "w(kg)")), "columns=('to', 'w(kg)')", "--columns to 'w(kg)'"),
    ],
)
def test_option_is_formatted_as_keyword_and_as_flag(option, keyword, flag):
    assert format_as_keyword(option) == keyword
    assert format_as_flag(option) == flag


@pytest.mark.parametrize(
    ("command", "text", "suggested_flags", "further_arguments"),
    [
        ("knapsack", "10 2\n9 10\n2 1\n", "--header capacity count", ""),
        ("knapsack", "size,value\n9,10\n", "--capacity", "9 --columns size,value"),
        ("independent-set", "a b\n", "--format edges", ""),
        ("independent-set --format edges", "id_0,id_1\na,b\nb,c\n", "--no-header", ""),
        ("s-linear", "a b\n", "--format edges", ""),
        ("s-linear --header", "a b\nc d\n", "--format edges", ""),
        (
            "s-linear --draws 1 --format edges",
            "a,b,1,2\nb,c,1,2\n",
            "--columns from to",
            "year weight",
        ),
        ("auction", "lot,bid,note\n1,2,x\n", "--no-bidder", ""),
        (
            "auction",
            "auction,bidder,bid\nlamp,ann,40\nlamp,bob,30\nvase,ann,20\nvase,cy,10\nTotal,,100\n",
            "--footer 0",
            "",
        ),
    ],
)
def test_error_suggests_flags_that_read_the_file(
    command, text, suggested_flags, further_arguments, write_input, capsys
):
    family, *flags = command.split()
    arguments = ["tune", family, write_input(text), *flags]
    assert main(arguments) == 1
    assert suggested_flags in capsys.readouterr().err
    assert main([*arguments, *suggested_flags.split(), *further_arguments.split()]) == 0


@pytest.mark.parametrize(
    ("command", "text", "quoted_text", "flag"),
    [
        ("knapsack", "3 10\n1 2\n3 4 capacity=9\n", "'3 4 capacity=9'", "--capacity"),
        ("knapsack", "# weight value, capacity=9\n1 9\n1 2\n", " capacity=9'", "--columns"),
        ("s-linear --format edges", "a,x header=True\nb,c\n", "'x header=True'", "--no-header"),
        ("auction --footer 0", "lot,bid\n1,x bidder=False\n", "'x bidder=False'", None),
    ],
)
def test_file_content_is_quoted_unchanged(command, text, quoted_text, flag, write_input, capsys):
    family, *flags = command.split()
    assert main(["tune", family, write_input(text), *flags]) == 1
    message = capsys.readouterr().err
    assert quoted_text in message
    if flag is not None:
        assert flag in message


@pytest.mark.parametrize("file_exists", [True, False])
def test_file_name_is_quoted_unchanged(file_exists, tmp_path, capsys):
    path = tmp_path / "items capacity=9.txt"
    if file_exists:
        path.write_text("size,value\n9,10\n")
    assert main(["tune", "knapsack", str(path)]) == 1
    assert str(path) in capsys.readouterr().err
