"""A frozen, dilated ResNet."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fsscli.config.settings import ResNetSettings
from fsscli.models.encoders.base import IMAGENET, Features, normalise

STAGES = {"low": "layer2", "mid": "layer3", "high": "layer4"}


def fold_batch_norms(model: nn.Module) -> None:
    """Merge each BatchNorm into the convolution registered just before it, as timm's ResNets order them."""
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


class ResNetEncoder:
    """Gives the ``low``, ``mid`` and ``high`` stages of a dilated timm ResNet, all on the grid of the last."""

    def __init__(self, model: Any, settings: ResNetSettings, device: torch.device, dtype: torch.dtype) -> None:
        if settings.high_block == "first":
            model.layer4 = model.layer4[:1]
        fold_batch_norms(model.eval())
        self.dtype, self.cells = dtype, settings.size // settings.stride + 1
        self.model = model.to(device, dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        model = self.model
        x = normalise(images, *IMAGENET).to(self.dtype)
        x = model.layer1(model.maxpool(model.act1(model.bn1(model.conv1(x)))))
        features = {}
        for name, stage in STAGES.items():
            x = getattr(model, stage)(x)
            on_grid = x if x.shape[-1] == self.cells else F.avg_pool2d(x.float(), 3, 2, 1, count_include_pad=False)
            features[name] = on_grid.permute(0, 2, 3, 1).float()
        return features
