"""Each chapter's executed notebook, cached under a digest of everything that it depends on."""

import functools
import hashlib
import importlib.metadata
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import nbformat
from joblib import Parallel, cpu_count, delayed
from nbformat import NotebookNode

from book.tools import chapters, execution, myst, origin
from book.tools.chapters import ChapterError

RESULT_DIRECTORY = chapters.ROOT / "_build" / "results"
SECONDS_KEY = "seconds_to_run"  # in an executed notebook's metadata


@functools.cache
def _describe_environment() -> str:
    """Return the versions of Python and of every installed package, which the lock may not fix."""
    packages = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    return "\n".join([sys.version, *sorted(packages)])


def compute_digest(chapter: Path) -> str:
    """Return a digest of `chapter`, the library, the lock, the master seed and the environment."""
    tools = [Path(module.__file__) for module in (chapters, execution, myst)]
    digest = hashlib.sha256(origin.compute_source_digest(chapter).encode())
    digest.update(origin.get_master_seed().encode())
    digest.update(_describe_environment().encode())
    for path in tools:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _get_result_path(chapter: Path) -> Path:
    """Return the path of the cached result of `chapter` as it is now. The file may not exist."""
    return RESULT_DIRECTORY / chapter.stem / f"{compute_digest(chapter)}.ipynb"


def execute_with_figure_files(chapter: Path, last_cell_index: int | None = None) -> NotebookNode:
    """Execute `chapter`, up to `last_cell_index` if given, and store each figure's files in it.

    Raises `ChapterError` at the first error or failed claim, or if a figure has no files.
    """
    notebook = execution.execute_chapter(
        chapter,
        lambda index, cell: index == last_cell_index or bool(chapters.list_cell_errors(cell)),
        DISPERSION_DOWNLOADS="1",
    )
    if errors := chapters.list_errors(notebook):
        line = notebook.metadata.source_map[len(notebook.cells) - 1]
        if notebook.cells[-1].cell_type == "markdown":
            line += 1  # jupytext counts the lines of these cells from 0, and of code cells from 1
        raise ChapterError(f"{chapter.name}, in the cell from line {line}: {errors[0]}")
    for figure in chapters.iter_figures(notebook):
        if not figure.files:
            raise ChapterError(
                f"{figure.label} has no files: its chapter must call start_chapter() in an earlier "
                "cell, and its own cell must draw a figure"
            )
    return notebook


def _execute_and_store(chapter: Path) -> None:
    """Execute `chapter`, and cache the result. The first failing cell raises `ChapterError`."""
    path = _get_result_path(chapter)
    start = time.perf_counter()
    notebook = execute_with_figure_files(chapter)
    seconds = time.perf_counter() - start
    if path != _get_result_path(chapter):
        raise ChapterError(f"{chapter.name} or the library changed while it ran; build again")
    notebook.metadata[SECONDS_KEY] = seconds
    path.parent.mkdir(parents=True, exist_ok=True)
    for old_path in path.parent.iterdir():
        old_path.unlink()
    temporary_path = path.with_suffix(".tmp")  # so that an interrupted write is never read
    nbformat.write(notebook, temporary_path)
    temporary_path.replace(path)
    print(f"ran {chapter.stem} in {seconds:.0f} s", flush=True)


def update_results(selected: Iterable[Path]) -> list[Path]:
    """Execute, side by side, the `selected` chapters that have no current result, and list them."""
    stale = [chapter for chapter in selected if not _get_result_path(chapter).exists()]
    # Threads suffice, as each chapter has its own kernel. The last chapters are the slowest.
    # One more than there are cores keeps them all busy while a kernel starts or stops.
    parallel = Parallel(n_jobs=cpu_count() + 1, prefer="threads", batch_size=1)
    parallel(delayed(_execute_and_store)(chapter) for chapter in reversed(stale))
    return stale


def load_result(chapter: Path) -> NotebookNode:
    """Return the executed notebook of `chapter`. It is executed first if it has no result."""
    update_results([chapter])
    notebook: NotebookNode = nbformat.read(_get_result_path(chapter), as_version=4)
    return notebook
