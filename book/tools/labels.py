"""The names that the book gives to its labels, for places where Sphinx cannot resolve them."""

import contextlib
import functools
from pathlib import Path

from sphinx.util import docname_join

from book.tools import chapters, myst

_REFERENCE_ROLES = ("ref", "numref", "prf:ref", "eq", "doc")


def get_chapter_number(chapter: Path) -> int:
    """Return the number of `chapter` in the book, from 1."""
    return chapters.CHAPTERS.index(chapter) + 1


def _collect_chapter_names(chapter: Path) -> dict[str, str]:
    """Map the label of each heading, figure, table and statement of `chapter` to its name."""
    notebook = chapters.read_chapter(chapter)
    prose = chapters.get_prose(notebook)
    chapter_number = get_chapter_number(chapter)
    names = {}
    for index, (title, labels) in enumerate(myst.iter_headings(prose)):
        names |= dict.fromkeys(labels, f"chapter {chapter_number}" if index == 0 else title)
    for figure_number, figure in enumerate(chapters.iter_figures(notebook), 1):
        names[figure.label] = f"Fig. {chapter_number}.{figure_number}"
    directives = myst.iter_directives(prose)
    tables = [each for each in directives if each.name.endswith("table") and each.argument]
    for table_number, table in enumerate(tables, 1):
        names[table.label] = f"Table {chapter_number}.{table_number}"
    for statement in chapters.list_statements(notebook):
        names[statement.label] = statement.format_name(chapter_number)
    return {label: name for label, name in names.items() if label}


@functools.cache
def get_display_names() -> dict[str, str]:
    """Map each label in the book to its name, such as "chapter 3", "Fig. 3.1" or "Lemma 2.1".

    A section's name is its title. A label's first definition counts, so no draft renames anything.
    """
    names = {}
    for page in (chapters.ROOT / "book").glob("*.md"):
        if page.name != "template.md":
            for title, labels in myst.iter_headings(page.read_text(encoding="utf-8")):
                names |= dict.fromkeys(labels, title)
    for chapter in chapters.CHAPTERS:
        # Its own build reports the error, and a broken draft must not stop the others.
        with contextlib.suppress(chapters.ChapterError):
            names = _collect_chapter_names(chapter) | names
    return names


def require_unique_labels(chapter: Path) -> None:
    """Raise `ChapterError` if `chapter` defines a label that an earlier page uses differently."""
    display_names = get_display_names()
    duplicates = [
        f"{label} ({display_names[label]})"
        for label, name in _collect_chapter_names(chapter).items()
        if display_names[label] != name
    ]
    if duplicates:
        raise chapters.ChapterError(
            f"{chapter.name}: rename these labels, which are in use: {', '.join(duplicates)}"
        )


def find_page_title(docname: str) -> str | None:
    """Return the title of the page `docname`, such as "book/running", or None if there is none."""
    path = chapters.ROOT / f"{docname}.md"
    return chapters.get_title(chapters.read_chapter(path)) if path.is_file() else None


def split_reference(role: myst.Role) -> tuple[str, str]:
    """Return the link text and the label of a `role` whose content is `label` or `text <label>`."""
    content = " ".join(role.content.split())
    link_text, _, label = content.removesuffix(">").rpartition(" <")
    return link_text, label


def format_link_text(role_name: str, link_text: str, target_name: str) -> str:
    """Return the text that a reference shows: its own `link_text`, or else `target_name`."""
    if role_name == "numref":  # its link text has a placeholder for the number
        number = target_name.rpartition(" ")[2]
        link_text = link_text.replace("%s", number).replace("{number}", number)
    return link_text or target_name


def convert_reference(role: myst.Role) -> str | None:
    """Return Markdown with no link for a cross-reference, or None for the role `eval`.

    A label that the book does not name is shown as it is, and any other role as code.
    """
    if role.name == "eval":
        return None
    if role.name not in _REFERENCE_ROLES:
        return f"`{role.content}`"
    link_text, label = split_reference(role)
    if role.name == "doc":
        # Every chapter is in one directory, so any chapter's docname serves as the base.
        name = find_page_title(docname_join("notebooks/chapter", label)) or label
    else:
        name = get_display_names().get(label, label)
    return f"*{format_link_text(role.name, link_text, name)}*"
