"""Type aliases that the whole library shares."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Algorithm = Callable[[Any], Any]  # a user's function of the parameter
Interval = tuple[float, float]
Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
