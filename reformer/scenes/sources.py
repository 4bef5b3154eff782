"""What a scene is made of: single bursts with no carrier and no noise, at their own sample rate."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from reformer.model import Model
from reformer.sampling.link import clear_parts
from reformer.sampling.options import MAX_LENGTH
from reformer.sampling.sampler import Sampler

RAMP = 16  # samples in which a cut rises and falls, so that it does not splatter
MARGIN = 1.3  # times a class's longest burst: with a window more, a fake holds a whole one


class Request(NamedTuple):
    """One signal of a scene. Lengths are in the source's samples."""

    number: int  # random, and all that the burst depends on beside the following
    duration: int  # if its class never pauses
    most: int


class Burst(NamedTuple):
    label: str
    iq: Tensor  # complex64 (L,), at a power of 1 while it is on


class Source(Protocol):
    classes: list[str]
    sample_rate: float | None
    longest: int  # samples in a burst that has a length of its own

    def bursts(self, requests: Sequence[Request]) -> list[Burst]:
        """The class of each is `number` modulo the count of classes."""


def cut(iq: Tensor, length: int, number: int) -> Tensor:
    """`length` samples from a place that `number` picks, between raised-cosine ramps."""
    first, count = number % (len(iq) - length + 1), min(RAMP, length // 2)
    iq, rise = (
        iq[first : first + length].clone(),
        torch.hann_window(2 * count + 2, device=iq.device)[1 : count + 1],
    )
    iq[:count] *= rise
    iq[length - count :] *= rise.flip(0)
    return iq


class _Sampler(Sampler):
    """Where whole captures have shown most of a class's bursts, what is left over makes none."""

    def _able(self, label: int) -> list[int]:
        return _parts(self.model, label)


def _parts(model: Model, label: int) -> list[int]:
    parts = {index: model.tokenizer.parts[index] for index in clear_parts(model.tokenizer, label)}
    bursts = [index for index, part in parts.items() if part.burst_length]
    mostly = 2 * sum(parts[index].share for index in bursts) > sum(part.share for part in parts.values())
    return bursts if mostly else list(parts)


class Fakes:
    """A model's fakes as sent: one whole burst of a class that has bursts, and a stretch of any other."""

    def __init__(self, model: Model, classes: Any, **options: Any) -> None:
        self.model, self.options = model, {"seed": 0, "channel": "none", **options}
        sampler = Sampler(model, **self.options)
        self.labels = model.chosen(classes).tolist()
        sampler.check(torch.tensor(self.labels))
        self.classes, self.sample_rate = [model.classes[label] for label in self.labels], model.sample_rate
        self._parts = {label: _parts(model, label) for label in self.labels}
        self.longest = max(self._length(label, 1) for label in self.labels)

    def _length(self, label: int, duration: int) -> int:
        """Of the fake to cut from. There are few such lengths, so that many fakes are made in one call."""
        parts = [self.model.tokenizer.parts[index] for index in self._parts[label]]
        step = 1 << max(duration.bit_length() - 2, 0)
        lengths = [
            math.ceil(MARGIN * part.burst_length) + self.model.window
            if part.burst_length
            else math.ceil(duration / step) * step
            for part in parts
        ]
        return min(max(*lengths, self.model.window + 1), MAX_LENGTH)

    def bursts(self, requests: Sequence[Request]) -> list[Burst]:
        labels = [self.labels[request.number % len(self.labels)] for request in requests]
        by_length, made = defaultdict(list), {}
        for row, (label, request) in enumerate(zip(labels, requests, strict=True)):
            by_length[self._length(label, request.duration)].append(row)
        for length, rows in by_length.items():
            sampler = _Sampler(self.model, length=length, **self.options)
            for first in range(0, len(rows), sampler.chunk):
                some = rows[first : first + sampler.chunk]
                iq = torch.empty(len(some), length, dtype=torch.complex64, device=sampler.device)
                which, numbers = torch.tensor([[labels[row], requests[row].number] for row in some]).T
                facts = sampler.fill(torch.view_as_real(iq).mT, which, numbers, record=("power", "bursts"))
                torch.view_as_real(iq).mul_(facts["power"].rsqrt().to(iq.device)[:, None, None])
                for row, fake, spans in zip(some, iq, facts["bursts"].tolist(), strict=True):
                    made[row] = Burst(self.model.classes[labels[row]], _one_burst(fake, spans, requests[row]))
        return [made[row] for row in range(len(requests))]


def _one_burst(fake: Tensor, spans: list[list[int]], request: Request) -> Tensor:
    number = request.number >> 16  # the low bits have picked the class
    spans = [span for span in spans if span[1] > span[0]]
    if not spans or spans == [[0, len(fake)]]:
        return cut(fake[: request.duration], min(request.duration, len(fake)), 0)
    spans = [span for span in spans if span[0] > 0 and span[1] < len(fake)] or spans
    # By air time, so that a lone pulse between two packets is seldom taken for the transmission.
    ends = list(accumulate(stop - first for first, stop in spans))
    first, stop = spans[bisect_right(ends, number % ends[-1])]
    return (
        fake[first:stop].clone()
        if stop - first <= request.most
        else cut(fake[first:stop], request.most, number >> 16)
    )
