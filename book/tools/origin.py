"""The provenance of a build: its version, commit and seed, and its repository's URL if known."""

import functools
import hashlib
import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import dispersion
from book.tools.chapters import ROOT

WHEEL_NAME = f"dispersion_book-{dispersion.__version__}-py3-none-any.whl"
SOURCE_ARCHIVE_NAME = f"dispersion_book-{dispersion.__version__}.tar.gz"
INSTALL_COMMAND = f'pip install "./{WHEEL_NAME}[lab]"'
# The source archive has no git history, so it holds its `Commit` in this file.
COMMIT_FILE_NAME = "commit.json"

_GITHUB_URL = "https://github.com/"
_SHORT_HASH_LENGTH = 10


class Commit(NamedTuple):
    """A commit's abbreviated hash, and the git hash of each of its files by relative path."""

    name: str
    file_hashes: dict[str, str]


def get_master_seed() -> str:
    """Return the seed from which every chapter derives its random generators, as text."""
    return os.environ.get("DISPERSION_SEED", "0")


def _run_git(*arguments: str) -> str:
    """Return the output of a git command in the project's directory, which is empty if it fails."""
    command = ["git", "-C", str(ROOT), *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8").stdout


@functools.cache
def find_commit() -> Commit | None:
    """Return the commit of this checkout or unpacked source archive, or None if there is none."""
    if (ROOT / COMMIT_FILE_NAME).exists():
        return Commit(*json.loads((ROOT / COMMIT_FILE_NAME).read_text(encoding="utf-8")))
    if not (ROOT / ".git").exists():
        return None
    entries = _run_git("ls-tree", "-r", "-z", "--format=%(objectname) %(path)", "HEAD")
    hashes_and_paths = [entry.split(" ", 1) for entry in entries.split("\0") if entry]
    if not hashes_and_paths:
        return None
    name = _run_git("rev-parse", "--short", "HEAD").strip()
    return Commit(name, {path: file_hash for file_hash, path in hashes_and_paths})


def _is_shared_input(relative_path: str) -> bool:
    """Return whether the results of every chapter can depend on the file at `relative_path`.

    Those files are the library, the lock, and any data or code beside the chapters.
    """
    parts = relative_path.split("/")
    if any(part == "__pycache__" or part.startswith(".") for part in parts):
        return False
    if parts[0] == "notebooks":
        # Only pytest reads conftest.py.
        return not parts[-1].endswith((".md", ".ipynb", "~")) and parts[-1] != "conftest.py"
    return parts[0] in ("dispersion", "requirements.lock")


def _find_shared_inputs(directory: Path) -> dict[str, Path]:
    """Return the files below `directory` that every chapter depends on, by path in the project."""
    paths = {}
    for parent, _, names in directory.walk():
        prefix = parent.relative_to(directory.parent).as_posix()
        for name in names:
            if _is_shared_input(f"{prefix}/{name}"):
                paths[f"{prefix}/{name}"] = parent / name
    return paths


def read_support_files() -> dict[str, bytes]:
    """Return the contents of the chapters' data files and helper modules, by path in notebooks/."""
    paths = _find_shared_inputs(ROOT / "notebooks")
    return {name.removeprefix("notebooks/"): path.read_bytes() for name, path in paths.items()}


def _hash_inputs(chapter: Path) -> dict[str, str]:
    """Return the git hash of each file that `chapter` depends on, as it is now, by path."""
    paths = {"requirements.lock": ROOT / "requirements.lock", f"notebooks/{chapter.name}": chapter}
    paths |= _find_shared_inputs(Path(dispersion.__file__).parent)
    paths |= _find_shared_inputs(ROOT / "notebooks")
    hashes = {}
    for relative_path, path in paths.items():
        if path.is_file():
            contents = path.read_bytes()
            git_object = b"blob %d\0" % len(contents) + contents
            hashes[relative_path] = hashlib.sha1(git_object).hexdigest()
    return hashes


def compute_source_digest(chapter: Path) -> str:
    """Return a digest of the files on which the results of `chapter` depend."""
    return hashlib.sha256(json.dumps(_hash_inputs(chapter), sort_keys=True).encode()).hexdigest()


def is_committed(chapter: Path) -> bool:
    """Return whether the commit has a file of this `chapter`'s name, or is unknown."""
    commit = find_commit()
    return commit is None or f"notebooks/{chapter.name}" in commit.file_hashes


def describe_source(chapter: Path) -> str:
    """Return text that names the source from which `chapter` runs.

    It is "commit abc1234" only if that commit has exactly these files. Otherwise it is a digest.
    """
    commit = find_commit()
    if commit is not None:
        committed_inputs = {
            path: file_hash
            for path, file_hash in commit.file_hashes.items()
            if _is_shared_input(path) or path == f"notebooks/{chapter.name}"
        }
        if _hash_inputs(chapter) == committed_inputs:
            return f"commit {commit.name}"
    digest = f"source digest {compute_source_digest(chapter)[:_SHORT_HASH_LENGTH]}"
    return digest if commit is None else f"{digest}, with changes since {commit.name}"


def get_repository_url() -> str:
    """Return the repository's URL from the variables of GitHub Actions, or "" if they are unset."""
    server_url = os.environ.get("GITHUB_SERVER_URL")
    repository_name = os.environ.get("GITHUB_REPOSITORY")
    if not server_url or not repository_name:
        return ""
    return f"{server_url}/{repository_name}"


def get_revision() -> str:
    """Return the hash of the commit that GitHub Actions is building, or else "HEAD"."""
    return os.environ.get("GITHUB_SHA", "HEAD")


def format_requirement(extra: str) -> str:
    """Return the pip requirement that installs this revision from git, with the given `extra`."""
    return f"dispersion-book[{extra}] @ git+{get_repository_url()}@{get_revision()}"


def get_chapter_urls(chapter: Path) -> dict[str, str]:
    """Return the URLs of `chapter`'s source, and of it on Binder, keyed by link text.

    There are none if the repository is unknown or lacks the chapter, and only the source if it is
    not on github.com.
    """
    repository_url = get_repository_url()
    if not repository_url or not is_committed(chapter):
        return {}
    revision = get_revision()
    urls = {"Source": f"{repository_url}/blob/{revision}/notebooks/{chapter.name}"}
    if repository_url.startswith(_GITHUB_URL):
        repository = repository_url.removeprefix(_GITHUB_URL)
        lab_path = f"lab/{chapter.stem}.ipynb"
        urls["Binder"] = f"https://mybinder.org/v2/gh/{repository}/{revision}?labpath={lab_path}"
    return urls
