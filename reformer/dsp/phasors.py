"""Power and phase of complex samples. Phases are in cycles, and frequencies in cycles a sample."""

import math

import torch
from torch import Tensor

from reformer_kernels.backends import choose

SILENT = 1e-18  # an amplitude whose square float32 still holds


def power(x: Tensor) -> Tensor:
    """|x|^2, without the square root that `abs` takes."""
    return choose("power", x.device)(x)


def moment(x: Tensor, order: int, on: Tensor | None = None) -> Tensor:
    """Each row's mean magnitude (order 1) or power (order 2) where the mask `on` is true, or else 0."""
    return choose("moment", x.device)(x, order, on)


def scaled(x: Tensor, gains: Tensor) -> Tensor:
    """Rows times real `gains` (N,), without the complex product that torch would make of it."""
    return torch.view_as_complex(torch.view_as_real(x.resolve_conj()) * gains[:, None, None])


def looked_up(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]` on the indices' device, several times as fast."""
    return table.to(indices.device).index_select(0, indices.flatten()).view(indices.shape)


def rms(x: Tensor) -> Tensor:
    return moment(x, 2).sqrt().clamp(min=SILENT)


def normalised(x: Tensor) -> Tensor:
    """Each row at a power of 1."""
    return x / rms(x)[..., None]


def phasor(cycles: Tensor) -> Tensor:
    """exp(2 pi j cycles) in complex64, exact for many cycles if they come in float64."""
    return choose("phasor", cycles.device)(cycles)


def tone(phase: Tensor, frequency: Tensor, count: int, signal: Tensor | None = None) -> Tensor:
    """(N, count): `phasor(phase + frequency k)` from (N,) of each, times `signal` if there is one."""
    return choose("tone", frequency.device)(phase, frequency, count, signal)


def vco(steps: Tensor, scale: Tensor, anchor: int = 0, signal: Tensor | None = None) -> Tensor:
    """`phasor(scale x the steps since anchor)` times `signal`. `scale` is (N,), the rest (N, L)."""
    return choose("vco", steps.device)(steps, scale, anchor, signal)


def derotate(x: Tensor, frequency: Tensor) -> Tensor:
    """Windows with each one's `frequency` (N,) moved to 0."""
    return tone(torch.zeros_like(frequency), -frequency, x.shape[1], x)


def phase_of(x: Tensor) -> Tensor:
    return x.angle() / (2 * math.pi)


def unit(x: Tensor) -> Tensor:
    """x / |x|, and 1 for 0."""
    return torch.where(x == 0, 1, x.sgn())


def wrap(cycles: Tensor) -> Tensor:
    return cycles - cycles.round()


def discriminator(x: Tensor) -> Tensor:
    """The instantaneous frequency arg(x[n] conj(x[n - 1])) / 2 pi. Sample 0 repeats sample 1."""
    steps = phase_of(x[..., 1:] * x[..., :-1].conj())
    return torch.cat([steps[..., :1], steps], -1)


def unwrapped(x: Tensor) -> Tensor:
    """The phase of `x`, with no jumps of a whole cycle."""
    steps = discriminator(x)
    return phase_of(x[..., :1]) + steps.cumsum(-1) - steps[..., :1]


def doubled(spectra: Tensor) -> Tensor:
    """The signals (N, 2 L) of FFTs (N, L), at twice their rate."""
    positive, negative = spectra.tensor_split(2, 1)
    return 2 * torch.fft.ifft(torch.cat([positive, torch.zeros_like(spectra), negative], 1))
