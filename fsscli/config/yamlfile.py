"""Reading the YAML that users edit, and finding the files that ship with the package."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from fsscli.errors import FssError, suggest

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # with aliases expanded
MAX_DEPTH = 20


def shipped(folder: str) -> Path:
    """``prompts``, ``recipes`` or ``weights``: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def locate(name: str, folder: Path, what: str, beside: Path = Path()) -> Path:
    """A shipped file by its bare name, or else the user's file."""
    names = [path.stem for path in folder.glob("*.yaml")]
    if name in names:
        return folder / f"{name}.yaml"
    path = beside / Path(name).expanduser()
    if not path.is_file():
        raise FssError(f"There is no {what} called {name}, and no such file. {suggest(name, names)}")
    return path.resolve()


def parse(text: str | bytes, where: str) -> Any:
    """Mappings, lists, None and strings. Schemas convert the strings, so ``no``, ``007`` and ``1e-4`` survive."""
    budget = MAX_VALUES

    def convert(node: yaml.Node, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        mapping = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                fault = (
                    f"the key {key.value} appears twice" if isinstance(key, yaml.ScalarNode) else "a key is not text"
                )
                raise FssError(f"{where}, line {key.start_mark.line + 1}: {fault}. Give each key once, as text.")
            mapping[key.value] = convert(value, depth + 1)
        return mapping

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        return None if root is None else convert(root, 0)
    except RecursionError:
        raise FssError(f"{where} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it.") from None
    except yaml.reader.ReaderError as error:
        raise FssError(f"{where} is not plain UTF-8 text at position {error.position}. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FssError(f"{where}{line}: not valid YAML: {error.problem}. Check the indents and quotes.") from error


def read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise FssError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a YAML file. Check the path.")
    content = parse(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise FssError(f"{path} must hold lines of the form `key: value`.")
    return content


def validate[Model: BaseModel](schema: type[Model], content: dict[str, Any], where: str) -> Model:
    """Check ``content`` against a schema, reporting every problem in one error."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown key {key}. {suggest(key, schema.model_fields)}")
            elif problem["type"] == "missing":
                problems.append(f"{key} is missing.")
            else:
                problems.append(f"{key}={problem['input']}: {problem['msg']}." if key else f"{problem['msg']}.")
        raise FssError(f"{where}: {' '.join(problems)}") from error
