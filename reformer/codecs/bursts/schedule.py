"""`Schedule`: the real bursts' lengths, gaps and levels, and new orders of them for fakes.

A *transmission* is a run of bursts that belong together, such as a remote's repeats or a call's time slots.
A fake plays one capture's transmissions in random order, and each one's bursts in their own.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.store import Layout
from reformer_kernels.random import uniform

# A new payload may be shorter than the real one, and short transmissions may be drawn in a row.
SPARE_SHARE, SPARE_BURSTS = 1.5, 2
LEAST_IDLE = 0.1  # of a recording: idle air at its start, in which a receiver finds its noise floor
_WHOLE = ("capture", "transmission", "symbols", "message")
_REAL = ("samples", "lead", "tail", "gap", "gap_jitter", "before", "after", "level", "frequency")


class Order(NamedTuple):
    bursts: Tensor  # (N, B) rows of the schedule
    transmissions: Tensor  # (N, B) how many transmissions the fake has had before each
    gaps: Tensor  # (N, B) samples after each
    offset: Tensor  # (N,) samples from the first burst's start to the fake's; negative in idle air


@dataclass(frozen=True)
class Schedule:
    """A row for each real burst, in the order of time. Lengths are in samples."""

    capture: Tensor
    transmission: Tensor
    symbols: Tensor  # that it takes of the codec's signal
    message: Tensor  # equal for the bursts of a transmission that repeat each other
    samples: Tensor  # its real length
    lead: Tensor  # from its start to its first symbol's
    tail: Tensor  # from its last symbol's end to its own
    gap: Tensor  # to the next burst
    gap_jitter: Tensor  # the most that a fake's gap differs, either way
    before: Tensor  # how far ahead of it windows start that hold no earlier burst
    after: Tensor  # and how far beyond its end
    level: Tensor  # its amplitude, over that of its capture
    frequency: Tensor  # cycles a sample from its capture's carrier
    _counts: dict[int, int] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        shape = (self.capture.numel(),)
        fits = all((vars(self)[name].shape, vars(self)[name].dtype) == (shape, torch.long) for name in _WHOLE)
        fits &= all((vars(self)[n].shape, vars(self)[n].dtype) == (shape, torch.float32) for n in _REAL)
        if fits and len(self.capture):
            steps = torch.stack([self.capture, self.transmission]).diff(prepend=torch.full((2, 1), -1))
            ordered = (
                ((steps >= 0) & (steps <= 1)).all() and steps[:, 0].all() and (steps[0] <= steps[1]).all()
            )
            spans = torch.stack([self.before, self.after, self.gap - self.gap_jitter.abs()])
            if ordered and self.symbols.min() >= 1 and self.samples.min() >= 1 and spans.min() >= 0:
                return
        raise ValueError("the stored bursts have the wrong shape, or are out of order")

    @cached_property
    def _transmission_edges(self) -> Tensor:
        return _edges(self.transmission)

    @cached_property
    def _capture_edges(self) -> Tensor:
        return _edges(self.capture)

    @cached_property
    def _times(self) -> Tensor:
        """(E + 1,): each burst's start, with the captures end to end."""
        return _running(self.samples + self.gap)

    @cached_property
    def _covered(self) -> Tensor:
        return _running(self.before + self.samples + self.after)

    @cached_property
    def _typical(self) -> Tensor:
        """The running sum of a weight for each burst: its symbols, times the square of their count."""
        _, which, counts = self.symbols.unique(return_inverse=True, return_counts=True)
        return _running(self.symbols * counts[which] ** 2)

    @property
    def captures(self) -> int:
        return len(self._capture_edges) - 1

    def any_capture(self, u: Tensor) -> Tensor:
        """For uniform values (N,), each as often as its windows."""
        return self.capture[self._cut(torch.tensor(0), torch.tensor(len(self.capture)), u)[0]]

    def burst_count(self, length: int) -> int:
        """Enough for any fake of `length` samples."""
        if length not in self._counts:
            counts = []
            for times in self._times.diff().split(self._capture_edges.diff().tolist()):
                rounds, rest = divmod(length, float(times.sum()))
                starts = _running(times.repeat(2))
                within = torch.searchsorted(starts, starts[: len(times)] + rest) - torch.arange(len(times))
                counts.append(rounds * len(times) + int(within.max()))
            self._counts[length] = math.ceil(SPARE_SHARE * max(counts)) + SPARE_BURSTS
        return self._counts[length]

    def draw(self, keys: Tensor, capture: Tensor, length: int, as_recording: bool) -> Order:
        """Fakes of the captures (N,): recordings, or else cuts that start wherever real windows do."""
        slots = torch.arange(self.burst_count(length))
        u = uniform(keys[:, None], torch.arange(1 + 2 * len(slots)))
        low, high = self._capture_edges[capture], self._capture_edges[capture + 1]
        first, last = self.transmission[low, None], self.transmission[high - 1, None]
        heads = self._transmission_edges[first + (u[:, 1::2] * (last + 1 - first)).long()]
        if as_recording:  # strays, such as another device's bursts, do not open it
            heads[:, 0] = self._transmission_edges[
                self.transmission[_pick(self._typical, low, high, u[:, 1])[0]]
            ]
            previous = torch.where(heads[:, 0] > low, heads[:, 0], high) - 1
            offset = -self._idle_start(heads[:, 0], self.gap[previous], length) * (1 - u[:, 0] / 4)
        else:
            heads[:, 0], offset = self._cut(low, high, u[:, 0])
        sizes = self._transmission_edges[self.transmission[heads] + 1] - heads
        ends = sizes.cumsum(1)
        turns = torch.searchsorted(ends, slots.expand_as(ends).contiguous(), right=True)
        bursts = (heads + sizes - ends).gather(1, turns) + slots
        return Order(bursts, turns, self.gap[bursts] + self.gap_jitter[bursts] * (2 * u[:, 2::2] - 1), offset)

    def _idle_start(self, heads: Tensor, real: Tensor, length: int) -> Tensor:
        """As much idle air as really came before, unless that would push the transmission out of the fake."""
        last = self._transmission_edges[self.transmission[heads] + 1] - 1
        room = length - (self._times[last] + self.samples[last] - self._times[heads]).float()
        return torch.minimum(real, (room / 2).clamp(min=LEAST_IDLE * length))

    def _cut(self, low: Tensor, high: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """A burst between rows `low` and `high`, and an offset from it, uniform over what windows cover."""
        bursts, into = _pick(self._covered, low, high, u)
        return bursts, into - self.before[bursts]


def _pick(running: Tensor, low: Tensor, high: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """Rows from `low` to before `high`, by their running weights, and how far into each `u` falls."""
    place = torch.lerp(running[low], running[high], u.double())
    rows = (torch.searchsorted(running, place, right=True) - 1).minimum(high - 1)
    return rows, (place - running[rows]).float()


def _edges(groups: Tensor) -> Tensor:
    """Where each group of rising numbers begins, and the last one's end."""
    return torch.searchsorted(groups, torch.arange(int(groups[-1]) + 2))


def _running(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.double().cumsum(0), (1, 0))


SCHEDULE = Layout(Schedule, dict.fromkeys(_WHOLE + _REAL, Tensor))
