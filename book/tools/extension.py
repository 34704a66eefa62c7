"""The Sphinx extension. It supplies the chapters' results, and fills in the generated pages."""

import base64
import functools
import gc
import html
from pathlib import Path

import nbformat
from docutils import nodes
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_notebook
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.typing import ExtensionMetadata

from book.tools import (
    chapters,
    citation,
    downloads,
    export,
    labels,
    origin,
    pages,
    reference,
    results,
    search,
    single_page,
)

_RESULT_PAGE_FORMATTERS = {
    "<!-- talk -->": pages.format_talk_table,
    "<!-- sweeps -->": pages.format_sweep_table,
    "<!-- scoreboard -->": pages.format_scoreboard,
    "<!-- gallery -->": pages.format_gallery,
    "<!-- versions -->": pages.format_version_tables,
}
# New objects between garbage collections. At the default, collecting takes a fifth of the time.
_GC_THRESHOLD = 1_000_000
_MAX_UNBREAKABLE_TABLE_ROWS = 12  # empirical; a longer table may break across pages of the PDF


@functools.cache
def _load_executed_notebooks(app: Sphinx) -> pages.ExecutedNotebooks:
    """Return the notebook, with outputs, of each chapter that `app` builds. Stale ones are run."""
    selected = [
        chapter
        for docname, chapter in chapters.CHAPTERS_BY_DOCNAME.items()
        if docname in app.env.found_docs
    ]
    results.update_results(selected)
    return {chapter.stem: results.load_result(chapter) for chapter in selected}


def _get_pdf_path(app: Sphinx) -> Path:
    """Return the path at which `make pdf` writes the book. The file may not exist."""
    return Path(app.outdir).parent / "latex" / "dispersion.pdf"


def _list_outdated_pages(app: Sphinx, environment: BuildEnvironment, *_: object) -> list[str]:
    """Return every docname, since Sphinx cannot see that a result or the commit has changed."""
    return list(environment.found_docs)


def _write_figures(app: Sphinx, *_: object) -> None:
    """Write every figure's files to the site, and its PNG to _build/thumbnails, for other pages."""
    for notebook in _load_executed_notebooks(app).values():
        for figure in chapters.iter_figures(notebook):
            chapters.write_figure_files(figure, Path(app.outdir, "figures"))
            _write_thumbnail(figure, notebook)


def _expand_placeholders(app: Sphinx, text: str) -> str:
    """Return a page's `text` with generated MyST for comments such as `<!-- gallery -->`."""
    notebooks = _load_executed_notebooks(app)
    text = pages.substitute_values(text, notebooks)
    for placeholder, format_page in _RESULT_PAGE_FORMATTERS.items():
        if placeholder in text:
            text = text.replace(placeholder, format_page(notebooks))
    text = text.replace("<!-- library -->", pages.format_install_section())
    return text.replace("<!-- pdf -->", pages.PDF_LINK if _get_pdf_path(app).exists() else "")


def _convert_source_to_notebook(app: Sphinx, docname: str, source: list[str]) -> None:
    """Replace a page's text, `source[0]`, by the JSON of a notebook that needs no execution.

    A chapter becomes its cached result. `nb_custom_formats` in _config.yml reads that JSON.
    """
    if docname in chapters.CHAPTERS_BY_DOCNAME:
        notebook = _load_executed_notebooks(app)[chapters.CHAPTERS_BY_DOCNAME[docname].stem]
    else:
        cell = new_markdown_cell(_expand_placeholders(app, source[0]))
        notebook = new_notebook(cells=[cell], metadata={"source_map": [0]})
    source[0] = nbformat.writes(notebook)


def _format_figure_footer(figure: chapters.Figure, bibtex_entry: str) -> str:
    """Return the HTML below `figure`: its download links, and its collapsed `bibtex_entry`."""
    return (
        f'<div class="downloads">Download {pages.format_download_links(figure)} '
        "<details><summary>Cite as BibTeX</summary>"
        f'<div class="highlight"><pre>{html.escape(bibtex_entry)}</pre></div></details></div>'
    )


def _format_notebook_links(chapter: Path, *, is_single_page: bool) -> str:
    """Return an HTML paragraph of links to `chapter` as a notebook, and to ways of running it.

    The notebooks are data URLs, because on a file:// page a browser would display an .ipynb file
    instead of saving it. With `is_single_page`, there are no links to other pages.
    """
    links = []
    for text, quick in (("Notebook", False), ("Quick notebook", True)):
        file_name = f"{chapter.stem}-quick.ipynb" if quick else f"{chapter.stem}.ipynb"
        encoded = base64.b64encode(export.convert_to_ipynb(chapter, quick=quick).encode()).decode()
        links.append(
            f'<a href="data:application/x-ipynb+json;base64,{encoded}" '
            f'download="{file_name}">{text}</a>'
        )
    urls = {} if is_single_page else {"How to run it": "../book/running.html"}
    urls |= origin.get_chapter_urls(chapter)
    links += [f'<a href="{html.escape(url)}">{text}</a>' for text, url in urls.items()]
    return f'<p class="downloads">{" · ".join(links)}</p>'


def _add_cell_targets(app: Sphinx, docname: str, cell_nodes: dict[int, nodes.container]) -> None:
    """Put a link target before each code cell of a chapter. `cell_nodes` is keyed by cell index."""
    for cell_index, cell_node in cell_nodes.items():
        label = pages.format_cell_label(chapters.CHAPTERS_BY_DOCNAME[docname].stem, cell_index)
        cell_node.parent.insert(cell_node.parent.index(cell_node), nodes.target(ids=[label]))
        app.env.get_domain("std").note_hyperlink_target(label, docname, label)


def _write_thumbnail(figure: chapters.Figure, notebook: NotebookNode) -> None:
    """Write the PNG output of `figure`'s cell in the executed `notebook` to _build/thumbnails."""
    bundles = [output.get("data", {}) for output in notebook.cells[figure.cell_index].outputs]
    (encoded_png,) = [bundle["image/png"] for bundle in bundles if "image/png" in bundle]
    thumbnail = figure._replace(files={"png": base64.b64decode(encoded_png)})
    chapters.write_figure_files(thumbnail, chapters.ROOT / "_build" / "thumbnails")


def _annotate_chapter(app: Sphinx, doctree: nodes.document) -> None:
    """Add link targets, downloads and the author to `doctree`, if it is a chapter's."""
    docname = app.env.docname
    if docname not in chapters.CHAPTERS_BY_DOCNAME:
        return
    chapter = chapters.CHAPTERS_BY_DOCNAME[docname]
    notebook = _load_executed_notebooks(app)[chapter.stem]
    cell_nodes = {
        node["cell_index"]: node
        for node in doctree.findall(nodes.container)
        if node.get("nb_element") == "cell_code"
    }
    _add_cell_targets(app, docname, cell_nodes)

    for figure in chapters.iter_figures(notebook):
        display_name = labels.get_display_names()[figure.label]
        entry = citation.format_bibtex_entry(figure, display_name, chapter, app.config.copyright)
        footer = _format_figure_footer(figure, entry)
        cell_nodes[figure.cell_index].append(nodes.raw("", footer, format="html"))

    header_nodes: list[nodes.Node] = []
    if authors := chapters.list_authors(chapter):
        header_nodes.append(nodes.paragraph(text=f"By {' and '.join(authors)}"))
    links = _format_notebook_links(chapter, is_single_page=single_page.is_single_page_build(app))
    header_nodes.append(nodes.raw("", links, format="html"))
    top_section = next(doctree.findall(nodes.section))
    top_section[1:1] = header_nodes  # directly after the title


def _add_proof_titles(doctree: nodes.document) -> None:
    """Turn the opening word of each proof into a title, because every box in the PDF has one."""
    for admonition in doctree.findall(nodes.admonition):
        if "proof" in admonition["classes"]:
            first_text = next(admonition.findall(nodes.Text))
            first_text.parent.replace(first_text, nodes.Text(first_text.removeprefix("Proof. ")))
            admonition.insert(0, nodes.title(text="Proof"))


def _adapt_for_pdf(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    """Edit `doctree` for LaTeX, unless the build is of HTML.

    Proofs get titles, long tables may break, only chapters are numbered, and code that the site
    collapses is removed.
    """
    if app.builder.format == "html":
        return
    _add_proof_titles(doctree)
    for table in doctree.findall(nodes.table):
        if len(list(table.findall(nodes.row))) > _MAX_UNBREAKABLE_TABLE_ROWS:
            table["classes"].append("longtable")
    for page in doctree.findall(addnodes.start_of_file):
        depth = 0 if page["docname"] in chapters.CHAPTERS_BY_DOCNAME else -1
        page.insert(0, nodes.raw("", rf"\setcounter{{secnumdepth}}{{{depth}}}", format="latex"))
    for cell_node in doctree.findall(nodes.container):
        if "hide-input" in cell_node.get("cell_metadata", {}).get("tags", []):
            cell_node.remove(cell_node.children[0])


def _write_site_downloads(app: Sphinx, build_error: Exception | None) -> None:
    """Write the downloadable files into the site, if an HTML build has finished without error."""
    if app.builder.format != "html" or build_error is not None:
        return
    downloads.write_download_scripts(Path(app.outdir, "figures"))
    if not single_page.is_single_page_build(app):
        notebooks = _load_executed_notebooks(app)
        downloads.write_downloads(
            Path(app.outdir), notebooks, _get_pdf_path(app), app.config.copyright
        )


def setup(app: Sphinx) -> ExtensionMetadata:
    """Connect the book's event handlers to `app`. Sphinx calls this when it loads the extension."""
    gc.set_threshold(_GC_THRESHOLD)
    app.connect("env-get-outdated", _list_outdated_pages)
    app.connect("env-before-read-docs", _write_figures)
    app.connect("source-read", _convert_source_to_notebook)
    app.connect("doctree-read", _annotate_chapter)
    app.connect("doctree-read", search.add_index_entries)
    app.connect("doctree-read", single_page.unlink_external_references)
    app.connect("env-get-updated", single_page.prefix_chapter_number)
    app.connect("doctree-resolved", search.write_page_prose)
    app.connect("doctree-resolved", _adapt_for_pdf)
    app.connect("build-finished", _write_site_downloads)
    app.connect("autodoc-process-signature", reference.format_class_signature)
    app.connect("missing-reference", reference.resolve_missing_reference)
    return {"parallel_read_safe": False}
