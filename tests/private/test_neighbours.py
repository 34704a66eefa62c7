"""Through every private entry point, neighbouring inputs look the same but for the parameter."""

import inspect
import json
import math
import re
import warnings

import numpy as np
import pytest

import dispersion as dp
from dispersion import cli
from dispersion.private.mechanism import ExponentialMechanism

FAR = 2.0**30
RECORDS = {
    "ordinary": lambda: dp.Piecewise([0, 0.5, 1], [0, 1]),
    "on a shorter domain": lambda: dp.Piecewise([0, 0.73125], [1]),
    "elsewhere": lambda: dp.Piecewise([5, 6], [1]),
    "huge": lambda: dp.Piecewise([0, 1], [[1e289, -1e289]]),
    "tiny": lambda: dp.Piecewise([0, 5e-324, 1], [1e-320, 0]),
    "a sum that overflows": lambda: sum([dp.Piecewise([0, 1], [9e289])] * 3),
    "a sum that loses precision": lambda: (
        dp.Piecewise([FAR - 1, FAR + 1], [[-(FAR**2), 2 * FAR, -1]]) + 0.5
    ),
    "traced": lambda: dp.trace(lambda rho: 3 * rho > 1, (0, 1)),
}
BUDGET = {"epsilon": 1, "utility_range": (0, 1)}


def run_private_tuning(curves):
    return type(dp.tune_private(curves, (0, 1), **BUDGET))


def run_private_forecaster(curves):
    learner = dp.PrivateForecaster((0, 1), **BUDGET, delta=1e-6, horizon=2)
    observations = []
    for curve in curves:
        observations += [type(learner.ask()), learner.tell(curve), repr(learner), learner.rate]
    return observations


def get_observable_output(work, capsys):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        result = work()
    out, err = capsys.readouterr()
    return result, re.sub(r'(private \w+ +|"parameter": )[-+.\de]+', "", out), err, len(warned)


@pytest.mark.parametrize("entry", [run_private_tuning, run_private_forecaster])
@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_in_python(entry, record, capsys):
    ordinary_record = RECORDS["ordinary"]
    assert get_observable_output(
        lambda: entry([record(), ordinary_record()]), capsys
    ) == get_observable_output(lambda: entry([ordinary_record(), ordinary_record()]), capsys)


def build_raising_function(error):
    def raise_error(point):
        raise error

    return raise_error


FUNCTIONS = {
    "not traceable": lambda x: math.exp(-np.sum(x)),
    "raises": build_raising_function(KeyError("secret")),
    "exits": build_raising_function(SystemExit("secret")),
    "warns": lambda x: warnings.warn("secret", stacklevel=1) or np.float64(1) / 0,
    "turns warnings on": lambda x: warnings.simplefilter("error") or np.seterr(all="raise"),
    "text": lambda x: "1",
    "huge": lambda x: 10**400 * (np.sum(x) > 1),
    "one entry": lambda x: np.array([[np.sum(x) > 2.5]]),
    "random": lambda x: np.random.default_rng().random(),
    "changes its point": lambda x: np.ndim(x) and x.fill(0),
}


def compute_ordinary_utility(x):
    np.log(np.zeros(1))  # a warning, which another record may have made an error
    return np.sum(x) < 2.5


@pytest.mark.parametrize(
    "space",
    [
        {"domain": (1, 4)},
        {"domain": (1, 999), "log": True, "integer": True},
        {"domain": [(1, 2), (1, 3)], "integer": [False, True], "grid": 5},
    ],
)
@pytest.mark.parametrize("record", FUNCTIONS.values(), ids=FUNCTIONS)
def test_one_function_costs_at_most_epsilon_and_is_silent(record, space, capsys):
    options = BUDGET | space
    batches = [
        [first, *[compute_ordinary_utility] * 5] for first in (record, compute_ordinary_utility)
    ]
    one, other = (dp.GridMechanism(batch, **options) for batch in batches)
    assert np.array_equal(one.points, other.points)
    assert abs(one.log_probabilities - other.log_probabilities).max() <= 1
    observations = [
        get_observable_output(lambda b=b: type(dp.tune_private(b, **options)), capsys)
        for b in batches
    ]
    assert observations[0] == observations[1]


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_the_values_of_a_sum_over_coordinates_raise_nothing(record):
    both = dp.Separable([record(), RECORDS["ordinary"]()])
    assert dp.tune_private([both], [(0, 1)] * 2, **BUDGET).shape == (2,)


def test_it_takes_what_tune_takes():
    options = {"epsilon": 1, "utility_range": (0, 1), "rng": 0}
    assert dp.tune_private([lambda k: "abcd"[k] == "c"] * 99, (0, 3), integer=True, **options) == 2
    functions = dict.fromkeys(range(99), lambda c: np.array([1e-5 < c < 1e-4]))
    assert 1e-5 < dp.tune_private(functions, (1e-9, 1), log=True, **options) < 1e-4
    assert 0.7 < dp.tune_private([dp.Auction([0.1, 0.9])] * 99, (0, 1), **options) <= 0.9
    with pytest.raises(TypeError, match="mixes"):
        dp.tune_private([abs, RECORDS["ordinary"]()], (0, 1), **options)


@pytest.mark.parametrize("family", ["outward-rotation", "s-linear"])
def test_a_graphs_curve_depends_on_no_name_and_no_other_graph(family, tmp_path, monkeypatch):
    batches = []
    monkeypatch.setattr(cli.results, "tune_private", lambda c, *_, **__: batches.append(c) or 0.0)
    (tmp_path / "m").write_text("4 4\n1 2 1\n2 3 2\n1 3 1\n3 4 1\n")
    for name, text in [("a", CUTS[0]), ("z", CUTS[2])]:
        (tmp_path / name).write_text(text)
        assert cli.main(["tune", family, str(tmp_path), "--epsilon", "1", "--draws", "3"]) == 0
        (tmp_path / name).unlink()
    assert batches[0][1] == batches[1][0]


BIDS = "auction,bidder,bid,item\n1,NA,5,toy\n"
CUTS = [
    "3 2\n1 2 1\n2 3 1\n",
    "1 0\n",
    "3 3\n1 2 -1\n2 3 -1\n1 3 -1\n",
    "2 1\n1 2 1e-320\n",
    "2 1\n1 2 5e-324\n",
    "2 1\n1 2 1e280\n",
]
NEIGHBOURS = {
    "knapsack": ["2 10\n9 10\n2 1\n", "0 0\n", "1 1\n5 2\n", "2 1\n1e280 1\n1e-300 0\n"],
    "independent-set": ["p edge 3 2\ne 1 2\ne 2 3\n", "p edge 0 0\n", "p edge 1 0\nn 1 0\n"],
    "outward-rotation": CUTS,
    "s-linear": CUTS,
    "auction": [BIDS + row for row in ("2,b,9,rare", "2,b,9,toy", "2,NA,1e280,rare", "2,,0,x")],
}


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize("family", NEIGHBOURS)
def test_the_command(family, form, tmp_path, capsys):
    command = ["tune", family, str(tmp_path / "input"), "--epsilon", "1", *form]
    command += ["--domain", "0", "1.5", "--utility-range", "0", "1"]
    command += ["--where", "item=rare"] * (family == "auction")
    observations = []
    for text in NEIGHBOURS[family]:
        (tmp_path / "input").write_text(text)
        observations.append(get_observable_output(lambda: cli.main(command), capsys))
    assert observations[0][0] == 0
    assert all(each == observations[0] for each in observations)


def test_a_malformed_row_is_refused_whether_or_not_it_matches(tmp_path, capsys):
    command = ["tune", "auction", str(tmp_path / "input"), "--where", "item=rare", "--epsilon", "1"]
    observations = []
    for item in ("rare", "toy"):
        (tmp_path / "input").write_text(f"{BIDS}2,b,secret,{item}\n")
        public = ["--domain", "0", "9", "--utility-range", "0", "9"]
        observations.append(
            get_observable_output(lambda public=public: cli.main(command + public), capsys)
        )
    assert observations[0] == observations[1]


def test_an_auction_in_four_files_costs_epsilon_once(tmp_path, monkeypatch, capsys):
    densities = []

    def record_density(curves, domain, **budget):
        densities.append(ExponentialMechanism(curves, domain, **budget).log_density([1, 50, 99]))
        return 0.0

    monkeypatch.setattr(cli.results, "tune_private", record_density)
    for top in (100, 0):
        for day in range(4):
            (tmp_path / str(day)).write_text(f"auction,bidder,bid\n7,a,{top}\n{day},b,1\n")
        public = ["--epsilon", "1", "--domain", "0", "100", "--utility-range", "0", "100", "--json"]
        cli.main(["tune", "auction", *map(str, tmp_path.iterdir()), *public])
        assert json.loads(capsys.readouterr().out)["epsilon"] == 1
    assert 0.1 < abs(densities[0] - densities[1]).max() <= 0.5


class BrokenInstance:
    def curve(self, domain):
        raise KeyError("secret")


def compute_log_probabilities(batch, epsilon):
    """Return those of the error and of some parameters, from the mechanism for these records."""
    options = {"epsilon": epsilon, "utility_range": (0, 1)}
    if any(map(inspect.isfunction, batch)):
        mechanism = dp.GridMechanism(batch, (0, 1), grid=8, **options)
        conditional = mechanism.log_probabilities
    else:
        mechanism = ExponentialMechanism(batch, (0, 1), **options)
        conditional = mechanism.log_density([0.2, 0.7])
    log_odds = mechanism.failure_log_odds
    return np.append(-np.logaddexp(0, -log_odds), conditional - np.logaddexp(0, log_odds))


RECORDS_WITH_FAILURES = {
    "functions": [
        build_raising_function(KeyError()),
        lambda x: 1,
        lambda x: 0,
        lambda x: x > 0.5 or None,
    ],
    "curves": [BrokenInstance(), RECORDS["elsewhere"](), RECORDS["ordinary"](), dp.Auction([1, 1])],
}


@pytest.mark.parametrize("records", RECORDS_WITH_FAILURES.values(), ids=RECORDS_WITH_FAILURES)
def test_the_error_costs_at_most_epsilon_too(records, rng):
    losses = []
    for _ in range(150):
        epsilon = rng.choice([0.5, 2, 8])
        indices = rng.choice(4, rng.integers(1, 100 / epsilon), p=rng.dirichlet([3, 1, 1, 1]))
        others = [records[index] for index in indices]
        first, second = (
            compute_log_probabilities([records[index], *others], epsilon)
            for index in rng.choice(4, 2, replace=False)
        )
        losses.append(abs(first - second) / epsilon)
    assert np.max(losses) <= 1 + 1e-9
    assert np.max(losses, axis=0)[0] > 0.9  # so a larger change of the error's score would show


@pytest.mark.parametrize("records", RECORDS_WITH_FAILURES.values(), ids=RECORDS_WITH_FAILURES)
def test_the_error_is_drawn_with_its_stated_probability(records, rng):
    broken = records[0]
    working = records[2]
    assert compute_log_probabilities([working] * 50, 1)[0] < math.log(1e-6)
    messages = []
    for _ in range(300):
        try:
            dp.tune_private([broken] * 4, (0, 1), epsilon=9.5, utility_range=(0, 1), rng=rng)
        except ValueError as error:
            messages.append(str(error))
    expected = 1 / (1 + 200e6 * math.exp(-9.5 * 4 / 2))
    assert len(messages) / 300 == pytest.approx(expected, abs=0.12)
    assert "secret" not in messages[0]


def test_a_tiny_value_is_silent_when_numpy_raises():
    with np.errstate(all="raise"):
        assert dp.tune_private([lambda x: 1e-310], (0, 1), epsilon=1, utility_range=(0, 3)) < 1


@pytest.mark.parametrize("record", [BrokenInstance(), dp.Auction([1])])
def test_a_family_in_a_box_is_refused_whatever_its_curve(record):
    with pytest.raises(ValueError, match="2 dimensions"):
        dp.tune_private([record], [(0, 1)] * 2, **BUDGET)
