"""Every mutation of `make sabotage` applies to the library, and only a violation catches one."""

import ast
import subprocess
import sys

import jupytext
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from book.tools import chapters, mutations, published

# It makes `dispersion.IS_MUTATED` true in the mutated copy of the library.
FLAG_MUTATION = mutations.Mutation(
    name="a flag is set",
    file="__init__.py",
    original="\n__version__ =",
    replacement="\nIS_MUTATED = True\n__version__ =",
    chapter=1,
)
IMPORT_CELL = "from dispersion import IS_MUTATED\nfrom dispersion.reporting import Control, check"


def get_attribute_names(source):
    """Return the set of names that follow a dot anywhere in the Python code `source`."""
    return {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}


@pytest.fixture(scope="module")
def library_attribute_names():
    """Return the set of attribute names that the unmutated library uses."""
    sources = (path.read_text(encoding="utf-8") for path in mutations.LIBRARY.rglob("*.py"))
    return set().union(*map(get_attribute_names, sources))


@pytest.mark.parametrize("mutation", mutations.MUTATIONS, ids=lambda mutation: mutation.name)
def test_mutation_changes_the_code_and_uses_current_names(mutation, library_attribute_names):
    mutated = mutations.mutate_source(mutation)
    original = (mutations.LIBRARY / mutation.file).read_text(encoding="utf-8")
    assert ast.dump(ast.parse(mutated)) != ast.dump(ast.parse(original))
    assert get_attribute_names(mutated) <= library_attribute_names
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--target-version", "py314"]
    undefined_name_rule = "F821"
    subprocess.run(
        [*command, "--select", undefined_name_rule, "-"], input=mutated, text=True, check=True
    )


def test_each_mutation_without_a_chapter_has_claims_to_catch_it():
    controls = [mutation for mutation in mutations.MUTATIONS if mutation.chapter is None]
    assert controls
    assert all(map(mutations.get_expected_failures, controls))


def replace_chapters(monkeypatch, directory, cell_sources):
    """Make the book consist of one chapter in `directory`: `IMPORT_CELL`, then `cell_sources`."""
    cells = [new_markdown_cell("# Example"), *map(new_code_cell, [IMPORT_CELL, *cell_sources])]
    metadata = {"kernelspec": chapters.read_chapter(chapters.CHAPTERS[0]).metadata.kernelspec}
    chapter = directory / "01-example.md"
    jupytext.write(new_notebook(cells=cells, metadata=metadata), chapter, fmt="md:myst")
    monkeypatch.setattr(chapters, "CHAPTERS", [chapter])


def test_mutant_chapter_stops_at_its_first_violation(monkeypatch, tmp_path):
    cell_sources = [
        "check('holds', 0, at_most=0.5)",
        "check('first', IS_MUTATED, at_most=0.5)",
        "open('last_cell_ran', 'w').close()",
    ]
    replace_chapters(monkeypatch, tmp_path, cell_sources)
    (violation,), missed_keys = mutations.run_mutant(FLAG_MUTATION)
    assert violation.startswith("[violated] first")
    assert missed_keys == []
    assert not (tmp_path / "last_cell_ran").exists()


def test_exception_does_not_catch_a_mutant(monkeypatch, tmp_path):
    replace_chapters(monkeypatch, tmp_path, ["assert not IS_MUTATED"])
    assert mutations.run_mutant(FLAG_MUTATION) == ([], [])


def test_mutant_named_like_a_control_is_tested_by_every_claim(monkeypatch, tmp_path):
    measurements = {"first": "IS_MUTATED", "second": "0", "third": "IS_MUTATED"}
    cell_sources = [
        f"check({name!r}, {measured}, at_most=0.5, control=Control({FLAG_MUTATION.name!r}, 1))"
        for name, measured in measurements.items()
    ]
    replace_chapters(monkeypatch, tmp_path, cell_sources)
    keys = [f"01-example: [verified] {name} ({FLAG_MUTATION.name})" for name in measurements]
    monkeypatch.setattr(published, "load_published_numbers", lambda: dict.fromkeys(keys))
    violations, missed_keys = mutations.run_mutant(FLAG_MUTATION._replace(chapter=None))
    assert len(violations) == 2
    assert missed_keys == [keys[1]]
