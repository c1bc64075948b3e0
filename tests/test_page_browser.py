"""The labelling page in a real Chromium."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from page_helpers import PATIENCE, SHAPE, make_photos, serving, stored, until
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(autouse=True)
def stand_in(clean_environment, monkeypatch):
    monkeypatch.setenv("FSS_CLICK_WEIGHTS", "random")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def context(browser):
    """A test fails if a script does, or if the page breaks its own security policy."""
    context, faults = browser.new_context(viewport={"width": 1100, "height": 700}), []
    context.set_default_timeout(PATIENCE * 1000)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
    yield context
    context.close()
    assert faults == []


class User:
    """Places are in the image's pixels, while it fits the window."""

    def __init__(self, context, address, shape=SHAPE):
        self.page, self.shape = context.new_page(), shape
        self.page.goto(address)
        self.wait()

    def wait(self):
        expect(self.page.locator("[data-command=accept]")).to_be_enabled()
        expect(self.page.locator("#saved")).to_be_empty()

    def on_screen(self, x, y):
        box, (height, width) = self.page.locator("#stage").bounding_box(), self.shape
        scale = min((box["width"] - 28) / width, (box["height"] - 28) / height)
        left, top = box["x"] + (box["width"] - width * scale) / 2, box["y"] + (box["height"] - height * scale) / 2
        return left + (x + 0.5) * scale, top + (y + 0.5) * scale

    def drag(self, *places, button="left"):
        self.page.mouse.move(*self.on_screen(*places[0]))
        self.page.mouse.down(button=button)
        for place in places[1:]:
            self.page.mouse.move(*self.on_screen(*place), steps=3)
        self.page.mouse.up(button=button)
        self.wait()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    def name(self, key, text):
        self.page.keyboard.press(key)
        self.page.locator("#name-dialog input").fill(text)
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#classes .current .name")).to_have_text(text)

    def drawn_at(self, point, canvas="#overlay"):
        """The RGBA of a canvas at a point of the screen."""
        script = """async (canvas, [x, y]) => {
            await new Promise(requestAnimationFrame);
            const { left, top } = canvas.getBoundingClientRect();
            return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
        }"""
        return self.page.locator(canvas).evaluate(script, list(point))

    def sees_mask_at(self, x, y):
        return self.drawn_at(self.on_screen(x, y))[3] > 0

    def is_told(self, text):
        expect(self.page.locator("#notices")).to_contain_text(text)


@contextmanager
def command(run):
    """fss label in a process of its own, and its address."""
    words = ["label", "photos", "--out", "out", "--weights", run.folder, "--port", "0", "--no-browser"]
    with subprocess.Popen([sys.executable, "-m", "fsscli", *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_from_no_labels_to_an_export(context, fusion_run):
    make_photos(5)
    Path("photos/4.png").rename(f"photos/z{MARKUP}.png")
    with serving(fusion_run) as server:
        user = User(context, server.address)
        page = user.page
        user.press("Enter")
        user.is_told("Nothing is marked")
        user.drag((40, 50))
        assert user.sees_mask_at(40, 50)
        user.name("F2", MARKUP)
        user.drag((40, 50), button="right")
        assert not user.sees_mask_at(40, 50)
        user.drag((20, 30), (60, 70))
        user.press("s")
        user.drag((25, 40), (55, 40))
        (log,) = Path("out/.fss/edits").iterdir()
        actions = [json.loads(line)["action"] for line in log.read_text().splitlines()[2:]]
        assert [(a["kind"], a["inside"]) for a in actions[1:]] == [("click", False), ("box", True), ("stroke", True)]
        assert (actions[0]["x"], actions[0]["y"]) == (40, 50)
        user.press("Delete", "b")
        user.drag((25, 40), (55, 40))
        user.name("k", "second")
        user.drag((100, 20), (100, 80))
        user.press("e")
        user.drag((100, 50))
        user.press("Enter")
        expect(page.locator("#counts")).to_contain_text("1\xa0accepted")
        assert [stored(0)[y, x] for x, y in [(40, 40), (40, 60), (100, 25), (100, 50)]] == [1, 0, 2, 0]

        empty = page.locator("#image-name").text_content()
        user.press("n", "r")
        user.is_told("Labelled 3 of 3 images")
        assert not stored(empty).any()
        expect(page.locator("#thumbnails .predicted")).to_have_count(3)
        expect(page.locator("#thumbnails span").last).to_have_text(f"z{MARKUP}")
        user.press("x", "Enter")
        user.is_told("Exported the masks of 5 images")
        page.get_by_role("button", name="Save taught file").click()
        user.is_told("taught.fss")
    exported = json.loads(Path("out/coco/annotations/instances_default.json").read_text())
    assert ([item["name"] for item in exported["categories"]], len(exported["images"])) == ([MARKUP, "second"], 5)
    assert Path("out/taught.fss").is_file()


def test_undo_a_reload_a_second_tab_and_a_killed_server(context, fusion_run):
    make_photos()
    places = [(20, 20), (60, 50), (100, 80)]

    def seen(user):
        return [user.sees_mask_at(*place) for place in places]

    with command(fusion_run) as (process, address):
        user = User(context, address)
        user.press("d", "b")
        for place in places:
            user.drag(place)
        user.press("Control+z", "Control+z", "Control+y")
        assert seen(user) == [True, True, False]
        user.page.reload()
        user.wait()
        assert seen(user) == [True, True, False]

        second = User(context, address)
        second.press("Control+z")
        user.is_told("changed elsewhere")
        until(lambda: seen(user) == [True, False, False])
        second.page.close()

        user.press("b")
        user.drag(places[2])
        process.send_signal(signal.SIGKILL)
        expect(user.page.locator("#lost-dialog")).to_be_visible()
        user.page.close()
    with serving(fusion_run) as server:
        user = User(context, server.address)
        expect(user.page.locator("#image-name")).to_have_text("1")
        assert seen(user) == [True, False, True]
        user.press("Control+z")
        assert seen(user) == [True, False, False]


def test_zoomed_in_a_large_image_shows_its_own_pixels_and_the_brush_paints_just_one(context, fusion_run):
    pixels = np.full((2400, 3600), 40, np.uint8)
    pixels[1200, 1800] = 250
    Image.fromarray(pixels).save("large.png")
    with serving(fusion_run, inputs=["large.png"]) as server:
        user = User(context, server.address, pixels.shape)
        page = user.page
        for key in ["0", *"+" * 9, "b"]:
            page.keyboard.press(key)
        x, y = user.on_screen(1799.5, 1199.5)  # the corner of the bright pixel, which is now 38 wide
        point = (x + 19, y + 19)
        until(lambda: user.drawn_at(point, "#photo")[0] == 250)
        page.mouse.click(*point)
        user.wait()
        assert [user.drawn_at((point[0] + right, point[1]))[3] > 0 for right in (-30, 0, 30)] == [False, True, False]
        page.keyboard.press("ArrowLeft")
        until(lambda: user.drawn_at((point[0] + 120, point[1]))[3])
        user.press(*"llll")
        until(lambda: user.drawn_at(point, "#photo")[0] == 80)
        user.press("u")
        until(lambda: user.drawn_at(point, "#photo")[0] < 80)
        user.press("Enter")
        user.is_told("No other image")
        assert np.argwhere(stored("large")).tolist() == [[1200, 1800]]
        page.keyboard.press("?")
        expect(page.locator("#help-dialog")).to_contain_text("Map of doubt")
