"""From a transmission to what reaches the antenna: at its sample rate, through its path, on its carrier.

Signals are on any device. Channels, keys and what is asked of each signal are on the CPU.
"""

import math

import torch
from torch import Tensor

from reformer.channel.activity import Activity
from reformer.channel.prompt import Prompt
from reformer.channel.propagation import propagate
from reformer.channel.state import Channel
from reformer.dsp.phasors import moment, tone, wrap


def arrival(
    signal: Tensor,
    activity: Activity,
    channel: Channel,
    prompt: Prompt,
    asked: dict[str, Tensor],
    keys: Tensor,
    length: int,
    step: float,
) -> tuple[Tensor, Activity, Tensor]:
    """`length` samples, `step` of the signal's own apart; their activity; and their carrier (N,).

    The carrier is that of `channel`, where none is `asked`.
    """
    own = channel.frequency if step == 1 else channel.frequency * step
    offset = remaining = asked.get("frequency_offset", own)
    if step != 1 and "frequency_offset" not in asked:  # a band is cut or extended around 0, not the carrier
        signal, remaining = _moved(signal, channel.frequency), torch.zeros_like(own)
    arrived, (on, noise) = propagate(signal, prompt, asked, keys, length, step), activity
    if on is not None and (step != 1 or 1e-6 * prompt.most("clock_ppm") * length >= 0.5):
        steps = step * (1 + 1e-6 * asked.get("clock_ppm", torch.zeros(1))[:, None].double())
        times = torch.arange(length, dtype=torch.float64, device=on.device) * steps.to(on.device)
        on = on.gather(1, times.round().long().clamp(max=on.shape[1] - 1).expand(len(on), -1))
    elif on is not None:
        on = on[:, :length]
    if noise is not None and (prompt.most("multipath") or prompt.most("doppler")):
        noise = noise * moment(arrived, 2, on) / moment(signal, 2, activity.on).clamp(min=1e-30)
    if noise is not None and step > 1:
        noise = noise / step
    return _moved(arrived, remaining, asked.get("phase", channel.phase)), Activity(on, noise), wrap(offset)


def retuned(iq: Tensor, offset: Tensor, asked: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Finished windows and their carriers, moved by any `frequency_shift`, spurs and all."""
    if "frequency_shift" not in asked:
        return iq, offset
    return _moved(iq, asked["frequency_shift"]), wrap(offset + asked["frequency_shift"])


def _moved(x: Tensor, frequency: Tensor, phase: Tensor | None = None) -> Tensor:
    """x[n] exp(j (2 pi frequency n + phase))."""
    cycles = torch.zeros_like(frequency) if phase is None else phase / (2 * math.pi)
    carriers = torch.stack([cycles, frequency]).double()
    if not carriers.any():
        return x
    on_device = carriers.to(x.device)
    return tone(on_device[0], on_device[1], x.shape[1], x)
