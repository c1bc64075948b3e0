"""Prompt banks: the text embedding of every description, named by its encoder and its texts."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.data.prompts import Prompts
from fsscli.errors import FssError
from fsscli.models.encoders.clip import encode_text
from fsscli.progress import Reporter
from fsscli.store.backbones.clip import Clip
from fsscli.store.files import Damaged, digest_of, load_arrays, save_arrays

BATCH = 64
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Bank:
    path: Path
    prompts: Prompts
    embeddings: list[Tensor]  # for each class, unit vectors [descriptions, d]
    built: bool  # False if it was found on disk


def open_bank(prompts: Prompts, clip: Clip, workdir: Path, reporter: Reporter, device: torch.device = CPU) -> Bank:
    header = {"encoder": clip.network_id, "templates": prompts.templates, "classes": list(prompts.descriptions.items())}
    path = workdir / "banks" / f"{digest_of(header)}.safetensors"
    rows, built = None, False
    with contextlib.suppress(FileNotFoundError, Damaged):
        rows = torch.from_numpy(load_arrays(path, "bank")[0]["embeddings"])
    if rows is None:
        rows, built = embed(prompts, clip, reporter, device), True
        save_arrays(path, "bank", {"embeddings": rows.numpy()}, header)
    return Bank(path, prompts, by_class(prompts, rows), built)


def by_class(prompts: Prompts, rows: Tensor) -> list[Tensor]:
    return list(rows.split([len(texts) for texts in prompts.descriptions.values()]))


def embed(prompts: Prompts, clip: Clip, reporter: Reporter, device: torch.device = CPU) -> Tensor:
    """One row a description: the mean of its embeddings under all templates. The rows come back to the CPU."""
    described = [(name, text) for name, texts in prompts.descriptions.items() for text in texts]
    tokens = clip.tokenise([template.replace("{}", text) for _, text in described for template in prompts.templates])
    limit, count = clip.config["text_cfg"].get("context_length", 77), len(prompts.templates)
    longest = [max(map(len, tokens[start : start + count])) for start in range(0, len(tokens), count)]
    too_long = [
        f'{name}: "{text[:60]}..." takes {length} tokens'
        for (name, text), length in zip(described, longest, strict=True)
        if length > limit
    ]
    if too_long:
        raise FssError(
            f"{prompts.source}: {'; '.join(too_long)}. With its template, CLIP reads {limit}. Shorten or split it."
        )

    network = clip.text_network(device)
    order = torch.tensor([len(text) for text in tokens]).argsort(stable=True)  # like lengths need little padding
    parts = []
    with reporter.track("Embedding prompts", len(tokens)) as advance:
        for batch in order.split(BATCH):
            parts.append(encode_text(network, [tokens[index] for index in batch.tolist()]).cpu())
            advance(len(batch))
    return F.normalize(torch.cat(parts)[order.argsort()].unflatten(0, (-1, count)).mean(1), dim=-1)
