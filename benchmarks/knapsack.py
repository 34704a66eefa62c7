"""Exact knapsack curves against a compiled greedy run, and exact tuning against Optuna."""

from functools import partial

import numba
import numpy as np

from benchmarks.baseline_tuners import compare_with_tpe
from benchmarks.tables import make_cost_row
from benchmarks.timing import measure_seconds
from dispersion import Knapsack, pisinger_knapsacks, tune

INSTANCE_CLASSES = ("uncorrelated", "weakly correlated", "strongly correlated", "subset sum")
INSTANCE_COUNT = 100


@numba.njit
def compute_greedy_total(values, sizes, capacities, rho):
    """Return the total value that packing by value / size ** `rho` gives over several knapsacks.

    `values` and `sizes` have shape (knapsacks, items), and `capacities` has shape (knapsacks,).
    """
    total_value = 0.0
    for row, remaining_capacity in enumerate(capacities):
        for item in np.argsort(-values[row] / sizes[row] ** rho):
            if sizes[row, item] <= remaining_capacity:
                remaining_capacity -= sizes[row, item]
                total_value += values[row, item]
    return total_value


def stack_knapsacks(problems):
    """Return the arrays `(values, sizes, capacities)`, with one row for each of `problems`."""
    values = np.array([problem.values for problem in problems])
    sizes = np.array([problem.sizes for problem in problems])
    capacities = np.array([problem.capacity for problem in problems])
    return values, sizes, capacities


def compare_with_optuna(instance_class, rng):
    """Return a `ComparisonRow` of exact tuning against Optuna, on knapsacks of a Pisinger class."""
    arrays = stack_knapsacks(pisinger_knapsacks(instance_class, INSTANCE_COUNT, 50, rng=rng))
    compute_total = partial(compute_greedy_total, *arrays)

    def tune_exactly():
        """Build every knapsack and its curve from the arrays, and return their `Tuning`."""
        return tune([problem.curve((0, 3)) for problem in map(Knapsack, *arrays, strict=True)])

    description = f"instances, curves and `tune`: {INSTANCE_COUNT} {instance_class}, n = 50"
    return compare_with_tpe(description, tune_exactly, compute_total, (0, 3), rng)


def compare_with_greedy_run(instance_class, item_count, rng):
    """Return a `ComparisonRow` of the time for a knapsack's whole curve against one greedy run."""
    problems = pisinger_knapsacks(instance_class, INSTANCE_COUNT, item_count, rng=rng)
    arrays = stack_knapsacks(problems)
    curve_seconds = measure_seconds(lambda: [problem.curve((0, 3)) for problem in problems])
    greedy_seconds = measure_seconds(lambda: compute_greedy_total(*arrays, 0.9))
    return make_cost_row(
        f"one curve, {instance_class}, n = {item_count:,}",
        curve_seconds / INSTANCE_COUNT,
        "one compiled greedy run",
        greedy_seconds / INSTANCE_COUNT,
    )


def generate_rows(rng):
    """Yield `ComparisonRow`s for knapsack tuning, and then for single curves."""
    for instance_class in INSTANCE_CLASSES:
        yield compare_with_optuna(instance_class, rng)
    for item_count in (100, 1000):
        for instance_class in INSTANCE_CLASSES[:3]:
            yield compare_with_greedy_run(instance_class, item_count, rng)
