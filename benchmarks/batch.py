"""Private tuning against OpenDP, and how `tune` scales."""

import numpy as np

from benchmarks.tables import make_cost_row, make_memory_row, make_speedup_row
from benchmarks.timing import measure_process_megabytes, measure_seconds
from dispersion import Cells, Piecewise, tune, tune_private

LARGE_TUNING_SCRIPT = """
import numpy as np
from benchmarks.batch import draw_step_curves
from dispersion import tune
tune(draw_step_curves(10**6, 20, np.random.default_rng()))
"""


def draw_step_curves(curve_count, piece_count, rng):
    """Return a list of step functions on [0, 1], with uniform breakpoints and values in [0, 1)."""
    curves = []
    for _ in range(curve_count):
        breakpoints = np.sort(rng.random(piece_count - 1))
        curves.append(Piecewise([0, *breakpoints, 1], rng.random(piece_count)))
    return curves


def draw_voronoi_cells(utility_count, cell_count, rng):
    """Return a list of `Cells` on the unit square: Voronoi diagrams with values in [0, 1)."""
    utilities = []
    for _ in range(utility_count):
        sites = rng.random((cell_count, 2))
        planes = np.c_[-(sites**2).sum(axis=1) / 2, sites]
        utilities.append(Cells.from_planes([(0, 1), (0, 1)], planes, rng.random(cell_count)))
    return utilities


def prepare_opendp_selection(total_curve):
    """Return a function that privately selects a piece of `total_curve` with OpenDP's noisy max."""
    import opendp.prelude as opendp

    opendp.enable_features("contrib")
    scores = total_curve.values.tolist()
    input_domain = opendp.vector_domain(opendp.atom_domain(T=float, nan=False))
    input_metric = opendp.linf_distance(T=float)
    noisy_max = opendp.m.make_noisy_max(
        input_domain, input_metric, opendp.max_divergence(), scale=2.0
    )
    return lambda: noisy_max(scores)


def generate_rows(rng):
    """Yield `ComparisonRow`s for `tune_private`, and for the time and memory of a large `tune`."""
    curves = draw_step_curves(1000, 100, rng)
    yield make_speedup_row(
        "`tune_private`, 1,000 curves of 100 pieces",
        measure_seconds(lambda: tune_private(curves, (0, 1), epsilon=1, utility_range=(0, 1)), 20),
        "OpenDP, given the sum",
        measure_seconds(prepare_opendp_selection(sum(curves))),
    )

    curves = draw_step_curves(10**6, 20, rng)
    yield make_cost_row(
        "`tune`, 10⁶ curves of 20 pieces",
        measure_seconds(lambda: tune(curves), repeats=2),
        "10⁵ curves",
        measure_seconds(lambda: tune(curves[: 10**5])),
    )
    peak_megabytes = measure_process_megabytes(LARGE_TUNING_SCRIPT)
    yield make_memory_row("the same, with its list of curves", peak_megabytes)
