"""The launcher of the CUDA attention step, whose reference is `reference.attend`, and the cache's layout."""

import torch
from torch import Tensor

from reformer_kernels.gpu import runtime
from reformer_kernels.weights import Weights

MAX_HEAD_SIZE = 128


def ring_shape(slots: int, size: int) -> tuple[int, int]:
    """(S, D), padded so that 16-byte loads divide a head's keys evenly."""
    return slots + -slots % 4, max(2, 1 << (size - 1).bit_length())


def cache_shape(batch: int, heads: int, slots: int, size: int) -> tuple[int, ...]:
    return 2, batch, heads, *ring_shape(slots, size)


def half_holds(w: Weights) -> bool:
    """Whether float16 holds every key and value. A normalised input is at most sqrt(width) long."""
    bound = w.qkv.norm(dim=2) * w.width**0.5 + w.qkv_bias.abs()
    return bool((bound < 0.99 * torch.finfo(torch.float16).max).all())


def attend(
    qkv: Tensor, cache: Tensor, slots: int, position: Tensor, distance: Tensor | None = None
) -> Tensor:
    """Store the key and value of float32 `qkv` (B, 3, H, D) in `cache`, and attend: (B, H, D).

    `cache` has `cache_shape`, and is float32 or float16. `position` (1,) is read on the device, so a replayed
    graph sees it change. `distance` (H, slots) is added to the scores.
    """
    out = qkv.new_empty(qkv.shape[:1] + qkv.shape[2:], dtype=torch.float32)
    runtime.module().attend(qkv, cache, slots, distance, position, out, runtime.site(qkv.device))
    return out
