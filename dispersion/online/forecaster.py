"""The continuous exponentially weighted forecaster, for one parameter or a sum over several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels.evaluation import require_precise
from dispersion._kernels.learning_rate import get_reported_rate, view_schedule
from dispersion._kernels.table import apply_sign
from dispersion._typing import Array, Interval, Seed
from dispersion.domains import Ball, validate_domain
from dispersion.online.capabilities import Capability, declare_capabilities
from dispersion.online.distributions import ImplicitDistribution
from dispersion.online.learner import BaseLearner, RoundResults, require_same_domain
from dispersion.online.saved_format import State, StateKey
from dispersion.online.weights import ExponentialWeights
from dispersion.piecewise import Curves, Piecewise, PlayableBatch, Separable, get_coordinate_curves


@declare_capabilities(Capability.DISTRIBUTION, Capability.PLAY_BLOCK)
class Forecaster(BaseLearner):
    """Plays from the density proportional to exp(rate * total utility so far), sampled exactly.

    Its feedback is each round's whole utility: a `Piecewise` on an interval, or a `Separable` on a
    box. A round costs O(K log P) for K new pieces among P. With linear or quadratic pieces that is
    an average, for dispersed edges and a moderate rate.

    Parameters
    ----------
    domain : pair or list of pairs
        An interval `(low, high)`, or a list of them.
    rate : float, optional
        A fixed learning rate λ. By default it adapts to the sequence, for each coordinate
        separately, and needs neither the horizon nor the range of the utilities.
    tracking : bool, default=False
        Whether to follow a best parameter that moves. The learner needs to know neither how often
        it moves nor the horizon.
    minimise : bool, default=False
        Whether the curves are costs.
    rng : int or Generator, optional
        A seed or a numpy generator. By default, the operating system supplies a seed.

    Examples
    --------
    >>> import dispersion as dp
    >>> learner = dp.Forecaster((0, 3), rng=0)
    >>> for _ in range(20):
    ...     rho = learner.ask()
    ...     learner.tell(dp.Piecewise([0, 1, 2, 3], [0, 1, 0]))
    ...
    >>> 1 <= learner.ask() < 2
    True
    """

    _LIBRARY_ATTRIBUTES = BaseLearner._LIBRARY_ATTRIBUTES | {"_sides", "_weights_by_axis"}

    def __init__(
        self,
        domain: Any,
        *,
        rate: float | None = None,
        tracking: bool = False,
        minimise: bool = False,
        rng: Seed = None,
    ) -> None:
        if isinstance(domain, Ball) and domain.dimension > 1:
            raise ValueError("a Forecaster needs an interval or a box; on a ball use NetForecaster")
        self._sides = validate_domain(domain).sides
        self._weights_by_axis = [ExponentialWeights(side, rate, tracking) for side in self._sides]
        super().__init__(minimise, rng)

    @property
    def domain(self) -> Interval | tuple[Interval, ...]:
        """The interval `(low, high)`, or for a box a tuple of them."""
        return self._sides[0] if len(self._sides) == 1 else self._sides

    @property
    def rate(self) -> float | Array:
        """The rate of each coordinate. An adaptive one is infinite until a utility varies."""
        rates = [get_reported_rate(weights.schedule) for weights in self._weights_by_axis]
        return _stack_axes(rates)

    @property
    def mixability_gap(self) -> float | Array:
        """The sum over rounds of ln(E exp(rate * u)) / rate - E u: a term of the regret bound."""
        schedules = [view_schedule(weights.schedule) for weights in self._weights_by_axis]
        return _stack_axes([float(schedule.gap + schedule.uncounted_gap) for schedule in schedules])

    @property
    def longest_wait(self) -> int:
        """With `tracking`, the most rounds between two applications of the weight floor: τ.

        The floor raises each weight to a fraction of the mean. Without `tracking` this is `rounds`.
        """
        return max(
            self.rounds if weights.floor_schedule is None else weights.floor_schedule.longest_wait
            for weights in self._weights_by_axis
        )

    def density(self, rho: ArrayLike) -> Array:
        """Return the probability density of the next choice at each parameter in `rho`.

        In a box, the last axis of `rho` holds a parameter's coordinates.
        """
        points_by_axis = [rho] if len(self._sides) == 1 else np.moveaxis(np.asarray(rho), -1, 0)
        with self._lock:
            densities = [
                weights.compute_density(points)
                for weights, points in zip(self._weights_by_axis, points_by_axis, strict=True)
            ]
        joint_density: Array = np.prod(densities, axis=0)
        return joint_density

    def distribution(self) -> ImplicitDistribution:
        """Return the distribution of the next choice, as an object with `mean(utility)`."""
        return ImplicitDistribution(self._compute_mean)

    def _compute_mean(self, utility: Piecewise | Separable) -> float:
        """Return the expected value of `utility` at the learner's next choice."""
        tables = self._validate_utility(utility)
        with self._lock:
            return sum(
                weights.compute_mean(table)
                for weights, table in zip(self._weights_by_axis, tables, strict=True)
            )

    def ask(self) -> float | Array:
        """Draw a parameter from `density`: a float, or in a box an array of coordinates."""
        with self._lock:
            coordinates = [
                weights.tree.sample_point(self.rng.random()) for weights in self._weights_by_axis
            ]
        return _stack_axes(coordinates)

    def tell(self, feedback: Piecewise | Separable, choice: Any = None) -> None:
        """Learn a round's whole utility, `feedback`. It needs no `ask`, and ignores `choice`."""
        tables = self._validate_utility(feedback)
        with self._lock:
            for weights, table in zip(self._weights_by_axis, tables, strict=True):
                weights.add_curves(apply_sign(table, self._sign))
            self.rounds += 1

    def _validate_utility(self, utility: Piecewise | Separable) -> list[Array]:
        """Return the table of `utility` on each axis, or raise if the learner cannot use it."""
        if not isinstance(utility, Piecewise | Separable):
            raise TypeError(
                "a Forecaster's feedback must be a Piecewise or a Separable, "
                f"got {type(utility).__name__}"
            )
        curves_by_axis = (utility,) if isinstance(utility, Piecewise) else utility.coordinates
        self._require_learnable(curves_by_axis)
        return [curve.table for curve in curves_by_axis]

    def _require_learnable(self, curves_by_axis: Sequence[Piecewise | Curves]) -> None:
        """Raise `ValueError` for curves on another domain, partly undefined or ill-conditioned."""
        require_same_domain(self._sides, tuple([curves.domain for curves in curves_by_axis]))
        for curves in curves_by_axis:
            curves._uncertain_intervals.require_values(curves.domain)
            if curves.degree == 2:
                require_precise(curves.table)

    def check_stream(self, utilities: PlayableBatch) -> None:
        """Raise `TypeError` or `ValueError` if `tell` would reject one of the `utilities`."""
        self._require_learnable(get_coordinate_curves(utilities))

    def play_block(self, utilities: PlayableBatch) -> RoundResults:
        """Play a round for each of the `utilities` in compiled code, like `ask` and `tell`.

        Returns each round's choice, its reward, and its expected reward before the draw.
        """
        choices_by_axis = []
        means_by_axis = []
        with self._lock:
            # Drawn round by round, in the order in which `ask` draws them.
            quantiles_by_axis = self.rng.random((len(utilities), len(self._sides))).T.copy()
            for weights, curves, quantiles in zip(
                self._weights_by_axis,
                get_coordinate_curves(utilities),
                quantiles_by_axis,
                strict=True,
            ):
                table = apply_sign(curves.table, self._sign)
                coordinates, means = weights.play_rounds(table, quantiles)
                choices_by_axis.append(coordinates)
                means_by_axis.append(means)
            self.rounds += len(utilities)
        choices = _stack_axes(choices_by_axis)
        return RoundResults(choices, utilities(choices), self._sign * np.sum(means_by_axis, axis=0))

    def _get_library_state(self) -> State:
        """Return the entries for `save` and pickle: `minimise`, and the weights of each axis."""
        weight_states = [weights.get_state() for weights in self._weights_by_axis]
        return super()._get_library_state() | {StateKey.WEIGHTS: weight_states}

    def _set_library_state(self, state: State) -> None:
        """Validate and restore the weights and the domain of each axis from a saved `state`."""
        super()._set_library_state(state)
        self._weights_by_axis = list(map(ExponentialWeights.from_state, state[StateKey.WEIGHTS]))
        self._sides = validate_domain([weights.domain for weights in self._weights_by_axis]).sides

    def __repr__(self) -> str:
        name = type(self).__name__
        box = validate_domain(self._sides)
        return f"<{name} on {box!r}: {self.rounds:,} rounds, rate {self.rate}>"


def _stack_axes[T: (float, Array)](values_by_axis: list[T]) -> T | Array:
    """Return the only value in the list, or else all of them stacked along a new last axis."""
    if len(values_by_axis) == 1:
        return values_by_axis[0]
    return np.stack(values_by_axis, axis=-1)
