"""Registration and measurement of the benchmark case of an entry point."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tables import format_duration, format_ratio
from benchmarks.timing import MEGABYTES_PER_KIBIBYTE

HEADINGS = (
    "Entry point",
    "Sizes",
    "Small",
    "Usual",
    "10x",
    "Growth",
    "Memory",
    "Peer",
    "Speed against it",
)
MIN_TOTAL_SECONDS = 0.5  # calls are repeated for at least this long; empirical
MIN_SINGLE_CALL_SECONDS = 5  # a call that takes this long is not repeated; empirical


class Workload(NamedTuple):
    """The functions to time at one size. They take no arguments."""

    run_library: Callable[[], object]
    run_baseline: Callable[[], object] | None = None  # None if there is none, or it is too slow


class SubprocessMemory(NamedTuple):
    """What `run_library` returns if it does its work in another process."""

    peak_megabytes: float


class Case(NamedTuple):
    """The benchmark of one entry point."""

    title: str
    size_unit: str  # what a size counts, such as "curves"
    sizes: tuple[int, int, int]
    prepare: Callable[[int, np.random.Generator], Workload]  # takes a size, and is not timed
    baseline_name: str  # "" if there is no baseline


CASES: list[Case] = []


def register_case(title, size_unit, small_size, typical_size, baseline_name=""):
    """Return a decorator that adds a function `prepare(size, rng) -> Workload` to `CASES`.

    The case is measured at `small_size`, `typical_size` and ten times `typical_size`.
    """

    def register(prepare):
        """Append the case of `prepare` to `CASES`, and return `prepare` unchanged."""
        sizes = (small_size, typical_size, 10 * typical_size)
        CASES.append(Case(title, size_unit, sizes, prepare, baseline_name))
        return prepare

    return register


def measure_fastest_call(function):
    """Return the seconds of the fastest call of `function()`, repeated for half a second.

    It is called at least twice, unless the first call takes `MIN_SINGLE_CALL_SECONDS`.
    """
    durations = []
    total_seconds = 0.0
    while True:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
        total_seconds += durations[-1]
        required_seconds = MIN_SINGLE_CALL_SECONDS if len(durations) == 1 else MIN_TOTAL_SECONDS
        if total_seconds >= required_seconds:
            return min(durations)


def read_status_megabytes(field):
    """Return a memory `field` of /proc/self/status, such as "VmRSS", in megabytes."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * MEGABYTES_PER_KIBIBYTE


def measure_megabytes(function):
    """Return the peak rise in resident memory during `function()`, in megabytes. Linux only.

    If `function` returns a `SubprocessMemory`, the result is that process's peak instead.
    """
    ctypes.CDLL(None).malloc_trim(0)  # release freed memory, which would otherwise be reused
    Path("/proc/self/clear_refs").write_text("5")  # reset the peak, VmHWM
    initial_megabytes = read_status_megabytes("VmRSS")
    result = function()
    if isinstance(result, SubprocessMemory):
        return result.peak_megabytes
    return read_status_megabytes("VmHWM") - initial_megabytes


def format_speedup(speedup):
    """Return the ratio `speedup` as Markdown: bold if it is below 1, or a dash if it is None."""
    if speedup is None:
        return "–"
    if speedup < 1:
        return f"**{speedup:.2f}x**"
    return format_ratio(speedup)


def measure_case(case):
    """Time `case` at its three sizes, and return its table cells in the order of `HEADINGS`."""
    rng = np.random.default_rng()
    durations = []
    speedups = []
    for size in case.sizes:
        run_library, run_baseline = case.prepare(size, rng)
        if size != case.sizes[-1]:  # compile before timing
            run_library()
            if run_baseline is not None:
                run_baseline()
        library_seconds = measure_fastest_call(run_library)
        durations.append(library_seconds)
        if run_baseline is None:
            speedups.append(None)
        else:
            speedups.append(measure_fastest_call(run_baseline) / library_seconds)
    _, typical_seconds, large_seconds = durations
    return [
        case.title,
        " / ".join(f"{size:,}" for size in case.sizes) + f" {case.size_unit}",
        *map(format_duration, durations),
        f"{large_seconds / typical_seconds:.1f}x",
        f"{measure_megabytes(run_library):,.0f} MB",  # at the largest size
        case.baseline_name,
        " / ".join(map(format_speedup, speedups)) if case.baseline_name else "",
    ]
