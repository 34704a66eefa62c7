"""Bandit feedback: EXP3 on a net."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from dispersion._conventions import get_worst_and_best
from dispersion._kernels import exp3_sum_tree
from dispersion._kernels.table import stack
from dispersion._typing import Array, Seed
from dispersion._validation import validate_count, validate_interval, validate_reward
from dispersion.domains import validate_domain
from dispersion.online import saved_format
from dispersion.online.capabilities import Capability, declare_capabilities
from dispersion.online.learner import RoundResults
from dispersion.online.net_learner import BaseNetLearner
from dispersion.online.pending_actions import Exp3Action, PendingActions, make_choice_key
from dispersion.online.saved_format import State, StateKey, validate_array, validate_index
from dispersion.piecewise import Curves, PlayableBatch, get_coordinate_curves

_INITIAL_HORIZON = 64  # where the doubling trick starts, if no horizon is given; empirical
_MAX_HORIZON = 10**18  # fits a 64-bit integer


@declare_capabilities(Capability.DISTRIBUTION, Capability.PLAY_BLOCK)
class Exp3(BaseNetLearner):
    """EXP3 on a net of the domain. Its feedback is only its reward, and a round costs O(log N).

    At the "theorem" `rate` it is the textbook's EXP3. At the "adaptive" one, losses are measured
    from a running baseline, a decreasing fraction of choices is uniform, and the rate adapts as for
    `Forecaster`. That learns far sooner on most sequences, however wide the `utility_range`, but no
    theorem covers it.

    Without a `horizon`, and past it, the learner doubles an assumed horizon. If no `radius` is
    given either, it also takes a finer net at each doubling. At the theorem's rate it then resets
    its weights. Late feedback for a coarser net counts for all points that have replaced its
    choice.

    Parameters
    ----------
    domain : pair or list of pairs
        An interval, a list of them, a `Box` or a `Ball`.
    radius : float, optional
        The maximum distance from a parameter to the net. The default is the theorem's: the domain's
        radius times `horizon**(-1/(d + 2))`.
    horizon : int, optional
        The number of rounds that will be played.
    rate : {"adaptive", "theorem"}, optional
        By default "theorem" if a `horizon` is given, and otherwise "adaptive".
    utility_range : (float, float), default=(0.0, 1.0)
        Bounds `(low, high)` on all possible rewards.
    minimise : bool, default=False
        Whether the feedback is a cost.
    rng : int or Generator, optional
        A seed or a numpy generator. By default, the operating system supplies a seed.

    Examples
    --------
    >>> import dispersion as dp
    >>> learner = dp.Exp3((0, 3), radius=0.5, horizon=1000, rng=0)
    >>> for _ in range(1000):
    ...     rho = learner.ask()
    ...     learner.tell(1.0 if rho > 2 else 0.0)
    ...
    >>> learner.net, learner.probabilities.round(1)
    (array([0.5, 1.5, 2.5]), array([0., 0., 1.]))
    """

    feedback = "reward"
    _LIBRARY_ATTRIBUTES = BaseNetLearner._LIBRARY_ATTRIBUTES | {
        "utility_range",
        "_arms_by_parent",
        "_exp3_state",
        "_horizon",
        "_is_adaptive",
        "_losses",
        "_pending_actions",
        "_refines_net",
        "_rounds_on_net",
        "_sorted_axes",
        "_sum_tree",
    }
    _losses: Array  # each arm's total estimated loss
    _rounds_on_net: int
    _sum_tree: Array
    _sorted_axes: exp3_sum_tree.SortedAxes | None  # computed when a block is first played
    # By the radius of a coarser net: the arms in the order of their parents there, and the parents.
    _arms_by_parent: dict[float, tuple[Array, Array]]

    def __init__(
        self,
        domain: Any,
        radius: float | None = None,
        horizon: int | None = None,
        *,
        rate: Literal["adaptive", "theorem"] | None = None,
        utility_range: Sequence[float] = (0.0, 1.0),
        minimise: bool = False,
        rng: Seed = None,
    ) -> None:
        if rate not in (None, "adaptive", "theorem"):
            raise ValueError(f"rate must be 'adaptive' or 'theorem', got {rate!r}")
        self.domain = validate_domain(domain)
        self.utility_range = validate_interval(utility_range, "utility_range")
        self._is_adaptive = rate == "adaptive" or (rate is None and horizon is None)
        self._exp3_state = exp3_sum_tree.create_state(self._is_adaptive)
        self._refines_net = radius is None and horizon is None
        self._horizon = _INITIAL_HORIZON
        if horizon is not None:
            self._horizon = validate_count("horizon", horizon, _MAX_HORIZON)
        self._pending_actions: PendingActions[Exp3Action] = PendingActions()
        self._build_net(self._compute_theorem_radius() if radius is None else radius)
        self._start_epoch()
        super().__init__(minimise, rng)

    @property
    def rate(self) -> float:
        """The current learning rate, for losses that are scaled to [0, 1]."""
        return float(exp3_sum_tree.view_state(self._exp3_state)["schedule"]["rate"])

    @property
    def open_asks(self) -> int:
        """The number of choices from `ask` that still await feedback from `tell`."""
        return len(self._pending_actions)

    @property
    def probabilities(self) -> Array:
        """For each point of `net`, the probability that it is the next choice."""
        with self._lock:
            return exp3_sum_tree.compute_probabilities(
                self._sum_tree, self._exp3_state, len(self.net)
            )

    def ask(self) -> float | Array:
        """Draw a point of `net`, as a float or an array of coordinates.

        The learner remembers the draw until `tell` gives its reward, or `cancel_ask` discards it.
        """
        with self._lock:
            arm, probability = exp3_sum_tree.sample_arm(
                self._sum_tree, self._exp3_state, len(self._losses), self.rng.random()
            )
            key = self.net.item(arm) if self.net.ndim == 1 else make_choice_key(self.net[arm])
            self._pending_actions.add_action(Exp3Action(key, arm, probability, self.radius))
            return key if type(key) is float else np.array(key)

    def tell(self, feedback: float, choice: Any = None) -> None:
        """Learn from the reward `feedback`, in `utility_range`, of the ask that returned `choice`.

        `choice` may be omitted if only one ask awaits feedback. Asks may be answered in any order.
        """
        worst, best = get_worst_and_best(self.utility_range, self._sign)
        with self._lock:
            action = self._pending_actions.find_action(choice)
            loss = (best - validate_reward(feedback, *self.utility_range)) / (best - worst)
            self._pending_actions.remove_action(action)
            self.rounds += 1
            probability = action.probability
            if action.net_radius != self.radius:
                # The grid of arms was refined since, so charge each arm that replaced this one.
                arms = self._get_child_arms(action.net_radius, action.arm)
                exp3_sum_tree.update_group_loss(
                    self._sum_tree, self._losses, self._exp3_state, arms, loss, probability
                )
            elif loss != 0.0 or self._is_adaptive:  # its running baseline counts a zero loss too
                exp3_sum_tree.update_loss(
                    self._sum_tree, self._losses, self._exp3_state, action.arm, loss, probability
                )
            self._rounds_on_net += 1
            if self._rounds_on_net == self._horizon:
                self._double_horizon()

    def cancel_ask(self, choice: Any = None) -> None:
        """Discard the oldest unanswered `ask` that returned `choice`, and learn nothing from it.

        `choice` may be omitted if only one ask awaits feedback. If the choice itself caused the
        failure, `tell` the worst value instead, or the learner will keep making it.
        """
        with self._lock:
            self._pending_actions.remove_action(self._pending_actions.find_action(choice))

    def _get_child_arms(self, coarse_radius: float, coarse_arm: int) -> Array:
        """Return the arms whose nearest point in the net of `coarse_radius` is `coarse_arm`.

        Arms are indices into a net. These share the late feedback for a choice from the coarser
        net. If there is none, return the one current arm that is nearest to that point.
        """
        if coarse_radius not in self._arms_by_parent:
            parents = _find_nearest_indices(self.domain.net(coarse_radius), self.net)
            self._arms_by_parent[coarse_radius] = (np.argsort(parents), np.sort(parents))
        arms, sorted_parents = self._arms_by_parent[coarse_radius]
        start, stop = sorted_parents.searchsorted([coarse_arm, coarse_arm + 1])
        if start < stop:
            return arms[start:stop]
        return _find_nearest_indices(self.net, self.domain.net(coarse_radius)[[coarse_arm]])

    def check_stream(self, utilities: PlayableBatch) -> None:
        """Raise `ValueError` if the `utilities` are on another domain, or leave `utility_range`."""
        super().check_stream(utilities)
        utilities.require_within(*self.utility_range)

    def play_block(self, utilities: PlayableBatch) -> RoundResults | None:
        """Play a round for each of the `utilities` in compiled code, like `ask` and `tell`.

        Returns each round's choice, its reward, and its expected reward before the draw.
        Return None, and play nothing, if compiled code cannot evaluate them.
        """
        if not utilities.supports_kernels:
            return None
        blocks = []
        start = 0
        with self._lock:
            while start < len(utilities):
                block = utilities[start : start + self._horizon - self._rounds_on_net]
                blocks.append(self._play_on_current_net(get_coordinate_curves(block)))
                start += len(block)
                if self._rounds_on_net == self._horizon:
                    self._double_horizon()
        return RoundResults.concatenate_blocks(blocks)

    def _play_on_current_net(self, curves_by_axis: tuple[Curves, ...]) -> RoundResults:
        """Play and learn a round for each utility, and return the choices and (expected) rewards.

        Utility i is the sum of each axis's curve i. The rounds must not pass the horizon, where the
        net may change.
        """
        tables = [curves.table for curves in curves_by_axis]
        table = tables[0] if len(tables) == 1 else stack(tables)
        row_offsets = np.cumsum([0, *map(len, tables[:-1])])
        start_rows = np.array([curves.starts for curves in curves_by_axis]) + row_offsets[:, None]
        if self._sorted_axes is None:
            self._sorted_axes = exp3_sum_tree.sort_axes(self.net)
        round_count = len(curves_by_axis[0])
        arms, rewards, expected_rewards = exp3_sum_tree.play_rounds(
            self._sum_tree,
            self._losses,
            self._exp3_state,
            self._sorted_axes,
            table,
            start_rows,
            self.rng.random(round_count),
            get_worst_and_best(self.utility_range, self._sign),
        )
        self.rounds += round_count
        self._rounds_on_net += round_count
        return RoundResults(self.net[arms], rewards, expected_rewards)

    def _compute_theorem_radius(self) -> float:
        """Return the net radius that the regret theorem prescribes for the current horizon."""
        return float(self.domain.radius * self._horizon ** (-1 / (self.domain.dimension + 2)))

    def _build_net(self, radius: float) -> None:
        """Replace the net by one of this `radius`, with no losses and no rounds played on it."""
        self.net = self.domain.net(radius)
        self.radius = float(radius)
        self._losses = np.zeros(len(self.net))
        self._rounds_on_net = 0

    def _start_epoch(self) -> None:
        """Prepare for new arms or a new horizon: reset the learning rate and rebuild the weights.

        An adaptive rate is kept. A fixed one becomes EXP3's sqrt(2 ln N / (T N)), for N arms and
        the horizon T.
        """
        state = exp3_sum_tree.view_state(self._exp3_state)
        if not self._is_adaptive:
            arm_count = len(self.net)
            rate = math.sqrt(2 * math.log(arm_count) / (self._horizon * arm_count))
            state["schedule"]["rate"] = rate
        state["loss_offset"] = self._losses.min()
        self._rebuild_sum_tree()

    def _rebuild_sum_tree(self) -> None:
        """Compute the sum tree of weights from the losses, and clear the caches of the last net."""
        self._sum_tree = np.zeros(2 * exp3_sum_tree.count_leaves(len(self.net)))
        exp3_sum_tree.recompute_weights(self._sum_tree, self._losses, self._exp3_state)
        self._sorted_axes = None
        self._arms_by_parent = {}

    def _double_horizon(self) -> None:
        """Double the horizon, refine the net if that is enabled, and reset the rate and weights."""
        self._horizon *= 2
        if self._refines_net:
            coarse_net = self.net
            coarse_losses = self._losses
            try:
                self._build_net(self._compute_theorem_radius())
            except ValueError:  # a finer net would exceed the size limit, so this one is the last
                self._refines_net = False
            if self._is_adaptive:
                self._losses = coarse_losses[_find_nearest_indices(coarse_net, self.net)]
        self._start_epoch()

    def _get_library_state(self) -> State:
        """Return the entries for `save` and pickle: the net, losses, rate and unanswered asks."""
        actions = saved_format.encode_exp3_actions(self._pending_actions, self.domain.dimension)
        return super()._get_library_state() | {
            StateKey.UTILITY_RANGE: self.utility_range,
            StateKey.REFINES_NET: self._refines_net,
            StateKey.HORIZON: self._horizon,
            StateKey.ROUNDS_ON_NET: self._rounds_on_net,
            StateKey.LOSSES: self._losses,
            StateKey.EXP3_STATE: self._exp3_state,
            StateKey.PENDING_ACTIONS: actions,
        }

    def _set_library_state(self, state: State) -> None:
        """Validate and restore the net, losses, rate and unanswered asks from a saved `state`."""
        super()._set_library_state(state)
        arm_count = len(self.net)
        self.utility_range = validate_interval(state[StateKey.UTILITY_RANGE])
        self._refines_net = state[StateKey.REFINES_NET]
        self._horizon = validate_index(StateKey.HORIZON, state[StateKey.HORIZON])
        self._rounds_on_net = validate_index(
            StateKey.ROUNDS_ON_NET, state[StateKey.ROUNDS_ON_NET], self._horizon
        )
        self._losses = validate_array(StateKey.LOSSES, state[StateKey.LOSSES], (arm_count,))
        self._exp3_state = validate_array(
            StateKey.EXP3_STATE, state[StateKey.EXP3_STATE], (saved_format.EXP3_STATE_LENGTH,)
        )
        loss_stats = exp3_sum_tree.view_state(self._exp3_state)["loss_stats"]
        self._is_adaptive = bool(loss_stats["enabled"])
        self._rebuild_sum_tree()
        actions = saved_format.decode_exp3_actions(
            state[StateKey.PENDING_ACTIONS], self.domain.dimension, self.radius, arm_count
        )
        self._pending_actions = PendingActions(actions)


def _find_nearest_indices(net: Array, points: Array) -> Array:
    """Return, for each of the `points`, the index of the nearest point of `net`.

    Both have shape (count, dimension), or else shape (count,), and `net` is then ascending.
    """
    if net.ndim == 1:
        midpoints = (net[:-1] + net[1:]) / 2
        return np.searchsorted(midpoints, points)
    from scipy.spatial import KDTree  # imported late, because that is slow

    indices: Array = KDTree(net).query(points)[1]
    return indices
