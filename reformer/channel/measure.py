"""What a window's spectrum alone says of its channel."""

import torch
from torch import Tensor

from reformer.channel.state import Channel
from reformer.dsp.phasors import rms
from reformer.dsp.spectrum import MOST_NOISE, band_centre, carrier_spread, noise_floor

ROAMING = 3  # times the error of their estimate, by which windows' centres differ if each has its own
SEARCHED = 4  # deviations of the estimate, within which a carrier is sought


def centre_of(x: Tensor) -> tuple[float | None, float]:
    """The windows' centre frequency, or None if each has its own, and how far off a carrier may lie."""
    centre, error, spread = carrier_spread(x)
    roams = spread > ROAMING * max(error, 1 / x.shape[1])
    return None if roams else centre, SEARCHED * (error if roams else max(error, spread)) + 0.5 / x.shape[1]


def levels(x: Tensor, centre: float | None) -> Channel:
    """Each window's gain, noise and rough carrier."""
    total = rms(x).square()
    share = (noise_floor(x) / total).clamp(1e-9, MOST_NOISE / (1 + MOST_NOISE))
    frequency = band_centre(x) if centre is None else torch.full((len(x),), centre)
    return Channel.ideal(
        len(x), gain=(total * (1 - share)).sqrt(), noise=share / (1 - share), frequency=frequency
    )
