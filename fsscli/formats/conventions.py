"""What a set's masks mean, as its class list and a sample of the masks themselves tell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fsscli.config.settings import IGNORE
from fsscli.errors import FssError
from fsscli.formats.classes import ClassList, is_background, is_class, label_of
from fsscli.formats.images import Page
from fsscli.formats.maskfiles import BLACK, VOC_VOID, border_of, open_mask
from fsscli.formats.masks import ALL, FIRST_GREY, Convention, Labels, MaskValue, class_number, ground_of, labels_in

SAMPLED = 32  # masks, spread evenly over the set
ALL_LINE = f"write {ALL}: NAME in classes.txt"
LIST_THEM = f"List each class with its value, as in 128: cat. If they are all one class, {ALL_LINE}, and no other line."
MERGE_THEM = f"If they are all one class, give --mask-value {ALL}, or {ALL_LINE}."


@dataclass
class Survey:
    """What a sample of masks holds."""

    values: set[int] = field(default_factory=set)
    colours: set[int | None] = field(default_factory=set)
    borders: Counter[int] = field(default_factory=Counter)  # masks whose border is mostly this value
    grounds: Counter[str] = field(default_factory=Counter)
    class_numbers: dict[int, str] = field(default_factory=dict)  # each with a mask in which it is the only one
    kinds: Counter[str] = field(default_factory=Counter)  # "number", "number and 255" or "other"
    count: int = 0

    @staticmethod
    def of(pictures: Sequence[Path | Page], single: bool) -> "Survey":
        """``single`` says that each mask may show one object, whose way of being drawn is then of interest."""
        survey = Survey()
        for picture in pictures[:: -(-len(pictures) // SAMPLED)]:
            try:
                mask = open_mask(picture)
            except FssError:  # it is reported when it is drawn
                continue
            survey.count += 1
            survey.values.update(mask.used)
            survey.colours.update(map(mask.colour_of, mask.used))
            edge, counts = np.unique(border_of(mask.values), return_counts=True)
            survey.borders[int(edge[counts.argmax()])] += 1
            if single and (ground := ground_of(mask)):
                survey.grounds[ground] += 1
                number = class_number(mask)
                if number is None:
                    survey.kinds["other"] += 1
                else:
                    survey.class_numbers.setdefault(number, mask.name)
                    survey.kinds["number and 255" if IGNORE in mask.used else "number"] += 1
        return survey

    @property
    def ignores_255(self) -> bool:
        """Whether most masks are label maps, so that one with only 0 and 255 shows no object."""
        return self.kinds["number and 255"] > 0 and self.kinds["other"] < self.kinds.total() / 2

    def convention(self, where: Path, notes: list[str]) -> Convention:
        """For masks of one class each."""
        remedy = f"Name each of them in a classes.txt beside the folder of masks. {MERGE_THEM}"
        if not self.grounds or self.grounds["black"] >= 0.2 * self.grounds.total():
            return Convention("black", self.ignores_255, remedy)
        if not self.grounds["white"]:
            raise FssError(
                f"The masks in {where} are mostly white, along their borders too, so the object may be their black or "
                "their white part. Say which with --mask-value 0 or 255, or with a line such as 0: NAME in classes.txt."
            )
        notes.append(
            f"Warning: the masks in {where} are black on white, so their black part is taken as the object. "
            "For the white part, give --mask-value 255, or write 255: NAME in classes.txt."
        )
        return Convention("white", False, remedy)


def listed_value(listed: ClassList, survey: Survey) -> MaskValue | None:
    """What a list of one class says in place of ``--mask-value``. Lists often say 1 of masks that hold 255."""
    if listed.every_value:
        return ALL
    value = next(entry.value for entry in listed.entries if is_class(entry.name))
    return value if value in survey.values and (value == 0 or value >= FIRST_GREY) else None


def needs_legend(listed: ClassList, survey: Survey) -> bool:
    """Whether a list says more than that one class lies on a black background."""
    others = [entry for entry in listed.entries if not is_class(entry.name)]
    painted = survey.colours - {None, BLACK}
    return (
        len(listed.classes) > 1
        or any(entry.value not in (None, 0, IGNORE) or entry.colour not in (None, BLACK) for entry in others)
        or (VOC_VOID in survey.colours and any(entry.colour in painted for entry in listed.entries))
    )


def _values(listed: ClassList, survey: Survey, notes: list[str]) -> list[int]:
    """The value of each line of a list. One without numbers counts from 0 if it begins with the background."""
    names = listed.names
    if listed.numbered:
        notes += [
            f"In {listed.path.name}, 0 is the class {entry.name}. If it is the background, call it background."
            for entry in listed.entries
            if entry.value == 0 and is_class(entry.name)
        ]
        return [entry.value or 0 for entry in listed.entries]
    no_class = [place for place, name in enumerate(names) if not is_class(name)]
    highest = max(survey.values - {IGNORE}, default=0)
    if not no_class:
        if highest == len(names) - 1 > 0 and survey.values >= set(range(len(names))):
            notes.append(
                f"{listed.path.name} is counted from 1, so {names[0]} is 1, and {names[-1]} was not seen. "
                f"If {names[0]} is 0, number the lines, as in 0: {names[0]}."
            )
        return list(range(1, len(names) + 1))
    place = next((place for place in no_class if is_background(names[place])), no_class[0])
    colours = {entry.colour for entry in listed.entries}
    by_colour = None not in colours and len(survey.colours & colours - {BLACK}) > 0
    if no_class[0] == 0 or by_colour or survey.borders[place] > survey.count / 2:
        return list(range(len(names)))
    if highest == len(names):
        return list(range(1, len(names) + 1))
    raise FssError(
        f"{listed.path} does not begin with {names[place]}, so {names[0]} may be 0 or 1 in the masks. "
        f"If 0 is the background, make that the first line. Otherwise number the lines, as in 0: {names[0]}."
    )


@dataclass(frozen=True)
class Legend:
    """The label of each value and of each colour in a label map."""

    numbers: dict[int, int]
    colours: dict[int, int]

    @staticmethod
    def of(listed: ClassList, labels: dict[str, int], survey: Survey, notes: list[str]) -> "Legend":
        values = _values(listed, survey, notes)
        has_background = any(map(is_background, listed.names))
        numbers, colours = {}, {}
        for value, entry in zip(values, listed.entries, strict=True):
            label = label_of(entry.name, labels)
            numbers[value] = 0 if label == IGNORE and value == 0 and not has_background else label
            if entry.colour is not None:
                colours[entry.colour] = numbers[value]
        if IGNORE not in numbers and survey.values - {0} == {IGNORE}:
            raise FssError(
                f"{listed.path} names {len(listed.classes)} classes, but the masks hold only 0 and {IGNORE}, which "
                f"means ignored. Say which class it is, as in {IGNORE}: {listed.classes[0]}, or use a folder a class."
            )
        return Legend(numbers, colours)

    def draw(self, picture: Path | Page) -> Labels:
        return labels_in(open_mask(picture, "label map"), self.numbers, self.colours, LIST_THEM)
