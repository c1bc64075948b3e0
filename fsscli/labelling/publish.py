"""Bringing every export and the review page in line with a folder's masks. It needs no model."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from fsscli.errors import FssError
from fsscli.labelling import review
from fsscli.labelling.classes import CLASS_LIST
from fsscli.labelling.entries import Entry
from fsscli.labelling.exports import FOLDERS, SPLITS, Export, Labelled, folder_files
from fsscli.labelling.naming import folded
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.record import AREAS, Record
from fsscli.progress import Reporter
from fsscli.store.files import digest_of

VAL_SHARE = 0.2
ROUNDS = 3  # while another process goes on changing masks


@dataclass
class Published:
    formats: list[str]
    kept: list[str] = field(default_factory=list)  # exports that someone has changed, and that may be out of date
    notes: list[str] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)  # why images could not be copied or drawn


def formats_of(out: OutputFolder, asked: Iterable[str] = ()) -> set[str]:
    """Those asked for, and the earlier ones whose folder has not been deleted."""
    earlier = [name for name in out.settings.get("formats", []) if (out.folder / FOLDERS[name]).is_dir()]
    return set({FOLDERS[name]: name for name in [*earlier, *asked]}.values())


def check_room(out: OutputFolder, entries: Sequence[Entry], formats: set[str]) -> None:
    """Refuse, before any work, if a file that is not ours is in the way."""
    paths = set(folder_files(out, [], formats)) - {AREAS}
    uses = Counter(map(folded, paths))
    for entry in entries:
        own = {entry.mask_file}
        for split in SPLITS if "yolo" in formats else [""]:
            own |= set(Labelled(out, replace(entry, split=split)).files(formats))
        uses.update(map(folded, own))
        for path in own:
            if uses[folded(path)] > 1:
                raise FssError(f"Two images would both be written to {out.folder / path}. Rename one's sub-folder.")
        # For an image that the folder has, these two are a user's corrections.
        paths |= own - {entry.mask_file, entry.labelme_file} if entry.name in out.entries else own
    out.check_free(sorted(paths))


def _assign_splits(out: OutputFolder, seed: int) -> None:
    """An image stays on its side when others are added. Copies of one image, and a stack's pages, stay together."""
    with out.journal.locked():
        entries = [entry for entry in out.images() if entry.state != "unlabelled"]
        is_one_file = len({entry.digest for entry in entries}) == 1
        groups = defaultdict(list)
        for entry in entries:
            groups[entry.digest, entry.page if is_one_file else None].append(entry)
        keeps_sides = seed == out.settings.get("seed", 0)
        sides = {group: max(e.split for e in members) if keeps_sides else "" for group, members in groups.items()}
        in_val = sum(len(groups[group]) for group, side in sides.items() if side == "val")
        open_groups = sorted((group for group in groups if not sides[group]), key=lambda g: digest_of([seed, g]))
        for left, group in zip(range(len(open_groups), 0, -1), open_groups, strict=True):
            is_last_for_train = left == 1 and "train" not in sides.values()
            is_wanted = in_val < max(1, round(VAL_SHARE * len(entries))) and not is_last_for_train
            sides[group] = "val" if is_wanted else "train"
            in_val += len(groups[group]) if is_wanted else 0
        moved = [replace(e, split=side) for group, side in sides.items() for e in groups[group] if e.split != side]
        out.journal.commit({"images": {entry.name: entry for entry in moved}})
        out.remember(seed=seed)


def _put(out: Record, path: str, export: Export, is_still_true: Callable[[], bool], report: Published) -> bool:
    """Write it if it is missing or out of date. False if its image cannot be read any more."""
    state = out.files.state(path, export.key)
    if state in ("missing", "stale"):
        try:
            content = export.content()  # outside the lock
        except FssError as error:
            report.unread.add(str(error))
            return False
        with out.journal.locked():
            state = out.files.state(path, export.key)
            if state in ("missing", "stale") and is_still_true():
                out.files.write(path, export.key, content)
    if state == "foreign":
        report.kept.append(str(out.folder / path))
    return True


def write_image_files(labelled: Labelled, formats: set[str], report: Published) -> set[str]:
    """Return the paths that belong to the image now."""
    out, entry = labelled.out, labelled.entry

    def is_still_true() -> bool:
        return out.entries[entry.name].mask == entry.mask

    return {path for path, export in labelled.files(formats).items() if _put(out, path, export, is_still_true, report)}


def _remove_others(out: OutputFolder, wanted: set[str], report: Published) -> None:
    """Our own files that nothing accounts for any more, such as those of an image whose mask is gone."""
    for path in sorted(out.files.records.keys() - wanted):
        if out.files.state(path) == "foreign":
            report.kept.append(str(out.folder / path))
        elif not out.files.records[path].precious:
            out.files.remove(path)
            for folder in list((out.folder / path).relative_to(out.folder).parents)[:-2]:
                with contextlib.suppress(OSError):  # it is not empty
                    (out.folder / folder).rmdir()


def _round(out: OutputFolder, formats: set[str], seed: int, reporter: Reporter) -> Published | None:
    """None if a mask or a class changed meanwhile."""
    if "yolo" in formats:
        _assign_splits(out, seed)
    report = Published(sorted(formats))
    entries, lines = [entry for entry in out.images() if entry.state != "unlabelled"], out.classes.lines

    def is_unchanged() -> bool:
        return lines == out.classes.lines and entries == [e for e in out.images() if e.state != "unlabelled"]

    wanted = {CLASS_LIST, *review.example_files(out), *(entry.mask_file for entry in entries)}
    with (reporter if formats else Reporter()).track("Exporting", len(entries)) as advance:
        for entry in entries:
            wanted |= write_image_files(Labelled(out, entry), formats, report)
            advance(1)
    with out.journal.locked():
        if not is_unchanged():
            return None
        _remove_others(out, wanted | set(folder_files(out, [], formats)), report)
    for path, export in folder_files(out, entries, formats).items():
        _put(out, path, export, is_unchanged, report)
    if report.unread:
        report.notes.append(f"The exports lack each image that cannot be read any more. {min(report.unread)}")
    if gone := [out.source(entry) for entry in entries if not out.source(entry).is_file()]:
        report.notes.append(
            f"{len(gone):,} images with masks are no longer where they were, such as {gone[0]}. "
            "Give their new folder as an input, or delete their masks."
        )
    if "yolo" in formats and entries and {entry.split for entry in entries} != set(SPLITS):
        report.notes.append("The YOLO export has too few different images for both train and val.")
    return report if is_unchanged() else None


def publish(
    out: OutputFolder, formats: Iterable[str] = (), seed: int | None = None, reporter: Reporter | None = None
) -> Published:
    """Write what is missing or out of date, in these formats and the folder's earlier ones."""
    chosen = formats_of(out, formats)
    out.refresh()
    check_room(out, [], chosen)
    out.files.note_new_times()
    out.classes.write_list()
    out.remember(formats=sorted(chosen))
    for _ in range(ROUNDS):
        report = _round(out, chosen, out.settings.get("seed", 0) if seed is None else seed, reporter or Reporter())
        if report:
            out.files.clear_leftovers()
            return report
    return Published(sorted(chosen), notes=["Another program keeps changing the masks, so the exports are not whole."])
