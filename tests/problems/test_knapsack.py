"""Greedy knapsack against a high-precision reference, its optimum, and its generators."""

import itertools
import math
import pickle
from decimal import Decimal, localcontext

import numpy as np
import pytest

from dispersion import PISINGER_CLASSES, Knapsack, SmoothedKnapsacks, pisinger_knapsacks, tune
from dispersion._kernels.crossings import compute_extended_logs
from tests.references import compute_greedy_value, get_edges_and_neighbours


def draw_knapsack_with_ties(rng, kind):
    """Return a knapsack of up to 12 items, with ties or near ties of the given `kind`."""
    item_count = rng.integers(0, 13)
    values, sizes = rng.integers(0, 9, (2, item_count)).astype(float)
    if kind == "powers":  # many pairs swap at one irrational point
        exponents = rng.integers(0, 5, item_count)
        values = 2.0**exponents * rng.integers(1, 3, item_count)
        sizes = 3.0**exponents
    elif kind == "decimals":
        values /= 10
        sizes /= 10
    elif kind == "proportional":
        values = 7 * sizes
    elif kind == "nearly tied":
        values += 1e10
        sizes += 1e10
    return Knapsack(values, sizes, round(rng.random() * sizes.sum(), 1))


def enumerate_subsets(item_count):
    """Return every subset as a row of zeros and ones, shape (2**item_count, item_count)."""
    return np.array(list(itertools.product([0, 1], repeat=item_count)))


@pytest.mark.parametrize("kind", ["small", "powers", "decimals", "proportional", "nearly tied"])
def test_curve_and_solve_match_high_precision_greedy(rng, kind):
    for _ in range(40):
        problem = draw_knapsack_with_ties(rng, kind)
        curve = problem.curve((0, 3))
        for rho in [*get_edges_and_neighbours(curve), 0.5, 1, 2, *rng.uniform(0, 3, 3)]:
            assert curve(rho) == problem.solve(rho).value <= problem.upper_bound
            breakpoint_distance = np.abs(curve.edges[1:-1] - rho).min(initial=1)
            if kind != "nearly tied" or breakpoint_distance > 1e-12:
                assert curve(rho) == compute_greedy_value(
                    problem.values, problem.sizes, problem.capacity, rho
                )
        if kind != "nearly tied":
            assert np.diff(curve.edges[:-1]).min(initial=1) > 1e-6


@pytest.mark.parametrize("kind", PISINGER_CLASSES)
def test_curve_equals_solve_on_both_sides_of_every_possible_swap(rng, kind):
    for problem in pisinger_knapsacks(kind, 4, 25, data_range=60, rng=rng):
        curve = problem.curve((-1, 3))
        log_values = np.log(problem.values)
        log_sizes = np.log(problem.sizes)
        with np.errstate(all="ignore"):
            swap_points = (log_values[:, None] - log_values) / (log_sizes[:, None] - log_sizes)
        swap_points = np.unique(swap_points[abs(swap_points - 1) < 1.99])
        for rho in [*get_edges_and_neighbours(curve), *swap_points, *(swap_points + 1e-9)]:
            assert curve(rho) == problem.solve(rho).value


def test_curve_equals_solve_for_floats_of_any_magnitude(rng):
    for _ in range(40):
        values, sizes = rng.lognormal(0, 2, (2, 60)) * 10.0 ** rng.integers(-200, 200, (2, 1))
        problem = Knapsack(values, sizes, sizes.sum() * rng.random())
        curve = problem.curve((0, 3))
        for rho in get_edges_and_neighbours(curve):
            packing = problem.solve(rho)
            assert curve(rho) == packing.value == math.fsum(values[packing.items])
        assert curve(1.1) == pytest.approx(
            compute_greedy_value(values, sizes, problem.capacity, 1.1)
        )


def test_extended_logs_are_accurate_to_27_decimal_places(rng):
    numbers = np.append(10.0 ** rng.uniform(-300, 300, 200), [1, 2, 0.5**0.5, 5e-324])
    with localcontext(prec=50):
        for number, (coarse, fine) in zip(numbers, compute_extended_logs(numbers), strict=True):
            assert abs(Decimal(coarse) + Decimal(fine) - Decimal(number).ln()) < 1e-27


def test_ties_go_to_the_smaller_item_even_at_the_end_of_the_domain():
    problem = Knapsack([5, 2, 2], [5, 2, 2], 5)
    assert problem.solve(1).items.tolist() == [1, 2]
    assert problem.curve((0, 3)).edges.tolist() == [0, 1, 3]
    assert problem.curve((0, 1))([0.99, 1]).tolist() == [5, 4]


def test_zeros_oversized_items_and_decimals_follow_the_documented_rules():
    assert Knapsack([3, 0, 9, 1], [0, 1, 5, 2], 2).solve(0).items.tolist() == [0, 3]
    assert Knapsack([3, 1], [0, 1], 0).curve((0, 1)).values.tolist() == [3]
    assert Knapsack([], [], 1).utility((0, 1)).values.tolist() == [0]
    assert Knapsack([0.1, 0.2], [0.1, 0.2], 0.3).solve(1).value == 0.3
    assert Knapsack([1, 1], [1, 1e-30], 1).solve(1).value == 1


def test_solve_at_the_tuned_parameter_gives_the_tuned_value(rng):
    for kind in PISINGER_CLASSES:
        problems = pisinger_knapsacks(kind, 20, 30, rng=rng)
        tuning = tune(problem.curve((0, 3)) for problem in problems)
        values = [problem.solve(tuning.parameter).value for problem in problems]
        assert tuning.value == math.fsum(values) / 20


def test_optimum_matches_enumeration_and_lies_between_curve_and_bound(rng):
    subsets = enumerate_subsets(9)
    for scale in [1, 2.0**-40, 2.0**40] * 5:
        values, sizes = rng.integers(0, 30, (2, 9)) * scale
        problem = Knapsack(values, sizes, rng.integers(150) * scale)
        expected = (subsets @ values)[subsets @ sizes <= problem.capacity].max()
        optimum = problem.optimum()
        assert optimum.value == expected == values[optimum.items].sum()
        assert problem.curve((0, 3)).maximum().value <= expected <= problem.upper_bound


@pytest.mark.parametrize("kind", ["subset sum", "near 1e12", "floats", "far apart"])
def test_the_optimum_is_exact_where_packings_nearly_tie(kind, rng):
    subsets = enumerate_subsets(11)
    for _ in range(30):
        sizes = rng.integers(0, 10**7, 11)
        values_by_kind = {
            "subset sum": sizes * 1.0,
            "near 1e12": 1e12 + rng.integers(0, 50, 11),
            "floats": sizes / 7 * (1 + 1e-14 * rng.random(11)),
            "far apart": 10.0 ** rng.uniform(-250, 250, 11),
        }
        values = values_by_kind[kind]
        problem = Knapsack(values, sizes, sizes.sum() // 2)
        feasible_subsets = subsets[subsets @ sizes <= problem.capacity]
        optimum = problem.optimum()
        assert optimum.value == max(math.fsum(values * subset) for subset in feasible_subsets)
        assert sizes[optimum.items].sum() <= problem.capacity


def test_optimum_raises_runtime_error_on_timeout(rng):
    sizes = 2 * rng.integers(10**11, 10**12, 100)
    with pytest.raises(RuntimeError, match="no optimum was proved"):
        Knapsack(sizes, sizes, sizes.sum() // 2).optimum(time_limit=0.01)


@pytest.mark.parametrize(
    ("values", "sizes", "capacity", "message"),
    [
        ([1, math.nan], [1, 1], 1, "values must not be NaN.*item 1"),
        ([1], [-1], 1, "sizes must not be negative"),
        ([-1], [1], 1, "values must not be negative"),
        ([1, 2], [1], 1, "2 values and 1 sizes"),
        ([1], [1], -1, "capacity"),
        ([1], [1], math.nan, "capacity"),
        ([[1]], [[1]], 1, "flat"),
    ],
)
def test_invalid_instance_raises_value_error(values, sizes, capacity, message):
    with pytest.raises(ValueError, match=message):
        Knapsack(values, sizes, capacity)


def test_invalid_rho_domain_or_kind_raises_value_error():
    problem = pickle.loads(pickle.dumps(Knapsack([1], [1], 1)))
    with pytest.raises(ValueError, match="rho"):
        problem.solve(math.nan)
    for domain in [(1, 1), (2, 1), (0, math.inf), (0, math.nan), 3, (0, 1, 2)]:
        with pytest.raises(ValueError, match="domain"):
            problem.curve(domain)
    with pytest.raises(ValueError, match="choose from"):
        pisinger_knapsacks("easy", 1)


def test_pisinger_knapsacks_follow_their_seed_and_their_class():
    (problem,) = pisinger_knapsacks("strongly correlated", 1, rng=1)
    (same_seed,) = pisinger_knapsacks("strongly correlated", 1, rng=1)
    (other_seed,) = pisinger_knapsacks("strongly correlated", 1, rng=2)
    assert problem.sizes.tolist() == same_seed.sizes.tolist() != other_seed.sizes.tolist()
    assert (problem.values - problem.sizes == 100).all()


def test_smoothed_values_are_uniform_at_the_density_bound():
    distribution = SmoothedKnapsacks(Knapsack([1, 4], [1, 2], 2), noise=0.25)
    values = np.array([problem.values for problem in distribution.sample(8000, rng=0)])
    assert 0 < values.min() < values.max() <= 1
    density, _, _ = np.histogram2d(*values.T, bins=3, density=True)
    assert density == pytest.approx(np.full((3, 3), distribution.density_bound), rel=0.15)
