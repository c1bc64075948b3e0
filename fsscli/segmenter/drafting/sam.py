"""The click model: SAM 2.1 hiera-tiny (Ravi et al., 2024; Apache 2.0), as transformers builds it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fsscli.devices import hardware
from fsscli.errors import FssError
from fsscli.models.encoders import kernels, linear
from fsscli.models.encoders.base import IMAGENET, normalise
from fsscli.progress import Reporter
from fsscli.segmenter.drafting.decoder import decode
from fsscli.store import hub
from fsscli.store.backbones.base import RANDOM

REPOSITORY, FILE = "facebook/sam2.1-hiera-tiny", "model.safetensors"
VARIABLE = "FSS_CLICK_WEIGHTS"  # names a copy of that file, or is "random" for a tiny stand-in
SIDE, RANDOM_SIDE = 768, 64
INT8_WIDTH = 384  # narrower layers gain less from 8-bit products than it costs to round their inputs
OFF, ON, FIRST_CORNER, LAST_CORNER, NO_POINT = 0, 1, 2, 3, -1  # the kinds of a prompt's points

Point = tuple[float, float, int]  # x and y in 0..1, and the kind


@dataclass(frozen=True)
class Embedding:
    coarse: Tensor  # [side / 16, side / 16, C]
    fine: list[Tensor]  # at side / 4 and side / 8


def weights_file(reporter: Reporter) -> Path | None:
    """None for the stand-in."""
    named = os.environ.get(VARIABLE)
    if named == RANDOM:
        return None
    if named:
        path = Path(named).expanduser()
        path = path / FILE if path.is_dir() else path
        if not path.is_file():
            raise FssError(f"{VARIABLE}: there is no file {path}. Name {FILE} of huggingface.co/{REPOSITORY}.")
        return path
    remedy = f"name it in the environment variable {VARIABLE}"
    return hub.downloaded(REPOSITORY, FILE) or hub.download(REPOSITORY, FILE, "the click model", remedy, reporter)


def _network(file: Path | None, side: int) -> Any:
    from transformers import Sam2Config, Sam2HieraDetConfig, Sam2Model

    if file is None:
        widths = [8, 16, 32, 64]
        backbone = Sam2HieraDetConfig(hidden_size=8, embed_dim_per_stage=widths, blocks_per_stage=[1, 1, 1, 1])
        config = Sam2Config(
            vision_config={"backbone_config": backbone, "backbone_channel_list": widths[::-1], "fpn_hidden_size": 32},
            prompt_encoder_config={"image_size": side, "hidden_size": 32},
            mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "iou_head_hidden_dim": 32},
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return Sam2Model(config)
    with torch.device("meta"):
        network = Sam2Model(Sam2Config(prompt_encoder_config={"image_size": side}))  # the defaults are hiera-tiny's
    try:
        stored = load_file(file)  # it also holds the parts that track objects in videos
        network.load_state_dict({key: stored[key].float() for key in network.state_dict()}, assign=True)
    except (SafetensorError, RuntimeError, KeyError, OSError) as error:
        raise FssError(f"{file} is not {FILE} of huggingface.co/{REPOSITORY}. Fetch that file again.") from error
    return network


class _Int8(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.forward = linear.layer(linear.prepare(layer.weight, layer.bias, torch.int8, spread=True))


def _to_int8(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and min(child.weight.shape) >= INT8_WIDTH:
            setattr(module, name, _Int8(child))
        else:
            _to_int8(child)


def _pointwise(grid: Tensor, *convolutions: Any) -> Tensor:
    """1 x 1 convolutions in a row, as one product on [h, w, C]."""
    first, *later = convolutions
    weight, bias = first.weight.flatten(1), first.bias
    for convolution in later:
        weight, bias = convolution.weight.flatten(1) @ weight, convolution.weight.flatten(1) @ bias + convolution.bias
    return F.linear(grid, weight, bias)


class ClickModel:
    """Holds no state between calls, so threads may share it."""

    def __init__(self, device: torch.device, side: int = SIDE, reporter: Reporter | None = None) -> None:
        file = weights_file(reporter or Reporter())
        self.device, self.side = device, side if file else RANDOM_SIDE
        self.network = _network(file, self.side).eval().requires_grad_(False).to(device)
        self._places = self.network.get_image_wide_positional_embeddings()[0].permute(1, 2, 0).contiguous()
        if hardware(device).has_int8 and kernels.available():
            _to_int8(self.network.vision_encoder.backbone)

    @torch.inference_mode()
    def encode(self, image: Image.Image) -> Embedding:
        stretched = np.array(image.resize((self.side, self.side), Image.Resampling.BILINEAR))
        pixels = normalise(torch.from_numpy(stretched)[None].to(self.device), *IMAGENET)
        encoder, decoder = self.network.vision_encoder, self.network.mask_decoder
        stages = [stage[0] for stage in encoder.backbone(pixels).intermediate_hidden_states]
        # The library's neck would widen the two fine stages to 256 channels, only for the decoder to narrow them.
        laterals = encoder.neck.convs[::-1]
        fine = [
            _pointwise(stages[0], laterals[0], decoder.conv_s0),
            _pointwise(stages[1], laterals[1], decoder.conv_s1),
        ]
        top = _pointwise(stages[3], laterals[3]).repeat_interleave(2, 0).repeat_interleave(2, 1)
        return Embedding(_pointwise(stages[2], laterals[2]) + top + self.network.no_memory_embedding.flatten(), fine)

    @torch.inference_mode()
    def masks(
        self, embedding: Embedding, points: list[Point], before: NDArray[np.float32] | None, grid: tuple[int, ...]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Four masks' logits on ``grid``, and the IoU that the model expects of each. ``before`` holds logits."""
        prompt = torch.tensor(points or [(0, 0, NO_POINT)], dtype=torch.float32, device=self.device)[None, None]
        earlier = None
        if before is not None:
            earlier = torch.from_numpy(before)[None, None].to(self.device)
            earlier = F.interpolate(earlier, (self.side // 4,) * 2, mode="bilinear", antialias=True)
        places, kinds = prompt[..., :2] * self.side - 0.5, prompt[..., 2].long()
        sparse, dense = self.network.prompt_encoder(places, kinds, None, earlier)
        coarse = embedding.coarse + dense[0].permute(1, 2, 0)
        logits, scores = decode(self.network.mask_decoder, sparse[0, 0], coarse, self._places, embedding.fine)
        return F.interpolate(logits[None].contiguous(), grid, mode="bilinear")[0].cpu().numpy(), scores.cpu().numpy()
