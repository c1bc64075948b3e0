"""Features as 8-bit codes: what the cache stores and what travels to the device."""

from functools import lru_cache
from math import isqrt

import torch
from torch import Tensor

from fsscli.devices import hardware
from fsscli.models.encoders.base import Features

# For each feature NAME, its codes under NAME and their step under NAME.scale.
Packed = dict[str, Tensor]


@lru_cache(maxsize=4)
def _triangle(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Flat positions of the upper triangle, and for every cell its place in that triangle."""
    rows, columns = torch.triu_indices(size, size, device=device)
    places = torch.empty(size, size, dtype=torch.int32, device=device)
    places[rows, columns] = places[columns, rows] = torch.arange(len(rows), dtype=torch.int32, device=device)
    return (rows * size + columns).int(), places.flatten()


def _gather(rows: Tensor, index: Tensor) -> Tensor:
    if hardware(rows.device).prefers_loops:  # the one-dimensional kernel is several times faster
        return torch.stack([row.index_select(0, index) for row in rows])
    return rows.index_select(1, index)


def pack(features: Features) -> Packed:
    """Tokens become int8 with a step a token; attention, the uint8 square roots of one triangle."""
    packed = {}
    for name, values in features.items():
        if name == "attention":
            values = _gather(values.flatten(1), _triangle(values.shape[-1], values.device)[0]).sqrt_()
        levels, dtype = (255, torch.uint8) if name == "attention" else (127, torch.int8)
        scale = values.abs().amax(-1, keepdim=True).clamp_min(1e-12) / levels
        packed[name] = (values / scale).round_().to(dtype).contiguous()
        packed[f"{name}.scale"] = scale
    return packed


def unpack(packed: Packed) -> Features:
    """The inverse of ``pack``, within rounding. Names may have a prefix."""
    features = {}
    for name, codes in packed.items():
        if name.endswith("attention"):
            size = isqrt(2 * codes.shape[-1])
            roots = _gather(codes, _triangle(size, codes.device)[1]).float().mul_(packed[f"{name}.scale"])
            features[name] = roots.mul_(roots).unflatten(-1, (size, size))
        elif not name.endswith(".scale"):
            features[name] = codes.float().mul_(packed[f"{name}.scale"])
    return features
