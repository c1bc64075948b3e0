"""A small folder, and the labelling page's server on tiny models."""

import base64
import threading
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np
from PIL import Image

from fsscli.page.server import PageServer, listen, only_page_of
from fsscli.progress import Reporter
from fsscli.segmenter.segmenter import Segmenter

SHAPE = (96, 128)
PATIENCE = 60  # seconds


def make_photos(count=4, folder="photos"):
    """A bright square on noise, further right in each."""
    Path(folder).mkdir()
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 60, (*SHAPE, 3), np.uint8)
        pixels[30:70, 20 + 5 * number : 60 + 5 * number] += 180
        Image.fromarray(pixels).save(f"{folder}/{number}.png")
    return Path(folder)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)
    return result


@contextmanager
def serving(run, segmenter=None, inputs=("photos",), out="out"):
    """A server on a free port of the loopback interface."""
    with listen(0) as listener, only_page_of(Path(out)):
        segmenter = segmenter or Segmenter.load(run.folder, device="cpu")
        server = PageServer(segmenter, list(map(Path, inputs)), Path(out), listener, Reporter())
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield server
        finally:
            server.stop()
            thread.join()


def values_of(plane):
    packed = zlib.decompress(base64.b64decode(plane["packed"]))
    return np.frombuffer(packed, np.uint8).reshape(plane["height"], plane["width"])


class Tab:
    """Sends what the page sends."""

    def __init__(self, address):
        origin = "/".join(address.split("/")[:3])
        self.http = httpx2.Client(
            base_url=f"{address}api/", headers={"Origin": origin}, timeout=PATIENCE, trust_env=False
        )
        self.view = None

    def send(self, path, **content):
        return self.http.post(path, json=content)

    def post(self, path, **content):
        answer = self.send(path, **content)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def open(self, index, **content):
        self.view = self.post(f"images/{index}", **content)
        if self.view.get("preview"):
            self.view = self.post(f"images/{index}/encode") or self.post(f"images/{index}", **content)
        return self.view

    def try_to(self, verb, **content):
        return self.send(f"images/{self.view['index']}/{verb}", revision=self.view["revision"], **content)

    def act(self, kind, **fields):
        action = {"kind": kind, **fields}
        self.view = self.post(f"images/{self.view['index']}/actions", revision=self.view["revision"], action=action)
        return self.labels

    def paint(self, x=40, y=50, radius=15, **fields):
        return self.act("brush", points=[[x, y]], radius=radius, **fields)

    def accept(self):
        return self.post(f"images/{self.view['index']}/accept", revision=self.view["revision"])["next"]

    @property
    def labels(self):
        return values_of(self.view["labels"])

    @property
    def report(self):
        return self.http.get("report").json()

    def settled(self):
        """The report, once nothing is left to learn and no job runs."""
        return until(lambda: not (report := self.report)["learning"] and not report["job"] and report)


def stored(name, out="out"):
    return np.asarray(Image.open(f"{out}/{name}.png"))
