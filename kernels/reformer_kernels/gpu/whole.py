"""Whole generations in one launch, for models up to width 64: the weights' layout, and a launch's plan."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer_kernels.gpu import attention, runtime
from reformer_kernels.weights import MLP_RATIO, Draw, Weights

# As in csrc/cuda/api.h.
MIN_WIDTH, MAX_WIDTH = 16, 64
BLOCK_ROWS, ROW_VECTORS = 8, 10
PACK = 8  # float16 values in one load

MAX_CODES = 1 << 13  # so that one sequence's scores fit in any GPU's shared memory
RESIDENT_BLOCKS = 2  # on one multiprocessor, by their registers
RESERVED_BYTES = 1024  # of shared memory, that CUDA keeps for each block
FREE_SHARE = 0.5  # of free memory, the most that the caches take


@dataclass(frozen=True)
class Packed:
    """`Weights` with the width W padded by zeros to P, and each matrix as float16 (P / 8, outputs, 8).

    A layer's matrices stand side by side, as 12 P columns of P inputs each: q, k and v; the projection after
    attention; the MLP's first matrix; and its second, as four partial sums for each output.
    """

    heads: int
    width: int
    span: int
    final_norm: bool
    prompt: Tensor
    embed: Tensor
    position: Tensor | None
    distance: Tensor | None  # None where it is all zeros
    matrices: Tensor  # (L, P / 8, 12 P, 8)
    biases: Tensor  # (L, 12 P)
    head: Tensor  # (G, P / 8, V, 8)
    head_bias: Tensor
    codes: Tensor
    independent: Tensor  # (G,) 1 where the scores do not depend on the input


class Plan(NamedTuple):
    blocks: int
    rows: int  # the sequences that a block advances together
    shared: bool  # whether their caches are in shared memory
    capacity: int  # slots in a head's cache
    padded: int  # values in a slot


_packed: WeakKeyDictionary[Weights, Packed | None] = WeakKeyDictionary()


def takes(w: Weights) -> bool:
    return _packed_for(w) is not None


def _packed_for(w: Weights) -> Packed | None:
    if w not in _packed:
        small = w.width <= MAX_WIDTH and w.embed.shape[1] <= MAX_CODES
        _packed[w] = _pack(w.to(torch.device("cpu")), w.device) if small else None
    return _packed[w]


def _pack(w: Weights, device: torch.device) -> Packed | None:
    """None if float16 cannot hold a weight, a key or a value."""
    size = max(MIN_WIDTH, 1 << (w.width - 1).bit_length())
    extra, hidden = size - w.width, MLP_RATIO * (size - w.width)
    columns = [
        F.pad(w.qkv.unflatten(1, (3, -1)), (0, extra, 0, extra)).flatten(1, 2),
        F.pad(w.out, (0, extra, 0, extra)),
        F.pad(w.up, (0, extra, 0, hidden)),
        F.pad(w.down, (0, hidden, 0, extra)).unflatten(2, (MLP_RATIO, size)).transpose(1, 2).flatten(1, 2),
    ]
    biases = [
        F.pad(w.qkv_bias.unflatten(1, (3, -1)), (0, extra)).flatten(1),
        F.pad(w.out_bias, (0, extra)),
        F.pad(w.up_bias, (0, hidden)),
        F.pad(w.down_bias, (0, MLP_RATIO * size - w.width)),
    ]
    matrices, head = (
        matrix.half().unflatten(2, (-1, PACK)).transpose(1, 2)
        for matrix in (torch.cat(columns, 1), F.pad(w.head, (0, extra)))
    )
    if not (matrices.isfinite().all() and head.isfinite().all() and attention.half_holds(w)):
        return None
    packed = Packed(
        w.heads,
        w.width,
        w.span,
        w.final_norm,
        prompt=F.pad(w.prompt, (0, extra)),
        embed=F.pad(w.embed, (0, extra)),
        position=F.pad(w.position, (0, extra)) if len(w.position) else None,
        distance=w.distance if w.distance.any() else None,
        matrices=matrices,
        biases=torch.cat(biases, 1),
        head=head,
        head_bias=w.head_bias,
        codes=w.codes,
        independent=(w.head == 0).flatten(1).all(1).long(),
    )
    moved = {
        k: v.contiguous().to(device, copy=True) for k, v in vars(packed).items() if isinstance(v, Tensor)
    }
    return replace(packed, **moved)  # type: ignore[arg-type]


def plan(packed: Packed, count: int, length: int) -> Plan:
    """Spread the sequences over all blocks that can run at once, with caches in shared memory if they fit."""
    processors, shared_bytes = runtime.multiprocessors(packed.prompt.device)
    capacity, padded = attention.ring_shape(min(packed.span, length), packed.width // packed.heads)
    _, vocabulary, size = packed.embed.shape
    vector_bytes = 4 * (ROW_VECTORS * size + 4 * ceil(vocabulary / 4))
    cache_bytes = 2 * _cache_values(packed, capacity, padded)

    blocks = RESIDENT_BLOCKS * processors
    room = shared_bytes if count <= processors else shared_bytes // RESIDENT_BLOCKS - RESERVED_BYTES
    shared = vector_bytes + cache_bytes <= room
    most_rows = max(1, min(BLOCK_ROWS, room // (vector_bytes + cache_bytes * shared)))
    if not shared:
        fitting = max(1, int(FREE_SHARE * runtime.free_bytes(packed.prompt.device)) // cache_bytes)
        blocks = min(blocks, fitting)
        most_rows = min(most_rows, fitting // blocks)
    rounds = ceil(count / (blocks * most_rows))
    rows = ceil(count / (blocks * rounds))
    return Plan(min(blocks, ceil(count / rows)), rows, shared, capacity, padded)


def _cache_values(packed: Packed, capacity: int, padded: int) -> int:
    return 2 * len(packed.biases) * packed.heads * capacity * padded


def generate(
    w: Weights, labels: Tensor, keys: Tensor, tokens: Tensor, draw: Draw, logits: Tensor | None = None
) -> None:
    """`reference.generate` for weights that this kernel `takes`. It returns when the GPU has finished."""
    packed = _packed_for(w)
    assert packed is not None
    p = plan(packed, *tokens.shape)
    cache_shape = p.blocks, p.rows, _cache_values(packed, p.capacity, p.padded)
    cache = None if p.shared else tokens.new_empty(cache_shape, dtype=torch.float16)
    job = (labels.contiguous(), keys.contiguous(), tokens, logits, draw)
    with runtime.stoppable(w.device) as stop:
        runtime.module().generate(packed, *job, p, cache, stop, runtime.site(w.device))
