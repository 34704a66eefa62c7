"""The pickled form of a `Tuning`, with its migration. docs/formats.md has the layout.

Users keep these on disk. Every key is written out here, so that attributes can be renamed freely.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dispersion.domains import Box
from dispersion.piecewise import TunableBatch
from dispersion.piecewise.functions import Samples
from dispersion.tuning.evaluation_matrix import EvaluationMatrix, SearchMatrix
from dispersion.tuning.instance_weights import InstanceWeights
from dispersion.tuning.result import Tuning

type Stored = dict[str, Any]

VERSION = 2


def encode_tuning(tuning: Tuning) -> Stored:
    """Return the data from which `unpickle_tuning` rebuilds `tuning`, without its functions."""
    batch = tuning._batch
    return {
        "version": VERSION,
        "parameter": tuning.parameter,
        "value": tuning.value,
        "interval": tuning.interval,
        "exact": tuning.exact,
        "minimise": tuning.minimise,
        "point": tuning._point,
        "box": None if tuning._box is None else tuple(tuning._box.spec),
        "weights": tuning._sample.given_weights,
        "groups": tuning._sample.groups,
        "labels": tuning._sample.labels,
        "batch": _encode_matrix(batch) if isinstance(batch, EvaluationMatrix) else batch,
    }


def unpickle_tuning(stored: Stored) -> Tuning:
    """Rebuild a `Tuning` of any version. Pickles call this function by its name and module."""
    if stored["version"] > VERSION:
        raise ValueError("this Tuning was stored by a later release; upgrade dispersion-book")
    if stored["version"] == 1:
        stored = _migrate_version_1(stored)
    box = None
    if stored["box"] is not None:
        sides, log, integer = stored["box"]
        box = Box(sides, log=log, integer=integer)
    groups = stored["groups"]
    batch = stored["batch"]
    return Tuning(
        parameter=stored["parameter"],
        value=stored["value"],
        interval=stored["interval"],
        exact=stored["exact"],
        minimise=stored["minimise"],
        _point=stored["point"],
        _batch=_decode_matrix(batch) if isinstance(batch, dict) else batch,
        _box=box,
        _sample=InstanceWeights(len(groups), stored["weights"], groups, stored["labels"]),
    )


def _encode_matrix(matrix: EvaluationMatrix) -> Stored:
    """Return the arrays of `matrix` by their stored keys."""
    return {
        "values": matrix.values,
        "points": matrix.points,
        "settings": matrix.setting_count,
        "tried": np.column_stack([matrix.tried_points, matrix.tried_means]),
        "searched": isinstance(matrix, SearchMatrix),
        "held_out": matrix.held_out if isinstance(matrix, SearchMatrix) else None,
    }


def _decode_matrix(stored: Stored) -> TunableBatch:
    """Return the matrix of values by instance and point, from a pickled `Tuning`'s dict.

    It is a `SearchMatrix` if a search chose the points, and else an `EvaluationMatrix`.
    """
    tried = stored["tried"]
    fields = stored["values"], stored["points"], stored["settings"], tried[:, :-1], tried[:, -1]
    if stored["searched"]:
        return SearchMatrix(*fields, held_out=stored["held_out"])
    return EvaluationMatrix(*fields)


def _migrate_version_1(stored: Stored) -> Stored:
    """Return `stored` as version 2: a dict for the matrix, and floats in the box's ranges."""
    migrated = dict(stored)
    if isinstance(stored["batch"], Samples):
        migrated["batch"] = {"searched": False, "held_out": None} | vars(stored["batch"])
    if stored["box"] is not None:
        sides, log, integer = stored["box"]
        migrated["box"] = _convert_ranges(sides), log, integer
    return migrated


def _convert_ranges(sides: Any) -> Any:
    """Return a stored domain with floats as its ends. Version 1 may have Booleans or text."""
    if not isinstance(sides, Mapping):
        return np.array(sides, float)
    return {key: np.array(side, float) if np.ndim(side) else side for key, side in sides.items()}
