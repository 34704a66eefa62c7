"""Reading an instance file as text, and parsing a single field."""

import gzip
import math
import os
import sys
import unicodedata
import zlib
from typing import NamedTuple, TextIO

from dispersion.io.errors import FormatError

PathLike = str | os.PathLike[str]

# The limits on a decompressed file, which bound the memory use. docs/formats.md lists them.
MAX_CHARACTERS = 256_000_000
MAX_LINES = 30_000_000
COMMENT_PREFIXES = ("#", "%", "//")

_ENCODING = "utf-8-sig"  # skips a byte-order mark
# Only titles, names and comments can be non-ASCII. Escapes keep names distinct that are not UTF-8.
_DECODING_ERRORS = "surrogateescape"


class SourceFile(NamedTuple):
    """The name of a file, as error messages show it, and its decoded text."""

    name: str
    text: str


def read_source_file(path: PathLike) -> SourceFile:
    """Return the name and the Unicode-normalised text of the file at `path`.

    "-" is standard input, and a file named *.gz is decompressed. Raises `FormatError` if the
    content is corrupt, binary or too long.
    """
    name = "standard input" if path == "-" else str(path)
    try:
        with _open_text_file(path) as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{name}: the gzip data is damaged or cut short ({error})") from None
    if len(text) > MAX_CHARACTERS or text.count("\n") > MAX_LINES:
        raise FormatError(
            f"{name}: longer than the limit of {MAX_CHARACTERS:,} characters or {MAX_LINES:,} lines"
        )
    if "\0" in text:
        raise FormatError(f"{name}: not UTF-8 text; save it as UTF-8, or name a gzip file *.gz")
    return SourceFile(name, normalize_text(text))


def _open_text_file(path: PathLike) -> TextIO:
    """Open `path` to read text: standard input for "-", and through gzip for a name *.gz."""
    if path == "-":
        return open(sys.stdin.fileno(), encoding=_ENCODING, errors=_DECODING_ERRORS, closefd=False)
    if str(path).lower().endswith(".gz"):
        return gzip.open(path, "rt", encoding=_ENCODING, errors=_DECODING_ERRORS)
    return open(path, encoding=_ENCODING, errors=_DECODING_ERRORS)


def normalize_text(text: str) -> str:
    """Return `text` in Unicode's composed form, so that equal accented names compare equal."""
    return unicodedata.normalize("NFC", text)


def parse_number(field: str) -> float:
    """Return the number in `field`, or NaN if it is not an ASCII number without underscores."""
    if not field.isascii() or "_" in field:  # `float` would parse "1_0" as 10
        return math.nan
    try:
        return float(field)
    except ValueError:
        return math.nan


def is_number(field: str) -> bool:
    """Return whether `field` is the text of a number. "inf" is one, and "nan" is not."""
    return not math.isnan(parse_number(field))
