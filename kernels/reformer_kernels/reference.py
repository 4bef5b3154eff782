"""Every operation in plain PyTorch: the oracle of the tests, and the fallback on any device."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer_kernels.weights import NORM_EPS, PAST, STEP, Draw, Predictors, Weights

CACHE_BYTES = 256 << 20

# (layer, qkv (B, 3, H, D)) -> (B, H, D): store the key and value, and attend over all that are in view.
Attend = Callable[[int, Tensor], Tensor]

# SplitMix64's constants as signed integers, since torch has no unsigned 64-bit arithmetic.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def derive(keys: Tensor, counters: Tensor | int) -> Tensor:
    """Output number `counters` of the SplitMix64 stream that starts at `keys` (int64, broadcast)."""
    bits = keys + (torch.as_tensor(counters, dtype=torch.int64, device=keys.device) + 1) * _GOLDEN
    for shift, factor in _ROUNDS:
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * factor
    return bits


def uniform(keys: Tensor, counters: Tensor | int) -> Tensor:
    """float32 values strictly between 0 and 1."""
    return _fraction(derive(keys, counters) >> 41)


def _fraction(bits: Tensor) -> Tensor:
    return ((bits & (2**23 - 1)).float() + 0.5) / 2**23


def _phasor(cycles: Tensor) -> Tensor:
    angle = cycles * (2 * math.pi)
    return torch.complex(angle.cos(), angle.sin())


def complex_normal(keys: Tensor, count: int) -> Tensor:
    """Circular Gaussian values of power 1, by Box and Muller's transform: (B, count) for keys (B,)."""
    bits = derive(keys[:, None], torch.arange(count, device=keys.device))
    return (-_fraction(bits).log()).sqrt() * _phasor(_fraction(bits >> 32))


def tone(phase: Tensor, frequency: Tensor, count: int) -> Tensor:
    """exp(2 pi j (phase + frequency k)) for k below `count`: complex64 (N, count) from (N,) of each."""
    time = torch.arange(count, dtype=torch.float64, device=frequency.device)
    return _phasor((phase[:, None] + frequency[:, None] * time).frac().float())


def interpolate(ring: Tensor, step: int, clock: Tensor, count: int) -> Tensor:
    """Lagrange's cubic through periodic samples (..., N, S), at step k (1 + clock (N,)) for k < count."""
    time = step * torch.arange(count, device=ring.device)
    shift = time * clock[:, None].float()
    t, second = shift - shift.floor(), time + shift.floor().long()
    shape = torch.broadcast_shapes(ring.shape[:-1], clock.shape)
    ring, second = ring.expand(*shape, -1), second.expand(*shape, -1)
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    weights = outer * (2 - t), inner * (t - 1), inner * -t, outer * (t + 1)
    terms = (weight * ring.gather(-1, (second + i) % ring.shape[-1]) for i, weight in enumerate(weights, -1))
    return sum(terms, ring.new_zeros(()))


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
