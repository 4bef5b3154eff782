"""Sort a class's windows into kinds that differ at a glance, such as idle and active, or weak and strong."""

import math

import torch
from torch import Tensor

from reformer.dsp.envelope import envelope_spread
from reformer.dsp.phasors import normalised, power, rms
from reformer.dsp.spectrum import bandwidth, noise_floor, spectrum, strongest_tone

MOST_KINDS = 4
# The least difference that matters: 6 dB of level, 30% of bandwidth, 6 dB of flatness, the difference between
# the envelopes of dense QAM and of noise, and a fifth of the power in the carrier.
LEAST_STEPS = torch.tensor([math.log(2), math.log(1.3), math.log(4), 0.07, 0.2])
# The gap between two groups' means over the sum of their deviations. Halving a uniform spread gives 1.73.
LEAST_SEPARATION = 2.0
CHANCE_STEP, CHANCE_SEPARATION = 8, 8  # over the count of windows: what a few of them add to each by chance
PLAINLY = 6  # deviations, in any feature
DEEPEST = 1e-5  # of the mean spectrum: lower stop bands are all alike


def features(x: Tensor) -> Tensor:
    """(N, F) in LEAST_STEPS: log rms, log bandwidth, log flatness, envelope spread, carrier's share."""
    y = normalised(x)
    flatness = (spectrum(y) + DEEPEST).log().mean(1)
    carrier = power(strongest_tone(y)[1]) / (1 - noise_floor(y)).clamp(min=0.5)
    return (
        torch.stack([rms(x).log(), bandwidth(x).log(), flatness, envelope_spread(x), carrier], 1)
        / LEAST_STEPS
    )


def stand_out(seen: Tensor, usual: Tensor) -> Tensor:
    """Mask of the windows whose `features` (N, F) are plainly unlike the `usual` ones (M, F)."""
    gaps = (seen - usual.mean(0)).abs()
    return (gaps > (PLAINLY * usual.std(0, correction=0)).clamp(min=1 + CHANCE_STEP / len(usual))).any(1)


def kinds(x: Tensor) -> list[Tensor]:
    """The rows of each kind, commonest first. The clearest gap in any one feature is cut first."""
    values, groups = features(x), [torch.arange(len(x))]
    while len(groups) < MOST_KINDS:
        cuts = [_clearest_gap(values[rows]) for rows in groups]
        index = max(range(len(cuts)), key=lambda i: cuts[i][0])
        clearness, low = cuts[index]
        if clearness < 1:
            break
        rows = groups.pop(index)
        groups += [rows[low], rows[~low]]
    return sorted(groups, key=len, reverse=True)


def _clearest_gap(values: Tensor) -> tuple[float, Tensor]:
    """How clear the best cut of `values` (N, F) is, from 1 up if it is real, and the mask of its low side."""
    count = len(values)
    if count < 2:
        return 0.0, values[:, 0] > math.inf
    ordered = values.double().sort(0).values
    sizes = torch.arange(1, count)[:, None]
    means, deviations = [], []
    for side in (ordered, ordered.flip(0)):
        mean = side.cumsum(0)[:-1] / sizes
        means.append(mean)
        deviations.append((side.square().cumsum(0)[:-1] / sizes - mean.square()).clamp(min=0).sqrt())
    gap, low, high = means[1].flip(0) - means[0], deviations[0], deviations[1].flip(0)
    # A few windows show no deviation of their own, so they are given the other side's.
    low, high = torch.maximum(low, high / sizes.sqrt()), torch.maximum(high, low / sizes.flip(0).sqrt())
    separation = gap / (low + high + 1e-3) / (LEAST_SEPARATION + CHANCE_SEPARATION / count)
    clearness = separation.where(gap > 1 + CHANCE_STEP / count, 0)
    # Of the real cuts, Otsu's takes out the most variance.
    worth = (gap.square() * sizes * sizes.flip(0)).where(clearness >= 1, 0)
    place, feature = divmod(int(worth.argmax()), values.shape[1])
    return float(clearness[place, feature]), values[:, feature] <= ordered[place, feature]
