"""The names and keys in pickles are those of the released format."""

import pickle
import pickletools

import pytest

import dispersion as dp
from dispersion.piecewise.cell_batch import CellBatch

STEP = dp.Piecewise([0, 1, 2], [0, 1])
CELLS = dp.Cells([(0, 1), (0, 1)], [[(0, 0), (1, 0), (1, 1), (0, 1)]], [3])

CURVE_NAMES = {"dispersion.piecewise.curve", "Piecewise"}
CURVES_NAMES = {"builtins", "getattr", "dispersion.piecewise.batch", "Curves", "from_table"}
CELLS_NAMES = {"builtins", "getattr", "dispersion.piecewise.cells", "Cells", "from_table"}
CELLS_KEYS = {"exact", "_by_hand"}
SEPARABLE_NAMES = {"dispersion.piecewise.separable", "coordinates"}


def get_stored_strings(value):
    """Return the module names, callable names and keys in the pickle of `value`."""
    operations = pickletools.genops(pickle.dumps(value))
    return {argument for _, argument, _ in operations if isinstance(argument, str)}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (STEP, CURVE_NAMES),
        (dp.approximate_curve(round, (0, 1), 0.1), CURVE_NAMES | {"_doubts"}),
        (dp.Curves([STEP]), CURVES_NAMES),
        (CELLS, CELLS_NAMES | CELLS_KEYS),
        (
            CellBatch([CELLS]),
            CELLS_NAMES | CELLS_KEYS | {"dispersion.piecewise.cell_batch", "CellBatch"},
        ),
        (dp.Separable([STEP, STEP]), CURVE_NAMES | SEPARABLE_NAMES | {"Separable"}),
        (
            dp.SeparableCurves([[STEP], [STEP]]),
            CURVES_NAMES | SEPARABLE_NAMES | {"SeparableCurves"},
        ),
    ],
)
def test_pickle_holds_exactly_the_released_names(value, expected):
    numpy_strings = get_stored_strings([STEP.table, STEP.edges, CELLS.rows, CELLS.starts])
    assert get_stored_strings(value) - numpy_strings == expected


def test_user_defined_cells_accept_a_baseline_on_the_boundary_after_unpickling():
    batch = pickle.loads(pickle.dumps([CELLS, CELLS]))
    assert dp.tune(batch).gain_over((0, 0.5)).value == 0


def test_separable_keeps_an_attribute_that_a_user_added():
    utility = dp.Separable([STEP, STEP])
    utility.label = "a"
    restored = pickle.loads(pickle.dumps(utility))
    assert restored.label == "a"
    assert restored.coordinates == (STEP, STEP)
