"""`Background`: what a receiver hears with nothing on the air. It is steady through a fake."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.idle_air import ENVELOPE_STEP
from reformer.dsp.phasors import tone
from reformer.store import Layout
from reformer_kernels.random import complex_normal, derive, uniform

_PHASES, _CLICKS = -1, -2  # streams of a fake's key that no sample of its noise uses


@dataclass(frozen=True)
class Background:
    """v[n] = coloured Gaussian noise + sum_s a_s exp(2 pi j (f_s n + u_s)) + dc, at a power of 1.

    There is a row for each capture, or one for all. The phases u_s are drawn for each fake.
    """

    colour: Tensor = field(default_factory=lambda: torch.ones(1, 1))  # (R, F) power in each band, FFT order
    spur_frequencies: Tensor = field(default_factory=lambda: torch.zeros(1, 0))  # (R, S) cycles a sample
    spur_amplitudes: Tensor = field(default_factory=lambda: torch.zeros(1, 0))  # (R, S)
    dc: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.complex64))  # (R,)
    envelope: Tensor = field(
        default_factory=lambda: torch.ones(1, 1)
    )  # (R, E) the power of clicks, in a loop
    # (R, F) or none: as `colour`, for an interferer of steady magnitude, such as an FM station
    wanderer: Tensor = field(default_factory=lambda: torch.zeros(1, 0))

    def __post_init__(self) -> None:
        tables = self.colour, self.spur_frequencies, self.spur_amplitudes, self.envelope, self.wanderer
        fits = all(t.dtype == torch.float32 and t.ndim == 2 and t.shape[:1] == self.dc.shape for t in tables)
        fits = fits and self.dc.dtype == torch.complex64 and tables[1].shape == tables[2].shape
        if not (
            fits
            and (self.colour >= 0).all()
            and self.envelope.min() >= 0
            and (self.wanderer >= 0).all()
            and self.colour.any()
        ):
            raise ValueError("a receiver's background has the wrong shape")

    @property
    def is_white(self) -> bool:
        return self.colour.numel() == 1

    def draw(self, keys: Tensor, length: int, rows: Tensor | None = None) -> Tensor:
        """(N, length) for keys (N,). Any whole numbers (N,) pick the `rows`; by default the first is used."""
        noise, device = complex_normal(keys, length), keys.device
        if self.is_white:
            return noise
        rows = keys.new_zeros(1) if rows is None else rows % len(self.dc)
        white, noise = noise, _coloured(noise, self.colour.to(device)[rows])
        if (steps := self.envelope.shape[1]) > 1:
            first = (uniform(keys, _CLICKS) * steps * ENVELOPE_STEP).long()
            places = (first[:, None] + torch.arange(length, device=device)) // ENVELOPE_STEP % steps
            noise = noise * self.envelope.to(device).sqrt().take(places + steps * rows[:, None])
        if self.wanderer.shape[1]:  # a limiter leaves narrow noise its spectrum, near enough
            band = self.wanderer.to(device)[rows]
            noise = (
                noise
                + _coloured(white.conj() * white.roll(1, 1).sgn(), band).sgn()
                * band.mean(1, keepdim=True).sqrt()
            )
        if count := self.spur_frequencies.shape[1]:
            rows = rows.expand(len(keys))
            phases = uniform(derive(keys, _PHASES)[:, None], torch.arange(count, device=device))
            amplitudes, frequencies = (
                t.to(device)[rows] for t in (self.spur_amplitudes, self.spur_frequencies)
            )
            noise = noise + tones(amplitudes, phases, frequencies, length) + self.dc.to(device)[rows, None]
        return noise


def _coloured(spectra: Tensor, bands: Tensor) -> Tensor:
    gains = F.interpolate(bands[None], spectra.shape[1], mode="linear")[0].sqrt()
    return torch.fft.ifft(spectra * gains, norm="ortho")


def tones(amplitudes: Tensor, phases: Tensor, frequencies: Tensor, length: int) -> Tensor:
    """(N, length): sums of tones, each (N, S). With n = side i + j, they are one matrix product over s."""
    side, shape = int(length**0.5) + 1, (*amplitudes.shape, -1)
    near = tone(torch.zeros_like(phases).flatten(), frequencies.flatten(), side).reshape(shape)
    far = tone(phases.flatten(), side * frequencies.double().flatten(), side).reshape(shape)
    return ((far * amplitudes[..., None]).mT @ near).flatten(1)[:, :length]


BACKGROUND = Layout(
    Background,
    dict.fromkeys(("colour", "spur_frequencies", "spur_amplitudes", "dc", "envelope", "wanderer"), Tensor),
)
