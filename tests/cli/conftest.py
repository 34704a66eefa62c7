import pytest


@pytest.fixture
def write_input(tmp_path):
    """Return a function that writes a text to a temporary file, and returns its path as a str."""

    def write_text(text, name="input"):
        path = tmp_path / name
        path.write_text(text, encoding="utf-8")
        return str(path)

    return write_text
