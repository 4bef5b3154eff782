"""Read the symbols of stretches that are longer than a window, with a codec that reads windows."""

import math
from typing import NamedTuple

import numpy as np
import torch

from reformer.codecs.base import Encoded, Readable

OVERLAP = 0.25  # of a window, since the symbols at its ends are the least sure
SAMPLES_AT_ONCE = 1 << 17


class Symbols(NamedTuple):
    tokens: np.ndarray
    starts: np.ndarray  # samples from the stretch's start


def read_symbols(codec: Readable, stretches: list[np.ndarray], window: int) -> list[Symbols]:
    """Of each stretch, all symbols that reach into it. None is shorter than `window`."""
    counts = [math.ceil((len(x) - window) / (window * (1 - OVERLAP))) + 1 for x in stretches]
    firsts = [np.linspace(0, len(x) - window, n).astype(int) for x, n in zip(stretches, counts, strict=True)]
    windows = np.concatenate(
        [x[f[:, None] + np.arange(window)] for x, f in zip(stretches, firsts, strict=True)]
    )
    batches = torch.from_numpy(windows).split(max(1, SAMPLES_AT_ONCE // window))
    encoded = Encoded.cat([codec.encode(batch, 0) for batch in batches])
    times = codec.symbol_times(encoded, torch.arange(encoded.tokens.shape[1])[None], window).numpy()
    edges, symmetries = np.cumsum(counts)[:-1], codec.symmetries.numpy()
    pieces = zip(np.split(encoded.tokens.numpy(), edges), np.split(times, edges), firsts, strict=True)
    return [
        _joined(tokens, t + f[:, None], f, window, codec.symbol_period, symmetries) for tokens, t, f in pieces
    ]


def _joined(
    tokens: np.ndarray,
    times: np.ndarray,
    firsts: np.ndarray,
    window: int,
    period: float,
    symmetries: np.ndarray,
) -> Symbols:
    """Each window takes over half-way through its overlap with the last, in the numbering that agrees."""
    ends, last, parts = np.r_[(firsts[1:] + firsts[:-1] + window) / 2, firsts[-1] + window], -1.5 * period, []
    for i, end in enumerate(ends):
        if i:
            both = np.flatnonzero((times[i] > firsts[i]) & (times[i] < firsts[i - 1] + window - period))
            before = tokens[i - 1, np.searchsorted(times[i - 1], times[i, both] - period / 2)]
            tokens[i] = symmetries[(symmetries[:, tokens[i, both]] == before).sum(1).argmax(), tokens[i]]
        own = (times[i] > last + period / 2) & (times[i] < end)
        parts.append((tokens[i, own], times[i, own]))
        last = times[i, own].max(initial=last)
    return Symbols(*map(np.concatenate, zip(*parts, strict=True)))
