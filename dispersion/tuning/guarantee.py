"""Proved bounds on what a tuned parameter earns on new instances."""

import math
from typing import NamedTuple

import numpy as np

from dispersion import bounds
from dispersion._conventions import get_worst_and_best
from dispersion._typing import Array, Interval
from dispersion.piecewise import TunableBatch
from dispersion.tuning.instance_weights import InstanceWeights


class Guarantee(NamedTuple):
    """`value` is what the tuned parameter earns at least, or costs at most, on average.

    The other two bound how far the mean curve is from its expectation, at every parameter at once.
    """

    value: float
    from_dispersion: float
    from_rademacher: float


def compute_confidence_bound(
    batch: TunableBatch,
    sample: InstanceWeights,
    point: float | Array,
    sign: float,
    utility_range: Interval,
    failure_probability: float,
) -> float:
    """Return a one-sided confidence bound on the expected utility at the tuned `point`.

    It fails with at most `failure_probability`. `sample` has the instances' weights. It is the best
    `bounds.least_expectation` over the dyadic cells that hold the point, by a union bound over all
    cells. Each utility counts with its worst value in the cell. With `sign` -1 the utilities are
    costs, and the bound is an upper one.
    """
    low, high = utility_range
    worst, _ = get_worst_and_best(utility_range, sign)
    sample_size = 1 / sample.group_fractions.max()
    best_bound = 0.0
    cells = batch.iter_neighbourhood_bounds(point, sign)
    for level, (cell_count, lower_bounds) in enumerate(cells):
        mean = sample.compute_mean((lower_bounds - sign * worst) / (high - low))
        cell_probability = failure_probability / (cell_count * (level + 1) * (level + 2))
        best_bound = max(best_bound, bounds.least_expectation(sample_size, mean, cell_probability))
    return worst + sign * best_bound * (high - low)


def compute_deviation_bounds(
    batch: TunableBatch,
    sample: InstanceWeights,
    utility_range: Interval,
    failure_probability: float,
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return two bounds on the largest gap between the mean utility and its expectation.

    The first is from dispersion. The second is from the Rademacher complexity, as estimated with
    `draw_count` random sign vectors. Each fails with at most `failure_probability`. `sample` has
    the instances' weights and groups.
    """
    low, high = utility_range
    height = high - low
    size = sample.effective_size
    from_dispersion = _bound_complexity_by_dispersion(batch, sample, height)
    # Half of the failure probability is for the draws of signs, and half for the instances.
    sampling_error = height * math.sqrt(math.log(2 / failure_probability) / (2 * draw_count * size))
    estimate = _estimate_complexity(batch, sample, utility_range, draw_count, rng) + sampling_error
    complexities = np.array([from_dispersion, estimate if estimate < math.inf else from_dispersion])
    deviations = bounds.uniform_deviation(
        size, complexities, failure_probability / 2, height=height
    )
    first, second = np.array(deviations).tolist()
    return first, second


def _bound_complexity_by_dispersion(
    batch: TunableBatch, sample: InstanceWeights, height: float
) -> float:
    """Return the best bound on the Rademacher complexity over the batch's nets.

    `height` is the length of the utilities' range. If k utilities jump in one ball, they are
    assumed to be the k with the largest weights in `sample`.
    """
    size = sample.effective_size
    net_sizes, lipschitz_terms, k = batch.compute_covering_bounds()
    weight_fractions = sample.weights / sample.weights.sum()
    heaviest_fractions = np.append(0, np.cumsum(np.sort(weight_fractions)[::-1]))
    weighted_k = size * heaviest_fractions[k]
    slack = bounds.slack(size, lipschitz_terms, weighted_k, lipschitz=1.0, height=height)
    return float(np.min(bounds.rademacher_from_dispersion(size, net_sizes, slack, height=height)))


def _estimate_complexity(
    batch: TunableBatch,
    sample: InstanceWeights,
    utility_range: Interval,
    draw_count: int,
    rng: np.random.Generator,
) -> float:
    """Return the Rademacher complexity of the centred utilities, averaged over random signs.

    Each group gets one sign in each of the `draw_count` draws. The result is infinite if the batch
    does not know its suprema.
    """
    suprema = []
    for _ in range(draw_count):
        group_signs = rng.choice([-1.0, 1.0], len(sample.group_fractions))
        signed_weights = sample.weights * group_signs[sample.groups]
        centring_offset = -signed_weights.sum() * sum(utility_range) / 2
        suprema.append(batch.maximize_weighted_sum(signed_weights, centring_offset))
    return float(np.mean(suprema) / sample.weights.sum())
