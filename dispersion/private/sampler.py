"""Draws a grid step with probability proportional to exp(rate * score), without underflow.

This is rejection sampling. The grid is cut into cells, and each cell gets a *level*: an integer by
which rate * score is at least below its maximum there. A step is proposed by level in integer
arithmetic, and accepted with the exact remaining probability. So even the least likely step has its
true probability.
"""

import random
from bisect import bisect_right
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import accumulate

import numpy as np

from dispersion._kernels.evaluation import evaluate_curve
from dispersion._kernels.private_grid import MAX_LEVEL, build_proposal_cells
from dispersion._typing import Array, Seed

_MIN_EPSILON = 1e-9
_MAX_EPSILON = 1e9
_SEED_BYTES = 32
_WEIGHT_DIGITS = 60

# exp(-level) as integers, each to a relative error below 10**-40.
with localcontext(prec=_WEIGHT_DIGITS):
    _LEVEL_WEIGHTS = [
        int(Decimal(-level).exp().scaleb(_WEIGHT_DIGITS)) for level in range(MAX_LEVEL + 1)
    ]


def validate_epsilon(epsilon: float, maximum: float = _MAX_EPSILON) -> float:
    """Return the privacy parameter as a float, or raise `ValueError` if it is out of range."""
    if not _MIN_EPSILON <= epsilon <= maximum:
        raise ValueError(f"epsilon must be from {_MIN_EPSILON:g} to {maximum:g}, got {epsilon}")
    return float(epsilon)


def create_random_source(rng: Seed) -> random.Random:
    """Return the operating system's randomness if `rng` is None, and else a source seeded by it."""
    if rng is None:
        return random.SystemRandom()
    return random.Random(np.random.default_rng(rng).bytes(_SEED_BYTES))


class Sampler:
    """The distribution on integer steps that is proportional to exp(`rate` * score).

    `scores` is the table of the score as a curve of the step.
    """

    def __init__(self, scores: Array, rate: float) -> None:
        self.scores = scores
        self.rate = rate
        self.max_score, self._cell_starts, self._cell_levels = build_proposal_cells(scores, rate)
        self._cell_sizes = np.diff(self._cell_starts)
        step_counts = np.bincount(self._cell_levels, self._cell_sizes).astype(int).tolist()
        level_masses = map(int.__mul__, step_counts, _LEVEL_WEIGHTS, strict=False)
        self._cumulative_masses = list(accumulate(level_masses))
        # For each level that has been proposed: its cells, and their cumulative sizes.
        self._cells_by_level: dict[int, tuple[Array, Array]] = {}

    def draw(self, source: random.Random) -> float:
        """Return a grid index, drawn exactly in proportion to exp(rate * score) with `source`."""
        while True:
            masses = self._cumulative_masses
            level = bisect_right(masses, source.randrange(masses[-1]))
            step = self._draw_uniform_step(level, source)
            score = evaluate_curve(self.scores, np.array([step]))[0]
            deficit = Fraction(self.rate) * (Fraction(self.max_score) - Fraction(score))
            if sample_bernoulli_exp(deficit - level, source):
                return step

    def _draw_uniform_step(self, level: int, source: random.Random) -> float:
        """Return a grid index that is uniform among those in the cells of `level`, as a proposal.

        A cell is a range of indices. In it, rate * score is at least its level below the maximum.
        """
        if level not in self._cells_by_level:
            cells = np.flatnonzero(self._cell_levels == level)
            self._cells_by_level[level] = cells, np.cumsum(self._cell_sizes[cells])
        cells, cumulative_sizes = self._cells_by_level[level]
        offset = source.randrange(int(cumulative_sizes[-1]))
        index = np.searchsorted(cumulative_sizes, offset, side="right")
        return float(self._cell_starts[cells[index] + 1] - (cumulative_sizes[index] - offset))


def sample_bernoulli_exp(exponent: Fraction, source: random.Random) -> bool:
    """Return True with probability exactly exp(-`exponent`).

    The method is that of Canonne, Kamath and Steinke (2020), for each unit of the exponent.
    """
    while exponent > 0:
        part = min(exponent, Fraction(1))
        trial_count = 1
        while source.randrange(part.denominator * trial_count) < part.numerator:
            trial_count += 1
        if trial_count % 2 == 0:
            return False
        exponent -= part
    return True
