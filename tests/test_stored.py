"""Files that earlier releases stored still open. A new format version adds a sample here, and removes none."""

import contextlib
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from folders import batch, class_list, coco_masks, labelme_mask, named, run, yolo_masks
from PIL import Image
from safetensors import safe_open
from test_segmenter import iou, scene

from fsscli import Segmenter
from fsscli.errors import FssError
from fsscli.labelling.outputs import OutputFolder
from fsscli.page.edit_log import EditLog
from fsscli.store import files
from fsscli.store.cache import FeatureCache
from fsscli.store.codec import unpack
from fsscli.store.results import Result
from fsscli.store.runs import Run

STORED = Path(__file__).parent / "samples" / "stored"
SUFFIXES = (".h5", ".safetensors", ".jsonl")


def version_of(path):
    if path.suffix == ".h5":
        with h5py.File(path, locking=False) as file:
            header = file.attrs["fss"]
    elif path.suffix == ".safetensors":
        with safe_open(path, "numpy") as file:
            header = file.metadata()["fss"]
    else:
        header = path.read_text().splitlines()[0] if path.suffix == ".jsonl" else path.read_text()
    return json.loads(header)["format"], json.loads(header)["version"]


def cache():
    found = FeatureCache(STORED / "cache-1", {})
    assert not found.scan()
    features = unpack(found.read(list(found.places), ["dense", "attention"]))
    assert features["dense"].norm(dim=-1).mean() == pytest.approx(1, abs=0.01)
    return features["attention"].sum(-1).mean() == pytest.approx(1, abs=0.01)


def model():
    stored = Run(STORED / "run-1")
    return stored.model(stored.recipe, torch.device("cpu")).centre.any()


def taught():
    with contextlib.chdir(STORED.parent):  # where its tiny encoder's config lies
        segmenter, (image, truth) = Segmenter.load(STORED / "taught-1.safetensors"), scene(9)
        return iou(segmenter.predict(image).mask("red"), truth == 1) > 0.7


OPENERS = {
    "taught": taught,
    "features": lambda: files.load_arrays(STORED / "features-1.safetensors", "features")[0]["rows"].ndim == 2,
    "index": lambda: files.load_arrays(STORED / "index-1.safetensors", "index")[1]["classes"][0] == "circle",
    "bank": lambda: files.load_arrays(STORED / "bank-1.safetensors", "bank")[0]["embeddings"].ndim == 2,
    "cache": cache,
    "run": lambda: Run(STORED / "run-1").recipe.arch == "fusion",
    "checkpoint": model,
    "result": lambda: Result.load(STORED / "result-1.safetensors").scores.counts.shape[-1] == 4,
    "predictions": lambda: OutputFolder(STORED / "predictions-1").files.state("val-0000.png") == "stale",
    "edits": lambda: EditLog(STORED / "edits-1", "0").read()[1]["action"]["kind"] == "click",
}


def test_every_version_of_every_format_has_a_sample():
    found = {version_of(path) for path in STORED.rglob("*") if path.suffix in SUFFIXES or path.name == "run.json"}
    assert found == {(f"fss-{kind}", n + 1) for kind, latest in files.VERSIONS.items() for n in range(latest)}


@pytest.mark.parametrize("kind", files.VERSIONS)
def test_a_sample_opens_and_a_release_before_it_refuses_it_by_name(monkeypatch, kind):
    assert OPENERS[kind]()
    monkeypatch.setitem(files.VERSIONS, kind, 0)
    with pytest.raises(FssError, match=f"has {kind} format 1.*Upgrade fss"):
        OPENERS[kind]()


@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
@pytest.mark.parametrize(("version", "has_list"), [(1, True), (1, False), (2, True)])
def test_an_output_folder_opens_with_its_classes_corrections_and_exports(tmp_path, version, has_list):
    """Of the three masks of cat and dog, 0 was corrected in its PNG and 1 in its LabelMe file."""
    shutil.copytree(STORED / f"folder-{version}", tmp_path, dirs_exist_ok=True)
    if not has_list:
        Path("out/classes.txt").unlink()
    painted, predicted = (named(np.asarray(Image.open(f"out/{name}.png")), ["cat", "dog"]) for name in "02")
    done = run("bird dog cat", batch("more", 3))
    assert (done.corrected, done.kept, class_list()) == (["0", "1"], [], ["cat", "dog", "bird"])
    for masks in (coco_masks(), yolo_masks(), {name: labelme_mask(f"out/labelme/{name}.json") for name in "012"}):
        assert np.array_equal(masks["0"], painted)
        assert set(masks["1"].ravel()) == {""}
        assert np.array_equal(masks["2"], predicted)
    assert len(list(Path("out/yolo/images").rglob("*.*"))) == 4
