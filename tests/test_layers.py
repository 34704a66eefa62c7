"""Imports point one way, as the table in docs/architecture.md says."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import jupytext
import pytest

import dispersion
from dispersion import reporting
from dispersion._kernels import jit

PACKAGE = Path(dispersion.__file__).parent
BASE_MODULES = {path.stem for path in PACKAGE.glob("_[!_]*.py")}
# Each part may import the base modules, and the parts before it.
LAYERS = [
    "_kernels",
    "domains",
    "bounds",
    "piecewise",
    "problems",
    "online",
    "textbook",
    "tracing",
    "tuning",
    "private",
    "io",
    "reporting",
    "cli",
]
LAZY_PARTS = {"tracing", "io", "reporting", "cli"}


def parse_file(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def iter_imported_names(path):
    """Yield the dotted name of everything that the file at `path` imports, at any depth."""
    for node in ast.walk(parse_file(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_imported_parts(part):
    """Return the parts of the library that `part` imports. The whole package is "dispersion"."""
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    names = (name.split(".") for path in paths for name in iter_imported_names(path))
    parts = {name[:2][-1] for name in names if name[0] == "dispersion"}
    return {each if each in {*LAYERS, *BASE_MODULES} else "dispersion" for each in parts}


def test_every_part_has_a_layer():
    parts = {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    }
    assert parts == {*LAYERS, *BASE_MODULES, "__init__", "__main__"}


@pytest.mark.parametrize("part", LAYERS)
def test_part_imports_only_those_before_it(part):
    allowed = {*BASE_MODULES, *LAYERS[: LAYERS.index(part) + 1]}
    if part == "cli":  # nothing imports it, so it may use the public names
        allowed.add("dispersion")
    assert get_imported_parts(part) - allowed == set()


@pytest.mark.parametrize("module", sorted(BASE_MODULES))
def test_base_module_imports_only_base_modules(module):
    assert get_imported_parts(module) <= BASE_MODULES


def test_digest_of_compiled_code_covers_all_that_kernels_import():
    digested_parts = {path.relative_to(PACKAGE).parts[0] for path in jit._SOURCE_PATHS}
    assert digested_parts == {"_kernels", *(f"{module}.py" for module in BASE_MODULES)}


TALK_PROGRAM = f"""
import sys, dispersion as dp
curves = dp.compute_curves(dp.pisinger_knapsacks("circle", 9, rng=0), (0, 3))
dp.play(dp.Forecaster((0, 3)), curves), dp.measure(curves).k(0.1), dp.tune(curves).gain_over(1)
dp.tune_private(curves, (0, 3), epsilon=1, utility_range=(0, 1))
assert not any(f"dispersion.{{part}}" in sys.modules for part in {LAZY_PARTS})
assert "trace" in dir(dp) and dp.trace and "dispersion.tracing" in sys.modules
"""


def test_the_talks_algorithms_load_no_lazy_part():
    subprocess.run([sys.executable, "-c", TALK_PROGRAM], check=True)


def test_type_checkers_see_every_public_name():
    nodes = ast.walk(parse_file(PACKAGE / "__init__.py"))
    exported = {node.asname for node in nodes if isinstance(node, ast.alias)}
    assert exported - {None} == set(dispersion.__all__)
    assert all(hasattr(dispersion, name) for name in dispersion.__all__)


def test_only_the_kernels_compile():
    compiling_directories = {
        path.parent.name
        for path in PACKAGE.rglob("*.py")
        for name in iter_imported_names(path)
        if name.startswith(("numba", "dispersion._kernels.jit"))
    }
    assert compiling_directories == {"_kernels"}


# Runs uncompiled, so that every index into a curve's table passes through `__getitem__`.
TABLE_PROGRAM = """
import sys, numpy as np, dispersion as dp

modules = set()

class WatchedTable(np.ndarray):
    def __getitem__(self, index):
        if isinstance(index, tuple) and self.ndim == 2:
            modules.add(sys._getframe(1).f_globals["__name__"])
            return self.view(np.ndarray)[index]
        return super().__getitem__(index)

rng = np.random.default_rng(0)
for values in (rng.random((9, 3)), rng.random((9, 3, 2)) / 2):
    table = dp.Curves(dp.Piecewise([0, 0.2, rng.uniform(0.3, 0.9), 1], row) for row in values).table
    curves = dp.Curves.from_table(table.view(WatchedTable))
    best = dp.tune(curves)
    best.gain_over(0.5), best.guarantee((0, 1), signs=1), dp.measure(curves).k(0.1)
    dp.tune_private(curves, (0, 1), epsilon=1, utility_range=(0, 1))
    learners = [dp.Forecaster((0, 1)), dp.Exp3((0, 1)), dp.NetForecaster((0, 1), 0.1)]
    if curves.degree == 0:
        learners.append(dp.SemiBandit((0, 1)))
    for learner in learners:
        dp.play(learner, curves).regret_by_round
print(*modules)
"""


def test_only_one_module_indexes_the_columns_of_a_table():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", TABLE_PROGRAM], env=environment)
    assert output.decode().split() == ["dispersion._kernels.table"]


def test_no_two_classes_share_a_name():
    trees = map(parse_file, PACKAGE.rglob("*.py"))
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name in names if names.count(name) > 1] == []


@pytest.mark.parametrize(
    "chapter", sorted(PACKAGE.parent.glob("notebooks/*.md")), ids=lambda path: path.stem
)
def test_chapter_uses_public_names_only(chapter):
    public_names = {"dispersion": dispersion.__all__, "dispersion.reporting": reporting.__all__}
    cells = jupytext.read(chapter).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dispersion"):
            assert {alias.name for alias in node.names} <= set(public_names.get(node.module, []))
        elif isinstance(node, ast.Import):
            assert not any(alias.name.startswith("dispersion.") for alias in node.names)
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.endswith("__")
            assert ast.unparse(node.value) != "dp" or node.attr in dispersion.__all__
