"""What the page may send."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fsscli.page.pictures import Window

MAX_NAME = 100

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Level = Annotated[float, Field(ge=-8, le=8)]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Nothing(Message):
    pass


class Poll(Message):
    seen: int = -1  # the report's version


class Sight(Message):
    """What to send with a mask."""

    window: Window | None = None  # at a finer step than the whole image's
    doubt: bool = False


class Opening(Sight):
    renew: bool = False  # let an untouched mask follow a later fit


class Acting(Sight):
    revision: str  # of the mask that the user saw
    action: dict[str, Any]  # as Draft.apply takes it


class Accepting(Message):
    revision: str


class Labels(Message):
    revision: str
    window: Window


class Photo(Message):
    window: Window | None = None
    brightness: Level = 0
    contrast: Level = 0


class Thumbnail(Message):
    stamp: str = ""  # gives each mask's thumbnail its own address


class Skipping(Message):
    skipped: Annotated[int, Field(ge=0)] | None = None


class ClassChange(Message):
    name: str


class NewClass(Message):
    name: Name


class Renaming(ClassChange):
    to: Name


class Exporting(Message):
    formats: Annotated[set[Literal["coco", "yolo", "labelme", "overlay"]], Field(min_length=1)]
