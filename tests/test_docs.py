"""The manual describes the code as it is."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from fsscli.cli.main import app
from fsscli.config import recipe
from fsscli.config.grid import load_grid
from fsscli.config.settings import Recipe

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
EXAMPLES = [page for name, page in PAGES.items() if name != "extending.md"]  # which has a test of its own
LINES = sorted({line for page in EXAMPLES for line in re.findall(r"^fss .*", page, re.M)})


def test_every_setting_has_a_row_with_the_values_of_the_pascal_recipes():
    recipes, checked = {arch: recipe.load("pascal", arch) for arch in ("mtgnet", "mfgnet", "fusion")}, set()
    for line in PAGES["recipes.md"].splitlines():
        cells = [cell.strip(" `") for cell in line.split("|")[1:-2]]
        if cells and cells[0] in Recipe().flat():
            key, *values = cells
            owner = recipes.get(key.split(".")[0])
            for loaded, value in zip([owner] if owner else recipes.values(), values, strict=False):
                assert recipe.override(loaded, recipe.parse_assignments([f"{key}={value}"])) == loaded, line
            checked.add(key)
    assert checked == Recipe().flat().keys()


def test_links_between_pages_lead_somewhere():
    for name, page in PAGES.items():
        own = ROOT / name if name == "README.md" else ROOT / "docs" / name
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page):
            path = own.parent / target if target else own
            assert path.exists(), f"{name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert heading in anchors, f"{name} links to {target}#{heading}"


def test_the_equations_functions_exist():
    for file, name in re.findall(r"`([\w/]+\.py):(\w+)`", PAGES["models.md"] + PAGES["fusion.md"]):
        assert re.search(rf"(def|class) {name}\b", (ROOT / "fsscli/models" / file).read_text("utf-8"))


@pytest.mark.parametrize("line", LINES)
def test_example_commands_parse(line):
    command, words = get_command(app), shlex.split(line, comments=True)[1:]
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    options = command.make_context("fss", words).params
    if "sets" in options:
        loaded = recipe.load(options.get("recipe") or "pascal", options.get("arch"))
        assert recipe.override(loaded, recipe.parse_assignments(options["sets"] or []))
    if options.get("grid"):
        assert load_grid(options["grid"]).cells
