"""The manual's examples run, on tiny encoders."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import TINY_FLAGS, trained
from PIL import Image
from test_docs import EXAMPLES, LINES, ROOT

from fsscli.formats.masks import read_labels
from fsscli.segmenter.segmenter import Segmenter
from fsscli.store import runs

pytestmark = pytest.mark.usefixtures("quick_fits")

# These need the public hosts, a user, or minutes whatever the encoder. Other tests run them on local and small inputs.
TOO_LARGE = ("fss data download", "fss label", "fss bench", "large-coco", "large-voc")
SMALL = [*TINY_FLAGS, "--set", "train.max_episodes=4", "--set", "eval.episodes=30"]


@pytest.fixture(scope="module")
def home(tmp_path_factory, voc_template):
    """A folder with the files that the examples name."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "photos").mkdir()
    for number in (1, 2):
        shutil.copy(voc_template / f"JPEGImages/val_0{number}.jpg", folder / f"photos/{number}.jpg")
    shutil.copy(voc_template / "JPEGImages/val_00.jpg", folder / "cat.jpg")
    labels = read_labels(voc_template / "SegmentationClass/val_00.png")
    Image.fromarray(labels == labels[12, 12]).save(folder / "cat.png")
    for name in ("labelled", "COCO-415", "VOCdevkit"):
        (folder / name).symlink_to(voc_template)
    (folder / "predicted").symlink_to(voc_template / "SegmentationClass")
    shutil.copytree(ROOT / "sample", folder / "sample")
    return folder


@pytest.fixture(autouse=True)
def at_home(clean_environment, monkeypatch, home, voc_template, fusion_run):
    monkeypatch.chdir(home)
    monkeypatch.setenv("FSS_CLICK_WEIGHTS", "random")
    monkeypatch.setenv("FSS_DATA", str(voc_template))
    shipped = dict.fromkeys(runs.shipped_runs(), fusion_run.folder)
    monkeypatch.setattr(runs, "shipped_runs", lambda: shipped)


@pytest.mark.parametrize("line", [line for line in LINES if not any(words in line for words in TOO_LARGE)])
def test_example_commands_run(fss, voc_template, line):
    words = [trained(voc_template, "mtgnet").folder if word == "RUN" else word for word in shlex.split(line, True)[1:]]
    own_model = words[0] in ("predict", "teach", "score", "cache") or {"--weights", "RUN"} & set(line.split())
    own_model = own_model and words[0] != "train"
    flags = [] if own_model else [*SMALL]
    if words[0] in ("evaluate", "ablate"):
        flags += ["--seeds", 1, "--episodes", 30]
    if words[0] == "predict":
        flags = ["--out", f"out-{LINES.index(line)}", "--shots", 1]
    outcome = fss(*words, *flags, tiny=False)
    if "Train one with" in outcome.err:
        advice = shlex.split(outcome.error.splitlines()[1])[1:]
        if "all" in words:
            advice += ["--fold", "all"]
        assert fss(*advice, tiny=False).code == 0
        outcome = fss(*words, *flags, tiny=False)
    assert outcome.code == 0, outcome.err


@pytest.mark.parametrize("code", [code for page in EXAMPLES for code in re.findall(r"```python\n(.*?)```", page, re.S)])
def test_python_examples_run(code):
    names = {}
    exec(code, names)
    assert isinstance(names["segmenter"], Segmenter)
    assert names["found"].labels.shape[::-1] in [Image.open(path).size for path in Path("photos").iterdir()]
