"""Following what users do to an output folder: edit a mask or a LabelMe file, delete one, replace an image."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from fsscli.formats import labelme, writers
from fsscli.formats.classes import is_class, numbering
from fsscli.formats.files import read_json
from fsscli.formats.images import stated_shape
from fsscli.formats.masks import Labels
from fsscli.labelling.copies import map_position
from fsscli.labelling.edits import read_edit
from fsscli.labelling.entries import Entry, labels_digest, measured, source_stamp
from fsscli.labelling.journal import Changes
from fsscli.labelling.pictures import mask_png
from fsscli.labelling.record import Record
from fsscli.labelling.written import Conflict
from fsscli.store.files import write_bytes

OURS = ("current", "stale")


def is_settled(out: Record, entry: Entry) -> bool:
    mask = out.files.state(entry.mask_file)
    as_recorded = mask == "missing" if entry.state == "unlabelled" else mask in OURS and entry.mask != ""
    same_image = source_stamp(os.path.join(out.folder, entry.source)) in (None, entry.stamp)
    return as_recorded and same_image and out.files.state(entry.labelme_file) != "foreign"


def settle(out: Record, name: str) -> None:
    """Bring the record of one image in line with its files."""
    with out.journal.locked():
        out.classes.take_in_edits()
        _follow_image(out, out.entries[name])
        _follow_edits(out, out.entries[name])


def _follow_image(out: Record, entry: Entry) -> None:
    """A prediction goes when its image is replaced. A correction stays only if it was saved after that."""
    image = out.source(entry)
    stamp = source_stamp(image)
    if stamp is None or stamp == entry.stamp or not os.access(image, os.R_OK):
        return
    updated = replace(entry, stamp=stamp, digest=entry.digest and out.image_digest(entry))
    work = [out.folder / name for name in (entry.mask_file, entry.labelme_file) if _holds_work(out, name)]
    if updated.digest != entry.digest and not work:
        out.clear(updated)
        return
    if updated.digest != entry.digest:
        latest = max(work, key=lambda path: path.stat().st_mtime_ns)
        is_edited = any(out.files.state(name) == "foreign" for name in (entry.mask_file, entry.labelme_file))
        fits = is_edited or list(stated_shape(out.picture(entry))) == entry.shape
        if latest.stat().st_mtime_ns <= stamp[-1] or not fits:
            raise Conflict(
                f"{latest} was corrected for another picture: {image} has changed since. If the correction "
                "still fits, save or touch it again. If not, delete it."
            )
    out.journal.commit({"images": {entry.name: updated}})


def _holds_work(out: Record, name: str) -> bool:
    state = out.files.state(name)
    return state == "foreign" or (state != "missing" and out.files.records[name].precious)


def _follow_edits(out: Record, entry: Entry) -> None:
    mask, document = out.files.state(entry.mask_file), out.files.state(entry.labelme_file)
    if mask == "missing" and not _holds_work(out, entry.labelme_file):
        if entry.state != "unlabelled":
            out.clear(entry)
        return
    if mask in OURS and not entry.mask:  # from a journal of version 1
        entry = replace(entry, **measured(out.stored_mask(entry)), known=len(out.classes.lines))
        entry = replace(entry, on_map=bool(map_position(out.source(entry))))
        if not set(entry.labels) <= set(out.classes) and document != "foreign":
            out.clear(entry)  # a run with other classes was cut short
            return
        out.journal.commit({"images": {entry.name: entry}})
    if document == "foreign" and mask != "missing" and _is_only_saved_again(out, entry):
        record = out.files.as_it_is(entry.labelme_file, out.labelme_key(entry), precious=False)
        out.journal.commit({"files": {entry.labelme_file: record}})
        document = "current"
    painted = _read_painted(out, entry) if mask == "foreign" else None
    if painted is not None and labels_digest(painted) == entry.mask:
        _adopt_painted(out, entry, painted)  # the same mask in another file
        painted = None
    if document == "foreign" or mask == "missing":
        _adopt_drawn(out, entry, painted)
    elif painted is not None:
        _adopt_painted(out, out.as_corrected(entry, measured(painted)), painted)


def _shape(out: Record, entry: Entry) -> tuple[int, ...]:
    return stated_shape(out.picture(entry)) if out.source(entry).is_file() else tuple(entry.shape)


def _read_painted(out: Record, entry: Entry) -> Labels:
    path = out.folder / entry.mask_file
    labels, shape = read_edit(path, out.classes), _shape(out, entry)
    if shape and labels.shape != shape:
        raise Conflict(
            f"{path} is {labels.shape[1]} x {labels.shape[0]}, but {out.source(entry)} is {shape[1]} x "
            f"{shape[0]}. Save the mask at its image's size, or delete it."
        )
    return labels


def _adopt_painted(out: Record, entry: Entry, labels: Labels) -> None:
    record = out.files.as_it_is(entry.mask_file, "", precious=entry.state == "corrected")
    write_bytes(out.as_read(entry, record.digest), mask_png(labels))
    if entry.mask != out.entries[entry.name].mask:
        out.withdraw_exports(entry)
    out.journal.commit({"images": {entry.name: entry}, "files": {entry.mask_file: record}})


def _shapes(out: Record, entry: Entry) -> list[tuple[str, str, Any]]:
    with read_json(out.folder / entry.labelme_file, labelme.WHAT) as content:
        return _outline(content["shapes"])


def _is_only_saved_again(out: Record, entry: Entry) -> bool:
    if out.files.state(entry.mask_file) == "foreign":
        return False
    return _shapes(out, entry) == _outline(writers.labelme_shapes(out.stored_mask(entry), out.classes.lines))


def _adopt_drawn(out: Record, entry: Entry, painted: Labels | None) -> None:
    """Make the mask from the LabelMe file, unless that would undo a correction that the file never showed."""
    path, mask = out.folder / entry.labelme_file, out.folder / entry.mask_file
    names = sorted({name for name, _, _ in _shapes(out, entry) if is_class(name)})
    as_named = labelme.Drawing(path, out.picture(entry), numbering(names)).filled()
    drawn = out.classes.numbering(names)[as_named]
    rival = painted
    if painted is None and entry.state == "corrected" and mask.exists() and not out.files.knows(entry.labelme_file):
        rival = out.stored_mask(entry)
    if rival is not None and not np.array_equal(rival, drawn):
        raise Conflict(f"{mask} and {path} were both corrected, and they differ. Delete the wrong one.")
    entry = out.as_corrected(entry, measured(drawn))
    out.withdraw_exports(entry, but=entry.labelme_file)
    record = out.files.as_it_is(entry.labelme_file, out.labelme_key(entry), precious=True)
    if painted is not None:
        out.journal.commit({"files": {entry.mask_file: out.files.as_it_is(entry.mask_file, "", precious=True)}})
    changes: Changes = {"images": {entry.name: entry}, "files": {entry.labelme_file: record}}
    out.files.write(entry.mask_file, "", mask_png(drawn), changes, precious=True)


def _outline(shapes: list[dict[str, Any]]) -> list[tuple[str, str, Any]]:
    """What decides the pixels of LabelMe's shapes."""
    return [(str(shape["label"]).strip(), shape.get("shape_type") or "polygon", shape["points"]) for shape in shapes]
