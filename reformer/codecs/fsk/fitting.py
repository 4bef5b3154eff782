"""Fit FSK codecs: symbol rates and numbers of levels compete on how wide they open the eye."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.channel.measure import centre_of, levels
from reformer.codecs.base import Setup
from reformer.codecs.fsk import modem
from reformer.codecs.fsk.codec import FskCodec
from reformer.codecs.fsk.refinement import OPEN_EYE, refine
from reformer.dsp.envelope import envelope_spread
from reformer.dsp.phasors import discriminator, normalised
from reformer.dsp.pulses import Path, Pulse
from reformer.dsp.spectrum import low_passed, occupied_band
from reformer.dsp.symbol_rate import MIN_SYMBOLS, Line, distinct, frequency_lines, snap

STEADY_ENVELOPE = 0.24  # the spread of a carrier's magnitude at 9 dB, where a discriminator starts to click
LEVELS = (2, 4, 8)
LINES, TRIED = 6, 2  # rates that are screened, and the best of them that are fitted
LEAST_PERIOD = 1.9
TIMINGS, SCALE_ROUNDS = 8, 3
NEIGHBOUR_SHARES = (0, 0.13, 0.27)  # of each neighbour that is taken off a symbol: square, RC and BT 0.3
LEAST_GAIN = 0.05  # nats a symbol over Gaussian levels. Noise gives -0.2
MINOR_GAIN = 0.4  # of the best rate's gain, below which a rate is not fitted
SCREENED_WINDOWS = 8
FIRST_ROUNDS, MORE_ROUNDS = 2, 3


class Eye(NamedTuple):
    gain: float  # nats a window by which levels describe the symbols better than a Gaussian does
    period: float
    levels: int
    deviation: float
    neighbour_share: float


def fit(x: Tensor, setup: Setup) -> list[FskCodec] | str:
    x, length = normalised(x), x.shape[1]
    centre = centre_of(x)[0]
    y = levels(x, centre).undo(x)
    cutoff = occupied_band(y)
    y = low_passed(y, cutoff)
    spreads = envelope_spread(y)
    steady = spreads <= (max(STEADY_ENVELOPE, float(spreads.median())) if setup.insist else STEADY_ENVELOPE)
    if steady.float().mean() < 0.25:
        return "its envelope is not steady"
    x, frequency = x[steady], discriminator(y[steady])
    offered = [Line(period, 0) for period in setup.offers if LEAST_PERIOD <= period <= length / MIN_SYMBOLS]
    lines = distinct(frequency_lines(frequency, LINES) + offered, length)
    eyes = sorted((_eye(frequency[:SCREENED_WINDOWS], snap(line.period, length, 0.15)) for line in lines), reverse=True)
    eyes = [eye for eye in eyes if setup.insist or eye.gain > LEAST_GAIN * length / eye.period]

    fits = []
    for eye in (eye for eye in eyes[:TRIED] if eye is eyes[0] or eye.gain > MINOR_GAIN * eyes[0].gain):
        for pulse in (Pulse(eye.period, 1.6 * eye.neighbour_share, square=True), Pulse(eye.period, 0.3)):
            codec = FskCodec(pulse, modem.levels(eye.levels), eye.deviation, centre, cutoff, setup.stochastic)
            codec, r = refine(codec, x[:SCREENED_WINDOWS], FIRST_ROUNDS, free_pulse=False)
            fits.append((float(r.nats().mean()), codec))
    if not fits:
        return "no symbol rate opens its eye"
    codec, r = refine(min(fits, key=lambda pair: pair[0])[1], x, MORE_ROUNDS, free_pulse=True)
    return [codec] if setup.insist or r.eye_error().quantile(0.25) < OPEN_EYE else "its eye is closed"


def _eye(frequency: Tensor, period: float) -> Eye:
    """The best levels for the mean frequency in each symbol, over timings and a short equaliser."""
    (count, length), pulse = frequency.shape, Pulse(period, 0, square=True)
    path = Path((torch.arange(TIMINGS) / TIMINGS).repeat(count))
    z = pulse.match(frequency.repeat_interleave(TIMINGS, 0), path, 0 * path.timing)[0].real
    z, shares = z[:, pulse.inside(length, 0.5)][:, :-1].view(count, TIMINGS, 1, -1), torch.tensor(NEIGHBOUR_SHARES)[:, None]
    z = (z[..., 1:-1] - shares * (z[..., 2:] + z[..., :-2])) / (1 - 2 * shares)  # (N, timings, shares, K)
    z = z - z.mean(3, keepdim=True)
    ranked, outer = z.sort(3).values, z.shape[3] // 20
    low, high = ranked[..., outer, None], ranked[..., -1 - outer, None]
    # A Gaussian may lean on the symbol before, as it can where the true symbols are longer.
    variance = z.square().mean(3) + 1e-14
    surprise = (variance - (z[..., 1:] * z[..., :-1]).mean(3).square() / variance).clamp(min=1e-14)

    eyes = []
    for levels_count in LEVELS:
        top = levels_count - 1
        half_step, middle = (high - low) / (2 * top) + 1e-9, (high + low) / 2
        for _ in range(SCALE_ROUNDS):
            decided = 2 * (((z - middle) / half_step + top) / 2).round().clamp(0, top) - top
            centred = decided - decided.mean(3, keepdim=True)
            half_step = ((centred * z).sum(3, keepdim=True) / (centred.square().sum(3, keepdim=True) + 1e-9)).abs() + 1e-9
            middle = -half_step * decided.mean(3, keepdim=True)
        error = (z - middle - half_step * decided).square().mean(3) + 1e-3 * variance
        gains, best = ((surprise / error).log() / 2 - math.log(levels_count)).flatten(1).max(1)
        good = gains >= gains.median()
        size = float(half_step.flatten(1).gather(1, best[:, None])[good].median())
        share = NEIGHBOUR_SHARES[int((best % len(shares))[good].median())]
        gain = float(gains.clamp(min=-LEAST_GAIN).mean()) * length / period
        eyes.append(Eye(gain, period, levels_count, min(size * math.sqrt((levels_count**2 - 1) / 3), 0.5), share))
    return max(eyes)
