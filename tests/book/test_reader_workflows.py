"""What a reader does with the book: cite a figure, install, rerun a chapter, and add one."""

import base64
import csv
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

from book.tools import chapters, citation, downloads, export, origin, pages

FIRST_CHAPTER = chapters.CHAPTERS[0]
EXAMPLE_FIGURE = chapters.Figure(
    label="fig-a_b",
    title='"Regret" of `tune` at ε = 1, 50% of {T}',
    caption="A caption.",
    alt_text="",
    cell_index=0,
    files={},
)
TEMPLATE_CHAPTER = "notebooks/20-my-family.md"
COLLAPSED_SOLUTION = re.compile(r"<details>.*?click to open.*?</summary>(.*?)</details>", re.DOTALL)


@pytest.fixture(autouse=True)
def unset_github_variables(monkeypatch):
    """Remove the environment variables from which a build learns its repository's URL."""
    for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_SHA"):
        monkeypatch.delenv(name, raising=False)


def export_cells(chapter, **export_options):
    """Export `chapter` as a notebook, and return `(cell_type, source)` for each of its cells."""
    cells = json.loads(export.convert_to_ipynb(chapter, **export_options))["cells"]
    return [(cell["cell_type"], "".join(cell["source"])) for cell in cells]


def run_make(directory, *arguments):
    """Run `make` in `directory` with the current environment, and return the completed process."""
    command = ["make", *arguments, f"BIN={Path(sys.executable).parent}"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def replace_in_file(path, old_text, new_text):
    """Replace every occurrence of `old_text` in the file at `path` by `new_text`."""
    path.write_text(path.read_text().replace(old_text, new_text))


def test_citation_has_the_figure_number_title_and_chapter_author(tmp_path):
    chapter = tmp_path / "01-own.md"
    chapter.write_text("---\nauthor: A. Müller and B. Roe\n---\n# Title")
    entry = citation.format_bibtex_entry(EXAMPLE_FIGURE, "Fig. 3.1", chapter, "2027")
    entry = " ".join(entry.split())
    quoted = r"{\textquotedblleft}Regret{\textquotedblright}"
    assert (
        rf"{{Fig. 3.1: {quoted} of \texttt{{tune}} at \ensuremath{{\varepsilon}} = 1, 50\%" in entry
    )
    assert r"author = {A. M\"uller and B. Roe}" in entry
    assert "caption" not in entry
    assert entry.isascii()
    assert entry.count("{") == entry.count("}")


def test_authors_may_be_a_list_but_not_separated_by_commas(tmp_path):
    chapter = tmp_path / "01-own.md"
    chapter.write_text("---\nauthor: [Ann Lee, 'Chen, Bo']\n---\n# Title")
    entry = citation.format_bibtex_entry(EXAMPLE_FIGURE, "Fig. 3.1", chapter, "2027")
    assert "author = {Ann Lee and Chen, Bo}" in entry
    chapter.write_text("---\nauthor: Ann Lee, Bo Chen, Cy Dee\n---\n# Title")
    with pytest.raises(chapters.ChapterError, match="write 'and' between the authors"):
        citation.format_bibtex_entry(EXAMPLE_FIGURE, "Fig. 3.1", chapter, "2027")


def test_quick_notebook_reduces_only_integer_sizes(tmp_path):
    chapter = tmp_path / "01-own.md"
    unchanged = "NOISE = 0.5\nK = 1e3\nM = 10**2\nSEED = 0\nIS_EQUAL = K == 50\n"
    chapter.write_text(f"# Title\n```{{code-cell}}\n{unchanged}T = 30_000  # rounds\nN=50\n```")
    _, cell = chapters.read_chapter(chapter, quick=True).cells
    assert cell.source == f"{unchanged}T = 3_000  # rounds\nN=5"


@pytest.mark.parametrize(
    "solution",
    [
        "```{dropdown} Solution\nSECRET\n```",
        ":::{admonition} Solution to 3\n:class: dropdown\nSECRET\n:::",
        "```{code-cell}\n---\nmystnb: {code_prompt_show: Solution}\n---\nSECRET\n```",
    ],
)
def test_solution_of_any_form_is_collapsed_and_absent_from_the_exercises(tmp_path, solution):
    chapter = tmp_path / "01-own.md"
    chapter.write_text(f"# Title\n\nA question.\n\n{solution}\n")
    assert "SECRET" not in export.convert_to_ipynb(chapter, include_solutions=False)
    _, source = export_cells(chapter)[-1]
    assert "SECRET" in COLLAPSED_SOLUTION.search(source)[1]


def test_notebook_shows_references_as_the_page_does(tmp_path):
    chapter = tmp_path / "01-own.md"
    chapter.write_text("# Title\n\n{numref}`Figure %s <fig-sums>`, {doc}`../book/running`[^1][^2]")
    _, source = export_cells(chapter)[-1]
    assert source.endswith("*Figure 2.3*, *Install and run*<sup>[1]</sup><sup>[2]</sup>")


def test_every_citation_is_ascii():
    non_ascii_labels = [
        figure.label
        for chapter in chapters.CHAPTERS
        for figure in chapters.iter_figures(chapters.read_chapter(chapter))
        if not citation.format_bibtex_entry(figure, "1", chapter, "2027").isascii()
    ]
    assert non_ascii_labels == []


def generate_texts_with_urls():
    """Return a sample of each generated text that includes the repository's URL if it is known."""
    _, install_note = export_cells(FIRST_CHAPTER)[0]
    return [
        citation.format_bibtex_entry(EXAMPLE_FIGURE, "Fig. 1.1", FIRST_CHAPTER, "2027"),
        pages.format_install_section(),
        install_note,
        *origin.get_chapter_urls(FIRST_CHAPTER).values(),
    ]


def test_urls_appear_only_if_the_repository_is_known(monkeypatch):
    assert not any("http" in text for text in generate_texts_with_urls())
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.com")
    monkeypatch.setenv("GITHUB_REPOSITORY", "OWNER/NAME")
    assert all("OWNER/NAME" in text for text in generate_texts_with_urls())
    assert list(origin.get_chapter_urls(FIRST_CHAPTER)) == ["Source", "Binder"]


@pytest.mark.parametrize("chapter", chapters.CHAPTERS, ids=lambda chapter: chapter.stem)
def test_solutions_are_collapsed_in_the_notebook_and_absent_from_the_exercises(chapter):
    notebook_sources = [source for _, source in export_cells(chapter)]
    assert origin.INSTALL_COMMAND in notebook_sources[0]

    solutions = COLLAPSED_SOLUTION.findall("\n".join(notebook_sources))
    exercise_cells = export_cells(chapter, include_solutions=False)
    solution_count = chapter.read_text().count("} Solution\n")
    code_count = chapter.read_text().count("Show the solution's code")
    assert solution_count == exercise_cells.count(("code", ""))
    assert len(solutions) == solution_count + code_count
    for solution in solutions:
        assert not any(solution.strip()[:60] in source for _, source in exercise_cells)

    for cell in chapters.read_chapter(chapter).cells:
        if "solution" in cell.metadata.get("mystnb", {}).get("code_prompt_show", ""):
            assert any(cell.source in solution for solution in solutions)
            assert not any(cell.source in source for _, source in exercise_cells)


def test_lock_file_has_every_dependency_and_not_jupyterlab_myst():
    project = tomllib.loads((chapters.ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared_names = {
        re.match(r"[\w-]+", requirement)[0].lower() for group in groups for requirement in group
    }
    lock_text = (chapters.ROOT / "requirements.lock").read_text()
    locked_names = set(re.findall(r"^[\w-]+", lock_text, re.MULTILINE))
    assert declared_names - locked_names == {"dispersion-book"}
    assert "jupyterlab-myst" not in locked_names


@pytest.mark.parametrize("target", ["book", "lab", "test", "page"])
def test_make_creates_no_environment_if_bin_is_given(target):
    process = run_make(chapters.ROOT, "--dry-run", "--always-make", target)
    assert process.returncode == 0
    assert "-m venv" not in process.stdout


@pytest.fixture
def project_directory(tmp_path):
    """Return a directory with a copy of the book, whose last chapter is the template."""
    for directory_name in ("book", "notebooks"):
        shutil.copytree(chapters.ROOT / directory_name, tmp_path / directory_name)
    for file_name in ("Makefile", ".python-version", "_config.yml", "_toc.yml"):
        shutil.copy(chapters.ROOT / file_name, tmp_path)
    shutil.copy(tmp_path / "book/template.md", tmp_path / TEMPLATE_CHAPTER)
    return tmp_path


def test_template_builds_as_one_page_that_credits_its_author(project_directory):
    process = run_make(project_directory, "page", "LABEL=20-my-family")
    assert process.returncode == 0, process.stderr
    assert "encrypt" not in process.stdout + process.stderr
    page_path = project_directory / process.stdout.split("Open ")[-1].split()[0]
    assert "author = {Your Name}" in page_path.read_text()
    assert "title = {{Fig. 20.2: Gains over due dates" in page_path.read_text()
    assert '<span class="caption-number">Fig. 20.2 </span>' in page_path.read_text()
    assert page_path.read_text().count('class="claim claim-verified"') == 2  # as writing.md says
    with (page_path.parents[1] / "figures/fig-my-family.csv").open() as file:
        assert {row["panel"] for row in csv.DictReader(file)} == {"1", "2", "3", "4"}


ORDINARY_MYST = """# Notes

See {ref}`own-section`, {prf:ref}`thm-own`, {eq}`eq-own`, {prf:ref}`lem-key` and {ref}`hoeffding`.

```{prf:theorem}
:label: thm-own
A theorem with no title.
```

:::{prf:lemma} With a title, and no label
:class: dropdown

A lemma.
:::

```{prf:theorem}
---
class: dropdown
label: thm-second
---
```

```{math}
:label: eq-own
x = 1
```

```{table} Sizes
:name: tab-own
| a |
|---|
| 1 |
```

See also [this chapter](03-full-information.md), {doc}`../book/gallery` and [](#fig-sums).

(own-section)=
## My own section

~~~text
{prf:ref}`not-a-role`
~~~
"""


def test_ordinary_myst_builds_with_links_to_a_known_repository(project_directory, monkeypatch):
    chapter = project_directory / TEMPLATE_CHAPTER
    figure_cells = chapter.read_text().partition("```{code-cell}")[2].partition("The utility is")[0]
    figure_cell = chapter.read_text().rpartition("```{code-cell}")[2].replace("gains,", "[0],")
    cells = f"```{{code-cell}}{figure_cells}```{{code-cell}}{figure_cell}"
    chapter.write_text(f"{ORDINARY_MYST}\n{cells}")
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.com")
    monkeypatch.setenv("GITHUB_REPOSITORY", "OWNER/NAME")
    monkeypatch.setenv("GITHUB_SHA", "abc123")
    process = run_make(project_directory, "page", "LABEL=20-my-family")
    assert process.returncode == 0, process.stderr
    page = (project_directory / process.stdout.split("Open ")[-1].split()[0]).read_text()
    for expected in (
        'href="#own-section"',
        'href="#thm-own"',
        ">Theorem 20.1</a>",
        ">(20.1)</a>",
        "<em>Lemma 2.1</em>",
        "<em>this chapter</em>",
        "<em>Fig. 2.3</em>",
        f'href="https://github.com/OWNER/NAME/blob/abc123/{TEMPLATE_CHAPTER}"',
        'href="https://mybinder.org/v2/gh/OWNER/NAME/abc123?labpath=lab/20-my-family.ipynb"',
        "url = {https://github.com/OWNER/NAME}",
    ):
        assert expected in page
    notebook = base64.b64decode(re.search(r"ipynb\+json;base64,([^\"]+)", page)[1]).decode()
    assert "See *My own section*, *Theorem 20.1*" in notebook
    assert "**Theorem 20.2.**" in notebook
    assert "**Table 20.1: Sizes.**" in notebook
    assert '"| a |\\n"' in notebook  # on a line of its own, or it would be no table


def test_make_page_reports_each_reference_to_a_missing_page_or_label(project_directory):
    references = "[a](no-file.md), {doc}`no-page`, [b](#no-anchor) and {ref}`no-label`"
    (project_directory / TEMPLATE_CHAPTER).write_text(f"# Title\n\n{references}\n")
    process = run_make(project_directory, "page", "LABEL=20-my-family")
    assert process.returncode != 0
    for target in ("no-file", "no-page", "no-anchor", "no-label"):
        assert target in process.stderr


def test_chapter_without_a_heading_is_reported(tmp_path):
    chapter = tmp_path / "20-own.md"
    chapter.write_text("Only text.\n")
    with pytest.raises(chapters.ChapterError, match=r"20-own\.md: a chapter needs a heading"):
        chapters.read_chapter(chapter)


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("caption:", "x:", r"00-draft.md:\d+: a figure needs a `name` and a `caption`"),
        ("title: Gains", "title: A: Gains", r"(?s)00-draft.md: Code cell \d+ at line \d+.*Quote"),
        ("fig-my-gains", "fig-sums", r"00-draft.md: rename .* fig-sums \(Fig. 2.3\)"),
    ],
    ids=["no caption", "invalid YAML", "duplicate label"],
)
def test_faulty_draft_is_reported_and_changes_no_other_chapter(
    project_directory, old_text, new_text, message
):
    draft = (project_directory / TEMPLATE_CHAPTER).rename(
        project_directory / "notebooks/00-draft.md"
    )
    replace_in_file(draft, old_text, new_text)
    process = run_make(project_directory, "page", "LABEL=00-draft")
    assert re.search(message, process.stderr)
    assert "Traceback" not in process.stderr
    script = "from book.tools import labels; print(labels.get_display_names()['fig-sums'])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=project_directory)
    assert output.strip() == b"Fig. 2.3"


def test_source_archive_has_no_draft(tmp_path, monkeypatch):
    monkeypatch.setattr(chapters, "CHAPTERS", [FIRST_CHAPTER, tmp_path / "20-draft.md"])
    archive_path = tmp_path / "book-1.tar.gz"
    with tarfile.open(archive_path, "w:gz") as archive:
        for chapter in chapters.CHAPTERS:
            archive.addfile(tarfile.TarInfo(f"book-1/notebooks/{chapter.name}"))
    downloads.rewrite_source_archive(archive_path)
    with tarfile.open(archive_path) as archive:
        chapter_names = [name for name in archive.getnames() if name.endswith(".md")]
    assert chapter_names == [f"book-1/notebooks/{FIRST_CHAPTER.name}"]


def test_make_figure_fails_if_the_chapter_omits_start_chapter(project_directory):
    chapter = project_directory / TEMPLATE_CHAPTER
    replace_in_file(chapter, 'start_chapter("my family")', "0")
    process = run_make(project_directory, "figure", "LABEL=fig-my-family")
    assert process.returncode != 0
    assert "wrote" not in process.stdout
    assert "start_chapter" in process.stderr


def test_make_page_reports_a_cell_error_without_a_traceback(project_directory):
    chapter = project_directory / TEMPLATE_CHAPTER
    replace_in_file(chapter, "plt.show()", "plt.imshow([[0]])\nplt.show()")
    process = run_make(project_directory, "page", "LABEL=20-my-family")
    line = chapter.read_text().rpartition("```{code-cell}")[0].count("\n") + 1
    assert f"from line {line}: fig-my-gains: ValueError: imshow" in process.stderr
    assert "Traceback" not in process.stdout + process.stderr
