"""The file readers, and the `dispersion` command."""

import tempfile
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse

import dispersion as dp
from benchmarks.entry_points.case import SubprocessMemory, Workload, register_case
from benchmarks.timing import measure_process_megabytes

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
PISINGER_SEPARATOR = "-----"
PISINGER_HEADER_LINE_COUNT = 5
COMMAND_SCRIPT = "from dispersion.cli import run_command\nassert run_command() == 0"


def write_input_file(lines):
    """Write `lines` to the temporary input file, replacing its contents, and return its path."""
    path = Path(TEMPORARY_DIRECTORY.name) / "input"
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_pisinger_file(instance_count, rng):
    """Write random knapsacks of 50 items in Pisinger's CSV format, and return the file's path."""
    lines = []
    for problem in dp.pisinger_knapsacks("weakly correlated", instance_count, rng=rng):
        lines += ["name", "n 50", f"c {problem.capacity:.0f}", "z 0", "time 0"]
        for number, (value, size) in enumerate(zip(problem.values, problem.sizes, strict=True), 1):
            lines.append(f"{number},{value:.0f},{size:.0f},0")
        lines += [PISINGER_SEPARATOR, ""]
    return write_input_file(lines)


def draw_graph(vertex_count, rng):
    """Return a random sparse adjacency matrix. Its mean degree is 10, as in most benchmarks."""
    edge_probability = min(10 / vertex_count, 0.5)
    return dp.random_independent_sets(1, vertex_count, edge_probability, rng)[0].graph


def list_edges(adjacency):
    """Return each edge of a sparse symmetric `adjacency` matrix once, as a 1-based vertex pair."""
    return (np.transpose(sparse.triu(adjacency).nonzero()) + 1).tolist()


def write_dimacs_file(vertex_count, rng):
    """Write a random graph with vertex weights in DIMACS format, and return the file's path."""
    edge_lines = [f"e {tail} {head}" for tail, head in list_edges(draw_graph(vertex_count, rng))]
    weights = rng.integers(1, 200, vertex_count)
    weight_lines = [f"n {vertex} {weight}" for vertex, weight in enumerate(weights, 1)]
    header = f"p edge {vertex_count} {len(edge_lines)}"
    return write_input_file([header, *edge_lines, *weight_lines])


def write_metis_file(vertex_count, rng):
    """Write a random unweighted graph in METIS format, and return the file's path."""
    adjacency = draw_graph(vertex_count, rng)
    neighbour_lists = np.split(adjacency.indices + 1, adjacency.indptr[1:-1])
    lines = [" ".join(map(str, neighbours)) for neighbours in neighbour_lists]
    return write_input_file([f"{vertex_count} {adjacency.nnz // 2}", *lines])


def write_gset_file(vertex_count, rng):
    """Write a random graph with unit edge weights in Gset format, and return the file's path."""
    edge_lines = [f"{tail} {head} 1" for tail, head in list_edges(draw_graph(vertex_count, rng))]
    return write_input_file([f"{vertex_count} {len(edge_lines)}", *edge_lines])


def write_bid_file(bid_count, rng):
    """Write a CSV file of random bids, about 15 per auction, and return its path."""
    auction_ids = rng.integers(bid_count // 15, size=bid_count)
    bidder_ids = rng.integers(5000, size=bid_count)
    amounts = rng.integers(30_000, size=bid_count) / 100
    lines = [
        f"{auction_id},user{bidder_id},{amount}"
        for auction_id, bidder_id, amount in zip(auction_ids, bidder_ids, amounts, strict=True)
    ]
    return write_input_file(["auction,bidder,bid", *lines])


def parse_pisinger_unchecked(path):
    """Construct and discard each `Knapsack` in a Pisinger CSV file, without checking the format."""
    for block in path.read_text().split(PISINGER_SEPARATOR)[:-1]:
        lines = block.strip().split("\n")
        capacity = float(lines[2].removeprefix("c "))
        item_rows = [line.split(",") for line in lines[PISINGER_HEADER_LINE_COUNT:]]
        _, values, sizes, _ = np.array(item_rows, float).T
        dp.Knapsack(values, sizes, capacity)


def parse_dimacs_with_networkx(path):
    """Return the networkx graph of the edges in a DIMACS file, without vertex weights."""
    lines = path.read_text().split("\n")
    return nx.parse_edgelist((line[2:] for line in lines if line[:1] == "e"), nodetype=int)


def parse_metis_with_networkx(path):
    """Return the networkx graph in an unweighted METIS file."""
    lines = path.read_text().split("\n")[1:]
    adjacency_lines = (f"{vertex} {line}" for vertex, line in enumerate(lines, 1))
    return nx.parse_adjlist(adjacency_lines, nodetype=int)


def parse_gset_with_networkx(path):
    """Return the networkx graph, with edge weights, in a Gset file."""
    lines = path.read_text().split("\n")[1:]
    return nx.parse_edgelist(lines, nodetype=int, data=[("weight", float)])


def parse_bids_with_pandas(path):
    """Return a list of the `Auction`s in a CSV file of bids, with each bidder's highest bid."""
    highest_bids = pd.read_csv(path).groupby(["auction", "bidder"])["bid"].max()
    auction_starts = np.flatnonzero(np.diff(highest_bids.index.codes[0])) + 1
    return list(map(dp.Auction, np.split(highest_bids.to_numpy(), auction_starts)))


@register_case("`read_knapsack`, Pisinger's CSV", "instances", 1, 100, "a Python loop, no checks")
def prepare_pisinger_reader(instance_count, rng):
    """Return a `Workload` that reads a Pisinger CSV file, against a parser without validation."""
    path = write_pisinger_file(instance_count, rng)
    return Workload(partial(dp.read_knapsack, path), partial(parse_pisinger_unchecked, path))


@register_case("`read_knapsack`, plain", "items", 100, 10_000, "`np.loadtxt`, no checks")
def prepare_item_list_reader(item_count, rng):
    """Return a `Workload` that reads a knapsack with one item a line, against `np.loadtxt`."""
    capacity = 100 * item_count
    item_lines = [f"{value} {size}" for value, size in rng.integers(1, 999, (item_count, 2))]
    path = write_input_file([f"{item_count} {capacity}", *item_lines])
    return Workload(
        partial(dp.read_knapsack, path), lambda: dp.Knapsack(*np.loadtxt(path)[1:].T, capacity)
    )


@register_case(
    "`read_independent_set`, DIMACS", "vertices", 50, 10_000, "networkx's edge-list parser"
)
def prepare_dimacs_reader(vertex_count, rng):
    """Return a `Workload` that reads a random DIMACS graph, with networkx as the baseline."""
    path = write_dimacs_file(vertex_count, rng)
    return Workload(
        partial(dp.read_independent_set, path), partial(parse_dimacs_with_networkx, path)
    )


@register_case(
    "`read_independent_set`, METIS", "vertices", 50, 10_000, "networkx's adjacency parser"
)
def prepare_metis_reader(vertex_count, rng):
    """Return a `Workload` that reads a random METIS graph, with networkx as the baseline."""
    path = write_metis_file(vertex_count, rng)
    return Workload(
        partial(dp.read_independent_set, path), partial(parse_metis_with_networkx, path)
    )


@register_case("`read_max_cut`", "vertices", 50, 2000, "networkx's edge-list parser")
def prepare_gset_reader(vertex_count, rng):
    """Return a `Workload` that reads a random Gset graph, with networkx as the baseline."""
    path = write_gset_file(vertex_count, rng)
    return Workload(partial(dp.read_max_cut, path), partial(parse_gset_with_networkx, path))


@register_case("`read_auctions`", "bids", 100, 10_000, "pandas, no checks")
def prepare_bid_reader(bid_count, rng):
    """Return a `Workload` that reads a CSV file of random bids, with pandas as the baseline."""
    path = write_bid_file(bid_count, rng)
    return Workload(partial(dp.read_auctions, path), partial(parse_bids_with_pandas, path))


def prepare_command(family, write_file, options, size, rng):
    """Return a `Workload` that runs `dispersion tune FAMILY FILE OPTIONS` in a new process.

    `write_file(size, rng)` writes the input file and returns its path.
    """
    arguments = ["tune", family, write_file(size, rng), *options]
    return Workload(lambda: SubprocessMemory(measure_process_megabytes(COMMAND_SCRIPT, *arguments)))


for family, write_file, options, size_unit, small_size, typical_size in [
    ("knapsack", write_pisinger_file, [], "instances", 1, 100),
    ("knapsack", write_pisinger_file, ["--epsilon", "1"], "instances", 1, 100),
    ("independent-set", write_dimacs_file, [], "vertices", 20, 200),
    ("outward-rotation", write_gset_file, [], "vertices", 50, 800),
    ("s-linear", write_gset_file, [], "vertices", 50, 800),
    ("auction", write_bid_file, [], "bids", 100, 10_000),
]:
    command_line = " ".join(["dispersion tune", family, *options])
    register = register_case(f"`{command_line}`", size_unit, small_size, typical_size)
    register(partial(prepare_command, family, write_file, options))
