"""What a user can do to a draft, as records that JSON can hold. Places are x, y in the image's pixels."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from fsscli.errors import FssError

MAX_POINTS = 20_000  # of one stroke
FAR = 1e6  # a drag may leave the image, but not by more than this

Place = Annotated[float, Field(ge=-FAR, le=FAR)]
Path = Annotated[list[tuple[Place, Place]], Field(min_length=1, max_length=MAX_POINTS)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Outcome(Record):
    """What the model made of an action, for one class. With it, a replay needs no model."""

    name: str
    png: str  # see Patch.pack


class Hint(Record):
    """An action that the model interprets."""

    inside: bool = True
    name: str | None = None
    alike: bool = True  # whether like objects elsewhere may follow
    outcome: Outcome | None = None


class Click(Hint):
    kind: Literal["click"] = "click"
    x: Place
    y: Place


class Box(Hint):
    kind: Literal["box"] = "box"
    box: tuple[Place, Place, Place, Place]  # two opposite corners


class Stroke(Hint):
    kind: Literal["stroke"] = "stroke"
    points: Path


class Brush(Record):
    kind: Literal["brush", "erase"]
    points: Path
    radius: Annotated[float, Field(gt=0, le=FAR)]
    name: str | None = None


class Clear(Record):
    kind: Literal["clear"] = "clear"
    name: str | None = None


class Move(Record):
    kind: Literal["undo", "redo"]


class Start(Record):
    """What a draft showed before its first action."""

    format: Literal["fss-draft"] = "fss-draft"
    version: Literal[1] = 1
    shape: tuple[int, int]
    classes: list[str]
    labels: str | None = None  # a PNG, if labels were given
    outcomes: list[Outcome] = []


Action = Click | Box | Stroke | Brush | Clear | Move
_ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="kind")])


def _refusal(what: str, error: ValidationError) -> FssError:
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    return FssError(f"{what} ({where or 'kind'}: {first['msg'][:200]}).")


def read_action(record: Mapping[str, Any]) -> Action:
    try:
        return _ACTION.validate_python(record)
    except ValidationError as error:
        raise _refusal("This is not an action on a draft", error) from error


def read_start(record: Mapping[str, Any]) -> Start:
    try:
        return Start.model_validate(record)
    except ValidationError as error:
        raise _refusal("This is not the start of a draft that this version of fss reads", error) from error
