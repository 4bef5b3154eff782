"""Band-limited interpolation of windows, each at a rate of its own."""

import math

import scipy.fft
import torch
from torch import Tensor

from reformer.dsp.phasors import phasor

EDGE = 64  # samples by which each end is continued and faded, so that nothing wraps round
TRANSITION = 0.1  # of a lower rate's band, in which the anti-alias filter falls from 1 to 0


def mirrored(x: Tensor, before: int, after: int) -> Tensor:
    """Windows (N, L) with each end continued by its mirror image in time and phase.

    x[-n] = conj(x[n]) x[0] / conj(x[0]) keeps the spectrum, and carries a tone on unbroken. Beyond L - 1
    samples there are zeros.
    """
    early = x[:, 1 : before + 1].flip(1).conj() * x[:, :1].sgn().square()
    late = x[:, -after - 1 : -1].flip(1).conj() * x[:, -1:].sgn().square()
    missing = (before - early.shape[1], after - late.shape[1])
    joined = torch.cat([early, x, late], 1)
    return torch.nn.functional.pad(joined, missing) if any(missing) else joined


def faded_ends(x: Tensor, edge: int = EDGE) -> Tensor:
    """(N, L + 2 edge): `mirrored`, and fading to zero over each continuation."""
    time = torch.arange(x.shape[1] + 2 * edge, device=x.device)
    rise = (torch.minimum(time, time.flip(0)) / edge).clamp(max=1)
    return mirrored(x, edge, edge) * torch.sin(math.pi / 2 * rise).square()


def anti_alias(frequency: Tensor, step: float) -> Tensor:
    """The response at `frequency`, in cycles a sample, of the filter for samples `step` apart."""
    fall = ((2 * step * frequency.abs() - 1) / TRANSITION + 1).clamp(0, 1)
    return torch.cos(math.pi / 2 * fall).square()


def resample(x: Tensor, length: int, step: float, error: Tensor | None = None) -> Tensor:
    """y[n] = x(n step (1 + error)) for n below `length`, from windows (N, L) and each one's `error` (N,).

    With the window's FFT X of size P, x(t) = sum_k X[k] exp(2 pi j k t / P) / P. At evenly spaced times that
    is a chirp z-transform, which k n = (k^2 + n^2 - (n - k)^2) / 2 turns into a convolution.
    """
    size = scipy.fft.next_fast_len(x.shape[1] + 2 * EDGE)
    reach = min((size - 1) // 2, math.ceil(size / (2 * step)))
    bins = torch.arange(-reach, reach + 1, device=x.device)
    band = torch.fft.fft(faded_ends(x), size, norm="forward").index_select(1, bins % size)
    response = phasor(bins.double() * (EDGE / size))  # back to the window's own sample 0
    if step > 1:
        response = response * anti_alias(bins / size, step)

    lags = torch.arange(-reach, length + reach, dtype=torch.float64, device=x.device)
    rate = step / size if error is None else step / size * (1 + error.double()[:, None])
    chirp = phasor(rate / 2 * lags.square())
    total = scipy.fft.next_fast_len(len(lags))
    weighted = torch.fft.fft(band * (response * chirp[..., : len(bins)]), total)
    summed = torch.fft.ifft(weighted * torch.fft.fft(chirp.conj(), total))
    return summed[:, 2 * reach : 2 * reach + length] * chirp[..., reach : reach + length]
