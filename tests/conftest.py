import zlib
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest

mpl.use("Agg")


@pytest.fixture
def rng(request):
    """A generator that depends on the test's name alone."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def public_data():
    """Published benchmark files, which cannot be shipped. Tests that need them skip without."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public benchmark files are not beside this checkout")
    return directory
