"""The models' operations in plain PyTorch: the oracle of the tests, and the fallback on any device."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer_kernels.reference_signals import uniform
from reformer_kernels.weights import NORM_EPS, PAST, STEP, Draw, Predictors, Weights

CACHE_BYTES = 256 << 20

# (layer, qkv (B, 3, H, D)) -> (B, H, D): store the key and value, and attend over all that are in view.
Attend = Callable[[int, Tensor], Tensor]


def attend(qkv: Tensor, cache: Tensor, distance: Tensor, position: int) -> Tensor:
    """One attention step. `cache` (2, B, H, S, D) is a ring: position t lives in slot t mod S."""
    slots = cache.shape[3]
    cache[:, :, :, position % slots] = qkv[:, 1:].transpose(0, 1).to(cache.dtype)
    seen = min(position + 1, slots)
    back = (position - torch.arange(seen, device=qkv.device)) % slots
    keys, values = cache[:, :, :, :seen].to(qkv.dtype)
    bias = distance[None, :, None, back].to(qkv.dtype)
    return F.scaled_dot_product_attention(qkv[:, 0, :, None], keys, values, bias)[:, :, 0]


def step(w: Weights, x: Tensor, books: Tensor, attention: Attend) -> Tensor:
    """Inputs (B, W) of one position -> logits (B, V), with -inf for codes that do not exist."""
    norm = partial(F.layer_norm, normalized_shape=(w.width,), eps=NORM_EPS)
    for i in range(w.layers):
        qkv = F.linear(norm(x), w.qkv[i], w.qkv_bias[i]).unflatten(1, (3, w.heads, -1))
        x = x + F.linear(attention(i, qkv).flatten(1), w.out[i], w.out_bias[i])
        x = x + F.linear(F.gelu(F.linear(norm(x), w.up[i], w.up_bias[i])), w.down[i], w.down_bias[i])
    if w.final_norm:
        x = norm(x)
    if len(w.head) == 1:
        logits = F.linear(x, w.head[0], w.head_bias[0])
    else:
        logits = torch.einsum("bvw,bw->bv", w.head[books], x) + w.head_bias[books]
    return logits.masked_fill(
        torch.arange(logits.shape[1], device=x.device) >= w.codes[books, None], -torch.inf
    )


def pick(logits: Tensor, u: Tensor, draw: Draw) -> Tensor:
    """Tokens (B,) from logits (B, V), by inverting their distribution at the uniform values `u` (B,)."""
    if draw.temperature == 0:
        return logits.argmax(1)
    mass = ((logits - logits.amax(1, keepdim=True)) / draw.temperature).exp()
    if 0 < draw.top_k < logits.shape[1]:
        mass = mass * (logits >= logits.topk(draw.top_k).values[:, -1:])
    if draw.top_p < 1:
        ranked = mass.sort(descending=True).values
        total = ranked.cumsum(1)
        mass = mass * (mass >= ranked.gather(1, (total < draw.top_p * total[:, -1:]).sum(1, keepdim=True)))
    total = mass.cumsum(1)
    return ((total >= u[:, None] * total[:, -1:]) & (mass > 0)).byte().argmax(1)


@torch.no_grad()
def generate(
    w: Weights, labels: Tensor, keys: Tensor, tokens: Tensor, draw: Draw, logits: Tensor | None = None
) -> None:
    """Replace each negative entry of `tokens` (B, T) by a drawn token; other entries are given.

    Sequence b draws position t at `uniform(keys[b], t)`. `logits` (B, T, V) is filled if it is passed.
    """
    slots = min(w.span, tokens.shape[1])
    batch = max(1, CACHE_BYTES // (8 * w.layers * w.width * max(slots, 1)))
    for first in range(0, len(tokens), batch):
        rows = slice(first, first + batch)
        books, x = w.book(labels[rows]), w.prompt[labels[rows]]
        cache = x.new_empty(w.layers, 2, len(x), w.heads, slots, w.width // w.heads)
        u = uniform(keys[rows, None], torch.arange(tokens.shape[1], device=x.device))
        for t, column in enumerate(tokens[rows].T):
            if len(w.position):
                x = x + w.position[t]
            scores = step(w, x, books, partial(_attend_in_layer, w, cache, t))
            if logits is not None:
                logits[rows, t] = scores
            column.copy_(torch.where(column < 0, pick(scores, u[:, t], draw), column))
            x = w.embed[books, column]


def _attend_in_layer(w: Weights, cache: Tensor, position: int, layer: int, qkv: Tensor) -> Tensor:
    return attend(qkv, cache[layer], w.distance[layer], position)


def search(
    slices: Tensor, codebook: Tensor, temperature: float = 0.0, seed: int = 0, bias: Tensor | None = None
) -> Tensor:
    """Indices (N,) into `codebook` (K, D) for `slices` (N, D), drawn from softmax((bias - |z - e|^2) / T).

    Temperature 0 takes the nearest code. Slice i draws at `uniform(seed, i)`.
    """
    scores = -torch.cdist(slices, codebook, compute_mode="donot_use_mm_for_euclid_dist").square()
    u = uniform(torch.tensor(seed, device=slices.device), torch.arange(len(slices), device=slices.device))
    return pick(scores if bias is None else scores + bias, u, Draw(temperature))


def frame(past: Tensor, anchor: Tensor | None) -> Tensor:
    """The phase (..., 1) of samples (..., PAST) through the filter `anchor`. Strong samples count most."""
    if anchor is None:
        return torch.ones_like(past[..., :1])
    phasor = ((past * past.abs()) @ anchor)[..., None]
    return torch.where(phasor == 0, 1, phasor.sgn())


def grow(x: Tensor, tokens: Tensor, first: int, book: Predictors) -> None:
    """Turn unit noise in `x` (B, PAST + STEP T) into signal, by `tokens` (B, T) from `first` on."""
    for t in range(first, tokens.shape[1]):
        codes, patch = tokens[:, t], x[:, t * STEP : t * STEP + PAST + STEP]
        mean, phase = book.means[codes, None], frame(patch[:, :PAST], book.anchor)
        seen = torch.view_as_real(patch[:, None, :PAST] * phase[..., None].conj()).flatten(2)
        white = (seen - mean[..., : 2 * PAST]) @ book.whiteners[codes]
        white *= (book.limit**2 / white.square()).clamp(max=1)
        draws = torch.cat([white, torch.view_as_real(patch[:, None, PAST:]).flatten(2)], 2)
        new = mean[..., 2 * PAST :] + draws @ book.predictors[codes]
        patch[:, PAST:] = torch.view_as_complex(new.view(-1, STEP, 2)) * phase
