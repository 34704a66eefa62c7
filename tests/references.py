"""Reference implementations of what the library does fast, and random inputs for both."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cmp_to_key

import numpy as np
from scipy.special import logsumexp

from dispersion import Piecewise, textbook


def draw_curve(rng, degree=0, domain=(0.0, 1.0), max_pieces=6, grid=None):
    """Return a random curve of at most `max_pieces` pieces. On a `grid`, curves share edges."""
    count = rng.integers(max_pieces)
    fractions = rng.random(count) if grid is None else rng.integers(1, grid, count) / grid
    edges = np.unique([*domain, *(domain[0] + (domain[1] - domain[0]) * fractions)])
    return Piecewise(edges, rng.normal(size=(len(edges) - 1, degree + 1)))


def get_edges_and_neighbours(curve):
    """Return the first, middle and last float of every piece."""
    edges = curve.edges
    centres = (edges[:-1] + edges[1:]) / 2
    lasts = np.nextafter(edges[1:], edges[0])
    return np.concatenate([edges, centres, lasts])


def compute_greedy_value(values, sizes, capacity, rho):
    """Return the greedy value in 60 digits, at the point halfway from rho to the next float.

    That is the order just right of rho, with each swap at its nearest float.
    """
    items = [
        (Decimal(repr(float(v))), Decimal(repr(float(s))))
        for v, s in zip(values, sizes, strict=True)
    ]
    with localcontext(prec=60):
        rho = (Decimal(float(rho)) + Decimal(math.nextafter(rho, math.inf))) / 2
        scored = [(v.ln() - rho * s.ln(), v, s) for v, s in items if v and s]

        def compare_items(a, b):
            return int((b[0] - a[0]).compare(0)) or int((a[2] - b[2]).compare(0))

        remaining_capacity = Fraction(repr(float(capacity)))
        total = sum(Fraction(v) for v, s in items if not s)
        for _, value, size in sorted(scored, key=cmp_to_key(compare_items)):
            if size <= remaining_capacity:
                remaining_capacity = remaining_capacity - Fraction(size)
                total = total + Fraction(value)
    return float(total)


def compute_forecast(curves, rate, seed=0):
    """Return the textbook forecaster's choices, expected rewards and gap, at the library's rate.

    Slopes become fine steps. These refine every edge, so for step functions this is exact.
    """
    cells = 1 if all(curve.degree == 0 for curve in curves) else 20_000
    grid = np.linspace(*curves[0].domain, cells + 1)
    edges = np.unique(np.concatenate([grid, *(curve.edges for curve in curves)]))
    centres = (edges[:-1] + edges[1:]) / 2
    widths = np.diff(edges)
    learner = textbook.PlainForecaster(curves[0].domain, rate or 1.0, seed)
    choices = []
    expected = []
    first_range = gap = counted = 0.0
    for curve in curves:
        utility = curve(centres)
        total = learner.total(centres)
        spread = np.ptp(utility)
        if spread and not first_range:
            deviation = np.average(
                abs(utility - np.average(utility, weights=widths)), weights=widths
            )
            first_range = spread * min(1, 16 * deviation / spread) ** 3
        if rate is None and first_range:
            learner.rate = 2.0 ** math.floor(math.log2(8 / (first_range + counted)))
        choices.append(learner.ask())
        steps = Piecewise(edges, utility)
        expected.append(learner.distribution().mean(steps))
        learner.tell(steps)
        old, new = (
            logsumexp(learner.rate * (total - total.max() + rise), b=widths)
            for rise in (0, utility - expected[-1])
        )
        step = (new - old) / learner.rate if spread else 0.0
        gap = gap + step
        counted = counted + step if counted else min(step, first_range)
    return np.array(choices), np.array(expected), gap


def draw_planes(rng, count, dimension, is_integer):
    """Return rows (height, slopes...) of planes, many of which are the highest somewhere.

    With `is_integer`, many meet in one point.
    """
    shape = (count, dimension)
    slopes = rng.integers(-6, 7, shape) if is_integer else rng.normal(0, 3, shape)
    slopes = np.unique(slopes, axis=0)
    heights = -(slopes**2).sum(axis=1) / 4
    return np.column_stack([heights.round() if is_integer else heights, slopes])
