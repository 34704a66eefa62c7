"""The numbers and files of the built book. `make test-book` builds it and runs these tests."""

import csv
import io
import re
import stat
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from book.tools import chapters, origin, published, results
from dispersion.reporting.figure_data import NUMERIC_COLUMNS, export_csv, redraw

FIGURE_DIRECTORY = chapters.ROOT / "_build" / "html" / "figures"
DOWNLOAD_DIRECTORY = FIGURE_DIRECTORY.with_name("downloads")
FIGURE_LABELS = [
    figure.label
    for chapter in chapters.LISTED_CHAPTERS
    for figure in chapters.iter_figures(chapters.read_chapter(chapter))
]
UNFORMATTED_VALUE = re.compile(r"Estimate\(value|np\.float|\d\.\d{12}|\de\+\d")


def iter_executed_notebooks():
    """Return an iterator over each chapter's notebook, with the outputs of the last build."""
    return map(results.load_result, chapters.LISTED_CHAPTERS)


def iter_output_texts(notebook):
    """Yield the printed text or the plain-text form of each output of an executed `notebook`."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("text"):
                yield output["text"]
            elif output.get("data"):
                yield output["data"]["text/plain"]


def parse_csv(text):
    """Return the rows of the CSV `text`, each as a dict by column name."""
    return list(csv.DictReader(io.StringIO(text)))


def parse_floats(fields):
    """Return the strings `fields` as an array of floats, with NaN for an empty string."""
    return np.array([field or "nan" for field in fields], float)


def list_zip_file_names(archive_path):
    """Return the set of file names in a ZIP archive, without their directories."""
    with zipfile.ZipFile(archive_path) as archive:
        return {Path(member).name for member in archive.namelist()}


def test_built_numbers_match_the_published_ones():
    """If a change is intended, accept it with `make record`."""
    expected = published.load_published_numbers()
    actual = published.collect_built_numbers()
    assert actual.keys() == expected.keys()
    changed_keys = [
        key for key in actual if actual[key] != pytest.approx(expected[key], rel=1e-6, abs=1e-7)
    ]
    assert changed_keys == []


@pytest.mark.parametrize("slide", [26, 35, 38, 40, 42, 45, 49, 50, 52, 53, 56])
def test_each_result_about_learning_is_verified_against_a_control(slide):
    assert any(
        claim.slide == str(slide) and claim.verdict == "verified" and claim.controls
        for notebook in iter_executed_notebooks()
        for _, claim in chapters.iter_claims(notebook)
    )


@pytest.mark.parametrize("label", FIGURE_LABELS)
def test_figure_redraws_from_its_csv_and_has_no_type_3_font(label):
    csv_text = (FIGURE_DIRECTORY / f"{label}.csv").read_text(encoding="utf-8")
    original_rows = parse_csv(csv_text)
    redrawn_rows = parse_csv(export_csv(redraw(csv_text)))
    assert len(redrawn_rows) == len(original_rows)
    for column in original_rows[0]:
        original = [row[column] for row in original_rows]
        redrawn = [row[column] for row in redrawn_rows]
        if column in NUMERIC_COLUMNS:
            assert np.allclose(
                parse_floats(original), parse_floats(redrawn), rtol=1e-7, atol=1e-12, equal_nan=True
            ), column
        else:
            assert original == redrawn, column
    assert all(row["x_label"] and row["series"] for row in original_rows)
    assert b"/Type3" not in (FIGURE_DIRECTORY / f"{label}.pdf").read_bytes()


def test_no_claim_is_vacuous_and_every_sweep_names_a_figure_of_its_chapter():
    for notebook in iter_executed_notebooks():
        assert "vacuous" not in [claim.verdict for _, claim in chapters.iter_claims(notebook)]
        labels = {figure.label for figure in chapters.iter_figures(notebook)}
        assert {sweep.figure for sweep in chapters.iter_sweeps(notebook)} <= labels


def test_figure_archive_names_each_file_by_number_and_label():
    names = list_zip_file_names(DOWNLOAD_DIRECTORY / "figures.zip")
    assert {"02-03_fig-sums.pdf", "figures.bib", "index.csv"} <= names
    assert {name.partition("_")[2] for name in names if "_" in name} == {
        f"{label}.{extension}" for label in FIGURE_LABELS for extension in ("pdf", "svg", "csv")
    }


def test_exercise_archive_has_the_notebooks_the_wheel_and_its_install_command():
    archive_path = DOWNLOAD_DIRECTORY / "exercises.zip"
    notebooks = {f"{chapter.stem}.ipynb" for chapter in chapters.LISTED_CHAPTERS}
    assert list_zip_file_names(archive_path) == {*notebooks, origin.WHEEL_NAME, "README.md"}
    instructions = zipfile.Path(archive_path, "exercises/README.md").read_text()
    assert instructions.index("-m venv") < instructions.index(origin.INSTALL_COMMAND)


@pytest.mark.parametrize("archive_name", ["figures.zip", "exercises.zip"])
def test_archived_files_are_readable_by_everyone(archive_name):
    with zipfile.ZipFile(DOWNLOAD_DIRECTORY / archive_name) as archive:
        modes = {stat.filemode(member.external_attr >> 16) for member in archive.infolist()}
    assert modes == {"-rw-r--r--"}


def test_wheel_contains_the_library_that_built_the_site():
    library = chapters.ROOT / "dispersion"
    wheel = zipfile.Path(DOWNLOAD_DIRECTORY / origin.WHEEL_NAME)
    for path in [*library.rglob("*.py"), *library.rglob("*.gz")]:
        assert (wheel / str(path.relative_to(chapters.ROOT))).read_bytes() == path.read_bytes()


def test_source_archive_contains_the_book_and_no_build_output():
    with tarfile.open(DOWNLOAD_DIRECTORY / origin.SOURCE_ARCHIVE_NAME) as archive:
        members = {name.partition("/")[2] for name in archive.getnames()}
    expected = {"Makefile", ".python-version", "requirements.lock", "_toc.yml", "book/template.md"}
    expected |= {f"notebooks/{chapter.name}" for chapter in chapters.LISTED_CHAPTERS}
    assert expected <= members
    assert (origin.COMMIT_FILE_NAME in members) == (origin.find_commit() is not None)
    assert not any(name.startswith((".venv", "_build")) for name in members)
    assert not any(name.endswith(".nbc") for name in members)


def test_no_output_shows_a_python_repr():
    for notebook in iter_executed_notebooks():
        assert UNFORMATTED_VALUE.findall(" ".join(iter_output_texts(notebook))) == []
