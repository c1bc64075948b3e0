"""Telling a data set's format from its layout."""

from pathlib import Path

from fsscli.errors import FssError
from fsscli.formats.coco import CocoReader
from fsscli.formats.files import files_under, read_json
from fsscli.formats.folders import FolderReader
from fsscli.formats.labelme import LabelMeReader
from fsscli.formats.listing import Reader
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
        if {"annotations", "categories"} <= keys:
            coco.append(path)
    if broken:
        raise broken[0]
    return CocoReader.of_files(root, coco) if coco else None


def _detect(path: Path) -> Reader | None:
    if path.suffix.lower() == ".json" and path.is_file():
        return _json_reader(path.parent.parent if path.parent.name == "annotations" else path.parent, [path])
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        return YoloReader(path.parent, path)
    if not path.is_dir():
        return None
    reader: Reader | None = VocReader.detect(path) or CocoReader.detect(path) or YoloReader.detect(path)
    places = (path / "VOCdevkit" / "VOC2012", path / "VOC2012", path)
    reader = reader or FolderReader.detect(next(place for place in places if place.is_dir()))
    return reader or _json_reader(path, files_under(path, ".json")) or FolderReader.detect(path, mixed=True)


def find_reader(path: Path) -> Reader:
    path = path.expanduser()
    if not path.exists():
        raise FssError(f"The data set {path} is not a folder or a file. Check the path.")
    reader = _detect(path.resolve())
    if reader is None:
        raise FssError(
            f"{path} has no known layout. Name a folder of VOC, COCO JSON, YOLO (images/ and labels/) or LabelMe "
            "files, or one with images/ and masks/."
        )
    return reader
