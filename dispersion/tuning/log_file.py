"""The evaluation log on disk: a SQLite file. docs/formats.md has the layout.

Users keep these files. A change to the layout needs a new `VERSION` and a migration.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Set
from contextlib import closing, contextmanager
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from dispersion.domains import Box

# The free coordinates of a point of the box, or the JSON text of a baseline as the user typed it.
type Setting = tuple[float, ...] | str

APPLICATION_ID = int.from_bytes(b"DSPL")
VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS problem (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS evaluations (
        instance INTEGER NOT NULL, setting TEXT NOT NULL, value REAL, error TEXT
    );
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_LOCK_TIMEOUT_SECONDS = 60
_DIGEST_LENGTH = 16  # hexadecimal digits


def describe_problem(box: Box, instance_count: int, labels: list[Any] | None) -> dict[str, str]:
    """Return what a log must have in common with a call that resumes it, as JSON texts.

    The keys are "instances", "labels", "ranges" (of the free sides) and "fixed" (the other values).
    """
    ranges = zip(box.free, box.sides, box.log.tolist(), box.integer.tolist(), strict=True)
    problem = {
        "instances": instance_count,
        "labels": None if labels is None else [_describe_value(label) for label in labels],
        "ranges": [[str(key), *bounds, log, integer] for key, bounds, log, integer in ranges],
        "fixed": sorted([str(key), _describe_value(value)] for key, value in box.fixed.items()),
    }
    return {key: json.dumps(value) for key, value in problem.items()}


def _describe_value(value: object) -> str:
    """Return text that is equal in every process.

    That is a scalar's value, a digest of an array or a container, or else the name of a type.
    """
    if value is None or isinstance(value, str | Number | np.generic | os.PathLike):
        return str(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = value.tobytes()
    elif isinstance(value, Mapping):
        content = json.dumps(sorted(map(_describe_value, value.items()))).encode()
    elif isinstance(value, Set):
        content = json.dumps(sorted(map(_describe_value, value))).encode()
    elif isinstance(value, list | tuple):
        content = json.dumps(list(map(_describe_value, value))).encode()
    else:
        return f"<{type(value).__name__}>"
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


class LogFile:
    """The file at `path`, for one `problem` from `describe_problem`. Rows are only appended."""

    def __init__(self, path: str | os.PathLike[str], problem: dict[str, str]) -> None:
        """Remember where the log is, and which `problem` it must belong to. Nothing is opened yet.

        `path` is the argument `storage` of `tune`. `problem` describes the instances and the
        domain, as `describe_problem` returns it.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"storage must be a file path, got {path!r}")
        self.path = Path(path).expanduser().resolve()
        self._problem = problem
        self._connection: sqlite3.Connection | None = None
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise ValueError(f"storage must name a file in an existing directory, got {path!r}")

    def read_values(self) -> list[tuple[int, Setting, float]]:
        """Return `(instance, setting, value)` for each successful evaluation, oldest first.

        Raises `ValueError`, and changes nothing, if the file is not this problem's log.
        """
        if not self.path.exists():
            return []
        with self._wrap_errors(), closing(self._connect()) as connection:
            if not self._validate(connection):
                return []
            rows = connection.execute(
                "SELECT instance, setting, value FROM evaluations "
                "WHERE value IS NOT NULL ORDER BY rowid"
            ).fetchall()
        try:
            settings = {text: _decode_setting(text) for text in {row[1] for row in rows}}
            instances = range(json.loads(self._problem["instances"]))
            return [(instances.index(i), settings[text], float(value)) for i, text, value in rows]
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.path} has a damaged row ({error})") from None

    def open(self) -> None:
        """Create the file if necessary, and prepare it for `append`."""
        with self._wrap_errors():
            connection = self._connection = self._connect()
            has_values = self._validate(connection)
            # With a write-ahead log, each row can be committed at once, and survives a kill.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            if not has_values:
                connection.executescript(_SCHEMA)
                connection.execute(
                    "DELETE FROM evaluations"
                )  # failures, perhaps of a mistyped call
                connection.executemany("REPLACE INTO problem VALUES (?, ?)", self._problem.items())

    def append(self, instance: int, setting: Setting, outcome: float | str) -> None:
        """Commit one evaluation, whose `outcome` is its value or its error message."""
        assert self._connection, "the file is not open"
        text = setting if isinstance(setting, str) else json.dumps(setting)
        value, error = (None, outcome) if isinstance(outcome, str) else (outcome, None)
        try:
            self._connection.execute(
                "INSERT INTO evaluations VALUES (?, ?, ?, ?)", (instance, text, value, error)
            )
        except sqlite3.Error as cause:
            raise OSError(f"cannot write to {self.path}: {cause}") from None

    def close(self) -> None:
        """Close the connection, which merges the write-ahead log into the file."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        """Return a new connection to the file, which commits each statement at once."""
        return sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True)

    def _validate(self, connection: sqlite3.Connection) -> bool:
        """Return whether the file holds a value. Raise `ValueError` if it has another purpose."""
        if not connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
            return False
        if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise ValueError(f"{self.path} is a database, but not an evaluation log")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, and this release reads up to "
                f"{VERSION}; upgrade dispersion-book"
            )
        if not connection.execute("SELECT 1 FROM evaluations WHERE value IS NOT NULL").fetchone():
            return False
        stored = dict(connection.execute("SELECT key, value FROM problem"))
        for key, value in self._problem.items():
            if stored.get(key) != value:
                raise ValueError(
                    f"{self.path} is the log of another problem: it has {key} "
                    f"{stored.get(key)!s:.200}, and this call has {value:.200}. "
                    "Give `storage` another path"
                )
        return True

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        """Add the path to SQLite's errors, and close the file after any error."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error):
                raise ValueError(f"cannot use {self.path} as an evaluation log: {error}") from None
            raise


def _decode_setting(text: str) -> Setting:
    """Return the setting stored as the JSON `text`: a point's coordinates, or a baseline's text."""
    decoded = json.loads(text)
    return tuple(decoded) if isinstance(decoded, list) else text
