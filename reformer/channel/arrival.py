"""From a transmission to what reaches the antenna: at its sample rate, through its path, on its carrier."""

from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.activity import Activity, power_while_on
from reformer.channel.prompt import Prompt
from reformer.channel.propagation import propagate
from reformer.channel.state import Channel
from reformer.dsp.phasors import derotate, wrap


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
    offset = asked.get("frequency_offset", channel.frequency * step)
    remaining = offset
    if step != 1 and "frequency_offset" not in asked:  # a band is cut or extended around 0, not the carrier
        signal, remaining = derotate(signal, -channel.frequency), offset - channel.frequency * step
    arrived, (on, noise) = propagate(signal, prompt, asked, keys, length, step), activity
    if on is not None and (step != 1 or prompt.most("clock_ppm")):
        fast = 1 + 1e-6 * asked["clock_ppm"][:, None].double() if "clock_ppm" in asked else 1
        times = torch.arange(length, dtype=torch.float64, device=on.device) * step * fast
        on = on.gather(1, times.round().long().clamp(max=on.shape[1] - 1).expand(len(on), -1))
    if noise is not None and (prompt.most("multipath") or prompt.most("doppler")):
        noise = noise * power_while_on(arrived, on) / power_while_on(signal, activity.on).clamp(min=1e-30)
    if noise is not None and step > 1:
        noise = noise / step
    carrier = replace(channel, frequency=remaining, phase=asked.get("phase", channel.phase))
    return carrier.on_carrier(arrived), Activity(on, noise), wrap(offset)


def retuned(iq: Tensor, offset: Tensor, asked: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Finished windows and their carriers, moved by any `frequency_shift`, spurs and all."""
    if "frequency_shift" not in asked:
        return iq, offset
    return derotate(iq, -asked["frequency_shift"]), wrap(offset + asked["frequency_shift"])
