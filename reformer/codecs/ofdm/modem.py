"""`Modem`: the numerology of an OFDM signal, and the way from tokens to samples.

Symbol m starts at sample t_m = (m - 1 + timing) (N + G) / (1 + clock), for FFT size N and prefix length G. Up
to the next, s[n] = exp(2 pi j advance m) sum_k H[k] a[m, k] exp(2 pi j k (n - t_m - G - D) / N).
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.ofdm.slicer import CONSTELLATIONS, slicer
from reformer.codecs.symbols.constellation import MAX_CODES
from reformer.dsp.cyclic_prefix import LONGEST
from reformer.dsp.phasors import looked_up, phasor, power
from reformer.dsp.pulses import MOST_CLOCK_ERROR, TAPS
from reformer.store import Layout
from reformer_kernels.backends import choose

TAP_SPACING = 0.8  # of the delay that the band resolves, so that its two edges can differ
ON_TIME = 0.05  # samples: a symbol that starts this little after a sample still owns it
FLIPS = ("never", "together", "apart")


@dataclass(frozen=True)
class Pilots:
    """Subcarriers that carry one value, whose sign may flip from symbol to symbol."""

    places: Tensor = field(
        default_factory=lambda: torch.zeros(0, dtype=torch.long)
    )  # among the used carriers
    values: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.complex64))
    flips: str = "never"

    def __post_init__(self) -> None:
        typed = (self.places.dtype, self.values.dtype) == (torch.long, torch.complex64)
        if not (
            typed and self.places.ndim == 1 and self.places.shape == self.values.shape and self.flips in FLIPS
        ):
            raise ValueError("the pilots' places, values and flips do not fit together")

    def sent(self, indices: Tensor) -> Tensor:
        """(..., pilots) from the indices (..., carriers) of a symbol's codes. An odd one flips the sign."""
        if self.flips == "never":
            return self.values.to(indices.device)
        places = self.places[:1] if self.flips == "together" else self.places
        return self.values.to(indices.device) * (1 - 2 * (indices[..., places.to(indices.device)] & 1))


@dataclass(frozen=True)
class Modem:
    fft_size: int
    cyclic_prefix_lengths: list[int]  # each window has one of these
    carriers: Tensor  # (K,) the used subcarriers, rising, in spacings from the carrier
    constellations: list[str]  # each window has one of these
    pilots: Pilots = field(default_factory=Pilots)
    centre: float = 0.0  # the usual carrier, in cycles a sample
    cyclic_shift: float = 0.0  # D: samples by which each body is rotated against its prefix
    stochastic: bool = True

    def __post_init__(self) -> None:
        size, carriers, places = self.fft_size, self.carriers, self.pilots.places
        fits = 1 < size <= LONGEST and bool(self.cyclic_prefix_lengths and self.constellations)
        fits = fits and all(0 < length < size for length in self.cyclic_prefix_lengths)
        fits = fits and set(self.constellations) <= CONSTELLATIONS.keys() and abs(self.centre) <= 1
        fits = fits and carriers.dtype == torch.long and carriers.ndim == 1 and len(carriers) > len(places)
        fits = (
            fits and bool((carriers.diff() > 0).all() and carriers.abs().max() <= size) and self.span <= size
        )
        if not (fits and ((places >= 0) & (places < len(carriers))).all()):
            raise ValueError("an OFDM signal's sizes, subcarriers or constellations are out of range")

    @cached_property
    def span(self) -> int:
        """Subcarriers from the lowest used to the highest."""
        return int(self.carriers[-1] - self.carriers[0]) + 1

    @cached_property
    def is_data(self) -> Tensor:
        return torch.ones(len(self.carriers), dtype=torch.bool).index_fill(0, self.pilots.places, False)

    @cached_property
    def powers(self) -> Tensor:
        """(K,): what each used subcarrier is sent with."""
        return torch.ones(len(self.carriers)).index_copy(0, self.pilots.places, power(self.pilots.values))

    @cached_property
    def points(self) -> Tensor:
        """(constellations, indices): a coarser one repeats, so it reads only an index's low bits."""
        books = [slicer(name).codes for name in self.constellations]
        return torch.stack([codes.repeat(max(map(len, books)) // len(codes)) for codes in books])

    @property
    def digits(self) -> int:
        """Tokens a subcarrier: an index that is too large for one codebook is written as two."""
        return 1 if self.points.shape[1] <= MAX_CODES else 2

    @property
    def codes(self) -> int:
        return round(self.points.shape[1] ** (1 / self.digits))

    @cached_property
    def tap_responses(self) -> Tensor:
        """(TAPS, K): H = 1 + multipath @ tap_responses."""
        return phasor(-(torch.arange(TAPS) - TAPS // 2)[:, None] * self.carriers * (TAP_SPACING / self.span))

    def symbol_count(self, length: int) -> int:
        return (
            math.ceil(length * (1 + MOST_CLOCK_ERROR) / (self.fft_size + min(self.cyclic_prefix_lengths))) + 1
        )

    def token_count(self, length: int) -> int:
        return self.symbol_count(length) * len(self.carriers) * self.digits

    def tokens(self, indices: Tensor) -> Tensor:
        """(N, T) from the codes' indices (N, M, K)."""
        if self.digits == 2:
            indices = torch.stack([indices % self.codes, indices // self.codes], 3)
        return indices.flatten(1)

    def values(self, indices: Tensor, constellation: Tensor) -> Tensor:
        """a (N, M, K), for each window's place (N,) among the constellations."""
        places = (
            indices
            if len(self.points) == 1
            else indices.add(constellation[:, None, None], alpha=self.points.shape[1])
        )
        values = looked_up(self.points.flatten(), places)
        if len(self.pilots.places):
            values[..., self.pilots.places.to(indices.device)] = self.pilots.sent(indices)
        return values

    def modulate(self, tokens: Tensor, channel: Channel, settings: dict[str, Tensor], length: int) -> Tensor:
        """(N, length) at a power of 1."""
        device, size, rows, count = tokens.device, self.fft_size, len(tokens), self.symbol_count(length)
        digits = tokens[:, : self.token_count(length)].reshape(rows, count, -1, self.digits).long()
        indices = digits[..., 0] if self.digits == 1 else digits[..., 0].add(digits[..., 1], alpha=self.codes)
        values = self.values(indices, settings["constellation"].long().clamp(0, len(self.constellations) - 1))
        response = 1 + channel.multipath @ self.tap_responses.to(device)
        response = response * (power(response) @ self.powers.to(device)).clamp(min=1e-12).rsqrt()[:, None]

        prefix = settings["cyclic_prefix_length"][:, None].clamp(
            min(self.cyclic_prefix_lengths), max(self.cyclic_prefix_lengths)
        )
        symbols = torch.arange(count, dtype=torch.float64, device=device)
        starts = (
            (symbols - 1 + channel.timing[:, None] % 1)
            * (size + prefix)
            / (1 + channel.clock[:, None].double())
        )
        entries = (starts - ON_TIME).ceil()
        # Each inverse FFT is made to begin at its symbol's first sample, by a slope of phase across the band.
        slope = (entries - starts - prefix - self.cyclic_shift) / size
        timing = settings["advance"][:, None] * symbols, slope, entries.long()
        return choose("multicarrier", device)(
            values, response, self.carriers.to(device), size, *timing, length
        )


PILOTS = Layout(Pilots, {"places": Tensor, "values": Tensor, "flips": str})
