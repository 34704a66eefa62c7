"""Conversion of graphs from networkx, scipy.sparse, pandas or a dense matrix to an edge list."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels.graph_edges import AdjacencyLists
from dispersion._limits import MAX_INPUT_MAGNITUDE
from dispersion._typing import Array
from dispersion._validation import validate_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type SparseMatrix = csr_array  # evaluated lazily, because scipy.sparse is slow to import

# Larger inputs raise `ValueError` before they exhaust memory.
MAX_VERTICES = 5_000_000
MAX_EDGES = 50_000_000
_SYMMETRY_TOLERANCE = 1e-9  # relative; allows for rounding in a computed matrix


class Graph(NamedTuple):
    """An undirected graph that lists each edge once, with `tails <= heads`."""

    size: int  # the number of vertices
    tails: Array  # shape (n_edges,), like `heads` and `weights`
    heads: Array
    weights: Array
    labels: list[Hashable] | None = None  # the user's name for each vertex

    def build_adjacency_lists(self) -> AdjacencyLists:
        """Return the graph in the CSR form that kernels take. It must have no self-loops."""
        matrix = self.build_sparse_matrix()
        return AdjacencyLists(matrix.indptr, matrix.indices, matrix.data)

    def build_sparse_matrix(self) -> SparseMatrix:
        """Return the symmetric matrix of edge weights. The graph must have no self-loops."""
        from scipy import sparse

        rows = np.concatenate([self.heads, self.tails])
        columns = np.concatenate([self.tails, self.heads])
        weights = np.append(self.weights, self.weights)
        return sparse.csr_array((weights, (rows, columns)), shape=(self.size, self.size))


def build_graph_from_arcs(
    size: int, tails: Array, heads: Array, weights: Array | None = None
) -> Graph:
    """Return the undirected graph on `size` vertices with an edge for each arc (tail, head).

    Arcs between the same two vertices merge into one edge with the sum of their `weights`.
    Without `weights`, every edge has weight 1.
    """
    keys = np.minimum(tails, heads).astype(np.int64) * size + np.maximum(tails, heads)
    if weights is None:
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        edge_weights: Array = np.ones(len(keys))
    else:
        keys, edge_indices = np.unique(keys, return_inverse=True)
        edge_weights = np.bincount(edge_indices, weights, len(keys)).astype(float)
    edge_tails, edge_heads = np.divmod(keys, max(size, 1))
    return Graph(size, edge_tails.astype(np.int32), edge_heads.astype(np.int32), edge_weights)


def _get_row_labels(matrix: Any) -> list[Hashable] | None:
    """Return the row labels if `matrix` is a pandas DataFrame, and otherwise None.

    The result is also None unless the labels are unique and the columns have the same set.
    """
    if not hasattr(matrix, "columns") or not matrix.index.is_unique:
        return None
    return list(matrix.index) if set(matrix.index) == set(matrix.columns) else None


def extract_nonzero_entries(matrix: Any) -> tuple[int, Array, Array, Array]:
    """Return `(size, rows, columns, values)` for the nonzero entries of a user's square `matrix`.

    It may be dense, sparse, or a DataFrame, whose columns are matched to its rows by label.
    """
    labels = _get_row_labels(matrix)
    if labels is not None:
        matrix = matrix[labels]
    is_sparse = hasattr(matrix, "tocoo")
    matrix = matrix.tocoo(copy=True) if is_sparse else np.asarray(matrix, float)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"the matrix must be square, got shape {matrix.shape}")
    size = matrix.shape[0]
    if size > MAX_VERTICES:
        raise ValueError(f"{size:,} vertices exceed the limit of {MAX_VERTICES:,}")
    if is_sparse:
        matrix.data = matrix.data.astype(float)
        matrix.sum_duplicates()
        is_nonzero = matrix.data != 0
        rows = matrix.row[is_nonzero]
        columns = matrix.col[is_nonzero]
        values = matrix.data[is_nonzero]
    else:
        rows, columns = np.divmod(np.flatnonzero(matrix != 0), max(size, 1))
        values = matrix[rows, columns]
    return size, rows, columns, _validate_weights(values)


def _validate_weights(weights: ArrayLike) -> Array:
    """Return edge `weights` as a float array, or raise `ValueError` if one is NaN or too large."""
    weights = np.asarray(weights, float)
    is_valid = abs(weights) <= MAX_INPUT_MAGNITUDE
    if not is_valid.all():
        raise ValueError(f"weights must be finite and not NaN, got {weights[~is_valid][0]}")
    return weights


def is_networkx_graph(graph: object) -> bool:
    """Return whether `graph` has the interface of a networkx graph, without importing networkx."""
    return hasattr(graph, "is_directed")


def convert_graph(graph: Any, *, weighted: bool) -> Graph:
    """Convert a user's networkx graph or adjacency matrix to a `Graph`. A `Graph` is unchanged.

    Unless `weighted` is true, edge weights are ignored and every edge gets weight 1.
    """
    if isinstance(graph, Graph):
        return graph
    if is_networkx_graph(graph):
        return _convert_networkx_graph(graph, weighted=weighted)
    if weighted:
        return _convert_weight_matrix(graph)
    size, rows, columns, _ = extract_nonzero_entries(graph)
    return build_graph_from_arcs(size, rows, columns)._replace(labels=_get_row_labels(graph))


def _convert_networkx_graph(graph: Any, *, weighted: bool) -> Graph:
    """Convert an undirected networkx `graph` to a `Graph` that has its nodes as labels.

    If `weighted` is true, edges keep their attribute "weight", which defaults to 1.
    """
    if graph.is_directed():
        raise ValueError("the graph is directed; pass graph.to_undirected()")
    node_indices = {node: index for index, node in enumerate(graph)}
    edges = list(graph.edges(data="weight", default=1))
    tails = np.array([node_indices[tail] for tail, _, _ in edges], int)
    heads = np.array([node_indices[head] for _, head, _ in edges], int)
    weights = _validate_weights([weight for _, _, weight in edges]) if weighted else None
    unlabelled = build_graph_from_arcs(len(node_indices), tails, heads, weights)
    return unlabelled._replace(labels=list(node_indices))


def _convert_weight_matrix(matrix: Any) -> Graph:
    """Convert a user's `matrix` of edge weights to a `Graph`, ignoring its diagonal.

    Raise `ValueError` unless the matrix is symmetric or triangular.
    """
    size, rows, columns, values = extract_nonzero_entries(matrix)
    is_upper = rows < columns
    is_lower = rows > columns
    upper = build_graph_from_arcs(size, rows[is_upper], columns[is_upper], values[is_upper])
    lower = build_graph_from_arcs(size, rows[is_lower], columns[is_lower], values[is_lower])
    if len(upper.tails) == 0:
        return lower
    if len(lower.tails) == 0:
        return upper
    is_symmetric = (
        np.array_equal(upper.tails, lower.tails)
        and np.array_equal(upper.heads, lower.heads)
        and np.allclose(upper.weights, lower.weights, rtol=_SYMMETRY_TOLERANCE, atol=0)
    )
    if not is_symmetric:
        raise ValueError("the matrix of weights is neither symmetric nor triangular")
    return upper


def sample_random_graph(
    vertex_count: int, edge_probability: float, rng: np.random.Generator
) -> Graph:
    """Return an Erdős–Rényi graph with unit weights, in time proportional to its size."""
    vertex_count = validate_count("vertices", vertex_count, MAX_VERTICES)
    pair_count = vertex_count * (vertex_count - 1) // 2
    if not 0 <= edge_probability <= 1 or pair_count * edge_probability > MAX_EDGES:
        raise ValueError(
            f"edge_probability must be in [0, 1] and give at most {MAX_EDGES:,} edges, "
            f"got {edge_probability}"
        )
    edge_count = rng.binomial(pair_count, edge_probability)
    pair_indices = rng.choice(pair_count, edge_count, replace=False)
    # Pairs are numbered by head and then by tail, and head h has the h tails below it.
    cumulative_pair_counts = np.cumsum(np.arange(vertex_count))
    heads = np.searchsorted(cumulative_pair_counts, pair_indices, side="right")
    tails = pair_indices - cumulative_pair_counts[heads - 1]
    return build_graph_from_arcs(vertex_count, tails, heads)
