"""The site's downloadable files: figures, exercises, the library and the PDF."""

import base64
import csv
import io
import json
import shutil
import stat
import subprocess
import sys
import tarfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

from book.tools import chapters, citation, export, labels, origin, pages
from dispersion.reporting.figure_data import escape_formula

_FILE_MODE = 0o644  # readable by everyone, so that a lecturer can share the unpacked files


def _write_zip_archive(archive_path: Path, contents_by_name: Mapping[str, bytes | str]) -> None:
    """Write a ZIP file whose members are in one directory, which is named like the archive."""
    with zipfile.ZipFile(archive_path, "w") as archive:
        for name, contents in contents_by_name.items():
            member = zipfile.ZipInfo(f"{archive_path.stem}/{name}", time.localtime()[:6])
            member.external_attr = (stat.S_IFREG | _FILE_MODE) << 16
            archive.writestr(member, contents, zipfile.ZIP_DEFLATED)


def write_download_scripts(figure_directory: Path) -> None:
    """Write beside each PDF and SVG a script that passes its bytes to downloads.js's `saveFile`.

    On a file:// page, a browser would open a link to such a file instead of saving it.
    """
    for path in [*figure_directory.glob("*.pdf"), *figure_directory.glob("*.svg")]:
        arguments = json.dumps([path.name, base64.b64encode(path.read_bytes()).decode()])
        path.with_name(f"{path.name}.js").write_text(f"saveFile(...{arguments});\n")


def _collect_figure_files(notebooks: pages.ExecutedNotebooks, year: str) -> dict[str, bytes | str]:
    """Return the contents of figures.zip by file name: the figures, an index, and the citations.

    A figure's files are named by its number and its label, such as 03-02_fig-regret-growth.pdf.
    """
    files: dict[str, bytes | str] = {}
    entries = []
    index = io.StringIO()
    writer = csv.writer(index)
    writer.writerow(["figure", "label", "file", "title"])
    for chapter in chapters.CHAPTERS:
        if chapter.stem not in notebooks:
            continue
        for number, figure in enumerate(chapters.iter_figures(notebooks[chapter.stem]), 1):
            display_name = labels.get_display_names()[figure.label]
            stem = f"{labels.get_chapter_number(chapter):02}-{number:02}_{figure.label}"
            files |= {f"{stem}.{extension}": data for extension, data in figure.files.items()}
            writer.writerow([display_name, figure.label, stem, escape_formula(figure.title)])
            entries.append(citation.format_bibtex_entry(figure, display_name, chapter, year))
    return files | {"index.csv": index.getvalue(), "figures.bib": "\n\n".join(entries)}


def rewrite_source_archive(archive_path: Path) -> None:
    """Remove unlisted drafts from the source archive, and add the commit that a build will cite."""
    root_name = archive_path.name.removesuffix(".tar.gz")
    drafts = set(chapters.CHAPTERS) - set(chapters.LISTED_CHAPTERS)
    commit_name = f"{root_name}/{origin.COMMIT_FILE_NAME}"
    excluded_names = {commit_name, *(f"{root_name}/notebooks/{draft.name}" for draft in drafts)}
    original = io.BytesIO(archive_path.read_bytes())
    with tarfile.open(fileobj=original) as source, tarfile.open(archive_path, "w:gz") as archive:
        for member in source:
            if member.name not in excluded_names:
                archive.addfile(member, source.extractfile(member))
        if commit := origin.find_commit():
            contents = json.dumps(commit).encode()
            commit_member = tarfile.TarInfo(commit_name)
            commit_member.size = len(contents)
            archive.addfile(commit_member, io.BytesIO(contents))


def write_downloads(
    site_directory: Path, notebooks: pages.ExecutedNotebooks, pdf_path: Path, year: str
) -> None:
    """Write figures.zip, exercises.zip, the wheel and the source archive to the site's downloads/.

    The book's PDF is copied there too, if `pdf_path` exists. `year` is used in the citations.
    """
    output_directory = site_directory / "downloads"
    output_directory.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "hatchling", "build", "--directory", str(output_directory)]
    subprocess.run(command, cwd=chapters.ROOT, check=True, stdout=subprocess.DEVNULL)
    rewrite_source_archive(output_directory / origin.SOURCE_ARCHIVE_NAME)

    _write_zip_archive(output_directory / "figures.zip", _collect_figure_files(notebooks, year))

    exercises: dict[str, bytes | str] = {
        f"{chapter.stem}.ipynb": export.convert_to_ipynb(chapter, include_solutions=False)
        for chapter in chapters.CHAPTERS
        if chapter.stem in notebooks
    }
    exercises |= origin.read_support_files()
    exercises[origin.WHEEL_NAME] = (output_directory / origin.WHEEL_NAME).read_bytes()
    exercises["README.md"] = pages.format_exercise_instructions()
    _write_zip_archive(output_directory / "exercises.zip", exercises)

    if pdf_path.exists():
        shutil.copy(pdf_path, output_directory)
