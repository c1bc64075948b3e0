"""PASCAL VOC 2012 as downloaded, with SBD's labels when they are there."""

from functools import partial
from pathlib import Path

import numpy as np

from fsscli.errors import FssError
from fsscli.formats.classes import ClassList, find_list
from fsscli.formats.files import files_in, read_lines
from fsscli.formats.listing import Item, Listing
from fsscli.formats.masks import Labels, read_labels

CLASSES = (  # noqa: SIM905
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
).split()
SBD_FOLDERS = ("benchmark_RELEASE/dataset", "benchmark/benchmark_RELEASE/dataset", "dataset", "SBD", "sbd", ".")


def _read_mat(path: Path) -> Labels:
    from scipy.io import loadmat  # slow to import, and rarely needed
    from scipy.io.matlab import MatReadError

    try:
        return np.asarray(loadmat(path)["GTcls"][0]["Segmentation"][0], dtype=np.uint8)
    except (OSError, ValueError, KeyError, IndexError, TypeError, MatReadError) as error:
        raise FssError(f"{path} is not an SBD class file ({error}). Unpack SBD again.") from error


def _read_list(path: Path) -> list[str]:
    return list(filter(None, read_lines(path)))


class VocReader:
    """Val is VOC's list. Train is VOC's list, plus the other images with an SBD label. VOC's own mask wins."""

    kind = "pascal"

    def __init__(self, root: Path) -> None:
        self.root = root
        self.lists = root / "ImageSets" / "Segmentation"
        places = [base / folder for base in (root, root.parent, root.parent.parent) for folder in SBD_FOLDERS]
        self.sbd = next((place for place in places if any((place / "cls").glob("*.mat"))), None)
        # The field trains on SBD's train_noval list; without that list, on every extra label.
        listed = [(self.sbd or root) / "train_noval.txt", self.lists / "train_noval.txt"]
        self.extra_list = next((path for path in listed if path.is_file()), None)

    @classmethod
    def detect(cls, path: Path) -> "VocReader | None":
        """The benchmark. Its layout with other classes, or without its lists, is read as plain folders."""
        places = (path, path / "VOC2012", path / "VOCdevkit" / "VOC2012")
        reader = next((cls(place) for place in places if (place / "JPEGImages").is_dir()), None)
        if reader is None or not (reader.sbd or (reader.lists / "val.txt").is_file()):
            return None
        listed = find_list(reader.root)
        return (
            reader if listed is None or ClassList.read(listed).for_masks().classes[-len(CLASSES) :] == CLASSES else None
        )

    def _images(self) -> dict[str, Path]:
        sbd = files_in(self.sbd / "img", ".jpg") if self.sbd else []
        return {path.stem: path for path in sbd + files_in(self.root / "JPEGImages", ".jpg", ".jpeg", ".png")}

    def _extra_masks(self) -> dict[str, Path]:
        sbd = files_in(self.sbd / "cls", ".mat") if self.sbd else []
        return {path.stem: path for path in sbd + files_in(self.root / "SegmentationClassAug", ".png")}

    def _masks(self) -> dict[str, Path]:
        return self._extra_masks() | {path.stem: path for path in files_in(self.root / "SegmentationClass", ".png")}

    def files(self) -> list[Path]:
        return [*self._images().values(), *self.annotation_files()]

    def annotation_files(self) -> list[Path]:
        lists = files_in(self.lists, ".txt") + ([self.extra_list] if self.extra_list else [])
        objects = files_in(self.root / "SegmentationObject", ".png")
        return [*lists, *self._extra_masks().values(), *self._masks().values(), *objects]

    def read(self) -> Listing:
        images, masks = self._images(), self._masks()
        paths = [self.lists / f"{split}.txt" for split in ("val", "train")]
        val, train = (set(_read_list(path) if path.is_file() else []) for path in paths)
        if not paths[0].is_file():  # SBD's labels would put the val images into train
            raise FssError(f"{paths[0]} is missing. It lists the names of the test images, one a line.")
        listing = Listing(list(CLASSES), [], [] if paths[1].is_file() else [f"{paths[1]} is missing."])
        if train & val:
            listing.notes.append(f"{len(train & val)} images are listed in both splits; they are used in val only.")
        extra = set(self._extra_masks())
        train |= extra & set(_read_list(self.extra_list)) if self.extra_list else extra
        for split, names in (("train", train - val), ("val", val)):
            for name in sorted(names):
                if name not in images or name not in masks:
                    listing.notes.append(f"{name} has no {'mask' if name in images else 'image'} file; left out.")
                    continue
                read = _read_mat if masks[name].suffix == ".mat" else read_labels
                listing.items.append(Item(name, split, images[name], partial(read, masks[name]), str(masks[name])))
        return listing
