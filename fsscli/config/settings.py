"""Every setting of a recipe, with its default and its limits. docs/recipes.md describes them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

IGNORE = 255  # the label that counts in no loss and no score
MOST_FOLDS = 100
ALL_FOLDS = list(range(MOST_FOLDS))  # stands for as many as the data set has

Count = Annotated[int, Field(ge=1)]
Shots = Annotated[int, Field(ge=1, le=100)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=16, le=1024)]
Cue = Literal["text", "words", "prototype", "matches"]
Level = Literal["low", "mid", "high"]
# A run's name is a digest of its settings. These count only when changed, so that runs stored without them keep theirs.
NAMED_IF_CHANGED = ("fusion.encoders", "fusion.whitening", "mtgnet.anchors", "data.folds", "train.weights")


class Section(BaseModel):
    """A group of settings. Each field is one, with its type and its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


class ClipSettings(Section):
    model: str = "ViT-B-16-quickgelu"
    weights: str = "openai"
    size: Side = 480
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    readout: Literal["query-query", "values", "tokens"] = "query-query"
    attention_blocks: Count = 8
    sinkhorn_rounds: Annotated[int, Field(ge=1, le=100)] = 3
    mid_block: Count = 6


class DinoSettings(Section):
    model: str = "vit_base_patch14_reg4_dinov2"
    weights: str = "lvd142m"
    size: Side = 420
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    blocks: Annotated[tuple[Count, ...], Field(min_length=1)] = (7, 12)


class ResNetSettings(Section):
    model: str = "resnet50"
    weights: str = "tv_in1k"
    size: Side = 473
    stride: Annotated[Literal[8, 16], BeforeValidator(lambda value: int(str(value)))] = 8
    high_block: Literal["first", "last"] = "last"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class DataSettings(Section):
    novel_images: Literal["drop", "keep"] = "drop"
    min_pixels: Count | None = None
    folds: str | None = None
    coco_folds: Literal["interleaved", "contiguous"] = "interleaved"
    hold_out: bool = True
    extra: str | None = None
    extra_share: Share = 0.25


class AugmentSettings(Section):
    scale: tuple[Positive, Positive] = (0.9, 1.1)
    rotate: Annotated[float, Field(ge=0, le=180)] = 10
    blur: Share = 0.5


class MtgnetSettings(Section):
    text: Literal["none", "single", "multi"] = "multi"
    mtpr: bool = True
    taff: bool = True
    anchors: Literal["sum", "mean"] = "sum"
    fcwa: bool = True
    tau: Share = 0.73
    decoder_features: Literal["clip", "resnet", "dino"] = "clip"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    feature_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    distillation: Annotated[float, Field(ge=0)] = 1.0


class MfgnetSettings(Section):
    width: Annotated[int, Field(ge=4, le=2048)] = 256
    standardise: bool = False
    prior_maps: bool = False
    srm: Literal["spatial", "channel"] = "spatial"
    srm_levels: tuple[Level, ...] = ("low", "mid", "high")
    guide_levels: tuple[Level, ...] = ("low", "mid", "high")
    guide: Literal["limited", "concat", "product", "matmul"] = "limited"
    feature_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    auxiliary: Annotated[float, Field(ge=0)] = 1.0


class FusionSettings(Section):
    encoders: tuple[Literal["clip", "dino"], ...] = ("clip", "dino")
    cues: tuple[Cue, ...] = ("text", "words", "prototype", "matches")
    components: Annotated[int, Field(ge=4, le=2048)] = 256
    whitening: Literal["overall", "within-objects"] = "overall"
    width: Annotated[int, Field(ge=4, le=1024)] = 48
    rounds: Annotated[int, Field(ge=0, le=16)] = 2
    shapes: Annotated[int, Field(ge=0, le=256)] = 20
    upsample: bool = True
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.15
    text_dropout: Share = 0.25
    wrong_text: Share = 0.05

    @model_validator(mode="after")
    def _reads_the_supports(self) -> "FusionSettings":
        if not set(self.cues) - {"text"}:
            raise ValueError("fusion.cues needs words, prototype or matches")
        if "dino" not in self.encoders:
            raise ValueError("fusion.encoders needs dino")
        if "clip" not in self.encoders and {"text", "words"} & set(self.cues):
            raise ValueError("the cues text and words need clip among fusion.encoders")
        return self


class TrainSettings(Section):
    weights: str | None = None
    shots: Shots = 1
    max_shots: Shots = 1
    absent: Annotated[float, Field(ge=0, lt=1)] = 0.0
    epochs: Count = 150
    max_episodes: Count | None = None
    batch_size: Count = 8
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: Positive = 1e-4
    input_lr: Positive | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    poly_power: Annotated[float, Field(ge=0)] = 0.9
    warmup: Share = 0.0
    dice: Annotated[float, Field(ge=0)] = 0.0
    balance: bool = False
    clip_norm: Positive | None = None
    views: Annotated[int, Field(ge=1, le=64)] = 2
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Seed = 321


class EvalSettings(Section):
    shots: Shots | None = None
    seeds: Annotated[int, Field(ge=1, le=100)] = 10
    episodes: Annotated[int, Field(ge=1, le=100_000)] = 1000
    episode_list: str | None = None
    batch_size: Count | None = None
    text: bool = True
    presence: Annotated[float, Field(ge=0, lt=1)] = 0.5
    text_weighting: Annotated[float, Field(ge=0)] = 0.0
    descriptions: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = {}


class RuntimeSettings(Section):
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    memory_gb: Positive | None = None
    micro_batch: Count | None = None
    graphs: bool = False
    compile: bool = False
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 30


class Recipe(Section):
    arch: str = "mtgnet"
    prompts: str | None = None
    features: Literal["cache", "live"] = "cache"
    clip: ClipSettings = ClipSettings()
    dino: DinoSettings = DinoSettings()
    resnet: ResNetSettings = ResNetSettings()
    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    mtgnet: MtgnetSettings = MtgnetSettings()
    mfgnet: MfgnetSettings = MfgnetSettings()
    fusion: FusionSettings = FusionSettings()
    model: dict[str, Any] = {}  # the settings of a user's own architecture, which checks them
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @model_validator(mode="after")
    def _scale_is_a_range(self) -> "Recipe":
        if self.augment.scale[0] > self.augment.scale[1]:
            raise ValueError("augment.scale must be [smallest, largest]")
        return self

    def flat(self) -> dict[str, Any]:
        """All settings as JSON values under dotted keys, such as ``train.lr``."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            flat |= (
                {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
            )
        return flat
