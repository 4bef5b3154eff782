"""What a verdict compares: figures of each window that a receiver or a classifier would notice."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from reformer.evaluation import radio
from reformer.evaluation.radio import decibels, power
from reformer.evaluation.receivers import baseband, ofdm
from reformer.evaluation.receivers.bank import SHORTEST, Receivers

BANDS = 16
# Floors that are added to powers, since a classifier does not notice what lies below them.
_STOP_BAND = 10 ** (-33 / 10)  # of a window's strongest band
_STEADY = 10 ** (-28 / 10)  # the envelope's variance: a ripple of 4%
_FAINT = 10 ** (-45 / 10)  # a carrier's modulation, which is all that AM and FM have
LEAST_EVM_DB = -35  # as good as any transmitter's
MOST_SAMPLES = 2**16  # of one side, before a receiver
FEWEST_RECEIVED = 32  # windows, however long


@dataclass(frozen=True)
class Trait:
    """One figure, or one yes or no, of each real window and of each fake."""

    measure: str
    kind: str  # what is lost if it fails, such as level, spectrum or eye
    real: np.ndarray
    fakes: np.ndarray
    tolerance: float  # a difference that does no harm, in the figure's unit
    unit: str = ""
    only_rises: bool = False  # an error, of which fakes may have less


def level(real: np.ndarray, fakes: np.ndarray) -> Trait:
    return Trait("power", "level", decibels(power(real).mean(1)), decibels(power(fakes).mean(1)), 1.5, " dB")


def waveform_traits(real: np.ndarray, fakes: np.ndarray) -> Iterator[Trait]:
    """The figures that need no symbols, of windows at unit power."""
    both, count = np.concatenate([real, fakes]), len(real)

    def trait(measure: str, kind: str, values: np.ndarray, tolerance: float, unit: str = "") -> Trait:
        return Trait(measure, kind, values[:count], values[count:], tolerance, unit)

    envelope = abs(both)
    yield trait("envelope ripple", "envelope", decibels(envelope.var(1) + _STEADY), 1.0, " dB")
    yield trait("peak over mean power", "envelope", radio.papr_db(both), 0.6, " dB")
    if both.shape[1] < SHORTEST // 4:
        return
    bandwidth = baseband.occupied_bandwidth(baseband.probes(real))
    spectra = radio.spectra(both)
    spectra = spectra + _STOP_BAND * np.maximum(spectra.max(1, keepdims=True), 1)
    for band, part in enumerate(np.array_split(spectra, BANDS, 1)):
        centre = (band + 0.5) / BANDS - 0.5
        yield trait(f"power at {centre:+.2f} cycles a sample", "spectrum", decibels(part.mean(1)), 3.0, " dB")
    yield trait("noise floor", "spectrum", decibels(np.quantile(spectra, 0.2, axis=1)), 2.0, " dB")
    yield trait("centre frequency", "spectrum", baseband.centroid(both), 0.1 * bandwidth, " cycles a sample")
    if both.shape[1] < SHORTEST:
        return

    # Inside the signal's band, where noise outside it hides nothing. A step is about half a symbol.
    y = radio.unit_power(baseband.channel_filter(both, min(2 * bandwidth, 1.0)))
    step = int(np.clip(0.5 / bandwidth, 1, both.shape[1] // 16))
    envelope = abs(y)
    yield trait("in-band envelope ripple", "envelope", decibels(envelope.var(1) + _STEADY), 0.7, " dB")
    yield trait("share of dips", "envelope", (envelope < 0.5).mean(1), 0.03)
    slow = ndimage.uniform_filter1d(envelope, min(32 * step, both.shape[1] // 2))
    yield trait("slow swing of the level", "envelope", decibels(slow.var(1) + _STEADY), 2.0, " dB")
    for lag, name in ((step, "short"), (4 * step, "long")):
        change = (envelope[:, lag:] - envelope[:, :-lag]).var(1)
        yield trait(f"{name}-term envelope change", "envelope", decibels(change + 2 * _STEADY), 1.0, " dB")
    turn = y[:, step:] * y[:, :-step].conj()
    weight, angle = abs(turn), np.angle(turn)
    mean, square = (baseband.masked_mean(abs(angle) ** p, weight)[:, 0] for p in (1, 2))
    yield trait("frequency deviation", "modulation", decibels(square + _FAINT), 1.0, " dB")
    yield trait("mean over RMS deviation", "modulation", mean / np.sqrt(square + 1e-9), 0.03)
    angle = np.angle(y)
    for order in (1, 2, 4, 8):
        line = abs(fft.fft(envelope**2 * baseband.phasor(order * angle), 2 * y.shape[1])).max(1) / y.shape[1]
        yield trait(f"line in x^{order}", "modulation", line, 0.07)
    carrier = baseband.mix_down(y, baseband.centroid(y))
    sidebands = carrier * baseband.phasor(-np.angle(carrier.mean(1, keepdims=True)))
    for name, part in (("AM", sidebands.real), ("PM", sidebands.imag)):
        yield trait(f"{name} about the carrier", "modulation", decibels(part.var(1) + _FAINT), 2.0, " dB")
    for lag in ofdm.repeat_lags(baseband.probes(real)):
        repeat = radio.repeat_strength(both, lag, max(8, lag // 8))
        yield trait(f"repeat {lag} samples apart", "modulation", repeat, 0.05)


def receiver_traits(real: np.ndarray, fakes: np.ndarray, receivers: Receivers) -> Iterator[Trait]:
    """The figures of the receivers that apply."""
    if receivers.widths:
        errors = receivers.widths.measure(real, tuned_on=True), receivers.widths.measure(fakes)
        keyed = [np.isfinite(error) for error in errors]
        yield Trait("share of keyed windows", "pulse widths", keyed[0], keyed[1], 0)
        if keyed[0].any() and keyed[1].any():
            errors = errors[0][keyed[0]], errors[1][keyed[1]]
            yield Trait(receivers.widths.label, "pulse widths", *errors, 0.05, only_rises=True)
    real, fakes = (
        baseband.spread(iq, max(FEWEST_RECEIVED, MOST_SAMPLES // iq.shape[1])) for iq in (real, fakes)
    )
    both, count = np.concatenate([real, fakes]), len(real)
    has_prefix = isinstance(receivers.constellation, ofdm.OfdmReceiver)
    for receiver, kind, tolerance, unit in (
        (receivers.eye, "eye", 0.04, ""),
        (receivers.constellation, "subcarriers" if has_prefix else "constellation", 2.0, " dB"),
        (receivers.clock, "symbol clock", 2.0, " dB"),
    ):
        if receiver:
            values = np.maximum(receiver.measure(both), LEAST_EVM_DB)
            yield Trait(receiver.label, kind, values[:count], values[count:], tolerance, unit)
