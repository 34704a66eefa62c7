"""Search in a box: the cross-entropy method, with each generation raced on a few instances.

The objective is a mean over instances. So a poor setting shows itself on a few of them, and by the
key lemma a dispersed mean has a broad top, whose middle is a safer choice than its best sample.

1. Find an incumbent: a point that succeeds on all instances.
2. Draw a generation of points: at first evenly over the box, and later around the last *elite*.
3. Race them by successive halving: the better half goes on, to as many instances again.
4. The best quarter is the new elite. The later the generation, the fewer and longer its races.
5. Evaluate the elite's centre and its leaders on all instances.

Unless a comment gives a reason, the constants were chosen by trials on the first eight algorithms
of benchmarks/boxes.py. docs/search.md has measurements and limits.
"""

import math
from dataclasses import dataclass
from itertools import cycle, islice, product
from typing import Self

import numpy as np

from dispersion._typing import Array
from dispersion.domains import INTEGER_MARGIN, Box
from dispersion.tuning.log import Point
from dispersion.tuning.trials import Trials

# Only multiples of 1/steps are evaluated, so that `guarantee` can take a union over all of them.
# With a power of two, sums would be exact, and all ties would fall the same way.
_MIN_STEP_COUNT = 1000
_INTEGER_STEP_COUNT = 2.0**53  # so that rounding to a step skips no integer

# Each of these checks costs one evaluation for each instance, so it needs at least this budget.
_MIN_BUDGET_FOR_INCUMBENT = 5
_MIN_BUDGET_FOR_FIRST_CHECKPOINT = 10
_MIN_BUDGET_FOR_LATER_CHECKPOINTS = 20
_MAX_CHECKPOINT_ATTEMPTS = 2

# The plan of the generations.
_MAX_GENERATIONS = 9
_MIN_EVALUATIONS_PER_DIMENSION = 5  # in a generation
_MIN_FIRST_FRACTION = 1 / 6  # of the budget, for the first generation
_FIRST_FRACTION_SCALE = 0.55  # that fraction is at least this over sqrt(instance count)
# A first round has sqrt(evaluations) / divisor instances. The divisor falls linearly over these.
_FIRST_DIVISOR = 8.4
_LAST_DIVISOR = 3.6
_ROUND_COUNT = 3
_GROUP_SIZE = 16  # points that are evaluated on the same instances

# How a generation is drawn.
_UNIFORM_DIVISOR = 10  # one point in this many covers the whole box
_RETAINED_DIVISOR = 3  # at most one point in this many is a member of the last elite
_PARENT_WEIGHT = 0.8
_NOISE_SCALE = 0.55
_OVERSHOOT = 0.05  # points may lie this far outside the unit cube, so a centre can reach its edge
_SEQUENCE_STRETCH = 0.08  # over the dimension, for the even points to reach the bounds
_MIN_CHILDREN_FOR_BOUND = 9  # one child is then the leader, moved onto its nearby bounds

# How the elite's distribution is updated.
_ELITE_DIVISOR = 4
_MIN_ELITE_SIZE = 3
_LEADER_COUNT = 3
_COVARIANCE_LEARNING_RATE = 0.65
_MIN_VARIANCE = 1e-7  # keeps the covariance positive definite

# A finalist that fails, or takes a penalty, is moved these fractions of the way to the incumbent.
_BACKTRACKING_FRACTIONS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)


def get_step_counts(box: Box, budget: int) -> Array:
    """Return the number of equal steps into which the search divides each free side."""
    return np.where(box.integer, _INTEGER_STEP_COUNT, max(budget, _MIN_STEP_COUNT))


@dataclass(frozen=True)
class _Elite:
    """The best points of a generation, in unit coordinates, and the distribution around them."""

    members: Array  # shape (size, dimension), best first
    centre: Array
    previous_centre: Array
    covariance: Array

    @classmethod
    def fit(cls, members: Array, generation_size: int, previous: Self | None) -> Self:
        """Return a generation's best points, `members`, with a normal distribution fitted to them.

        `members` are rows in the unit cube, best first. The covariance is smoothed with that of the
        `previous` generation. Without one, it is widened by the spacing of `generation_size`
        points.
        """
        size, dimension = members.shape
        identity = np.eye(dimension)
        weights = np.log(size + 0.5) - np.log(np.arange(1, size + 1))  # as in CMA-ES
        centre = np.average(members, 0, weights)
        covariance = np.cov(members.T, aweights=weights) if size > 1 else 0 * identity
        if previous is None:
            spacing = generation_size ** (-1 / dimension)
            covariance += identity * (spacing / 2) ** 2
            previous_centre = centre
        else:
            covariance += (1 - _COVARIANCE_LEARNING_RATE) * (previous.covariance - covariance)
            previous_centre = previous.centre
            movement = centre - previous_centre
            covariance += np.outer(movement, movement) / 2  # stretches it along the centre's path
        return cls(members, centre, previous_centre, covariance + _MIN_VARIANCE * identity)

    def draw_children(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` new candidates near this generation's best points, in unit coordinates.

        The shape is (count, dimension). A candidate may lie slightly outside the unit cube.
        """
        parents = self.members[np.arange(count) % len(self.members)]
        noise = rng.standard_normal(parents.shape) @ np.linalg.cholesky(self.covariance).T
        children = self.centre + _PARENT_WEIGHT * (parents - self.centre) + _NOISE_SCALE * noise
        if count >= _MIN_CHILDREN_FOR_BOUND:
            # A centre nears a bound slowly. Coordinates within a quarter of one are put on it.
            leader = self.members[0]
            children[-1] = leader + np.trunc(4 * leader - 2)
        clipped_children: Array = children.clip(-_OVERSHOOT, 1 + _OVERSHOOT)
        return clipped_children


class CrossEntropyOptimizer:
    """Spends the evaluations of `trials`, which are `budget` for each instance."""

    def __init__(self, trials: Trials, budget: int) -> None:
        #: The centre of the last elite, if a generation has ended.
        self.centre: Point | None = None
        self._trials = trials
        self._budget = budget
        self._box = trials.log.box
        self._instances = np.array(list(trials.weights))
        self._step_counts = get_step_counts(self._box, budget)
        self._rng = np.random.default_rng(0)
        self._sequence_index = 0
        self._finalists: list[Point] = []  # the most trusted is first

    def run(self, initial: list[Point]) -> None:
        """Evaluate the `initial` points on all instances, and search with the other evaluations.

        The results are left in the `Trials` and in `centre`, from which `select_point` chooses.
        """
        trials = self._trials
        trials.evaluate(product(initial, trials.weights))
        if self._budget >= _MIN_BUDGET_FOR_INCUMBENT:
            self._find_incumbent()
            if trials.incumbent is None:
                return
        self._run_generations()
        for point in self._finalists:
            trials.complete(point)
            if point == self.centre and trials.critical_instances:
                self._backtrack(point)
        if trials.incumbent is None:
            self._sequence_index = 0
            self._find_incumbent()

    def finish_after_interrupt(self, initial: list[Point]) -> None:
        """After Ctrl-C, evaluate the `initial` points and the most promising one on all instances.

        If no point has then succeeded on all of them, search for one within the remaining budget.
        """
        trials = self._trials
        trials.evaluate(product(initial, trials.weights))
        candidates = [x for x in trials.get_tried_points() if x not in trials.failed_points]
        if self.centre is not None:
            trials.complete(self.centre)
        elif candidates:
            trials.complete(max(candidates, key=trials.estimate_mean))
        self._find_incumbent()

    def _find_incumbent(self) -> None:
        """Try evenly spread points until one succeeds on all instances, or the budget ends.

        It also ends if one instance has used a whole instance's budget without a success.
        """
        trials = self._trials
        for _ in range(trials.remaining):
            if trials.incumbent is not None or trials.remaining < len(self._instances):
                return
            for instance in trials.critical_instances:
                is_exhausted = trials.failure_counts[instance] >= self._budget
                if is_exhausted and not trials.has_succeeded(instance):
                    return
            (point,) = self._snap_to_points(self._draw_evenly(1))
            trials.complete(point)

    def _backtrack(self, point: Point) -> None:
        """If `point` lost to the incumbent, try points between them until one beats it.

        The incumbent is the best point so far that succeeded on all instances. It is updated in
        place.
        """
        trials = self._trials
        incumbent = trials.incumbent
        if incumbent is None or incumbent == point:
            return
        start, end = self._convert_to_unit_coordinates([point, incumbent])
        for candidate in self._snap_to_points(
            start + np.outer(_BACKTRACKING_FRACTIONS, end - start)
        ):
            trials.complete(candidate)
            if trials.incumbent != incumbent:
                return

    def _get_reserve(self) -> int:
        """Return how many evaluations to keep for testing the final candidates on all instances."""
        finalist_count = 1
        if self._budget >= _MIN_BUDGET_FOR_FIRST_CHECKPOINT:
            finalist_count += 1
        if self._budget >= _MIN_BUDGET_FOR_LATER_CHECKPOINTS and self._trials.critical_instances:
            finalist_count += 1
        return finalist_count * len(self._instances)

    def _run_generations(self) -> None:
        """Run the cross-entropy loop: draw points, rank them on a few instances, and refit.

        Each generation updates `centre`, and `_finalists`, the points to evaluate on all instances.
        """
        trials = self._trials
        min_evaluations = _MIN_EVALUATIONS_PER_DIMENSION * self._box.dimension
        affordable_count = (trials.remaining - self._get_reserve()) // min_evaluations
        generation_count = min(max(affordable_count, 1), _MAX_GENERATIONS)
        elite = None
        for generation in range(generation_count):
            size, round_sizes = self._plan_generation(generation, generation_count)
            if size < 2:
                continue
            unit_points, points = self._draw_generation(elite, size, round_sizes)
            ranking = self._race(points, round_sizes)[
                : max(size // _ELITE_DIVISOR, _MIN_ELITE_SIZE)
            ]
            if not len(ranking):
                continue
            is_first_elite = elite is None
            elite = _Elite.fit(unit_points[ranking], size, elite)
            (self.centre,) = self._snap_to_points((elite.centre + elite.previous_centre)[None] / 2)
            leaders = [points[index] for index in ranking[:_LEADER_COUNT]]
            self._finalists = [self.centre, *leaders, *self._finalists]
            if self._is_checkpoint(generation, generation_count, is_first_elite):
                self._check_leaders([points[index] for index in ranking])

    def _check_leaders(self, leaders: list[Point]) -> None:
        """Evaluate the first of `leaders`, a generation's best points in order, on all instances.

        If that reveals a new critical instance, one that fails or scores far below its best, try
        the leader that does best on all critical instances.
        """
        trials = self._trials
        for _ in range(_MAX_CHECKPOINT_ATTEMPTS):
            known_instances = set(trials.critical_instances)
            trials.complete(leaders[0], self._get_reserve())
            instances = trials.critical_instances
            cost = len(leaders) * len(instances)
            if set(instances) == known_instances or cost > trials.remaining - self._get_reserve():
                return
            trials.evaluate(product(leaders, instances))
            totals = trials.get_scores(leaders, instances).sum(axis=1)
            leaders = [leaders[index] for index in np.argsort(-totals, kind="stable")]

    def _is_checkpoint(self, generation: int, generation_count: int, is_first_elite: bool) -> bool:
        """Return whether to evaluate the best point of this `generation` on all instances.

        Ranking uses few instances, so only this shows a rare failure or penalty. `is_first_elite`
        says that no earlier generation has selected any best points.
        """
        if is_first_elite:
            return self._budget >= _MIN_BUDGET_FOR_FIRST_CHECKPOINT
        if self._budget < _MIN_BUDGET_FOR_LATER_CHECKPOINTS or generation == generation_count - 1:
            return False
        return generation == generation_count // 2 or bool(self._trials.critical_instances)

    def _plan_generation(self, generation: int, generation_count: int) -> tuple[int, list[int]]:
        """Return how many points to draw in this `generation`, and the sizes of its halving rounds.

        A round's size is the number of new instances on which the surviving points are evaluated.
        """
        instance_count = len(self._instances)
        fraction = 1 / (generation_count - generation)
        if generation == 0 and generation_count > 1:
            # With few instances races save little, so more of the budget must cover the box.
            fraction = max(_MIN_FIRST_FRACTION, _FIRST_FRACTION_SCALE / math.sqrt(instance_count))
        evaluations = fraction * max(self._trials.remaining - self._get_reserve(), 0)
        divisor = _FIRST_DIVISOR + (_LAST_DIVISOR - _FIRST_DIVISOR) * generation / generation_count
        first_round_size = max(round(math.sqrt(evaluations) / divisor), 1)
        totals = np.minimum(first_round_size * 2 ** np.arange(_ROUND_COUNT), instance_count)
        round_sizes = np.diff(totals, prepend=0)
        cost_per_point = round_sizes @ 0.5 ** np.arange(_ROUND_COUNT)
        cost_per_point += len(self._trials.critical_instances)
        rounding_cost = round_sizes[1:].sum()  # each halving rounds up
        size = int((evaluations - rounding_cost) / min(cost_per_point, instance_count))
        return size, round_sizes[round_sizes > 0].tolist()

    def _draw_generation(
        self, elite: _Elite | None, size: int, round_sizes: list[int]
    ) -> tuple[Array, list[Point]]:
        """Return `size` candidate points, both in unit coordinates and as points of the box.

        Most are near `elite`, the last generation's best points. If that is None, they cover the
        box, and points with known means are added. `round_sizes` has each halving round's instance
        count.
        """
        if elite is None:
            known_points = list(self._trials.means)[-size:]  # these cost nothing
            unit_points = self._draw_evenly(size)
            return (
                np.vstack([self._convert_to_unit_coordinates(known_points), unit_points]),
                known_points + self._snap_to_points(unit_points),
            )
        uniform = self._draw_evenly(size // _UNIFORM_DIVISOR)
        # If a race has all the instances, the last elite's evaluations can be used again.
        uses_all_instances = sum(round_sizes) == len(self._instances)
        retained = elite.members[: size // _RETAINED_DIVISOR if uses_all_instances else 0]
        children = elite.draw_children(size - len(uniform) - len(retained), self._rng)
        unit_points = np.vstack([retained, children, uniform])
        return unit_points, self._snap_to_points(unit_points)

    def _race(self, points: list[Point], round_sizes: list[int]) -> Array:
        """Return the indices of the `points` that stand out in successive halving, best first.

        Round i evaluates the survivors on `round_sizes[i]` more instances, and the better half goes
        on. A point stands out if its score is above the average.
        """
        trials = self._trials
        instance_queue = cycle(self._sample_instances())
        critical_instances = trials.critical_instances
        uses_all_instances = sum(round_sizes) == len(self._instances)
        ranking = self._rng.permutation(len(points))
        advantages = np.zeros(len(points))
        for round_index, round_size in enumerate(round_sizes):
            survivors = ranking[: math.ceil(len(points) / 2**round_index)]
            # Each group has its own instances, so that no few instances steer a whole generation.
            group_count = 1 if uses_all_instances else max(len(survivors) // _GROUP_SIZE, 1)
            groups = np.array_split(self._rng.permutation(survivors), group_count)
            samples = [[*islice(instance_queue, round_size), *critical_instances] for _ in groups]
            trials.evaluate(
                (points[index], instance)
                for group, instances in zip(groups, samples, strict=True)
                for index in group.tolist()
                for instance in instances
            )
            # A sampled instance stands for 1/round_size of the mean, and a critical one for itself.
            critical_weights = [round_size * trials.weights[i] for i in critical_instances]
            weights = np.array([1.0] * round_size + critical_weights)
            for group, instances in zip(groups, samples, strict=True):
                scores = trials.get_scores([points[index] for index in group], instances)
                advantages[group] += _compute_advantages(scores, weights)
            survivors[:] = survivors[np.argsort(-advantages[survivors], kind="stable")]
        trials.add_failing_instance(points)
        # On a plateau most points tie, and only those that stand out say where to look.
        is_valid = np.isfinite(advantages)
        threshold = advantages[is_valid].mean() if is_valid.sum() > 1 else -math.inf
        return ranking[advantages[ranking] > threshold]

    def _sample_instances(self) -> list[int]:
        """Return a systematic sample, shuffled: each instance in proportion to its weight."""
        count = len(self._instances)
        order = self._rng.permutation(count)
        quantiles = (self._rng.permutation(count) + 0.5) / count
        cumulative_weights = np.array(list(self._trials.weights.values()))[order].cumsum()
        sample: list[int] = self._instances[
            order[cumulative_weights.searchsorted(quantiles)]
        ].tolist()
        return sample

    def _draw_evenly(self, count: int) -> Array:
        """Return `count` evenly spread points of the unit cube, of shape (count, dimension).

        They continue a Kronecker sequence, whose first point is the cube's centre.
        """
        dimension = self._box.dimension
        indices = np.arange(self._sequence_index, self._sequence_index + count)
        self._sequence_index += count
        # The generalised golden ratio solves x**(d + 1) = x + 1. Its last bits vary by machine.
        ratio = round(np.roots([1, *[0] * (dimension - 1), -1, -1]).real.max(), 12)
        offsets = (0.5 + np.outer(indices, ratio ** -np.arange(1, dimension + 1))) % 1 - 0.5
        return (0.5 + offsets * (1 + _SEQUENCE_STRETCH / dimension)).clip(0, 1)

    def _snap_to_points(self, unit_points: Array) -> list[Point]:
        """Return `unit_points`, rows in the unit cube, as the nearest points of the search grid."""
        snapped = (unit_points.clip(0, 1) * self._step_counts).round() / self._step_counts
        return list(map(tuple, self._box.from_unit(snapped).tolist()))

    def _convert_to_unit_coordinates(self, points: list[Point]) -> Array:
        """Return the unit coordinates of `points`, of shape (points, dimension)."""
        box = self._box
        margin = INTEGER_MARGIN * box.integer
        rows = np.array([box.low - margin, box.high + margin, *points])
        rows[:, box.log] = np.log(rows[:, box.log])
        low, high = rows[:2]
        unit_points: Array = (rows[2:] - low) / (high - low)
        return unit_points


def _compute_advantages(scores: Array, weights: Array) -> Array:
    """Return each row's weighted sum above the columns' medians, or -inf for a row of NaN.

    `scores` has shape (points, instances), and `weights` an entry for each instance.
    """
    is_valid = ~np.isnan(scores[:, 0])
    medians = np.median(scores[is_valid], axis=0) if is_valid.any() else 0.0
    return np.where(is_valid, ((scores - medians) * weights).sum(axis=1), -np.inf)
