"""`Gate`: cut a codec's unbroken signal into bursts, and put each at its time."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.background import BACKGROUND, Background
from reformer.dsp.phasors import phasor, power
from reformer.store import Layout


class Placement(NamedTuple):
    """Each is (N, B), and the first three are whole samples."""

    start: Tensor
    stop: Tensor
    delay: Tensor  # of the codec's signal
    level: Tensor
    frequency: Tensor


@dataclass(frozen=True)
class Gate:
    """y[n] = level exp(2 pi j frequency n) rise[n - start] fall[n - stop] s[n - delay], for the burst at n.

    `rise`, `fall` and `preamble` begin `margin` samples before their edge. The ramps keep their last values.
    """

    margin: int
    rise: Tensor
    fall: Tensor
    preamble: Tensor  # complex, perhaps empty: what all bursts begin with, where tokens cannot say it
    # A receiver that a burst drives hard has other noise than in idle air: less, or its own distortion.
    busy: Background
    busy_noise: Tensor  # (captures,) its power, over that of idle air
    knee: float  # the signal's power from which the noise is all of that kind

    def __post_init__(self) -> None:
        real = self.rise, self.fall, self.busy_noise
        fits = all(values.dtype == torch.float32 and values.ndim == 1 and len(values) for values in real)
        fits = fits and self.preamble.dtype == torch.complex64 and self.preamble.ndim == 1
        if not (fits and self.margin >= 0 and self.knee > 0 and self.busy_noise.min() >= 0):
            raise ValueError("the stored ramps have the wrong shape")

    def apply(self, signal: Tensor, bursts: Placement, length: int) -> Tensor:
        """(N, length) from the codec's `signal` (N, S)."""
        time, opens = torch.arange(length, device=signal.device), bursts.start - self.margin
        owner = latest(opens, length)
        y = signal.gather(1, (time - bursts.delay.gather(1, owner)).clamp_(0, signal.shape[1] - 1))
        since, until = (time - edge.gather(1, owner) for edge in (opens, bursts.stop - self.margin))
        y *= _held(F.pad(self.rise, (1, 0)), since + 1)
        if len(self.preamble):
            y = y.where(since >= len(self.preamble), _held(F.pad(self.preamble, (1, 0)), since + 1))
        y *= _held(self.fall, until) * bursts.level.gather(1, owner)
        return y * phasor(bursts.frequency.double().gather(1, owner) * time)

    def noise(self, idle: Tensor, signal: Tensor, keys: Tensor, capture: Tensor) -> Tensor:
        """The noise (N, L) of `idle` air as it is beside `signal`, both at a power of 1."""
        on = (power(signal) / self.knee).clamp_(max=1)
        gain = self.busy_noise.to(keys.device)[capture % len(self.busy_noise), None]
        busy = self.busy.draw(keys, idle.shape[1], capture).mul_((on * gain).sqrt_())
        return busy.add_(idle * (1 - on).sqrt_())


def latest(events: Tensor, length: int) -> Tensor:
    """(N, length): at each sample, the last of the rising whole `events` (N, B) that has come, or else 0."""
    marks = events.new_zeros(len(events), length + 1)
    marks.scatter_add_(1, events[:, 1:].clamp(0, length), torch.ones_like(events))
    return marks[:, :length].cumsum(1)


def _held(table: Tensor, places: Tensor) -> Tensor:
    return table.to(places.device).take(places.clamp(0, len(table) - 1))


GATE = Layout(
    Gate,
    {
        "margin": int,
        **dict.fromkeys(("rise", "fall", "preamble", "busy_noise"), Tensor),
        "busy": BACKGROUND,
        "knee": float,
    },
)
