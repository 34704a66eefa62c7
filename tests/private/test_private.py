import math
import random
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import dispersion as dp
from dispersion._kernels import private_grid
from dispersion.private import sampler
from dispersion.private.mechanism import ExponentialMechanism
from tests.references import draw_curve

UNIT = {"utility_range": (0, 1)}


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("epsilon", [0.5, 8.0])
def test_samples_follow_the_exact_probabilities(rng, degree, epsilon):
    curves = [draw_curve(rng, degree, (-1.0, 2.0)) for _ in range(6)]
    mechanism = ExponentialMechanism(curves, (-1, 2), epsilon=epsilon, utility_range=(-1, 1))
    x = np.linspace(-1, 2, 300_001)
    weights = np.exp(epsilon / 4 * sum(curve(x).clip(-1, 1) for curve in curves))
    assert np.exp(mechanism.log_density(x[1::997])) == pytest.approx(
        weights[1::997] / weights.mean() / 3, rel=2e-3
    )
    draws = [mechanism.sample(rng) for _ in range(4000)]
    assert (
        stats.kstest(np.interp(draws, x, weights.cumsum() / weights.sum()), "uniform").pvalue > 1e-4
    )


def test_single_steps_of_the_grid_have_their_exact_probabilities():
    total = np.array([[0, 0, 0.9], [3, -1, 0], [5, 2.5, 0], [6, math.nan, math.nan]])
    source = random.Random(0)
    step_sampler = sampler.Sampler(total, 1.0)
    counts = np.bincount([int(step_sampler.draw(source)) for _ in range(10_000)])
    weights = np.exp([0, 0.9, 1.8, -1, -1, 2.5])
    assert stats.chisquare(counts, 10_000 * weights / weights.sum()).pvalue > 1e-4
    for x in (Fraction(1, 3), Fraction(5, 2)):
        heads = sum(sampler.sample_bernoulli_exp(x, source) for _ in range(10_000))
        assert stats.binomtest(heads, 10_000, math.exp(-x)).pvalue > 1e-4


def test_a_point_of_astronomically_small_probability_can_be_drawn():
    class LastOptionSource(random.Random):
        """Takes the last option each time, which proposes the lowest level and then accepts."""

        def randrange(self, stop):
            self.calls += 1
            return stop - 1 if self.calls <= 2 or (self.calls - 2) % 3 == 0 else 0

    source = LastOptionSource()
    total = np.array([[0, 2000.0], [5, 0], [9, math.nan]])
    source.calls = 0
    assert sampler.Sampler(total, 1.0).draw(source) == 8


def test_no_curve_scores_outside_the_range_and_moderate_ones_are_kept(rng):
    steps = np.append(
        rng.integers(0, private_grid.STEP_COUNT, 500), [0, private_grid.STEP_COUNT]
    ).astype(float)
    for _ in range(300):
        scale = 10.0 ** rng.choice([0, 0, 3, 8, 200])
        curve = draw_curve(rng, int(rng.integers(3)), (0.2, 1.5)) * scale
        score = dp.Piecewise.from_table(
            private_grid.compute_scores(curve.table, (0.0, 1.0), (-0.5, 0.5))
        )
        x = steps / private_grid.STEP_COUNT
        expected = np.where(x >= 0.2, curve(x.clip(0.2)).clip(-0.5, 0.5) + 0.5, 0)
        assert score(steps) == pytest.approx(expected, abs=1e-12 if scale == 1 else 2.0**-10)
        assert (
            abs(score(np.append(score.edges[:-1], score.edges[1:] - 1)) - 0.5).max() <= 0.5 + 1e-12
        )


def test_privacy_loss_reaches_epsilon_and_no_more(rng):
    def compute_privacy_loss(first, second):
        x = np.append(np.linspace(0, 1, 2001), 1e-7)
        a, b = (
            ExponentialMechanism(c, (0, 1), epsilon=0.7, **UNIT).log_density(x)
            for c in (first, second)
        )
        return abs(a - b).max()

    for degree in [0, 1, 2] * 10:
        shared = [draw_curve(rng, degree) for _ in range(9)]
        a, b = (draw_curve(rng, degree) * 1e3 for _ in "ab")
        assert compute_privacy_loss([*shared, a], [*shared, b]) <= 0.7
    assert (
        0.6999
        < compute_privacy_loss(dp.thresholds([1e-6], False), dp.thresholds([1e-6], True))
        <= 0.7
    )


def test_outputs_lie_on_the_public_grid_and_come_from_the_system(rng, monkeypatch):
    curves = [draw_curve(rng, 1, (0.0, 4.0)) for _ in range(5)]
    monkeypatch.setattr(np.random, "default_rng", None)
    random.seed(0)
    draws = [dp.tune_private(curves, (0, 4), epsilon=1, **UNIT) for _ in range(50)]
    assert len(set(draws)) == 50
    assert all(type(x) is float and (x * 2**30).is_integer() for x in draws)


@pytest.mark.parametrize("epsilon", [1e-3, 1, 1e3])
def test_a_million_identical_records(epsilon, capsys):
    step = dp.Piecewise([0, 0.3, 0.4, 1], [0, 7, -2])
    ramp = dp.Auction([0.6]).curve((0, 1))
    assert 0.3 <= dp.tune_private([step] * 10**6, (0, 1), epsilon=epsilon, **UNIT) < 0.4
    assert (
        0 <= 0.6 - dp.tune_private([ramp] * 10**6, (0, 1), epsilon=epsilon, **UNIT) < 1e-4 / epsilon
    )
    assert capsys.readouterr() == ("", "")


def test_settings_are_required_and_checked():
    curves = [dp.Piecewise([0, 1], [1])]
    with pytest.raises(TypeError, match="utility_range"):
        dp.tune_private(curves, (0, 1), epsilon=1)
    for epsilon in (0, -1, math.nan, math.inf):
        with pytest.raises(ValueError, match="epsilon"):
            dp.tune_private(curves, (0, 1), epsilon=epsilon, **UNIT)
    for budget in ({"epsilon": 2, "delta": 0.1}, {"epsilon": 1, "delta": 0.5}):
        with pytest.raises(ValueError, match="must be"):
            dp.PrivateForecaster((0, 1), **budget, horizon=5, **UNIT)


def test_the_private_forecaster_has_the_theorems_rate_and_stops():
    learner = dp.PrivateForecaster((0, 1), epsilon=0.5, delta=0.01, horizon=3, utility_range=(0, 2))
    assert learner.rate == pytest.approx(0.5 / (8 * math.sqrt(6 * math.log(100))))
    with pytest.raises(RuntimeError, match="horizon of 3"):
        dp.play(learner, dp.thresholds([0.5] * 4, True))
    first = learner.ask()
    assert dp.play(learner, dp.thresholds([0.5] * 3, True)).choices[0] == first
    with pytest.raises(RuntimeError, match="0 are left"):
        learner.ask()


@pytest.mark.parametrize("degree", [0, 1])
def test_a_long_private_run_draws_from_its_whole_total(rng, degree):
    budget = {"epsilon": 1, "delta": 0.3, "horizon": 2000}
    learner = dp.PrivateForecaster((0, 1), **budget, **UNIT, rng=0)
    x = np.linspace(0, 1, 20_001)
    curves = [draw_curve(rng, degree) for _ in range(600)]
    dp.play(learner, curves)
    while (
        learner._total.recent_rounds < 100
    ):  # these rounds are not in the proposal, and all lean one way
        curves.append(dp.thresholds([rng.uniform(0.4, 0.6)], True)[0])
        dp.play(learner, curves[-1:])
    assert len(learner._total.parts) > 1
    weights = np.exp(learner.rate * sum(curve(x).clip(0, 1) for curve in curves))
    source = random.Random(0)
    draws = [
        learner._total.sample_grid_index(source) / private_grid.STEP_COUNT for _ in range(6000)
    ]
    quantiles = np.interp(draws, x, weights.cumsum() / weights.sum())
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-4
    expected = dp.play(learner, dp.thresholds([0.5], True)).expected_rewards[0]
    assert expected == pytest.approx(weights[x >= 0.5].sum() / weights.sum(), abs=1e-3)
