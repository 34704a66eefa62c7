"""The continuous forecaster against reference computations, and at numerical extremes."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
from scipy import special
from tqdm import tqdm

from dispersion import (
    Curves,
    Forecaster,
    MeanAdversary,
    NetForecaster,
    Piecewise,
    bounds,
    measure,
    play,
    thresholds,
)
from dispersion.online import simulation
from tests.references import compute_forecast, draw_curve


@pytest.mark.parametrize("rate", [None, 0.05, 3.0])
@pytest.mark.parametrize("grid", [None, 16])
@pytest.mark.parametrize("degrees", [[0], [1], [2], [0] * 20 + [1, 0, 2]])
def test_forecaster_matches_the_reference_implementation(rng, rate, grid, degrees):
    curves = [
        draw_curve(rng, degree, (-1.0, 2.0), grid=grid)
        for degree in np.resize(degrees, 90).tolist()
    ]
    learner = Forecaster((-1, 2), rate=rate, rng=5)
    run = play(learner, curves)
    choices, expected_rewards, gap = compute_forecast(curves, rate, seed=5)
    tolerance = 2e-4 if any(degrees) else 1e-9  # the reference's quadrature error
    assert run.choices == pytest.approx(choices, abs=tolerance)
    assert run.expected_rewards == pytest.approx(expected_rewards, abs=tolerance)
    assert learner.mixability_gap == pytest.approx(gap, rel=tolerance)
    assert run.rewards.tolist() == [curve(x) for curve, x in zip(curves, run.choices, strict=True)]
    best_totals = [sum(curves[: t + 1]).maximum().value for t in range(90)]
    assert run.regret_by_round == pytest.approx(best_totals - np.cumsum(run.rewards), abs=1e-9)
    assert run.expected_regret_by_round[-1] == pytest.approx(run.expected_regret, abs=1e-9)

    sequential_learner = Forecaster((-1, 2), rate=rate, rng=5)
    for curve, choice in zip(curves, run.choices, strict=True):
        assert sequential_learner.ask() == choice
        sequential_learner.tell(curve)


@pytest.mark.parametrize("rate", [1e-9, 1.0, 30.0, 1e4, 1e12])
def test_polynomial_pieces_match_closed_forms(rate):
    def play_twice(coefficients):
        """Return the run of two rounds of the polynomial with these `coefficients` on [0, 1]."""
        learner = Forecaster((0, 1), rate=rate, rng=np.random.default_rng(1))
        return play(learner, [Piecewise([0, 1], [coefficients])] * 2)

    quantile = np.random.default_rng(1).random(2)[1]  # of the second round's draw
    linear_run = play_twice([0, -1])
    exponential_quantile = -math.log1p(quantile * math.expm1(-rate)) / rate
    assert linear_run.choices[1] == pytest.approx(exponential_quantile, rel=1e-12)

    quadratic_run = play_twice([0, 0, -1])
    sqrt_rate = math.sqrt(rate)
    normal_quantile = special.erfinv(quantile * math.erf(sqrt_rate)) / sqrt_rate
    assert quadratic_run.choices[1] == pytest.approx(normal_quantile, rel=1e-12)
    mean_square = special.gammainc(1.5, rate) / special.gammainc(0.5, rate) / (2 * rate)
    assert -quadratic_run.expected_rewards[1] == pytest.approx(mean_square, rel=1e-12, abs=0)


@pytest.mark.parametrize("order", ["rising", "falling", "inwards", "random"])
def test_edges_may_arrive_in_any_order(rng, order):
    sorted_cuts = np.sort(rng.random(2000))
    cuts_by_order = {
        "rising": sorted_cuts,
        "falling": sorted_cuts[::-1],
        "inwards": np.ravel([sorted_cuts[:1000], sorted_cuts[:999:-1]], order="F"),
        "random": rng.permutation(sorted_cuts),
    }
    curves = thresholds(cuts_by_order[order], rng.random(2000) < 0.5)
    _, expected_rewards, _ = compute_forecast(list(curves), None)
    run = play(Forecaster((0, 1), rng=0), curves)
    assert run.expected_rewards == pytest.approx(expected_rewards, abs=1e-9)


def create_quadrature_rule(edges):
    """Return Gauss–Legendre nodes and weights between sorted `edges`, of shape (intervals, 8)."""
    unit_nodes, unit_weights = np.polynomial.legendre.leggauss(8)
    widths = np.diff(edges)[:, None]
    nodes = edges[:-1, None] + widths * (unit_nodes + 1) / 2
    last_floats = np.nextafter(edges[1:, None], 0)
    return np.minimum(nodes, last_floats), widths * unit_weights / 2


@pytest.mark.parametrize("rate", [None, 0.02, 30.0])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("has_adjacent_edges", [False, True])
def test_many_polynomial_pieces_match_quadrature_of_the_total(
    rng, rate, degree, has_adjacent_edges
):
    """Most rounds update most pieces only through the moments of an ancestor in the tree."""
    curves = [draw_curve(rng, degree, max_pieces=3) + 0.3 for _ in range(400)]
    if has_adjacent_edges:
        for index in range(0, 400, 2):
            edges = [0, 0.3, 0.3 + (1 + index) * np.spacing(0.3), 1]
            curves[index] = Piecewise(edges, rng.normal(size=(3, degree + 1)))
    learner = Forecaster((0, 1), rate=rate, rng=np.random.default_rng(0))
    run = play(learner, curves)
    best_totals = [sum(curves[: t + 1]).maximum().value for t in range(0, 400, 9)]
    assert run.best_by_round[::9] == pytest.approx(best_totals, abs=1e-10)

    total = sum(curves)
    choice = learner.ask()
    last_curve = Piecewise([0, 0.4, 1], [[1, 2, 3], [0, -1, 5]])
    edges = np.unique([*total.edges, *np.linspace(0, 1, 5001), 0.4, choice])
    nodes, quadrature_weights = create_quadrature_rule(edges)
    heights = np.exp(learner.rate * (total(nodes) - total.maximum().value))
    masses = heights * quadrature_weights
    assert learner.density(nodes) == pytest.approx(heights / masses.sum(), rel=1e-9, abs=1e-200)
    probabilities = masses / masses.sum()
    if np.ptp(nodes[probabilities > 1e-6]) > 1e-9:  # else floats are too coarse for a quantile
        quantile = np.random.default_rng(0).random(401)[-1]
        assert probabilities[nodes < choice].sum() == pytest.approx(quantile, abs=1e-9)
    mean = play(learner, [last_curve]).expected_rewards[0]
    assert mean == pytest.approx((probabilities * last_curve(nodes)).sum(), abs=1e-10)


def test_density_is_exact_for_a_tree_larger_than_the_cpu_cache(rng):
    curves = thresholds(rng.random(50_000), rng.random(50_000) < 0.5)
    learner = Forecaster((0, 1), rate=0.03)
    play(learner, curves)
    total = curves.total()
    weights = np.exp(0.03 * (total.values - total.values.max()))
    expected = weights / (weights @ np.diff(total.edges))
    assert learner.density(total.edges[:-1]) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("rate", [None, 1e-300, 1e3, 1e300])
@pytest.mark.parametrize("scale", [1e-250, 1.0, 1e250])
def test_extreme_rates_and_scales_do_not_overflow(rng, degree, rate, scale):
    curves = [draw_curve(rng, degree) * scale for _ in range(40)]
    run = play(Forecaster((0, 1), rate=rate, rng=0), curves)
    assert np.isfinite([run.choices, run.expected_rewards, run.expected_regret_by_round]).all()
    tolerance = 1e-9 * scale
    for curve, mean in zip(curves, run.expected_rewards, strict=True):
        assert curve.minimum().value - tolerance <= mean <= curve.maximum().value + tolerance


def test_region_recovers_after_its_weight_underflows():
    left = Piecewise([0, 0.5, 1], [1, 0])
    right = Piecewise([0, 0.5, 1], [0, 1])
    run = play(Forecaster((0, 1), rate=100, rng=0), [left] * 1000 + [right] * 1002)
    assert run.expected_rewards[-3:] == pytest.approx([0, 0.5, 1])


def test_adaptive_rate_is_invariant_to_shifting_and_scaling_utilities(rng):
    curves = [Piecewise([0, 1], [2])] + [draw_curve(rng) for _ in range(100)]
    transformed_curves = [curve * 2.0**-40 + 2.0**-30 for curve in curves]
    run = play(Forecaster((0, 1), rng=0), curves)
    transformed_run = play(Forecaster((0, 1), rng=0), transformed_curves)
    assert transformed_run.choices == pytest.approx(run.choices, abs=1e-9)


def test_single_point_has_no_weight_but_counts_as_best():
    run = play(Forecaster((0, 1), rng=0), [Piecewise([0, 1, 1], [0, 1])] * 5)
    assert run.expected_regret_by_round.tolist() == [1, 2, 3, 4, 5]
    assert run.regret == 5


@pytest.mark.parametrize("rate", [None, 0.2])
def test_regret_is_under_its_bound_at_every_radius(rng, rate):
    curves = thresholds(rng.random(3000), rng.random(3000) < 0.5)
    learner = Forecaster((0, 1), rate=rate)
    run = play(learner, curves)
    w = np.geomspace(1e-8, 1)
    log_ratio = bounds.log_volume_ratio((0, 1), w, run.best.parameter)
    slack = bounds.slack(3000, w, measure(curves).k(w, at=run.best.parameter))
    bound = bounds.adaptive_regret(learner.rate, learner.mixability_gap, log_ratio, slack)
    assert run.expected_regret <= bound.min() < 3000
    if rate is not None:
        assert (bound <= bounds.forecaster_regret(3000, rate, log_ratio, slack)).all()


def test_invalid_calls_raise_and_leave_the_state_unchanged():
    curve = Piecewise([0, 0.5, 1], [0, 1])
    wrong_domain_curve = Piecewise([0, 2], [1])
    learner = Forecaster((0, 1), rng=0)
    reference = Forecaster((0, 1), rng=0)
    with pytest.raises(ValueError, match="domain"):
        play(learner, [curve] * 500 + [wrong_domain_curve])
    with pytest.raises(ValueError, match="domain"):
        play(learner, [wrong_domain_curve])
    for against in ([], 0.5):
        with pytest.raises(ValueError, match="against"):
            play(learner, [curve], against=against)
    assert learner.ask() == reference.ask()
    with pytest.raises(ValueError, match="domain"):
        learner.tell(wrong_domain_curve)
    with pytest.raises(TypeError, match="Piecewise"):
        learner.tell(0.5)
    learner.tell(curve)
    reference.tell(curve)
    assert learner.ask() == reference.ask()
    for rate in (0, -1, math.nan, math.inf):
        with pytest.raises(ValueError, match="rate"):
            Forecaster((0, 1), rate=rate)


def test_any_object_with_ask_and_tell_can_play():
    class ConstantLearner:
        def ask(self):
            return 0.2

        def tell(self, curve):
            pass

    run = play(ConstantLearner(), thresholds([0.5] * 100, True))
    assert run.regret == 100
    assert math.isnan(run.expected_regret)


def test_mean_adversary_is_exact_after_its_interval_holds_no_float():
    adversary = MeanAdversary(300, rng=3)
    last_cut = adversary.cuts[-1]
    points = [0.0, 0.3, 1.0, last_cut, math.nextafter(last_cut, 0), math.nextafter(last_cut, 1)]
    left = Fraction(0)
    right = Fraction(1)
    for curve, rewards_right in zip(adversary.curves, adversary.rewards_right, strict=True):
        middle = (left + right) / 2
        assert curve(points).tolist() == [(x >= middle) == rewards_right for x in points]
        if rewards_right:
            left = middle
        else:
            right = middle
    assert left < adversary.survivor < right
    assert adversary.total(adversary.survivor) == 300
    assert [adversary.total(x) for x in points] == Curves(adversary.curves).total()(points).tolist()


def test_only_a_slow_run_shows_progress(monkeypatch, capsys):
    def create_undelayed_bar(**options):
        """Return a tqdm progress bar that appears at once, as it would in a slow run."""
        return tqdm(**options | {"delay": 0, "mininterval": 0})

    curves = thresholds([0.5] * 5000, True)
    play(Forecaster((0, 1)), curves[:100])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(simulation, "tqdm", create_undelayed_bar)
    play(Forecaster((0, 1)), curves, progress=False)
    assert capsys.readouterr().err == ""
    play(Forecaster((0, 1)), curves)
    assert re.search(r"[1-9]\d+/5000", capsys.readouterr().err)


@pytest.mark.parametrize("outlier", [-1e6, -1e9, 1e9])
@pytest.mark.parametrize("kind", ["steps", "slopes", "net"])
def test_outlier_in_the_first_round_does_not_prevent_learning(kind, outlier, rng):
    if kind == "net":
        learner = NetForecaster((0, 1), 1e-4, rng=0)
        first_curve = Piecewise([0, 0.3, 0.3002, 1], [0, outlier / 100, 0])
    else:
        learner = Forecaster((0, 1), rng=0)
        slope = 1 if kind == "slopes" else 0
        first_curve = Piecewise([0, 0.3, 0.3 + 1e-6, 1], [[0, 0], [outlier, 0], [0, slope]])
    stream = [Piecewise([0, 0.2, 0.4, 1], rng.random(3) < [0.4, 0.6, 0.4]) for _ in range(3000)]
    assert play(learner, [first_curve, *stream]).expected_rewards[1:].mean() > 0.55


def test_first_utility_without_outliers_sets_the_rate_by_its_range():
    learner = Forecaster((0, 1))
    learner.tell(Piecewise([0, 1], [[0, 1, -1]]))
    assert learner.rate == 16  # 8 / (1/4 + a small gap), rounded down to a power of two
