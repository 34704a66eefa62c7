"""A traced run against a direct evaluation."""

from functools import partial

import numpy as np

from benchmarks.tables import make_cost_row
from benchmarks.timing import measure_seconds
from dispersion import pisinger_knapsacks, trace

DOMAIN = (0, 3)
# Each takes rho, and returns the sort key of an item `(value, size)`.
SORT_KEY_FACTORIES = {
    "powers": lambda rho: lambda item: item[0] / item[1] ** rho,
    "affine scores": lambda rho: lambda item: rho * item[0] + (1 - rho) * item[1],
    "ratios": lambda rho: lambda item: item[0] / (100 + rho * item[1]),
}


def pack_in_order(items, capacity):
    """Pack each `(value, size)` of `items` that still fits, and return the total value packed."""
    remaining_capacity = capacity
    total_value = 0
    for value, size in items:
        if size <= remaining_capacity:
            remaining_capacity -= size
            total_value += value
    return total_value


def pack_with_sorted(create_sort_key, items, capacity, rho):
    """Return the value of packing `(value, size)` items by descending `create_sort_key(rho)`."""
    return pack_in_order(sorted(items, key=create_sort_key(rho), reverse=True), capacity)


def pack_with_argsort(values, sizes, capacity, rho):
    """Return the value of packing items by descending value / size ** `rho`, sorted by numpy."""
    order = np.argsort(-values / sizes**rho)
    return pack_in_order(zip(values[order], sizes[order], strict=True), capacity)


def compare_traced_run(name, function, repeats=20):
    """Return a `ComparisonRow` of one traced run of `function(rho)` against a direct evaluation."""
    arguments = []

    def record_and_call(rho):
        """Record `rho`, which is a float unless it is traced, and return `function(rho)`."""
        arguments.append(rho)
        return function(rho)

    trace(record_and_call, DOMAIN)
    traced_run_count = sum(not isinstance(rho, float) for rho in arguments)
    grid = np.linspace(*DOMAIN, traced_run_count).tolist()
    trace_seconds = []
    direct_seconds = []
    for _ in range(repeats):  # interleaved, so that both see the same load on the machine
        trace_seconds.append(measure_seconds(lambda: trace(function, DOMAIN), repeats=1))
        direct_seconds.append(measure_seconds(lambda: list(map(function, grid)), repeats=3))
    return make_cost_row(
        f"a traced run with its checks, 50 items, {name}",
        min(trace_seconds) / traced_run_count,
        "a direct evaluation",
        min(direct_seconds) / traced_run_count,
    )


def generate_rows(rng):
    """Yield `ComparisonRow`s for the cost of tracing a greedy knapsack."""
    (problem,) = pisinger_knapsacks("uncorrelated", 1, rng=rng)
    items = list(zip(problem.values.tolist(), problem.sizes.tolist(), strict=True))
    for name, create_sort_key in SORT_KEY_FACTORIES.items():
        pack = partial(pack_with_sorted, create_sort_key, items, problem.capacity)
        yield compare_traced_run(name, pack)
    pack = partial(pack_with_argsort, problem.values, problem.sizes, problem.capacity)
    yield compare_traced_run("`np.argsort`", pack)
