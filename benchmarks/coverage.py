"""How often confidence intervals contain the true value. Prints the table of docs/errors.md.

Usage: python -m benchmarks.coverage [BATCHES]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import dispersion as dp
from benchmarks.batch import draw_step_curves
from benchmarks.tables import print_header, print_row

BATCH_SIZES = (20, 100, 500, 5000)
POPULATION_SIZE = 50_000
NORMAL_QUANTILE = 1.96  # for a two-sided 95% interval


class CurveDistribution(NamedTuple):
    """A distribution of utility curves whose mean is known exactly."""

    draw_batch: Callable[[int], dp.Curves]  # takes the batch size
    true_mean: dp.Piecewise
    baseline: float  # the parameter that gains are measured against


class IntervalChecks(NamedTuple):
    """How the 95% intervals of one tuning compare with the true value and gain."""

    value_is_covered: bool
    gain_is_covered: bool
    gain_is_overstated: bool  # its whole interval lies above the true gain


def check_intervals(value_estimate, true_value, gain_estimate, true_gain):
    """Return the `IntervalChecks` that compare two `Estimate`s with the numbers they estimate."""
    value_error = value_estimate.value - true_value
    gain_error = gain_estimate.value - true_gain
    gain_margin = NORMAL_QUANTILE * gain_estimate.standard_error
    return IntervalChecks(
        value_is_covered=abs(value_error) <= NORMAL_QUANTILE * value_estimate.standard_error,
        gain_is_covered=abs(gain_error) <= gain_margin,
        gain_is_overstated=gain_error > gain_margin,
    )


def create_empirical_distribution(population, baseline, rng):
    """Return the `CurveDistribution` that samples the list `population` with replacement."""

    def draw_batch(batch_size):
        """Return `batch_size` curves, drawn uniformly and independently from the population."""
        indices = rng.integers(len(population), size=batch_size)
        return dp.Curves([population[index] for index in indices])

    return CurveDistribution(draw_batch, dp.Curves(population).mean(), baseline)


def create_distributions(rng):
    """Return the `CurveDistribution`s that the table covers, keyed by their row's name."""
    distributions = {
        "nothing to gain": CurveDistribution(
            draw_batch=lambda batch_size: dp.Curves(draw_step_curves(batch_size, 10, rng)),
            true_mean=dp.Piecewise([0, 1], [0.5]),
            baseline=0.5,
        )
    }
    for kind in ("uncorrelated", "weakly correlated", "strongly correlated", "subset sum"):
        knapsacks = dp.pisinger_knapsacks(kind, POPULATION_SIZE, 20, rng=rng)
        curves = [knapsack.utility((0, 3)) for knapsack in knapsacks]
        distributions[f"knapsack, {kind}"] = create_empirical_distribution(curves, 1, rng)

    revenues = [auction.curve((0, 1)) for auction in dp.random_auctions(POPULATION_SIZE, rng=rng)]
    distributions["auction"] = create_empirical_distribution(revenues, 0, rng)

    centres = rng.normal(0.5, 0.15, POPULATION_SIZE)
    windows = list(dp.windows(centres - 0.3, centres + 0.3))
    distributions["success rate of 95%"] = create_empirical_distribution(windows, 0.4, rng)

    heavy_tailed_scales = {
        "lognormal": rng.lognormal(0, 1.5, POPULATION_SIZE),
        "Pareto": rng.pareto(1.5, POPULATION_SIZE),
    }
    for name, scales in heavy_tailed_scales.items():
        curves = [scale * revenue for scale, revenue in zip(scales, revenues, strict=True)]
        distributions[f"auction, {name} scale"] = create_empirical_distribution(curves, 0, rng)
    return distributions


def run_trial(distribution, batch_size):
    """Tune one batch from `distribution`, and return the three `IntervalChecks` and a ratio.

    The ratio is of the reported standard error to the naive one, or NaN if the naive one is 0.
    """
    tuning = dp.tune(distribution.draw_batch(batch_size))
    value_estimate = tuning.cross_validated()
    gain_estimate = tuning.gain_over(distribution.baseline)
    true_value = distribution.true_mean(tuning.parameter)
    true_gain = true_value - distribution.true_mean(distribution.baseline)
    checks = check_intervals(value_estimate, true_value, gain_estimate, true_gain)
    naive_error = tuning.held_out().std(ddof=1) / batch_size**0.5
    error_ratio = value_estimate.standard_error / naive_error if naive_error else np.nan
    return *checks, error_ratio


def print_coverage_table(batch_count, rng):
    """Print the mean results of `batch_count` trials for each distribution and batch size."""
    print_header(
        "Batches", "Instances", "Value covered", "Gain covered", "Gain overstated", "Widening"
    )
    for name, distribution in create_distributions(rng).items():
        for batch_size in BATCH_SIZES:
            trials = [run_trial(distribution, batch_size) for _ in range(batch_count)]
            *frequencies, error_ratio = np.nanmean(trials, axis=0)
            percentages = [f"{frequency:.1%}" for frequency in frequencies]
            print_row(name, f"{batch_size:,}", *percentages, f"{error_ratio:.2f}x")


if __name__ == "__main__":
    print_coverage_table(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, np.random.default_rng())
