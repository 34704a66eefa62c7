"""The matplotlib settings of the book's figures, with Okabe and Ito's colour-blind-safe colours."""

from typing import Any

from cycler import cycler

from dispersion._plotting import BLUE, GREEN, GREY, ORANGE

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", GREY]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True,
    "figure.dpi": 100,
    "figure.facecolor": "white",
    "figure.figsize": (6.8, 3.4),
    "font.size": 11,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "lines.solid_capstyle": "butt",
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
}
