"""Learners on streams that shift, that are costs, that are sparse, or whose scale is unknown."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import logsumexp, softmax

import dispersion as dp
from dispersion.online.tracking import clip_below
from tests.references import draw_curve


def create_bump(centre, degree=0):
    """Return a curve on [0, 1] that is 1 at `centre`, and 0 beyond a distance of 0.1 from it.

    Within that distance it is a polynomial of this `degree`.
    """
    coefficients_by_degree = [
        [1, 0, 0],
        [1 - centre / 4, 1 / 4, 0],
        [1 - 50 * centre**2, 100 * centre, -50],
    ]
    zero = [0, 0, 0]
    edges = [0, centre - 0.1, centre + 0.1, 1]
    return dp.Piecewise(edges, [zero, coefficients_by_degree[degree], zero])


@pytest.mark.parametrize("shift_round", [1000, 30_000])
@pytest.mark.parametrize(
    ("learner_class", "degree", "min_reward_fraction"),
    [
        (dp.Forecaster, 0, 0.9),
        (dp.Forecaster, 1, 0.9),
        (dp.Forecaster, 2, 0.9),
        (dp.SemiBandit, 0, 0.75),
    ],
)
def test_only_a_tracking_learner_follows_a_shift(
    learner_class, degree, min_reward_fraction, shift_round
):
    curves = [create_bump(0.2, degree)] * shift_round + [create_bump(0.7, degree)] * 1000
    tracking_run = dp.play(learner_class((0, 1), tracking=True, rng=0), curves)
    best_reward = curves[-1].maximum().value
    assert tracking_run.rewards[shift_round:].mean() >= min_reward_fraction * best_reward
    default_run = dp.play(dp.Forecaster((0, 1), rng=0), curves)
    assert default_run.rewards[shift_round:].mean() < 0.1


def test_tracking_follows_noisy_thresholds_in_each_coordinate(rng):
    cuts = rng.random((2, 3000))
    targets = np.repeat([[0.2, 0.8], [0.6, 0.3]], [2000, 1000], axis=1)
    rewards_target = rng.random(cuts.shape) < 0.8
    rewards_right = (cuts < targets) == rewards_target
    stream = dp.SeparableCurves(map(dp.thresholds, cuts, rewards_right, strict=True))
    run = dp.play(dp.Forecaster([(0, 1)] * 2, tracking=True, rng=0), stream)
    assert run.rewards[2000:].sum() >= 0.9 * stream[2000:]([0.8, 0.3]).sum()


@pytest.mark.parametrize("rate", [0.3, 5.0])
def test_tracking_matches_the_textbook_version_while_it_floors_every_round(rate, rng):
    curves = [draw_curve(rng, grid=20) for _ in range(64)]
    run = dp.play(dp.Forecaster((0, 1), rate=rate, tracking=True, rng=0), curves)
    reference = dp.play(dp.textbook.PlainTracker((0, 1), rate, 0), curves)
    assert run.choices == pytest.approx(reference.choices, abs=1e-9)
    assert run.expected_rewards == pytest.approx(reference.expected_rewards, abs=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_floor_is_the_pointwise_maximum_with_a_constant(degree, rng):
    points = rng.random(300)
    for _ in range(50):
        curve = draw_curve(rng, degree)
        level = rng.normal()
        table = curve.table if degree == 0 else np.pad(curve.table, ((0, 0), (0, 2 - degree)))
        floored = dp.Piecewise.from_table(clip_below(table, level))
        assert floored(points) == pytest.approx(np.maximum(curve(points), level), abs=1e-12)


def compute_best_segmented_total(curves, segment_count):
    """Return the best total of `curves` with one parameter per segment, by trying every split."""
    totals = []
    for switches in itertools.combinations(range(1, len(curves)), segment_count - 1):
        segments = itertools.pairwise([0, *switches, len(curves)])
        totals.append(sum(sum(curves[start:stop]).maximum().value for start, stop in segments))
    return max(totals)


@pytest.mark.parametrize("minimise", [False, True])
@pytest.mark.parametrize("degree", [0, 1])
def test_shifting_regret_matches_exhaustive_search(degree, minimise, rng):
    for _ in range(10):
        curves = [draw_curve(rng, degree, grid=rng.choice([4, 1000])) for _ in range(7)]
        curves[3] += dp.Piecewise([0, 1, 1], [0, rng.normal()])
        run = dp.play(dp.Forecaster((0, 1), minimise=minimise, rng=0), curves)
        utilities = [-curve for curve in curves] if minimise else curves
        total_reward = -run.rewards.sum() if minimise else run.rewards.sum()
        for segment_count in (1, 2, 3, 7):
            expected = compute_best_segmented_total(utilities, segment_count) - total_reward
            assert run.shifting_regret(segment_count) == pytest.approx(expected, abs=1e-9)
        assert run.shifting_regret(99) == run.shifting_regret(7)
        assert run.shifting_regret(1, expected=True) == pytest.approx(run.expected_regret)


def test_shifting_regret_is_exact_with_one_comparator_per_cell(rng):
    curves = [draw_curve(rng, grid=8) for _ in range(4500)]
    exact_run = dp.play(dp.Forecaster((0, 1), rng=0), curves)
    comparator_run = dp.play(dp.Forecaster((0, 1), rng=0), curves, against=np.arange(8) / 8)
    assert exact_run.shifting_regret(5) == pytest.approx(comparator_run.shifting_regret(5))
    with pytest.raises(ValueError, match="against"):
        dp.play(dp.Forecaster((0, 1)), [create_bump(0.5, 2)]).shifting_regret(2)


# Each takes `utility_range`, `minimise` and `rng` as keywords. The first two need no range.
LEARNER_FACTORIES = {
    "forecaster": lambda utility_range, **options: dp.Forecaster((0, 1), **options),
    "net": lambda utility_range, **options: dp.NetForecaster((0, 1), 0.1, **options),
    "exp3": partial(dp.Exp3, (0, 1)),
    "theorem": partial(dp.Exp3, (0, 1), 0.1, 200),
    "semi-bandit": partial(dp.SemiBandit, (0, 1)),
    "private": partial(dp.PrivateForecaster, (0, 1), epsilon=1, delta=0.3, horizon=200),
}


@pytest.mark.parametrize("against", [None, [0.1, 0.5]])
@pytest.mark.parametrize("create_learner", LEARNER_FACTORIES.values(), ids=LEARNER_FACTORIES)
def test_costs_are_negative_utilities(create_learner, against, rng):
    costs = [draw_curve(rng) + 8 for _ in range(200)]
    minimiser = create_learner(utility_range=(0, 16), minimise=True, rng=0)
    maximiser = create_learner(utility_range=(-16, 0), rng=0)
    cost_run = dp.play(minimiser, costs, minimise=True, against=against)
    utility_run = dp.play(maximiser, [-cost for cost in costs], against=against)
    assert cost_run.choices.tolist() == utility_run.choices.tolist()
    assert cost_run.expected_rewards == pytest.approx(-utility_run.expected_rewards)
    assert cost_run.best == pytest.approx((utility_run.best.parameter, -utility_run.best.value))
    assert cost_run.best_by_round == pytest.approx(-utility_run.best_by_round)
    assert cost_run.expected_regret_by_round == pytest.approx(utility_run.expected_regret_by_round)
    assert cost_run.expected_regret == pytest.approx(utility_run.expected_regret)
    with pytest.raises(ValueError, match="minimise=True too"):
        dp.play(create_learner(utility_range=(0, 16)), costs, minimise=True)


def test_private_minimum_avoids_parameters_with_undefined_costs():
    costs = [dp.Piecewise([0, 0.2, 0.4], [3, 1])] * 500
    parameter = dp.tune_private(costs, (0, 1), epsilon=1, utility_range=(0, 5), minimise=True)
    assert 0.2 <= parameter <= 0.4


def compute_mean_regret(create_learner, curves):
    """Return the mean regret of `create_learner(rng=seed)` on `curves`, over eight seeds."""
    return np.mean([run.regret for run in dp.play_seeds(create_learner, curves, 8).runs])


@pytest.mark.parametrize("kind", ["uncorrelated", "strongly correlated"])
def test_adaptive_exp3_has_less_regret_than_the_theorem_rate_at_any_range(kind, rng):
    knapsacks = dp.pisinger_knapsacks(kind, 10_000, rng=rng)
    curves = dp.Curves(knapsack.utility((0, 3)) for knapsack in knapsacks)
    create_exp3 = partial(dp.Exp3, (0, 3))
    adaptive_regret = compute_mean_regret(create_exp3, curves)
    theorem_regret = compute_mean_regret(partial(create_exp3, horizon=10_000), curves)
    wide_range_regret = compute_mean_regret(partial(create_exp3, utility_range=(0, 100)), curves)
    assert adaptive_regret < theorem_regret / 4
    assert wide_range_regret < 2 * adaptive_regret


@pytest.mark.parametrize("learner_class", [dp.Exp3, dp.SemiBandit])
def test_bandit_finds_sparse_rewards_and_keeps_exploring(learner_class, rng):
    create_learner = partial(learner_class, (0, 1))
    rewards = rng.random(20_000) < 0.01
    sparse_curves = dp.Curves(dp.Piecewise([0, 0.4, 0.6, 1], [0, reward, 0]) for reward in rewards)
    uniform_regret = 0.8 * sparse_curves(0.5).sum()
    assert compute_mean_regret(create_learner, sparse_curves) < 0.5 * uniform_regret

    early_curve = create_bump(0.2) / 2
    late_curve = early_curve + create_bump(0.7)
    repeats = dp.play_seeds(create_learner, [early_curve] * 2000 + [late_curve] * 18_000, 8)
    assert np.mean([run.rewards[-2000:].mean() for run in repeats.runs]) > 0.9


def compute_adaptive_rate(initial_range, total_gap):
    """Return the learning rate 8 / (initial_range + total_gap), rounded down to a power of two."""
    return 2.0 ** np.floor(np.log2(8 / (initial_range + total_gap)))


def test_adaptive_exp3_matches_the_reference(rng):
    learner = dp.Exp3((0, 1), 0.1, rng=0)
    total_estimates = np.zeros(5)
    losses = []
    rate = 1.0
    initial_range = 0.0
    total_gap = 0.0
    for round_number in range(1, 300):
        weights = softmax(-rate * total_estimates)
        exploration_rate = min(1, 0.3 * (5 / round_number) ** 0.5)
        probabilities = (1 - exploration_rate) * weights + exploration_rate / 5
        assert learner.probabilities == pytest.approx(probabilities)
        arm = int(5 * learner.ask())
        loss = rng.random() * (1 + arm) / 5
        learner.tell(1 - loss)
        baseline = max(min(losses), np.mean(losses) - np.std(losses) / 2) if losses else loss
        excess_loss = loss - baseline
        losses.append(loss)
        if excess_loss == 0:
            continue
        if initial_range == 0:
            initial_range = abs(excess_loss)
        estimates = np.zeros(5)
        estimates[arm] = excess_loss / probabilities[arm]
        rate = compute_adaptive_rate(initial_range, total_gap)
        gap = logsumexp(-rate * estimates, b=weights) / rate + weights @ estimates
        if total_gap == 0:
            gap = min(gap, initial_range)
        total_gap += gap
        total_estimates += estimates
        rate = compute_adaptive_rate(initial_range, total_gap)


def test_repeats_plot_the_mean_regret_with_a_student_interval():
    def draw_stream(rng):
        """Return 50 thresholds with uniform cuts."""
        return dp.thresholds(rng.random(50), True)

    seeds = [3, 4, 5]
    repeats = dp.play_seeds(partial(dp.Exp3, (0, 1)), draw_stream, seeds=seeds)
    replay = dp.play(dp.Exp3((0, 1), rng=4), repeats.runs[1].utilities)
    assert repeats.regret_by_round[1].tolist() == replay.regret_by_round.tolist()

    ax = repeats.plot(Figure().subplots())
    final_regrets = repeats.regret_by_round[:, -1]
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(final_regrets.mean())
    band = ax.collections[0].get_paths()[0].vertices
    student_quantile = 4.30265  # at 97.5%, with two degrees of freedom
    margin = student_quantile * final_regrets.std(ddof=1) / 3**0.5
    assert np.ptp(band[band[:, 0] == 50, 1]) == pytest.approx(2 * margin)

    regret_by_seed = repeats.to_frame().groupby("seed")["regret"].last().to_dict()
    assert regret_by_seed == dict(zip(seeds, final_regrets, strict=True))
    with pytest.raises(ValueError, match="two seeds"):
        dp.play_seeds(partial(dp.Exp3, (0, 1)), draw_stream, [1, 1])


def test_curves_and_tunings_convert_to_data_frames():
    curves = dp.Curves([dp.Piecewise([0, 1, 2], [3, 4]), dp.Piecewise([0, 2], [[1, 5]])])
    expected_columns = {"left": [0, 1], "right": [1, 2], "value": [3, 4]}
    assert curves[0].to_frame().to_dict("list") == expected_columns
    expected_rows = [[0, 0, 1, 3, 0], [0, 1, 2, 4, 0], [1, 0, 2, 1, 5]]
    assert curves.to_frame().to_numpy().tolist() == expected_rows
    tunings = pd.concat(dp.tune(curves, minimise=minimise).to_frame() for minimise in (False, True))
    assert tunings[["parameter", "value"]].to_numpy().tolist() == [[2, 7.5], [0, 2]]
    assert curves.matrix([0, 1, 2]).tolist() == [[3, 4, 4], [1, 6, 11]]
    with pytest.raises(ValueError, match=r"curves\.matrix"):
        curves([0, 1, 2])


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: dp.Forecaster((0, 1), tracking="no"),
        lambda: dp.Forecaster((0, 1), rate="fast"),
        lambda: dp.Exp3((0, 1), minimise="False"),
        lambda: dp.ExponentialMechanism(
            [dp.Piecewise([0, 1], [1])], (0, 1), epsilon=1, utility_range=(0, 1), minimise="no"
        ),
        lambda: dp.tune([dp.Piecewise([0, 1], [1])], minimise="no"),
        lambda: dp.tune_private(
            [dp.Piecewise([0, 1], [1])], (0, 1), epsilon=1, utility_range=(0, 1), minimise="no"
        ),
    ],
)
def test_string_as_a_flag_or_rate_raises(invalid_call):
    with pytest.raises(TypeError, match="not the text"):
        invalid_call()


def test_repeats_raise_on_a_learner_instance_or_unequal_run_lengths():
    with pytest.raises(TypeError, match="partial"):
        dp.play_seeds(dp.Forecaster((0, 1)), dp.thresholds([0.5], True))
    streams = iter([dp.thresholds([0.5], True), dp.thresholds([0.5, 0.6], True)])
    repeats = dp.play_seeds(partial(dp.Forecaster, (0, 1)), lambda rng: next(streams), 2)
    with pytest.raises(ValueError, match="differ in length"):
        repeats.plot()


def test_floor_interval_is_at_most_sqrt_t_after_nearly_constant_curves(rng):
    # These enlarge the tree, which postpones the floor, and hardly change the weights.
    nearly_constant_curves = [
        dp.Piecewise(np.r_[0, np.sort(rng.random(199)), 1], rng.normal(0.5, 2e-4, 200))
        for _ in range(1000)
    ]
    cuts = rng.random(3000)
    targets = np.repeat([0.2, 0.8], 1000)
    rewards_right = np.r_[rng.random(1000) < 0.5, cuts[1000:] < targets]
    stream = dp.thresholds(cuts, rewards_right)
    learner = dp.Forecaster((0, 1), tracking=True, rng=0)
    run = dp.play(learner, stream[:1000] + nearly_constant_curves + stream[1000:])
    assert 1 < learner.longest_wait <= 4000**0.5
    assert run.expected_rewards[-1000:].mean() > 0.85


def test_learner_and_simulator_may_share_a_seed():
    learner = dp.Exp3((0, 1), rng=0)
    simulator_rng = np.random.default_rng(0)
    success_probabilities = []
    for _ in range(10_000):
        probability = 0.6 if 0.6 < learner.ask() < 0.8 else 0.3
        learner.tell(float(simulator_rng.random() < probability))
        success_probabilities.append(probability)
    assert np.mean(success_probabilities[5000:]) > 0.5
    assert dp.Exp3((0, 1), rng=simulator_rng).rng is simulator_rng
