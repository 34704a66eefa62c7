"""The base class of the learners that choose among the points of a net."""

from abc import abstractmethod

from dispersion._conventions import make_read_only
from dispersion._typing import Array
from dispersion.domains import Domain
from dispersion.online import saved_format
from dispersion.online.distributions import Discrete
from dispersion.online.learner import BaseLearner, require_same_domain
from dispersion.online.saved_format import State, StateKey
from dispersion.piecewise import PlayableBatch


class BaseNetLearner(BaseLearner):
    """A learner that draws each choice from `net`, with the `probabilities` of its subclass."""

    _LIBRARY_ATTRIBUTES = BaseLearner._LIBRARY_ATTRIBUTES | {"domain", "net", "radius"}
    domain: Domain
    #: The points that it chooses among. No parameter is farther than `radius` from them.
    net: Array
    radius: float

    @property
    @abstractmethod
    def probabilities(self) -> Array:
        """For each point of `net`, the probability that it is the next choice."""

    def distribution(self) -> Discrete:
        """Return the distribution of the next choice, as a `Discrete` on the points of `net`."""
        with self._lock:
            return Discrete(self.net, self.probabilities)

    def check_stream(self, utilities: PlayableBatch) -> None:
        """Raise `ValueError` if the `utilities` are on another domain than the learner."""
        require_same_domain(self.domain.sides, utilities.sides)

    def _get_library_state(self) -> State:
        """Return the entries for `save` and pickle: `minimise`, the domain, net and radius."""
        return super()._get_library_state() | {
            StateKey.DOMAIN: saved_format.encode_domain(self.domain),
            StateKey.NET_RADIUS: self.radius,
            StateKey.NET: self.net,
        }

    def _set_library_state(self, state: State) -> None:
        """Validate and restore the domain, the net and its radius from a saved `state`."""
        super()._set_library_state(state)
        self.domain = saved_format.decode_domain(state[StateKey.DOMAIN])
        self.radius = float(state[StateKey.NET_RADIUS])
        dimension = self.domain.dimension
        shape = (None,) if dimension == 1 else (None, dimension)
        net = saved_format.validate_array(StateKey.NET, state[StateKey.NET], shape)
        saved_format.require_valid(len(net) > 0, StateKey.NET, "at least one point")
        self.net = make_read_only(net)

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<{name} on {self.domain!r}: {len(self.net):,} points, {self.rounds:,} rounds>"
