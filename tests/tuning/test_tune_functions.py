"""The one call: direct evaluations by default, and traced ones on request."""

import math
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import dispersion as dp
from benchmarks import algorithms


def is_near(centre, width, rho):
    return math.hypot(rho - centre) < width  # which cannot be traced


def compute_mean(functions, rho):
    return np.mean([function(rho) for function in functions])


def test_it_is_exact_on_request_or_says_why_not():
    def is_on_needle(rho):
        return 1.0001 < rho < 1.0003

    best = dp.tune([is_on_needle], (0, 3), exact=True)
    assert (best.exact, best.value, best.to_frame().exact[0]) == (True, 1, True)
    assert not dp.tune([is_on_needle], (0, 3)).to_frame().exact[0]
    for arguments, options, cause in [
        (([is_on_needle, partial(is_near, 1, 1)], (0, 3)), {}, "instance 1,.*conversion to float"),
        (([sum], [(0, 1)] * 2), {}, "one real parameter"),
        (([abs], (0, 999)), {"integer": True}, "no more settings"),
        ((dp.compute_curves([abs], (0, 1), budget=9),), {}, "was sampled"),
    ]:
        with pytest.raises(dp.TraceError, match=cause):
            dp.tune(*arguments, exact=True, **options)
    assert dp.tune([abs], (-3, 9), integer=True, exact=True).parameter == 9


@pytest.mark.parametrize("call", [dp.tune, dp.compute_curves])
def test_a_function_sees_only_floats_and_its_budget_plus_one(call):
    seen = []
    call([lambda rho: seen.append(rho) or rho > 0.5], (0, 1), budget=20)
    assert (len(seen), len(set(seen)), set(map(type, seen))) == (21, 20, {float})


def test_a_curve_does_not_depend_on_other_instances():
    def narrow(rho):
        return 0.5003 < rho < 0.5017

    alone = dp.compute_curves([narrow], (0, 1), budget=200)[0]
    for other in (lambda rho: 0, math.exp, dp.Auction([1, 2])):
        assert dp.tune([other, narrow], (0, 1)).curves[1] == alone


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_two_results_at_one_point_are_noticed(n_jobs):
    jobs = [3.0, 1.0, 2.0]
    noise = np.random.default_rng(0)

    def consume_jobs(rho):
        return sum(abs(jobs.pop() - rho) for _ in range(len(jobs)))

    for function in (consume_jobs, lambda rho: rho * noise.random()):
        with pytest.warns(UserWarning, match="instance 0 gave .* and then") as caught:
            assert not dp.tune([function], (0, 4), integer=True, n_jobs=n_jobs).exact
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("make", "domain"),
    [
        (partial(algorithms.draw_grid_search_instance, size=15), (1, 8)),
        (partial(algorithms.draw_routing_instance, size=15), (0, 2)),
        (partial(algorithms.draw_alignment_instance, size=10), (0, 3)),
    ],
)
def test_sampling_finds_the_best_of_the_grid(make, domain, rng):
    functions = [make(rng) for _ in range(6)]
    calls = []
    counted = [lambda rho, f=f: calls.append(1) or f(rho) for f in functions]
    best = dp.tune(counted, domain, minimise=True, budget=40)
    assert not best.exact
    assert len(calls) == 6 * 41
    grid = [compute_mean(functions, rho) for rho in np.linspace(*domain, 40)]
    assert best.value == pytest.approx(min(grid))
    assert best.value == pytest.approx(compute_mean(functions, best.parameter))
    baseline = [function(1.2345) for function in functions]
    assert best.gain_over(1.2345) == best.gain_over_values(baseline)


def test_a_hidden_loop_over_objects_is_refused_without_raising_inside_it(rng):
    rows = rng.random((30_000, 2))
    products = []

    def find_best_row(a):
        products.append(rows @ [2**a, 3**a])
        return products[-1].argmax()

    with pytest.raises(dp.TraceError):
        dp.trace(find_best_row, (0, 1))
    assert products[0].dtype == object
    assert type(products[0][-1]) is float


def test_a_sampled_plateau_gives_a_sample_near_its_middle():
    best = dp.tune([partial(is_near, 0.52, 0.2)], (0, 1), budget=11)
    assert best.parameter in (0.5, np.linspace(0, 1, 11)[6])


def test_sampling_is_remembered_wherever_the_curves_go():
    functions = [dp.Piecewise([0, 0.33, 1], [0, 1]), partial(is_near, 0.5, 0.3)]
    curves = pickle.loads(pickle.dumps(dp.compute_curves(functions, (0, 1), budget=21)))
    assert [curve.exact for curve in curves] == [True, False]
    best = dp.tune([2 * curve for curve in curves])
    assert not best.exact
    assert best.parameter in np.linspace(0, 1, 21)
    with pytest.raises(dp.TraceError, match="between samples"):
        best.gain_over(0.123)
    assert not dp.tune([dp.approximate_curve(math.exp, (0, 1), 0.1)]).exact


def test_workers_change_nothing(rng):
    functions = [lambda rho, x=x: rho > x for x in rng.random(20)]
    functions += [partial(is_near, x, 0.2) for x in rng.random(3)]
    alone, shared = (dp.tune(functions, (0, 1), n_jobs=n) for n in (1, 2))
    assert list(alone.curves) == list(shared.curves)
    assert alone.parameter == shared.parameter


def test_log_and_integer_parameters():
    best = dp.tune([lambda c: -abs(math.log10(c) + 4)], (1e-6, 100), log=True, budget=9)
    assert best.parameter == 1e-4
    best = dp.tune([lambda k: "abcdefgh"[k] == "f"], (0, 7), integer=True)
    assert (best.parameter, type(best.parameter), best.exact) == (5, int, True)
    best = dp.tune([lambda k: -abs(len(range(k)) - 70)], (1, 10**6), integer=True, log=True)
    assert abs(best.parameter - 70) < 4
    assert not best.exact


@pytest.mark.parametrize("dimension", [2, 3, 5])
def test_a_box(dimension, rng):
    functions = [
        lambda x, c=c: -np.sum((x - c) ** 2) for c in rng.normal(0.3, 0.05, (30, dimension))
    ]
    best = dp.tune(functions, [(0, 1)] * dimension, budget=300)
    assert best.value == pytest.approx(compute_mean(functions, best.parameter))
    assert best.value == pytest.approx(best.mean[tuple(best.parameter)])
    assert np.linalg.norm(best.parameter - 0.3) < 300 ** (-1 / dimension) * dimension**0.5
    assert best.gain_over([0.9] * dimension).value > 0.2 * dimension
    assert -dimension < best.guarantee((-dimension, 0)).value < best.value
    assert not best.exact


def test_a_box_with_a_whole_side():
    def compute_utility(x):
        return "abcd"[x[0]] == "c" and x[1] > 0.9

    best = dp.tune([compute_utility], [(0, 3), (0, 1)], integer=[True, False])
    assert best.value == compute_utility(best.parameter) == 1
    assert dp.tune([sum], [(0, 3), (1, 9)], integer=True).exact


def test_gains_on_noise_are_not_overstated(rng):
    def compute_noise(seed, x):
        return hash((seed, *np.ravel(x).tolist(), 7.5)) % 1009 / 1009

    gains = []
    for seeds in rng.integers(2**60, size=(30, 25)).tolist():
        best = dp.tune([partial(compute_noise, s) for s in seeds], [(0, 1)] * 2, budget=40)
        gains.append((best.value - 0.5, best.cross_validated().value - 0.5))
    in_sample_gain, held_out_gain = np.mean(gains, axis=0)
    assert abs(held_out_gain) < in_sample_gain / 2


def test_log_scales_span_all_floats_and_spend_the_budget():
    best = dp.tune([lambda a: -abs(math.log10(a) + 5)], (5e-324, 1e200), log=True, budget=999)
    assert 1e-6 < best.parameter < 1e-4
    for high in (201, 256, 10**4):
        tried = set()
        dp.tune([lambda k, tried=tried: tried.add(k) or 0], (1, high), log=True, integer=True)
        assert (len(tried), min(tried), max(tried)) == (200, 1, high)


@pytest.mark.parametrize("baseline", [1, 1.0, None, math.inf, "all"])
def test_a_baseline_reaches_the_function_as_typed(baseline):
    seen = []
    dp.tune([lambda k: seen.append(k) or 0] * 2, (1, 8), integer=True).gain_over(baseline)
    assert seen[-1] is baseline
    best = dp.tune([lambda x: seen.append(x[0]) or 0] * 2, [(1, 3)] * 2, integer=True)
    best.gain_over([baseline, 2])
    assert seen[-1] is baseline


def test_a_baselines_values_are_matched_by_label():
    peaks = {"a": 0.2, "b": 0.2, "c": 0.8, "d": 0.8}
    functions = {name: partial(is_near, centre, 0.1) for name, centre in peaks.items()}
    best = dp.tune(pd.Series(functions), (0, 1), weights={"d": 9, "c": 9, "b": 1, "a": 1})
    baseline_values = {"d": 0, "c": 0, "b": 1, "a": 1}
    for values in (baseline_values, pd.Series(baseline_values), [1, 1, 0, 0]):
        assert best.gain_over_values(values).value == pytest.approx(0.8)


def test_error_bars_cover_a_high_success_rate(rng):
    covered = []
    for _ in range(200):
        centres = rng.normal(0.5, 0.15, 20)
        best = dp.tune(dp.windows(centres - 0.3, centres + 0.3))
        truth = np.diff(norm.cdf(best.parameter + np.array([-0.3, 0.3]), 0.5, 0.15)).item()
        value, error = best.cross_validated()
        covered.append(abs(value - truth) <= 1.96 * error)
    assert np.mean(covered) > 0.88


def test_a_parameter_that_fails_is_never_chosen():
    with pytest.warns(UserWarning, match="instance 1 failed at 0.0, ZeroDivisionError"):
        best = dp.tune([lambda k: -math.exp(k), lambda k: -0.0 / k], (0, 1), budget=11)
    assert best.parameter == 0.1


@pytest.mark.parametrize("budget", [None, 50])
def test_a_failing_instance_keeps_the_work_of_the_others(budget):
    with pytest.raises(ValueError, match=r"(?s)instance 1,.*KeyError.*1 of 3") as caught:
        dp.compute_curves(
            [lambda r: r > 1, lambda r: {}[1], lambda r: r > 2], (0, 3), budget=budget
        )
    first, failed, last = caught.value.curves
    assert (first(1.5), failed, last(1.5), list(caught.value.failures)) == (1, None, 0, [1])


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([abs],), {}, "need a domain"),
        ((abs, (0, 1)), {}, r"write \[function\]"),
        (([abs], (0, 1)), {"log": True}, "positive range"),
        (([abs], (0, 1.5)), {"integer": True}, "integer ends"),
        (([abs], (0, 1)), {"budget": 0}, "budget"),
        (([sum], [(0, 1)] * 6), {}, "at most 5"),
        (([sum], [(1, 2)] * 2), {"log": [True]}, "one for each parameter"),
        (([abs], (0, 1)), {"weights": [1, 2]}, "expected 1 weights"),
    ],
)
def test_bad_calls_name_their_cause(arguments, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        dp.tune(*arguments, **options)
