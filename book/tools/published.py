"""A summary of every published number, kept in book/published.json to detect any change."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np

from book.tools import chapters, results
from dispersion.reporting.claims import Claim
from dispersion.reporting.figure_data import NUMERIC_COLUMNS

PUBLISHED_PATH = chapters.ROOT / "book" / "published.json"

# arcsinh(scale * x) is logarithmic above |x| = 1 / scale, so small and large values both affect
# a mean. The value is empirical, and published.json depends on it.
_ARCSINH_SCALE = 1e6


def format_claim_key(chapter: Path, claim: Claim) -> str:
    """Return the key of `claim` in published.json: its chapter, verdict, name and controls."""
    control_names = "".join(f" ({name})" for name in claim.controls)
    return f"{chapter.stem}: [{claim.verdict}] {claim.name}{control_names}"


def load_published_numbers() -> dict[str, list[float]]:
    """Return the contents of published.json: numbers by claim key or figure label."""
    numbers: dict[str, list[float]] = json.loads(PUBLISHED_PATH.read_text(encoding="utf-8"))
    return numbers


def _summarize_claim(claim: Claim) -> list[float]:
    """Return the measured value, margin, bounds and control values of `claim` that are finite."""
    control_values = [value for value, _ in claim.controls.values()]
    values = [*claim.measured, claim.at_least, claim.at_most, *control_values]
    return [value for value in values if math.isfinite(value)]


def _summarize_figure(figure: chapters.Figure) -> list[float]:
    """Return the row count of `figure`'s CSV, then each numeric column's mean on an arcsinh scale.

    An empty field counts as 0.
    """
    rows = list(csv.DictReader(io.StringIO(figure.files["csv"].decode())))
    values = np.array([[float(row[column] or 0) for column in NUMERIC_COLUMNS] for row in rows])
    column_means = np.mean(np.arcsinh(_ARCSINH_SCALE * values), axis=0)
    return [len(rows), *column_means]


def collect_built_numbers() -> dict[str, list[float]]:
    """Return numbers that summarise each claim, sweep and figure of the last build, by key."""
    numbers = {}
    for chapter in chapters.LISTED_CHAPTERS:
        notebook = results.load_result(chapter)
        for _, claim in chapters.iter_claims(notebook):
            numbers[format_claim_key(chapter, claim)] = _summarize_claim(claim)
        for growth in chapters.iter_sweeps(notebook):
            key = f"{chapter.stem}: {growth.quantity} against {growth.parameter}"
            numbers[key] = [growth.exponent, growth.margin, growth.predicted_exponent]
        for figure in chapters.iter_figures(notebook):
            numbers[figure.label] = _summarize_figure(figure)
    return numbers


def save_built_numbers() -> None:
    """Overwrite published.json with the last build's numbers, to 10 digits and one key a line."""
    lines = []
    for key, values in collect_built_numbers().items():
        formatted_values = ", ".join(f"{value:.10g}" for value in values)
        lines.append(f"{json.dumps(key, ensure_ascii=False)}: [{formatted_values}]")
    PUBLISHED_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
