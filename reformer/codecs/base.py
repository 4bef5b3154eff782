"""What the rest of ReFormer asks of a codec. Windows are complex64 (N, L), all of one kind of signal."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from reformer.channel.pool import Pool
from reformer.channel.state import Channel
from reformer.dsp.spectrum import CLEANEST


@dataclass(frozen=True)
class Traits:
    """All that the sampler and the trainer need to know of a codec."""

    # Tokens are what was sent, and may well be independent. Otherwise they hold the noise too.
    symbols: bool = False
    # Samples a token, where a window that starts between two tokens gives other tokens; else 1.
    hop: int = 1
    # The channel is kept apart, so that prompts, prefixes and any length work.
    channel: bool = True
    # Tokens are on or off, for times of their own. The setting "elapsed" says how far in a window starts.
    keyed: bool = False
    # Each token is one symbol as it was sent, so that what bursts share can be found among them.
    readable: bool = False


class Encoded(NamedTuple):
    tokens: Tensor  # (N, T)
    channel: Channel
    settings: dict[str, Tensor]  # see `Codec.settings`

    @staticmethod
    def cat(parts: Sequence["Encoded"]) -> "Encoded":
        tokens, channels, settings = zip(*parts, strict=True)
        joined = {name: torch.cat([each[name] for each in settings]) for name in settings[0]}
        return Encoded(torch.cat(tokens), Channel.cat(channels), joined)

    def rows(self, rows: Any) -> "Encoded":
        settings = {name: values[rows] for name, values in self.settings.items()}
        return Encoded(self.tokens[rows], self.channel[rows], settings)

    def to(self, device: torch.device) -> "Encoded":
        settings = {name: values.to(device) for name, values in self.settings.items()}
        return Encoded(self.tokens.to(device), self.channel.to(device), settings)


@dataclass(frozen=True)
class Setup:
    """What a fit is told beside the windows."""

    generator: torch.Generator
    stochastic: bool = True  # draw tokens from their posterior, rather than take the likeliest
    rounds: int | None = None  # a bound on the rounds of a fit that grows
    effort: float = 1.0  # up to 1: the share of the usual samples to fit on; 0 for a fit that is only scored
    offers: Sequence[float] = ()  # symbol periods, in samples, that the set's classes show
    insist: bool = False  # the user chose this codec, so a doubtful fit is better than none
    forget_bits: bool = False  # keep nothing of what was sent

    def seed(self) -> int:
        return int(torch.randint(2**62, (), generator=self.generator))


@dataclass(frozen=True)
class Surroundings:
    """What a codec has measured around its signal, to draw for fakes."""

    pool: Pool
    colour: Tensor = field(default_factory=lambda: torch.ones(1))  # the spectrum of the noise, with mean 1
    least_noise: float = CLEANEST  # the cleanest that fakes can honestly be, as noise over signal


class Codec(Protocol):
    kind: ClassVar[str]
    traits: ClassVar[Traits]

    @property
    def weights(self) -> Tensor:
        """(K,): how often each code is sent."""

    @property
    def quantizer(self) -> str:
        """How a token is chosen: "stochastic", "nearest" or "ema"."""

    @property
    def modulator(self) -> Hashable:
        """Equal for codecs to which `Channel.timing` and `Channel.multipath` mean the same."""

    @property
    def settings(self) -> tuple[str, ...]:
        """The names of what it needs of each window beside the channel, each one float32."""

    def describe(self) -> str:
        """What was found, in a few words."""

    def token_count(self, length: int) -> int:
        """How many tokens make `length` samples."""

    def encode(self, x: Tensor, seed: int) -> Encoded:
        """The tokens of windows, and what was taken out of each."""

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        """As `encode`, for fakes that go on from `x`. Tokens that its end leaves open are -1."""

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        """The signal (N, length) at power 1, before the amplifier, the carrier and the noise.

        Whatever is drawn depends on `keys` (N,) alone. `prefix` (N, P) is its start, where that is given.
        """


class Clocked(Codec, Protocol):
    """A codec whose signal can be cut between its symbols, and so sent in bursts."""

    @property
    def symbol_period(self) -> float:
        """Samples a symbol; the least, where they differ."""

    @property
    def first_symbol(self) -> int:
        """The first that lies wholly within a window. Those before it only reach in."""

    def symbol_times(self, encoded: Encoded, symbols: Tensor, length: int) -> Tensor:
        """(N, B) float64: the samples at which `symbols` (N, B) begin, in a signal of `length`."""


class Readable(Clocked, Protocol):
    """A codec whose `Traits.readable` is set."""

    @property
    def symmetries(self) -> Tensor:
        """(S, K): the renumberings of its codes that a receiver cannot tell apart, the identity first."""


class Candidate(Clocked, Protocol):
    """A codec that is fitted blind, and competes for a class's windows."""

    @property
    def parameters(self) -> int:
        """How many real numbers were fitted for all windows together."""

    def nats(self, x: Tensor) -> Tensor:
        """(N,): the nats a sample that describe each window, tokens and channel included."""

    def refined(self, x: Tensor, setup: Setup) -> "Candidate":
        """The same codec, fitted closely to all the windows that it has won."""

    def surroundings(self, x: Tensor) -> Surroundings: ...
