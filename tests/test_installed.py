"""An installed copy of the package: its cache of compiled code, its imports, and no JIT."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dispersion
from dispersion.problems import independent_set

EVALUATION_SCRIPT = "import dispersion as dp; print(dp.Piecewise([0, 9], [[1, 2]])(3))"


@pytest.fixture
def package_copy(tmp_path):
    """The path of a copy of the package that has no cached code."""
    source_directory = Path(dispersion.__file__).parent
    ignore_caches = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source_directory, tmp_path / "dispersion", ignore=ignore_caches)


def run_script(package_directory, script, cache_home, **environment_variables):
    """Run `script` in a new process that imports `package_directory`, and return its stdout."""
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    environment["PYTHONPATH"] = str(package_directory.parent)
    environment["XDG_CACHE_HOME"] = str(cache_home)
    environment |= environment_variables
    command = [sys.executable, "-P", "-W", "error", "-c", script]
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore XDG_CACHE_HOME")
@pytest.mark.parametrize("is_home_writable", [True, False])
def test_read_only_installation_runs(package_copy, tmp_path, is_home_writable):
    # A file at a directory's path blocks even root, which permissions would not.
    for init_path in package_copy.rglob("__init__.py"):
        init_path.with_name("__pycache__").touch()
    cache_home = tmp_path / "home"
    if not is_home_writable:
        cache_home.touch()
    assert run_script(package_copy, EVALUATION_SCRIPT, cache_home) == "7.0"
    assert any(tmp_path.rglob("*.nbc")) == is_home_writable


PROBE_KERNEL_MODULE = """
from dispersion._kernels.jit import kernel
from dispersion._kernels.probe_helper import get_offset
from dispersion._limits import PROBE_LIMIT

@kernel
def add_offset_to_limit():
    return PROBE_LIMIT + get_offset()
"""
PROBE_HELPER_MODULE = """
from dispersion._kernels.jit import inline_kernel

@inline_kernel
def get_offset():
    return 1
"""
PROBE_SCRIPT = "from dispersion._kernels import probe; print(probe.add_offset_to_limit())"


def append_text(path, text):
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("upgraded_file", "appended_source", "expected_output"),
    [
        ("_kernels/probe_helper.py", "\n@inline_kernel\ndef get_offset():\n    return 2\n", "12"),
        ("_limits.py", "\nPROBE_LIMIT = 20\n", "21"),
    ],
    ids=["inlined function", "embedded constant"],
)
def test_upgrade_invalidates_compiled_code(
    package_copy, tmp_path, upgraded_file, appended_source, expected_output
):
    """numba itself detects changes only in the kernel's own module, which stays the same here."""
    (package_copy / "_kernels" / "probe.py").write_text(PROBE_KERNEL_MODULE)
    (package_copy / "_kernels" / "probe_helper.py").write_text(PROBE_HELPER_MODULE)
    append_text(package_copy / "_limits.py", "\nPROBE_LIMIT = 10\n")
    assert run_script(package_copy, PROBE_SCRIPT, tmp_path) == "11"
    assert "data loaded" in run_script(package_copy, PROBE_SCRIPT, tmp_path, NUMBA_DEBUG_CACHE="1")

    append_text(package_copy / upgraded_file, appended_source)
    assert run_script(package_copy, PROBE_SCRIPT, tmp_path) == expected_output


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_file_is_replaced(package_copy, tmp_path, pattern, kept_fraction):
    run_script(package_copy, EVALUATION_SCRIPT, tmp_path)
    for path in tmp_path.rglob(pattern):
        contents = path.read_bytes()
        path.write_bytes(contents[: int(kept_fraction * len(contents))])
    for _ in range(2):
        assert run_script(package_copy, EVALUATION_SCRIPT, tmp_path) == "7.0"
    cache_log = run_script(package_copy, EVALUATION_SCRIPT, tmp_path, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in cache_log


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix resource limits")
def test_kernels_run_when_the_disk_is_full(package_copy, tmp_path):
    forbid_writes = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "
    assert run_script(package_copy, forbid_writes + EVALUATION_SCRIPT, tmp_path) == "7.0"


SMOKE_SCRIPT = """
import pickle

import numpy as np

import dispersion as dp
from dispersion.problems import independent_set

rng = np.random.default_rng(0)
knapsacks = dp.pisinger_knapsacks("circle", 12, 15, rng=rng)
step_curves = [knapsack.utility((0, 3)) for knapsack in knapsacks]
linear_curves = [auction.curve((0, 3)) for auction in dp.random_auctions(25, rng=rng)]

(graph,) = dp.random_independent_sets(1, 70, 0.05, rng)
results = [graph.solve(1).value, graph.upper_bound, *graph.curve((0, 3)).edges]
independent_set._should_use_bitsets = lambda *_: False
results += [*graph.curve((0, 3)).values]

rounding = dp.SLinear(dp.random_max_cuts(1, 8, 0.6, rng=rng)[0].relax(), rng)
results += [*rounding.curve((0, 3)).values, rounding.expected_curve((1, 9))(2.0)]

privacy_options = {"epsilon": 1, "utility_range": (0, 1), "rng": 0}
for curves in (step_curves, linear_curves):
    tuning = dp.tune(curves)
    results += [*tuning.gain_over(1), *tuning.guarantee((0, 1), signs=2)]
    results.append(dp.measure(curves).k(0.1))
    results.append(dp.tune_private(curves, (0, 3), **privacy_options))
    learners = [
        dp.Forecaster((0, 3), rng=0),
        dp.NetForecaster((0, 3), 0.2, rng=0),
        dp.Exp3((0, 3), rng=0),
        dp.PrivateForecaster((0, 3), delta=0.1, horizon=99, **privacy_options),
    ]
    if curves is step_curves:
        learners.append(dp.SemiBandit((0, 3), rng=0))
    for learner in learners:
        first_choice = learner.ask()
        results.append(dp.play(learner, curves).expected_regret_by_round.sum())
        learner = pickle.loads(pickle.dumps(learner))
        feedback = curves[0](first_choice) if learner.feedback == "reward" else curves[0]
        learner.tell(feedback, first_choice)
        results.append(learner.ask())
print(*results)
"""


def parse_floats(text):
    return [float(word) for word in text.split()]


def test_results_are_the_same_without_jit(package_copy, tmp_path, capsys, monkeypatch):
    # The script replaces this function, and monkeypatch restores it after the test.
    monkeypatch.setattr(independent_set, "_should_use_bitsets", independent_set._should_use_bitsets)
    exec(SMOKE_SCRIPT, {})
    compiled_output = capsys.readouterr().out
    interpreted_output = run_script(package_copy, SMOKE_SCRIPT, tmp_path, NUMBA_DISABLE_JIT="1")
    assert parse_floats(interpreted_output) == pytest.approx(parse_floats(compiled_output))


def test_import_compiles_nothing_and_loads_no_slow_library(package_copy, tmp_path):
    slow_modules = "{'cvxpy', 'joblib', 'matplotlib', 'networkx', 'scipy.sparse'}"
    script = f"import sys, dispersion.cli; print({slow_modules} & set(sys.modules))"
    assert run_script(package_copy, script, tmp_path) == "set()"
    assert not any(tmp_path.rglob("*.nbc"))
