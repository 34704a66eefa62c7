"""Tools that build and check the book: its Sphinx extension, and `python -m book.tools`."""
