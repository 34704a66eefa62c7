"""The command's settings for each algorithm family, and how it reads that family's files."""

import hashlib
import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dispersion._typing import Interval
from dispersion.io.auctions import BidColumnNames, build_auctions, read_auctions, read_highest_bids
from dispersion.io.graph_files import read_independent_set, read_max_cut
from dispersion.io.knapsack import read_knapsack
from dispersion.problems.family import Family
from dispersion.problems.quadratic.program import MaxCut
from dispersion.problems.quadratic.rounding import OutwardRotation, Rounding, SLinear

# The problems that come from one input instance: that instance, or one graph's random roundings.
# It is the unit of cross-validation and of privacy.
type ProblemGroup = list[Family]


class FamilyConfig(NamedTuple):
    """The command's settings for one algorithm family."""

    help: str
    read_groups: Callable[[Namespace], list[ProblemGroup]]  # takes the parsed arguments
    parameter_name: str
    baseline_parameter: float  # gains are measured against the value here
    default_domain: Interval | None  # None means from 0 to the instances' largest upper bound
    upper_bound_description: str | None  # None if values are never normalised


def _read_knapsack_groups(options: Namespace) -> list[ProblemGroup]:
    """Return a group of one `Knapsack` for each instance in the command's `options.files`.

    Each group, a list of one instance, is a unit of cross-validation and of privacy.
    """
    groups: list[ProblemGroup] = []
    for path in options.files:
        instances = read_knapsack(
            path,
            columns=options.columns,
            header=options.header,
            capacity=options.capacity,
            footer=options.footer,
        )
        groups.extend([instance] for instance in instances)
    return groups


def _read_independent_set_groups(options: Namespace) -> list[ProblemGroup]:
    """Return a group of one `IndependentSet` for each of the command's `options.files`.

    Each group, a list of one instance, is a unit of cross-validation and of privacy.
    """
    groups: list[ProblemGroup] = []
    for path in options.files:
        instances = read_independent_set(
            path,
            format=options.format,
            complement=options.complement,
            header=options.header,
            columns=options.columns,
        )
        groups.extend([instance] for instance in instances)
    return groups


def _read_auction_groups(options: Namespace) -> list[ProblemGroup]:
    """Return a one-element list for each `Auction` in the command's `options.files`.

    With `options.epsilon`, an auction is kept even if `options.where` excludes all its bids, so
    that the number of auctions does not reveal which rows match.
    """
    required_values = dict(options.where)
    if options.epsilon is None:
        auctions = read_auctions(
            options.files,
            auction=options.auction,
            bidder=options.bidder,
            bid=options.bid,
            where=required_values,
            footer=options.footer,
        )
    else:
        column_names = BidColumnNames(options.auction, options.bidder, options.bid)
        bids_by_auction = read_highest_bids(
            options.files, column_names, required_values, footer=options.footer, is_private=True
        )
        auctions = build_auctions(bids_by_auction)
    return [[auction] for auction in auctions]


def _read_rounding_groups(rounding_class: type[Rounding], options: Namespace) -> list[ProblemGroup]:
    """Read the max-cut graphs in `options.files`, and return a list of roundings for each.

    A list has `options.draws` random instances of `rounding_class`, each of which rounds the
    graph's semidefinite relaxation to a cut.
    """
    problems: list[MaxCut] = []
    for path in options.files:
        problems += read_max_cut(
            path, format=options.format, header=options.header, columns=options.columns
        )
    return [
        _draw_roundings(rounding_class, problem, options.draws, options.seed)
        for problem in problems
    ]


def _draw_roundings(
    rounding_class: type[Rounding], problem: MaxCut, draw_count: int, seed: int
) -> ProblemGroup:
    """Return `draw_count` random roundings of the semidefinite relaxation of `problem`.

    They depend on `seed` and on the graph's content, but on no other graph and no file name.
    """
    graph_parts = problem.edges[:4]  # the vertex count, tails, heads and weights, without labels
    content = b"".join(np.asarray(part, "<f8").tobytes() for part in graph_parts)
    graph_seed = int.from_bytes(hashlib.sha256(content).digest())
    relaxation = problem.relax()
    return [
        rounding_class(relaxation, [seed, draw_index, graph_seed])
        for draw_index in range(draw_count)
    ]


_SEMIDEFINITE_BOUND_DESCRIPTION = "its certified semidefinite upper bound"
FAMILIES = {
    "knapsack": FamilyConfig(
        help="pack items by decreasing value / size**rho",
        read_groups=_read_knapsack_groups,
        parameter_name="rho",
        baseline_parameter=1.0,
        default_domain=(0.0, 3.0),
        upper_bound_description="its fractional (Dantzig) upper bound",
    ),
    "independent-set": FamilyConfig(
        help="select vertices by decreasing weight / (1 + degree)**rho",
        read_groups=_read_independent_set_groups,
        parameter_name="rho",
        baseline_parameter=1.0,
        default_domain=(0.0, 3.0),
        upper_bound_description="its clique-cover upper bound",
    ),
    "outward-rotation": FamilyConfig(
        help="round max-cut's relaxation, rotated by the angle gamma",
        read_groups=partial(_read_rounding_groups, OutwardRotation),
        parameter_name="gamma",
        baseline_parameter=0.0,
        default_domain=(0.0, math.pi / 2),
        upper_bound_description=_SEMIDEFINITE_BOUND_DESCRIPTION,
    ),
    "s-linear": FamilyConfig(
        help="round max-cut's relaxation with a ramp of half-width s",
        read_groups=partial(_read_rounding_groups, SLinear),
        parameter_name="s",
        baseline_parameter=0.0,
        default_domain=(0.0, 3.0),
        upper_bound_description=_SEMIDEFINITE_BOUND_DESCRIPTION,
    ),
    "auction": FamilyConfig(
        help="set a second-price auction's reserve",
        read_groups=_read_auction_groups,
        parameter_name="reserve",
        baseline_parameter=0.0,
        default_domain=None,
        upper_bound_description=None,
    ),
}
