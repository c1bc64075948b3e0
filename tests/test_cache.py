"""The feature cache, and live encoding behind the same seam."""

import json
import pickle
import shutil

import h5py
import pytest
import torch
import torch.nn.functional as F
from conftest import tiny_recipe
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import DataLoader

from fsscli.data.episodes import View
from fsscli.errors import FssError
from fsscli.workflows import features
from fsscli.workflows.cache import cache_features
from fsscli.workflows.experiment import Experiment
from fsscli.workflows.session import Session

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
    expected = live.encoder(live.load(VIEWS)["pixels"])
    for source in (cached, live, live):  # the second time, from memory
        found = source.finish(VIEWS, source.load(VIEWS))
        assert found.keys() == expected.keys()
        assert all(F.cosine_similarity(found[name], expected[name], dim=-1).min() > 0.999 for name in found)


def test_live_memory_is_bounded(session):
    live = source_of(session, features="live", runtime__memory_gb=2e-5)
    views = [View(image) for image in range(10)]
    assert len(live.finish(views, live.load(views))["dense"]) == 10
    assert 0 < len(live.recent) < 5


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_the_main_process_reads(session, method):
    load = source_of(session).load
    expected = load(VIEWS)  # leaves files open for the workers to inherit
    for found in DataLoader(VIEWS * 4, 4, collate_fn=load, num_workers=1, multiprocessing_context=method):
        assert_close(found, expected, atol=0, rtol=0)
    assert pickle.loads(pickle.dumps(load)).cache.places == load.cache.places


def test_a_truncated_shard_alone_is_rebuilt(session):
    fill(session)
    small, large = shards(session)
    small.write_bytes(small.read_bytes()[:5000])
    assert fill(session) == (56, 64)
    assert large in shards(session)
    assert small not in shards(session)


def test_a_flipped_bit_is_never_served(session):
    source_of(session)
    (shard,) = shards(session)
    with h5py.File(shard) as file:
        place = file["features/mid"].id.get_offset() + 10
    content = bytearray(shard.read_bytes())
    content[place] ^= 1
    shard.write_bytes(content)
    with pytest.raises(FssError, match="Run the same command again"):
        source_of(Session(session.workdir, session.reader.root), runtime__workers=1).load(VIEWS)
    assert source_of(Session(session.workdir, session.reader.root)).load(VIEWS)["mid"].dtype == torch.int8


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
