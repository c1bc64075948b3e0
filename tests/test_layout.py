"""Imports point one way."""

import ast
from pathlib import Path

import fsscli

LAYERS = [
    {"__main__"},
    {"cli"},
    {"page"},
    {"experiments"},  # fss bench times the labelling of a folder
    {"labelling"},
    {"segmenter"},
    {"training"},
    {"store"},
    {"data"},
    {"formats"},
    {"models"},
    {"config"},
    {"metrics", "devices"},
    {"errors", "progress", "__init__", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}".split(".") for alias in node.names)


def test_imports_point_downwards_and_only_the_cli_prints():
    package = Path(fsscli.__file__).parent
    for path in package.rglob("*.py"):
        own = path.relative_to(package).with_suffix("").parts[0]
        for first, *rest in imports(path):
            if first == "fsscli" and own != "__init__":  # which names the Python interface, without importing it
                assert rest[0] == own or DEPTH[rest[0]] > DEPTH[own], f"{path} imports {rest}"
            assert first not in ("typer", "rich") or own == "cli", f"{path} imports {first}"
