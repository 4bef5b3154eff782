"""What decided symbols leave of their windows: whether a model explains more, and the noise that stays."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.pool import Pool
from reformer.channel.state import Channel
from reformer.codecs.base import Surroundings
from reformer.dsp.phase_noise import PhaseTrack
from reformer.dsp.phasors import power, rms
from reformer.dsp.spectrum import CLEANEST, is_clear, mean_bands, noise_floor, sharpened, smooth_bands
from reformer.dsp.statistics import is_uniform, shrink

NOISE_RANGE = (1e-8, 1e4)  # over the signal
LEAST_GAIN = 0.05  # of a window's rms: a signal that is weaker cannot be followed
NEGLIGIBLE = 1e-4  # of the signal's power: an impairment that explains less is left out
DEVIATIONS = 3  # by which an impairment must explain more than chance
MODEL_ERROR = 1e-3  # of a window's power, that even a locked receiver may leave
ONE_DEVIATION_BELOW = 0.16  # the quantile of a Gaussian
LOST = 2  # times the usual residual: a window that leaves more has not locked
COLOUR_BANDS = 32  # in which noise is tested for whiteness
WHITE_RIPPLE = 0.01  # the variance of a log-spectrum, beyond chance, that still counts as white


def is_significant(before: Tensor, after: Tensor, unit: Tensor, parameters: int) -> bool:
    """Whether so many more real `parameters` in each window lower the residual power by more than chance.

    `unit` (N,) is what two parameters take away from noise alone.
    """
    chance = parameters / 2 + DEVIATIONS * math.sqrt(parameters / 2 / len(before))
    return bool(((before - after - NEGLIGIBLE) / unit).quantile(0.5) > chance)


def parameter_nats(count: float, samples: int, noise: Tensor, variance: Tensor | float = 1.0) -> Tensor:
    """(N,): to state `count` real parameters of this prior variance as finely as the window measures them."""
    return count / 2 * (1 + samples * variance / noise).log()


def rescaled(channel: Channel, factor: Tensor, noise: Tensor, x: Tensor) -> Channel:
    """`channel` with its gain times `factor`, and `noise` measured at the old gain.

    The gain is kept within reason: left to fall round by round, it would blow the symbols up.
    """
    gain = (channel.gain * factor).clamp(LEAST_GAIN * rms(x), rms(x) / LEAST_GAIN**0.5)
    return replace(channel, gain=gain, noise=(noise * (channel.gain / gain).square()).clamp(*NOISE_RANGE))


def locked(x: Tensor, channel: Channel) -> Tensor:
    """Mask of the windows that are clear, and of which the receiver has left no more than of most."""
    left = _unexplained(x, channel).clamp(min=1e-12).log()
    excess = left - left.median()
    # Failures lie above the median, so the scatter is read below it. A few windows understate it.
    scatter = 1 / (2 * len(x)) - excess.quantile(ONE_DEVIATION_BELOW).clamp(max=0)
    found = (excess <= DEVIATIONS * scatter) & (left <= math.log(LOST) + left.median().clamp(min=0))
    clear = found & is_clear(x)
    return clear if clear.any() else found


def _unexplained(x: Tensor, channel: Channel) -> Tensor:
    return channel.noise * channel.gain.square() / (noise_floor(x) + MODEL_ERROR * rms(x).square())


def oscillator(channel: Channel, track: PhaseTrack, sure: Tensor, usual_step: float) -> Channel:
    """`channel` with each window's phase noise and drift. A window's own step is known only roughly."""
    step = track.steps().clamp(usual_step / 2, usual_step * 2)
    found, error = track.drift(step)
    drift = torch.zeros_like(found)
    if (found.square() / error)[sure].median() > DEVIATIONS:
        drift[sure] = shrink(found[sure], error[sure] / 2)
    return replace(channel, phase_noise=step, drift=drift)


def surroundings(
    x: Tensor,
    channel: Channel,
    sure: Tensor,
    residual: Tensor,
    symmetry: int | None,
    period: float,
    settings: dict[str, Tensor] | None = None,
) -> Surroundings:
    """From windows, their channels, the mask of those that locked, and what is left of them on the air.

    `symmetry` is the order up to which the carrier's phase was found, or None if it was not.
    """
    total, found = rms(x).square(), channel[sure]
    colour = _colour(residual[sure], x[sure] / found.gain[:, None])
    floor = noise_floor(x) / total
    if len(colour) == 1:  # what is left beyond the floor is then the codec's own error
        most = LOST * floor / (1 - floor).clamp(min=1 / NOISE_RANGE[1])
        channel = replace(channel, noise=torch.minimum(channel.noise, most))
    if found.noise.median() < CLEANEST / 3:
        channel, colour = replace(channel, noise=channel.noise * ~sure), torch.ones(1)

    jitter = {}
    if symmetry is None or is_uniform(found.phase * (symmetry / (2 * math.pi)), 1):
        jitter["phase"] = math.pi
    if is_uniform(found.timing, math.ceil(period)):
        jitter["timing"] = 0.5

    # What was found in any other window may be noise, so it gives only its levels.
    share = (floor * (found.noise * found.gain.square() / (floor * total)[sure].clamp(min=1e-36)).median())[
        ~sure
    ]
    share = torch.minimum(share, (channel.noise / (1 + channel.noise))[~sure]).clamp(max=0.99)
    rows = torch.arange(len(x))
    rows[~sure] = rows[sure][torch.arange(len(share)) % len(found)]
    samples = channel[rows]
    samples.gain[~sure], samples.noise[~sure] = (total[~sure] * (1 - share)).sqrt(), share / (1 - share)
    return Surroundings(Pool(samples, jitter, {k: v[rows] for k, v in (settings or {}).items()}), colour)


def _colour(residual: Tensor, windows: Tensor) -> Tensor:
    """The noise's spectrum with mean 1, or a single 1 if it is white."""
    scale = rms(residual).clamp(min=rms(residual).median())[:, None]  # a clean window's is the codec's error
    residual, windows = residual / scale, windows / scale
    coarse = mean_bands(residual, COLOUR_BANDS) + 1e-12
    if coarse.log().var() < WHITE_RIPPLE + 6 * COLOUR_BANDS / residual.numel():
        return torch.ones(1)
    # Behind a receiver's filter, the residual is the model's own side lobes, which the windows do not have.
    most = smooth_bands(windows)
    colour = torch.minimum(
        F.interpolate(smooth_bands(residual)[None, None], len(most), mode="linear")[0, 0], most
    )
    colour = sharpened(colour)
    return colour / colour.mean()


def weighted_step(column: Tensor, residual: Tensor, noise: Tensor) -> tuple[float, float]:
    """The real amount of `column` (N, L) that best explains all windows' `residual`, and its error."""
    energy = power(column).sum(1) + 1e-12
    steps, weights = (column.conj() * residual).real.sum(1) / energy, energy / (noise + NEGLIGIBLE)
    weights = weights / weights.sum()
    mean = (weights * steps).sum()
    return float(mean), float((weights * (steps - mean)).square().sum().sqrt())
