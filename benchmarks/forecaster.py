"""`Forecaster` against an implementation on flat numpy arrays."""

from functools import partial

import numpy as np

from benchmarks.tables import make_cost_row, make_memory_row, make_speedup_row
from benchmarks.timing import measure_process_megabytes, measure_seconds
from dispersion import Forecaster, play, thresholds

BASELINE_RATE = 0.02  # arbitrary, since the baselines are only timed
LONG_GAME_SCRIPT = """
import numpy as np
from benchmarks.forecaster import draw_threshold_curves, run_play
run_play(draw_threshold_curves(10**6, np.random.default_rng()))
"""


def draw_threshold_curves(round_count, rng):
    """Return a list of 0/1 curves on [0, 1], each with one uniform step, up or down at random."""
    return list(thresholds(rng.random(round_count), rng.random(round_count) < 0.5))


def run_flat_forecaster(curves, rate, rng):
    """Run exponential weights on one-step `curves` with flat arrays, as a baseline for timing.

    Each round samples a parameter, which is discarded, and takes time linear in the rounds so far.
    """
    edges = np.array([0.0, 1.0])
    totals = np.zeros(1)
    for curve in curves:
        cumulative_weights = np.cumsum(np.exp(rate * (totals - totals.max())) * np.diff(edges))
        piece = np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1])
        rng.uniform(edges[piece], edges[piece + 1])
        threshold = curve.edges[1]
        left_value, right_value = curve.values
        index = np.searchsorted(edges, threshold)
        edges = np.insert(edges, index, threshold)
        totals = np.insert(totals, index, totals[index - 1])
        totals[:index] += left_value
        totals[index:] += right_value


def run_play(curves, tracking=False):
    """Play `curves` on [0, 1] with a new `Forecaster`, and return its expected regret."""
    return play(Forecaster((0, 1), tracking=tracking), curves, progress=False).expected_regret


def run_ask_tell(curves):
    """Run a new `Forecaster` on [0, 1] through `curves`, with one `ask` and `tell` for each."""
    learner = Forecaster((0, 1))
    for curve in curves:
        learner.ask()
        learner.tell(curve)


def measure_round_seconds(run_game, curves, repeats=5):
    """Return the seconds per curve of the fastest of `repeats` calls of `run_game(curves)`."""
    return measure_seconds(lambda: run_game(curves), repeats) / len(curves)


def generate_rows(rng):
    """Yield `ComparisonRow`s for the time of a `Forecaster`'s round, and for its memory."""
    curves = draw_threshold_curves(10**5, rng)
    run_baseline = partial(run_flat_forecaster, rate=BASELINE_RATE, rng=rng)
    baseline_seconds = measure_round_seconds(run_baseline, curves, repeats=1)
    for description, run_game in (
        ("a round of `play`, 10⁵ thresholds", run_play),
        ("a round of ask/tell, the same", run_ask_tell),
    ):
        library_seconds = measure_round_seconds(run_game, curves)
        yield make_speedup_row(description, library_seconds, "flat numpy arrays", baseline_seconds)
    yield make_cost_row(
        "a round of `play` with `tracking`, the same",
        measure_round_seconds(partial(run_play, tracking=True), curves, repeats=3),
        "without",
        measure_round_seconds(run_play, curves),
    )
    yield make_cost_row(
        "a round of `play` at T = 10⁶",
        measure_round_seconds(run_play, draw_threshold_curves(10**6, rng), repeats=3),
        "a round at T = 10⁴",
        measure_round_seconds(run_play, curves[: 10**4]),
    )
    peak_megabytes = measure_process_megabytes(LONG_GAME_SCRIPT)
    yield make_memory_row("`play` at T = 10⁶, with its list of curves", peak_megabytes)
