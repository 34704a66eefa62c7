"""A low-rank solver for the relaxation: maximise Σ a_ij <x_i, x_j> over unit vectors x_i.

It rotates one vector at a time towards its gradient (the mixing method of Wang, Chang and Kolter),
with an over-relaxation factor that rises from 1 towards 2. The matrix A is symmetric with a zero
diagonal.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from dispersion._kernels.graph_edges import AdjacencyLists, update_vectors
from dispersion._typing import Array
from dispersion.problems.graphs import SparseMatrix
from dispersion.problems.quadratic.certificate import compute_multipliers, is_gap_certified

# All these values are empirical. They affect speed, and never the validity of a certificate.
_INITIAL_RANK = 24
_MIN_DENSE_FRACTION = 0.08  # of nonzero entries; from here, matrix products beat sparse rows
_BLOCK_SIZE = 64  # the rows whose gradient from outside the block is one matrix product
_RELAXATION_HALF_LIFE = 14  # the sweep at which the over-relaxation factor reaches 1.5
_MIN_SWEEPS = 5  # before the first attempt at a certificate
_MAX_SWEEPS_BETWEEN_ATTEMPTS = 4000
_FAILURES_BEFORE_RANK_INCREASE = 3
_NEW_COORDINATE_SCALE = 0.02  # the standard deviation of the coordinates that an increase adds

# A sweep takes the vectors and the over-relaxation factor, and updates each vector once in place.
# It returns the squared norm of the tangential gradient.
type Sweep = Callable[[Array, float], float]


def _build_sparse_sweep(matrix: SparseMatrix) -> Sweep:
    """Return a function that makes one pass of coordinate ascent on Σ a_ij <x_i, x_j>.

    The CSR `matrix` holds the a_ij. The function takes the unit rows x_i, which it updates in
    place, and an over-relaxation factor. It returns the gradient's squared norm.
    """
    graph = AdjacencyLists(matrix.indptr, matrix.indices, matrix.data)

    def run_sweep(vectors: Array, relaxation_factor: float) -> float:
        """Update each row of `vectors` in place, and return the gradient's squared norm."""
        return update_vectors(vectors, np.zeros_like(vectors), 0, graph, relaxation_factor)

    return run_sweep


def _build_dense_sweep(matrix: Array) -> Sweep:
    """Return a function that makes one pass of coordinate ascent on Σ a_ij <x_i, x_j>.

    The dense `matrix` holds the a_ij. The function takes the unit rows x_i, which it updates in
    place, and an over-relaxation factor. It returns the gradient's squared norm. The kernel handles
    the diagonal blocks, and matrix products handle the rest.
    """
    blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, len(matrix), _BLOCK_SIZE)]
    diagonal_blocks = [sparse.csr_array(matrix[block, block]) for block in blocks]
    block_diagonal = sparse.block_diag(diagonal_blocks, format="csr")
    graph = AdjacencyLists(
        block_diagonal.indptr.astype(np.int32),
        block_diagonal.indices.astype(np.int32),
        block_diagonal.data,
    )
    off_diagonal = matrix.copy()
    for block in blocks:
        off_diagonal[block, block] = 0

    def run_sweep(vectors: Array, relaxation_factor: float) -> float:
        """Update each row of `vectors` in place, and return the gradient's squared norm."""
        squared_norm = 0.0
        for block in blocks:
            gradients = off_diagonal[block] @ vectors
            squared_norm += update_vectors(
                vectors, gradients, block.start, graph, relaxation_factor
            )
        return squared_norm

    return run_sweep


def normalize_rows(vectors: Array) -> Array:
    """Return a copy of the matrix `vectors` with each row scaled to unit length."""
    norms: Array = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / norms


def _increase_rank(vectors: Array, max_rank: int, rng: np.random.Generator) -> Array:
    """Return the unit rows `vectors` with up to half as many small random coordinates appended."""
    size, rank = vectors.shape
    added_rank = min(rank // 2, max_rank - rank)
    new_coordinates = _NEW_COORDINATE_SCALE * rng.standard_normal((size, added_rank))
    return normalize_rows(np.hstack([vectors, new_coordinates]))


def solve_relaxation(
    matrix: SparseMatrix,
    compute_allowed_gap: Callable[[float], float],
    max_sweeps: int,
    rng: np.random.Generator,
) -> tuple[Array, bool]:
    """Maximise Σ a_ij <x_i, x_j> over unit vectors x_i, for the symmetric `matrix` of the a_ij.

    Return the vectors, shape (n, rank), and whether their objective is proved to be within
    `compute_allowed_gap(objective)` of the optimum. If not, `max_sweeps` sweeps were made.
    """
    size = matrix.shape[0]
    if matrix.nnz >= _MIN_DENSE_FRACTION * size**2:
        matrix = matrix.toarray()
        run_sweep = _build_dense_sweep(matrix)
    else:
        run_sweep = _build_sparse_sweep(matrix)
    max_rank = math.isqrt(2 * size) + 2  # some optimum has at most this rank (Barvinok, Pataki)
    vectors = normalize_rows(rng.standard_normal((size, min(_INITIAL_RANK, max_rank))))

    sweep_count = 0  # halved when the rank increases, which lowers the over-relaxation factor
    failure_count = 0
    gradient_tolerance = math.inf
    forced_attempt_sweep = _MAX_SWEEPS_BETWEEN_ATTEMPTS
    for _ in range(max_sweeps):
        sweep_count += 1
        relaxation_factor = 2 - _RELAXATION_HALF_LIFE / (sweep_count + _RELAXATION_HALF_LIFE)
        gradient_norm = math.sqrt(size * run_sweep(vectors, relaxation_factor))
        can_wait = sweep_count < forced_attempt_sweep
        if sweep_count < _MIN_SWEEPS or (gradient_norm > gradient_tolerance and can_wait):
            continue

        vectors = normalize_rows(vectors)
        multipliers = compute_multipliers(matrix, vectors)
        allowed_gap = compute_allowed_gap(float(multipliers.sum()))
        # The gap is about twice `gradient_norm`, so an earlier certificate would fail.
        gradient_tolerance = allowed_gap / 2 ** (failure_count + 1)
        if gradient_norm > gradient_tolerance and can_wait:
            continue
        if is_gap_certified(matrix, multipliers, allowed_gap):
            return vectors, True

        failure_count += 1
        gradient_tolerance = gradient_norm / 2
        if failure_count >= _FAILURES_BEFORE_RANK_INCREASE and vectors.shape[1] < max_rank:
            # The vectors are stationary but not optimal, so their rank is too low.
            vectors = _increase_rank(vectors, max_rank, rng)
            sweep_count //= 2
            failure_count = 0
            gradient_tolerance = math.inf
        forced_attempt_sweep = sweep_count + _MAX_SWEEPS_BETWEEN_ATTEMPTS
    return normalize_rows(vectors), False
