"""The exact sum of a stack of curves, by a sweep line that moves from left to right."""

import numpy as np

from dispersion._conventions import make_read_only
from dispersion._kernels.exact import MAX_PARTIALS, add_to_partials, round_partials
from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._kernels.table import (
    compute_piece_mask,
    get_coefficient,
    get_degree,
    get_edge,
    get_edges,
    get_polynomial,
    is_closing_row,
    write_closing_row,
    write_coefficient,
    write_row,
)
from dispersion._typing import Array

# The sweep reads the stack in random order. It gathers this many rows in a loop of their own, so
# that the cache misses overlap, and sums them while they are still cached. The value is empirical.
_GATHER_BLOCK_SIZE = 1024


def compute_sweep_order(table: Array) -> Array:
    """Return the rows of `table` at which a curve starts its next piece, sorted by edge.

    `table` concatenates curves, a row for each piece. Each curve's first piece is excluded.
    """
    is_piece = compute_piece_mask(table)
    rows = np.flatnonzero(is_piece[1:] & is_piece[:-1]) + 1
    return rows[get_edges(table)[rows].argsort()]


def sum_curves(table: Array, sweep_order: Array | None = None, offset: float = 0.0) -> Array:
    """Return the read-only table of `offset` plus all the curves in `table`.

    Each coefficient is rounded once. `sweep_order` is `compute_sweep_order(table)`, if it is known.
    """
    if sweep_order is None:
        sweep_order = compute_sweep_order(table)
    output = np.empty((len(sweep_order) + 2, table.shape[1]))
    return make_read_only(_sum_into(table, sweep_order, offset, output))


@kernel
def _sum_into(table: Array, sweep_order: Array, offset: float, output: Array) -> Array:
    """Write the sum of `offset` and several curves to `output`, and return the rows that it fills.

    `table` has the curves' rows, one curve after another. `sweep_order` lists the rows at which
    some curve starts a new piece, by increasing edge. `output` has shape
    (len(sweep_order) + 2, degree + 2).
    """
    partials = np.empty(MAX_PARTIALS)
    outgoing = np.empty(_GATHER_BLOCK_SIZE)
    for power in range(get_degree(table) + 1):
        initial_sum = offset if power == 0 else 0.0
        _sweep_coefficient(table, sweep_order, power, initial_sum, output, partials, outgoing)
    piece_count = _compact_pieces(output, len(sweep_order) + 1)
    write_closing_row(output, piece_count, get_edge(table, len(table) - 1))
    return output[: piece_count + 1]


@inline_kernel
def _sweep_coefficient(
    table: Array,
    sweep_order: Array,
    power: int,
    initial_sum: float,
    output: Array,
    partials: Array,
    outgoing: Array,
) -> None:
    """Write `initial_sum` plus the sum of all curves' coefficients of `rho**power` to `output`.

    `table` concatenates the curves, and `sweep_order` lists by increasing edge the rows at which
    one starts its next piece. Output row 0 gets the sum at the domain's left end, and row i + 1 the
    edge of `sweep_order[i]` and the sum after it. `partials` and `outgoing` are scratch arrays.
    """
    partial_count = add_to_partials(partials, 0, initial_sum)
    for row in range(len(table)):
        if is_closing_row(table, row - 1):  # `row` starts a curve; row -1 closes the last one
            coefficient = get_coefficient(table, row, power)
            partial_count = add_to_partials(partials, partial_count, coefficient)
    coefficient_sum = round_partials(partials, partial_count)
    write_coefficient(output, 0, get_edge(table, 0), power, coefficient_sum)

    for start in range(0, len(sweep_order), _GATHER_BLOCK_SIZE):
        block_size = min(_GATHER_BLOCK_SIZE, len(sweep_order) - start)
        for i in range(block_size):
            row = sweep_order[start + i]
            incoming = get_coefficient(table, row, power)
            write_coefficient(output, start + i + 1, get_edge(table, row), power, incoming)
            outgoing[i] = get_coefficient(table, row - 1, power)
        for i in range(block_size):
            row = start + i + 1
            incoming = get_coefficient(output, row, power)
            partial_count = add_to_partials(partials, partial_count, -outgoing[i])
            partial_count = add_to_partials(partials, partial_count, incoming)
            coefficient_sum = round_partials(partials, partial_count)
            write_coefficient(output, row, get_edge(output, row), power, coefficient_sum)


@inline_kernel
def _compact_pieces(table: Array, row_count: int) -> int:
    """Remove redundant pieces from the first `row_count` rows in place, and return how many remain.

    A piece is redundant if the next one has the same edge, or the previous one the same polynomial.
    """
    piece_count = 0
    for row in range(row_count):
        if row == row_count - 1 or get_edge(table, row) != get_edge(table, row + 1):
            polynomial = get_polynomial(table, row)
            write_row(table, piece_count, get_edge(table, row), polynomial)
            if piece_count == 0 or polynomial != get_polynomial(table, piece_count - 1):
                piece_count += 1
    return piece_count
