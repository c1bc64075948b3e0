"""How fast the labelling page answers, in Chromium with the real models. Run it on a quiet machine.

python scripts/measure_page.py PHOTOS [--weights NAME]

PHOTOS is a folder of JPEG files, from which the folders to label are made. No features are cached at the start. A time
runs from the input event to the frame after the one that draws its result, by the page's own clock. It takes about
two minutes on two cores.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from fsscli.experiments.yardstick import yardstick

MANY, LARGE_SIZE = 10_000, (6240, 4160)
CLICKS, PAUSE_SECONDS = 4, 0.5  # on each image, and after each click
PATIENCE_MS = 120_000

STOPWATCH = """async () => {
  const { store, watch } = await import("./static/store.js");
  Object.assign(window, { store, elapsed: null });
  let began = null;
  for (const kind of ["pointerup", "keydown"]) addEventListener(kind, (event) => (began = event.timeStamp), true);
  watch(["image"], () => {
    if (began === null || store.image.preview || store.opening || store.pending.length) return;
    const from = began;
    began = null;
    requestAnimationFrame(() => setTimeout(() => (window.elapsed = performance.now() - from)));
  });
}"""
ANOTHER_IS_ENCODED = """Object.keys(store.folder.revisions).some(
  (index) => Number(index) !== store.image.index && store.folder.states[index] === "u"
)"""


def make_folder(folder: Path, photos: list[Path], count: int, suffix: str, size: tuple[int, int] | None = None) -> Path:
    """Once the photos are used up, the files are further links to them."""
    folder.mkdir()
    for number, photo in enumerate(islice(cycle(photos), count)):
        path = folder / f"{number:05}{suffix}"
        if number < len(photos):
            with Image.open(photo) as image:
                image.resize(size or image.size).save(path)
        else:
            os.link(folder / f"{number % len(photos):05}{suffix}", path)
    return folder


class Stopwatch:
    def __init__(self, browser: Browser, weights: str, yardstick_seconds: float) -> None:
        self._browser, self._weights, self._yardstick_seconds = browser, weights, yardstick_seconds
        self._random = np.random.default_rng(0)

    def report(self, what: str, *seconds: float) -> None:
        median = statistics.median(seconds)
        worst = f" (median of {len(seconds)}, worst {max(seconds):.2f} s)" if len(seconds) > 1 else ""
        print(f"{what:42}{median:6.2f} s {median / self._yardstick_seconds:6.2f} Y{worst}", flush=True)

    @contextmanager
    def labelling(self, folder: Path) -> Iterator[Page]:
        """Starts fss label, and reports how long after its models were loaded the page was ready."""
        command = [sys.executable, "-m", "fsscli", "label", str(folder), "--out", f"{folder}-masks"]
        command += ["--weights", self._weights, "--port", "0", "--no-browser", "--json"]
        environment = os.environ | {"FSS_CACHE_DIR": str(folder.with_name("cache"))}
        with (
            self._browser.new_page(viewport={"width": 1440, "height": 860}) as page,
            subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            ) as fss,
        ):
            try:
                said = ""
                while "Reading the folder" not in said:
                    said += fss.stderr.readline() or sys.exit(f"fss label stopped:\n{said}")
                loaded = time.perf_counter()
                page.set_default_timeout(PATIENCE_MS)
                page.goto(json.loads(fss.stdout.readline())["url"])
                page.evaluate(STOPWATCH)
                wait_for(page, "store.image")
                shown = time.perf_counter()
                wait_for(page, "store.image.revision")
                self.report(f"{folder.name}: shown", shown - loaded)
                self.report(f"{folder.name}: takes clicks", time.perf_counter() - loaded)
                yield page
                if errors := page.evaluate("store.folder.notices.filter((notice) => notice.error)"):
                    sys.exit(f"fss label reported: {errors[0]['text']}")
            finally:
                fss.kill()

    def label(self, page: Page, title: str, images: int) -> None:
        """Encoding and fitting go on meanwhile, as in real use."""
        box, clicks, enters = page.locator("#stage").bounding_box(), [], []
        for _ in range(images):
            for across, down in self._random.uniform(0.3, 0.7, (CLICKS, 2)):
                page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
                page.mouse.down()
                clicks.append(timed(page, page.mouse.up))
                time.sleep(PAUSE_SECONDS)
            wait_for(page, ANOTHER_IS_ENCODED)
            time.sleep(PAUSE_SECONDS)
            enters.append(timed(page, lambda: page.keyboard.press("Enter")))
        self.report(f"{title}: a click", *clicks)
        self.report(f"{title}: Enter to next image", *enters)


def wait_for(page: Page, condition: str) -> None:
    """Seldom enough to leave the processor to the page."""
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not page.evaluate(f"() => Boolean({condition})"):
        if time.monotonic() > deadline:
            sys.exit(f"The page never came to this: {condition}")
        time.sleep(0.05)


def timed(page: Page, action: Callable[[], None]) -> float:
    page.evaluate("() => (window.elapsed = null)")
    action()
    time.sleep(0.3)
    wait_for(page, "window.elapsed")
    return page.evaluate("() => window.elapsed") / 1000


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--weights", default="fusion-general")
    options = parser.parse_args()
    photos = sorted(options.photos.glob("*.jpg"))[:50]
    if len(photos) < 4:
        parser.error(f"{options.photos} has fewer than 4 .jpg files.")
    with yardstick() as measure:
        seconds = statistics.median(measure() for _ in range(3))
    print(f"Y is {seconds:.2f} s.", flush=True)
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        home, watch = Path(temporary), Stopwatch(browser, options.weights, seconds)
        with watch.labelling(make_folder(home / "10,000 JPEG files", photos, MANY, ".jpg")) as page:
            watch.label(page, "10,000 JPEG files", images=4)
        with watch.labelling(make_folder(home / "10,000 TIFF files", photos, MANY, ".tif")):
            pass
        with watch.labelling(make_folder(home / "26 megapixels", photos, 4, ".jpg", LARGE_SIZE)) as page:
            watch.label(page, "26 megapixels", images=3)


if __name__ == "__main__":
    main()
