"""The pickled form of each utility and batch, and the code that opens older forms.

Users keep these pickles on disk, so no name, key or order in this table may change:

===============  ======================================================  =========================
Class            Call                                                    State
===============  ======================================================  =========================
Piecewise        Piecewise(edges, coefficients)                          (None, {"_doubts": rows})
Curves           Curves.from_table(table, [rows, ...])                   none
Cells            Cells.from_table(domain, rows, starts, planes)          {"exact", "_by_hand"}
CellBatch        CellBatch([cells, ...])                                 none
Separable        Separable.__new__(Separable)                            {"coordinates"}
SeparableCurves  SeparableCurves.__new__(SeparableCurves)                {"coordinates"}
===============  ======================================================  =========================

Each class also keeps its module path. No solver is stored. Two more names exist only for older
pickles: `functions.Samples` and `tracing.bisection.ApproximateCurve`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dispersion._kernels import table as tables
from dispersion._typing import Array, Interval
from dispersion.piecewise.uncertain_intervals import NO_UNCERTAINTY, UncertainIntervals

if TYPE_CHECKING:
    from dispersion.piecewise.batch import Curves
    from dispersion.piecewise.cell_batch import CellBatch
    from dispersion.piecewise.cells import Cells
    from dispersion.piecewise.curve import Piecewise
    from dispersion.piecewise.separable import Separable, SeparableCurves

_UNCERTAIN_INTERVALS_KEY = "_doubts"
_EXACT_KEY = "exact"
_USER_DEFINED_KEY = "_by_hand"
_COORDINATES_KEY = "coordinates"

CurveState = tuple[None, dict[str, Array]]  # the form that pickle uses for a class with slots
CurvesArguments = tuple[Array, list[Array]]
CellsArguments = tuple[tuple[Interval, ...], Array, Array, Array]


def get_curve_arguments(curve: Piecewise) -> tuple[Array, Array]:
    """Return the edges and coefficients with which unpickling calls the `Piecewise` constructor."""
    return tables.get_edges(curve.table), tables.get_coefficients(curve.table)


def get_curve_state(curve: Piecewise) -> CurveState | None:
    """Return the state that `Piecewise.__reduce__` gives pickle, or None if it needs none.

    The state holds the intervals on which `curve` may differ from its function. It has pickle's
    form for a class with slots: (no instance dict, the slots by name).
    """
    intervals = curve._uncertain_intervals
    if not intervals:
        return None
    return None, {_UNCERTAIN_INTERVALS_KEY: intervals.rows}


def set_curve_state(curve: Piecewise, state: CurveState) -> None:
    """Restore the intervals on which an unpickled `curve` may differ from its function.

    `state` is from `get_curve_state`: None, and a dict that holds the intervals' rows.
    """
    _, entries = state
    curve._intervals = UncertainIntervals(entries[_UNCERTAIN_INTERVALS_KEY])


def get_curves_arguments(curves: Curves) -> CurvesArguments:
    """Return the arguments with which unpickling calls `Curves.from_table`.

    They are the stacked table, and either no arrays or each curve's `doubts`: the ranges on which
    it may differ from its function.
    """
    return curves.table, [curve._uncertain_intervals.rows for curve in curves._source_curves]


def decode_intervals(rows: Array) -> UncertainIntervals:
    """Return the intervals on which one curve of a pickled `Curves` may differ from its function.

    `rows` has shape (count, 3), as in `Piecewise.doubts`, and may be empty.
    """
    return UncertainIntervals(rows) if len(rows) else NO_UNCERTAINTY


def get_cells_arguments(cells: Cells) -> CellsArguments:
    """Return the arguments with which unpickling calls `Cells.from_table`."""
    return cells.domain, cells.rows, cells.starts, cells.planes


def get_cells_state(cells: Cells) -> dict[str, bool]:
    """Return the flags of `cells` that `Cells.from_table` does not take, by their stored keys.

    They say whether the cells are exact, and whether a user defined them rather than a solver.
    """
    return {_EXACT_KEY: cells.exact, _USER_DEFINED_KEY: cells._is_user_defined}


def set_cells_state(cells: Cells, state: Mapping[str, bool]) -> None:
    """Give unpickled `cells` their stored flags. A flag that is not stored keeps its default."""
    cells.exact = state.get(_EXACT_KEY, cells.exact)
    cells._is_user_defined = state.get(_USER_DEFINED_KEY, cells._is_user_defined)


def get_cell_batch_arguments(batch: CellBatch) -> tuple[list[Cells]]:
    """Return the arguments with which unpickling calls the `CellBatch` constructor."""
    return (list(batch),)


def get_separable_state(utility: Separable | SeparableCurves) -> dict[str, object]:
    """Return the pickled state of `utility`: its coordinates, and any attributes a user added."""
    coordinates = utility.coordinates
    user_attributes = dict(vars(utility))
    del user_attributes["coordinates"]  # the attribute's name, which need not be the stored key
    return {_COORDINATES_KEY: coordinates} | user_attributes


def set_separable_state(utility: Separable | SeparableCurves, state: Mapping[str, object]) -> None:
    """Give an unpickled `utility` its coordinates' curves and a user's attributes from `state`."""
    user_attributes = dict(state)
    coordinates = user_attributes.pop(_COORDINATES_KEY)
    vars(utility).update(user_attributes, coordinates=coordinates)


class ListPickleMixin:
    """Opens a `CellBatch` that a release up to 0.4 pickled, when it was a subclass of `list`.

    Such a pickle creates an uninitialised batch, fills it by `extend` or `append`, and then passes
    the private attributes of that release to `__setstate__`.
    """

    def _set_utilities(self, utilities: list[Cells]) -> None:
        """Replace the batch's contents by `utilities`. A subclass implements it for `extend`."""
        raise NotImplementedError

    def extend(self, utilities: list[Cells]) -> None:
        """Add `utilities` to the end of a batch that is being unpickled."""
        earlier_utilities = getattr(self, "_utilities", [])
        self._set_utilities([*earlier_utilities, *utilities])

    def append(self, cells: Cells) -> None:
        """Add one utility to the end of a batch that is being unpickled."""
        self.extend([cells])

    def __setstate__(self, state: object) -> None:
        """Ignore the stored attributes, since `extend` has recomputed them from the utilities."""
