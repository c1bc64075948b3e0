"""The first step of inference: the work on an image that no example affects."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fsscli.devices import hardware, within_memory
from fsscli.models.base import Architecture
from fsscli.models.encoders.base import Features, ImageEncoder
from fsscli.store.codec import Packed, pack, unpack


def encode(encoder: ImageEncoder, pixels: Tensor, device: torch.device, names: Sequence[str] | None = None) -> Packed:
    """The codes of the named features, or of all."""
    machine = hardware(device)

    def encoded(batch: Tensor) -> Packed:
        features = encoder(machine.upload(batch))
        return pack({name: features[name] for name in names or features})

    parts = within_memory(lambda size: list(map(encoded, pixels.split(size))), min(len(pixels), machine.encode_batch))
    return parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def entries(codes: Mapping[str, Packed], model: Architecture | None) -> list[Features]:
    """What is kept of each image: the model's analysis if it makes one, or else the codes of each encoder."""
    named = {f"{encoder}.{name}": values for encoder, packed in codes.items() for name, values in packed.items()}
    first = next(iter(named.values()))
    step = hardware(first.device).images_at_once(len(first))
    analyse = None if model is None else model.analyser()
    found = []
    for start in range(0, len(first), step):
        part = {name: values[start : start + step] for name, values in named.items()}
        if analyse:
            with torch.no_grad():
                part = analyse(unpack(part))
        found += [{name: values[row] for name, values in part.items()} for row in range(step)]
    return found
