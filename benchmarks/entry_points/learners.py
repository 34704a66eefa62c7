"""Each learner by `play` and by ask/tell, on thresholds (steps) and auctions (linear pieces)."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dispersion as dp
from benchmarks.entry_points.case import Workload, register_case
from benchmarks.forecaster import BASELINE_RATE, draw_threshold_curves, run_flat_forecaster

GAME_SIZES = ("rounds", 100, 10_000)  # the unit, the small size and the typical size
MAX_QUADRATIC_BASELINE_ROUNDS = 10_000  # a longer game would be too slow to time
NET_SIZE = 100
NET_RADIUS = 0.5 / NET_SIZE
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()


class LearnerBenchmark(NamedTuple):
    """How to create and run one learner, and what to compare it with."""

    create_learner: Callable  # takes the number of rounds
    get_feedback: Callable  # takes the round's curve and the learner's choice
    # For each key of `STREAMS` that the learner supports, `run(curves, rate, rng)` or None.
    baselines: dict[str, Callable | None]


def draw_auction_curves(round_count, rng):
    """Return a list of the piecewise-linear revenue curves, on [0, 1], of random auctions."""
    return [auction.curve((0, 1)) for auction in dp.random_auctions(round_count, rng=rng)]


def run_flat_linear_forecaster(curves, rate, rng):
    """Run exponential weights on piecewise-linear `curves` with flat arrays, as a timing baseline.

    Each round samples a parameter, which is discarded, and takes time linear in the rounds so far.
    """
    edges = np.array([0.0, 1.0])
    totals = np.array([[0.0, 1e-9]])  # each piece's intercept and slope, which is a divisor below
    for curve in curves:
        # The exponents at the left and right end of each piece, of shape (2, pieces).
        exponents = rate * (totals[:, 0] + totals[:, 1] * np.array([edges[:-1], edges[1:]]))
        masses = np.diff(np.exp(exponents - exponents.max()), axis=0)[0] / totals[:, 1]
        piece = np.searchsorted(masses.cumsum(), rng.random() * masses.sum())
        # The cost of inverting the distribution function within the piece.
        math.log1p(rng.random() * math.expm1(exponents[1, piece] - exponents[0, piece]))
        breakpoints = curve.edges[1:-1]
        insert_indices = np.searchsorted(edges, breakpoints)
        edges = np.insert(edges, insert_indices, breakpoints)
        totals = np.insert(totals, insert_indices, totals[insert_indices - 1], axis=0)
        indices = np.searchsorted(edges, curve.edges)
        for start, stop, coefficients in zip(indices, indices[1:], curve.values, strict=False):
            totals[start:stop] += coefficients


def run_numpy_net_forecaster(curves, rate, rng):
    """Run exponential weights on a net of [0, 1] through `curves`, as a baseline for timing."""
    net = (np.arange(NET_SIZE) + 0.5) / NET_SIZE
    totals = np.zeros(NET_SIZE)
    for curve in curves:
        cumulative_weights = np.exp(rate * (totals - totals.max())).cumsum()
        cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1])
        totals += curve(net)


def run_numpy_exp3(curves, rate, rng):
    """Run `PlainExp3` at `rate` / 20 on a net of [0, 1] through `curves`, as a timing baseline."""
    learner = dp.textbook.PlainExp3(np.linspace(0, 1, NET_SIZE).tolist(), rate / 20, rng)
    run_ask_tell(learner, dp.Piecewise.__call__, curves)


def create_private_forecaster(round_count):
    """Return a (1, 1e-6)-private forecaster on [0, 1] with a horizon of `round_count`."""
    return dp.PrivateForecaster(
        (0, 1), epsilon=1, delta=1e-6, horizon=round_count, utility_range=(0, 1)
    )


def get_full_feedback(curve, choice):
    """Return the round's whole `curve`, which full information reveals whatever the `choice`."""
    return curve


def run_play(learner, get_feedback, curves):
    """Return `learner`'s expected regret on `curves` by `dp.play`. `get_feedback` is unused."""
    return dp.play(learner, curves, progress=False).expected_regret


def run_ask_tell(learner, get_feedback, curves):
    """For each curve, ask `learner` for a choice and tell it `get_feedback(curve, choice)`."""
    for curve in curves:
        learner.tell(get_feedback(curve, learner.ask()))


STREAMS = {"steps": draw_threshold_curves, "linear": draw_auction_curves}
INTERFACES = {"`play`": run_play, "ask/tell": run_ask_tell}
QUADRATIC_BASELINES = (run_flat_forecaster, run_flat_linear_forecaster)
LEARNERS = {
    "`Forecaster`": LearnerBenchmark(
        lambda round_count: dp.Forecaster((0, 1)),
        get_full_feedback,
        {"steps": run_flat_forecaster, "linear": run_flat_linear_forecaster},
    ),
    f"`NetForecaster`, {NET_SIZE} points": LearnerBenchmark(
        lambda round_count: dp.NetForecaster((0, 1), NET_RADIUS),
        get_full_feedback,
        {"steps": run_numpy_net_forecaster, "linear": run_numpy_net_forecaster},
    ),
    f"`Exp3`, {NET_SIZE} points": LearnerBenchmark(
        lambda round_count: dp.Exp3((0, 1), NET_RADIUS, round_count),
        dp.Piecewise.__call__,
        {"steps": run_numpy_exp3, "linear": run_numpy_exp3},
    ),
    "`SemiBandit`": LearnerBenchmark(
        lambda round_count: dp.SemiBandit((0, 1)), dp.Piecewise.piece, {"steps": None}
    ),
    "`PrivateForecaster`": LearnerBenchmark(
        create_private_forecaster, get_full_feedback, {"steps": None, "linear": None}
    ),
}


def prepare_game(benchmark, stream_name, run_game, round_count, rng):
    """Return a `Workload` that runs a new learner of a `LearnerBenchmark` on a random stream.

    `stream_name` is a key of `STREAMS`, and `run_game` is `run_play` or `run_ask_tell`.
    """
    curves = STREAMS[stream_name](round_count, rng)

    def run_library():
        """Create a learner, and run it through all the curves."""
        return run_game(benchmark.create_learner(round_count), benchmark.get_feedback, curves)

    run_baseline = benchmark.baselines[stream_name]
    is_too_slow = (
        run_baseline in QUADRATIC_BASELINES and round_count > MAX_QUADRATIC_BASELINE_ROUNDS
    )
    if run_baseline is None or is_too_slow:
        return Workload(run_library)
    return Workload(run_library, partial(run_baseline, curves, BASELINE_RATE, rng))


def register_game_cases():
    """Register a case for each learner, each stream that it supports, and each interface."""
    for learner_name, benchmark in LEARNERS.items():
        for stream_name, run_baseline in benchmark.baselines.items():
            baseline_name = "" if run_baseline is None else "flat numpy arrays"
            for interface_name, run_game in INTERFACES.items():
                title = f"{learner_name}, {interface_name}, {stream_name}"
                register = register_case(title, *GAME_SIZES, baseline_name)
                register(partial(prepare_game, benchmark, stream_name, run_game))


register_game_cases()


@register_case("`Forecaster`, `play`, two parameters", *GAME_SIZES)
def prepare_separable_game(round_count, rng):
    """Return a `Workload` that plays sums of two threshold functions, one for each parameter."""
    utilities = dp.SeparableCurves([draw_threshold_curves(round_count, rng) for _ in range(2)])
    return Workload(lambda: dp.play(dp.Forecaster([(0, 1), (0, 1)]), utilities).expected_regret)


def prepare_regret_by_round(draw_curves, round_count, rng):
    """Return a `Workload` that computes the regret after each round of a finished game.

    `draw_curves(round_count, rng)` draws the game's utilities.
    """
    run = dp.play(dp.Forecaster((0, 1)), draw_curves(round_count, rng), progress=False)
    # A `Run` caches its regret, so each call constructs a new one.
    fields = (run.utilities, None, run.choices, run.rewards, run.expected_rewards)
    return Workload(lambda: dp.Run(*fields).regret_by_round)


for stream_name, draw_curves in STREAMS.items():
    register = register_case(f"`Run.regret_by_round`, {stream_name}", *GAME_SIZES)
    register(partial(prepare_regret_by_round, draw_curves))


@register_case("`save` and `load_learner`", *GAME_SIZES)
def prepare_save_and_load(round_count, rng):
    """Return a `Workload` that saves and reloads a `Forecaster` after `round_count` rounds."""
    learner = dp.Forecaster((0, 1))
    dp.play(learner, draw_threshold_curves(round_count, rng))
    path = Path(TEMPORARY_DIRECTORY.name) / "saved"

    def save_and_load():
        """Write the learner to a file, and return the learner that is read back."""
        learner.save(path)
        return dp.load_learner(path)

    return Workload(save_and_load)
