"""The OFDM codec: a token for each used subcarrier of each symbol."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.codecs.base import Encoded, Setup, Surroundings, Traits
from reformer.codecs.ofdm import description, impairments
from reformer.codecs.ofdm.edges import cut_symbols
from reformer.codecs.ofdm.fitting import find_modem, fit_modem
from reformer.codecs.ofdm.modem import PILOTS, Modem
from reformer.codecs.ofdm.receiver import Reception
from reformer.codecs.ofdm.slicer import slicer
from reformer.store import Layout

FIT_SAMPLES, LEAST_WINDOWS = 1 << 16, 16
MOST_NAMED = 4  # prefix lengths in a description
SEAM = 3  # times the delay that the band resolves: over this long, a continuation leaves its prefix's error


@dataclass(frozen=True)
class OfdmCodec(Modem):
    kind: ClassVar[str] = "ofdm"
    traits: ClassVar[Traits] = Traits(symbols=True)
    first_symbol: ClassVar[int] = 1
    settings: ClassVar[tuple[str, ...]] = ("cyclic_prefix_length", "constellation", "advance")

    @staticmethod
    def of(modem: Modem, setup: Setup) -> "OfdmCodec":
        found = {field.name: getattr(modem, field.name) for field in fields(Modem)}
        return replace(OfdmCodec(**found), stochastic=setup.stochastic)

    @property
    def weights(self) -> Tensor:
        return torch.full((self.codes,), 1 / self.codes, dtype=torch.float32)

    @property
    def quantizer(self) -> str:
        return "stochastic" if self.stochastic else "nearest"

    @property
    def modulator(self) -> Hashable:
        return self.kind, self.fft_size, self.span

    @property
    def parameters(self) -> int:
        edges = 2 + 2 * int((self.carriers.diff() > 1).sum())
        return (
            2
            + edges
            + len(self.cyclic_prefix_lengths)
            + len(self.constellations)
            + 3 * len(self.pilots.places)
        )

    @property
    def symbol_period(self) -> float:
        return self.fft_size + min(self.cyclic_prefix_lengths)

    def symbol_times(self, encoded: Encoded, symbols: Tensor, length: int) -> Tensor:
        channel = encoded.channel
        period = (self.fft_size + encoded.settings["cyclic_prefix_length"]) / (1 + channel.clock.double())
        return (symbols - 1 + channel.timing[:, None].double() % 1) * period[:, None]

    def describe(self) -> str:
        lengths, pilots = sorted(self.cyclic_prefix_lengths), len(self.pilots.places)
        prefix = (
            " or ".join(map(str, lengths)) if len(lengths) <= MOST_NAMED else f"{lengths[0]} to {lengths[-1]}"
        )
        points = " or ".join(str(len(slicer(name).codes)) for name in self.constellations)
        carriers = (
            f"{len(self.carriers) - pilots} subcarriers of {points} points"
            + f", {pilots} pilots" * bool(pilots)
        )
        return f"FFT size {self.fft_size}, prefix {prefix}, {carriers}"

    def nats(self, x: Tensor) -> Tensor:
        return description.nats(Reception(self, x))

    def refined(self, x: Tensor, setup: Setup) -> "OfdmCodec":
        """More windows may show more prefix lengths and constellations."""
        x = x[: max(LEAST_WINDOWS, int(setup.effort * FIT_SAMPLES) // x.shape[1])]
        found = fit_modem(x, self.fft_size, setup.insist)
        return self if isinstance(found, str) else OfdmCodec.of(found, setup)

    def encode(self, x: Tensor, seed: int) -> Encoded:
        return self._encode(Reception(self, x), seed)

    def _encode(self, r: Reception, seed: int) -> Encoded:
        """Symbols outside a window's run are drawn, as are bits that its constellation does not read."""
        generator, kept = torch.Generator().manual_seed(seed), r.lock.kept
        channel, settings, lead = r.channel()
        drawn = torch.randint(self.points.shape[1], r.subcarriers.y.shape, generator=generator)
        decided = r.decide(r.symbols(), generator if self.stochastic else None)
        beside = F.max_pool1d(kept[:, None].float(), 3, 1, 1)[:, 0].bool() | ~kept.any(1, keepdim=True)
        sizes = torch.tensor([len(slicer(name).codes) for name in self.constellations])[r.constellation]
        read = torch.where(self.is_data, sizes[:, None, None], 2)
        indices = decided.where(kept[..., None], cut_symbols(r, drawn).where(beside[..., None], drawn))
        indices = indices % read + drawn // read * read

        symbols = lead[:, None] + torch.arange(self.symbol_count(r.x.shape[1]))
        inside = symbols.clamp(0, kept.shape[1] - 1)
        indices = indices[torch.arange(len(lead))[:, None], inside]
        drawn = torch.randint(self.points.shape[1], indices.shape, generator=generator)
        return Encoded(self.tokens(indices.where((inside == symbols)[..., None], drawn)), channel, settings)

    def encode_prefix(self, x: Tensor, seed: int, usual_noise: float) -> Encoded:
        """A prefix that holds no whole symbol shows no noise and no carrier, and gets the usual ones."""
        r = Reception(self, x)
        tokens, channel, settings = self._encode(r, seed)
        channel = replace(channel, noise=channel.noise.where(r.locked, usual_noise))
        period = (self.fft_size + settings["cyclic_prefix_length"]) / (1 + channel.clock)
        begun = (x.shape[1] / period + 1 - channel.timing).ceil() * len(self.carriers) * self.digits
        return Encoded(
            tokens.masked_fill(torch.arange(tokens.shape[1]) >= begun[:, None], -1), channel, settings
        )

    def decode(self, encoded: Encoded, keys: Tensor, length: int, prefix: Tensor | None) -> Tensor:
        signal = self.modulate(encoded.tokens, encoded.channel, encoded.settings, length)
        if prefix is not None:
            given, count = prefix.shape[1], math.ceil(SEAM * self.fft_size / self.span)
            fade = torch.hann_window(2 * count, device=signal.device)[count + 1 :][: length - given]
            signal[:, given : given + len(fade)] += (prefix[:, -1:] - signal[:, given - 1 : given]) * fade
        return signal

    def surroundings(self, x: Tensor) -> Surroundings:
        return impairments.measure(Reception(self, x), x)


def fit(x: Tensor, setup: Setup) -> list[OfdmCodec] | str:
    found = find_modem(x, setup.insist)
    return found if isinstance(found, str) else [OfdmCodec.of(found, setup)]


LAYOUT = Layout(
    OfdmCodec,
    {
        "fft_size": int,
        "cyclic_prefix_lengths": list[int],
        "carriers": Tensor,
        "constellations": list[str],
        "pilots": PILOTS,
        "centre": float,
        "cyclic_shift": float,
        "stochastic": bool,
    },
)
