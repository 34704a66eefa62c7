"""Runs the command for `python -m dispersion`."""

import sys

from dispersion.cli import run_command

sys.exit(run_command())
