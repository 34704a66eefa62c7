"""Executing chapters, the cache of their results, and what a citation says was run."""

import json
import subprocess
import tempfile

import pytest

import dispersion
from book.tools import chapters, citation, execution, export, origin, results

FRONT_MATTER = "---\nkernelspec: {display_name: Python 3, language: python, name: python3}\n---\n"
FIGURE = chapters.Figure("fig-a", "A title", "A caption.", "", cell_index=0, files={})


def format_cell(code):
    return f"\n```{{code-cell}} ipython3\n{code}\n```\n\n"


@pytest.fixture
def chapter(tmp_path, monkeypatch):
    """Return the one chapter of a small project, which has a lock and a mock library."""
    files = {
        "dispersion/__init__.py": "",
        "dispersion/data/table.csv": "1",
        "notebooks/01-a.md": FRONT_MATTER + "# A\n" + format_cell("x = 1"),
        "notebooks/helper.py": "",
        "requirements.lock": "numpy==1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(origin, "ROOT", tmp_path)
    monkeypatch.setattr(dispersion, "__file__", str(tmp_path / "dispersion/__init__.py"))
    monkeypatch.setattr(results, "RESULT_DIRECTORY", tmp_path / "_build/results")
    monkeypatch.delenv("DISPERSION_SEED", raising=False)
    origin.find_commit.cache_clear()
    yield tmp_path / "notebooks/01-a.md"
    origin.find_commit.cache_clear()


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def test_exported_notebooks_get_the_data_files_beside_the_chapters(chapter, tmp_path, monkeypatch):
    monkeypatch.setattr(chapters, "CHAPTERS", [chapter])
    (chapter.parent / "data").mkdir()
    (chapter.parent / "data/jobs.csv").write_text("1,2")
    (chapter.parent / "conftest.py").touch()
    export.write_notebooks(tmp_path / "lab")
    for directory in (tmp_path / "lab", tmp_path / "lab/quick"):
        assert {path.name for path in directory.glob("*.*")} == {"01-a.ipynb", "helper.py"}
        assert (directory / "data/jobs.csv").read_text() == "1,2"


def test_chapter_runs_again_exactly_when_one_of_its_inputs_changes(chapter, tmp_path, monkeypatch):
    monkeypatch.setattr(
        execution, "execute_chapter", lambda path, *_, **__: chapters.read_chapter(path)
    )
    assert results.update_results([chapter]) == [chapter]
    append_text(tmp_path / "notebooks/02-other.md", "# Another chapter")
    (tmp_path / "dispersion/__pycache__").mkdir()
    append_text(tmp_path / "dispersion/__pycache__/compiled.nbc", "code")
    assert results.update_results([chapter]) == []
    for name in (
        "notebooks/01-a.md",
        "notebooks/helper.py",
        "dispersion/__init__.py",
        "dispersion/data/table.csv",
        "dispersion/new_module.py",
        "requirements.lock",
    ):
        append_text(tmp_path / name, "\n")
        assert results.update_results([chapter]) == [chapter], name
        assert results.update_results([chapter]) == []
    monkeypatch.setenv("DISPERSION_SEED", "1")
    assert results.update_results([chapter]) == [chapter]
    monkeypatch.setattr(results, "_describe_environment", lambda: "another numpy")
    assert results.update_results([chapter]) == [chapter]
    assert len(list(results.RESULT_DIRECTORY.rglob("*.ipynb"))) == 1


def test_prose_quotes_current_values_as_literal_text_with_a_long_tmpdir(chapter, monkeypatch):
    long_directory = chapter.parents[1] / ("d" * 150)
    long_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(long_directory))
    monkeypatch.setattr(tempfile, "tempdir", str(long_directory))
    append_text(chapter, "First {eval}`x`, and ``{eval}`x` `` is code." + format_cell("x = '*a*'"))
    append_text(chapter, "```{note}\nThen {eval}`x +\n'b'`.\n```\n")
    prose = chapters.get_prose(results.load_result(chapter))
    assert "First 1, and ``{eval}`x` `` is code." in prose
    assert r"Then \*a\*b." in prose


@pytest.mark.parametrize(
    ("failing_text", "message"),
    [(format_cell("1 / 0"), "ZeroDivisionError"), ("It is {eval}`missing`.", "NameError")],
)
def test_chapter_stops_at_its_first_error_and_stores_no_result(chapter, failing_text, message):
    append_text(chapter, failing_text + format_cell("open('reached', 'w').close()"))
    with pytest.raises(chapters.ChapterError, match=message):
        results.update_results([chapter])
    assert not chapter.with_name("reached").exists()
    assert not results.RESULT_DIRECTORY.exists()


def commit_project(directory):
    """Commit all of `directory` to a new repository, and return the abbreviated hash."""
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add"]):
        subprocess.run(["git", *arguments], cwd=directory, check=True, capture_output=True)
    return origin.find_commit().name


def format_entry(chapter):
    return " ".join(citation.format_bibtex_entry(FIGURE, "Fig. 1.1", chapter, "2027").split())


@pytest.mark.parametrize("is_archive", [False, True])
def test_citation_names_a_commit_only_if_it_has_what_was_run(chapter, tmp_path, is_archive):
    commit_name = commit_project(tmp_path)
    if is_archive:
        (tmp_path / origin.COMMIT_FILE_NAME).write_text(json.dumps(origin.find_commit()))
        (tmp_path / ".git").rename(tmp_path / "moved")
        origin.find_commit.cache_clear()
    own_chapter = chapter.with_name("02-own.md")
    own_chapter.write_text(chapter.read_text())
    assert f"commit {commit_name}" in format_entry(chapter)
    assert "In \\emph{Dispersion" in format_entry(chapter)
    assert "commit" not in format_entry(own_chapter)
    assert "Unpublished chapter 02-own.md" in format_entry(own_chapter)

    append_text(tmp_path / "dispersion/__init__.py", "\n")
    assert "commit" not in format_entry(chapter)
    assert f"with changes since {commit_name}" in format_entry(chapter)


def test_citation_without_a_commit_gives_a_digest_of_the_source(chapter):
    entry = format_entry(chapter)
    assert "source digest" in entry
    append_text(chapter, "\n")
    assert format_entry(chapter) != entry
