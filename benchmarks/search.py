"""The search in a box against other tuners, with random seeds. Prints docs/search.md's tables.

Usage: python -m benchmarks.search [contest] [awkward] [errors] [overhead]
"""

import math
import sys
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

import dispersion as dp
from benchmarks import baseline_tuners
from benchmarks.boxes import TASKS, Task
from benchmarks.coverage import check_intervals
from benchmarks.synthetic_tasks import NOISE_TASK_NAME, draw_synthetic_tasks
from benchmarks.tables import format_mean_and_error, print_header, print_row
from benchmarks.timing import measure_seconds


class Experiment(NamedTuple):
    """The sizes of one comparison of tuners."""

    instance_count: int
    budget: int  # the library's evaluations per instance
    batch_count: int


EXPERIMENTS = (
    Experiment(instance_count=30, budget=100, batch_count=24),
    Experiment(instance_count=300, budget=40, batch_count=12),
)
TEST_INSTANCE_COUNT = 2000
LATTICE_TEST_INSTANCE_COUNT = 200


def draw_instances(task, instance_count, rng):
    """Return a list of `instance_count` independent cost functions of `task`."""
    return [task.draw_instance(rng) for _ in range(instance_count)]


def tune_with_library(functions, task, budget):
    """Return the `Tuning` that minimises `functions` in `task`'s box, within `budget`."""
    with warnings.catch_warnings(action="ignore"):  # one task is meant to have failures
        return dp.tune(
            functions,
            task.box,
            budget=budget,
            minimise=True,
            progress=False,
            log=task.log,
            integer=task.integer,
        )


def compute_costs(task, functions, setting):
    """Return an array of each function's cost at `setting`, or `task.failure_cost` if it fails."""
    costs = [
        baseline_tuners.compute_cost(function, setting, task.failure_cost) for function in functions
    ]
    return np.array(costs, float)


def repeat_in_parallel(run_trial, repeat_count, *arguments):
    """Return an array with one row for each of `repeat_count` calls `run_trial(*arguments, rng)`.

    Each call has an independent, unseeded generator.
    """
    rngs = np.random.default_rng().spawn(repeat_count)
    return np.array(Parallel(n_jobs=-1)(delayed(run_trial)(*arguments, rng) for rng in rngs))


def format_cost_reduction(library_costs, baseline_costs, *, relative=True):
    """Return "mean ± standard error" of the paired differences `baseline_costs - library_costs`.

    With `relative`, both are percentages of the baseline's mean cost.
    """
    reductions = baseline_costs - library_costs
    if relative:
        return format_mean_and_error(reductions / baseline_costs.mean(), ".2%")
    return format_mean_and_error(reductions, ".3f")


def compare_with_baselines(task_name, instance_count, budget, rng):
    """Tune one random batch with the library and each baseline, and return their mean test costs.

    The library comes first. It and racing get `budget` evaluations, and the others 200.
    """
    task = TASKS[task_name]
    seed = int(rng.integers(2**31))
    training_set = draw_instances(task, instance_count, rng)
    test_set = draw_instances(task, TEST_INSTANCE_COUNT, rng)
    settings = [tune_with_library(training_set, task, budget).parameter]
    for tune_baseline in baseline_tuners.BASELINE_TUNERS.values():
        is_racing = tune_baseline is baseline_tuners.tune_with_fast_racing
        baseline_budget = budget if is_racing else baseline_tuners.TRIAL_COUNT
        settings.append(tune_baseline(training_set, task, baseline_budget, seed))
    return [compute_costs(task, test_set, setting).mean() for setting in settings]


def print_baseline_tables():
    """Print, per experiment, how much lower the library's test cost is than each baseline's."""
    for instance_count, budget, batch_count in EXPERIMENTS:
        print()
        title = f"{instance_count} instances, budget {budget}"
        print_header(title, *baseline_tuners.BASELINE_TUNERS)
        for name in TASKS:
            costs = repeat_in_parallel(
                compare_with_baselines, batch_count, name, instance_count, budget
            )
            library_costs, *costs_by_baseline = costs.T
            cells = [format_cost_reduction(library_costs, column) for column in costs_by_baseline]
            print_row(name, *cells)


def resolve_task(task_name, dimension, rng):
    """Return the task in `TASKS` with this name, or else draw the synthetic one in `dimension`."""
    if task_name in TASKS:
        return TASKS[task_name]
    return draw_synthetic_tasks(rng, dimension)[task_name]


def compare_with_lattice(task_name, dimension, instance_count, rng):
    """Tune one random batch, and return the mean test costs `[library, lattice]`.

    A batch of one instance is its own test set. `dimension` applies only to a synthetic task.
    """
    task = resolve_task(task_name, dimension, rng)
    training_set = draw_instances(task, instance_count, rng)
    if instance_count == 1:
        test_set = training_set
    else:
        test_set = draw_instances(task, LATTICE_TEST_INSTANCE_COUNT, rng)
    budget = baseline_tuners.TRIAL_COUNT
    settings = [
        tune_with_library(training_set, task, budget).parameter,
        baseline_tuners.tune_with_lattice(training_set, task, budget),
    ]
    return [compute_costs(task, test_set, setting).mean() for setting in settings]


def print_lattice_tables(single_instance_repeats=200, synthetic_repeats=60):
    """Print the library's lead over a lattice: on single instances, then on the synthetic tasks."""
    print()
    print_header("One instance", "Lead over a lattice")
    for name in TASKS:
        costs = repeat_in_parallel(compare_with_lattice, single_instance_repeats, name, None, 1)
        print_row(name, format_cost_reduction(*costs.T))

    cases = [(dimension, instance_count) for instance_count in (1, 30) for dimension in (2, 5)]
    print()
    print_header("Mean", *(f"d = {dimension}, n = {count}" for dimension, count in cases))
    for name in draw_synthetic_tasks(np.random.default_rng(), 2):
        cells = []
        for dimension, instance_count in cases:
            costs = repeat_in_parallel(
                compare_with_lattice, synthetic_repeats, name, dimension, instance_count
            )
            cells.append(format_cost_reduction(*costs.T, relative=False))
        print_row(name, *cells)


def run_coverage_trial(task_name, instance_count, budget, baseline_setting, rng):
    """Tune one random batch, and return an `IntervalChecks` of its estimates against a test set.

    The estimates are of the tuned cost, and of the gain over `baseline_setting`.
    """
    task = resolve_task(task_name, 2, rng)
    training_set = draw_instances(task, instance_count, rng)
    test_set = draw_instances(task, 15 * instance_count, rng)
    tuning = tune_with_library(training_set, task, budget)
    value_estimate = tuning.cross_validated()
    gain_estimate = tuning.gain_over(baseline_setting)
    tuned_costs = compute_costs(task, test_set, tuning.parameter)
    true_gain = (compute_costs(task, test_set, baseline_setting) - tuned_costs).mean()
    return check_intervals(value_estimate, tuned_costs.mean(), gain_estimate, true_gain)


def print_coverage_table(batch_count=100):
    """Print how often the 95% intervals contain the true value and gain, for each task."""
    print()
    print_header("Algorithm", "Value covered", "Gain covered", "Gain overstated")
    rng = np.random.default_rng()
    tasks = TASKS | {NOISE_TASK_NAME: draw_synthetic_tasks(rng, 2)[NOISE_TASK_NAME]}
    for name, task in tasks.items():
        if task.failure_cost < math.inf:  # its estimates are conditional on success
            continue
        # A setting tuned on ten times as many instances is hard to improve on.
        baseline_setting = tune_with_library(draw_instances(task, 300, rng), task, 40).parameter
        checks = repeat_in_parallel(
            run_coverage_trial, batch_count, name, 30, 100, baseline_setting
        )
        print_row(name, *(f"{frequency:.0%}" for frequency in checks.mean(axis=0)))


def print_overhead_table():
    """Print the time per evaluation of the library and of racing, on functions of trivial cost."""
    print()
    print_header("Instances", "Ours, a run", "TPE with racing, a run", "Ratio")
    task = Task(draw_instance=None, box=dict.fromkeys("abc", (0, 1)))
    rng = np.random.default_rng()
    for instance_count, budget, _ in EXPERIMENTS:
        functions = [
            lambda a, b, c, x=x, y=y: (a - x) ** 2 + (b - y) ** 2 + abs(c - x * y)
            for x, y in rng.random((instance_count, 2)).tolist()
        ]
        run_library = partial(tune_with_library, functions, task, budget)
        run_racing = partial(baseline_tuners.tune_with_racing, functions, task, budget, seed=0)
        run_library()  # import its modules before timing
        library_seconds = measure_seconds(run_library, repeats=1)
        racing_seconds = measure_seconds(run_racing, repeats=1)
        evaluation_count = instance_count * budget
        print_row(
            str(instance_count),
            f"{library_seconds / evaluation_count * 1e6:,.0f} µs",
            f"{racing_seconds / evaluation_count * 1e6:,.0f} µs",
            f"1/{racing_seconds / library_seconds:.0f}",
        )


COMMANDS = {
    "contest": print_baseline_tables,
    "awkward": print_lattice_tables,
    "errors": print_coverage_table,
    "overhead": print_overhead_table,
}

if __name__ == "__main__":
    for command_name in sys.argv[1:] or COMMANDS:
        COMMANDS[command_name]()
