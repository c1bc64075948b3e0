"""The wheel holds all that the commands need."""

import os
import subprocess
import sys
from pathlib import Path

from conftest import TINY_FLAGS


def test_an_installed_wheel_runs_the_readme_with_its_own_prompts_recipes_and_weights(tmp_path):
    """The wheel is built from the source archive, and installed outside the checkout."""
    root, site = Path(__file__).parents[1], tmp_path / "site"
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, root], check=True)
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel], check=True
    )

    def installed(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run([site / "bin" / "fss", *words], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "shapes" in installed("prompts", "build", *TINY_FLAGS)
    assert str(site / "fsscli" / "prompts" / "shapes.yaml") in installed("prompts", "show")
    for line in ("cache-features", "train --fold 2", "evaluate --fold 2"):
        assert "shapes" in installed(*line.split(), *TINY_FLAGS)
    assert "single text" in installed("ablate", "--grid", "mtgnet-table4", "--plan", *TINY_FLAGS)
    assert len(list(site.glob("fsscli/weights/*/*/model.safetensors"))) == 5
    if os.environ.get("FSS_TEST_DATA"):  # as in the other tests on real weights, which are downloaded
        image = "fss-work/shapes/val-0000.png"
        assert "Labelled 1 " in installed("predict", image, "--support", image, "--box", "0,0,160,160", "--out", "out")
