"""Approximate curves of functions that cannot be traced, whose jumps are located by bisection."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dispersion._typing import Algorithm
from dispersion._validation import (
    validate_count,
    validate_interval,
    validate_positive,
    validate_result,
)
from dispersion.piecewise import Piecewise
from dispersion.piecewise.uncertain_intervals import UncertainInterval, UncertainIntervals

_MAX_RUN_LIMIT = 10**12  # the largest valid `max_runs`, far more than could finish


def approximate_curve(
    algorithm: Algorithm,
    domain: Sequence[float],
    resolution: float,
    *,
    grid: int = 200,
    max_runs: int = 100_000,
) -> Piecewise:
    """Return a step function that approximates a function which `trace` does not support.

    It evaluates the function at the ends of `grid` equal cells, and bisects wherever two adjacent
    values differ. A piece that lies between two evaluations with equal values is missed.

    Parameters
    ----------
    algorithm : callable
        A function of rho that returns a number.
    domain : (float, float)
        The interval `(low, high)` of rho.
    resolution : float
        The largest error in the position of a jump.
    grid : int, default=200
        The number of equal cells to start from.
    max_runs : int, default=100000
        The limit on evaluations. Exceeding it raises `ValueError`.

    Returns
    -------
    Piecewise
        A step function that is not `exact`.

    Examples
    --------
    >>> import dispersion as dp
    >>> import math
    >>> dp.approximate_curve(lambda rho: math.exp(rho) > 2, (0, 1), 1e-6).edges.round(5)
    array([0.     , 0.69315, 1.     ])
    """
    low, high = validate_interval(domain)
    resolution = validate_positive("resolution", resolution)
    max_runs = validate_count("max_runs", max_runs, _MAX_RUN_LIMIT)
    cell_count = validate_count("grid", grid, max_runs)
    points = np.unique(np.linspace(low, high, cell_count + 1)).tolist()
    # A stack of the samples (rho, value) to the right of `left`, with the nearest on top.
    pending_samples = [(rho, validate_result(algorithm(rho), rho)) for rho in points]
    pending_samples.reverse()
    run_count = len(pending_samples)
    left, first_value = pending_samples.pop()
    edges = [low]
    values = [first_value]
    jump_intervals = []
    while pending_samples:
        right, right_value = pending_samples[-1]
        if right_value != values[-1]:
            middle = (left + right) / 2
            if right - left > resolution and left < middle < right:
                run_count += 1
                if run_count > max_runs:
                    raise ValueError(
                        f"more than max_runs={max_runs:,} runs are needed. If the function is not "
                        "a step function, choose a coarser resolution"
                    )
                pending_samples.append((middle, validate_result(algorithm(middle), middle)))
                continue
            edges.append(right)
            values.append(right_value)
            jump_intervals.append(
                UncertainInterval(math.nextafter(left, high), math.nextafter(right, low))
            )
        left, _ = pending_samples.pop()
    return _create_sampled_curve([*edges, high], values, jump_intervals)


def _create_sampled_curve(
    edges: ArrayLike, values: ArrayLike, uncertain_intervals: list[UncertainInterval]
) -> Piecewise:
    """Return `Piecewise(edges, values)` with `uncertain_intervals`, marked as not exact."""
    intervals = UncertainIntervals.from_intervals(uncertain_intervals, is_sampled=True)
    return Piecewise.from_table(Piecewise(edges, values).table, intervals)


def ApproximateCurve(edges: ArrayLike, values: ArrayLike) -> Piecewise:  # noqa: N802
    """Return the approximate curve with `edges` and `values` from a pickle of release 0.4 or older.

    Those files name this function and this module, so neither can be renamed.
    """
    return _create_sampled_curve(edges, values, [])
