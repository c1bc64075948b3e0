"""Prompt files: the descriptions of each class, and the templates that they are put into."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from fsscli.config import yamlfile
from fsscli.errors import FssError
from fsscli.formats.names import benchmark_key

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[list[Text], Field(min_length=1, max_length=1000)]


class PromptFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    templates: Texts | None = None
    fallback: Texts | None = None
    classes: dict[Text, Texts] = {}


@dataclass(frozen=True)
class Prompts:
    source: Path
    templates: list[str]
    descriptions: dict[str, list[str]]  # by class, in label order; the first is the single text
    undescribed: list[str]  # classes that got the fallback descriptions


def _read(path: Path) -> PromptFile:
    content = yamlfile.validate(PromptFile, yamlfile.read(path), str(path))
    for pattern in (content.templates or []) + (content.fallback or []):
        if "{}" not in pattern:
            raise FssError(f'{path}: "{pattern}" has no {{}} to stand for the text. Add one.')
    seen: dict[str, str] = {}
    for name in content.classes:
        if seen.setdefault(benchmark_key(name), name) != name:
            raise FssError(f"{path}: {seen[benchmark_key(name)]} and {name} are the same class. Keep one entry.")
    return content


def load_prompts(name: str, classes: list[str]) -> Prompts:
    """Descriptions from a shipped prompt file or the user's own. ``general`` knows PASCAL's and COCO's classes."""
    folder = yamlfile.shipped("prompts")
    path = yamlfile.locate(name, folder, "prompt file")
    own, general = _read(path), _read(folder / "general.yaml")
    known = [_read(folder / f"{kind}.yaml") for kind in ("coco", "pascal")] if path == folder / "general.yaml" else []
    written = {benchmark_key(name): texts for file in (*known, own) for name, texts in file.classes.items()}
    fallback = own.fallback or general.fallback or []
    descriptions = {
        name: written.get(benchmark_key(name))
        or [pattern.replace("{}", name.replace("_", " ")) for pattern in fallback]
        for name in classes
    }
    undescribed = [name for name in classes if benchmark_key(name) not in written]
    return Prompts(path, own.templates or general.templates or [], descriptions, undescribed)
