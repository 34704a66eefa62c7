"""The curves and cells that `envelope` computes agree with direct calls of the solver."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
import ruptures
from scipy.optimize import linear_sum_assignment, linprog
from scipy.sparse.csgraph import dijkstra

import dispersion as dp
from tests.references import draw_planes


def create_plane_solver(planes, utilities, calls=None):
    """Return a solver that gives the highest of `planes` at rho, and its entry of `utilities`.

    Each rho is appended to the list `calls`, if that is given.
    """

    def solve(rho):
        if calls is not None:
            calls.append(rho)
        best_index = np.argmax(planes @ np.append(1, rho))
        return planes[best_index], utilities[best_index]

    return solve


def compute_utilities(solve, points):
    """Return the list of the utilities that direct calls of `solve` give at `points`."""
    return [solve(point)[1] for point in points]


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("dimension", [1, 2])
def test_envelope_matches_the_solver_within_the_call_bound(dimension, is_integer, rng):
    domain = (-3, 2) if dimension == 1 else [(-3, 2), (-2, 4)]
    for plane_count in (4, 30, 150) * 5:
        planes = draw_planes(rng, plane_count, dimension, is_integer)
        calls = []
        solve = create_plane_solver(planes, rng.random(len(planes)), calls)
        utility = dp.envelope(solve, domain)
        max_search_calls = 3 * len(utility.values) + 1 if dimension == 1 else 5 * len(utility)
        assert len(calls) <= 48 + max_search_calls
        assert utility.exact
        points = rng.uniform(-2, 2, (200, dimension)).squeeze()
        assert utility(points).tolist() == compute_utilities(solve, points)
        if dimension == 1:
            ties = np.arange(-3, 2.1, 0.5)
            assert utility(ties).tolist() == compute_utilities(solve, ties)


@pytest.mark.parametrize("domain", [(0, 4), [(0, 4), (0, 1)]])
def test_utility_is_taken_from_the_interior_of_its_piece(domain):
    def solve(rho):
        x = np.ravel(rho)[0]
        plane = (0, 0, 0) if x < 2 else (-2, 1, 0)
        utility = 9 if x in (0, 2, 4) else x > 2
        return plane[: 1 + np.size(rho)], utility

    tuning = dp.tune([dp.envelope(solve, domain)])
    assert tuning.value == solve(tuning.parameter)[1] == 1


@pytest.mark.parametrize("domain", [(0, 2), [(0, 2), (-1, 1)]])
def test_rounding_error_adds_no_pieces_and_large_offsets_lose_none(domain, rng):
    planes = draw_planes(rng, 60, np.ndim(domain), True)
    solve_exactly = create_plane_solver(planes, np.arange(len(planes)))

    def solve_with_noise(rho):
        plane, utility = solve_exactly(rho)
        return plane * 0.1 * (1 + 1e-15 * rng.normal(size=len(plane))), utility

    offset_planes = planes.copy()
    offset_planes[:, 0] += 1e8
    solve_with_offset = create_plane_solver(offset_planes, np.arange(len(planes)))
    points = rng.uniform(0, 1, (300, np.ndim(domain))).squeeze()
    expected = compute_utilities(solve_exactly, points)
    for solve in (solve_with_noise, solve_with_offset):
        assert dp.envelope(solve, domain)(points).tolist() == expected


def test_envelope_matches_ruptures_change_point_detection(rng):
    signal = np.repeat(rng.normal(0, 2, 6), 30) + rng.normal(size=180)
    detector = ruptures.KernelCPD("linear", min_size=1).fit(signal)

    def solve(penalty):
        ends = detector.predict(pen=penalty)
        segments = np.split(signal, ends[:-1])
        squared_error = sum(len(segment) * segment.var() for segment in segments)
        return (squared_error, len(ends)), abs(len(ends) - 6)

    curve = dp.envelope(solve, (1, 500), minimise=True)
    points = np.geomspace(1, 500, 200)
    assert curve(points).tolist() == compute_utilities(solve, points)


def draw_assignment_solver(rng):
    """Return a solver for a random assignment problem whose costs are affine in rho."""
    constants, slopes = rng.integers(0, 20, (2, 12, 12))

    def solve(rho):
        assignment = linear_sum_assignment(constants + rho * slopes)
        total_slope = slopes[assignment].sum()
        return (constants[assignment].sum(), total_slope), total_slope

    return solve


def draw_shortest_path_solver(rng):
    """Return a solver for the shortest path in a random graph, with rho as the weight of tolls."""
    lengths, tolls = rng.random((2, 30, 30)) ** 2

    def solve(rho):
        _, predecessors = dijkstra(lengths + rho * tolls, indices=0, return_predecessors=True)
        path = [29]
        while path[-1] != 0:
            path.append(predecessors[path[-1]])
        edges = (path[1:], path[:-1])
        return (lengths[edges].sum(), tolls[edges].sum()), len(path)

    return solve


def draw_linear_program_solver(rng):
    """Return a solver for a random linear program whose costs are affine in rho."""
    constraints = rng.random((8, 12))
    constants, slopes = rng.normal(size=(2, 12))

    def solve(rho):
        solution = linprog(constants + rho * slopes, constraints, np.ones(8)).x
        return (constants @ solution, slopes @ solution), solution.sum()

    return solve


@pytest.mark.parametrize(
    "draw_solver", [draw_assignment_solver, draw_shortest_path_solver, draw_linear_program_solver]
)
def test_envelope_matches_scipy_solvers(draw_solver, rng):
    for _ in range(3):
        solve = draw_solver(rng)
        points = rng.uniform(0, 5, 40)
        curve = dp.envelope(solve, (0, 5), minimise=True)
        assert curve(points) == pytest.approx(compute_utilities(solve, points))


def test_heuristic_and_wrong_direction_raise_value_error(rng):
    constants, slopes = rng.random((2, 25, 25))

    def assign_greedily(rho):
        costs = constants + rho * slopes
        columns = []
        for row in costs:
            columns.append(row.argmin())
            costs[:, columns[-1]] = np.inf
        return (constants[range(25), columns].sum(), slopes[range(25), columns].sum()), 0

    for solve, minimise in [(assign_greedily, True), (draw_assignment_solver(rng), False)]:
        with pytest.raises(ValueError, match="not exact"):
            dp.envelope(solve, (0, 5), minimise=minimise)


def test_malformed_results_and_smooth_optima_raise_value_error():
    for result in [3, (1, 2), ((1, 2, 3), 4), ((1, np.nan), 0), ((1, 2), "a")]:
        with pytest.raises(ValueError, match=r"must return \(\(c0, c1\), utility\)"):
            dp.envelope(lambda rho, result=result: result, (0, 1))
    with pytest.raises(ValueError, match="smoothly"):
        dp.envelope(lambda rho: ((-(rho**2), 2 * rho), 0), (0, 1), max_runs=100)


def draw_tied_assignment_solver(rng, dimension):
    """Return an assignment solver with `dimension` parameters and small integer costs.

    Many assignments tie, and which one scipy returns changes with the parameter.
    """
    costs = rng.integers(0, 5, (1 + dimension, 8, 8)).astype(float)

    def solve(rho):
        rows, columns = linear_sum_assignment(np.tensordot(np.r_[1, rho], costs, 1))
        return costs[:, rows, columns].sum(axis=1), (rows == columns).sum()

    return solve


@pytest.mark.parametrize("domain", [(0, 10_000), (0, 5), [(0, 3), (0, 3)]])
def test_tuning_with_tied_solutions_reports_direct_evaluations(domain, rng):
    def evaluate_scaled(solvers, parameter):
        return [2 * solve(parameter)[1] + 1 for solve in solvers]

    inexact_count = 0
    for _ in range(20):
        solvers = [draw_tied_assignment_solver(rng, np.ndim(domain)) for _ in range(3)]
        utilities = [2 * dp.envelope(solve, domain, minimise=True) + 1 for solve in solvers]
        tuning = dp.tune(utilities)
        baseline = rng.random(np.ndim(domain)).squeeze()
        assert tuning.value == pytest.approx(np.mean(evaluate_scaled(solvers, tuning.parameter)))
        baseline_values = evaluate_scaled(solvers, baseline)
        assert tuning.gain_over(baseline) == tuning.gain_over_values(baseline_values)
        exact_flags = [utility.exact for utility in utilities]
        assert [utility.exact for utility in pickle.loads(pickle.dumps(utilities))] == exact_flags
        if not all(exact_flags):
            inexact_count += 1
    assert inexact_count > 0


@pytest.mark.parametrize("domain", [(0, 1), [(0, 1), (0, 1)]])
def test_tuned_parameter_is_confirmed_by_a_solver_call(domain):
    def solve(rho):
        return np.zeros(1 + np.size(rho)), 0 if np.allclose(rho, 0.5) else 5

    utility = dp.envelope(solve, domain)
    tuning = dp.tune([utility])
    assert utility.exact
    assert tuning.value == 0
    assert not tuning.exact
    with pytest.raises(dp.TraceError, match="tied solutions"):
        dp.tune([utility], exact=True)


@pytest.mark.parametrize("minimise", [False, True])
def test_trace_and_envelope_agree_on_ties(minimise, rng):
    def find_cheapest(routes, rho):
        length, toll, utility = min(routes, key=lambda route: route[0] + rho * route[1])
        return (length, toll), utility

    for _ in range(60):
        instances = [np.c_[rng.integers(0, 3, (5, 2)), rng.random(5)].tolist() for _ in range(2)]
        solvers = [partial(find_cheapest, routes) for routes in instances]
        traced = [dp.trace(lambda rho, solve=solve: solve(rho)[1], (0, 3)) for solve in solvers]
        solved = [dp.envelope(solve, (0, 3), minimise=True) for solve in solvers]
        assert traced == solved
        assert dp.tune(traced, minimise=minimise).value == dp.tune(solved, minimise=minimise).value


@pytest.mark.parametrize(
    ("planes", "bounds"),
    [
        ([(0, -1, 1), (-1, 0, 0), (-3, 1, -1)], (0, 1e9)),  # the band 1 < x - y < 2
        ([(0, -1, 1), (-1, 0, 0), (-3, 1, -1)], (1e9, 2e9)),
        ([(-1, 0, 0), (0, -1, -1), (-9, 0, 0)], (0, 1e12)),  # the corner x + y < 1
        ([(0.37, -1, 0), (5e-8, 0, 0), (-0.37, 1, 0)], (0, 1e5)),
        ([(0.5, -1, 0), (0, 0, 0), (-0.5 - 1e-10, 1, 0)], (0, 1)),
    ],
)
def test_optimal_cell_below_the_resolution_raises_value_error(planes, bounds):
    solve = create_plane_solver(np.array(planes, float), [0, 5, 1])
    with pytest.raises(ValueError, match="narrow"):
        dp.tune([dp.envelope(solve, [bounds] * 2)])


def test_unpickled_cells_reject_a_baseline_on_a_boundary_tie():
    solve = create_plane_solver(np.array([(0, -1, -1), (0, 0, 0)]), [7, 1])
    cells = dp.envelope(solve, [(0, 1)] * 2)
    assert dp.tune([cells] * 2).gain_over((0, 0)).value == -6
    with pytest.raises(ValueError, match="on an edge"):
        dp.tune(pickle.loads(pickle.dumps([cells] * 2))).gain_over((0, 0))


def test_smooth_optimum_raises_before_using_much_memory():
    tracemalloc.start()
    with pytest.raises(ValueError, match="smoothly"):
        dp.envelope(lambda rho: ((-rho * rho, 2 * rho), rho), (0, 1), max_runs=5000)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1e7


def test_endpoint_that_is_optimal_only_by_rounding_is_not_selected():
    solve = create_plane_solver(np.array([[0.3, 0.2], [-0.1, 0.4]]), [2, 3])
    assert solve(2.0)[1] == 3
    assert dp.tune([dp.envelope(solve, (0, 2))]).value == 2


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("constant", [1e3, 1e8, 1e9, 1e12, 1e17])
def test_large_constant_term_gives_correct_pieces_or_raises(constant, dimension, rng):
    sites = rng.permutation(np.linspace(0, 1, 12 * dimension)).reshape(12, dimension)

    def find_nearest(rho):
        index = np.argmin(np.sum((sites - rho) ** 2, axis=1))
        return (constant - sites[index] @ sites[index], *(2 * sites[index])), index

    if constant > 1e10:
        with pytest.raises(ValueError, match="constant out of c0"):
            dp.envelope(find_nearest, [(0, 1)] * dimension)
        return
    utility = dp.envelope(find_nearest, [(0, 1)] * dimension)
    points = rng.random((300, dimension)).squeeze()
    assert utility(points).tolist() == compute_utilities(find_nearest, points)
    assert utility.exact or constant > 1e6
