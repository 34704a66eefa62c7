"""`tune` on an interval, against a grid and Optuna. Prints a table of docs/speed.md."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import algorithms
from benchmarks.baseline_tuners import TRIAL_COUNT, maximize_until_timeout, suggest_rho
from benchmarks.tables import format_mean_and_error, print_header, print_row
from dispersion import tune

BATCH_COUNT = 8
TRAINING_SIZE = 10
TEST_SIZE = 100


class IntervalTask(NamedTuple):
    """A distribution of functions of one parameter, and how to tune that parameter."""

    draw_instance: Callable  # takes a generator, and returns a function of the parameter
    domain: tuple[float, float]
    minimise: bool


TASKS = {
    "weighted A*, 50 × 50": IntervalTask(
        algorithms.draw_grid_search_instance, (1, 8), minimise=True
    ),
    "linkage in numpy, 100 points": IntervalTask(
        algorithms.draw_clustering_instance, (0.001, 0.999), minimise=False
    ),
    "Clarke–Wright, 50 customers": IntervalTask(
        algorithms.draw_routing_instance, (0, 2), minimise=True
    ),
    "Needleman–Wunsch, 40 letters": IntervalTask(
        algorithms.draw_alignment_instance, (0, 3), minimise=False
    ),
    "the ATC rule, 50 jobs": IntervalTask(
        algorithms.draw_scheduling_instance, (0.2, 10), minimise=True
    ),
    "greedy set cover": IntervalTask(algorithms.draw_set_cover_instance, (0, 3), minimise=True),
}


def compare_tuners(task, rng):
    """Tune one random batch of an `IntervalTask`, and return `(time_ratio, relative_gain)`.

    The ratio is of `tune`'s CPU time to a 200-point grid's. The gain is in mean test value, over
    Optuna with as much time as `tune` took.
    """
    training_set = [task.draw_instance(rng) for _ in range(TRAINING_SIZE)]
    test_set = [task.draw_instance(rng) for _ in range(TEST_SIZE)]
    sign = -1 if task.minimise else 1

    def compute_score(functions, rho):
        """Return the mean of `functions` at `rho`, negated for costs so that higher is better."""
        return sign * np.mean([function(rho) for function in functions])

    start_time = time.process_time()
    tuning = tune(training_set, task.domain, minimise=task.minimise, progress=False)
    library_seconds = time.process_time() - start_time

    objective = partial(compute_score, training_set)
    start_time = time.process_time()
    max(np.linspace(*task.domain, TRIAL_COUNT).tolist(), key=objective)
    grid_seconds = time.process_time() - start_time

    suggest_argument = partial(suggest_rho, task.domain)
    optuna_rho = maximize_until_timeout(objective, suggest_argument, library_seconds)
    score_ratio = compute_score(test_set, tuning.parameter) / compute_score(test_set, optuna_rho)
    return library_seconds / grid_seconds, sign * (score_ratio - 1)


def print_tuner_table(rng):
    """Print, for each of `TASKS`, `tune`'s time relative to a grid and its gain over Optuna."""
    print_header("Algorithm", "Time over a bare grid's", "Better than Optuna")
    for name, task in TASKS.items():
        compare_tuners(task, rng)  # compile before timing
        results = [compare_tuners(task, rng) for _ in range(BATCH_COUNT)]
        time_ratios, gains = np.transpose(results)
        print_row(name, f"{time_ratios.mean():.2f}x", format_mean_and_error(gains, ".2%"))
