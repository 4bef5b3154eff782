"""Lock a grid of subcarriers onto one constellation, with no training symbols.

The model is Y[m, k] = H[k] a[m, k] exp(2 pi j (phase[m] - f[k] (delay + slip t[m]))) + noise, for subcarrier
frequencies f in cycles a sample and symbol times t in samples. Viterbi and Viterbi's line gives a first lock,
and expectation-maximisation refines it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.codecs.ofdm.slicer import Slicer
from reformer.codecs.symbols.constellation import RESOLVED, STRAY
from reformer.dsp.phasors import phase_of, phasor, power, unit, unwrapped, wrap
from reformer.dsp.smoothing import smooth

ROUNDS = 7
MOST_TERMS = 32  # of the polynomial H, which then follows echoes of up to 10 / bandwidth
DEEPEST_FADE = 0.01  # of |H|
USUAL_SLIP = 3e-4  # the clock error that is searched; a larger one is followed only over a short window
PADDING = 4  # of the search for the line
LEAST_VARIANCE = 1e-7  # of a subcarrier: float32 holds no less
BLIND_VARIANCE = 0.01  # what a level that was set without decisions adds to the noise
LEVEL_VARIANCE = 0.5  # of the power of one symbol of QAM
BLIND_ERRORS = (
    0.8,
    1.0,
    1.7,
)  # 2.5 deviations, at one symbol, of gain, phase and the phase at the band's edge
USUAL_VARIANCE = 0.03  # of a term of H, and of a common phase, by which they are priced
SEARCH_NATS = 8  # what the best of all delays, advances and lattices gains on noise
MOST_STRAYS = 0.25  # of a symbol's subcarriers: with more, it has another constellation or is cut off


class Subcarriers(NamedTuple):
    """The data subcarriers of windows, at a mean power of 1."""

    y: Tensor  # (N, M, K)
    on: Tensor  # (N, M)
    times: Tensor  # (N, M) in samples from the middle of the run
    floor: Tensor  # (N,): the noise on empty subcarriers
    reach: Tensor  # (N,): samples by which the timing may be off

    def rows(self, rows: Tensor) -> "Subcarriers":
        return Subcarriers(*(values[rows] for values in self))


class Lock(NamedTuple):
    response: Tensor  # (N, all used carriers) H
    phase: Tensor  # (N, M) in cycles
    delay: Tensor  # (N,)
    slip: Tensor  # (N,)
    phase_variance: Tensor  # (N,): of one symbol's phase, in square radians
    slip_variance: Tensor  # (N,)
    noise: Tensor  # (N,)
    kept: Tensor  # (N, M): the symbols that have this constellation
    shaping: Tensor  # (N,): the nats that |H| saves, against Gaussian subcarriers of one level
    saving: Tensor  # (N,): the nats that the constellation saves beyond that, less the parameters' price

    def gains(self, times: Tensor, frequencies: Tensor) -> Tensor:
        """(N, M, K): all that multiplies a."""
        return self.response[:, None] * _rotation(self.phase, self.delay, self.slip, times, frequencies)


def _rotation(phase: Tensor, delay: Tensor, slip: Tensor, times: Tensor, frequencies: Tensor) -> Tensor:
    return phasor(phase[..., None] - (delay[:, None] + slip[:, None] * times)[..., None] * frequencies)


def levels(grid: Subcarriers, carriers: Tensor, is_data: Tensor) -> Tensor:
    """(N, K): |H|, from the subcarriers' mean powers."""
    count = grid.on.sum(1, keepdim=True).clamp(min=1)
    found = (power(grid.y) * grid.on[..., None]).sum(1) / count
    terms = min(MOST_TERMS, len(carriers) // 3)
    level = smooth(found + 0j, is_data * count / (2 * LEVEL_VARIANCE), carriers, terms)[0].real
    return (level - grid.floor[:, None]).maximum(level / 4).clamp(min=0.02).sqrt()


def lock(
    grid: Subcarriers, level: Tensor, slicer: Slicer, carriers: Tensor, is_data: Tensor, size: int
) -> Lock:
    y, on, times, f = grid.y, grid.on[..., None] & is_data, grid.times, carriers / size
    response, phase, delay, slip = _acquire(grid, level, slicer, carriers, is_data, size)
    gains = response[:, None] * _rotation(phase, delay, slip, times, f)
    response = response * _search_lattice(y / gains, on, grid.floor, slicer, f)
    gains = response[:, None] * _rotation(phase, delay, slip, times, f)
    misses = power(y - gains * slicer.nearest(y / gains)).where(on, torch.nan).flatten(1)
    noise = (misses.nanmedian(1).values.nan_to_num(1) / math.log(2)).maximum(grid.floor) + LEAST_VARIANCE
    gaussian, terms = -power(y), torch.ones(len(y))

    for last in [False] * ROUNDS + [True]:
        strength = power(response)[:, None]
        mean, doubt, density = slicer.posterior(y * gains.conj() / strength, noise[:, None, None] / strength)
        excess = density - strength.log() - gaussian
        # A value far from every code, as a scattered pilot is, gets no weight. Nor does a symbol of them.
        weights = torch.sigmoid(excess + 2 * STRAY) * on
        kept = weights.sum(2) > (1 - MOST_STRAYS) * is_data.sum()
        weights = weights * kept[..., None]
        energy, products = weights * (power(mean) + doubt), weights * y * mean.conj()
        errors = (products * gains.conj()).imag / (2 * math.pi)
        if last:
            break

        phase = phase + phase_of((products * gains.conj()).sum(2))
        tilts, stiffness = (errors * f).sum(2), (energy * strength * f.square()).sum(2)
        delay = delay - tilts.sum(1) / (stiffness.sum(1) + 1e-9)
        prior = noise / (2 * (2 * math.pi * USUAL_SLIP) ** 2)
        slip = slip - ((tilts * times).sum(1) + prior * slip) / ((stiffness * times.square()).sum(1) + prior)
        rotation, energies = _rotation(phase, delay, slip, times, f), energy.sum(1) + 1e-9
        found = (products * rotation.conj()).sum(1) / energies
        response, terms = smooth(
            found, energies / noise[:, None], carriers, min(MOST_TERMS, len(carriers) // 2)
        )
        response = unit(response) * response.abs().clamp(min=DEEPEST_FADE)
        gains = response[:, None] * rotation
        left = (weights * (power(y - gains * mean) + power(gains) * doubt)).sum((1, 2))
        free = weights.sum((1, 2)) - terms - kept.sum(1) / 2
        noise = (left / free.clamp(min=1)).clamp(LEAST_VARIANCE, 1)

    samples = (kept.sum(1) * is_data.sum()).clamp(min=1)
    price = (terms + (1 + kept.sum(1)) / 2) * (USUAL_VARIANCE * samples / noise).log1p() + SEARCH_NATS
    # Fisher's information on each value's phase, which counts the doubt in the decisions.
    information = (4 * math.pi * errors / noise[:, None, None]).square()
    phase_variance = kept.sum(1) / (information.sum((1, 2)) + 1e-9)
    slip_variance = 1 / (
        (information * (2 * math.pi * times[..., None] * f).square()).sum((1, 2)) + USUAL_SLIP**-2
    )
    level = strength + noise[:, None, None]
    shaping = (weights * (power(y) - power(y) / level - level.log())).sum((1, 2))
    saving = (excess.clamp(min=-STRAY) * (on & kept[..., None])).sum((1, 2)) - shaping - price
    return Lock(response, phase, delay, slip, phase_variance, slip_variance, noise, kept, shaping, saving)


def _acquire(
    grid: Subcarriers, level: Tensor, slicer: Slicer, carriers: Tensor, is_data: Tensor, size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """H, phase, delay and slip, from the strongest line of the symbols raised to their order of symmetry."""
    z, order, f, (rows, count) = grid.y / level[:, None], slicer.order, carriers / size, grid.on.shape
    weights = slicer.constellation.carrier_weights(z, float(grid.floor.median()) + BLIND_VARIANCE)
    raised = (
        weights * phasor(order * phase_of(z)) * (grid.on[..., None] & is_data) * level[:, None].clamp(max=1)
    )

    span = int(carriers[-1] - carriers[0]) + 1
    resolution = size / (order * span)  # samples of delay
    reach = grid.reach.clamp(max=size / order / 2)
    bins = _steps(float(reach.max()) * PADDING / resolution, 1).long()
    delays, band = bins * (resolution / PADDING), torch.zeros(rows, count, PADDING * span, dtype=z.dtype)
    best, (advance, delay, slip) = torch.full((rows,), -1.0), torch.zeros(3, rows)
    for tried in _steps(USUAL_SLIP, resolution / (float(grid.times.abs().mul(grid.on).max()) + 1)):
        band[..., carriers - carriers[0]] = raised * phasor(order * tried * grid.times[..., None] * f)
        lines = torch.fft.ifft(band)[..., bins]
        heights = power(torch.fft.fft(lines, PADDING * count, 1)) * (delays.abs() <= reach[:, None, None])
        height, peak = heights.flatten(1).max(1)
        better, best = height > best, best.maximum(height)
        advance = torch.where(better, wrap(peak // len(delays) / (PADDING * count)) / order, advance)
        delay, slip = torch.where(better, delays[peak % len(delays)], delay), torch.where(better, tried, slip)

    # What is left of the line varies slowly from symbol to symbol, and across the band.
    symbols = torch.arange(count)
    phase = advance[:, None] * symbols
    raised = raised * _rotation(order * phase, order * delay, order * slip, grid.times, f).conj()
    spread = power(raised).sum((1, 2))[:, None] + 1e-9
    along = smooth(
        raised.sum(2), grid.on * grid.on.sum(1, keepdim=True) / spread, symbols, min(MOST_TERMS, count // 4)
    )[0]
    raised = raised * along.sgn().conj()[..., None]
    across = smooth(
        raised.sum(1), is_data * is_data.sum() / spread, carriers, min(MOST_TERMS, len(carriers) // 3)
    )[0]
    return level * phasor(unwrapped(across) / order), phase + unwrapped(along) / order, delay, slip


def _steps(reach: float, step: float) -> Tensor:
    """Multiples of `step` up to about `reach` either way, the smallest first."""
    count = round(reach / step)
    steps = torch.arange(-count, count + 1)
    return step * steps[steps.abs().argsort(stable=True)]


def _search_lattice(z: Tensor, on: Tensor, floor: Tensor, slicer: Slicer, f: Tensor) -> Tensor:
    """(N, K): the gain, phase and slope of phase that bring symbols closest to a dense constellation.

    From n symbols, a blind lock is off by about 1 / sqrt(n), which can exceed the gap between the codes.
    """
    corrections = torch.ones(len(z), len(f), dtype=torch.complex64)
    across = (f - f.mean()) / (f - f.mean()).abs().max()
    for row in (RESOLVED * floor < slicer.gap**2).nonzero()[:, 0].tolist():
        symbols, places = z[row][on[row]], across.expand(z.shape[1:])[on[row]]
        gain, phase, slope = (
            _steps(error / math.sqrt(len(symbols) + 8), slicer.gap / 4) for error in BLIND_ERRORS
        )
        if len(gain) * len(phase) * len(slope) == 1:
            continue
        factors = torch.polar(1 + gain[:, None], phase).flatten()
        tried = (symbols * phasor(-slope[:, None] * places / (2 * math.pi))) * (1 / factors)[:, None, None]
        misses = power(tried - slicer.nearest(tried)).clamp(max=slicer.gap**2 / 4).sum(2)
        factor, tilt = divmod(int(misses.argmin()), len(slope))
        corrections[row] = factors[factor] * phasor(slope[tilt] * across / (2 * math.pi))
    return corrections
