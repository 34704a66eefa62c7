"""A figure's BibTeX entry."""

import re
import textwrap
from pathlib import Path

from pylatexenc import latexencode

import dispersion
from book.tools import chapters, origin

# These take precedence over pylatexenc's defaults. Braces become commands, because BibTeX
# requires even escaped braces to be balanced.
_LATEX_OVERRIDES = {"{": r"\textbraceleft", "}": r"\textbraceright", "√": r"\ensuremath{\surd}"}
_LATEX_OVERRIDES |= {
    superscript: f"\\textsuperscript{{{character}}}"
    for superscript, character in zip("⁻⁰⁴⁵⁶⁷⁸⁹", "-0456789", strict=True)
}
_OVERRIDE_RULE = latexencode.UnicodeToLatexConversionRule(
    latexencode.RULE_DICT, {ord(character): latex for character, latex in _LATEX_OVERRIDES.items()}
)
_encode_latex = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[_OVERRIDE_RULE, "defaults"], unknown_char_warning=False
).unicode_to_latex
_FIELD_WRAPPER = textwrap.TextWrapper(
    width=80,
    initial_indent="  ",
    subsequent_indent="    ",
    break_long_words=False,
    break_on_hyphens=False,
)


def _encode_title(title: str) -> str:
    """Return a figure's `title` as LaTeX, with paired quotation marks, and backticks as code."""
    title = re.sub(r'"([^"]*)"', "“\\1”", title)
    parts = [_encode_latex(part) for part in title.split("`")]
    parts[1::2] = [f"\\texttt{{{code}}}" for code in parts[1::2]]
    return "".join(parts)


def format_bibtex_entry(
    figure: chapters.Figure, display_name: str, chapter: Path, year: str
) -> str:
    """Return a `@misc` entry for a `figure` of `chapter`, named `display_name` ("Fig. 3.1").

    It credits the chapter's `author`, or else the book's contributors. A chapter that the book's
    commit lacks is cited as unpublished.
    """
    author = " and ".join(chapters.list_authors(chapter))
    version = f"version {dispersion.__version__}, {origin.describe_source(chapter)}"
    is_published = origin.is_committed(chapter)
    book_title = "\\emph{Dispersion, by experiment}"
    unpublished = f"Unpublished chapter {_encode_latex(chapter.name)}, built with {book_title}"
    fields = {
        "author": _encode_latex(author) if author else "{The dispersion-book contributors}",
        "title": f"{{{display_name}: {_encode_title(figure.title)}}}",
        "howpublished": f"In {book_title}" if is_published else unpublished,
        "year": year,
        "url": origin.get_repository_url() if is_published else "",
        "note": f"{_encode_latex(figure.label)}, {version}, master seed {origin.get_master_seed()}",
    }
    lines = [_FIELD_WRAPPER.fill(f"{name} = {{{text}}}") for name, text in fields.items() if text]
    return ",\n".join([f"@misc{{dispersion-book-{figure.label}", *lines]) + "\n}"
