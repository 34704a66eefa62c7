"""Cross-validation, with error bars that allow for the tuning. docs/errors.md has the method."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispersion._typing import Array, Seed
from dispersion._validation import validate_count
from dispersion.piecewise import TunableBatch
from dispersion.tuning.evaluation_matrix import SearchMatrix
from dispersion.tuning.instance_weights import InstanceWeights

_MAX_FOLDS = 10**9
# These four were fitted by simulation, for a coverage of 95%.
_SPLIT_COUNT = 4  # random splits into halves, over which the instability is averaged
_INSTABILITY_VARIANCE_FACTOR = 4  # the folds' errors are correlated, so instability counts more
_SMALL_SAMPLE_CORRECTION = 10  # below this many groups, times 1 + skewness², a variance is noisy
_MAX_INFLATION = 1.99  # of the standard error for independent draws
_MIN_FITTED_SIZE = (
    20  # groups in that simulation; with fewer, the error grows as Student's interval
)
_SIZE_TOLERANCE = 1e-6  # an effective size of 20 may be computed as slightly less
# Values count as constant if they differ by this fraction of both their size and the range seen.
_CONSTANT_VALUE_TOLERANCE = 1e-3
_ROUNDING_TOLERANCE = 1e-12
_UPPER_QUANTILE = 0.975
_NORMAL_QUANTILE = 1.96
_RULE_OF_THREE = 3  # what none of n instances did, up to 3 in n new ones may do
_MIN_DEGREES_OF_FREEDOM = 0.1  # if one group has nearly all the weight


class Estimate(NamedTuple):
    """A mean over instances. The truth is within 1.96 standard errors of it 19 times in 20."""

    value: float
    standard_error: float


class CrossValidation:
    """Each instance's `held_out` utility, at the parameter tuned on the other folds.

    After a search the two folds are the search's own, whatever `folds` and `rng` say.
    """

    def __init__(
        self, batch: TunableBatch, sample: InstanceWeights, sign: float, folds: int, rng: Seed
    ) -> None:
        self._batch = batch
        self._sample = sample
        self._sign = sign
        self._rng = np.random.default_rng(rng)
        group_count = int(np.count_nonzero(sample.group_fractions))
        folds = min(group_count, validate_count("folds", folds, _MAX_FOLDS))
        if folds < 2:
            raise ValueError("cross-validation needs at least 2 folds, and 2 instances or groups")
        if isinstance(batch, SearchMatrix):
            self.held_out = batch.get_held_out_values()
        else:
            fold_of_instance = sample.assign_folds(folds, self._rng)
            points = [self._tune_on(fold_of_instance != fold) for fold in range(folds)]
            self.held_out = batch.evaluate_with_solver(np.array(points)[fold_of_instance])

    def _tune_on(self, is_included: Array) -> float | Array:
        """Return the best point for the instances where the mask `is_included` is true."""
        point: float | Array = self._batch.best(self._sign, self._sample.weights * is_included)[0]
        return point

    @cached_property
    def _instability(self) -> float:
        """The part of a standard error that changes when independent data do the tuning."""
        sample = self._sample
        errors = []
        for _ in range(_SPLIT_COUNT):
            is_first_half = sample.assign_folds(2, self._rng) == 0
            first_values = self._batch(self._tune_on(is_first_half))
            second_values = self._batch(self._tune_on(~is_first_half))
            error, _ = _compute_error_and_skewness(first_values - second_values, sample)
            errors.append(error)
        return math.hypot(*errors) / math.sqrt(2 * _SPLIT_COUNT)

    def estimate_mean(self, values: Array) -> Estimate:
        """Return the mean of `values`, with a standard error that allows for the tuning.

        `values` is `held_out`, or its differences from a baseline. Instances whose held-out
        evaluation failed are left out.
        """
        succeeded = np.flatnonzero(~np.isnan(self.held_out))
        sample = self._select_instances(succeeded)
        values = values[succeeded]
        mean = sample.compute_mean(values)
        scale = self._get_scale_if_constant(values, sample)
        if scale is not None:
            return Estimate(mean, _RULE_OF_THREE / _NORMAL_QUANTILE * scale / sample.effective_size)
        naive_error, skewness = _compute_error_and_skewness(values, sample)
        variance_factor = 1 + _SMALL_SAMPLE_CORRECTION * (1 + skewness**2) / sample.effective_size
        error = math.sqrt(variance_factor) * naive_error
        if isinstance(self._batch, SearchMatrix):
            # A search on half the instances tends to be too pessimistic, and the tuned value too
            # optimistic, so the truth lies between them.
            tuned_values = self._batch(self._batch.best()[0])
            gap = sample.compute_mean((tuned_values - self.held_out)[succeeded])
            error = math.hypot(error, gap / 2)
        else:
            error = math.hypot(error, math.sqrt(_INSTABILITY_VARIANCE_FACTOR) * self._instability)
            error = min(error, _MAX_INFLATION * naive_error)
        return Estimate(mean, error * _compute_student_factor(sample.effective_size))

    def _select_instances(self, indices: Array) -> InstanceWeights:
        """Return the weights and groups of the instances at `indices`.

        Raise `ValueError` if they span fewer than two groups of positive weight.
        """
        sample = self._sample
        if len(indices) == sample.count:
            return sample
        if len(np.unique(sample.groups[indices][sample.weights[indices] > 0])) < 2:
            raise ValueError("fewer than 2 instances or groups succeeded when held out")
        return sample.select(indices.tolist())

    def _get_scale_if_constant(self, values: Array, sample: InstanceWeights) -> float | None:
        """Return by how much a new value could differ, if all `values` are equal; else None."""
        spread = np.ptp(values[sample.weights > 0])
        magnitude = float(abs(values).max())
        if spread > _CONSTANT_VALUE_TOLERANCE * magnitude:
            return None
        utility_spread = np.ptp(self._batch.compute_extremes())
        if spread > _CONSTANT_VALUE_TOLERANCE * utility_spread + _ROUNDING_TOLERANCE * magnitude:
            return None
        return float(max(utility_spread, magnitude) or 1)


def _compute_student_factor(effective_size: float) -> float:
    """Return how much wider Student's interval is for this many groups than for 20, or else 1."""
    if effective_size >= _MIN_FITTED_SIZE - _SIZE_TOLERANCE:
        return 1.0
    from scipy.special import stdtrit

    degrees_of_freedom = [max(effective_size - 1, _MIN_DEGREES_OF_FREEDOM), _MIN_FITTED_SIZE - 1]
    quantile, fitted_quantile = stdtrit(degrees_of_freedom, _UPPER_QUANTILE)
    return float(quantile / fitted_quantile)


def _compute_error_and_skewness(values: Array, sample: InstanceWeights) -> tuple[float, float]:
    """Return the standard error of the mean of `values` for independent groups, and skewness."""
    residuals = sample.compute_residuals(values)
    size = sample.effective_size
    scale = float(abs(residuals).max())
    if scale == 0:
        return 0.0, 0.0
    residuals = residuals / scale  # squares of large utilities would overflow
    sum_of_squares = float(residuals @ residuals)
    skewness = math.sqrt(size) * float(np.sum(residuals**3)) / sum_of_squares**1.5
    return scale * math.sqrt(sum_of_squares * size / max(size - 1, math.ulp(1.0))), skewness
