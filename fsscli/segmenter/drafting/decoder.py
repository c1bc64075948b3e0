"""SAM's mask decoder, computed from the library's weights in a cheaper order.

A prompt has about ten tokens and an image 2,304 cells. So each attention's projections are moved from the cells to the
tokens, and the cells keep one memory layout throughout. The function is unchanged.

Shapes: T tokens, N = h * w cells, C channels, H heads of D channels.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

QUALITY, MASKS = 1, slice(2, 6)  # among the tokens


def _heads(attention: Any, values: Tensor) -> Tensor:
    """[rows, H * D] as [H, rows, D]."""
    return values.unflatten(1, (attention.num_attention_heads, -1)).transpose(0, 1)


def _by_head(attention: Any, layer: Any) -> Tensor:
    """A projection's weight as [H, D, C]."""
    return layer.weight.unflatten(0, (attention.num_attention_heads, -1))


def _among_tokens(attention: Any, placed: Tensor, tokens: Tensor) -> Tensor:
    return attention(placed[None, None], placed[None, None], tokens[None, None])[0][0, 0]


def _from_cells(attention: Any, placed_tokens: Tensor, placed_cells: Tensor, cells: Tensor) -> Tensor:
    """What the tokens read from the cells, [T, C]. The keys' bias is left out, since a softmax ignores it."""
    queries = _heads(attention, attention.q_proj(placed_tokens) * attention.scaling)
    weights = (queries @ _by_head(attention, attention.k_proj) @ placed_cells.T).softmax(2)  # [H, T, N]
    values = weights @ cells @ _by_head(attention, attention.v_proj).mT  # [H, T, D]
    return attention.o_proj(values.transpose(0, 1).flatten(1) + attention.v_proj.bias)


def _from_tokens(attention: Any, placed_cells: Tensor, placed_tokens: Tensor, tokens: Tensor) -> Tensor:
    """What the cells read from the tokens, [N, C]."""
    keys = _heads(attention, attention.k_proj(placed_tokens) * attention.scaling)
    scores = keys @ _by_head(attention, attention.q_proj) @ placed_cells.T  # [H, T, N]
    scores += keys @ _heads(attention, attention.q_proj.bias[None]).mT
    values = _heads(attention, attention.v_proj(tokens)) @ _heads(attention, attention.o_proj.weight).mT  # [H, T, C]
    values += attention.o_proj.bias / len(values)  # each head's weights sum to 1
    return scores.softmax(1).flatten(0, 1).T @ values.flatten(0, 1)


def _doubled(grid: Tensor, convolution: Any, skip: Tensor) -> Tensor:
    """A transposed convolution of size and stride 2 on [h, w, C], added to ``skip`` [2h, 2w, C']."""
    height, width, _ = grid.shape
    weight = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    quarters = F.linear(grid, weight.T, convolution.bias.repeat(4)).view(height, width, 2, -1)
    return (skip.reshape(height, 2, width, -1) + quarters.transpose(1, 2)).reshape(skip.shape)


def decode(decoder: Any, prompt: Tensor, coarse: Tensor, places: Tensor, fine: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Four masks' logits [4, 4h, 4w], and the IoU that is expected of each.

    ``prompt`` is [points, C]. ``coarse`` and ``places`` are [h, w, C], and ``fine`` is at four and two times that size.
    """
    first = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight, prompt])
    tokens, cells, places, transformer = first, coarse.flatten(0, 1), places.flatten(0, 1), decoder.transformer
    for layer in transformer.layers:
        if layer.skip_first_layer_pe:
            tokens = layer.layer_norm1(_among_tokens(layer.self_attn, tokens, tokens))
        else:
            tokens = layer.layer_norm1(tokens + _among_tokens(layer.self_attn, tokens + first, tokens))
        placed = cells + places
        tokens = layer.layer_norm2(tokens + _from_cells(layer.cross_attn_token_to_image, tokens + first, placed, cells))
        tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
        cells = layer.layer_norm4(
            _from_tokens(layer.cross_attn_image_to_token, placed, tokens + first, tokens).add_(cells)
        )
    read = _from_cells(transformer.final_attn_token_to_image, tokens + first, cells + places, cells)
    tokens = transformer.layer_norm_final_attn(tokens + read)

    norm = decoder.upscale_layer_norm
    grid = _doubled(cells.view(coarse.shape), decoder.upscale_conv1, fine[1])
    grid = F.gelu(F.layer_norm(grid, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
    grid = F.gelu(_doubled(grid, decoder.upscale_conv2, fine[0]))
    readers = [mlp(token) for mlp, token in zip(decoder.output_hypernetworks_mlps, tokens[MASKS], strict=True)]
    logits = (grid @ torch.stack(readers, 1)).permute(2, 0, 1)
    return logits, decoder.iou_prediction_head(tokens[QUALITY])
