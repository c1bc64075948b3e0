"""The review page: the examples as they were understood, and every image, least confident first."""

import html
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from fsscli.config.settings import IGNORE
from fsscli.formats.masks import Labels
from fsscli.labelling.entries import Entry
from fsscli.labelling.pictures import TINTS, overlay_jpeg
from fsscli.labelling.record import Record
from fsscli.labelling.written import content_digest

PAGE = "review/index.html"
SMALL, LARGE = 400, 1280  # the longer side of its pictures
STATES = ("predicted", "corrected", "unlabelled")


class Shown(NamedTuple):
    """An example, with its labels in the folder's numbering."""

    source: str
    picture: Image.Image
    labels: Labels


def small_file(entry: Entry) -> str:
    return f"review/small/{entry.name}.jpg"


def large_file(entry: Entry) -> str:
    return f"review/large/{entry.name}.jpg"


def example_files(out: Record) -> list[str]:
    return [example["file"] for example in out.settings.get("examples", [])]


def shows_examples(out: Record, key: str) -> bool:
    return out.settings.get("examples_key") == key and "missing" not in map(out.files.state, example_files(out))


def show_examples(out: Record, key: str, examples: Iterable[Shown], expected: Mapping[str, float | None]) -> None:
    """Keep their pictures, and each class's expected IoU, for this page and later ones."""
    rows = []
    for source, picture, labels in examples:
        fitted = np.asarray(Image.fromarray(labels).resize(picture.size, Image.Resampling.NEAREST))
        name = f"review/examples/{content_digest(picture.tobytes() + fitted.tobytes())[:12]}.jpg"
        if out.files.state(name) == "missing":
            out.files.write(name, "", overlay_jpeg(picture, fitted, LARGE))
        present = np.flatnonzero(np.bincount(labels.ravel()))
        caption = "/".join(PurePath(source).parts[-2:])
        rows.append({"file": name, "caption": caption, "labels": present[present > 0].tolist()})
    with out.journal.locked():
        out.remember(examples_key=key, examples=rows, expected=dict(expected))


def _link(path: str) -> str:
    return "../" + quote(os.fsencode(path))


def _swatch(label: int, name: str) -> str:
    return f'<span><i style="background:#{TINTS[label].tobytes().hex()}"></i>{html.escape(name)}</span>'


def _picture(small: str, large: str) -> str:
    return f'<a class="picture" href="{_link(large)}"><img loading="lazy" alt="" src="{_link(small)}"></a>'


def _options(names: Mapping[str, str]) -> str:
    return "".join(f'<option value="{value}">{html.escape(name)}</option>' for value, name in names.items())


def _examples(out: Record, classes: Mapping[int, str]) -> str:
    names, items = {**classes, IGNORE: "unknown"}, []
    for example in out.settings.get("examples", []):
        shown = " ".join(_swatch(label, names[label]) for label in example["labels"] if label in names)
        caption = f"{html.escape(example['caption'])}<br>{shown or 'shows no class'}"
        items.append(f"<li>{_picture(example['file'], example['file'])}<p>{caption}</p></li>\n")
    return "".join(items)


def _item(out: Record, entry: Entry, classes: Mapping[int, str]) -> str:
    name = html.escape(entry.name)
    if entry.state == "unlabelled":
        body = f'<div class="picture"></div><figcaption><b>no mask yet</b> {name}</figcaption>'
    else:
        has_picture = out.files.knows(small_file(entry))
        picture = _picture(small_file(entry), large_file(entry)) if has_picture else '<div class="picture"></div>'
        mark = "corrected" if entry.state == "corrected" else f"{entry.confidence:.2f}"
        found = [_swatch(label, f"{classes.get(label, label)} ({count:,})") for label, _, count in entry.areas]
        caption = f'<b>{mark}</b> <a href="{_link(entry.mask_file)}">{name}</a><br>{" ".join(found) or "nothing found"}'
        body = f"{picture}<figcaption>{caption}</figcaption>"
    labels = " ".join(map(str, entry.labels)) or "none"
    return f'<li data-state="{entry.state}" data-labels="{labels}"><figure>{body}</figure></li>\n'


def _legend(classes: Mapping[int, str], expected: Mapping[str, float | None]) -> Sequence[str]:
    return [
        _swatch(label, name if expected.get(name) is None else f"{name}: expected IoU {expected[name]:.0f}")
        for label, name in classes.items()
    ]


def page(out: Record) -> str:
    classes = dict(out.classes)
    entries = [entry for entry in out.images() if entry.state != "unlabelled" or out.source(entry).is_file()]
    entries.sort(key=lambda entry: (STATES.index(entry.state), entry.confidence))
    return Template((files(__package__) / "review.html").read_text("utf-8")).substitute(
        legend=" ".join(_legend(classes, out.settings.get("expected", {}))),
        examples=_examples(out, classes),
        classes=_options({str(label): name for label, name in classes.items()} | {"none": "nothing found"}),
        states=_options({state: state for state in STATES}),
        images="".join(_item(out, entry, classes) for entry in entries),
    )
