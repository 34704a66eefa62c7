"""A saved learner loads into the class that it had, with every attribute, or saving raises."""

import copy
import gc
import sys
import types
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest

import dispersion as dp

UNIT_INTERVAL = (0, 1)
SAVED_DIRECTORY = Path(__file__).parents[1] / "saved_learners"
CURVES = dp.thresholds(np.linspace(0.1, 0.9, 80), True)
OPTIONS_BY_LEARNER_CLASS = {
    dp.Forecaster: {"tracking": True},
    dp.NetForecaster: {"radius": 0.1},
    dp.Exp3: {},
    dp.SemiBandit: {},
    dp.PrivateForecaster: {"epsilon": 1, "delta": 0.1, "horizon": 99, "utility_range": (0, 1)},
}


class Recorder(dp.Learner):
    """A learner that always plays 0.5. The saved file `recorder.v5` names this class."""

    def ask(self):
        return 0.5

    def tell(self, utility):
        pass


@pytest.fixture
def path(tmp_path):
    """Return a path for a saved learner, at which no file exists yet."""
    return tmp_path / "learner.npz"


@pytest.fixture
def define_class(monkeypatch):
    """Return a function that runs a class statement in a module, as a notebook's cell does."""

    def define_learner_class(module_name, name, choice):
        """Define and return the class `name` in `module_name`. It always plays `choice`."""
        if module_name not in sys.modules:
            monkeypatch.setitem(sys.modules, module_name, types.ModuleType(module_name))
        members = {"ask": lambda _: choice, "tell": lambda *_: None, "__module__": module_name}
        learner_class = type(name, (dp.Learner,), members)
        monkeypatch.setattr(sys.modules[module_name], name, learner_class, raising=False)
        return learner_class

    return define_learner_class


def test_current_definition_is_loaded(define_class, path):
    stale_learner = define_class("notebook", "Rerun", 0.1)()
    stale_learner.save(path)
    current_class = define_class("notebook", "Rerun", 0.9)
    define_class("other_module", "Rerun", 0.5)
    assert type(dp.load_learner(path)) is current_class


def test_ambiguous_or_moved_class_needs_learner_class(define_class, path):
    classes = [type("Twin", (Recorder,), {}) for _ in range(2)]
    classes[0]().save(path)
    with pytest.raises(ValueError, match=r"2 classes.*learner_class="):
        dp.load_learner(path)
    assert type(dp.load_learner(path, classes[0])) is classes[0]
    with pytest.raises(ValueError, match="derives from"):
        dp.load_learner(path, dp.Exp3)


def test_script_class_loads_after_an_import(define_class, path):
    type("Scripted", (Recorder,), {"__module__": "__main__"})().save(path)
    gc.collect()  # the script has ended
    imported_class = define_class("script", "Scripted", 0.1)
    assert type(dp.load_learner(path)) is imported_class


def test_user_class_does_not_shadow_a_library_class_of_the_same_name(define_class, path):
    user_class = define_class("__main__", "Exp3", 0.1)
    assert type(dp.load_learner(SAVED_DIRECTORY / "exp3.v1")) is dp.Exp3
    for learner in (dp.Exp3(UNIT_INTERVAL), user_class()):
        learner.save(path)
        assert type(dp.load_learner(path)) is type(learner)


@pytest.mark.parametrize("base", OPTIONS_BY_LEARNER_CLASS)
def test_subclass_keeps_its_attributes_and_only_those(base, path):
    subclass = type(f"Logging{base.__name__}", (base,), {"__slots__": ("limit",)})
    learner = subclass(UNIT_INTERVAL, **OPTIONS_BY_LEARNER_CLASS[base], rng=0)
    dp.play(learner, CURVES)
    learner.limit = 3
    learner.history = [np.float32(0.1), np.uint8(3), {"array": np.arange(2), "note": None}]
    learner.save(path)
    for loaded in (dp.load_learner(path), copy.deepcopy(learner)):
        assert loaded.limit == 3
        assert repr(loaded.history) == repr(learner.history)
        assert loaded.__getstate__()["own"].keys() == {"limit", "history"}
        assert loaded.ask() == copy.deepcopy(learner).ask()


def create_cycle():
    """Return a list that contains itself."""
    cycle = []
    cycle.append(cycle)
    return cycle


MATRIX = np.zeros((2, 2))


@pytest.mark.parametrize(
    "value",
    [
        defaultdict(int),
        Counter(),
        OrderedDict(),
        np.ma.zeros(2),
        {"array": "array0"},
        [[0]] * 2,
        [MATRIX, MATRIX[1]],
        create_cycle(),
        np.datetime64("2027-01-01"),
        np.random.default_rng(0),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize(
    "learner", [Recorder(), dp.Forecaster(UNIT_INTERVAL)], ids=["user", "library"]
)
def test_saving_an_attribute_that_cannot_round_trip_raises(learner, value, path):
    learner.table = value
    with pytest.raises(TypeError, match=r"cannot save .*: table"):
        learner.save(path)
    assert not path.exists()
    assert type(copy.deepcopy(learner).table) is type(value)


def test_user_learner_may_store_any_value_as_rounds_and_rng(path):
    learner = Recorder()
    vars(learner).update(rounds=[1], rng=None, rows=[*MATRIX])
    learner.save(path)
    loaded = dp.load_learner(path)
    assert loaded.rounds == [1]
    assert loaded.rng is None


def test_version_5_file_loads():
    learner = dp.load_learner(SAVED_DIRECTORY / "recorder.v5", Recorder)
    assert repr(learner.history) == "[np.float32(0.5), array([0, 1]), {'note': None}]"


@pytest.mark.parametrize("learner_class", [dp.Exp3, dp.SemiBandit])
def test_cancel_ask_closes_the_ask_without_changing_the_distribution(learner_class):
    learner = learner_class(UNIT_INTERVAL, rng=0)
    dp.play(learner, CURVES)
    expected_mean = learner.distribution().mean(CURVES[40])
    first = learner.ask()
    second = learner.ask()
    with pytest.raises(RuntimeError, match=r"2 asks are open.*cancel_ask"):
        learner.tell(0.5)
    with pytest.raises(ValueError, match="no open ask"):
        learner.cancel_ask(7.0)
    learner.cancel_ask(first)
    assert learner.rounds == 80
    assert learner.distribution().mean(CURVES[40]) == expected_mean
    learner.tell(CURVES[0](second) if learner.feedback == "reward" else CURVES[0])
    assert learner.rounds == 81
    assert learner.open_asks == 0
    with pytest.raises(RuntimeError, match="out of turn"):
        learner.cancel_ask()


@pytest.mark.parametrize("learner_class", [dp.Exp3, dp.Forecaster])
def test_dict_domain_raises_and_suggests_the_list_form(learner_class):
    with pytest.raises(ValueError, match=r"domain must be .* \[\(0.0, 1.0\), \(2.0, 3.0\)\]"):
        learner_class({"rate": UNIT_INTERVAL, "depth": (2, 3)})


def test_state_from_an_overridden_getstate_is_validated(path):
    class Counting(Recorder):
        def __getstate__(self):
            return super().__getstate__() | {"counts": {1: 2}}

    with pytest.raises(TypeError, match="counts is the dict"):
        Counting().save(path)


def test_saving_a_sole_attribute_with_a_reserved_name_raises(path):
    learner = dp.Exp3(UNIT_INTERVAL)
    learner.array = np.arange(3)
    with pytest.raises(TypeError, match="rename it"):
        learner.save(path)


def test_loaded_generator_spawns_the_same_children(path):
    learner = Recorder(rng=0)
    learner.rng.spawn(2)
    learner.save(path)
    assert dp.load_learner(path).rng.spawn(1)[0].random() == learner.rng.spawn(1)[0].random()
