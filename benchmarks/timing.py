"""Measurement of run time and memory."""

import subprocess
import sys
import time

MEGABYTES_PER_KIBIBYTE = 1024 / 1e6  # /proc reports memory in KiB


def measure_seconds(function, repeats=5):
    """Return the shortest wall time, in seconds, of `repeats` calls of `function()`.

    The minimum excludes compilation, and most interference from other processes.
    """
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_process_megabytes(source_code, *arguments):
    """Return the peak resident memory of a new Python process that runs `source_code`.

    `arguments` are its command-line arguments. It works on Linux only.
    """
    print_peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", source_code + print_peak, *map(str, arguments)]
    peak_kibibytes = int(subprocess.check_output(command).split()[-1])
    return peak_kibibytes * MEGABYTES_PER_KIBIBYTE
