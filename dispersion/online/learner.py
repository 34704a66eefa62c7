"""The learner protocol, `ask` and `tell`, and the base classes that add randomness and saving."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from dispersion._conventions import derive_generator, get_sign
from dispersion._typing import Array, Interval, Seed
from dispersion.online import saved_format, storage
from dispersion.online.class_lookup import LIBRARY_MODULE, ClassName, find_classes, get_class_name
from dispersion.online.own_attributes import encode_attributes, get_attributes, set_attributes
from dispersion.online.saved_format import State, StateKey


class RoundResults(NamedTuple):
    """The results of a block of rounds. Each array has one entry, or row, per round."""

    choices: Array
    rewards: Array
    expected_rewards: Array

    @classmethod
    def concatenate_blocks(cls, blocks: Iterable[tuple[Array, Array, Array]]) -> Self:
        """Return the choices, rewards and expected rewards of consecutive `blocks`, joined."""
        choices, rewards, expected_rewards = zip(*blocks, strict=True)
        return cls(
            np.concatenate(choices), np.concatenate(rewards), np.concatenate(expected_rewards)
        )


class Learner(ABC):
    """A learner has `ask` and `tell`. Any object with those two can `play`, subclass or not.

    Its `feedback` says what `tell` receives: the whole "utility" (the default), only the "reward",
    or the "piece" that contains its choice. Three more methods are optional:

    - `distribution()` returns what the next choice is drawn from, as a `Discrete`, a `StepDensity`,
      or anything else with `mean(utility)`. It is called before `ask`, and `play` then knows the
      expected regret exactly. A subclass with its own `ask` needs its own `distribution` too.
    - `check_stream(utilities)` receives the whole batch, and may raise before it is played.
    - `play_block(utilities)` plays many rounds at once, for speed. It returns their choices,
      rewards and expected rewards, or None to decline. A subclass with its own `ask`, `tell` or
      `distribution` is played round by round.

    The library's learners have all three, except that `PrivateForecaster` has no `play_block`. With
    equal seeds they make the same choices in blocks as round by round. Invalid feedback raises an
    exception and changes nothing, and they are thread-safe.

    Parameters
    ----------
    rng : int or Generator, optional
        A seed or a numpy generator. By default, the operating system supplies a seed.

    Examples
    --------
    >>> import dispersion as dp
    >>> class Coin(dp.Learner):
    ...     feedback = "reward"
    ...     def ask(self): return self.rng.choice([0.2, 0.8])
    ...     def tell(self, reward): pass
    ...     def distribution(self): return dp.Discrete([0.2, 0.8], [0.5, 0.5])
    ...
    >>> dp.play(Coin(rng=0), dp.thresholds([0.5] * 10, True)).expected_regret
    5.0
    """

    feedback: Literal["utility", "reward", "piece"] = "utility"
    #: How many rounds it has learned from, if its `tell` counts them.
    rounds: int
    _HOLDS_PRIVATE_DATA: ClassVar[bool] = False  # if true, only its owner can read a saved file
    # The attributes that `_get_library_state` covers. All others are saved under their own names.
    _LIBRARY_ATTRIBUTES: ClassVar[frozenset[str]] = frozenset()
    _lock: threading.RLock

    def __new__(cls, *_: Any, **__: Any) -> Self:
        """Create the lock and the round counter, even if a subclass never calls `__init__`."""
        learner = super().__new__(cls)
        learner._lock = threading.RLock()
        learner.rounds = 0
        return learner

    def __init__(self, rng: Seed = None) -> None:
        self.rng = derive_generator(rng)

    @abstractmethod
    def ask(self) -> Any:
        """Draw the parameter to play: a float, or an array with one entry per dimension.

        It may be called again before `tell`.
        """

    @abstractmethod
    def tell(self, feedback: Any, choice: Any = None) -> None:
        """Learn from one round.

        A bandit's feedback answers an ask. If several await feedback, `choice` says which: they may
        be answered in any order, and each counts with the probability that it had when drawn. Asks
        that drew an identical choice are answered oldest first. The latest 100,000 are kept. A
        bandit's `cancel_ask` discards one without feedback.

        A learner that receives whole utilities needs no ask, so past data can warm-start it.

        Parameters
        ----------
        feedback : Piecewise, float or Piece
            The round's utility. For `Exp3` its reward, and for `SemiBandit` its `Piece`.
        choice : float or ndarray, optional
            The parameter that this feedback answers, as `ask` returned it.
        """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file at `path` from which `load_learner` resumes exactly.

        Asks that await feedback can be answered after loading. Attributes that you added, in a
        subclass or otherwise, are saved too. They may hold numbers, strings, arrays, lists, and
        dicts with string keys. Anything else raises `TypeError`, as do two attributes that share a
        list, a dict or an array, and no file is changed.
        """
        class_name = get_class_name(type(self))
        with self._lock:
            try:
                state = self._encode_for_file()
                storage.write_state(path, class_name, state, is_private=self._HOLDS_PRIVATE_DATA)
            except TypeError as error:
                raise TypeError(f"cannot save {path}: {error}") from None

    def _encode_for_file(self) -> State:
        """Return the learner's state, with the entries that a user supplied encoded for a file.

        Raise `TypeError` if saving and loading would change one of them.
        """
        state = self.__getstate__()
        library_keys = state.keys() - {StateKey.OWN_ATTRIBUTES}
        if type(self).__getstate__ is Learner.__getstate__:
            # The state holds copies, so only the originals show which arrays share memory.
            encode_attributes(self._get_own_attributes())
        else:
            library_keys &= Learner.__getstate__(self).keys()
        for key in state.keys() - library_keys:
            if key == StateKey.OWN_ATTRIBUTES:
                state[key] = encode_attributes(state[key])
            else:
                state |= encode_attributes({key: state[key]})
        return state

    def _get_own_attributes(self) -> dict[str, Any]:
        """Return the attributes that a user or a subclass added to this learner, by name."""
        attributes = get_attributes(self)
        excluded = {"_lock", *self._LIBRARY_ATTRIBUTES}
        if isinstance(attributes.get("rng"), np.random.Generator):
            excluded.add("rng")
        return {name: value for name, value in attributes.items() if name not in excluded}

    def __getstate__(self) -> State:
        """Return a copy of the learner's whole state, for `save`, `pickle` and `copy`."""
        with self._lock:
            own_attributes = self._get_own_attributes()
            rng_state = None
            seed_sequence_state = None
            if isinstance(getattr(self, "rng", None), np.random.Generator):
                rng_state = self.rng.bit_generator.state
                seed_sequence_state = _get_seed_sequence_state(self.rng)
            state = {
                StateKey.RNG: rng_state,
                StateKey.SEED_SEQUENCE: seed_sequence_state,
                # A user's own `rounds` may be anything, and is among the own attributes.
                StateKey.ROUNDS: 0 if "rounds" in own_attributes else self.rounds,
                StateKey.VERSION: saved_format.VERSION,
                StateKey.LIBRARY_CLASS: _get_library_class_name(type(self)),
                StateKey.OWN_ATTRIBUTES: own_attributes,
            }
            state_copy: State = _copy_containers(state | self._get_library_state(), {})
            return state_copy

    def __setstate__(self, state: State) -> None:
        """Restore the learner from a `state` of any format. An existing generator is reused."""
        state = saved_format.migrate_state(state)
        rng_state = state[StateKey.RNG]
        if rng_state:
            if not hasattr(self, "rng"):
                seed_sequence_state = state.get(StateKey.SEED_SEQUENCE)
                self.rng = _create_generator(rng_state["bit_generator"], seed_sequence_state)
            self.rng.bit_generator.state = rng_state
        self.rounds = saved_format.validate_index(StateKey.ROUNDS, state[StateKey.ROUNDS])
        self._set_library_state(state)
        set_attributes(self, state.get(StateKey.OWN_ATTRIBUTES, {}))

    def _get_library_state(self) -> State:
        """Return the entries that a built-in subclass adds to the state for `save` and pickle.

        They hold the attributes in `_LIBRARY_ATTRIBUTES`, by `StateKey`. This base class has none.
        """
        return {}

    def _set_library_state(self, state: State) -> None:  # noqa: B027  (an optional hook)
        """Validate and restore a built-in subclass's attributes from the saved dict `state`.

        `__setstate__` calls this hook, the inverse of `_get_library_state`. Here it does nothing.
        """


class BaseLearner(Learner):
    """The base class of the library's learners, which maximise utilities or minimise costs."""

    _LIBRARY_ATTRIBUTES = frozenset({"minimise", "rounds"})
    #: Whether its feedback is a cost.
    minimise: bool

    def __init__(self, minimise: bool, rng: Seed) -> None:
        self.minimise = get_sign(minimise) < 0
        super().__init__(rng)

    @property
    def _sign(self) -> float:
        """The factor that turns feedback into a utility: -1 for costs, and otherwise 1."""
        return -1.0 if self.minimise else 1.0

    def _get_library_state(self) -> State:
        """Return the entry of the saved state that says whether the learner minimises."""
        return {StateKey.MINIMISE: self.minimise}

    def _set_library_state(self, state: State) -> None:
        """Restore `minimise` from a saved `state`. Formats 1 and 2 lack it, and always maximise."""
        self.minimise = bool(state.get(StateKey.MINIMISE))


def require_same_domain(
    learner_sides: tuple[Interval, ...], utility_sides: tuple[Interval, ...]
) -> None:
    """Raise `ValueError` if the two boxes differ. Empty `utility_sides` match any learner."""
    if utility_sides and learner_sides != utility_sides:
        raise ValueError(
            f"domains do not match: the learner is on {_format_box(learner_sides)}, "
            f"the utility on {_format_box(utility_sides)}"
        )


def _format_box(sides: tuple[Interval, ...]) -> str:
    """Return a box as text, such as "[0.0, 1.0] × [2.0, 3.0]"."""
    return " × ".join(str(list(side)) for side in sides)


def _get_seed_sequence_state(rng: np.random.Generator) -> State | None:
    """Return the state of the seed sequence from which `rng` spawns, or None if it has none."""
    seed_sequence = rng.bit_generator.seed_seq
    if not isinstance(seed_sequence, np.random.SeedSequence):
        return None
    state: State = dict(seed_sequence.state)
    if isinstance(state["entropy"], np.ndarray):
        # It may have any length, so as a stored array its shape could not be validated.
        state["entropy"] = state["entropy"].tolist()
    return state


def _create_generator(
    bit_generator_name: str, seed_sequence_state: State | None
) -> np.random.Generator:
    """Return a generator of the named kind, such as "PCG64", with a stored or new seed sequence."""
    classes = {subclass.__name__: subclass for subclass in np.random.BitGenerator.__subclasses__()}
    seed_sequence = np.random.SeedSequence(**(seed_sequence_state or {}))
    return np.random.Generator(classes[bit_generator_name](seed_sequence))


def _copy_containers(value: Any, copies: dict[int, Any]) -> Any:
    """Return `value` with its dicts, lists and arrays copied recursively, and all else shared.

    `copies` maps the `id` of each original to its copy, so that aliases and cycles are preserved.
    """
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is dict:
        copies[id(value)] = {}
        for key, item in value.items():
            copies[id(value)][key] = _copy_containers(item, copies)
    elif type(value) is list:
        copies[id(value)] = []
        copies[id(value)].extend(_copy_containers(item, copies) for item in value)
    elif isinstance(value, np.ndarray):
        copies[id(value)] = value.copy()
    return copies.get(id(value), value)


def load_learner(path: str | os.PathLike[str], learner_class: type[Learner] | None = None) -> Any:
    """Return the learner that `save` wrote. It goes on to make the choices that it would have made.

    A class of your own must be defined or imported first. It is found by its module and name, and
    its current definition is used. If several classes match, the call raises `ValueError`.

    Parameters
    ----------
    path : str or path
        The file that `save` wrote, in this release or an earlier one.
    learner_class : type, optional
        The class to load into, if it has been moved or renamed, or if several have its name.
    """
    class_name, state = storage.read_state(path)
    if learner_class is None:
        learner_class = _find_learner_class(path, class_name, StateKey.OWN_ATTRIBUTES in state)
    elif not (isinstance(learner_class, type) and issubclass(learner_class, Learner)):
        raise TypeError(f"learner_class must be a subclass of Learner, got {learner_class!r}")
    base_name = _get_library_class_name(learner_class)
    saved_base_name = state.get(StateKey.LIBRARY_CLASS, base_name)
    if saved_base_name != base_name:
        raise ValueError(
            f"{path} holds a {class_name.name!r} that derives from dispersion's "
            f"{saved_base_name}, but {learner_class!r} derives from {base_name}"
        )
    learner = Learner.__new__(learner_class)
    with storage.wrap_load_errors(path):
        learner.__setstate__(state)
    return learner


def _find_learner_class(
    path: str | os.PathLike[str], class_name: ClassName, has_own_attributes: bool
) -> type[Learner]:
    """Return the one learner class that matches the `class_name` in a file, or raise `ValueError`.

    `has_own_attributes` says whether the file at `path` has an entry for user-defined attributes.
    """
    classes = find_classes(Learner, class_name, has_own_attributes)  # type: ignore[type-abstract]
    if len(classes) == 1:
        return classes[0]
    origin = f" from the module {class_name.module!r}" if class_name.module else ""
    if classes:
        cause = f"and {len(classes)} classes have that name. Select one with learner_class="
    else:
        cause = "which is not a known kind of learner. Define or import it, or pass learner_class="
    raise ValueError(f"{path} holds a {class_name.name!r}{origin}, {cause}")


def _get_library_class_name(learner_class: type[Learner]) -> str:
    """Return the name of the nearest of the library's classes that `learner_class` derives from."""
    class_names = map(get_class_name, learner_class.__mro__)
    return next(name.name for name in class_names if name.module == LIBRARY_MODULE)
