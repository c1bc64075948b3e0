"""CLIP, from open_clip."""

import json
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fsscli.config.settings import ClipSettings
from fsscli.errors import FssError, suggest
from fsscli.models.encoders import clip
from fsscli.models.encoders.base import ImageEncoder
from fsscli.store.backbones.base import RANDOM, Backbone

# As open_clip lists it. Importing open_clip or timm takes seconds, and a prepared encoder needs neither.
CLIP_REPOSITORIES = {("ViT-B-16-quickgelu", "openai"): "timm/vit_base_patch16_clip_224.openai"}


@cache
def _tokenizer() -> Any:
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer()


def _listed_config(model: str) -> Path | None:
    """The model's file in open_clip's own folder."""
    package = find_spec("open_clip")
    folders = (package and package.submodule_search_locations) or []
    files = (file for folder in folders for file in Path(folder).glob("model_configs/*.json"))
    return next((file for file in files if file.stem == model), None)


class Clip(Backbone):
    name, hub_file = "clip", "open_clip_model.safetensors"
    settings: ClipSettings

    @property
    def features(self) -> tuple[str, ...]:
        return "dense", "mid", "attention"

    def _check_settings(self) -> None:
        settings, vision = self.settings, self.config["vision_cfg"]
        self._check_patches(vision["patch_size"])
        depth = vision["layers"]
        if settings.mid_block > depth or settings.attention_blocks > depth:
            raise FssError(
                f"{settings.model} has {depth} blocks. Keep clip.mid_block and clip.attention_blocks within that."
            )

    @cached_property
    def config(self) -> dict[str, Any]:
        model = self.settings.model
        file = Path(model) if model.endswith(".json") else _listed_config(model)
        if file:
            try:
                config = json.loads(file.read_bytes())
            except ValueError as error:
                raise FssError(f"{model} is not an open_clip model config ({error}).") from error
        else:
            import open_clip

            if model not in open_clip.list_models():
                raise FssError(f"open_clip has no model {model}. {suggest(model, open_clip.list_models())}")
            config = open_clip.get_model_config(model)
        plain = {"image_size", "layers", "width", "head_width", "patch_size", "mlp_ratio"}
        vision = config.get("vision_cfg", {})
        if not (isinstance(vision.get("layers"), int) and vision.get("patch_size") and set(vision) <= plain):
            raise FssError(f"clip.model={model} is not a plain vision transformer. Use one such as ViT-B-16-quickgelu.")
        return dict(config)

    @cached_property
    def network_id(self) -> dict[str, Any]:
        return super().network_id | {"model": self.config}

    def hub_repository(self) -> str:
        import open_clip

        model, tag = self.settings.model, self.settings.weights
        entry = open_clip.get_pretrained_cfg(model, tag)
        if not entry.get("hf_hub"):
            tags = [*open_clip.list_pretrained_tags_by_model(model), RANDOM]
            raise FssError(f"clip.weights={tag} is no file, and no tag of {model}. {suggest(tag, tags)}")
        if entry.get("quick_gelu", False) != self.config.get("quick_gelu", False):
            raise FssError(f"The {tag} weights were trained with another activation. Use clip.model={model}-quickgelu.")
        return str(entry["hf_hub"]).rstrip("/")

    def _usual_repository(self) -> str | None:
        return CLIP_REPOSITORIES.get((self.settings.model, self.settings.weights))

    def network(self) -> Any:
        import open_clip

        return self._assemble(lambda: open_clip.CLIP(**self.config))

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        weights = self._prepared(lambda dtype: clip.prepare(self.network(), device, dtype), device)
        return clip.ClipImageEncoder(weights, self.settings)

    def text_network(self, device: torch.device) -> Any:
        return self._text_network.to(device)

    @cached_property
    def _text_network(self) -> Any:
        network = self.network()
        del network.visual, network.attn_mask  # no file holds the mask, and ``encode_text`` makes its own
        return network

    def tokenise(self, texts: list[str]) -> list[Tensor]:
        """Token ids with their start and end marks, never cut short."""
        tokenizer = _tokenizer()
        return [
            torch.tensor([tokenizer.sot_token_id, *tokenizer.encode(text), tokenizer.eot_token_id]) for text in texts
        ]
