"""The FSK codec: a token for each symbol's level."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from reformer.codecs.base import Encoded, Setup, Surroundings, Traits
from reformer.codecs.fsk.modem import Modem
from reformer.codecs.fsk.receiver import Reception
from reformer.codecs.fsk.refinement import OPEN_EYE, opened, refine
from reformer.codecs.symbols.constellation import CONSTELLATION, PULSE
from reformer.codecs.symbols.residual import oscillator, surroundings
from reformer.codecs.symbols.times import FIRST_SYMBOL, symbol_starts
from reformer.dsp.envelope import envelope_spread
from reformer.dsp.phasors import looked_up, normalised, power, rms, unit
from reformer.dsp.pulses import MARGIN, TAPS
from reformer.dsp.spectrum import CLEANEST, filtered, low_passed, smooth_bands
from reformer.store import Layout

FIT_SAMPLES, LEAST_WINDOWS = 1 << 15, 16
ROUNDS = 3
# Decisions on a closed eye, or where the carrier is off, are no symbols, whatever they seem to explain.
CLOSED_EYE, MOST_RIPPLE, UNFIT_NATS = 0.5, 0.3, 10
MOSTLY_PHASE = 0.6  # a band's radial power over half its total, below which it is not noise alone
CLEANER = 100  # than the data, that fakes can be: the pulse is a mean over hundreds of symbols


@dataclass(frozen=True)
class FskCodec(Modem):
    kind: ClassVar[str] = "fsk"
    traits: ClassVar[Traits] = Traits(symbols=True, readable=True)
    first_symbol: ClassVar[int] = FIRST_SYMBOL
    settings: ClassVar[tuple[str, ...]] = ("deviation",)  # of each window, over the class's, less 1

    @property
    def weights(self) -> Tensor:
        return self.constellation.weights

    @property
    def quantizer(self) -> str:
        """With an open eye, a draw from the posterior is the nearest level."""
        return "stochastic" if self.stochastic else "nearest"

    @property
    def modulator(self) -> Hashable:
        return self.kind, self.tap_spacing

    @property
    def parameters(self) -> int:
        return 5 + TAPS * (self.pulse.taps is not None)

    @property
    def index(self) -> float:
        """The modulation index: the distance between neighbouring tones, in symbol rates."""
        area = float(self.pulse.response(torch.zeros(1)))
        if self.pulse.taps is not None:
            area += math.sqrt(self.pulse.tap_spacing) * float(self.pulse.taps.sum().real)
        return 2 * self.half_step * self.deviation * self.pulse.period * area

    @property
    def symmetries(self) -> Tensor:
        return torch.arange(len(self.weights))[None]

    @property
    def symbol_period(self) -> float:
        return self.pulse.period

    def symbol_times(self, encoded: Encoded, symbols: Tensor, length: int) -> Tensor:
        return symbol_starts(self.pulse, encoded.channel, symbols, length)

    def describe(self) -> str:
        return f"{len(self.weights)} levels, index {self.index:.2f}, {self.pulse}"

    def nats(self, x: Tensor) -> Tensor:
        r = Reception(self, x).track()
        ripple = envelope_spread(low_passed(r.channel.undo(x), self.cutoff))
        return r.nats() + UNFIT_NATS * ((r.eye_error() > CLOSED_EYE) | (ripple > MOST_RIPPLE))

    def refined(self, x: Tensor, setup: Setup) -> "FskCodec":
        most = max(LEAST_WINDOWS, int(setup.effort * FIT_SAMPLES) // x.shape[1])
        return refine(self, normalised(x[:most]), ROUNDS, free_pulse=True)[0]

    def encode(self, x: Tensor, seed: int) -> Encoded:
        return self._encoded(Reception(self, x).track(), seed)

    def _encoded(self, r: Reception, seed: int) -> Encoded:
        count = self.token_count(r.length)
        tokens = self.constellation.padded(r.tokens[:, MARGIN - r.seen.start :], count, seed)
        tokens[:, r.seen] = r.tokens
        settings = {"deviation": r.scale - 1}
        # The drawn symbols beyond the window reach into it, and so move the phase that the others start from.
        sent = self.decode(Encoded(tokens, r.channel, settings), tokens, r.length, None)[:, r.interior]
        moved = (r.signal * sent.conj()).sum(1).angle()
        return Encoded(
            tokens, r.channel.plus(phase=moved, phase_noise=self.phase_noise + 0 * moved), settings
        )

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        r = Reception(self, x).track()
        encoded = self._encoded(r, seed)
        encoded.tokens[:, r.seen.stop :] = -1
        return encoded

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        values = looked_up(self.constellation.codes.real.contiguous(), encoded.tokens)
        values = values * (1 + encoded.settings["deviation"][:, None])
        signal = self.modulate(values, encoded.channel, length)
        if prefix is None:
            return signal
        last = slice(prefix.shape[1] - math.ceil(self.pulse.period / 4), prefix.shape[1])  # sets the phase
        return signal * unit((prefix[:, last] * signal[:, last].conj()).sum(1, keepdim=True))

    def surroundings(self, x: Tensor) -> Surroundings:
        r = Reception(self, x).track()
        sure = opened(r) | (r.eye_error() < OPEN_EYE / 2)
        channel = oscillator(r.channel, r.phases, sure, self.phase_noise)
        # Fading and a transmitter's ripple move the magnitude slowly. That is no part of the added noise.
        fading, residual = r.phases.of_magnitude(r.signal + r.residual, r.signal), r.residual
        if usual := fading.rows(sure).common_step():
            steps = fading.steps().clamp(usual / 2, usual * 2)
            residual = residual - r.signal * fading.smoothed(steps)
            channel = replace(channel, amplitude_noise=steps)
        residual = _additive(residual, r.signal, sure)
        kept = power(residual).mean(1) / power(r.residual).mean(1).clamp(min=1e-12)
        channel = replace(channel, noise=channel.noise * kept)
        on_air = residual * r.channel.carrier(r.length)[:, r.interior]
        found = surroundings(x, channel, sure, on_air, 1, self.pulse.period, {"deviation": r.scale - 1})
        return replace(found, least_noise=max(float(r.channel.noise[sure].median()) / CLEANER, CLEANEST))


def _additive(residual: Tensor, signal: Tensor, sure: Tensor) -> Tensor:
    """The residual without the transmitter's errors of phase. Added noise moves the magnitude as much."""
    direction, scale = unit(signal), rms(residual)[sure, None]
    radial = math.sqrt(2) * (residual * direction.conj()).real * direction
    shares = smooth_bands(radial[sure] / scale) / smooth_bands(residual[sure] / scale)
    return filtered(residual, shares.where(shares < MOSTLY_PHASE, 1))


LAYOUT = Layout(
    FskCodec,
    {
        "pulse": PULSE,
        "constellation": CONSTELLATION,
        "deviation": float,
        "centre": float | None,
        "cutoff": float,
        "stochastic": bool,
        "echoes": bool,
        "clock_error": bool,
        "phase_noise": float,
    },
)
