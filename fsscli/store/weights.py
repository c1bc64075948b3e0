"""Finding pretrained weights and building the frozen encoders from them. Only safetensors files are read."""

import json
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fsscli.config.settings import ClipSettings, DinoSettings, Recipe, ResNetSettings
from fsscli.devices import hardware
from fsscli.errors import FssError, suggest
from fsscli.formats.files import file_digest
from fsscli.models.encoders.base import ImageEncoder

RANDOM = "random"  # seeded random weights, for tests and benchmarks


@cache
def _digest(path: Path, size: int, modified: int) -> str:
    return file_digest(path)


class Backbone:
    """A pretrained network named by a recipe. Nothing is loaded until it is needed."""

    name: str
    hub_file: str
    has_int8 = True

    def __init__(self, settings: ClipSettings | DinoSettings | ResNetSettings) -> None:
        self.settings = settings

    def hub_repository(self) -> str:
        raise NotImplementedError

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        raise NotImplementedError

    @cached_property
    def file(self) -> Path | None:
        weights = self.settings.weights
        if weights == RANDOM:
            return None
        if Path(weights).suffix == ".safetensors" or Path(weights).is_file():
            if not Path(weights).is_file():
                raise FssError(f"{self.name}.weights: there is no file {weights}.")
            return Path(weights)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        repository = self.hub_repository()
        found = try_to_load_from_cache(repository, self.hub_file)
        try:
            return Path(found if isinstance(found, str) else hf_hub_download(repository, self.hub_file))
        except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
            raise FssError(
                f"The weights of {self.settings.model} could not be downloaded ({type(error).__name__}). Fetch "
                f"{self.hub_file} from huggingface.co/{repository} and add --set {self.name}.weights=FILE."
            ) from error

    @cached_property
    def network_id(self) -> dict[str, Any]:
        """The network by content, wherever its file lies."""
        if self.file is None:
            return {"model": self.settings.model, "weights": RANDOM}
        status = self.file.stat()
        return {"model": self.settings.model, "weights": _digest(self.file, status.st_size, status.st_mtime_ns)}

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that changes this encoder's features."""
        return self.settings.model_dump(mode="json") | self.network_id

    def dtype(self, device: torch.device) -> torch.dtype:
        return hardware(device).encoder_dtype(self.settings.precision, self.has_int8)

    def _check_patches(self, patch: int) -> None:
        size = self.settings.size
        if size % patch:
            below = size // patch * patch
            raise FssError(
                f"{self.name}.size={size} does not fit {patch}-pixel patches. Use {below} or {below + patch}."
            )

    def _assemble(self, build: Callable[[], nn.Module]) -> Any:
        if self.file is None:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                return build().eval().requires_grad_(False)
        with torch.device("meta"):
            model = build()
        try:
            state = {key: x.float() if x.is_floating_point() else x for key, x in load_file(self.file).items()}
            model.load_state_dict(state, assign=True)
        except (SafetensorError, RuntimeError) as error:
            raise FssError(f"{self.file} is not a safetensors file of {self.settings.model}'s weights.") from error
        return model.eval().requires_grad_(False)


class Clip(Backbone):
    name, hub_file = "clip", "open_clip_model.safetensors"
    settings: ClipSettings

    def __init__(self, settings: ClipSettings) -> None:
        super().__init__(settings)
        vision = self.config["vision_cfg"]
        self._check_patches(vision["patch_size"])
        depth = vision["layers"]
        if settings.mid_block > depth or settings.attention_blocks > depth:
            raise FssError(
                f"{settings.model} has {depth} blocks. Keep clip.mid_block and clip.attention_blocks within that."
            )

    @cached_property
    def config(self) -> dict[str, Any]:
        model = self.settings.model
        if model.endswith(".json"):
            try:
                config = json.loads(Path(model).read_bytes())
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

    def network(self) -> Any:
        import open_clip

        return self._assemble(lambda: open_clip.CLIP(**self.config))

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        from fsscli.models.encoders.clip import ClipImageEncoder

        return ClipImageEncoder(self.network(), self.settings, device, self.dtype(device))

    def text_network(self, device: torch.device) -> Any:
        network = self.network()
        del network.visual, network.attn_mask  # no file holds the mask, and ``encode_text`` makes its own
        return network.to(device)

    def tokenise(self, texts: list[str]) -> list[Tensor]:
        """Token ids with their start and end marks, never cut short."""
        from open_clip.tokenizer import SimpleTokenizer

        tokenizer = SimpleTokenizer()
        return [
            torch.tensor([tokenizer.sot_token_id, *tokenizer.encode(text), tokenizer.eot_token_id]) for text in texts
        ]


class TimmBackbone(Backbone):
    hub_file = "model.safetensors"

    def hub_repository(self) -> str:
        import timm

        name, names = f"{self.settings.model}.{self.settings.weights}", timm.list_pretrained()
        if name not in names:
            keys = f"{self.name}.model and {self.name}.weights"
            raise FssError(f"{keys} give {name}, which timm lacks. {suggest(name, names)}")
        return f"timm/{name}"

    def network(self, names: list[str], family: str, **options: Any) -> Any:
        import timm

        model = self.settings.model
        if model not in names:
            raise FssError(f"{self.name}.model={model} is not one of timm's {family}. {suggest(model, names)}")
        return self._assemble(lambda: timm.create_model(model, **options))


class Dino(TimmBackbone):
    name = "dino"
    settings: DinoSettings

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        import timm

        from fsscli.models.encoders.dino import DinoEncoder

        names = timm.list_models(["*_dinov2", "test_vit"], exclude_filters="*giant*")  # the giant has a gated MLP
        network = self.network(names, "small, base or large DINOv2 models")
        self._check_patches(network.patch_embed.patch_size[0])
        if max(self.settings.blocks) > len(network.blocks):
            raise FssError(f"{self.settings.model} has {len(network.blocks)} blocks. Keep dino.blocks within that.")
        return DinoEncoder(network, self.settings, device, self.dtype(device))


class ResNet(TimmBackbone):
    name, has_int8 = "resnet", False
    settings: ResNetSettings

    def __init__(self, settings: ResNetSettings) -> None:
        super().__init__(settings)
        size, stride = settings.size, settings.stride
        if size % stride != 1:
            below = (size - 1) // stride * stride + 1
            raise FssError(
                f"resnet.size={size} must be one over a multiple of {stride}. Use {below} or {below + stride}."
            )

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        import timm

        from fsscli.models.encoders.resnet import ResNetEncoder

        names = timm.list_models(module="resnet")
        network = self.network(names, "ResNets", output_stride=self.settings.stride, zero_init_last=False)
        return ResNetEncoder(network, self.settings, device, self.dtype(device))


BACKBONES: dict[str, Callable[[Any], Backbone]] = {"clip": Clip, "dino": Dino, "resnet": ResNet}


def backbone(name: str, recipe: Recipe) -> Backbone:
    return BACKBONES[name](getattr(recipe, name))
