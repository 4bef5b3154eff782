"""When the symbols of a pulse-shaped signal are sent."""

from torch import Tensor

from reformer.channel.state import Channel
from reformer.dsp.pulses import MARGIN, Pulse

FIRST_SYMBOL = MARGIN + 2  # at any timing, this one starts after sample 0


def symbol_starts(pulse: Pulse, channel: Channel, symbols: Tensor, length: int) -> Tensor:
    """(N, B) in samples: symbol k is centred on (k - MARGIN + timing) period / (1 + clock)."""
    period = pulse.exact_period(length) / (1 + channel.clock.double())
    return (symbols - MARGIN - 0.5 + channel.timing[:, None].double()) * period[:, None]
