"""Traced numpy code agrees with direct evaluations, and falls back to scalars only as expected."""

from functools import partial

import numpy as np
import pytest

import dispersion as dp
from benchmarks import algorithms
from dispersion.tracing import ordering, tracer

# Each maps two matrices and rho to a matrix of scores.
SCORE_FORMS = {
    "line": lambda x, y, rho: (1 - rho) * x + rho * y,
    "sums": lambda x, y, rho: -(x - rho) + 2 * (y * rho).cumsum(axis=1) / 3,
    "power": lambda x, y, rho: x / (y + 1) ** rho,
    "signed power": lambda x, y, rho: (x - 0.5) * np.exp(-rho * y),
    "decay": lambda x, y, rho: x * np.exp(-y / (3 * rho)),
    "inverse": lambda x, y, rho: x + y / rho,
    "logarithm": lambda x, y, rho: np.log(np.sqrt(x * (1 + y) ** rho)),
}
SLOPES, INTERCEPTS = np.random.default_rng(1).normal(size=(2, 3, 3))


def mask_entries(scores, fill_value):
    """Return a copy of `scores` with `fill_value` in row 0, column 2 and the diagonal."""
    scores = scores.copy()
    scores[0] = fill_value
    scores[:, 2] = fill_value
    np.fill_diagonal(scores, fill_value)
    return scores


def find_minimum_after_scaling_row(scores):
    """Halve row 1 of `scores` in place, through a view, and return the minimum's flat index."""
    row = scores[1]
    row *= 0.5
    return scores.argmin()


def find_minimum_of_shifted_copy(scores):
    """Copy `scores` one row down into a new array, and return the flat index of its minimum."""
    shifted = np.full_like(scores, np.inf)
    shifted[1:] = scores[:-1]
    return shifted.argmin()


# Each maps scores of shape (5, 6) to indices or Booleans.
DECISIONS = [
    find_minimum_of_shifted_copy,
    lambda scores: np.argpartition(scores.ravel(), 3)[:3],
    np.argmin,
    find_minimum_after_scaling_row,
    lambda scores: scores.T.argmax(axis=1),
    lambda scores: mask_entries(scores, np.inf).argmin(axis=0),
    lambda scores: np.nanargmax(mask_entries(scores, np.nan)),
    lambda scores: np.where(np.eye(5, 6, dtype=bool), -np.inf, scores).argmax(),
    lambda scores: np.flatnonzero(scores == scores.min()),
    lambda scores: scores < scores.max(axis=1, keepdims=True) * 0.8,
    lambda scores: np.argsort(scores, axis=None, kind="stable")[:4],
    lambda scores: np.argsort(-scores, axis=0),
    lambda scores: np.sort(scores[2])[3] > scores[0],
    lambda scores: np.maximum(scores[0], scores[1]).argmin(),
    lambda scores: np.clip(abs(scores), 0.2, 0.9).argmax(),
    lambda scores: np.concatenate([scores[0], [0.4], scores.ravel()[[7, 9]]]).argmax(),
    lambda scores: max(range(6), key=lambda column: scores[3, column]),
    lambda scores: np.isfinite(mask_entries(scores, np.inf)) & (scores >= 0.3),
]


def compute_checksum(decision):
    """Return an integer that depends on the values and order of the indices or Booleans given."""
    values = np.ravel(decision).astype(int)
    return int(values @ (np.arange(len(values)) ** 2 + 1))


def trace_vectorized(function, domain):
    """Return the curve of `function` on `domain`, and the number of traced runs that it took.

    Asserts that the tracer did not fall back to arrays of scalars.
    """
    arguments = []

    def record_and_call(rho):
        arguments.append(rho)
        return function(rho)

    low, high = map(float, domain)
    array_tracer = tracer._Tracer(record_and_call, low, high, cache_capacity=1000)
    curve = array_tracer.compute_curve(max_runs=10**5)
    assert array_tracer.context.array_operator, "the tracer fell back to scalars"
    return curve, sum(type(rho) is not float for rho in arguments)


@pytest.mark.parametrize("compute_scores", SCORE_FORMS.values(), ids=SCORE_FORMS)
def test_array_decisions_match_direct_evaluations(compute_scores, rng):
    def run_algorithm(decide, x, y, rho):
        return compute_checksum(decide(compute_scores(x, y, rho)))

    for decide in DECISIONS:
        function = partial(run_algorithm, decide, *rng.random((2, 5, 6)))
        points = rng.uniform(0.1, 3, 100)
        curve, _ = trace_vectorized(function, (0.1, 3))
        assert curve(points).tolist() == list(map(function, points))


@pytest.mark.parametrize("decide", [np.argmin, partial(np.argsort, kind="stable"), np.min])
def test_integer_scores_match_direct_evaluations_on_ties(decide, rng):
    def run_algorithm(intercepts, slopes, rho):
        return np.sum(decide(intercepts + rho * slopes) * np.arange(1, 13))

    for _ in range(20):
        function = partial(run_algorithm, *rng.integers(0, 6, (2, 12)))
        points = [0, 0.25, 0.5, 1, 1.5, 2, 3, *rng.uniform(0, 3, 20)]
        curve, _ = trace_vectorized(function, (0, 3))
        assert curve(points) == pytest.approx(list(map(function, points)))


def test_argmin_takes_one_run_per_piece(rng):
    intercepts, slopes = rng.random((2, 2000))
    curve, run_count = trace_vectorized(lambda rho: np.argmin(intercepts + rho * slopes), (0, 50))
    assert run_count == len(curve.values) > 2


def test_infinite_entries_change_sign_with_their_factor():
    values = np.array([np.inf, 1.0, 2.0])
    curve, _ = trace_vectorized(lambda rho: np.argmin((1.5 - rho) * values), (0, 3))
    assert curve([1.4, 1.6]).tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("draw_instance", "domain"),
    [
        (partial(algorithms.draw_clustering_instance, size=30), (0, 1)),
        (partial(algorithms.draw_scheduling_instance, size=15), (0.2, 10)),
        (partial(algorithms.draw_threshold_instance, size=300), (0, 1)),
    ],
)
def test_benchmark_algorithms_match_direct_evaluations(draw_instance, domain, rng):
    function = draw_instance(rng)
    points = rng.uniform(*domain, 60)
    curve, _ = trace_vectorized(function, domain)
    assert curve(points).tolist() == list(map(function, points))


def test_scalar_inverse_powers_match_direct_evaluations(rng):
    jobs = rng.random((8, 2)).tolist()

    def rank_jobs(rho):
        scores = [weight * np.exp(-round(slack, 1) / rho) for weight, slack in jobs]
        return compute_checksum(sorted(range(8), key=scores.__getitem__))

    points = rng.uniform(0.05, 4, 200)
    assert dp.trace(rank_jobs, (0.05, 4))(points).tolist() == list(map(rank_jobs, points))


@pytest.mark.parametrize(
    "compute_scores",
    [
        lambda x, y, rho: x / (1 + rho * y),
        lambda x, y, rho: np.asarray(x + rho * y),
        lambda x, y, rho: (x - rho) * (y - rho),
        lambda x, y, rho: np.partition(x + rho * y, 2)[2] - y * rho,
    ],
)
def test_unsupported_array_operations_fall_back_to_scalars(compute_scores, rng):
    x, y = rng.random((2, 9))
    points = rng.uniform(0, 3, 100)

    def find_minimum(rho):
        return np.argmin(compute_scores(x, y, rho))

    assert dp.trace(find_minimum, (0, 3))(points).tolist() == list(map(find_minimum, points))


def test_error_for_a_float_table_suggests_object_dtype_or_envelope(rng):
    with pytest.raises(dp.TraceError, match=r"dtype=object.*envelope\(\)"):
        dp.trace(algorithms.draw_alignment_instance(rng, 8), (0, 3))


def test_run_estimate_above_the_limit_raises_after_few_runs(rng):
    compute_route_length = algorithms.draw_routing_instance(rng, 60)
    call_count = 0

    def count_and_call(rho):
        nonlocal call_count
        call_count += 1
        return compute_route_length(rho)

    with pytest.raises(dp.TraceError, match=r"tune\(functions, domain\)"):
        dp.trace(count_and_call, (0, 2))
    assert call_count < 300


@pytest.mark.parametrize(
    ("operation", "argument"),
    [
        (lambda scores: np.diff(scores, append=4.0), "append"),
        (lambda scores: np.diff(scores, 1, 0, 4.0), "prepend"),
        (lambda scores: np.greater(scores, 0, out=np.zeros((3, 3), bool)), "out"),
        (lambda scores: np.add(scores, 1, dtype="float32"), "dtype"),
        (lambda scores: scores.sum(dtype=int), "dtype"),
        (lambda scores: np.mean(scores, where=SLOPES > 0), "where"),
        (lambda scores: scores.min(initial=0), "initial"),
        (lambda scores: scores.T.ravel("K"), "order"),
        (lambda scores: scores.reshape(9, order="F"), "order"),
        (lambda scores: np.concatenate([scores, scores], casting="unsafe"), "casting"),
    ],
)
def test_error_names_an_unsupported_argument(operation, argument):
    with pytest.raises(dp.TraceError, match=f"the argument `{argument}` of"):
        dp.trace(lambda rho: np.argmax(operation(rho * SLOPES + INTERCEPTS)), (0.1, 2))


def find_minimum_after_write(flatten, scores):
    """Set every other entry of `flatten(scores)` to infinity, and return `scores.argmin()`.

    The result therefore depends on whether `flatten` returns a view or a copy.
    """
    flatten(scores)[::2] = np.inf
    return scores.argmin()


@pytest.mark.parametrize("matrix", [SLOPES, SLOPES.T, np.asfortranarray(SLOPES), SLOPES[::-1]])
@pytest.mark.parametrize(
    "operation",
    [
        partial(find_minimum_after_write, lambda scores: scores.flat),
        partial(find_minimum_after_write, np.ravel),
        partial(find_minimum_after_write, lambda scores: scores.T.reshape(-1)),
        lambda scores: (scores > 0).ravel("K"),
        lambda scores: find_minimum_after_write(np.ravel, np.maximum(scores, 0.1)),
        lambda scores: find_minimum_after_write(np.ravel, np.sort(scores, axis=0)),
        lambda scores: np.ones_like(scores, int).cumsum() + scores.argmax(),
        lambda scores: np.argmax(scores.max(axis=(0, 1)) - scores),
        lambda scores: np.full_like(scores, scores[0, 0]) < scores,
    ],
)
def test_memory_order_and_views_match_numpy(matrix, operation, rng):
    def run_algorithm(rho):
        return compute_checksum(operation((rho - 1) * matrix + matrix**2))

    points = rng.uniform(0.1, 2, 50)
    assert dp.trace(run_algorithm, (0.1, 2))(points).tolist() == list(map(run_algorithm, points))


@pytest.mark.parametrize(
    "compute_scores",
    [
        lambda values, rho: np.fmax(rho * SLOPES[0] + INTERCEPTS[0], values),
        lambda values, rho: values / (abs(SLOPES[0]) + rho),
        lambda values, rho: values / (1 + rho),
        lambda values, rho: SLOPES[0] / (abs(INTERCEPTS[0]) + rho) + values,
    ],
)
def test_nan_in_an_array_of_scalars_raises_trace_error(compute_scores):
    with pytest.raises(dp.TraceError, match="NaN in an array"):
        dp.trace(lambda rho: compute_scores(np.array([1, np.nan, 2]), rho).argmax(), (0.1, 2))


def test_scalar_fallback_does_not_hide_an_internal_error(monkeypatch):
    def raise_key_error(*arguments):
        raise KeyError("a bug")

    monkeypatch.setitem(ordering.ORDERING_FUNCTIONS, "argmin", raise_key_error)
    with pytest.raises(dp.TraceError, match="a bug"):
        dp.trace(lambda rho: (rho * SLOPES + INTERCEPTS).argmin(), (0, 1))
