"""A bandit's pending actions: the asks that have not yet received feedback."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

MAX_PENDING_ACTIONS = 100_000  # so that lost feedback cannot exhaust the memory
ChoiceKey = float | tuple[float, ...]  # a parameter in hashable form


# These two are not frozen, which would make each ask measurably slower.
@dataclass(slots=True)
class Exp3Action:
    """What `Exp3` must remember about an ask until its feedback arrives."""

    choice: ChoiceKey
    arm: int  # the index of `choice` in the net of that time
    probability: float  # with which it was drawn
    net_radius: float  # identifies that net


@dataclass(slots=True)
class SemiBanditAction:
    """What `SemiBandit` must remember about an ask until its feedback arrives."""

    choice: float
    round_index: int  # the number of rounds learned at the time of the draw
    exploration_rate: float  # the probability that the draw was uniform


class PendingActions[Action: (Exp3Action, SemiBanditAction)]:
    """Pending actions, oldest first. Beyond `MAX_PENDING_ACTIONS`, the oldest is discarded."""

    def __init__(self, actions: Iterable[Action] = ()) -> None:
        self._actions: OrderedDict[int, Action] = OrderedDict()  # by serial number
        self._serials_by_choice: dict[ChoiceKey, list[int]] = {}
        self._last_serial = 0
        for action in actions:
            self.add_action(action)

    def __len__(self) -> int:
        return len(self._actions)

    def __iter__(self) -> Iterator[Action]:
        return iter(self._actions.values())

    def get_newest(self) -> Action | None:
        """Return the latest draw that still awaits feedback, or None if there is none."""
        return next(reversed(self._actions.values()), None)

    def add_action(self, action: Action) -> None:
        """Keep `action`, a bandit's draw, until its feedback arrives.

        Beyond `MAX_PENDING_ACTIONS`, the oldest draw is discarded.
        """
        self._last_serial += 1
        self._actions[self._last_serial] = action
        self._serials_by_choice.setdefault(action.choice, []).append(self._last_serial)
        if len(self._actions) > MAX_PENDING_ACTIONS:
            self.remove_action(next(iter(self)))

    def find_action(self, choice: Any) -> Action:
        """Return the oldest draw of `choice` that awaits feedback, or raise `ValueError`.

        If `choice` is None, return the only such draw, or raise `RuntimeError` if there is not
        exactly one.
        """
        if choice is None:
            if len(self._actions) == 1:
                return self._actions[next(iter(self._actions))]
            if not self._actions:
                raise RuntimeError(
                    "out of turn: a bandit's tell() or cancel_ask() must answer an open ask()"
                )
            raise RuntimeError(
                f"{len(self):,} asks are open: pass choice= to identify one. If one will "
                "get no feedback, close it with cancel_ask(choice)"
            )
        key = choice if type(choice) is float else make_choice_key(choice)
        serials = self._serials_by_choice.get(key)
        if not serials:
            raise ValueError(
                f"no open ask chose {choice!r}. Pass what ask() returned, unrounded, and only "
                f"once; the latest {MAX_PENDING_ACTIONS:,} open asks are kept"
            )
        return self._actions[serials[0]]

    def remove_action(self, action: Action) -> None:
        """Remove the answered or cancelled draw `action`. It must be the oldest of its choice."""
        serials = self._serials_by_choice[action.choice]
        del self._actions[serials.pop(0)]
        if not serials:
            del self._serials_by_choice[action.choice]


def make_choice_key(choice: ArrayLike) -> ChoiceKey:
    """Return a parameter in hashable form: a float if it has one coordinate, or else a tuple."""
    coordinates: list[float] = np.ravel(np.asarray(choice, float)).tolist()
    return coordinates[0] if len(coordinates) == 1 else tuple(coordinates)
