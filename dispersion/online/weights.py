"""The density proportional to exp(rate * total utility) on an interval."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels.evaluation import evaluate_curve
from dispersion._kernels.learning_rate import create_schedule, get_rate, get_reported_rate
from dispersion._kernels.polynomial_weights import PolynomialWeights
from dispersion._kernels.step_weights import StepWeights
from dispersion._kernels.table import count_leading_step_curves, get_degree, index_curves
from dispersion._limits import MAX_CURVE_MAGNITUDE
from dispersion._typing import Array, Interval
from dispersion._validation import validate_flag, validate_interval
from dispersion.online import saved_format
from dispersion.online.saved_format import State, StateKey
from dispersion.online.tracking import FloorSchedule, clip_below
from dispersion.piecewise.curve import validate_points

_MIN_DOMAIN_LENGTH = 1e-300  # below it, the masses of the domain's parts would underflow


class ExponentialWeights:
    """A step tree while all curves are step functions, and a polynomial tree after that.

    Curves are given as their tables, alone or stacked.
    """

    def __init__(self, domain: Interval, rate: float | None, tracking: bool = False) -> None:
        """Start with the uniform density on `domain`. A learning `rate` of None adapts.

        With `tracking`, small weights are periodically raised to a floor, to follow a moving
        optimum.
        """
        if domain[1] - domain[0] < _MIN_DOMAIN_LENGTH:
            raise ValueError(
                f"the domain {list(domain)} is shorter than the limit of {_MIN_DOMAIN_LENGTH}"
            )
        self.domain = domain
        self.schedule = create_schedule(rate)
        self.tree: StepWeights | PolynomialWeights = StepWeights(domain, self.schedule)
        self.floor_schedule = FloorSchedule() if validate_flag("tracking", tracking) else None

    def compute_density(self, rho: ArrayLike) -> Array:
        """Return the probability density at the parameters `rho`, in an array of the same shape."""
        last_point = math.nextafter(self.domain[1], -math.inf)
        points = np.minimum(validate_points(self.domain, rho), last_point)
        relative_totals = evaluate_curve(self.tree.compute_relative_totals(), np.ravel(points))
        relative_totals = np.minimum(relative_totals, 0.0).reshape(points.shape)
        with np.errstate(over="ignore"):
            density: Array = np.exp(get_rate(self.schedule) * relative_totals) / self.tree.mass
        return density

    def _supports_degree(self, table: Array) -> bool:
        """Return whether the current tree can hold pieces of the degree of `table`."""
        return get_degree(table) == 0 or isinstance(self.tree, PolynomialWeights)

    def _build_polynomial_tree(self) -> PolynomialWeights:
        """Return a new polynomial tree with the same weights as the current tree."""
        return PolynomialWeights.from_totals(self.tree.compute_relative_totals(), self.schedule)

    def compute_mean(self, table: Array) -> float:
        """Return the mean of the curve in `table` under the density."""
        tree = self.tree if self._supports_degree(table) else self._build_polynomial_tree()
        return tree.compute_mean(table)

    def add_curves(self, table: Array, curve_count: int = 1) -> None:
        """Add the `curve_count` curves of the stacked `table` to the total utility."""
        self.play_rounds(table, np.zeros(curve_count))

    def play_rounds(self, table: Array, quantiles: Array) -> tuple[Array, Array]:
        """Add each curve of the stacked `table` to the total utility, one per round.

        Return, by round, the point at that round's entry of `quantiles` and the curve's mean, both
        under the density before the curve was added.
        """
        choices = np.empty(len(quantiles))
        means = np.empty(len(quantiles))
        if self.floor_schedule is None:
            self._play_without_floor(table, quantiles, choices, means)
            return choices, means
        start_rows, _ = index_curves(table)
        for block in self.iter_blocks_between_floors(start_rows):
            block_table = table[start_rows[block.start] : start_rows[block.stop]]
            self._play_without_floor(block_table, quantiles[block], choices[block], means[block])
        return choices, means

    def iter_blocks_between_floors(self, start_rows: Array) -> Iterator[slice]:
        """Yield slices of rounds for the caller to learn, and apply the floor between them.

        With tracking, the floor raises each weight to a fraction of the mean. Without it, there is
        one slice. `start_rows`, of shape (rounds + 1,), has each round's first table row, and then
        the end.
        """
        round_count = len(start_rows) - 1
        start = 0
        while start < round_count:
            stop = round_count
            if self.floor_schedule is not None:
                stop = start + self.floor_schedule.count_rounds_until_due(start_rows[start:])
            yield slice(start, stop)
            self.advance_floor_schedule(stop - start, int(start_rows[stop] - start_rows[start]))
            start = stop

    def advance_floor_schedule(self, round_count: int, row_count: int) -> bool:
        """Count learned rounds and their table rows, and apply the tracking floor if it is due.

        After t rounds, the floor raises each weight to at least 1/t of the mean. Return whether it
        was due, in which case `tree` may have been replaced.
        """
        floor_schedule = self.floor_schedule
        if floor_schedule is None:
            return False
        floor_schedule.record_rounds(round_count, row_count)
        if not floor_schedule.is_due():
            return False
        if get_reported_rate(self.schedule) < math.inf:  # otherwise the density is still uniform
            low, high = self.domain
            log_mean_weight = math.log(self.tree.mass) - math.log(high - low)
            log_floor_weight = log_mean_weight - math.log(floor_schedule.round_count)
            floor = max(log_floor_weight / get_rate(self.schedule), -MAX_CURVE_MAGNITUDE)
            totals = clip_below(self.tree.compute_relative_totals(), floor)
            self.tree = self.tree.from_totals(totals, self.schedule)
            floor_schedule.restart_countdown(len(totals))
        floor_schedule.rounds_since_floor = 0
        return True

    def _play_without_floor(
        self, table: Array, quantiles: Array, choices: Array, means: Array
    ) -> None:
        """Add each curve of the stacked `table`, and change to a polynomial tree if one needs it.

        Before curve i is added, the point at `quantiles[i]` is written to `choices[i]`, and the
        curve's mean to `means[i]`.
        """
        if self._supports_degree(table):
            self.tree.play_rounds(table, quantiles, choices, means)
            return
        # Change trees exactly at the first curve that is no step function, so that the results do
        # not depend on how a sequence is divided into calls.
        step_count, step_rows = count_leading_step_curves(table)
        if step_count > 0:
            self.tree.play_rounds(table[:step_rows], quantiles[:step_count], choices, means)
        if step_count < len(quantiles):
            # An ask comes before its feedback, so that round still draws from the step tree.
            first_choice = self.tree.sample_point(quantiles[step_count])
            self.tree = self._build_polynomial_tree()
            rest = slice(step_count, None)
            self.tree.play_rounds(table[step_rows:], quantiles[rest], choices[rest], means[rest])
            choices[step_count] = first_choice

    def get_state(self) -> State:
        """Return these weights in their stored form. The arrays are not copied."""
        return {
            StateKey.DOMAIN: self.domain,
            StateKey.RATE_SCHEDULE: self.schedule,
            **saved_format.encode_tree(self.tree),
            StateKey.FLOOR_SCHEDULE: saved_format.encode_floor_schedule(self.floor_schedule),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Return the weights whose stored form is `state`. If invalid, raise `ValueError`."""
        weights = object.__new__(cls)
        weights.domain = validate_interval(state[StateKey.DOMAIN])
        weights.schedule = saved_format.validate_schedule(state[StateKey.RATE_SCHEDULE])
        weights.tree = saved_format.decode_tree(state, weights.domain, weights.schedule)
        stored_counters = state.get(StateKey.FLOOR_SCHEDULE)
        weights.floor_schedule = saved_format.decode_floor_schedule(stored_counters)
        return weights
