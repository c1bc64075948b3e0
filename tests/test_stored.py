"""Files that earlier releases stored still open. A new format version adds a sample here, and removes none."""

import json
import shutil
from pathlib import Path

import h5py
import pytest
import torch
from safetensors import safe_open

from fsscli.errors import FssError
from fsscli.labelling.outputs import OutputFolder
from fsscli.store import files
from fsscli.store.cache import FeatureCache
from fsscli.store.codec import unpack
from fsscli.store.results import Result
from fsscli.store.runs import Run

STORED = Path(__file__).parent / "samples" / "stored"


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
    run = Run(STORED / "run-1")
    return run.model(run.recipe, torch.device("cpu")).centre.any()


OPENERS = {
    "index": lambda: files.load_arrays(STORED / "index-1.safetensors", "index")[1]["classes"][0] == "circle",
    "bank": lambda: files.load_arrays(STORED / "bank-1.safetensors", "bank")[0]["embeddings"].ndim == 2,
    "cache": cache,
    "run": lambda: Run(STORED / "run-1").recipe.arch == "fusion",
    "checkpoint": model,
    "result": lambda: Result.load(STORED / "result-1.safetensors").scores.counts.shape[-1] == 4,
    "predictions": lambda: OutputFolder(STORED / "predictions-1").state("val-0000.png") == "stale",
}


def test_every_version_of_every_format_has_a_sample():
    found = {
        version_of(path) for path in STORED.rglob("*") if path.suffix in (".h5", ".safetensors", ".json", ".jsonl")
    }
    assert found == {(f"fss-{kind}", n + 1) for kind, latest in files.VERSIONS.items() for n in range(latest)}


@pytest.mark.parametrize("kind", files.VERSIONS)
def test_a_sample_opens_and_a_release_before_it_refuses_it_by_name(monkeypatch, kind):
    assert OPENERS[kind]()
    monkeypatch.setitem(files.VERSIONS, kind, 0)
    with pytest.raises(FssError, match=f"has {kind} format 1.*Upgrade fss"):
        OPENERS[kind]()


def test_a_journal_cut_short_loses_only_its_last_line(tmp_path):
    folder = shutil.copytree(STORED / "predictions-1", tmp_path / "out")
    with (folder / ".fss-predict.jsonl").open("a") as journal:
        journal.write('{"file": "a.p')
    OutputFolder(folder).write("new.txt", "key", [b"text"])
    assert [OutputFolder(folder).state(name, "key") for name in ("val-0000.png", "new.txt")] == ["stale", "current"]
