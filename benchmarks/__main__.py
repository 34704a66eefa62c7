"""Print the tables of docs/speed.md.

Usage: python -m benchmarks [NAME ...]. A name selects one of `COMPARISON_MODULES`, or `tuners`, or
every entry point whose title contains it. Without names, everything is timed.
"""

import importlib
import sys

import numpy as np

from benchmarks import tables, tuners

# Importing these modules registers their cases.
from benchmarks.entry_points import batches, case, families, files, learners  # noqa: F401

COMPARISON_MODULES = ("forecaster", "knapsack", "bandit", "graphs", "batch", "tracing", "solvers")


def main(names):
    """Run and print the benchmarks that `names` selects, or all of them if it is empty."""
    tables.print_header(*tables.COMPARISON_HEADINGS)
    for module_name in COMPARISON_MODULES:
        if not names or module_name in names:
            module = importlib.import_module(f"benchmarks.{module_name}")
            for row in module.generate_rows(np.random.default_rng()):
                tables.print_row(*row)

    if not names or "tuners" in names:
        print()
        tuners.print_tuner_table(np.random.default_rng())

    print()
    tables.print_header(*case.HEADINGS)
    keywords = [name for name in names if name not in COMPARISON_MODULES]
    for entry_point in case.CASES:
        if not names or any(keyword in entry_point.title for keyword in keywords):
            tables.print_row(*case.measure_case(entry_point))


if __name__ == "__main__":
    main(sys.argv[1:])
