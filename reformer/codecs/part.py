"""`Part`: one kind of window in a class, with its codec and all that happens between that and the samples."""

import math
from dataclasses import dataclass, field, replace
from typing import cast

import torch
from torch import Tensor

from reformer.channel.background import Background
from reformer.channel.measure import levels
from reformer.channel.pool import Pool
from reformer.channel.receiver import Receiver
from reformer.codecs.base import Clocked, Codec, Encoded
from reformer.codecs.bursts import windows
from reformer.codecs.bursts.gate import Placement
from reformer.codecs.bursts.structure import Bursts, has_bursts
from reformer.codecs.kinds import LEAST_STEPS
from reformer.dsp.phasors import derotate, power
from reformer.dsp.spectrum import CLEANEST, are_shares, filtered, noise_ratio
from reformer_kernels.random import complex_normal, derive

CPU = torch.device("cpu")
SAMPLES_AT_ONCE = 1 << 17
UNLOCKED = 2  # times its noise floor: a prefix that leaves more, and more than any window did, has not locked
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
    bursts: Bursts | None = None  # its pauses or frames, where whole captures have shown them

    def __post_init__(self) -> None:
        filters = self.passband is None or are_shares(self.passband)
        if not (filters and self.least_noise > 0 and self.share > 0 and self.scale > 0):
            raise ValueError("a class's noise, share or scale is out of range")
        if self.pool.levels and self.pool.levels.log_chances.shape[1:] != self.codec.weights.shape:
            raise ValueError("a class's channels do not fit its codebook")
        if self.pool.settings.keys() != {
            *self.codec.settings,
            *["capture"] * (self.burst_length is not None),
        }:
            raise ValueError("a class's channels do not fit its codec")
        if self.bursts and not self.bursts.suits(self.codec):
            raise ValueError("a class's bursts do not fit its codec")
        if self.looks is not None and (self.looks.shape != (2, len(LEAST_STEPS)) or self.looks[1].min() <= 0):
            raise ValueError("a class's features have the wrong shape")

    @property
    def cleanest_db(self) -> float:
        return math.floor(-100 * math.log10(self.least_noise)) / 10

    @property
    def settings(self) -> tuple[str, ...]:
        """The names of what `encode` measures of each window beside its channel."""
        gated = self.burst_length and not self.codec.traits.keyed
        return self.codec.settings + (windows.SETTINGS if gated else ())

    def _with_spans(self, encoded: Encoded, x: Tensor) -> Encoded:
        if self.settings == self.codec.settings:
            return encoded
        idle = self.pool.samples.noise * self.pool.samples.gain.square()
        return windows.with_spans(encoded, x, float(idle.median()))

    def encode(self, iq: Tensor, seed: int) -> Encoded:
        batches = (self.receiver.undo(iq) / self.scale).split(max(1, SAMPLES_AT_ONCE // iq.shape[1]))
        encoded = Encoded.cat([self.codec.encode(batch, seed ^ (i << 16)) for i, batch in enumerate(batches)])
        encoded = encoded._replace(channel=replace(encoded.channel, gain=encoded.channel.gain * self.scale))
        return self._with_spans(encoded, torch.cat(batches))

    def encode_prefix(self, iq: Tensor, seed: int) -> Encoded:
        x = self.receiver.undo(iq)
        encoded = self.codec.encode_prefix(x, seed, self.least_noise)
        if self.codec.traits.symbols and not self.codec.traits.keyed:
            encoded = self._relocked(x, encoded, seed)
        return self._with_spans(encoded, x)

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
    def needs_prior(self) -> bool:
        """Whether `given` may leave any token to be drawn."""
        return not (self.bursts and self.codec.traits.keyed)

    @property
    def burst_length(self) -> int | None:
        """The samples in its longest burst, or None if the signal never pauses."""
        return self.bursts.longest if self.bursts and self.bursts.gate else None

    @property
    def _clocked(self) -> Clocked:
        return cast(Clocked, self.codec)

    def token_count(self, length: int) -> int:
        """Of a fake with no prefix."""
        return self.codec.token_count(
            self.bursts.signal_length(self._clocked, length) if self.bursts else length
        )

    def given(self, keys: Tensor, length: int) -> Tensor | None:
        """The tokens (N, T) that fakes start from, -1 where the prior draws. `draw` takes the same keys."""
        if not (self.bursts and self.bursts.messages):
            return None
        capture = self.pool.draw(keys, None)[1]["capture"].long() if self.bursts.gate else None
        return self.bursts.tokens(self._clocked, keys, capture, length)

    def draw(self, tokens: Tensor, keys: Tensor, *, length: int | None = None) -> Encoded:
        """Tokens (N, T) with a channel for each, from its random key, and its bursts in `length` samples."""
        channel, settings = self.pool.draw(keys, tokens)
        if self.bursts and self.bursts.gate and length:
            settings |= self.bursts.settings(self._clocked, keys, settings["capture"].long(), length)
        return Encoded(tokens, channel, settings)

    def spans(self, encoded: Encoded, length: int) -> Tensor | None:
        """(N, B, 2): each burst's first sample and the one after its last, or None if nothing pauses.

        They lie within `length`, in order. Rows are padded, anywhere, by spans of no samples.
        """
        if not (self.bursts and has_bursts(encoded)):
            return None
        return torch.stack(self._placement(encoded, length)[:2], 2).clamp(0, length)

    def _placement(self, encoded: Encoded, length: int) -> Placement:
        assert self.bursts is not None
        tokens = encoded.tokens if self.codec.traits.keyed else torch.zeros(0)  # other symbols are regular
        return self.bursts.placement(self._clocked, encoded._replace(tokens=tokens).to(CPU), length)

    def transmit(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None = None) -> Tensor:
        """The signal (N, length) with no carrier and no background, at a power of 1 while it is on.

        It is made on the tokens' device. The rest of `encoded` and the keys are best left on the CPU.
        """
        if not (self.bursts and self.bursts.gate and has_bursts(encoded)):
            signal = self._unbroken(encoded, keys, length, prefix)
            cut = windows.SETTINGS[0] in encoded.settings
            return signal * windows.is_on(encoded.settings, length).to(signal.device) if cut else signal
        if self.codec.traits.keyed:
            return self._unbroken(encoded, keys, length, None)
        signal = self._unbroken(encoded, keys, self.bursts.signal_length(self._clocked, length), None)
        return self.bursts.gate.apply(signal, self._placement(encoded, length), length)

    def _unbroken(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        device, own, detail = encoded.tokens.device, encoded.channel, derive(keys, _DETAIL)
        wanders = own.phase_noise.any() or own.drift.any() or own.amplitude_noise.any()
        if not self.codec.traits.keyed:  # a keyed one works out its few pulses on the CPU
            needed = {name: encoded.settings[name] for name in self.codec.settings}
            encoded, detail = encoded._replace(settings=needed).to(device), detail.to(device)
        signal = self.codec.decode(encoded, detail, length, prefix)
        if own.compression.any():
            signal = encoded.channel.to(device).amplified(signal)
        if wanders:
            anchor = 0 if prefix is None else prefix.shape[1] - 1
            signal = encoded.channel.to(device).wandering(
                signal, derive(keys, _OSCILLATOR).to(device), anchor
            )
        return signal if self.passband is None else filtered(signal, self.passband)

    def noise(
        self, encoded: Encoded, keys: Tensor, length: int, signal: Tensor | None = None
    ) -> Tensor | None:
        """The background (N, length), at the power `Channel.noise` beside a signal of power 1.

        Given the `signal`, it is that of a busy receiver while the signal is on.
        """
        if not encoded.channel.noise.any():
            return None
        device, keys, capture = (
            encoded.tokens.device,
            derive(keys, _NOISE).cpu(),
            encoded.settings.get("capture"),
        )
        capture, level = None if capture is None else capture.cpu().long(), encoded.channel.noise.sqrt()
        noise = self.background.draw(keys, length, capture, device)
        if self.bursts and self.bursts.gate and signal is not None and capture is not None:
            noise = self.bursts.gate.noise(noise, signal, keys, capture)
        return noise.mul_(level.to(torch.complex64)[:, None].to(device))

    def decode(
        self, encoded: Encoded, keys: Tensor, length: int, window: int, prefix: Tensor | None = None
    ) -> Tensor:
        """Windows (N, length) through their own channel and the receiver."""
        device = encoded.tokens.device
        encoded, keys = encoded.to(device), keys.to(device)
        channel = encoded.channel
        start = None if prefix is None else channel.undo(self.receiver.undo(prefix).to(device))
        signal = self.transmit(encoded, keys, length, start)
        if start is not None and channel.white.any():  # a prefix had more noise than its codes can hold
            own = noise_ratio(signal[:, min(start.shape[1], length - 64) :])
            missing = (channel.white - own).clamp(min=0) / (1 + own) * power(signal).mean(1)
            noise: Tensor | None = complex_normal(derive(keys, _NOISE), length) * missing.sqrt()[:, None]
        else:
            noise = self.noise(encoded, keys, length, signal)
        if noise is not None and self.receiver.real:
            noise = noise.real * math.sqrt(2)
        return self.receiver.apply(channel.apply(signal, noise), window if prefix is None else None)
