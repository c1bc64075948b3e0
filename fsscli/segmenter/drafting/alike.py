"""Finding the other things in an image that look like the marked ones."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage, sparse
from torch import Tensor

from fsscli.segmenter.drafting.fields import SURE, Field, Mask, pieces, resized, signed_distance, touching
from fsscli.segmenter.drafting.sam import Embedding

SIDE = 96  # of the grid of looks
RIDGE = 2.0
NEAR = 4  # cells around a marked piece that are taken to be something else
CROWD = 8
AS_GOOD = 0.8  # a piece is alike if it reaches this share of the marked pieces' usual score


def _summary(features: Tensor, count: int) -> Tensor:
    """[h, w, C] as its strongest principal components, [count, SIDE, SIDE], with a mean square of 1."""
    rows = features.float().cpu().flatten(0, 1).T
    rows = rows - rows.mean(1, keepdim=True)
    axes = torch.linalg.eigh(rows @ rows.T).eigenvectors[:, -count:]
    kept = (axes.T @ rows).unflatten(1, features.shape[:2])
    kept = kept / kept.square().mean().sqrt().clamp_min(1e-12)
    return F.interpolate(kept[None], (SIDE, SIDE), mode="bilinear", antialias=True)[0]


class Looks:
    """What each place of an image looks like: fine detail from the click model, and meaning from DINOv2."""

    @torch.inference_mode()
    def __init__(self, embedding: Embedding, tokens: Tensor | None) -> None:
        parts = [(embedding.fine[0], 16), (embedding.fine[1], 32), (embedding.coarse, 32)]
        if tokens is not None:
            parts.append((tokens, 24))
        self._features = torch.cat([_summary(*part) for part in parts]).flatten(1).T.contiguous().numpy()
        self._lengths = np.linalg.norm(self._features, axis=1).clip(1e-6)

    def likeness(self, places: NDArray[np.float64], grid: tuple[int, ...]) -> Field:
        """Each cell's greatest cosine with any of ``places``, which are x and y in 0..1."""
        columns, rows = (places[:: -(-len(places) // 32)] * SIDE).astype(np.intp).clip(0, SIDE - 1).T
        cells = rows * SIDE + columns
        products = self._features @ (self._features[cells].T / self._lengths[cells])
        return resized((products.max(1) / self._lengths).reshape(SIDE, SIDE), grid)

    def scores(self, marked: Mask, refused: Mask) -> Field:
        """A ridge regression of ``marked`` against all else: about 1 on what is alike, and below 0 on the rest."""
        shares = resized(marked.astype(np.float32), (SIDE, SIDE))
        inside = shares >= min(0.5, float(shares.max()))
        near = ndimage.binary_dilation(inside, iterations=NEAR)
        against = (near & ~ndimage.binary_dilation(inside)) | (resized(refused.astype(np.float32), inside.shape) > 0.5)
        rows = np.pad(self._features, ((0, 0), (0, 1)), constant_values=10)  # large, so that the ridge spares it
        scores = np.full(inside.shape, -1, np.float32)
        for _ in range(2):  # the first round learns which of the unmarked places are not to be held against it
            unmarked = ~near & ~ndimage.binary_dilation(scores > -0.2)
            groups = ((inside, 1.0), (against & ~inside, 0.5), (unmarked, 1.0))
            weights = np.sum([group * share / max(1, group.sum()) for group, share in groups], 0, np.float32)
            weighted = rows * np.sqrt(weights).reshape(-1, 1)
            gram = weighted.T @ weighted + RIDGE * np.eye(rows.shape[1], dtype=np.float32)
            targets = np.where(inside, weights, -weights).ravel()
            scores = (rows @ np.linalg.solve(gram, targets @ rows)).reshape(SIDE, SIDE)
        return resized(scores, marked.shape)

    def of_pieces(self, numbers: NDArray[np.int32], count: int) -> NDArray[np.float32]:
        """[count, C]: the mean look of pieces 1..count, of unit length."""
        rows, columns = np.nonzero(numbers)
        cells = rows * SIDE // numbers.shape[0] * SIDE + columns * SIDE // numbers.shape[1]
        shares = sparse.csr_array(
            (np.ones(len(cells), np.float32), (numbers[rows, columns] - 1, cells)), (count, SIDE**2)
        )
        means = shares @ self._features
        return means / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-6)


def foretold(looks: Looks, known: Mask, new: Mask, refused: Mask) -> bool:
    """Whether the known pieces alone would have found the new one."""
    return bool(known.any() and (looks.scores(known, refused)[new] > -0.1).mean() > 0.5)


def with_alike(looks: Looks, logits: Field, refused: Mask, may_reshape: bool) -> Field:
    """Add the separate pieces that look like those in the mask, but nothing that is ``refused``."""
    mask = logits > 0
    scores = looks.scores(mask, refused)
    if may_reshape and pieces(mask)[1] >= CROWD:  # together, many pieces tell where each one's outline lies
        outlines = (np.abs(signed_distance(mask)) < 3) & ~refused
        logits = np.where(outlines, logits.clip(-2, 2) + 4 * scores, logits)
    found = touching(scores > 0, scores > AS_GOOD * np.median(scores[mask]))
    found &= ~touching(found, mask) & ~refused
    rim = ndimage.maximum_filter(found, 3) & (scores <= 0)  # so that the outline is smooth
    return np.where(found | rim, np.maximum(logits, (4 * scores).clip(-SURE, SURE)), logits)


def without_alike(looks: Looks, logits: Field, confirmed: Mask, refused: Mask) -> Field:
    """Take away the pieces that look more like a refused piece than like any confirmed one."""
    numbers, count = pieces(logits > 0)
    kept = np.unique(numbers[confirmed & (numbers > 0)]) - 1
    if not len(kept) or not refused.any():
        return logits
    own, others = looks.of_pieces(numbers, count), looks.of_pieces(*pieces(refused))
    dropped = (own @ others.T).max(1) > (own @ own[kept].T).max(1) + 0.1
    return np.where(np.append(False, dropped)[numbers], -logits, logits)
