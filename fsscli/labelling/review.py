"""Predictions as pictures: palette masks, overlays, and the contact sheet."""

import html
import io
import os
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from fsscli.formats.masks import Labels
from fsscli.labelling.outputs import Entry

THUMBNAIL_SIDE = 320
STYLE = (
    "body{font:14px system-ui,sans-serif;margin:1.5em}main{display:grid;gap:1em;"
    "grid-template-columns:repeat(auto-fill,minmax(240px,1fr))}figure{margin:0;overflow-wrap:anywhere}"
    "img{width:100%;height:200px;object-fit:contain;background:#eee}"
    "i{display:inline-block;width:1em;height:1em;margin:0 .3em -.15em 0}span{margin-right:1em;white-space:nowrap}"
)


def _voc_palette() -> Labels:
    """The bits of a label, dealt to red, green and blue from the top."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return (bits << np.array([7, 6, 5])[:, None]).sum(1).astype(np.uint8)


PALETTE = _voc_palette()
TINTS = (PALETTE.astype(int) * 255 // PALETTE.max(1, keepdims=True).clip(128, None).astype(int)).astype(np.uint8)
TINTS[7:] = PALETTE[7:] + 31  # brightening alone would repeat the first colours


def _saved(image: Image.Image, file_format: str, **options: Any) -> bytes:
    output = io.BytesIO()
    image.save(output, file_format, **options)
    return output.getvalue()


def mask_png(labels: Labels) -> bytes:
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    return _saved(image, "PNG", compress_level=3)


def overlay_jpeg(photo: Image.Image, labels: Labels, side: int | None = None) -> bytes:
    """Tinted classes on the photograph, whose background is dimmed. ``side`` limits its size."""
    scale = min(1.0, (side or max(photo.size)) / max(photo.size))
    size = (max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))
    tint = Image.fromarray(labels).resize(size, Image.Resampling.NEAREST)
    tint.putpalette(TINTS.tobytes())
    photo = photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    return _saved(Image.blend(photo, tint.convert("RGB"), 0.4), "JPEG", quality=88)


def contact_sheet(classes: list[str], entries: Iterable[Entry]) -> Iterator[str]:
    """A page for the folder of the thumbnails, with the least confident first."""

    def named(names: list[str]) -> str:
        colours = (TINTS[classes.index(name) + 1].tobytes().hex() for name in names)
        pairs = zip(colours, names, strict=True)
        return " ".join(
            f'<span><i style="background:#{colour}"></i>{html.escape(name)}</span>' for colour, name in pairs
        )

    yield f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Review</title><style>{STYLE}</style>'
    yield f"<h1>Predictions, least confident first</h1><p>{named(classes)}</p><main>\n"
    for entry in sorted(entries, key=lambda entry: (entry.confidence, entry.name)):
        link, name = quote(os.fsencode(entry.name)), html.escape(entry.name)
        yield (
            f'<figure><a href="../{link}.png"><img loading="lazy" alt="" src="./{link}.jpg"></a><figcaption>'
            f"<b>{entry.confidence:.2f}</b> {name}<br>{named(entry.classes) or 'nothing found'}</figcaption></figure>\n"
        )
    yield "</main></html>\n"
