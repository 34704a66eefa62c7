"""Differentially private online learning."""

import math
import random
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from dispersion._conventions import get_worst_and_best
from dispersion._kernels import private_grid
from dispersion._kernels.evaluation import evaluate_curve
from dispersion._kernels.table import stack
from dispersion._typing import Array, Interval, Seed
from dispersion._validation import validate_count, validate_interval, validate_positive
from dispersion.online.capabilities import Capability, declare_capabilities
from dispersion.online.distributions import ImplicitDistribution
from dispersion.online.learner import BaseLearner, require_same_domain
from dispersion.online.saved_format import State, StateKey, validate_index, validate_table
from dispersion.online.weights import ExponentialWeights
from dispersion.piecewise import Piecewise, PlayableBatch, get_coordinate_curves
from dispersion.piecewise.curve import stack_private_curves
from dispersion.private.mechanism import compute_rounding_allowance, sum_scores
from dispersion.private.sampler import (
    Sampler,
    create_random_source,
    sample_bernoulli_exp,
    validate_epsilon,
)

_MAX_HORIZON = 100_000  # the allowance for rounding grows with its square
_GRID_DOMAIN = (0.0, private_grid.STEP_COUNT + 1.0)  # scores are curves of the grid index
# A part of the total with at most this many rows is always merged with those after it, since such
# a sum costs little more than the call.
_SMALL_PART_ROWS = 512
# All parts are merged before rate * (recent rounds + 1) exceeds this, so that a proposal is
# accepted with a probability of about exp(-0.5) or more.
_MAX_REJECTION_EXPONENT = 0.5


@declare_capabilities(Capability.DISTRIBUTION)
class PrivateForecaster(BaseLearner):
    """A forecaster whose choices, all together, are (epsilon, delta)-differentially private.

    Two sequences are neighbours if one round's curve is replaced. The rate is fixed by the budget,
    because an adaptive one would depend on the data. Each choice is drawn as by `tune_private`,
    with the same clipping, source of randomness and `minimise`.

    Only the choices are private: rewards, regrets and a saved learner are not.

    Parameters
    ----------
    domain : (float, float)
        An interval `(low, high)`.
    epsilon : float
        The privacy parameter ε for the whole run, at most 1.
    delta : float
        The privacy parameter δ for the whole run, above 0 and at most 1/e.
    horizon : int
        The number of rounds that the budget covers. Further rounds raise `RuntimeError`.
    utility_range : (float, float)
        Bounds `(low, high)`, to which all utilities are clipped.
    minimise : bool, default=False
        Whether the curves are costs.
    rng : int or Generator, optional
        A seed or a numpy generator. By default, the operating system supplies the randomness.

    Examples
    --------
    >>> import dispersion as dp
    >>> budget = {"epsilon": 1, "delta": 1e-6, "horizon": 1}
    >>> learner = dp.PrivateForecaster((0, 1), utility_range=(0, 1), **budget)
    >>> learner.ask() == learner.ask()
    True
    """

    _LIBRARY_ATTRIBUTES = BaseLearner._LIBRARY_ATTRIBUTES | {
        "domain",
        "horizon",
        "utility_range",
        "_has_choice",
        "_choice",
        "_is_seeded",
        "_total",
        "_weights",
    }
    _HOLDS_PRIVATE_DATA = True
    _weights: ExponentialWeights | None = None  # maintained only after a mean has been requested

    def __init__(
        self,
        domain: Sequence[float],
        *,
        epsilon: float,
        delta: float,
        horizon: int,
        utility_range: Sequence[float],
        minimise: bool = False,
        rng: Seed = None,
    ) -> None:
        self.domain = validate_interval(domain)
        self.horizon = validate_count("horizon", horizon, _MAX_HORIZON)
        self.utility_range = validate_interval(utility_range, "utility_range")
        if not 0 < delta <= 1 / math.e:
            raise ValueError(f"delta must be above 0 and at most 1/e, got {delta}")
        rate = validate_epsilon(epsilon, 1.0) / (4 * math.sqrt(-2 * self.horizon * math.log(delta)))
        rate /= compute_rounding_allowance(self.horizon**2 / 8 + self.horizon)
        self._total = RunningTotal(rate, [Piecewise(_GRID_DOMAIN, [0]).table], 0)
        self._is_seeded = rng is not None
        self._has_choice = False  # whether `_choice` has been drawn for the current round
        self._choice = 0.0
        super().__init__(minimise, rng)

    @property
    def rate(self) -> float:
        """The learning rate that the privacy budget allows."""
        low, high = self.utility_range
        return self._total.rate / (high - low)

    @property
    def _worst_and_best(self) -> Interval:
        """The two ends of `utility_range`, in the order of the scores 0 and 1."""
        return get_worst_and_best(self.utility_range, self._sign)

    def _require_rounds_left(self, round_count: int) -> None:
        """Raise `RuntimeError` unless the privacy budget covers `round_count` more rounds."""
        if self.rounds + round_count > self.horizon:
            raise RuntimeError(
                f"the privacy budget covers a horizon of {self.horizon:,} rounds, "
                f"and {self.horizon - self.rounds:,} are left"
            )

    def ask(self) -> float:
        """Draw this round's parameter. Until the next `tell`, another call returns the same one."""
        with self._lock:
            if not self._has_choice:
                self._require_rounds_left(1)
                source = create_random_source(self.rng if self._is_seeded else None)
                grid_index = self._total.sample_grid_index(source)
                self._choice = private_grid.get_grid_point(self.domain, grid_index)
                self._has_choice = True
            return self._choice

    def tell(self, feedback: Piecewise, choice: Any = None) -> None:
        """Learn one round's whole curve, `feedback`. It needs no `ask`, and ignores `choice`."""
        scores = self._compute_scores(feedback)
        with self._lock:
            self._require_rounds_left(1)
            self._total.add_scores(scores)
            if self._weights is not None:
                self._weights.add_curves(scores)
            self._has_choice = False
            self.rounds += 1

    def _compute_scores(self, curve: Piecewise) -> Array:
        """Return the table of `curve` by grid index, clipped and scaled to scores in [0, 1].

        A grid index numbers the evenly spaced parameters that the learner can choose. The worst end
        of `utility_range` scores 0, and so does any part where `curve` is undefined.
        """
        if not isinstance(curve, Piecewise):
            raise TypeError(
                f"a PrivateForecaster's feedback must be a Piecewise, got {type(curve).__name__}"
            )
        worst, best = self._worst_and_best
        table = stack_private_curves([curve], worst)
        return stack([private_grid.compute_scores(table, self.domain, (worst, best))])

    def distribution(self) -> ImplicitDistribution:
        """Return the distribution of the next choice, as an object with `mean(utility)`.

        It is not private. Its `mean` clips a curve to `utility_range`.
        """
        return ImplicitDistribution(self._compute_mean)

    def _compute_mean(self, utility: Piecewise) -> float:
        """Return the expected value of `utility` at the next choice, after clipping the curve."""
        scores = self._compute_scores(utility)
        worst, best = self._worst_and_best
        with self._lock:
            if self._weights is None:
                self._weights = ExponentialWeights(_GRID_DOMAIN, self._total.rate)
                self._weights.add_curves(stack(self._total.parts), len(self._total.parts))
            return worst + (best - worst) * self._weights.compute_mean(scores)

    def check_stream(self, utilities: PlayableBatch) -> None:
        """Raise unless the `utilities` are curves on the domain, and the horizon covers them."""
        utility_sides = tuple(curves.domain for curves in get_coordinate_curves(utilities))
        require_same_domain((self.domain,), utility_sides)
        self._require_rounds_left(len(utilities))

    def _get_library_state(self) -> State:
        """Return the entries for `save` and pickle: the budget, total score and current choice."""
        first_part, *later_parts = self._total.parts
        return super()._get_library_state() | {
            StateKey.DOMAIN: self.domain,
            StateKey.HORIZON: self.horizon,
            StateKey.UTILITY_RANGE: self.utility_range,
            StateKey.RATE: self._total.rate,
            StateKey.FIRST_PART: first_part,
            StateKey.LATER_PARTS: later_parts,
            StateKey.RECENT_ROUNDS: self._total.recent_rounds,
            StateKey.IS_SEEDED: self._is_seeded,
            StateKey.CHOICE: self._choice,
            StateKey.HAS_CHOICE: self._has_choice,
        }

    def _set_library_state(self, state: State) -> None:
        """Validate and restore the budget, total and current choice from a saved `state`."""
        super()._set_library_state(state)
        self.domain = validate_interval(state[StateKey.DOMAIN])
        self.horizon = validate_index(StateKey.HORIZON, state[StateKey.HORIZON])
        self.utility_range = validate_interval(state[StateKey.UTILITY_RANGE])
        parts = [validate_table(StateKey.FIRST_PART, state[StateKey.FIRST_PART], _GRID_DOMAIN)]
        for part in state[StateKey.LATER_PARTS]:
            parts.append(validate_table(StateKey.LATER_PARTS, part, _GRID_DOMAIN))
        rate = validate_positive(StateKey.RATE, state[StateKey.RATE])
        recent_rounds = validate_index(StateKey.RECENT_ROUNDS, state[StateKey.RECENT_ROUNDS])
        self._total = RunningTotal(rate, parts, recent_rounds)
        self._is_seeded = state[StateKey.IS_SEEDED]
        self._choice = state[StateKey.CHOICE]
        self._has_choice = state[StateKey.HAS_CHOICE]
        self._weights = None

    def __repr__(self) -> str:
        return f"<PrivateForecaster on {list(self.domain)}: {self.rounds}/{self.horizon} rounds>"


class RunningTotal:
    """The total score by grid index, as a sum of a few tables, each much longer than the next.

    Sampling is by rejection: a grid index is proposed from the first of these `parts` alone, and
    accepted with the exact probability that accounts for the others. Those hold the last
    `recent_rounds` rounds, which are so few that a proposal is often accepted.
    """

    def __init__(self, rate: float, parts: list[Array], recent_rounds: int) -> None:
        """Copy the tables in `parts`. All but the first hold `recent_rounds` rounds together."""
        self.rate = rate
        self.parts = [stack([part]) for part in parts]
        self.recent_rounds = recent_rounds
        self._proposal_sampler: Sampler | None = None  # for the first part, built on demand

    def add_scores(self, scores: Array) -> None:
        """Add one round's table of `scores` to the total, and merge parts of similar size."""
        parts = [*self.parts, scores]
        merge_start = len(parts) - 1
        while merge_start > 0:
            merged_rows = sum(map(len, parts[merge_start:]))
            if len(parts[merge_start - 1]) > max(_SMALL_PART_ROWS, 2 * merged_rows):
                break
            merge_start -= 1
        if (self.recent_rounds + 1) * self.rate > _MAX_REJECTION_EXPONENT:
            merge_start = 0
        if merge_start < len(parts) - 1:
            parts[merge_start:] = [sum_scores(stack(parts[merge_start:]))]
        self.parts = parts
        if merge_start == 0:
            self.recent_rounds = 0
            self._proposal_sampler = None
        else:
            self.recent_rounds += 1

    def sample_grid_index(self, source: random.Random) -> float:
        """Return a grid index, drawn exactly in proportion to exp(rate * total) with `source`."""
        if self._proposal_sampler is None:
            self._proposal_sampler = Sampler(self.parts[0], self.rate)
        while True:
            grid_index = self._proposal_sampler.draw(source)
            if self.recent_rounds == 0:
                return grid_index
            point = np.array([grid_index])
            recent_score = math.fsum(evaluate_curve(part, point)[0] for part in self.parts[1:])
            # Each recent round scores at most 1. One more covers the rounding of their sum.
            score_deficit = self.recent_rounds + 1 - Fraction(recent_score)
            if sample_bernoulli_exp(Fraction(self.rate) * score_deficit, source):
                return grid_index
