"""Tracking an optimum that moves, by a floor under the weights.

After t rounds each weight is raised to at least 1/t of the mean weight: the fixed share of Herbster
and Warmuth, applied as a floor. Everything below the floor becomes constant, so pieces are merged
too. Applying the floor rebuilds the tree, so it is deferred until enough pieces have been added to
amortise that, but by at most √t rounds, because the regret bound grows with the delay.
"""

import math
from dataclasses import dataclass

import numpy as np

from dispersion._kernels import table as tables
from dispersion._typing import Array

# All three are empirical. After t rounds, the floor is deferred by 1 + t // _WAIT_DIVISOR rounds,
# up to _USUAL_WAIT, and for longer if the tree is large.
_WAIT_DIVISOR = 64
_USUAL_WAIT = 64
_REBUILT_PIECES_PER_ROW = 12  # each table row of feedback pays for rebuilding this many pieces


@dataclass
class FloorSchedule:
    """The floor is due when `rounds_left` and `rows_left` are both 0, or at the deadline."""

    round_count: int = 0
    rounds_left: int = 1
    rows_left: int = 0  # table rows of the curves that are learned
    rounds_since_floor: int = 0
    longest_wait: int = 0  # the maximum of `rounds_since_floor` so far

    def _count_rounds_to_deadline(self) -> int:
        """Return the rounds left until √t have passed since the floor was applied in round t.

        That is the longest that raising the smallest weights to the floor may be deferred.
        """
        last_floor_round = self.round_count - self.rounds_since_floor
        return math.isqrt(last_floor_round) - self.rounds_since_floor

    def count_rounds_until_due(self, start_rows: Array) -> int:
        """Return how many of the next curves to learn before the floor is due: from 1 to all.

        The floor is the minimum to which weights are raised. `start_rows`, of shape (curves + 1,),
        has each curve's first table row, and then the end.
        """
        rounds_for_rows = int(np.searchsorted(start_rows, start_rows[0] + self.rows_left))
        wait = min(max(self.rounds_left, rounds_for_rows), self._count_rounds_to_deadline())
        return min(max(wait, 1), len(start_rows) - 1)

    def record_rounds(self, round_count: int, row_count: int) -> None:
        """Count `round_count` more learned rounds, whose curves had `row_count` table rows."""
        self.round_count += round_count
        self.rounds_since_floor += round_count
        self.rounds_left = max(self.rounds_left - round_count, 0)
        self.rows_left = max(self.rows_left - row_count, 0)
        self.longest_wait = max(self.longest_wait, self.rounds_since_floor)

    def is_due(self) -> bool:
        """Return whether the smallest weights must be raised to the floor now.

        They must once enough rounds and rows have passed to amortise the rebuild, or at the
        deadline.
        """
        is_amortised = self.rounds_left == 0 and self.rows_left == 0
        return is_amortised or self._count_rounds_to_deadline() <= 0

    def restart_countdown(self, piece_count: int) -> None:
        """Set how many rounds and table rows must pass before weights are next raised to the floor.

        `piece_count` is the size of the tree that was just rebuilt, whose cost those rows amortise.
        """
        self.rounds_left = min(1 + self.round_count // _WAIT_DIVISOR, _USUAL_WAIT)
        self.rows_left = piece_count // _REBUILT_PIECES_PER_ROW


def clip_below(curve: Array, floor: float) -> Array:
    """Return the table of the pointwise maximum of the table `curve` and the constant `floor`."""
    edges = tables.get_edges(curve)
    coefficients = tables.get_coefficients(curve)
    if tables.get_degree(curve) == 0:
        return tables.merge_equal_pieces(tables.pack(edges, np.maximum(coefficients, floor)))

    # Solve a*x**2 + b*x + c = 0 on each piece, by the formula that avoids cancellation.
    a = coefficients[:, 2]
    b = coefficients[:, 1]
    c = coefficients[:, 0] - floor
    with np.errstate(all="ignore"):  # a missing root is NaN or infinite, and lies in no piece
        q = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
        roots = np.array([c / q, q / a])
    is_inside = (edges[:-1] < roots) & (roots < edges[1:])
    new_edges = np.union1d(edges, roots[is_inside])
    coefficients = coefficients[np.searchsorted(edges, new_edges[:-1], side="right") - 1]
    midpoints = (new_edges[:-1] + new_edges[1:]) / 2
    midpoint_values = np.polynomial.polynomial.polyval(midpoints, coefficients.T, tensor=False)
    coefficients[midpoint_values < floor] = (floor, 0.0, 0.0)
    return tables.merge_equal_pieces(tables.pack(new_edges, coefficients))
