"""What the library's own plots share. matplotlib is imported only when one is drawn."""

import importlib
from typing import Any

# From Okabe and Ito's colour-blind-safe set.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
GREY = "#555555"


def get_axes(ax: Any) -> Any:
    """Return a user's matplotlib axes `ax`, or pyplot's current axes if that is None."""
    return ax or importlib.import_module("matplotlib.pyplot").gca()
