"""The seam between stored and live features. Training and scoring cannot tell which they have."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsscli.config.settings import AugmentSettings, Recipe
from fsscli.data.dataset import Dataset
from fsscli.data.episodes import View
from fsscli.data.views import PLAIN_VIEWS, Transform
from fsscli.devices import Download, hardware
from fsscli.errors import FssError
from fsscli.experiments.session import Session
from fsscli.formats.images import read_photo
from fsscli.models.encoders.base import ImageEncoder
from fsscli.segmenter.encoding import encode
from fsscli.store.backbones.base import Backbone
from fsscli.store.cache import FeatureCache
from fsscli.store.codec import Packed
from fsscli.store.files import digest_of, free_bytes
from fsscli.training.loading import finish_behind, load_ahead

SHARD_VIEWS = 64
SHARD_BYTES = 256 << 20
DISK_SHARE = 0.9  # the most of the free space that a cache takes
Shard = list[tuple[Sequence[View], Download[str]]]  # batches of views, with their codes


class NoRoom(FssError):
    """The disk cannot hold the features."""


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
        photos = (read_photo(self.dataset.image_path(view.image))[0] for view in views)
        images = [self._transform(view).pixels(photo, self.size) for view, photo in zip(views, photos, strict=True)]
        return {"pixels": torch.from_numpy(np.stack(images))}

    def labels(self, views: Sequence[View]) -> Tensor:
        maps = [self._transform(view).labels(self.dataset.labels(view.image), self.size) for view in views]
        return torch.from_numpy(np.stack(maps))

    def _transform(self, view: View) -> Transform:
        return Transform.of(self.dataset.samples[view.image].digest, view.number, self.augment)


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
    """One encoder's features, encoded on demand. ``load`` runs in any thread, and ``finish`` in the main one."""

    load: Callable[[Sequence[View]], dict[str, Tensor]]
    is_live = True

    def __init__(
        self, session: Session, dataset: Dataset, recipe: Recipe, backbone: Backbone, names: tuple[str, ...]
    ) -> None:
        self.session, self.recipe, self.backbone, self.names = session, recipe, backbone, names
        self.load = self.pixels = PixelLoader(dataset, recipe.augment, backbone.settings.size)
        self.id = f"{backbone.name}-{digest_of(backbone.identity)}"

    def encoder(self) -> ImageEncoder:
        """Loaded on first use, and kept by the session."""
        if self.id not in self.session.encoders:
            self.session.encoders[self.id] = self.backbone.image_encoder(self.session.device)
        return self.session.encoders[self.id]

    def sample(self) -> Packed:
        """The codes of all the features of one view, on the device."""
        if self.id not in self.session.samples:
            self.session.samples[self.id] = encode(
                self.encoder(), self.pixels([View(0)])["pixels"], self.session.device
            )
        return self.session.samples[self.id]

    def prepare(self, views: Iterable[View]) -> CacheReport:
        """Get ready to serve these views."""
        return CacheReport()

    def finish(self, loaded: dict[str, Tensor]) -> Packed:
        """The codes, on the device."""
        return encode(self.encoder(), loaded["pixels"], self.session.device, self.names)


class CachedSource(FeatureSource):
    load: CacheLoader
    is_live = False

    def __init__(
        self, session: Session, dataset: Dataset, recipe: Recipe, backbone: Backbone, names: tuple[str, ...]
    ) -> None:
        super().__init__(session, dataset, recipe, backbone, names)
        folder = session.workdir / "cache" / self.id
        self.cache = session.caches.setdefault(self.id, FeatureCache(folder, backbone.identity))
        self.load = CacheLoader(dataset, digest_of(recipe.augment.model_dump()), self.cache, names)

    def finish(self, loaded: dict[str, Tensor]) -> Packed:
        return {name: codes.to(self.session.device, non_blocking=True) for name, codes in loaded.items()}

    def sample(self) -> Packed:
        """From the cache if it has any, which spares loading the encoder."""
        key = next(iter(self.cache.places), None)
        if self.id not in self.session.samples and key:
            self.session.samples[self.id] = self.finish(self.cache.read([key], self.backbone.features))
        return super().sample()

    def missing(self, views: Iterable[View]) -> set[str]:
        """The keys of those that are not cached."""
        self.cache.scan()
        return set(map(self.load.key, views)) - self.cache.places.keys()

    def bytes_for(self, views: int) -> int:
        return views and views * _bytes(self.sample())

    def check_room(self, views: int, taken: int = 0) -> None:
        """For so many more views, after ``taken`` bytes of other things."""
        needed, free = self.bytes_for(views), max(0, free_bytes(self.cache.folder) - taken)
        if self.session.group.any(needed > DISK_SHARE * free):
            raise NoRoom(
                f"{views:,} views need {needed / 1e9:.2f} GB in {self.cache.folder}, and {free / 1e9:.2f} GB is free."
            )

    def prepare(self, views: Iterable[View]) -> CacheReport:
        wanted = {self.load.key(view): view for view in sorted(views)}
        group, report = self.session.group, CacheReport()
        lacking = len(self.missing(wanted.values()))
        if group.any(lacking > 0):
            self.check_room(lacking)
            with self.session.writing(self.cache.folder):
                for path in self.cache.scan():
                    self.session.reporter.note(f"The cache shard {path} is damaged; rebuilding it.")
                    path.unlink(missing_ok=True)
                missing = [view for key, view in wanted.items() if key not in self.cache.places]
                group.wait()  # all must see the same gaps before any fills one
                report.encoded, report.seconds = len(missing), self._build(missing) if missing else 0.0
            self.cache.scan()
            if not wanted.keys() <= self.cache.places.keys():
                raise FssError(f"{self.cache.folder} lacks what other processes wrote. Put --workdir on a shared disk.")
        report.reused, report.bytes = len(wanted) - report.encoded, self.cache.size()
        return report

    def _build(self, views: list[View]) -> float:
        """Encode and store this process's part of ``views``; return the seconds that all took."""
        session, workers, own = self.session, self.recipe.runtime.workers, self.session.group.part(views)
        encoder, device = self.encoder(), session.device
        step, started = hardware(device).encode_batch, time.perf_counter()
        batches = [own[start : start + step] for start in range(0, len(own), step)]
        pending: Shard = []

        def full_shards() -> Iterator[Shard]:
            nonlocal pending
            for batch, loaded in load_ahead(self.pixels, batches, workers, device):
                packed = encode(encoder, loaded["pixels"], device)
                pending.append((batch, hardware(device).download(packed)))
                advance(len(batch))
                if len(pending) * step >= SHARD_VIEWS or len(pending) * _bytes(packed) >= SHARD_BYTES:
                    shard, pending = pending, []
                    yield shard

        with session.group.track(session.reporter, f"Encoding with {self.backbone.name}", len(own)) as advance:
            try:
                list(finish_behind(self._write, full_shards(), workers, device))
            finally:  # on Ctrl-C too
                if pending:
                    self._write(pending)
        return time.perf_counter() - started

    def _write(self, shard: Shard) -> None:
        keys = [self.load.key(view) for batch, _ in shard for view in batch]
        self.cache.write(keys, [download() for _, download in shard])


SOURCES: dict[str, type[FeatureSource]] = {"cache": CachedSource, "live": FeatureSource}
