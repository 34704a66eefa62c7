"""Exact sums: of floats, which are not rounded until they are read, and of short decimals.

The first is the method behind `math.fsum` (Shewchuk 1997), which compiled code cannot call and
which cannot be read midway. The sum is `partials[:partial_count]`: floats of increasing magnitude
whose bits do not overlap. For example, 1e16 + 1 is stored as [1.0, 1e16], so that subtracting 1e16
leaves 1.
"""

import math

import numpy as np
from numba import float64
from numba.extending import intrinsic, overload

from dispersion._kernels.jit import inline_kernel, kernel
from dispersion._typing import Array

# Partials do not overlap, so there is at most one for each of the 2,098 bit positions of a float.
MAX_PARTIALS = 2100
_MAX_SCALED_DECIMAL = 1e15  # a float holds every decimal of 15 digits
_MAX_DECIMAL_SCALE = 1e21  # the next power of ten is the last that a float holds exactly


def fused_multiply_add(a: float, b: float, c: float) -> float:
    """Return `a * b + c` with a single rounding. An overflow gives infinity and does not raise."""
    unfused = a * b + c
    return math.fma(a, b, c) if math.isfinite(unfused) else unfused


def _define_fma_intrinsic(
    typing_context: object, a: object, b: object, c: object
) -> tuple[object, object]:
    """Return the numba signature and the code generator of LLVM's fused multiply-add on floats."""
    signature = float64(float64, float64, float64)
    return signature, lambda _context, builder, _signature, arguments: builder.fma(*arguments)


# Numba does not compile `math.fma`, so in kernels `fused_multiply_add` is this instruction.
_fma_intrinsic = intrinsic(_define_fma_intrinsic)
overload(fused_multiply_add, jit_options={"forceinline": True})(
    lambda a, b, c: lambda a, b, c: _fma_intrinsic(a, b, c)
)


@inline_kernel
def two_sum(a: float, b: float) -> tuple[float, float]:
    """Return the rounded `a + b` and its exact rounding error, by Knuth's TwoSum."""
    total = a + b
    rounded_b = total - a
    rounded_a = total - rounded_b
    return total, (a - rounded_a) + (b - rounded_b)


@inline_kernel
def add_to_partials(partials: Array, partial_count: int, term: float) -> int:
    """Add `term` to the exact sum `partials[:partial_count]` in place, and return the new count."""
    new_count = 0
    for i in range(partial_count):
        term, error = two_sum(term, partials[i])
        # Branch-free: a zero is written too, and then overwritten.
        partials[new_count] = error
        new_count += error != 0.0
    partials[new_count] = term
    return new_count + (term != 0.0)


@inline_kernel
def round_partials(partials: Array, partial_count: int) -> float:
    """Return the float nearest to the exact sum `partials[:partial_count]`."""
    total = 0.0
    error = 0.0
    remaining_count = partial_count
    while remaining_count > 0 and error == 0.0:
        remaining_count -= 1
        total, error = two_sum(total, partials[remaining_count])
    # If the sum so far is halfway between two floats, the remaining partials break the tie.
    if remaining_count > 0 and (error < 0.0) == (partials[remaining_count - 1] < 0.0):
        neighbour = total + 2.0 * error
        if neighbour - total == 2.0 * error:
            return neighbour
    return total


@inline_kernel
def _find_decimal_scale(values: Array) -> float:
    """Return the least power of ten that makes integers of the decimals `values`.

    It returns 1 if no power does so within 15 digits.
    """
    scale = 1.0
    max_magnitude = 0.0
    for value in values:
        max_magnitude = max(max_magnitude, abs(value))
        while np.rint(value * scale) / scale != value and scale <= _MAX_DECIMAL_SCALE:
            scale *= 10.0
        if max_magnitude * scale > _MAX_SCALED_DECIMAL or scale > _MAX_DECIMAL_SCALE:
            return 1.0
    return scale


@kernel
def scale_decimals_to_integers(values: Array) -> float:
    """Multiply `values` in place by the least power of ten that makes them integers, and return it.

    For example, [0.1, 2.35] becomes [10, 235]. If an integer would need more than 15 digits,
    `values` is unchanged and the result is 1.
    """
    scale = _find_decimal_scale(values)
    if scale != 1.0:
        for i in range(len(values)):
            values[i] = np.rint(values[i] * scale)
    return scale
