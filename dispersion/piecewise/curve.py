"""`Piecewise`, the utility of one parameter, and the stacking of many into one table."""

# Without this, `inspect.signature` would fail on the types that are imported only for checking.
from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from dispersion._kernels import evaluation, sums
from dispersion._kernels import table as tables
from dispersion._limits import MAX_CURVE_MAGNITUDE
from dispersion._plotting import get_axes
from dispersion._typing import Array, Interval
from dispersion._validation import validate_finite, validate_interval
from dispersion.piecewise import pickling
from dispersion.piecewise.arithmetic import ArithmeticMixin
from dispersion.piecewise.uncertain_intervals import NO_UNCERTAINTY, UncertainIntervals

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Evaluates a utility directly at a parameter, by running the user's solver.
Solver = Callable[[Any], float] | None

_POWER_NAMES = ("constant", "linear", "quadratic")
_PLOT_POINTS_PER_PARABOLA = 33  # the value is empirical


class Extremum(NamedTuple):
    """A parameter, the extreme value there, and the interval around it with that same value."""

    parameter: float
    value: float
    interval: Interval


class Piece(NamedTuple):
    """A value, and the interval [left, right) on which it holds; closed at the domain's end."""

    left: float
    right: float
    value: float


class _PendingSum(NamedTuple):
    """A linked list of curves that have been added with `+`, but not yet summed."""

    last_term: Piecewise
    earlier_terms: _PendingSum | None
    domain: Interval

    def list_terms(self) -> list[Piecewise]:
        """Return the curves to be summed, from the last added to the first."""
        terms = []
        node: _PendingSum | None = self
        while node is not None:
            terms.append(node.last_term)
            node = node.earlier_terms
        return terms


class Piecewise(ArithmeticMixin):
    """An immutable function on an interval, with constant, linear or quadratic pieces.

    Piece `i` is `[edges[i], edges[i + 1])`. The last piece is closed, and it alone may be a single
    point.

    A curve that was made from a function is undefined where that function failed. There it gives
    NaN, and so does any sum that includes it. See `filled`.

    A chain of additions, such as `sum(curves)`, is evaluated in one pass when the result is first
    used. That takes O(P log P) for P pieces, and rounds each coefficient only once.

    Parameters
    ----------
    edges : array-like
        The increasing ends of the pieces: one more than there are pieces.
    values : array-like
        For each piece, a number, or a row `(a, b)` or `(a, b, c)` that stands for
        `a + b*rho + c*rho**2`.

    Examples
    --------
    >>> import dispersion as dp
    >>> curve = dp.Piecewise([0, 1, 3], [2, 5])
    >>> curve(1), (curve + curve / 2)(0.5)
    (5.0, 3.0)
    >>> curve.maximum()
    Extremum(parameter=2.0, value=5.0, interval=(1.0, 3.0))
    """

    __slots__ = ("_buffer", "_degree", "_intervals", "_pending_sum", "_solver")
    _pending_sum: _PendingSum | None  # the other attributes are unset until this is None
    _buffer: tables.TableBuffer
    _degree: int
    _intervals: UncertainIntervals
    _solver: Solver  # set if the curve came from `envelope`; not pickled

    def __init__(self, edges: ArrayLike, values: ArrayLike) -> None:
        edges = np.asarray(edges, float)
        values = np.asarray(values, float)
        if edges.ndim != 1 or len(edges) < 2:
            raise ValueError(f"edges must list at least two numbers, got shape {edges.shape}")
        if values.ndim == 1:
            values = values[:, None]
        if values.ndim != 2 or not 1 <= values.shape[1] <= 3:
            raise ValueError(
                f"values must hold a number, or up to 3 coefficients, for each piece; "
                f"got shape {values.shape}"
            )
        if len(values) != len(edges) - 1:
            raise ValueError(
                f"lengths do not match: {len(edges)} edges need {len(edges) - 1} values, "
                f"got {len(values)}"
            )
        self._set_table(tables.pack(edges, values), NO_UNCERTAINTY, None)

    @classmethod
    def from_table(
        cls, table: Array, intervals: UncertainIntervals = NO_UNCERTAINTY, solver: Solver = None
    ) -> Piecewise:
        """Return a curve with a copy of `table`, which has the layout of `Piecewise.table`.

        `intervals` are where the curve may differ from the function that it describes, near a tie
        or between samples. `solver`, if given, evaluates that function directly at a parameter.
        """
        curve = object.__new__(cls)
        curve._set_table(table, intervals, solver)
        return curve

    def _set_table(self, table: Array, intervals: UncertainIntervals, solver: Solver) -> None:
        """Initialise the curve with a copy of `table`, or raise `ValueError` if it is invalid.

        The curve may differ from its function in `intervals`. `solver` runs that function directly.
        """
        table = tables.trim_degree(table)
        buffer = tables.copy_to_buffer(table)
        degree = tables.get_degree(table)
        # The view is always contiguous and read-only, so the kernel is compiled for one type.
        invalid_index = evaluation.find_first_invalid_piece(tables.view_buffer(buffer, degree))
        if invalid_index >= 0:
            raise ValueError(_describe_invalid_piece(table, invalid_index))
        self._buffer = buffer
        self._degree = degree
        self._intervals = intervals
        self._solver = solver
        self._pending_sum = None

    def _evaluate_sum(self, pending_sum: _PendingSum) -> None:
        """Sum the curves in `pending_sum`, which `+` deferred, and store the result in `self`."""
        terms = pending_sum.list_terms()
        stack = stack_curves(terms)
        evaluation.require_precise(stack)
        intervals = UncertainIntervals.concatenate(term._intervals for term in terms)
        self._set_table(sums.sum_curves(stack), intervals, _create_sum_solver(terms))

    @property
    def table(self) -> Array:
        """A row `(left edge, coefficients…)` for each piece, then a row `(right end, NaN…)`."""
        if self._pending_sum is not None:
            self._evaluate_sum(self._pending_sum)
        return tables.view_buffer(self._buffer, self._degree)

    @property
    def _uncertain_intervals(self) -> UncertainIntervals:
        """The intervals in which the curve may differ from its function, or is undefined."""
        if self._pending_sum is not None:
            self._evaluate_sum(self._pending_sum)
        return self._intervals

    @property
    def doubts(self) -> Array:
        """A row `(first, last, checked)` for each range of floats on which the curve may be wrong.

        Those are the floats within rounding of a tie, and the gaps between samples. In such a range
        the curve is known to equal its function only at `checked`, which may be NaN, and is minus
        infinity if the function failed. A sampled curve also has a row of infinities.
        """
        return self._uncertain_intervals.rows

    @property
    def exact(self) -> bool:
        """False if this curve, or any curve that it was made from, was sampled."""
        return not self._uncertain_intervals.is_sampled

    @property
    def edges(self) -> Array:
        """The ends of the pieces, from one end of the domain to the other."""
        edges, _ = self._get_edges_and_coefficients()
        return edges

    @property
    def values(self) -> Array:
        """A number for each piece of a step function, or else a row of coefficients for each."""
        _, coefficients = self._get_edges_and_coefficients()
        return coefficients if self.degree > 0 else coefficients[:, 0]

    def _get_edges_and_coefficients(self) -> tuple[Array, Array]:
        """Return arrays of shapes (piece_count + 1,) and (piece_count, degree + 1).

        Each undefined interval that is wider than one float is a piece with NaN coefficients.
        """
        failures = self._uncertain_intervals.select_wide_failures(self.domain)
        return failures.fill_table(self.table, math.nan)

    def filled(self, value: float) -> Piecewise:
        """Return the same curve, with the finite `value` wherever its function failed."""
        intervals = self._uncertain_intervals
        failures = intervals.select_failures()
        if not failures:
            return self
        edges, coefficients = failures.fill_table(self.table, validate_finite("value", value))
        return Piecewise.from_table(tables.pack(edges, coefficients), intervals.clear_failures())

    @property
    def degree(self) -> int:
        """0 for a step function, 1 with linear pieces, 2 with quadratic ones."""
        if self._pending_sum is not None:
            self._evaluate_sum(self._pending_sum)
        return self._degree

    @property
    def domain(self) -> Interval:
        """The interval (low, high) on which the curve is defined."""
        if self._pending_sum is not None:
            return self._pending_sum.domain
        return tables.get_buffer_domain(self._buffer, self._degree)

    @property
    def discontinuities(self) -> Array:
        """The edges at which the function jumps: neither kinks nor edges between equal values."""
        edges, coefficients = self._get_edges_and_coefficients()
        # A huge value makes the ends of an undefined piece count as jumps.
        table = tables.pack(edges, np.nan_to_num(coefficients, nan=MAX_CURVE_MAGNITUDE))
        return edges[evaluation.compute_jump_mask(table)]

    @overload
    def __call__(self, rho: float) -> float: ...
    @overload
    def __call__(self, rho: Array) -> Array: ...
    @overload
    def __call__(self, rho: ArrayLike) -> float | Array: ...
    def __call__(self, rho: ArrayLike) -> float | Array:
        """Return the value at `rho`, or an array of its shape. It is NaN where undefined."""
        intervals = self._uncertain_intervals
        if isinstance(rho, float) and not intervals:
            _, _, value = self._find_piece(rho)
            return value
        points = validate_points(self.domain, rho)
        values = evaluation.evaluate_curve(self.table, points)
        failures = intervals.select_failures()
        if failures:
            values[failures.contains_points(points.ravel())] = math.nan
        return values.reshape(points.shape) if points.ndim > 0 else float(values[0])

    def _find_piece(self, rho: float) -> tuple[float, float, float]:
        """Return the left and right edges of the piece that contains `rho`, and the value at `rho`.

        Undefined intervals are ignored. A `rho` outside the domain raises `ValueError`.
        """
        left, right, value = evaluation.find_piece(self.table, rho)
        if math.isnan(value):
            validate_points(self.domain, rho)
        return left, right, value

    def maximum(self) -> Extremum:
        """Return the largest value at any float, and where the curve takes it.

        Returns
        -------
        named tuple
            `parameter`, `value`, and the `interval` around the parameter that has the same value.
            If constant pieces are best, the parameter is the middle of the widest. All are NaN if
            the curve is undefined everywhere.
        """
        table = tables.merge_equal_pieces(self.filled(-MAX_CURVE_MAGNITUDE).table)
        edges = tables.get_edges(table)
        coefficients = tables.get_coefficients(table)
        if self.degree > 0:
            argmaxes, maxima = evaluation.maximize_each_piece(table)
        else:
            argmaxes = edges
            maxima = coefficients.ravel()

        candidates = np.flatnonzero(maxima == maxima.max())
        is_constant = np.count_nonzero(coefficients[candidates, 1:], axis=1) == 0
        widths = edges[candidates + 1] - edges[candidates]
        choice = np.argmax(np.where(is_constant, widths, -1.0))
        index = candidates[choice]
        value = float(maxima[index])
        if is_constant[choice]:
            left, right = edges[index : index + 2].tolist()
        else:
            left = right = float(argmaxes[index])

        if value == -MAX_CURVE_MAGNITUDE and math.isnan(self(left)):
            return Extremum(math.nan, math.nan, (math.nan, math.nan))
        middle = (left + right) / 2
        parameter = middle if middle < right else left  # `right` belongs to the next piece
        return Extremum(parameter, value, (left, right))

    def minimum(self) -> Extremum:
        """Return the smallest value at any float and where the curve takes it. See `maximum`."""
        negated = (-self).maximum()
        return negated._replace(value=0.0 - negated.value)  # unary minus could give -0.0

    def restrict(self, interval: Sequence[float]) -> Piecewise:
        """Return the same function on `interval`, a closed part `(low, high)` of its domain."""
        low, high = validate_points(self.domain, validate_interval(interval))
        edges = tables.get_edges(self.table)
        coefficients = tables.get_coefficients(self.table)
        first, last = np.searchsorted(edges[:-1], [low, high], side="right") - 1
        new_edges = np.concatenate([[low], edges[first + 1 : last + 1], [high]])
        return self._replace_table(tables.pack(new_edges, coefficients[first : last + 1]))

    def _replace_table(self, table: Array) -> Piecewise:
        """Return a new curve with the pieces in `table`, for the same underlying function.

        It keeps this curve's solver, and the intervals on which it may be wrong or is undefined.
        """
        return Piecewise.from_table(table, self._uncertain_intervals, self._solver)

    def simplified(self) -> Piecewise:
        """Return an equal curve in which adjacent pieces with equal coefficients are merged."""
        return self._replace_table(tables.merge_equal_pieces(self.table))

    def piece(self, rho: float) -> Piece:
        """Return the ends and the value of the piece that contains `rho`, for a step function."""
        if self.degree > 0:
            raise ValueError("only a step function has pieces with one value")
        # Filling makes each undefined interval a piece of its own.
        left, right, value = self.filled(MAX_CURVE_MAGNITUDE)._find_piece(float(rho))
        if value == MAX_CURVE_MAGNITUDE:
            value = self(rho)
        return Piece(left, right, value)

    def to_frame(self) -> pd.DataFrame:
        """Return a `pandas.DataFrame` with a row for each piece.

        Its columns are `left`, `right` and `value`. Unless the curve is a step function, `value` is
        replaced by the coefficients `constant`, `linear` and, if there is one, `quadratic`.
        """
        return create_piece_frame([self], self.degree).drop(columns="curve")

    def plot(self, ax: Axes | None = None, *, joined: bool = False, **line_style: Any) -> Axes:
        """Draw the curve as one matplotlib line, and return the axes.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on, by default the current ones.
        joined : bool, default=False
            Whether to draw the jumps as vertical lines. By default the line has gaps there.
        **line_style
            Passed to matplotlib's `plot`.
        """
        axes: Axes = get_axes(ax)
        edges, coefficients = self._get_edges_and_coefficients()
        points_per_piece = _PLOT_POINTS_PER_PARABOLA if self.degree == 2 else 2
        x = np.linspace(edges[:-1], edges[1:], points_per_piece)  # a column for each piece
        y = np.polynomial.polynomial.polyval(x, coefficients.T, tensor=False)
        # matplotlib leaves a gap at a NaN.
        gaps = np.searchsorted(edges, [] if joined else self.discontinuities) * points_per_piece
        line_x = np.insert(x.T.ravel(), gaps, math.nan)
        line_y = np.insert(y.T.ravel(), gaps, math.nan)
        axes.plot(line_x, line_y, **line_style)
        return axes

    def __add__(self, other: Piecewise | float) -> Piecewise:
        """Return the sum with a number or a curve on the same domain. It is evaluated lazily."""
        domain = self.domain
        if not isinstance(other, Piecewise):
            if not isinstance(other, Real):
                return NotImplemented
            other = Piecewise(domain, [validate_finite("a number added to a curve", other)])
        if other.domain != domain:
            raise ValueError(f"cannot add curves on different domains: {domain}, {other.domain}")
        accumulator, term = (self, other) if self._pending_sum is not None else (other, self)
        if term._pending_sum is not None:
            term._evaluate_sum(term._pending_sum)  # so that pending sums form a list, never a tree
        earlier_terms = accumulator._pending_sum
        if earlier_terms is None:
            earlier_terms = _PendingSum(accumulator, None, domain)
        total = object.__new__(Piecewise)
        total._pending_sum = _PendingSum(term, earlier_terms, domain)
        return total

    def _scale_values(self, operation: np.ufunc, operand: float) -> Piecewise:
        """Return the curve `operation(self, operand)`, for `np.multiply` or `np.divide`."""
        if abs(operand) != 1:
            evaluation.require_precise(self.table)
        table = tables.scale(self.table, operation, operand)
        solver = compose_solver(lambda value: operation(value, operand), self._solver)
        return Piecewise.from_table(table, self._intervals, solver)

    def _compute_equality_key(self) -> tuple[int, bytes]:
        """Return a hashable key that is equal for two curves exactly if their functions are."""
        simplified = self.simplified()
        floats = np.append(simplified.edges, simplified.values) + 0.0  # turns -0.0 into 0.0
        return self.degree, floats.tobytes()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Piecewise):
            return NotImplemented
        if self.domain != other.domain:
            return False
        return self._compute_equality_key() == other._compute_equality_key()

    def __hash__(self) -> int:
        return hash(self._compute_equality_key())

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), pickling.get_curve_arguments(self), pickling.get_curve_state(self)

    def __setstate__(self, state: pickling.CurveState) -> None:
        pickling.set_curve_state(self, state)

    def __repr__(self) -> str:
        low, high = self.domain
        piece_count = len(self.values)
        name = "Piecewise" if self.exact else "approximate Piecewise"
        noun = "piece" if piece_count == 1 else "pieces"
        return (
            f"<{name} on [{low:g}, {high:g}]: {piece_count:,} {_POWER_NAMES[self.degree]} {noun}, "
            f"values {self.minimum().value:g} to {self.maximum().value:g}>"
        )


def compose_solver(transform: Callable[[float], float], solver: Solver) -> Solver:
    """Return the function `transform(solver(parameter))`, or None if `solver` is None."""
    if solver is None:
        return None
    return lambda parameter: transform(solver(parameter))


def _create_sum_solver(terms: list[Piecewise]) -> Solver:
    """Return a function that sums `terms` at a parameter, using the solver of each that has one.

    A solver is the user's function behind a curve from `envelope`. Return None if no term has a
    solver.
    """
    if not any(term._solver for term in terms):
        return None
    return lambda rho: math.fsum((term._solver or term)(rho) for term in terms)


def stack_curves(curves: list[Piecewise]) -> Array:
    """Return the tables of `curves`, one below the other, as one read-only array."""
    try:
        # The property evaluates a pending sum. For all other curves the slot is faster.
        degrees = {curve.degree if curve._pending_sum else curve._degree for curve in curves}
        buffers = [curve._buffer for curve in curves]
    except AttributeError as error:
        raise TypeError(f"expected Piecewise curves, got {type(error.obj).__name__}") from None
    if len(degrees) > 1:
        return tables.stack([curve.table for curve in curves])
    return tables.stack_buffers(buffers, degrees.pop())


def stack_private_curves(curves: list[Piecewise], worst_value: float) -> Array:
    """Return the stacked tables of `curves`, with `worst_value` wherever a curve is undefined.

    No curve's values raise an error, since an error would reveal private data.
    """
    if all(curve._pending_sum is None and not curve._intervals for curve in curves):
        return stack_curves(curves)
    return tables.stack([_compute_unchecked_table(curve, worst_value) for curve in curves])


def _compute_unchecked_table(curve: Piecewise, fill_value: float) -> Array:
    """Return `curve`'s table, with `fill_value` where it is undefined.

    A sum that `+` deferred is evaluated without the checks of precision and magnitude, which could
    raise.
    """
    if curve._pending_sum is None:
        terms = [curve]
        table = curve.table
    else:
        terms = curve._pending_sum.list_terms()
        table = sums.sum_curves(stack_curves(terms))
    failures = UncertainIntervals.concatenate(term._intervals for term in terms).select_failures()
    return tables.pack(*failures.fill_table(table, fill_value))


def create_piece_frame(curves: Iterable[Piecewise], degree: int) -> pd.DataFrame:
    """Return a data frame with a row for each piece of `curves`, whose highest degree is `degree`.

    The columns are the curve's index, the piece's two edges, and its value or its coefficients.
    """
    import pandas as pd

    blocks = []
    for index, curve in enumerate(curves):
        edges, coefficients = curve._get_edges_and_coefficients()
        curve_indices = np.full(len(coefficients), index)
        blocks.append(np.column_stack([curve_indices, edges[:-1], edges[1:], coefficients]))
    value_columns = _POWER_NAMES[: degree + 1] if degree > 0 else ("value",)
    columns = ["curve", "left", "right", *value_columns]
    return pd.DataFrame(tables.stack(blocks), columns=columns, copy=True).astype({"curve": int})


def validate_points(domain: Interval, rho: ArrayLike) -> Array:
    """Return `rho` as a new float array, or raise `ValueError` if an entry is outside `domain`."""
    points = np.array(rho, float)
    index = evaluation.find_first_outside(points.ravel(), *domain)
    if index >= 0:
        raise ValueError(f"parameter {points.flat[index]} is not in the domain {list(domain)}")
    return points


def _describe_invalid_piece(table: Array, index: int) -> str:
    """Return an error message that says why piece `index` of a curve's `table` is invalid."""
    left, right = tables.get_edges(table)[index : index + 2]
    coefficients = tables.get_coefficients(table)[index]
    if not np.isfinite([left, right]).all():
        return f"edges must be finite and not NaN, but piece {index} runs from {left} to {right}"
    if not np.isfinite(coefficients).all():
        return f"values must be finite and not NaN, but piece {index} has {coefficients.squeeze()}"
    if left >= right:
        return f"edges must increase, but edge {index} is {left} and the next is {right}"
    return f"piece {index} has an edge or a value beyond the limit of {MAX_CURVE_MAGNITUDE:g}"
