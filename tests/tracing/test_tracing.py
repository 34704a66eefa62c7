"""Traced curves agree with direct evaluations and built-in curves, or raise `TraceError`."""

import heapq
import math
import random
from functools import partial

import joblib
import networkx as nx
import numba
import numpy as np
import pytest

import dispersion as dp
from dispersion.tracing import tracer
from tests.references import draw_curve

SCORE_FUNCTIONS = {
    "power": lambda value, size, rho: value / size**rho,
    "product of powers": lambda value, size, rho: -(value ** (1 - rho / 4)) * (size + 0.5) ** -rho,
    "exponential": lambda value, size, rho: np.log(np.sqrt((value + 1) * np.exp(-rho * size))),
    "affine": lambda value, size, rho: rho * value + (1 - rho) * size,
    "ratio": lambda value, size, rho: value / (2 + rho * size),
    "ratio with a pole": lambda value, size, rho: (value - rho) / (size - 3.1 * rho),
    "absolute": lambda value, size, rho: abs(value - rho * size) + (rho - size) ** 2 / 8,
}


def rank_by_sorted(compute_score, values, sizes, rho):
    """Return the item indices by decreasing score at `rho`, using `sorted` on Python numbers."""
    items = zip(values.tolist(), sizes.tolist(), strict=True)
    keys = [(compute_score(value, size, rho), -index) for index, (value, size) in enumerate(items)]
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


def rank_by_heap(compute_score, values, sizes, rho):
    """Return the item indices by decreasing score at `rho`, using a heap and numpy scalars."""
    items = zip(values, sizes, strict=True)
    heap = [(-compute_score(value, size, rho), index) for index, (value, size) in enumerate(items)]
    heapq.heapify(heap)
    return [heapq.heappop(heap)[1] for _ in values]


def rank_by_argsort(compute_score, values, sizes, rho):
    """Return the item indices by decreasing score at `rho`, using `np.argsort`."""
    return np.argsort(-compute_score(values, sizes, rho), kind="stable")


def rank_by_argmax(compute_score, values, sizes, rho):
    """Return the item indices by decreasing score at `rho`, using repeated `np.argmax`."""
    scores = compute_score(values, sizes, rho)
    order = []
    for _ in values:
        best_index = np.argmax(scores)
        order.append(best_index)
        scores[best_index] = -math.inf
    return order


def pack_greedily(rank_items, compute_score, values, sizes, capacity, rho):
    """Return the total value of a knapsack that is filled in the order that `rank_items` gives."""
    total_value = 0
    for index in rank_items(compute_score, values, sizes, rho):
        if sizes[index] <= capacity:
            capacity -= sizes[index]
            total_value += values[index]
    return total_value


@pytest.mark.parametrize(
    "rank_items", [rank_by_sorted, rank_by_heap, rank_by_argsort, rank_by_argmax]
)
@pytest.mark.parametrize("compute_score", SCORE_FUNCTIONS.values(), ids=SCORE_FUNCTIONS)
def test_traced_curves_match_direct_evaluations(rng, rank_items, compute_score):
    for _ in range(3):
        values = rng.integers(0, 9, 10)
        sizes = rng.integers(1, 9, 10)
        function = partial(pack_greedily, rank_items, compute_score, values, sizes, 17)
        curve = dp.trace(function, (0, 3))
        points = rng.uniform(0, 3, 150)
        assert curve(points).tolist() == [function(rho) for rho in points]
        piece = dp.trace_piece(function, points[0], (0, 3))
        assert piece.left <= points[0] < piece.right
        interior = curve.restrict((piece.left + 1e-9, piece.right - 1e-9))
        assert interior.values.tolist() == [piece.value]


def draw_expression(rng, depth):
    """Return a random function of rho that nests `depth` operations on lines.

    Its subexpressions recur in every run, and some of them branch inside the domain.
    """
    if depth == 0:
        intercept, slope = rng.normal(size=2).tolist()
        return lambda rho: intercept + slope * rho
    inner = draw_expression(rng, depth - 1)
    line = draw_expression(rng, 0)
    constant = rng.normal()
    return rng.choice(
        [
            lambda rho: inner(rho) - line(rho),
            lambda rho: constant * abs(inner(rho)),
            lambda rho: constant / inner(rho),
            lambda rho: max(inner(rho), line(rho)) + constant,
            lambda rho: inner(rho) / line(rho),
            lambda rho: constant - inner(rho) if inner(rho) >= line(rho) else -line(rho),
        ]
    )


@pytest.mark.parametrize("cache_capacity", [0, 5, 100_000])
def test_memoization_does_not_change_the_curve(rng, cache_capacity, monkeypatch):
    def encode_order(expressions, rho):
        order = sorted(range(4), key=lambda index: expressions[index](rho))
        return np.dot(order, [64, 16, 4, 1])

    monkeypatch.setattr(tracer, "_CACHE_CAPACITY", cache_capacity)
    for _ in range(60):
        function = partial(encode_order, [draw_expression(rng, rng.integers(3)) for _ in range(4)])
        points = rng.uniform(-2, 2, 100)
        assert dp.trace(function, (-2, 2))(points).tolist() == list(map(function, points))


def assert_curves_match(traced, built_in):
    """Assert that two curves are equal, apart from the pieces of a few floats in `traced`.

    Those are on ties, where each curve has its own rule.
    """
    is_wide = np.diff(traced.edges) > 1e-12
    edges = [*traced.edges[:-1][is_wide], traced.domain[1]]
    simplified = dp.Piecewise(edges, traced.values[is_wide]).simplified()
    assert simplified.values == pytest.approx(built_in.values, rel=1e-12)
    assert simplified.edges == pytest.approx(built_in.edges, abs=1e-9)


@pytest.mark.parametrize("instance_class", dp.PISINGER_CLASSES)
def test_traced_knapsack_equals_the_built_in_curve(rng, instance_class):
    (problem,) = dp.pisinger_knapsacks(instance_class, 1, 25, data_range=50, rng=rng)
    instance = (problem.values, problem.sizes, problem.capacity)
    function = partial(pack_greedily, rank_by_sorted, SCORE_FUNCTIONS["power"], *instance)
    assert_curves_match(dp.trace(function, (0, 2.9)), problem.curve((0, 2.9)))


def test_traced_independent_set_equals_the_built_in_curve(rng):
    def compute_greedy_weight(problem, rho):
        graph = nx.Graph(problem.graph)
        selected = []
        while graph:
            best_vertex = max(
                graph,
                key=lambda vertex: problem.weights[vertex] / (1 + graph.degree[vertex]) ** rho,
            )
            selected.append(best_vertex)
            graph.remove_nodes_from([best_vertex, *graph[best_vertex]])
        return math.fsum(problem.weights[selected])

    for problem in dp.random_independent_sets(4, 20, 0.2, rng):
        traced = dp.trace(partial(compute_greedy_weight, problem), (0, 3))
        assert_curves_match(traced, problem.curve((0, 3)))


def test_linear_and_quadratic_results_are_traced_to_the_last_float():
    revenue = dp.trace(lambda reserve: max(reserve, 0.3) if reserve <= 0.7 else 0, (0, 1))
    assert revenue == dp.Auction([0.3, 0.7]).curve((0, 1))
    clipped_parabola = dp.trace(lambda rho: min(rho * (1 - rho), 0.2), (0, 1))
    assert clipped_parabola.maximum().value == pytest.approx(0.2)


def test_infinite_scores_and_double_roots_are_traced():
    infinite_product = dp.trace(lambda rho: (rho - 1) * math.inf > 0, (0, 1.01))
    assert infinite_product([1, 1 + 2**-52]).tolist() == [0, 1]
    infinite_quotient = dp.trace(lambda rho: math.inf / (1 - rho) > 0, (0, 1.01))
    assert infinite_quotient.values.tolist() == [1, 0]
    double_root = dp.trace(lambda rho: (rho - 1) ** 2 > 0, (0, 3))
    assert double_root([0.9, 1, 1.1]).tolist() == [1, 0, 1]
    with pytest.raises(dp.TraceError, match="lost in rounding"):
        dp.trace(lambda rho: (rho - 1e9 - 0.5) ** 2 < 1e-4, (1e9, 1e9 + 1))


def compare_suppressing_errors(rho):
    """Return whether `math.exp(rho)` exceeds 2, or 0 if that raises any exception."""
    try:
        return math.exp(rho) > 2
    except Exception:
        return 0


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda rho: float(rho) > 1, "float"),
        (lambda rho: math.exp(rho) > 1, r"math.exp\(rho\)"),
        (lambda rho: int(rho), "int"),
        (lambda rho: np.array([rho], float)[0], "float"),
        (lambda rho: np.sin(rho) > 0, "sin"),
        (numba.njit(lambda rho: rho > 1), "compiled code"),
        (compare_suppressing_errors, "float"),
        (lambda rho: 2**rho + 3**rho > 4, "a sum"),
        (lambda rho: rho**0.5 > 1, "power"),
        (lambda rho: 2**rho, "result"),
        (lambda rho: np.exp(300 * (rho - 2.99)) > 1, "underflows"),
        (lambda rho: (rho - 1.3) ** 5 > 0, "lost in rounding"),
        (lambda rho: (rho - 1.3) ** 4 < 1e-18, "lost in rounding"),
        (lambda rho: random.random(), "deterministic"),
        (lambda rho: type(rho) is float, "type of rho"),
    ],
)
def test_trace_error_names_the_cause_and_the_fallback(function, cause):
    with pytest.raises(dp.TraceError, match=f"(?s){cause}.*approximate_curve"):
        dp.trace(function, (0, 3))


def test_run_limit_function_errors_and_invalid_results_raise():
    with pytest.raises(dp.TraceError, match="max_runs"):
        dp.trace(lambda rho: sum(rho > step / 100 for step in range(100)), (0, 1), max_runs=50)
    with pytest.raises(KeyError):
        dp.trace(lambda rho: {}[1], (0, 1))
    with pytest.raises(ValueError, match="finite number"):
        dp.trace(lambda rho: None, (0, 1))


def test_bisection_locates_jumps_and_marks_the_curve_approximate():
    exact = dp.Piecewise([0, 0.3, 0.3001, 0.8, 1], [1, 5, 2, 1])
    approximate = dp.approximate_curve(exact, (0, 1), 1e-8)
    assert approximate.edges == pytest.approx(exact.edges, abs=1e-8)
    assert "approximate" in repr(approximate)
    with pytest.raises(ValueError, match="max_runs"):
        dp.approximate_curve(math.sin, (0, 1), 1e-9, max_runs=1000)


@pytest.mark.parametrize("rate", [0.05, 2.0])
def test_semi_bandit_matches_the_textbook_implementation(rng, rate):
    """The games are short, because importance weights amplify rounding error."""
    for seed in range(8):
        curves = [draw_curve(rng) / 10 + 0.5 for _ in range(25)]
        actual = dp.play(dp.SemiBandit((0, 1), rate=rate, rng=seed), curves)
        expected = dp.play(dp.textbook.PlainSemiBandit((0, 1), rate, seed), curves)
        assert actual.choices == pytest.approx(expected.choices, abs=1e-9)
        assert actual.expected_rewards == pytest.approx(expected.expected_rewards, abs=1e-9)


def test_parallel_backends_give_the_same_curves_as_serial_code(rng):
    from distributed import Client, LocalCluster

    instances = [*dp.pisinger_knapsacks("circle", 6, rng=rng), lambda rho: rho > 1]
    serial_curves = list(dp.compute_curves(instances, (0, 3)))
    assert serial_curves[:6] == [problem.curve((0, 3)) for problem in instances[:6]]
    assert list(dp.compute_curves(instances, (0, 3), n_jobs=2)) == serial_curves
    with pytest.raises(ValueError, match=r"instance 7, .*float"):
        dp.compute_curves([*instances, lambda rho: math.exp(rho)], (0, 3), n_jobs=2)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        assert list(dp.compute_curves(instances, (0, 3), n_jobs=-1)) == serial_curves
