"""What the user fixes about a channel: the options that sampling and `make_dataset` share."""

import reprlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reformer.data.options import as_bounds
from reformer_kernels.random import derive, uniform

Range = tuple[float, float]
MOST_SNR_DB = 200
# Each prompt's least and greatest value. The order is that of their random draws.
LIMITS = {
    "snr_db": (-MOST_SNR_DB, MOST_SNR_DB),
    "frequency_offset": (-0.5, 0.5),
    "phase": (-1e6, 1e6),
    "multipath": (0, 256),
    "doppler": (0, 0.5),
    "clock_ppm": (-1e5, 1e5),
    "phase_noise": (0, 3.0),
    "frequency_shift": (-0.5, 0.5),
}
_ORDER = {name: place for place, name in enumerate(LIMITS)}
_STREAM = 1 << 32  # of a channel's key, clear of the counters that draw the rest of it


@dataclass(frozen=True)
class Prompt:
    ranges: dict[str, Range] = field(default_factory=dict)  # of the prompts that are given
    sweep: tuple[float, ...] = ()  # values of `snr_db` that are taken in turn

    @staticmethod
    def of(**given: Any) -> "Prompt":
        """From a value, a (low, high) range or None for any of LIMITS. `snr_db` may also be a sweep."""
        sweep = _sweep(given.get("snr_db"))
        if sweep:
            given["snr_db"] = (min(sweep), max(sweep))
        return Prompt({name: _bounds(name, v) for name, v in given.items() if v is not None}, sweep)

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __contains__(self, name: str) -> bool:
        return name in self.ranges

    def most(self, name: str) -> float:
        """The greatest magnitude that is asked for; 0 if it is not."""
        return max(map(abs, self.ranges.get(name, (0.0,))))

    def draw(self, keys: Tensor, numbers: Tensor) -> dict[str, Tensor]:
        """For each prompt that is given, a value for each key, on the CPU.

        A sweep goes by the windows' `numbers`.
        """
        if not self:
            return {}
        keys, drawn = derive(keys, _STREAM), {}
        for name, (low, high) in self.ranges.items():
            if low == high:
                drawn[name] = torch.full(keys.shape, low)
            else:
                drawn[name] = uniform(keys, _ORDER[name]).mul_(high - low).add_(low)
        if self.sweep:
            drawn["snr_db"] = torch.tensor(self.sweep)[numbers % len(self.sweep)]
        return drawn


def _bounds(name: str, value: Any) -> Range:
    if np.asarray(value).dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a number or a (low, high) range, not {reprlib.repr(value)}")
    return as_bounds(name, value, *LIMITS[name])


def _sweep(value: Any) -> tuple[float, ...]:
    """The values of a `range`, or of a sequence of three or more. Two are a low and a high end."""
    if not isinstance(value, range) and (value is None or np.ndim(value) != 1 or len(value) < 3):
        return ()
    levels = np.asarray(value[:10_001], float)
    if not 0 < len(levels) <= 10_000 or not (abs(levels) <= MOST_SNR_DB).all():
        wanted = f"1 to 10,000 values in [{-MOST_SNR_DB}, {MOST_SNR_DB}]"
        raise ValueError(f"a sweep of snr_db must have {wanted}, not {reprlib.repr(value)}")
    return tuple(levels.tolist())
