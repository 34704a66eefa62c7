"""Exponential weights on a net, for utilities with no structure to exploit."""

from typing import Any

import numpy as np

from dispersion._kernels import net_weights
from dispersion._kernels.learning_rate import create_schedule, get_reported_rate
from dispersion._typing import Array, Seed
from dispersion.domains import validate_domain
from dispersion.online.capabilities import Capability, declare_capabilities
from dispersion.online.learner import RoundResults
from dispersion.online.net_learner import BaseNetLearner
from dispersion.online.saved_format import State, StateKey, validate_array, validate_schedule
from dispersion.piecewise import PlayableBatch
from dispersion.piecewise.protocol import evaluate_utility


@declare_capabilities(Capability.DISTRIBUTION, Capability.PLAY_BLOCK)
class NetForecaster(BaseNetLearner):
    """Exponential weights on a net of the domain, at a cost of O(N) a round for N points.

    Its feedback is any function that maps an array of points to their utilities.

    Parameters
    ----------
    domain : pair or list of pairs
        An interval, a list of them, a `Box` or a `Ball`.
    radius : float
        The maximum distance from a parameter to the net.
    rate : float, optional
        A fixed learning rate λ. By default it adapts, as for `Forecaster`.
    minimise : bool, default=False
        Whether the functions are costs.
    rng : int or Generator, optional
        A seed or a numpy generator. By default, the operating system supplies a seed.

    Examples
    --------
    >>> import dispersion as dp
    >>> learner = dp.NetForecaster([(0, 1), (0, 1)], radius=0.1, rng=0)
    >>> for _ in range(30):
    ...     prices = learner.ask()
    ...     learner.tell(lambda points: points[:, 0] - points[:, 1])
    ...
    >>> learner.ask()
    array([0.9375, 0.0625])
    """

    _LIBRARY_ATTRIBUTES = BaseNetLearner._LIBRARY_ATTRIBUTES | {
        "_relative_totals",
        "_schedule",
        "_weights",
    }

    def __init__(
        self,
        domain: Any,
        radius: float,
        *,
        rate: float | None = None,
        minimise: bool = False,
        rng: Seed = None,
    ) -> None:
        self.domain = validate_domain(domain)
        self._schedule = create_schedule(rate)
        self.net = self.domain.net(radius)
        self.radius = float(radius)
        self._relative_totals: Array = np.zeros(len(self.net))  # each total minus the best total
        self._weights: Array = np.ones(len(self.net))
        super().__init__(minimise, rng)

    @property
    def rate(self) -> float:
        """The current learning rate. An adaptive one is infinite until a utility varies."""
        return get_reported_rate(self._schedule)

    @property
    def probabilities(self) -> Array:
        """For each point of `net`, the probability that it is the next choice."""
        with self._lock:
            return self._weights / float(self._weights.sum())

    def ask(self) -> float | Array:
        """Draw a point of `net` in proportion to its weight, as a float or an array."""
        with self._lock:
            index = net_weights.sample_index(self._weights, self.rng.random())
        choice: float | Array = (
            self.net.item(index) if self.net.ndim == 1 else self.net[index].copy()
        )
        return choice

    def tell(self, feedback: Any, choice: Any = None) -> None:
        """Learn one round's utility. `feedback` maps an array of points to their values.

        No ask is needed, and `choice` is ignored.
        """
        values = evaluate_utility(feedback, self.net)
        with self._lock:
            net_weights.add_utility(
                self._relative_totals, self._weights, self._schedule, self._sign * values
            )
            self.rounds += 1

    def play_block(self, utilities: PlayableBatch) -> RoundResults:
        """Play a round for each of the `utilities` in compiled code, like `ask` and `tell`.

        Returns each round's choice, its reward, and its expected reward before the draw.
        """
        blocks = []
        with self._lock:
            for values in utilities.iter_matrix_blocks(self.net):
                quantiles = self.rng.random(len(values))
                signed_values = self._sign * values
                chosen_indices, signed_means = net_weights.play_rounds(
                    self._relative_totals, self._weights, self._schedule, signed_values, quantiles
                )
                rewards = values[np.arange(len(values)), chosen_indices]
                blocks.append((self.net[chosen_indices], rewards, self._sign * signed_means))
                self.rounds += len(values)
        return RoundResults.concatenate_blocks(blocks)

    def _get_library_state(self) -> State:
        """Return the entries for `save` and pickle: the net, rate, totals and weights."""
        return super()._get_library_state() | {
            StateKey.RATE_SCHEDULE: self._schedule,
            StateKey.RELATIVE_TOTALS: self._relative_totals,
            StateKey.WEIGHTS: self._weights,
        }

    def _set_library_state(self, state: State) -> None:
        """Validate and restore the net, rate, totals and weights from a saved `state`."""
        super()._set_library_state(state)
        shape = (len(self.net),)
        self._schedule = validate_schedule(state[StateKey.RATE_SCHEDULE])
        self._relative_totals = validate_array(
            StateKey.RELATIVE_TOTALS, state[StateKey.RELATIVE_TOTALS], shape
        )
        self._weights = validate_array(StateKey.WEIGHTS, state[StateKey.WEIGHTS], shape)
