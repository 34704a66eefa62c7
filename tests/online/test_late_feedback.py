"""A bandit's delayed feedback is weighted by the probability that its choice had when drawn."""

import math
from collections import defaultdict

import numpy as np
import pytest

import dispersion as dp
from dispersion.online import pending_actions
from tests.references import draw_curve

# For each bandit: a function that creates it, and one from a curve and a choice to its feedback.
BANDITS = {
    "exp3": (lambda: dp.Exp3((0, 1), 0.1, 5000, rng=0), lambda curve, rho: curve(rho)),
    "refining": (lambda: dp.Exp3((0, 1), rng=0), lambda curve, rho: curve(rho)),
    "semi-bandit": (lambda: dp.SemiBandit((0, 1), rng=0), dp.Piecewise.piece),
}
parametrize_bandits = pytest.mark.parametrize(
    ("create_learner", "get_feedback"), BANDITS.values(), ids=BANDITS
)


def test_exp3_with_delayed_feedback_matches_the_reference(rng):
    learner = dp.Exp3((0, 1), 0.05, 1000, rng=0)
    estimated_losses = np.zeros(10)
    pending_probabilities = defaultdict(list)  # by arm, oldest first
    for _ in range(600):
        weights = np.exp(-learner.rate * estimated_losses)
        probabilities = weights / weights.sum()
        assert learner.probabilities == pytest.approx(probabilities)
        drawn_arm = int(10 * learner.ask())
        pending_probabilities[drawn_arm].append(probabilities[drawn_arm])
        arm = rng.integers(10)
        if pending_probabilities[arm]:
            reward = rng.random() * arm / 10
            learner.tell(reward, choice=learner.net[arm])
            estimated_losses[arm] += (1 - reward) / pending_probabilities[arm].pop(0)


@pytest.mark.parametrize("tracking", [False, True])
@pytest.mark.parametrize("rate", [0.02, None])
def test_semi_bandit_with_delayed_feedback_matches_the_reference(rate, tracking, rng):
    curves = [draw_curve(rng) for _ in range(400)]
    learner = dp.SemiBandit((0, 1), rate=rate, tracking=tracking, utility_range=(-5, 5), rng=1)
    edges = np.unique(np.concatenate([curve.edges for curve in curves]))
    lefts = edges[:-1]
    widths = np.diff(edges)
    losses = []

    def get_weight_fractions():
        """Return the fraction of the learner's weight between each two consecutive `edges`."""
        return learner._weights.compute_density(lefts) * widths

    def compute_baseline():
        """Return the loss that an adaptive learner subtracts from each loss, or else 0."""
        if rate is not None or not losses:
            return 0
        return max(0, np.mean(losses) - np.std(losses) / 2)

    def compute_max_exploration_rate():
        """Return the probability of a uniform draw if the baseline equalled the largest loss."""
        return 0.6 / (len(losses) + 1) ** 0.5

    pending = []
    comparison_count = 0
    for round_index, curve in enumerate(curves):
        choice = learner.ask()
        exploration_rate = 0
        if compute_baseline() > 0:
            exploration_rate = compute_max_exploration_rate() * compute_baseline() / max(losses)
        probabilities = (1 - exploration_rate) * get_weight_fractions() + exploration_rate * widths
        pending.append((curve.piece(choice), choice, probabilities))
        if round_index % 90 == 89:
            losses.extend(5 - dp.play(learner, curves[:5]).rewards)
        while len(pending) > rng.integers(15):
            (left, right, value), choice, probabilities = pending.pop(rng.integers(len(pending)))
            is_observed = (left <= lefts) & (lefts < right)
            excess_loss = 5 - value - compute_baseline()
            piece_probability = probabilities[is_observed].sum()
            if excess_loss < 0:
                piece_probability = max(piece_probability, compute_max_exploration_rate() / 16)
            weights = get_weight_fractions()
            old_rate = learner.rate
            old_tree = learner._weight_tree
            learner.tell((left, right, value), choice=choice)
            losses.append(5 - value)
            was_rebuilt = learner.rate != old_rate or learner._weight_tree is not old_tree
            if not was_rebuilt and 1e-9 < weights[is_observed].sum() < 1 - 1e-9:
                weights[is_observed] *= math.exp(-old_rate * excess_loss / piece_probability)
                assert get_weight_fractions() == pytest.approx(weights / weights.sum(), abs=1e-9)
                comparison_count += 1
    assert comparison_count > 100


@parametrize_bandits
def test_bandit_learns_from_feedback_delayed_by_thirty_rounds(create_learner, get_feedback, rng):
    learner = create_learner()
    curve = dp.Piecewise([0, 0.6, 0.8, 1], [0, 1, 0])
    pending_choices = []
    rewards = []
    for _ in range(3000):
        pending_choices.append(learner.ask())
        rewards.append(curve(pending_choices[-1]))
        if len(pending_choices) > 30:
            choice = pending_choices.pop(rng.integers(30))
            learner.tell(get_feedback(curve, choice), choice=choice)
    assert np.mean(rewards[-500:]) > 0.8


@parametrize_bandits
def test_tell_must_identify_one_open_ask(create_learner, get_feedback):
    learner = create_learner()
    curve = dp.Piecewise([0, 1], [0.5])
    first = learner.ask()
    second = learner.ask()
    with pytest.raises(RuntimeError, match="2 asks are open"):
        learner.tell(get_feedback(curve, second))
    with pytest.raises(ValueError, match="no open ask"):
        learner.tell(get_feedback(curve, second), choice=second + 1e-9)
    learner.tell(get_feedback(curve, second), choice=np.float64(second))
    learner.tell(get_feedback(curve, first))
    with pytest.raises(ValueError, match="no open ask"):
        learner.tell(get_feedback(curve, first), choice=first)
    assert learner.rounds == 2


@parametrize_bandits
def test_unanswered_asks_use_bounded_storage(create_learner, get_feedback, monkeypatch, tmp_path):
    monkeypatch.setattr(pending_actions, "MAX_PENDING_ACTIONS", 20)
    learner = create_learner()
    curve = dp.Piecewise([0, 0.5, 1], [0.4, 0.6])
    path = tmp_path / "saved"
    file_sizes = []
    for _ in range(2):
        for _ in range(2000):
            learner.ask()  # never answered
            choice = learner.ask()
            learner.tell(get_feedback(curve, choice), choice=choice)
        learner.save(path)
        file_sizes.append(path.stat().st_size)
    assert learner.open_asks == 19
    assert file_sizes[1] < 1.1 * file_sizes[0]


@pytest.mark.parametrize(
    "learner",
    [
        dp.Forecaster((0, 1)),
        dp.NetForecaster((0, 1), 0.05),
        dp.PrivateForecaster((0, 1), epsilon=1, delta=0.3, horizon=10_000, utility_range=(0, 1)),
    ],
    ids=type,
)
def test_full_information_learner_learns_from_tell_without_ask(learner):
    for _ in range(9999):
        learner.tell(dp.Piecewise([0, 0.6, 0.8, 1], [0, 1, 0]))
    assert 0.6 <= learner.ask() < 0.8


@pytest.mark.parametrize("domain", [(0, 1), [(0, 1)] * 2, dp.Ball(2, 0.5, 0.5)], ids=str)
def test_refining_the_net_keeps_all_open_asks(domain, rng, tmp_path):
    learner = dp.Exp3(domain, rng=0)
    choices = [learner.ask() for _ in range(5000)]
    for index, choice in enumerate(choices):
        success_probability = 0.6 if np.ravel(choice)[0] > 0.75 else 0.3
        learner.tell(float(rng.random() < success_probability), choice=choice)
        if index == 200:
            learner.save(tmp_path / "saved")
            learner = dp.load_learner(tmp_path / "saved")
    first_coordinates = learner.net.reshape(len(learner.net), -1)[:, 0]
    assert learner.probabilities[first_coordinates > 0.65].sum() > 0.85


def test_open_asks_retain_only_a_few_copies_of_the_tree(tmp_path):
    path = tmp_path / "saved"

    def measure_file_size(unanswered_fraction):
        """Return the bytes of a semi-bandit saved with that fraction of its asks still open.

        It also asserts that the loaded learner treats their late feedback as the original does.
        """
        learner = dp.SemiBandit((0, 1), tracking=True, rng=0)
        unanswered = []
        draws = np.random.default_rng(0).random((15_000, 4)).tolist()
        for left_extent, right_extent, value, quantile in draws:
            choice = learner.ask()
            left = max(0, choice - left_extent / 10)
            right = min(1, choice + right_extent / 10 + 1e-9)
            piece = (left, right, value)
            if quantile < unanswered_fraction:
                unanswered.append((piece, choice))
            else:
                learner.tell(piece, choice=choice)
        learner.save(path)
        loaded = dp.load_learner(path)
        for piece, choice in unanswered[::50]:
            learner.tell(piece, choice=choice)
            loaded.tell(piece, choice=choice)
        assert learner.ask() == loaded.ask()
        return path.stat().st_size

    assert measure_file_size(0.1) < 6 * measure_file_size(0)
