"""`Modem`: what a linear modulation's windows have in common, and its transmitter."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.symbols.constellation import Constellation
from reformer.dsp.phasors import looked_up, phasor
from reformer.dsp.pulses import MARGIN, MOST_CLOCK_ERROR, TAPS, Path, Pulse

FEW_SYMBOLS = 40  # in a window: up to here its edges matter, and its symbols are solved for exactly
MOST_ALIGNED = 128  # symbols: the cost of trying every carrier grows with their square, and more make a line
PULSE_REACH = 6  # symbols: beyond this, a pulse's tail is lost in any noise
SHORT_ECHOES = 2  # terms of a multipath that only tilts and bends the band


@dataclass(frozen=True)
class Modem:
    pulse: Pulse
    constellation: Constellation
    centre: float | None  # the class's carrier frequency, or None to find each window's own band
    search_range: float  # how far from there a carrier is sought, in cycles a sample
    stochastic: bool = True
    offset: bool = False  # Q is sent half a symbol after I
    rotation: float = 0.0  # cycles by which each symbol is turned further than the last
    locks: bool = True  # whether the carrier's phase can be found at all
    equalises: bool = False  # multipath is strong enough to need blind equalisation
    multipath_terms: int = 0  # fitted to each window: none, SHORT_ECHOES or all TAPS
    phase_noise: float = 0.0  # radians a sample, that the receiver follows
    clock_error: bool = False
    compression: float = 0.0  # the usual one, from which each window's is sought
    tx_imbalance: bool = False  # the I/Q imbalance turns with the carrier, rather than being the receiver's
    rx_image: Tensor = field(
        default_factory=lambda: torch.zeros(1, dtype=torch.complex64)
    )  # all windows share

    def __post_init__(self) -> None:
        known = (
            self.multipath_terms in (0, SHORT_ECHOES, TAPS) and min(self.phase_noise, self.compression) >= 0
        )
        if self.rx_image.shape != (1,) or not known:
            raise ValueError("a linear codec's settings are out of range")

    def token_count(self, length: int) -> int:
        return self.pulse.count(length, MOST_CLOCK_ERROR)

    def is_exact(self, length: int) -> bool:
        return length / self.pulse.period <= FEW_SYMBOLS and not self.offset

    def is_short(self, length: int) -> bool:
        return length / self.pulse.period <= MOST_ALIGNED and self.multipath_terms < TAPS

    def trusted(self, length: int) -> slice:
        """The symbols that the window's edges leave whole."""
        return self.pulse.inside(length, min(3, length / self.pulse.period / 16))

    def interior(self, length: int) -> slice:
        """The samples that symbols outside the window barely reach."""
        edge = round(min((1 if self.is_exact(length) else PULSE_REACH) * self.pulse.period, length / 8))
        return slice(edge, length - edge)

    def rotations(self, count: int) -> Tensor:
        return phasor(self.rotation * (torch.arange(count, dtype=torch.float64) - MARGIN))

    def sent(self, tokens: Tensor, channel: Channel) -> Tensor:
        """The values (N, K) that go into the pulse, for tokens from the window's first on."""
        values = looked_up(self.constellation.codes, tokens)
        if self.rotation:
            values = values * self.rotations(tokens.shape[1]).to(tokens.device)
        return values + channel.tx_image[:, None] * values.conj() if self.tx_imbalance else values

    def modulate(self, values: Tensor, path: Path, length: int) -> Tensor:
        if not self.offset:
            return self.pulse.shape(values, path, length)
        late = path._replace(timing=path.timing + 0.5)
        return self.pulse.shape(values.real, path, length) + 1j * self.pulse.shape(values.imag, late, length)
