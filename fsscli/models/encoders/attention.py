"""Attention with the scale already in the queries. Queries, keys and values are [B, heads, N, D]."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsscli.devices import hardware

# The bits of a float32, read as a whole number, are ONE + x * PER_UNIT where the float is exp(x), give or take 3%
# (Schraudolph, 1999). One cast can therefore replace the exponential.
ONE = 127 * 2**23
PER_UNIT = 2**23 / math.log(2)
ALIGNED = 8  # a GPU's fast products need rows of a multiple of this length
LARGEST_LOGIT = 70  # at which sums over a row are still far inside the range of float32


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """[B, N, heads * D]. torch's fused kernels keep the logits in float32."""
    return F.scaled_dot_product_attention(q, k, v, scale=1.0).transpose(1, 2).flatten(2)


def attend_and_record(q: Tensor, k: Tensor, v: Tensor, total: Tensor, rough: bool = False) -> Tensor:
    """``attend``, adding every head's weights to ``total`` [B, N, N]. ``v`` may have no channels.

    ``rough`` is for float32 that came from 8-bit products, whose error is larger than that of the cheap exponential.
    """
    if not hardware(q.device).prefers_loops:
        return _record_at_once(q, k, v, total)
    if rough:
        return _record_roughly(q, k, v, total)
    q, k, v, mixed = q.contiguous(), k.contiguous(), v.contiguous(), v.new_empty(v.shape)
    for image, head in np.ndindex(*q.shape[:2]):  # one head's weights stay in the processor's cache
        weights = _softmax(q[image, head], k[image, head])
        total[image].add_(weights)
        torch.mm(weights.to(v.dtype), v[image, head], out=mixed[image, head])
    return mixed.transpose(1, 2).flatten(2)


def _softmax(q: Tensor, k: Tensor) -> Tensor:
    """In float32 whatever the inputs are: bfloat16 would round a logit of 20 to the nearest eighth."""
    return (q.float() @ k.float().mT).softmax(-1)


def _record_at_once(q: Tensor, k: Tensor, v: Tensor, total: Tensor) -> Tensor:
    """Its time is that of moving the weights through memory, so 16-bit inputs get weights in float16.

    That has eight times the precision of bfloat16. Softmax ignores the keys' mean, and without it the logits are small.
    """
    tokens, dtype = k.shape[2], torch.float32 if q.dtype == torch.float32 else torch.float16
    keys = k.to(dtype)
    keys, values = (F.pad(x, (0, 0, 0, -tokens % ALIGNED)) for x in (keys - keys.mean(2, keepdim=True), v.to(dtype)))
    logits = q.to(dtype) @ keys.mT
    logits[..., tokens:].fill_(-torch.inf)
    weights = logits.softmax(-1)
    total += weights.sum(1)[..., :tokens]
    return (weights @ values).transpose(1, 2).to(v.dtype, memory_format=torch.contiguous_format).flatten(2)


def _record_roughly(q: Tensor, k: Tensor, v: Tensor, total: Tensor) -> Tensor:
    count, heads, tokens, _ = q.shape
    mixed, sums = v.new_empty(v.transpose(1, 2).shape), q.new_empty(count, heads, tokens)
    weights, one = q.new_empty(tokens, tokens), q.new_full((), ONE)
    for image in range(count):
        # Softmax ignores the keys' mean. Without it the logits lie around zero, and no row's largest is needed.
        keys = k[image] - k[image].mean(1, keepdim=True)
        bounds = q[image].norm(dim=2).amax(1) * keys.norm(dim=2).amax(1)
        for head, bound in enumerate(bounds.tolist()):
            if bound < LARGEST_LOGIT:
                torch.addmm(one, q[image, head], keys[head].T, alpha=PER_UNIT, out=weights)
                weights.view(torch.int32).copy_(weights)
            else:
                weights.copy_(_softmax(q[image, head], keys[head]))
            row_sums = torch.sum(weights, 1, out=sums[image, head])
            total[image].addcmul_(weights, 1 / row_sums[:, None])
            torch.mm(weights, v[image, head], out=mixed[image, :, head])
    return mixed.div_(sums.mT[..., None]).flatten(2)
