"""The result of a game: its rewards, and its regret against the best parameters in hindsight."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dispersion._conventions import get_sign
from dispersion._kernels.running_best import compute_prefix_regrets
from dispersion._kernels.table import apply_sign, get_edges
from dispersion._typing import Array
from dispersion._validation import validate_count
from dispersion.piecewise import Curves, PlayableBatch, TunableBatch, get_coordinate_curves

if TYPE_CHECKING:
    import pandas as pd

# Limits of `Run.shifting_regret`. Both are arbitrary, and only reject unreasonable requests.
_MAX_SEGMENTS = 10**9
_MAX_STEPS = 3e10  # rounds × segments × comparators, in the dynamic programme


class Best(NamedTuple):
    """The best fixed parameter in hindsight, and its total utility."""

    parameter: float | Array
    value: float


class _ComparatorRegrets(NamedTuple):
    """The learner's regret against a finite set of comparators."""

    by_comparator: Array  # after the last round, of shape (comparators,)
    by_round: Array  # against the best comparator up to each round, of shape (rounds,)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The record of a game. Regret is against the best fixed parameter in hindsight.

    `choices`, `rewards` and `expected_rewards` have an entry for each round. An expected reward is
    the exact mean of the round's utility under the distribution that the learner drew from. It is
    NaN for a learner that does not reveal its distribution.

    `rivals` holds the comparators that regret is against, or is None for the whole domain. With
    `minimise`, the rewards are costs.
    """

    utilities: PlayableBatch
    rivals: Array | None
    choices: Array
    rewards: Array
    expected_rewards: Array
    minimise: bool = False

    @property
    def best(self) -> Best:
        """The best fixed parameter and its total utility."""
        return self._best_and_regret[0]

    @property
    def best_by_round(self) -> Array:
        """For each round, the best total that a fixed parameter had reached by then."""
        totals: Array = np.cumsum(self.rewards) + self._sign * self._prefix_regrets
        return totals

    @property
    def regret(self) -> float:
        """The total utility of `best` minus the total reward, or for costs the reverse."""
        return self._best_and_regret[1]

    @property
    def expected_regret(self) -> float:
        """The regret of the expected rewards, which has no sampling error from the draws."""
        return self.regret + float(np.sum(self._reward_deviations))

    @property
    def regret_by_round(self) -> Array:
        """For each round, the regret had the game ended there."""
        return self._prefix_regrets.copy()

    @property
    def expected_regret_by_round(self) -> Array:
        """For each round, the expected regret had the game ended there."""
        regrets: Array = self._prefix_regrets + np.cumsum(self._reward_deviations)
        return regrets

    def shifting_regret(self, segments: int, *, expected: bool = False) -> float:
        """Return the exact regret against the best sequence of at most `segments` parameters.

        The comparator plays each of them for consecutive rounds. With `expected`, the learner's
        expected rewards replace its realised ones.

        For P pieces in all and T rounds, each segment takes O(P log P) time on step functions, and
        O(TP) on linear pieces. Other utilities need the comparators of ``play(..., against=...)``.
        """
        segments = validate_count("segments", segments, _MAX_SEGMENTS)
        sampling_error = float(np.sum(self._reward_deviations)) if expected else 0.0
        comparators = self.rivals
        if comparators is None:
            curves, *other_coordinates = get_coordinate_curves(self.utilities)
            if other_coordinates or curves.degree == 2:
                raise ValueError(
                    "shifting regret on quadratic pieces or several parameters needs comparators: "
                    "pass `against` to play()"
                )
            if curves.degree == 0:
                regrets = self._compute_coordinate_regrets(curves, self.choices, segments)
                return float(regrets[-1]) + sampling_error
            # A sum of linear pieces is largest at the first or the last float of one of them.
            edges = get_edges(curves.table)
            comparators = np.union1d(edges, np.nextafter(edges, curves.domain[0]))
        return self._compute_shifting_regret(comparators, segments) + sampling_error

    def to_frame(self) -> pd.DataFrame:
        """Return a `pandas.DataFrame` of each round's choice, rewards and regrets so far."""
        import pandas as pd

        columns: dict[str, Array] = {"round": np.arange(1, len(self.rewards) + 1)}
        choices = self._choices_by_coordinate
        if len(choices) == 1:
            columns["choice"] = choices[0]
        else:
            columns |= {f"choice_{index}": values for index, values in enumerate(choices)}
        columns["reward"] = self.rewards
        columns["expected_reward"] = self.expected_rewards
        columns["regret"] = self._prefix_regrets
        columns["expected_regret"] = self.expected_regret_by_round
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        regrets = f"regret {self.regret:.6g}, expected regret {self.expected_regret:.6g}"
        return f"<Run of {len(self.rewards):,} rounds: {regrets}>"

    @property
    def _sign(self) -> float:
        """1 if the rewards are utilities, and -1 if they are costs."""
        return get_sign(self.minimise)

    @property
    def _choices_by_coordinate(self) -> Array:
        """The learner's choices, of shape (dimension, rounds)."""
        return self.choices.reshape(len(self.choices), -1).T

    @property
    def _reward_deviations(self) -> Array:
        """Each round's realised reward minus its expected reward, negated for costs."""
        deviations: Array = self._sign * (self.rewards - self.expected_rewards)
        return deviations

    # Below, rewards are subtracted round by round. The difference of two large totals would lose
    # the regret to cancellation.

    @cached_property
    def _best_and_regret(self) -> tuple[Best, float]:
        """The best fixed parameter with its total utility, and the regret against it."""
        if self.rivals is not None:
            regrets = self._comparator_regrets.by_comparator
            total = self._sign * regrets.max() + self.rewards.sum()
            return Best(self.rivals[regrets.argmax()], float(total)), float(regrets.max())
        assert isinstance(self.utilities, TunableBatch)  # any other batch has comparators
        parameter, _ = self.utilities.best(self._sign)
        values = self.utilities(parameter)
        regret = np.sum(self._sign * (values - self.rewards))
        return Best(parameter, float(values.sum())), float(regret)

    @cached_property
    def _prefix_regrets(self) -> Array:
        """The regret after each round, against the best parameter so far. Shape (rounds,)."""
        if self.rivals is not None:
            return self._comparator_regrets.by_round
        coordinates = get_coordinate_curves(self.utilities)
        regrets_by_coordinate = [
            self._compute_coordinate_regrets(curves, choices)
            for curves, choices in zip(coordinates, self._choices_by_coordinate, strict=True)
        ]
        regrets: Array = np.sum(regrets_by_coordinate, axis=0)
        return regrets

    @cached_property
    def _comparator_regrets(self) -> _ComparatorRegrets:
        """The final regret against each comparator point, and the largest after each round."""
        assert self.rivals is not None
        final_regrets = np.zeros(len(self.rivals))
        maxima = []
        for block in self._iter_round_regrets(self.rivals):
            cumulative_regrets = final_regrets + np.cumsum(block, axis=0)
            maxima.append(cumulative_regrets.max(axis=1))
            final_regrets = cumulative_regrets[-1]
        return _ComparatorRegrets(final_regrets, np.concatenate(maxima))

    def _iter_round_regrets(self, comparators: Array) -> Iterator[Array]:
        """Yield each round's regret against each comparator, in blocks of consecutive rounds.

        A block has shape (rounds in the block, comparators).
        """
        start = 0
        for values in self.utilities.iter_matrix_blocks(comparators):
            stop = start + len(values)
            yield self._sign * (values - self.rewards[start:stop, None])
            start = stop

    def _compute_coordinate_regrets(
        self, curves: Curves, choices: Array, segments: int = 1
    ) -> Array:
        """Return the regret of `choices` on one coordinate's `curves`, after each round.

        The comparator plays up to `segments` parameters in sequence. The shape is (rounds,).
        """
        table = apply_sign(curves.table, self._sign)
        return compute_prefix_regrets(table, curves.starts, self._sign * curves(choices), segments)

    def _compute_shifting_regret(self, comparators: Array, segments: int) -> float:
        """Return the regret against the best sequence of at most `segments` of the `comparators`.

        It is a dynamic programme, and raises `ValueError` if that needs over `_MAX_STEPS` steps.
        """
        round_count = len(self.utilities)
        segments = min(segments, round_count)
        if len(comparators) * segments * round_count > _MAX_STEPS:
            raise ValueError(
                f"{round_count:,} rounds, {segments:,} segments and {len(comparators):,} "
                f"comparators take over {_MAX_STEPS:.0e} steps; play with fewer points as `against`"
            )
        # Entry (j, i) is the largest regret so far with at most j switches, ending at comparator i.
        regrets = np.zeros((segments, len(comparators)))
        for block in self._iter_round_regrets(comparators):
            for round_regrets in block:
                best_before_switch = regrets[:-1].max(axis=1, keepdims=True)
                np.maximum(regrets[1:], best_before_switch, out=regrets[1:])
                regrets += round_regrets
        return float(regrets[-1].max())
