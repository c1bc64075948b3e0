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
from torch import Tensor

from fsscli.errors import FssError
from fsscli.store.weights import RANDOM

REPOSITORY, FILE = "facebook/sam2.1-hiera-tiny", "model.safetensors"
VARIABLE = "FSS_CLICK_WEIGHTS"  # names a copy of that file, or is "random" for a tiny stand-in
SIDE, RANDOM_SIDE = 768, 64
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
OFF, ON, FIRST_CORNER, LAST_CORNER, NO_POINT = 0, 1, 2, 3, -1  # the kinds of a prompt's points

Point = tuple[float, float, int]  # x and y in 0..1, and the kind


@dataclass(frozen=True)
class Embedding:
    coarse: Tensor  # [1, C, side / 16, side / 16]
    fine: list[Tensor]  # at side / 4 and side / 8


def weights_file() -> Path | None:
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
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    found = try_to_load_from_cache(REPOSITORY, FILE)
    try:
        return Path(found if isinstance(found, str) else hf_hub_download(REPOSITORY, FILE))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise FssError(
            f"The click model could not be downloaded ({type(error).__name__}). Fetch {FILE} from "
            f"huggingface.co/{REPOSITORY} and name it in the environment variable {VARIABLE}."
        ) from error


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


class ClickModel:
    """Holds no state between calls, so threads may share it."""

    def __init__(self, device: torch.device, side: int = SIDE) -> None:
        file = weights_file()
        self.device, self.side = device, side if file else RANDOM_SIDE
        self.network = _network(file, self.side).eval().requires_grad_(False).to(device)
        # The decoder always computes four masks, and would return three of them or one.
        self.network.mask_decoder._dynamic_multimask_via_stability = lambda masks, scores: (masks, scores)
        self._places = self.network.get_image_wide_positional_embeddings()

    @torch.inference_mode()
    def encode(self, image: Image.Image) -> Embedding:
        stretched = np.asarray(image.resize((self.side, self.side), Image.Resampling.BILINEAR), np.float32) / 255
        pixels = torch.from_numpy((stretched - MEAN) / DEVIATION).float().permute(2, 0, 1)[None].to(self.device)
        network = self.network
        finest, finer, coarse = network.vision_encoder(pixels).fpn_hidden_states
        fine = [network.mask_decoder.conv_s0(finest), network.mask_decoder.conv_s1(finer)]
        return Embedding(coarse + network.no_memory_embedding.view(1, -1, 1, 1), fine)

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
        logits, scores, *_ = self.network.mask_decoder(
            image_embeddings=embedding.coarse,
            image_positional_embeddings=self._places,
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=False,
            high_resolution_features=embedding.fine,
        )
        return F.interpolate(logits[0], grid, mode="bilinear")[0].cpu().numpy(), scores[0, 0].cpu().numpy()
