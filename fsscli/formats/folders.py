"""Folders of images beside folders of masks: label maps with a class list, or masks of one class each."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError, suggest
from fsscli.formats.classes import UNNAMED, ClassList, Entry, find_list, is_class, label_of, numbering, unique_names
from fsscli.formats.conventions import MERGE_THEM, Legend, Survey, listed_value, needs_legend
from fsscli.formats.files import UNREAD_SUFFIXES, files_in, files_under, is_split, read_lines, split_named
from fsscli.formats.images import Page, pages_of
from fsscli.formats.listing import CUSTOM, MOST_CLASSES, Item, Listing, is_wide, own_values
from fsscli.formats.maskfiles import open_mask
from fsscli.formats.masks import Convention, Labels, MaskValue, object_in
from fsscli.formats.names import class_key
from fsscli.formats.pairing import Mask, Sorted
from fsscli.formats.voc import CLASSES as VOC_CLASSES

STACK_SUFFIXES = (".tif", ".tiff", ".btf")
CLASS_WORDS = re.compile(r"class|label|categor|type|defect|species", re.IGNORECASE)
Pairs = dict[Path, list[Mask]]


class Layer(NamedTuple):
    """One mask of one class."""

    picture: Path | Page
    label: int
    value: MaskValue | None
    convention: Convention


def _stack(layers: list[Layer]) -> Labels:
    """Where two classes overlap, the later wins."""
    labels = None
    for layer in layers:
        mask = object_in(open_mask(layer.picture), layer.value, layer.convention)
        labels = np.zeros_like(mask) if labels is None else labels
        if mask.shape != labels.shape:
            raise FssError(f"{layer.picture} and {layers[0].picture} differ in size. Give both their image's size.")
        labels[(mask == IGNORE) & (labels == 0)] = IGNORE
        if layer.label:
            labels[mask == 1] = layer.label
    assert labels is not None
    return labels


def _refuse(message: str) -> Labels:
    raise FssError(message)


def _pages(path: Path) -> list[Path | Page]:
    """Only TIFFs are opened, so that listing a large set stays quick."""
    return pages_of(path) if path.suffix.lower() in STACK_SUFFIXES else [path]


def _are_serial(folders: set[str]) -> bool:
    """Whether folder names are numbered like scenes or patients: scene1 and scene2, 001, or a hash."""
    if not all(re.search("[0-9]", folder) for folder in folders) or any(map(CLASS_WORDS.match, folders)):
        return False
    patterns = {re.sub("[0-9]+", "0", folder.lower()) for folder in folders}
    if patterns == {"0"}:
        return len(folders) >= IGNORE or any(len(folder) > 2 or re.match("0.", folder) for folder in folders)
    coded = len(folders) > 1 and len(patterns) == 1 and not re.fullmatch(r"[A-Z]+[0-9]+", min(folders))
    return coded or all(re.search(r"[0-9a-f]{8}|[0-9]{3}|scene|seq|case|patient", name.lower()) for name in folders)


def _without_extras(pairs: Pairs, classes: list[str]) -> Pairs:
    """Beside an image's own label map, a picture in an unlisted folder such as masks/overlays/ is no mask."""
    listed, kept = numbering(classes), {}
    for image, masks in pairs.items():
        has_map = bool(listed) and any(mask.shared for mask in masks)
        kept[image] = [mask for mask in masks if mask.shared or not has_map or class_key(mask.folder or "") in listed]
    return kept


class FolderReader:
    kind = CUSTOM

    def __init__(self, found: Sorted, mask_value: MaskValue | None = None) -> None:
        self.root, self.found, self.mask_value = found.root, found, mask_value
        folders = {path.parent for path in found.masks}
        self.class_lists = {folder: self._nearest_list(folder) for folder in folders}
        places = (self.root / "ImageSets" / "Segmentation", self.root, self.root / "splits")
        self.split_lists = [path for place in places for path in files_in(place, ".txt") if is_split(path.stem)]

    def _nearest_list(self, folder: Path) -> Path | None:
        above = [place for place in (folder, *folder.parents) if place.is_relative_to(self.root)]
        return next(filter(None, map(find_list, above)), None)

    def files(self) -> list[Path]:
        return [*self.found.images, *self.annotation_files()]

    def annotation_files(self) -> list[Path]:
        objects = files_in(self.root / "SegmentationObject", ".png")
        return [*self.found.masks, *objects, *self.split_lists, *sorted(set(filter(None, self.class_lists.values())))]

    def _lists(self) -> dict[Path | None, ClassList]:
        """By path. VOC's layout without a list has VOC's classes."""
        lists: dict[Path | None, ClassList] = {
            path: ClassList.read(path, MOST_CLASSES).for_masks()
            for path in sorted(set(filter(None, self.class_lists.values())))
        }
        if not lists and (self.root / "SegmentationClass").is_dir() and self.mask_value is None:
            lists[None] = ClassList(self.root, [Entry(name) for name in ("background", *VOC_CLASSES)])
        for listed in lists.values():
            if not listed.classes:
                raise FssError(f"{listed.path} names no class but the background. Add one.")
        return lists

    def _class_folders(self, pairs: Pairs, classes: list[str], notes: list[str]) -> list[str]:
        """The folders that name their masks' class. None if they are scenes, or if there are no such folders."""
        masks = [mask for masks in pairs.values() for mask in masks if mask.folder]
        folders, shared = {mask.folder or "" for mask in masks}, all(mask.shared for mask in masks)
        if not classes:
            shown = ", ".join(sorted(folders)[:3])
            if folders and shared and _are_serial(folders):
                notes.append(
                    f"Folders such as {shown} are taken as scenes. If they are classes, list them in classes.txt."
                )
                return []
            if len(folders) > 1 and shared:
                notes.append(
                    f"Folders such as {shown} are taken as classes. If they are scenes, name the class in classes.txt."
                )
            return sorted(folders)
        known = numbering(classes)
        unlisted = sorted(name for name in folders if is_class(name) and class_key(name) not in known)
        if not unlisted:
            return sorted(folders)
        if len(unlisted) == len(folders) and (shared or len(folders) == 1):
            return []
        raise FssError(
            f"{self.root} has masks in the folders {', '.join(unlisted[:8])}, which its class list "
            f"({', '.join(classes[:8])}) lacks. {suggest(unlisted[0], classes)} Rename the folders, or list them."
        )

    def read(self) -> Listing:
        listing, lists = Listing([], []), self._lists()
        pairs = self.found.pairs(listing.notes)
        unread = files_under(self.root, *UNREAD_SUFFIXES)
        listing.notes += [
            f"{path.relative_to(self.root)} is in a format that is not read; left out." for path in unread
        ]
        classes = unique_names((name for listed in lists.values() for name in listed.classes), self.root, MOST_CLASSES)
        pairs = _without_extras(pairs, classes)
        folders = self._class_folders(pairs, classes, listing.notes)
        names = {mask: mask.folder or UNNAMED for masks in pairs.values() for mask in masks} if folders else {}
        named = filter(is_class, sorted(set(names.values())))
        listing.classes = classes or unique_names(named, self.root, MOST_CLASSES) or [UNNAMED]
        wide, labels = is_wide(len(listing.classes)), numbering(listing.classes)
        if wide and not folders:
            raise FssError(
                f"{self.root} has {len(classes):,} classes, and the limit for label maps is {IGNORE - 1}. "
                "Give each class a folder of masks, or export the set as COCO JSON."
            )
        groups: dict[tuple[str | None, Path | None], list[Path]] = defaultdict(list)
        for mask in (mask for masks in pairs.values() for mask in masks):
            groups[names.get(mask), self.class_lists[mask.path.parent]].append(mask.path)
        meanings: dict[Path, Layer | Legend] = {}
        for (name, path), paths in groups.items():
            meanings |= dict.fromkeys(paths, self._meaning(paths, name, lists.get(path), listing, labels))
        splits = {
            Path(line.split()[0] if "/" in line else line).name: split_named(path.stem)
            for path in self.split_lists
            for line in filter(None, read_lines(path))
        }
        for image, masks in sorted(pairs.items()):
            place = self.found.images[image]
            split = splits.get(image.stem) or splits.get(image.name) or split_named(*filter(is_split, place.folders))
            listing.items += _items("/".join((*place.folders, place.stem)), split, image, masks, meanings, wide)
        return listing

    def _meaning(
        self, paths: list[Path], name: str | None, listed: ClassList | None, listing: Listing, labels: dict[str, int]
    ) -> Layer | Legend:
        """How to read the masks of the class folder ``name``, or those in no class folder, under this list."""
        classes = listed.classes if listed else listing.classes
        value, single = self.mask_value, name is not None or len(classes) == 1
        survey = Survey.of([page for path in paths for page in _pages(path)], single)
        if not single and listed is None:
            raise FssError(f"{paths[0].parent} has no class list, though other folders of the set have. Add one.")
        if not single and value is not None:
            raise FssError(
                f"--mask-value is for masks of one class, but the list of {self.root} names {len(classes)}. "
                "Pick some with --class, or keep one name in the list."
            )
        if listed and name is None and value is None and needs_legend(listed, survey):
            return Legend.of(listed, labels, survey, listing.notes)
        if listed and value is None and (len(classes) == 1 or listed.every_value):
            value = listed_value(listed, survey)
        if name is None and value is None and len(survey.class_numbers) > 1:
            (first, one), (second, other), *_ = survey.class_numbers.items()
            raise FssError(
                f"{one} marks {first} and {other} marks {second}, which may be two classes. "
                f"Name each of them in a classes.txt beside the folder of masks. {MERGE_THEM}"
            )
        if value is None:
            convention = survey.convention(paths[0].parent, listing.notes)
        else:
            convention = Convention("black", survey.ignores_255)
        return Layer(paths[0], label_of(name or classes[0], labels), value, convention)


def _drawer(masks: list[tuple[Path | Page, Layer | Legend]]) -> Callable[[], Labels]:
    (picture, meaning), *others = masks
    if isinstance(meaning, Legend):
        if others:
            return partial(_refuse, f"{picture} and {others[0][0]} are label maps of one image. Remove one of them.")
        return partial(meaning.draw, picture)
    return partial(_stack, [layer._replace(picture=page) for page, layer in masks if isinstance(layer, Layer)])


def _items(
    name: str, split: str, image: Path, masks: list[Mask], meanings: dict[Path, Layer | Legend], wide: bool
) -> list[Item]:
    """One for each page of the image."""
    pages, origin = _pages(image), str(masks[0].path)
    stacks = {mask.path: _pages(mask.path) for mask in masks}
    faults = [
        f"{path} has {len(stack):,} pages, but {image.name} has {len(pages):,}. Give each page its mask. "
        "If the pages are channels, save the file with its axes, as ImageJ and OME-TIFF do."
        for path, stack in stacks.items()
        if len(stack) != len(pages)
    ]
    faults += [
        f"{masks[0].path} and {mask.path} are both masks of {image.name}. Keep one, or use masks/CLASS/ for each class."
        for mask in masks[1:]
        if mask.folder == masks[0].folder and mask.path.parent != masks[0].path.parent
    ]
    if faults:
        return [Item(name, split, image, partial(_refuse, faults[0]), origin)]
    palette = None
    if wide:
        layers = {path: meaning for path in stacks if isinstance(meaning := meanings[path], Layer)}
        palette, values = own_values((layer.label for layer in layers.values()), image)
        meanings = {path: layer._replace(label=values[layer.label]) for path, layer in layers.items()}
    items = []
    for index, page in enumerate(pages):
        own = [(stack[index], meanings[path]) for path, stack in stacks.items()]
        labels = {meaning.label for _, meaning in own if isinstance(meaning, Layer)}
        page_name = f"{name}#{index + 1}" if isinstance(page, Page) else name
        may_show = labels.copy if labels else None
        items.append(Item(page_name, split, page, _drawer(own), str(own[0][0]), None, may_show, palette))
    return items
