"""Error messages for the command line, which name flags where Python names keyword arguments."""

import shlex

from dispersion.io.errors import Option, ReaderError


def format_cli_message(error: Exception) -> str:
    """Return the message of `error`, with any reader's options in it written as flags."""
    if isinstance(error, ReaderError):
        return error.render_message(format_as_flag)
    return str(error)


def format_as_flag(option: Option) -> str:
    """Return `option` as it is typed in a shell, such as "--no-bidder" or "--columns from to"."""
    name, value = option
    if value is False:
        return f"--no-{name}"
    if value is None or value is True:
        return f"--{name}"
    values = value if isinstance(value, tuple) else (value,)
    return shlex.join([f"--{name}", *map(str, values)])
