"""What can be found before the constellation is known: carrier, symbol rate, pulse and multipath."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.measure import centre_of, levels
from reformer.codecs.base import Setup
from reformer.codecs.linear.acquisition import acquire
from reformer.codecs.linear.codec import LinearCodec
from reformer.codecs.linear.modem import FEW_SYMBOLS, SHORT_ECHOES
from reformer.codecs.linear.short_windows import MODEL_ERROR, polish
from reformer.codecs.symbols.grids import UNKNOWN
from reformer.dsp.carrier import find_carriers
from reformer.dsp.equalisers import CARRIER_LINE, neighbour_correlation
from reformer.dsp.phasors import power
from reformer.dsp.pulses import MIN_PERIOD, TAPS, Path, Pulse
from reformer.dsp.spectrum import carrier_spread, noise_floor, occupied_band, spectrum
from reformer.dsp.statistics import steady_image
from reformer.dsp.symbol_rate import MIN_SYMBOLS, SURE, Line, distinct, envelope_lines, offset_lines, snap

LOW_ORDERS = (2, 4)  # of symmetry, whose line tells a carrier from any other
LINES = 3  # candidates for the rate
POLISHED_WINDOWS = 8
FADING_SHIFT = 0.12  # symbol rates: the most that multipath alone moves a band's apparent centre
BANDWIDTHS = (0.7, 2.5)  # in symbol rates: no pulse is narrower, and only a square one is wider
MOST_CORRELATION = 0.5  # of neighbouring symbols: with more, the line is not a symbol clock
MISSHAPEN = 0.02  # of the power, that lies outside what the pulse can make
ECHOING = 0.005  # the squared correlation of neighbours, beyond chance, that multipath gives


def periods(x: Tensor) -> list[float]:
    centre, _ = centre_of(x)
    return [pulse.period for pulse in _pulses(x, centre, ())[:1]]


def front_ends(x: Tensor, setup: Setup) -> list[LinearCodec]:
    """Codecs, as yet with no constellation, that may turn windows of power 1 into symbols."""
    centre, search_range = centre_of(x)
    image = steady_image(x)
    blank = LinearCodec(Pulse(2, 1), UNKNOWN, centre, search_range, setup.stochastic)
    blank = blank if image is None else replace(blank, rx_image=image)
    found = [
        codec
        for pulse in _pulses(x, centre, setup.offers)
        for codec in _receivers(replace(blank, pulse=pulse), x)
    ]
    y = levels(x, centre).undo(x)
    for line in offset_lines(y, 1):
        if line.surprise > SURE / 2 and line.period * 2 * occupied_band(y) > BANDWIDTHS[0]:
            found.append(
                replace(blank, pulse=_best_spectrum(y, snap(line.period, x.shape[1], 0.1)), offset=True)
            )
    return found


def _pulses(x: Tensor, centre: float | None, offers: Sequence[float]) -> list[Pulse]:
    """Long windows show their rate by a sure line. Short ones cannot, so their likeliest candidate counts."""
    channel, length = levels(x, centre), x.shape[1]
    y = channel.undo(x)
    width = 2 * occupied_band(y)
    own = [line for line in envelope_lines(y, LINES) if line.period * width > BANDWIDTHS[0]]
    offered = [Line(period, 0) for period in offers if MIN_PERIOD <= period <= length / MIN_SYMBOLS]
    sure = [line for line in own if line.surprise > SURE]
    likely = [line for line in offered + own if BANDWIDTHS[0] < line.period * width < BANDWIDTHS[1]]
    long = [
        line for line in sure[:2] or offered if length / line.period > FEW_SYMBOLS and line in sure + likely
    ]
    long_periods = [snap(line.period, length, 0.1) for line in long]
    pulses = [_best_shape(y, period) for period in long_periods]
    pulses += [pulse for period in long_periods[:1] if (pulse := _best_spectrum(y, period)).raised]

    short = [line for line in distinct(likely + sure, length) if length / line.period <= FEW_SYMBOLS]
    some = slice(POLISHED_WINDOWS)
    starts = [Pulse(line.period, 0.35) for line in short]
    starts += [pulse for line in short[:2] if (pulse := _best_shape(y, line.period)).square]
    starts += [pulse for line in short[:1] if (pulse := _best_spectrum(y, line.period)).raised]
    polished = [polish(x[some], pulse, channel[some]) for pulse in starts]
    return [min(polished, key=lambda pair: pair[1])[0], *pulses] if polished else pulses


def _best_shape(y: Tensor, period: float) -> Pulse:
    """The pulse whose matched filter captures the most power."""
    path, quiet = Path(Pulse(period, 0.35).timing(y)), torch.zeros(len(y))
    smooth = [Pulse(period, i / 20) for i in range(2, 21, 2) if 1 + i / 20 < period + 0.11]
    return max(
        [*smooth, Pulse(period, 0, square=True)], key=lambda p: float(power(p.match(y, path, quiet)[0]).sum())
    )


def _best_spectrum(y: Tensor, period: float) -> Pulse:
    """The raised cosine, or root of one, that makes the windows' spectrum likeliest, by Whittle's rule."""
    density, floor = spectrum(y).mean(0), noise_floor(y).mean() + MODEL_ERROR
    density = torch.minimum(density, CARRIER_LINE * density[density > density.mean()].median().nan_to_num(1))

    def nats(pulse: Pulse) -> float:
        shape = pulse.response(torch.fft.fftfreq(y.shape[1]) * period).square()
        expected = shape * (density.mean() / shape.mean()) + floor
        return float((expected.log() + density / expected).sum())

    return min(
        (Pulse(period, i / 20, raised=raised) for i in range(2, 21) for raised in (False, True)), key=nats
    )


def _off_centre(z: Tensor, search_range: float) -> float:
    """How far, in cycles a symbol, a lopsided filter has left the carrier from the band's middle, if far."""
    for order, (offsets, _) in find_carriers(z, 0.5, torch.Generator().manual_seed(0), LOW_ORDERS).items():
        shift, rotated = float(offsets.median()), 1 / (2 * order) - search_range / 4
        steady = (offsets - shift).abs().median() < search_range / 4
        return shift if steady and search_range / 2 < abs(shift) < rotated else 0.0
    return 0.0


def _receivers(codec: LinearCodec, x: Tensor) -> list[LinearCodec]:
    """`codec` as it is and, if symbols may run together, for multipath with and without an equaliser."""
    (count, length), pulse = x.shape, codec.pulse
    if codec.is_exact(length):
        codec = replace(codec, multipath_terms=SHORT_ECHOES)
    z, channel = acquire(codec, x)
    inside = z[:, codec.trusted(length)]
    neighbours = neighbour_correlation(inside)
    if neighbours.mean(0).abs().max() > MOST_CORRELATION + 1 / math.sqrt(count * 8):
        return []
    if codec.is_exact(length):
        return [codec]
    if codec.centre is not None and (shift := _off_centre(inside, codec.search_range * pulse.period)):
        codec = replace(codec, centre=codec.centre + shift / pulse.period)
        z, channel = acquire(codec, x)
    beside = power(channel.undo(x) - pulse.shape(z, channel.path, length))[:, codec.interior(length)].mean(1)
    misshapen = (beside - channel.noise * (1 + 10 / math.sqrt(length))).quantile(0.75) > MISSHAPEN
    echoing = power(neighbours).mean() > ECHOING + (2.5 + 4 / math.sqrt(count)) / inside.shape[1]
    if not (misshapen or echoing):
        return [codec]
    centre, _, spread = carrier_spread(x)
    roams = spread > FADING_SHIFT / pulse.period
    echoed = replace(codec, centre=None if roams else centre, search_range=0.5, multipath_terms=TAPS)
    return [codec, echoed, replace(echoed, equalises=True)]
