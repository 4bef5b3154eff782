"""`Gate`: cut a codec's unbroken signal into bursts, and put each at its time."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.background import BACKGROUND, Background
from reformer.dsp.phasors import looked_up, power
from reformer.store import Layout


class Placement(NamedTuple):
    """Each is (N, B) on the CPU, and the first three are whole samples."""

    start: Tensor
    stop: Tensor
    delay: Tensor  # of the codec's signal
    level: Tensor


@dataclass(frozen=True)
class Gate:
    """y[n] = level rise[n - start] fall[n - stop] s[n - delay], for the burst at n.

    `rise`, `fall` and `preamble` begin `margin` samples before their edge. The ramps keep their last values.
    """

    margin: int
    rise: Tensor
    fall: Tensor
    preamble: Tensor  # complex, perhaps empty: what all bursts begin with, where tokens cannot say it
    # A receiver that a burst drives hard has other noise than in idle air: less, or its own distortion.
    busy: Background | None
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
        device, opens = signal.device, bursts.start - self.margin
        owner, time = latest(opens, length, device), torch.arange(length, device=device)
        origins = torch.stack([bursts.delay, opens - 1, bursts.stop - self.margin]).to(device)
        source, since, until = time - origins.gather(2, owner.expand(3, -1, -1))
        y = signal.gather(1, source.clamp_(0, signal.shape[1] - 1))
        envelope = _held(self.fall, until).mul_(bursts.level.to(device).gather(1, owner))
        if not len(self.preamble):
            return y.mul_(envelope.mul_(_held(F.pad(self.rise, (1, 0)), since)))
        rest = F.pad(self.rise[-1:], (len(self.preamble) + 1, 0))
        return y.mul_(_held(rest, since)).add_(_held(F.pad(self.preamble, (1, 1)), since)).mul_(envelope)

    def noise(self, idle: Tensor, signal: Tensor, keys: Tensor, capture: Tensor) -> Tensor:
        """The noise (N, L) of `idle` air as it is beside `signal`, both at a power of 1."""
        if self.busy is None:
            return idle
        on = power(signal).div_(self.knee).clamp_(max=1)
        gain = self.busy_noise[capture % len(self.busy_noise), None].to(on.device)
        busy = self.busy.draw(keys, idle.shape[1], capture, on.device).mul_((on * gain).sqrt_())
        return busy.add_(idle.mul_((1 - on).sqrt_()))


def latest(events: Tensor, length: int, device: torch.device | None = None) -> Tensor:
    """(N, length): at each sample, the last of the rising whole `events` (N, B) that has come, or else 0."""
    places = events[:, 1:].clamp(0, length).to(device)
    marks = places.new_zeros(len(events), length + 1).scatter_(1, places, 1, reduce="add")
    return marks[:, :length].cumsum(1)


def _held(table: Tensor, places: Tensor) -> Tensor:
    return looked_up(table, places.clamp(0, len(table) - 1))


GATE = Layout(
    Gate,
    {
        "margin": int,
        **dict.fromkeys(("rise", "fall", "preamble", "busy_noise"), Tensor),
        "busy": BACKGROUND.or_none(),
        "knee": float,
    },
)
