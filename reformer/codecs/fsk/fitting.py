"""Fit FSK codecs: symbol rates and numbers of levels compete on how wide they open the eye."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.channel.measure import centre_of, levels
from reformer.codecs.base import Setup
from reformer.codecs.fsk.codec import FskCodec
from reformer.codecs.fsk.modem import even_levels
from reformer.codecs.fsk.receiver import Reception
from reformer.codecs.fsk.refinement import OPEN_EYE, refine
from reformer.dsp.envelope import envelope_spread
from reformer.dsp.phasors import discriminator, normalised
from reformer.dsp.pulses import Path, Pulse
from reformer.dsp.spectrum import low_passed, occupied_band
from reformer.dsp.symbol_rate import MIN_SYMBOLS, Line, distinct, frequency_lines, longest_fsk_period, snap

STEADY_ENVELOPE = 0.24  # the spread of a carrier's magnitude at 9 dB, where a discriminator starts to click
STEADY_SHARE = 0.25  # of the windows: the others may be fades, or hold a burst's end
LEVELS = (2, 4, 8)
LINES, TRIED = 6, 4  # rates that are screened, and the best eyes that are fitted
LEAST_PERIOD = 1.9
TIMINGS, SCALE_ROUNDS = 8, 3
NEIGHBOUR_SHARES = (0, 0.13, 0.27)  # of each neighbour that is taken off a symbol: square, RC and BT 0.3
LEAST_GAIN = 0.05  # nats a symbol over Gaussian levels. Noise gives -0.2
MINOR_GAIN = 0.8  # of the best eye's gain: an eye is fitted that has this much
SLOWER_GAIN = 0.6  # of the best eye's gain in a symbol: a slower eye with as much is as wide
SLOWER = 1.5  # times a period: a multiple of it, and no other estimate of the same
FEW_CHANGES = 0.3  # of the symbols: random bits change level at half of them, and split in two at a quarter
DOUBT = 25  # nats: or that is this near the best, for one window
LEAST_CUTOFF = 0.7  # symbol rates: a narrower filter runs symbols together
WIDER = 2  # than the occupied band, is the filter under which the symbols' edges are sought
FINEST_EYE = 1e-3  # of the symbols' variance: so rough a receiver leaves at least this
SCREENED_WINDOWS = 8
SAME_RATE = 0.02  # the share by which two fits of one period can differ
FIRST_ROUNDS, MORE_ROUNDS = 2, 3


class Eye(NamedTuple):
    gain: float  # nats a window by which levels describe the symbols better than a Gaussian does
    period: float
    levels: int
    deviation: float
    neighbour_share: float
    cutoff: float


class Screening(NamedTuple):
    windows: Tensor  # those with a steady envelope
    centre: float | None
    eyes: list[Eye]  # the widest first


class Fit(NamedTuple):
    nats: float  # a sample
    codec: FskCodec
    reception: Reception


def periods(x: Tensor) -> list[float]:
    found = _screen(x, (), False)
    return [] if isinstance(found, str) else [found.eyes[0].period]


def fit(x: Tensor, setup: Setup) -> list[FskCodec] | str:
    found = _screen(normalised(x), setup.offers, setup.insist)
    if isinstance(found, str):
        return found
    x, centre, eyes = found
    # The fewer the symbols, the less the screening can tell.
    doubt = DOUBT / math.sqrt(min(len(x), SCREENED_WINDOWS))
    tried = [eye for eye in eyes[:TRIED] if eye.gain >= min(MINOR_GAIN * eyes[0].gain, eyes[0].gain - doubt)]
    # Square symbols open an eye at any multiple of their rate too, where they only cost more.
    slower = [eye for eye in eyes if eye.period > SLOWER * eyes[0].period and eye.levels == eyes[0].levels]
    wide = [eye for eye in slower if eye.gain * eye.period > SLOWER_GAIN * eyes[0].gain * eyes[0].period]
    tried += [eye for eye in sorted(wide, key=lambda eye: -eye.period)[:1] or slower[:1] if eye not in tried]
    fits = []
    for eye in tried:
        square = Pulse(eye.period, 1.6 * eye.neighbour_share, square=True)
        for pulse in (square, Pulse(eye.period, 0.3), Pulse(eye.period, 0.3, raised=True)):
            codec = FskCodec(
                pulse, even_levels(eye.levels), eye.deviation, centre, eye.cutoff, setup.stochastic
            )
            fits.append(_scored(codec, x[:SCREENED_WINDOWS], FIRST_ROUNDS, free_pulse=False))
    # Which shape is the best start for a free pulse shows only once it is free.
    fits = sorted((fit for fit in fits if not _splits_symbols(fit, fits)), key=lambda fit: fit.nats)
    best = fits[0].codec
    rivals = [fit.codec for fit in fits if len(fit.codec.weights) == len(best.weights)]
    rivals = [codec for codec in rivals if abs(codec.pulse.period / best.pulse.period - 1) < SAME_RATE]
    _, codec, r = min(
        (_scored(codec, x, MORE_ROUNDS, free_pulse=True) for codec in rivals), key=lambda fit: fit.nats
    )
    return [codec] if setup.insist or r.eye_error().quantile(0.25) < OPEN_EYE else "its eye is closed"


def _splits_symbols(fit: Fit, fits: list[Fit]) -> bool:
    """Whether `fit` holds its level over several symbols, and a slower one has as open an eye.

    Its shorter symbols could win on nats, by following a receiver's distortion more finely.
    """
    tokens, eye_error = fit.reception.tokens, fit.reception.eye_error().median()
    return bool(tokens.diff().ne(0).float().mean() < FEW_CHANGES) and any(
        other.codec.pulse.period > SLOWER * fit.codec.pulse.period
        and len(other.codec.weights) == len(fit.codec.weights)
        and other.reception.eye_error().median() <= eye_error
        for other in fits
    )


def _scored(codec: FskCodec, x: Tensor, rounds: int, free_pulse: bool) -> Fit:
    codec, r = refine(codec, x, rounds, free_pulse)
    return Fit(float(r.nats().mean()) + codec.parameters * math.log(x.numel()) / (2 * x.numel()), codec, r)


def _screen(x: Tensor, offers: Sequence[float], insist: bool) -> Screening | str:
    centre, length = centre_of(x)[0], x.shape[1]
    y = levels(x, centre).undo(x)
    band = occupied_band(y)
    spreads = envelope_spread(low_passed(y, band))
    steady = spreads <= (max(STEADY_ENVELOPE, float(spreads.median())) if insist else STEADY_ENVELOPE)
    if steady.float().mean() < STEADY_SHARE:
        return "its envelope is not steady"
    x, y = x[steady], y[steady]
    if not steady.all():  # the others have blurred both
        centre = centre_of(x)[0]
        y = levels(x, centre).undo(x)
        band = occupied_band(y)
    offered = [Line(period, 0) for period in offers if LEAST_PERIOD <= period <= length / MIN_SYMBOLS]

    def screened(lines: list[Line]) -> list[Eye]:
        periods = [snap(line.period, length, 0.15) for line in lines if line.period <= length / MIN_SYMBOLS]
        found = [
            eye
            for each in periods
            for eye in _eyes(y[:SCREENED_WINDOWS], each, max(band, LEAST_CUTOFF / each))
        ]
        return sorted(
            (eye for eye in found if insist or eye.gain > LEAST_GAIN * length / eye.period), reverse=True
        )

    lines = distinct(offered + frequency_lines(discriminator(low_passed(y, WIDER * band)), LINES), length)
    if eyes := screened(lines):
        slower = [
            Line(eyes[0].period * factor, 0)
            for factor in (2, 3, 4)
            if eyes[0].period * factor <= longest_fsk_period(length)
        ]
        eyes = sorted(eyes + screened(distinct(lines + slower, length)[len(lines) :]), reverse=True)
    return Screening(x, centre, eyes) if eyes else "no symbol rate opens its eye"


def _eyes(y: Tensor, period: float, cutoff: float) -> list[Eye]:
    """Each number of levels for the mean frequency in each symbol, over timings and a short equaliser."""
    (count, length), pulse = y.shape, Pulse(period, 0, square=True)
    frequency = discriminator(low_passed(y, cutoff)).repeat_interleave(TIMINGS, 0)
    path = Path((torch.arange(TIMINGS) / TIMINGS).repeat(count))
    z = pulse.match(frequency, path, 0 * path.timing)[0].real[:, pulse.inside(length, 0)]
    z, shares = z[:, :-1].view(count, TIMINGS, 1, -1), torch.tensor(NEIGHBOUR_SHARES)[:, None]
    z = (z[..., 1:-1] - shares * (z[..., 2:] + z[..., :-2])) / (1 - 2 * shares)  # (N, timings, shares, K)
    z = z - z.mean(3, keepdim=True)
    ranked, outer = z.sort(3).values, z.shape[3] // 20
    low, high = ranked[..., outer, None], ranked[..., -1 - outer, None]
    # A Gaussian may lean on the symbol before, as it can where the true symbols are longer.
    variance = z.square().mean(3) + 1e-14
    surprise = (variance - (z[..., 1:] * z[..., :-1]).mean(3).square() / variance).clamp(min=1e-14)

    eyes = []
    for top in (count - 1 for count in LEVELS):
        half_step, middle = (high - low) / (2 * top) + 1e-9, (high + low) / 2
        for _ in range(SCALE_ROUNDS):
            decided = 2 * (((z - middle) / half_step + top) / 2).round().clamp(0, top) - top
            centred = decided - decided.mean(3, keepdim=True)
            scales = (centred * z).sum(3, keepdim=True) / (centred.square().sum(3, keepdim=True) + 1e-9)
            errors = (z - scales * centred).square().mean(3, keepdim=True)
            # All windows have one deviation: that of their best timings.
            half_step = scales.gather(1, errors.argmin(1, keepdim=True)).median(0, keepdim=True).values + 1e-9
            middle = -half_step * decided.mean(3, keepdim=True)
        error = (z - middle - half_step * decided).square().mean(3) + FINEST_EYE * variance
        gains = ((surprise / error).log() / 2 - math.log(top + 1)).amax(1).clamp(min=-LEAST_GAIN).mean(0)
        best = int(gains.argmax())
        deviation = float(half_step.flatten()[best].abs()) * math.sqrt(top * (top + 2) / 3)
        gain = float(gains[best]) * length / period
        eyes.append(Eye(gain, period, top + 1, min(deviation, 0.5), NEIGHBOUR_SHARES[best], cutoff))
    return eyes
