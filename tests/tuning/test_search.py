"""`tune` in a box: what it spends, what it reports, and that it finds more than a grid."""

import itertools
import pickle
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest

import dispersion as dp

CUBE = [(0, 1)] * 3
NAMED = {"rate": (0.01, 1), "depth": (1, 8)}
SCALES = {"log": ["rate"], "integer": ["depth"]}


class Bowls:
    """Instances that count their runs. Each is a staircase around a centre near `peak`."""

    def __init__(self, count, rng, peak=0.3, interrupt_at=None):
        self.call_count = 0
        self.interrupt_at = interrupt_at
        self.functions = [
            self._build_function(centre) for centre in rng.normal(peak, 0.1, (count, 3))
        ]

    def _build_function(self, centre):
        def compute_utility(x):
            self.call_count += 1
            if self.call_count == self.interrupt_at:
                raise KeyboardInterrupt
            return -np.floor(50 * np.sum((x - centre) ** 2)) / 50

        return compute_utility

    def compute_mean(self, x):
        return np.mean([function(x) for function in self.functions])


def build_named_score(shift):
    def compute_score(rate, depth):
        assert type(rate) is float
        assert depth is None or type(depth) is int
        return -abs(np.log10(rate) + 1 + shift) - abs((depth or 8) - 4)

    return compute_score


@pytest.mark.parametrize("count", [1, 2, 7, 60])
@pytest.mark.parametrize("budget", [1, 2, 3, 5, 11, 40])
def test_the_budget_holds_for_the_search_and_again_for_its_validation(count, budget, rng):
    bowls = Bowls(count, rng)
    best = dp.tune(bowls.functions, CUBE, budget=budget)
    assert bowls.call_count <= budget * count
    if count > 1 and budget > 2:
        bowls.call_count = 0
        best.cross_validated(), best.gain_over([0.5] * 3), best.cross_validated(folds=3)
        assert bowls.call_count <= budget * count
    assert best.value == pytest.approx(bowls.compute_mean(best.parameter), rel=1e-12)


def test_it_beats_a_grid_with_five_times_the_runs(rng):
    grid = np.array(list(itertools.product(np.linspace(0, 1, 6), repeat=3)))
    errors = []
    for peak in rng.uniform(0.1, 0.9, 8):
        bowls = Bowls(30, rng, peak)
        found = (
            dp.tune(bowls.functions, CUBE, budget=43).parameter,
            max(grid, key=bowls.compute_mean),
        )
        errors.append([np.sum((x - peak) ** 2) for x in found])
    search_error, grid_error = np.mean(errors, axis=0)
    assert search_error < grid_error / 2


def test_the_answer_depends_on_the_input_alone(rng):
    functions = [build_named_score(shift) for shift in rng.normal(0, 0.2, 9)]
    first, *others = (dp.tune(functions, NAMED, budget=30, n_jobs=n, **SCALES) for n in (1, 1, 2))
    for other in others:
        assert (other.parameter, other.mean) == (first.parameter, first.mean)
        assert other.cross_validated() == first.cross_validated()


def test_named_parameters_from_the_call_to_the_pickle(rng):
    best = dp.tune([build_named_score(shift) for shift in rng.normal(0, 0.05, 20)], NAMED, **SCALES)
    assert best.parameter == {"rate": pytest.approx(0.1, rel=0.15), "depth": 4}
    assert best.gain_over({"rate": 0.1, "depth": None}).value == pytest.approx(4, abs=0.1)
    assert [ax.get_xscale() for ax in best.plot()] == ["log", "linear"]
    plt.close()
    copy = pickle.loads(pickle.dumps(best))
    assert (copy.parameter, copy.cross_validated()) == (best.parameter, best.cross_validated())
    assert list(copy.to_frame())[:2] == ["parameter_rate", "parameter_depth"]
    assert "depth=4)" in repr(copy)


def test_a_pickle_that_was_never_validated_says_why_it_cannot_be(rng):
    best = dp.tune(Bowls(5, rng).functions, CUBE, budget=10)
    with pytest.raises(ValueError, match="before pickling"):
        pickle.loads(pickle.dumps(best)).cross_validated()


def test_whole_numbers_do_not_wrap_around():
    best = dp.tune([lambda p: 10 ** p[0] - p[1]], [(0, 30), (0, 3)], integer=True)
    assert (best.parameter.tolist(), best.value, best.exact) == ([30, 0], 1e30, True)


@pytest.mark.parametrize("signs", list(itertools.product([-1, 1], repeat=3)))
def test_every_corner_is_reached(signs):
    box = [(0.001, 7), (-2, 3), (1, 500)]
    best = dp.tune(
        [lambda p: np.dot(signs, [np.log(p[0]), p[1], p[2] / 100])] * 5,
        box,
        log=[True, False, False],
        integer=[False, False, True],
    )
    assert best.parameter.tolist() == [side[s > 0] for side, s in zip(box, signs, strict=True)]


def test_fixed_sides_reach_the_function_and_cost_nothing():
    def compute_score(a, b, kind, depth):
        assert (kind, depth, type(depth)) == ("fast", 3, int)
        return -abs(a - 0.25) - abs(b - 0.5)

    box = {"a": (0, 1), "b": (0.5, 0.5), "kind": "fast", "depth": (3, 3)}
    best = dp.tune([compute_score], box, integer=["depth"], budget=5)
    assert best.parameter == {"a": 0.25, "b": 0.5, "kind": "fast", "depth": 3}
    assert best.curves[0](0.75) == -0.5
    assert dp.tune([lambda p: p[0] - p[1]], [(2, 2), (0, 1)]).parameter.tolist() == [2, 0]


def test_a_private_release_takes_names_too():
    options = {"epsilon": 50, "utility_range": (-6, 0), "rng": 0}
    assert dp.tune_private([build_named_score(0)] * 30, NAMED, **SCALES, **options)["depth"] == 4


def test_weights_steer_the_search(rng):
    functions = Bowls(20, rng, 0.2).functions + Bowls(5, rng, 0.8).functions
    best = dp.tune(functions, CUBE, weights=[0.001] * 20 + [1] * 5, budget=60)
    assert best.parameter == pytest.approx([0.8] * 3, abs=0.15)


def test_a_setting_at_which_one_instance_fails_is_not_chosen(rng):
    def fail_on_left_half(x):
        return 0 if x[0] > 0.5 else 1 / 0

    with pytest.warns(UserWarning, match="instance 20 failed"):
        best = dp.tune([*Bowls(20, rng).functions, fail_on_left_half], CUBE)
    assert 0.5 < best.parameter[0] < 0.6
    with pytest.raises(ValueError, match="instance 1 failed"):
        dp.tune([sum, lambda x: 1 / 0], CUBE, budget=20)


@pytest.mark.parametrize("interrupt_at", [200, 450, 700, 1500, 2900])
def test_ctrl_c_keeps_what_was_found(interrupt_at, rng):
    bowls = Bowls(30, rng, interrupt_at=interrupt_at)
    with warnings.catch_warnings(record=True, action="always") as caught:
        best = dp.tune(bowls.functions, CUBE, budget=100)
    assert "was stopped" in str(caught[0].message)
    assert bowls.call_count <= interrupt_at + 2 * 30  # a run to finish, and one to repeat
    assert best.value == pytest.approx(bowls.compute_mean(best.parameter))
    assert best.value > bowls.compute_mean(0.5)
    with pytest.raises(ValueError, match="stopped"):
        best.cross_validated()


def test_ctrl_c_keeps_the_first_runs_of_a_single_instance(rng):
    bowls = Bowls(1, rng, peak=0.1, interrupt_at=80)
    with pytest.warns(UserWarning, match="was stopped"):
        assert dp.tune(bowls.functions, CUBE).value > bowls.compute_mean(0.5)


@pytest.mark.parametrize("budget", [50, 200])
def test_validation_keeps_to_where_every_instance_works(budget):
    def compute_bowl(x):
        return -np.sum((x - 0.3) ** 2)

    functions = [compute_bowl] * 30
    functions[7] = lambda x: compute_bowl(x) if x[0] <= 0.1 else 1 / 0
    with pytest.warns(UserWarning, match="instance 7 failed"):
        best = dp.tune(functions, CUBE, budget=budget)
    assert best.held_out().max() <= compute_bowl(np.array([0.1, 0.3, 0.3]))


def test_flags_may_be_a_dict_like_the_box():
    flags = {"log": {"rate": True}, "integer": {"rate": False, "depth": True}}
    assert dp.tune([build_named_score(0)], NAMED, **flags).parameter == (
        dp.tune([build_named_score(0)], NAMED, **SCALES).parameter
    )


def test_the_guarantee_holds_where_the_search_fits_pure_noise(rng):
    def build_noise_function(seed):
        return lambda x: hash((seed, *x.tolist(), 0.5)) % 1009 % 2

    for seeds in rng.integers(2**60, size=(10, 40)).tolist():
        best = dp.tune(map(build_noise_function, seeds), CUBE, budget=60)
        guarantee = best.guarantee((0, 1))
        assert guarantee.value < 0.5
        assert abs(best.value - 0.5) <= min(guarantee[1:]) < 2


@pytest.mark.parametrize(
    ("box", "options", "cause"),
    [
        (NAMED, {"log": ["rat"]}, "rat"),
        ({"a": (1, 0), "b": (0, 1)}, {}, "range of 'a'"),
        ({"a": 1, "b": (2, 2)}, {}, "low < high"),
        (CUBE, {"integer": [True, False]}, "one for each parameter"),
    ],
)
def test_a_bad_box_is_refused_by_name(box, options, cause):
    with pytest.raises(ValueError, match=cause):
        dp.tune([sum], box, **options)


def test_every_kind_of_result_can_be_plotted(rng):
    steps = dp.thresholds(rng.random(9), rng.random(9) < 0.5)
    halves = [[(0, 0), (1, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]]
    results = {
        1: [dp.tune(steps), dp.tune([dp.Cells(CUBE[:2], halves, [1, 2])]), dp.tune([abs], (0, 1))],
        2: [dp.tune(dp.SeparableCurves([steps, steps])), dp.tune([sum], CUBE[:2], integer=True)],
        5: [dp.tune([sum], [(0, 1)] * 5, budget=30)],
    }
    for panels, tunings in results.items():
        for best in tunings:
            axes = np.ravel(best.plot())
            assert len(axes) == panels
            assert axes[0].lines[-1].get_xdata()[0] == np.ravel(best.parameter)[0]
            plt.close()
