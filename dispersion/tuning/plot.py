"""The plot of a `Tuning`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from dispersion._plotting import BLUE, ORANGE
from dispersion.piecewise import Piecewise, Separable
from dispersion.tuning.evaluation_matrix import EvaluationMatrix

if TYPE_CHECKING:
    from dispersion.tuning.result import Tuning

# In inches.
_PANEL_WIDTH = 2.4
_MARGIN_WIDTH = 2.4
_FIGURE_HEIGHT = 3.4
_TRIED_OPACITY = 0.35


def plot_tuning(tuning: Tuning, axes: Any) -> Any:
    """Draw the mean utility of `tuning` on the user's `axes`, or on new ones, and return those.

    `Cells` get one panel with a map. Anything else gets a panel for each free parameter.
    """
    names = _get_parameter_names(tuning)
    is_map = not isinstance(tuning.mean, Piecewise | Separable | dict)
    panel_count = 1 if is_map else len(names)
    if axes is None:
        size = (_PANEL_WIDTH * panel_count + _MARGIN_WIDTH, _FIGURE_HEIGHT)
        _, axes = plt.subplots(1, panel_count, sharey=True, figsize=size, layout="constrained")
    panels = np.ravel(axes).tolist()
    if len(panels) != panel_count:
        raise ValueError(f"this result needs {panel_count} axes, got {len(panels)}")
    value_label = "mean cost" if tuning.minimise else "mean utility"
    if is_map:
        _plot_map(tuning, panels[0], names, value_label)
        return axes
    for index, (panel, name) in enumerate(zip(panels, names, strict=True)):
        _plot_coordinate(tuning, panel, index)
        is_log = tuning._box is not None and tuning._box.log[index]
        panel.set(xlabel=name, xscale="log" if is_log else "linear")
    panels[0].set(ylabel=value_label)
    panels[0].legend()
    return axes


def _get_parameter_names(tuning: Tuning) -> list[str]:
    """Return an axis label for each free parameter of `tuning`."""
    keys = tuning._box.free if tuning._box else range(np.size(tuning._point))
    # Between two dollar signs, matplotlib would parse a name as a formula.
    names = [
        key.replace("$", r"\$") if isinstance(key, str) else f"parameter {key}" for key in keys
    ]
    return ["parameter"] if names == ["parameter 0"] else names


def _plot_map(tuning: Tuning, panel: Axes, names: Sequence[str], value_label: str) -> None:
    """Draw the mean utility of two parameters in colours, and mark the best point."""
    tuning.mean.plot(panel)
    _mark_best(panel, *np.ravel(tuning._point))
    panel.figure.colorbar(panel.collections[-1], label=value_label)
    panel.set(xlabel=names[0], ylabel=names[1])


def _plot_coordinate(tuning: Tuning, panel: Axes, index: int) -> None:
    """Draw the mean utility against the free parameter at `index`, and mark the best point.

    A curve has the other parameters at their best. A matrix shows every point that was tried.
    """
    best_coordinate = np.ravel(tuning._point)[index]
    batch = tuning._batch
    if isinstance(batch, EvaluationMatrix):
        coordinates = batch.tried_points[:, index]
        panel.plot(
            coordinates, batch.tried_means, ".", color=BLUE, alpha=_TRIED_OPACITY, label="tried"
        )
    else:
        mean = tuning.mean
        curve = mean.coordinates[index] if isinstance(mean, Separable) else mean
        (curve + (tuning.value - curve(best_coordinate))).plot(panel, color=BLUE, label="mean")
    _mark_best(panel, best_coordinate, tuning.value)


def _mark_best(panel: Axes, x: ArrayLike, y: ArrayLike) -> None:
    panel.plot(x, y, marker="o", linestyle="", color=ORANGE, mec="black", label="best")
