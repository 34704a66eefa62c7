"""Reading a chapter, and extracting the statements, figures and claims of its notebook."""

import base64
import copy
import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jupytext.myst import MystMetadataParsingError, myst_to_notebook
from nbformat import NotebookNode
from sphinx_external_toc.parsing import parse_toc_yaml

from book.tools import myst
from dispersion.reporting.claims import Claim
from dispersion.reporting.growth import Growth

ROOT = Path(__file__).parents[2]
_BOOK_DOCNAMES = list(parse_toc_yaml(ROOT / "_toc.yml"))
LISTED_CHAPTERS = [ROOT / f"{name}.md" for name in _BOOK_DOCNAMES if name.startswith("notebooks/")]
# Drafts come last, so that they change no number in the book.
CHAPTERS = [*LISTED_CHAPTERS, *sorted(set(ROOT.glob("notebooks/*.md")) - set(LISTED_CHAPTERS))]
CHAPTERS_BY_DOCNAME = {f"notebooks/{chapter.stem}": chapter for chapter in CHAPTERS}
ROLE_ERRORS_KEY = "role_errors"  # in a cell's metadata: the exceptions that its roles raised

_PYTHON_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
_QUICK_DIVISOR = 10  # of each size in a quick notebook, as book/running.md states
_MIN_QUICK_SIZE = 2  # a standard error needs two samples
# A whole statement `NAME = 1_000`, so that no part of `0.5`, `1e3` or `10**2` matches.
_SIZE_ASSIGNMENT = re.compile(r"^(\w+ *= *)([\d_]+)(?= *(?:#|$))", re.MULTILINE)


class ChapterError(Exception):
    """A chapter is malformed, a cell of it raised an exception, or a claim of it does not hold."""


class Figure(NamedTuple):
    """A labelled figure, which the code cell at `cell_index` of its chapter draws."""

    label: str
    title: str  # shown on its card in the gallery
    caption: str
    alt_text: str
    cell_index: int
    files: dict[str, bytes]  # contents by file extension; empty until the chapter is executed


class Statement(NamedTuple):
    """A mathematical statement of a chapter. Its title and its label may be empty."""

    kind: str  # such as "definition", "lemma" or "theorem"
    title: str
    label: str
    number: int | None  # among the chapter's statements of that kind; None if it is unnumbered

    def format_name(self, chapter_number: int) -> str:
        """Return the name by which the book refers to this statement, such as "Lemma 2.1"."""
        suffix = "" if self.number is None else f" {chapter_number}.{self.number}"
        return self.kind.title() + suffix


def _reduce_size(assignment: re.Match[str]) -> str:
    """Return the replacement for a matched `NAME = N`, with N divided by 10 but at least 2."""
    size = int(assignment[2])
    reduced_size = max(size // _QUICK_DIVISOR, min(size, _MIN_QUICK_SIZE))
    return f"{assignment[1]}{reduced_size:_}"


@functools.cache
def _parse_notebook(text: str) -> NotebookNode:
    """Return MyST `text` as a notebook, with a source map by which warnings can name a line."""
    notebook: NotebookNode = myst_to_notebook(text, add_source_map=True)
    return notebook


def read_chapter(chapter: Path, *, quick: bool = False) -> NotebookNode:
    """Parse the MyST file `chapter` into a notebook, without executing it.

    With `quick`, the integers that its first code cell assigns are divided by 10, down to 2. Raises
    `ChapterError` for invalid YAML, a missing heading, or a figure with no name or no caption.
    """
    try:
        notebook = copy.deepcopy(_parse_notebook(chapter.read_text("utf-8")))
    except MystMetadataParsingError as error:
        raise ChapterError(
            f"{chapter.name}: {error}\nQuote a YAML value that contains ': ' or starts with '{{'."
        ) from None
    notebook.metadata.kernelspec = notebook.metadata.get("kernelspec", _PYTHON_KERNEL)
    for cell, line in zip(notebook.cells, notebook.metadata.source_map, strict=True):
        figure_options = cell.metadata.get("mystnb", {}).get("figure")
        if figure_options is not None and not {"name", "caption"} <= figure_options.keys():
            raise ChapterError(f"{chapter.name}:{line}: a figure needs a `name` and a `caption`")
    if not any(myst.iter_headings(get_prose(notebook))):
        raise ChapterError(f"{chapter.name}: a chapter needs a heading, such as '# Title'")
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if quick and code_cells:
        code_cells[0].source = _SIZE_ASSIGNMENT.sub(_reduce_size, code_cells[0].source)
    return notebook


def get_prose(notebook: NotebookNode) -> str:
    """Return the MyST text of all the Markdown cells of `notebook`."""
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def replace_cell_roles(cell: NotebookNode, convert: Callable[[myst.Role], str | None]) -> None:
    """Apply `myst.replace_roles` in place to the MyST of `cell`: its prose, or else its caption."""
    if cell.cell_type == "markdown":
        cell.source = myst.replace_roles(cell.source, convert)
    elif figure_options := cell.metadata.get("mystnb", {}).get("figure"):
        figure_options["caption"] = myst.replace_roles(figure_options["caption"], convert)


def get_title(notebook: NotebookNode) -> str:
    """Return the first heading of `notebook`."""
    title, _ = next(myst.iter_headings(get_prose(notebook)))
    return title


def list_authors(chapter: Path) -> list[str]:
    """Return the names in `chapter`'s `author`, which is a list, or text with "and" between names.

    Raises `ChapterError` for several names between commas, which BibTeX would read as one.
    """
    author = read_chapter(chapter).metadata.get("author") or []
    names = list(map(str, author)) if isinstance(author, list) else str(author).split(" and ")
    for name in names:
        if name.count(",") > 1:
            raise ChapterError(f"{chapter.name}: write 'and' between the authors in {name!r}")
    return names


def list_statements(notebook: NotebookNode) -> list[Statement]:
    """Return the definitions, lemmas, theorems and other statements of `notebook`, in order."""
    statements = []
    kind_counts: Counter[str] = Counter()
    for directive in myst.iter_directives(get_prose(notebook)):
        if not directive.name.startswith("prf:") or directive.name == "prf:proof":
            continue
        kind = directive.name.removeprefix("prf:")
        number = None
        if "nonumber" not in directive.options:
            kind_counts[kind] += 1
            number = kind_counts[kind]
        statements.append(Statement(kind, directive.argument, directive.label, number))
    return statements


def iter_figures(notebook: NotebookNode) -> Iterator[Figure]:
    """Yield the labelled figures of `notebook` in order, with their files if it was executed."""
    for cell_index, cell in enumerate(notebook.cells):
        cell_options = cell.metadata.get("mystnb", {})
        if "figure" not in cell_options:
            continue
        label = cell_options["figure"]["name"]
        caption = cell_options["figure"]["caption"]
        files = {
            extension: base64.b64decode(encoded)
            for output in cell.outputs
            for extension, encoded in output.get("metadata", {}).get("downloads", {}).items()
        }
        yield Figure(
            label=label,
            title=cell.metadata.get("title", label),
            caption=caption,
            alt_text=cell_options.get("image", {}).get("alt", caption),
            cell_index=cell_index,
            files=files,
        )


def _iter_cell_records(cell: NotebookNode, key: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects that the outputs of an executed `cell` store under metadata `key`."""
    for output in cell.get("outputs", []):
        if key in output.get("metadata", {}):
            yield json.loads(output.metadata[key])


def iter_cell_claims(cell: NotebookNode) -> Iterator[Claim]:
    """Yield the claims that `check` stored in the output metadata of an executed `cell`."""
    return (Claim(**fields) for fields in _iter_cell_records(cell, "claim"))


def iter_sweeps(notebook: NotebookNode) -> Iterator[Growth]:
    """Yield each result of `show_growth` that an executed `notebook` displays."""
    for cell in notebook.cells:
        yield from (Growth(**fields) for fields in _iter_cell_records(cell, "growth"))


def collect_values(notebook: NotebookNode) -> dict[str, str]:
    """Return the texts that an executed `notebook` passed to `publish_values`, by name."""
    values: dict[str, str] = {}
    for cell in notebook.cells:
        for record in _iter_cell_records(cell, "values"):
            values |= record
    return values


def iter_claims(notebook: NotebookNode) -> Iterator[tuple[int, Claim]]:
    """Yield `(cell_index, claim)` for each claim that an executed `notebook` displays."""
    for cell_index, cell in enumerate(notebook.cells):
        for claim in iter_cell_claims(cell):
            yield cell_index, claim


def list_cell_errors(cell: NotebookNode) -> list[str]:
    """Describe each exception of an executed `cell`, and each violated or undecided claim."""
    figure_label = cell.metadata.get("mystnb", {}).get("figure", {}).get("name")
    prefix = f"{figure_label}: " if figure_label else ""
    exceptions = [
        f"{prefix}{output.ename}: {output.evalue}"
        for output in cell.get("outputs", [])
        if output.output_type == "error"
    ]
    failed_claims = [
        repr(claim)
        for claim in iter_cell_claims(cell)
        if claim.verdict in ("violated", "undecided")
    ]
    return exceptions + cell.metadata.get(ROLE_ERRORS_KEY, []) + failed_claims


def list_errors(notebook: NotebookNode) -> list[str]:
    """Describe the exceptions and failed claims of all the cells of an executed `notebook`."""
    return [error for cell in notebook.cells for error in list_cell_errors(cell)]


def write_figure_files(figure: Figure, output_directory: Path) -> None:
    """Write each file of `figure` as `<label>.<extension>`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for extension, contents in figure.files.items():
        (output_directory / f"{figure.label}.{extension}").write_bytes(contents)
