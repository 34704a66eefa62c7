"""The documented API lists its arguments, and its examples run when pasted."""

import code
import inspect
import re
from pathlib import Path

import pytest
import yaml

import dispersion as dp
from dispersion import reporting

CONFIG = yaml.safe_load((Path(__file__).parents[1] / "_config.yml").read_text(encoding="utf-8"))
# The members that the API page leaves out.
INTERNAL_MEMBERS = re.findall(
    r"\w+", CONFIG["sphinx"]["config"]["autodoc_default_options"]["exclude-members"]
)
RESULT_CLASSES = {"Dispersion", "Relaxation", "Repeats", "Run", "Tuning"}  # users never build these


def list_documented_callables():
    """Return the functions, classes and methods of the API page, by name."""
    entries = {name: getattr(module, name) for module in (dp, reporting) for name in module.__all__}
    for class_name, entry in list(entries.items()):
        if inspect.isclass(entry):
            for name, member in vars(entry).items():
                is_public = not name.startswith("_") and name not in INTERNAL_MEMBERS
                if is_public and inspect.isfunction(member):
                    entries[f"{class_name}.{name}"] = member
    return {name: entry for name, entry in entries.items() if callable(entry)}


def list_module_callables(module):
    """Return the public functions and classes that `module` defines, by name."""
    return {
        name: entry
        for name, entry in vars(module).items()
        if getattr(entry, "__module__", "") == module.__name__ and not name.startswith("_")
    }


DOCUMENTED = list_documented_callables()
# A bound is its formula, and a textbook algorithm is its source, so these need no sections.
ALL_ENTRIES = DOCUMENTED | list_module_callables(dp.bounds) | list_module_callables(dp.textbook)


@pytest.mark.parametrize("name", ALL_ENTRIES)
def test_entry_has_a_docstring(name):
    assert inspect.getdoc(ALL_ENTRIES[name])


@pytest.mark.parametrize("name", ALL_ENTRIES)
def test_signature_can_be_inspected(name):
    """That evaluates the annotations, which must not need an import under `TYPE_CHECKING`."""
    entry = ALL_ENTRIES[name]
    assert inspect.signature(entry.__init__ if inspect.isclass(entry) else entry)


@pytest.mark.parametrize("name", sorted(DOCUMENTED.keys() - RESULT_CLASSES))
def test_each_argument_is_described(name):
    """A summary may describe an argument in backticks, if there is no Parameters section."""
    entry = DOCUMENTED[name]
    function = entry.__init__ if inspect.isclass(entry) else entry
    if not inspect.isfunction(function):
        return
    text = inspect.getdoc(entry)
    has_section = "Parameters\n" in text
    for argument in inspect.signature(function).parameters.keys() - {"self"}:
        pattern = rf"^\**(\w+, )*{argument}\b.*\n    \S" if has_section else f"`{argument}`"
        assert re.search(pattern, text, re.MULTILINE), argument


@pytest.mark.parametrize(
    "name", [name for name, entry in ALL_ENTRIES.items() if ">>>" in (entry.__doc__ or "")]
)
def test_example_pastes_into_a_prompt(name, capsys):
    console = code.InteractiveConsole()
    text = inspect.getdoc(ALL_ENTRIES[name])
    for line in re.findall(r"^(?:>>>|\.\.\.) ?(.*)", text, re.MULTILINE):
        console.push(line)
    console.push("")
    assert capsys.readouterr().err == ""
