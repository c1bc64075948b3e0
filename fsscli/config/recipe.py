"""Loading recipes and changing their settings."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fsscli.config import yamlfile
from fsscli.config.settings import Recipe
from fsscli.errors import FssError, suggest

Overrides = Mapping[str, Any]  # by dotted key
# Settings that may name a file. Whether two name the same is told by its content.
BY_CONTENT = ("clip.model", "clip.weights", "dino.weights", "resnet.weights")


def architectures() -> list[str]:
    return sorted(path.parent.name for path in yamlfile.shipped("recipes").glob("*/quick.yaml"))


def default_name(kind: str, shots: int = 1) -> str:
    """The paper's recipe on its benchmarks, and ``quick`` on any other kind of data set."""
    if kind not in ("pascal", "coco"):
        return "quick"
    return f"{kind}-5shot" if shots == 5 else kind


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` strings as overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise FssError(f"--set {assignment}: write KEY=VALUE, such as train.lr=1e-4.")
        overrides[key.strip()] = yamlfile.parse(value, f"--set {key}")
    return overrides


def override(recipe: Recipe, overrides: Overrides, where: str = "Settings") -> Recipe:
    known = recipe.flat()
    unknown = [f"unknown key {key}. {_nearest(key, known)}" for key in overrides if key not in known]
    if unknown:
        raise FssError(f"{where}: {' '.join(unknown)}")
    content = recipe.model_dump()
    for key, value in overrides.items():
        section, _, name = key.rpartition(".")
        (content[section] if section else content)[name] = value
    return yamlfile.validate(Recipe, content, where)


def _nearest(key: str, known: Iterable[str]) -> str:
    endings = [name for name in known if name.endswith(f".{key}")]
    return f"Did you mean {' or '.join(endings)}?" if endings else suggest(key, known)


def load(name: str, arch: str | None = None) -> Recipe:
    """A shipped recipe of ``arch`` (MTGNet if None), or a file, which may name its own architecture."""
    recipe = _load(name, arch or Recipe().arch, Path(), ())
    if arch not in (None, recipe.arch):
        raise FssError(f"The recipe {name} is for {recipe.arch}, not {arch}. Use --arch {recipe.arch}.")
    return recipe


def _load(name: str, arch: str, beside: Path, children: tuple[Path, ...]) -> Recipe:
    if arch not in architectures():
        raise FssError(f"There is no architecture called {arch}. {suggest(arch, architectures())}")
    path = yamlfile.locate(name, yamlfile.shipped("recipes") / arch, f"{arch} recipe", beside)
    if path in children:
        raise FssError(f"{path} extends itself. Remove one `extends` line.")
    content = yamlfile.read(path)
    arch = str(content.pop("arch", arch))
    # A user's file starts from the paper's PASCAL recipe, so it needs to list its changes only.
    is_root = path == yamlfile.shipped("recipes") / arch / "pascal.yaml"
    parent = str(content.pop("extends", None) or "pascal")
    base = Recipe(arch=arch) if is_root else _load(parent, arch, path.parent, (*children, path))
    flat: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, dict) and key in Recipe.model_fields:
            flat |= {f"{key}.{inner}": setting for inner, setting in value.items()}
        elif key == "prompts" and isinstance(value, str):
            flat[key] = str(path.parent / value) if (path.parent / value).is_file() else value
        elif value is not None or key not in Recipe.model_fields:  # an emptied section changes nothing
            flat[key] = value
    return override(base, flat, str(path))


def with_absolute_paths(recipe: Recipe) -> Recipe:
    """So that a run can be scored from any folder."""
    paths = {key: path for key, path in recipe.flat().items() if key == "prompts" or key in BY_CONTENT}
    files = {key: Path(path).expanduser() for key, path in paths.items() if path and Path(path).suffix}
    return override(recipe, {key: str(path.absolute()) for key, path in files.items() if path.is_file()})
