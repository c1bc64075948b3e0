"""Folders of images beside folders of masks: label maps with a class list, or masks of one class each."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED, ClassList, find_list, is_background, numbering, unique_names
from fsscli.formats.files import IMAGE_SUFFIXES, SPLITS, files_in, files_under, read_lines, split_named
from fsscli.formats.listing import CUSTOM, Item, Listing
from fsscli.formats.masks import Labels, read_labels, read_mask
from fsscli.formats.voc import CLASSES as VOC_CLASSES

IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "photos"}
MASK_FOLDERS = {"masks", "mask", "labels", "annotations", "segmentationclass"}
MASK_ENDING = re.compile(r"[-_. ](mask|label|seg|gt)$", re.I)
Places = dict[Path, tuple[str, ...]]


def _place(path: Path, root: Path, folders: set[str]) -> tuple[str, ...] | None:
    """The path's other folders and its stem, if it lies in one of ``folders``."""
    *parents, _ = path.relative_to(root).parts
    marks = [index for index, part in enumerate(parents) if part.lower() in IMAGE_FOLDERS | MASK_FOLDERS]
    if not marks or parents[marks[-1]].lower() not in folders:
        return None
    return (*parents[: marks[-1]], *parents[marks[-1] + 1 :], path.stem)


def _side_by_side(paths: list[Path], root: Path) -> tuple[Places, Places]:
    """Images and masks that share a folder: a.jpg with a.png, or with a_mask.png."""
    photos = {path.with_suffix("") for path in paths if path.suffix.lower() != ".png"}
    images: Places = {}
    masks: Places = {}
    for path in paths:
        is_mask = MASK_ENDING.search(path.stem) or (path.suffix.lower() == ".png" and path.with_suffix("") in photos)
        (masks if is_mask else images)[path] = path.relative_to(root).with_suffix("").parts
    return images, masks


def _key(place: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part.casefold() for part in place)


def _stack(masks: list[tuple[int, Path]]) -> Labels:
    """Where two classes overlap, the later wins."""
    labels = None
    for label, path in masks:
        mask = read_mask(path, remedy="Name each of them in a classes.txt beside the folder of masks.")
        labels = np.zeros_like(mask) if labels is None else labels
        if mask.shape != labels.shape:
            raise FssError(f"{path} and {masks[0][1]} differ in size. Give both their image's size.")
        labels[(mask == IGNORE) & (labels == 0)] = IGNORE
        labels[mask == 1] = label
    assert labels is not None
    return labels


def _label_map(path: Path, colours: dict[int, int], lookup: Labels) -> Labels:
    return lookup[read_labels(path, colours)]


class FolderReader:
    kind = CUSTOM

    def __init__(self, root: Path, mixed: bool = False) -> None:
        self.root = root
        paths = files_under(root, *IMAGE_SUFFIXES)
        self.images, self.masks = (
            _side_by_side(paths, root)
            if mixed
            else (
                {path: place for path in paths if (place := _place(path, root, folders))}
                for folders in (IMAGE_FOLDERS, MASK_FOLDERS)
            )
        )
        self.class_list = find_list(root, *(folder for folder in root.iterdir() if folder.name in MASK_FOLDERS))
        self.split_lists = files_in(root / "ImageSets" / "Segmentation", ".txt")

    @classmethod
    def detect(cls, path: Path, mixed: bool = False) -> "FolderReader | None":
        reader = cls(path, mixed)
        return reader if reader.images and reader.masks else None

    def files(self) -> list[Path]:
        return [*self.images, *self.masks, *self.split_lists, *filter(None, [self.class_list])]

    def _pairs(self, notes: list[str]) -> dict[Path, list[tuple[str, Path]]]:
        """Each image's masks, with the folder that names their class."""
        images: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path, place in self.images.items():
            images[_key(place)].append(path)
            images[_key((*place[:-1], path.name))].append(path)
        pairs = defaultdict(list)
        for path, (*folders, stem) in self.masks.items():
            named = [folder for folder in folders if folder.lower() not in SPLITS]
            stems = (stem, MASK_ENDING.sub("", stem))
            places = [folders, [folder for folder in folders if folder not in named[:1]]]
            found = next((images[key] for where in places for s in stems if (key := _key((*where, s))) in images), [])
            if len(found) > 1:
                raise FssError(f"{path} fits both {found[0].name} and {found[1].name}. Rename one of them.")
            if found:
                pairs[found[0]].append((named[0] if named else UNNAMED, path))
            else:
                notes.append(f"{path.relative_to(self.root)} has no image; left out.")
        notes += [f"{path.relative_to(self.root)} has no mask; left out." for path in self.images if path not in pairs]
        return pairs

    def read(self) -> Listing:
        listing = Listing([], [])
        pairs = self._pairs(listing.notes)
        folders = sorted({name for masks in pairs.values() for name, _ in masks})
        listed = ClassList.read(self.class_list) if self.class_list else None
        if listed is None and (self.root / "SegmentationClass").is_dir():
            listed = ClassList(list(VOC_CLASSES), [None] * len(VOC_CLASSES))
        listing.classes = [name for name in listed.names if not is_background(name)] if listed else []
        by_folder = not listed or {name.casefold() for name in folders} <= numbering(listing.classes).keys()
        listing.classes = listing.classes or unique_names(folders, self.root)
        labels = numbering(listing.classes)
        # A list that names the background counts from 0, and any other from 1.
        first = int(not listed or not any(map(is_background, listed.names)))
        lookup, colours = np.arange(256, dtype=np.uint8), dict[int, int]()
        for value, (name, colour) in enumerate(zip(listed.names, listed.colours, strict=True) if listed else (), first):
            lookup[value] = labels.get(name.casefold(), 0)
            colours |= {} if colour is None else {colour: value}
        splits = {name: split_named(path.stem) for path in self.split_lists for name in read_lines(path)
                  if split_named(path.stem)}  # fmt: skip
        for image, masks in sorted(pairs.items()):
            own = masks if by_folder else masks[:1]
            if by_folder or len(labels) == 1:
                draw = partial(_stack, [(labels.get(name.casefold(), 1), path) for name, path in own])
            else:
                draw = partial(_label_map, masks[0][1], colours, lookup)
            place = self.images[image]
            split = splits.get(image.stem) or split_named(*(part for part in place[:-1] if part.lower() in SPLITS))
            listing.items.append(Item("/".join(place), split, image, draw, str(masks[0][1])))
        return listing
