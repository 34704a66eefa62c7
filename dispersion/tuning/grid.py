"""Evaluation at fixed points: a grid on an interval, or every point of a box of integers."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from dispersion.domains import Box
from dispersion.tuning.log import EvaluationLog, Point

_MIN_PASS_COUNT = 16  # so that Ctrl-C leaves at most one point in this many unfinished
_MIN_TASKS_PER_WORKER = 4  # in a pass, since its end waits for the slowest worker
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def build_grid(box: Box, budget: int, initial: Sequence[Point] = ()) -> list[Point]:
    """Return at most `budget` points: the `initial` ones, and then the grid from coarse to fine.

    `box` has one free side, or is of integers with at most `budget` points. An initial point
    replaces the grid point that is nearest to it, other than an end.
    """
    if box.size <= budget:
        unit_coordinates = np.zeros(int(box.lengths.max()) + 1)  # only their number matters
    else:
        unit_coordinates = np.linspace(0, 1, budget) if budget > 1 else np.array([0.5])
    grid = box.build_grid(unit_coordinates)
    # The middle is first, since its evaluation is repeated: at an end of the domain the noise of an
    # algorithm is often zero. The ends follow, and multiples of the golden ratio spread the rest.
    middle = len(grid) // 2
    priorities = (np.arange(len(grid)) - middle) * _GOLDEN_RATIO % 1
    priorities[[0, -1]] = -1
    priorities[middle] = -2
    points = list(map(tuple, grid[np.argsort(priorities, kind="stable")].tolist()))
    ends = list(map(tuple, grid[[0, -1]].tolist()))
    for point in sorted(initial, key=lambda point: point not in points):
        inner_points = [other for other in points if other == point or other not in ends]
        points.remove(min(inner_points or points, key=partial(math.dist, point)))
    return [*initial, *points]


def split_into_passes(log: EvaluationLog, points: list[Point]) -> Iterator[list[Point]]:
    """Yield consecutive parts of `points`, whose lengths double up to a limit.

    Each is evaluated on all instances before the next, so that Ctrl-C wastes little. The first is
    long enough to occupy the workers of `log`.
    """
    worker_count = log.executor.worker_count
    size = 1
    if worker_count > 1:
        size = math.ceil(_MIN_TASKS_PER_WORKER * worker_count / len(log.functions))
    max_size = max(len(points) // _MIN_PASS_COUNT, size)
    start = 0
    while start < len(points):
        yield points[start : start + size]
        start += size
        size = min(2 * size, max_size)


def evaluate_grid(
    log: EvaluationLog, instances: list[int], points: list[Point], initial_count: int
) -> list[Point]:
    """Evaluate `instances` at `points` into `log`, and return the finished points, sorted.

    A point is finished if every instance has a value or an error there. Without Ctrl-C, all are.
    After Ctrl-C, evaluation continues until the first `initial_count` points are finished and one
    point has no failure, and only the finished subset is returned.

    Raise `ValueError` as soon as an instance has failed at every point.
    """
    with log.open(len(instances) * len(points)):
        try:
            for part in split_into_passes(log, points):
                log.evaluate(dict.fromkeys(instances, part))
                _probe_failing_instance(log, points)
        except KeyboardInterrupt:
            log.report_interrupt()
            return sorted(_finish_after_interrupt(log, instances, points, initial_count))
        log.repeat_unchecked()
    return sorted(points)


def _probe_failing_instance(log: EvaluationLog, points: list[Point]) -> None:
    """Evaluate the first instance that has only failed so far at `points`, until it succeeds.

    Raise `ValueError` if it never does, so that a broken instance ends the tuning early.
    """
    instance = min((i for i in log.errors if not log.has_succeeded(i)), default=None)
    if instance is None:
        return
    for part in split_into_passes(log, points):
        log.evaluate({instance: part})
        if log.has_succeeded(instance):
            return
    raise ValueError(
        f"instance {instance} failed {log.describe_failure(instance)}. "
        f"It failed at all {len(points):,} settings that were tried"
    )


def _finish_after_interrupt(
    log: EvaluationLog, instances: list[int], points: list[Point], initial_count: int
) -> list[Point]:
    """After Ctrl-C, return the `points` at which all `instances` have a value or an error.

    First evaluate the user's `initial_count` leading points, and then others until one has no
    failure. A second Ctrl-C before that is raised.
    """
    log.evaluate(dict.fromkeys(instances, points[:initial_count]))
    failed_points = {point for errors in log.errors.values() for point in errors}
    candidates = (point for point in points if point not in failed_points)
    for point in candidates:
        log.evaluate(dict.fromkeys(instances, (point,)))
        if not np.isnan(log.get_matrix(instances, [point])).any():
            break
    return [point for point in points if all(point in log.values[i] for i in instances)]
