"""Executes a chapter in a Jupyter kernel, and fills in the values that its prose quotes."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from traitlets.config import Config

from book.tools import chapters, myst
from dispersion.reporting.notebook import escape_markdown

CELL_TIMEOUT_SECONDS = 600


def create_client(notebook: NotebookNode, *, allow_errors: bool = False) -> NotebookClient:
    """Return a client that executes `notebook` in a kernel with an encrypted local connection."""
    config = Config({"KernelManager": {"transport_encryption": "required"}})
    return NotebookClient(
        notebook, allow_errors=allow_errors, timeout=CELL_TIMEOUT_SECONDS, config=config
    )


def _evaluate_role(client: NotebookClient, cell_index: int, role: myst.Role) -> str | None:
    """Return the value of an `eval` role as literal Markdown, or None for any other `role`.

    An exception is stored in the metadata of the cell at `cell_index`, which holds the role.
    """
    if role.name != "eval":
        return None
    cell = client.nb.cells[cell_index]
    probe = new_code_cell(f"print({role.content}, end='')")
    client.execute_cell(probe, cell_index, store_history=False)
    client.nb.cells[cell_index] = cell  # the client has put the probe there
    for output in probe.outputs:
        if output.output_type == "error":
            message = f"{{eval}}`{role.content}`: {output.ename}: {output.evalue}"
            cell.metadata.setdefault(chapters.ROLE_ERRORS_KEY, []).append(message)
    printed = [output.text for output in probe.outputs if output.get("name") == "stdout"]
    return escape_markdown("".join(printed))


def _execute_cell(client: NotebookClient, cell_index: int) -> None:
    """Execute a cell of the client's notebook, and evaluate the roles of its prose or caption."""
    cell = client.nb.cells[cell_index]
    if cell.cell_type == "code":
        client.execute_cell(cell, cell_index)
    chapters.replace_cell_roles(cell, functools.partial(_evaluate_role, client, cell_index))


def execute_chapter(
    chapter: Path,
    is_last_cell: Callable[[int, NotebookNode], bool] | None = None,
    **environment: str,
) -> NotebookNode:
    """Execute `chapter` in a new kernel, and return a notebook of the cells that were executed.

    Exceptions and violated claims are stored as outputs. Execution ends after the first cell for
    which `is_last_cell(cell_index, cell)` is true. `environment` holds additional environment
    variables for the kernel.
    """
    notebook = chapters.read_chapter(chapter)
    # myst-nb takes the highlighting from here, and nbclient sets it only for a whole notebook.
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    client = create_client(notebook, allow_errors=True)
    # Chapters run side by side, and idle BLAS threads would busy-wait on the other cores.
    defaults = {"OMP_NUM_THREADS": "1"}
    kernel_environment = defaults | os.environ | environment | {"DISPERSION_KEEP_GOING": "1"}
    with client.setup_kernel(cwd=chapter.parent, env=kernel_environment):
        for cell_index, cell in enumerate(notebook.cells):
            _execute_cell(client, cell_index)
            if is_last_cell is not None and is_last_cell(cell_index, cell):
                notebook.cells = notebook.cells[: cell_index + 1]
                break
    return notebook
