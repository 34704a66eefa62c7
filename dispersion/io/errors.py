"""The readers' errors, which hold the options that they name as data.

A message is a t-string, such as `t"give {Option('footer', 0)}"`. Python shows that option as
`footer=0`, and the command as `--footer 0`. All other interpolated values are literal text.
"""

from collections.abc import Callable, Iterator
from string.templatelib import Template, convert
from typing import NamedTuple

type Message = str | Template

_MAX_QUOTED_FIELD_LENGTH = 40  # characters; an arbitrary limit that keeps a message short


class Option(NamedTuple):
    """A reader's keyword argument, as an error names it. With `value` None, only the name shows."""

    name: str
    value: bool | int | str | tuple[str, ...] | None = None


def format_as_keyword(option: Option) -> str:
    """Return `option` as a Python keyword argument, such as "footer=0" or "capacity="."""
    if option.value is None:
        return f"{option.name}="
    return f"{option.name}={option.value!r}"


class ReaderError(ValueError):
    """An invalid file or argument of a reader. `str` shows its options as keyword arguments."""

    def __init__(self, message: Message = "") -> None:
        #: The message, as literal text and the options between it.
        self.parts = tuple(_iter_message_parts(message))
        super().__init__(self.render_message(format_as_keyword))

    def render_message(self, format_option: Callable[[Option], str]) -> str:
        """Return the error message, with each option that it names written by `format_option`."""
        return "".join(
            format_option(part) if isinstance(part, Option) else part for part in self.parts
        )


class FormatError(ReaderError):
    """A file cannot be read. The `message` names the file, the line and the cause."""


def _iter_message_parts(message: Message) -> Iterator[str | Option]:
    """Yield the literal text and the options of `message`, in order.

    An interpolated t-string or `ReaderError` is expanded, so that its options remain data.
    """
    if not isinstance(message, Template):
        yield str(message)
        return
    for item in message:
        if isinstance(item, str):
            yield item
        elif isinstance(item.value, Option):
            yield item.value
        elif isinstance(item.value, Template):
            yield from _iter_message_parts(item.value)
        elif isinstance(item.value, ReaderError):
            yield from item.value.parts
        else:
            yield format(convert(item.value, item.conversion), item.format_spec)


def create_line_error(file_name: str, line_number: int, cause: Message) -> FormatError:
    """Return a `FormatError` that names the file, the line (counted from 1) and the `cause`."""
    return FormatError(t"{file_name}, line {line_number}: {cause}")


def quote_field(field: str) -> str:
    """Return the start of a file's `field` in quotes, for an error message."""
    return repr(field[:_MAX_QUOTED_FIELD_LENGTH])
