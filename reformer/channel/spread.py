"""From the channels of a handful of windows to a smooth spread, with help from the other classes.

Ten windows' offsets differ by class through chance, and a classifier would learn that from the fakes. So
classes lend each other each impairment in which their windows do not differ. Where the channel is the label,
as for emitter fingerprints, the test keeps the classes apart.
"""

import math
from collections.abc import Hashable
from dataclasses import replace

import torch
from torch import Tensor

from reformer.channel.pool import Pool, typical_gap
from reformer.dsp.phasors import power
from reformer.dsp.pulses import MOST_CLOCK_ERROR

SAMPLES = 512  # of the channel, kept for each class
KS_LIMIT = 1.73  # Kolmogorov and Smirnov's statistic at the 0.5% level
KS_NOISE = 1.25  # and at the 10% level: noise often does differ by class, and decides a fake's spectrum
NOISE_REACH = 5  # over the count of windows: the logarithm of how far their noise may fall short of its range
RANGE_REACH, MOSTLY = (
    4,
    0.75,
)  # mean gaps between values, beyond their range; and the share that must be within
TIMING_STEPS = 16  # in a symbol: timings that differ by less are the same
BLENDED_PATHS = 10  # with this many windows, half of a fake's multipath is new
# Impairments of any signal, and those that mean the same only under the same modulator.
GENERAL = ("gain", "noise", "frequency")
PARTICULAR = ("timing", "multipath", "clock", "drift", "phase_noise", "amplitude_noise", "compression")
# These are spread by factors rather than steps, with at most this deviation of the logarithm.
POSITIVE = {"gain": 0.1, "noise": 0.7, "phase_noise": 0.3, "amplitude_noise": 0.3, "compression": 0.3}


def spread(
    pools: list[Pool], modulators: list[Hashable], white: list[bool], generator: torch.Generator
) -> list[Pool]:
    """Each pool with SAMPLES channels. Pools with equal `modulators` lend each other more.

    A power of noise means the same to two pools only if the noise of both is `white`.
    """
    # One draw picks the window for every impairment, so a class that borrows nothing keeps its joint values.
    u = torch.rand(SAMPLES, generator=generator)

    def drawn(values: Tensor) -> Tensor:
        return values[(u * len(values)).long()]

    same = torch.tensor([[one == other for other in modulators] for one in modulators])
    changes: list[dict[str, Tensor]] = [{} for _ in pools]
    jitters = [dict(pool.jitter) for pool in pools]
    for name in GENERAL + PARTICULAR:
        own = [vars(pool.samples)[name] for pool in pools]
        alike = _alike_in(name, own) & (same | (name in GENERAL))
        if name == "noise":
            alike &= torch.tensor(white) & torch.tensor(white)[:, None] | torch.eye(
                len(pools), dtype=torch.bool
            )
        for change, jitter, mine, lenders in zip(changes, jitters, own, alike, strict=True):
            values = torch.cat([own[other] for other in lenders.nonzero()[:, 0].tolist()])
            if name == "noise":  # the noisiest decide the mean spectrum, so none far beyond the class's own
                reach = math.exp(NOISE_REACH / len(mine))
                values = values[(values >= mine.min() / reach) & (values <= mine.max() * reach)]
            elif name == "frequency":  # one stray carrier of another class would be a ghost in this one
                reach = (mine.max() - mine.min()) * RANGE_REACH / max(len(mine) - 1, 1)
                values = values[(values >= mine.min() - reach) & (values <= mine.max() + reach)]
            change[name] = _smoothed(name, drawn(values), values, generator)
            if name == "frequency":
                jitter[name] = typical_gap(values)
    return [
        Pool(
            replace(pool.samples[drawn(torch.arange(len(pool.samples)))], **change),
            jitter,
            {name: drawn(values) for name, values in pool.settings.items()},
        )
        for pool, change, jitter in zip(pools, changes, jitters, strict=True)
    ]


def _smoothed(name: str, drawn: Tensor, values: Tensor, generator: torch.Generator) -> Tensor:
    """A kernel estimate: each draw moves by about the gap between neighbouring `values`."""
    if name in ("frequency", "timing") or not values.any():  # these move afresh for every fake
        return drawn
    if name == "multipath":
        return _blended(drawn, values, generator)
    steps = torch.randn(len(drawn), generator=generator).clamp(-2, 2)
    if name in POSITIVE:
        return drawn * (steps * min(typical_gap(values[values > 0].log()), POSITIVE[name])).exp()
    moved = drawn + steps * typical_gap(values)
    return moved.clamp(-MOST_CLOCK_ERROR, MOST_CLOCK_ERROR) if name == "clock" else moved


def _blended(drawn: Tensor, paths: Tensor, generator: torch.Generator) -> Tensor:
    """Part of each path's departure from the mean gives way to a Gaussian one of the same covariance."""
    mean, new = paths.mean(0), BLENDED_PATHS / (BLENDED_PATHS + len(paths))
    mix = torch.randn(len(drawn), len(paths), generator=generator).to(torch.complex64) / math.sqrt(len(paths))
    return mean + math.sqrt(1 - new) * (drawn - mean) + math.sqrt(new) * mix @ (paths - mean)


def _alike_in(name: str, samples: list[Tensor]) -> Tensor:
    if name == "noise":  # its few windows may show a sliver of a wide range, so their spread says nothing
        return _alike(samples, KS_NOISE)
    if name == "multipath":
        early, late = zip(*(power(taps).tensor_split(2, 1) for taps in samples), strict=True)
        return _alike([taps.sum(1) for taps in early]) & _alike([taps.sum(1) for taps in late])
    samples = [(values * TIMING_STEPS).round() for values in samples] if name == "timing" else samples
    return _alike(samples) & _as_wide(samples)


def _as_wide(samples: list[Tensor]) -> Tensor:
    """(C, C) mask of the pairs of which each lies mostly within the other's range, allowing for its size.

    Kolmogorov and Smirnov's test is blind to a narrow sample in the middle of a wide one.
    """
    low, high = (torch.stack(ends) for ends in zip(*(values.aminmax() for values in samples), strict=True))
    margin = (high - low) * RANGE_REACH / torch.tensor([max(len(values) - 1, 1) for values in samples])
    inside = torch.stack(
        [((v[:, None] >= low - margin) & (v[:, None] <= high + margin)).float().mean(0) for v in samples]
    )
    return (inside >= MOSTLY) & (inside.T >= MOSTLY)


def _alike(samples: list[Tensor], most: float = KS_LIMIT) -> Tensor:
    """(C, C) mask of the pairs of samples that could come from one distribution."""
    everything = torch.cat(samples).sort().values
    grid = everything[:: math.ceil(len(everything) / 256)].contiguous()
    below = torch.stack([torch.searchsorted(s.sort().values, grid, right=True) / len(s) for s in samples])
    sizes = torch.tensor([float(len(sample)) for sample in samples])
    # Samples that do not overlap at all stay apart, however small they are.
    limit = (most * (1 / sizes[:, None] + 1 / sizes).sqrt()).clamp(max=0.999)
    return torch.cdist(below, below, p=math.inf) < limit
