"""When a transmission is on; and, where its tokens hold their receiver's noise, how much of it is noise."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import moment, power
from reformer.dsp.resample import ring
from reformer.dsp.spectrum import noise_power

SMOOTHING = 17  # samples over which power is averaged: noise alone then scatters by a quarter
AT_FLOOR = 2  # times the noise: a smoothed power below this may be noise alone
DEEP = 0.01  # of the highest power: below this, a signal with no noise is off
LEAST_GAPS = 0.05  # the share of a window at the floor, from which it counts as keyed on and off
LEAST_CONTRAST = 6  # of its highest power over the floor, which noise alone does not reach
HALF_AMPLITUDE = 0.25  # of the highest power: a first guess at what is on
EDGE_LEVEL = 0.4  # of the power while on, where a smoothed edge is cut; below a half, to allow for ripple
BANDS, LEAST_BINS = 128, 17  # of a smoothed spectrum, and the bins in each
CLEAR = 2.5  # times the noise's density, above which a band holds signal


class Activity(NamedTuple):
    on: Tensor | None  # (N, L) mask; None if it is on throughout
    noise: Tensor | None  # (N,) the power of the noise in the signal; None if there is none


def within(spans: Tensor, length: int, device: torch.device) -> Tensor:
    """(N, length) mask of the samples in any of the [start, stop) spans (N, B, 2)."""
    edges = spans.flatten(1).to(device)
    signs = torch.tensor([1, -1] * spans.shape[1], dtype=torch.int32, device=device).expand_as(edges)
    steps = signs.new_zeros(len(spans), length + 1).scatter_add_(1, edges, signs)
    return steps[:, :length].cumsum(1, dtype=torch.int32) > 0


def pulses_on(x: Tensor) -> Tensor:
    """(N, L) mask of where pulses, with no noise and a power of about 1, are above half their amplitude."""
    powers = power(x)
    return powers > HALF_AMPLITUDE * powers.amax(1, keepdim=True).clamp(DEEP, 1)


def measure_activity(x: Tensor) -> Activity:
    """A window is on throughout, unless it has both gaps at the noise floor and bursts well above it."""
    powers, length = power(x), x.shape[1]
    floor, smooth = noise_power(x, powers)[:, None], _smoothed(powers, SMOOTHING)
    top = smooth.amax(1, keepdim=True)
    deep = floor.add(top, alpha=DEEP / AT_FLOOR)  # what a gap may hold
    gaps = (smooth < AT_FLOOR * deep).sum(1, keepdim=True)
    keyed = (gaps > LEAST_GAPS * length) & (top > LEAST_CONTRAST * floor)
    level = moment(x, 2, smooth > floor.lerp(top, HALF_AMPLITUDE))[:, None]
    on = smooth > floor.lerp(level, EDGE_LEVEL).where(keyed, -1)
    # Away from the edges of bursts, the gaps show the noise itself, whatever its colour.
    quiet = (smooth < AT_FLOOR * (deep + floor)) > _widened(on)
    return Activity(on, moment(x, 2, quiet).where(quiet.sum(1) > 2 * SMOOTHING, floor[:, 0]))


def cleaned(x: Tensor, activity: Activity) -> Tensor:
    """`x` without the noise in its gaps and beside its band.

    With the smoothed spectrum S and the noise's density V, a band passes sqrt(1 - V / S) if S > CLEAR V.
    """
    if activity.noise is None or activity.on is None:
        return x
    gate = _smoothed(_widened(activity.on).float(), SMOOTHING)
    spectra = torch.fft.fft(ring(x * gate))
    size = spectra.shape[1]
    bins = max(LEAST_BINS, size // BANDS) | 1
    density = _smoothed(F.pad(power(spectra)[:, None], (bins // 2,) * 2, "circular")[:, 0], bins)
    density, floor = (
        density[:, bins // 2 : bins // 2 + size],
        (activity.noise * gate.square().sum(1))[:, None],
    )
    # A signal that is nowhere clear keeps its strongest bands.
    clear = density > torch.minimum(CLEAR * floor, density.amax(1, keepdim=True) / 2)
    gains = ((1 - floor / density.clamp(min=1e-30)).clamp(min=0) * clear).sqrt()
    return torch.fft.ifft(spectra * gains)[:, : x.shape[1]] * gate.ceil()


def _smoothed(values: Tensor, count: int) -> Tensor:
    """The mean of each `count` neighbours along rows, an odd number. Sums in float64 keep the small ones."""
    sums = F.pad(values, (count // 2 + 1, count // 2)).cumsum(1, dtype=torch.float64)
    places = torch.arange(values.shape[1])
    counts = places.clamp(max=count // 2) + 1 + places.flip(0).clamp(max=count // 2)
    return (sums[:, count:] - sums[:, :-count]).float() / counts.to(values.device)


def _widened(mask: Tensor) -> Tensor:
    """By SMOOTHING samples, half at each edge."""
    sums = F.pad(mask, (SMOOTHING // 2 + 1, SMOOTHING // 2)).cumsum(1, dtype=torch.int32)
    return sums[:, SMOOTHING:] > sums[:, :-SMOOTHING]
