"""Frames in a continuous signal: what recurs among its symbols is kept, at its real spacing."""

from itertools import pairwise

import numpy as np
import torch

from reformer.codecs.base import Readable
from reformer.codecs.bursts.messages import OPEN, Messages
from reformer.codecs.bursts.reading import read_symbols
from reformer.codecs.bursts.recurring import LEAST_FRAMES, frames
from reformer.codecs.bursts.schedule import Schedule
from reformer.codecs.bursts.structure import Bursts
from reformer.data.captures import Capture

MOST_SYMBOLS, MOST_SAMPLES = 1 << 15, 1 << 19  # that are read
LEAST_WINDOWS = 4  # in a row


def fit_frames(codec: Readable, captures: list[Capture]) -> Bursts | None:
    """None if nothing recurs, as in random data."""
    window = captures[0].iq.shape[1]
    most = max(
        int(min(MOST_SYMBOLS * codec.symbol_period, MOST_SAMPLES)) // len(captures), LEAST_WINDOWS * window
    )
    longest = [max(np.split(each.samples, each.borders[1:-1]), key=len)[:most] for each in captures]
    stretches = [x for x in longest if len(x) >= LEAST_WINDOWS * window]
    if not stretches:
        return None
    streams = [symbols.tokens for symbols in read_symbols(codec, stretches, window)]
    patterns, sizes = [], []
    for tokens, (recurs, starts) in zip(
        streams, frames(streams, np.arange(len(streams)), codec.symmetries.numpy()), strict=True
    ):
        if len(starts) >= 2:  # the last frame then leads back to the first
            patterns.append(np.where(recurs, tokens, OPEN)[starts[0] : starts[-1]])
            sizes.append([stop - start for start, stop in pairwise(starts.tolist())])
    if sum(map(len, sizes)) < LEAST_FRAMES - 1:
        return None
    symbols = torch.tensor([size for each in sizes for size in each])
    capture = torch.repeat_interleave(torch.tensor([len(each) for each in sizes]))
    zeros, samples = torch.zeros(len(symbols)), symbols * codec.symbol_period
    none = dict.fromkeys(("lead", "tail", "gap", "gap_jitter", "before", "after", "frequency"), zeros)
    schedule = Schedule(capture, capture, symbols, 0 * symbols, samples.float(), level=zeros + 1, **none)
    return Bursts(window, schedule, Messages(torch.from_numpy(np.concatenate(patterns))))
