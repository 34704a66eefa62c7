"""`tune`: chooses how to evaluate a batch of instances, and selects one parameter for it."""

import os
import reprlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import are_arrays_close, get_labels, get_sign
from dispersion._validation import TraceError, validate_count, validate_flag, validate_instances
from dispersion.domains import MAX_PARAMETERS, Box, Flags
from dispersion.piecewise import Curves, Piecewise, TunableBatch, create_batch
from dispersion.tuning.box_search import search_box
from dispersion.tuning.curves import (
    MAX_BUDGET,
    build_sampled_curves,
    is_function,
    iter_exact_curves,
    require_curves,
)
from dispersion.tuning.evaluation_matrix import EvaluationMatrix
from dispersion.tuning.executor import Executor
from dispersion.tuning.grid import build_grid, evaluate_grid
from dispersion.tuning.instance_weights import InstanceWeights
from dispersion.tuning.log import EvaluationLog, Point
from dispersion.tuning.log_file import LogFile, describe_problem
from dispersion.tuning.result import Tuning

_MIN_SEARCH_BUDGET_FOR_REPEAT = 5  # the determinism check would take too much of a smaller one


def tune(
    curves: Iterable[Any],
    domain: Any = None,
    *,
    minimise: bool = False,
    exact: bool = False,
    budget: int = 200,
    initial: Iterable[Any] | None = None,
    storage: str | os.PathLike[str] | None = None,
    log: Flags = False,
    integer: Flags = False,
    weights: ArrayLike | None = None,
    groups: Iterable[Hashable] | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Tuning:
    """Return the maximiser, or minimiser, of the mean over a batch of instances.

    `Piecewise`, `Cells` and `Separable` utilities need no `domain`, and are tuned exactly: to the
    middle of the widest best region.

    With a `domain`, each instance is a function, which is only ever called with ordinary numbers.
    On an interval it is evaluated at `budget` evenly spaced points, and once more to notice if it
    is random. With `exact` it is traced instead, or the call raises `TraceError`.

    With two to five parameters, `tune` searches: it compares settings on a few instances each, and
    spends at most `budget` evaluations per instance on average. A real parameter moves in steps of
    a thousandth of its range, or of 1/`budget`. The same input gives the same answer. A box of
    integers that fits the budget is evaluated at every point.

    An evaluation fails if it raises, exits, ends its worker process, or returns no finite number.
    A setting at which any instance fails is never chosen. Ctrl-C gives the best setting so far.

    Parameters
    ----------
    curves : iterable
        For each instance, a `Piecewise`, `Cells` or `Separable`; with a domain, a function or a
        `Family`.
    domain : pair, list of pairs or dict, optional
        An interval `(low, high)` for each parameter; functions and instances need one. With a list,
        a function takes an array, which holds Python objects if any range is integer. With a dict,
        it takes each parameter as a keyword. Equal ends fix a parameter, as does a value in a dict.
    minimise : bool, default=False
        Whether lower is better.
    exact : bool, default=False
        Whether to trace the functions, and to raise `TraceError` unless the result is exact.
    budget : int, default=200
        The number of evaluations to spend on each instance.
    initial : list of settings, optional
        Settings in the domain, each in the form that a function takes, such as today's default.
        They are evaluated on all instances, within the budget. The result is never worse there.
    storage : str or path, optional
        A SQLite file that keeps every evaluation as it finishes, including those of
        `cross_validated` and `gain_over`. The same call again resumes from it, and tries failed
        evaluations again. The functions must be deterministic.
    log : bool or list, default=False
        Which parameters are on a log scale: one flag for all, a flag for each, or their names.
    integer : bool or list, default=False
        Which parameters are integers, in the same forms as `log`.
    weights : array-like, optional
        A weight for each instance in the mean: in the order of `curves`, or matched by label if
        both are pandas Series.
    groups : iterable, optional
        A label for each instance, ordered or matched like `weights`. Instances with one label, such
        as the draws for one graph, stay in one fold and count as one in the standard errors.
    n_jobs : int, optional
        How many processes to use; -1 is one a core.
    progress : bool, default=True
        Whether long work shows a progress bar.

    Returns
    -------
    Tuning
        The best parameter, with methods that say whether it will hold.

    Examples
    --------
    >>> import dispersion as dp
    >>> best = dp.tune([lambda rho: rho > 1, lambda rho: 2 * (rho < 2)], (0, 3), exact=True)
    >>> best.parameter, best.value, best.exact
    (1.5, 1.5, True)
    >>> def score(rate, depth):
    ...     return -abs(rate - 0.1) - abs(depth - 4)
    ...
    >>> box = {"rate": (0.01, 1), "depth": (1, 8)}
    >>> best = dp.tune([score], box, log=["rate"], integer=["depth"])
    >>> best.parameter["depth"], round(best.parameter["rate"], 2)
    (4, 0.1)
    """
    sign = get_sign(minimise)
    exact = validate_flag("exact", exact)
    budget = validate_count("budget", budget, MAX_BUDGET)
    labels = get_labels(curves)
    if domain is None:
        if log is not False or integer is not False or storage is not None or initial is not None:
            raise ValueError("`log`, `integer`, `initial` and `storage` need a domain")
        batch = _create_tunable_batch(curves)
        result = _select_best(
            batch, InstanceWeights(len(batch), weights, groups, labels), sign, batch.exact
        )
        return _require_exact(result) if exact else result

    # Every argument is checked before any function is called, so that a mistake wastes no work.
    instances = validate_instances(curves)
    sample = InstanceWeights(len(instances), weights, groups, labels)
    box = Box(domain, log=log, integer=integer)
    initial_points = [] if initial is None else _validate_initial(initial, box, budget)
    method = _choose_method(instances, box, budget, exact)
    log_file = None
    if storage is not None:
        if method in (_Method.GIVEN_UTILITIES, _Method.EXACT_CURVES):
            raise ValueError(
                "`storage` keeps evaluations of functions, and this call makes exact curves. "
                "Leave it out, and pickle the result"
            )
        log_file = LogFile(storage, describe_problem(box, len(instances), labels))
    has_budget_for_repeat = budget - len(initial_points) >= _MIN_SEARCH_BUDGET_FOR_REPEAT
    evaluations = EvaluationLog(
        instances,
        box,
        Executor(n_jobs),
        progress=progress,
        check_determinism=method is not _Method.SEARCH or has_budget_for_repeat,
        file=log_file,
    )
    result = _tune_on_domain(method, evaluations, sample, sign, budget, initial_points)
    evaluations.warn_about_outcomes()
    if all(map(is_function, instances)) and len(result.curves) == len(instances):
        result = replace(result, _log=evaluations)
    return _require_exact(result) if exact and not evaluations.is_interrupted else result


class _Method(Enum):
    """How the utilities on a domain are obtained."""

    GIVEN_UTILITIES = auto()  # `Cells` or `Separable` utilities on this very box
    EXACT_CURVES = auto()  # traced functions, or the curves of families
    GRID = auto()  # on an interval, or at every point of a box of integers
    SEARCH = auto()


def _create_tunable_batch(utilities: Iterable[Any]) -> TunableBatch:
    """Return `utilities` as a batch, or raise `TypeError` if their optimum is not known."""
    batch = create_batch(utilities)
    if not isinstance(batch, TunableBatch):
        raise TypeError(
            "expected utilities that are all Piecewise, all Cells or all Separable, got "
            f"{', '.join(sorted({type(utility).__name__ for utility in batch}))}. "
            "Functions and instances need a domain: tune(functions, (low, high))"
        )
    return batch


def _choose_method(instances: list[Any], box: Box, budget: int, exact: bool) -> _Method:
    """Return how to evaluate `instances` on `box`: as given, as curves, by grid or by search.

    Raise `ValueError` for too many parameters, and `TraceError` if `exact` cannot be met.
    """
    if box.is_plain and all(getattr(each, "domain", None) == box.sides for each in instances):
        return _Method.GIVEN_UTILITIES
    if box.dimension > MAX_PARAMETERS:
        raise ValueError(f"at most {MAX_PARAMETERS} parameters, got {box.dimension}")
    if box.size <= budget:
        return _Method.GRID
    is_real_interval = box.dimension == 1 and not box.integer[0]
    if is_real_interval and (exact or not any(map(is_function, instances))):
        return _Method.EXACT_CURVES
    if exact:
        raise TraceError(
            "exact=True needs one real parameter, or whole ones with no more settings than the "
            "budget. For an exact solver of two parameters, call envelope()"
        )
    return _Method.GRID if box.dimension == 1 else _Method.SEARCH


def _validate_initial(initial: Iterable[Any], box: Box, budget: int) -> list[Point]:
    """Return the distinct points of the `initial` settings, which must lie in `box`."""
    if isinstance(initial, Mapping | str) or not isinstance(initial, Iterable):
        raise TypeError(f"initial must be a list of settings: write [{reprlib.repr(initial)}]")
    points = []
    for index, setting in enumerate(initial):
        try:
            point = box.get_coordinates(setting)
        except (TypeError, ValueError) as error:
            raise type(error)(f"initial[{index}]: {error}") from None
        for key, x, (low, high), is_integer in zip(
            box.free, point, box.sides, box.integer, strict=True
        ):
            if not low <= x <= high or (is_integer and x % 1):
                raise ValueError(
                    f"initial[{index}]: parameter {key!r} must be "
                    f"{'an integer' if is_integer else 'a number'} in [{low}, {high}], got {x}. "
                    "To compare with a setting outside the domain, call gain_over()"
                )
        points.append(point)
    points = list(dict.fromkeys(points))
    if len(points) > budget:
        raise ValueError(f"{len(points):,} initial settings do not fit in budget={budget:,}")
    return points


def _tune_on_domain(
    method: _Method,
    log: EvaluationLog,
    sample: InstanceWeights,
    sign: float,
    budget: int,
    initial: list[Point],
) -> Tuning:
    """Evaluate the instances of `log` by `method`, and return the best parameter.

    `sample` has their weights, and `sign` is -1 for costs and else 1. `budget` is the evaluations
    per instance, which include the user's `initial` points.
    """
    box = log.box
    curves: dict[int, Piecewise] = {}
    if box.dimension == 1 and method is not _Method.GIVEN_UTILITIES:
        curves = _compute_exact_curves(log, trace_functions=method is _Method.EXACT_CURVES)
        if log.is_interrupted:
            return _select_best(
                Curves(curves.values()), sample.select(list(curves)), sign, False, box
            )
        log.functions = [
            each if is_function(each) else curves[index] for index, each in enumerate(log.functions)
        ]
    log.load()
    if method is _Method.SEARCH:
        return _select_best(
            search_box(log, sample, sign, budget, initial), sample, sign, False, box
        )
    if method is _Method.GRID:
        batch = _evaluate_on_grid(log, curves, sample, budget, initial)
        is_exact = box.size <= budget and log.is_deterministic and not log.is_interrupted
        return _select_best(batch, sample, sign, is_exact, box)
    batch = _create_tunable_batch(curves.values() or log.functions)
    return _prefer_initial(_select_best(batch, sample, sign, batch.exact, box), log, initial)


def _compute_exact_curves(log: EvaluationLog, trace_functions: bool) -> dict[int, Piecewise]:
    """Return the exact curves of the instances of `log`, by index.

    Functions are left out unless `trace_functions` is true. After Ctrl-C, return the curves that
    are finished, or raise `KeyboardInterrupt` if there are none.
    """
    instances = log.functions
    indices = [i for i, each in enumerate(instances) if trace_functions or not is_function(each)]
    results = {}
    try:
        for index, result in iter_exact_curves(
            instances, indices, log.box, log.executor, log.progress
        ):
            results[index] = result
    except KeyboardInterrupt:
        if not results:
            raise
        log.report_interrupt(f"on only {len(results):,} of the {len(instances):,} instances")
    return require_curves(instances, results)


def _evaluate_on_grid(
    log: EvaluationLog,
    exact_curves: dict[int, Piecewise],
    sample: InstanceWeights,
    budget: int,
    initial: list[Point],
) -> TunableBatch:
    """Return sampled curves on an interval, or the matrix of values in a box of integers.

    The grid has at most `budget` points, including the `initial` ones. On a real interval, the
    instances in `exact_curves` keep those curves, and are not evaluated.
    """
    box = log.box
    # On an integer range even exact curves are sampled, so that only integers can be chosen.
    instances = [i for i in range(sample.count) if box.integer[0] or i not in exact_curves]
    grid = build_grid(box, budget, initial)
    points = evaluate_grid(log, instances, grid, len(initial))
    if box.dimension == 1:
        curves = exact_curves | build_sampled_curves(log, instances, points)
        return Curves(curves[index] for index in range(sample.count))
    values = log.get_matrix(instances, points)
    means = np.average(values, 0, sample.weights)
    is_valid = ~np.isnan(means)
    coordinates = np.array(points)
    return EvaluationMatrix(
        values[:, is_valid], coordinates[is_valid], len(grid), coordinates, means
    )


def _select_best(
    batch: TunableBatch,
    sample: InstanceWeights,
    sign: float,
    is_exact: bool,
    box: Box | None = None,
) -> Tuning:
    """Return the `Tuning` that maximises `sign` times the mean of `batch`, weighted by `sample`.

    It is exact if `is_exact`, unless a user's solver disagrees with its curve at that point. `box`,
    if given, converts the point to the form that the functions take.
    """
    point, interval = batch.best(sign, sample.given_weights)
    batch.require_resolved(point, sign * sample.weights)
    values = batch.evaluate_with_solver(point)
    return Tuning(
        parameter=box.build_argument(point) if box else point,
        value=sample.compute_mean(values),
        interval=interval,
        exact=is_exact and are_arrays_close(values, batch(point)),
        minimise=sign < 0,
        _point=point,
        _batch=batch,
        _box=box,
        _sample=sample,
    )


def _prefer_initial(result: Tuning, log: EvaluationLog, initial: list[Point]) -> Tuning:
    """Return `result`, or a copy with the best of the user's `initial` points if that is better.

    They are evaluated directly, through `log`: at a tie, a function can beat its exact curve.
    """
    if not initial:
        return result
    instances = range(len(log.functions))
    with log.open(len(instances) * len(initial)):
        log.evaluate(dict.fromkeys(instances, initial))
    for point, values in zip(initial, log.get_matrix(instances, initial).T, strict=True):
        value = result._sample.compute_mean(values)
        if value < result.value if result.minimise else value > result.value:
            intervals = tuple(zip(point, point, strict=True))
            result = replace(
                result,
                parameter=log.box.build_argument(point),
                value=value,
                interval=intervals if len(point) > 1 else intervals[0],
                _point=np.array(point) if len(point) > 1 else point[0],
            )
    return result


def _require_exact(result: Tuning) -> Tuning:
    """Return `result`, or raise `TraceError` if it is not exact."""
    if not result.exact:
        raise TraceError(
            "the result cannot be exact: a curve was sampled, a function is random, or a solver "
            "chooses freely among tied solutions"
        )
    return result
