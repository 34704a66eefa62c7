"""The black-box tuners that the library is compared with.

A `tune_with_*` function minimises the mean of cost `functions` in a `Task`'s box, with `budget`
evaluations per instance. It returns its best setting, as a dict of parameters by name.
"""

import math
import time
import warnings
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import optuna
from scipy import stats
from scipy.special import ndtr
from scipy.stats import qmc

from benchmarks.tables import append_value_gain, make_speedup_row
from benchmarks.timing import measure_seconds

optuna.logging.set_verbosity(optuna.logging.ERROR)

TRIAL_COUNT = 200  # the budget of a baseline that evaluates every instance in each trial
# scipy's `wilcoxon` uses the normal approximation above these sample sizes.
MAX_EXACT_TEST_SIZE = 50
MAX_EXACT_TEST_SIZE_WITH_TIES = 13


def suggest_rho(domain, trial):
    """Return the value in the interval `domain` that an Optuna `trial` suggests."""
    return trial.suggest_float("rho", *domain)


def time_tpe_maximization(objective, domain, seed):
    """Maximise `objective(rho)` on the interval `domain` with `TRIAL_COUNT` trials of Optuna's TPE.

    Returns `(seconds, best_rho)`.
    """
    objective(domain[1])  # compile it before timing
    start_time = time.perf_counter()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(lambda trial: objective(suggest_rho(domain, trial)), n_trials=TRIAL_COUNT)
    return time.perf_counter() - start_time, study.best_params["rho"]


def compare_with_tpe(description, tune_exactly, objective, domain, rng):
    """Return a `ComparisonRow` of `tune_exactly()` against TPE, in time and in `objective` value.

    `tune_exactly` returns a `Tuning` that maximises `objective(rho)` on the interval `domain`.
    """
    tpe_seconds, tpe_rho = time_tpe_maximization(objective, domain, rng.integers(2**31))
    value_ratio = objective(tune_exactly().parameter) / objective(tpe_rho)
    baseline_name = f"Optuna TPE, {TRIAL_COUNT} trials"
    row = make_speedup_row(description, measure_seconds(tune_exactly), baseline_name, tpe_seconds)
    return append_value_gain(row, value_ratio - 1)


def maximize_until_timeout(objective, suggest_argument, timeout_seconds):
    """Return the best argument of `objective` that Optuna finds in `timeout_seconds`.

    `suggest_argument(trial)` builds an argument from an Optuna trial.
    """
    study = optuna.create_study(direction="maximize")
    study.optimize(lambda trial: objective(suggest_argument(trial)), timeout=timeout_seconds)
    return suggest_argument(study.best_trial)


def compute_cost(function, setting, failure_cost=math.inf):
    """Return `function(**setting)`, or `failure_cost` if that raises `ArithmeticError`."""
    try:
        return function(**setting)
    except ArithmeticError:
        return failure_cost


def _compute_mean_cost(functions, setting):
    """Return the mean cost of `functions` at `setting`, which is infinite if any of them fails."""
    return np.mean([compute_cost(function, setting) for function in functions])


def _suggest_setting(trial, task):
    """Return the parameters, by name, that an Optuna `trial` suggests in the box of `task`."""
    setting = {}
    for name, (low, high) in task.box.items():
        suggest = trial.suggest_int if name in task.integer else trial.suggest_float
        setting[name] = suggest(name, low, high, log=name in task.log)
    return setting


def tune_with_sampler(sampler_class, functions, task, budget, seed):
    """Return the setting with the least mean cost in `budget` trials of an Optuna sampler."""
    study = optuna.create_study(sampler=sampler_class(seed=seed))
    study.optimize(
        lambda trial: _compute_mean_cost(functions, _suggest_setting(trial, task)), n_trials=budget
    )
    return min(study.trials, key=lambda trial: trial.value).params


def _convert_unit_point(unit_point, task):
    """Return the parameters, by name, at which a point of the unit cube lies in `task`'s box."""
    setting = {}
    for (name, (low, high)), coordinate in zip(task.box.items(), unit_point, strict=True):
        if name in task.log:
            value = low * (high / low) ** coordinate
        else:
            value = low + coordinate * (high - low)
        setting[name] = round(value) if name in task.integer else float(value)
    return setting


def _select_best_setting(unit_points, functions, task):
    """Return the setting of least mean cost among `unit_points`, of shape (points, parameters)."""
    settings = [_convert_unit_point(unit_point, task) for unit_point in unit_points]
    mean_costs = [_compute_mean_cost(functions, setting) for setting in settings]
    return settings[np.argmin(mean_costs)]


def tune_with_sobol(functions, task, budget, seed):
    """Return the setting with the least mean cost among `budget` points of a Sobol sequence."""
    exponent = math.ceil(math.log2(budget))  # scipy warns unless it draws a power of two
    unit_points = qmc.Sobol(len(task.box), seed=seed).random_base2(exponent)[:budget]
    return _select_best_setting(unit_points, functions, task)


def tune_with_lattice(functions, task, budget):
    """Return the setting with the least mean cost among `budget` points of a fixed lattice.

    The first parameter is evenly spaced, and the others follow a Kronecker sequence.
    """
    dimension = len(task.box) - 1
    # The generalised golden ratio is the positive root of x^(dimension + 1) = x + 1.
    golden_ratio = np.roots([1, *np.zeros(dimension - 1), -1, -1]).real.max()
    strides = golden_ratio ** -np.arange(1, dimension + 1)
    kronecker_points = (0.5 + np.outer(np.arange(budget), strides)) % 1
    unit_points = np.c_[np.linspace(0, 1, budget), kronecker_points]
    return _select_best_setting(unit_points, functions, task)


def _run_signed_rank_test(differences, alternative, zero_method):
    """Return an object with the `pvalue` of Wilcoxon's test that `differences` tend to be positive.

    It replaces `scipy.stats.wilcoxon`, which enumerates all sign patterns if there are ties. The
    other two arguments are ignored, and assumed to be "greater" and "zsplit".
    """
    ranks = (2 * stats.rankdata(abs(differences))).astype(int)  # doubled, so ties give integers
    is_nonzero = differences != 0
    positive_rank_sum = ranks[differences > 0].sum()
    has_ties = len(set(ranks)) < len(ranks) or not is_nonzero.all()
    max_exact_size = MAX_EXACT_TEST_SIZE_WITH_TIES if has_ties else MAX_EXACT_TEST_SIZE
    if len(ranks) > max_exact_size:
        z_score = (2 * positive_rank_sum - ranks[is_nonzero].sum()) / np.sqrt(ranks @ ranks)
        return SimpleNamespace(pvalue=ndtr(-z_score))
    # The null distribution of the rank sum, to which each rank is added with probability 1/2.
    probabilities = np.zeros(ranks.sum() + 1)
    probabilities[0] = 1.0
    for rank in ranks[is_nonzero]:
        probabilities = (probabilities + np.roll(probabilities, rank)) / 2
    return SimpleNamespace(pvalue=probabilities[positive_rank_sum:].sum())


def _evaluate_until_pruned(trial, functions, setting, rng):
    """Return the costs of `setting` on `functions` in random order, reporting each to `trial`.

    It stops after a failure, whose cost is infinite, or when Optuna prunes the trial.
    """
    costs = []
    for instance_index in rng.permutation(len(functions)).tolist():
        cost = compute_cost(functions[instance_index], setting)
        costs.append(cost)
        if cost == math.inf:
            break
        trial.report(cost, instance_index)
        if trial.should_prune():
            break
    return costs


def tune_with_racing(functions, task, budget, seed):
    """Return the best fully evaluated setting of TPE with Optuna's `WilcoxonPruner`, or None.

    It follows Optuna's tutorial, and stops after `budget` evaluations per instance on average.
    """
    rng = np.random.default_rng(seed)
    evaluation_count = 0
    best_cost = math.inf
    best_setting = None
    with warnings.catch_warnings(action="ignore"):  # Optuna warns that the pruner is experimental
        pruner = optuna.pruners.WilcoxonPruner(p_threshold=0.1)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
        while evaluation_count < budget * len(functions):
            trial = study.ask()
            setting = _suggest_setting(trial, task)
            costs = _evaluate_until_pruned(trial, functions, setting, rng)
            mean_cost = np.mean(costs)
            study.tell(trial, mean_cost)  # a pruned trial's estimate still guides TPE
            evaluation_count += len(costs)
            if len(costs) == len(functions) and mean_cost < best_cost:
                best_cost = mean_cost
                best_setting = setting
    return best_setting


def tune_with_fast_racing(functions, task, budget, seed):
    """Return the setting that `tune_with_racing` finds, with a faster signed-rank test.

    If costs have ties, scipy's test takes minutes per study.
    """
    stats_module = SimpleNamespace(wilcoxon=_run_signed_rank_test)
    with mock.patch("optuna.pruners._wilcoxon.ss", stats_module):
        return tune_with_racing(functions, task, budget, seed)


BASELINE_TUNERS = {
    "TPE": partial(tune_with_sampler, optuna.samplers.TPESampler),
    "CMA-ES": partial(tune_with_sampler, optuna.samplers.CmaEsSampler),
    "a fixed design": tune_with_sobol,
    "TPE with racing": tune_with_fast_racing,
}
