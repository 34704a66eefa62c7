"""A search as `tune` needs it: the batch of its values, and the searches that validate it."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from dispersion._typing import Array
from dispersion.tuning.evaluation_matrix import SearchMatrix
from dispersion.tuning.instance_weights import InstanceWeights
from dispersion.tuning.log import EvaluationLog, Point
from dispersion.tuning.search import CrossEntropyOptimizer, get_step_counts
from dispersion.tuning.selection import select_point
from dispersion.tuning.trials import Trials

# Of each instance's budget in validation: one for its held-out value, and one for a baseline.
_VALIDATION_RESERVE = 2


def search_box(
    log: EvaluationLog, sample: InstanceWeights, sign: float, budget: int, initial: list[Point]
) -> SearchMatrix:
    """Search `log.box` for the best point, in at most `budget` evaluations per instance.

    The budget is an average. `sample` weights the instances, `sign` is -1 for costs and else 1, and
    the `initial` points are evaluated first. Return the values at every point that succeeded on all
    instances, with the chosen point first.
    """
    instances = range(sample.count)
    weights = dict(enumerate(sample.weights.tolist()))
    repeat_count = sample.count if log.checks_determinism else 0
    trials = Trials(log, weights, sign, budget * sample.count - repeat_count)
    optimizer = CrossEntropyOptimizer(trials, budget)
    with log.open(trials.remaining):
        try:
            optimizer.run(initial)
        except KeyboardInterrupt:
            log.report_interrupt()
            _finish_after_interrupt(optimizer, trials, initial)
    chosen = select_point(trials, optimizer.centre, initial)
    others = sorted(trials.means.keys() - {chosen}, key=lambda point: (-trials.means[point], point))
    points = [chosen, *others]
    tried_points = trials.get_tried_points()
    step_counts = np.where(log.box.integer, log.box.lengths, get_step_counts(log.box, budget))
    matrix = SearchMatrix(
        values=log.get_matrix(instances, points),
        points=np.array(points),
        setting_count=math.prod(step_counts + 1) + len(initial),
        tried_points=np.array(tried_points),
        tried_means=sign * np.array(list(map(trials.estimate_mean, tried_points))),
    )
    if not log.is_interrupted:
        failing_instances = [i for i in trials.critical_instances if trials.failure_counts[i]]
        matrix.compute_held_out = partial(
            _compute_held_out, log, sample, sign, budget, initial, failing_instances
        )
    return matrix


def _finish_after_interrupt(
    optimizer: CrossEntropyOptimizer, trials: Trials, initial: list[Point]
) -> None:
    """After Ctrl-C, evaluate the `initial` points and the most promising one on all instances.

    A second Ctrl-C stops that, and is raised only if no point has succeeded on all instances.
    """
    with suppress(KeyboardInterrupt):
        optimizer.finish_after_interrupt(initial)
        return
    if trials.incumbent is None:
        raise KeyboardInterrupt


def _compute_held_out(
    log: EvaluationLog,
    sample: InstanceWeights,
    sign: float,
    budget: int,
    initial: list[Point],
    failing_instances: list[int],
) -> Array:
    """Return each instance's value at the point that a search on the other half of them chose.

    `sample` has the instances' weights and groups. `sign`, `budget` and `initial` are those of the
    full search. Both points must succeed on the `failing_instances`, which failed in that search.
    Any other failure is NaN in the result.
    """
    half_of_instance = sample.assign_folds(2, np.random.default_rng(0))
    half_budget = max(budget - _VALIDATION_RESERVE, len(initial), 1)
    held_out = np.empty(sample.count)
    with log.open((half_budget + 1) * sample.count):
        for half in (0, 1):
            is_training = (half_of_instance == half) & (sample.weights > 0)
            training = np.flatnonzero(is_training).tolist()
            weights = dict.fromkeys(failing_instances, 0.0)
            weights |= {instance: float(sample.weights[instance]) for instance in training}
            trials = Trials(log, weights, sign, max(half_budget * len(training), len(weights)))
            trials.critical_instances = failing_instances
            optimizer = CrossEntropyOptimizer(trials, half_budget)
            optimizer.run(initial)
            point = select_point(trials, optimizer.centre, initial)
            others = np.flatnonzero(half_of_instance != half).tolist()
            log.evaluate(dict.fromkeys(others, (point,)))
            held_out[others] = log.get_matrix(others, [point])[:, 0]
    return held_out
