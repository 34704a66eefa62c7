"""The loop over rounds: ask a learner for a parameter, evaluate the utility, and give feedback."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from dispersion._chunking import iter_timed_chunks
from dispersion._conventions import get_sign
from dispersion._typing import Array
from dispersion.online.capabilities import Capability, has_capability
from dispersion.online.learner import Learner, RoundResults
from dispersion.online.regret import Run
from dispersion.piecewise import Piecewise, PlayableBatch, create_batch, get_coordinate_curves
from dispersion.piecewise.protocol import evaluate_utility

# By a learner's `feedback`: what its `tell` receives, given the utility, its choice and the reward.
_FEEDBACK_FUNCTIONS: dict[str, Callable[[Any, Any, float], object]] = {
    "utility": lambda utility, choice, reward: utility,
    "reward": lambda utility, choice, reward: reward,
    "piece": lambda utility, choice, reward: Piecewise.piece(utility, choice),
}
# The first block is played before any has been timed, so it is kept short. Both are empirical.
_FIRST_BLOCK_ROWS = 20_000
_MAX_FIRST_BLOCK_ROUNDS = 128
_PROGRESS_DELAY_SECONDS = 2


def play(
    learner: Any,
    utilities: Iterable[Any],
    *,
    minimise: bool | None = None,
    against: ArrayLike | None = None,
    progress: bool = True,
) -> Run:
    """Let a learner choose a parameter before each utility, and give it the feedback it takes.

    Utilities are `Piecewise`, `Separable`, `Cells`, or functions of an array of points. For the
    first three, regret is against the exact optimum; for `Cells`, that of earlier rounds is against
    the final optimum and the net. A function has no known optimum, so regret is against the best
    point of the learner's net.

    Parameters
    ----------
    learner : Learner
        A `Learner`, or any object with `ask` and `tell`.
    utilities : iterable
        One for each round.
    minimise : bool, optional
        Whether the utilities are costs, and with them the run's `rewards`. Regret is then the
        excess over the minimum total. The default is the learner's own `minimise`.
    against : array-like, optional
        Parameters. If they are given, regret is against the best of them.
    progress : bool, default=True
        Whether a run that takes more than two seconds shows a progress bar.

    Returns
    -------
    Run
        The choices, the rewards and the regret.

    Examples
    --------
    >>> import dispersion as dp
    >>> run = dp.play(dp.Forecaster((0, 1), rate=1, rng=0), [dp.Piecewise([0, 0.25, 1], [1, 0])])
    >>> run.expected_regret
    0.75
    """
    sequence = create_batch(utilities)
    sign = _resolve_sign(learner, minimise)
    with learner._lock if isinstance(learner, Learner) else contextlib.nullcontext():
        sequence.require_values()
        if hasattr(learner, "check_stream"):
            learner.check_stream(sequence)
        initial_net = getattr(learner, "net", None)
        if against is None:
            comparators = sequence.get_comparators(initial_net, sign)
        else:
            comparators = _validate_comparators(sequence, against)
        results = _play_with_rollback(learner, sequence, progress)
        has_new_net = getattr(learner, "net", None) is not initial_net
        if against is None and has_new_net:
            comparators = sequence.get_comparators(learner.net, sign)
        return Run(sequence, comparators, *results, sign < 0)


def _resolve_sign(learner: object, minimise: bool | None) -> float:
    """Return -1 if `minimise` or the learner's own flag is true, and otherwise 1.

    Raise `ValueError` if both are set and they disagree.
    """
    learner_minimises = getattr(learner, "minimise", None)
    sign = min(get_sign(minimise), get_sign(learner_minimises))
    if None not in (minimise, learner_minimises) and minimise != learner_minimises:
        raise ValueError(f"the learner must be made with minimise={minimise} too")
    return sign


def _validate_comparators(sequence: PlayableBatch, against: ArrayLike) -> Array:
    """Return `against`, the parameters that regret is measured against, as an array.

    Raise if it is empty, or if the first utility of `sequence` cannot be evaluated there.
    """
    comparators = np.array(against, float)
    if comparators.ndim == 0 or len(comparators) == 0:
        raise ValueError(f"`against` must list at least one parameter, got {against!r}")
    evaluate_utility(sequence[0], comparators)
    return comparators


def _play_with_rollback(learner: Any, sequence: PlayableBatch, show_progress: bool) -> RoundResults:
    """Play all rounds of `sequence`, and restore a `Learner` to its initial state if one raises.

    Return each round's choice, reward and expected reward. A sequence that compiled code can play
    has been validated in advance, and is played with no rollback.
    """
    initial_state = None
    if isinstance(learner, Learner) and not sequence.supports_kernels:
        initial_state = learner.__getstate__()
    try:
        return _play_in_blocks(learner, sequence, show_progress)
    except Exception:
        if initial_state:
            learner.__setstate__(initial_state)
        raise


def _play_in_blocks(learner: Any, sequence: PlayableBatch, show_progress: bool) -> RoundResults:
    """Play all rounds of `sequence`, in blocks short enough for Ctrl-C and the progress bar.

    Return each round's choice, reward and expected reward.
    """
    can_play_blocks = has_capability(learner, Capability.PLAY_BLOCK)

    def play_block(block: PlayableBatch) -> RoundResults:
        """Play `block` with the learner's `play_block` if it can, and otherwise round by round."""
        results: RoundResults | None = learner.play_block(block) if can_play_blocks else None
        if results:
            return results
        return _play_sequentially(learner, block)

    slices = iter_timed_chunks(len(sequence), _choose_first_block_size(sequence))
    first_slice = next(slices)
    blocks = [play_block(sequence[first_slice])]  # before the progress bar, since it may compile
    with tqdm(
        total=len(sequence),
        initial=first_slice.stop,
        unit="round",
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=not show_progress,
    ) as progress_bar:
        for block_slice in slices:
            blocks.append(play_block(sequence[block_slice]))
            progress_bar.update(block_slice.stop - block_slice.start)
    return RoundResults.concatenate_blocks(blocks)


def _choose_first_block_size(sequence: PlayableBatch) -> int:
    """Return how many rounds of `sequence` to play in the first block, before any is timed."""
    if not sequence.supports_kernels:
        return 1
    row_count = sum(len(curves.table) for curves in get_coordinate_curves(sequence))
    return min(1 + int(_FIRST_BLOCK_ROWS * len(sequence) / row_count), _MAX_FIRST_BLOCK_ROUNDS)


def _play_sequentially(learner: Any, sequence: PlayableBatch) -> RoundResults:
    """Call the learner's `ask` and `tell` once for each utility. `play_block` must agree with this.

    Return each round's choice, reward and expected reward. The last is NaN if the learner has no
    `distribution` that describes its `ask`.
    """
    create_feedback = _FEEDBACK_FUNCTIONS[_get_feedback_kind(learner)]
    has_distribution = has_capability(learner, Capability.DISTRIBUTION)
    if getattr(learner, "open_asks", 0) and len(inspect.signature(learner.tell).parameters) < 2:
        raise RuntimeError(
            "an ask is still open: answer it, call cancel_ask(), or let your tell() take `choice`"
        )
    choices = []
    rewards = []
    expected_rewards = []
    for utility in sequence:
        expected_reward = learner.distribution().mean(utility) if has_distribution else math.nan
        choice = learner.ask()
        point = np.array(choice, float)
        reward = float(evaluate_utility(utility, point[None])[0])
        feedback = create_feedback(utility, choice, reward)
        if getattr(learner, "open_asks", 1) > 1:
            learner.tell(feedback, choice=choice)
        else:
            learner.tell(feedback)
        choices.append(point)
        rewards.append(reward)
        expected_rewards.append(expected_reward)
    return RoundResults(np.array(choices), np.array(rewards), np.array(expected_rewards))


def _get_feedback_kind(learner: object) -> str:
    """Return the learner's `feedback`: "utility" (the default), "reward" or "piece"."""
    kind = getattr(learner, "feedback", "utility")
    if not isinstance(kind, str):  # a user's class may use that name for something else
        return "utility"
    if kind not in _FEEDBACK_FUNCTIONS:
        raise ValueError(
            f"a learner's feedback is one of {list(_FEEDBACK_FUNCTIONS)}, not {kind!r}"
        )
    return kind
