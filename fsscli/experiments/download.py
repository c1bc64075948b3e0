"""Fetching the benchmarks."""

import http.client
import shutil
from pathlib import Path
from typing import NamedTuple

from fsscli.errors import FssError, suggest
from fsscli.progress import Reporter
from fsscli.store.files import locked


class Source(NamedTuple):
    url: str
    md5: str
    target: str  # the folder that the archive holds, or the place of a plain file
    without: str | None = None  # what follows if it cannot be had; None if it is needed


SOURCES = {
    "pascal": [
        Source(
            "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
            "6cd6e144f989b92b3379bac3b3de84fd",
            "VOCdevkit",
        ),
        Source(
            "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/semantic_contours/benchmark.tgz",
            "82b4d87ceb2ed10f6038a1cba92111cb",
            "benchmark_RELEASE",
        ),
        Source(
            "https://www.cs.cornell.edu/~bharathh/train_noval.txt",
            "79bff800c5f0b1ec6b21080a3c066722",
            "benchmark_RELEASE/dataset/train_noval.txt",
            "Without it, training uses every SBD image outside val, not the usual 5,953.",
        ),
    ],
    "coco": [
        Source(
            "http://images.cocodataset.org/annotations/annotations_trainval2014.zip",
            "0a379cfc70b0e71301e0f377548639bd",
            "annotations",
        ),
        Source("http://images.cocodataset.org/zips/val2014.zip", "a3d79f5ed8d289b7a7554ce06a5782b3", "val2014"),
        Source("http://images.cocodataset.org/zips/train2014.zip", "0da8c0bd3d6becc4dcb32757491aca88", "train2014"),
    ],
}


def download_benchmark(name: str, folder: Path, mirror: str | None, reporter: Reporter) -> Path:
    """Fetch the parts that ``folder`` lacks. Whatever is already there is left alone."""
    if name not in SOURCES:
        raise FssError(f"There is no benchmark called {name}. {suggest(name, SOURCES)}")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise FssError(f"--mirror {mirror} must start with http:// or https://.")
    folder = folder.expanduser()
    with locked(folder / "archives", reporter):
        for source in SOURCES[name]:
            if (folder / source.target).exists():
                reporter.note(f"{folder / source.target} is already there.")
                continue
            try:
                _fetch(source, folder, mirror, reporter)
            except FssError as error:
                if source.without is None:
                    raise
                reporter.note(f"{error} {source.without}")
    return folder


def _fetch(source: Source, folder: Path, mirror: str | None, reporter: Reporter) -> None:
    from torchvision.datasets.utils import download_url, extract_archive

    archives, file = folder / "archives", source.url.rsplit("/", 1)[1]
    url = f"{mirror.rstrip('/')}/{file}" if mirror else source.url
    reporter.note(f"Fetching {url}")
    try:
        download_url(url, archives, file, source.md5)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        fault = f"its MD5 sum is not {source.md5}" if type(error) is RuntimeError else error
        raise FssError(
            f"{url} could not be fetched ({fault}). Try again, use --mirror, or put the file in {archives}."
        ) from error
    if file.endswith(".txt"):
        (archives / file).replace(folder / source.target)
        return
    # Unpacked aside and then renamed, so that a folder that exists is whole.
    staging = archives / f"{file}.unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    extract_archive(archives / file, staging)
    (staging / source.target).rename(folder / source.target)
    shutil.rmtree(staging)
