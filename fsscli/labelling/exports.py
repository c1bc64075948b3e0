"""The files that are made from a folder's masks: some for each image, and some for the whole folder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fsscli.errors import FssError, suggest
from fsscli.formats import writers
from fsscli.formats.files import path_from
from fsscli.formats.images import Bands, read_image, read_photo
from fsscli.formats.masks import Labels
from fsscli.formats.tables import Table, Value
from fsscli.labelling import copies, review
from fsscli.labelling.entries import Entry
from fsscli.labelling.pictures import overlay_jpeg
from fsscli.labelling.record import AREAS, COCO_FILE, YOLO_FILE, Record
from fsscli.store.files import digest_of

FOLDERS = {"overlay": "overlays", "coco": "coco", "coco-rle": "coco", "yolo": "yolo", "labelme": "labelme"}
FORMATS = ("png", *FOLDERS)
SPLITS = ("train", "val")
OPENED_BY_LABELME = (*copies.READ_EVERYWHERE, ".bmp", ".webp")


class Export(NamedTuple):
    key: str  # of all that it is made from
    content: Callable[[], bytes]


def parse_formats(words: Iterable[str]) -> set[str]:
    names = {part.strip().lower().removesuffix("-seg").removesuffix("s") for word in words for part in word.split(",")}
    for name in names - {*FORMATS, "all", ""}:
        raise FssError(f"--format {name} is unknown. {suggest(name, (*FORMATS, 'all'))}")
    if {"coco", "coco-rle"} <= names:
        raise FssError("--format coco and coco-rle write the same file. Choose one.")
    chosen = set(FOLDERS) if "all" in names else names & set(FOLDERS)
    return chosen - {"coco" if "coco-rle" in names else "coco-rle"}


def _text(text: str) -> Export:
    return Export(digest_of(text), lambda: text.encode(errors="replace"))


@dataclass
class Labelled:
    """An image with its mask. What is not at hand is read from the disk, once."""

    out: Record
    entry: Entry
    given_labels: Labels | None = None
    given_photo: Image.Image | None = None

    @cached_property
    def labels(self) -> Labels:
        return self.out.stored_mask(self.entry) if self.given_labels is None else self.given_labels

    @cached_property
    def photo(self) -> Image.Image:
        return self.given_photo or read_photo(self.out.picture(self.entry), bands=self.bands)[0]

    @property
    def bands(self) -> Bands | None:
        return tuple(self.entry.bands) or None

    @cached_property
    def source(self) -> Path:
        return self.out.source(self.entry)

    @cached_property
    def copy_name(self) -> str:
        return self.entry.name + copies.copy_suffix(self.source)

    @cached_property
    def _copy(self) -> bytes:
        return copies.clean_copy(self.out.picture(self.entry), self.bands)

    def yolo_files(self) -> tuple[str, str]:
        """Its copy and its labels. There are no sub-folders, which some loaders pass over and others mistake."""
        name, split = self.entry.name, self.entry.split
        flat = f"{name.replace('/', '_')[-200:]}-{digest_of(name)[:6]}" if "/" in name else name
        return f"yolo/images/{split}/{flat}{copies.copy_suffix(self.source)}", f"yolo/labels/{split}/{flat}.txt"

    def files(self, formats: set[str]) -> dict[str, Export]:
        """By their path in the output folder."""
        entry, out = self.entry, self.out
        seen = digest_of([entry.digest, entry.page, self.bands])
        drawn, copy = digest_of([seen, entry.mask]), Export(seen, lambda: self._copy)
        files = {
            review.small_file(entry): Export(drawn, lambda: overlay_jpeg(self.photo, self.labels, review.SMALL)),
            review.large_file(entry): Export(drawn, lambda: overlay_jpeg(self.photo, self.labels, review.LARGE)),
        }
        if entry.on_map:
            files[f"geotiff/{entry.name}.tif"] = Export(drawn, lambda: copies.geotiff(self.labels, self.source))
        if "overlay" in formats:
            files[f"overlays/{entry.name}.jpg"] = Export(drawn, self._overlay)
        if formats & {"coco", "coco-rle"}:
            files[f"coco/images/{self.copy_name}"] = copy
        if "yolo" in formats and entry.split:
            image, labels = self.yolo_files()
            files[image] = copy
            files[labels] = Export(entry.mask, lambda: writers.yolo_labels(self.labels).encode())
        if "labelme" in formats:
            shown = self.source
            if entry.page is not None or self.bands or shown.suffix.lower() not in OPENED_BY_LABELME:
                files[f"labelme/{self.copy_name}"] = copy
                shown = out.folder / "labelme" / self.copy_name
            files[entry.labelme_file] = Export(out.labelme_key(entry), lambda: self._labelme(shown))
        return files

    def _overlay(self) -> bytes:
        is_whole = self.given_photo is not None and self.given_photo.size == self.labels.shape[::-1]
        photo = self.photo if is_whole else read_image(self.out.picture(self.entry), self.bands)
        return overlay_jpeg(photo, self.labels)

    def _labelme(self, image: Path) -> bytes:
        path = Path(path_from((self.out.folder / self.entry.labelme_file).parent, image)).as_posix()
        return writers.labelme_document(self.labels, self.out.classes.lines, path, self.entry.object_scores).encode()


def areas_table(classes: Mapping[int, str], entries: Sequence[Entry]) -> Table:
    """A row for each image and class, also where the class is absent."""
    rows: list[list[Value]] = []
    for entry in entries:
        found = {label: (pixels, count) for label, pixels, count in entry.areas}
        for number, name in classes.items():
            pixels, count = found.get(number, (0, 0))
            percent = 100 * pixels / (entry.shape[0] * entry.shape[1])
            rows.append([entry.name, entry.state, entry.confidence, name, pixels, percent, count])
    return Table("Areas", ["image", "state", "confidence", "class", "pixels", "percent", "regions"], rows)


def folder_files(out: Record, entries: Sequence[Entry], formats: set[str]) -> dict[str, Export]:
    """``entries`` have masks. An image whose copy could not be made is in no list of copies."""
    classes, lines = dict(out.classes), out.classes.lines
    files = {AREAS: _text(areas_table(classes, entries).csv()), review.PAGE: _text(review.page(out))}
    images = [Labelled(out, entry) for entry in entries]
    if formats & {"coco", "coco-rle"}:
        copied = [(i.copy_name, i.entry) for i in images if out.files.state(f"coco/images/{i.copy_name}") != "missing"]
        annotated = (writers.Annotated(name, out.stored_mask(e), e.object_scores) for name, e in copied)
        exact = "coco-rle" in formats
        key = digest_of([classes, exact, [(name, entry.mask, entry.object_scores) for name, entry in copied]])
        files[COCO_FILE] = Export(key, lambda: "".join(writers.coco_parts(classes, annotated, exact)).encode())
    if "yolo" in formats:
        files[YOLO_FILE] = _text(writers.yolo_config(lines))
        for split in SPLITS:
            paths = [image.yolo_files()[0] for image in images if image.entry.split == split]
            present = [path.removeprefix("yolo/") for path in paths if out.files.state(path) != "missing"]
            files[f"yolo/{split}.txt"] = _text("".join(f"./{path}\n" for path in present))
    if "labelme" in formats:
        files["labelme/labels.txt"] = _text("".join(f"{name}\n" for name in ["__ignore__", "_background_", *lines]))
    return files
