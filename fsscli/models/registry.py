"""The architectures, by the name that ``--arch`` and a recipe give them: ours, and those that the user names."""

import hashlib
import os
import pkgutil
import sys
import traceback
from pathlib import Path

from fsscli.config import recipe as recipes
from fsscli.config import yamlfile
from fsscli.config.settings import Recipe
from fsscli.errors import FssError
from fsscli.models.base import Architecture
from fsscli.models.fusion.model import Fusion
from fsscli.models.mfgnet.model import Mfgnet
from fsscli.models.mtgnet.model import Mtgnet

ARCHITECTURES: dict[str, type[Architecture]] = {"mtgnet": Mtgnet, "mfgnet": Mfgnet, "fusion": Fusion}
_admitted: dict[str, tuple[type[Architecture], str]] = {}  # users' classes, each with the digest of its code


def architecture(name: str) -> type[Architecture]:
    """It imports nothing, so the name may come from any file."""
    if name in _admitted:
        return _admitted[name][0]
    if name not in ARCHITECTURES:
        raise recipes.unknown_architecture(name)
    return ARCHITECTURES[name]


def admit(given: str | type[Architecture]) -> str:
    """Make a class that the user names known, and return its name. Never call it with a name from a file."""
    if isinstance(given, str) and ":" not in given:
        return given
    name = given if isinstance(given, str) else f"{given.__module__}:{given.__qualname__}"
    found = _imported(given) if isinstance(given, str) else given
    if not (isinstance(found, type) and issubclass(found, Architecture)):
        raise FssError(f"--arch {name} is not a subclass of fsscli.Architecture. Name one that is.")
    for method in ("features", "forward"):
        if getattr(found, method) is getattr(Architecture, method):
            raise FssError(f"--arch {name} has no method {method}. Add one.")
    _admitted[name] = found, _source_digest(found)
    return name


def _imported(name: str) -> object:
    module, _, attribute = name.partition(":")
    if module.endswith(".py") or not all(word.isidentifier() for word in [*module.split("."), *attribute.split(".")]):
        raise FssError(f"--arch {name}: write MODULE:CLASS, such as my_model:MyModel for the file my_model.py.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # the user's code may raise anything
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        remedy = "Correct it" if frames or isinstance(error, SyntaxError) else "Check the name and the current folder"
        raise FssError(
            f"--arch {name} cannot be imported{place}: {error} ({type(error).__name__}). {remedy}."
        ) from error


def _source_digest(model: type[Architecture]) -> str:
    """Of the files that define the class and its parents, other than ours and torch's."""
    modules = {parent.__module__ for parent in model.__mro__}
    own = [sys.modules.get(name) for name in sorted(modules) if name.split(".")[0] not in ("fsscli", "torch")]
    files = [Path(getattr(module, "__file__", None) or "") for module in own]
    source = b"".join(file.read_bytes() for file in files if file.is_file())
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:12]


def code_of(name: str) -> dict[str, str]:
    """What stands for a user's code among the settings that shape a run, so that an edit starts a new one."""
    return {"code": _admitted[name][1]} if name in _admitted else {}


def with_own_settings(recipe: Recipe) -> Recipe:
    """With the ``model`` section checked, and filled with its defaults."""
    schema = architecture(recipe.arch).Settings
    if recipe.model and not schema.model_fields:
        raise FssError(f"{recipe.arch} has no setting model.{next(iter(recipe.model))}. Leave it out.")
    own = yamlfile.validate(schema, recipe.model, f"The model settings of {recipe.arch}")
    return recipe.model_copy(update={"model": own.model_dump(mode="json")})
