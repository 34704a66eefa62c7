"""Sphinx event handlers for `make page`, which builds one chapter without the rest of the book."""

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import docname_join

from book.tools import chapters, labels, myst


def is_single_page_build(app: Sphinx) -> bool:
    """Return whether Sphinx is building one chapter alone."""
    return len(app.env.found_docs) == 1


def _list_local_labels(docname: str) -> list[str]:
    """Return the labels that the chapter `docname` defines, in its prose or for its figures."""
    notebook = chapters.read_chapter(chapters.CHAPTERS_BY_DOCNAME[docname])
    figure_labels = [figure.label for figure in chapters.iter_figures(notebook)]
    return myst.list_labels(chapters.get_prose(notebook)) + figure_labels


def _find_external_name(
    reference: addnodes.pending_xref, docname: str, local_labels: list[str]
) -> str | None:
    """Return the book's name for the target of `reference`, if that is outside the page `docname`.

    The result is None for one of that page's `local_labels`, and for a target that does not exist.
    """
    target = reference["reftarget"]
    if reference["refdomain"] == "doc":  # a Markdown link, whose target is already a docname
        return labels.find_page_title(target)
    if reference["reftype"] == "doc":
        return labels.find_page_title(docname_join(docname, target))
    return None if target in local_labels else labels.get_display_names().get(target)


def unlink_external_references(app: Sphinx, doctree: nodes.document) -> None:
    """Replace by text each reference to another page. Sphinx resolves or reports the others."""
    if not is_single_page_build(app):
        return
    local_labels = _list_local_labels(app.env.docname)
    for reference in list(doctree.findall(addnodes.pending_xref)):
        if name := _find_external_name(reference, app.env.docname, local_labels):
            link_text = reference.astext() if reference["refexplicit"] else ""
            text = labels.format_link_text(reference["reftype"], link_text, name)
            reference.replace_self(nodes.emphasis(text=text))


def prefix_chapter_number(app: Sphinx, environment: BuildEnvironment) -> list[str]:
    """Number figures, statements and equations as the book does: 20.1 in chapter 20, and not 1.

    Returns the docnames whose numbers have changed.
    """
    if not is_single_page_build(app):
        return []
    for docname, numbers_by_kind in environment.toc_fignumbers.items():
        chapter_number = labels.get_chapter_number(chapters.CHAPTERS_BY_DOCNAME[docname])
        for numbers in numbers_by_kind.values():
            numbers |= {label: (chapter_number, *number) for label, number in numbers.items()}
    return list(environment.toc_fignumbers)
