"""Integer quadratic programs, with max-cut as the main case, and their relaxations."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import make_read_only
from dispersion._kernels.exact import scale_decimals_to_integers
from dispersion._typing import Array, Seed
from dispersion._validation import validate_count, validate_positive
from dispersion.problems.family import MAX_GENERATED_INSTANCES
from dispersion.problems.graphs import (
    Graph,
    SparseMatrix,
    build_graph_from_arcs,
    convert_graph,
    extract_nonzero_entries,
    sample_random_graph,
)

MAX_VARIABLES = 20_000  # a certificate may need a dense matrix, which then takes 3.2 GB
_MAX_CVXPY_VARIABLES = 1_000  # SCS takes minutes at this size
_MAX_SWEEPS = 10**9  # only rejects a mistyped `most_sweeps`
_TOTAL_WEIGHT_BITS = 61  # so that sums and differences of cut weights fit in an int64
# A relative gap means nothing when the optimum is near zero. So it is taken relative to at least
# this fraction of Σ|a_ij|. The value is empirical.
_MIN_OBJECTIVE_FRACTION = 1e-3
_GAP_SAFETY_FACTOR = 0.999  # so that the bound still meets `gap` after rounding
_SCS_ACCURACY_RATIO = 100  # empirical: SCS's tolerance is `gap` divided by this


class QuadraticProgram:
    """The problem of maximising ``z @ matrix @ z`` over vectors z whose entries are 1 or -1.

    Parameters
    ----------
    matrix : array-like or sparse matrix
        A square matrix, which need not be symmetric.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.QuadraticProgram([[1, -2], [-2, 0]]).value([1, -1])
    5.0
    """

    def __init__(self, matrix: Any) -> None:
        size, rows, columns, values = extract_nonzero_entries(matrix)
        # An entry a_ij adds a_ij if z_i and z_j agree, and 2 * a_ij less if they differ.
        graph = build_graph_from_arcs(size, rows, columns, -2 * values)
        self._set_objective(graph, math.fsum(values.tolist()))

    def _set_objective(self, graph: Graph, constant: float) -> None:
        """Store the objective as `constant` plus the weight of the cut that z makes in `graph`."""
        if not 1 <= graph.size <= MAX_VARIABLES:
            raise ValueError(f"there must be 1 to {MAX_VARIABLES:,} vertices, got {graph.size:,}")
        is_relevant = (graph.tails != graph.heads) & (graph.weights != 0)
        self.edges = graph._replace(
            tails=graph.tails[is_relevant],
            heads=graph.heads[is_relevant],
            weights=graph.weights[is_relevant],
        )
        self.constant = constant
        # In integers, a cut's weight does not depend on the order of summation.
        scaled_weights = self.edges.weights.copy()
        self._denominator = scale_decimals_to_integers(scaled_weights)
        self._shift = _TOTAL_WEIGHT_BITS - math.frexp(abs(scaled_weights).sum())[1]
        self.integer_weights = np.rint(np.ldexp(scaled_weights, self._shift)).astype(np.int64)

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.edges.size

    @property
    def matrix(self) -> SparseMatrix:
        """A sparse symmetric matrix with the same objective. For max-cut, the Laplacian / 4."""
        from scipy import sparse

        weights = self.edges.build_sparse_matrix()
        diagonal = weights.sum(axis=1) / 4 + self.constant / self.size
        return sparse.diags_array(diagonal) - weights / 4

    def convert_cut_weights(self, integer_cut_weights: ArrayLike) -> Array:
        """Return the objective value of each cut, given its total of `integer_weights`.

        Those are the edge weights in fixed point, so this undoes their scaling and adds `constant`.
        """
        scaled_cut_weights: Array = np.ldexp(np.asarray(integer_cut_weights, float), -self._shift)
        return self.constant + scaled_cut_weights / self._denominator

    def value(self, signs: ArrayLike) -> float:
        """Return the objective value at `signs`, which holds 1 or -1 for each variable."""
        signs = np.asarray(signs)
        if signs.shape != (self.size,) or (abs(signs) != 1).any():
            raise ValueError(f"signs must be {self.size} numbers, each 1 or -1")
        is_cut = signs.take(self.edges.tails) != signs.take(self.edges.heads)
        return float(self.convert_cut_weights(self.integer_weights @ is_cut))

    def relax(
        self, solver: str = "low-rank", *, gap: float = 1e-5, most_sweeps: int = 50_000
    ) -> Relaxation:
        """Solve the semidefinite relaxation, which has a unit vector in place of each sign.

        The result is deterministic.

        Parameters
        ----------
        solver : str, default="low-rank"
            "low-rank" is the mixing method. "cvxpy" is a slow reference that uses SCS.
        gap : float, default=1e-05
            The relative distance from the relaxation's optimum that is to be proved. If the proof
            fails, there is a warning, and the result has a looser `upper_bound` that is proved.
        most_sweeps : int, default=50000
            The maximum number of passes of the low-rank solver over the vectors.

        Returns
        -------
        Relaxation
            The vectors, their objective value, and an upper bound on the optimum.
        """
        from dispersion.problems.quadratic import certificate, low_rank  # these import scipy

        if solver not in ("low-rank", "cvxpy"):
            raise ValueError(f"solver must be 'low-rank' or 'cvxpy', got {solver!r}")
        gap = validate_positive("gap", gap)
        max_sweeps = validate_count("most_sweeps", most_sweeps, _MAX_SWEEPS)
        weights = self.edges.weights
        if len(weights) == 0:
            vectors = np.ones((self.size, 1))
            return Relaxation(self, vectors, self.constant, self.constant, certified=True)

        # The solver's matrix has entries in [-1, 1]. The objective is offset + scale * its own.
        scale = max(abs(weights).max() / 4, math.ulp(0.0))
        offset = self.constant + weights.sum() / 2
        matrix = self.edges._replace(weights=weights / (-4 * scale)).build_sparse_matrix()
        min_objective = _MIN_OBJECTIVE_FRACTION * abs(matrix.data).sum()

        def compute_allowed_gap(solver_objective: float) -> float:
            """Convert the relative `gap` to an absolute one at this objective, in solver units."""
            magnitude = max(abs(offset / scale + solver_objective), min_objective)
            return float(_GAP_SAFETY_FACTOR * gap * magnitude)

        if solver == "cvxpy":
            vectors = low_rank.normalize_rows(_solve_with_cvxpy(matrix, gap))
            is_certified = False
        else:
            vectors, is_certified = low_rank.solve_relaxation(
                matrix, compute_allowed_gap, max_sweeps, np.random.default_rng(0)
            )
        multipliers = certificate.compute_multipliers(matrix, vectors)
        allowed_gap = compute_allowed_gap(float(multipliers.sum()))
        proved_gap = allowed_gap
        if not is_certified:
            proved_gap = certificate.find_certified_gap(matrix, multipliers, allowed_gap)
        if proved_gap > allowed_gap:
            relative_gap = gap * proved_gap / allowed_gap
            warnings.warn(
                f"the relaxation is proved only to a gap of {relative_gap:.1e}, not {gap:.1e}",
                stacklevel=2,
            )
        value = float(offset + scale * multipliers.sum())
        upper_bound = float(value + scale * proved_gap)
        return Relaxation(
            self, make_read_only(vectors), value, upper_bound, certified=proved_gap == allowed_gap
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.size:,} vertices, {len(self.edges.tails):,} edges>"


class MaxCut(QuadraticProgram):
    """The problem of splitting a graph's vertices in two, to maximise the weight between the sides.

    Parameters
    ----------
    graph : graph or matrix
        An undirected networkx graph, or a dense or sparse matrix of edge weights that is symmetric
        or triangular. Weights may be negative.

    Examples
    --------
    >>> import dispersion as dp
    >>> triangle = dp.MaxCut([[0, 1, 1], [1, 0, 1], [1, 1, 0]])
    >>> triangle.value([1, 1, -1]), round(triangle.relax().value, 4)
    (2.0, 2.25)
    """

    def __init__(self, graph: Any) -> None:
        self._set_objective(convert_graph(graph, weighted=True), 0.0)

    @property
    def graph(self) -> SparseMatrix:
        """The edge weights, as a symmetric scipy.sparse array."""
        return self.edges.build_sparse_matrix()


@dataclass(frozen=True, eq=False, repr=False)
class Relaxation:
    """A solution of the semidefinite relaxation of `problem`.

    `vectors` has a unit row for each variable, and `value` is their objective. The relaxation's
    optimum is between `value` and `upper_bound`. `certified` says whether the requested gap was
    proved.
    """

    problem: QuadraticProgram
    vectors: Array
    value: float
    upper_bound: float
    certified: bool

    def __repr__(self) -> str:
        size, rank = self.vectors.shape
        bounds = f"value {self.value:.8g}, upper bound {self.upper_bound:.8g}"
        return f"<Relaxation: {size:,} vectors in {rank} dimensions, {bounds}>"


def _solve_with_cvxpy(matrix: SparseMatrix, gap: float) -> Array:
    """Maximise Σ a_ij <x_i, x_j> over unit vectors with SCS, aiming at the relative `gap`.

    `matrix` holds the a_ij. Return the x_i as rows, shape (n, rank), of nearly unit length.
    """
    if matrix.shape[0] > _MAX_CVXPY_VARIABLES:
        raise ValueError(f"the cvxpy solver takes at most {_MAX_CVXPY_VARIABLES:,} vertices")
    try:
        import cvxpy
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'relax("cvxpy") needs the package cvxpy, which is installed with this library only on '
            "Python 3.14: its dependency OSQP has no wheel for 3.15. Use Python 3.14, or call "
            "relax(), which needs neither",
            name=error.name,
        ) from error

    gram = cvxpy.Variable(matrix.shape, PSD=True)
    objective = cvxpy.Maximize(cvxpy.sum(cvxpy.multiply(matrix, gram)))
    program = cvxpy.Problem(objective, [cvxpy.diag(gram) == 1])
    program.solve(solver=cvxpy.SCS, eps=gap / _SCS_ACCURACY_RATIO)
    eigenvalues, eigenvectors = np.linalg.eigh(gram.value)
    is_positive = eigenvalues > 0  # SCS's solution is slightly indefinite
    vectors: Array = eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])
    return vectors


def random_max_cuts(
    count: int, vertices: int, edge_probability: float, *, signed: bool = False, rng: Seed = None
) -> list[MaxCut]:
    """Generate max-cut instances on Erdős–Rényi graphs.

    Parameters
    ----------
    count : int
        The number of graphs.
    vertices : int
        The number of vertices in each graph.
    edge_probability : float
        The probability that a pair of vertices is an edge.
    signed : bool, default=False
        If true, each edge weighs 1 or -1 with equal probability. Otherwise each weighs 1.
    rng : int or Generator, optional
        A seed or a numpy generator. With None, the result differs on each call.

    Returns
    -------
    list of MaxCut
        Independent instances.
    """
    generator = np.random.default_rng(rng)
    problems = []
    for _ in range(validate_count("count", count, MAX_GENERATED_INSTANCES)):
        graph = sample_random_graph(vertices, edge_probability, generator)
        if signed:
            graph = graph._replace(weights=generator.choice([-1.0, 1.0], len(graph.weights)))
        problems.append(MaxCut(graph))
    return problems
