"""How functions are called, what they may return, and what survives Ctrl-C or a dead worker."""

import io
import math
import os
import pickle
import random
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import dispersion as dp
from tests.tuning.costs import SQUARE, UNIT, Solvers

pytestmark = pytest.mark.filterwarnings("ignore:instance .* (failed|gave)")
MODULE_GENERATOR = np.random.default_rng(0)


class Tensor:
    """Has the conversion methods of a tensor with one entry."""

    def __init__(self, value):
        self._value = value

    def item(self):
        return self._value

    def __float__(self):
        return float(self._value)


@pytest.mark.parametrize(
    "wrap", [Tensor, Decimal, Fraction, np.array, np.float32, np.ma.array, pd.Series]
)
def test_scalar_types_are_accepted_everywhere(wrap):
    def compute_utility(rho):
        return wrap(0.75 if rho > 0.5 else 0.25)

    assert dp.tune([compute_utility], UNIT).value == 0.75
    assert dp.tune([compute_utility], UNIT, exact=True).value == 0.75
    assert dp.tune_private([compute_utility] * 9, UNIT, epsilon=99, utility_range=UNIT) > 0.5
    for learner, feedback in [(dp.Exp3(UNIT), wrap(0.5)), (dp.SemiBandit(UNIT), (0, 1, wrap(0.5)))]:
        learner.ask()
        learner.tell(feedback)
        assert learner.rounds == 1


@pytest.mark.parametrize(
    "result",
    [np.ma.masked, np.ma.masked_all(1), "0", np.str_("0"), 0j, np.complex64(0), np.zeros(2), pd.NA],
    ids=repr,
)
def test_other_results_are_failures_and_never_zero(result):
    def compute_cost(rho):
        return result if rho > 0.5 else 1 - rho

    assert dp.tune([compute_cost], UNIT, minimise=True, budget=11).parameter == 0.5
    options = {"epsilon": 99, "utility_range": UNIT, "minimise": True}
    assert dp.tune_private([compute_cost] * 9, UNIT, **options) <= 0.5
    learner = dp.Exp3(UNIT)
    learner.ask()
    with pytest.raises((TypeError, ValueError), match="reward"):
        learner.tell(result)


def test_masked_entries_of_arrays_are_refused():
    with pytest.raises(ValueError, match="not a usable number"):
        dp.NetForecaster(UNIT, 0.1).tell(lambda points: np.ma.masked_greater(points, 0.5))
    with pytest.raises(ValueError, match="finite values"):
        dp.tune([abs, abs], UNIT).gain_over_values(np.ma.masked_equal([0.0, 1.0], 1))
    with pytest.raises(ValueError, match="finite numbers"):
        dp.envelope(lambda rho: ((0, 1), np.ma.masked), UNIT)


@pytest.mark.parametrize("domain", [SQUARE, {"step": UNIT}])
def test_ctrl_c_at_any_call_gives_a_setting_that_works(domain, rng):
    for interrupt in [1, 2, 31, 61, *rng.integers(62, 2500, 12)]:
        solvers = Solvers(30, rng, interrupts=[interrupt])
        with pytest.warns(UserWarning, match="was stopped"):
            best = dp.tune(solvers.functions, domain, minimise=True, budget=100)
        assert best.value == pytest.approx(solvers.compute_mean(**best.parameter))
        assert len(solvers.calls) < interrupt + 10 * 30
        assert interrupt < 1500 or best.value < 1.05 * solvers.optimum


@pytest.mark.parametrize("domain", [SQUARE, {"step": UNIT}])
def test_second_ctrl_c_raises_only_if_no_setting_is_finished(domain, rng):
    with pytest.warns(UserWarning, match="was stopped"):
        dp.tune(Solvers(30, rng, 9.0, range(2000, 9999)).functions, domain, minimise=True)
    with pytest.warns(UserWarning, match="was stopped"), pytest.raises(KeyboardInterrupt):
        dp.tune(Solvers(30, rng, 9.0, range(5, 9999)).functions, domain, minimise=True)


def test_ctrl_c_in_a_box_of_integers_is_not_exact(rng):
    solvers = Solvers(5, rng, 9.0, interrupts=[100])
    domain = {"step": (-9, 0), "mix": (0, 9)}
    with pytest.warns(UserWarning, match="was stopped"):
        best = dp.tune(solvers.functions, domain, integer=True, minimise=True, exact=True)
    assert not best.exact
    assert 10 < len(best.mean) < 20
    assert best.value == pytest.approx(min(best.mean.values()))


def test_ctrl_c_while_tracing_keeps_the_finished_instances():
    def interrupt(rho):
        raise KeyboardInterrupt

    functions = [lambda rho: rho > 0.25, lambda rho: rho < 0.75, interrupt]
    with pytest.warns(UserWarning, match="only 2 of the 3 instances"):
        best = dp.tune(functions, UNIT, exact=True, weights=[1, 2, 3])
    assert (best.parameter, best.value, best.exact) == (0.5, 1, False)


@pytest.mark.parametrize(("terminate", "n_jobs"), [(sys.exit, None), (sys.exit, 2), (os._exit, 2)])
def test_exit_is_one_failed_evaluation(terminate, n_jobs):
    def compute_utility(k):
        return terminate(3) if k == 7 else k

    with pytest.warns(UserWarning, match=r"instance 1 failed at 7, .*3.*Failed evaluations: 1\."):
        best = dp.tune([abs, compute_utility], (0, 7), integer=True, n_jobs=n_jobs)
    assert (best.parameter, best.value) == (6, 6)
    with pytest.raises(ValueError, match="instance 1") as caught:
        dp.compute_curves([abs, lambda rho: terminate(3)], UNIT, n_jobs=n_jobs)
    assert caught.value.curves[0](0.5) == 0.5


def draw_from_module_generator(rho):
    return MODULE_GENERATOR.random()


@pytest.mark.parametrize("source", ["numpy", "random", "module"])
def test_workers_never_repeat_the_draws_of_a_shared_generator(source):
    generator = random.Random(0) if source == "random" else np.random.default_rng(0)
    function = draw_from_module_generator if source == "module" else lambda rho: generator.random()
    with pytest.warns(UserWarning, match="n_jobs is ignored"):
        best = dp.tune([function] * 8, UNIT, budget=5, n_jobs=2)
    assert len(np.unique(best.curves.matrix(np.linspace(0, 1, 5)))) == 40


def test_unused_generator_keeps_the_workers():
    generator = np.random.default_rng(0)
    best = dp.tune([lambda rho: generator and os.getpid()], UNIT, budget=1, n_jobs=2)
    assert best.value != os.getpid()


def test_enumeration_that_fills_the_budget_is_checked_for_determinism(rng):
    options = {"domain": [(1, 2), (1, 3)], "integer": True, "budget": 6}
    assert dp.tune([sum], **options).exact
    assert not dp.tune([lambda x: rng.random()], **options).exact


def test_solver_survives_workers():
    def solve(rho):  # its choice among tied solutions changes where no check looks
        return (0, 1), float(abs(rho - 1) > 1e-9)

    class Instance:
        def curve(self, domain):
            return dp.envelope(solve, domain)

    for instance in (dp.envelope(solve, (0, 3)), Instance()):
        best = dp.tune([instance], (0, 2), n_jobs=2)
        assert (best.value, best.exact) == (solve(best.parameter)[1], False)


def test_failed_baseline_is_reported_and_tried_again():
    is_broken = True
    best = dp.tune([lambda x: 1 / (x + 1 - is_broken * (x == 5) * 6)] * 3, UNIT)
    with pytest.raises(ValueError, match=r"failed on 3 of 3.*ZeroDivisionError"):
        best.gain_over(5)
    is_broken = False
    assert best.gain_over(5).value == pytest.approx(5 / 6)


def test_pickle_refuses_a_baseline_that_changes_a_fixed_value():
    domain = {"k": (1, 9), "offset": 2}
    best = dp.tune([lambda k, offset: k + offset] * 3, domain, integer=["k"])
    domain["k"] = (4, 4)
    copy = pickle.loads(pickle.dumps(best))
    assert best.gain_over({"k": 5, "offset": 0}).value == 6
    assert copy.gain_over({"k": 5, "offset": 2}).value == copy.gain_over({"k": 5}).value == 4
    for baseline in ({"k": 5, "offset": 0}, {"k": 5, "other": 0}):
        with pytest.raises(ValueError, match="gain_over_values"):
            copy.gain_over(baseline)


def test_messages_and_plots_show_parameters_as_they_are():
    name = "fee_$_per_$_sold"
    domain = {name: (1 - 1e-8, 1 - 1e-9), "y": UNIT, "data": dict.fromkeys(range(9999))}
    with pytest.warns(UserWarning, match="failed") as caught:
        best = dp.tune([lambda y, **other: math.sqrt(y - 0.3) + other[name]], domain)
    assert len(str(caught[0].message)) + len(repr(best)) < 600
    shown = float(repr(best).partition("sold=")[2].partition(",")[0])
    assert shown == pytest.approx(best.parameter[name], abs=1e-12)
    best.plot()[0].figure.savefig(io.BytesIO())
    plt.close()


def test_generator_in_a_fixed_value_is_noticed(rng):
    with pytest.warns(UserWarning, match="n_jobs is ignored"):
        dp.tune([lambda x, rng: rng.random()] * 2, {"x": UNIT, "rng": rng}, budget=3, n_jobs=2)


def test_workers_do_not_share_a_global_stream_that_a_module_seeded(tmp_path):
    source = "import numpy as np\nnp.random.seed(0)\ndef draw(x): return np.random.rand()\n"
    (tmp_path / "seeded_module.py").write_text(source)
    program = (
        "import dispersion as dp, numpy as np, seeded_module\n"
        "curves = dp.tune([seeded_module.draw] * 8, (0, 1), budget=20, n_jobs=2).curves\n"
        "print(len(np.unique(curves.matrix(np.linspace(0, 1, 20)))))"
    )
    command = [sys.executable, "-W", "ignore", "-c", program]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == "160"


def test_worker_may_write_to_a_large_array():
    scratch = np.zeros(200_000)
    assert dp.tune([lambda x: scratch.fill(x) or scratch[9]], UNIT, budget=3, n_jobs=2).value == 1


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("error_type", [UnprintableError, GeneratorExit])
def test_any_exception_is_one_failed_evaluation(error_type):
    def compute_utility(k):
        if k == 3:
            raise error_type
        return k

    assert dp.tune([compute_utility], (0, 3), integer=True).parameter == 2
