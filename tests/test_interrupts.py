"""Ctrl-C raises KeyboardInterrupt, and leaves the interrupted object usable."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import dispersion as dp
from dispersion.problems.knapsack import instance as knapsack_instance

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")


def repeat_until_interrupted(function, delay_seconds=0.02):
    """Call `function` in a loop, and assert that a timer's `KeyboardInterrupt` ends the loop."""
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, delay_seconds)
            while True:
                function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.parametrize("kind", ["step", "linear", "semi-bandit"])
def test_interrupted_learner_has_a_valid_state(kind, rng, tmp_path):
    if kind == "linear":
        curves = dp.Curves(auction.curve((0, 1)) for auction in dp.random_auctions(5000, rng=rng))
    else:
        curves = dp.thresholds(rng.random(100_000), rng.random(100_000) < 0.5)
    learner_class = dp.SemiBandit if kind == "semi-bandit" else dp.Forecaster
    dp.play(learner_class((0, 1)), curves[:300])  # compiles the kernels before any timer starts
    learner = learner_class((0, 1), rate=0.01)
    for _ in range(3):
        repeat_until_interrupted(lambda learner=learner: dp.play(learner, curves))
        learner.save(tmp_path / "saved")
        learner = dp.load_learner(tmp_path / "saved")  # validates the tree's invariants
    assert np.isfinite(dp.play(learner, curves[:300]).expected_regret)


def test_kernel_that_returns_several_arrays_can_be_interrupted(rng):
    (problem,) = dp.random_independent_sets(1, 20_000, 3e-4, rng)
    expected_value = problem.solve(1).value
    for _ in range(5):
        repeat_until_interrupted(lambda: problem.solve(1))
    assert problem.solve(1).value == expected_value


def test_knapsack_optimum_can_be_interrupted(rng):
    sizes = rng.integers(10**6, 10**7, 300)
    hard_problem = dp.Knapsack(sizes + 10**5, sizes, sizes.sum() // 2)
    small_problem = dp.Knapsack([3, 2, 2], [3, 2, 2], 4)
    assert small_problem.optimum().value == 4
    repeat_until_interrupted(lambda: hard_problem.optimum(time_limit=1e6), delay_seconds=0.3)
    assert small_problem.optimum().value == 4


@pytest.mark.parametrize("kind", dp.PISINGER_CLASSES)
def test_knapsack_curve_does_not_depend_on_chunk_size(kind, rng, monkeypatch):
    item_count = 200
    (problem,) = dp.pisinger_knapsacks(kind, 1, item_count, rng=rng)
    expected = problem.curve((-1, 3))
    # A chunk's budget is this constant plus the number of items, so it becomes 0.
    monkeypatch.setattr(knapsack_instance, "_STEPS_PER_CHUNK", -item_count)
    assert np.array_equal(problem.curve((-1, 3)).table, expected.table, equal_nan=True)


def restore_default_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_command_exits_on_sigint_without_a_traceback():
    command = [sys.executable, "-m", "dispersion", "tune", "knapsack", "/dev/stdin"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore_default_sigint
    ) as process:
        process.stdin.write(b"\n" * 2**20)  # more than a pipe holds, so the command is reading
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
        assert process.stderr.read() == b""
