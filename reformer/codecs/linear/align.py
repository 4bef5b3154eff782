"""Line short windows up with a constellation by trying every gain, carrier offset and phase.

A few dozen symbols of a dense constellation make no line at its order of symmetry, but only one alignment
puts them all near codes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.codecs.symbols.constellation import Constellation
from reformer.dsp.phasors import phasor, power

HARMONICS, PHASES, GAINS = 12, 32, 9
RADII, RADIUS_STEP = 160, 1 / 64
GRID_ERROR = 2e-3  # the variance that these steps leave
TIMING_ERROR = 0.1  # over the symbols' count: the variance that their blindly found timing leaves
MOST_GAIN_SPREAD = 0.3  # as a logarithm: a far and rare code must not stretch the gains until they overflow
CELLS_AT_ONCE = 1 << 20


class Alignment(NamedTuple):
    """One entry a window."""

    gain: Tensor
    offset: Tensor  # cycles a symbol
    phase: Tensor  # radians at the first symbol
    evidence: Tensor  # the log-likelihood of the symbols, averaged over all alignments


def align(z: Tensor, constellation: Constellation, variance: float, search_range: float) -> Alignment:
    """For symbols (N, K) of about power 1, whose carrier is within `search_range` cycles a symbol."""
    order, count = constellation.order, z.shape[1]
    table = _harmonics(
        constellation, variance + constellation.excess_variance + GRID_ERROR + TIMING_ERROR / max(count, 64)
    )
    # A window's power is only as steady as the mean of its few symbols'.
    unsteady = (constellation.weights * (power(constellation.codes) - 1).square()).sum()
    deviations = torch.linspace(-3, 3, GAINS)
    gains = (deviations * (0.5 * (unsteady / count).sqrt() + 0.01).clamp(max=MOST_GAIN_SPREAD)).exp()
    log_prior = (-deviations.square() / 2).log_softmax(0) - 2 * count * gains.log()
    most = min(math.ceil(search_range * order * HARMONICS * count), HARMONICS * count // 2)
    offsets = torch.arange(-most, most + 1) / (order * HARMONICS * count)

    multiples, time = torch.arange(HARMONICS + 1), torch.arange(count) - (count - 1) / 2
    drifts = phasor(-order * multiples[:, None, None] * time[:, None] * offsets)  # (H, K, F)
    phases = torch.view_as_real(phasor(multiples[:, None] * torch.arange(PHASES) / PHASES)).mT.flatten(0, 1)
    best, evidence = [], []
    for part in z.split(max(1, CELLS_AT_ONCE // (GAINS * len(offsets) * PHASES))):
        radii = (part.abs()[:, None] / gains[:, None] / RADIUS_STEP).round().long().clamp(max=RADII - 1)
        terms = (
            table[:, radii]
            * phasor(part.angle() * (order / (2 * math.pi)) * multiples[:, None, None])[:, :, None]
        )
        sums = (terms.flatten(1, 2) @ drifts).permute(1, 2, 0).contiguous()
        scores = (torch.view_as_real(sums).flatten(2) @ phases).view(len(part), GAINS, -1)
        scores = scores.add_(log_prior[:, None]).flatten(1)
        top, where = scores.max(1)
        best.append(where)
        evidence.append(top + scores.sub_(top[:, None]).clamp_(min=-30).exp_().sum(1).log())
    gain, offset, phase = torch.unravel_index(torch.cat(best), (GAINS, len(offsets), PHASES))
    at_first = 2 * math.pi * (phase / (PHASES * order) + offsets[offset] * time[0])
    return Alignment(
        gains[gain], offsets[offset], at_first, torch.cat(evidence) - math.log(len(offsets) * PHASES)
    )


def _harmonics(constellation: Constellation, spread: float) -> Tensor:
    """(H, RADII): on each circle, the Fourier series of the log-density in the angle times the order."""
    angles = torch.arange(4 * HARMONICS) / (4 * HARMONICS * constellation.order)
    points = torch.outer(phasor(angles), RADIUS_STEP * torch.arange(RADII))
    scores = constellation.weights.log() - power(points[..., None] - constellation.codes) / spread
    # The floor keeps one stray symbol from deciding, and the series short.
    density = (scores.exp().sum(2) / spread + 0.003).log()
    series = torch.fft.rfft(density, dim=0, norm="forward")[: HARMONICS + 1]
    return torch.cat([series[:1], 2 * series[1:]])
