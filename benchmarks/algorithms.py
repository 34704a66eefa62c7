"""Typical implementations of algorithms with a parameter, not adapted for tracing.

Each has a generator, which draws one instance and returns a function of the parameter alone.
"""

import heapq
import itertools
from functools import cache, partial

import numpy as np

PATH_COST_WEIGHT = 10  # how many expanded nodes one unit of path cost is worth; arbitrary
VEHICLE_CAPACITY = 100
CLUSTER_COUNT = 5

# The moves in an alignment table.
DIAGONAL, UP, LEFT = range(3)


def compute_a_star_cost(cell_costs, heuristic_weight):
    """Return the nodes that weighted A* expands, plus `PATH_COST_WEIGHT` times its path's cost.

    The path joins opposite corners of a square grid. Entering (x, y) costs `cell_costs[x][y]`.
    """
    last = len(cell_costs) - 1
    frontier = [(0.0, 0, 0)]
    path_costs = {(0, 0): 0}
    expanded = set()
    while frontier:
        _, x, y = heapq.heappop(frontier)
        if (x, y) == (last, last):
            return len(expanded) + PATH_COST_WEIGHT * path_costs[x, y]
        if (x, y) in expanded:
            continue
        expanded.add((x, y))
        for next_x, next_y in ((x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1)):
            if 0 <= next_x <= last and 0 <= next_y <= last and (next_x, next_y) not in expanded:
                new_cost = path_costs[x, y] + cell_costs[next_x][next_y]
                if new_cost < path_costs.get((next_x, next_y), 10**9):
                    path_costs[next_x, next_y] = new_cost
                    priority = new_cost + heuristic_weight * (2 * last - next_x - next_y)
                    heapq.heappush(frontier, (priority, next_x, next_y))


def draw_grid_search_instance(rng, size=50):
    """Draw a `size` × `size` grid, and return A*'s cost on it as a function of its weight."""
    cell_costs = rng.integers(1, 10, (size, size)).tolist()
    return partial(compute_a_star_cost, cell_costs)


def compute_linkage_purity(distances, labels, rho):
    """Cluster points agglomeratively, and return the fraction with their cluster's majority label.

    `distances` has shape (n, n). `rho` interpolates from single linkage (0) to complete (1), and
    merging stops at one cluster for each distinct value of `labels`.
    """
    min_distances = distances.copy()
    np.fill_diagonal(min_distances, np.inf)
    max_distances = min_distances.copy()
    cluster_ids = np.arange(len(distances))
    merge_count = len(distances) - labels.max() - 1
    for _ in range(merge_count):
        scores = (1 - rho) * min_distances + rho * max_distances
        kept, absorbed = np.unravel_index(np.argmin(scores), distances.shape)
        for matrix, combine in ((min_distances, np.minimum), (max_distances, np.maximum)):
            matrix[kept] = matrix[:, kept] = combine(matrix[kept], matrix[absorbed])
            matrix[absorbed] = matrix[:, absorbed] = np.inf
        min_distances[kept, kept] = np.inf
        cluster_ids[cluster_ids == absorbed] = kept
    majority_count = sum(
        np.bincount(labels[cluster_ids == cluster_id]).max()
        for cluster_id in np.unique(cluster_ids)
    )
    return majority_count / len(labels)


def draw_clustering_instance(rng, size=100):
    """Draw `size` points in Gaussian clusters, and return linkage purity as a function of rho."""
    labels = np.arange(size) % CLUSTER_COUNT
    centres = 2 * rng.normal(size=(CLUSTER_COUNT, 4))
    points = centres[labels] + rng.normal(size=(size, 4))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return partial(compute_linkage_purity, distances, labels)


def compute_clarke_wright_length(distances, demands, shape):
    """Return the total length of the vehicle routes that the Clarke–Wright heuristic builds.

    Node 0 is the depot. `shape` weighs the distance between two customers in their saving.
    """
    customers = range(1, len(distances))
    routes = {customer: [customer] for customer in customers}
    savings = [
        (distances[0][i] + distances[0][j] - shape * distances[i][j], i, j)
        for i, j in itertools.combinations(customers, 2)
    ]
    for _, i, j in sorted(savings, reverse=True):
        first = routes[i]
        second = routes[j]
        if first is second or i not in (first[0], first[-1]) or j not in (second[0], second[-1]):
            continue
        if sum(demands[customer] for customer in first + second) <= VEHICLE_CAPACITY:
            ending_at_i = first if first[-1] == i else first[::-1]
            starting_at_j = second if second[0] == j else second[::-1]
            merged = ending_at_i + starting_at_j
            routes.update(dict.fromkeys(merged, merged))
    tours_by_first_customer = {route[0]: [0, *route, 0] for route in routes.values()}
    return sum(
        distances[source][target]
        for tour in tours_by_first_customer.values()
        for source, target in itertools.pairwise(tour)
    )


def draw_routing_instance(rng, size=50):
    """Draw `size` customers, and return Clarke–Wright's route length as a function of `shape`."""
    locations = np.vstack([[0.5, 0.5], rng.random((size, 2))])
    distances = np.linalg.norm(locations[:, None] - locations, axis=2).tolist()
    demands = rng.integers(1, 25, size + 1).tolist()
    return partial(compute_clarke_wright_length, distances, demands)


def compute_needleman_wunsch_recall(first, second, true_partners, gap_penalty):
    """Return the fraction of true pairs that the best global alignment of two sequences contains.

    `true_partners[j]` is the index in `first` that corresponds to index j of `second`.
    """
    shape = (len(first) + 1, len(second) + 1)
    scores = np.zeros(shape)
    moves = np.zeros(shape, int)
    scores[:, 0] = -gap_penalty * np.arange(len(first) + 1)
    scores[0] = -gap_penalty * np.arange(len(second) + 1)
    for i, first_symbol in enumerate(first):
        for j, second_symbol in enumerate(second):
            scores_by_move = [
                scores[i, j] + (1 if first_symbol == second_symbol else -1),
                scores[i, j + 1] - gap_penalty,
                scores[i + 1, j] - gap_penalty,
            ]
            best_score = max(scores_by_move)
            scores[i + 1, j + 1] = best_score
            moves[i + 1, j + 1] = scores_by_move.index(best_score)
    i = len(first)
    j = len(second)
    correct_count = 0
    while i > 0 and j > 0:
        move = moves[i, j]
        if move == DIAGONAL and true_partners[j - 1] == i - 1:
            correct_count += 1
        if move != LEFT:
            i -= 1
        if move != UP:
            j -= 1
    return correct_count / len(second)


def draw_alignment_instance(rng, size=40):
    """Draw a sequence and a mutated copy, and return alignment recall by gap penalty."""
    original = rng.integers(4, size=size)
    kept_indices = np.flatnonzero(rng.random(size) < 0.85)
    is_substituted = rng.random(len(kept_indices)) < 0.25
    substitutes = rng.integers(4, size=len(kept_indices))
    mutated = np.where(is_substituted, substitutes, original[kept_indices])
    return partial(
        compute_needleman_wunsch_recall, original.tolist(), mutated.tolist(), kept_indices.tolist()
    )


def compute_atc_tardiness(durations, due_dates, weights, lookahead):
    """Return the total weighted tardiness of jobs on one machine, scheduled by the ATC rule.

    The rule (apparent tardiness cost) divides slack by `lookahead` times the mean duration.
    """
    is_waiting = np.ones(len(durations), bool)
    time = 0.0
    tardiness = 0.0
    for _ in durations:
        slack = np.maximum(due_dates - durations - time, 0)
        slack_scale = lookahead * durations[is_waiting].mean()
        priorities = weights / durations * np.exp(-slack / slack_scale)
        job = np.argmax(np.where(is_waiting, priorities, -np.inf))
        is_waiting[job] = False
        time += durations[job]
        tardiness += weights[job] * max(time - due_dates[job], 0)
    return tardiness


def draw_scheduling_instance(rng, size=50):
    """Draw `size` jobs, and return the ATC rule's tardiness as a function of its lookahead."""
    durations = rng.uniform(1, 100, size)
    due_dates = rng.uniform(0.2, 0.8, size) * durations.sum()
    weights = rng.uniform(1, 10, size)
    return partial(compute_atc_tardiness, durations, due_dates, weights)


def compute_accuracy(scores, labels, threshold):
    """Return the fraction of Boolean `labels` that `scores >= threshold` predicts correctly."""
    return np.mean((scores >= threshold) == labels)


def draw_threshold_instance(rng, size=5000):
    """Draw `size` labelled scores, and return the accuracy as a function of the threshold."""
    scores = rng.random(size)
    labels = rng.random(size) < scores**2
    return partial(compute_accuracy, scores, labels)


@cache
def get_protein_aligner():
    """Return a shared Biopython aligner with the BLOSUM62 substitution matrix."""
    from Bio.Align import PairwiseAligner, substitution_matrices

    return PairwiseAligner(substitution_matrix=substitution_matrices.load("BLOSUM62"))


def align_proteins(pair, penalties):
    """Align a protein `pair` with `penalties = (per gap, per gap position)`, for `dp.envelope`.

    Returns `(coefficients, recall)`: the alignment's score as an affine function of the penalties,
    constant first, and the fraction of the reference's matches that the alignment contains.
    """
    open_penalty, extend_penalty = penalties
    aligner = get_protein_aligner()
    aligner.open_gap_score = -open_penalty - extend_penalty
    aligner.extend_gap_score = -extend_penalty
    alignment = aligner.align(pair.first, pair.second)[0]

    first_starts, second_starts = alignment.coordinates
    block_lengths = np.diff(alignment.coordinates)  # shape (2, blocks)
    is_gap = block_lengths.min(axis=0) == 0
    gap_count = is_gap.sum()
    gap_length = block_lengths[:, is_gap].sum()
    match_score = round(alignment.score + open_penalty * gap_count + extend_penalty * gap_length)

    first_indices, second_indices = pair.matches
    blocks = first_starts.searchsorted(first_indices, "right") - 1
    block_offsets = second_starts[blocks] - first_starts[blocks]
    is_recovered = ~is_gap[blocks] & (block_offsets == second_indices - first_indices)
    return (match_score, -gap_count, -gap_length), is_recovered.mean()


# The library's thresholds were not fitted to set cover.


def compute_set_cover_cost(membership, costs, rho):
    """Return the cost of a greedy set cover that minimises cost / (new elements) ** `rho`.

    `membership` is a Boolean array of shape (sets, elements), and `costs` has shape (sets,).
    """
    is_uncovered = np.ones(membership.shape[1], bool)
    total_cost = 0.0
    while is_uncovered.any():
        new_counts = membership[:, is_uncovered].sum(axis=1)
        candidates = np.flatnonzero(new_counts)
        chosen = candidates[np.argmin(costs[candidates] / new_counts[candidates] ** rho)]
        is_uncovered &= ~membership[chosen]
        total_cost += costs[chosen]
    return total_cost


def draw_set_cover_instance(rng, set_count=60, element_count=80):
    """Draw a set cover instance, and return the greedy cover's cost as a function of rho."""
    uniforms = rng.random((set_count, element_count))
    densities = rng.uniform(0.03, 0.3, (set_count, 1))
    membership = uniforms < densities
    covering_sets = rng.integers(set_count, size=element_count)  # so that a cover exists
    membership[covering_sets, np.arange(element_count)] = True
    costs = rng.uniform(1, 2, set_count) * membership.sum(axis=1) ** 0.7 + 1
    return partial(compute_set_cover_cost, membership, costs)
