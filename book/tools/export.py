"""Conversion of chapters to .ipynb notebooks without MyST markup, which any Jupyter can render."""

import html
import itertools
import re
from pathlib import Path

import nbformat
from markdown_it.tree import SyntaxTreeNode
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from book.tools import chapters, labels, myst, origin

_FOOTNOTE_MARKER = re.compile(r"\[\^([\w-]+)\]:?")
_COLLAPSED_DIRECTIVES = ("admonition", "dropdown")
_HIDDEN_SOURCE_METADATA = {"jupyter": {"source_hidden": True}}


def _format_equation(latex: str, label: str) -> str:
    """Return a displayed equation. It is tagged with its `label`, by which references name it."""
    tag = f" \\tag{{{label}}}" if label else ""
    return f"$$\n{latex}{tag}\n$$"


def _format_collapsed(title: str, markdown: str) -> str:
    """Return an HTML element that shows `title`, and `markdown` only once it is opened."""
    return f"<details><summary><b>{title}</b> (click to open)</summary>\n\n{markdown}\n\n</details>"


def _is_solution(directive: myst.Directive) -> bool:
    """Return whether `directive` is a box whose title begins with the word "Solution"."""
    is_box = directive.name in _COLLAPSED_DIRECTIVES
    return is_box and re.match(r"solutions?\b", directive.argument, re.IGNORECASE) is not None


def _convert_directive(directive: myst.Directive) -> str:
    """Return plain Markdown for a `directive`. An admonition becomes a collapsed element."""
    if directive.name == "math":
        return _format_equation(directive.body, directive.label)
    if directive.name in ("code", "code-block"):
        return f"```{directive.argument}\n{directive.body}\n```"
    body = "\n\n".join(markdown for _, markdown in _convert_blocks(directive.body))
    if directive.name in _COLLAPSED_DIRECTIVES:
        return _format_collapsed(directive.argument, body)
    if directive.name == "prf:proof":
        return f"**Proof.** {body} ∎\n\n---"
    kind = directive.name.removeprefix("prf:").title()
    name = labels.get_display_names().get(directive.label, kind)
    heading = f"{name}: {directive.argument}" if directive.argument else name
    starts_with_text = all(node.type == "paragraph" for node in myst.parse_blocks(body)[:1])
    separator = " " if starts_with_text else "\n\n"
    return f"**{heading}.**{separator}{body}\n\n---"


def _convert_definition_list(definition_list: SyntaxTreeNode) -> str:
    """Return a bullet list with an item for each term of a `definition_list`."""
    items = []
    for node in definition_list.children:
        text = " ".join(each.content for each in node.walk() if each.type == "inline")
        if node.type == "dt":
            items.append(f"- **{text}.**")
        else:
            items[-1] += f" {text}"
    return "\n".join(items)


def _convert_blocks(myst_source: str) -> list[tuple[bool, str]]:
    """Return each block of MyST text as `(is_solution, markdown)`. Roles are left as they are."""
    lines = myst_source.splitlines()
    nodes = [node for node in myst.parse_blocks(myst_source) if node.map is not None]
    starts = [node.map[0] for node in nodes]
    blocks = []
    for node, (start, stop) in zip(nodes, itertools.pairwise([*starts, len(lines)]), strict=True):
        if directive := myst.get_directive(node):
            blocks.append((_is_solution(directive), _convert_directive(directive)))
        elif node.type == "dl":
            blocks.append((False, _convert_definition_list(node)))
        elif node.type == "myst_target":
            blocks.append((False, f'<a id="{html.escape(node.content)}"></a>'))
        elif node.type == "math_block_label":
            blocks.append((False, _format_equation(node.content.strip(), node.info)))
        else:
            blocks.append((False, "\n".join(lines[start:stop]).strip()))
    return blocks


def _create_text_cell(markdown: str) -> NotebookNode:
    """Return a cell that shows `markdown`. If that has an `eval` role, it is a hidden code cell."""
    markdown = myst.replace_roles(markdown, labels.convert_reference)
    markdown = _FOOTNOTE_MARKER.sub(r"<sup>[\1]</sup>", markdown)
    parts = myst.split_at_roles(markdown)
    expressions = [
        f"str({role.content})" if role is not None and role.name == "eval" else None
        for _, role in parts
    ]
    if not any(expressions):
        return new_markdown_cell(markdown)
    operands = [
        expression or repr(source)
        for expression, (source, _) in zip(expressions, parts, strict=True)
    ]
    code = f"from IPython.display import Markdown\n\nMarkdown({' + '.join(operands)})"
    return new_code_cell(code, metadata=_HIDDEN_SOURCE_METADATA)


def _convert_prose(myst_source: str, *, include_solutions: bool) -> list[NotebookNode]:
    """Convert MyST text to cells. Unless `include_solutions`, a solution is an empty cell."""
    cells: list[NotebookNode] = []
    for is_solution, markdown in _convert_blocks(myst_source):
        is_removed = is_solution and not include_solutions
        cell = new_code_cell() if is_removed else _create_text_cell(markdown)
        if cells and cells[-1].cell_type == cell.cell_type == "markdown":
            cells[-1].source += "\n\n" + cell.source
        else:
            cells.append(cell)
    return cells


def _convert_code_cell(cell: NotebookNode) -> list[NotebookNode]:
    """Return a copy of a chapter's code `cell`, then a cell with its figure's caption, if any.

    The source of a tagged cell is hidden, as it is in the book.
    """
    metadata = _HIDDEN_SOURCE_METADATA if cell.metadata.get("tags") else {}
    cells = [new_code_cell(cell.source, metadata=metadata)]
    if figure_options := cell.metadata.get("mystnb", {}).get("figure"):
        display_name = labels.get_display_names()[figure_options["name"]]
        cells.append(_create_text_cell(f"**{display_name}** {figure_options['caption']}"))
    return cells


def _create_install_cell() -> NotebookNode:
    """Return a notebook's opening cell, which says how to install the library."""
    text = (
        "> This notebook needs the library of *Dispersion, by experiment*. Its wheel is in the "
        f'archive of exercises, and on the book\'s page "Install and run". '
        f"Run `{origin.INSTALL_COMMAND}`. "
        "The PyPI package named `dispersion` is unrelated."
    )
    if origin.get_repository_url():
        text += f' Or run `pip install "{origin.format_requirement("lab")}"`.'
    return new_markdown_cell(text)


def _is_solution_code(cell: NotebookNode) -> bool:
    """Return whether the prompt that reveals a collapsed code `cell` mentions a solution."""
    return "solution" in cell.metadata.get("mystnb", {}).get("code_prompt_show", "").lower()


def _convert_solution_code(cell: NotebookNode) -> NotebookNode:
    """Return the code of `cell` as collapsed text, so that running all cells does not reveal it."""
    listing = f"Paste this into a new cell:\n\n~~~python\n{cell.source}\n~~~"
    return new_markdown_cell(_format_collapsed("The solution's code", listing))


def convert_to_ipynb(chapter: Path, *, quick: bool = False, include_solutions: bool = True) -> str:
    """Return the MyST file `chapter` as the JSON text of an unexecuted .ipynb notebook.

    With `quick`, its sizes are divided by 10. Without solutions, each exercise gets an empty cell.
    """
    notebook = chapters.read_chapter(chapter, quick=quick)
    cells = [_create_install_cell()]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cells += _convert_prose(cell.source, include_solutions=include_solutions)
        elif not _is_solution_code(cell):
            cells += _convert_code_cell(cell)
        elif include_solutions:
            cells.append(_convert_solution_code(cell))
    for cell_index, cell in enumerate(cells):
        cell.id = f"cell-{cell_index}"  # the default is random
    metadata = {"kernelspec": notebook.metadata.kernelspec}
    json_text: str = nbformat.writes(new_notebook(cells=cells, metadata=metadata))
    return json_text


def write_notebooks(output_directory: Path) -> None:
    """Write each chapter as an .ipynb file to `output_directory`, and a smaller one to its quick/.

    Both directories get the chapters' data files. An existing file is never overwritten, because
    it may contain a reader's work.
    """
    support_files = origin.read_support_files()
    for directory, quick in ((output_directory, False), (output_directory / "quick", True)):
        directory.mkdir(parents=True, exist_ok=True)
        for name, contents in support_files.items():
            path = directory / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)
        for chapter in chapters.CHAPTERS:
            path = directory / f"{chapter.stem}.ipynb"
            if not path.exists():
                path.write_text(convert_to_ipynb(chapter, quick=quick), encoding="utf-8")
