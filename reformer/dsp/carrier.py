"""Viterbi and Viterbi's carrier estimate: raised to their order of symmetry, symbols point one way."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phase_noise import PhaseTrack
from reformer.dsp.phasors import doubled, phase_of, phasor, power
from reformer.dsp.statistics import vertex

PADDING = 4  # of the FFTs
RINGS = 8
ORDERS = (1, 2, 4, 8, 16, 32)
SIGNIFICANT = 3.5  # deviations above the lines of symbols with random phases
WIDEST_BAND = 0.8  # symbol rates either side, that hold the signal
BLOCK_SYMBOLS = 16  # over which the line's phase is averaged: in fewer, QAM's own scatter would slip it
MOST_SCATTER = 0.3  # square radians in a block's phase: with more, unwrapping it slips
MINOR_ORDER = 0.1  # of the strongest order's line: a weaker one is its side effect


def lines(z: Tensor, weights: Tensor, order: int, search_range: float) -> tuple[Tensor, Tensor]:
    """Spectra (..., F) of weights (z / |z|)^order, at offsets (F,) within `search_range` cycles a symbol."""
    size = PADDING << (z.shape[-1] - 1).bit_length()
    most = min(math.ceil(search_range * order * size), size // 2)
    bins = torch.arange(-most, most + 1)
    spectra = torch.fft.fft(weights * phasor(order * phase_of(z)), size)
    return spectra[..., bins], bins / (order * size)


def strongest(spectra: Tensor, offsets: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """The carrier offset and the phase at the first symbol (radians) of each window's highest line."""
    peak = power(spectra).argmax(1).clamp(1, len(offsets) - 2)
    left, top, right = spectra.gather(1, peak[:, None] + torch.arange(-1, 2)).T
    shift = vertex(left.abs(), top.abs(), right.abs())
    phase = top.angle() + shift * (right * left.conj()).angle() / 2
    return offsets[peak] + shift * (offsets[1] - offsets[0]), phase / order


def wander(z: Tensor, weights: Tensor, order: int) -> Tensor | None:
    """(N, K): radians by which the carrier of lined-up symbols strays from steady, or None if it does not."""
    if z.shape[1] < 8 * BLOCK_SYMBOLS:
        return None
    line = weights * phasor(order * phase_of(z))
    track = PhaseTrack.measure(
        line, torch.ones_like(line), torch.zeros(len(z)), BLOCK_SYMBOLS
    ).with_own_noise()
    step = track.common_step()
    return (
        track.smoothed(torch.full((len(z),), step)) / order
        if step and track.noise.median() < MOST_SCATTER
        else None
    )


def find_carriers(
    z: Tensor, search_range: float, generator: torch.Generator, orders: tuple[int, ...] = ORDERS
) -> dict[int, tuple[Tensor, Tensor]]:
    """The orders of rotational symmetry that symbols (N, K) may have, with each window's offset and phase.

    Rings of magnitude are weighed apart, because in a cross or a dense square they point in opposite ways.
    """
    rank = power(z).argsort(1).argsort(1)
    scrambled = phasor(torch.rand(max(len(z), 32), z.shape[1], generator=generator))
    found = []
    by_size = power(z).clamp(max=2.5).square()
    for ring in (by_size[:, None], F.one_hot(rank * RINGS // z.shape[1]).mT):  # (N, rings, K)
        ring = ring / ring.square().sum(2, keepdim=True).sqrt().clamp(min=1e-9)
        for order in orders:
            spectra, offsets = lines(z[:, None], ring, order, search_range)
            heights, peaks = power(spectra).sum(1).max(1)
            chance = power(lines(scrambled[:, None], ring[:1], order, search_range)[0]).sum(1).amax(1)
            excess = float(heights.mean() - chance.mean())
            if excess > SIGNIFICANT * float(chance.std()) * math.sqrt(1 / len(z) + 1 / len(chance)):
                at_peaks = spectra[torch.arange(len(z)), :, peaks]
                ring_weights = torch.linalg.eigh(at_peaks.T @ at_peaks.conj()).eigenvectors[:, -1]
                combined = torch.einsum("r,nrf->nf", ring_weights.conj(), spectra)
                found.append((order, excess, *strongest(combined, offsets, order)))
    found.sort(key=lambda entry: entry[1])
    best = {
        order: (offset, phase)
        for order, excess, offset, phase in found
        if excess > MINOR_ORDER * found[-1][1]
    }
    return {order: best[order] for order in sorted(best)[:3]}


def offset_carrier(y: Tensor, period: float, search_range: float) -> tuple[Tensor, Tensor, Tensor]:
    """Frequency, phase (radians) and timing (symbols) of offset-modulated windows, each up to a symmetry.

    With I on the symbol clock and Q half a symbol late,
    E[y^2] is proportional to exp(2j (2 pi f n + phase)) cos(2 pi (n / period - timing)).
    """
    # At twice the rate, the two lines cannot alias onto each other. Noise beside the band only blurs them.
    length, period, search_range = y.shape[1], 2 * period, search_range / 2
    band = torch.fft.fft(y) * (torch.fft.fftfreq(length).abs() * period < 2 * WIDEST_BAND)
    y = doubled(band)
    clock = phasor(torch.arange(y.shape[1]) / period)
    weights = power(y) * torch.stack([clock.conj(), clock])[:, None]
    (upper, lower), offsets = lines(y, weights, 2, search_range)
    # Both lines must be there: between them, the data's own spectrum can stand higher than one.
    frequency = strongest((upper * lower).abs().sqrt().to(torch.complex64), offsets, 2)[0]
    steady = y.square() * phasor(-2 * frequency[:, None] * torch.arange(y.shape[1]))
    upper, lower = (steady * clock.conj()).sum(1), (steady * clock).sum(1)
    timing = phase_of(lower * upper.conj()) / 2
    return 2 * frequency, (upper * phasor(timing)).angle() / 2, timing
