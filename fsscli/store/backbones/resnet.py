"""timm's ResNets."""

import torch

from fsscli.config.settings import ResNetSettings
from fsscli.errors import FssError
from fsscli.models.encoders.base import ImageEncoder
from fsscli.models.encoders.resnet import STAGES, ResNetEncoder
from fsscli.store.backbones.timm_backbone import TimmBackbone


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
