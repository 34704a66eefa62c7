"""What tuning gains on public benchmark files. Prints the table of docs/gains.md.

Usage: python -m benchmarks.gains DATA_DIRECTORY, whose layout is described on that page.
"""

import csv
import math
import re
import sys
from pathlib import Path

import numpy as np

import dispersion as dp
from benchmarks.tables import print_header, print_row

KNAPSACK_PATTERNS = (
    *(f"pisinger_csv/knapPI_{class_number}_*" for class_number in (1, 2, 3, 6)),
    "large_scale/*",
    "low-dimensional/*",
    "kplib/01*/**/*",
    "kplib/11*/**/*",
    "jooken/*/*",
)
INDEPENDENT_SET_PATTERNS = ("dimacs*/*", "uai_mwvc/*", "kidney_clique/*", "metis*/*")
MAX_CUT_PATTERNS = ("gset/*", "biqmac/g05*", "biqmac/w01*")
AUCTION_ITEMS = ("Cartier wristwatch", "Palm Pilot M515 PDA", "Xbox game console")
ROUNDINGS_PER_GRAPH = 100


def load_known_values(data_directory):
    """Return the best published objective value of each file, by path, from known_values.csv."""
    with (data_directory / "known_values.csv").open() as file:
        return {
            data_directory / row["file"]: float(row["value"])
            for row in csv.DictReader(file)
            if row["kind"] != "sdp_bound"
        }


def list_files(directory, pattern):
    """Return the sorted paths of the regular files in `directory` that match the glob `pattern`."""
    return sorted(path for path in directory.glob(pattern) if path.is_file())


def read_optima(path, known_values):
    """Return the published optimum of each instance in the file `path`, or NaN if it is unknown.

    Pisinger's CSV files state their optima. Other files are looked up in `known_values`.
    """
    if path.suffix == ".csv":
        return [float(text) for text in re.findall(r"^z (\d+)", path.read_text(), re.MULTILINE)]
    return [known_values.get(path, math.nan)]


def print_gain_row(name, problems, optima, domain, default, group_size=1):
    """Tune `problems` on `domain`, and print a row with the gain over the parameter `default`.

    Values and the published `optima` are divided by each problem's scale. Each `group_size`
    consecutive problems come from one instance, and stay in one cross-validation fold.
    """
    scales = [1.0 if isinstance(problem, dp.Auction) else problem.scale for problem in problems]
    curves = [
        problem.curve(domain) / scale for problem, scale in zip(problems, scales, strict=True)
    ]
    tuning = dp.tune(curves, groups=np.arange(len(curves)) // group_size)
    default_value = tuning.mean(default)
    mean_optimum = np.mean(np.divide(optima, scales))
    relative_gain, relative_error = np.divide(tuning.gain_over(default), default_value)
    print_row(
        name,
        str(len(problems)),
        f"{tuning.parameter:.4g}",
        f"{default_value:.5g}",
        f"{tuning.value:.5g}",
        "–" if math.isnan(mean_optimum) else f"{mean_optimum:.5g}",
        f"{relative_gain:+.2%} ± {relative_error:.2%}",
    )


def print_knapsack_rows(data_directory, known_values):
    """Print the gain over rho = 1 on each set of knapsack files. `known_values` is by path."""
    for pattern in KNAPSACK_PATTERNS:
        paths = list_files(data_directory / "knapsack", pattern)
        problems = [problem for path in paths for problem in dp.read_knapsack(path)]
        optima = [optimum for path in paths for optimum in read_optima(path, known_values)]
        print_gain_row(f"knapsack, `{pattern}`", problems, optima, (0, 3), default=1)


def print_independent_set_rows(data_directory, known_values):
    """Print the gain over rho = 1 on each set of weighted graphs. `known_values` is by path."""
    for pattern in INDEPENDENT_SET_PATTERNS:
        paths = list_files(data_directory / "mwis", pattern)
        is_clique_problem = "kidney" in pattern
        problems = [
            dp.read_independent_set(path, complement=is_clique_problem)[0] for path in paths
        ]
        optima = [read_optima(path, known_values)[0] for path in paths]
        print_gain_row(f"independent set, `{pattern}`", problems, optima, (0, 3), default=1)


def print_max_cut_rows(data_directory, known_values):
    """Print both rounding families' gain over hyperplane rounding. `known_values` is by path."""
    for pattern in MAX_CUT_PATTERNS:
        paths = list_files(data_directory / "maxcut", pattern)
        rng = np.random.default_rng(0)
        relaxations = [dp.read_max_cut(path)[0].relax() for path in paths]
        optima = np.repeat([known_values[path] for path in paths], ROUNDINGS_PER_GRAPH)
        for family, domain in ((dp.OutwardRotation, (0, math.pi / 2)), (dp.SLinear, (0, 3))):
            roundings = [
                family(relaxation, rng)
                for relaxation in relaxations
                for _ in range(ROUNDINGS_PER_GRAPH)
            ]
            name = f"{family.__name__}, `{pattern}`"
            print_gain_row(
                name, roundings, optima, domain, default=0, group_size=ROUNDINGS_PER_GRAPH
            )


def print_auction_rows(data_directory):
    """Print the gain of a tuned reserve price over none, for each item of the eBay data."""
    path = data_directory / "auctions/ebay/auction.csv"
    for item in AUCTION_ITEMS:
        auctions = dp.read_auctions(path, where={"item": item})
        print_gain_row(f"auction, {item}", auctions, [math.nan], (0, 6000), default=0)


def print_gain_table(data_directory):
    """Print the gain from tuning on every set of benchmark files in `data_directory`."""
    known_values = load_known_values(data_directory)
    print_header(
        "Set", "Curves", "Tuned", "At default", "At tuned", "Published", "Cross-validated gain"
    )
    print_knapsack_rows(data_directory, known_values)
    print_independent_set_rows(data_directory, known_values)
    print_max_cut_rows(data_directory, known_values)
    print_auction_rows(data_directory)


if __name__ == "__main__":
    print_gain_table(Path(sys.argv[1]))
