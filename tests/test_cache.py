"""The feature cache, and live encoding behind the same seam."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch.nn.functional as F
from conftest import tiny_recipe
from PIL import Image
from torch.testing import assert_close

from fsscli.data.episodes import Episode, View
from fsscli.errors import FssError
from fsscli.experiments import features
from fsscli.experiments.cache import cache_features
from fsscli.experiments.experiment import Experiment
from fsscli.experiments.session import Session
from fsscli.store.codec import unpack
from fsscli.threads import in_threads

VIEWS = [View(0), View(3, 1), View(0), View(5, 2)]


def fill(session, **changes):
    fresh = Session(session.workdir, session.reader.root, "cpu")
    report = cache_features(Experiment(fresh, tiny_recipe(fresh, **changes)))
    return report.encoded, report.reused


def source_of(session, arch="mtgnet", **changes):
    source = next(iter(Experiment(session, tiny_recipe(session, arch, **changes)).sources.values()))
    source.prepare(VIEWS)
    return source


def shards(session):
    return sorted(session.workdir.glob("cache/*/*.h5"), key=lambda path: path.stat().st_size)


def test_only_what_changed_is_encoded_again(session, voc):
    assert fill(session) == (120, 0)
    assert fill(session, mtgnet__tau=0.5, prompts="coco", augment__rotate=5) == (0, 120)
    assert fill(session, train__views=3) == (40, 120)
    assert fill(session, train__views=3, augment__rotate=5) == (40, 120)
    assert fill(session, clip__size=32) == (120, 0)
    path = voc / "JPEGImages" / "val_00.jpg"
    Image.open(path).rotate(180).save(path)
    assert fill(session) == (1, 119)


def test_a_moved_data_set_and_work_folder_keep_their_cache(session, voc, tmp_path):
    fill(session)
    shutil.move(session.workdir, tmp_path / "other-work")
    shutil.move(voc, tmp_path / "other-data")
    assert fill(Session(tmp_path / "other-work", tmp_path / "other-data")) == (0, 120)


@pytest.mark.parametrize("arch", ["mtgnet", "mfgnet"])
def test_cached_and_live_features_agree_with_the_encoder(session, arch):
    exact = {"clip__precision": "float32", "resnet__precision": "float32"}
    cached, live = (source_of(session, arch, features=kind, **exact) for kind in ("cache", "live"))
    expected = live.encoder()(live.load(VIEWS)["pixels"])
    for source in (cached, live):
        found = unpack(source.finish(source.load(VIEWS)))
        assert found.keys() == expected.keys()
        assert all(F.cosine_similarity(found[name], expected[name], dim=-1).min() > 0.999 for name in found)


@pytest.mark.parametrize("workers", [0, 1])
def test_remembered_images_are_bounded_and_change_nothing(session, monkeypatch, workers):
    groups = [[Episode(1, View(image), (View(0),))] for image in (1, 2, 3, 4, 5, 6, 1, 2, 6)]
    finish, encoded = features.FeatureSource.finish, []
    monkeypatch.setattr(
        features.FeatureSource, "finish", lambda self, x: encoded.append(len(x["pixels"])) or finish(self, x)
    )
    found, counts = [], []
    for memory in (1, 2e-5):
        recipe = tiny_recipe(session, features="live", runtime__memory_gb=memory, runtime__workers=workers)
        found.append([vars(batch.inputs) for batch in Experiment(session, recipe).batches(groups)])
        counts.append(sum(encoded) - sum(counts))
    assert counts[0] == 7 < counts[1]
    assert_close(found[1], found[0], atol=0, rtol=0)


def test_threads_write_and_read_what_one_thread_does(session, tmp_path):
    other = Session(tmp_path / "other", session.reader.root, "cpu")
    assert fill(other, runtime__workers=8) == (120, 0)
    expected = source_of(session).load(VIEWS)
    for found in in_threads(source_of(other).load, [VIEWS] * 16, 4):
        assert_close(found, expected, atol=0, rtol=0)


def test_a_truncated_shard_alone_is_rebuilt(session):
    fill(session)
    small, large = shards(session)
    small.write_bytes(small.read_bytes()[:5000])
    assert fill(session) == (56, 64)
    assert large in shards(session)
    assert small not in shards(session)


def flip_bits(shard):
    with h5py.File(shard) as file:
        codes = file["features/mid"]
        places = codes.id.get_offset() + np.arange(len(codes)) * codes[0].nbytes
    content = np.fromfile(shard, np.uint8)
    content[places] ^= 1
    content.tofile(shard)


@pytest.mark.parametrize("command", ["evaluate", "train --set train.lr=0.1", "cache-features --verify"])
def test_a_flipped_bit_is_never_served_and_only_its_shard_is_rebuilt(session, voc, fss, command):
    fill(session)
    fss("train", "--data", voc)
    score = fss("evaluate", "--data", voc, "--json").json["miou"]
    holds_val, holds_train = shards(session)
    bad, good = (holds_train, holds_val) if "train" in command else (holds_val, holds_train)
    flip_bits(bad)
    outcome = fss(*command.split(), "--data", voc, "--set", "runtime.workers=1", "--json")
    assert outcome.json.get("miou", score) == score
    assert f"{bad.name} was damaged" in outcome.err
    assert (bad.exists(), good.exists()) == (False, True)


def test_caches_are_listed_and_the_unused_removed(session, voc, fss):
    fill(session, clip__size=32)
    fss("train", "--data", voc)
    caches = fss("cache", "list", "--json", tiny=False).json["caches"]
    unused, used = sorted(caches, key=lambda cache: cache["encoder"]["size"])
    assert (unused["views"], unused["used_by"], len(used["used_by"])) == (120, [], 1)
    assert "no cache called .." in fss("cache", "remove", "..", tiny=False).error
    removed = fss("cache", "remove", "--unused", "--json", tiny=False).json
    assert removed == {"removed": [unused["name"]], "bytes": unused["bytes"]}
    assert fss("cache", "list", "--json", tiny=False).json["caches"] == [used]


def test_a_newer_format_is_refused_and_kept(session):
    source_of(session)
    (shard,) = shards(session)
    with h5py.File(shard, "r+") as file:
        file.attrs["fss"] = json.dumps({"format": "fss-cache", "version": 99})
    with pytest.raises(FssError, match="cache format 99"):
        fill(session)
    assert shard.exists()


def test_a_cache_that_cannot_fit_is_refused_at_once(session, monkeypatch):
    monkeypatch.setattr(features, "free_bytes", lambda folder: 1000)
    with pytest.raises(FssError, match="120 views need"):
        fill(session)
    assert not shards(session)
