"""Where a lone window of a bursting signal is on, so that its tokens decode to bursts and gaps again."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.codecs.base import Encoded
from reformer.dsp.keying import WEAK_BURST, joined, runs_of
from reformer.dsp.phasors import power

SPANS = 3  # the longest that are kept of a window
SETTINGS = tuple(f"span_{index}_{end}" for index in range(SPANS) for end in ("start", "stop"))
SMOOTHING = 17  # samples
FAINTEST = 0.02  # of a window's highest power: less is a ramp's foot, or noise
FOR_EVER = 1e9  # samples


def with_spans(encoded: Encoded, x: Tensor, idle_power: float) -> Encoded:
    """With the spans of windows `x` as settings. A gap misleads a codec, so levels are measured here."""
    smooth = F.avg_pool1d(power(x)[:, None], SMOOTHING, 1, SMOOTHING // 2, count_include_pad=False)[:, 0]
    on = smooth > (FAINTEST * smooth.amax(1, keepdim=True)).clamp(min=WEAK_BURST * idle_power)
    spans = torch.zeros(len(x), SPANS, 2)
    for row, mask in zip(spans, on.numpy(), strict=True):
        runs = torch.from_numpy(joined(runs_of(mask), SMOOTHING // 2)).float()
        row[: len(runs)] = runs[runs.diff()[:, 0].argsort(descending=True)[:SPANS]]
    inwards = torch.tensor([1, -1]) * (SMOOTHING // 2 - 1)  # smoothing has widened them
    spans = (spans + inwards * (spans > 0)).where(spans < x.shape[1], FOR_EVER)
    settings = dict(zip(SETTINGS, spans.flatten(1).T, strict=True))

    on, channel = is_on(settings, x.shape[1]), encoded.channel
    whole, count = on.all(1), on.sum(1)
    gain = ((power(x) * on).sum(1) / count.clamp(min=1)).sqrt().where(count > 0, 1.0)
    idle = power(x).where(~on, torch.nan).nanmedian(1).values.nan_to_num() / torch.tensor(2.0).log()
    gain, noise = channel.gain.where(whole, gain), channel.noise.where(whole, idle / gain.square())
    channel = replace(channel, gain=gain, noise=noise, white=channel.white * whole, dc=channel.dc * whole)
    return Encoded(encoded.tokens, channel, encoded.settings | settings)


def is_on(settings: dict[str, Tensor], length: int) -> Tensor:
    """Mask (N, length). A span that reached its window's end goes on."""
    spans = torch.stack([settings[name] for name in SETTINGS], 1).view(-1, SPANS, 2, 1)
    time = torch.arange(length, device=spans.device)
    return ((time >= spans[:, :, 0]) & (time < spans[:, :, 1])).any(1)
