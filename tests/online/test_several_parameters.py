"""Nets, learners, dispersion and adversaries on domains with several parameters."""

import itertools
import math

import numpy as np
import pytest
from scipy.spatial import KDTree

import dispersion as dp
from tests.references import compute_forecast, draw_curve


def compute_covering_radius(net, points):
    """Return the largest distance from a row of `points` to its nearest row of `net`."""
    distances, _ = KDTree(net).query(points)
    return distances.max()


@pytest.mark.parametrize("dimension", [1, 2, 3, 4])
@pytest.mark.parametrize("w", [0.23, 0.6, 5.0])
def test_nets_lie_in_their_domain_and_cover_it(rng, dimension, w):
    directions = rng.normal(size=(4000, dimension))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ball_points = 2 + 1.3 * directions * np.minimum(1, 1.3 * rng.random((4000, 1)))
    ball_net = dp.Ball(dimension, 1.3, centre=2).net(w).reshape(-1, dimension)
    assert compute_covering_radius(ball_net, ball_points) <= w
    assert np.linalg.norm(ball_net - 2, axis=1).max() <= 1.3 + 1e-12

    highs = 1.0 + np.arange(dimension) / 2
    box_points = highs * rng.uniform(-0.2, 1.2, (4000, dimension)).clip(0, 1)
    box_net = dp.Box([(0, high) for high in highs]).net(w).reshape(-1, dimension)
    covering_radius = compute_covering_radius(box_net, box_points)
    assert covering_radius <= w
    assert covering_radius > w / 2 or len(box_net) == 1
    assert ((box_net > 0) & (box_net < highs)).all()


def test_oversized_net_raises_with_its_point_count():
    with pytest.raises(ValueError, match=r"1.00e\+16 points"):
        dp.Exp3([(0, 1)] * 4, radius=1e-4)
    for domain, w in [((0, 1), 1e-300), (dp.Ball(3), 1e-4), (dp.Ball(200), 0.9)]:
        with pytest.raises(ValueError, match="points, above the limit"):
            dp.NetForecaster(domain, w)
    assert len(dp.Exp3((0, 3), radius=0.01).net) == 150


@pytest.mark.parametrize("domain", [dp.Box((0, 1)), dp.Box([(0, 1)] * 2), dp.Ball(2, 0.5, 0.5)])
def test_exp3_matches_the_textbook_version(rng, domain):
    linear_curves = [draw_curve(rng, 1, grid=10) / 2 for _ in range(400)]
    quadratic_curves = [draw_curve(rng, 2, grid=10) / 2 for _ in range(400)]
    if domain.dimension == 1:
        stream = dp.Curves(quadratic_curves)
    else:
        stream = dp.SeparableCurves([linear_curves, quadratic_curves])
    learner = dp.Exp3(domain, 0.1, 400, utility_range=(-9, 9), rng=2)
    arm_count = len(learner.net)
    rate = math.sqrt(2 * math.log(arm_count) / (400 * arm_count))
    unit_range_stream = [
        lambda points, utility=utility: (utility(points) + 9) / 18 for utility in stream
    ]
    reference = dp.play(dp.textbook.PlainExp3(learner.net, rate, rng=2), unit_range_stream)
    run = dp.play(learner, stream)
    np.testing.assert_array_equal(run.choices, reference.choices)
    assert run.expected_rewards == pytest.approx(18 * reference.expected_rewards - 9, abs=1e-9)


def test_exp3_does_not_underflow_when_every_arm_has_large_losses():
    learner = dp.Exp3((0, 1), 0.25, horizon=10**6, rng=0)
    run = dp.play(learner, [dp.Piecewise([0, 0.5, 1], [0, 0.05])] * 999_999)
    assert learner.rate * 0.95 * 999_999 > 750  # so unshifted weights would all be zero
    assert run.expected_regret < dp.bounds.exp3_regret(10**6, 2, 0)


def test_exp3_chooses_and_refines_its_radius_and_checks_the_utility_range():
    assert dp.Exp3(dp.Ball(2), horizon=10_000).radius == pytest.approx(0.1)
    learner = dp.Exp3((0, 1), rng=0)
    initial_radius = learner.radius
    dp.play(learner, dp.thresholds([0.5] * 5000, True))
    assert learner.radius < initial_radius / 3
    with pytest.raises(ValueError, match=r"utility 1 runs from 0.0 to 2.0"):
        dp.play(learner, [dp.Piecewise([0, 1], [1]), dp.Piecewise([0, 1], [[0, 2]])])


@pytest.mark.parametrize("rate", [None, 0.7])
def test_net_forecaster_equals_the_exact_one_on_curves_constant_on_its_cells(rng, rate):
    curves = [draw_curve(rng, grid=8) for _ in range(100)]
    run = dp.play(dp.NetForecaster((0, 1), 1 / 16, rate=rate), curves)
    _, expected_rewards, _ = compute_forecast(curves, rate)
    assert run.expected_rewards == pytest.approx(expected_rewards)


def test_product_forecaster_equals_exponential_weights_on_the_box(rng):
    stream = dp.SeparableCurves([[draw_curve(rng, grid=4) for _ in range(60)] for _ in range(4)])
    box = [(0, 1)] * 4
    product_learner = dp.Forecaster(box, rate=0.4)
    net_learner = dp.NetForecaster(box, 0.25, rate=0.4)
    product_run = dp.play(product_learner, stream)
    net_run = dp.play(net_learner, [utility.__call__ for utility in stream])
    assert product_run.expected_regret_by_round == pytest.approx(net_run.expected_regret_by_round)
    cell_probabilities = product_learner.density(net_learner.net) / 4**4
    assert cell_probabilities == pytest.approx(net_learner.probabilities)


def test_best_prices_earn_at_least_as_much_as_any_grid_point(rng):
    grid = np.array(list(itertools.product(np.arange(33) / 32, repeat=2)))
    for buyer_count in [1, 2, 5, 12] * 10:
        values_on_grid = rng.integers(0, 17, (buyer_count, 2)) / 16
        continuous_values = rng.random((buyer_count, 2))
        for values in (values_on_grid, continuous_values):
            buyers = list(map(dp.PostedPrices, values))
            prices = dp.best_prices(buyers)
            revenue = sum(buyer.solve(prices).value for buyer in buyers)
            assert revenue >= sum(buyer(grid) for buyer in buyers).max() - 1e-12


def test_dispersion_counts_utilities_by_distance_to_their_hyperplanes():
    dispersion = dp.measure([dp.PostedPrices([0.8, 0.7]), dp.PostedPrices([0.6, 0.1])])
    assert dispersion.distances([0.4, 0.4]) == pytest.approx([0.1 / 2**0.5, 0.2])
    assert dispersion.k([0.05, 0.1, 0.3], at=[0.4, 0.4]).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="give `at`"):
        dispersion.k(0.1)
    steps = [dp.Piecewise([0, cut, 1], [0, 1]) for cut in (0.25, 0.5, 0.875)]
    stream = [dp.Separable(steps[:2]), dp.Separable(steps[1:])]
    assert dp.measure(stream).distances([0.125, 0.5]).tolist() == [0, 0.375]


def test_coin_flip_cells_reward_one_coordinate_per_round_by_fair_coins(rng):
    stream = dp.coin_flip_cells(8, 3000, 3, rng)
    centres = (np.arange(8) + 0.5) / 8
    # The axes of `coins` are the coordinate, the cell and the round.
    coins = np.array([[curves(x) for x in centres] for curves in stream.coordinates])
    assert coins[1, :, 1::3].mean() == pytest.approx(0.5, abs=0.03)
    assert not coins[1, :, 0::3].any()
    assert dp.measure(stream).k(0.06, at=centres[[1, 4, 6]]) == 0
    assert dp.bounds.coin_flip_regret(2, 2) == pytest.approx(0.375)


def test_smoothed_thresholds_have_standard_deviation_sigma(rng):
    cuts = dp.measure(dp.smoothed_thresholds([0.5] * 3000, True, 0.01, rng)).jump_positions
    assert cuts.std() == pytest.approx(0.01, rel=0.1)


def test_mean_adversary_stays_within_its_initial_interval(rng):
    adversary = dp.MeanAdversary(200, rng, within=(0.3, 0.4))
    assert 0.3 < adversary.cuts.min() < adversary.cuts.max() < 0.4
    assert adversary.total(adversary.survivor) == 200
    assert adversary.total(0.33) == adversary.curves(0.33).sum()
