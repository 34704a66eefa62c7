"""The result of `tune`: the best parameter, and what to expect from it on new instances."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import get_sign, get_worst_and_best, warn_user
from dispersion._typing import Array, Seed
from dispersion._validation import (
    convert_array,
    validate_count,
    validate_interval,
    validate_probability,
)
from dispersion.domains import Box
from dispersion.piecewise import TunableBatch
from dispersion.tuning.evaluation_matrix import EvaluationMatrix
from dispersion.tuning.formatting import format_entries, format_within
from dispersion.tuning.guarantee import (
    Guarantee,
    compute_confidence_bound,
    compute_deviation_bounds,
)
from dispersion.tuning.instance_weights import InstanceWeights
from dispersion.tuning.log import EvaluationLog
from dispersion.tuning.validation import CrossValidation, Estimate

_MAX_RADEMACHER_DRAWS = 10**6


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """The best `parameter`, the mean utility there, and the `interval` with that same mean.

    `value` is measured on the instances that chose the parameter, so it is optimistic. The methods
    say what to expect on new instances, if those, or their groups, are independent draws from the
    same source. After a search in a box, they search again on two halves of the instances, once for
    all calls and whatever `folds` and `rng` say. That takes at most the budget again.

    It pickles as data: with its curves, and without the functions that they came from.

    Attributes
    ----------
    parameter : float, int, ndarray or dict
        The best parameter, as the functions take it.
    value : float
        The mean utility there.
    interval : tuple or ndarray
        Where the mean is the same: an interval, one per free parameter, or a polygon's corners.
    exact : bool
        False if any utility was sampled, or a solver disagreed with its curve.
    minimise : bool
        Whether the utilities are costs.
    """

    parameter: Any
    value: float
    interval: Any
    exact: bool
    minimise: bool
    _point: float | Array  # the parameter's free sides, as floats
    _batch: TunableBatch
    _box: Box | None
    _sample: InstanceWeights
    _log: EvaluationLog | None = None  # if every instance is a function
    _validations: dict[tuple[int, int] | None, CrossValidation] = field(default_factory=dict)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle this result as plain data, in the format of `tuning.pickling`."""
        from dispersion.tuning.pickling import encode_tuning, unpickle_tuning

        return unpickle_tuning, (encode_tuning(self),)

    @property
    def curves(self) -> Any:
        """The utilities. For functions on a box, a row of values each, ordered as `mean` is."""
        return self._batch.values if isinstance(self._batch, EvaluationMatrix) else self._batch

    @property
    def _sign(self) -> float:
        return get_sign(self.minimise)

    @cached_property
    def mean(self) -> Any:
        """The mean utility as a function. For functions on a box, it is a dict of means by point.

        That dict has only the points that succeeded on all instances.
        """
        return self._batch.mean(self._sample.given_weights)

    def _cross_validate(self, folds: int, rng: Seed) -> CrossValidation:
        """Return each instance's held-out value over `folds` folds, as a `CrossValidation`.

        It is cached if `rng` is an integer. A warning is issued if a held-out evaluation failed.
        """
        key = (folds, rng) if isinstance(rng, int) else None  # other seeds give other folds
        if key is None or key not in self._validations:
            self._validations[key] = CrossValidation(
                self._batch, self._sample, self._sign, folds, rng
            )
        validation = self._validations[key]
        self._warn_about_failures(validation.held_out)
        return validation

    def _warn_about_failures(self, held_out: Array) -> None:
        """Warn if any instance's `held_out` value is NaN, which is a failed evaluation."""
        failed_instances = np.flatnonzero(np.isnan(held_out)).tolist()
        if not failed_instances:
            return
        instance = failed_instances[0]
        example = f"instance {instance} failed"
        if self._log:
            example += f" {self._log.describe_failure(instance)}"
        warn_user(
            f"{len(failed_instances):,} of {len(held_out):,} held-out evaluations failed, so "
            f"expect failures on new instances too: {example}. Their held-out values are NaN, and "
            "estimates are for instances that do not fail"
        )

    def held_out(self, folds: int = 10, rng: Seed = 0) -> Array:
        """Return each instance's utility at the parameter tuned on the folds that do not hold it.

        Parameters
        ----------
        folds : int, default=10
            The number of folds. It is reduced to the number of groups, if that is smaller.
        rng : int or Generator, default=0
            A seed or a numpy generator. With None, the randomness is fresh.

        Returns
        -------
        ndarray
            A value for each instance. It is NaN, with a warning, where that evaluation failed.
        """
        return self._cross_validate(folds, rng).held_out.copy()

    def cross_validated(self, folds: int = 10, rng: Seed = 0) -> Estimate:
        """Estimate the mean utility on new instances, with an error that allows for the tuning.

        Parameters
        ----------
        folds : int, default=10
            The number of folds. It is reduced to the number of groups, if that is smaller.
        rng : int or Generator, default=0
            A seed or a numpy generator. With None, the randomness is fresh.

        Returns
        -------
        Estimate
            The mean utility, and its standard error.
        """
        validation = self._cross_validate(folds, rng)
        return validation.estimate_mean(validation.held_out)

    def gain_over(self, baseline: Any, folds: int = 10, rng: Seed = 0) -> Estimate:
        """Estimate the gain over a fixed parameter, by cross-validation. Positive is good.

        The two are compared instance by instance. Functions get `baseline` without conversion,
        and it need not be in the domain.

        Parameters
        ----------
        baseline : float, array-like or any value
            The parameter to compare with.
        folds : int, default=10
            The number of folds. It is reduced to the number of groups, if that is smaller.
        rng : int or Generator, default=0
            A seed or a numpy generator. With None, the randomness is fresh.

        Returns
        -------
        Estimate
            The gain, and its standard error.
        """
        if self._log:
            values = self._log.evaluate_baseline(baseline)
        else:
            values = self._batch.evaluate_baseline(self._get_coordinates(baseline))
        return self.gain_over_values(values, folds, rng)

    def _get_coordinates(self, baseline: Any) -> Any:
        """Return `baseline` as a point of the curves, which know only the free parameters."""
        box = self._box
        if box is None or not (isinstance(baseline, dict) or (box.fixed and not box.named)):
            return baseline
        try:
            return np.squeeze(box.get_coordinates(baseline))
        except ValueError as error:
            raise ValueError(
                f"cannot evaluate this baseline without the functions, which a pickle does not "
                f"hold: {error}. Use gain_over_values()"
            ) from None

    def gain_over_values(self, values: ArrayLike, folds: int = 10, rng: Seed = 0) -> Estimate:
        """Estimate the gain over any other method, by cross-validation. Positive is good.

        Parameters
        ----------
        values : array-like
            The other method's result on each instance: in order, or by label in a dict or Series.
        folds : int, default=10
            The number of folds. It is reduced to the number of groups, if that is smaller.
        rng : int or Generator, default=0
            A seed or a numpy generator. With None, the randomness is fresh.

        Returns
        -------
        Estimate
            The gain, and its standard error.
        """
        values = convert_array(self._sample.order_like_instances("value", values))
        if values.shape != (len(self.curves),) or not np.isfinite(values).all():
            raise ValueError(f"expected {len(self.curves):,} finite values, one for each curve")
        validation = self._cross_validate(folds, rng)
        return validation.estimate_mean(self._sign * (validation.held_out - values) + 0.0)

    def guarantee(
        self,
        utility_range: Sequence[float],
        failure: float = 0.05,
        signs: int | None = None,
        rng: Seed = 0,
    ) -> Guarantee:
        """Return three bounds, each of which holds except with probability `failure`.

        `utility_range` must hold the utilities of all possible instances, not just of these. The
        Rademacher complexity is estimated from `signs` random sign vectors: by default 100, or 4
        for `Cells`. Where utilities were sampled, "every parameter" means all that could have been
        sampled, so the domain, `budget` and `initial` must not depend on these instances. An
        evaluation that fails counts as the worst of the range.

        Parameters
        ----------
        utility_range : (float, float)
            `(low, high)`, for all possible utilities.
        failure : float, default=0.05
            The probability ζ with which a bound may fail.
        signs : int, optional
            How many random sign vectors to use.
        rng : int or Generator, default=0
            A seed or a numpy generator. With None, the randomness is fresh.

        Returns
        -------
        Guarantee
            The guaranteed value, and two bounds on the deviation.
        """
        limits = validate_interval(utility_range, "utility_range")
        failure = validate_probability("failure", failure)
        if signs is None:
            signs = self._batch.rademacher_draw_count
        draw_count = validate_count("signs", signs, _MAX_RADEMACHER_DRAWS)
        worst, _ = get_worst_and_best(limits, self._sign)
        batch = self._batch.filled(worst)
        batch.require_within(*limits)
        value = compute_confidence_bound(
            batch, self._sample, self._point, self._sign, limits, failure
        )
        generator = np.random.default_rng(rng)
        deviations = compute_deviation_bounds(
            batch, self._sample, limits, failure, draw_count, generator
        )
        return Guarantee(value, *deviations)

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` of one row, to `concat` with others. `mean` has the curve."""
        import pandas as pd

        if entries := self._get_entries():
            row = {f"parameter_{name}": x for name, x in entries.items()} | {"value": self.value}
        else:
            left, right = self.interval
            row = {"parameter": self.parameter, "value": self.value, "left": left, "right": right}
        row |= {"instances": len(self.curves), "minimise": self.minimise, "exact": self.exact}
        return pd.DataFrame([row])

    def plot(self, ax: Any = None) -> Any:
        """Draw the mean utility, with the best parameter marked.

        One parameter gives a curve, and `Cells` give a map. Otherwise each parameter has a panel.
        After a search it shows every setting that was tried, at its estimated mean.

        Parameters
        ----------
        ax : matplotlib Axes or list of them, optional
            One for each panel. By default they are in a new figure.

        Returns
        -------
        matplotlib Axes or ndarray of them
            The panels.
        """
        from dispersion.tuning.plot import plot_tuning

        return plot_tuning(self, ax)

    def _get_entries(self) -> dict[Hashable, object]:
        """Return the parameter's entries by name or by index, or none if it is a single number."""
        if isinstance(self.parameter, np.ndarray):
            return dict(enumerate(self.parameter))
        return self.parameter if isinstance(self.parameter, dict) else {}

    def _format_parameter(self) -> str:
        """Return the parameter as text, with enough digits to give the same mean if retyped."""
        sides = self._box.sides if self._box else self._batch.sides
        if entries := self._get_entries():
            keys = self._box.free if self._box else range(len(sides))
            return format_entries(entries, dict(zip(keys, sides, strict=True)))
        text = format_within(self.parameter, sides[0])
        left, right = self.interval
        is_step_function = self.curves.degree == 0
        return repr(self.parameter) if is_step_function and not left < float(text) < right else text

    def __repr__(self) -> str:
        kind = "curves" if self.exact else "sampled curves"
        value_name = "cost" if self.minimise else "utility"
        return (
            f"<Tuning on {len(self.curves):,} {kind}: parameter {self._format_parameter()}, "
            f"mean {value_name} {self.value:.6g}>"
        )
