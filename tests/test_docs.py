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
LINES = sorted({line for page in PAGES.values() for line in re.findall(r"^fss .*", page, re.M)})


def test_every_setting_is_described():
    assert [key for key in Recipe().flat() if f"`{key}`" not in PAGES["recipes.md"]] == []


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
