"""Band-limited interpolation of windows, each at a rate of its own."""

import math

import scipy.fft
import torch
from torch import Tensor

from reformer.dsp.phasors import phasor
from reformer_kernels.backends import choose

EDGE = 64  # samples by which each end is continued and faded, so that nothing wraps round
FINE = 4  # points for each sample: a cubic through them errs by -49 dB at 0.4 cycles a sample, -73 dB at 0.2
TRANSITION = 0.1  # of a lower rate's band, in which the anti-alias filter falls from 1 to 0


def mirror_images(x: Tensor, count: int, fade: bool = False) -> tuple[Tensor, Tensor]:
    """The `count` samples before windows (N, L), and those after: each end's mirror image in time and phase.

    x[-n] = conj(x[n]) x[0] / conj(x[0]) keeps the spectrum, and carries a tone on unbroken. Beyond L - 1
    samples there are zeros.
    """
    last, outwards = x.shape[1] - 1, torch.arange(1, count + 1)
    sizes = torch.cos(math.pi / 2 / count * outwards).square() if fade else torch.ones(count)
    sizes, inwards = sizes * (outwards <= last), outwards.clamp(max=last)
    places = torch.cat([inwards.flip(0), last - inwards]).to(x.device)
    turns = x[:, :: max(last, 1), None].sgn().square() * torch.stack([sizes.flip(0), sizes]).to(x.device)
    images = x.index_select(1, places).view(len(x), 2, count).conj_physical() * turns
    return images[:, 0], images[:, 1]


def mirrored(x: Tensor, before: int, after: int) -> Tensor:
    """Windows (N, L) with each end continued by its mirror image."""
    early, late = mirror_images(x, count := max(before, after))
    return torch.cat([early[:, count - before :], x, late[:, :after]], 1)


def ring(x: Tensor) -> Tensor:
    """Windows (N, L) as periods of a quick FFT size. Each end fades into the zeros between them."""
    early, late = mirror_images(x, EDGE, fade=True)
    spare = scipy.fft.next_fast_len(x.shape[1] + 2 * EDGE) - x.shape[1] - 2 * EDGE
    return torch.cat([x, late, x.new_zeros(len(x), spare), early], 1)


def anti_alias(frequency: Tensor, step: float) -> Tensor:
    """The response at `frequency`, in cycles a sample, of the filter for samples `step` apart."""
    fall = ((2 * step * frequency.abs() - 1) / TRANSITION + 1).clamp(0, 1)
    return torch.cos(math.pi / 2 * fall).square()


def resample(x: Tensor, length: int, step: float, error: Tensor | None = None) -> Tensor:
    """y[n] = x(n step (1 + error)) for n below `length`, from windows (N, L) and a float64 `error` (N,).

    With the window's FFT X of size P, x(t) = sum_k X[k] exp(2 pi j k t / P) / P. At evenly spaced times that
    is a chirp z-transform, which k n = (k^2 + n^2 - (n - k)^2) / 2 turns into a convolution. For a
    clock error alone it is quicker to interpolate between the points of a finer grid.
    """
    spectra = torch.fft.fft(ring(x), norm="forward")
    size = spectra.shape[1]
    if step == 1 and error is not None:
        half, zeros = (size + 1) // 2, spectra.new_zeros(len(x), (FINE - 1) * size)
        fine = torch.fft.ifft(torch.cat([spectra[:, :half], zeros, spectra[:, half:]], 1), norm="forward")
        return choose("interpolate", x.device)(fine, FINE, error.float().to(x.device), length)
    reach = min((size - 1) // 2, math.ceil(size / (2 * step)))
    band = torch.cat([spectra[:, size - reach :], spectra[:, : reach + 1]], 1)
    if step > 1:
        band *= anti_alias(torch.arange(-reach, reach + 1) / size, step).to(x.device)

    lags = torch.arange(-reach, length + reach, dtype=torch.float64, device=x.device)
    half = step / size / 2
    chirp = phasor(lags.square() * (half if error is None else (half + half * error[:, None]).to(x.device)))
    total = scipy.fft.next_fast_len(len(lags))
    weighted = torch.fft.fft(band * chirp[..., : band.shape[1]], total)
    summed = torch.fft.ifft(weighted * torch.fft.fft(chirp.conj_physical(), total))
    return summed[:, 2 * reach : 2 * reach + length] * chirp[..., reach : reach + length]
