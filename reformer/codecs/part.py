"""`Part`: one kind of window in a class, with its codec and all that happens between that and the samples."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from reformer.channel.background import Background
from reformer.channel.measure import levels
from reformer.channel.pool import Pool
from reformer.channel.prompt import Prompt
from reformer.channel.receiver import Receiver
from reformer.codecs.base import Codec, Encoded
from reformer.codecs.kinds import LEAST_STEPS
from reformer.dsp.phasors import derotate, power
from reformer.dsp.spectrum import CLEANEST, are_shares, filtered, noise_ratio
from reformer_kernels.random import complex_normal, derive

SAMPLES_AT_ONCE = 1 << 17
UNLOCKED = 2  # times its noise floor: a prefix that leaves more, and more than any window did, has not locked
NOISE_SLACK = 1.2  # how far a waveform's own noise may exceed what was asked: 0.8 dB
_DETAIL, _NOISE, _OSCILLATOR = 1, 2, 3  # streams of a fake's key


@dataclass(frozen=True)
class Part:
    label: int
    codec: Codec
    pool: Pool
    share: float = 1.0  # of the class's windows
    receiver: Receiver = field(default_factory=Receiver)
    background: Background = field(default_factory=Background)  # what `Channel.noise` is the power of
    passband: Tensor | None = None  # the receiver's filter around the carrier, as shares of power
    least_noise: float = CLEANEST  # the cleanest that fakes can be, as noise power over signal power
    scale: float = 1.0  # windows are divided by this for the codec
    looks: Tensor | None = None  # (2, F): the mean and deviation of its windows' `kinds.features`

    def __post_init__(self) -> None:
        filters = self.passband is None or are_shares(self.passband)
        if not (filters and self.least_noise > 0 and self.share > 0 and self.scale > 0):
            raise ValueError("a class's noise, share or scale is out of range")
        if self.pool.levels and self.pool.levels.log_chances.shape[1:] != self.codec.weights.shape:
            raise ValueError("a class's channels do not fit its codebook")
        if self.pool.settings.keys() != set(self.codec.settings):
            raise ValueError("a class's channels do not fit its codec")
        if self.looks is not None and (self.looks.shape != (2, len(LEAST_STEPS)) or self.looks[1].min() <= 0):
            raise ValueError("a class's features have the wrong shape")

    @property
    def cleanest_db(self) -> float:
        return math.floor(-100 * math.log10(self.least_noise)) / 10

    def encode(self, iq: Tensor, seed: int) -> Encoded:
        batches = (self.receiver.undo(iq) / self.scale).split(max(1, SAMPLES_AT_ONCE // iq.shape[1]))
        encoded = Encoded.cat([self.codec.encode(batch, seed ^ (i << 16)) for i, batch in enumerate(batches)])
        return encoded._replace(channel=replace(encoded.channel, gain=encoded.channel.gain * self.scale))

    def encode_prefix(self, iq: Tensor, seed: int) -> Encoded:
        x = self.receiver.undo(iq)
        encoded = self.codec.encode_prefix(x, seed, self.least_noise)
        return self._relocked(x, encoded, seed) if self.codec.traits.symbols else encoded

    def _relocked(self, x: Tensor, encoded: Encoded, seed: int) -> Encoded:
        """A short prefix, or one on a new carrier, may not lock. What it leaves must not become noise."""
        rough, usual = levels(x, None), self.pool.samples
        most = torch.maximum(UNLOCKED * rough.noise, usual.noise.max()) + CLEANEST
        if (lost := encoded.channel.noise > most).any():
            shift = rough.frequency - usual.frequency.median()
            moved = self.codec.encode_prefix(derotate(x, shift), seed, self.least_noise)
            moved = moved._replace(channel=moved.channel.plus(frequency=shift))
            keep = ~lost | (encoded.channel.noise < moved.channel.noise.clamp(max=most * UNLOCKED))
            encoded = Encoded.cat([encoded, moved]).rows(torch.arange(len(x)) + len(x) * ~keep)
        channel, lost = encoded.channel, encoded.channel.noise > most
        gain, noise = channel.gain.where(~lost, rough.gain), channel.noise.where(~lost, rough.noise)
        return encoded._replace(channel=replace(channel, gain=gain, noise=noise))

    @property
    def holds_noise(self) -> bool:
        """Whether the tokens hold the noise, so that `transmit` is not free of it."""
        return not self.codec.traits.symbols

    @property
    def burst_length(self) -> int | None:
        """The samples in its longest burst, or None if the signal never pauses."""
        return None

    def token_count(self, length: int) -> int:
        return self.codec.token_count(length)

    def given(self, keys: Tensor, length: int) -> Tensor | None:
        """The tokens (N, T) that fakes start from, -1 where the prior draws. `draw` takes the same keys."""
        return None

    def spans(self, encoded: Encoded, length: int) -> Tensor | None:
        """(N, B, 2): each burst's first sample and the one after its last, or None if nothing pauses.

        They lie within `length`, in order. Rows are padded, anywhere, by spans of no samples.
        """
        return None

    def noise(self, encoded: Encoded, keys: Tensor, length: int) -> Tensor | None:
        """The background (N, length), at the power `Channel.noise` beside a signal of power 1."""
        if not encoded.channel.noise.any():
            return None
        return self.background.draw(derive(keys, _NOISE), length) * encoded.channel.noise.sqrt()[:, None]

    def draw(self, tokens: Tensor, keys: Tensor, prompt: Prompt = Prompt(), *, length: int = 0) -> Encoded:  # noqa: B008
        """Tokens (N, T) with a channel for each, from its random key."""
        channel, settings = self.pool.draw(keys, tokens)
        return Encoded(tokens, prompt.impose(channel, keys), settings)

    def transmit(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None = None) -> Tensor:
        """The signal (N, length) with no carrier and no noise."""
        channel = encoded.channel
        signal = channel.amplified(self.codec.decode(encoded, derive(keys, _DETAIL), length, prefix))
        if channel.phase_noise.any() or channel.drift.any() or channel.amplitude_noise.any():
            anchor = 0 if prefix is None else prefix.shape[1] - 1
            signal = channel.wandering(signal, derive(keys, _OSCILLATOR), anchor)
        return signal if self.passband is None else filtered(signal, self.passband)

    def decode(
        self, encoded: Encoded, keys: Tensor, length: int, window: int, prefix: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Windows and, where that can happen, a mask of those that are noisier than `channel.white`."""
        device = encoded.tokens.device
        encoded, keys = encoded.to(device), keys.to(device)
        channel = encoded.channel
        start = None if prefix is None else channel.undo(self.receiver.undo(prefix).to(device))
        signal = self.transmit(encoded, keys, length, start)
        noise, too_noisy, missing = None, None, channel.white
        if channel.white.any():
            if not self.codec.traits.symbols:
                own = noise_ratio(signal if start is None else signal[:, min(start.shape[1], length - 64) :])
                too_noisy, missing = own > NOISE_SLACK * missing, (missing - own).clamp(min=0) / (1 + own)
                if start is None:  # the gain expects all of the signal's power to be signal
                    signal = signal * (1 + own.minimum(channel.white)).sqrt()[:, None]
            spread = (missing * power(signal).mean(1)).sqrt()
            noise = complex_normal(derive(keys, _NOISE), length) * spread[:, None]
        else:
            noise = self.noise(encoded, keys, length)
        if noise is not None and self.receiver.real:
            noise = noise.real * math.sqrt(2)
        return self.receiver.apply(
            channel.apply(signal, noise), window if prefix is None else None
        ), too_noisy
