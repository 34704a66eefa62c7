"""Markdown tables of benchmark results."""

from typing import NamedTuple

COMPARISON_HEADINGS = ("Work", "Ours", "Against", "Theirs", "Result")


class ComparisonRow(NamedTuple):
    """The cells of a row that compares the library with a baseline, all as text."""

    description: str
    library_measurement: str
    baseline_name: str = ""
    baseline_measurement: str = ""
    result: str = ""


def print_row(*cells):
    """Print the strings `cells` as one row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*headings):
    """Print the heading row of a Markdown table, and the delimiter row below it."""
    print_row(*headings)
    print("|---" * len(headings) + "|", flush=True)


def format_duration(seconds):
    """Return `seconds` to three significant digits, in s, ms or µs."""
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds / 1e-3:.3g} ms"
    return f"{seconds / 1e-6:.3g} µs"


def format_ratio(ratio):
    """Return `ratio` as text such as "3.5x" or "1,200x", with one decimal if it is below 20."""
    decimals = 1 if ratio < 20 else 0
    return f"{ratio:,.{decimals}f}x"


def format_mean_and_error(samples, format_spec):
    """Return "mean ± standard error" of the 1-D array `samples`, each in `format_spec`."""
    standard_error = samples.std(ddof=1) / len(samples) ** 0.5
    return f"{samples.mean():+{format_spec}} ± {standard_error:{format_spec}}"


def make_speedup_row(description, library_seconds, baseline_name, baseline_seconds):
    """Return a `ComparisonRow` that says how many times faster the library is than a baseline."""
    return ComparisonRow(
        description,
        format_duration(library_seconds),
        baseline_name,
        format_duration(baseline_seconds),
        f"{format_ratio(baseline_seconds / library_seconds)} faster",
    )


def make_cost_row(description, library_seconds, baseline_name, baseline_seconds):
    """Return a `ComparisonRow` that gives the library's time as a multiple of a baseline's."""
    return ComparisonRow(
        description,
        format_duration(library_seconds),
        baseline_name,
        format_duration(baseline_seconds),
        f"{library_seconds / baseline_seconds:.1f}x the cost",
    )


def make_memory_row(description, peak_megabytes):
    """Return a `ComparisonRow` for the peak memory of a whole process, with no baseline."""
    return ComparisonRow(description, f"{peak_megabytes:,.0f} MB", result="whole process")


def append_value_gain(row, relative_gain):
    """Return a copy of `row` whose result also gives the library's relative gain in tuned value."""
    return row._replace(result=f"{row.result}, value {relative_gain:+.3%}")
