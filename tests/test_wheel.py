"""The wheel holds all that the commands need."""

import os
import subprocess
import sys
from pathlib import Path

from conftest import TINY_FLAGS


def test_an_installed_wheel_finds_its_prompts_recipes_and_grids(tmp_path):
    root, site = Path(__file__).parents[1], tmp_path / "site"
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, root], check=True)
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel], check=True
    )

    def installed(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [site / "bin" / "fss", *words, *TINY_FLAGS], env=environment, check=True, capture_output=True, text=True
        ).stdout

    assert str(site / "fsscli" / "prompts" / "shapes.yaml") in installed("prompts", "show")
    assert "single text" in installed("ablate", "--grid", "mtgnet-table4", "--plan")
