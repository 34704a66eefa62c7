"""Where a function failed, its curve has no value, whatever reads it."""

import math
import pickle
import sys

import numpy as np
import pytest

import dispersion as dp

pytestmark = pytest.mark.filterwarnings("ignore:instance . failed")
UNIT = (0, 1)
PRIVATE = {"epsilon": 1, "utility_range": (0, 1)}


def build_function_failing_above_half(failure):
    def compute_utility(rho):
        return rho if rho <= 0.52 else failure()

    return compute_utility


@pytest.fixture(params=[lambda: 1 / 0, lambda: math.nan, lambda: sys.float_info.max, lambda: None])
def best(request):
    return dp.tune([build_function_failing_above_half(request.param)] * 200, UNIT, budget=11)


def test_curves_and_their_sums_have_no_value_there(best):
    one = best.curves[0]
    batch = pickle.loads(pickle.dumps(best.curves))
    assert best.interval[1] == math.nextafter(0.5, 1)
    for curve in (one, best.mean, batch[3], -(-1 * one), (one + one) / 2, one.restrict((0.1, 0.9))):
        assert (curve(0.5), curve.maximum().value, curve.maximum().parameter <= 0.5) == (
            0.5,
            0.5,
            1,
        )
        assert np.isnan([curve(0.51), *curve([0.6, 0.9]), curve.piece(0.7).value]).all()
        assert np.isnan([curve.values[-1], curve.to_frame().value.iloc[-1]]).all()
        assert curve.edges[-2] == curve.discontinuities[-1] == best.interval[1]
        assert curve.filled(7)([0.5, 0.6]).tolist() == [0.5, 7]
    assert np.isnan([*batch(0.7), *batch.matrix([0.7]).ravel()]).all()
    x, y = one.plot().lines[-1].get_data()
    assert x[~np.isnan(y)].max() == best.interval[1]


def test_a_private_choice_counts_it_as_the_worst(best):
    for curves in (best.curves, list(best.curves), [curve + 0 for curve in best.curves]):
        mechanism = dp.ExponentialMechanism(curves, UNIT, **PRIVATE)
        assert mechanism.log_density(0.7) == mechanism.log_density(0.0)
    learner = dp.PrivateForecaster(UNIT, delta=0.1, horizon=9, **PRIVATE)
    assert learner.distribution().mean(best.curves[0]) == pytest.approx(0.125)


@pytest.mark.parametrize("make", [dp.Forecaster, dp.SemiBandit, dp.Exp3])
def test_learners_and_measures_refuse_it_until_it_is_filled_or_left_out(best, make):
    learner = make(UNIT, rng=0)
    for call in (lambda: dp.play(learner, best.curves), lambda: dp.measure(best.curves)):
        with pytest.raises(ValueError, match=r"no value from 0\.5 to 1"):
            call()
    assert learner.rounds == 0
    assert dp.play(learner, best.curves.filled(0)).best.value == 100
    assert dp.play(make((0, 0.5)), [c.restrict((0, 0.5)) for c in best.curves]).best.value == 100


def test_a_learner_is_not_told_it(best):
    for learner in (dp.Forecaster(UNIT), dp.NetForecaster(UNIT, 0.1)):
        with pytest.raises(ValueError, match=r"no value|not a usable"):
            learner.tell(best.curves[0])


def test_a_guarantee_counts_it_as_the_worst(best):
    assert best.guarantee(UNIT, signs=3) == dp.tune(best.curves.filled(0)).guarantee(UNIT, signs=3)


def test_a_pole_has_no_value_and_stops_only_a_learner_that_can_hit_it():
    curves = [dp.trace(lambda rho: 1 / (rho - 0.5) > 0, UNIT)] * 9
    assert math.isnan(curves[0](0.5))
    assert dp.play(dp.Forecaster(UNIT), curves).best.value == 9
    for learner in (dp.Exp3(UNIT, radius=0.5), dp.NetForecaster(UNIT, 0.5)):
        with pytest.raises(ValueError, match=r"nan at 0\.5"):
            dp.play(learner, curves)
        assert learner.rounds == 0


def test_failures_on_different_sides_leave_no_parameter():
    with pytest.raises(ValueError, match="at each parameter, some instance fails"):
        dp.tune([lambda rho: math.sqrt(rho - 0.6), lambda rho: math.sqrt(0.4 - rho)], UNIT)


def test_a_filled_hole_may_begin_anywhere_between_samples():
    functions = [lambda rho, a=a: rho < a or None for a in np.linspace(0.51, 0.59, 9)]
    spread = dp.measure(dp.compute_curves(functions, UNIT, budget=11).filled(0))
    assert spread.k(0).low <= 1 <= spread.k(0.001, at=0.55).high


def test_a_run_is_repeated_where_the_function_works(rng):
    with pytest.warns(UserWarning, match="and then"):
        best = dp.tune([lambda k: rng.random() if k < 50 else None], (0, 100), integer=True)
    assert not best.exact
