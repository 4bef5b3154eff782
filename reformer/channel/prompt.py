"""What the user fixes about a fake's channel. The rest is drawn as in the training data."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer_kernels.random import derive, uniform

Range = tuple[float, float]
_STREAM = 1 << 32  # of a channel's key, clear of the counters that draw the rest of it


@dataclass(frozen=True)
class Prompt:
    snr_db: Range | None = None
    frequency_offset: Range | None = None
    phase: Range | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def draw(self, keys: Tensor) -> dict[str, Tensor]:
        """For each field that is given, a value for each key."""
        u = uniform(derive(keys, _STREAM)[:, None], torch.arange(3)).T
        ranges = zip(vars(self).items(), u, strict=True)
        return {name: span[0] + (span[1] - span[0]) * draw for (name, span), draw in ranges if span}

    def impose(self, channel: Channel, keys: Tensor) -> Channel:
        if not self:
            return channel
        asked = self.draw(keys)
        channel = replace(
            channel,
            frequency=asked.get("frequency_offset", channel.frequency),
            phase=asked.get("phase", channel.phase),
        )
        if self.snr_db is None:
            return channel
        white = 10 ** (-asked["snr_db"] / 10)
        gain = channel.gain * ((1 + channel.noise) / (1 + white)).sqrt()  # the total power stays as it was
        return replace(channel, gain=gain, white=white, noise=torch.zeros_like(white))
