"""A blind receiver for PSK, QAM, APSK and ASK, plain or offset, and the EVM of its symbols.

For each window: a root-raised-cosine filter, timing from the clock's line (Oerder-Meyr), the carrier from the
M-th power (Viterbi-Viterbi), then a decision-directed equaliser at two taps a symbol and a phase tracker. The
pi/4 and pi/2 modulations are plain ones whose carrier steps by that angle each symbol. An offset modulation
takes Q half a symbol after I:
    z_k = Re(w . u(kT)) + j Im(w . u(kT + T/2)),    EVM = mean |z_k - nearest point|^2 / mean |point|^2.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import fft, ndimage

from reformer.data.modulation import rrc_response
from reformer.evaluation.radio import decibels, power, unit_power
from reformer.evaluation.receivers import baseband
from reformer.evaluation.receivers.baseband import least_squares, masked_mean, phasor
from reformer.evaluation.receivers.clock import ENVELOPE_DETECTORS, Lines, distinct
from reformer.evaluation.receivers.constellations import CATALOGUE, SQUARE, Constellation, named
from reformer.evaluation.receivers.opening import LEAST_NEWS, news, opens, wrong_rate

_MOST_SYMBOLS = 192  # of a window
_FEW_SYMBOLS = 24  # in a window, where the carrier is found by trial
_SYMBOLS_A_TAP = 12  # of the equaliser, on each side of its centre
_MOST_TAPS = 5  # on each side
_TRACKING = 32  # symbols over which the carrier's phase is averaged
_SHORTLIST = 4  # hypotheses that get an equaliser
_SLOWEST = 0.45  # of the occupied bandwidth: a roll-off of 1 gives about 0.7


class Symbols(NamedTuple):
    """Each field has a row for each window."""

    error: np.ndarray  # power, over that of the points
    values: np.ndarray
    on: np.ndarray  # mask of the symbols that count


class _Sampled(NamedTuple):
    taps: np.ndarray  # (2, N, taps, symbols): the equaliser's inputs at the instants of I and of Q
    on: np.ndarray


@dataclass(frozen=True)
class LinearReceiver:
    """`measure` gives each window's EVM in dB."""

    label: ClassVar[str] = "EVM"
    rate: float
    centre: float  # the class's carrier
    constellation: Constellation
    offset: bool

    def __str__(self) -> str:
        return f"{'offset ' * self.offset}{self.constellation.name} at {1 / self.rate:.4g} samples a symbol"

    def measure(self, iq: np.ndarray) -> np.ndarray:
        return decibels(self.symbols(iq).error)

    def symbols(self, iq: np.ndarray) -> Symbols:
        return self._decide(_sample(unit_power(iq), self.rate, self.centre, self.offset), passes=4)

    def _decide(self, sampled: _Sampled, passes: int) -> Symbols:
        taps, on = sampled
        middle, count = taps.shape[2] // 2, taps.shape[3]
        k = np.arange(count) - count // 2
        phase, gain = np.zeros(on.shape), np.ones(1)  # an offset modulation's carrier came with its timing
        if not self.offset and count <= _FEW_SYMBOLS:
            first, step, gain = self.constellation.search(taps[0, :, middle], on)
            phase = first + step * k
        elif not self.offset:
            first, step = self.constellation.carrier(taps[0, :, middle] * on)
            phase = first + step * k
        z = gain * _rails(taps[:, :, middle] * phasor(-phase))
        fitted = np.full(len(z), 4.0)  # real numbers: gain, phase, frequency and timing
        for _ in range(passes):
            inputs = taps * phasor(-phase)[:, None]
            drift = (inputs[:, :, middle + 1] - inputs[:, :, middle - 1]) * (k / count).astype(np.float32)
            spin = 1j * inputs[:, :, middle] * (k / count).astype(np.float32)
            inputs = np.concatenate([inputs, 1j * inputs, drift[:, :, None], spin[:, :, None]], 2)
            points = self.constellation.nearest(z)
            weights = least_squares(_rails(inputs) * on[:, None], points * on).astype(np.float32)
            output = (weights[:, None] @ inputs)[:, :, 0]
            fitted[:] = weights.shape[1]
            if count > _TRACKING:
                turning = _rails(1j * output) * on
                pull = (turning.conj() * (points - _rails(output))).real
                wander = _smooth(pull) / (_smooth(power(turning)) + 1e-3)
                phase, output = phase - wander, output * phasor(wander)
                fitted += on.sum(1) / _TRACKING
            # Least squares shrinks its output by the share of noise; decisions need the points' own size.
            z = _rails(output)
            z = z / np.maximum(masked_mean((z * points.conj()).real, on) / _mean_power(points, on), 0.1)
        points = self.constellation.nearest(z)
        free = 1 - fitted / np.maximum(2 * on.sum(1), 1)
        error = (masked_mean(power(z - points), on) / _mean_power(points, on))[:, 0] / np.maximum(free, 0.1)
        return Symbols(np.where((free > 0.5) & z.any(1), np.clip(error, 1e-9, 1), 1), z, on)


def tune(probes: np.ndarray, lines: Lines) -> LinearReceiver | None:
    """The rate and constellation that describe these windows most briefly, or None if none fits."""
    length, lowest = probes.shape[1], _SLOWEST * lines.bandwidth
    centre = float(np.angle(phasor(2 * np.pi * baseband.centroid(probes)).sum()) / (2 * np.pi))
    plain = [rate for detector in ENVELOPE_DETECTORS for rate in lines.rates(detector, 1, lowest)]
    plain += lines.rates("slope", 2, lowest)[1:]
    timings = [(rate, False) for rate in distinct(plain, length)]
    timings += [(rate, True) for rate in lines.staggered_rates(lowest)]

    def merit(receiver: LinearReceiver, sampled: _Sampled, passes: int) -> float:
        """Nats saved a symbol, in the better half of the windows."""
        saved = np.sort(receiver.constellation.saving(receiver._decide(sampled, passes).error))
        return float(saved[len(saved) // 2 :].mean())

    trials = []
    for rate, offset in timings:
        sampled = _sample(probes, rate, centre, offset)
        for points in map(named, SQUARE[:2] if offset else CATALOGUE):
            if sampled.on.shape[1] >= min(len(points.points) - 2, _MOST_SYMBOLS / 2):  # or any values fit
                receiver = LinearReceiver(rate, centre, points, offset)
                trials.append((merit(receiver, sampled, 0), receiver, sampled))
    trials = sorted(trials, key=lambda trial: -trial[0])[:_SHORTLIST]
    if not trials:
        return None
    _, best, sampled = max(trials, key=lambda trial: merit(trial[1], trial[2], 2))
    symbols = sampled.on.shape[1]
    mistuned = replace(best, rate=wrong_rate(best.rate, symbols))
    error, z, on = best.symbols(probes)
    counted = max(np.median(on.sum(1)), 1)  # a short pulse leaves few
    error = np.where(news(best.constellation.nearest(z), on) > LEAST_NEWS * on.sum(1), error, 1)
    return best if opens(np.sqrt(error), np.sqrt(mistuned.symbols(probes).error), counted) else None


def _sample(iq: np.ndarray, rate: float, centre: float, offset: bool) -> _Sampled:
    """The matched filter's output round each symbol's instant, at unit power."""
    iq = baseband.strongest_stretch(iq, round(_MOST_SYMBOLS / rate))
    length, count = iq.shape[1], int(rate * iq.shape[1])
    # The centroid of K symbols scatters by rate / sqrt(12 K): near the class's carrier, that is the better
    # guess.
    own = baseband.centroid(iq)
    carrier = np.where(abs(own - centre) < rate / count**0.5, centre, own)
    factor = int(np.ceil(6 * rate))
    spectrum = fft.fft(baseband.mix_down(iq, carrier)) * rrc_response(fft.fftfreq(length) / rate)
    y, period = baseband.upsample(spectrum, factor), factor / rate

    time = np.arange(4 * count) / 4  # symbols
    coarse = baseband.interpolate(y, period * time[None])[0]
    if offset:
        delay, phase, step = _offset_timing(coarse, time)
    else:
        level = power(coarse)
        line = (level - level.mean(1, keepdims=True)) @ phasor(-2 * np.pi * time)
        delay, phase, step = -np.angle(line)[:, None] / (2 * np.pi), np.zeros(1), np.zeros(1)

    side = int(np.clip(count // _SYMBOLS_A_TAP, 1, _MOST_TAPS))
    time = delay % 1 + np.arange(-side, 2 * count + side + 1) / 2
    halves = baseband.interpolate(y, period * time)[0] * phasor(-phase - step * time)
    taps = np.lib.stride_tricks.sliding_window_view(halves, 2 * side + 1, 1).swapaxes(1, 2)
    taps = np.stack([taps[..., : 2 * count : 2], taps[..., int(offset) : 2 * count : 2]])
    level = power(_rails(taps[:, :, side]))
    on = baseband.squelch(level, min(16, count))
    edge = min(3, 1 + count // 32)  # the filter wraps round the window's ends
    on[:, :edge] = on[:, -edge:] = False
    return _Sampled(taps / np.sqrt(masked_mean(level, on) + 1e-20)[:, None].astype(np.float32), on)


def _offset_timing(y: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(delay of I in symbols, carrier phase, radians a symbol), from `y` at four points a symbol.

    E[y^2] = exp(2j carrier) cos(2 pi (t - delay)): the sum of its two lines' phases gives the carrier, and
    their difference the delay.
    """
    size = fft.next_fast_len(8 * len(time))
    upper, lower = (fft.fft(y**2 * phasor(-sign * 2 * np.pi * time), size) for sign in (1, -1))
    frequency = 4 * fft.fftfreq(size)
    peak = (abs(upper * lower) * (abs(frequency) < 0.5)).argmax(1)[:, None]
    upper, lower = (np.angle(np.take_along_axis(line, peak, 1)) for line in (upper, lower))
    return (lower - upper) / (4 * np.pi), (lower + upper) / 4, np.pi * frequency[peak]


def _rails(pair: np.ndarray) -> np.ndarray:
    """I of the first and Q of the second."""
    return pair[0].real + 1j * pair[1].imag


def _mean_power(points: np.ndarray, on: np.ndarray) -> np.ndarray:
    return masked_mean(power(points), on) + 1e-9


def _smooth(values: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter1d(values, _TRACKING + 1, mode="constant")
