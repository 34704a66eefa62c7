"""The file of a saved learner: a zip of arrays (.npz) with a JSON header. See docs/formats.md."""

import contextlib
import json
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dispersion._typing import Array
from dispersion.online import saved_format
from dispersion.online.class_lookup import ClassName
from dispersion.online.own_attributes import ARRAY_KEY, SCALAR_KEY
from dispersion.online.saved_format import State

_FORMAT_NAME = "dispersion learner"
_FIRST_VERSION_WITH_SCALARS = 5
_OWNER_ONLY_MODE = 0o600
_DEFAULT_MODE = 0o666  # before the umask


def write_state(
    path: str | os.PathLike[str], class_name: ClassName, state: State, *, is_private: bool
) -> None:
    """Write a learner's class name and `state` to `path`, for its owner only if `is_private`.

    The file is replaced atomically. A value that is neither JSON nor an array raises `TypeError`.
    """
    arrays: dict[str, Array] = {}

    def encode_numpy_value(value: object) -> object:
        """Return a numpy scalar as a Python one, or add an array to `arrays` and refer to it."""
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
            raise TypeError(f"storing {value!r:.60} would need a pickle")
        if isinstance(value, np.generic):
            return value.item()
        member_name = f"array{len(arrays)}"
        arrays[member_name] = value
        return {ARRAY_KEY: member_name}

    header = {
        "format": _FORMAT_NAME,
        "version": saved_format.VERSION,
        "learner": class_name.name,
        "module": class_name.module,
        "qualified name": class_name.qualified_name,
        "state": state,
    }
    header_text = json.dumps(header, default=encode_numpy_value)
    members = {"header": np.frombuffer(header_text.encode(), np.uint8), **arrays}
    _write_archive(path, members, is_private)


def _write_archive(
    path: str | os.PathLike[str], members: Mapping[str, Any], is_private: bool
) -> None:
    """Write the arrays in `members` to `path` as an .npz file, and replace it atomically.

    If `is_private`, only the owner can read the file. Otherwise an existing file keeps its mode.
    """
    target_path = Path(path).resolve()
    if not target_path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: its directory does not exist")
    temporary_path = target_path.with_name(f".{target_path.name}.{secrets.token_hex(4)}")
    try:
        temporary_path.touch(_OWNER_ONLY_MODE if is_private else _DEFAULT_MODE, exist_ok=False)
        with temporary_path.open("wb") as file:
            if target_path.exists() and not is_private:
                temporary_path.chmod(target_path.stat().st_mode)
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _decode_entry(archive: Mapping[str, Array], version: int, entry: State) -> object:
    """Return the array or numpy scalar that the JSON object `entry` stands for, or else `entry`.

    `archive` holds the file's arrays by name, and `version` is its format.
    """
    if entry.keys() == {ARRAY_KEY}:
        return archive[entry[ARRAY_KEY]]
    if entry.keys() == {SCALAR_KEY} and version >= _FIRST_VERSION_WITH_SCALARS:
        dtype, value = entry[SCALAR_KEY]
        return np.dtype(dtype).type(value)
    return entry


def read_state(path: str | os.PathLike[str]) -> tuple[ClassName, State]:
    """Return the class name and the state of the learner saved at `path`. No code is run.

    A file that is damaged, or of a later format, raises `ValueError`.
    """
    with open(path, "rb") as file, wrap_load_errors(path):
        # numpy stops reading where an array's shape ends, and so may never compare a checksum.
        damaged_member = zipfile.ZipFile(file).testzip()
        if damaged_member:
            raise ValueError(f"the checksum of {damaged_member} is wrong")
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header_text = archive["header"].tobytes()
        header = json.loads(header_text)
        if header["format"] != _FORMAT_NAME:
            raise ValueError(f"expected the format {_FORMAT_NAME!r}, got {header['format']!r}")
        version = saved_format.validate_index("version", header["version"])
        class_name = ClassName(
            header["learner"], header.get("module"), header.get("qualified name")
        )
        if version <= saved_format.VERSION:
            decode_entry = partial(_decode_entry, archive, version)
            return class_name, json.loads(header_text, object_hook=decode_entry)["state"]
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to "
        f"{saved_format.VERSION}; upgrade dispersion-book"
    )


@contextlib.contextmanager
def wrap_load_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn any exception in the block into a `ValueError` that calls the file at `path` damaged."""
    try:
        yield
    except Exception as error:  # a damaged archive can fail in nearly any way
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"{path} is not a saved learner, or is damaged ({cause})") from None
