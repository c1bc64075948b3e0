"""Reading the journal of version 1, which kept no list of classes and did not mark corrections."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fsscli.formats.files import file_digest, read_lines
from fsscli.formats.masks import read_labels

EXPORTS = {"overlays": "overlay", "coco": "coco-rle", "yolo": "yolo", "labelme": "labelme"}


def _classes(folder: Path, images: dict[str, Any], digests: dict[str, list[str]]) -> list[dict[str, Any]]:
    """From classes.txt. If that was edited or is gone, from the names of the classes found in each mask."""

    def is_as_written(name: str) -> bool:
        return (folder / name).is_file() and file_digest(folder / name) in digests.get(name, [])

    if is_as_written("classes.txt"):
        return [{"name": name} for name in read_lines(folder / "classes.txt")[1:]]
    names: dict[int, str] = {}
    for name, image in images.items():
        if not set(image["classes"]) <= set(names.values()) and is_as_written(f"{name}.png"):
            labels = np.unique(read_labels(folder / f"{name}.png"))
            names |= zip(labels[labels > 0].tolist(), image["classes"], strict=False)
    unseen = {"name": "", "removed": True}
    return [{"name": names[label]} if label in names else unseen for label in range(1, max(names, default=0) + 1)]


def from_version_1(records: list[dict[str, Any]], folder: Path) -> dict[str, dict[str, Any]]:
    """Its rows in today's tables. ``OutputFolder.refresh`` then measures the masks and finds the edits."""
    images = {record["name"]: record for record in records if "file" not in record}
    digests = defaultdict(list)
    for record in records:
        if "file" in record:
            digests[record["file"]].append(record["digest"])
    files = {}
    for name, written in digests.items():
        # After a crash, an earlier version of the file may still be in place.
        present = file_digest(folder / name) if len(written) > 1 and (folder / name).is_file() else None
        files[name] = {"digest": present if present in written else written[-1], "key": ""}
    kept = ("name", "source", "digest", "confidence")
    tops = {name.partition("/")[0] for name in files if not name.endswith(".png")}
    return {
        "images": {name: {key: image[key] for key in kept} | {"state": "predicted"} for name, image in images.items()},
        "files": files,
        "classes": {str(number): row for number, row in enumerate(_classes(folder, images, digests), 1)},
        "settings": {"formats": [export for top, export in EXPORTS.items() if top in tops]},
    }
