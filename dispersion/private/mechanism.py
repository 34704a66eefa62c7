"""The exponential mechanism: on an interval for curves, and on a public grid for anything."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import get_sign, get_worst_and_best, make_read_only
from dispersion._kernels import private_grid
from dispersion._kernels import table as tables
from dispersion._kernels.evaluation import evaluate_curve
from dispersion._kernels.learning_rate import create_schedule
from dispersion._kernels.polynomial_weights import PolynomialWeights
from dispersion._kernels.sums import sum_curves
from dispersion._typing import Array, Interval, Seed
from dispersion._validation import (
    validate_count,
    validate_instances,
    validate_interval,
)
from dispersion.domains import MAX_PARAMETERS, Box, Flags
from dispersion.piecewise import Curves, Piecewise
from dispersion.piecewise.curve import stack_private_curves, validate_points
from dispersion.private.records import evaluate_record, get_record_curve
from dispersion.private.sampler import Sampler, create_random_source, validate_epsilon
from dispersion.tuning.curves import is_function

MAX_GRID_POINTS = 2**22
_DEFAULT_INTERVAL_POINTS = 200
_DEFAULT_BOX_POINTS = 10_000
_SCORE_LEVELS = 2**20  # on a grid, a score is a multiple of the inverse, so that sums are exact
_ROUNDING_UNIT = 2.0**-46  # 128 times the relative error of one rounding: a margin of 8 or more
_FAILURE_ODDS = 1e6  # against the failure outcome, beside one point, if no record fails
_OFFSET_LEVELS = 2**10  # the failure score is a multiple of the inverse, so that it is exact
_POINT_COUNT = private_grid.STEP_COUNT + 1  # of the fine grid on an interval
# On an interval the failure outcome has the weight that it has on the default grid.
_FAILURE_INDEX_COUNT = _POINT_COUNT // _DEFAULT_INTERVAL_POINTS


def compute_rounding_allowance(rounding_count: float) -> float:
    """Return a factor, just above 1, that bounds the sensitivity of a rounded sum of scores.

    In exact arithmetic, replacing one instance moves the sum by at most 1. `rounding_count` bounds
    the roundings in it. Dividing the mechanism's rate by the factor keeps it ε-private.
    """
    return 1 + (rounding_count + 1) * private_grid.MAX_TERM_SUM * _ROUNDING_UNIT


def sum_scores(scores: Array) -> Array:
    """Return the table of the sum of the stacked curves `scores`, which become read-only."""
    return sum_curves(make_read_only(scores))


def _validate_worst_and_best(utility_range: Sequence[float], minimise: bool) -> Interval:
    """Return the ends of the user's `utility_range`, with the worst one first."""
    limits = validate_interval(utility_range, "utility_range")
    return get_worst_and_best(limits, get_sign(minimise))


def _compute_failure_score(failure_count: int, rate: float) -> float:
    """Return the score of the outcome "the evaluations failed". docs/privacy.md has the proof.

    It is `failure_count`, the number of instances with no value anywhere, minus a constant. So one
    instance moves it by at most 1. An outcome has the weight exp(`rate` * score).
    """
    offset = math.log(_FAILURE_ODDS) / rate
    return failure_count - math.ceil(offset * _OFFSET_LEVELS) / _OFFSET_LEVELS


def _draw_step(sampler: Sampler, step_count: int, rng: Seed) -> float:
    """Draw a grid point's index from `sampler`, and return it. There are `step_count` points.

    A larger index stands for the outcome "the evaluations failed", and raises `ValueError`.
    """
    step = sampler.draw(create_random_source(rng))
    if step >= step_count:
        raise ValueError(
            "many instances have no value anywhere in the domain, so no parameter is released. "
            "This outcome is private too, and has spent epsilon. Check the parameters' names, "
            "their ranges and `integer`, by calling tune() on public data"
        )
    return step


def _do_intervals_overlap(first: Interval, second: Interval) -> bool:
    """Return whether two closed intervals have a point in common."""
    return first[0] <= second[1] and second[0] <= first[1]


def _stack_records(
    records: Iterable[Any], domain: Interval, worst: float
) -> tuple[Array, int, int]:
    """Return the stacked curves of `records`, their number, and how many have none on `domain`.

    A record is one private instance: a `Piecewise` or a `Family`. Wherever it has no value, its
    curve has the value `worst`.
    """
    if isinstance(records, Curves):
        failure_count = 0 if _do_intervals_overlap(records.domain, domain) else len(records)
        return records.filled(worst).table, len(records), failure_count
    curves = [get_record_curve(record, domain) for record in validate_instances(records)]
    worst_curve = Piecewise(domain, [worst])
    table = stack_private_curves([curve or worst_curve for curve in curves], worst)
    # Usually all curves have the whole domain, which is far quicker to see in the table.
    _, mismatch_index = tables.index_curves(table)
    if mismatch_index == 0 and tables.get_domain(table) == domain:
        failure_count = sum(curve is None for curve in curves)
    else:
        failure_count = sum(
            curve is None or not _do_intervals_overlap(curve.domain, domain) for curve in curves
        )
    return table, len(curves), failure_count


def _append_failure_outcome(scores: Array, failure_score: float) -> Array:
    """Return the curve `scores`, extended by a constant piece at `failure_score`.

    Both curves are packed tables, and map the index of a grid point to its total score. The new
    indices stand for no parameter: drawing one makes the mechanism report that evaluations failed.
    """
    edges = np.append(tables.get_edges(scores), _POINT_COUNT + _FAILURE_INDEX_COUNT)
    failure_coefficients = failure_score * np.eye(1, tables.get_degree(scores) + 1)
    coefficients = np.vstack([tables.get_coefficients(scores), failure_coefficients])
    return make_read_only(tables.pack(edges, coefficients))


def _build_public_grid(box: Box, points_per_side: int | None) -> Array:
    """Return the centres of equal cells of `box`, a row each: the points that may be released.

    They do not depend on the data. A `points_per_side` of None gives the default number.
    """
    if box.dimension > MAX_PARAMETERS:
        raise ValueError(f"at most {MAX_PARAMETERS} parameters, got {box.dimension}")
    default_size = _DEFAULT_INTERVAL_POINTS if box.dimension == 1 else _DEFAULT_BOX_POINTS
    if points_per_side is not None:
        count = validate_count("grid", points_per_side, int(MAX_GRID_POINTS ** (1 / box.dimension)))
    elif box.size <= default_size:
        count = default_size  # so every side gets all its integers
    else:
        count = round(default_size ** (1 / box.dimension))
    return box.build_grid((np.arange(count) + 0.5) / count)


class ExponentialMechanism:
    """The distribution behind `tune_private`, for experiments. Only `sample` is private.

    Each call of `sample` spends `epsilon` again.

    Parameters
    ----------
    curves : list of Piecewise
        A `Piecewise` for each instance.
    domain : (float, float)
        An interval `(low, high)`.
    epsilon : float
        The privacy parameter ε.
    utility_range : (float, float)
        `(low, high)`, for all possible utilities.
    minimise : bool, default=False
        Whether lower is better.
    """

    def __init__(
        self,
        curves: Iterable[Piecewise],
        domain: Sequence[float],
        *,
        epsilon: float,
        utility_range: Sequence[float],
        minimise: bool = False,
    ) -> None:
        self.domain: Interval = validate_interval(domain)
        epsilon = validate_epsilon(epsilon)
        worst, best = _validate_worst_and_best(utility_range, minimise)
        table, record_count, failure_count = _stack_records(curves, self.domain, worst)
        rate = epsilon / (2 * compute_rounding_allowance(record_count))
        self._scores = sum_scores(private_grid.compute_scores(table, self.domain, (worst, best)))
        self._failure_score = _compute_failure_score(failure_count, rate)
        self._sampler = Sampler(_append_failure_outcome(self._scores, self._failure_score), rate)

    def sample(self, rng: Seed = None) -> float:
        """Return one private parameter. With the default `rng`, randomness is the system's."""
        step = _draw_step(self._sampler, _POINT_COUNT, rng)
        return private_grid.get_grid_point(self.domain, step)

    def log_density(self, rho: ArrayLike) -> Array:
        """Return the log of the density of a released parameter, at the grid point after `rho`."""
        points = validate_points(self.domain, rho)
        scores = evaluate_curve(self._scores, private_grid.find_steps(self.domain, points.ravel()))
        return self._compute_log_density(scores).reshape(points.shape)

    @property
    def failure_log_odds(self) -> float:
        """The log odds that `sample` raises, because instances have no values."""
        low, high = self.domain
        length = (high - low) * _FAILURE_INDEX_COUNT / private_grid.STEP_COUNT
        return math.log(length) + float(self._compute_log_density(np.array(self._failure_score)))

    def _compute_log_density(self, scores: Array) -> Array:
        """Return the log of a released parameter's density where the total score is `scores`."""
        reference_score, log_mass = self._normalization
        return self._sampler.rate * (scores - reference_score) - log_mass

    @cached_property
    def _normalization(self) -> tuple[float, float]:
        """A reference score, and the log of the integral of exp(rate * (score - reference score)).

        For step functions that integral over the parameter equals the sum over the grid.
        """
        low, high = self.domain
        weights = PolynomialWeights.from_totals(self._scores, create_schedule(self._sampler.rate))
        return weights.level, math.log(weights.mass * (high - low) / private_grid.STEP_COUNT)


class GridMechanism:
    """The distribution behind `tune_private` on a grid, for experiments. Only `sample` is private.

    `points` has a row for each point. They are the midpoints of `grid` equal parts of each range.
    Each call of `sample` spends `epsilon` again.

    Parameters
    ----------
    utilities : iterable
        A function, a `Family` or a utility for each instance.
    domain : pair or list of pairs
        An interval `(low, high)`, a list of up to five, or a dict of them by name.
    epsilon : float
        The privacy parameter ε.
    utility_range : (float, float)
        `(low, high)`, for all possible utilities.
    minimise : bool, default=False
        Whether lower is better.
    log : bool or list of bool, default=False
        Whether to sample the parameter, or each of them, on a log scale.
    integer : bool or list of bool, default=False
        Whether the parameter, or each of them, is an integer.
    grid : int, optional
        The number of points in each dimension.
    """

    def __init__(
        self,
        utilities: Iterable[Any],
        domain: Any,
        *,
        epsilon: float,
        utility_range: Sequence[float],
        minimise: bool = False,
        log: Flags = False,
        integer: Flags = False,
        grid: int | None = None,
    ) -> None:
        self._box = Box(domain, log=log, integer=integer)
        rate = validate_epsilon(epsilon) / 2
        worst, best = _validate_worst_and_best(utility_range, minimise)
        self.points = _build_public_grid(self._box, grid)
        level_totals = np.zeros(len(self.points))
        failure_count = 0
        for record in validate_instances(utilities):
            values = evaluate_record(record, self._box, self.points)
            values = values.clip(min(worst, best), max(worst, best))
            with np.errstate(all="ignore"):  # an underflow must not show, whatever the caller set
                scores = np.nan_to_num((values - worst) / (best - worst))
                level_totals += np.round(scores * _SCORE_LEVELS)
            if np.isnan(values).all():
                failure_count += 1
        failure_score = _compute_failure_score(failure_count, rate)
        self._scores = np.append(level_totals / _SCORE_LEVELS, failure_score)
        score_by_index = Piecewise(np.arange(len(self._scores) + 1), self._scores)
        self._sampler = Sampler(score_by_index.table, rate)

    def sample(self, rng: Seed = None) -> Any:
        """Return one private point, as a function takes it. The default `rng` is the system's."""
        index = int(_draw_step(self._sampler, len(self.points), rng))
        return self._box.build_argument(self.points[index])

    @property
    def log_probabilities(self) -> Array:
        """The log of the probability of each of the `points`, given that one is released."""
        return self._compute_log_weights()[:-1]

    @property
    def failure_log_odds(self) -> float:
        """The log odds that `sample` raises, because instances have no values."""
        return float(self._compute_log_weights()[-1])

    def _compute_log_weights(self) -> Array:
        """Return the log weight of each point, and then of the outcome on which `sample` raises.

        The weights of the points sum to 1.
        """
        exponents: Array = self._sampler.rate * (self._scores - self._scores[:-1].max())
        return exponents - math.log(np.exp(exponents[:-1]).sum())


def tune_private(
    curves: Iterable[Any],
    domain: Any,
    *,
    epsilon: float,
    utility_range: Sequence[float],
    minimise: bool = False,
    log: Flags = False,
    integer: Flags = False,
    grid: int | None = None,
    rng: Seed = None,
) -> Any:
    """Return a nearly best parameter that is `epsilon`-differentially private.

    It takes what `tune` takes. Two batches are neighbours if one instance is replaced by any other;
    their length is public. The domain and the range must be chosen without looking at the data.
    Utilities are clipped to the range. With `minimise` they are costs. Where a function fails,
    which includes a result beyond 1e280, or a curve has no value, it counts as the worst, with no
    warning. If many functions fail at every point, as after a misspelt name, the call raises
    `ValueError`, which is as private as a parameter.

    For curves on an interval, the result is one of 2**32 + 1 evenly spaced points. For functions,
    in a box, or with `log` or `integer`, it is a point of a public grid, with `grid` points per
    dimension: by default 200 on an interval, and about 10,000 in all in a box.

    Randomness comes from the operating system. `rng` is for experiments: whoever knows it can undo
    the privacy.

    Parameters
    ----------
    curves : iterable
        A function, a `Family` or a utility for each instance.
    domain : pair or list of pairs
        An interval `(low, high)`, a list of up to five, or a dict of them by name.
    epsilon : float
        The privacy parameter ε.
    utility_range : (float, float)
        `(low, high)`, for all possible utilities.
    minimise : bool, default=False
        Whether lower is better.
    log : bool or list of bool, default=False
        Whether to sample the parameter, or each of them, on a log scale.
    integer : bool or list of bool, default=False
        Whether the parameter, or each of them, is an integer.
    grid : int, optional
        The number of points in each dimension.
    rng : int or Generator, optional
        A seed or a numpy generator. With None, the randomness is fresh.

    Returns
    -------
    float, int, ndarray or dict
        The parameter, as the functions take it.

    Examples
    --------
    >>> import dispersion as dp
    >>> functions = [lambda rho: 1 <= rho < 2] * 1000
    >>> 1 <= dp.tune_private(functions, (0, 3), epsilon=1.0, utility_range=(0, 1)) < 2
    True
    """
    records = curves if isinstance(curves, Curves) else validate_instances(curves)
    box = Box(domain, log=log, integer=integer)
    function_count = 0 if isinstance(records, Curves) else sum(map(is_function, records))
    if box.dimension > 1 or not box.is_plain or function_count == len(records) or grid is not None:
        return GridMechanism(
            records, box, epsilon=epsilon, utility_range=utility_range, minimise=minimise, grid=grid
        ).sample(rng)
    # The possible results must not depend on any one record, so a mixture cannot choose them.
    if function_count > 0:
        raise TypeError("the batch mixes functions with curves or instances: give `grid`")
    return ExponentialMechanism(
        records, box.sides[0], epsilon=epsilon, utility_range=utility_range, minimise=minimise
    ).sample(rng)
