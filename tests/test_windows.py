"""What Windows refuses, imitated on any system."""

import importlib
import json
import ntpath
import os
import shutil
import sys
from pathlib import Path

import pytest
from test_cache import VIEWS, flip_bits, shards, source_of

from fsscli.store.cache import BadShard


def test_photos_may_be_on_another_drive_than_the_masks(fss, voc_template, fusion_run, tmp_path, monkeypatch):
    def relpath(path, start, plain=os.path.relpath):
        ntpath.relpath(*("D:/" if "photos" in Path(place).parts else "C:/" for place in (path, start)))
        return plain(path, start)

    photo = tmp_path / "photos" / "a.png.jpg"
    photo.parent.mkdir()
    shutil.copy(voc_template / "JPEGImages" / "val_00.jpg", photo)
    shutil.copy(voc_template / "SegmentationClass" / "val_00.png", photo.with_name("b.png"))
    monkeypatch.setattr(os.path, "relpath", relpath)
    words = ["predict", "photos", "--support", photo, "--box", "2,2,24,20", "--weights", fusion_run.folder, "--no-fit"]
    words += ["--out", "masks", "--format", "labelme", "--json"]
    assert [fss(*words, tiny=False).json["images"] for _ in range(2)] == [2, 0]
    assert json.loads(Path("masks/labelme/a.png.json").read_text())["imagePath"] == photo.as_posix()


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it finds the open files in /proc")
def test_no_file_is_removed_while_it_is_open(session, fss, monkeypatch):
    def unlink(path, *, dir_fd=None, plain=os.unlink):
        folder = "" if dir_fd is None else f"/proc/self/fd/{dir_fd}"
        if Path(folder, path).resolve() in {handle.resolve() for handle in Path("/proc/self/fd").iterdir()}:
            raise PermissionError(13, "The file is in use", path)
        plain(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink)
    source = source_of(session)
    (shard,) = shards(session)
    flip_bits(shard)
    with shard.open("rb"), pytest.raises(BadShard):  # as by another thread
        source.load(VIEWS)
    assert source.prepare(VIEWS).encoded == 3
    assert not shard.exists()
    source.load(VIEWS)
    assert fss("cache", "remove", "--unused", "--json", tiny=False).json["removed"] == [source.id]
    assert list((session.workdir / "cache").iterdir()) == []


def test_the_benchmark_needs_no_module_that_only_unix_has(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.delitem(sys.modules, "fsscli.experiments.bench", raising=False)
    monkeypatch.setattr("fsscli.experiments.bench", None, raising=False)
    bench = importlib.import_module("fsscli.experiments.bench")
    monkeypatch.setattr(sys, "platform", "win32")
    assert bench.peak_memory() is None
