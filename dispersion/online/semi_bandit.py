"""Semi-bandit feedback: the reward, and an interval on which the utility has that value."""

import math
from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np

from dispersion._conventions import get_worst_and_best
from dispersion._kernels import semi_bandit as policy
from dispersion._kernels.learning_rate import get_rate, get_reported_rate
from dispersion._kernels.loss_statistics import create_loss_stats
from dispersion._kernels.snapshots import Snapshots
from dispersion._kernels.step_weights import StepWeights
from dispersion._typing import Seed
from dispersion._validation import validate_interval, validate_reward
from dispersion.online import saved_format
from dispersion.online.capabilities import Capability, declare_capabilities
from dispersion.online.distributions import ImplicitDistribution, StepDensity
from dispersion.online.learner import BaseLearner, RoundResults, require_same_domain
from dispersion.online.pending_actions import PendingActions, SemiBanditAction
from dispersion.online.saved_format import State, StateKey
from dispersion.online.weights import ExponentialWeights
from dispersion.piecewise import Piece, Piecewise, PlayableBatch, get_coordinate_curves


@declare_capabilities(Capability.DISTRIBUTION, Capability.PLAY_BLOCK)
class SemiBandit(BaseLearner):
    """Exponential weights whose only feedback is the piece that contains its choice.

    The piece's loss is the top of `utility_range` minus its value. That loss is divided by the
    probability of choosing a point of the piece, and applied to the whole piece.

    Parameters
    ----------
    domain : (float, float)
        An interval `(low, high)`.
    rate : float or {"adaptive"}, optional
        A fixed learning rate λ. By default the rate adapts as for `Forecaster`, losses are measured
        from a running baseline, and a decreasing fraction of choices is uniform. No theorem covers
        that.
    tracking : bool, default=False
        Whether to follow a best parameter that moves, as `Forecaster` does.
    minimise : bool, default=False
        Whether the pieces' values are costs.
    utility_range : (float, float), default=(0.0, 1.0)
        Bounds `(low, high)` on all possible values.
    rng : int or Generator, optional
        A seed or a numpy generator. By default, the operating system supplies a seed.

    Examples
    --------
    >>> import dispersion as dp
    >>> learner = dp.SemiBandit((0, 3), rng=0)
    >>> for _ in range(50):
    ...     rho = learner.ask()
    ...     learner.tell(dp.trace_piece(lambda rho: 1 < rho < 2, rho, (0, 3)))
    ...
    >>> 1 <= learner.ask() < 2
    True
    """

    feedback = "piece"
    _LIBRARY_ATTRIBUTES = BaseLearner._LIBRARY_ATTRIBUTES | {
        "domain",
        "utility_range",
        "_loss_stats",
        "_pending_actions",
        "_snapshots",
        "_weights",
    }

    def __init__(
        self,
        domain: Sequence[float],
        *,
        rate: float | Literal["adaptive"] | None = None,
        tracking: bool = False,
        minimise: bool = False,
        utility_range: Sequence[float] = (0.0, 1.0),
        rng: Seed = None,
    ) -> None:
        self.domain = validate_interval(domain)
        self.utility_range = validate_interval(utility_range, "utility_range")
        fixed_rate = None if rate == "adaptive" else rate
        self._weights = ExponentialWeights(self.domain, fixed_rate, tracking)
        self._loss_stats = create_loss_stats(enabled=fixed_rate is None)
        self._snapshots = Snapshots.create_empty()
        self._pending_actions: PendingActions[SemiBanditAction] = PendingActions()
        super().__init__(minimise, rng)

    @property
    def rate(self) -> float:
        """The current learning rate. An adaptive one is infinite until a loss estimate varies."""
        return get_reported_rate(self._weights.schedule)

    @property
    def open_asks(self) -> int:
        """The number of choices from `ask` that still await feedback from `tell`."""
        return len(self._pending_actions)

    @property
    def _weight_tree(self) -> StepWeights:
        """The current tree of weights. Loss estimates are step functions, so it is a step tree."""
        return cast(StepWeights, self._weights.tree)

    @property
    def _best_reward(self) -> float:
        """The end of `utility_range` whose loss is 0."""
        return get_worst_and_best(self.utility_range, self._sign)[1]

    def distribution(self) -> ImplicitDistribution:
        """Return the distribution of the next choice, as an object with `mean(utility)`."""
        return ImplicitDistribution(self._compute_mean)

    def _compute_mean(self, utility: Piecewise) -> float:
        """Return the expected value of `utility` at the next choice, exploration included."""
        require_same_domain((self.domain,), (utility.domain,))
        with self._lock:
            weighted_mean = self._weights.compute_mean(utility.table)
            exploration_rate = policy.compute_exploration_rate(self._loss_stats)
        uniform_mean = StepDensity(self.domain, [1]).mean(utility)
        return weighted_mean + exploration_rate * (uniform_mean - weighted_mean)

    def ask(self) -> float:
        """Draw a parameter from the domain.

        The learner remembers the draw until `tell` gives its piece, or `cancel_ask` discards it.
        """
        with self._lock:
            choice, exploration_rate = policy.sample_choice(
                self._weight_tree.nodes, self._loss_stats, self.domain, self.rng.random()
            )
            action = SemiBanditAction(choice, self.rounds, exploration_rate)
            self._pending_actions.add_action(action)
            return choice

    def tell(self, feedback: Any, choice: Any = None) -> None:
        """Learn from the piece that contains `choice`, which must be from an unanswered `ask`.

        `feedback` is a `Piece`, a triple (left, right, value), or a step function, of which only
        that piece is used. `choice` may be omitted if only one ask awaits feedback. Asks may be
        answered in any order.
        """
        with self._lock:
            action = self._pending_actions.find_action(choice)
            left, right, value = self._validate_piece(feedback, action.choice)
            weight_fraction = math.nan  # the kernel then reads it from the current weights
            if action.round_index != self.rounds:
                weight_fraction = self._snapshots.compute_weight_fraction(
                    action.round_index, self.domain, left, right
                )
            self._pending_actions.remove_action(action)
            self._snapshot_if_needed()

            tree = self._weight_tree
            self._snapshots.invalidate_interval(tree.nodes, left, right)
            old_rate = get_rate(tree.schedule)
            policy.update_loss(
                tree.reserve_nodes(policy.ESTIMATE_EDGE_COUNT),
                self._loss_stats,
                self.domain,
                (left, right),
                abs(self._best_reward - value),
                weight_fraction,
                action.exploration_rate,
            )
            was_floor_due = self._weights.advance_floor_schedule(1, policy.ESTIMATE_ROW_COUNT)
            if was_floor_due or get_rate(tree.schedule) != old_rate:
                self._snapshots.invalidate_all()
            self.rounds += 1

    def cancel_ask(self, choice: Any = None) -> None:
        """Discard the oldest unanswered `ask` that returned `choice`, and learn nothing from it.

        `choice` may be omitted if only one ask awaits feedback. If the choice itself caused the
        failure, `tell` the worst value instead, or the learner will keep making it.
        """
        with self._lock:
            self._pending_actions.remove_action(self._pending_actions.find_action(choice))

    def _validate_piece(self, feedback: Any, choice: float) -> tuple[float, float, float]:
        """Return (left, right, value) of the piece in `feedback`, which must contain `choice`.

        `feedback` is a triple or a step function. If invalid, raise `TypeError` or `ValueError`.
        """
        if isinstance(feedback, Piecewise):
            if len(feedback.values) > 1:
                require_same_domain((self.domain,), (feedback.domain,))
            feedback = feedback.piece(choice)
        if not isinstance(feedback, tuple | list) or len(feedback) != len(Piece._fields):
            raise TypeError(
                f"a SemiBandit's feedback must be a piece (left, right, value), got {feedback!r}"
            )
        left, right = validate_interval(feedback[:2], "the piece")
        if not self.domain[0] <= left <= choice < right <= self.domain[1]:
            raise ValueError(
                f"the piece [{left}, {right}) must contain the choice {choice} "
                f"and lie in the domain {list(self.domain)}"
            )
        return left, right, validate_reward(feedback[2], *self.utility_range)

    def _snapshot_if_needed(self) -> None:
        """Archive the current weights if a choice that was drawn from them still awaits feedback.

        Call it before they change: late feedback needs its piece's probability at the time of the
        draw.
        """
        newest_action = self._pending_actions.get_newest()
        if newest_action is not None and newest_action.round_index == self.rounds:
            tree = self._weight_tree
            pending_rounds = (action.round_index for action in self._pending_actions)
            self._snapshots.add_snapshot(tree.nodes, tree.node_count, self.rounds, pending_rounds)

    def check_stream(self, utilities: PlayableBatch) -> None:
        """Raise unless the `utilities` are step functions on the domain, within `utility_range`."""
        require_same_domain((self.domain,), utilities.sides)
        if get_coordinate_curves(utilities)[0].degree > 0:
            raise ValueError("a SemiBandit plays step functions only")
        utilities.require_within(*self.utility_range)

    def play_block(self, utilities: PlayableBatch) -> RoundResults:
        """Play a round for each of the `utilities` in compiled code, like `ask` and `tell`.

        Returns each round's choice, its reward, and its expected reward before the draw.
        """
        blocks = []
        with self._lock:
            self._snapshot_if_needed()
            self._snapshots.invalidate_all()
            quantiles = self.rng.random(len(utilities))
            # The floor schedule counts the rows of the loss estimates, not those of the utilities.
            start_rows = policy.ESTIMATE_ROW_COUNT * np.arange(len(utilities) + 1)
            for block in self._weights.iter_blocks_between_floors(start_rows):
                round_count = block.stop - block.start
                edge_count = policy.ESTIMATE_EDGE_COUNT * round_count
                results = policy.play_rounds(
                    self._weight_tree.reserve_nodes(edge_count),
                    self._loss_stats,
                    utilities[block].table,
                    quantiles[block],
                    self._best_reward,
                )
                blocks.append(results)
                self.rounds += round_count
        return RoundResults.concatenate_blocks(blocks)

    def _get_library_state(self) -> State:
        """Return the entries for `save` and pickle: weights, loss statistics, unanswered asks."""
        # Compacting can merge snapshots. It is done in place, so that a copy continues identically.
        pending_rounds = (action.round_index for action in self._pending_actions)
        self._snapshots.compact_archive(pending_rounds, self._weight_tree.node_count)
        return super()._get_library_state() | {
            StateKey.WEIGHTS: self._weights.get_state(),
            StateKey.UTILITY_RANGE: self.utility_range,
            StateKey.LOSS_STATISTICS: self._loss_stats,
            **saved_format.encode_semi_bandit_actions(self._pending_actions, self._snapshots),
        }

    def _set_library_state(self, state: State) -> None:
        """Validate and restore the weights, loss statistics and unanswered asks from `state`."""
        super()._set_library_state(state)
        self._weights = ExponentialWeights.from_state(state[StateKey.WEIGHTS])
        is_step_tree = isinstance(self._weights.tree, StepWeights)
        saved_format.require_valid(is_step_tree, StateKey.WEIGHTS, "constant pieces")
        self.domain = self._weights.domain
        self.utility_range = validate_interval(state[StateKey.UTILITY_RANGE])
        self._loss_stats = saved_format.validate_array(
            StateKey.LOSS_STATISTICS,
            state[StateKey.LOSS_STATISTICS],
            (saved_format.LOSS_STATISTICS_LENGTH,),
        )
        actions, self._snapshots = saved_format.decode_semi_bandit_actions(state)
        self._pending_actions = PendingActions(actions)

    def __repr__(self) -> str:
        return f"<SemiBandit on {list(self.domain)}: {self.rounds:,} rounds, rate {self.rate:g}>"
