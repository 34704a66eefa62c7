"""Dual certificates for the relaxation: maximise Σ a_ij <x_i, x_j> over unit vectors x_i.

If diag(y) - A is positive definite, then Σ y is an upper bound. The matrix A is symmetric with a
zero diagonal, and is dense or sparse.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from dispersion._typing import Array
from dispersion.problems.graphs import SparseMatrix

# These values are empirical, and affect only speed and memory.
_MAX_SIZE_WITHOUT_ELIMINATION = 1000  # a smaller sparse matrix is factorised as a dense one
_MAX_ELIMINATION_DENSITY = 0.02  # so is one with a larger fraction of nonzero entries
_MAX_PIVOT_ROW_RATIO = 2  # an eliminated row has at most this times the median number of entries
_PANEL_WIDTH = 1024  # the columns in one step of the blocked Cholesky factorisation
# Above this size, a search for a negative eigenvalue costs about a quarter of the factorisation.
_MAX_SIZE_WITHOUT_EIGENSOLVER = 3500
_ROWS_PER_EIGENSOLVER_ITERATION = 15  # of the dense matrix, so that the search stays cheap
_EIGENSOLVER_TOLERANCE = 1e-9


def compute_multipliers(matrix: Array | SparseMatrix, vectors: Array) -> Array:
    """Return the Lagrange multipliers y_i = Σ_j a_ij <x_i, x_j>, whose sum is the objective.

    `matrix` has shape (n, n), and the rows of `vectors`, shape (n, rank), are the x_i.
    """
    multipliers: Array = np.einsum("ij,ij->i", matrix @ vectors, vectors)
    return multipliers


def is_gap_certified(matrix: Array | SparseMatrix, multipliers: Array, gap: float) -> bool:
    """Return whether `multipliers.sum() + gap` is proved to bound max Σ a_ij <x_i, x_j>.

    The x_i are unit vectors, `matrix` holds the a_ij, and `multipliers` has a dual variable per
    row. The proof is that diag(multipliers + gap/n) - `matrix` is positive definite. A
    factorisation decides that, because an iterative estimate of the least eigenvalue would be too
    high.
    """
    size = len(multipliers)
    # This bounds the backward error of the Cholesky factorisation.
    rounding_error = (size + 2) * 2.0**-52 * (abs(multipliers).sum() + gap)
    diagonal = multipliers + (gap / size - rounding_error)
    if not isinstance(matrix, np.ndarray):
        return is_positive_definite(sparse.csr_array(sparse.diags_array(diagonal) - matrix))
    dual_matrix = -matrix
    np.fill_diagonal(dual_matrix, diagonal)
    return _has_cholesky_factor(dual_matrix)


def find_certified_gap(matrix: Array | SparseMatrix, multipliers: Array, min_gap: float) -> float:
    """Return the first gap, doubling from `min_gap`, that makes `multipliers.sum() + gap` a bound.

    It is a proved upper bound on Σ a_ij <x_i, x_j> over unit vectors x_i. `matrix` holds the a_ij,
    and `multipliers` has a dual variable per row.
    """
    gap = min_gap
    while not is_gap_certified(matrix, multipliers, gap):
        gap *= 2
    return gap


def is_positive_definite(matrix: SparseMatrix) -> bool:
    """Return whether a sparse symmetric `matrix` is positive definite.

    Schur complements shrink it while it is large and sparse, and the rest is factorised densely.
    """
    rng = np.random.default_rng(0)
    original_matrix = matrix
    size = matrix.shape[0]
    while size > _MAX_SIZE_WITHOUT_ELIMINATION and matrix.nnz < _MAX_ELIMINATION_DENSITY * size**2:
        diagonal = matrix.diagonal()
        if not (diagonal > 0).all():
            return False
        is_pivot = _select_independent_pivots(matrix, rng)
        other_rows = matrix[~is_pivot]
        factor_columns = other_rows[:, is_pivot] @ sparse.diags_array(diagonal[is_pivot] ** -0.5)
        matrix = sparse.csr_array(other_rows[:, ~is_pivot] - factor_columns @ factor_columns.T)
        size = matrix.shape[0]
    if size > _MAX_SIZE_WITHOUT_EIGENSOLVER:
        max_iterations = size // _ROWS_PER_EIGENSOLVER_ITERATION
        if _estimate_least_eigenvalue(original_matrix, max_iterations, rng) < 0:
            return False
    return _has_cholesky_factor(matrix.toarray())


def _estimate_least_eigenvalue(
    matrix: SparseMatrix, max_iterations: int, rng: np.random.Generator
) -> float:
    """Return an upper bound on the least eigenvalue of a sparse symmetric `matrix`, by LOBPCG.

    A negative result shows that the matrix is not positive definite. A positive one shows nothing.
    """
    from scipy.sparse.linalg import lobpcg  # slow to import, and needed only for large matrices

    initial_vector = rng.standard_normal((matrix.shape[0], 1))
    with warnings.catch_warnings(action="ignore"):  # it warns if it has not converged
        eigenvalues, _ = lobpcg(
            matrix,
            initial_vector,
            largest=False,
            tol=_EIGENSOLVER_TOLERANCE,
            maxiter=max_iterations,
        )
    return float(eigenvalues[0])


def _select_independent_pivots(matrix: SparseMatrix, rng: np.random.Generator) -> Array:
    """Return a Boolean mask of rows of a symmetric CSR `matrix` that can be eliminated together.

    Each has fewer entries than the rows adjacent to it, with random tie-breaking, so no two are
    adjacent. The diagonal must have no zeros.
    """
    entry_counts = np.diff(matrix.indptr)
    is_too_dense = entry_counts > _MAX_PIVOT_ROW_RATIO * np.median(entry_counts)
    costs = np.where(is_too_dense, np.inf, entry_counts + rng.random(len(entry_counts)))
    min_adjacent_costs = np.minimum.reduceat(costs[matrix.indices], matrix.indptr[:-1])
    is_pivot: Array = np.isfinite(costs) & (costs == min_adjacent_costs)
    return is_pivot


def _has_cholesky_factor(matrix: Array) -> bool:
    """Return whether a dense symmetric `matrix` is positive definite. It is overwritten.

    This is a left-looking blocked Cholesky factorisation, which needs no second matrix.
    """
    size = len(matrix)
    for start in range(0, size, _PANEL_WIDTH):
        stop = min(start + _PANEL_WIDTH, size)
        if start > 0:
            matrix[start:, start:stop] -= matrix[start:, :start] @ matrix[start:stop, :start].T
        try:
            # This uses numpy, because scipy's BLAS threads would compete with numpy's for cores.
            factor = np.linalg.cholesky(matrix[start:stop, start:stop])
        except np.linalg.LinAlgError:
            return False
        if stop < size:
            panel = matrix[stop:, start:stop].T
            panel[:] = solve_triangular(factor, panel, lower=True, check_finite=False)
    return True
