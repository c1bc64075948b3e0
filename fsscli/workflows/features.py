"""The seam between stored and live features. The other workflows cannot tell which they have."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsscli.data.dataset import Dataset
from fsscli.data.episodes import View
from fsscli.data.images import read_image
from fsscli.data.views import PLAIN_VIEWS, Transform
from fsscli.errors import FssError
from fsscli.models.encoders.base import Features, ImageEncoder
from fsscli.settings import AugmentSettings, Recipe
from fsscli.store.cache import FeatureCache
from fsscli.store.codec import Packed, pack, unpack
from fsscli.store.files import digest_of, free_bytes, locked
from fsscli.store.weights import Backbone
from fsscli.workflows.loading import load_ahead
from fsscli.workflows.session import Session

SHARD_VIEWS = 64
SHARD_BYTES = 256 << 20
ENCODE_BATCH = {"cpu": 2, "cuda": 32}


@dataclass
class CacheReport:
    encoded: int = 0
    reused: int = 0
    bytes: int = 0  # of the caches on disk
    seconds: float = 0.0


@dataclass(frozen=True)
class PixelLoader:
    dataset: Dataset
    augment: AugmentSettings
    size: int

    def __call__(self, views: Sequence[View]) -> dict[str, Tensor]:
        images = []
        for view in views:
            transform = Transform.of(self.dataset.samples[view.image].digest, view.number, self.augment)
            images.append(transform.pixels(read_image(self.dataset.image_path(view.image)), self.size))
        return {"pixels": torch.from_numpy(np.stack(images))}


@dataclass(frozen=True)
class CacheLoader:
    dataset: Dataset
    augment: str  # a digest of the settings, which only the augmented views depend on
    cache: FeatureCache
    names: tuple[str, ...]

    def key(self, view: View) -> str:
        key = f"{self.dataset.samples[view.image].digest}-{view.number}"
        return key if view.number < PLAIN_VIEWS else f"{key}-{self.augment}"

    def __call__(self, views: Sequence[View]) -> Packed:
        return self.cache.read([self.key(view) for view in views], self.names)


def _bytes(packed: Packed) -> int:
    return sum(tensor.nbytes for tensor in packed.values())


class FeatureSource:
    """One encoder's features: ``load`` runs in a worker, and ``finish`` on its result in the main process."""

    load: PixelLoader | CacheLoader

    def __init__(self, session: Session, recipe: Recipe, backbone: Backbone, names: tuple[str, ...]) -> None:
        self.session, self.recipe, self.backbone, self.names = session, recipe, backbone, names
        self.pixels = PixelLoader(session.dataset, recipe.augment, backbone.settings.size)
        self.id = f"{backbone.name}-{digest_of(backbone.identity)}"

    @cached_property
    def encoder(self) -> ImageEncoder:
        if self.id not in self.session.shared:
            self.session.shared[self.id] = self.backbone.image_encoder(self.session.device)
        return self.session.shared[self.id]

    def encode(self, pixels: Tensor) -> Packed:
        return pack(self.encoder(pixels.to(self.session.device, non_blocking=True)))

    def prepare(self, views: Iterable[View]) -> CacheReport:
        """Get ready to serve these views."""
        return CacheReport()

    def finish(self, views: Sequence[View], loaded: dict[str, Tensor]) -> Features:
        raise NotImplementedError


class LiveSource(FeatureSource):
    """Encodes on demand, and remembers the plain views that fit in ``runtime.memory_gb``."""

    def __init__(self, session: Session, recipe: Recipe, backbone: Backbone, names: tuple[str, ...]) -> None:
        super().__init__(session, recipe, backbone, names)
        self.load = self.pixels
        self.recent: OrderedDict[View, Packed] = OrderedDict()

    def finish(self, views: Sequence[View], loaded: dict[str, Tensor]) -> Features:
        known = {view: self.recent.pop(view) for view in dict.fromkeys(views) if view in self.recent}
        rows = list({view: row for row, view in enumerate(views) if view not in known}.values())
        step = ENCODE_BATCH[self.session.device.type]
        for start in range(0, len(rows), step):
            packed = self.encode(loaded["pixels"][rows[start : start + step]])
            wanted = {name: codes for name, codes in packed.items() if name.split(".")[0] in self.names}
            for place, row in enumerate(rows[start : start + step]):
                known[views[row]] = {name: codes[place].clone() for name, codes in wanted.items()}
        first = known[views[0]]
        self.recent.update((view, entry) for view, entry in known.items() if view.number < PLAIN_VIEWS)
        while len(self.recent) * _bytes(first) > self.recipe.runtime.memory_gb * 1e9:
            self.recent.popitem(last=False)
        return unpack({name: torch.stack([known[view][name] for view in views]) for name in first})


class CachedSource(FeatureSource):
    load: CacheLoader

    def __init__(self, session: Session, recipe: Recipe, backbone: Backbone, names: tuple[str, ...]) -> None:
        super().__init__(session, recipe, backbone, names)
        folder = session.workdir / "cache" / self.id
        self.cache: FeatureCache = session.shared.setdefault(str(folder), FeatureCache(folder, backbone.identity))
        self.load = CacheLoader(session.dataset, digest_of(recipe.augment.model_dump()), self.cache, names)

    def finish(self, views: Sequence[View], loaded: dict[str, Tensor]) -> Features:
        return unpack({name: codes.to(self.session.device, non_blocking=True) for name, codes in loaded.items()})

    def prepare(self, views: Iterable[View]) -> CacheReport:
        wanted = {self.load.key(view): view for view in sorted(views)}
        report = CacheReport()
        self.cache.scan()
        if not wanted.keys() <= self.cache.places.keys():
            with locked(self.cache.folder, self.session.reporter):
                for path in self.cache.scan():
                    self.session.reporter.note(f"The cache shard {path} is damaged; rebuilding it.")
                    path.unlink()
                missing = [view for key, view in wanted.items() if key not in self.cache.places]
                report.encoded, report.seconds = len(missing), self._build(missing) if missing else 0.0
        report.reused, report.bytes = len(wanted) - report.encoded, self.cache.size()
        return report

    def _build(self, views: list[View]) -> float:
        """Encode and store ``views``; return the seconds that it took."""
        step = ENCODE_BATCH[self.session.device.type]
        batches = [views[start : start + step] for start in range(0, len(views), step)]
        _ = self.encoder
        started = time.perf_counter()
        pending: list[tuple[list[View], Packed]] = []

        def flush() -> None:
            parts = [pending.pop(0) for _ in range(len(pending))]
            if parts:
                self.cache.write([self.load.key(view) for batch, _ in parts for view in batch], [p for _, p in parts])

        with self.session.reporter.track(f"Encoding with {self.backbone.name}", len(views)) as advance:
            try:
                loader = load_ahead(self.pixels, batches, self.recipe.runtime.workers, self.session.device)
                for number, (batch, loaded) in enumerate(loader):
                    packed = {name: codes.cpu() for name, codes in self.encode(loaded["pixels"]).items()}
                    if number == 0:
                        self._check_space(_bytes(packed) // len(batch) * len(views), len(views))
                    pending.append((batch, packed))
                    if len(pending) * step >= SHARD_VIEWS or len(pending) * _bytes(packed) >= SHARD_BYTES:
                        flush()
                    advance(len(batch))
            finally:  # on Ctrl-C too
                flush()
        return time.perf_counter() - started

    def _check_space(self, needed: int, views: int) -> None:
        free = free_bytes(self.cache.folder)
        summary = f"{views:,} views need {needed / 1e9:.2f} GB in {self.cache.folder}"
        if needed > free:
            raise FssError(
                f"{summary}, but {free / 1e9:.2f} GB is free. Use another --workdir, or --set features=live."
            )
        self.session.reporter.note(f"{summary}.")


SOURCES: dict[str, Any] = {"cache": CachedSource, "live": LiveSource}
