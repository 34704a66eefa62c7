"""The curves of many instances on an interval: exact ones, and those sampled on a grid."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from dispersion._conventions import call_function
from dispersion._typing import Array, Interval
from dispersion._validation import TraceError, validate_count, validate_instances, validate_interval
from dispersion.domains import Box
from dispersion.piecewise import Curves, Piecewise
from dispersion.piecewise.curve import Solver
from dispersion.piecewise.uncertain_intervals import (
    UncertainInterval,
    UncertainIntervals,
)
from dispersion.tuning.executor import Executor
from dispersion.tuning.grid import build_grid, split_into_passes
from dispersion.tuning.log import EvaluationLog, Point, create_progress_bar, describe_exception

MAX_BUDGET = 10**7


def compute_curves(
    instances: Iterable[Any],
    domain: Sequence[float],
    *,
    budget: int | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Curves:
    """Return the curve of each instance, in order. No curve depends on another instance.

    A function of rho is traced or, given a `budget`, is only sampled at `budget` points.

    If any instance fails, the others are finished first. The error then has `curves`, a list with
    None for each that failed, and `failures`, a dict of their errors by number.

    `n_jobs` is joblib's: -1 uses every core. Inside `joblib.parallel_config(backend="dask")` the
    work goes to a Dask cluster. The result does not depend on either.

    Parameters
    ----------
    instances : iterable
        Each a `Family`, or a function of rho.
    domain : (float, float)
        An interval `(low, high)`.
    budget : int, optional
        How many points to sample each function at. Without it, functions are traced.
    n_jobs : int, optional
        How many processes to use; -1 is one a core.
    progress : bool, default=True
        Whether long work shows a progress bar.

    Returns
    -------
    Curves
        A curve for each instance.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.compute_curves([dp.Auction([3, 5]), lambda reserve: 2 * reserve], (0, 9))(4)
    array([4., 8.])
    """
    budget = None if budget is None else validate_count("budget", budget, MAX_BUDGET)
    instances = validate_instances(instances)
    box = Box(validate_interval(domain))
    executor = Executor(n_jobs)
    sampled = [i for i, instance in enumerate(instances) if budget and is_function(instance)]
    exact = sorted(set(range(len(instances))).difference(sampled))
    results = dict(iter_exact_curves(instances, exact, box, executor, progress))
    log = EvaluationLog(instances, box, executor, progress=progress)
    if budget and sampled:
        points = build_grid(box, budget)
        with log.open(len(sampled) * len(points)):
            for part in split_into_passes(log, points):
                log.evaluate(dict.fromkeys(sampled, part))
            log.repeat_unchecked()
        succeeded = [i for i in sampled if log.has_succeeded(i)]
        results |= build_sampled_curves(log, succeeded, sorted(points))
        results |= {i: ValueError(log.describe_failure(i)) for i in sampled if i not in results}
    curves = Curves(require_curves(instances, results).values())
    log.warn_about_outcomes()
    return curves


def is_function(instance: Any) -> bool:
    """Return whether `instance` is a callable that has to be evaluated or traced."""
    return callable(instance) and not isinstance(instance, Piecewise)


def iter_exact_curves(
    instances: list[Any], indices: list[int], box: Box, executor: Executor, progress: bool
) -> Iterator[tuple[int, Piecewise | Exception]]:
    """Yield each of `indices` with its instance's exact curve, or its error, as they finish.

    Functions are traced on `box`, which has one free side. `progress` enables a progress bar.
    """
    remote_indices = []
    for index in indices:
        if isinstance(instances[index], Piecewise):  # a copy in a worker would have no solver
            yield index, _attach_solver(_compute_exact_curve(instances[index], box))
        else:
            remote_indices.append(index)
    tasks = [(instances[index], box) for index in remote_indices]
    with closing(executor), create_progress_bar(len(tasks), "instance", progress) as progress_bar:
        for task_index, result in executor.map(_compute_exact_curve, tasks):
            yield remote_indices[task_index], _attach_solver(result)
            progress_bar.update()


def _compute_exact_curve(instance: Any, box: Box) -> tuple[Piecewise, Solver] | Exception:
    """Return `(curve, solver)` for `instance` on the one free side of `box`, or else the error.

    The solver is the user's function behind an `envelope`, or None. It is returned separately
    because a curve that is pickled by a worker leaves it out.
    """
    (domain,) = box.sides
    try:
        if is_function(instance):
            from dispersion.tracing.tracer import trace

            def call_with_fixed(rho: Any) -> Any:
                return call_function(instance, box.add_fixed([rho]))

            curve = trace(instance if box.is_plain else call_with_fixed, domain)
        elif isinstance(instance, Piecewise):
            curve = instance.restrict(domain)
        else:
            curve = instance.curve(domain)
        return curve, curve._solver
    except (Exception, SystemExit) as error:
        error_type = TraceError if is_function(instance) else ValueError
        failure = error_type(describe_exception(error))
        failure.__cause__ = error
        return failure


def _attach_solver(result: tuple[Piecewise, Solver] | Exception) -> Piecewise | Exception:
    """Return a curve that came from a worker with its solver attached again, or else its error.

    The solver is the user's function behind an `envelope`, and a pickled curve leaves it out.
    """
    if isinstance(result, Exception):
        return result
    curve, solver = result
    curve._solver = solver
    return curve


def require_curves(
    instances: list[Any], results: dict[int, Piecewise | Exception]
) -> dict[int, Piecewise]:
    """Return `results` sorted by index. If any is an error, raise one that holds them all.

    `results` maps an index of `instances` to its curve or its error. The raised error has the
    attributes `curves` and `failures`.
    """
    results = dict(sorted(results.items()))
    curves = {i: result for i, result in results.items() if not isinstance(result, Exception)}
    failures = {i: result for i, result in results.items() if isinstance(result, Exception)}
    if not failures:
        return curves
    index, first_failure = next(iter(failures.items()))
    error_type = TraceError if isinstance(first_failure, TraceError) else ValueError
    error = error_type(
        f"instance {index}, {reprlib.repr(instances[index])}, failed: {first_failure}\n"
        f"{len(failures):,} of {len(instances):,} failed. This error's `curves` has the others."
    )
    vars(error).update(failures=failures, curves=list(map(curves.get, range(len(instances)))))
    raise error from first_failure.__cause__


def build_sampled_curves(
    log: EvaluationLog, instances: list[int], points: list[Point]
) -> dict[int, Piecewise]:
    """Return, by instance, the step function of its logged value at the nearest of `points`.

    `points` are sorted. Everywhere else, a curve is marked as possibly wrong. A function may begin
    to fail anywhere between a point with a value and one without, so the whole gap is undefined.
    """
    (domain,) = log.box.sides
    coordinates = np.array(points)[:, 0]
    curves = {}
    layouts: dict[bytes, tuple[Array, UncertainIntervals]] = {}
    for instance in instances:
        (values,) = log.get_matrix([instance], points)
        has_value = ~np.isnan(values)
        if not has_value.any():
            raise ValueError(f"instance {instance} failed {log.describe_failure(instance)}")
        key = has_value.tobytes()
        if key not in layouts:
            layouts[key] = _build_layout(coordinates, has_value, domain)
        edges, uncertain_intervals = layouts[key]
        table = Piecewise(edges, values[has_value]).simplified().table
        curves[instance] = Piecewise.from_table(table, uncertain_intervals)
    return curves


def _build_layout(
    coordinates: Array, has_value: Array, domain: Interval
) -> tuple[Array, UncertainIntervals]:
    """Return the piece edges of a curve sampled at `coordinates`, and the gaps between samples.

    `has_value` is false where the function failed. The curve may be wrong in any gap, and is
    undefined in one that contains a failure.
    """
    gap_has_failure = np.diff(np.flatnonzero(np.r_[True, has_value, True])) > 1
    coordinates = coordinates[has_value]
    above = np.nextafter(coordinates, math.inf)
    below = np.nextafter(coordinates, -math.inf)
    edges = np.maximum((coordinates[:-1] + coordinates[1:]) / 2, above[:-1])
    gaps = (
        UncertainInterval(first, last, is_failure=has_failure)
        for first, last, has_failure in zip(
            [domain[0], *above], [*below, domain[1]], gap_has_failure, strict=True
        )
    )
    return np.r_[domain[0], edges, domain[1]], UncertainIntervals.from_intervals(
        gaps, is_sampled=True
    )
