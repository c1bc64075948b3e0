"""Telling a folder's masks from its images, and which image each belongs to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from fsscli.errors import FssError
from fsscli.formats.files import SPLITS, is_split

IMAGE_WORDS = {"image", "images", "img", "imgs", "photo", "photos", "jpegimages", "leftimg8bit", "input", "inputs"}
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "annotation", "annotations", "ann", "anns", "annot", "anno", "lbl"),
    *("seg", "segs", "segmentation", "segmentations", "segmentationclass", "gt", "gts", "groundtruth", "gtfine"),
}
# These mark a file but no folder, or a file only beside a mask word.
IMAGE_ENDINGS = {"sat", "rgb", "raw", "training", "test"}
MASK_ENDINGS = {"l", "labelids", "labeltrainids", "manual1", "1stho", "ground_truth", "pixels0"}
RULE = (
    "A mask has its image's name, apart from a first or last word such as mask, label, seg, gt, L, image or img. "
    "It lies beside the image, or in a folder such as masks/ or gt/ that mirrors images/."
)
Layout = Literal["named folders", "worded folders", "side by side"]


def _affixes(words: set[str], endings: set[str]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    first, last = ("|".join(sorted(group, key=len, reverse=True)) for group in (words, words | endings))
    return re.compile(rf"^(?:{first})(?:[-_. ]+|(?=[0-9])|$)"), re.compile(rf"(?:[-_. ]+|(?<=[0-9]))(?:{last})$")


IMAGE_AFFIXES, MASK_AFFIXES = _affixes(IMAGE_WORDS, IMAGE_ENDINGS), _affixes(MASK_WORDS, MASK_ENDINGS)
SURE_MASK = re.compile(rf"[-_. ](?:{'|'.join(MASK_WORDS)})$")


class Place(NamedTuple):
    """Where a file lies, without the folder that calls it an image or a mask."""

    folders: tuple[str, ...]
    stem: str


class Mask(NamedTuple):
    path: Path
    folder: str | None  # which may name its class
    shared: bool  # its image lies in that folder too


def _plain(name: str) -> str:
    """File names are compared in any letter case, and however their accents are stored."""
    return unicodedata.normalize("NFC", name).lower()


def _bare_names(stem: str, affixes: tuple[re.Pattern[str], ...]) -> Iterator[str]:
    """The name with ever more of its last words taken off, and then of its first."""
    name = _plain(stem)
    for pattern in reversed(affixes):
        while (shorter := pattern.sub("", name)) != name:
            name = shorter
            yield name


def _role(folder: str, layout: Layout) -> tuple[str, list[str]] | None:
    """Whether a folder holds images or masks; and the split that its name gives too, as in train_masks."""
    name = re.sub(r"ground[-_ ]?truths?", "groundtruth", folder.lower())
    words = [name]
    if layout == "worded folders":
        words = re.split(r"[-_. ]+", re.sub(rf"^({'|'.join(SPLITS)})(?=annot|mask|label|im)", r"\1_", name))
    role = "mask" if MASK_WORDS.intersection(words) else "image" if IMAGE_WORDS.intersection(words) else None
    return (role, list(filter(is_split, words))) if role else None


def _placed(parts: tuple[str, ...], layout: Layout) -> tuple[str, tuple[str, ...]] | None:
    """The role that the last such folder gives, and the other folders."""
    for index in reversed(range(len(parts))):
        if found := _role(parts[index], layout):
            return found[0], (*parts[:index], *found[1], *parts[index + 1 :])
    return None


@dataclass
class Sorted:
    """A set's picture files, by role."""

    root: Path
    images: dict[Path, Place]
    masks: dict[Path, Place]

    @staticmethod
    def of(root: Path, paths: list[Path], layout: Layout) -> "Sorted":
        if layout == "side by side":
            return Sorted._side_by_side(root, paths)
        found = Sorted(root, {}, {})
        roles = {folder: _placed(folder.relative_to(root).parts, layout) for folder in {path.parent for path in paths}}
        for path in paths:
            if role := roles[path.parent]:
                (found.masks if role[0] == "mask" else found.images)[path] = Place(role[1], path.stem)
        return found

    @staticmethod
    def _side_by_side(root: Path, paths: list[Path]) -> "Sorted":
        """a.jpg with a.png or with a_mask.png."""
        found = Sorted(root, {}, {})
        photos = {path.with_suffix("") for path in paths if path.suffix.lower() != ".png"}
        names = {
            (path.parent, name)
            for path in paths
            for name in (_plain(path.stem), _plain(path.name), *_bare_names(path.stem, IMAGE_AFFIXES))
        }
        for path in paths:
            is_mask = (
                SURE_MASK.search(_plain(path.stem))
                or any((path.parent, name) in names for name in _bare_names(path.stem, MASK_AFFIXES))
                or (path.suffix.lower() == ".png" and path.with_suffix("") in photos)
            )
            (found.masks if is_mask else found.images)[path] = Place(path.parent.relative_to(root).parts, path.stem)
        return found

    def _index(self) -> list[dict[tuple[str, ...], list[Path]]]:
        """The images by their whole names, and by their names without words such as img."""
        whole, bare = defaultdict(list), defaultdict(list)
        for path, place in self.images.items():
            folders = tuple(map(_plain, place.folders))
            for name in (place.stem, path.name):
                whole[*folders, _plain(name)].append(path)
            for name in _bare_names(place.stem, IMAGE_AFFIXES):
                bare[*folders, name].append(path)
        return [whole, bare]

    def pairs(self, notes: list[str]) -> dict[Path, list[Mask]]:
        """Each image's masks. The image whose name is nearest to the mask's wins."""
        indexes, pairs = self._index(), defaultdict(list)
        for path, place in self.masks.items():
            named = [folder for folder in place.folders if not is_split(folder)]
            names = [_plain(place.stem), *_bare_names(place.stem, MASK_AFFIXES)]
            names += _bare_names(names[-1], IMAGE_AFFIXES)
            tried = [(named[0] if named else None, True, place.folders)]
            tried += [(own, False, tuple(folder for folder in place.folders if folder != own)) for own in named]
            fits = (
                (Mask(path, own, shared), images)
                for index in indexes
                for own, shared, folders in tried
                for name in names
                if (images := index.get((*map(_plain, folders), name)))
            )
            mask, images = next(fits, (None, []))
            if len(images) > 1:
                raise FssError(f"{path} fits both {images[0].name} and {images[1].name}. Rename one of them.")
            if mask:
                pairs[images[0]].append(mask)
            else:
                notes.append(f"{path.relative_to(self.root)} has no image; left out.")
        if not pairs:
            image, mask_file = (next(iter(files)).relative_to(self.root) for files in (self.images, self.masks))
            raise FssError(f"No mask in {self.root} fits an image: it has {image} and {mask_file}, for example. {RULE}")
        notes += [f"{path.relative_to(self.root)} has no mask; left out." for path in self.images if path not in pairs]
        return pairs
