"""What the decided symbols show of the oscillator, the sample clock, the amplifier and the noise."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.base import Surroundings
from reformer.codecs.ofdm.receiver import Reception
from reformer.codecs.ofdm.slicer import slicer
from reformer.codecs.symbols.constellation import FIT_SYMBOLS
from reformer.codecs.symbols.grids import is_identified
from reformer.codecs.symbols.residual import DEVIATIONS, NOISE_RANGE, is_significant, surroundings
from reformer.dsp.phasors import phasor, power, wrap
from reformer.dsp.spectrum import CLEANEST
from reformer.dsp.statistics import shrink

COMPRESSIONS = (0.0, 0.004, 0.008, 0.016, 0.03, 0.05, 0.08, 0.13, 0.2, 0.3, 0.5)  # Rapp's c, to choose from
MOST_ERROR = (
    12  # times the noise: a subcarrier that is further off carries something else, which is not noise
)
MEDIAN_SQUARE, MEDIAN_ERROR = 0.455, 2.3  # of a standard normal value; the relative error of it from one
TIMING_HARMONICS = 2  # in which the windows' timings are tested for being uniform


def measure(r: Reception, x: Tensor) -> Surroundings:
    modem, kept = r.modem, r.lock.kept
    channel, settings, _ = r.channel()
    sure = r.locked if r.locked.any() else torch.ones_like(r.locked)
    indices = r.decide(r.symbols(), torch.Generator().manual_seed(0))
    ramp = phasor(-r.grid.shift[..., None] * torch.arange(modem.fft_size) / modem.fft_size)
    unit = (r.level / channel.gain)[:, None, None] * kept[..., None]
    sent = r.bins(modem.values(indices, r.constellation))
    most = (MOST_ERROR * r.lock.noise).sqrt()[:, None, None] * r.scale[:, None, None]
    errors = (r.grid.bins - sent) / ((r.grid.bins - sent).abs() / most).clamp(min=1).where(sent != 0, 1)
    received, signal = (torch.fft.ifft(bins * ramp, norm="ortho") * unit for bins in (sent + errors, sent))
    channel, residual = _amplifier(
        channel, received.flatten(1), signal.flatten(1), kept.sum(1) * modem.fft_size, sure
    )

    step = _phase_noise(r, sure)
    interference = (
        step**2 * modem.fft_size / 6
    )  # between subcarriers, which the fakes' own phase noise will make
    noise = power(residual).sum(1) / (kept.sum(1) * modem.fft_size).clamp(min=1)
    noise = (noise - interference).maximum(noise / 2).clamp(*NOISE_RANGE).where(kept.any(1), channel.noise)
    clock = channel.clock.clone()
    clock[sure] = shrink(clock[sure], r.lock.slip_variance[sure] / 2)
    channel = replace(channel, noise=noise, clock=clock, phase_noise=torch.full_like(noise, step))

    # The kept symbols' residuals, over and over, stand for a window of noise.
    order = kept.int().argsort(dim=1, descending=True, stable=True)
    turns = torch.arange(x.shape[1] // modem.fft_size + 1) % kept.sum(1, keepdim=True).clamp(min=1)
    residual = residual.view(received.shape)[torch.arange(len(x))[:, None], order.gather(1, turns)]
    residual = residual.flatten(1)[:, : x.shape[1]] * channel.carrier(x.shape[1])
    symmetry = max(slicer(name).order for name in modem.constellations)
    found = surroundings(x, channel, sure, residual, symmetry, TIMING_HARMONICS, settings)
    return replace(found, least_noise=_least_noise(r, channel, sure))


def _amplifier(
    channel: Channel, y: Tensor, signal: Tensor, samples: Tensor, sure: Tensor
) -> tuple[Channel, Tensor]:
    """`channel` with the compression that best explains `y` (N, L), if it beats chance, and the rest."""

    def fitted(compression: Tensor) -> tuple[Tensor, Tensor]:
        bent = replace(channel, compression=compression).amplified(signal)
        gain = ((y * bent.conj()).real.sum(1) / (power(bent).sum(1) + 1e-12)).clamp(0.5, 2)
        return gain, y - gain[:, None] * bent

    tried, samples = torch.tensor(COMPRESSIONS), samples.clamp(min=1)
    left = torch.stack([power(fitted(c.expand(len(y)))[1]).sum(1) / samples for c in tried])
    if not is_significant(left[0, sure], left.amin(0)[sure], (left[0] / samples + 1e-12)[sure], 2):
        return channel, y - signal
    compression = tried[left.argmin(0)]
    gain, residual = fitted(compression)
    return replace(channel, compression=compression, gain=channel.gain * gain), residual / gain[:, None]


def _phase_noise(r: Reception, sure: Tensor) -> float:
    """The step q, in radians a sample, of the carrier's random walk, or 0 if noise explains the phases.

    The second difference of the symbols' mean phases has a variance of q^2 (2 period - fft_size), beside six
    times that of measuring one. The median keeps out a symbol that was locked at the wrong phase.
    """
    steps, seen = r.phase_steps()
    seen = seen[:, 1:] & seen[:, :-1] & sure[:, None]
    if not seen.any():
        return 0.0
    variance = (2 * math.pi * wrap(steps.diff())).square() / MEDIAN_SQUARE
    chance = 6 * r.lock.phase_variance[:, None] + 1e-12
    if (variance / chance)[seen].median() < 1 + DEVIATIONS * MEDIAN_ERROR / math.sqrt(int(seen.sum())):
        return 0.0
    walk = ((variance - chance) / (2 * r.run.prefix[:, None] + r.modem.fft_size))[seen].median()
    return math.sqrt(float(walk)) if walk * r.modem.fft_size > CLEANEST / 10 else 0.0


def _least_noise(r: Reception, channel: Channel, sure: Tensor) -> float:
    """A constellation that noise leaves in doubt may be another, so fakes of it must keep that noise."""

    def is_known(index: int) -> bool:
        constellation, own = (
            slicer(r.modem.constellations[index]).constellation,
            sure & (r.constellation == index),
        )
        if constellation.resolved(float(r.lock.noise[own].quantile(0.25))):
            return True
        z = r.symbols()[r.lock.kept & own[:, None]][:, r.modem.is_data].flatten()[None, : FIT_SYMBOLS // 2]
        return bool(z.numel()) and is_identified(constellation, z, r.lock.noise[own].median()[None])

    resolved = all(map(is_known, r.constellation[sure].unique().tolist()))
    return CLEANEST if resolved else max(0.9 * float(channel.noise[sure].quantile(0.1)), CLEANEST)
