"""From OFDM windows to their grid of symbols by subcarriers, and which subcarriers are in use."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.dsp.ofdm_timing import Run
from reformer.dsp.phasors import derotate, phasor, power, wrap

LEAKAGE = 0.003  # of a used subcarrier's power, that an empty one may hold at any SNR
WIDEST_NULL = 0.06  # of the FFT: a wider gap is a guard band, not a null at DC
EDGE_NATS = 4.0  # the price of an edge between used and empty subcarriers
ROAMING_NATS = 2.0  # times log(1 + spacings), the price of a carrier away from the usual one


class Grid(NamedTuple):
    """Symbol m of a window starts at sample first + m (fft_size + prefix)."""

    bins: Tensor  # (N, M, fft_size), by a unitary FFT with each symbol's phase taken at its prefix's end
    on: Tensor  # (N, M): the symbols of the run
    first: Tensor  # (N,), up to 0
    samples: Tensor  # (N, M, fft_size): where in the window each FFT's input lies, or would
    shift: Tensor  # (N, M): by how many samples each FFT starts before its prefix's end

    def mean_power(self) -> Tensor:
        """(N, fft_size) over the run."""
        return (power(self.bins) * self.on[..., None]).sum(1) / self.on.sum(1, keepdim=True).clamp(min=1)


def demodulate(x: Tensor, fft_size: int, run: Run, offset: Tensor) -> Grid:
    """`offset` (N,) is the carrier in spacings. An FFT starts mid-prefix, clear of both neighbours."""
    length, prefix = x.shape[1], run.prefix[:, None]
    period = fft_size + prefix
    first = -(-run.start[:, None] % period)
    starts = first + period * torch.arange(math.ceil(length / int(period.min())) + 1)
    on = (starts >= run.start[:, None]) & (starts < run.start[:, None] + run.symbols[:, None] * period)
    middle = (starts.clamp(min=0) + (starts + prefix).clamp(max=length - fft_size) + 1) // 2
    begins = middle.clamp(starts, starts + prefix)
    samples, shift = begins[..., None] + torch.arange(fft_size), starts + prefix - begins
    inside = samples.clamp(0, length - 1)
    bodies = derotate(x, offset / fft_size).gather(1, inside.flatten(1)).view(samples.shape) * (
        inside == samples
    )
    bins = torch.fft.fft(bodies, norm="ortho") * phasor(shift[..., None] * torch.arange(fft_size) / fft_size)
    return Grid(bins, on & (inside == samples).all(2), first[:, 0], samples, shift)


def carrier_offsets(x: Tensor, run: Run, template: Tensor, usual: float) -> Tensor:
    """(N,): the carriers, in spacings, at which the subcarriers' powers best match `template` (fft_size,).

    The prefix gives the fraction. The whole number s has the least Whittle cost, M sum_k P[k + s] / T[k]
    for M symbols, where T is the template with the window's noise added.
    """
    size = len(template)
    near = usual + wrap(run.offset - usual)
    grid = demodulate(x, size, run, near)
    found = grid.mean_power()
    found = found / found.mean(1, keepdim=True).clamp(min=1e-30)
    coherence = run.coherence[:, None].clamp(0.1, 1)
    expected = (
        coherence * template / template.mean() + 1 - coherence + LEAKAGE * template.max() / template.mean()
    )
    costs = torch.fft.irfft(torch.fft.rfft(found) * torch.fft.rfft(1 / expected).conj(), size)
    shifts = torch.fft.fftfreq(size, 1 / size).round()
    return (
        near + shifts[(grid.on.sum(1, keepdim=True) * costs + ROAMING_NATS * shifts.abs().log1p()).argmin(1)]
    )


def used_carriers(levels: Tensor, symbols: int, noise: float) -> Tensor:
    """The used subcarriers, rising, from their mean `levels` (fft_size,) over so many symbols.

    A level P is that of a used subcarrier, S, rather than of the floor F, by the log-likelihood ratio
    symbols (P / F - P / S - log(S / F)). Viterbi's algorithm finds the best mask with a price on each edge.
    A band that lies across half the sample rate is opened at its widest gap.
    """
    strong = float(levels.square().sum() / levels.sum().clamp(min=1e-30))
    floor = max(
        min(noise, float(levels.where(levels < strong / 2, torch.nan).nanquantile(0.25).nan_to_num(noise))),
        LEAKAGE * strong,
        1e-30,
    )
    strong, size = max(strong, 2 * floor), len(levels)
    ratios = symbols * (levels / floor - levels / strong - math.log(strong / floor))
    leads = [0.0]  # of the best mask that ends in a used subcarrier, over the best that ends in an empty one
    for ratio in ratios.roll(size // 2).tolist():
        leads.append(min(max(leads[-1], -EDGE_NATS), EDGE_NATS) + ratio)
    used = [leads[-1] > 0]
    for lead in leads[-2:0:-1]:
        used.append(lead > (-EDGE_NATS if used[-1] else EDGE_NATS))
    carriers = torch.tensor(used[::-1]).nonzero()[:, 0] - size // 2
    gaps = carriers.diff(prepend=carriers[-1:] - size)
    if len(gaps) and gaps[0] == 1 and gaps.max() > WIDEST_NULL * size:
        carriers = torch.cat([carriers[gaps.argmax() :], carriers[: gaps.argmax()] + size])
    return carriers
