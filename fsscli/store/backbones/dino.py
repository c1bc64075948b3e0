"""DINOv2, and the other vision transformers that can take its place."""

from functools import cache
from typing import Any

import torch

from fsscli.config.settings import DinoSettings
from fsscli.errors import FssError, listed
from fsscli.models.encoders import dino
from fsscli.models.encoders.base import ImageEncoder
from fsscli.store.backbones.timm_backbone import TimmBackbone

# The networks that suit our own blocks, with their patch size and depth. The giant DINOv2 has a gated MLP.
OWN_BLOCKS = {"test_vit": (16, 6)} | {
    f"vit_{size}_patch14{registers}_dinov2": (14, depth)
    for size, depth in (("small", 12), ("base", 12), ("large", 24))
    for registers in ("", "_reg4")
}
ANY_SIZE = {"dynamic_img_size": True, "num_classes": 0}


@cache
def _patch_and_depth(model: str) -> tuple[int, int]:
    """Of a timm transformer, if it gives a grid of tokens at any size."""
    import timm

    try:
        with torch.device("meta"):
            network = timm.create_model(model, **ANY_SIZE)
        if type(network.patch_embed) is not timm.layers.PatchEmbed or not network.dynamic_img_size:
            raise TypeError("it has no plain patch embedding")
        return network.patch_embed.patch_size[0], len(network.blocks)
    except (TypeError, AttributeError, AssertionError, ValueError, RuntimeError) as error:
        raise FssError(f"dino.model={model} is not a plain vision transformer ({error}). Choose another.") from error


class Dino(TimmBackbone):
    """DINOv2 runs on our own blocks, and any other plain vision transformer on timm's."""

    name = "dino"
    settings: DinoSettings

    @property
    def features(self) -> tuple[str, ...]:
        return *dino.block_names(self.settings).values(), "colour"

    def _check_settings(self) -> None:
        model = self.settings.model
        self.has_int8 = model in OWN_BLOCKS
        if not self.has_int8:
            self._check_family(model.partition(".")[0], "vision transformers", "vision_transformer", "eva", "deit")
        patch, depth = OWN_BLOCKS.get(model) or _patch_and_depth(model)
        self._check_patches(patch)
        if max(self.settings.blocks) > depth:
            raise FssError(f"{model} has {depth} blocks. Keep dino.blocks within that.")
        if not self.has_int8 and self._is_file and "." not in model:
            self._check_one_normalisation()

    def _check_one_normalisation(self) -> None:
        """A file does not say how its pixels were normalised, and a network's published weights may differ in that."""
        import timm

        tagged = timm.list_pretrained(f"{self.settings.model}.*")
        configs = [timm.get_pretrained_cfg(name) for name in tagged]
        if len({(*config.mean, *config.std, *config.input_size) for config in configs}) > 1:
            raise FssError(
                f"timm's weights of {self.settings.model} expect different inputs. "
                f"Say which the file is like, with dino.model set to one of: {listed(tagged)}."
            )

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        if self.has_int8:
            weights = self._prepared(lambda dtype: dino.prepare(self.transformer(), device, dtype), device)
            return dino.DinoEncoder(weights, self.settings)
        return dino.TimmEncoder(self.transformer(), self.settings, device, self.dtype(device))

    def transformer(self) -> Any:
        import timm

        if self.has_int8:
            return self.network()
        name = self.settings.model
        name += "" if self.file is None or self._is_file else f".{self.settings.weights}"
        model = self._random(lambda: timm.create_model(name, **ANY_SIZE))  # no file holds its rotary tables
        return self._filled(model, without=("head.", "head_dist.")) if self.file else model
