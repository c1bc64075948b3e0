"""Masks from any tool, scored against a labelled set. Each class's pixels are pooled over the images."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED, ClassList, find_list, numbering
from fsscli.formats.conventions import Legend, Survey, listed_value, needs_legend
from fsscli.formats.detect import find_reader
from fsscli.formats.files import IMAGE_SUFFIXES, files_under
from fsscli.formats.images import Page, locate, pages_of
from fsscli.formats.listing import Item, Listing, Reader, is_wide
from fsscli.formats.maskfiles import open_mask
from fsscli.formats.masks import Convention, Labels, labels_in, object_in
from fsscli.formats.names import benchmark_key, class_key
from fsscli.labelling.journal import JOURNAL
from fsscli.labelling.naming import folded
from fsscli.labelling.outputs import OutputFolder
from fsscli.metrics import iou
from fsscli.progress import Reporter

MASK_WORD = re.compile(r"[-_. ](masks?|pred|prediction|predicted|seg|segmentation|labels?|out|output)$")
NAME_THEM = "List the masks' classes in a classes.txt beside them."


class Guess(NamedTuple):
    """One mask to score."""

    picture: Path | Page  # its image if that is known, else itself
    labels: Callable[[], Labels]
    origin: str


@dataclass
class Score:
    miou: float
    per_class: dict[str, float]
    images: int
    notes: list[str] = field(default_factory=list)


def _own_masks(folder: Path, notes: list[str]) -> tuple[list[str], list[Guess]]:
    """Only an edit that is not taken in yet makes this write to the folder."""
    out = OutputFolder(folder)
    entries = [e for e in out.images() if e.state != "unlabelled" and out.files.state(e.mask_file) != "missing"]
    edited = [e for e in entries if "foreign" in map(out.files.state, (e.mask_file, e.labelme_file))]
    for entry in edited:
        out.current(entry.name)  # it may bring a class
    if corrected := len(out.corrections()):
        notes.append(f"{corrected:,} of the folder's masks are corrections, not predictions.")
    current = [out.entries[entry.name] for entry in entries]
    guesses = [Guess(out.picture(e), partial(out.stored_mask, e), str(out.folder / e.mask_file)) for e in current]
    return out.classes.lines, guesses


def _bare_masks(folder: Path, classes: list[str], notes: list[str]) -> tuple[list[str], list[Guess]]:
    """Masks without their images. Without a class list, they are taken to have the numbers of ``classes``."""
    pictures = [page for path in files_under(folder, *IMAGE_SUFFIXES) for page in pages_of(path)]
    path = find_list(folder)
    listed = ClassList.read(path).for_masks() if path else None
    classes = listed.classes if listed else classes
    survey = Survey.of(pictures, single=False)
    if listed and needs_legend(listed, survey):
        draw = Legend.of(listed, numbering(classes), survey, notes).draw
    elif len(classes) == 1:
        value = listed_value(listed, survey) if listed else None

        def draw(picture: Path | Page) -> Labels:
            return object_in(open_mask(picture), value, Convention("black", remedy=NAME_THEM))

    elif survey.values - {0} == {IGNORE}:
        raise FssError(f"The masks in {folder} show one class, and the truth has {len(classes)}. {NAME_THEM}")
    else:
        notes.append(f"{folder} has no class list, so its masks are taken to number the classes as the truth does.")
        numbers = {label: label for label in range(len(classes) + 1)}

        def draw(picture: Path | Page) -> Labels:
            return labels_in(open_mask(picture), numbers, {}, NAME_THEM)

    return classes, [Guess(picture, partial(draw, picture), str(picture)) for picture in pictures]


def _listing(reader: Reader) -> Listing:
    listing = reader.read()
    if is_wide(len(listing.classes)):
        raise FssError(
            f"{reader.root} has {len(listing.classes):,} classes, and fss score takes {IGNORE - 1}. Score a part of it."
        )
    return listing


def _guesses(path: Path, truth: Listing, notes: list[str]) -> tuple[list[str], list[Guess]]:
    if (path / JOURNAL).is_file():
        return _own_masks(path, notes)
    try:
        reader = find_reader(path)
    except FssError:
        if not files_under(path, *IMAGE_SUFFIXES):
            raise
        return _bare_masks(path, truth.classes, notes)
    listing = _listing(reader)
    return listing.classes, [Guess(item.image, item.labels, item.origin) for item in listing.items]


def _partner(guess: Guess, by_name: dict[tuple[str, int | None], list[Item]]) -> Item | None:
    """The image of the same name. Among several, the one that shares the most folder names."""
    path, page = locate(guess.picture)
    stem = folded(path.stem)
    items = by_name.get((stem, page)) or by_name.get((MASK_WORD.sub("", stem), page)) or []
    files = [locate(item.image)[0] for item in items]
    likeness = [(file == path, len(set(file.parts) & set(path.parts))) for file in files]
    best = [item for item, alike in zip(items, likeness, strict=True) if alike == max(likeness)]
    if len(best) > 1:
        raise FssError(f"{guess.origin} fits both {best[0].image} and {best[1].image}. Give --truth only one of them.")
    return best[0] if best else None


def _pairs(guesses: Sequence[Guess], items: Sequence[Item]) -> list[tuple[Guess, Item]]:
    by_name = defaultdict(list)
    for item in items:
        path, page = locate(item.image)
        for name in {folded(path.stem), folded(path.name)}:
            by_name[name, page].append(item)
    pairs: dict[Path | Page, tuple[Guess, Item]] = {}
    for guess in guesses:
        if partner := _partner(guess, by_name):
            if partner.image in pairs:
                first = pairs[partner.image][0].origin
                raise FssError(f"{first} and {guess.origin} are both masks of {partner.image}. Score them apart.")
            pairs[partner.image] = guess, partner
    return list(pairs.values())


def _matched(names: list[str], true_names: list[str]) -> Labels:
    """A table from the masks' labels to the truth's, or to 0. A lone class without a name is the other's lone class."""
    table = np.zeros(IGNORE + 1, np.uint8)
    exact, alike = numbering(true_names), {benchmark_key(name): label for label, name in enumerate(true_names, 1)}
    for label, name in enumerate(names, 1):
        table[label] = exact.get(class_key(name)) or alike.get(benchmark_key(name), 0)
    if len(names) == len(true_names) == 1 and UNNAMED in (*names, *true_names):
        table[1] = 1
    return table


def _confusion(guess: Guess, item: Item, table: Labels) -> NDArray[np.int64]:
    """Pixels by true and by guessed label."""
    truth, found = item.labels(), table[guess.labels()]
    if truth.shape != found.shape:
        raise FssError(
            f"{guess.origin} is {found.shape[1]} x {found.shape[0]}, but {item.origin} is {truth.shape[1]} x "
            f"{truth.shape[0]}. Save each mask at its image's size."
        )
    return np.bincount((truth.astype(np.uint16) << 8 | found).ravel(), minlength=256 * 256).reshape(256, 256)


def score(masks: Path, truth_set: Path, reporter: Reporter) -> Score:
    """Over the images and the classes that both have. Pixels whose truth is 255 count for nothing."""
    masks, truth, notes = masks.expanduser(), _listing(find_reader(truth_set)), list[str]()
    names, guesses = _guesses(masks.resolve(), truth, notes)
    pairs, table = _pairs(guesses, truth.items), _matched(names, truth.classes)
    if not pairs:
        raise FssError(f"No mask in {masks} has the name of an image in {truth_set}. Name each mask as its image.")
    if not table.any():
        raise FssError(
            f"{masks} has the classes {', '.join(names)}, and {truth_set} has {', '.join(truth.classes)}. "
            "They are matched by name: rename them in classes.txt."
        )
    pixels = np.zeros((256, 256), np.int64)
    with reporter.track("Scoring", len(pairs)) as advance:
        for guess, item in pairs:
            pixels += _confusion(guess, item, table)
            advance(1)
    pixels[IGNORE] = 0
    hits, true, found = pixels.diagonal(), pixels.sum(1), pixels.sum(0)
    ious = iou(np.stack([hits, found - hits, true - hits], 1))
    labelled = list(enumerate(truth.classes, 1))
    per_class = {name: float(ious[label]) for label, name in labelled if label in table and true[label]}
    if not per_class:
        raise FssError(f"In {truth_set}, these {len(pairs):,} images show none of the masks' classes. Score others.")
    for words, left_out in (
        ("the masks lack the class", [name for label, name in labelled if label not in table and true[label]]),
        ("the truth lacks the class", [name for label, name in enumerate(names, 1) if not table[label]]),
        ("no true mask shows it", [name for label, name in labelled if label in table and not true[label]]),
    ):
        if left_out:
            notes.append(f"Not scored, since {words}: {', '.join(left_out)}.")
    if len(pairs) < len(guesses):
        notes.append(f"{len(guesses) - len(pairs):,} masks have no truth, and are not scored.")
    if len(pairs) < len(truth.items):
        notes.append(f"{len(truth.items) - len(pairs):,} images of the truth have no mask, and are not scored.")
    warnings = [note for note in truth.notes if not note.endswith("left out.")]
    return Score(float(np.mean(list(per_class.values()))), per_class, len(pairs), notes + warnings)
