"""The keys and dtypes of a saved learner are those of the stored files of format 5."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import dispersion as dp

SAVED = Path(__file__).parents[1] / "saved_learners"
UNIT = (0, 1)
PRIVACY_BUDGET = {"epsilon": 1, "delta": 0.3, "horizon": 300, "utility_range": UNIT}
# By the name of its fixture: a function of `rng` that creates the learner, and its curves' degree.
CASES = {
    "forecaster-tracking": (partial(dp.Forecaster, UNIT, tracking=True), 0),
    "forecaster-polynomial": (partial(dp.Forecaster, UNIT, tracking=True, minimise=True), 2),
    "net": (partial(dp.NetForecaster, UNIT, 0.05), 1),
    "net-ball": (partial(dp.NetForecaster, dp.Ball(1, 0.5, 0.5), 0.05, rate=0.5), 0),
    "exp3-open": (partial(dp.Exp3, UNIT), 1),
    "semi-bandit-open": (partial(dp.SemiBandit, UNIT, tracking=True), 0),
    "private": (partial(dp.PrivateForecaster, UNIT, **PRIVACY_BUDGET), 2),
}
each_case = pytest.mark.parametrize("name", CASES)


def create_curves(degree, count, seed):
    """Return `count` random curves of this `degree`, each with four pieces and values in [0, 1]."""
    rng = np.random.default_rng(seed)
    curves = []
    for _ in range(count):
        edges = [0, *np.sort(rng.random(3)), 1]
        curves.append(dp.Piecewise(edges, rng.random((4, degree + 1)) / (degree + 1)))
    return curves


def tell_feedback(learner, curve, choice):
    """Answer the ask that returned `choice`, with the kind of feedback that `learner` takes."""
    learner.tell(curve(choice) if learner.feedback == "reward" else curve, choice=choice)


def create_trained_learner(name):
    """Return the learner that the fixture `name` holds, and the choices of its open asks."""
    create_learner, degree = CASES[name]
    learner = create_learner(rng=np.random.default_rng(0))
    open_choices = []
    for round_index, curve in enumerate(create_curves(degree, 90, seed=1)):
        if round_index % 20 == 9:  # Exp3 refines its net in round 64, between two of these
            open_choices.append(learner.ask())
        tell_feedback(learner, curve, learner.ask())
    return learner, open_choices


def continue_run(name, learner, open_choices):
    """Answer the open asks, and return the choices of 40 more rounds."""
    curves = create_curves(CASES[name][1], 40, seed=2)
    for curve, choice in zip(curves, open_choices, strict=False):
        tell_feedback(learner, curve, choice)
    return dp.play(learner, curves).choices


def read_layout(path):
    """Return the header of a saved learner, with each value replaced by its type or dtype."""
    with np.load(path) as archive:
        arrays = dict(archive)

    def describe_entry(entry):
        if isinstance(entry, list):
            return [describe_entry(item) for item in entry]
        if not isinstance(entry, dict):
            return type(entry).__name__
        if entry.keys() == {"array"}:
            array = arrays[entry["array"]]
            return array.dtype.descr, array.shape[1:]
        return {key: describe_entry(value) for key, value in entry.items()}

    return describe_entry(json.loads(arrays["header"].tobytes()))


@each_case
def test_stored_learner_continues_with_the_recorded_choices(name):
    recorded = np.load(SAVED / "next_choices.v5.npz")
    choices = continue_run(name, dp.load_learner(SAVED / f"{name}.v5"), recorded[f"{name} open"])
    assert choices == pytest.approx(recorded[name], abs=1e-12)


@each_case
def test_new_save_has_the_stored_keys_and_dtypes(name, tmp_path):
    learner, _ = create_trained_learner(name)
    learner.save(tmp_path / "saved")
    assert read_layout(tmp_path / "saved") == read_layout(SAVED / f"{name}.v5")


@each_case
def test_loading_and_saving_keeps_every_stored_byte(name, tmp_path):
    dp.load_learner(SAVED / f"{name}.v5").save(tmp_path / "saved")
    with np.load(SAVED / f"{name}.v5") as stored, np.load(tmp_path / "saved") as saved:
        assert saved.files == stored.files
        for member in stored.files:
            assert saved[member].tobytes() == stored[member].tobytes(), member


def test_seed_entropy_that_is_stored_as_an_array_spawns_the_same_children():
    loaded = dp.load_learner(SAVED / "array-entropy.v5")
    expected = dp.NetForecaster(UNIT, 0.05, rng=0)
    assert loaded.rng.spawn(1)[0].random() == expected.rng.spawn(1)[0].random()
