"""Imports point one way, and only the command line prints."""

import ast
import subprocess
import sys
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
    {"errors", "progress", "threads", "__init__", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}".split(".") for alias in node.names)


def modules():
    """Each source file, with the package that it belongs to."""
    package = Path(fsscli.__file__).parent
    return [(path, path.relative_to(package).with_suffix("").parts[0]) for path in package.rglob("*.py")]


def prints(source):
    """The lines that call print, or name a standard stream."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "pprint", "pprint.pprint"):
            if not any(keyword.arg == "file" for keyword in node.keywords):
                lines.append(node.lineno)
        elif isinstance(node, ast.Attribute) and ast.unparse(node) in ("sys.stdout", "sys.stderr"):
            lines.append(node.lineno)
    return sorted(lines)


def test_imports_point_downwards():
    for path, own in modules():
        for first, *rest in imports(path):
            if first == "fsscli" and own != "__init__":  # which names the Python interface, without importing it
                assert rest[0] == own or DEPTH[rest[0]] > DEPTH[own], f"{path} imports {rest}"
            assert first not in ("typer", "rich") or own == "cli", f"{path} imports {first}"


def test_only_the_command_line_prints():
    assert prints("print(1)\nprint(2, file=log)\nsys.stderr.write('3')\nprint(4, file=sys.stdout)") == [1, 3, 4]
    printing = [path.name for path, own in modules() if own != "cli" and prints(path.read_text("utf-8"))]
    assert printing == ["yardstick.py"]  # a process of its own, which answers through a pipe


def test_a_segmenter_is_silent_and_loads_nothing_of_the_experiments(fusion_run, voc_template):
    script = """if True:
        import sys
        from fsscli import Segmenter

        segmenter = Segmenter.load(sys.argv[1])
        segmenter.add_example(sys.argv[2], box=(2, 2, 24, 20), name="cat")
        assert segmenter.predict(sys.argv[2]).labels.ndim == 2
        print(*{name.split(".")[1] for name in sys.modules if name.startswith("fsscli.")})
    """
    command = [sys.executable, "-c", script, fusion_run.folder, voc_template / "JPEGImages" / "val_00.jpg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded = set(done.stdout.split())
    assert "segmenter" in loaded
    assert loaded <= DEPTH.keys() - {"cli", "page", "experiments", "labelling"}
