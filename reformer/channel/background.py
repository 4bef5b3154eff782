"""`Background`: what a receiver hears with nothing on the air. It is steady through a fake."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.idle_air import ENVELOPE_STEP
from reformer.dsp.phasors import tone
from reformer.store import Layout
from reformer_kernels.random import complex_normal, uniform

_DELAY, _PHASE, _CLICKS = -1, -2, -3  # streams of a fake's key that no sample of its noise uses
SPUR_DELAYS = (
    512  # samples: spurs keep their real phases over this long, so that harmonics add up as they did
)
_NONE, _NO_AMPLITUDES, _NO_DC = torch.zeros(1, 0).float(), torch.zeros(1, 0).cfloat(), torch.zeros(1).cfloat()


@dataclass(frozen=True)
class Background:
    """v[n] = e[n] coloured noise + an interferer + sum_s a_s exp(2 pi j (f_s (n - d) + u)) + dc, of power 1.

    There is a row for each capture, or one for all. The delay d and the phase u are drawn for each fake.
    """

    colour: Tensor = field(default_factory=lambda: torch.ones(1, 1))  # (R, F) power in each band, FFT order
    spur_frequencies: Tensor = _NONE  # (R, S) cycles a sample
    spur_amplitudes: Tensor = _NO_AMPLITUDES  # (R, S)
    dc: Tensor = _NO_DC  # (R,)
    envelope: Tensor = _NONE  # (R, E) or none: e^2 for impulsive noise, played in a loop
    wanderer: Tensor = _NONE  # (R, F) or none: as `colour`, for an interferer of steady magnitude

    def __post_init__(self) -> None:
        powers, spurs = (self.colour, self.envelope, self.wanderer), self.spur_frequencies
        fits = all(t.dtype == torch.float32 and t.shape[:-1] == self.dc.shape for t in (*powers, spurs))
        fits = fits and self.dc.ndim == 1 and spurs.shape == self.spur_amplitudes.shape
        fits = fits and self.dc.dtype == self.spur_amplitudes.dtype == torch.complex64
        if not (fits and all((each >= 0).all() for each in powers) and self.colour.any()):
            raise ValueError("a receiver's background has the wrong shape")

    @property
    def is_white(self) -> bool:
        return self.colour.numel() == 1

    def draw(self, keys: Tensor, length: int, rows: Tensor | None = None) -> Tensor:
        """(N, length) for keys (N,). Any whole numbers (N,) pick the `rows`; by default the first is used."""
        white, device = complex_normal(keys, length), keys.device
        if self.is_white:
            return white
        rows = keys.new_zeros(1) if rows is None else rows % len(self.dc)
        noise = _coloured(white, self.colour.to(device)[rows])
        if steps := self.envelope.shape[1]:
            first = (uniform(keys, _CLICKS) * steps).long()
            places = (first[:, None] + torch.arange(-(-length // ENVELOPE_STEP), device=device)) % steps
            gains = self.envelope.to(device).sqrt().take(places + steps * rows[:, None])
            noise *= gains.repeat_interleave(ENVELOPE_STEP, 1)[:, :length]
        if self.wanderer.shape[1]:  # a limiter leaves narrow noise its spectrum, near enough
            band = self.wanderer.to(device)[rows]
            noise += _coloured(white.roll(length // 2, 1), band).sgn() * band.mean(1, keepdim=True).sqrt()
        if self.spur_frequencies.shape[1]:
            rows, u = (
                rows.expand(len(keys)),
                uniform(keys[:, None], torch.tensor([_DELAY, _PHASE], device=device)),
            )
            frequencies = self.spur_frequencies.to(device)[rows]
            phases = u[:, 1:] - frequencies * u[:, :1] * SPUR_DELAYS
            noise += tones(self.spur_amplitudes.to(device)[rows], phases, frequencies, length)
            noise += self.dc.to(device)[rows, None]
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
