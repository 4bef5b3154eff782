"""`Channel`: the impairments of each window, and how to put them in and take them out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reformer.channel.propagation import phase_walk, real_normal
from reformer.dsp.phasors import power, tone, vco
from reformer.dsp.pulses import MOST_CLOCK_ERROR, TAPS, Path
from reformer.store import Layout
from reformer_kernels.backends import choose
from reformer_kernels.random import derive

DRIFT_SAMPLES = 8192  # a drifting carrier slows and turns back over about this many, so it stays in the band
FADING_SAMPLES = 256
_COMPLEX = ("tx_image", "rx_image", "dc", "multipath")


class White(NamedTuple):
    """White noise that is drawn as it is added."""

    keys: Tensor  # (N,)
    spread: Tensor  # (N,) rms


@dataclass(frozen=True)
class Channel:
    """One row a window. A window is gain (w + rx_image conj(w) + dc), with w = carrier x signal + noise.

    A codec applies `timing`, `clock`, `tx_image` and `multipath` as it modulates; the rest is applied here.
    """

    gain: Tensor
    noise: Tensor  # power, over the signal's, in the class's own spectrum
    white: Tensor  # the same for white noise that a prefix has beyond its class's
    frequency: Tensor  # cycles a sample
    phase: Tensor  # radians at sample 0
    drift: Tensor  # the change of `frequency` in a sample
    phase_noise: Tensor  # radians of random walk a sample
    amplitude_noise: Tensor  # the same for the magnitude, which forgets its steps after FADING_SAMPLES
    timing: Tensor  # the symbols' delay, in symbols
    clock: Tensor  # the share by which symbols come faster than the codec's rate
    compression: Tensor  # c of Rapp's amplifier, s / (1 + c |s|^4)^(1/4), for a signal of power 1
    tx_image: Tensor  # each symbol a is sent as a + tx_image conj(a)
    rx_image: Tensor
    dc: Tensor
    multipath: Tensor  # (N, TAPS) added to the direct path, at the codec's tap spacing

    @staticmethod
    def ideal(count: int, **values: Tensor) -> "Channel":
        """A channel that changes nothing, but for `values`."""
        zeros = {
            name: torch.zeros(count, dtype=torch.complex64 if name in _COMPLEX else torch.float32)
            for name in Channel.__dataclass_fields__
        }
        zeros["multipath"] = zeros["multipath"][:, None].expand(-1, TAPS)
        return Channel(**{**zeros, "gain": zeros["gain"] + 1, **values})

    @staticmethod
    def cat(parts: Sequence["Channel"]) -> "Channel":
        return Channel(**{name: torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.gain)

    def __getitem__(self, rows: Any) -> "Channel":
        return Channel(**{name: values[rows] for name, values in vars(self).items()})

    def to(self, device: torch.device) -> "Channel":
        if device == self.gain.device:
            return self
        moved = {"multipath": self.multipath.to(device)}
        for is_complex in (False, True):  # a transfer for each type, not for each field
            alike = {
                name: v for name, v in vars(self).items() if v.ndim == 1 and v.is_complex() == is_complex
            }
            moved |= zip(alike, torch.stack(list(alike.values())).to(device), strict=True)
        return Channel(**moved)

    def plus(self, **steps: Tensor) -> "Channel":
        return replace(self, **{name: vars(self)[name] + step for name, step in steps.items()})

    @property
    def path(self) -> Path:
        return Path(self.timing, self.multipath, self.clock)

    def retimed(self, slower: float, symbols: float, clock_error: bool) -> "Channel":
        """For a codec whose period has grown by the share `slower`, with so many `symbols` in a window."""
        if clock_error:
            return replace(self, clock=(self.clock + slower).clamp(-MOST_CLOCK_ERROR, MOST_CLOCK_ERROR))
        return replace(self, timing=self.timing - slower * symbols / 2)  # the window's middle stays

    def carrier(self, length: int) -> Tensor:
        return tone(self.phase / (2 * math.pi), self.frequency, length)

    def amplified(self, signal: Tensor) -> Tensor:
        return (
            choose("compress", signal.device)(signal, self.compression) if self.compression.any() else signal
        )

    def wandering(self, signal: Tensor, keys: Tensor, anchor: int = 0) -> Tensor:
        """`signal` (N, L) with the carrier's drift and noise. Its phase is left alone at sample `anchor`."""
        length = signal.shape[1]
        if self.phase_noise.any():
            signal = phase_walk(signal, self.phase_noise, derive(keys, 0), anchor)
        if self.drift.any():
            time = torch.arange(length, device=signal.device) - anchor
            signal = vco(
                torch.sin(time / DRIFT_SAMPLES).expand(len(signal), -1),
                self.drift * DRIFT_SAMPLES,
                anchor,
                signal,
            )
        if self.amplitude_noise.any():  # a step is counted as it comes and as it goes
            walk = real_normal(derive(keys, 1), length + FADING_SAMPLES).cumsum(1)
            recent = (walk[:, FADING_SAMPLES:] - walk[:, :length]) / math.sqrt(2)
            signal = signal * (1 + self.amplitude_noise[:, None] * recent)
        return signal

    def apply(self, signal: Tensor, noise: Tensor | None) -> Tensor:
        """The windows (N, L) in which `signal` arrives."""
        return self.front_end(self.on_carrier(signal), noise)

    def on_carrier(self, signal: Tensor) -> Tensor:
        if not (self.frequency.any() or self.phase.any()):
            return signal
        return tone(self.phase / (2 * math.pi), self.frequency, signal.shape[1], signal)

    def front_end(self, signal: Tensor, noise: Tensor | White | None) -> Tensor:
        """Noise, I/Q imbalance, DC and gain, for a `signal` that is on its carrier."""
        if isinstance(noise, Tensor):
            signal, noise = signal + noise, None
        return choose("front_end", signal.device)(
            signal, self.rx_image, self.dc, self.gain, *noise or (None, None)
        )

    def undo(self, x: Tensor) -> Tensor:
        """The inverse of `apply`, with the noise left in."""
        x, image = x / self.gain[:, None] - self.dc[:, None], self.rx_image[:, None]
        return (x - image * x.conj()) / (1 - power(image)) * self.carrier(x.shape[1]).conj()


def _restored(impairments: dict[str, Tensor]) -> Channel:
    count = impairments["gain"].numel()
    ideal, channel = vars(Channel.ideal(count)), Channel.ideal(count, **impairments)
    fits = all(
        (v.shape, v.dtype) == (ideal[name].shape, ideal[name].dtype) for name, v in impairments.items()
    )
    if not (
        fits and count and channel.compression.min() >= 0 and channel.clock.abs().max() <= MOST_CLOCK_ERROR
    ):
        raise ValueError("the stored channels have the wrong shape, or are out of range")
    return channel


# An impairment that no window has is left out, so a new kind of impairment needs no new format.
CHANNEL = Layout(
    _restored,
    {"impairments": dict[str, Tensor]},
    lambda channel: {"impairments": {k: v for k, v in vars(channel).items() if k == "gain" or v.any()}},
)
