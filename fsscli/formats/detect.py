"""Telling a data set's format from its layout."""

from pathlib import Path

from fsscli.errors import FssError
from fsscli.formats.coco import CocoReader
from fsscli.formats.files import IMAGE_SUFFIXES, files_under, read_json
from fsscli.formats.folders import FolderReader
from fsscli.formats.foreign import foreign_format
from fsscli.formats.labelme import LabelMeReader
from fsscli.formats.listing import Reader
from fsscli.formats.masks import MaskValue
from fsscli.formats.pairing import RULE, Layout, Sorted
from fsscli.formats.voc import VocReader
from fsscli.formats.yolo import YoloReader

SNIFFED_BYTES = 100_000_000  # a larger JSON file can only be COCO's


def _json_reader(root: Path, paths: list[Path]) -> Reader | None:
    coco, broken = [], []
    for path in paths:
        keys = {"annotations", "categories"}
        if path.stat().st_size <= SNIFFED_BYTES:
            try:
                with read_json(path, "a COCO or LabelMe file", dict.fromkeys) as content:
                    keys = set(content) if isinstance(content, dict) else set()
            except FssError as error:
                broken.append(error)
                continue
        if "shapes" in keys:
            return LabelMeReader(root, paths)
        if {"annotations", "categories"} <= keys and not path.name.startswith("panoptic"):
            coco.append(path)
    if broken:
        raise broken[0]
    return CocoReader.of_files(root, coco) if coco else None


def _folder_reader(root: Path, layouts: tuple[Layout, ...], mask_value: MaskValue | None) -> Reader | None:
    paths = files_under(root, *IMAGE_SUFFIXES)
    for layout in layouts:
        found = Sorted.of(root, paths, layout)
        if found.images and found.masks:
            if any(path.name.startswith("task-") for path in found.masks) and (advice := foreign_format(root)):
                raise FssError(f"{advice} {RULE}")
            return FolderReader(found, mask_value)
    return None


def _detect(path: Path, mask_value: MaskValue | None) -> Reader | None:
    if path.suffix.lower() == ".json" and path.is_file():
        return _json_reader(path.parent.parent if path.parent.name == "annotations" else path.parent, [path])
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        return YoloReader(path.parent, path)
    if not path.is_dir():
        return None
    inner = next(place for place in (path / "VOCdevkit" / "VOC2012", path / "VOC2012", path) if place.is_dir())
    return (
        VocReader.detect(path)
        or CocoReader.detect(path)
        or YoloReader.detect(path)
        or _folder_reader(inner, ("named folders",), mask_value)
        or _json_reader(path, files_under(path, ".json"))
        or _folder_reader(path, ("worded folders", "side by side"), mask_value)
    )


def find_reader(path: Path, mask_value: MaskValue | None = None) -> Reader:
    """``mask_value`` says what the object is in a set of masks of one class each."""
    path = path.expanduser()
    if not path.exists():
        raise FssError(f"The data set {path} is not a folder or a file. Check the path.")
    reader = _detect(path.resolve(), mask_value)
    if reader is None:
        raise FssError(
            foreign_format(path)
            or f"{path} has no known layout. Name a folder of VOC, COCO JSON, YOLO (images/ and labels/) or LabelMe "
            f"files, or one of images and masks. {RULE}"
        )
    if mask_value is not None and not isinstance(reader, FolderReader):
        raise FssError(f"--mask-value is for masks of one class, but {path} names its classes. Pick some with --class.")
    return reader
