"""A blind receiver for FSK of 2, 4 or 8 levels, and the error of its eye.

The discriminator's output is a weighted sum of phase differences over several spans s,
    z(t) = sum_s w_s (phase(t + s T / 2) - phase(t - s T / 2)) / s,
whose weights are fitted to the real windows: a symmetric filter that undoes Gaussian or root-raised-cosine
shaping. Each window gets its own timing, centre and deviation. The eye error is the RMS distance of z(kT)
from the nearest level, in half-spacings: 0 for a perfect eye, and 0.5 or more for a closed one.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from reformer.evaluation.radio import power, unit_power
from reformer.evaluation.receivers import baseband
from reformer.evaluation.receivers.baseband import least_squares, masked_mean
from reformer.evaluation.receivers.clock import FEWEST_SYMBOLS, FREQUENCY_DETECTORS, Lines, distinct
from reformer.evaluation.receivers.opening import LEAST_NEWS, news, opens, wrong_rate

LEVELS = (2, 4, 8)
GRID = 8  # points a symbol
CLOSED = 1 / 3**0.5  # the error of values spread evenly between the levels
_SPANS = (0.5, 1, 1.5, 2, 3, 4, 5)  # symbols
# First weights: a plain filter, and two that sharpen, without which Gaussian shaping leaves many levels no
# eye.
_STARTS = ((0.5, 0.5), (0.5, 1, 0, -0.5), (1, 1, 0, -1))
_WIDENINGS = (2.5, 6)  # of the band searched: at a small index most of the power is in the carrier
_AS_GOOD = 0.62  # of the best merit, at which a slower rate is preferred: half the true rate has 0.5
_MOST_SYMBOLS = 128  # of a window
_SYMBOLS_A_LEVEL = 4  # with fewer, any values fit
_FITTED = 4  # numbers for each window: centre, deviation, timing and its drift
_PERFECT = 0.03  # of the levels' spread: an error below which hypotheses are not ranked


class Eye(NamedTuple):
    """Each field has a row for each window."""

    error: np.ndarray
    trace: np.ndarray  # the discriminator in half-spacings, GRID points a symbol, from a decision instant
    decisions: np.ndarray
    on: np.ndarray  # mask of the symbols that count
    taps: np.ndarray  # (N, spans, symbols): what the weights multiply, about the window's centre


@dataclass(frozen=True)
class FskReceiver:
    """`measure` gives each window's eye error, in half-spacings."""

    label: ClassVar[str] = "eye error"
    rate: float
    levels: int
    bandwidth: float
    weights: tuple[float, ...] = _STARTS[0]

    def __str__(self) -> str:
        return f"{self.levels}-level FSK at {1 / self.rate:.4g} samples a symbol"

    def measure(self, iq: np.ndarray) -> np.ndarray:
        return self.eye(iq).error

    def eye(self, iq: np.ndarray) -> Eye:
        return self._slice(*_discriminate(unit_power(iq), self.rate, self.bandwidth))

    def _slice(self, taps: np.ndarray, on: np.ndarray) -> Eye:
        """From (N, spans, symbols, GRID) and its mask (N, 1, symbols)."""
        rows, top = np.arange(len(taps)), self.levels - 1
        trace = np.einsum("s,nskg->nkg", np.array(self.weights, np.float32), taps[:, : len(self.weights)])
        z = np.ascontiguousarray(trace.swapaxes(1, 2))  # (N, GRID, symbols)
        z = np.where(on, z, masked_mean(z, on))

        # At every timing: take the extremes for the outer levels, then alternate decisions and a line's fit.
        ordered, spare = np.sort(z), z.shape[2] // 24
        low, high = ordered[..., spare, None], ordered[..., -1 - spare, None]
        centre, unit = (high + low) / 2, (high - low) / (2 * top) + 1e-9
        for _ in range(3):
            decisions = _nearest((z - centre) / unit, top)
            mean = masked_mean(decisions, on)
            about = decisions - mean
            unit = masked_mean(z * about, on) / (masked_mean(about**2, on) + 1e-9) + 1e-9
            centre = masked_mean(z, on) - unit * mean
        timing = masked_mean(_squared_error((z - centre) / unit, decisions), on)[..., 0].argmin(1)

        # At the best timing: the slope moves the instants by a fraction of the grid, and lets them drift.
        centre, unit, decisions, on = (
            centre[rows, timing],
            unit[rows, timing],
            decisions[rows, timing],
            on[:, 0],
        )
        trace = (trace.reshape(len(rows), -1) - centre) / unit
        instants = timing[:, None] + GRID * np.arange(z.shape[2])
        time = np.linspace(-1, 1, z.shape[2])
        shift = np.zeros(instants.shape)
        for _ in range(2):
            values, slope = baseband.interpolate(trace, instants + shift)
            columns = np.stack([np.ones_like(values), decisions, slope, slope * time], 1) * on[:, None]
            decisions = _nearest(values, top)
            change = least_squares(columns, np.clip(values - decisions, -1, 1) * on)
            trace = (trace - change[:, :1]) / np.clip(1 + change[:, 1:2], 0.5, 2)
            shift -= np.clip(change[:, 2:3] + change[:, 3:] * time, -1, 1)
        values = baseband.interpolate(trace, instants + shift)[0]
        decisions, count = _nearest(values, top), on.sum(1)
        error = (
            masked_mean(_squared_error(values, decisions), on)[:, 0] * count / np.maximum(count - _FITTED, 1)
        )
        readable = (count >= max(2 * _FITTED, 2 * self.levels)) & (unit[:, 0] > 1e-6)

        at = np.repeat(instants + shift, GRID, 1) + np.tile(np.arange(GRID), z.shape[2])
        flat = taps.reshape(len(rows) * taps.shape[1], -1)
        there = baseband.interpolate(flat, np.repeat(instants + shift, taps.shape[1], 0))[0]
        there = there.reshape(taps.shape[:3]) / unit[:, None]
        there -= masked_mean(there, on[:, None])
        error = np.where(readable, np.sqrt(error) + 1e-6, CLOSED)
        return Eye(error, baseband.interpolate(trace, at)[0], decisions, on & readable[:, None], there)

    def _equalised(self, eye: Eye) -> "FskReceiver":
        """With the weights that bring the clearer windows nearest to their decisions."""
        trust = eye.on / np.maximum(eye.error[:, None], np.median(eye.error) / 2) ** 2
        target = (eye.decisions - masked_mean(eye.decisions, eye.on)) * trust
        columns = (eye.taps * trust[:, None]).swapaxes(0, 1).reshape(eye.taps.shape[1], -1)
        return replace(self, weights=tuple(least_squares(columns, target.ravel()).tolist()))


def tune(probes: np.ndarray, lines: Lines, most_ripple: float) -> FskReceiver | None:
    """The receiver with the best eye, or None if these are not FSK.

    most_ripple: of the envelope, RMS over mean.
    """
    if np.quantile(_ripple(lines), 0.25) > most_ripple:
        return None
    length, bandwidth = probes.shape[1], lines.bandwidth
    rates = [rate for detector in FREQUENCY_DETECTORS for rate in lines.rates(detector, 2)]
    rates += [
        2 * rate for rate in rates[::2] if 2 * rate < lines.highest
    ]  # idle patterns ring at half the rate
    rates += lines.fundamental("frequency slope")
    for widening in _WIDENINGS:
        if widening * bandwidth < 1:
            wide = Lines(probes, widening * bandwidth)
            rates += [rate for detector in FREQUENCY_DETECTORS for rate in wide.rates(detector, 1)]
    trials = [trial for rate in distinct(rates, length) if (trial := _best_at(probes, rate, bandwidth))]
    if not trials:
        return None
    # With sharp transitions the eye is open at every multiple of the rate too, so the slowest good one wins.
    most, best = max(trials, key=lambda trial: trial[0])
    slower = [
        best.rate / divisor for divisor in (2, 3, 4, 5) if best.rate / divisor * length >= FEWEST_SYMBOLS
    ]
    trials += [trial for rate in slower if (trial := _best_at(probes, rate, bandwidth))]
    good = [trial for trial in trials if trial[0] > _AS_GOOD * most]
    slowest = min(receiver.rate for _, receiver in good)
    best = max((trial for trial in good if trial[1].rate < 1.2 * slowest), key=lambda trial: trial[0])[1]
    symbols = min(best.rate * length, _MOST_SYMBOLS)
    eye, mistuned = best.eye(probes), replace(best, rate=wrong_rate(best.rate, symbols))
    error = np.where(news(eye.decisions, eye.on) > LEAST_NEWS * eye.on.sum(1), eye.error, CLOSED)
    return best if opens(error, mistuned.measure(probes), symbols) else None


def _best_at(probes: np.ndarray, rate: float, bandwidth: float) -> tuple[float, FskReceiver] | None:
    """(merit a sample, receiver) with the number of levels and the filter that suit one rate."""
    taps, on = _discriminate(probes, rate, bandwidth)
    best, most = None, 0.0
    for levels in LEVELS:
        if on.shape[2] >= _SYMBOLS_A_LEVEL * levels:
            starts = [FskReceiver(rate, levels, bandwidth, w) for w in _STARTS if len(w) <= taps.shape[1]]
            eyes = [start._slice(taps, on) for start in starts]
            receiver = starts[0]._equalised(min(eyes, key=lambda eye: np.median(eye.error)))
            eye = receiver._slice(taps, on)
            if (merit := _merit(eye, levels)) > most:
                best, most = receiver._equalised(eye), merit
    return (most * rate / on.shape[2], best) if best else None


def _merit(eye: Eye, levels: int) -> float:
    """The nats that levels save over a Gaussian, ln(spread / error) - ln(levels), times the news in them.

    Counting news, not symbols, gives no credit to a tone or to a multiple of the true rate.
    """
    variance = masked_mean((eye.decisions - masked_mean(eye.decisions, eye.on)) ** 2, eye.on)[:, 0]
    saved = np.log1p(np.minimum(variance / eye.error**2, _PERFECT**-2)) / 2 - np.log(levels)
    return float(np.maximum(saved, 0) @ news(eye.decisions, eye.on)) / (1 - 1 / levels)


def _ripple(lines: Lines) -> np.ndarray:
    """Each window's RMS variation of the envelope over its mean, while the transmitter is on."""
    envelope = abs(lines.y)
    on = baseband.squelch(envelope**2, min(round(8 * lines.factor / lines.bandwidth), envelope.shape[1] // 4))
    mean = masked_mean(envelope, on)
    return np.where(mean > 0, np.sqrt(masked_mean((envelope - mean) ** 2, on)) / (mean + 1e-30), 1)


def _discriminate(iq: np.ndarray, rate: float, bandwidth: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean frequency over each span, (N, spans, symbols, GRID), and the squelch (N, 1, symbols)."""
    iq = baseband.strongest_stretch(iq, round(_MOST_SYMBOLS / rate))
    factor = 1 if max(rate, bandwidth) < 0.2 else 2
    y = baseband.channel_filter(iq, max(bandwidth, rate), factor)
    symbols = int(rate * iq.shape[1])
    spans = [span for span in _SPANS if span <= max(1, symbols / 8)]
    margin = round(GRID * spans[-1] / 2)
    at = np.arange(-margin, GRID * symbols + margin) * factor / (GRID * rate)
    phase = np.angle(y[:, 1:] * y[:, :-1].conj()).cumsum(1)
    phase = baseband.interpolate(phase, at[None] - 1)[0]
    taps = []
    for span in spans:
        half, index = round(GRID * span / 2), margin + np.arange(GRID * symbols)
        taps.append((phase[:, index + half] - phase[:, index - half]) / np.float32(span))
    level = power(y)[:, at[margin:-margin].astype(int)].reshape(len(y), symbols, GRID).mean(2)
    on = baseband.squelch(level, 3)
    on[:, [0, -1]] = False  # the channel filter wraps round the window's ends
    return np.stack(taps, 1).reshape(len(y), len(spans), symbols, GRID), on[:, None]


def _nearest(values: np.ndarray, top: int) -> np.ndarray:
    """The nearest of the odd numbers from -top to top."""
    return np.clip(2 * np.floor(values / 2) + 1, -top, top)


def _squared_error(values: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Limited to that of a whole spacing, so that one click does not close the eye."""
    return np.minimum((values - decisions) ** 2, 4)
