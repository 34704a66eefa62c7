"""The optimal packing, by dynamic programming over an expanding core, in exact integers.

Items are sorted by falling *density*, which is value per size. The *critical item* is the first
that overflows the capacity, and the *initial packing* has all the items before it. Items on either
side of the critical one are then allowed to *flip* in or out, nearest first. A *state* is a
packing, which may be overfull, given by its remaining capacity and its *gain* in value over the
initial packing. A state is dropped once another has more of both, or once even fractions of the
other items could not make it the best.

A solver of integer linear programs would not do: its tolerances lose packings that nearly tie.
"""

import math
import time
from collections.abc import Iterator
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np

from dispersion._typing import Array

# Limits on memory, beyond which the search raises `RuntimeError`.
_MAX_STATES = 20_000_000  # in one stage
_MAX_HISTORY_BYTES = 2 * 10**9
_ROUNDING_MARGIN = 2.0**-48  # relative; exceeds the rounding error of a bound computed in floats
_DENSITY_FRACTION_BITS = 128  # distinct densities differ by more than 2**-124, as sizes are < 2**62
_MAX_VALUE_BITS = 900  # a value of this length, times a capacity, stays below the float limit


class _Stage(NamedTuple):
    """One stage of the dynamic program, which considers flipping `item`.

    Its candidates are the previous stage's states, followed by the same states with `item` flipped.
    """

    item: int
    previous_state_count: int
    kept_candidates: Array  # the indices of those that become this stage's states


def find_optimal_packing(
    scaled_values: Array, integer_sizes: Array, integer_capacity: int, time_limit: float
) -> Array:
    """Return the indices of the items in an optimal 0/1 knapsack solution.

    Both arrays have shape (n_items,), and the values are positive. Raise `RuntimeError` after
    `time_limit` seconds, or if there are too many states.
    """
    deadline = time.monotonic() + time_limit
    sizes = integer_sizes.tolist()
    if sum(sizes) <= integer_capacity:
        return np.arange(len(sizes))
    values = _scale_to_coprime_integers(scaled_values)
    size_unit = math.gcd(*sizes)
    sizes = [size // size_unit for size in sizes]
    capacity = integer_capacity // size_unit

    densities = [
        (value << _DENSITY_FRACTION_BITS) // size if size > 0 else math.inf
        for value, size in zip(values, sizes, strict=True)
    ]
    order = sorted(range(len(sizes)), key=densities.__getitem__, reverse=True)
    values = [values[item] for item in order]
    sizes = [sizes[item] for item in order]
    critical_index = next(i for i, total in enumerate(accumulate(sizes)) if total > capacity)

    is_packed = np.arange(len(sizes)) < critical_index
    is_packed[_find_optimal_flips(values, sizes, critical_index, capacity, deadline)] ^= True
    return np.array(order)[is_packed]


def _scale_to_coprime_integers(numbers: Array) -> list[int]:
    """Return the smallest integers that are exactly proportional to the positive `numbers`."""
    ratios = [number.as_integer_ratio() for number in numbers.tolist()]
    common_denominator = max(denominator for _, denominator in ratios)  # all are powers of 2
    integers = [
        numerator * (common_denominator // denominator) for numerator, denominator in ratios
    ]
    divisor = math.gcd(*integers)
    return [integer // divisor for integer in integers]


def _iter_indices_outwards(start: int, length: int) -> Iterator[int]:
    """Yield all of `range(length)` in the order `start`, `start - 1`, `start + 1`, and so on."""
    for pair in zip_longest(range(start, length), range(start - 1, -1, -1)):
        yield from (index for index in pair if index is not None)


def _find_optimal_flips(
    values: list[int], sizes: list[int], critical_index: int, capacity: int, deadline: float
) -> list[int]:
    """Return the items to add or remove so that the packing `range(critical_index)` is optimal.

    Items are sorted by falling value per size, and `critical_index` is the first that overflows
    `capacity`. Raise `RuntimeError` once `time.monotonic()` passes `deadline`.
    """
    total_value = sum(values)
    value_divisor: int = 2 ** max(0, total_value.bit_length() - _MAX_VALUE_BITS)

    def compute_density(item: int) -> float:
        """Return the scaled value per size of `item`: inf before the first, 0 after the last."""
        if item == len(sizes):
            return 0.0
        if item < 0 or sizes[item] == 0:
            return math.inf
        return values[item] / (sizes[item] * value_divisor)

    initial_remaining = capacity - sum(sizes[:critical_index])
    remaining = np.array([initial_remaining])  # each state's remaining capacity
    gains: Array = np.zeros(1, np.int64 if total_value < 2**62 else object)
    stages: list[_Stage] = []
    history_bytes = 0
    best_gain = 0
    best_stage_count = 0
    best_candidate = 0
    next_to_remove = critical_index - 1
    next_to_add = critical_index
    for item in _iter_indices_outwards(critical_index, len(sizes)):
        next_to_remove = min(next_to_remove, item - 1)
        next_to_add = max(next_to_add, item + 1)
        sign = 1 if item >= critical_index else -1
        size_change = sign * sizes[item]
        value_change = sign * values[item]
        # Skip the flip if it cannot beat `best_gain`, even when the capacity that then remains is
        # filled at the critical item's density. Both sides are multiplied by that item's size.
        gain_needed = (best_gain + 1 - value_change) * sizes[critical_index]
        if (initial_remaining - size_change) * values[critical_index] < gain_needed:
            continue

        previous_state_count = len(remaining)
        remaining = np.append(remaining, remaining - size_change)
        gains = np.append(gains, gains + value_change)
        kept = _find_undominated_states(remaining, gains)
        kept = kept[remaining[kept] >= -capacity]
        feasible_count = np.count_nonzero(remaining[kept] >= 0)
        if feasible_count > 0 and gains[kept[feasible_count - 1]] > best_gain:
            best_candidate = kept[feasible_count - 1]
            best_gain = int(gains[best_candidate])
            best_stage_count = len(stages) + 1

        shortfalls = ((best_gain + 1 - gains[kept]) // value_divisor).astype(float)
        gain_bounds = _compute_gain_bounds(
            remaining[kept], compute_density(next_to_add), compute_density(next_to_remove)
        )
        kept = kept[gain_bounds >= shortfalls]
        stages.append(_Stage(item, previous_state_count, kept.astype(np.int32)))
        history_bytes += stages[-1].kept_candidates.nbytes
        remaining = remaining[kept]
        gains = gains[kept]
        if len(kept) == 0:
            break
        if time.monotonic() > deadline:
            raise RuntimeError("no optimum was proved within the time_limit")
        if len(kept) > _MAX_STATES or history_bytes > _MAX_HISTORY_BYTES:
            raise RuntimeError("no optimum was proved: too many packings are nearly optimal")
    return _backtrack_flips(stages[:best_stage_count], best_candidate)


def _find_undominated_states(remaining_capacities: Array, gains: Array) -> Array:
    """Return the indices of the packings on the Pareto front of remaining capacity and value gain.

    Both arrays have an entry per packing. The result is sorted by falling capacity and rising gain.
    """
    order = np.argsort(-remaining_capacities, kind="stable")
    sorted_gains = gains[order]
    is_new_maximum = np.append(True, sorted_gains[1:] > np.maximum.accumulate(sorted_gains)[:-1])
    order = order[is_new_maximum]
    sorted_capacities = remaining_capacities[order]
    is_last_of_capacity = np.append(sorted_capacities[1:] != sorted_capacities[:-1], True)
    undominated: Array = order[is_last_of_capacity]
    return undominated


def _compute_gain_bounds(
    remaining_capacities: Array, add_density: float, remove_density: float
) -> Array:
    """Return an upper bound on the value that each knapsack state can still gain, rounded up.

    Free capacity is filled at `add_density`. A negative capacity is cleared at `remove_density`,
    which gives a negative bound.
    """
    densities = np.where(remaining_capacities >= 0, add_density, remove_density)
    with np.errstate(over="ignore"):
        bounds: Array = remaining_capacities * densities
        bounds *= 1 + _ROUNDING_MARGIN * np.sign(bounds)
    return bounds


def _backtrack_flips(stages: list[_Stage], candidate: int) -> list[int]:
    """Return the items that the dynamic program added or removed to reach the packing `candidate`.

    Each of `stages` decides one item. `candidate` indexes the last stage's packings: those of the
    stage before, followed by the same ones with the item added or removed.
    """
    flipped_items = []
    for stage_index in reversed(range(len(stages))):
        stage = stages[stage_index]
        is_flipped, previous_state = divmod(candidate, stage.previous_state_count)
        if is_flipped:
            flipped_items.append(stage.item)
        if stage_index > 0:
            candidate = stages[stage_index - 1].kept_candidates[previous_state]
    return flipped_items
