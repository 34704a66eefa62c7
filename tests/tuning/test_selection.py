"""The setting that `tune` returns when costs have penalties and failures, or a default is given."""

import math
import pickle
import re
import warnings

import numpy as np
import pytest

import dispersion as dp
from dispersion.tuning.executor import Executor
from dispersion.tuning.log import EvaluationLog
from dispersion.tuning.selection import select_point
from dispersion.tuning.trials import Trials
from tests.tuning.costs import SQUARE, UNIT, Solvers

pytestmark = pytest.mark.filterwarnings("ignore:instance .* failed")
CENTRE = (0.0,)
OTHER = (1.0,)


@pytest.mark.parametrize("penalty", [None, 20.0, 1e6])
@pytest.mark.parametrize(("count", "budget"), [(30, 100), (300, 40)])
def test_search_ends_near_the_best_setting_that_does_not_diverge(penalty, count, budget, rng):
    for _ in range(5):
        solvers = Solvers(count, rng, penalty)
        best = dp.tune(solvers.functions, SQUARE, minimise=True, budget=budget)
        assert len(solvers.calls) <= count * budget
        assert best.value <= 1.01 * min(best.mean.values())
        assert best.value <= 1.1 * solvers.optimum


def select_between(centre_costs, other_costs, initial=()):
    functions = [lambda x, pair=pair: pair[int(x)] for pair in np.c_[centre_costs, other_costs]]
    log = EvaluationLog(functions, dp.Box(UNIT), Executor(None), progress=False)
    trials = Trials(log, dict.fromkeys(range(len(functions)), 1.0), -1.0, 1000)
    with log.open(0):
        trials.evaluate((point, i) for point in (CENTRE, OTHER) for i in trials.weights)
    return select_point(trials, CENTRE, list(initial))


@pytest.mark.parametrize("offset", [100, 1e12])
def test_centre_wins_a_tie_but_not_with_large_losses_or_against_a_default(offset, rng):
    other_costs = offset + rng.normal(0, 1, 40)
    centre_costs = rng.permutation(other_costs) + 0.01
    assert select_between(centre_costs, other_costs) == CENTRE
    assert select_between(centre_costs, other_costs, [OTHER]) == OTHER
    for loss_count in (1, 2, 3):
        losses = 1e3 * (np.arange(40) < loss_count)
        assert select_between(centre_costs + losses, other_costs) == OTHER


def test_search_finds_a_small_region_where_all_instances_work(rng):
    def build_function(centre):
        return lambda x: math.sqrt(0.1 - math.dist(x, centre))

    for target in rng.uniform(0.15, 0.85, (5, 2)):
        functions = list(map(build_function, target + rng.uniform(-0.02, 0.02, (30, 2))))
        assert math.dist(dp.tune(functions, [UNIT] * 2).parameter, target) < 0.05


@pytest.mark.parametrize("domain", [SQUARE, {"step": UNIT}])
@pytest.mark.parametrize("index", [0, 57, 99])
def test_instance_that_always_fails_is_named_early(domain, index, rng):
    solvers = Solvers(100, rng)
    solvers.functions[index] = lambda **_: {}["missing file"]
    with pytest.raises(ValueError, match=f"instance {index} failed.*missing file.*all 200"):
        dp.tune(solvers.functions, domain, minimise=True)
    assert len(solvers.calls) < 0.1 * 100 * 200


def test_disjoint_regions_give_advice():
    functions = [lambda x: math.sqrt(x[0] - 0.6), lambda x: math.sqrt(0.4 - x[0])]
    with pytest.raises(ValueError, match=r"works on all instances.*`initial`"):
        dp.tune(functions, [UNIT] * 2)


def test_failed_held_out_evaluation_is_nan_with_a_warning():
    def build_function(axis):  # each instance forbids a region that no other one does
        return lambda x: x.sum() if x[axis] < 0.7 else None

    functions = list(map(build_function, range(5))) + [np.sum] * 7
    best = dp.tune(functions, [UNIT] * 5, budget=300)
    for result in (best, None):
        result = result or pickle.loads(pickle.dumps(best))
        with pytest.warns(UserWarning, match="held-out evaluations failed") as caught:
            held_out = result.held_out()
        assert caught[0].filename == __file__
        assert np.isnan(held_out[:5]).any()
        assert not np.isnan(held_out[5:]).any()
        with warnings.catch_warnings(action="ignore"):
            assert result.cross_validated().value == pytest.approx(np.nanmean(held_out))
            assert result.gain_over_values(np.ones(12)).value == pytest.approx(
                np.nanmean(held_out) - 1
            )


@pytest.mark.parametrize("budget", [1, 2, 7, 50])
@pytest.mark.parametrize(
    ("domain", "options", "default"),
    [
        ((0, 1), {}, 0.123456),
        ((1, 10**6), {"integer": True, "log": True}, 4321),
        ([(0, 1), (2, 2), (1, 99)], {"integer": [False, False, True]}, [0.123456, 2, 7]),
        (
            {"a": (1e-3, 1), "b": (0, 1), "c": "x"},
            {"log": ["a"]},
            {"a": 0.0123456, "b": 1, "c": "x"},
        ),
    ],
)
def test_initial_setting_is_evaluated_unrounded_within_the_budget(domain, options, default, budget):
    calls = []

    def compute_cost(point=None, **named):
        calls.append(point)
        return float(not np.all((named or point) == default))

    best = dp.tune(
        [compute_cost] * 6, domain, minimise=True, budget=budget, initial=[default] * 2, **options
    )
    assert best.value == 0
    assert np.all(best.parameter == default)
    assert len(calls) <= 6 * (budget + (np.ndim(domain) == 1))


def test_result_is_never_worse_than_a_good_default(rng):
    for _ in range(20):
        solvers = Solvers(20, rng, penalty=15.0)
        default = {"step": solvers.limits.min(), "mix": solvers.centres.mean() + 0.02}
        best = dp.tune(solvers.functions, SQUARE, minimise=True, budget=50, initial=[default])
        assert best.value <= math.fsum(f(**default) for f in solvers.functions) / 20


def test_initial_setting_on_a_tie_beats_exact_curves():
    rho = 0.7 / math.pi
    functions = [lambda x: math.pi * x >= 0.7, lambda x: math.pi * x <= 0.7]
    assert [function(rho) for function in functions] == [True, True]
    best = dp.tune(functions, UNIT, exact=True, initial=[rho])
    assert (best.parameter, best.value) == (rho, 1)


@pytest.mark.parametrize(
    ("initial", "cause"),
    [
        ({"step": 0, "mix": 0}, "list of settings"),
        ([{"step": 0}], r"initial\[0\].*no value for parameter 'mix'"),
        ([{"step": 0, "mix": 0, "mixx": 0}], "no parameter 'mixx'"),
        ([{"step": 2, "mix": 0}], r"'step' must be a number in \[0.0, 1.0\]"),
        ([{"step": 0, "mix": 0.5}], "'mix' must be an integer"),
        ([{"step": None, "mix": 0}], "parameter 'step'"),
        ([{"step": 0, "mix": 0, "kind": "b"}], "fixes 'kind' at 'a'"),
        ([{"step": x / 9, "mix": 0} for x in range(6)], "budget=5"),
    ],
)
def test_bad_initial_setting_is_refused_before_any_call(initial, cause):
    domain = SQUARE | {"kind": "a"}
    with pytest.raises((TypeError, ValueError), match=cause):
        dp.tune([pytest.fail], domain, integer=["mix"], budget=5, initial=initial)


@pytest.mark.parametrize(
    "choices",
    [[False, True], (np.True_, np.False_), ["1", "2"], [1, 2, 4], [None, 5], range(2), ["a"]],
)
def test_list_of_choices_is_refused_with_the_integer_form(choices):
    high = max(len(choices) - 1, 1)
    with pytest.raises(ValueError, match=re.escape(f"(0, {high}) and integer=['kind']")):
        dp.tune([pytest.fail], {"x": UNIT, "kind": choices})
    for domain in ([UNIT, choices], choices):
        with pytest.raises(ValueError, match="tune an index"):
            dp.tune_private([pytest.fail], domain, epsilon=1, utility_range=UNIT)


def test_initial_setting_displaces_no_end_of_the_grid():
    assert dp.tune([abs], UNIT, budget=5, initial=[0.9]).parameter == 1
