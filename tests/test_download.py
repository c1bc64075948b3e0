"""Downloads, from a server of our own on loopback."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from fsscli.experiments import download
from fsscli.experiments.download import Source


@pytest.fixture
def served(voc_template, tmp_path, monkeypatch):
    """The server's URL and folder. Its sources replace the public ones."""
    folder = tmp_path / "served"
    folder.mkdir()
    shutil.make_archive(folder / "voc", "tar", voc_template.parents[1], "VOCdevkit")
    (folder / "train_noval.txt").write_text("")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        sums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}
        sources = [
            Source(f"{url}/voc.tar", sums["voc.tar"], "VOCdevkit"),
            Source(f"{url}/train_noval.txt", sums["train_noval.txt"], "train_noval.txt", "Going on without it."),
        ]
        monkeypatch.setattr(download, "SOURCES", {"pascal": sources})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield url, folder
        server.shutdown()


def test_a_download_is_ready_to_use_and_is_not_repeated(fss, served):
    path = fss("data", "download", "pascal", "--json", tiny=False).json["path"]
    assert fss("data", "check", path, "--json").json["problems"] == []
    assert Path(path, "train_noval.txt").is_file()
    assert "GET" not in fss("data", "download", "pascal", tiny=False).err


def test_a_wrong_checksum_unpacks_nothing_and_a_mirror_repairs_it(fss, served):
    url, folder = served
    (folder / "mirror").mkdir()
    shutil.move(folder / "voc.tar", folder / "mirror")
    assert "404" in fss("data", "download", "pascal", tiny=False).error
    (folder / "voc.tar").write_bytes(b"something else")
    assert "its MD5 sum is not" in fss("data", "download", "pascal", tiny=False).error
    assert not Path("data/pascal/VOCdevkit").exists()
    mirrored = fss("data", "download", "pascal", "--mirror", f"{url}/mirror", tiny=False)
    assert mirrored.code == 0
    assert "Going on without it." in mirrored.err
    assert Path("data/pascal/VOCdevkit/VOC2012/JPEGImages/val_00.jpg").is_file()
