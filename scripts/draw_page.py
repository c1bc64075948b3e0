"""The screenshot of the labelling page, with Chromium on PATH: python scripts/draw_page.py

The pictures are parts of a photograph that comes with scikit-image. A script plays the user, and the masks and scores
are the real model's.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright
from scipy import ndimage
from skimage import data, feature, filters, measure

IMAGES, ACCEPTED, SIZE, ZOOM = 14, 4, (264, 165), 3
MARGIN = 14  # that the page leaves around an image


def make_pictures(folder: Path) -> dict[str, np.ndarray]:
    """Returns the middles of each picture's coins, as x and y in 0..1."""
    coins, random, middles = data.coins(), np.random.default_rng(1), {}
    filled = ndimage.binary_opening(
        ndimage.binary_fill_holes(filters.gaussian(feature.canny(coins, 2), 1) > 0.1), None, 8
    )
    for number in range(1, IMAGES + 1):
        left, top = random.integers(0, np.subtract(coins.shape[::-1], SIZE))
        part = np.s_[top : top + SIZE[1], left : left + SIZE[0]]
        picture = Image.fromarray(coins[part]).resize(np.multiply(SIZE, ZOOM).tolist(), Image.Resampling.LANCZOS)
        picture.save(folder / f"tray-{number:02}.png")
        regions = measure.regionprops(measure.label(filled[part]))
        middles[f"tray-{number:02}"] = np.array([region.centroid[::-1] for region in regions]) / SIZE
    return middles


def settle(page: Page) -> None:
    expect(page.locator("[data-command=accept]")).to_be_enabled()
    expect(page.locator("#saved")).to_be_empty()


def click_unmarked(page: Page, middles: np.ndarray) -> None:
    box = page.locator("#stage").bounding_box()
    stage = np.array([box["width"], box["height"]])
    shown = np.multiply(SIZE, ((stage - 2 * MARGIN) / SIZE).min())
    for x, y in ((stage - shown) / 2 + middles * shown).tolist():
        page.wait_for_timeout(100)
        script = f"canvas => canvas.getContext('2d').getImageData({x}, {y}, 1, 1).data[3]"
        if not page.locator("#overlay").evaluate(script):
            page.mouse.click(box["x"] + x, box["y"] + y)
            settle(page)


def label(page: Page, middles: dict[str, np.ndarray]) -> None:
    settle(page)
    page.keyboard.press("k")
    page.keyboard.type("coin\n")
    expect(page.locator("#classes")).to_contain_text("coin")
    for _ in range(ACCEPTED):
        click_unmarked(page, middles[page.locator("#image-name").text_content()])
        page.wait_for_timeout(1000)
        page.keyboard.press("Enter")
        page.wait_for_timeout(2000)
        expect(page.locator("#learning")).to_be_hidden()
        page.wait_for_timeout(4000)
        settle(page)


expect.set_options(timeout=300_000)
with tempfile.TemporaryDirectory() as home:
    (Path(home) / "coins").mkdir()
    middles = make_pictures(Path(home) / "coins")
    command = [sys.executable, "-m", "fsscli", "label", "coins", "--out", "masks", "--no-browser", "--json"]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE) as server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1280, "height": 760})
            page.goto(json.loads(server.stdout.readline())["url"])
            label(page, middles)
            screenshot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        finally:
            server.terminate()
screenshot.save(Path(__file__).parents[1] / "docs" / "label.jpg", quality=75, optimize=True)
