"""The command's output: a text report, JSON or a plot."""

import json
from dataclasses import asdict

import numpy as np

from dispersion import Estimate, Tuning
from dispersion._plotting import GREY
from dispersion._typing import Interval
from dispersion.cli.families import FAMILIES
from dispersion.cli.results import NonprivateResult, PrivateResult

_LABEL_WIDTH = 17  # the longest label, "private reserve" or "cross-validated", and two spaces
_MIN_SIGNIFICANT_DIGITS = 4  # a choice for readability
_MAX_SIGNIFICANT_DIGITS = 17  # enough to identify any float64
# A printed number may differ from the exact one by the best interval's width divided by this.
_ROUNDING_TOLERANCE_DIVISOR = 100


def print_result(result: NonprivateResult | PrivateResult, *, as_json: bool) -> None:
    """Print `result` to standard output, as JSON or as a text report."""
    print(_format_json(result) if as_json else _format_report(result), flush=True)


def _format_json(result: NonprivateResult | PrivateResult) -> str:
    """Return `result` as an indented JSON object, in which an `Estimate` is a nested object."""
    fields = {
        name: value._asdict() if isinstance(value, Estimate) else value
        for name, value in asdict(result).items()
    }
    return json.dumps(fields, indent=2)


def _format_report(result: NonprivateResult | PrivateResult) -> str:
    """Return `result` as lines of text, each with a label and a value in aligned columns."""
    config = FAMILIES[result.family]
    if isinstance(result, PrivateResult):
        rows = _format_private_rows(result, config.parameter_name)
    else:
        rows = _format_nonprivate_rows(result, config.parameter_name)
    if result.normalisation == "none":
        rows["normalised"] = "no: the files' own units"
    else:
        rows["normalised"] = f"each value is divided by {config.upper_bound_description}"
    return "\n".join(f"{label:<{_LABEL_WIDTH}}{text}" for label, text in rows.items())


def _format_private_rows(result: PrivateResult, parameter_name: str) -> dict[str, str]:
    """Return the text of each row of the report on a private `result`, by the row's label."""
    low, high = result.utility_range
    return {
        f"private {parameter_name}": repr(result.parameter),
        "epsilon": f"{result.epsilon:g}, when one instance is replaced",
        "clipped to": f"[{low:g}, {high:g}]",
    }


def _format_nonprivate_rows(result: NonprivateResult, parameter_name: str) -> dict[str, str]:
    """Return the text of each row of the report on a non-private `result`, by the row's label."""
    instances = f"{result.instances:,}"
    if result.draws > 1:
        instances += f", with {result.draws:,} draws each"

    low, high = result.domain
    left, right = result.interval
    parameter, left_text, right_text = _format_optimum(result.parameter, result.interval)
    closing_bracket = "]" if right in (left, high) else ")"

    baseline = f"{parameter_name} = {result.baseline_parameter:g}"
    gain = f"{result.gain:+.4g}"
    if result.relative_gain is not None:
        gain += f" ({100 * result.relative_gain:+.3g}%)"

    estimate = result.cross_validated_gain
    if estimate is None:
        cross_validated_gain = "needs at least two instances; a gain on one may be sampling error"
    else:
        cross_validated_gain = (
            f"{estimate.value:+.4g} (standard error {estimate.standard_error:.2g}), "
            "the gain to expect on new instances"
        )
    return {
        "instances": instances,
        f"best {parameter_name}": f"{parameter}, searched over [{low:g}, {high:g}]",
        "interval": f"[{left_text}, {right_text}{closing_bracket}",
        "mean value": f"{result.value:.8g}",
        f"at {baseline}": f"{result.baseline_value:.8g}",
        "gain": f"{gain} over {baseline}, on the instances used to tune",
        "cross-validated": cross_validated_gain,
    }


def _format_optimum(parameter: float, interval: Interval) -> list[str]:
    """Return the texts of `parameter` and of the left and right ends of its best `interval`.

    They have enough significant digits for the printed parameter to lie in the interval too.
    """
    left, right = interval
    numbers = (parameter, left, right)
    tolerance = (right - left) / _ROUNDING_TOLERANCE_DIVISOR
    for digit_count in range(_MIN_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS + 1):
        texts = [
            np.format_float_positional(number, digit_count, fractional=False, trim="-")
            for number in numbers
        ]
        errors = [abs(float(text) - number) for text, number in zip(texts, numbers, strict=True)]
        if max(errors) <= tolerance:
            break
    return texts


def save_plot(path: str, result: NonprivateResult, tuning: Tuning) -> None:
    """Save a plot of the mean curve of `tuning` to `path`, with the baseline of `result` marked."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from dispersion.reporting.style import STYLE

    parameter_name = FAMILIES[result.family].parameter_name
    utility_name = "value" if result.normalisation == "none" else "share of the upper bound"
    baseline_label = f"{parameter_name} = {result.baseline_parameter:g}"
    with rc_context(STYLE):
        figure = Figure()
        ax = tuning.plot(figure.subplots())
        ax.plot(
            result.baseline_parameter, result.baseline_value, "s", color=GREY, label=baseline_label
        )
        ax.set(xlabel=parameter_name, ylabel=f"mean {utility_name}")
        ax.legend()
        figure.savefig(path)
