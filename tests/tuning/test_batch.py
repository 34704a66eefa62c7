import math

import numpy as np
import pandas as pd
import pytest

import dispersion as dp
from dispersion._kernels.evaluation import compute_minima_within
from tests.references import draw_curve


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_leave_one_out_matches_tuning_again(rng, degree):
    curves = [draw_curve(rng, degree) for _ in range(12)]
    held_out = np.array(
        [c(dp.tune(curves[:i] + curves[i + 1 :]).parameter) for i, c in enumerate(curves)]
    )
    best = dp.tune(curves)
    gains = held_out - [curve(0.5) for curve in curves]
    for (value, error), expected in [
        (best.cross_validated(50), held_out),
        (best.gain_over(0.5, 12), gains),
    ]:
        assert value == pytest.approx(expected.mean())
        assert 1 < error / (expected.std(ddof=1) / 12**0.5) < 2.1
    costs = dp.tune([-curve for curve in curves], minimise=True)
    assert (costs.parameter, costs.value) == (best.parameter, -best.value)
    assert costs.gain_over(0.5) == best.gain_over(0.5)


def test_cross_validation_sees_through_overfitting(rng):
    best = dp.tune(dp.coin_flip_cells(2000, 100, rng=rng))
    value, error = best.cross_validated()
    assert best.value > 0.63
    assert abs(value - 0.5) < 4 * error


def test_guarantee_follows_its_formulas_and_holds(rng):
    curves = [dp.Piecewise([0, bid, 1], [[0, 1], [0, 0]]) for bid in rng.random(3000)]
    best = dp.tune(curves)
    guarantee = best.guarantee((0, 1), failure=0.1)
    deviation = best.mean - dp.Piecewise([0, 1], [[0, 1, -1]])
    largest = max(deviation.maximum().value, -deviation.minimum().value)
    assert largest < guarantee.from_rademacher < guarantee.from_dispersion < 0.25
    assert (
        best.value - guarantee.from_rademacher
        < guarantee.value
        < best.parameter * (1 - best.parameter)
    )
    spread = dp.measure(curves)
    tail = 3 * math.sqrt(math.log(80) / 6000)
    expected = min(
        math.sqrt(2 * math.log(n) / 3000) + 1 / n + 2 * spread.k(0.5 / n) / 3000
        for n in 2.0 ** np.arange(30)
    )
    assert guarantee.from_dispersion == pytest.approx(expected + tail)
    # For one step at a fixed position, the supremum is |sum of signs| / 2, whose mean is known.
    identical = dp.tune(dp.thresholds([0.5] * 3000, True)).guarantee((0, 1), 0.1, signs=2000)
    sampling_error = math.sqrt(math.log(20) / (2 * 2000 * 3000))
    assert identical.from_rademacher - tail - 2 * sampling_error == pytest.approx(
        (2 / math.pi / 3000) ** 0.5, rel=0.07
    )


def compute_miss_rates(rng, population, size, baseline):
    truth = dp.Curves(population).mean()
    misses = []
    for _ in range(400):
        best = dp.tune([population[i] for i in rng.integers(len(population), size=size)])
        value, error = best.cross_validated()
        gain, gain_error = best.gain_over(baseline)
        true_value = truth(best.parameter)
        overstated = gain - (true_value - truth(baseline))
        misses.append((abs(value - true_value) > 1.96 * error, overstated > 1.96 * gain_error))
    return np.mean(misses, axis=0)


@pytest.mark.parametrize("size", [20, 200])
@pytest.mark.parametrize("kind", ["nothing to gain", "knapsack", "auction"])
def test_error_bars_cover(kind, size, rng):
    if kind == "knapsack":
        problems = dp.pisinger_knapsacks("weakly correlated", 5000, 20, rng=rng)
        population = [problem.utility((0, 3)) for problem in problems]
    elif kind == "auction":
        population = [auction.curve((0, 1)) for auction in dp.random_auctions(5000, rng=rng)]
    else:
        halves = [
            dp.Piecewise([0, *np.sort(rng.random(9)), 1], rng.random(10)) for _ in range(2500)
        ]
        population = halves + [1 - curve for curve in halves]
    uncovered, overstated = compute_miss_rates(
        rng, population, size, 1 if kind == "knapsack" else 0.5
    )
    assert uncovered <= 0.08
    assert overstated <= 0.035


@pytest.mark.parametrize("degree", [0, 1])
def test_weights_are_like_copies_and_copies_in_a_group_count_once(degree, rng):
    curves = [draw_curve(rng, degree) for _ in range(30)]
    counts = rng.integers(0, 4, 30)
    owners = np.repeat(np.arange(30), counts)
    weighted = dp.tune(curves, weights=counts * 1e200)
    copied = dp.tune([curves[i] for i in owners], groups=[f"graph {i}" for i in owners])
    assert (weighted.parameter, weighted.value) == pytest.approx((copied.parameter, copied.value))
    assert weighted.mean(0.3) == pytest.approx(copied.mean(0.3))
    assert weighted.cross_validated() == pytest.approx(copied.cross_validated())
    assert weighted.gain_over(0.5) == pytest.approx(copied.gain_over(0.5))
    assert weighted.guarantee((-9, 9)).value == pytest.approx(copied.guarantee((-9, 9)).value)
    alone = dp.tune(curves)
    tripled = dp.tune(curves * 3, groups=list(range(30)) * 3)
    assert tripled.gain_over(0.5) == pytest.approx(alone.gain_over(0.5))
    assert tripled.guarantee((-9, 9)) == pytest.approx(alone.guarantee((-9, 9)))


@pytest.mark.parametrize("weights", [[1, 1], [1, 1, 1], [500, 500, *[1] * 30]], ids=len)
def test_error_bars_cover_with_very_few_instances_that_count(weights, rng):
    covered = []
    for _ in range(400):
        best = dp.tune([dp.Piecewise([0, 1], [rng.normal()]) for _ in weights], weights=weights)
        value, error = best.cross_validated(2)
        covered.append(abs(value) <= 1.96 * error)
    assert np.mean(covered) >= 0.92


def test_labelled_weights_and_groups_follow_their_labels():
    curves = pd.Series({"a": dp.Piecewise([0, 1, 2], [1, 0]), "b": dp.Piecewise([0, 1, 2], [0, 1])})
    assert dp.tune(curves, weights=pd.Series({"b": 1, "a": 9})).parameter == 0.5
    assert dp.tune(list(curves), weights={1: 1, 0: 9}).parameter == 0.5
    with pytest.raises(ValueError, match="2 instances or groups"):
        dp.tune(list(curves), groups={0: "x", 1: "x"}).cross_validated()


def test_the_printed_parameter_lies_in_a_narrow_interval():
    assert "1.0000000015" in repr(dp.tune([dp.Piecewise([0, 1 + 1e-9, 1 + 2e-9, 2], [0, 1, 0])]))


def test_a_small_cost_has_a_tight_guarantee(rng):
    """An instance costs 1 with probability 0.022 near the best parameter, and more elsewhere."""
    edges = np.sort(rng.random((3418, 2)), axis=1) * 0.2 + [0.1, 0.6]
    costs = [dp.Piecewise([0, *row, 1], rng.random(3) < [0.2, 0.022, 0.3]) for row in edges]
    guarantee = dp.tune(costs, minimise=True).guarantee((0, 1), signs=1)
    assert 0.022 < guarantee.value < 0.05


@pytest.mark.parametrize("minimise", [False, True])
def test_the_guarantee_is_not_fooled_by_an_overfitted_cell(minimise, rng):
    best = dp.tune(dp.coin_flip_cells(3000, 200, rng=rng), minimise=minimise)
    guarantee = best.guarantee((0, 1), signs=1).value
    assert (best.value - 0.5) * (guarantee - 0.5) < 0
    assert 0.3 < guarantee < 0.7


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_least_within_matches_a_restriction(degree, rng):
    curves = dp.Curves(draw_curve(rng, degree, grid=8) for _ in range(50))
    for first, last in [(0.0, 1.0), (0.25, 0.5), (0.3, 0.31)]:
        least = compute_minima_within(curves.table, curves.starts, first, last, -1.0)
        assert -least == pytest.approx([c.restrict((first, last)).maximum().value for c in curves])


def test_bad_requests_are_refused():
    best = dp.tune([dp.Piecewise([0, 1], [2])])
    two_curves = [best.curves[0]] * 2
    for call, cause in [
        (best.cross_validated, "at least 2"),
        (dp.tune(two_curves, groups="aa").cross_validated, "groups"),
        (lambda: dp.tune(two_curves, weights=[1]), "2 weights"),
        (lambda: dp.tune(two_curves, weights=[1, -1]), "negative"),
        (lambda: dp.tune(two_curves, weights=[0, 0]), "zero"),
        (lambda: dp.tune(two_curves, groups=[1]), "2 group labels"),
        (lambda: dp.tune(two_curves, groups=[1, math.nan]), "curve 1 is missing"),
        (lambda: best.guarantee((0, 1)), "outside"),
        (lambda: best.guarantee((0, 3), failure=0), "failure"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("other", [lambda ok, e: 0, lambda ok, e: 0.99 * ok])
@pytest.mark.parametrize("noise", [0, 1e-9])
def test_a_batch_without_failures_still_allows_for_some(other, noise, rng):
    curves = [dp.Piecewise([0, 0.5, 1], [1 - noise * e, other(1, e)]) for e in rng.random(50)]
    assert 1.96 * dp.tune(curves).cross_validated().standard_error == pytest.approx(3 / 50)
