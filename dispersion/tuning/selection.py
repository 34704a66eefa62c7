"""Which of the points that a search has evaluated on all instances is its result."""

import math

import numpy as np

from dispersion.tuning.log import Point
from dispersion.tuning.trials import Trials

# Two points are practically tied if their means differ by at most both of these.
_MAX_TIE_STANDARD_ERRORS = 1.5
_MAX_TIE_RELATIVE_GAP = 0.01
# A loss on m of many instances is about sqrt(m) standard errors, however large it is. So the
# largest losses are left out of the standard error, as many as could pass for a tie.
_IGNORED_LOSS_COUNT = math.floor(_MAX_TIE_STANDARD_ERRORS**2)


def select_point(trials: Trials, centre: Point | None, initial: list[Point]) -> Point:
    """Return a search's result: its best point on all instances, or `centre` if practically tied.

    `centre` is the average of the last generations' best points, and owes less to sampling error.
    It is never returned if one of the user's `initial` points is better. Raise `ValueError` if no
    point in `trials` succeeded on all instances.
    """
    best = trials.incumbent
    if best is None:
        raise ValueError(_describe_infeasibility(trials))
    if centre is None or centre not in trials.means:
        return best
    if any(trials.means.get(point, -math.inf) > trials.means[centre] for point in initial):
        return best
    return centre if _is_tied(trials, centre, best) else best


def _is_tied(trials: Trials, point: Point, best: Point) -> bool:
    """Return whether `point` trails `best` by a gap that is both small and within the noise."""
    gap = trials.means[best] - trials.means[point]
    if gap > _MAX_TIE_RELATIVE_GAP * abs(trials.means[best]):
        return False
    weights = np.array(list(trials.weights.values()))
    best_scores, scores = trials.get_scores([best, point], list(trials.weights))
    losses = best_scores - scores
    kept = np.argsort(losses * weights, kind="stable")[:-_IGNORED_LOSS_COUNT]
    if not weights[kept].any():
        return gap == 0
    residuals = weights[kept] * (losses[kept] - np.average(losses[kept], weights=weights[kept]))
    return gap <= _MAX_TIE_STANDARD_ERRORS * math.hypot(*residuals)


def _describe_infeasibility(trials: Trials) -> str:
    """Return the error message of a search in which no point succeeded on all instances."""
    counts = trials.failure_counts
    instance = max(counts, key=lambda i: (not trials.has_succeeded(i), counts[i]))
    failure = f"instance {instance} failed {trials.log.describe_failure(instance)}"
    if not trials.has_succeeded(instance):
        return f"{failure}. It failed at all {counts[instance]:,} settings that `budget` allowed"
    return (
        f"none of the {len(trials.failed_points):,} settings that were tried works on all "
        f"instances; {failure}. Narrow the domain, raise `budget`, or give an `initial` setting"
    )
