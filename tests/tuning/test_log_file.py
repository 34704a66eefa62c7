"""`storage=`: the same call resumes, and a file that does not fit is refused and left unchanged."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import dispersion as dp
from tests.tuning.costs import SQUARE, UNIT, Solvers

pytestmark = pytest.mark.filterwarnings("ignore:instance .* failed", "ignore:tuning was stopped")
SAVED_LOGS = Path(__file__).parents[1] / "saved_logs"
DEFAULT = {"step": 0.25}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "evaluations.db"


def tune_solvers(domain, storage, interrupts=(), **options):
    solvers = Solvers(12, np.random.default_rng(0), 9.0, interrupts)
    options = {"minimise": True, "budget": 40} | options
    return dp.tune(solvers.functions, domain, storage=storage, **options), solvers.calls


def summarize(best):
    return best.parameter, best.value, best.cross_validated(), best.gain_over(DEFAULT)


def query(path, statement):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("interrupt", [3, 150, 400])
@pytest.mark.parametrize("domain", [SQUARE, {"step": UNIT}])
def test_resumed_call_gives_the_uninterrupted_result(domain, interrupt, path):
    expected, expected_calls = tune_solvers(domain, None)
    _, first_calls = tune_solvers(domain, path, [interrupt])
    resumed, second_calls = tune_solvers(domain, path)
    assert len(first_calls) + len(second_calls) <= len(expected_calls) + 3 * 12
    assert summarize(resumed) == summarize(expected)
    validated, third_calls = tune_solvers(domain, path)
    assert summarize(validated) == summarize(expected)
    assert len(third_calls) == 12 + 2  # checks of the points, and of the baseline
    assert list(path.parent.iterdir()) == [path]


KILLED_PROGRAM = """
import os, signal, sys, dispersion as dp
calls = []
def compute_utility(x):
    calls.append(x)
    if len(calls) == 120:
        os.kill(os.getpid(), signal.SIGKILL)
    return x
dp.tune([compute_utility], (0, 1), storage=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
def test_kill_loses_no_finished_evaluation(path):
    assert subprocess.run([sys.executable, "-c", KILLED_PROGRAM, path]).returncode == -9
    calls = []
    assert dp.tune([lambda x: calls.append(x) or x], UNIT, storage=path).value == 1
    assert len(calls) == 200 - 118 + 2  # the first call was repeated; two values are checked


def test_failed_evaluations_are_tried_again(path):
    assert dp.tune([lambda k: k if k < 5 else None], (0, 9), integer=True, storage=path).value == 4
    assert query(path, "SELECT count(error) FROM evaluations") == [(5,)]
    assert dp.tune([abs], (0, 9), integer=True, storage=path).value == 9


def test_log_of_a_mistyped_call_is_started_afresh(path):
    with pytest.raises(ValueError, match="unexpected keyword"):
        dp.tune([lambda x: x], {"xx": UNIT}, storage=path)
    assert dp.tune([lambda x: x], {"x": UNIT}, storage=path).value == 1


def test_other_budget_and_workers_share_a_log(path):
    tune_solvers(SQUARE, path, n_jobs=2)
    assert len(tune_solvers(SQUARE, path)[1]) == 12
    assert (
        tune_solvers(SQUARE, path, budget=60)[0].mean
        == tune_solvers(SQUARE, None, budget=60)[0].mean
    )


def add(a, b, kind="x"):
    return a + b


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"curves": [add] * 3}, "instances 2"),
        ({"curves": {"p": add, "q": add}}, "labels"),
        ({"domain": {"a": (1, 3), "b": (1, 2)}}, "ranges"),
        ({"domain": {"b": (1, 2), "a": (1, 2)}}, "ranges"),
        ({"log": True}, "ranges"),
        ({"domain": {"a": (1, 2), "b": (1, 2), "kind": "y"}}, "fixed"),
        ({"curves": [add, lambda a, b: min(a + b, 3.9)]}, "instance 1 .* now gives 3.9"),
        ({"curves": [lambda a, b: 1 / 0, add]}, "instance 0 .* now gives ZeroDivisionError"),
    ],
)
def test_log_of_another_problem_is_refused_and_unchanged(changes, cause, path):
    arguments = {"curves": [add] * 2, "domain": {"a": (1, 2), "b": (1, 2)}, "storage": path}
    dp.tune(**arguments)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=f"evaluations.db.*{cause}"):
        dp.tune(**arguments | changes)
    assert path.read_bytes() == content


@pytest.mark.parametrize("kind", ["text", "database", "later version", "truncated"])
def test_other_file_is_refused_and_unchanged(kind, path):
    if kind == "text":
        path.write_text("notes\n" * 99)
    elif kind == "database":
        query(path, "CREATE TABLE trials (value)")
    else:
        dp.tune([abs], UNIT, storage=path)
        query(path, f"PRAGMA user_version = {2 if kind == 'later version' else 1}")
        path.write_bytes(path.read_bytes()[: -4096 if kind == "truncated" else None])
    content = path.read_bytes()
    with pytest.raises(ValueError, match=r"evaluations\.db"):
        dp.tune([abs], UNIT, storage=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "options", [{"exact": True}, {"budget": 0}, {"initial": [2]}, {"domain": None}]
)
def test_refused_call_creates_no_file(options, path):
    with pytest.raises(ValueError, match=r"storage|budget|initial"):
        dp.tune([abs], **{"domain": UNIT, "storage": path} | options)
    assert not path.exists()


def test_version_1_log_resumes(path):
    shutil.copy(SAVED_LOGS / "interval.v1.db", path)
    calls = []

    def build_function(centre):
        return lambda depth, kind: calls.append(depth) or (depth - centre) ** 2 / (depth != 1)

    functions = {"first": build_function(3), "second": build_function(5)}
    domain = {"depth": (1, 8), "kind": "fast"}
    best = dp.tune(functions, domain, integer=["depth"], minimise=True, storage=path)
    assert (best.parameter["depth"], best.value, best.gain_over({"depth": 20}).value) == (4, 1, 253)
    assert sorted(calls) == [1, 1, 3, 5, 8, 8, 20, 20]  # the failures, and the checks


@pytest.mark.parametrize("wrap", [lambda x: {"limit": [x]}, lambda x: {x}, np.array])
def test_log_with_other_fixed_data_is_refused(wrap, path):
    for _ in range(2):
        dp.tune([add], {"a": UNIT, "b": 0, "kind": wrap(1)}, storage=path)
    with pytest.raises(ValueError, match="another problem: it has fixed"):
        dp.tune([add], {"a": UNIT, "b": 0, "kind": wrap(2)}, storage=path)


def test_changed_baseline_is_refused(path):
    dp.tune([lambda x: 0 if x == "auto" else x] * 3, UNIT, storage=path).gain_over("auto")
    best = dp.tune([lambda x: 9 if x == "auto" else x] * 3, UNIT, storage=path)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"auto.*now gives 9"):
            best.gain_over("auto")


@pytest.mark.parametrize("damage", ["instance = 99", "setting = '[0.'", "value = 'x'"])
def test_damaged_row_is_refused(damage, path):
    dp.tune([abs], UNIT, storage=path)
    query(path, f"UPDATE evaluations SET {damage} WHERE rowid = 5")
    with pytest.raises(ValueError, match=r"evaluations\.db has a damaged row"):
        dp.tune([abs], UNIT, storage=path)
