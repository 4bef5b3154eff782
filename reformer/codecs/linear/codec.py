"""The linear codec: a token for each symbol."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from reformer.codecs.base import Encoded, Setup, Surroundings, Traits
from reformer.codecs.linear.modem import SHORT_ECHOES, Modem
from reformer.codecs.linear.receiver import Reception
from reformer.codecs.linear.refinement import refine, upright
from reformer.codecs.linear.tail import settle_tail
from reformer.codecs.symbols.constellation import CONSTELLATION, FIT_SYMBOLS, PULSE
from reformer.codecs.symbols.grids import is_identified
from reformer.codecs.symbols.residual import NEGLIGIBLE, locked, oscillator, surroundings
from reformer.codecs.symbols.times import FIRST_SYMBOL, symbol_starts
from reformer.dsp.phasors import normalised, phasor, power, rms
from reformer.dsp.pulses import TAPS
from reformer.dsp.spectrum import CLEANEST, is_clear, noise_floor
from reformer.dsp.statistics import shrink
from reformer.store import Layout

FIT_SAMPLES, LEAST_WINDOWS = 1 << 16, 16
LEAST_VARIANCES = (2e-4, 1e-5, 1e-5)  # around the codes, by round
# A window that leaves this much of its floor and of its power may have another carrier, if that leaves less.
LOST_FLOOR, LOST_POWER, BETTER = 1.5, 0.002, 0.7
FEWEST_ECHO_ERRORS = 3  # times what noise alone puts into short echoes, for them to be real


@dataclass(frozen=True)
class LinearCodec(Modem):
    kind: ClassVar[str] = "linear"
    traits: ClassVar[Traits] = Traits(symbols=True, readable=True)
    first_symbol: ClassVar[int] = FIRST_SYMBOL
    settings: ClassVar[tuple[str, ...]] = ()

    @property
    def weights(self) -> Tensor:
        return self.constellation.weights

    @property
    def quantizer(self) -> str:
        return "stochastic" if self.stochastic else "nearest"

    @property
    def modulator(self) -> Hashable:
        """Taps are spaced by the period, and added to the pulse."""
        pulse = self.pulse
        shape = (pulse.square, pulse.raised, round(4 * pulse.rolloff)) if pulse.taps is None else id(pulse)
        return self.kind, round(20 * math.log(pulse.period)), shape

    @property
    def parameters(self) -> int:
        return 3 + self.constellation.parameters + 2 * TAPS * (self.pulse.taps is not None)

    @property
    def symmetries(self) -> Tensor:
        """The carrier's phase is known only up to the constellation's order."""
        codes, order = self.constellation.codes, self.constellation.order
        return power(phasor(torch.arange(order) / order)[:, None, None] * codes[:, None] - codes).argmin(2)

    @property
    def symbol_period(self) -> float:
        return self.pulse.period

    def symbol_times(self, encoded: Encoded, symbols: Tensor, length: int) -> Tensor:
        return symbol_starts(self.pulse, encoded.channel, symbols, length)

    def describe(self) -> str:
        points = f"{len(self.weights)} points" if self.locks else "rings with no carrier"
        style = ", offset" * self.offset + f", turning by {360 * self.rotation:g} degrees" * bool(
            self.rotation
        )
        return f"{points}{style}, {self.pulse}"

    def nats(self, x: Tensor) -> Tensor:
        return Reception(self, x, 0).track().nats()

    def refined(self, x: Tensor, setup: Setup) -> "LinearCodec":
        x = normalised(x)
        x = x[is_clear(x)][: max(LEAST_WINDOWS, int(setup.effort * FIT_SAMPLES) // x.shape[1])]
        return upright(*refine(self, x, LEAST_VARIANCES, setup.seed()))

    def encode(self, x: Tensor, seed: int) -> Encoded:
        """Windows that the class's own carriers do not explain are tried at any other."""
        own = self._demodulate(x, seed)
        left = own.channel.noise * own.channel.gain.square()
        usual = LOST_POWER + self.constellation.excess_variance
        lost = left > LOST_FLOOR * noise_floor(x) + usual * rms(x).square()
        if not lost.any():
            return own
        far = replace(self, centre=None, search_range=max(self.search_range, 0.1 / self.pulse.period))
        others = far._demodulate(x[lost], seed)
        rows, better = torch.arange(len(x)), others.channel.noise < BETTER * own.channel.noise[lost]
        rows[lost] = torch.where(better, len(x) + torch.arange(len(better)), rows[lost])
        return Encoded.cat([own, others]).rows(rows)

    def _demodulate(self, x: Tensor, seed: int) -> Encoded:
        r = Reception(self, x, seed).track()
        tokens = self.constellation.decide(r.z[:, r.inside], r.variance, self.stochastic, seed)
        # A continuation needs the phase at the window's end.
        channel = r.channel.plus(phase=r.wander[:, -1], phase_noise=torch.tensor(self.phase_noise))
        return Encoded(self.constellation.padded(tokens, self.token_count(x.shape[1]), seed), channel, {})

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        """The last symbols are chosen so that a continuation joins `x` without a seam."""
        encoded = self.encode(x, seed)
        for row in range(len(x)):
            settle_tail(self, x[row : row + 1], encoded.tokens[row], encoded.channel[row : row + 1])
        return encoded

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        return self.modulate(self.sent(encoded.tokens, encoded.channel), encoded.channel.path, length)

    def surroundings(self, x: Tensor) -> Surroundings:
        r = Reception(self, x, 0).track()
        sure, first = locked(x, r.channel), r.tokens
        r.decide()
        # An estimate is worse where decisions are unsure, and where a change of gain would look the same.
        unsure = (first != r.tokens).float().mean(1) * self.pulse.period
        error = (r.noise_in_band + 0.3 * unsure + NEGLIGIBLE) / r.residual.shape[1]
        channel = oscillator(r.channel, r.phase_track(), sure, self.phase_noise) if self.locks else r.channel
        for name, column in {
            "rx_image": r.image(False),
            "tx_image": r.image(True),
            "dc": r.carrier().conj(),
        }.items():
            both = (rms(column) * rms(r.signal)).square().clamp(min=1e-30)  # a keyed carrier may stay off
            distinct = 1 - power((column * r.signal.conj()).mean(1)) / both
            vars(channel)[name][sure] = shrink(
                vars(channel)[name][sure], (error / distinct.clamp(min=1e-3))[sure]
            )
        chance = FEWEST_ECHO_ERRORS * SHORT_ECHOES * error
        if (
            self.multipath_terms == SHORT_ECHOES
            and (power(channel.multipath).sum(1) - chance)[sure].median() < 0
        ):
            channel = replace(channel, multipath=0 * channel.multipath)
        symmetry = self.constellation.order if self.locks else None
        found = surroundings(x, channel, sure, r.residual * r.carrier(), symmetry, self.pulse.period)
        return replace(found, least_noise=self._least_noise(r, sure))

    def _least_noise(self, r: Reception, sure: Tensor) -> float:
        """Codes that noise leaves in doubt are right only under it; others, down to their own error."""
        constellation, period, channel, length = (
            self.constellation,
            self.pulse.period,
            r.channel[sure],
            r.length,
        )
        least, variance = 0.9 * float(channel.noise.quantile(0.1)), float(channel.noise.median()) / period
        z = r.z[sure, self.trusted(length)]
        if self.locks and (
            constellation.resolved(variance) or is_identified(constellation, z, r.variance[sure])
        ):
            each = min(len(channel) * length / period, FIT_SYMBOLS) * constellation.order / len(self.weights)
            least = min(least, 4 * period * (variance + constellation.excess_variance) / each)
        return max(least, CLEANEST)


LAYOUT = Layout(
    LinearCodec,
    {
        "pulse": PULSE,
        "constellation": CONSTELLATION,
        "centre": float | None,
        "search_range": float,
        "stochastic": bool,
        "offset": bool,
        "rotation": float,
        "locks": bool,
        "equalises": bool,
        "multipath_terms": int,
        "phase_noise": float,
        "clock_error": bool,
        "compression": float,
        "tx_imbalance": bool,
        "rx_image": Tensor,
    },
)
