"""The part of the log that one search has asked for: its budget, incumbent and critical instances.

A search reads nothing else, so its course does not depend on what the log held before. That is why
a resumed search reaches the same result.

A *score* is a value times `sign`, and is maximised. A point's *regret* on an instance is the best
score seen on that instance, minus its own. The *incumbent* is the best point that has succeeded on
all instances. A *critical* instance has failed, or taken a penalty, at a point that looked good.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import compress

import numpy as np

from dispersion._typing import Array
from dispersion.tuning.log import EvaluationLog, Point

_MAX_CRITICAL_INSTANCES = 3  # each costs one evaluation for every point that is raced
# A point is completed in growing blocks of instances, so that a bad one is rejected early.
_FIRST_BLOCK_SIZE = 16
_BLOCK_GROWTH = 3
# A regret this many times the typical one is a penalty. The largest of 300 squared normal draws
# is about 20 times their median.
_PENALTY_RATIO = 30


class Trials:
    """Evaluations on the instances in `weights`, at most `evaluation_limit` of them."""

    def __init__(
        self, log: EvaluationLog, weights: dict[int, float], sign: float, evaluation_limit: int
    ) -> None:
        self.log = log
        total_weight = math.fsum(weights.values())
        #: By instance, and summing to 1. An instance of weight 0 must still succeed.
        self.weights = {instance: weight / total_weight for instance, weight in weights.items()}
        self.remaining = evaluation_limit
        #: By point and instance. NaN is a failure.
        self.scores: dict[Point, dict[int, float]] = defaultdict(dict)
        #: The mean score of each point that has succeeded on all instances.
        self.means: dict[Point, float] = {}
        self.incumbent: Point | None = None
        #: The most recent is first.
        self.critical_instances: list[int] = []
        self.failed_points: set[Point] = set()
        self.failure_counts: Counter[int] = Counter()
        self._sign = sign
        self._best_scores = dict.fromkeys(weights, -math.inf)
        self._history: dict[int, list[float]] = defaultdict(list)  # by instance, without failures

    def evaluate(self, pairs: Iterable[tuple[Point, int]]) -> None:
        """Evaluate each (point, instance) of `pairs`, and update the scores, budget and best point.

        A pair counts against the budget only once.
        """
        requests: dict[int, list[Point]] = defaultdict(list)
        for point, instance in dict.fromkeys(pairs):
            if instance not in self.scores[point]:
                requests[instance].append(point)
        try:
            self.log.evaluate(requests)
        finally:  # after Ctrl-C, only some of them are in the log
            for instance, points in requests.items():
                values = self.log.values[instance]
                for point in filter(values.__contains__, points):
                    self._record(point, instance, self._sign * values[point])

    def _record(self, point: Point, instance: int, score: float) -> None:
        """Store the `score` of `point` on `instance`, or NaN for a failure, and count its cost.

        If `point` has now succeeded on all instances with the best mean, it becomes the
        `incumbent`.
        """
        self.remaining -= 1
        scores = self.scores[point]
        scores[instance] = score
        if math.isnan(score):
            self.failed_points.add(point)
            self.failure_counts[instance] += 1
        else:
            self._history[instance].append(score)
            if score > self._best_scores[instance]:
                self._best_scores[instance] = score
        if len(scores) == len(self.weights) and point not in self.failed_points:
            mean = math.fsum(self.weights[i] * score for i, score in scores.items())
            self.means[point] = mean
            if self.incumbent is None or mean > self.means[self.incumbent]:
                self.incumbent = point

    def get_scores(self, points: list[Point], instances: list[int]) -> Array:
        """Return the stored scores of `points` on `instances`, of shape (points, instances).

        A score is a value, negated for costs. A point that has failed anywhere has a row of NaN.
        """
        missing = [math.nan] * len(instances)
        rows = [
            missing if point in self.failed_points else [self.scores[point][i] for i in instances]
            for point in points
        ]
        return np.array(rows).reshape(len(points), len(instances))

    def get_tried_points(self) -> list[Point]:
        """Return the points that have been evaluated on an instance of positive weight."""
        return [
            point for point, scores in self.scores.items() if any(map(self.weights.get, scores))
        ]

    def estimate_mean(self, point: Point) -> float:
        """Return the mean score of a tried `point`, or NaN if it has failed.

        It is estimated from the differences to the best fully evaluated point, on the instances
        where `point` was evaluated.
        """
        scores = self.scores[point]
        reference = {} if self.incumbent is None else self.scores[self.incumbent]
        gain = sum(self.weights[i] * (score - reference.get(i, 0.0)) for i, score in scores.items())
        offset = 0.0 if self.incumbent is None else self.means[self.incumbent]
        return offset + gain / sum(map(self.weights.__getitem__, scores))

    def has_succeeded(self, instance: int) -> bool:
        """Return whether `instance` has given a value at any point."""
        return self._best_scores[instance] > -math.inf

    def complete(self, point: Point, reserve: int = 0) -> None:
        """Evaluate `point` on all instances, unless fewer than `reserve` evaluations would remain.

        It stops once the point fails or trails the best one. Critical instances, which failed or
        scored very badly at earlier points, come first, and one that does so here is added to them.
        """
        scores = self.scores[point]
        if len(self.weights) - len(scores) > self.remaining - reserve:
            return
        block = self.critical_instances
        block_size = _FIRST_BLOCK_SIZE
        while len(scores) < len(self.weights) and not self._is_rejected(point):
            self.evaluate((point, instance) for instance in block)
            block = [instance for instance in self.weights if instance not in scores][:block_size]
            block_size *= _BLOCK_GROWTH
        if point in self.failed_points:
            self.add_failing_instance([point])
        elif (instance := self._find_penalty(point)) is not None:
            self._add_critical_instance(instance)

    def _compute_regrets(self, point: Point) -> tuple[Array, Array]:
        """Return the regrets of `point` on the instances that evaluated it, and their weights.

        A regret is the best score seen on an instance, minus that of `point`.
        """
        scores = self.scores[point]
        regrets = [self._best_scores[instance] - score for instance, score in scores.items()]
        return np.array(regrets), np.array([self.weights[instance] for instance in scores])

    def _compute_total_regret(self, point: Point) -> float:
        """Return the weighted sum of how far `point` is below each instance's best score so far.

        Only the instances on which it was evaluated count.
        """
        regrets, weights = self._compute_regrets(point)
        return math.fsum((regrets * weights).tolist())

    def _is_rejected(self, point: Point) -> bool:
        """Return whether `point` has failed, or cannot beat the best fully evaluated point.

        The second test assumes that it matches the best score seen on each remaining instance. That
        is the *adaptive capping* of algorithm configurators.
        """
        if point in self.failed_points:
            return True
        if self.incumbent is None:
            return False
        return self._compute_total_regret(point) > self._compute_total_regret(self.incumbent)

    def _find_penalty(self, point: Point) -> int | None:
        """Return an instance on which `point` scores very badly, or None if those matter little.

        A penalty is a regret, or gap to an instance's best score, above `_PENALTY_RATIO` times the
        typical one. If penalties are most of the point's weighted regret, the result is the
        penalised instance with the largest weighted mean regret over all points.
        """
        regrets, weights = self._compute_regrets(point)
        if not regrets.any():
            return None
        typical_regret = np.median(regrets[regrets > 0])
        if self.incumbent is not None and (regrets > 0).mean() < 0.5:
            typical_regret = min(typical_regret, self._compute_total_regret(self.incumbent))
        weighted_regrets = regrets * weights
        penalties = weighted_regrets * (regrets > _PENALTY_RATIO * typical_regret)
        if 2 * penalties.sum() <= weighted_regrets.sum():
            return None
        return max(compress(self.scores[point], penalties), key=self._compute_mean_regret)

    def _compute_mean_regret(self, instance: int) -> float:
        """Return the best score of `instance` minus its mean over all points, times its weight.

        It is large for an instance that often scores very badly.
        """
        mean_score = math.fsum(self._history[instance]) / len(self._history[instance])
        return self.weights[instance] * (self._best_scores[instance] - mean_score)

    def add_failing_instance(self, points: Iterable[Point]) -> None:
        """Add to `critical_instances` the one with the most failures, of those failing at `points`.

        Later points are tested on that list first. A point is ignored if a listed instance fails
        there.
        """
        candidates = []
        for point in filter(self.failed_points.__contains__, points):
            failing = [i for i, score in self.scores[point].items() if math.isnan(score)]
            if not any(instance in self.critical_instances for instance in failing):
                candidates += failing
        if candidates:
            self._add_critical_instance(max(candidates, key=self.failure_counts.__getitem__))

    def _add_critical_instance(self, instance: int) -> None:
        """Put `instance` first in `critical_instances`, and drop the oldest beyond the limit.

        Those failed or scored very badly at a promising point, so later points are tested on them
        first.
        """
        instances = dict.fromkeys([instance, *self.critical_instances])
        self.critical_instances = list(instances)[:_MAX_CRITICAL_INSTANCES]
