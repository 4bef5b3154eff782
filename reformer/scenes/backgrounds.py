"""A user's recording as the background of scenes. It is read a stretch at a time."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer.data.filters import resampled
from reformer.data.gather import gather
from reformer.data.options import Options
from reformer.data.rates import to_complex
from reformer.data.source import Notes, Source, blame
from reformer.dsp.spectrum import spectrum

BANDS = 1024  # in which a background's power is measured


class Recording:
    """Anything that `load_signals` reads: a file, a folder, an array or `Signals`."""

    def __init__(self, data: Any, sample_rate: float | None) -> None:
        self.data, self.sample_rate = data, sample_rate
        stated = [source.sample_rate for source in self._read if source.sample_rate]
        self.sample_rate = sample_rate or min(stated, default=None)
        if stated and self.sample_rate and min(stated) < self.sample_rate * (1 - 1e-6):
            raise ValueError(
                f"a background at {min(stated):.10g} Hz cannot fill a band of {self.sample_rate:.10g} Hz"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {"data": self.data, "sample_rate": self.sample_rate}  # a worker opens the files itself

    @cached_property
    def _read(self) -> list[Source]:
        options = Options(keep_idle=True)
        return [to_complex(source, options) for source in gather(self.data, options, Notes())]

    @cached_property
    def sources(self) -> list[Source]:
        rate = self.sample_rate
        return [resampled(s, s.sample_rate, rate) if s.sample_rate and rate else s for s in self._read]

    def stretch(self, place: float, first: int, length: int, total: int) -> Tensor:
        """`length` samples from `first` on, for a scene of `total` whose `place` is drawn from 0 to 1.

        A scene stays within one recording, and goes round again only if that is shorter than it needs.
        """
        ends = np.cumsum([source.length for source in self.sources])
        index = int(np.searchsorted(ends, place * ends[-1], "right"))
        source = self.sources[index]
        share = 1 - (ends[index] - place * ends[-1]) / source.length
        starts = source.length - total + 1 if total <= source.length else source.length
        start = (int(share * starts) + first) % source.length
        with blame(source.file), source.checked() as read:
            if start + length <= source.length:
                return torch.tensor(read(start, start + length))
            parts = read(start, source.length), read(0, min(start, start + length - source.length))
        return torch.from_numpy(np.resize(np.concatenate(parts), length))


def power_between(x: Tensor, edges: np.ndarray) -> np.ndarray:
    """(K,): the mean power of samples (L,) between each pair of `edges` (K, 2), in cycles a sample."""
    size = min(BANDS, len(x))
    density = spectrum(x.unfold(0, size, size)).mean(0).roll(size // 2).cpu().numpy().astype(float)
    borders = (np.arange(size + 1) - size // 2 - 0.5) / size
    powers = np.diff(np.interp(edges, borders, np.cumsum([0, *density / size])))[:, 0]
    if len(powers) and not 0 < powers.min() <= powers.max() < math.inf:
        raise ValueError("the background is silent where a signal falls, so that has no SNR")
    return powers
