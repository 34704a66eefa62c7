"""The `dispersion` command."""

import signal
import sys
from collections.abc import Sequence

from dispersion.cli.errors import format_cli_message
from dispersion.cli.options import parse_arguments
from dispersion.cli.output import print_result, save_plot
from dispersion.cli.results import compute_private_result, tune_nonprivate


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, or those of `sys.argv`, and return its exit status.

    The status is 1 for invalid or unreadable input. A usage error raises `SystemExit`.
    """
    options = parse_arguments(arguments)
    try:
        if options.epsilon is None:
            result, tuning = tune_nonprivate(options)
            print_result(result, as_json=options.json)
            if options.plot:
                save_plot(options.plot, result, tuning)
        else:
            print_result(compute_private_result(options), as_json=options.json)
    except (ValueError, OSError) as error:
        print(f"dispersion: {format_cli_message(error)}", file=sys.stderr)
        return 1
    return 0


def run_command() -> int:
    """Run `main` as the entry point of a process, and return its exit status.

    SIGINT gets its default action, so that Ctrl-C also ends compiled code and the compiler at once.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return main()
