"""The state of a saved learner: its keys, its arrays' layouts, and the migration of older formats.

Users keep these files, so no stored name or layout here may change without a new `VERSION` and a
step in `migrate_state`. None is derived from a name in the code, which may change freely.
docs/formats.md lists the versions, and `storage` writes a state to a file.

Compiled code checks no shape or index, so the functions that decode a state validate it.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dispersion._kernels import polynomial_tree, step_tree
from dispersion._kernels.learning_rate import get_rate
from dispersion._kernels.polynomial_weights import PolynomialWeights
from dispersion._kernels.snapshots import Snapshots
from dispersion._kernels.step_weights import StepWeights
from dispersion._kernels.table import is_valid_layout
from dispersion._typing import Array, Interval
from dispersion.domains import Ball, Box, Domain
from dispersion.online.pending_actions import Exp3Action, SemiBanditAction, make_choice_key
from dispersion.online.tracking import FloorSchedule
from dispersion.piecewise import Piecewise

VERSION = 5
State = dict[str, Any]  # JSON values and arrays


class StateKey:
    """The keys of a state, as files hold them."""

    # Every learner.
    VERSION = "version"
    RNG = "rng"
    SEED_SEQUENCE = "seed sequence"
    ROUNDS = "rounds"
    LIBRARY_CLASS = "library class"
    OWN_ATTRIBUTES = "own"
    # Several of the library's learners.
    MINIMISE = "minimise"
    DOMAIN = "domain"
    UTILITY_RANGE = "utility_range"
    HORIZON = "horizon"
    NET = "net"
    NET_RADIUS = "radius"
    WEIGHTS = "weights"
    RATE_SCHEDULE = "schedule"
    PENDING_ACTIONS = "open"
    # Within the weights of a Forecaster or a SemiBandit.
    STEP_NODES = "nodes"
    POLYNOMIAL_NODES = "sloped nodes"
    FLOOR_SCHEDULE = "timetable"
    # NetForecaster.
    RELATIVE_TOTALS = "behind"
    # Exp3.
    REFINES_NET = "refines"
    ROUNDS_ON_NET = "played"
    LOSSES = "losses"
    EXP3_STATE = "plan"
    # SemiBandit.
    LOSS_STATISTICS = "seen"
    SNAPSHOTS = "snapshots"
    # PrivateForecaster.
    RATE = "rate"
    FIRST_PART = "total"
    LATER_PARTS = "later"
    RECENT_ROUNDS = "recent"
    IS_SEEDED = "seeded"
    CHOICE = "choice"
    HAS_CHOICE = "asked"


# The fields of these records correspond to those in memory by position, and not by name.
_STORED_STEP_NODE = np.dtype(  # step_tree.NODE
    [
        ("split", "f8"),
        ("lead", "f8"),
        ("mass", "f8", 2),
        ("share", "f8", 2),
        ("child", "i4", 2),
        ("height", "i4", 2),
    ]
)
_STORED_POLYNOMIAL_NODE = np.dtype(  # polynomial_tree.NODE
    [
        ("left", "f8"),
        ("right", "f8"),
        ("child", "i4"),
        ("held", "i4"),
        ("next", "i4"),
        ("owed", "i4"),
        ("top", "f8"),
        ("tilt", "f8", 3),
        ("moments", "f8", 18),
        ("pieces", "f8", (9, 4)),
    ]
)
# The lengths of the records that are stored as flat arrays of floats.
_SCHEDULE_LENGTH = 5  # rate, whether it adapts, range estimate, gap, uncounted gap
LOSS_STATISTICS_LENGTH = 6  # whether enabled, count, mean, squared deviations, minimum, maximum
EXP3_STATE_LENGTH = 1 + _SCHEDULE_LENGTH + LOSS_STATISTICS_LENGTH  # the loss offset comes first
# The columns of a bandit's pending actions, which have a row each.
_EXP3_ACTION_COLUMNS = 3  # arm, probability, net radius; the choice's coordinates follow
_SEMI_BANDIT_ACTION_COLUMNS = 4  # choice, round index, exploration rate, snapshot root
# By stored key: the field of a `FloorSchedule`.
_FLOOR_SCHEDULE_FIELDS = {
    "rounds": "round_count",
    "rounds_left": "rounds_left",
    "rows_left": "rows_left",
    "waited": "rounds_since_floor",
    "longest": "longest_wait",
}


def require_valid(is_valid: object, key: str, expected: str) -> None:
    """Raise `ValueError` unless `is_valid`. The message says what was `expected` under `key`."""
    if not is_valid:
        raise ValueError(f"invalid entry {key!r}: expected {expected}")


def validate_index(key: str, number: float, limit: float = math.inf) -> int:
    """Return the `number` that was stored under `key` as an int, which must be in [0, limit)."""
    is_valid = number == int(number) and 0 <= number < limit
    require_valid(is_valid, key, f"an integer in [0, {limit}), got {number!r}")
    return int(number)


def validate_array(
    key: str, array: Array, shape: tuple[int | None, ...], dtype: DTypeLike = float
) -> Array:
    """Return a copy of the `array` that was stored under `key`, if it has this `shape` and `dtype`.

    None in `shape` allows any length. A mismatch raises `ValueError`.
    """
    has_shape = len(shape) == array.ndim and all(
        expected_length in (None, length)
        for expected_length, length in zip(shape, array.shape, strict=True)
    )
    require_valid(has_shape, key, f"shape {shape}, got {array.shape}")
    require_valid(array.dtype == dtype, key, f"dtype {np.dtype(dtype)}, got {array.dtype}")
    return array.copy()


def validate_schedule(array: Array) -> Array:
    """Return a copy of a stored learning-rate schedule, or raise `ValueError` if it is invalid."""
    schedule = validate_array(StateKey.RATE_SCHEDULE, array, (_SCHEDULE_LENGTH,))
    is_valid = get_rate(schedule) > 0 and (schedule >= 0).all()
    require_valid(is_valid, StateKey.RATE_SCHEDULE, "a positive rate and no negative entry")
    return schedule


def validate_table(key: str, array: Array, domain: Interval) -> Array:
    """Return a copy of the `array` stored under `key`, if it is a curve's table on `domain`.

    A table has a row (left edge, coefficients…) for each piece. Otherwise raise `ValueError`.
    """
    table = validate_array(key, array, (None, None))
    is_valid = is_valid_layout(table) and Piecewise.from_table(table).domain == tuple(domain)
    require_valid(is_valid, key, f"the table of a curve on {list(domain)}")
    return table


def encode_domain(domain: Domain) -> State:
    """Return the stored form of a ball or a box."""
    if isinstance(domain, Ball):
        return {"dimension": domain.dimension, "radius": domain.radius, "centre": domain.centre}
    return {"sides": domain.sides}


def decode_domain(entry: State) -> Domain:
    """Return the ball or the box whose stored form is `entry`."""
    if "sides" in entry:
        return Box(entry["sides"])
    return Ball(entry["dimension"], entry["radius"], entry["centre"])


def encode_floor_schedule(schedule: FloorSchedule | None) -> dict[str, int] | None:
    """Return the counters of a tracker's `schedule` by stored key, or None without tracking.

    They decide when a learner with `tracking` next raises its smallest weights to a floor.
    """
    if schedule is None:
        return None
    return {key: getattr(schedule, field) for key, field in _FLOOR_SCHEDULE_FIELDS.items()}


def decode_floor_schedule(entry: dict[str, int] | None) -> FloorSchedule | None:
    """Return the `FloorSchedule` with the stored counters in `entry`, or None without tracking.

    It decides when a learner with `tracking` next raises its smallest weights to a floor.
    """
    if not entry:
        return None
    fields = {_FLOOR_SCHEDULE_FIELDS[key]: validate_index(key, entry[key]) for key in entry}
    return FloorSchedule(**fields)


def encode_tree(tree: StepWeights | PolynomialWeights) -> State:
    """Return the saved form of a learner's `tree` of weights: a dict with a view of its nodes.

    The key says whether the tree holds constant or polynomial pieces.
    """
    nodes = tree.nodes[: tree.node_count]
    if isinstance(tree, PolynomialWeights):
        return {StateKey.POLYNOMIAL_NODES: nodes.view(_STORED_POLYNOMIAL_NODE)}
    return {StateKey.STEP_NODES: nodes.view(_STORED_STEP_NODE)}


def decode_tree(state: State, domain: Interval, schedule: Array) -> StepWeights | PolynomialWeights:
    """Return the weight tree whose nodes are in `state`, with this learning-rate `schedule`."""
    if StateKey.POLYNOMIAL_NODES in state:
        key = StateKey.POLYNOMIAL_NODES
        stored_nodes = validate_array(key, state[key], (None,), _STORED_POLYNOMIAL_NODE)
        nodes = stored_nodes.view(polynomial_tree.NODE)
        require_valid(polynomial_tree.is_valid_tree(nodes), key, "nodes that form a tree")
        return PolynomialWeights(nodes, schedule)
    key = StateKey.STEP_NODES
    nodes = validate_array(key, state[key], (None,), _STORED_STEP_NODE).view(step_tree.NODE)
    require_valid(step_tree.is_valid_tree(nodes), key, "nodes that form a tree")
    return StepWeights(domain, schedule, nodes)


def encode_exp3_actions(actions: Iterable[Exp3Action], dimension: int) -> Array:
    """Return the saved form of `actions`, the draws of an `Exp3` that await feedback.

    Each is a row: its arm, probability and net radius, and its choice's `dimension` coordinates.
    """
    rows = [
        (action.arm, action.probability, action.net_radius, *np.ravel(action.choice))
        for action in actions
    ]
    return np.array(rows, float).reshape(-1, _EXP3_ACTION_COLUMNS + dimension)


def decode_exp3_actions(
    array: Array, dimension: int, current_radius: float, arm_count: int
) -> list[Exp3Action]:
    """Return the draws of a saved `Exp3` that await feedback, from `array`, oldest first.

    The current net has `current_radius` and `arm_count` points. An action may be from an older net.
    """
    key = StateKey.PENDING_ACTIONS
    rows = validate_array(key, array, (None, _EXP3_ACTION_COLUMNS + dimension)).tolist()
    actions = []
    for stored_arm, probability, net_radius, *choice in rows:
        require_valid(0 < probability <= 1, key, "probabilities in (0, 1]")
        arm_limit = arm_count if net_radius == current_radius else math.inf
        arm = validate_index(key, stored_arm, arm_limit)
        actions.append(Exp3Action(make_choice_key(choice), arm, probability, net_radius))
    return actions


def encode_semi_bandit_actions(actions: Iterable[SemiBanditAction], snapshots: Snapshots) -> State:
    """Return the saved entries for `actions`, the draws of a `SemiBandit` that await feedback.

    `snapshots` holds the earlier weights that they were drawn from, and is stored too.
    """
    rows = []
    for action in actions:
        # An action that was drawn from the current weights may have no snapshot yet.
        root = snapshots.roots.get(action.round_index, 0)
        rows.append((action.choice, action.round_index, action.exploration_rate, root))
    return {
        StateKey.PENDING_ACTIONS: np.array(rows, float).reshape(-1, _SEMI_BANDIT_ACTION_COLUMNS),
        StateKey.SNAPSHOTS: snapshots.archive.view(_STORED_STEP_NODE),
    }


def decode_semi_bandit_actions(state: State) -> tuple[list[SemiBanditAction], Snapshots]:
    """Return the draws in a saved `SemiBandit`'s `state` that await feedback, oldest first.

    The second result holds the earlier weights that they were drawn from.
    """
    key = StateKey.SNAPSHOTS
    archive = validate_array(key, state[key], (None,), _STORED_STEP_NODE).view(step_tree.NODE)
    validate_index(key, archive["child"].min(), len(archive))
    validate_index(key, archive["child"].max(), len(archive))
    key = StateKey.PENDING_ACTIONS
    rows = validate_array(key, state[key], (None, _SEMI_BANDIT_ACTION_COLUMNS)).tolist()
    actions = []
    roots = {}
    for choice, stored_round, exploration_rate, root in rows:
        round_index = validate_index(key, stored_round)
        roots[round_index] = validate_index(key, root, len(archive))
        actions.append(SemiBanditAction(choice, round_index, exploration_rate))
    return actions, Snapshots(archive, roots)


def migrate_state(state: State) -> State:
    """Return a `state` of any format in a form that the current code reads.

    Formats 3 and 4 lack only entries that have defaults. Formats 1 and 2 have no version key.
    """
    if StateKey.VERSION in state:
        return state
    state = dict(_migrate_arrays(state))
    action_count = int(state["asked"])  # only the last ask could be pending
    if StateKey.LOSSES in state:
        return state | _migrate_exp3(state, action_count)
    if StateKey.FIRST_PART in state:  # a PrivateForecaster, whose total was one part in format 1
        return {StateKey.LATER_PARTS: [], StateKey.RECENT_ROUNDS: 0} | state
    if "choice" in state:
        return state | _migrate_semi_bandit(state, action_count)
    return state


def _migrate_exp3(state: State, action_count: int) -> State:
    """Return the entries that an Exp3 `state` of format 1 or 2 lacks.

    `action_count` is 1 if its last ask awaits feedback, and otherwise 0.
    """
    rate, loss_offset = state["scale"]
    exp3_state = np.zeros(EXP3_STATE_LENGTH)  # the rate was always fixed
    exp3_state[:2] = loss_offset, rate
    arm = state["arm"]
    weights = np.exp(-rate * (state[StateKey.LOSSES] - loss_offset))
    choice = np.ravel(state[StateKey.NET][arm])
    last_action = [arm, weights[arm] / weights.sum(), state[StateKey.NET_RADIUS], *choice]
    return {
        StateKey.EXP3_STATE: exp3_state,
        StateKey.PENDING_ACTIONS: np.array([last_action])[:action_count],
    }


def _migrate_semi_bandit(state: State, action_count: int) -> State:
    """Return the entries that a SemiBandit `state` of format 1 or 2 lacks.

    `action_count` is 1 if its last ask awaits feedback, and otherwise 0.
    """
    last_action = [state["choice"], state[StateKey.ROUNDS], 0.0, 0.0]
    return {
        StateKey.LOSS_STATISTICS: np.zeros(LOSS_STATISTICS_LENGTH),  # disabled, as it was then
        StateKey.PENDING_ACTIONS: np.array([last_action])[:action_count],
        StateKey.SNAPSHOTS: np.zeros(1, _STORED_STEP_NODE),
    }


def _migrate_arrays(entry: Any, key: str = "") -> Any:
    """Return an `entry` of a state of format 1 or 2, with all arrays in it in their current layout.

    `key` is the key under which the entry is stored.
    """
    if isinstance(entry, dict):
        entry = {name: _migrate_arrays(value, name) for name, value in entry.items()}
        if "totals" in entry:  # format 1 stored polynomial pieces as one table
            totals = validate_table("totals", entry["totals"], entry[StateKey.DOMAIN])
            tree = PolynomialWeights.from_totals(totals, entry[StateKey.RATE_SCHEDULE])
            entry |= encode_tree(tree)
        return entry
    if isinstance(entry, list):
        return [_migrate_arrays(item) for item in entry]
    if key == StateKey.POLYNOMIAL_NODES:  # the field "held" was named "size"
        return entry.view(_STORED_POLYNOMIAL_NODE)
    if key == StateKey.RATE_SCHEDULE:  # it had no uncounted gap
        return np.append(entry, 0.0)
    return entry
