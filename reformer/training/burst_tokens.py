"""Training sequences for parts in bursts, whose windows hold idle air; and sequences without their bits."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.codecs.base import Clocked
from reformer.codecs.part import Part
from reformer.dsp.phasors import normalised, power

TRAINS, TRAIN_TOKENS = 16, 256  # sequences that stand for a part, and the most tokens in each
PIECE, BLOCK = 256, 32  # samples in a piece of a burst, and in the blocks that must all be on
FAINTEST = 1 / 16  # of the strongest pieces' power
UNSEEN = 1e-3  # the weight of a step from code to code that never occurred


def burst_tokens(part: Part, iq: Tensor, generator: torch.Generator) -> Tensor:
    """(N, T), padded with -1."""
    codec = part.codec
    if codec.traits.keyed:
        x = _transmissions(part, generator) if part.bursts else part.receiver.undo(iq)
        tokens = codec.encode_prefix(x, 0, 0).tokens
        whole = F.pad(tokens[:, 2:] >= 0, (0, 1))  # the last one's width was cut, and is no example
        return torch.cat([tokens[:, :1], tokens[:, 1:].where(whole, -1)], 1)
    if codec.traits.symbols:  # what bursts share is given to the prior, and the rest is data
        return torch.multinomial(
            codec.weights.expand(TRAINS, -1), TRAIN_TOKENS // 4, True, generator=generator
        )
    pieces = part.receiver.undo(iq).unfold(1, min(PIECE, iq.shape[1]), PIECE // 2).flatten(0, 1)
    lowest = power(pieces).unfold(1, BLOCK, BLOCK).mean(2).amin(1)
    return codec.encode(normalised(pieces[lowest >= FAINTEST * lowest.quantile(0.98)]), 0).tokens


def _transmissions(part: Part, generator: torch.Generator) -> Tensor:
    """A window holds only a few pulses, so the prior learns from longer fakes, with no noise."""
    keys = torch.randint(2**62, (TRAINS,), generator=generator)
    length = min(int(TRAIN_TOKENS * cast(Clocked, part.codec).symbol_period), 1 << 16)
    encoded = part.draw(cast(Tensor, part.given(keys, length)), keys, length=length)
    return encoded.channel.apply(part.transmit(encoded, keys, length), None)


def without_bits(part: Part, ids: Tensor, generator: torch.Generator) -> Tensor:
    """Rows like `ids` with new bits. Symbols are independent; other tokens follow only the last one."""
    weights, known = part.codec.weights, ids >= 0
    chances = weights.repeat(len(weights), 1)
    if part.holds_noise or part.codec.traits.keyed:
        steps = (ids[:, :-1] * len(weights) + ids[:, 1:])[known[:, :-1] & known[:, 1:]]
        chances = steps.bincount(minlength=chances.numel()).view_as(chances) + UNSEEN * chances
    edges = (chances / chances.sum(1, keepdim=True)).cumsum(1)[:, :-1]
    drawn = [torch.multinomial(weights, len(ids), True, generator=generator)]
    for u in torch.rand(ids.shape[1] - 1, len(ids), 1, generator=generator):
        drawn.append((edges[drawn[-1]] < u).sum(1))
    return torch.stack(drawn, 1).where(known, ids)
