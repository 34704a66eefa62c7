"""k(w) of exact and sampled curves, against direct counting."""

import math

import numpy as np
import pytest

import dispersion as dp
from dispersion import Piecewise, measure, reporting, textbook
from tests.references import draw_curve


def test_k_matches_direct_counting_with_jumps_on_the_ball_boundary(rng):
    radii = np.arange(0, 20) / 64
    centres = np.arange(65) / 64
    for degree in (0, 0, 1, 2):
        curves = [draw_curve(rng, degree, grid=32) for _ in range(8)]
        expected = np.array([[textbook.k_at(curves, w, at) for w in radii] for at in centres])
        jumps = measure(curves)
        np.testing.assert_array_equal([jumps.k(radii, at=at) for at in centres], expected)
        np.testing.assert_array_equal(jumps.k(radii), expected.max(axis=0))
        assert jumps.k(radii).tolist() == [textbook.k_anywhere(curves, w) for w in radii]


def test_kinks_and_edges_between_equal_values_are_not_counted():
    tent = Piecewise([0, 1, 2], [[0, 1], [2, -1]])
    constant = Piecewise([0, 1, 2], [3, 3])
    jumps = measure([tent, constant])
    assert jumps.k(math.inf) == jumps.k(math.inf, at=1) == 0


@pytest.mark.parametrize(
    ("w", "at", "message"), [(-1, None, "negative"), (math.nan, 1, "NaN"), (1, 5, "domain")]
)
def test_invalid_radius_or_centre_raises(w, at, message):
    jumps = measure([Piecewise([0, 1, 2], [0, 1])])
    with pytest.raises(ValueError, match=message):
        jumps.k(w, at=at)


@pytest.mark.parametrize("budget", [12, 200])
def test_sampled_curves_bracket_the_exact_count(rng, budget):
    lefts = rng.uniform(0.1, 0.5, 300)
    curves = dp.windows(lefts, lefts + 0.35)
    functions = [curve.__call__ for curve in curves]
    exact = measure(curves)
    sampled = measure(dp.compute_curves(functions, (0, 1), budget=budget))
    w = np.geomspace(1e-7, 1, 30)
    for at in (None, 0.0, *rng.random(5)):
        low, high = sampled.k(w, at)
        expected = exact.k(w, at)
        assert (low <= expected).all()
        assert (expected <= high).all()
        assert (high <= exact.k(w + 1.001 / (budget - 1), at)).all()
        if budget >= 200:
            assert (low[20:] >= exact.k(w[20:] - 0.0051, at)).all()


def test_sampled_slope_counts_only_in_the_upper_bound():
    curves = dp.compute_curves([abs] * 5, (0, 1), budget=50)
    assert measure(curves).k(0.1) == (0, 5)


def test_bisected_jump_is_located_to_within_the_resolution():
    curves = [
        dp.approximate_curve(lambda x, threshold=threshold: x > threshold, (0, 1), 1e-3)
        for threshold in (0.5001, 0.5002)
    ]
    assert [measure(curves).k(w) for w in (1e-6, 1e-3)] == [(1, 2), (2, 2)]


def test_claim_inside_the_sampled_bracket_is_reported_as_undecided(rng, capsys):
    functions = [
        lambda rho, threshold=threshold: rho >= threshold for threshold in rng.random(2000)
    ]
    curves = dp.compute_curves(functions, (0, 1), budget=200)
    reporting.study("thresholds", curves, 1, 0, slide=None)
    assert capsys.readouterr().out.startswith("[undecided] thresholds: k(w)")
