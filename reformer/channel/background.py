"""`Background`: what a receiver hears with nothing on the air. It is steady through a fake."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.idle_air import ENVELOPE_STEP
from reformer.dsp.phasors import SILENT, phase_of, phasor, tone, vco
from reformer.store import Layout
from reformer_kernels.random import complex_normal, uniform

_STREAMS = torch.arange(-1, -5, -1, device="cpu")[:, None]  # of a fake's key that no sample of its noise uses
SPUR_DELAYS = 512  # samples: spurs keep their real phases this long, so that harmonics add up as they did
_NONE, _NO_AMPLITUDES = torch.zeros(1, 0).float(), torch.zeros(1, 0).to(torch.complex64)


@dataclass(frozen=True)
class Background:
    """v[n] = e[n] coloured noise + an interferer + sum_s a_s exp(2 pi j (f_s (n - d) + u)), of power 1.

    There is a row for each capture, or one for all. The delay d and the phase u are drawn for each fake.
    DC does not follow the noise's level, and is the `Channel`'s.
    """

    colour: Tensor = field(default_factory=lambda: torch.ones(1, 1))  # (R, F) power in each band, FFT order
    spur_frequencies: Tensor = _NONE  # (R, S) cycles a sample
    spur_amplitudes: Tensor = _NO_AMPLITUDES  # (R, S)
    envelope: Tensor = _NONE  # (R, E) or none: e^2 for impulsive noise, played in a loop
    wanderer: Tensor = _NONE  # (R, F) or none: as `colour`, for an interferer of steady magnitude

    def __post_init__(self) -> None:
        powers, spurs = (self.colour, self.envelope, self.wanderer), self.spur_frequencies
        fits = all(t.dtype == torch.float32 and t.ndim == 2 for t in (*powers, spurs))
        fits = fits and len({len(t) for t in (*powers, spurs)}) == 1
        fits = fits and (self.spur_amplitudes.shape, self.spur_amplitudes.dtype) == (
            spurs.shape,
            torch.cfloat,
        )
        if not (fits and all((each >= 0).all() for each in powers) and self.colour.any()):
            raise ValueError("a receiver's background has the wrong shape")

    @property
    def is_white(self) -> bool:
        return self.colour.numel() == 1

    def draw(
        self, keys: Tensor, length: int, rows: Tensor | None = None, device: torch.device | None = None
    ) -> Tensor:
        """(N, length) for keys (N,). Any whole numbers (N,) pick the `rows`; by default the first is used."""
        device = device or keys.device
        white = complex_normal(keys.to(device), length)
        if self.is_white:
            return white
        # What fakes of one capture share is worked out once.
        rows = torch.zeros(1, dtype=torch.long) if rows is None else rows.cpu() % len(self.colour)
        used, which = rows.unique(return_inverse=True)
        noise = _coloured(white, self.colour[used], which)
        if not (self.envelope.numel() or self.wanderer.numel() or self.spur_frequencies.numel()):
            return noise
        delay, phase, clicks, own_phase = uniform(keys.cpu(), _STREAMS)
        if period := ENVELOPE_STEP * self.envelope.shape[1]:
            loops = self.envelope[used].sqrt()[:, torch.arange(period + length) % period // ENVELOPE_STEP]
            noise *= _cuts(loops.to(device), which, clicks * period, length)
        if self.wanderer.shape[1]:
            level = (self.wanderer[used].mean(1).sqrt()[which] * phasor(own_phase))[:, None].to(device)
            noise.addcmul_(_wandering(white.roll(length // 2, 1), self.wanderer[used], which), level)
        if self.spur_frequencies.shape[1]:
            spurs = _tones(self.spur_amplitudes[used], self.spur_frequencies[used], SPUR_DELAYS + length)
            spurs = _cuts(spurs.to(device), which, delay * SPUR_DELAYS, length)
            noise.addcmul_(spurs, phasor(phase)[:, None].to(device))
        return noise


def _coloured(spectra: Tensor, bands: Tensor, which: Tensor) -> Tensor:
    gains = F.interpolate(bands[None], spectra.shape[1], mode="linear")[0].sqrt().to(torch.complex64)
    gains = gains.index_select(0, which) if spectra.is_cpu else gains.to(spectra.device)[which]
    return torch.fft.ifft(spectra * gains, norm="ortho")


def _wandering(spectra: Tensor, bands: Tensor, which: Tensor) -> Tensor:
    """A carrier under Gaussian FM, with the centre and the rms width s of `bands`.

    Its deviation is s, and so is the width of its modulation's spectrum.
    """
    f = ((torch.arange(bands.shape[1]) + 0.5) / bands.shape[1] + 0.5) % 1 - 0.5
    mean = (bands * phasor(f)).sum(1) / (bands.sum(1) + SILENT)  # exp(2 pi j centre - 2 (pi s)^2)
    width = (-2 * mean.abs().clamp(0.5, 1).log()).sqrt().div(2 * math.pi).clamp(min=0.5 / len(f))[:, None]
    shape = (-0.5 * (f / width).square()).exp()
    steps = _coloured(spectra, 2 * width.square() * shape / shape.mean(1, keepdim=True), which).real
    centre = phase_of(mean)[which, None].to(spectra.device)
    return vco(steps + centre, torch.ones(len(spectra), device=spectra.device))


def _cuts(table: Tensor, rows: Tensor, starts: Tensor, length: int) -> Tensor:
    """(N, length) from the `rows` of `table`, each from its start on."""
    return table.unfold(1, length, 1)[rows, starts.long()]


def _tones(amplitudes: Tensor, frequencies: Tensor, length: int) -> Tensor:
    """(R, length): sums of tones, each (R, S). With n = side i + j, they are one matrix product over s."""
    side, shape, steps = int(length**0.5) + 1, (*amplitudes.shape, -1), frequencies.double().flatten()
    near, far = (tone(0 * steps, each, side).reshape(shape) for each in (steps, side * steps))
    return ((far * amplitudes[..., None]).mT @ near).flatten(1)[:, :length]


BACKGROUND = Layout(
    Background,
    dict.fromkeys(("colour", "spur_frequencies", "spur_amplitudes", "envelope", "wanderer"), Tensor),
)
