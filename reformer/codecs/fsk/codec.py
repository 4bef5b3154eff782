"""The FSK codec: a token for each symbol's level."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from reformer.codecs.base import Encoded, Setup, Surroundings, Traits
from reformer.codecs.fsk.modem import Modem
from reformer.codecs.fsk.receiver import Reception
from reformer.codecs.fsk.refinement import opened, refine
from reformer.codecs.symbols.constellation import CONSTELLATION, PULSE
from reformer.codecs.symbols.residual import locked, oscillator, surroundings
from reformer.dsp.phasors import normalised, unit
from reformer.dsp.pulses import MARGIN, TAPS
from reformer.dsp.spectrum import CLEANEST
from reformer.store import Layout

FIT_SAMPLES, LEAST_WINDOWS = 1 << 15, 16
ROUNDS = 3
CLEANER = 100  # than the data, that fakes can be: the pulse is a mean over hundreds of symbols


@dataclass(frozen=True)
class FskCodec(Modem):
    kind: ClassVar[str] = "fsk"
    traits: ClassVar[Traits] = Traits(symbols=True)
    settings: ClassVar[tuple[str, ...]] = ()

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
        return 4 + (TAPS // 2 + 1) * (self.pulse.taps is not None)

    @property
    def index(self) -> float:
        """The modulation index: the distance between neighbouring tones, in symbol rates."""
        area = (
            1
            if self.pulse.taps is None
            else 1 + math.sqrt(self.pulse.tap_spacing) * float(self.pulse.taps.sum().real)
        )
        return 2 * self.half_step * self.deviation * self.pulse.period * area

    def describe(self) -> str:
        return f"{len(self.weights)} levels, index {self.index:.2f}, {self.pulse}"

    def nats(self, x: Tensor) -> Tensor:
        return Reception(self, x).track().nats()

    def refined(self, x: Tensor, setup: Setup) -> "FskCodec":
        most = max(LEAST_WINDOWS, int(setup.effort * FIT_SAMPLES) // x.shape[1])
        return refine(self, normalised(x[:most]), ROUNDS, free_pulse=True)[0]

    def encode(self, x: Tensor, seed: int) -> Encoded:
        return self._encoded(Reception(self, x).track(), seed)

    def _encoded(self, r: Reception, seed: int) -> Encoded:
        count = self.token_count(r.length)
        tokens = self.constellation.padded(r.tokens[:, MARGIN - r.seen.start :], count, seed)
        tokens[:, r.seen] = r.tokens
        # The drawn symbols beyond the window reach into it, and so move the phase that the others start from.
        sent = self.modulate(self.constellation.codes.real[tokens], r.channel, r.length)[:, r.interior]
        moved = (r.signal * sent.conj()).sum(1).angle()
        return Encoded(tokens, r.channel.plus(phase=moved, phase_noise=self.phase_noise + 0 * moved), {})

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        r = Reception(self, x).track()
        encoded = self._encoded(r, seed)
        encoded.tokens[:, r.whole.stop + 1 :] = -1
        return encoded

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        values = self.constellation.codes.real.to(encoded.tokens.device)[encoded.tokens]
        signal = self.modulate(values, encoded.channel, length)
        if prefix is None:
            return signal
        last = slice(prefix.shape[1] - math.ceil(self.pulse.period / 2), prefix.shape[1])  # sets the phase
        return signal * unit((prefix[:, last] * signal[:, last].conj()).sum(1, keepdim=True))

    def surroundings(self, x: Tensor) -> Surroundings:
        r = Reception(self, x).track()
        sure = locked(x, r.channel) & opened(r)
        sure = sure if sure.any() else opened(r)
        channel = oscillator(r.channel, r.phases, sure, self.phase_noise)
        on_air = r.residual * r.channel.carrier(r.length)[:, r.interior]
        found = surroundings(x, channel, sure, on_air, 1, self.pulse.period)
        return replace(found, least_noise=max(float(r.channel.noise[sure].median()) / CLEANER, CLEANEST))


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
