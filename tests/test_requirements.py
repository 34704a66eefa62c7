"""The conda environment asks for the same versions as the package."""

import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_conda_environment_has_the_bounds_of_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    texts = project["dependencies"] + extras["chapters"] + extras["book"]
    entries = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    conda = {
        entry.replace("-base", "").replace(" ", "") for entry in entries if isinstance(entry, str)
    }
    bounded = [each for each in map(Requirement, texts) if each.specifier]
    assert len(bounded) > 10
    for requirement in bounded:
        (entry,) = (each for each in conda if each.startswith(f"{requirement.name}>"))
        assert Requirement(entry).specifier == requirement.specifier
