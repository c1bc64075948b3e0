"""Finding pretrained weights and building the frozen encoders from them. Only safetensors files are read."""

import json
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fsscli import __version__
from fsscli.config.settings import ClipSettings, DinoSettings, Recipe, ResNetSettings
from fsscli.devices import hardware
from fsscli.errors import FssError, listed, suggest
from fsscli.formats.files import file_digest
from fsscli.models.encoders import clip, dino, kernels
from fsscli.models.encoders.base import ImageEncoder, Weights
from fsscli.models.encoders.resnet import STAGES, ResNetEncoder
from fsscli.models.registry import architecture
from fsscli.progress import Reporter
from fsscli.store import hub
from fsscli.store.files import digest_of
from fsscli.store.recent import WEIGHTS, RecentFeatures

RANDOM = "random"  # seeded random weights, for tests and benchmarks
PREPARED_VERSION = 1  # of what the encoders' ``prepare`` functions give in 8 bits
# As open_clip lists it. Importing open_clip or timm takes seconds, and a prepared encoder needs neither.
CLIP_REPOSITORIES = {("ViT-B-16-quickgelu", "openai"): "timm/vit_base_patch16_clip_224.openai"}
# The networks that suit our own blocks, with their patch size and depth. The giant DINOv2 has a gated MLP.
OWN_BLOCKS = {"test_vit": (16, 6)} | {
    f"vit_{size}_patch14{registers}_dinov2": (14, depth)
    for size, depth in (("small", 12), ("base", 12), ("large", 24))
    for registers in ("", "_reg4")
}
ANY_SIZE = {"dynamic_img_size": True, "num_classes": 0}


@cache
def _digest_once(path: Path, key: str) -> str:
    return file_digest(path)


def _digest(path: Path, store: RecentFeatures) -> str:
    """``file_digest``, worked out anew only when the file has been written, replaced or moved."""
    status = path.stat()
    marks = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    key = f"digest-{digest_of(marks)}"
    stored = store.get(key)
    if stored is None:
        stored = {"digest": torch.tensor(list(_digest_once(path, key).encode()), dtype=torch.uint8)}
        store.put(key, stored)
    return bytes(stored["digest"].tolist()).decode()


@cache
def _tokenizer() -> Any:
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer()


class Backbone:
    """A pretrained network named by a recipe. Nothing is loaded until it is needed.

    ``store`` keeps its prepared weights and its file's digest. By default it is the user's cache.
    """

    name: str
    hub_file: str
    has_int8 = True

    def __init__(
        self,
        settings: ClipSettings | DinoSettings | ResNetSettings,
        store: RecentFeatures | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        self.settings, self._store, self._reporter = settings, store or RecentFeatures(), reporter or Reporter()
        self._check_settings()

    @property
    def features(self) -> tuple[str, ...]:
        """The names of those that its encoder gives."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        """Refuse what can be told to be wrong before any weights are loaded."""

    def hub_repository(self) -> str:
        """By the library's own list, which also explains a wrong name."""
        raise NotImplementedError

    def _usual_repository(self) -> str | None:
        """``hub_repository``, if it can be told without the library."""
        raise NotImplementedError

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        raise NotImplementedError

    @property
    def _is_file(self) -> bool:
        return Path(self.settings.weights).suffix == ".safetensors" or Path(self.settings.weights).is_file()

    @cached_property
    def origin(self) -> Path | str | None:
        """The file if it is at hand, or else the repository that has it. None for random weights. It asks no server."""
        weights = self.settings.weights
        if weights == RANDOM:
            return None
        if self._is_file:
            if not Path(weights).is_file():
                raise FssError(f"{self.name}.weights: there is no file {weights}.")
            return Path(weights)
        usual = self._usual_repository()
        if usual and (found := hub.downloaded(usual, self.hub_file)):
            return found
        repository = self.hub_repository()
        return hub.downloaded(repository, self.hub_file) or repository

    @cached_property
    def file(self) -> Path | None:
        if not isinstance(self.origin, str):
            return self.origin
        what, remedy = f"the weights of {self.settings.model}", f"add --set {self.name}.weights=FILE"
        return hub.download(self.origin, self.hub_file, what, remedy, self._reporter)

    @cached_property
    def network_id(self) -> dict[str, Any]:
        """The network by content, wherever its file lies."""
        if self.file is None:
            return {"model": self.settings.model, "weights": RANDOM}
        return {"model": self.settings.model, "weights": _digest(self.file, self._store)}

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that changes this encoder's features."""
        return self.settings.model_dump(mode="json") | self.network_id

    def dtype(self, device: torch.device) -> torch.dtype:
        chosen, precision = hardware(device), self.settings.precision
        if precision == "int8" and not self.has_int8:
            raise FssError(f"{self.settings.model} has no 8-bit form. Set {self.name}.precision to auto.")
        dtype = chosen.encoder_dtype(precision, self.has_int8)
        if dtype != torch.int8 or kernels.available():
            return dtype
        if precision == "int8":
            raise FssError(f"torch {torch.__version__} lacks the 8-bit operators. Set {self.name}.precision to auto.")
        return chosen.float_dtype(precision)

    def _prepared(self, prepare: Callable[[torch.dtype], Weights], device: torch.device) -> Weights:
        """8-bit weights are kept: they are a quarter of the file's size, and take seconds to work out."""
        dtype = self.dtype(device)
        if dtype != torch.int8 or self.file is None:
            return prepare(dtype)
        key = f"{WEIGHTS}{self.name}-v{PREPARED_VERSION}-{digest_of([self.network_id, __version__])}"
        weights = self._store.get(key)
        if weights is None:
            weights = {name: values.contiguous() for name, values in prepare(dtype).items()}
            self._store.put(key, weights)
        # Copies, because a product's last bits depend on how its matrix is aligned in memory.
        return {name: values.clone() if values.is_floating_point() else values for name, values in weights.items()}

    def _check_patches(self, patch: int) -> None:
        size = self.settings.size
        if size % patch:
            below = size // patch * patch
            raise FssError(
                f"{self.name}.size={size} does not fit {patch}-pixel patches. Use {below} or {below + patch}."
            )

    def _random(self, build: Callable[[], nn.Module]) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return build().eval().requires_grad_(False)

    def _filled(self, model: nn.Module, without: tuple[str, ...] = ()) -> Any:
        """With the file's weights, but for those whose names begin so."""
        assert self.file
        try:
            stored = {key: x for key, x in load_file(self.file).items() if not key.startswith(without)}
            model.load_state_dict(
                {key: x.float() if x.is_floating_point() else x for key, x in stored.items()}, assign=True
            )
        except (SafetensorError, RuntimeError) as error:
            raise FssError(f"{self.file} is not a safetensors file of {self.settings.model}'s weights.") from error
        return model.eval().requires_grad_(False)

    def _assemble(self, build: Callable[[], nn.Module]) -> Any:
        if self.file is None:
            return self._random(build)
        with torch.device("meta"):
            model = build()
        return self._filled(model)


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


class TimmBackbone(Backbone):
    hub_file = "model.safetensors"

    def hub_repository(self) -> str:
        import timm

        name, names = f"{self.settings.model}.{self.settings.weights}", timm.list_pretrained()
        if name not in names:
            keys = f"{self.name}.model and {self.name}.weights"
            own = [other for other in names if other.startswith(f"{self.settings.model}.")]
            raise FssError(f"{keys} give {name}, which timm lacks. {suggest(name, own or names)}")
        return self._usual_repository()

    def _usual_repository(self) -> str:
        return f"timm/{self.settings.model}.{self.settings.weights}"

    def _check_family(self, model: str, family: str, *modules: str) -> None:
        import timm

        names = timm.list_models(module=list(modules))
        if model not in names:
            raise FssError(f"{self.name}.model={model} is not one of timm's {family}. {suggest(model, names)}")

    def network(self, **options: Any) -> Any:
        import timm

        return self._assemble(lambda: timm.create_model(self.settings.model, **options))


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


class ResNet(TimmBackbone):
    name, has_int8 = "resnet", False
    settings: ResNetSettings

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(STAGES)

    def _check_settings(self) -> None:
        size, stride = self.settings.size, self.settings.stride
        if size % stride != 1:
            below = (size - 1) // stride * stride + 1
            raise FssError(
                f"resnet.size={size} must be one over a multiple of {stride}. Use {below} or {below + stride}."
            )
        self._check_family(self.settings.model, "ResNets", "resnet")

    def image_encoder(self, device: torch.device) -> ImageEncoder:
        network = self.network(output_stride=self.settings.stride, zero_init_last=False)
        return ResNetEncoder(network, self.settings, device, self.dtype(device))


BACKBONES: dict[str, type[Backbone]] = {"clip": Clip, "dino": Dino, "resnet": ResNet}


def backbones(
    recipe: Recipe, store: RecentFeatures | None = None, reporter: Reporter | None = None
) -> dict[str, Backbone]:
    """Those that the recipe's architecture reads. All are checked before any is downloaded."""
    needs, found = architecture(recipe.arch).features(recipe), {}
    if not needs or not needs.keys() <= BACKBONES.keys():
        raise FssError(f"{recipe.arch} asks for the encoders {list(needs)}. Choose from: {listed(BACKBONES)}.")
    for name, features in needs.items():
        own = found[name] = BACKBONES[name](getattr(recipe, name), store, reporter)
        if not features or not set(features) <= set(own.features):
            raise FssError(
                f"{recipe.arch} asks {name} for {features!r}. Give a tuple of these: {listed(own.features)}."
            )
        _ = own.origin
    return found
