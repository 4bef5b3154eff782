"""A codec for any waveform, by autoregressive synthesis from a Gaussian mixture.

Decoding draws each patch's new samples from its code's Gaussian, given the samples already made. Noise and
fine detail therefore come out with the right statistics, but not as copies of what was encoded.

A carrier must be one code whatever its phase. Either each patch is derotated by the phase of its past, or,
where the envelope is steady, samples become pairs of magnitude and phase step, in which FM is linear.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from reformer.channel.pool import Levels, Pool, typical_gap
from reformer.channel.state import CHANNEL, Channel
from reformer.codecs.base import Encoded, Setup, Surroundings, Traits
from reformer.codecs.waveform.mixture import DIM, Mixture
from reformer.dsp.cyclic_prefix import CyclicPrefix, Places
from reformer.dsp.envelope import burst_level
from reformer.dsp.phasors import SILENT, discriminator, normalised, phase_of, phasor, power, rms, unit
from reformer.dsp.spectrum import (
    CLEANEST,
    are_shares,
    band_centre,
    filtered,
    noise_floor,
    noise_ratio,
    strongest_tone,
)
from reformer.dsp.statistics import is_uniform
from reformer.store import Layout
from reformer_kernels.backends import choose
from reformer_kernels.random import complex_normal
from reformer_kernels.reference import frame
from reformer_kernels.weights import PAST, STEP, Predictors

RISE = 8  # in power, from a patch's past to its last sample, that marks the start of a burst
STEP_SCALE = 20  # a phase step of one cycle, in units of magnitude
SURPRISE_LIMIT = 3.5  # standard deviations; see `Predictors.limit`
UNUSUAL_NOISE = 2  # times the class's: the codes cannot hold a prefix's noise beyond this
FIXED_TIMING = 0.05  # of a symbol: prefixes that differ by less start at one place in every window
_PLACES = tuple(f"prefix_{name}" for name in Places._fields)


@dataclass(frozen=True)
class WaveformCodec:
    kind: ClassVar[str] = "waveform"
    traits: ClassVar[Traits] = Traits(hop=STEP)
    symbol_period: ClassVar[float] = STEP
    first_symbol: ClassVar[int] = 0

    mixture: Mixture
    front_end: Channel  # one row: the usual gain, and the frequency, imbalance and DC that all windows share
    steady: bool  # a window's gain is its rms; otherwise the level of its bursts, if it has one
    own_frequency: bool
    polar: bool
    stochastic: bool
    anchor: Tensor | None = None  # (PAST,) the filter that finds a patch's phase, if patches are derotated
    cyclic_prefix: CyclicPrefix | None = None
    mask: Tensor | None = None  # the share of power kept in each band, where the decoder would spill
    floor_apart: bool = False  # the mask takes the noise floor off too, and the channel has each window's
    carrier: bool = False  # each window has a steady carrier, as in AM, which the channel takes out
    in_phase: bool = False  # at right angles to that carrier there is nothing but the noise

    def __post_init__(self) -> None:
        anchored = self.anchor is None or (self.anchor.shape, self.anchor.dtype) == ((PAST,), torch.complex64)
        if not (anchored and (self.mask is None or are_shares(self.mask))):
            raise ValueError("a waveform codec's tensors have the wrong shape")

    @property
    def weights(self) -> Tensor:
        return self.mixture.weights

    @property
    def quantizer(self) -> str:
        return "stochastic" if self.stochastic else "nearest"

    @property
    def modulator(self) -> Hashable:
        return None

    @property
    def parameters(self) -> int:
        return len(self.weights) * DIM * (DIM + 3) // 2

    @property
    def settings(self) -> tuple[str, ...]:
        """The signal's own phase where its tokens begin, and where its cyclic prefixes lie."""
        return ("onset", *_PLACES) if self.cyclic_prefix else ("onset",)

    def symbol_times(self, encoded: Encoded, symbols: Tensor, length: int) -> Tensor:
        return STEP * symbols.double()

    def describe(self) -> str:
        style = "on a carrier" if self.carrier else "steady" if self.steady else "in bursts"
        repeat = f", repeating after {self.cyclic_prefix.fft_size} samples" if self.cyclic_prefix else ""
        return f"{len(self.weights)} codes, {style}{repeat}"

    def token_count(self, length: int) -> int:
        return max(1, math.ceil((length - PAST) / STEP))

    def normalise(self, x: Tensor) -> tuple[Tensor, Channel]:
        channel = self.front_end[torch.zeros(len(x), dtype=torch.long)]
        level = rms(x) / channel.gain if self.steady else burst_level(channel.undo(x)).nan_to_num(1)
        level = level.clamp(min=SILENT / float(self.front_end.gain))
        channel = replace(channel, gain=channel.gain * level, dc=channel.dc / level)
        if self.carrier:
            frequency, amplitude = strongest_tone(x)
            channel = replace(channel, frequency=frequency, phase=amplitude.angle())
        elif self.own_frequency:
            channel = replace(channel, frequency=band_centre(x))
        return channel.undo(x), channel

    def series(self, y: Tensor) -> Tensor:
        """Normalised windows as the pairs, held in complex numbers, that patches are cut from."""
        return torch.complex(power(y).sqrt(), STEP_SCALE * discriminator(y)) if self.polar else y

    def flatten(self, patches: Tensor) -> Tensor:
        """(..., PAST + STEP) pairs -> (N, DIM) as the mixture sees them."""
        past, last = patches[..., :PAST], patches[..., -1:]
        phase = frame(past, self.anchor)
        if self.anchor is not None:  # where a burst begins, the past is noise and says nothing of its phase
            phase = torch.where(power(last) > RISE * power(past).mean(-1, keepdim=True), unit(last), phase)
        return torch.view_as_real(patches * phase.conj()).reshape(-1, DIM)

    def _patches(self, y: Tensor) -> Tensor:
        series = self.series(y)
        patches = series.unfold(1, PAST + STEP, STEP)
        if (y.shape[1] - PAST) % STEP:
            patches = torch.cat([patches, series[:, None, -PAST - STEP :]], 1)
        return self.flatten(patches)

    def nats(self, x: Tensor) -> Tensor:
        y, channel = self.normalise(x)
        nats = self.mixture.conditional_nats(self._patches(y)).view(len(x), -1).mean(1) / STEP
        if self.polar:  # a patch of magnitude and scaled step covers this much of the I/Q plane
            nats = nats + (y.abs() * (2 * math.pi / STEP_SCALE)).clamp(min=SILENT).log().mean(1)
        return nats + 2 * channel.gain.log()

    def encode(self, x: Tensor, seed: int) -> Encoded:
        y, channel = self.normalise(x)
        settings = {"onset": phase_of(y[:, 0] if self.polar else frame(y[:, :PAST], self.anchor)[:, 0])}
        if self.cyclic_prefix:
            settings |= dict(zip(_PLACES, self.cyclic_prefix.locate(y), strict=True))
        if self.floor_apart:
            share = noise_floor(normalised(x)).clamp(max=0.99)
            rest = (1 - share).sqrt()
            channel = replace(
                channel, gain=channel.gain * rest, dc=channel.dc / rest, noise=share / (1 - share)
            )
        tokens = self.mixture.assign(self._patches(y), self.stochastic, seed)
        return Encoded(tokens.view(len(x), -1), channel, settings)

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        tokens, channel, settings = self.encode(x, seed)
        if self.steady and not self.floor_apart:
            noise = noise_ratio(x)
            white = noise * (noise > UNUSUAL_NOISE * usual_noise)
            channel = replace(channel, gain=channel.gain / (1 + white).sqrt(), white=white)
        return Encoded(tokens, channel, settings)

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        """A prefix's length is a multiple of STEP."""
        tokens, onset = encoded.tokens, encoded.settings["onset"]
        x = complex_normal(keys, PAST + STEP * tokens.shape[1]) * math.sqrt(2)
        known = PAST if prefix is None else prefix.shape[1]
        if prefix is not None:
            x[:, :known] = self.series(prefix)
        else:
            x[:, :PAST] = self.mixture.start(tokens[:, 0], x[:, :PAST])
            x[:, :PAST] *= 1 if self.anchor is None else phasor(onset)[:, None]
        means, whiteners, predictors = (
            t.to(x.device) for t in (self.mixture.means, *self.mixture.predictors)
        )
        anchor = None if self.anchor is None else self.anchor.to(x.device)
        book = Predictors(means, whiteners, predictors, anchor, SURPRISE_LIMIT)
        choose("grow", x.device)(x, tokens, (known - PAST) // STEP, book)
        x = x[:, :length]
        if self.polar:
            cycles = x.imag.cumsum(1, dtype=torch.float64) / STEP_SCALE
            x = x.real * phasor(cycles - cycles[:, :1] + onset[:, None])
        if self.cyclic_prefix:
            x = self.cyclic_prefix.impose(x, Places(*(encoded.settings[name] for name in _PLACES)), known)
        if self.mask is not None:
            x = filtered(x, self.mask)
        if self.in_phase and self.floor_apart:
            x = x.real + 0j
        if self.floor_apart and prefix is not None:
            return x / rms(x[:, known:])[:, None]
        return normalised(x) if self.steady and prefix is None else x

    def refined(self, x: Tensor, setup: Setup) -> "WaveformCodec":
        """It is fitted afresh to whatever the other codecs leave."""
        return self

    def surroundings(self, x: Tensor) -> Surroundings:
        encoded = self.encode(x, 0)
        tokens, channel, settings = encoded.rows(encoded.channel.gain.argsort(stable=True))
        jitter = {"frequency": typical_gap(channel.frequency)}
        if (self.polar or self.anchor is not None) and is_uniform(settings["onset"], 32):
            jitter["onset"] = 0.5
        if self.carrier and is_uniform(channel.phase / (2 * math.pi), 1):
            jitter["phase"] = math.pi
        if self.cyclic_prefix and (len(x) == 1 or settings["prefix_timing"].std() > FIXED_TIMING):
            jitter["prefix_timing"] = 0.5
        if self.floor_apart:  # the noise inside the signal's band is still in the tokens
            least = max(0.9 * float(channel.noise.quantile(0.1)), CLEANEST)
            return Surroundings(Pool(channel, jitter, settings), least_noise=least)
        return Surroundings(Pool(channel, jitter, settings, Levels.fit(channel.gain, tokens, self.weights)))


LAYOUT = Layout(
    WaveformCodec,
    {
        "mixture": Layout(Mixture, {"weights": Tensor, "means": Tensor, "factors": Tensor}),
        "front_end": CHANNEL,
        "steady": bool,
        "own_frequency": bool,
        "polar": bool,
        "stochastic": bool,
        "anchor": Tensor | None,
        "cyclic_prefix": Layout(
            CyclicPrefix, {"fft_size": int, "lengths": list[int], "likeness": float}
        ).or_none(),
        "mask": Tensor | None,
        "floor_apart": bool,
        "carrier": bool,
        "in_phase": bool,
    },
)
