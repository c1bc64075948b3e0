"""A data set's index: every label map, compressed, with each image's digest and class areas."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from fsscli.data.dataset import Dataset, Item, Reader, Sample, compress_labels
from fsscli.data.images import IGNORE, image_shape
from fsscli.errors import FssError
from fsscli.progress import Reporter
from fsscli.store.files import Damaged, digest_of, file_digest, load_arrays, locked, save_arrays


def open_dataset(reader: Reader, workdir: Path, reporter: Reporter) -> Dataset:
    """Load the index, building it first if it is missing or any of the data set's files has changed."""
    folder = workdir / "indexes" / f"{reader.kind}-{digest_of(str(reader.root))}"
    path = folder / "index.safetensors"
    dataset = _load(path, reader)
    if dataset is None:
        with locked(folder, reporter):
            dataset = _load(path, reader) or _build(path, reader, reporter)
    return dataset


def _signature(reader: Reader) -> str:
    digest = hashlib.sha256()
    for path in reader.files():
        with contextlib.suppress(FileNotFoundError):  # a dangling link is reported when the set is read
            status = path.stat()
            digest.update(repr((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def _load(path: Path, reader: Reader) -> Dataset | None:
    try:
        arrays, header = load_arrays(path, "index")
    except (FileNotFoundError, Damaged):
        return None
    if header["signature"] != _signature(reader):
        return None
    samples = [Sample(*row) for row in json.loads(arrays.pop("samples").tobytes())]
    fields: dict[str, Any] = arrays | {key: header[key] for key in ("classes", "notes", "problems")}
    return Dataset(reader.kind, reader.root, samples=samples, **fields)


def _examine(item: Item, root: Path, classes: int) -> tuple[Sample, bytes, list[int]]:
    labels, (height, width) = item.labels(), image_shape(item.image)
    if labels.shape != (height, width):
        raise FssError(
            f"{item.origin} is {labels.shape[1]} x {labels.shape[0]}, but {item.image.name} is {width} x {height} "
            "as displayed. Give both the same size."
        )
    packed, counts = compress_labels(labels)
    unknown = np.flatnonzero(counts[classes + 1 : IGNORE]) + classes + 1
    if len(unknown):
        raise FssError(f"{item.origin} holds the values {unknown[:8].tolist()}. Use 0 to {classes}, or {IGNORE}.")
    sample = Sample(item.name, item.split, os.path.relpath(item.image, root), file_digest(item.image), height, width)
    return sample, packed, counts[: classes + 1].tolist()


def _build(path: Path, reader: Reader, reporter: Reporter) -> Dataset:
    listing = reader.read()
    signature = _signature(reader)
    samples, areas, problems, packed, offsets = [], [], [], bytearray(), [0]
    with reporter.track("Indexing", len(listing.items)) as advance:
        for item in listing.items:
            try:
                sample, labels, counts = _examine(item, reader.root, len(listing.classes))
            except FssError as error:
                problems.append(str(error))
            else:
                samples.append(sample)
                areas.append(counts)
                packed += labels
                offsets.append(len(packed))
            advance(1)
    listing.items.clear()
    dataset = Dataset(
        reader.kind,
        reader.root,
        listing.classes,
        samples,
        np.array(areas, np.int32).reshape(len(samples), len(listing.classes) + 1),
        np.frombuffer(packed, np.uint8),
        np.array(offsets, np.int64),
        listing.notes,
        problems,
    )
    arrays = {name: getattr(dataset, name) for name in ("areas", "label_bytes", "label_offsets")}
    arrays["samples"] = np.frombuffer(json.dumps(samples).encode(), np.uint8)
    header = {"signature": signature, "classes": listing.classes, "notes": listing.notes, "problems": problems}
    save_arrays(path, "index", arrays, header)
    return dataset
