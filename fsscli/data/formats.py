"""Telling a data set's format from its layout."""

from pathlib import Path

from fsscli.data.coco import CocoReader
from fsscli.data.dataset import Reader
from fsscli.data.voc import VocReader
from fsscli.errors import FssError


def find_reader(path: Path) -> Reader:
    path = path.expanduser()
    if not path.is_dir():
        raise FssError(f"The data set {path} is not a folder. Check --data or FSS_DATA.")
    reader = VocReader.detect(path.resolve()) or CocoReader.detect(path.resolve())
    if reader is None:
        raise FssError(
            f"{path} has no known layout. Name a VOC folder (VOC2012/JPEGImages and so on) "
            "or a COCO folder (annotations/instances_val2014.json and so on)."
        )
    return reader
