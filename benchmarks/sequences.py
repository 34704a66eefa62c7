"""Learners on sequences that shift, or have rare rewards. Prints the tables of docs/learners.md.

Usage: python -m benchmarks.sequences [RUNS]
"""

import sys
from collections import deque
from functools import partial

import numpy as np
from PyXAB.algos.HCT import HCT
from PyXAB.algos.Zooming import Zooming

import dispersion as dp
from benchmarks.tables import print_header, print_row

EDGES = [0, 0.2, 0.4, 0.6, 0.8, 1]
PIECE_COUNT = len(EDGES) - 1
ROUNDS_AFTER_SHIFT = 1000
# By column: the rounds before the shift, and the reward probability of the best piece and the rest.
SHIFTS = {
    "Clean shift": (1000, 1, 0),
    "Noisy shift": (1000, 0.6, 0.4),
    "Late noisy shift": (10_000, 0.6, 0.4),
}


class SlidingWindowLearner:
    """A learner on [0, 1] that plays the best parameter of the last `window_length` rounds."""

    def __init__(self, window_length, rng):
        """Start with a zero curve. `rng` is unused, and matches the other learners' signature."""
        self.recent_curves = deque([dp.Piecewise([0, 1], [0])], maxlen=window_length)

    def ask(self):
        """Return the parameter that maximises the sum of the curves in the window."""
        return dp.tune(list(self.recent_curves)).parameter

    def tell(self, curve):
        """Add the round's utility `curve` to the window, and drop the oldest if it is full."""
        self.recent_curves.append(curve)


class RestartingForecaster:
    """A `Forecaster` on [0, 1] that is replaced by a new one every `period` rounds."""

    def __init__(self, period, rng):
        self.period = period
        self.forecaster = dp.Forecaster((0, 1), rng=rng)

    def ask(self):
        """Return the current forecaster's choice of parameter."""
        return self.forecaster.ask()

    def tell(self, curve):
        """Pass the round's utility `curve` to the forecaster, and restart at the period's end."""
        self.forecaster.tell(curve)
        if self.forecaster.rounds == self.period:
            self.forecaster = dp.Forecaster((0, 1), rng=self.forecaster.rng)


def draw_bernoulli_curves(round_count, best_piece, best_probability, other_probability, rng):
    """Return a list of step curves on [0, 1], whose five pieces are independently 0 or 1.

    The piece at index `best_piece` is 1 with `best_probability`, the rest with `other_probability`.
    """
    probabilities = np.full(PIECE_COUNT, other_probability, float)
    probabilities[best_piece] = best_probability
    rewards = rng.random((round_count, PIECE_COUNT)) < probabilities
    return [dp.Piecewise(EDGES, row) for row in rewards]


def measure_reward_after_shift(
    create_learner, shift_round, best_probability, other_probability, rng
):
    """Return a learner's reward after the best piece changes, as a fraction of the new best's.

    `create_learner(rng=rng)` plays Bernoulli curves whose best piece changes at `shift_round`.
    """
    before = draw_bernoulli_curves(shift_round, 1, best_probability, other_probability, rng)
    after = draw_bernoulli_curves(ROUNDS_AFTER_SHIFT, 3, best_probability, other_probability, rng)
    rewards = dp.play(create_learner(rng=rng), before + after, progress=False).rewards
    best_reward = dp.Curves(after)(0.7).sum()  # 0.7 is the midpoint of piece 3
    return rewards[shift_round:].sum() / best_reward


def measure_stationary_regret(create_learner, rng, round_count=10_000):
    """Return the regret of `create_learner(rng=rng)` on Bernoulli curves that never shift."""
    learner = create_learner(rng=rng)
    curves = draw_bernoulli_curves(round_count, 1, 0.55, 0.45, rng)
    return dp.play(learner, curves, progress=False).regret


def print_tracking_table(run_count, rng):
    """Print each learner's mean reward after a shift, and regret with none, in `run_count` runs."""
    learner_factories = {
        "`Forecaster`": partial(dp.Forecaster, (0, 1)),
        "`Forecaster`, tracking": partial(dp.Forecaster, (0, 1), tracking=True),
        "`SemiBandit`": partial(dp.SemiBandit, (0, 1)),
        "`SemiBandit`, tracking": partial(dp.SemiBandit, (0, 1), tracking=True),
        "the best of the last 50": partial(SlidingWindowLearner, 50),
        "the best of the last 500": partial(SlidingWindowLearner, 500),
        "a restart every 300": partial(RestartingForecaster, 300),
    }
    print_header("Learner", *SHIFTS, "Regret with no shift")
    for name, create_learner in learner_factories.items():
        cells = []
        for shift in SHIFTS.values():
            fractions = [
                measure_reward_after_shift(create_learner, *shift, rng) for _ in range(run_count)
            ]
            cells.append(f"{np.mean(fractions):.3f}")
        regrets = [measure_stationary_regret(create_learner, rng) for _ in range(run_count)]
        print_row(name, *cells, f"{np.mean(regrets):.0f}")


def draw_bandit_sequences(rng):
    """Return `Curves` on [0, 3] by name: four knapsack sequences, and one with rare rewards."""
    sequences = {}
    for kind in ("uncorrelated", "weakly correlated", "strongly correlated", "subset sum"):
        knapsacks = dp.pisinger_knapsacks(kind, 10_000, rng=rng)
        sequences[f"knapsack, {kind}"] = dp.Curves(problem.utility((0, 3)) for problem in knapsacks)
    rewards = rng.random(20_000) < 0.01
    sequences["rare rewards"] = dp.Curves(
        dp.Piecewise([0, 1.1, 1.7, 3], [0, reward, 0]) for reward in rewards
    )
    return sequences


def measure_mean_regret(create_learner, curves, run_count, rng):
    """Return the mean regret on `curves` of `run_count` learners from `create_learner(rng=rng)`."""
    return np.mean([dp.play(create_learner(rng=rng), curves).regret for _ in range(run_count)])


def compute_pyxab_regret(learner_class, curves):
    """Return the regret on `curves` of the PyXAB bandit algorithm `learner_class`, on [0, 3]."""
    learner = learner_class(domain=[[0, 3]])
    total_reward = 0.0
    for round_number, curve in enumerate(curves, 1):
        reward = curve(float(learner.pull(round_number)[0]))
        learner.receive_reward(round_number, reward)
        total_reward += reward
    return curves.total().maximum().value - total_reward


def print_bandit_table(run_count, rng):
    """Print the regret of uniform play, three variants of `Exp3`, PyXAB and `SemiBandit`.

    For the library's learners it is the mean of `run_count` runs.
    """
    print_header(
        "Sequence",
        "Uniform",
        "Theorem",
        "Adaptive",
        "Range 100x too wide",
        "PyXAB's best",
        "`SemiBandit`",
    )
    for name, curves in draw_bandit_sequences(rng).items():
        total = curves.total()
        uniform_regret = total.maximum().value - dp.StepDensity((0, 3), [1]).mean(total)
        learner_factories = [
            partial(dp.Exp3, (0, 3), horizon=len(curves)),
            partial(dp.Exp3, (0, 3)),
            partial(dp.Exp3, (0, 3), utility_range=(0, 100)),
            partial(dp.SemiBandit, (0, 3)),
        ]
        *exp3_regrets, semi_bandit_regret = [
            measure_mean_regret(create_learner, curves, run_count, rng)
            for create_learner in learner_factories
        ]
        pyxab_regret = min(compute_pyxab_regret(algorithm, curves) for algorithm in (Zooming, HCT))
        regrets = [uniform_regret, *exp3_regrets, pyxab_regret, semi_bandit_regret]
        print_row(name, *(f"{regret:.3g}" for regret in regrets))


def main(run_count):
    """Print the tracking table from `run_count` runs, and the bandit table from twice as many."""
    print_tracking_table(run_count, np.random.default_rng())
    print()
    print_bandit_table(2 * run_count, np.random.default_rng())
    print()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
