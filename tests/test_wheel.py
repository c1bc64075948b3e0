"""The wheel holds all that the commands need."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import TINY_FLAGS
from PIL import Image

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel is built from the source archive, and installed outside the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    install = ["pip", "install", "--no-deps", "--no-index", "--target", folder / "site", next(folder.glob("*.whl"))]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return folder / "site"


def installed(site, *words):
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([site / "bin" / "fss", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_installed_wheel_has_its_own_prompts_recipes_and_weights(site):
    assert str(site / "fsscli" / "prompts" / "shapes.yaml") in installed(site, "prompts", "show")
    assert "single text" in installed(site, "ablate", "--grid", "mtgnet-table4", *TINY_FLAGS)
    shipped = sorted(path.relative_to(ROOT) for path in ROOT.glob("weights/**/*.safetensors"))
    assert shipped
    assert [path for path in shipped if not (site / "fsscli" / path).is_file()] == []


@pytest.mark.usefixtures("real_data")  # where the real images are, the real encoders can be downloaded
def test_the_readmes_first_command_runs_as_typed_and_finds_the_person(site):
    line = next(line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if line.startswith("fss "))
    shutil.copytree(ROOT / "sample", "sample")
    installed(site, *shlex.split(line, comments=True)[1:])
    shares = {path.stem: np.array(Image.open(path)).astype(bool).mean() for path in Path("masks").glob("*.png")}
    assert shares == {"camera": pytest.approx(0.3, abs=0.07), "cat": 0, "coffee": 0}
