"""What users pickled with a release opens in every later one."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dispersion as dp

SAVED = Path(__file__).parents[1] / "saved_curves"
HALVES = [[(0, 0), (2, 0), (2, 1)], [(0, 0), (2, 1), (0, 1)]]


def test_curves_of_every_kind_from_0_4():
    stored = pickle.loads((SAVED / "0.4.pickle").read_bytes())
    assert [stored[name].exact for name in ("approximate", "traced")] == [False, True]
    assert stored["approximate"].edges == pytest.approx([0, np.log(2), 1], abs=1e-6)
    assert len(stored["traced"].doubts) == 1
    assert dp.tune(stored["sampled"]).parameter == 0.8
    assert stored["separable"]([0.7, 0.7]) == dp.tune(stored["separable curves"]).value == 3
    assert [cells((1.5, 0.1)) for cells in stored["batch of cells"]] == [5, 10]
    assert dp.tune(stored["batch of cells"]).value == 10.5


def build_tunings():
    centres = np.random.default_rng(0).random(12)
    functions = {f"job {i}": lambda x, c=c: -np.sum(abs(x - c)) for i, c in enumerate(centres)}
    cells = dp.Cells([(0, 2), (0, 1)], HALVES, [5, 7])
    steps = dp.thresholds(centres, centres < 0.5)
    return {
        "sampled": dp.tune(functions, (0, 1), weights=centres, groups=np.arange(12) // 2),
        "whole": dp.tune(functions, [(0, 2), (0, 3)], integer=True, minimise=True),
        "cells": dp.tune([c * cells for c in centres]),
        "separable": dp.tune(dp.SeparableCurves([steps, steps])),
    }


def run_search():
    box = {"rate": (0.01, 1), "depth": (1, 8), "kind": "a"}
    scales = {"integer": ["depth"]}
    functions = [lambda rate, depth, kind, c=c: -abs(rate * depth - c) for c in range(1, 7)]
    best = dp.tune(functions, box, budget=20, **scales)
    best.cross_validated()
    return best


def summarize(best):
    baseline_values = np.zeros(len(best.curves))
    estimates = (
        *best.cross_validated(),
        *best.gain_over_values(baseline_values),
        *best.guarantee((-9, 9)),
    )
    return [str(best.parameter), best.value, best.exact, best.minimise, *estimates]


def test_a_tuning_opens_where_its_functions_do_not_exist():
    tunings = build_tunings() | {"searched": run_search()}
    program = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read()))"
    shown = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(tunings))
    assert shown.decode().strip() == str(tunings)
    for name, best in pickle.loads(pickle.dumps(tunings)).items():
        assert summarize(best) == summarize(tunings[name])


@pytest.mark.parametrize("release", ["0.5", "0.6"])
def test_tunings_of_each_release_open(release):
    for best, expected_summary in pickle.loads((SAVED / f"tunings-{release}.pickle").read_bytes()):
        assert summarize(best) == pytest.approx(expected_summary)


def test_version_1_with_a_boolean_range_opens():
    """Release 0.5 took [False, True] as a range, which a new call refuses."""
    tuning = pickle.loads((SAVED / "boolean-range-0.5.pickle").read_bytes())
    assert tuning.parameter == {"x": 1, "restart": 1}
    assert tuning.gain_over({"x": 1, "restart": True}).value == 0
