"""The command's arguments."""

from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path

import dispersion
from dispersion.cli.families import FAMILIES, FamilyConfig
from dispersion.io.graph_files import FORMATS

_IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
_DOCUMENTATION_STEMS = ("readme", "license", "licence")
_MAX_DRAW_COUNT = 10_000  # an arbitrary limit on the roundings per graph


class _StoreNames(Action):
    """Stores a flag's arguments as a list of names, which spaces or commas may separate."""

    def __call__(
        self,
        parser: ArgumentParser,
        namespace: Namespace,
        values: str | Sequence[str] | None,
        option_string: str | None = None,
    ) -> None:
        """Split the flag's arguments `values` at spaces and commas, and store the list."""
        assert isinstance(values, list), "nargs must be '+' or '*'"
        setattr(namespace, self.dest, " ".join(values).replace(",", " ").split())


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    """Return the options in `arguments`, or in `sys.argv` for None, and exit if they are invalid.

    In the result, `files` is a flat list in which each directory is replaced by its files.
    """
    parser = _build_parser()
    options = parser.parse_args(arguments)
    options.files = [path for paths in options.files for path in paths]
    _check_privacy_options(parser, options)
    return options


def _check_privacy_options(parser: ArgumentParser, options: Namespace) -> None:
    """Exit with a usage error from `parser` if `options` are incompatible with `--epsilon`.

    Without `--epsilon`, only `--utility-range` is an error.
    """
    if options.epsilon is None:
        if options.utility_range:
            parser.error("--utility-range is only for use with --epsilon")
        return
    if options.plot:
        parser.error("--plot would reveal the data, so it cannot be used with --epsilon")
    if options.domain is None:
        parser.error("--epsilon needs a --domain that was chosen without looking at the data")
    if options.normalise == "none" and not options.utility_range:
        parser.error("--epsilon needs a --utility-range, chosen without looking at the data")
    distinct_paths = {Path(path).resolve() for path in options.files}
    if len(distinct_paths) < len(options.files):
        parser.error("a file is named twice, which would double what --epsilon reveals of it")


def _build_parser() -> ArgumentParser:
    """Return the parser of `dispersion tune FAMILY FILE...`, with a subparser for each family."""
    parser = ArgumentParser(prog="dispersion", description=dispersion.__doc__)
    parser.add_argument("--version", action="version", version=dispersion.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    tune_parser = commands.add_parser(
        "tune", help="find the exact best parameter for a set of instances"
    )
    family_parsers = tune_parser.add_subparsers(dest="family", required=True)
    add_arguments_by_family = {
        "knapsack": _add_knapsack_arguments,
        "independent-set": _add_independent_set_arguments,
        "outward-rotation": _add_rounding_arguments,
        "s-linear": _add_rounding_arguments,
        "auction": _add_auction_arguments,
    }
    for family, config in FAMILIES.items():
        family_parser = family_parsers.add_parser(family, help=config.help, description=config.help)
        _add_common_arguments(family_parser, config)
        add_arguments_by_family[family](family_parser)
    return parser


def _add_common_arguments(parser: ArgumentParser, config: FamilyConfig) -> None:
    """Add the arguments that every family has to `parser`, with the defaults in `config`."""
    parser.add_argument(
        "files",
        nargs="+",
        type=_expand_input_path,
        metavar="FILE",
        help="instance files or directories, tuned together; - is standard input",
    )
    domain_description = "0 to the highest bid"
    if config.default_domain is not None:
        low, high = config.default_domain
        domain_description = f"{low:g} {high:.4g}"
    parser.add_argument(
        "--domain",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        default=config.default_domain,
        help=f"the interval to search (default: {domain_description})",
    )
    parser.add_argument(
        "--plot", type=_parse_plot_path, metavar="IMAGE", help="save the mean curve (png, pdf, svg)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--epsilon", type=float, help="print only an epsilon-differentially private parameter"
    )
    parser.add_argument(
        "--utility-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="with --epsilon: clip each instance's value to this range",
    )
    upper_bound = config.upper_bound_description
    if upper_bound is None:
        parser.set_defaults(normalise="none")
    else:
        parser.add_argument(
            "--normalise",
            choices=("upper-bound", "none"),
            default="upper-bound",
            help=f"divide each instance's value by {upper_bound} (default), or not",
        )


def _add_footer_argument(parser: ArgumentParser) -> None:
    """Add `--footer`, which the families that read CSV tables share, to `parser`."""
    parser.add_argument(
        "--footer", type=int, metavar="ROWS", help="the number of rows to skip at a table's end"
    )


def _add_knapsack_arguments(parser: ArgumentParser) -> None:
    """Add a flag to `parser` for each keyword argument of `read_knapsack`."""
    _add_footer_argument(parser)
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_StoreNames,
        metavar="NAME",
        help="the fields of an item's row, such as: size value",
    )
    parser.add_argument(
        "--header",
        nargs="*",
        action=_StoreNames,
        metavar="NAME",
        help="the numbers above the items, such as: capacity count",
    )
    parser.add_argument(
        "--capacity", type=float, help="the capacity for a table of items, or to replace the file's"
    )


def _add_auction_arguments(parser: ArgumentParser) -> None:
    """Add a flag to `parser` for each keyword argument of `read_auctions`."""
    _add_footer_argument(parser)
    for role in ("auction", "bidder", "bid"):
        parser.add_argument(f"--{role}", metavar="COLUMN", help=f"the column that holds the {role}")
    parser.add_argument(
        "--no-bidder",
        dest="bidder",
        action="store_false",
        default=None,
        help="there is no bidder column: every row counts",
    )
    parser.add_argument(
        "--where",
        type=_parse_row_filter,
        metavar="COLUMN=VALUE",
        action="append",
        default=[],
        help="use only the rows with this value",
    )


def _add_graph_arguments(parser: ArgumentParser) -> None:
    """Add the flags that describe a graph file's format to `parser`."""
    parser.add_argument("--format", choices=FORMATS, help="the file format, if it is not detected")
    parser.add_argument(
        "--header",
        action=BooleanOptionalAction,
        help="whether an edge list has a row of column names",
    )
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_StoreNames,
        metavar="NAME",
        help="the fields of an edge list's row, such as: from to year weight",
    )


def _add_independent_set_arguments(parser: ArgumentParser) -> None:
    """Add a flag to `parser` for each keyword argument of `read_independent_set`."""
    _add_graph_arguments(parser)
    parser.add_argument("--complement", action="store_true", help="the files are clique instances")


def _add_rounding_arguments(parser: ArgumentParser) -> None:
    """Add the flags for reading max-cut graphs and for drawing their roundings to `parser`."""
    _add_graph_arguments(parser)
    parser.add_argument(
        "--draws",
        type=_parse_draw_count,
        default=100,
        help="the number of random roundings per graph (default: %(default)s)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the roundings (default: %(default)s)"
    )


def _expand_input_path(argument: str) -> list[str]:
    """Return `[argument]` or, if it names a directory, the instance files in and below it, sorted.

    Hidden files, images, READMEs and licences are not instance files.
    """
    directory = Path(argument)
    if argument == "-" or not directory.is_dir():
        return [argument]
    paths = [
        str(path)
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and path.stem.lower() not in _DOCUMENTATION_STEMS
        and path.suffix.lower() not in _IMAGE_SUFFIXES
    ]
    if not paths:
        raise ArgumentTypeError(f"the directory {argument!r} contains no instance files")
    return paths


def _parse_plot_path(argument: str) -> str:
    """Return the path `argument`, or raise `ArgumentTypeError` unless it has an image suffix."""
    if Path(argument).suffix.lower() not in _IMAGE_SUFFIXES:
        raise ArgumentTypeError(f"{argument!r} must end in .png, .pdf or .svg")
    return argument


def _parse_row_filter(argument: str) -> tuple[str, str]:
    """Return `(column, value)` from an argument "COLUMN=VALUE" of `--where`."""
    column, equals_sign, value = argument.partition("=")
    if not equals_sign:
        raise ArgumentTypeError(f"{argument!r} must be COLUMN=VALUE")
    return column, value


def _parse_draw_count(argument: str) -> int:
    """Return the argument of `--draws` as an int, which must be from 1 to `_MAX_DRAW_COUNT`."""
    if not argument.isdecimal() or not 1 <= int(argument) <= _MAX_DRAW_COUNT:
        raise ArgumentTypeError(f"{argument!r} must be an integer from 1 to {_MAX_DRAW_COUNT}")
    return int(argument)
