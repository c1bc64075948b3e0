"""Loading recipes and changing their settings."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fsscli.config import yamlfile
from fsscli.config.settings import Recipe
from fsscli.errors import FssError, suggest

Overrides = Mapping[str, Any]  # by dotted key
# Settings that may name a file. Whether two name the same is told by its content.
BY_CONTENT = ("clip.model", "clip.weights", "dino.weights", "resnet.weights")
USERS_FILES = ("prompts", "data.folds", "eval.episode_list")  # a recipe file may name those beside it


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
    strange = [key for key in overrides if key not in known and not key.startswith("model.")]
    unknown = [f"unknown key {key}. {_nearest(key, known)}" for key in strange]
    if unknown:
        raise FssError(f"{where}: {' '.join(unknown)}")
    content = recipe.model_dump()
    for key, value in overrides.items():
        section, dot, name = key.partition(".")
        (content[section] if dot else content)[name or section] = value
    return yamlfile.validate(Recipe, content, where)


def _nearest(key: str, known: Iterable[str]) -> str:
    endings = [name for name in known if name.endswith(f".{key}")]
    return f"Did you mean {' or '.join(endings)}?" if endings else suggest(key, known)


class Start(NamedTuple):
    """Settings that go over a shipped recipe of ``family``, and under the user's own file."""

    arch: str
    family: str
    settings: Overrides


def load(name: str, arch: str | None = None, start: Start | None = None) -> Recipe:
    """A shipped recipe of ``arch`` (MTGNet if None), or a file, which may name its own architecture."""
    recipe = _load(name, arch or Recipe().arch, Path(), (), start)
    if arch not in (None, recipe.arch):
        raise FssError(f"The recipe {name} is for {recipe.arch}, not {arch}. Use --arch {recipe.arch}.")
    return recipe


def unknown_architecture(arch: str) -> FssError:
    if ":" in arch:
        return FssError(
            f"{arch} is not part of fss, and no file makes fss import code. To import it, add --arch {arch}"
        )
    return FssError(f"There is no architecture called {arch}. {suggest(arch, architectures())} Yours is MODULE:CLASS.")


def _load(name: str, arch: str, beside: Path, children: tuple[Path, ...], start: Start | None) -> Recipe:
    own = start if start and start.arch == arch else None
    family = own.family if own else arch
    if family not in architectures():
        raise unknown_architecture(arch)
    folder = yamlfile.shipped("recipes") / family
    path = yamlfile.locate(name, folder, f"{family} recipe", beside)
    if own and path.parent == folder:
        return override(_load(name, family, beside, children, None), {**own.settings, "arch": arch}, arch)
    if path in children:
        raise FssError(f"{path} extends itself. Remove one `extends` line.")
    content = yamlfile.read(path)
    arch = str(content.pop("arch", arch))
    # A user's file starts from the paper's PASCAL recipe, so it needs to list its changes only.
    is_root = path == yamlfile.shipped("recipes") / arch / "pascal.yaml"
    parent = str(content.pop("extends", None) or "pascal")
    base = Recipe(arch=arch) if is_root else _load(parent, arch, path.parent, (*children, path), start)
    flat: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, dict) and key in Recipe.model_fields:
            flat |= {f"{key}.{inner}": setting for inner, setting in value.items()}
        elif value is not None or key not in Recipe.model_fields:  # an emptied section changes nothing
            flat[key] = value
    for key in USERS_FILES:
        if isinstance(flat.get(key), str) and (path.parent / flat[key]).is_file():
            flat[key] = str(path.parent / flat[key])
    return override(base, flat, str(path))


def with_absolute_paths(recipe: Recipe) -> Recipe:
    """So that a run can be scored from any folder."""
    paths = {key: path for key, path in recipe.flat().items() if key in USERS_FILES or key in BY_CONTENT}
    files = {key: Path(path).expanduser() for key, path in paths.items() if path and Path(path).suffix}
    return override(recipe, {key: str(path.absolute()) for key, path in files.items() if path.is_file()})
