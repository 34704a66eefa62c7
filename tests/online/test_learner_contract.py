"""The contract that every learner must satisfy. A new learner needs only an entry in LEARNERS."""

import copy
import math
import pickle
import sys
import threading
import zipfile
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import dispersion as dp
from dispersion.online import saved_format
from tests.references import draw_curve

UNIT_INTERVAL = (0, 1)
UNIT_SQUARE = [(0, 1), (0, 1)]
SAVED_DIRECTORY = Path(__file__).parents[1] / "saved_learners"


def draw_bounded_curve(rng, degree=0, upper_bound=1.0):
    """Return a random curve on [0, 1], with values strictly between 0 and `upper_bound`."""
    curve = draw_curve(rng, degree)
    minimum = curve.minimum().value
    value_range = curve.maximum().value - minimum
    return (curve - (minimum - 0.1)) * (upper_bound / (value_range + 0.2))


def draw_polynomial_curve(rng):
    """Return a random curve on [0, 1] of degree 0, 1 or 2, with values in (0, 1)."""
    return draw_bounded_curve(rng, int(rng.integers(3)))


def draw_separable(rng):
    """Return a random `Separable` on the unit square, with values in (0, 1)."""
    return dp.Separable([draw_bounded_curve(rng, 0, 0.5), draw_bounded_curve(rng, 1, 0.5)])


def draw_sinusoid(rng):
    """Return a random smooth function of points in the plane, with values in [0, 1]."""
    direction = rng.normal(size=2)
    return lambda points: np.sin(points @ direction) ** 2


def get_utility(utility, choice):
    """Return full-information feedback, which is `utility` itself for any `choice`."""
    return utility


def get_reward(utility, choice):
    """Return bandit feedback, which is the value of `utility` at `choice`."""
    return utility(np.array([choice]))[0]


def create_private_forecaster(**options):
    """Return a `PrivateForecaster` on [0, 1] for 300 rounds, with these further `options`."""
    return dp.PrivateForecaster(
        UNIT_INTERVAL, epsilon=1, delta=0.3, horizon=300, utility_range=(0, 1), **options
    )


WRONG_DOMAIN_CURVE = dp.Piecewise([0, 0.5], [1])
WRONG_DOMAIN_SEPARABLE = dp.Separable([dp.Piecewise([0, 1], [1]), WRONG_DOMAIN_CURVE])
INVALID_CURVES = (math.nan, None, WRONG_DOMAIN_CURVE, WRONG_DOMAIN_SEPARABLE)
INVALID_PRIVATE_CURVES = (math.nan, None, WRONG_DOMAIN_SEPARABLE)
INVALID_FUNCTIONS = (math.nan, lambda points: np.full(len(points), math.nan), lambda points: [1, 2])
INVALID_REWARDS = (math.nan, math.inf, -0.01, 1.01, "1", None, WRONG_DOMAIN_CURVE)
INVALID_PIECES = (0.5, (0, 1, math.nan), (0, 1, 1.5), (0, 1e-9, 0.5), (0, 2, 0.5), (math.nan, 1, 0))


class LearnerCase(NamedTuple):
    """How the tests create one kind of learner, and what they give it."""

    create_learner: Callable  # takes the keyword `rng`
    draw_utility: Callable  # takes a generator
    get_feedback: Callable  # takes a utility and a choice
    invalid_feedback: tuple  # values on which `tell` must raise


def create_forecaster_case(draw_utility, domain=UNIT_INTERVAL, **options):
    """Return the case of `Forecaster(domain, **options)`, on utilities from `draw_utility`."""
    create_learner = partial(dp.Forecaster, domain, **options)
    return LearnerCase(create_learner, draw_utility, get_utility, INVALID_CURVES)


def create_net_case(draw_utility, domain=UNIT_INTERVAL, **options):
    """Return the case of `NetForecaster(domain, **options)`, on utilities from `draw_utility`."""
    create_learner = partial(dp.NetForecaster, domain, **options)
    return LearnerCase(create_learner, draw_utility, get_utility, INVALID_FUNCTIONS)


def create_exp3_case(draw_utility, domain=UNIT_INTERVAL, **options):
    """Return the case of `Exp3(domain, **options)`, on utilities from `draw_utility`."""
    create_learner = partial(dp.Exp3, domain, **options)
    return LearnerCase(create_learner, draw_utility, get_reward, INVALID_REWARDS)


def create_semi_bandit_case(**options):
    """Return the case of a `SemiBandit` with these `options`, on step functions on [0, 1]."""
    create_learner = partial(dp.SemiBandit, UNIT_INTERVAL, **options)
    return LearnerCase(create_learner, draw_bounded_curve, dp.Piecewise.piece, INVALID_PIECES)


def create_private_case(**options):
    """Return the case of a `PrivateForecaster` with these `options`, on curves on [0, 1]."""
    create_learner = partial(create_private_forecaster, **options)
    return LearnerCase(create_learner, draw_polynomial_curve, get_utility, INVALID_PRIVATE_CURVES)


# Each of these has a saved file `<name>.v1`.
FORMAT_1_LEARNERS = {
    "forecaster": create_forecaster_case(draw_bounded_curve),
    "sloped": create_forecaster_case(draw_polynomial_curve, rate=0.5),
    "product": create_forecaster_case(draw_separable, UNIT_SQUARE),
    "net": create_net_case(draw_polynomial_curve, radius=0.2),
    "net-ball": create_net_case(draw_sinusoid, dp.Ball(2), radius=0.3),
    "private": create_private_case(),
    "semi-bandit": create_semi_bandit_case(),
    "exp3": create_exp3_case(draw_polynomial_curve, radius=0.1, horizon=100),
    "exp3-anytime": create_exp3_case(draw_bounded_curve),
    "exp3-box": create_exp3_case(draw_separable, UNIT_SQUARE, radius=0.2),
    "exp3-ball": create_exp3_case(draw_sinusoid, dp.Ball(2)),
}
LEARNERS = FORMAT_1_LEARNERS | {
    "tracking": create_forecaster_case(draw_bounded_curve, tracking=True),
    "tracking-sloped": create_forecaster_case(draw_polynomial_curve, tracking=True, minimise=True),
    "tracking-product": create_forecaster_case(draw_separable, UNIT_SQUARE, tracking=True),
    "tracking-semi": create_semi_bandit_case(tracking=True, minimise=True),
    "semi-fixed": create_semi_bandit_case(rate=0.3),
    "exp3-theorem": create_exp3_case(draw_polynomial_curve, rate="theorem"),
    "exp3-costs": create_exp3_case(draw_polynomial_curve, minimise=True),
    "net-costs": create_net_case(draw_polynomial_curve, radius=0.2, minimise=True),
    "private-costs": create_private_case(minimise=True),
}
parametrize_learners = pytest.mark.parametrize("case", LEARNERS.values(), ids=LEARNERS)


@pytest.fixture
def path(tmp_path):
    """Return a path for a saved learner, at which no file exists yet."""
    return tmp_path / "saved"


def play_by_ask_and_tell(case, learner, utilities):
    """Play `utilities` round by round, with the feedback of `case`. Return a list of choices."""
    choices = []
    for utility in utilities:
        choice = learner.ask()
        learner.tell(case.get_feedback(utility, choice))
        choices.append(choice)
    return np.array(choices).tolist()


@parametrize_learners
def test_equal_seeds_give_equal_choices_by_play_and_by_ask_and_tell(case, rng):
    utilities = [case.draw_utility(rng) for _ in range(250)]
    run = dp.play(case.create_learner(rng=1), utilities)
    choices = run.choices.tolist()
    assert choices == play_by_ask_and_tell(case, case.create_learner(rng=1), utilities)
    assert choices != dp.play(case.create_learner(rng=2), utilities).choices.tolist()

    learner = case.create_learner(rng=1)
    early_choices = dp.play(learner, utilities[:70]).choices.tolist()
    late_choices = play_by_ask_and_tell(case, learner, utilities[70:])
    assert early_choices + late_choices == choices
    assert learner.rounds == 250
    assert run.rewards == pytest.approx(list(map(get_reward, utilities, run.choices, strict=True)))
    assert run.regret_by_round[-1] == pytest.approx(run.regret)


@parametrize_learners
def test_expected_reward_is_the_mean_reward_of_sampled_choices(case, rng):
    learner = case.create_learner(rng=0)
    last_utility = case.draw_utility(rng)
    dp.play(learner, [case.draw_utility(rng) for _ in range(40)])
    choices = []
    for _ in range(10_000):
        choices.append(learner.ask())
        learner._has_choice = False  # else the private forecaster repeats its choice within a round
    rewards = last_utility(np.array(choices))
    standard_error = rewards.std() / math.sqrt(len(rewards))
    expected = dp.play(learner, [last_utility]).expected_rewards[0]
    assert abs(rewards.mean() - expected) <= 4.5 * standard_error + 1e-3


@parametrize_learners
def test_invalid_feedback_raises_and_leaves_the_state_unchanged(case, rng):
    utilities = [case.draw_utility(rng) for _ in range(20)]
    learner = case.create_learner(rng=1)
    for utility in utilities[:3]:
        with pytest.raises((ValueError, TypeError)):
            dp.play(learner, [*utilities, WRONG_DOMAIN_CURVE])
        choice = learner.ask()
        for feedback in case.invalid_feedback:
            with pytest.raises((ValueError, TypeError)):
                learner.tell(feedback)
        learner.tell(case.get_feedback(utility, choice))
        if case.get_feedback is not get_utility:
            with pytest.raises(RuntimeError, match="out of turn"):
                learner.tell(case.get_feedback(utility, choice))
    reference = case.create_learner(rng=1)
    play_by_ask_and_tell(case, reference, utilities[:3])
    expected_choices = play_by_ask_and_tell(case, reference, utilities)
    assert play_by_ask_and_tell(case, learner, utilities) == expected_choices


@parametrize_learners
@pytest.mark.parametrize("bit_generator", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_copies_resume_exactly_between_ask_and_tell(case, rng, path, bit_generator):
    utilities = [case.draw_utility(rng) for _ in range(150)]
    learner = case.create_learner(rng=np.random.Generator(bit_generator(1)))
    dp.play(learner, utilities[:50])
    feedback = case.get_feedback(utilities[50], learner.ask())
    learner.save(path)
    copies = [dp.load_learner(path), pickle.loads(pickle.dumps(learner)), copy.copy(learner)]
    choice_lists = []
    for resumed in [*copies, learner]:
        resumed.tell(feedback)
        choice_lists.append(dp.play(resumed, utilities).choices.tolist())
    assert all(choices == choice_lists[0] for choices in choice_lists)


@parametrize_learners
def test_play_calls_an_overridden_tell(case, rng):
    utilities = [case.draw_utility(rng) for _ in range(30)]
    learner = case.create_learner(rng=1)
    received_feedback = []

    class RecordingLearner(type(learner)):
        def tell(self, feedback):
            received_feedback.append(feedback)
            super().tell(feedback)

    learner.__class__ = RecordingLearner
    run = dp.play(learner, utilities)
    reference = dp.play(case.create_learner(rng=1), utilities)
    assert run.choices.tolist() == reference.choices.tolist()
    assert run.expected_rewards == pytest.approx(reference.expected_rewards, abs=1e-12)
    expected_feedback = map(case.get_feedback, utilities, run.choices, strict=True)
    assert list(map(str, received_feedback)) == list(map(str, expected_feedback))


@parametrize_learners
def test_play_calls_an_overridden_ask_and_ignores_the_inherited_distribution(case, rng):
    learner = case.create_learner(rng=1)

    class ConstantLearner(type(learner)):
        def ask(self):
            return self.__dict__.setdefault("first_choice", super().ask())

        def tell(self, feedback, choice=None):
            pass

    learner.__class__ = ConstantLearner
    run = dp.play(learner, [case.draw_utility(rng) for _ in range(30)])
    assert (run.choices == run.choices[0]).all()
    assert math.isnan(run.expected_regret)


@parametrize_learners
def test_play_accepts_a_wrapper_that_forwards_attributes(case, rng):
    class CountingWrapper:
        def __init__(self, learner):
            self.learner = learner
            self.tell_count = 0

        def __getattr__(self, name):
            return getattr(self.learner, name)

        def tell(self, feedback):
            self.learner.tell(feedback)
            self.tell_count += 1

    utilities = [case.draw_utility(rng) for _ in range(30)]
    wrapper = CountingWrapper(case.create_learner(rng=1))
    run = dp.play(wrapper, utilities)
    reference = dp.play(case.create_learner(rng=1), utilities)
    assert run.expected_regret == pytest.approx(reference.expected_regret)
    assert wrapper.tell_count == 30


class AlternatingLearner(dp.Learner):
    """A user-defined bandit that plays 0.2 and 0.8 alternately, and records its rewards."""

    feedback = "reward"

    def __init__(self):
        self.points = np.array([0.2, 0.8])
        self.rewards = []

    def ask(self):
        return self.points[len(self.rewards) % 2]

    def tell(self, reward):
        self.rewards.append(reward)

    def distribution(self):
        return dp.Discrete([self.ask()], [1])


def test_user_defined_learner_is_scored_and_saved(path):
    learner = AlternatingLearner()
    run = dp.play(learner, dp.thresholds([0.5] * 3, True))
    assert run.expected_regret == run.regret == 2
    learner.save(path)
    assert dp.load_learner(path).rewards == copy.deepcopy(learner).rewards == [0, 1, 0]
    learner.counts = {0.2: 1}  # JSON would turn its key into a string
    with pytest.raises(TypeError, match="pickle"):
        learner.save(path)
    learner.feedback = "rewards"
    with pytest.raises(ValueError, match="feedback is one of"):
        dp.play(learner, run.utilities)


@parametrize_learners
def test_saving_preserves_open_asks_that_are_answered_in_any_order(case, rng, path):
    reference = case.create_learner(rng=1)
    learner = case.create_learner(rng=1)
    pending = []
    for round_index in range(280):
        choice = reference.ask()
        assert np.array_equal(learner.ask(), choice)
        pending.append((case.get_feedback(case.draw_utility(rng), choice), choice))
        while len(pending) > rng.integers(3, 40):
            feedback, choice = pending.pop(rng.integers(len(pending)))
            reference.tell(feedback, choice=choice)
            learner.tell(feedback, choice=choice)
        if round_index % 50 == 49:
            learner.save(path)
            learner = dp.load_learner(path)
    assert learner.rounds == 280 - len(pending)


@parametrize_learners
def test_learner_is_thread_safe(case, rng):
    learner = case.create_learner(rng=1)
    utilities = [case.draw_utility(rng) for _ in range(70)]

    def ask_tell_and_copy():
        """Play each utility through `ask` and `tell`, and copy the learner after each."""
        for utility in utilities:
            choice = learner.ask()
            learner.tell(case.get_feedback(utility, choice), choice=choice)
            copy.copy(learner)

    def play_single_rounds():
        """Play each utility in its own call of `play`."""
        for utility in utilities:
            dp.play(learner, [utility])

    targets = [ask_tell_and_copy, play_single_rounds] * 2
    threads = [threading.Thread(target=target) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert copy.copy(learner).rounds == 280


def save_after_twenty_rounds(case, rng, path):
    """Save a learner of `case` to `path`, after 20 random rounds and with one ask open."""
    learner = case.create_learner(rng=1)
    dp.play(learner, [case.draw_utility(rng) for _ in range(20)])
    learner.ask()
    learner.save(path)


def flip_bit(data, byte_index, bit_index):
    """Return the bytes `data`, with bit `bit_index` of the byte at `byte_index` inverted."""
    corrupted = bytearray(data)
    corrupted[byte_index] ^= 1 << bit_index
    return bytes(corrupted)


@parametrize_learners
def test_bit_flip_in_a_saved_file_raises_or_has_no_effect(case, rng, path):
    save_after_twenty_rounds(case, rng, path)
    original_bytes = path.read_bytes()
    original_arrays = dict(np.load(path))
    error_messages = []
    for index in rng.integers(len(original_bytes), size=150).tolist():
        path.write_bytes(flip_bit(original_bytes, index, index % 8))
        try:
            dp.load_learner(path).save(path)
        except ValueError as error:
            error_messages.append(str(error))
        else:
            for name, array in original_arrays.items():
                assert np.load(path)[name].tobytes() == array.tobytes()
    assert [message for message in error_messages if "damaged" not in message] == []
    assert len(error_messages) > 50


@parametrize_learners
def test_saved_array_with_a_wrong_shape_or_dtype_raises(case, rng, path, tmp_path):
    save_after_twenty_rounds(case, rng, path)
    arrays = dict(np.load(path))
    corrupted_path = tmp_path / "corrupted.npz"
    for name, array in arrays.items():
        if name == "header" or array.size == 0:
            continue
        corrupted_arrays = [array[None], array.view(np.uint8)]
        if len(array) > 1:
            corrupted_arrays.append(array[:-1])
        for corrupted in corrupted_arrays:
            np.savez(corrupted_path, **arrays | {name: corrupted})
            with pytest.raises(ValueError, match="damaged"):
                dp.load_learner(corrupted_path)


def test_state_that_needs_pickle_does_not_overwrite_a_saved_file(path):
    learner = dp.NetForecaster((0, 1), 0.1)
    learner.save(path)
    for radius in (Fraction(1, 10), np.array([None])):
        learner.radius = radius
        with pytest.raises(TypeError, match="pickle"):
            learner.save(path)
        assert dp.load_learner(path).radius == 0.1


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix permissions")
def test_saved_private_learner_is_readable_only_by_its_owner(tmp_path):
    (tmp_path / "existing").touch(0o644)
    for path in (tmp_path / "new", tmp_path / "existing"):
        create_private_forecaster().save(path)
        assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("name", ["exp3", "semi-bandit"])
def test_open_asks_of_older_formats_can_be_answered(name, version):
    """The choices were recorded by the release that wrote each file."""
    learner = dp.load_learner(SAVED_DIRECTORY / f"{name}-open.v{version}")
    recorded = np.load(SAVED_DIRECTORY / f"open_asks.v{version}.npz")
    (curve,) = dp.thresholds([0.5], 1)
    for choice in recorded[f"{name} open"]:
        learner.tell(LEARNERS[name].get_feedback(curve / 2, choice), choice=choice)
    assert dp.play(learner, [curve] * 20).choices == pytest.approx(recorded[name], abs=1e-12)


@pytest.mark.parametrize("name", FORMAT_1_LEARNERS)
def test_format_1_file_resumes_with_the_recorded_choices(name):
    learner = dp.load_learner(SAVED_DIRECTORY / f"{name}.v1")
    expected = np.load(SAVED_DIRECTORY / "next_choices.npz")[name]
    assert learner.rounds == 30
    assert np.array([learner.ask() for _ in expected]) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["sloped", "private"])
def test_format_2_file_resumes_with_the_recorded_choices(name):
    learner = dp.load_learner(SAVED_DIRECTORY / f"{name}.v2")
    expected = np.load(SAVED_DIRECTORY / "next_choices.v2.npz")[name]
    run = dp.play(learner, [dp.Piecewise([0, 0.5, 1], [[0, 1], [1, -1]])] * 5)
    assert run.choices == pytest.approx(expected, abs=1e-12)


def test_format_3_tracker_resumes_with_the_recorded_choices():
    learner = dp.load_learner(SAVED_DIRECTORY / "tracker.v3")
    expected = np.load(SAVED_DIRECTORY / "next_choices.v3.npz")["tracker"]
    cuts = np.random.default_rng(0).random(400)[200:]
    run = dp.play(learner, dp.thresholds(cuts, cuts < 0.3))
    assert run.choices == pytest.approx(expected, abs=1e-12)


def test_curves_pickled_by_an_older_release_load():
    pickled = (SAVED_DIRECTORY / "curves.pickle").read_bytes()
    steps, parabolas, batch, far_from_origin = pickle.loads(pickled)
    assert steps == batch[0] == dp.Piecewise([0, 1, 3], [2, 5])
    assert parabolas == batch[1] == dp.Piecewise([0, 2, 3], [[1, 2, 3], [0, -1, 0]])
    assert far_from_origin(2.0**30 + 0.5) == 0.25


@pytest.mark.parametrize(
    "name", ["forecaster", "product", "net", "semi-bandit", "exp3", "exp3-anytime", "exp3-box"]
)
def test_learner_stays_converged_after_ten_million_equal_rounds(name):
    case = LEARNERS[name]
    learner = case.create_learner(rng=0)
    block = dp.thresholds(np.full(250_000, 0.7), True)
    if case.draw_utility is draw_separable:
        zero_curves = dp.thresholds(np.zeros(len(block)), False)
        block = dp.SeparableCurves([block, zero_curves])
    for _ in range(40):
        run = dp.play(learner, block, progress=False)
    assert run.rewards.mean() > 0.99
    assert 0.99 < run.expected_rewards.mean() <= 1 + 1e-12


def test_failed_save_keeps_the_old_file_and_removes_its_temporary_file(path, monkeypatch):
    dp.Forecaster((0, 1)).save(path)

    def simulate_full_disk(file, **arrays):
        """Replace `np.savez`: write a few bytes to `file`, and then raise `OSError`."""
        file.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(np, "savez", simulate_full_disk)
    with pytest.raises(OSError, match="no space"):
        dp.Forecaster((0, 2)).save(path)
    assert dp.load_learner(path).domain == (0, 1)
    assert list(path.parent.iterdir()) == [path]


def test_loading_a_corrupted_pickled_or_newer_file_raises(path, monkeypatch):
    dp.Exp3((0, 1), 0.001).save(path)
    original_bytes = path.read_bytes()
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist())
    invalid_contents = [
        b"",
        original_bytes[:-30],
        flip_bit(original_bytes, 5000, 0),
        pickle.dumps(dp.Exp3((0, 1))),
    ]
    for contents in invalid_contents:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a saved learner, or is damaged"):
            dp.load_learner(path)
    with monkeypatch.context() as patch:
        patch.setattr(saved_format, "VERSION", 99)
        dp.Exp3((0, 1)).save(path)
    with pytest.raises(ValueError, match="version 99"):
        dp.load_learner(path)
