"""Looking into a prompt bank."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from fsscli.data.prompts import Prompts
from fsscli.errors import FssError, suggest
from fsscli.formats.names import benchmark_key
from fsscli.store.bank import Bank
from fsscli.store.files import write_bytes


class Collision(NamedTuple):
    name: str
    description: str
    rival: str
    own_cosine: float  # in percent, with the mean of the class's other descriptions
    rival_cosine: float


def descriptions_of(prompts: Prompts, name: str | None) -> dict[str, list[str]]:
    chosen = {
        key: texts
        for key, texts in prompts.descriptions.items()
        if not name or benchmark_key(key) == benchmark_key(name)
    }
    if not chosen:
        raise FssError(f"The data set has no class {name}. {suggest(str(name), prompts.descriptions)}")
    return chosen


def collisions(bank: Bank) -> list[Collision]:
    """Descriptions that are nearer to another class's mean than to that of their own class's others, worst first."""
    names = list(bank.prompts.descriptions)
    centres = F.normalize(torch.stack([rows.sum(0) for rows in bank.embeddings]), dim=-1)
    found = []
    for owner, rows in enumerate(bank.embeddings):
        own = F.cosine_similarity(rows, rows.sum(0) - rows) if len(rows) > 1 else torch.ones(1)
        others, rivals = (rows @ centres.T).index_fill(1, torch.tensor(owner), -1).max(1)
        for text, near, nearer, rival in zip(bank.prompts.descriptions[names[owner]], own, others, rivals, strict=True):
            if nearer > near:
                found.append(Collision(names[owner], text, names[int(rival)], 100 * float(near), 100 * float(nearer)))
    return sorted(found, key=lambda collision: collision.own_cosine - collision.rival_cosine)


def write_plot(bank: Bank, path: Path, title: str) -> None:
    """The t-SNE of the MTGNet paper's Figure 4."""
    from sklearn.manifold import TSNE

    from fsscli.experiments.report import plots

    rows = torch.cat(bank.embeddings).numpy()
    if len(rows) < 3:
        raise FssError(f"{bank.prompts.source} gives {len(rows)} descriptions, and a plot needs three. Add some.")
    points = TSNE(perplexity=min(8, len(rows) - 1), metric="cosine", random_state=0).fit_transform(rows)
    owners = np.repeat(np.arange(len(bank.embeddings)), [len(part) for part in bank.embeddings])
    figure = plots.clusters(points, owners, list(bank.prompts.descriptions))
    write_bytes(path, plots.png(figure, f"t-SNE of the descriptions\n{title}"))
