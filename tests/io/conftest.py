import gzip

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a text to input.csv as UTF-8, and returns that path."""

    def write_text(text):
        path = tmp_path / "input.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write_text


@pytest.fixture
def write_gzip(tmp_path):
    """Return a function that compresses a text to input.gz, and returns that path."""

    def write_compressed_text(text):
        path = tmp_path / "input.gz"
        path.write_bytes(gzip.compress(text.encode()))
        return path

    return write_compressed_text
