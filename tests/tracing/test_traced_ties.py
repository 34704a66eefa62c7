"""Tuning on traced curves reports what direct evaluations give, or else raises `TraceError`."""

import contextlib
import heapq
import io
import json
import math
import pickle
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest

import dispersion as dp
from tests.references import get_edges_and_neighbours

ROUND_NUMBERS = [0, 0.1, 0.25, 1 / 3, 0.5, 2 / 3, 0.7, 1, 1.2, 1.5, 2, 2.5, 3]
SCORE_FUNCTIONS = [
    lambda value, size, rho: value + rho * size,
    lambda value, size, rho: (1 - rho) * value + rho * size,
    lambda value, size, rho: value - size * rho / 2,
    lambda value, size, rho: value / size**rho,
    lambda value, size, rho: value / (size + rho),
    lambda value, size, rho: abs(value - rho * size),
    lambda value, size, rho: value * (rho - size) ** 2,
]


def pack_greedily(scores, items):
    """Return the total value of `items` (value, size), packed in order of decreasing `scores`.

    The capacity is half of the total size.
    """
    remaining_capacity = sum(size for _, size in items) / 2
    total_value = 0
    for index in sorted(range(len(items)), key=scores.__getitem__, reverse=True):
        value, size = items[index]
        if size <= remaining_capacity:
            remaining_capacity -= size
            total_value += value
    return total_value


def sum_three_lowest(scores, items):
    """Return a weighted sum of the values of the three `items` that a heap of `scores` pops."""
    heap = [(score, index) for index, score in enumerate(scores)]
    heapq.heapify(heap)
    total = 0
    for weight in (4, 2, 1):
        _, index = heapq.heappop(heap)
        value, _ = items[index]
        total += value * weight
    return total


def count_scores_above_sizes(scores, items):
    """Return how many `scores` are at least the size of their item, with `items` reversed."""
    return sum(score >= size for score, (_, size) in zip(scores, items[::-1], strict=True))


# Each maps scores, and items (value, size), to a number.
DECISIONS = [
    pack_greedily,
    sum_three_lowest,
    lambda scores, items: items[min(range(len(scores)), key=scores.__getitem__)][1],
    count_scores_above_sizes,
    lambda scores, items: sum(score == max(scores) for score in scores) + (scores[0] <= scores[1]),
    lambda scores, items: sum(bool(score - scores[0]) for score in scores if score != 1),
]


def draw_programs(rng, denominator):
    """Return six functions of rho, which apply one random algorithm to six random instances.

    The instances' values and sizes are small integers divided by `denominator`.
    """
    compute_score = rng.choice(SCORE_FUNCTIONS)
    decide = rng.choice(DECISIONS[:-1] if rng.random() < 0.8 else DECISIONS)

    def run_program(items, rho):
        return decide([compute_score(value, size, rho) for value, size in items], items)

    instances = [(rng.integers(1, 9, (5, 2)) / denominator).tolist() for _ in range(6)]
    return [partial(run_program, items) for items in instances]


def is_uncertain(curve, rho):
    """Return whether `rho` is in an uncertain interval of `curve`, and was not evaluated."""
    firsts, lasts, checked_points = curve.doubts.T
    return ((firsts <= rho) & (rho <= lasts) & (checked_points != rho)).any()


def assert_tuning_matches_functions(functions, curves, minimise):
    """Assert that tuning on `curves` reports what direct evaluations of `functions` give.

    This covers the tuned value, the leave-one-out values, and the gains over round baselines.
    """
    fold_count = len(curves)
    tuning = dp.tune(curves, minimise=minimise)
    expected_value = np.mean([function(tuning.parameter) for function in functions])
    assert tuning.value == pytest.approx(expected_value, rel=1e-12)
    held_out = tuning.held_out(fold_count)
    assert tuning.cross_validated(fold_count).value == pytest.approx(held_out.mean())
    for index, function in enumerate(functions):
        fold_tuning = dp.tune(curves, minimise=minimise, weights=np.arange(fold_count) != index)
        assert held_out[index] == pytest.approx(function(fold_tuning.parameter), rel=1e-12)
    for baseline in ROUND_NUMBERS:
        increase = np.mean(held_out - [function(float(baseline)) for function in functions])
        expected_gain = -increase if minimise else increase
        assert tuning.gain_over(baseline, fold_count).value == pytest.approx(expected_gain)


@pytest.mark.parametrize("denominator", [1, 10])
def test_random_comparison_programs(denominator, rng):
    traced_count = 0
    for trial_index in range(60):
        functions = draw_programs(rng, denominator)
        try:
            curves = [dp.trace(function, (0, 3)) for function in functions]
        except dp.TraceError as error:
            assert "turns on rounding" in str(error) or "mixes" in str(error)  # noqa: PT017
            continue
        traced_count += 1
        assert_tuning_matches_functions(functions, curves, minimise=trial_index % 2 == 0)
        for function, curve in zip(functions, curves, strict=True):
            beside_ties = np.nextafter(curve.doubts[:, :2], [-math.inf, math.inf])
            points = [
                *get_edges_and_neighbours(curve),
                *beside_ties.clip(0, 3).ravel(),
                *rng.uniform(0, 3, 20),
            ]
            for rho in points:
                assert math.isclose(curve(rho), function(float(rho))) or is_uncertain(curve, rho)
    assert traced_count >= 45


def test_tuned_value_is_attained_in_exact_arithmetic(rng):
    """Rational arithmetic on the decimal inputs gives the same value, at the nearest fraction."""

    def solve_knapsack(items, rho):
        scores = [value - rho * size for value, size in items]
        return pack_greedily(scores, [(10 * value, round(10 * size)) for value, size in items])

    for _ in range(40):
        instances_in_tenths = rng.integers(1, 20, (12, 6, 2))
        tuning = dp.tune(
            dp.trace(partial(solve_knapsack, (tenths / 10).tolist()), (0, 3))
            for tenths in instances_in_tenths
        )
        rho = Fraction(tuning.parameter).limit_denominator(10**6)
        exact_values = [
            solve_knapsack((tenths * Fraction(1, 10)).tolist(), rho)
            for tenths in instances_in_tenths
        ]
        assert tuning.value == pytest.approx(float(sum(exact_values)) / 12)


def test_tuning_ignores_the_gap_between_two_roundings_of_an_edge_after_any_transformation():
    def choose_job(jobs, rho):
        _, _, utility = min(jobs, key=lambda job: job[0] + rho * job[1])
        return utility

    instances = [
        [(0.1, 1.8, 0), (0.4, 0.1, 1)],
        [(7.1, 2.8, 1), (7.4, 1.1, 0)],
        [(0.1, 0.3, 0), (0.2, 0.1, 1)],
        [(0.3, 0.3, 1), (0.4, 0.1, 0)],
    ]
    curves = [dp.trace(partial(choose_job, jobs), (0, 3)) for jobs in instances]
    assert np.ptp(sum(curves).values) > 0
    for transformed in [
        curves,
        pickle.loads(pickle.dumps(curves)),
        pickle.loads(pickle.dumps(dp.Curves(curves))),
        dp.Curves(curves[:1]) + dp.Curves(curves)[1:],
        list(dp.Curves(curves)),
        [(2 * curve + 1 - 1).restrict((0, 2)).simplified() / 2 for curve in curves],
        [sum(curves) / 4],
        [dp.Curves(curves).mean()],
    ]:
        assert dp.tune(transformed).value == dp.tune(transformed, minimise=True).value == 0.5


@pytest.mark.parametrize(
    "function",
    [
        lambda rho: 0 if rho <= 1 else 10,
        lambda rho: 9 if not rho < 1.5 and not rho > 1.5 else 2,
        lambda rho: 9 if 3 * rho == 4.5 else 2,
        lambda rho: 9 if rho == math.pi / 2 else 2,
        lambda rho: 9 if rho - 2 else 2,
        lambda rho: rho if rho != 1.5 else 7,
    ],
)
def test_value_that_holds_only_on_a_tie_is_traced_and_tuned(function):
    curve = dp.trace(function, (1, 2))
    points = [1.0, 1.25, 1.5, math.pi / 2, 2.0]
    expected = list(map(function, points))
    assert curve(points).tolist() == expected
    assert dp.tune([curve]).value == max(expected)
    assert dp.tune([curve], minimise=True).value == min(expected)
    if curve.degree == 0:
        assert [dp.trace_piece(function, rho, (1, 2)).value for rho in points] == expected


def test_baseline_at_a_pole_or_an_unevaluated_tie_raises_trace_error():
    pole_tuning = dp.tune([dp.trace(lambda rho: 1 / rho > 2, (0, 1))] * 3)
    tie_tuning = dp.tune([dp.trace(lambda rho: 3**rho > 2, (0, 1))] * 3)
    for tuning, baseline in [(pole_tuning, 0), (tie_tuning, math.log(2, 3))]:
        with pytest.raises(dp.TraceError, match="within rounding of a tie"):
            tuning.gain_over(baseline)
    assert tie_tuning.gain_over_values([0, 1, 0]).value == pytest.approx(2 / 3)


def count_expansions(walls, weight):
    """Return how many cells weighted A* expands between opposite corners of a 12 × 12 maze.

    `walls` is the Boolean matrix of blocked cells, and `weight` multiplies the heuristic.
    """
    goal = (11, 11)
    heap = [(0, (0, 0))]
    distances = {(0, 0): 0}
    expanded = set()
    while heap and goal not in expanded:
        _, cell = heapq.heappop(heap)
        if cell in expanded:
            continue
        expanded.add(cell)
        distance = distances[cell] + 1
        for row_step, column_step in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            row = cell[0] + row_step
            column = cell[1] + column_step
            is_free = 0 <= row < 12 and 0 <= column < 12 and not walls[row, column]
            if is_free and distance < distances.get((row, column), math.inf):
                distances[row, column] = distance
                heapq.heappush(heap, (distance + weight * (22 - row - column), (row, column)))
    return len(expanded)


def test_weighted_a_star_gains_over_its_default(rng):
    functions = [partial(count_expansions, rng.random((12, 12)) < 0.15) for _ in range(12)]
    tuning = dp.tune(dp.compute_curves(functions, (1, 3)), minimise=True)
    expected_gain = np.mean([function(1.0) for function in functions]) - tuning.held_out().mean()
    assert tuning.gain_over(1).value == pytest.approx(expected_gain)
    assert expected_gain > 10


@pytest.mark.parametrize(
    "classify",
    [
        lambda scores, threshold: scores >= threshold,
        lambda scores, threshold: scores > threshold,
        lambda scores, threshold: scores - threshold >= 0,
    ],
)
def test_threshold_is_exact_for_probabilities_near_zero_or_one(classify, rng):
    def compute_accuracy(scores, labels, threshold):
        return np.mean(classify(scores, threshold) == labels)

    for _ in range(10):
        log_odds = rng.normal(rng.choice([-35, 35]), 8, 40)
        scores = 1 / (1 + np.exp(-log_odds))
        labels = log_odds + rng.normal(0, 2, 40) > np.median(log_odds)
        function = partial(compute_accuracy, scores, labels)
        points = np.concatenate([[0, 1], scores, np.nextafter(scores, 1), np.nextafter(scores, 0)])
        expected = list(map(function, points))
        curve = dp.trace(function, (0, 1))
        tuning = dp.tune([curve])
        assert curve(points).tolist() == expected
        assert tuning.value == function(tuning.parameter) == max(expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_threshold_is_exact_for_low_precision_scores(dtype, rng):
    scores = np.concatenate([rng.integers(11, size=9) / 10, 1 - 1e-7 * rng.random(9)]).astype(dtype)

    def count_comparisons(threshold):
        array_count = np.sum(scores >= threshold)
        scalar_count = sum(~(score > threshold) for score in scores)
        return array_count + 100 * scalar_count

    curve = dp.trace(count_comparisons, (0, 1))
    points = [*np.arange(11) / 10, *scores, *get_edges_and_neighbours(curve)]
    assert curve(points).tolist() == [count_comparisons(float(point)) for point in points]
    expected_gain = curve.maximum().value - count_comparisons(0.7)
    assert dp.tune([curve] * 2).gain_over(0.7).value == expected_gain


def test_exceptions_caught_inside_an_installed_package_are_ignored():
    prices = pd.Series([3.0, 1, 2])
    assert dp.trace(lambda rho: prices.clip(upper=rho).sum(), (0, 3))(1.5) == 4


def evaluate_spike(rho):
    """Return 5 on an interval that sampling would miss, and 1 elsewhere."""
    return 5 if 1.003 < rho < 1.004 else 1


def create_dict_cached_spike(get_key):
    """Return `evaluate_spike`, memoised in a dict under the keys `get_key(rho)`."""
    cache = {}

    def evaluate_cached(rho):
        if get_key(rho) not in cache:
            cache[get_key(rho)] = evaluate_spike(rho)
        return cache[get_key(rho)]

    return evaluate_cached


def create_list_cached_spike(cache_size, get_key=lambda rho: rho):
    """Return `evaluate_spike`, memoised by comparing `get_key(rho)` with the most recent keys."""
    entries = []

    def evaluate_cached(rho):
        hits = [value for key, value in entries[-cache_size:] if key == get_key(rho)]
        if hits:
            return hits[0]
        value = evaluate_spike(rho)
        entries.append((get_key(rho), value))
        return value

    return evaluate_cached


def create_guarded_spike(check):
    """Return a function that gives 1 if `check(rho)` raises, and else `evaluate_spike(rho)`."""

    def evaluate_guarded(rho):
        try:
            check(rho)
        except TypeError, ValueError, AttributeError:
            return 1
        return evaluate_spike(rho)

    return evaluate_guarded


def print_and_evaluate_spike(rho):
    """Print `rho` to a discarded buffer, and return `evaluate_spike(rho)`."""
    with contextlib.redirect_stdout(io.StringIO()):
        print(f"trying {rho:.3f}", rho)
    return evaluate_spike(rho)


@pytest.mark.parametrize(
    "function",
    [
        create_dict_cached_spike(lambda rho: f"{rho:.9f}"),
        create_dict_cached_spike(repr),
        print_and_evaluate_spike,
        lambda rho: evaluate_spike(rho) if np.isscalar(rho) else 1,
        lambda rho: evaluate_spike(rho) if isinstance(rho, int | float) else 1,
    ],
)
def test_formatting_and_type_checks_are_traced(function):
    for _ in range(2):
        assert dp.trace(function, (0, 3))([1, 1.0035, 2]).tolist() == [1, 5, 1]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (create_list_cached_spike(1), "cache"),
        (create_list_cached_spike(1000), "cache"),
        (create_list_cached_spike(1, lambda rho: 2 * rho), "cache"),
        (create_dict_cached_spike(pickle.dumps), "pickling"),
        (lambda rho: {"1.01": 5}.get(f"{rho:.9g}", 1), "text"),
        (create_guarded_spike(np.isnan), "caught"),
        (create_guarded_spike(lambda rho: np.sin(rho * np.ones(2))), "caught"),
        (create_guarded_spike(lambda rho: rho.is_integer()), "caught"),
        (create_guarded_spike(json.dumps), "caught"),
        (create_guarded_spike(lambda rho: float(str(rho))), "caught"),
    ],
)
def test_hidden_state_raises_trace_error_and_leaves_the_function_usable(function, cause):
    with pytest.raises(dp.TraceError, match=cause):
        dp.trace(function, (0, 3))
    assert function(1.0035) in (1, 5)


def test_exception_that_direct_evaluations_also_catch_is_ignored():
    evaluate_guarded = create_guarded_spike(lambda rho: int("x"))
    assert dp.trace(lambda rho: evaluate_guarded(rho) + (rho > 1), (0, 3))(2) == 2


def test_ties_clustered_at_the_domain_end_match_direct_evaluations(rng):
    def choose_branch(gains, rho):
        scores = [(1 - rho) * first_gain + rho * second_gain for first_gain, second_gain in gains]
        return max(range(len(scores)), key=scores.__getitem__)

    points = [0.0, 0.5, 1 - 1e-3, 1.0]
    for _ in range(30):
        gains = np.column_stack([rng.random(8) / 100, rng.choice([731.7, 1e6 / 3], 8)]).tolist()
        curve = dp.trace(partial(choose_branch, gains), (0, 1))
        assert curve(points).tolist() == [choose_branch(gains, rho) for rho in points]


def compute_alignment_checksum(first, second, tolerance, gap_penalty):
    """Align two sequences by Needleman–Wunsch, and return the sum of i * j over aligned positions.

    The result depends on which of the tied paths the traceback takes. It treats scores within
    `tolerance` as equal.
    """
    table = [[-gap_penalty * j for j in range(len(second) + 1)]]
    for i, first_symbol in enumerate(first, 1):
        table.append([-gap_penalty * i])
        for j, second_symbol in enumerate(second, 1):
            diagonal = table[i - 1][j - 1] + (1 if first_symbol == second_symbol else -1)
            deletion = table[i - 1][j] - gap_penalty
            insertion = table[i][j - 1] - gap_penalty
            table[i].append(max(diagonal, deletion, insertion))
    i = len(first)
    j = len(second)
    checksum = 0
    while i > 0 and j > 0:
        if abs(table[i][j] - (table[i - 1][j] - gap_penalty)) <= tolerance:
            i -= 1
        elif abs(table[i][j] - (table[i][j - 1] - gap_penalty)) <= tolerance:
            j -= 1
        else:
            checksum += i * j
            i -= 1
            j -= 1
    return checksum


def test_a_traceback_among_tied_paths_is_refused_with_a_cure_that_works(rng):
    error_count = 0
    for _ in range(8):
        points = rng.uniform(0, 3, 50)
        first = rng.integers(4, size=14).tolist()
        second = rng.integers(4, size=10).tolist()
        for tolerance in (0, 1e-9):
            function = partial(compute_alignment_checksum, first, second, tolerance)
            try:
                curve = dp.trace(function, (0, 3))
            except dp.TraceError as error:
                assert tolerance == 0
                assert "Compare with a tolerance" in str(error)  # noqa: PT017
                error_count += 1
            else:
                assert curve(points).tolist() == list(map(function, points.tolist()))
    assert error_count > 0


@pytest.mark.xfail(strict=True, reason="a known limit: see the end of docs/tracing.md")
def test_traceback_that_rounding_decides_on_few_floats_is_refused():
    """Rounding changes this result at 0.3% of the domain, which the 104 checks all miss."""
    first = [2, 2, 0, 3, 3, 0, 3, 2, 3, 1, 1, 3, 2, 2]
    second = [0, 3, 3, 0, 1, 1, 0, 3, 1, 2]
    with pytest.raises(dp.TraceError):
        dp.trace(partial(compute_alignment_checksum, first, second, 0), (0, 3))


def test_compute_curves_raises_trace_error_with_the_instance_index():
    with pytest.raises(dp.TraceError, match="instance 0"):
        dp.compute_curves([lambda rho: float(rho)], (0, 1))
