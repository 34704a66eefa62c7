"""Heuristics with several parameters, compiled so that a tuner can be tested on them many times.

Each `draw_*` function draws one instance, and returns its cost as a function of the parameters,
which are passed by keyword. The numbers in those functions define the instance distributions.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

VEHICLE_CAPACITY = 100
# The means of the distributions in `draw_scheduling_instance`, rounded.
MEAN_JOB_DURATION = 50
MEAN_SETUP_TIME = 15
RESOURCE_COUNT = 5
LEAD_TIME_DAYS = 3
ORDER_COST = 100
BACKORDER_COST = 9  # per unit and day, where holding a unit costs 1
FALSE_ALARM_COST = 30  # in steps of delay
MAX_CUSUM_WINDOW = 100
MAX_ITERATIONS = 300
TIMEOUT_PENALTY = 10  # times the limit, as in the PAR10 score of algorithm configuration
CONVERGED_SQUARED_NORM = 1e-8
DIVERGED_SQUARED_NORM = 1e12
CONTROL_STEP_COUNT = 200
MAX_SAFE_DEVIATION = 1.05  # of a plant's output from its setpoint; it starts at 1

# The states of Gotoh's algorithm are an aligned pair, a gap in the second sequence and a gap in
# the first. Each consumes this many symbols of the first sequence and of the second.
ALIGNED_STATE = 0
STATE_STEPS = ((1, 1), (1, 0), (0, 1))
UNREACHABLE_SCORE = -1e9


class Task(NamedTuple):
    """A distribution of cost functions, and the space in which to tune their parameters."""

    draw_instance: Callable | None  # takes a generator, and returns a cost function
    box: dict[str, tuple[float, float]]  # the bounds of each parameter
    log: tuple[str, ...] = ()  # the parameters to search on a log scale
    integer: tuple[str, ...] = ()  # the parameters that take integer values
    failure_cost: float = math.inf  # the cost of an exception on a test instance


@njit(cache=True)
def compute_route_length(distances, demands, customer_pairs, shape, asymmetry, load):
    """Return the total length of Clarke–Wright routes, with the savings of Altınel and Öncan.

    `distances` has shape (n, n), with the depot at index 0, and `customer_pairs` has shape
    (pairs, 2). `shape`, `asymmetry` and `load` weigh the three terms of a pair's saving.
    """
    negated_savings = np.empty(len(customer_pairs))
    for pair_index, (i, j) in enumerate(customer_pairs):
        saving = distances[0, i] + distances[0, j] - shape * distances[i, j]
        saving += asymmetry * abs(distances[0, i] - distances[0, j])
        saving += load * (demands[i] + demands[j]) / VEHICLE_CAPACITY
        negated_savings[pair_index] = -saving
    total_length = 2 * distances[0].sum()
    # `other_ends` and `route_loads` are up to date only for a customer at an end of its route.
    other_ends = np.arange(len(distances))
    route_loads = demands.copy()
    degrees = np.zeros(len(distances), np.int64)
    for pair_index in np.argsort(negated_savings):
        i, j = customer_pairs[pair_index]
        if max(degrees[i], degrees[j]) >= 2 or other_ends[i] == j:
            continue
        merged_load = route_loads[i] + route_loads[j]
        if merged_load <= VEHICLE_CAPACITY:
            start = other_ends[i]
            end = other_ends[j]
            route_loads[start] = route_loads[end] = merged_load
            other_ends[start] = end
            other_ends[end] = start
            degrees[i] += 1
            degrees[j] += 1
            total_length -= distances[0, i] + distances[0, j] - distances[i, j]
    return total_length


def draw_routing_instance(rng, customer_count=24):
    """Draw customers around a depot, and return route length as a function of the parameters."""
    locations = np.vstack([[0.5, 0.5], rng.random((customer_count, 2))])
    distances = np.linalg.norm(locations[:, None] - locations, axis=2)
    demands = rng.integers(1, 35, customer_count + 1)
    customer_pairs = np.transpose(np.triu_indices(customer_count, 1)) + 1
    return partial(compute_route_length, distances, demands, customer_pairs)


@njit(cache=True)
def compute_atcs_tardiness(jobs, setup_times, slack_scale, setup_scale, weight_power, length_power):
    """Return the weighted tardiness of the ATCS dispatching rule, on one machine with setup times.

    `jobs` has shape (3, n): durations, due dates and weights. `setup_times[i, j]` elapses between
    jobs i and j. The other arguments scale the terms of a job's log priority.
    """
    durations, due_dates, weights = jobs
    base_priorities = weight_power * np.log(weights) - length_power * np.log(durations)
    is_waiting = np.ones(len(durations), np.bool_)
    previous_job = 0
    time = 0.0
    tardiness = 0.0
    for _ in durations:
        best_job = 0
        best_priority = -np.inf
        for job in range(len(durations)):
            slack = max(due_dates[job] - durations[job] - time, 0)
            slack_term = slack / (MEAN_JOB_DURATION * slack_scale)
            setup_term = setup_times[previous_job, job] / (MEAN_SETUP_TIME * setup_scale)
            priority = base_priorities[job] - slack_term - setup_term
            if is_waiting[job] and priority > best_priority:
                best_job = job
                best_priority = priority
        time += setup_times[previous_job, best_job]
        time += durations[best_job]
        tardiness += weights[best_job] * max(time - due_dates[best_job], 0)
        is_waiting[best_job] = False
        previous_job = best_job
    return tardiness


def draw_scheduling_instance(rng, job_count=40):
    """Draw jobs and setup times, and return ATCS's tardiness as a function of the parameters."""
    durations = rng.uniform(1, 100, job_count)
    due_dates = rng.uniform(0.3, 1.0, job_count) * durations.sum()
    weights = rng.uniform(1, 10, job_count)
    setup_times = rng.uniform(0, 30, (job_count, job_count))
    return partial(compute_atcs_tardiness, np.array([durations, due_dates, weights]), setup_times)


@njit(cache=True)
def run_dbscan(sorted_distances, sorted_indices, radius, min_neighbours):
    """Return the cluster of each point under DBSCAN, numbered from 1, with 0 for noise.

    Both arrays have shape (n, n). Row i lists all points by their distance from point i.
    """
    point_count = len(sorted_distances)
    cluster_ids = np.zeros(point_count, np.int64)
    cluster_count = 0
    stack = np.empty(point_count, np.int64)
    for start in range(point_count):
        if cluster_ids[start] != 0 or sorted_distances[start, min_neighbours - 1] > radius:
            continue
        cluster_count += 1
        cluster_ids[start] = cluster_count
        stack[0] = start
        stack_size = 1
        while stack_size > 0:
            stack_size -= 1
            point = stack[stack_size]
            if sorted_distances[point, min_neighbours - 1] > radius:  # not a core point
                continue
            for rank in range(point_count):
                if sorted_distances[point, rank] > radius:
                    break
                neighbour = sorted_indices[point, rank]
                if cluster_ids[neighbour] == 0:
                    cluster_ids[neighbour] = cluster_count
                    stack[stack_size] = neighbour
                    stack_size += 1
    return cluster_ids


@njit(cache=True)
def compute_dbscan_error(sorted_distances, sorted_indices, labels, radius, neighbours):
    """Return 1 minus the adjusted Rand index of DBSCAN's clusters against the 0/1 `labels`.

    Row i of each (n, n) array lists all points by distance from point i. A core point has
    `neighbours` points within `radius`. All noise counts as one cluster.
    """
    point_count = len(labels)
    cluster_ids = run_dbscan(sorted_distances, sorted_indices, radius, neighbours)
    contingency = np.zeros((cluster_ids.max() + 1, 2))
    for point in range(point_count):
        contingency[cluster_ids[point], labels[point]] += 1
    # These count ordered pairs of distinct points.
    same_both = (contingency**2).sum() - point_count
    same_cluster = (contingency.sum(axis=1) ** 2).sum() - point_count
    same_label = (contingency.sum(axis=0) ** 2).sum() - point_count
    expected = same_cluster * same_label / (point_count * point_count - point_count)
    return 1 - (same_both - expected) / ((same_cluster + same_label) / 2 - expected)


def draw_two_moons_instance(rng, point_count=150):
    """Draw two noisy half circles, and return DBSCAN's error as a function of the parameters."""
    labels = np.arange(point_count) % 2
    angles = rng.uniform(0, np.pi, point_count)
    points = np.c_[np.cos(angles) + labels, (1 - 2 * labels) * np.sin(angles) + labels / 2]
    points += rng.normal(0, 0.1, points.shape)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return partial(compute_dbscan_error, np.sort(distances), distances.argsort(), labels)


@njit(cache=True)
def compute_unpacked_value(
    values, sizes, capacities, price_1, price_2, price_3, price_4, size_power
):
    """Return the total value of the items that a greedy five-resource knapsack rule leaves out.

    `sizes` has shape (items, 5). Items are ranked by value / (sizes · prices) ** `size_power`,
    where the fifth resource has the price 1.
    """
    prices = np.array([price_1, price_2, price_3, price_4, 1.0])
    remaining_capacities = capacities.copy()
    unpacked_value = values.sum()
    for item in np.argsort(-values / (sizes * prices).sum(axis=1) ** size_power):
        fits = True
        for resource in range(RESOURCE_COUNT):
            fits &= sizes[item, resource] <= remaining_capacities[resource]
        if fits:
            remaining_capacities -= sizes[item]
            unpacked_value -= values[item]
    return unpacked_value


def draw_knapsack_instance(rng, item_count=60):
    """Draw a five-resource knapsack, and return the value left out as a function of parameters."""
    sizes = rng.uniform(0, 1, (item_count, RESOURCE_COUNT))
    values = sizes.mean(axis=1) + rng.uniform(0, 0.5, item_count)
    capacities = sizes.sum(axis=0) * [0.2, 0.3, 0.6, 0.25, 0.35]
    return partial(compute_unpacked_value, values, sizes, capacities)


@njit(cache=True)
def compute_annealed_tour_length(
    distances, uniforms, exponentials, initial_temperature, final_temperature, max_span
):
    """Return the length of a tour after simulated annealing with 2-opt moves.

    The random numbers are drawn in advance: `uniforms`, of shape (steps, 2), choose each move, and
    `exponentials` decide its acceptance. A move reverses at most `max_span` + 1 cities.
    """
    city_count = len(distances)
    tour = np.arange(city_count)
    temperature = initial_temperature
    cooling_factor = (final_temperature / initial_temperature) ** (1 / len(exponentials))
    for step in range(len(exponentials)):
        # The move reverses positions i + 1 to j, and so replaces the edges ab and cd by ac and bd.
        i = int(uniforms[step, 0] * city_count)
        j = i + 2 + int(uniforms[step, 1] * max_span)
        a = tour[i]
        b = tour[(i + 1) % city_count]
        c = tour[j % city_count]
        d = tour[(j + 1) % city_count]
        length_change = distances[a, c] + distances[b, d] - distances[a, b] - distances[c, d]
        if length_change < temperature * exponentials[step]:
            for offset in range((j - i) // 2):
                left = (i + 1 + offset) % city_count
                right = (j - offset) % city_count
                tour[left], tour[right] = tour[right], tour[left]
        temperature *= cooling_factor
    return sum([distances[tour[index - 1], tour[index]] for index in range(city_count)])


def draw_tour_instance(rng, city_count=24, step_count=800):
    """Draw cities, and return the annealed tour's length as a function of the parameters."""
    locations = rng.random((city_count, 2))
    distances = np.linalg.norm(locations[:, None] - locations, axis=2)
    uniforms = rng.random((step_count, 2))
    exponentials = rng.exponential(size=step_count)
    return partial(compute_annealed_tour_length, distances, uniforms, exponentials)


@njit(cache=True)
def compute_inventory_cost(demands, smoothing, reorder, order_up_to):
    """Return the mean daily cost of an (s, S) inventory policy on the daily `demands`.

    s is `reorder` and S − s is `order_up_to`, both in days of forecast demand. The forecast is an
    exponential moving average with the factor `smoothing`.
    """
    stock = 60.0
    forecast = 10.0
    arrivals = np.zeros(len(demands) + LEAD_TIME_DAYS)
    total_cost = 0.0
    for day, demand in enumerate(demands):
        stock += arrivals[day] - demand
        forecast += smoothing * (demand - forecast)
        inventory_position = stock
        for days_ahead in range(1, LEAD_TIME_DAYS):
            inventory_position += arrivals[day + days_ahead]
        if inventory_position < reorder * forecast:
            arrivals[day + LEAD_TIME_DAYS] = (reorder + order_up_to) * forecast - inventory_position
            total_cost += ORDER_COST
        total_cost += stock if stock > 0 else -BACKORDER_COST * stock
    return total_cost / len(demands)


def draw_inventory_instance(rng, day_count=120):
    """Draw drifting demand, and return the inventory cost as a function of the parameters."""
    mean_demands = 10 * np.exp(np.cumsum(rng.normal(0, 0.06, day_count)))
    demands = rng.poisson(mean_demands * rng.gamma(4, 0.25, day_count))
    return partial(compute_inventory_cost, demands.astype(float))


@njit(cache=True)
def compute_alignment_error(first, second, true_partners, mismatch, gap_open, gap_extend):
    """Return the fraction of true pairs that Gotoh's affine-gap alignment of two sequences misses.

    `true_partners[i]` is the index in `second` that corresponds to index i of `first`, or -1.
    The last three arguments are penalties, and a match scores 1.
    """
    shape = (len(first) + 1, len(second) + 1, len(STATE_STEPS))
    scores = np.full(shape, UNREACHABLE_SCORE)
    previous_states = np.zeros(shape, np.int8)
    scores[0, 0, ALIGNED_STATE] = 0
    for i in range(len(first) + 1):
        for j in range(len(second) + 1):
            for state in range(len(STATE_STEPS)):
                previous_i = i - STATE_STEPS[state][0]
                previous_j = j - STATE_STEPS[state][1]
                if previous_i < 0 or previous_j < 0:
                    continue
                for previous_state in range(len(STATE_STEPS)):
                    if state == ALIGNED_STATE:
                        step_score = 1 if first[previous_i] == second[previous_j] else -mismatch
                    elif state == previous_state:
                        step_score = -gap_extend
                    else:
                        step_score = -gap_extend - gap_open
                    score = scores[previous_i, previous_j, previous_state] + step_score
                    if score > scores[i, j, state]:
                        scores[i, j, state] = score
                        previous_states[i, j, state] = previous_state
    i = len(first)
    j = len(second)
    state = scores[i, j].argmax()
    correct_count = 0
    while i > 0 or j > 0:
        if state == ALIGNED_STATE and true_partners[i - 1] == j - 1:
            correct_count += 1
        first_step, second_step = STATE_STEPS[state]
        state = previous_states[i, j, state]
        i -= first_step
        j -= second_step
    return 1 - correct_count / (true_partners >= 0).sum()


def draw_alignment_instance(rng, length=44):
    """Draw two related sequences, and return alignment error as a function of the penalties."""
    ancestor = rng.integers(4, size=length)
    is_kept = np.ones((2, length), bool)
    for sequence_index in (0, 1, 0, 1):  # two deletions from each
        start = rng.integers(length)
        is_kept[sequence_index, start : start + rng.geometric(0.35)] = False
    is_substituted = rng.random(length) < 0.35
    mutated = np.where(is_substituted, rng.integers(4, size=length), ancestor)
    indices_in_second = np.where(is_kept[1], is_kept[1].cumsum() - 1, -1)
    true_partners = indices_in_second[is_kept[0]]
    return partial(
        compute_alignment_error, ancestor[is_kept[0]], mutated[is_kept[1]], true_partners
    )


@njit(cache=True)
def compute_cusum_cost(signal, change_time, drift, threshold, cap, window):
    """Return CUSUM's delay in detecting `change_time`, plus `FALSE_ALARM_COST` per false alarm.

    Each step adds the deviation of `signal` from the mean of its last `window` values, at most
    `cap`, minus `drift`. An alarm is raised when the sum exceeds `threshold`.
    """
    statistic = 0.0
    false_alarm_cost = 0
    for time in range(MAX_CUSUM_WINDOW, len(signal)):
        deviation = signal[time] - signal[time - window : time].mean()
        statistic = max(statistic + min(deviation, cap) - drift, 0)
        if statistic > threshold:
            if time >= change_time:
                return false_alarm_cost + time - change_time
            statistic = 0.0
            false_alarm_cost += FALSE_ALARM_COST
    return false_alarm_cost + len(signal) - change_time


def draw_change_detection_instance(rng, length=400):
    """Draw a noisy signal with one jump, and return CUSUM's cost as a function of parameters."""
    change_time = int(rng.integers(200, 320))
    signal = rng.standard_t(3, length) + rng.normal(0, 0.04, length).cumsum()
    signal[change_time:] += rng.uniform(1, 2.5)
    return partial(compute_cusum_cost, signal, change_time)


@njit(cache=True)
def compute_wasted_capacity(item_sizes, waste_start, waste_stop, penalty, new_bin_cost):
    """Return the unused capacity of the unit bins that an online best-fit rule fills.

    An item goes to the bin of least cost, which is the gap that it leaves, plus `penalty` if that
    lies between `waste_start` and `waste_stop`. Opening a bin has the cost `new_bin_cost`.
    """
    remaining_capacities = np.ones(len(item_sizes))
    bin_count = 0
    for size in item_sizes:
        best_bin = bin_count
        best_cost = new_bin_cost
        for bin_index in range(bin_count):
            gap = remaining_capacities[bin_index] - size
            cost = gap + penalty if waste_start < gap < waste_stop else gap
            if gap >= 0 and cost < best_cost:
                best_bin = bin_index
                best_cost = cost
        remaining_capacities[best_bin] -= size
        bin_count = max(bin_count, best_bin + 1)
    return bin_count - item_sizes.sum()


def draw_bin_packing_instance(rng, item_count=120):
    """Draw item sizes, and return the wasted bin capacity as a function of the parameters."""
    return partial(compute_wasted_capacity, rng.uniform(0.2, 0.6, item_count))


@njit(cache=True)
def count_cache_misses(requests, file_sizes, half_life, size_power, first_credit):
    """Return the misses of a cache that holds a fifth of all data, on the file indices `requests`.

    It evicts the file with the least request count / size ** `size_power`. Counts halve every
    `half_life` requests, and a file's first request counts `first_credit` instead of 1.
    """
    counts = np.zeros(len(file_sizes))
    is_cached = np.zeros(len(file_sizes), np.bool_)
    size_factors = file_sizes**-size_power
    free_capacity = 0.2 * file_sizes.sum()
    request_weight = 1.0  # it grows, which is equivalent to decaying every count
    miss_count = 0
    for file in requests:
        request_weight *= 2 ** (1 / half_life)
        counts[file] += request_weight * (first_credit if counts[file] == 0 else 1)
        if not is_cached[file]:
            miss_count += 1
            free_capacity -= file_sizes[file]
            is_cached[file] = True
        while free_capacity < 0:
            evicted = np.argmin(np.where(is_cached, counts * size_factors, np.inf))
            free_capacity += file_sizes[evicted]
            is_cached[evicted] = False
    return miss_count


def draw_caching_instance(rng, file_count=60, request_count=400):
    """Draw requests with drifting popularity, and return misses as a function of the parameters."""
    popularity_ranks = np.minimum(rng.geometric(0.12, request_count), file_count)
    popular_files = (np.arange(request_count) // 25 - popularity_ranks) % file_count
    is_uniform = rng.random(request_count) < 0.25
    requests = np.where(is_uniform, rng.integers(file_count, size=request_count), popular_files)
    return partial(count_cache_misses, requests, rng.lognormal(0, 0.8, file_count))


@njit(cache=True)
def count_momentum_iterations(curvatures, start, step, momentum, warmup):
    """Return the iterations that heavy-ball descent from `start` needs on a diagonal quadratic.

    The step size rises linearly to `step` over `warmup` iterations. Divergence or a timeout
    returns `TIMEOUT_PENALTY * MAX_ITERATIONS`.
    """
    position = start.copy()
    velocity = np.zeros(len(start))
    for iteration in range(1, MAX_ITERATIONS + 1):
        squared_norm = 0.0
        for i in range(len(start)):
            gradient = curvatures[i] * position[i]
            velocity[i] = momentum * velocity[i] - step * min(iteration / warmup, 1) * gradient
            position[i] += velocity[i]
            squared_norm += position[i] ** 2
        if squared_norm < CONVERGED_SQUARED_NORM:
            return iteration
        if squared_norm > DIVERGED_SQUARED_NORM:
            break
    return TIMEOUT_PENALTY * MAX_ITERATIONS


def draw_quadratic_instance(rng, dimension=12):
    """Draw a quadratic, and return descent's iteration count as a function of the parameters."""
    curvatures = np.geomspace(rng.uniform(0.005, 0.02), rng.lognormal(0, 0.3), dimension)
    return partial(count_momentum_iterations, curvatures, rng.standard_normal(dimension))


@njit(cache=True)
def compute_control_error(gain, time_constant, delay, proportional, integral, derivative):
    """Return a PID controller's total absolute error after a unit step in its setpoint.

    The first three arguments describe a first-order plant, and the others are the controller's
    gains. Raises `OverflowError` if the loop is unstable.
    """
    outputs = np.zeros(CONTROL_STEP_COUNT + delay)
    error_sum = 0.0
    previous_error = 1.0
    total_error = 0.0
    for time in range(delay, len(outputs) - 1):
        error = 1 - outputs[time - delay]
        error_sum += error
        control = proportional * error + integral * error_sum
        control += derivative * (error - previous_error)
        previous_error = error
        outputs[time + 1] = outputs[time] + (gain * control - outputs[time]) / time_constant
        if abs(outputs[time + 1] - 1) > MAX_SAFE_DEVIATION:
            raise OverflowError("the output left its safe range")
        total_error += abs(1 - outputs[time])
    return total_error


def draw_control_instance(rng):
    """Draw a first-order plant, and return the control error as a function of the PID gains."""
    gain = rng.lognormal(0, 0.25)
    time_constant = rng.uniform(10, 30)
    delay = int(rng.integers(2, 8))
    return partial(compute_control_error, gain, time_constant, delay)


_PRICE_NAMES = ("price_1", "price_2", "price_3", "price_4")

# The search was designed on the first eight tasks. No part of it was fitted to the last four.
TASKS = {
    "savings": Task(
        draw_routing_instance, {"shape": (0, 3), "asymmetry": (-1, 2), "load": (-1, 2)}
    ),
    "a dispatching rule": Task(
        draw_scheduling_instance,
        {
            "slack_scale": (0.1, 50),
            "setup_scale": (0.02, 20),
            "weight_power": (0, 3),
            "length_power": (0, 3),
        },
        log=("slack_scale", "setup_scale"),
    ),
    "DBSCAN": Task(
        draw_two_moons_instance,
        {"radius": (0.02, 1), "neighbours": (2, 30)},
        log=("radius",),
        integer=("neighbours",),
    ),
    "a knapsack with five resources": Task(
        draw_knapsack_instance,
        dict.fromkeys(_PRICE_NAMES, (0.03, 30)) | {"size_power": (0, 3)},
        log=_PRICE_NAMES,
    ),
    "simulated annealing": Task(
        draw_tour_instance,
        {"initial_temperature": (0.003, 3), "final_temperature": (1e-4, 1), "max_span": (1, 20)},
        log=("initial_temperature", "final_temperature"),
        integer=("max_span",),
    ),
    "restocking": Task(
        draw_inventory_instance,
        {"smoothing": (0.005, 1), "reorder": (0, 15), "order_up_to": (0, 20)},
        log=("smoothing",),
    ),
    "sequence alignment": Task(
        draw_alignment_instance, {"mismatch": (0, 4), "gap_open": (0, 10), "gap_extend": (0, 4)}
    ),
    "a CUSUM alarm": Task(
        draw_change_detection_instance,
        {
            "drift": (0, 3),
            "threshold": (0.3, 50),
            "cap": (0.3, 20),
            "window": (2, MAX_CUSUM_WINDOW),
        },
        log=("threshold", "cap", "window"),
        integer=("window",),
    ),
    "online bin packing": Task(
        draw_bin_packing_instance,
        {
            "waste_start": (0, 0.3),
            "waste_stop": (0, 0.6),
            "penalty": (0, 2),
            "new_bin_cost": (0, 2),
        },
    ),
    "cache eviction": Task(
        draw_caching_instance,
        {"half_life": (1, 2000), "size_power": (-1, 4), "first_credit": (0.01, 10)},
        log=("half_life", "first_credit"),
    ),
    "momentum descent, with timeouts": Task(
        draw_quadratic_instance,
        {"step": (0.01, 10), "momentum": (0, 0.99), "warmup": (1, 50)},
        log=("step", "warmup"),
        integer=("warmup",),
    ),
    "a PID controller, with failures": Task(
        draw_control_instance,
        {"proportional": (0.1, 20), "integral": (0.003, 3), "derivative": (0, 10)},
        log=("proportional", "integral"),
        failure_cost=CONTROL_STEP_COUNT,  # the error of a controller that does nothing
    ),
}
