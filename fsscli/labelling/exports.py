"""The files that fss predict writes: some for each image, and some for the whole folder."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from fsscli.errors import FssError, suggest
from fsscli.formats import writers
from fsscli.formats.images import read_image, read_photo
from fsscli.formats.masks import Labels, colour_code, read_labels
from fsscli.labelling import review
from fsscli.labelling.outputs import Entry

FORMATS = ("png", "overlay", "coco", "yolo", "labelme")


def parse_formats(words: Iterable[str]) -> set[str]:
    names = {part.strip().lower().removesuffix("-seg").removesuffix("s") for word in words for part in word.split(",")}
    for name in names - {*FORMATS, "all", ""}:
        raise FssError(f"--format {name} is unknown. {suggest(name, (*FORMATS, 'all'))}")
    return set(FORMATS) if "all" in names else names


def mask_name(name: str) -> str:
    return f"{name}.png"


@dataclass
class Labelled:
    """An image with its prediction. What is not at hand is read from the disk."""

    folder: Path
    entry: Entry
    classes: list[str]
    predicted: Labels | None = None
    decoded: Image.Image | None = None

    @property
    def source(self) -> Path:
        return Path(os.path.normpath(self.folder / self.entry.source))

    @property
    def file_name(self) -> str:
        return self.entry.name + self.source.suffix

    @cached_property
    def labels(self) -> Labels:
        if self.predicted is not None:
            return self.predicted
        # An editor may have saved the mask as RGB.
        colours = {colour_code(*colour): label for label, colour in enumerate(review.PALETTE.tolist())}
        return read_labels(self.folder / mask_name(self.entry.name), colours)

    def _labelme(self) -> bytes:
        path = os.path.relpath(self.source, (self.folder / "labelme" / self.entry.name).parent)
        return writers.labelme_document(self.labels, self.classes, Path(path).as_posix()).encode()

    def files(self, formats: set[str]) -> dict[str, Callable[[], bytes]]:
        """By their path in the output folder; the mask comes first."""
        name = self.entry.name
        files: dict[str, Callable[[], bytes]] = {
            mask_name(name): lambda: review.mask_png(self.labels),
            f"review/{name}.jpg": lambda: review.overlay_jpeg(
                self.decoded or read_photo(self.source)[0], self.labels, review.THUMBNAIL_SIDE
            ),
        }
        if "overlay" in formats:
            files[f"overlays/{name}.jpg"] = lambda: review.overlay_jpeg(read_image(self.source), self.labels)
        if "labelme" in formats:
            files[f"labelme/{name}.json"] = self._labelme
        if "yolo" in formats:
            files[f"yolo/labels/{name}.txt"] = lambda: writers.yolo_labels(self.labels).encode()
        for kind in sorted(formats & {"coco", "yolo"}):
            files[f"{kind}/images/{self.file_name}"] = self.source.read_bytes
        return files


def folder_files(
    folder: Path, entries: Sequence[Entry], classes: list[str], formats: set[str]
) -> dict[str, Callable[[], Iterable[str]]]:
    def instances() -> Iterable[str]:
        images = (Labelled(folder, entry, classes) for entry in entries)
        return writers.coco_parts(classes, ((image.file_name, image.labels) for image in images))

    files: dict[str, Callable[[], Iterable[str]]] = {
        "classes.txt": lambda: (f"{name}\n" for name in ["_background_", *classes]),
        "review/index.html": lambda: review.contact_sheet(classes, entries),
    }
    if "coco" in formats:
        files["coco/annotations/instances_default.json"] = instances
    if "yolo" in formats:
        files["yolo/data.yaml"] = lambda: [writers.yolo_config(classes)]
    if "labelme" in formats:
        files["labelme/labels.txt"] = lambda: (f"{name}\n" for name in ["__ignore__", "_background_", *classes])
    return files
