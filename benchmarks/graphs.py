"""Independent set against Optuna, and the max-cut relaxation against pymanopt and cvxpy."""

import math

import numba
import numpy as np

from benchmarks.baseline_tuners import compare_with_tpe
from benchmarks.tables import make_cost_row, make_memory_row, make_speedup_row
from benchmarks.timing import measure_process_megabytes, measure_seconds
from dispersion import OutwardRotation, random_independent_sets, random_max_cuts, tune

# About the gradient norm at which the library can first certify its duality gap.
PYMANOPT_GRADIENT_TOLERANCE = 1e-2
LARGE_RELAXATION_SCRIPT = """
import dispersion
assert dispersion.random_max_cuts(1, 10000, 2e-4)[0].relax().certified
"""


@numba.njit
def compute_greedy_set_weight(indptr, indices, weights, rho):
    """Return the weight of the independent set that is greedy by weight / (1 + degree) ** `rho`.

    `indptr` and `indices` are the graph in CSR form. Each pick scans all vertices.
    """
    degrees = np.diff(indptr)  # negative once a vertex is removed
    discounts = (1.0 + np.arange(degrees.max() + 1)) ** -rho
    total_weight = 0.0
    while True:
        best_vertex = -1
        best_score = 0.0
        for vertex, degree in enumerate(degrees):
            if degree >= 0 and weights[vertex] * discounts[degree] > best_score:
                best_vertex = vertex
                best_score = weights[vertex] * discounts[degree]
        if best_vertex < 0:
            return total_weight
        total_weight += weights[best_vertex]
        degrees[best_vertex] = -1
        for neighbour in indices[indptr[best_vertex] : indptr[best_vertex + 1]]:
            if degrees[neighbour] >= 0:
                degrees[neighbour] = -1
                for second_neighbour in indices[indptr[neighbour] : indptr[neighbour + 1]]:
                    degrees[second_neighbour] -= 1


def compare_independent_set_tuning(edge_probability, rng):
    """Return a `ComparisonRow` of exact tuning against Optuna, on 100 random weighted graphs."""
    problems = random_independent_sets(100, 100, edge_probability, rng)
    graphs = [
        (problem.graph.indptr, problem.graph.indices, problem.weights) for problem in problems
    ]

    def compute_total_weight(rho):
        """Return the total weight of the greedy sets of all the graphs at `rho`."""
        return sum(compute_greedy_set_weight(*graph, rho) for graph in graphs)

    def tune_exactly():
        """Compute every problem's curve, and return their `Tuning`."""
        return tune([problem.curve((0, 3)) for problem in problems])

    description = f"curves and `tune`: 100 independent sets, G(100, {edge_probability})"
    return compare_with_tpe(description, tune_exactly, compute_total_weight, (0, 3), rng)


def round_with_hyperplane(relaxation, rng):
    """Return the weight of the cut that one random hyperplane makes of a max-cut `relaxation`."""
    _, tails, heads, weights, _ = relaxation.problem.edges
    normal = rng.standard_normal(relaxation.vectors.shape[1])
    is_above = relaxation.vectors @ normal > 0
    return weights @ (is_above[tails] != is_above[heads])


def relax_with_pymanopt(matrix):
    """Maximise ⟨`matrix`, XᵀX⟩ over low-rank X with unit columns, and discard the solution.

    This times pymanopt's trust-region method on the max-cut relaxation.
    """
    import pymanopt

    vertex_count = matrix.shape[0]
    manifold = pymanopt.manifolds.Oblique(math.isqrt(2 * vertex_count), vertex_count)
    wrap = pymanopt.function.numpy(manifold)
    problem = pymanopt.Problem(
        manifold,
        wrap(lambda vectors: -np.vdot(vectors @ matrix, vectors)),
        euclidean_gradient=wrap(lambda vectors: -2 * vectors @ matrix),
        euclidean_hessian=wrap(lambda vectors, direction: -2 * direction @ matrix),
    )
    optimizer = pymanopt.optimizers.TrustRegions(
        verbosity=0, min_gradient_norm=PYMANOPT_GRADIENT_TOLERANCE
    )
    optimizer.run(problem)


def relax_with_scs(matrix):
    """Maximise ⟨`matrix`, G⟩ over semidefinite G with unit diagonal, and discard the solution.

    This times cvxpy with SCS on the max-cut relaxation.
    """
    import cvxpy

    gram = cvxpy.Variable(matrix.shape, PSD=True)
    objective = cvxpy.Maximize(cvxpy.sum(cvxpy.multiply(matrix, gram)))
    cvxpy.Problem(objective, [cvxpy.diag(gram) == 1]).solve(solver=cvxpy.SCS)


def generate_rows(rng):
    """Yield `ComparisonRow`s for independent-set tuning, and max-cut rounding and relaxation."""
    for edge_probability in (0.05, 0.1, 0.5):
        yield compare_independent_set_tuning(edge_probability, rng)

    relaxation = random_max_cuts(1, 2000, 0.01, rng=rng)[0].relax()
    yield make_cost_row(
        "a draw and its rounding curve, G(2000, 0.01) like G22",
        measure_seconds(lambda: OutwardRotation(relaxation, rng).curve((0, math.pi / 2)), 200),
        "one rounding in numpy",
        measure_seconds(lambda: round_with_hyperplane(relaxation, rng), 200),
    )
    peak_megabytes = measure_process_megabytes(LARGE_RELAXATION_SCRIPT)
    yield make_memory_row("`relax`, certified, G(10000, 0.0002) like G70", peak_megabytes)

    (problem,) = random_max_cuts(1, 800, 0.5, rng=rng)
    description = "`relax`, G(800, ½)"
    library_seconds = measure_seconds(problem.relax)
    matrix = problem.matrix.toarray()
    pymanopt_seconds = measure_seconds(lambda: relax_with_pymanopt(matrix), repeats=3)
    yield make_speedup_row(description, library_seconds, "pymanopt trust regions", pymanopt_seconds)
    scs_seconds = measure_seconds(lambda: relax_with_scs(matrix), repeats=1)
    yield make_speedup_row(description, library_seconds, "cvxpy with SCS", scs_seconds)
