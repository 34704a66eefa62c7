"""Utilities in the plane, against brute force."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import dispersion as dp
from tests.references import draw_planes

BOX = [(-3, 2), (-1, 1)]
# Two polygons that tile a domain, and meet at x = 1.
STRIPS_DOMAIN = [(0, 3), (0, 2)]
LEFT_STRIP = [(0, 0), (1, 0), (1, 2), (0, 2)]
RIGHT_STRIP = [(1, 0), (3, 0), (3, 2), (1, 2)]


def draw_cells(rng, integer_planes, plane_count=12, affine=False):
    """Return random `Cells` on `BOX`. With `integer_planes`, many edges coincide."""
    planes = draw_planes(rng, plane_count, 2, integer_planes)
    values = rng.normal(size=(len(planes), 3)) if affine else rng.integers(0, 5, len(planes))
    return dp.Cells.from_planes(BOX, planes, values)


def compute_midpoints(breakpoints, interval):
    """Return the middle of each part into which `breakpoints` divide `interval`, if not tiny."""
    low, high = interval
    inner_breakpoints = breakpoints[(breakpoints > low) & (breakpoints < high)]
    edges = np.unique(np.append(interval, inner_breakpoints))
    midpoints = (edges[1:] + edges[:-1]) / 2
    return midpoints[np.diff(edges) > 1e-7]


def sample_every_region(batch):
    """Return points in `BOX`, at least one in each region into which the edges of `batch` cut it.

    This is a slab decomposition: between each two crossings of edges is a vertical line, and on it
    is a point between each two edges.
    """
    polygons = [polygon for cells in batch for polygon in cells.polygons]
    corners = np.concatenate(polygons)
    previous_corners = np.concatenate([np.roll(polygon, 1, axis=0) for polygon in polygons])
    x, y = corners.T
    dx, dy = (previous_corners - corners).T
    is_nonvertical = abs(dx) > 1e-9
    slopes = dy[is_nonvertical] / dx[is_nonvertical]
    intercepts = y[is_nonvertical] - slopes * x[is_nonvertical]
    intercepts, slopes = np.unique(np.round([intercepts, slopes], 11), axis=1)
    with np.errstate(all="ignore"):
        crossings = -np.subtract.outer(intercepts, intercepts) / np.subtract.outer(slopes, slopes)
    x_interval, y_interval = BOX
    points = []
    for slab_x in compute_midpoints(np.append(x, crossings), x_interval):
        for slab_y in compute_midpoints(intercepts + slab_x * slopes, y_interval):
            points.append((slab_x, slab_y))
    return np.array(points)


@pytest.mark.parametrize("integer_planes", [False, True])
def test_tune_returns_an_interior_point_of_the_best_region(integer_planes, rng):
    for minimise in (False, True) * 4:
        batch = [draw_cells(rng, integer_planes) for _ in range(4)]
        weights = rng.integers(1, 4, 4)
        best = dp.tune(batch, minimise=minimise, weights=weights)
        means = best.mean(sample_every_region(batch))
        assert best.value == pytest.approx(means.min() if minimise else means.max())
        near_corners = best.parameter + 0.99 * (best.interval - best.parameter)
        assert best.mean(near_corners) == pytest.approx(best.value)
        assert dp.measure(batch).k(1e-7, at=best.parameter) == 0


def test_tune_on_affine_cells_is_at_least_as_good_as_every_region(rng):
    for minimise in (False, True) * 4:
        batch = [draw_cells(rng, integer_planes=True, affine=True) for _ in range(4)]
        best = dp.tune(batch, minimise=minimise)
        sign = -1 if minimise else 1
        assert sign * best.value >= max(sign * best.mean(sample_every_region(batch)))
        assert best.value == pytest.approx(best.mean(best.parameter))


def test_differently_rounded_copies_of_a_line_create_no_extra_region():
    planes = np.array([[0, 0, 0], [0.1, 0.3, 0.7]])
    batch = [
        dp.Cells.from_planes(BOX, planes * scale, values)
        for scale, values in [(1, [0, 1]), (1 / 3, [1, 0]), (1.7, [0, 1]), (0.9, [1, 0])]
    ]
    assert dp.tune(batch).value == dp.tune(batch, minimise=True).value == 0.5


def test_cross_validation_and_guarantee_agree_with_held_out_data(rng):
    def draw_buyer_cells(count):
        return [dp.PostedPrices(values).cells([(0, 1)] * 2) for values in rng.random((count, 2))]

    best = dp.tune(draw_buyer_cells(300))
    held_out_mean = np.mean([cells(best.parameter) for cells in draw_buyer_cells(3000)])
    estimate, standard_error = best.cross_validated()
    assert abs(estimate - held_out_mean) < 4 * standard_error
    guarantee = best.guarantee((0, 1), signs=3)
    assert held_out_mean / 2 < guarantee.value < held_out_mean
    error_bound = min(guarantee.from_dispersion, guarantee.from_rademacher)
    assert abs(best.value - held_out_mean) < error_bound < 1


def test_baseline_on_an_edge_uses_the_solver_or_raises():
    def solve(point):
        if point[0] < 1:
            return (0, 0, 0), 0
        utility = 7 if point[0] == 1 else 2
        return (-1, 1, 0), utility

    batch = [dp.envelope(solve, STRIPS_DOMAIN) / 2] * 2
    assert dp.tune(batch).gain_over((1, 1)).value == -2.5
    batch_without_solvers = pickle.loads(pickle.dumps(batch))
    with pytest.raises(ValueError, match="on an edge"):
        dp.tune(batch_without_solvers).gain_over((1, 1))


def test_separable_utilities_are_tuned_by_coordinate(rng):
    best = dp.tune(dp.coin_flip_cells(5, 200, 3, rng))
    cell_centres = np.array(list(itertools.product(np.arange(0.1, 1, 0.2), repeat=3)))
    assert best.value == pytest.approx(best.mean(cell_centres).max())
    assert best.guarantee((0, 1), signs=2).value < 0.5
    assert best.gain_over((0.1, 0.1, 0.1)).standard_error > 0


@pytest.mark.parametrize(
    ("values", "expected_count"),
    [([1, 1], 0), ([1, 2], 1), ([(0, 1, 0), (2, -1, 0)], 0), ([(0, 0, 1), (1, 0, 0)], 1)],
)
def test_kinks_and_edges_between_equal_values_are_not_jumps(values, expected_count):
    jumps = dp.measure([dp.Cells(STRIPS_DOMAIN, [LEFT_STRIP, RIGHT_STRIP], values)])
    assert [jumps.k(w, at=(1.5, 1)) for w in (0.49, 0.5)] == [0, expected_count]
    assert jumps.k(0) == (expected_count, expected_count)


@pytest.mark.parametrize("integer_planes", [False, True])
def test_k_matches_sampled_balls_and_is_within_its_bracket(integer_planes, rng):
    batch = [draw_cells(rng, integer_planes) for _ in range(25)]
    jumps = dp.measure(batch)
    angles = np.linspace(0, 2 * np.pi, 400)
    unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
    disc = np.linspace(0, 0.1, 30)[:, None, None] * unit_circle
    centres = rng.uniform([-2.9, -0.9], [1.9, 0.9], (300, 2))
    for centre in centres[:10]:
        nonconstant_count = sum(np.ptp(cells(centre + disc)) > 0 for cells in batch)
        assert jumps.k(0.099, at=centre) <= nonconstant_count <= jumps.k(0.1, at=centre)
    for w in (0, 0.01, 0.1):
        low, high = jumps.k(w)
        max_count = max(jumps.k(w, at=centre) for centre in [*centres, (0, 0), (0.5, 0.5)])
        assert max_count <= high <= low + 2


def test_restriction_scaling_and_copying_preserve_values(rng):
    for affine in (False, True):
        cells = draw_cells(rng, integer_planes=True, plane_count=40, affine=affine)
        fractions = rng.random(200)
        for start, end in [((-3, -1), (2, 0.9)), ((0.123, 1), (0.123, -1))]:
            points = start + fractions[:, None] * np.subtract(end, start)
            assert cells.restrict(start, end)(fractions) == pytest.approx(cells(points))
        assert (1 - np.float64(3) * cells / 2)(points) == pytest.approx(1 - 1.5 * cells(points))
        unpickled = pickle.loads(pickle.dumps(cells))
        rebuilt = dp.Cells(BOX, cells.polygons, cells.values)
        for copy in (unpickled, rebuilt):
            assert copy(points).tolist() == cells(points).tolist()


@pytest.mark.parametrize("affine", [False, True])
def test_plot_adds_a_collection(affine, rng):
    cells = draw_cells(rng, integer_planes=True, plane_count=40, affine=affine)
    assert cells.plot(Figure().subplots()).collections


def test_cells_pickled_by_an_earlier_release_load():
    path = Path(__file__).parents[1] / "saved_cells" / "strips.pickle"
    cells = pickle.loads(path.read_bytes())
    assert cells([(0.5, 1), (2, 1.5)]).tolist() == [4, 3.5]


def test_corner_may_lie_on_the_edge_of_a_neighbour():
    lower_right = [(1, 0), (3, 0), (3, 1), (1, 1)]
    upper_right = [(1, 1), (3, 1), (3, 2), (1, 2)]
    cells = dp.Cells(STRIPS_DOMAIN, [LEFT_STRIP, lower_right, upper_right], [0, 0, 1])
    assert dp.measure([cells]).distances((1, 0.25)) == pytest.approx([0.75])


@pytest.mark.parametrize(
    ("polygons", "message"),
    [
        ([LEFT_STRIP, LEFT_STRIP], "tile"),
        ([LEFT_STRIP, [(1, 0), (3, 0), (2, 1), (3, 2), (1, 2)]], "not convex"),
        ([LEFT_STRIP, [(1, 0), (2, 0)]], "no area"),
        ([LEFT_STRIP, [(1, 0), (4, 0), (1, 2)]], "not in the domain"),
    ],
)
def test_invalid_polygons_raise(polygons, message):
    with pytest.raises(ValueError, match=message):
        dp.Cells(STRIPS_DOMAIN, polygons, [0, 1])


def test_regret_is_measured_against_the_exact_optimum(rng):
    batch = [draw_cells(rng, integer_planes=False) / 4 for _ in range(30)]
    for minimise in (False, True):
        run = dp.play(dp.NetForecaster(BOX, 1.0, minimise=minimise, rng=0), batch)
        assert run.best.value == pytest.approx(30 * dp.tune(batch, minimise=minimise).value)


def test_grid_mechanism_is_private_and_samples_the_exponential_weights(rng):
    options = {"epsilon": 0.7, "utility_range": (0, 1), "grid": 6}
    batch = [draw_cells(rng, integer_planes=True) / 4 for _ in range(20)]
    # Each of these completes one of three neighbouring data sets.
    last_utilities = [
        dp.Cells.from_planes([(-9, -2), (-9, -0.6)], [(0, 0, 0)], [1e9]),
        lambda x: x[0] > -2 or x[1] > -0.6,
        lambda x: np.log(x[0]) * np.inf,
    ]
    log_probabilities = [
        dp.GridMechanism([*batch, utility], BOX, **options).log_probabilities
        for utility in last_utilities
    ]
    assert 0.6 < np.ptp(log_probabilities, axis=0).max() <= 0.7

    mechanism = dp.GridMechanism(batch, BOX, **options)
    weights = np.exp(0.35 * sum(cells(mechanism.points) for cells in batch))
    samples = np.array([mechanism.sample(rng) for _ in range(5000)])
    frequencies = (samples[:, None] == mechanism.points).all(axis=2).mean(axis=0)
    assert frequencies == pytest.approx(weights / weights.sum(), abs=0.025)


def test_grid_mechanism_scores_a_failing_function_as_the_worst_value():
    options = {"epsilon": 1, "utility_range": (0, 1), "grid": 3}
    functions = [lambda x: 0, lambda x: {}[1], lambda x: None, lambda x: 10**400]
    log_probabilities = [
        dp.GridMechanism([function], BOX, **options).log_probabilities for function in functions
    ]
    assert np.ptp(log_probabilities) == 0


@pytest.mark.parametrize("offset", [0, 2e5, 1e7])
def test_best_corner_is_approached_from_inside_on_a_shifted_domain(offset):
    def solve(point):
        if point[0] < offset + 0.1:
            return (offset + 0.1, -1, 0), (-offset, 1, 0)
        return (0, 0, 0), 0

    best = dp.tune([dp.envelope(solve, [(offset, offset + 1), (0, 1)])])
    assert best.parameter[0] < offset + 0.1
    assert best.value == pytest.approx(0.1, abs=1e-6)


def test_too_thin_cell_and_mismatched_learner_domain_raise():
    cells = dp.Cells.from_planes([(0, 1e9), (0, 1)], [(0, 0, 0), (-0.5, 1, 0)], [7, 3])
    with pytest.raises(ValueError, match="too thin"):
        dp.tune([cells])
    with pytest.raises(ValueError, match="domains do not match"):
        dp.play(dp.NetForecaster([(0, 1)] * 2, 0.2), [cells])


@pytest.mark.parametrize("ratio", [1, 1e4, 1e7, 1e9, 1e15])
def test_best_prices_are_optimal_for_goods_on_different_scales(ratio, rng):
    for _ in range(30):
        values = rng.random((3, 2)) * [ratio, 1]
        buyers = list(map(dp.PostedPrices, values))
        candidate_prices = np.array(list(itertools.product(values[:, 0], [*values[:, 1], 2])))
        best_prices = dp.best_prices(buyers)
        revenue = sum(buyer(best_prices) for buyer in buyers)
        candidate_revenues = sum(buyer(candidate_prices) for buyer in buyers)
        assert revenue >= (1 - 1e-7) * candidate_revenues.max()


def test_tune_private_finds_the_optimum_of_three_separable_parameters(rng):
    batch = dp.SeparableCurves(
        dp.windows([left] * 300, [left + 0.2] * 300) for left in (0.1, 0.4, 0.7)
    )
    point = dp.tune_private(batch, [(0, 1)] * 3, epsilon=1, utility_range=(0, 3), rng=rng)
    assert batch[0](point) == 3
    with pytest.raises(ValueError, match="4 dimensions, and a utility 3"):
        dp.tune_private(batch, [(0, 1)] * 4, epsilon=1, utility_range=(0, 3))
