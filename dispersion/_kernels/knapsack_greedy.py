"""One run of greedy knapsack, in arithmetic that does not depend on the order of packing.

An item's *score* is `value / size**rho`. An item is named by its index in `KnapsackItems`, so the
lower of two indices has the smaller or equal size.
"""

import math
from typing import NamedTuple

import numpy as np

from dispersion._kernels.crossings import (
    COARSE_TOLERANCE,
    EXTENDED_LOG,
    compute_crossing,
    compute_extended_logs,
    subtract_logs,
)
from dispersion._kernels.exact import (
    MAX_PARTIALS,
    add_to_partials,
    round_partials,
    scale_decimals_to_integers,
)
from dispersion._kernels.jit import create_record_dtype, inline_kernel, kernel
from dispersion._typing import Array

_ITEM_LOGS = create_record_dtype(log_value=EXTENDED_LOG, log_size=EXTENDED_LOG)
_CAPACITY_BITS = 62  # so that the sum of two integer sizes fits in an int64
_MIN_SORT_KEY = -1e308  # finite, because -inf is reserved for items of size zero
_ROUND_UP_FACTOR = 1.0 + 2.0**-50  # outweighs the roundings in the value of a fraction of an item


class KnapsackItems(NamedTuple):
    """The items that have positive value and fit alone, by rising size and then falling value.

    Each array has shape (n_items,).
    """

    original_indices: Array  # into the user's arrays
    logs: Array  # `_ITEM_LOGS` records
    scaled_values: Array  # the values times `denominator`
    integer_sizes: Array
    integer_capacity: int  # in the units of `integer_sizes`
    zero_size_count: int  # the items of size zero come first
    denominator: float


def prepare_items(values: Array, sizes: Array, capacity: float) -> KnapsackItems:
    """Filter and sort a knapsack's items, and convert their sizes to integers.

    Short decimals are converted exactly, so sizes 0.1 and 0.2 fit a capacity of 0.3.
    """
    order = np.lexsort((-values, sizes))
    return KnapsackItems(*_compute_item_fields(values, sizes, capacity, order))


@kernel
def _compute_item_fields(
    values: Array, sizes: Array, capacity: float, order: Array
) -> tuple[Array, Array, Array, Array, int, int, float]:
    """Return the fields of `KnapsackItems`, for the items that have positive value and fit alone.

    `order` sorts the items by rising size and then falling value. It is overwritten.
    """
    item_count = 0
    scaled_values = np.empty(len(order))
    scaled_sizes = np.empty(len(order) + 1)  # followed by the capacity, which is scaled with them
    for item in order:
        if values[item] > 0.0 and sizes[item] <= capacity:
            order[item_count] = item
            scaled_values[item_count] = values[item]
            scaled_sizes[item_count] = sizes[item]
            item_count += 1
    scaled_sizes[item_count] = capacity
    denominator = scale_decimals_to_integers(scaled_values[:item_count])
    scale_decimals_to_integers(scaled_sizes[: item_count + 1])
    scaled_capacity = scaled_sizes[item_count]

    shift = _CAPACITY_BITS - math.frexp(scaled_capacity)[1]
    log_arguments = np.empty(2 * item_count)  # values and sizes, interleaved as in `_ITEM_LOGS`
    integer_sizes = np.zeros(item_count, np.int64)
    zero_size_count = 0
    for i in range(item_count):
        size = scaled_sizes[i]
        log_arguments[2 * i] = scaled_values[i]
        if size > 0.0:
            log_arguments[2 * i + 1] = size
            integer_sizes[i] = max(1, math.ceil(math.ldexp(size, shift)))
        else:
            log_arguments[2 * i + 1] = 1.0
            zero_size_count += 1
    return (
        order[:item_count],
        compute_extended_logs(log_arguments).view(_ITEM_LOGS),
        scaled_values[:item_count],
        integer_sizes,
        int(math.ldexp(scaled_capacity, shift)),
        zero_size_count,
        denominator,
    )


def rank_items(items: KnapsackItems, rho: float) -> Array:
    """Return the items' indices by falling `value / size**rho`.

    numpy sorts approximate scores, and near ties are then sorted exactly.
    """
    sort_keys = _compute_sort_keys(items.logs, items.zero_size_count, rho)
    order = sort_keys.argsort()
    _sort_near_ties(items.logs, sort_keys, order, items.zero_size_count, rho)
    return order


@kernel
def _compute_sort_keys(logs: Array, zero_size_count: int, rho: float) -> Array:
    """Return each item's approximate `-log(value / size**rho)`, or -inf if its size is zero.

    `logs` holds each item's log value and log size. The first `zero_size_count` have size zero.
    """
    sort_keys = np.full(len(logs), -math.inf)
    for item in range(zero_size_count, len(logs)):
        key = rho * logs[item].log_size.coarse - logs[item].log_value.coarse
        sort_keys[item] = max(key, _MIN_SORT_KEY)
    return sort_keys


@kernel
def _sort_near_ties(
    logs: Array, sort_keys: Array, order: Array, zero_size_count: int, rho: float
) -> None:
    """Correct `order`, the argsort of the approximate `sort_keys`, to the exact ranking at `rho`.

    Each run of items whose keys are within rounding error is sorted again, in place. The ranking is
    by falling `value / size**rho`, from `logs`, after the `zero_size_count` items of size zero.
    """
    tolerance = COARSE_TOLERANCE * (1.0 + abs(rho))
    buffer = np.empty_like(order)
    for index in range(zero_size_count):
        order[index] = index
    start = zero_size_count
    for stop in range(zero_size_count + 1, len(order) + 1):
        if stop == len(order) or sort_keys[order[stop]] - sort_keys[order[stop - 1]] > tolerance:
            _merge_sort_items(logs, order, buffer, start, stop, rho)
            start = stop


@inline_kernel
def find_swap_point(logs: Array, smaller_item: int, larger_item: int) -> float:
    """Return the first rho at which `smaller_item` ranks before `larger_item`.

    Items rank by falling `value / size**rho`. An item is an index into `logs`, the log values and
    log sizes sorted by size, and `smaller_item < larger_item`. For equal sizes the result is -inf.
    """
    smaller = logs[smaller_item]
    larger = logs[larger_item]
    if subtract_logs(larger.log_size, smaller.log_size) == 0.0:
        return -math.inf
    return compute_crossing(smaller.log_value, smaller.log_size, larger.log_value, larger.log_size)


@inline_kernel
def ranks_before(logs: Array, item: int, other_item: int, rho: float) -> bool:
    """Return whether the greedy algorithm considers `item` before `other_item` at `rho`.

    It takes items by falling `value / size**rho`. An item is an index into `logs`, the log values
    and log sizes sorted by size.
    """
    smaller_is_first = rho >= find_swap_point(logs, min(item, other_item), max(item, other_item))
    return smaller_is_first == (item < other_item)


@inline_kernel
def _merge_sort_items(
    logs: Array, order: Array, buffer: Array, start: int, stop: int, rho: float
) -> None:
    """Sort the items in `order[start:stop]` in place, by falling `value / size**rho` from `logs`.

    This is a bottom-up merge sort, since near ties have a comparison but no sort key. `buffer` is
    scratch space with the shape of `order`.
    """
    width = 1
    while width < stop - start:
        for left_start in range(start, stop - width, 2 * width):
            middle = left_start + width
            right_stop = min(left_start + 2 * width, stop)
            for index in range(left_start, middle):
                buffer[index] = order[index]
            left = left_start
            right = middle
            while left < middle:
                left_item = buffer[left]
                right_item = order[min(right, right_stop - 1)]
                take_left = right == right_stop or ranks_before(logs, left_item, right_item, rho)
                # Branch-free, because the side is unpredictable.
                order[left + right - middle] = left_item if take_left else right_item
                left += take_left
                right += not take_left
        width *= 2


@kernel
def pack_in_order(order: Array, integer_sizes: Array, integer_capacity: int) -> Array:
    """Pack each item of `order` that still fits, and return the packed items in that order."""
    packed_items = np.empty(len(order), np.int64)
    packed_count = 0
    remaining_capacity = integer_capacity
    for item in order:
        if integer_sizes[item] <= remaining_capacity:
            remaining_capacity -= integer_sizes[item]
            packed_items[packed_count] = item
            packed_count += 1
    return packed_items[:packed_count]


@kernel
def sum_packed_values(packed_items: Array, scaled_values: Array) -> float:
    """Return the correctly rounded sum of `scaled_values[packed_items]`."""
    partials = np.empty(MAX_PARTIALS)
    partial_count = 0
    for item in packed_items:
        partial_count = add_to_partials(partials, partial_count, scaled_values[item])
    return round_partials(partials, partial_count)


@kernel
def compute_fractional_bound(
    order: Array, scaled_values: Array, integer_sizes: Array, integer_capacity: int
) -> float:
    """Return the value of packing in `order`, up to a fraction of the first item that overflows.

    The fraction is rounded up. If `order` is by falling value per size, this is Dantzig's bound.
    """
    partials = np.empty(MAX_PARTIALS)
    partial_count = 0
    remaining_capacity = integer_capacity
    for item in order:
        if integer_sizes[item] > remaining_capacity:
            fraction = remaining_capacity / integer_sizes[item]
            fraction_value = scaled_values[item] * fraction * _ROUND_UP_FACTOR
            partial_count = add_to_partials(partials, partial_count, fraction_value)
            break
        remaining_capacity -= integer_sizes[item]
        partial_count = add_to_partials(partials, partial_count, scaled_values[item])
    return round_partials(partials, partial_count)
