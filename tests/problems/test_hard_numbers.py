"""Extreme scales, shifts and domains give correct results, or an error that names the cause."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest

import dispersion as dp
from tests.problems.test_families import REFERENCE_SOLVERS
from tests.references import draw_curve, get_edges_and_neighbours

# Each returns n non-negative numbers.
NUMBER_GENERATORS = {
    "times 1e12": lambda rng, n: (0.1 + rng.random(n)) * 1e12,
    "times 1e-12": lambda rng, n: (0.1 + rng.random(n)) * 1e-12,
    "mixed scales": lambda rng, n: (0.1 + rng.random(n)) * 10.0 ** rng.choice([-12, 12], n),
    "plus 1e9": lambda rng, n: rng.integers(0, 1000, n) + 1e9,
    "all equal": lambda rng, n: np.full(n, 0.7),
    "all zero": lambda rng, n: np.zeros(n),
    "adjacent floats": lambda rng, n: 1 + rng.integers(0, 4, n) * 2.0**-52,
}
DOMAINS = {
    "usual": (0.0, 3.0),
    "huge": (-1e12, 1e12),
    "widest": (-1e200, 1e200),
    "tiny": (1.0, 1 + 1e-12),
    "tiny at 0": (0.0, 1e-300),
    "two floats": (1.0, math.nextafter(1, 2)),
    "far": (1e9, 1e9 + 1),
}
parametrize_numbers = pytest.mark.parametrize(
    "draw_numbers", NUMBER_GENERATORS.values(), ids=NUMBER_GENERATORS
)
parametrize_domain = pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)


def draw_knapsack(rng, draw_numbers, item_count):
    """Return a knapsack with values from `draw_numbers`, in which about half of the items fit."""
    sizes = rng.integers(1, 9, item_count)
    size_unit = 10.0 ** rng.choice([-12, 0, 12])
    capacity = sizes[: (item_count + 1) // 2].sum() + 0.5
    return dp.Knapsack(draw_numbers(rng, item_count), sizes * size_unit, capacity * size_unit)


def draw_independent_set(rng, draw_numbers, vertex_count):
    graph = nx.gnp_random_graph(vertex_count, 0.3, int(rng.integers(99)))
    return dp.IndependentSet(graph, draw_numbers(rng, vertex_count))


def draw_auction(rng, draw_numbers, bidder_count):
    return dp.Auction(draw_numbers(rng, bidder_count))


def evaluate_exactly(curve, point):
    """Return the value of `curve` at `point` as a `Fraction`, with no rounding."""
    row = np.searchsorted(curve.edges[:-1], point, side="right") - 1
    return sum(
        Fraction(coefficient) * Fraction(point) ** power
        for power, coefficient in enumerate(curve.table[row, 1:])
    )


def assert_tune_finds_exact_maximum(curves):
    """Compare `tune` with the rational sum of `curves` at the ends and middle of each piece."""

    def compute_total(point):
        return sum(evaluate_exactly(curve, point) for curve in curves)

    points = np.unique(np.concatenate([get_edges_and_neighbours(curve) for curve in curves]))
    max_total = max(map(compute_total, points))
    tolerance = 2**-50 * abs(max_total) if any(curve.degree > 0 for curve in curves) else 0
    tuning = dp.tune(curves)
    assert compute_total(tuning.parameter) >= max_total - Fraction(tolerance)
    assert tuning.value == pytest.approx(float(max_total / len(curves)), rel=1e-15, abs=0)


@parametrize_domain
@parametrize_numbers
@pytest.mark.parametrize("draw_problem", [draw_knapsack, draw_independent_set, draw_auction])
def test_curve_matches_solve_and_the_reference(draw_problem, draw_numbers, domain, rng):
    problems = [draw_problem(rng, draw_numbers, size) for size in (0, 1, 2, 7, 12)]
    curves = [problem.curve(domain) for problem in problems]
    for problem, curve in zip(problems, curves, strict=True):
        for point in get_edges_and_neighbours(curve):
            assert curve(point) == problem.solve(point).value <= problem.upper_bound
        point = rng.uniform(*domain)
        if abs(point) < 1e13:  # beyond this, the reference's 60 digits cannot resolve the values
            expected = REFERENCE_SOLVERS[type(problem)](problem, point)
            assert curve(point) == pytest.approx(expected, rel=1e-15, abs=0)
        utility = problem.utility(domain)
        assert 0 <= utility.minimum().value <= utility(point) <= 1
    assert_tune_finds_exact_maximum(curves)


@parametrize_domain
@parametrize_numbers
def test_incremental_sweep_matches_solve(draw_numbers, domain, rng):
    problem = dp.IndependentSet(nx.gnm_random_graph(500, 700, 0), draw_numbers(rng, 500))
    curve = problem.curve(domain)
    for rho in [*get_edges_and_neighbours(curve), *rng.uniform(-3, 3, 20).clip(*domain)]:
        assert curve(rho) == problem.solve(rho).value


@parametrize_numbers
def test_knapsack_optimum_matches_enumeration(draw_numbers, rng):
    for item_count in (0, 1, 9, 9, 9):
        problem = draw_knapsack(rng, draw_numbers, item_count)
        subsets = np.array(list(itertools.product([0, 1], repeat=item_count)))
        expected = (subsets @ problem.values)[subsets @ problem.sizes <= problem.capacity].max()
        assert problem.optimum().value == pytest.approx(expected, rel=1e-13, abs=0)


@parametrize_numbers
@pytest.mark.parametrize("rounding_class", [dp.OutwardRotation, dp.SLinear])
def test_relaxation_bounds_all_cuts_and_rounding_matches_solve(rounding_class, draw_numbers, rng):
    domains = [(0, min(rounding_class.LIMIT, 1e12)), DOMAINS["tiny at 0"], DOMAINS["two floats"]]
    for size in (1, 2, 3, 9):
        magnitudes = draw_numbers(rng, size * size).reshape(size, size)
        weights = np.triu(magnitudes * rng.choice([-1, 1, 1], (size, size)), 1)
        total_magnitude = abs(weights).sum()
        relaxation = dp.MaxCut(weights).relax()
        signs = np.array(list(itertools.product([1, -1], repeat=size)))
        cut_weights = (weights.sum() - np.einsum("ki,ij,kj->k", signs, weights, signs)) / 2
        assert relaxation.certified
        assert cut_weights.max() <= relaxation.upper_bound + 1e-15 * total_magnitude

        rounding = rounding_class(relaxation, rng)
        for domain in domains:
            curve = rounding.curve(domain)
            for point in get_edges_and_neighbours(curve):
                assert curve(point) == rounding.solve(point).value
            point = rng.uniform(*domain)
            expected = REFERENCE_SOLVERS[rounding_class](rounding, point)
            assert curve(point) == pytest.approx(expected, abs=1e-14 * total_magnitude)


def draw_unit_curves(rng, degree, count=60):
    """Return curves from [0, 1] to [0, 1], whose dyadic numbers `TRANSFORMS` keep exact."""
    step_curves = [draw_curve(rng, 0, grid=16) for _ in range(count)]
    return [
        dp.Piecewise(curve.edges, rng.integers(0, 21, (len(curve.values), degree + 1)) / 64)
        for curve in step_curves
    ]


@dataclass(frozen=True)
class AffineTransform:
    """A change of units, to `shift + scale * value` and to `start + length * parameter`."""

    scale: float = 1.0
    shift: float = 0.0
    start: float = 0.0
    length: float = 1.0

    @property
    def domain(self):
        return self.start, self.start + self.length

    @property
    def utility_range(self):
        return self.shift, self.shift + self.scale

    def transform_curve(self, curve):
        """Return `curve`, which maps [0, 1] to [0, 1], in the new units."""
        padded = np.pad(curve.table[:-1, 1:], ((0, 0), (0, 2 - curve.degree)))
        constant = padded[:, 0]
        linear = padded[:, 1] / self.length
        quadratic = padded[:, 2] / self.length / self.length
        coefficients = self.scale * np.column_stack(
            [
                constant - self.start * (linear - self.start * quadratic),
                linear - 2 * self.start * quadratic,
                quadratic,
            ]
        )
        coefficients[:, 0] += self.shift
        return dp.Piecewise(self.start + self.length * curve.edges, coefficients)

    def restore_values(self, values):
        """Convert utilities from the new units back to [0, 1]."""
        return (values - self.shift) / self.scale

    def restore_parameters(self, parameters):
        """Convert parameters from the new units back to [0, 1]."""
        return (parameters - self.start) / self.length


TRANSFORMS = {
    "times 1e12": AffineTransform(scale=2.0**40),
    "times 1e-12": AffineTransform(scale=2.0**-40),
    "plus 1e9": AffineTransform(shift=1e9),
    "minus 1e9": AffineTransform(shift=-1e9),
    "tiny domain": AffineTransform(length=2.0**-400),
    "huge domain": AffineTransform(start=-(2.0**399), length=2.0**400),
    "far domain": AffineTransform(start=2.0**30),
}
parametrize_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
LEARNER_FACTORIES = {
    "forecaster": lambda domain, utility_range: dp.Forecaster(domain, rng=0),
    "fixed rate": lambda domain, utility_range: dp.Forecaster(
        domain, rate=2 / np.ptp(utility_range), rng=0
    ),
    "net": lambda domain, utility_range: dp.NetForecaster(domain, np.ptp(domain) / 32, rng=0),
    "exp3": lambda domain, utility_range: dp.Exp3(
        domain, np.ptp(domain) / 32, utility_range=utility_range, rng=0
    ),
    "semi-bandit": lambda domain, utility_range: dp.SemiBandit(
        domain, utility_range=utility_range, rng=0
    ),
    "private": lambda domain, utility_range: dp.PrivateForecaster(
        domain, epsilon=1, delta=0.3, horizon=60, utility_range=utility_range, rng=0
    ),
}


@parametrize_transform
@pytest.mark.parametrize(
    ("learner_name", "degree"),
    [
        (name, degree)
        for name in LEARNER_FACTORIES
        for degree in ([0] if name == "semi-bandit" else [0, 1, 2])
    ],
)
def test_learners_do_not_depend_on_units(learner_name, degree, transform, rng):
    create_learner = LEARNER_FACTORIES[learner_name]
    unit_curves = draw_unit_curves(rng, degree)
    curves = [transform.transform_curve(curve) for curve in unit_curves]
    learner = create_learner(transform.domain, transform.utility_range)
    is_far_domain = transform == TRANSFORMS["far domain"]
    if degree == 2 and is_far_domain:
        with pytest.raises(ValueError, match=r"too far from 0|outside the utility_range"):
            dp.play(learner, curves).regret  # noqa: B018
        return

    expected = dp.play(create_learner((0, 1), (0, 1)), unit_curves)
    run = dp.play(learner, curves)
    # Floats near 1e9 are 1e-7 apart.
    tolerance = 1e-4 if transform.shift != 0 or is_far_domain else 1e-9
    rewards = transform.restore_values(run.expected_rewards)
    assert rewards == pytest.approx(expected.expected_rewards, abs=tolerance)
    regret = run.expected_regret / transform.scale
    assert regret == pytest.approx(expected.expected_regret, abs=tolerance)
    regret_by_round = run.expected_regret_by_round / transform.scale
    assert regret_by_round == pytest.approx(expected.expected_regret_by_round, abs=tolerance)
    if learner_name != "private":  # its choices are not monotone in its random numbers
        choices = transform.restore_parameters(run.choices)
        assert choices == pytest.approx(expected.choices, abs=tolerance)


@parametrize_transform
@pytest.mark.parametrize("degree", [0, 1])
def test_batch_tools_do_not_depend_on_units(degree, transform, rng):
    unit_curves = draw_unit_curves(rng, degree)
    curves = [transform.transform_curve(curve) for curve in unit_curves]

    expected = dp.tune(unit_curves)
    tuning = dp.tune(curves)
    parameter = transform.restore_parameters(tuning.parameter)
    assert parameter == pytest.approx(expected.parameter, abs=1e-6)
    assert transform.restore_values(tuning.value) == pytest.approx(expected.value, abs=1e-6)
    gain = np.divide(tuning.gain_over(transform.start), transform.scale)
    assert gain == pytest.approx(expected.gain_over(0), abs=1e-6)
    bounds = np.divide(tuning.guarantee(transform.utility_range, signs=5)[1:], transform.scale)
    assert bounds == pytest.approx(expected.guarantee((0, 1), signs=5)[1:], abs=1e-5)

    radii = np.array([0, 0.01, 1 / 32, 0.3])
    expected_counts = dp.measure(unit_curves).k(radii)
    assert (dp.measure(curves).k(radii * transform.length) == expected_counts).all()

    unit_points = (np.arange(16) + 0.5) / 16
    unit_mechanism = dp.ExponentialMechanism(unit_curves, (0, 1), epsilon=1, utility_range=(0, 1))
    mechanism = dp.ExponentialMechanism(
        curves, transform.domain, epsilon=1, utility_range=transform.utility_range
    )
    points = transform.start + transform.length * unit_points
    log_densities = mechanism.log_density(points) + math.log(transform.length)
    assert log_densities == pytest.approx(unit_mechanism.log_density(unit_points), abs=1e-4)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("start", [1e-280, 1.0, 2.0**30])
def test_pieces_that_are_one_float_wide_are_handled_exactly(start, degree, rng):
    floats = start + np.arange(41) * np.spacing(start)
    domain = (floats[0], floats[-1])
    divisors = [16, 16 * max(1, start)][: degree + 1]  # these keep the values in [0, 1]
    curves = []
    for _ in range(40):
        breakpoints = floats[1:-1][rng.random(39) < 0.5]
        coefficients = rng.integers(0, 8, (len(breakpoints) + 1, degree + 1)) / divisors
        curves.append(dp.Piecewise([floats[0], *breakpoints, floats[-1]], coefficients))
    assert_tune_finds_exact_maximum(curves)

    values = np.array([curve(floats[:-1]) for curve in curves])
    # Relative, because two pieces that differ only in slope jump by about `start`.
    is_jump = abs(np.diff(values)) > 1e-12 * np.maximum(values[:, :-1], values[:, 1:])
    assert dp.measure(curves).k(0) == is_jump.sum(axis=0).max()

    weights = np.exp(values.cumsum(axis=0) - values)
    expected_rewards = (weights * values).sum(axis=1) / weights.sum(axis=1)
    run = dp.play(dp.Forecaster(domain, rate=1, rng=0), curves)
    assert run.expected_rewards == pytest.approx(expected_rewards, abs=1e-9)
    assert np.isin(run.choices, floats).all()

    learners = [dp.Exp3(domain, rng=0), LEARNER_FACTORIES["private"](domain, (0, 1))]
    if degree == 0:
        learners.append(dp.SemiBandit(domain, rng=0))
    for learner in learners:
        run = dp.play(learner, curves)
        assert np.isin(run.choices, floats).all()
        assert (run.expected_rewards >= values.min(axis=1) - 1e-9).all()
        assert (run.expected_rewards <= values.max(axis=1) + 1e-9).all()


@parametrize_domain
@pytest.mark.parametrize("learner_name", LEARNER_FACTORIES)
@pytest.mark.parametrize("round_count", [1, 50])
def test_equal_constant_utilities_give_no_regret(learner_name, round_count, domain):
    learner = LEARNER_FACTORIES[learner_name](domain, (0, 1))
    run = dp.play(learner, [dp.Piecewise(domain, [0.25])] * round_count)
    assert run.regret == 0
    assert run.expected_regret == pytest.approx(0, abs=1e-12)
    assert domain[0] <= run.choices.min() <= run.choices.max() <= domain[1]


@pytest.mark.parametrize("against", [None, [0.25, 0.75]])
def test_small_regret_is_accurate_in_a_long_run_with_shifted_utilities(against):
    def play_with_shift(shift):
        curve = dp.Piecewise([0, 0.5, 1], [shift + 2**-10, shift])
        learner = dp.Forecaster((0, 1), rng=np.random.default_rng(1))
        return dp.play(learner, [curve] * 100_000, against=against)

    unshifted_run = play_with_shift(0)
    shifted_run = play_with_shift(1e9)
    for name in ("regret", "expected_regret", "regret_by_round", "expected_regret_by_round"):
        expected = getattr(unshifted_run, name)
        assert np.min(expected) > 0
        assert np.allclose(getattr(shifted_run, name), expected, rtol=0, atol=1e-6)


def test_domain_of_subnormal_length_raises_value_error():
    for learner_class in (dp.Forecaster, dp.SemiBandit):
        with pytest.raises(ValueError, match="shorter than the limit"):
            learner_class((0, 1e-320))


def test_parabola_far_from_zero_evaluates_exactly_but_raises_in_arithmetic():
    centre = 2.0**30
    curve = dp.Piecewise([centre - 1, centre + 1], [[-(centre**2), 2 * centre, -1]])
    assert curve(centre + 0.25) == -0.0625
    assert curve.maximum().parameter == centre
    assert curve.minimum().value == -1
    for call in [
        lambda: (curve + 0.5)(centre),
        lambda: curve * 0.3,
        lambda: dp.tune([curve]),
        lambda: dp.play(dp.Forecaster(curve.domain), [curve]),
        lambda: dp.trace(lambda rho: (rho - 1e9 - 0.5) ** 2, (1e9, 1e9 + 1)),
    ]:
        with pytest.raises(ValueError, match="too far from 0"):
            call()


@parametrize_domain
@parametrize_numbers
def test_traced_argmax_of_affine_scores_matches_rational_arithmetic(draw_numbers, domain, rng):
    intercepts = draw_numbers(rng, 8).tolist()
    slopes = draw_numbers(rng, 8).tolist()

    def find_argmax(rho, number_type=float):
        return max(
            range(8), key=lambda i: number_type(intercepts[i]) + rho * number_type(slopes[i])
        )

    def find_exact_argmax(rho):
        return find_argmax(Fraction(rho), Fraction)

    try:
        curve = dp.trace(find_argmax, domain)
    except dp.TraceError as error:
        assert "turns on rounding" in str(error)  # noqa: PT017
        assert any(find_argmax(rho) != find_exact_argmax(rho) for rho in rng.uniform(*domain, 200))
        return
    for rho in [*rng.uniform(*domain, 50), *rng.uniform(-2, 2, 50).clip(*domain)]:
        is_interior = domain[0] < rho < domain[1]
        if is_interior and len(curve._uncertain_intervals.select_overlapping(rho, rho)) == 0:
            assert curve(rho) == find_exact_argmax(rho)
