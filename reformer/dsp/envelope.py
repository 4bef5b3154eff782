"""Measures of a window's magnitude."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import power, rms

BURST_SAMPLES = 17  # over which the magnitude is averaged to find bursts
BURST_SHARE = 0.7  # of the strongest burst's magnitude, that counts as on
MOST_RIPPLE = 0.15  # the median deviation, over its level, of a burst that has one


def envelope_spread(x: Tensor) -> Tensor:
    """(N,): std |x| / rms x. It is 0.21 for a carrier at 10 dB, and 0.46 for noise."""
    return power(x).sqrt().std(1) / rms(x)


def burst_level(x: Tensor) -> Tensor:
    """(N,): the magnitude of each window's strongest bursts, or NaN where theirs is not steady."""
    size = power(x).sqrt()
    smooth = F.avg_pool1d(size[:, None], BURST_SAMPLES, 1, BURST_SAMPLES // 2, count_include_pad=False)[:, 0]
    on = size.where(smooth > BURST_SHARE * smooth.amax(1, keepdim=True), torch.nan)
    level = on.nanmedian(1).values
    return level.where((on - level[:, None]).abs().nanmedian(1).values < MOST_RIPPLE * level, torch.nan)
