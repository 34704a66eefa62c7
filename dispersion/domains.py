"""Sets of parameters in any dimension, and nets that cover them."""

import contextlib
import itertools
import math
import operator
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispersion._conventions import make_read_only
from dispersion._typing import Array, Interval
from dispersion._validation import (
    convert_scalar,
    validate_count,
    validate_interval,
    validate_positive,
)

Flags = bool | Sequence[bool] | Sequence[str]
MAX_PARAMETERS = 5  # where functions are evaluated
MAX_NET_POINTS = 20_000_000
MAX_NET_COORDINATES = 100_000_000
MAX_BALL_DIMENSION = 10_000
INTEGER_MARGIN = 0.499  # added to both ends of an integer side, so that its ends get a full share
_MAX_EXACT_INTEGER = 2**53
_MAX_PRINTED_COUNT = 10**15  # a larger one is printed with an exponent
_ROUNDING_ULPS = 16  # the error of a point after a few operations
_RELATIVE_ROUNDING = 1e-15
_LOG_SCALE_FORMAT = "%.10e"  # 11 digits, since the last bits of a power differ between machines


class Domain(ABC):
    """A set of parameters. A point is an array of `dimension` numbers, or one float."""

    sides: tuple[Interval, ...]  # of the smallest box around the domain

    @property
    def dimension(self) -> int:
        """The number of parameters."""
        return len(self.sides)

    @property
    @abstractmethod
    def radius(self) -> float:
        """The distance from the centre to the farthest point."""

    def net(self, w: float) -> Array:
        """Return points of the domain such that every parameter is within `w` of one of them.

        They are sorted by first coordinate, and have shape (N, d), or (N,) with one parameter.
        """
        points = self._build_net(validate_positive("the net's radius", w))
        return make_read_only(points[:, 0] if self.dimension == 1 else points)

    @abstractmethod
    def _build_net(self, w: float) -> Array:
        """Return a net of radius `w`, of shape (points, dimension), sorted by first coordinate."""

    def _count_cells(self, w: float) -> list[int]:
        """Return each side's number of cells, so that a corner is within `w` of a cell's centre."""
        cell_width = 2 * Decimal(w) / Decimal(self.dimension).sqrt()
        # Shrinking keeps w = 0.01 on [0, 3] at 150 cells, whichever way the decimal was rounded.
        lengths = [(high - low) * (1 - _RELATIVE_ROUNDING) for low, high in self.sides]
        return [math.ceil(Decimal(length) / cell_width) for length in lengths]

    def _require_net_size(self, w: float, size: int, is_lower_bound: bool = False) -> None:
        """Raise `ValueError` if the net of radius `w`, with `size` points, is above the limit.

        `is_lower_bound` says that the net may have more points, and changes only the message.
        """
        max_size = min(MAX_NET_POINTS, MAX_NET_COORDINATES // self.dimension)
        if size > max_size:
            qualifier = "at least " if is_lower_bound else ""
            count = f"{size:,}" if size < _MAX_PRINTED_COUNT else f"{Decimal(size):.2e}"
            raise ValueError(
                f"a net of radius {w:g} on {self!r} has {qualifier}{count} points, "
                f"above the limit of {max_size:,}; choose a larger radius"
            )


class BoxSpec(NamedTuple):
    """The arguments that rebuild a `Box`. No range or flag is shared with the caller's objects."""

    sides: dict[Any, Any] | list[Interval]
    log: list[bool]
    integer: list[bool]


class Box(Domain):
    """A product of intervals. One interval alone may be given as a pair.

    For tuning, a parameter may be on a `log` scale, or take only `integer` values. A dict names the
    parameters. One is *fixed* if its range has equal ends or, in a dict, if it is just a value. The
    attributes describe the other parameters, which are *free*.

    Parameters
    ----------
    sides : pair, list of pairs or dict
        An interval for each parameter.
    log : bool or list, default=False
        Which parameters are on a log scale: one flag for all, a flag for each, or their names.
    integer : bool or list, default=False
        Which parameters are integers, in the same way.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.Box([(0, 1), (0, 2)]).net(0.8)
    array([[0.5, 0.5],
           [0.5, 1.5]])
    """

    spec: BoxSpec

    def __init__(self, sides: Any, *, log: Flags = False, integer: Flags = False) -> None:
        if isinstance(sides, Box):
            log = sides.spec.log if log is False else log
            integer = sides.spec.integer if integer is False else integer
            sides = sides.spec.sides
        self.named = isinstance(sides, Mapping)
        entries = dict(sides) if self.named else dict(enumerate(_list_ranges(sides)))
        log_keys = _select_flagged_keys("log", log, list(entries))
        integer_keys = _select_flagged_keys("integer", integer, list(entries))
        self.fixed: dict[Any, Any] = {}
        ranges: dict[Any, Interval] = {}
        for key, entry in entries.items():
            if self.named and not _is_sequence(entry):
                self.fixed[key] = entry
                continue
            label = f"the range of {key!r}" if self.named or len(entries) > 1 else "the domain"
            low, high = entries[key] = _validate_range(entry, label, key, key in integer_keys)
            if low != high:
                ranges[key] = validate_interval((low, high), label)
            else:
                self.fixed[key] = int(low) if key in integer_keys and low % 1 == 0 else float(low)
        if not ranges:
            raise ValueError(f"the domain needs a range with low < high, got {reprlib.repr(sides)}")
        for key, side in ranges.items():
            _require_scale(key, side, is_log=key in log_keys, is_integer=key in integer_keys)
        self.spec = BoxSpec(
            entries if self.named else list(entries.values()),
            [key in log_keys for key in entries],
            [key in integer_keys for key in entries],
        )
        self._keys = list(entries)
        self.free = list(ranges)
        self.sides = tuple(ranges.values())
        self.low, self.high = np.array(self.sides).T
        self.lengths = self.high - self.low
        self.log = np.array([key in log_keys for key in ranges])
        self.integer = np.array([key in integer_keys for key in ranges])
        self._converters = [int if key in integer_keys else float for key in ranges]
        self._dtype = object if integer_keys else float  # numpy's own integers would wrap around
        self.is_plain = not (log_keys or integer_keys or self.named or self.fixed)

    @property
    def size(self) -> float:
        """The number of points, which is infinite unless every free parameter is an integer."""
        return math.prod((self.lengths + 1).tolist()) if self.integer.all() else math.inf

    @property
    def rounding_error(self) -> float:
        """How far rounding can move a point, as a fraction of a range."""
        ulps = np.spacing(np.abs(self.sides).max(axis=1))
        return _ROUNDING_ULPS * float((ulps / self.lengths).max())

    def to_unit(self, points: ArrayLike) -> Array:
        """Return `points` as coordinates in the unit cube, of shape (count, dimension).

        The ranges are taken to be linear and continuous. A point outside raises `ValueError`.
        """
        points = np.asarray(points, float)
        if points.shape[-1:] != (self.dimension,):
            raise ValueError(f"points must have {self.dimension} coordinates, got {points.shape}")
        points = points.reshape(-1, self.dimension)
        is_inside = (self.low <= points) & (points <= self.high)
        if not is_inside.all():
            point = points[is_inside.all(axis=1).argmin()].tolist()
            raise ValueError(f"the point {point} is not in the domain {list(self.sides)}")
        unit_points: Array = (points - self.low) / self.lengths
        return unit_points

    def from_unit(self, unit_points: Array) -> Array:
        """Return the points of the box at `unit_points`, whose last axis has coordinates in [0, 1].

        On an integer side, each integer takes an equal part of [0, 1], on the side's scale.
        """
        if self.is_plain:
            points = self.low + unit_points * self.lengths
        else:
            low = self.low - INTEGER_MARGIN * self.integer
            high = self.high + INTEGER_MARGIN * self.integer
            points = low + unit_points * (high - low)
            fractions = unit_points[..., self.log]
            logarithms = (
                np.log(low[self.log]) * (1 - fractions) + np.log(high[self.log]) * fractions
            )
            points[..., self.log] = np.char.mod(_LOG_SCALE_FORMAT, np.exp(logarithms)).astype(float)
            real_points = np.where(unit_points > 0, points, low)
            points = np.where(self.integer, points.round() + 0.0, real_points)
        points_in_box: Array = np.where(
            unit_points < 1, points.clip(self.low, self.high), self.high
        )
        return points_in_box

    def build_grid(self, unit_coordinates: Array) -> Array:
        """Return a grid over the box, of shape (points, dimension).

        `unit_coordinates` are the increasing positions in [0, 1] to use on each side. An integer
        side gets as many distinct integers from end to end, or all that it has.
        """
        count = len(unit_coordinates)
        indices = np.arange(count)
        end_to_end = np.linspace(0, 1, count) if count > 1 else unit_coordinates
        diagonal = self.from_unit(
            np.where(self.integer, end_to_end[:, None], unit_coordinates[:, None])
        )
        axes = []
        for axis, (low, high), is_integer in zip(diagonal.T, self.sides, self.integer, strict=True):
            if is_integer and high - low < count:
                axis = np.arange(low, high + 1)
            elif is_integer:  # where a log scale would repeat an integer, take the next one
                axis = (
                    np.maximum.accumulate(axis - indices).clip(None, high - indices[-1]) + indices
                )
            axes.append(np.unique(axis))
        return _build_product(axes)

    def build_argument(self, point: ArrayLike) -> Any:
        """Convert `point`, a number for each non-fixed parameter, to the tuned function's argument.

        That is a dict if the sides have names, and otherwise one value or an array. It includes the
        fixed parameters, and integer sides get Python integers.
        """
        coordinates = point if isinstance(point, tuple) else np.ravel(point).tolist()
        if self.is_plain and len(coordinates) == 1:  # the usual case, kept fast
            return float(coordinates[0])
        return self.add_fixed(list(map(operator.call, self._converters, coordinates, strict=True)))

    def add_fixed(self, free_values: Sequence[Any]) -> Any:
        """Merge `free_values`, one for each non-fixed parameter, with the fixed parameters' values.

        The result is a dict if the sides have names, and otherwise one value or an array.
        """
        values = dict(zip(self.free, free_values, strict=True))
        if self.named and not self.fixed:
            return values
        values |= self.fixed
        if self.named:
            return {key: values[key] for key in self._keys}
        return self._pack_values([values[key] for key in self._keys])

    def build_typed_argument(self, point: Any) -> Any:
        """Convert a `point` that the user gave to the tuned function's argument, without rounding.

        That is a dict if the sides have names, and otherwise one value or an array. A dict may
        leave out parameters: those get their fixed value, or the function's default.
        """
        entries = self._get_entries(point)
        return self.fixed | entries if self.named else self._pack_values(list(entries.values()))

    def _get_entries(self, point: Any) -> dict[Any, Any]:
        """Return a user's `point` as a dict by parameter name, or else by index."""
        size = len(self._keys)
        if self.named != isinstance(point, Mapping) and (self.named or size > 1):
            raise TypeError(
                f"give a dict for a dict domain, and a list for a list, not {reprlib.repr(point)}"
            )
        if self.named:
            return dict(point)
        if size > 1 and np.array(point, object).shape != (size,):
            raise ValueError(f"a point must have {size} entries, got {reprlib.repr(point)}")
        return dict(enumerate(point if size > 1 else [point]))

    def get_coordinates(self, point: Any) -> tuple[float, ...]:
        """Return a user's `point` as a float for each non-fixed parameter, in range or not.

        Raises `ValueError` if the coordinates alone would not identify the point: if a parameter
        is unknown, missing or not a number, or if a fixed one has another value.
        """
        entries = self._get_entries(point)
        for key in entries.keys() - set(self.free):
            if key not in self.fixed:
                raise ValueError(f"the domain has no parameter {key!r}")
            if entries[key] is not self.fixed[key] and np.any(entries[key] != self.fixed[key]):
                raise ValueError(
                    f"the domain fixes {key!r} at {reprlib.repr(self.fixed[key])}, "
                    f"got {reprlib.repr(entries[key])}"
                )
        coordinates = []
        for key in self.free:
            if key not in entries:
                raise ValueError(f"there is no value for parameter {key!r}")
            try:
                coordinates.append(convert_scalar(entries[key]) + 0.0)
            except TypeError as error:
                raise ValueError(f"parameter {key!r}: {error}") from None
        return tuple(coordinates)

    def _pack_values(self, values: list[Any]) -> Any:
        """Return the `values` of unnamed parameters as one argument: one value, or an array."""
        if len(values) == 1:
            return values[0]
        are_real = all(isinstance(value, Real) for value in values)
        return np.array(values, self._dtype if are_real else object)

    @property
    def radius(self) -> float:
        return math.dist(*zip(*self.sides, strict=True)) / 2

    def _build_net(self, w: float) -> Array:
        """Return the centres of equal cells that are small enough for a net of radius `w`."""
        cell_counts = [1] * self.dimension if w >= self.radius else self._count_cells(w)
        self._require_net_size(w, math.prod(cell_counts))
        return _build_product(
            list(map(_compute_cell_centres, self.sides, cell_counts, strict=True))
        )

    def __repr__(self) -> str:
        return " × ".join(f"[{low:g}, {high:g}]" for low, high in self.sides)


class Ball(Domain):
    """A Euclidean ball; by default the unit ball of the talk's theorems.

    Parameters
    ----------
    dimension : int
        The number of parameters.
    radius : float, default=1.0
        Its radius.
    centre : array-like, default=0.0
        A point, or one number for all its coordinates.

    Examples
    --------
    >>> import dispersion as dp
    >>> dp.Ball(2).net(0.1).shape
    (201, 2)
    """

    def __init__(self, dimension: int, radius: float = 1.0, centre: ArrayLike = 0.0) -> None:
        dimension = validate_count("dimension", dimension, MAX_BALL_DIMENSION)
        if np.shape(centre) not in ((), (dimension,)):
            raise ValueError(f"the centre must have {dimension} coordinates, got {centre!r}")
        self._radius = validate_positive("radius", radius)
        self.centre: Array = np.full(dimension, centre, float)
        self.sides = tuple(validate_interval((x - radius, x + radius)) for x in self.centre)

    @property
    def radius(self) -> float:
        return self._radius

    def _build_net(self, w: float) -> Array:
        """Return a net of radius `w`: the centres of the grid cells that meet the ball.

        A centre outside is projected onto the ball, which brings it nearer to every point of it.
        """
        if w >= self.radius:
            return self.centre[None].copy()
        dimension = self.dimension
        cell_count = max(self._count_cells(w))
        log_volume_fraction = dimension / 2 * math.log(math.pi / 4) - math.lgamma(dimension / 2 + 1)
        log_size = log_volume_fraction + dimension * math.log(cell_count)
        self._require_net_size(w, int(Decimal(log_size).exp()), is_lower_bound=True)
        centres = _compute_cell_centres((-1.0, 1.0), cell_count)
        squared_gaps = np.maximum(abs(centres) - 1 / cell_count, 0) ** 2  # from a cell to 0
        innermost_first = np.argsort(squared_gaps, kind="stable")
        centres = centres[innermost_first]
        squared_gaps = squared_gaps[innermost_first]
        # One coordinate at a time, extend each partial point by the cells that keep it in reach.
        points = np.empty((1, 0))
        squared_distances = np.zeros(1)
        for _ in range(dimension):
            child_counts = np.searchsorted(squared_gaps, 1 - squared_distances)
            self._require_net_size(w, int(child_counts.sum()), is_lower_bound=True)
            parents = np.repeat(np.arange(len(points)), child_counts)
            cells = np.arange(len(parents)) - (np.cumsum(child_counts) - child_counts)[parents]
            points = np.column_stack([points[parents], centres[cells]])
            squared_distances = squared_distances[parents] + squared_gaps[cells]
        points /= np.maximum(np.linalg.norm(points, axis=1) * (1 + _RELATIVE_ROUNDING), 1)[:, None]
        sorted_points: Array = points[np.argsort(points[:, 0], kind="stable")]
        return self.centre + self.radius * sorted_points

    def __repr__(self) -> str:
        return f"a ball of radius {self.radius:g} in {self.dimension} dimensions"


def _is_sequence(entry: Any) -> bool:
    """Return whether `entry` is a list, a tuple, a range or an array with at least one axis."""
    return isinstance(entry, list | tuple | range) or bool(np.ndim(entry))


def _list_ranges(sides: Any) -> list[Any]:
    """Return the ranges of an unnamed domain, which is one range or a sequence of them."""
    return list(sides) if _is_sequence(sides) and any(map(_is_sequence, sides)) else [sides]


def _validate_range(entry: Any, label: str, key: Any, is_integer: bool) -> Interval:
    """Return one parameter's range `entry` as `(low, high)`, or raise `ValueError`.

    `label` and `key` name the parameter in the message. Booleans are valid only if `is_integer`.
    """
    shown = reprlib.repr(entry)
    if not _is_sequence(entry):
        raise ValueError(f"{label} must be a pair (low, high), got {shown}")
    if len(entry) == 2 and not isinstance(entry, range):
        is_boolean = any(isinstance(end, bool | np.bool_) for end in entry)
        if is_integer or not is_boolean:
            with contextlib.suppress(TypeError):
                low, high = map(convert_scalar, entry)
                return low, high
    flag = repr([key]) if isinstance(key, str) else "True"
    raise ValueError(
        f"{label} must be a pair (low, high) of numbers, got {shown}. To choose from a list, tune "
        f"an index: give the range (0, {max(len(entry) - 1, 1)}) and integer={flag}, and use "
        f"{shown}[index] in the function"
    )


def _require_scale(key: Hashable, side: Interval, *, is_log: bool, is_integer: bool) -> None:
    """Raise `ValueError` if the `side` named `key` cannot be on a log scale, or hold integers."""
    low, high = side
    if is_log and low <= 0:
        raise ValueError(f"a log scale needs a positive range; that of {key!r} starts at {low}")
    if is_integer and not (low % 1 == high % 1 == 0 and max(-low, high) < _MAX_EXACT_INTEGER):
        raise ValueError(f"the range of {key!r} needs integer ends below 2**53, not {side}")


def _select_flagged_keys(name: str, flags: Any, keys: list[Hashable]) -> set[Hashable]:
    """Return the `keys` of the sides that the user's argument `name` selects.

    `flags` is one Boolean for all, a Boolean for each side, a list of names, or a dict by name.
    """
    if isinstance(flags, Mapping):
        flags = [key for key in flags if flags[key]]
    entries = list(flags) if isinstance(flags, Iterable) and not isinstance(flags, str) else [flags]
    if all(isinstance(entry, str) and entry in keys for entry in entries):
        return set(entries)
    if any(isinstance(entry, str) for entry in entries) or np.shape(flags) not in (
        (),
        (len(keys),),
    ):
        raise ValueError(f"{name} must be one flag, one for each parameter, or names: {flags!r}")
    return {key for key, flag in zip(keys, itertools.cycle(entries)) if flag}


def _build_product(axes: list[Array]) -> Array:
    """Return the Cartesian product of `axes`, a row for each point, in lexicographic order."""
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))


def _compute_cell_centres(side: Interval, cell_count: int) -> Array:
    """Return the centres of `cell_count` equal cells that divide the interval `side`."""
    low, high = side
    return low + (high - low) * ((np.arange(cell_count) + 0.5) / cell_count)


def validate_domain(domain: Any) -> Domain:
    """Return the `domain` of a learner or a solver, which must be continuous and have no names."""
    validated = domain if isinstance(domain, Domain) else Box(domain)
    if isinstance(validated, Box) and not validated.is_plain:
        ranges = validated.sides[0] if validated.dimension == 1 else list(validated.sides)
        raise ValueError(
            f"domain must be a pair (low, high) with low < high, or a list of such pairs, such as "
            f"{ranges}. Only tune and tune_private take names, fixed values, `log` and `integer`"
        )
    return validated
