"""A model's frozen encoders, behind the user's cache. Each is loaded once, when an image first needs it."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fsscli.config.settings import Recipe
from fsscli.data.prompts import Prompts
from fsscli.devices import hardware
from fsscli.models.base import Architecture
from fsscli.models.encoders.base import ImageEncoder
from fsscli.models.fitted.cells import DEPTHS
from fsscli.progress import Reporter
from fsscli.segmenter.encoding import encode
from fsscli.segmenter.photos import Photo, Pixels, pixel_digest
from fsscli.store.backbones.clip import Clip
from fsscli.store.backbones.dino import Dino
from fsscli.store.backbones.registry import backbones
from fsscli.store.bank import by_class, embed
from fsscli.store.codec import Packed, unpack
from fsscli.store.files import digest_of
from fsscli.store.recent import RecentFeatures

Codes = dict[str, Packed]  # of one image, by encoder


def _only(packed: Packed, names: Sequence[str]) -> Packed:
    return {key: values for key, values in packed.items() if key.removesuffix(".scale") in names}


class Encoders:
    """Any thread may use it."""

    def __init__(self, model: Architecture, recipe: Recipe, device: torch.device, cache: Path | None) -> None:
        self.device, self._clip_settings, self._head_reads = device, recipe.clip, model.features(recipe)
        self._names = dict(self._head_reads)
        self._cache, self._loaded, self._loading = RecentFeatures(cache), dict[str, ImageEncoder](), threading.Lock()
        self._backbones = backbones(recipe, self._cache)
        self.fitted_blocks: list[str] = []  # DINOv2's, if the model has it
        if "dino" in self._names:
            numbers = [max(1, round(depth * max(recipe.dino.blocks))) for depth in DEPTHS]
            blocks = tuple(sorted({*recipe.dino.blocks, *numbers}))
            self._backbones["dino"] = Dino(recipe.dino.model_copy(update={"blocks": blocks}), self._cache)
            self.fitted_blocks = [f"block{number}" for number in numbers]
            self._names["dino"] = tuple(sorted({*self._names["dino"], *self.fitted_blocks}))
        self.sides = {name: item.settings.size for name, item in self._backbones.items()}
        self._texts: tuple[str, Tensor] | None = None

    def codes(self, photos: Sequence[Photo]) -> list[Codes]:
        by_encoder = {name: self._packed(name, [photo.squares[name] for photo in photos]) for name in self._names}
        return [{name: packed[row] for name, packed in by_encoder.items()} for row in range(len(photos))]

    def load(self) -> None:
        for name in self._names:
            self._encoder(name)

    def for_head(self, codes: Codes) -> Codes:
        return {name: _only(codes[name], names) for name, names in self._head_reads.items()}

    def tokens(self, dino: Packed) -> Tensor:
        """[h, w, blocks, C]."""
        features = unpack(_only(dino, self.fitted_blocks))
        return torch.stack([features[name][0] for name in self.fitted_blocks], 2)

    def tile_tokens(self, tiles: Sequence[Pixels]) -> list[Tensor]:
        return [self.tokens(packed) for packed in self._packed("dino", tiles)]

    @cached_property
    def _clip(self) -> Clip:
        return Clip(self._clip_settings, self._cache)

    def texts(self, prompts: Prompts, reporter: Reporter) -> list[Tensor]:
        """Each class's embeddings [descriptions, d]."""
        clip = self._clip
        key = f"text-{digest_of([clip.network_id, prompts.templates, list(prompts.descriptions.values())])}"
        if self._texts is None or self._texts[0] != key:
            stored = self._cache.get(key)
            if stored is None:
                stored = {"rows": embed(prompts, clip, reporter)}
                self._cache.put(key, stored)
            self._texts = key, stored["rows"]
        return by_class(prompts, self._texts[1].to(self.device))

    def _packed(self, name: str, squares: Sequence[Pixels]) -> list[Packed]:
        item, names = self._backbones[name], self._names[name]
        maker = digest_of([item.identity, names, str(item.dtype(self.device))])
        keys = [f"{name}-{maker}-{pixel_digest(square)}" for square in squares]
        machine, found = hardware(self.device), {}
        for key in keys:
            if stored := self._cache.get(key):
                found[key] = {feature: machine.upload(values) for feature, values in stored.items()}
        missing = {key: square for key, square in zip(keys, squares, strict=True) if key not in found}
        if missing:
            pixels = torch.from_numpy(np.stack(list(missing.values())))
            batch = encode(self._encoder(name), pixels, self.device, names)
            on_host = machine.download(batch)()
            for row, key in enumerate(missing):
                found[key] = {feature: values[row : row + 1].clone() for feature, values in batch.items()}
                self._cache.put(key, {feature: values[row : row + 1] for feature, values in on_host.items()})
        return [found[key] for key in keys]

    def _encoder(self, name: str) -> ImageEncoder:
        with self._loading:
            if name not in self._loaded:
                self._loaded[name] = self._backbones[name].image_encoder(self.device)
            return self._loaded[name]
