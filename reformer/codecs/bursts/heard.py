"""From the bursts that were heard in captures to their schedule, and to the air around them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reformer.channel.background import Background
from reformer.channel.pool import Pool
from reformer.channel.receiver import Receiver
from reformer.codecs.base import Clocked
from reformer.codecs.bursts.schedule import Schedule
from reformer.codecs.bursts.structure import Bursts
from reformer.data.captures import Capture
from reformer.dsp.idle_air import BANDS, IdleAir

APART = 2  # times the bursts on both sides: a longer gap ends a transmission, unless it is a regular one
REGULAR, REGULAR_SHARE = 0.03, 0.3  # a gap that is this near to that share of its capture's
PAUSE_JITTER = 0.2  # of a gap between transmissions, either way
LONGEST_GAP = 1 << 23  # samples: no fake is as long
CHANNELS = 256  # that are kept for all captures together
MOST_LEVEL_SPREAD = 0.1  # of the logarithm of a capture's gain and of its noise
LEAST_IDLE = 64  # samples, that show a window's noise
FARTHEST = 1.0  # the logarithm of a window's noise over the usual: more is someone else's signal
LEAST_KEPT = 0.05  # of a noise that rounding alone seems to explain


class Heard(NamedTuple):
    """One real burst. See `Schedule`."""

    capture: int
    start: float  # in its recording
    samples: float
    symbols: int = 1
    lead: float = 0.0
    tail: float = 0.0
    level: float = 1.0
    frequency: float = 0.0
    closing: float = math.nan  # the gap from a capture's last burst back to its first, where that is known


@dataclass(frozen=True)
class Found:
    """All that captures show of one kind of transmitter."""

    codec: Clocked
    bursts: Bursts
    pool: Pool
    background: Background
    captures: list[Capture]
    least_noise: float
    windows: Tensor | None = None  # from inside its bursts, if they are modulated
    doubtful: bool = False  # a codec of symbols may well describe it better


def schedule_of(heard: list[Heard], captures: list[Capture]) -> Schedule:
    """Each burst is a message of its own. The idle air that opens a capture also follows its last burst."""
    columns = dict(zip(Heard._fields, map(np.array, zip(*heard, strict=True)), strict=True))
    start, closing, each = columns.pop("start"), columns.pop("closing"), []
    for index, capture in enumerate(captures):
        own = columns["capture"] == index
        each.append(_gaps(start[own], columns["samples"][own], closing[own][-1], capture))
    gap, ends, before, after = map(np.concatenate, zip(*each, strict=True))
    last = np.diff(columns["capture"], append=-1) != 0
    columns |= {"gap": gap, "gap_jitter": PAUSE_JITTER * gap * ends, "before": before, "after": after}
    columns |= {"transmission": np.r_[0, (ends | last)[:-1].cumsum()], "message": np.arange(len(heard))}
    whole = ("capture", "transmission", "symbols", "message")
    return Schedule(
        **{k: torch.tensor(v, dtype=torch.long if k in whole else torch.float32) for k, v in columns.items()}
    )


def _gaps(start: np.ndarray, samples: np.ndarray, closing: float, capture: Capture) -> tuple[np.ndarray, ...]:
    """Each burst's gap, whether that ends a transmission, and the idle air in windows on either side."""
    stop, window = start + samples, capture.iq.shape[1]
    inner = (start[1:] - stop[:-1]).clip(0)
    guess = max(start[0], inner.max() if len(inner) else samples[0])
    gap = np.r_[inner, guess if math.isnan(closing) else closing].clip(0, LONGEST_GAP)
    ordered = np.sort(gap)
    alike = np.searchsorted(ordered, gap * (1 + REGULAR), "right") - np.searchsorted(
        ordered, gap * (1 - REGULAR)
    )
    ends = (gap > APART * np.maximum(samples, np.roll(samples, -1))) & (
        alike < max(3, REGULAR_SHARE * len(gap))
    )

    # Windows that start in a gap either follow on from the burst before it, or lead up to the next.
    firsts = np.asarray(np.searchsorted(capture.starts, np.r_[0, stop]))
    counts = np.searchsorted(capture.starts, np.r_[start, math.inf]) - firsts
    stretch_ends = capture.borders // window
    following = stretch_ends[np.searchsorted(stretch_ends, firsts[1:])] - firsts[1:]
    unbroken = np.r_[_unbroken(capture, stop[:-1], start[1:]), not math.isnan(closing)]
    following = np.minimum(following, counts[1:])
    after = np.where(unbroken, gap, np.minimum(following * window, gap))
    leading = np.r_[counts[0], np.where(unbroken, 0, counts[1:] - following)[:-1]] * window
    leading[0] *= math.isnan(closing)
    return gap, ends, np.minimum(leading, np.r_[max(start[0], 0), inner]), after


def _unbroken(capture: Capture, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """Whether all samples between two times are known."""
    openings = capture.starts[capture.borders[:-1] // capture.iq.shape[1]]
    return np.searchsorted(openings, since, "right") == np.searchsorted(openings, until, "right")


def background_of(airs: list[IdleAir], receiver: Receiver) -> tuple[Background, np.ndarray]:
    """A row for each, and its power. That is less the converter's noise, which fakes get by rounding."""
    rounding = receiver.step**2 / 6
    airs = [
        air._replace(colour=np.maximum(air.colour - rounding, LEAST_KEPT * air.colour) + 1e-36)
        for air in airs
    ]
    powers = np.array([air.power for air in airs])
    spurs = max(len(air.amplitudes) for air in airs)
    steps = max(len(air.envelope) for air in airs)
    bands = BANDS * any(air.wanderer.any() for air in airs)

    def table(rows: list[np.ndarray], width: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.array([np.r_[row, np.zeros(width)][:width] for row in rows]), dtype=dtype)

    found = Background(
        table([air.colour / air.power for air in airs], BANDS),
        table([air.frequencies for air in airs], spurs),
        table([air.amplitudes / air.power**0.5 for air in airs], spurs, torch.complex64),
        table([np.resize(air.envelope, steps) for air in airs], steps * (steps > 1)),
        table([air.wanderer / air.power for air in airs], bands),
    )
    return found, powers


def noise_levels(x: np.ndarray, idle: np.ndarray, receiver: Receiver) -> np.ndarray:
    """The power of each window's `idle` samples (W, L), less the scatter of chance and the converter's noise.

    Chance is independent in a window's two halves, so their covariance is the true variance.
    """
    counts = idle.sum(1)
    enough = counts >= min(LEAST_IDLE, counts.max())
    power, idle, counts = np.square(abs(x[enough]), dtype=float), idle[enough], counts[enough]
    early = idle & (idle.cumsum(1) <= counts[:, None] / 2)
    whole, *halves = (
        (power * mask).sum(1) / mask.sum(1).clip(1) + 1e-36 for mask in (idle, early, idle & ~early)
    )
    usual = np.median(whole)
    whole, first, second = (np.log(each / usual).clip(-FARTHEST, FARTHEST) for each in (whole, *halves))
    true = np.mean((first - first.mean()) * (second - second.mean())) / (whole.var() + 1e-12)
    levels = np.exp(whole * np.sqrt(np.clip(true, 0, 1)))
    levels *= usual * np.exp(whole).mean() / levels.mean()
    return np.maximum(levels - receiver.step**2 / 6, LEAST_KEPT * levels)


def pool_of(
    own: Pool,
    rows: Tensor | None,
    gains: np.ndarray,
    noises: list[np.ndarray],
    dc: np.ndarray,
    captures: list[Capture],
    generator: torch.Generator,
) -> Pool:
    """Channels for all captures, in their shares of the windows, with each one's gain, noise powers and DC.

    The rest of a channel is that of the capture's own row of `own`, or of any of `rows`.
    """
    sizes = torch.tensor([len(capture.iq) for capture in captures]).double().cumsum(0)
    capture = torch.bucketize((torch.arange(CHANNELS) + 0.5) * sizes[-1] / CHANNELS, sizes)
    picked = capture if rows is None else rows[torch.randint(len(rows), (CHANNELS,), generator=generator)]

    def spread(values: np.ndarray) -> Tensor:
        """Each moves by about the gap to its neighbours, as another capture would."""
        logs = np.log(values)
        step = min(float(np.median(np.diff(np.sort(logs)))), MOST_LEVEL_SPREAD) if len(logs) > 1 else 0.0
        return (torch.tensor(logs)[capture] + step * torch.randn(CHANNELS, generator=generator)).exp()

    gain = spread(gains)
    usual = np.array([np.median(each) for each in noises])
    u = torch.rand(CHANNELS, generator=generator).tolist()
    noise = spread(usual) * torch.tensor(
        [np.quantile(noises[i], q) / usual[i] for i, q in zip(capture, u, strict=True)]
    )
    samples = replace(own.samples[picked], gain=gain.float(), noise=(noise / gain.square()).float())
    settings = {name: values[picked] for name, values in own.settings.items()} | {"capture": capture.float()}
    samples = replace(samples, dc=(torch.tensor(dc)[capture] / gain).to(torch.complex64))
    return Pool(samples, own.jitter | {"phase": math.pi}, settings)
