"""Looking at an image in overlapping tiles, and choosing how many from the examples' masks."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.models.fitted.maps import SUBCELLS, label_shares, resized
from fsscli.segmenter.encoders import Encoders
from fsscli.segmenter.photos import Photo

LEVELS = (1, 2, 3, 4, 6, 8)  # tiles along an image's longer side
OVERLAP = 2 / 15  # of a tile
# A level is worth a try while the cells of the level before hold the masks less well than this.
HELD_ENOUGH = {2: 0.76, 3: 0.5, 4: 0.5, 6: 0.45, 8: 0.45}
# The share of a level's pixels that the image must really have. One doubling pays even on enlarged pixels.
NATIVE_PIXELS = {2: 0.4, 3: 0.9, 4: 0.9, 6: 0.9, 8: 0.9}
MOST_CELLS, MOST_CELL_LABELS = 80_000, 250_000  # of all examples, and of one image times the labels; for memory


def _overlap(tile: int) -> int:
    return max(1, round(OVERLAP * tile))


def grid_of(shape: tuple[int, int], level: int, tile: int) -> tuple[int, int]:
    """Rows and columns of cells for an image of this shape, where a tile has ``tile`` cells a side."""
    rows, columns = (max(1, math.ceil(level * side / max(shape) - 0.1)) for side in shape)
    stride = tile - _overlap(tile)
    return tile + (rows - 1) * stride, tile + (columns - 1) * stride


def tiled_tokens(encoders: Encoders, photo: Photo, level: int, tile: int) -> Tensor:
    """[h, w, blocks, C]. Where tiles overlap, one fades into the other."""
    grid, overlap = grid_of(photo.shape, level, tile), _overlap(tile)
    patch, side = encoders.sides["dino"] // tile, encoders.sides["dino"]
    pixels = photo.stretched(grid[0] * patch, grid[1] * patch)
    ramp = ((torch.arange(tile, device=encoders.device) + 0.5) / overlap).clamp_max(1)
    ramp = ramp.minimum(ramp.flip(0))
    weights, total = ramp.outer(ramp)[..., None, None], None
    tops, lefts = (range(0, cells - tile + 1, tile - overlap) for cells in grid)
    for top in tops:  # a row at a time, so that memory holds few tiles
        tiles = [pixels[top * patch :, left * patch :][:side, :side] for left in lefts]
        for left, tokens in zip(lefts, encoders.tile_tokens(tiles), strict=True):
            total = tokens.new_zeros(*grid, *tokens.shape[2:]) if total is None else total
            total[top : top + tile, left : left + tile] += tokens * weights
    assert total is not None
    return total.div_(total.norm(dim=-1, keepdim=True))


def held_by_cells(masks: Sequence[Tensor], count: int, grids: Sequence[tuple[int, int]]) -> Tensor:
    """How much of each class's area is left when its masks are averaged over cells and enlarged again: 0..1.

    It is near 1 for large, round things, low for thin or small ones, and NaN for a class that no mask shows.
    """
    kept, area = torch.zeros(2, count - 1, device=masks[0].device)
    for labels, (rows, columns) in zip(masks, grids, strict=True):
        shares = label_shares(labels, count, (rows * SUBCELLS, columns * SUBCELLS))[1:]
        kept += (resized(F.avg_pool2d(shares, SUBCELLS), shares.shape[1:]) * shares).sum((1, 2))
        area += shares.sum((1, 2))
    return kept / area


def level_to_try(shapes: Sequence[tuple[int, int]], masks: Sequence[Tensor], count: int, tile: int, patch: int) -> int:
    """The number of tiles that these masks ask for, and that their images' pixels and the memory allow."""
    longer = sorted(map(max, shapes))[len(shapes) // 2]
    for level, finer in pairwise(LEVELS):
        grids, cells = ([grid_of(shape, tiles, tile) for shape in shapes] for tiles in (level, finer))
        sizes = [rows * columns for rows, columns in cells]
        fits = sum(sizes) <= MOST_CELLS and max(sizes) * count <= MOST_CELL_LABELS
        has_pixels = longer >= NATIVE_PIXELS[finer] * max(cells[0]) * patch
        if not (fits and has_pixels and held_by_cells(masks, count, grids).nanmean() < HELD_ENOUGH[finer]):
            return level
    return LEVELS[-1]
