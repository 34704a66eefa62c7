"""`Piecewise` and `Curves`: evaluation, arithmetic, extrema and validation."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from matplotlib.figure import Figure

from dispersion import Curves, Piecewise, tune
from dispersion._kernels import table as tables
from tests.references import draw_curve, get_edges_and_neighbours


def sum_exactly(curves, x):
    """Return the sum of `curves` at `x` as a `Fraction`."""
    return sum(Fraction(curve(x)) for curve in curves)


def test_pieces_are_left_closed_and_the_last_is_closed():
    curve = Piecewise([0, 1, 3], [2, 5])
    assert [curve(x) for x in (0, math.nextafter(1, 0), 1, 3)] == [2, 2, 5, 5]
    assert curve(np.array([[0.5], [2.0]])).tolist() == [[2], [5]]
    assert Piecewise([0, 1, 1], [2, 7])([0.99, 1]).tolist() == [2, 7]
    assert Piecewise([0, 4], [[1, 2, 3]])(2) == 17


def test_curve_is_immutable():
    edges = np.array([0.0, 1.0])
    curve = Piecewise(edges, [1])
    edges[1] = 2
    assert curve.domain == (0, 1)
    for array in (curve.edges, curve.values, (curve + curve).values, Curves([curve]).table):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    with pytest.raises(AttributeError):
        curve.edges = edges


@pytest.mark.parametrize(
    ("edges", "values", "message"),
    [
        ([0, 1], [math.nan], "NaN"),
        ([0, math.nan, 1], [1, 2], "NaN"),
        ([0, math.inf], [1], "finite"),
        ([0, 1], [[0, math.nan]], "NaN"),
        ([0, 1, 2], [1], "lengths"),
        ([0, 1, 1, 2], [1, 2, 3], "increase"),
        ([1, 1], [1], "increase"),
        ([1, 0], [1], "increase"),
        ([0], [], "two"),
        ([0, 1], [[1, 2, 3, 4]], "coefficients"),
        ([0, 1], [1e300], "limit"),
    ],
)
def test_invalid_edges_or_values_raise(edges, values, message):
    with pytest.raises(ValueError, match=message):
        Piecewise(edges, values)


def test_invalid_operations_raise():
    curve = Piecewise([0, 1], [1])
    wrong_domain_curve = Piecewise([0, 2], [1])
    for operation, error_type, message in [
        (lambda: curve(1.5), ValueError, "not in the domain"),
        (lambda: curve([0.5, math.nan]), ValueError, "nan"),
        (lambda: curve + wrong_domain_curve, ValueError, "domains"),
        (lambda: curve * math.nan, ValueError, "finite"),
        (lambda: curve / 0, ZeroDivisionError, "zero"),
        (lambda: curve * curve, TypeError, "operand"),
        (lambda: tune([curve, wrong_domain_curve]), ValueError, "curve 1"),
        (lambda: Curves([curve]) + Curves([wrong_domain_curve]), ValueError, "curve 1"),
        (lambda: tune([]), ValueError, "empty"),
        (lambda: tune(curve), TypeError, "one curve"),
        (lambda: tune([curve, 3]), TypeError, "int"),
    ]:
        with pytest.raises(error_type, match=message):
            operation()


@pytest.mark.parametrize("grid", [None, 8])
def test_sums_of_steps_equal_fsum_at_every_scale(rng, grid):
    for _ in range(20):
        scales = 10.0 ** rng.integers(-25, 25, 15)
        curves = [draw_curve(rng, grid=grid) * scale for scale in scales]
        total = sum(curves)
        assert total == Curves(curves).total()
        points = np.concatenate([get_edges_and_neighbours(curve) for curve in curves])
        for x in points[::3]:
            assert total(x) == math.fsum(curve(x) for curve in curves)


@pytest.mark.parametrize("jump_count", [1023, 1024, 1025, 3000])
def test_sum_equals_fsum_across_gather_blocks(rng, jump_count):
    curves = Curves(Piecewise([0, x, 1], rng.normal(size=2)) for x in rng.random(jump_count))
    total = curves.total()
    assert len(total.values) == jump_count + 1
    assert total.values.tolist() == [math.fsum(curves(x)) for x in total.edges[:-1]]


def test_sum_halfway_between_floats_is_rounded_by_its_smallest_term():
    terms = [1.0, 2.0**-53, 2.0**-120]
    total = sum(Piecewise([0, 1], [term]) for term in terms)
    assert total(0) == math.fsum(terms) > 1


def test_arithmetic_on_mixed_degrees_is_pointwise(rng):
    x = rng.random(50)
    for _ in range(30):
        a, b, c = (draw_curve(rng, degree) for degree in rng.integers(3, size=3))
        result = (a + b) + (np.float64(2) * c - a / 4) + (1 - b)
        assert result(x) == pytest.approx(0.75 * a(x) + 2 * c(x) + 1)
        assert (a - a) == Piecewise([0, 1], [0])
        assert (a - a).degree == 0


def test_long_and_doubling_chains_of_additions_are_exact():
    curve = Piecewise([0, 0.5, 1], [0.1, 0.3])
    assert sum([curve] * 50_000)(0) == math.fsum([0.1] * 50_000)
    for _ in range(80):
        curve = curve + curve
    assert curve(0) == 0.1 * 2**80


def test_maximum_is_attained_and_bounds_all_values(rng):
    for degree in [0, 1, 2] * 40:
        curve = draw_curve(rng, degree, (-2.0, 3.0))
        maximum = curve.maximum()
        assert curve(maximum.parameter) == maximum.value
        points = np.append(np.linspace(-2, 3, 999), get_edges_and_neighbours(curve))
        assert curve(points).max() <= maximum.value + 1e-14


def test_maximum_prefers_the_widest_piece_and_finds_single_floats():
    assert Piecewise([0, 1, 2, 2.75, 3.5], [1, 0, 1, 1]).maximum() == (2.75, 1, (2, 3.5))
    for left in (1.0, math.nextafter(1, 2)):
        curve = Piecewise([0, left, math.nextafter(left, 2), 2], [0, 1, 0])
        assert curve.maximum().parameter == left
    assert Piecewise([0, 1, 1], [0, 1]).maximum() == (1, 1, (1, 1))


def test_kinks_and_equal_neighbours_are_not_discontinuities():
    assert Piecewise([0, 1, 2, 3], [4, 4, 5]).discontinuities.tolist() == [2]
    assert Piecewise([0, 1, 2], [1, math.nextafter(1, 2)]).discontinuities.tolist() == [1]
    tent = Piecewise([0, 0.1, 1], [[0, 3], [0.3 + 0.07, -0.7]])
    assert len(tent.discontinuities) == 0
    tent_with_jump = Piecewise([0, 0.1, 1], [[0, 3], [0.37 + 1e-12, -0.7]])
    assert tent_with_jump.discontinuities.tolist() == [0.1]


def test_plot_has_gaps_only_at_jumps():
    curve = Piecewise([0, 1, 2, 3], [[0, 1], [1, 0], [5, 0]])
    (line,) = curve.plot(Figure().subplots()).lines
    np.testing.assert_array_equal(line.get_ydata(), [0, 1, 1, 1, math.nan, 5, 5])


def test_repr_shows_the_domain_piece_count_and_range():
    expected = "<Piecewise on [0, 3]: 2 constant pieces, values 0 to 5>"
    assert repr(Piecewise([0, 1, 3], [0, 5])) == expected


def test_pickling_slicing_and_concatenation_preserve_curves(rng):
    curves = [draw_curve(rng, degree) for degree in (0, 2, 1, 0)]
    assert pickle.loads(pickle.dumps(sum(curves))) == sum(curves)
    batch = pickle.loads(pickle.dumps(Curves(curves)))
    assert list(batch) == curves
    assert list(batch[1:3] + batch[::-2]) == curves[1:3] + curves[::-2]
    assert (batch[:1] + batch[3:]).degree == 0


def test_stacking_in_blocks_equals_a_single_join(rng, monkeypatch):
    curves = [draw_curve(rng) for _ in range(600)]
    expected = Curves(curves).table
    monkeypatch.setattr(tables, "_MAX_BUFFERS_FOR_ONE_JOIN", 0)
    actual = Curves(curves).table
    np.testing.assert_array_equal(actual, expected)
    assert not actual.flags.writeable


def test_tune_agrees_with_rational_arithmetic(rng):
    for _ in range(20):
        shift = 10.0 ** rng.integers(0, 17)
        curves = [draw_curve(rng, grid=12) + shift * rng.integers(2) for _ in range(25)]
        best = tune(curves)
        best_sum = sum_exactly(curves, best.parameter)
        assert best_sum == max(sum_exactly(curves, index / 12) for index in range(13))
        assert best.value == float(best_sum) / 25


def test_tune_resolves_a_difference_below_the_precision_of_the_total():
    curves = [Piecewise([0, 1], [1e20]), Piecewise([0, 0.9, 1], [0, 1e-3])]
    assert tune(curves).interval == (0.9, 1)


def test_restriction_preserves_values_including_both_ends(rng):
    for degree in [0, 1, 2] * 10:
        curve = draw_curve(rng, degree, grid=8)
        low, high = np.sort(rng.choice(9, 2, replace=False)) / 8
        restricted = curve.restrict((low, high))
        x = np.linspace(low, high, 33)
        assert restricted(x).tolist() == curve(x).tolist()
        minimum = restricted.minimum()
        assert restricted(minimum.parameter) == minimum.value <= curve(x).min()
