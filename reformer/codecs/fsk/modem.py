"""`Modem`: what the windows of a frequency modulation have in common, and its transmitter.

s[n] = exp(2 pi j sum_(m <= n) deviation f[m]), where f is the levels through the pulse, at a power of 1.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.symbols.constellation import Constellation
from reformer.dsp.phasors import discriminator, vco
from reformer.dsp.pulses import MOST_CLOCK_ERROR, TAPS, Path, Pulse
from reformer.dsp.spectrum import low_passed
from reformer_kernels.backends import choose

ECHO_REACH = 4  # taps either way, which span most of a symbol: multipath, and the receiver's filter
ECHOES = slice(TAPS // 2 - ECHO_REACH, TAPS // 2 + ECHO_REACH + 1)  # of `Channel.multipath`
TAPS_A_SYMBOL = 6


def even_levels(count: int) -> Constellation:
    """Evenly spaced, at a power of 1."""
    codes = torch.linspace(-1, 1, count)
    return Constellation(
        codes / codes.square().mean().sqrt() + 0j, torch.full((count,), 1 / count), 2, 0.0, True
    )


@dataclass(frozen=True)
class Modem:
    pulse: Pulse
    constellation: Constellation  # real levels
    deviation: float  # rms, in cycles a sample
    centre: float | None  # the class's carrier frequency, or None to find each window's own band
    cutoff: float  # cycles a sample, of the filter that keeps noise from the discriminator
    stochastic: bool = True
    echoes: bool = False
    clock_error: bool = False
    phase_noise: float = 0.0  # radians a sample

    def __post_init__(self) -> None:
        if not (0 < self.deviation <= 0.5 and self.cutoff > 0 and self.phase_noise >= 0):
            raise ValueError("an FSK codec's settings are out of range")

    @property
    def half_step(self) -> float:
        """Half the distance between neighbouring levels."""
        return math.sqrt(3 / (len(self.constellation.codes) ** 2 - 1))

    @property
    def tap_spacing(self) -> int:
        """In samples."""
        return max(1, round(self.pulse.period / TAPS_A_SYMBOL))

    def token_count(self, length: int) -> int:
        return self.pulse.count(length, MOST_CLOCK_ERROR)

    def frequency(self, y: Tensor) -> Tensor:
        """The discriminator's output, in units of the deviation."""
        return discriminator(low_passed(y, self.cutoff)) / self.deviation

    def cycles(self, values: Tensor, path: Path, length: int) -> Tensor:
        """(N, length) float64: the phase that levels (N, K) make, up to a constant."""
        return self.pulse.shape(values, path, length).real.cumsum(1, dtype=torch.float64) * self.deviation

    def _extended(self, values: Tensor, channel: Channel, length: int, reach: int) -> Tensor:
        """The signal, with phase 0 at sample 0, and with `reach` taps' worth more at each end."""
        edge = reach * self.tap_spacing
        path = Path(channel.timing + edge / self.pulse.exact_period(length), None, channel.clock)
        frequency = self.pulse.shape(values, path, length + 2 * edge).real
        return vco(frequency, frequency.new_full((1,), self.deviation), edge)

    def delayed(self, values: Tensor, channel: Channel, length: int, reach: int) -> Tensor:
        """(N, 2 reach + 1, length): the signal through each tap."""
        return self._extended(values, channel, length, reach).unfold(1, length, self.tap_spacing)

    def modulate(self, values: Tensor, channel: Channel, length: int) -> Tensor:
        if not channel.multipath.any():
            return self._extended(values, channel, length, 0)
        taps = channel.multipath[:, ECHOES].clone()
        taps[:, ECHO_REACH] += 1
        signal = self._extended(values, channel, length, ECHO_REACH)
        return choose("fir", signal.device)(signal, taps, self.tap_spacing)
