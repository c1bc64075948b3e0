"""A data set's index: every label map, compressed, with each image's digest and class areas."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from fsscli.data.dataset import Dataset, Sample
from fsscli.data.examine import examine
from fsscli.formats.listing import REVISION, Reader
from fsscli.progress import Reporter
from fsscli.store.files import Damaged, digest_of, load_arrays, locked, save_arrays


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
    digest = hashlib.sha256(f"readers {REVISION}".encode())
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


def _build(path: Path, reader: Reader, reporter: Reporter) -> Dataset:
    listing = reader.read()
    signature = _signature(reader)
    dataset = examine(reader, listing, reporter)
    arrays = {name: getattr(dataset, name) for name in ("areas", "label_bytes", "label_offsets")}
    arrays["samples"] = np.frombuffer(json.dumps(dataset.samples).encode(), np.uint8)
    header = {"signature": signature, "classes": dataset.classes, "notes": dataset.notes, "problems": dataset.problems}
    save_arrays(path, "index", arrays, header)
    return dataset
