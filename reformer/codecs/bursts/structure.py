"""`Bursts`: all that a part knows beyond one window. It says which tokens a fake has, and when they are sent.

The codec makes a fake's bursts end to end, as one signal, and the gate moves each to its time. Frames in a
continuous signal are bursts with no gaps and no gate.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.channel.state import Channel
from reformer.codecs.base import Clocked, Codec, Encoded
from reformer.codecs.bursts.gate import GATE, Gate, Placement, latest
from reformer.codecs.bursts.messages import MESSAGES, OPEN, Messages
from reformer.codecs.bursts.schedule import SCHEDULE, Order, Schedule
from reformer.store import Layout
from reformer_kernels.random import derive, uniform

FFT_STEP = 64  # samples: a window that grows by a multiple of this keeps its FFTs fast
RUN_UP = 2  # symbols made before the one that a cut starts in, whose pulses reach into it
_ORDER, _MESSAGE, _CAPTURE = -1, -2, -3  # streams of a fake's key, clear of those that draw its channel
_OF_BURST = ("lead", "tail", "level", "frequency")


class _Plan(NamedTuple):
    order: Order
    keys: Tensor  # (N, B) of each burst's message
    ends: Tensor  # (N, B) the symbol of the codec's signal that follows each burst
    skipped: Tensor  # (N,) samples of the first burst's symbols that are not made
    offset: Tensor  # (N,) `Order.offset` for the first burst's new length


@dataclass(frozen=True)
class Bursts:
    window: int  # a longer fake that can hold a whole burst is a recording; any other is a cut
    schedule: Schedule
    messages: Messages | None = None  # None if the prior draws all tokens
    gate: Gate | None = None
    overhang: float = 0.0  # the most samples by which a burst's symbols outlast it and its gap

    def __post_init__(self) -> None:
        counted = self.messages is None or len(self.messages.pattern) == int(self.schedule.symbols.sum())
        if not (counted and (self.messages or self.gate) and 0 <= self.overhang <= 4 * self.window):
            raise ValueError("the stored bursts do not fit their messages")

    @cached_property
    def longest(self) -> int:
        return math.ceil(self.schedule.samples.max())

    @cached_property
    def _firsts(self) -> Tensor:
        """Where each burst begins in the pattern of `messages`."""
        return self.schedule.symbols.cumsum(0) - self.schedule.symbols

    def describe(self) -> str:
        samples = self.schedule.samples.quantile(torch.tensor([0.1, 0.9]), interpolation="nearest").round()
        low, high = (int(value) for value in samples)
        size = f"{low} to {high}" if high > 1.05 * low else str(high)
        return f"{'bursts' if self.gate else 'frames'} of {size} samples"

    def suits(self, codec: Codec) -> bool:
        if self.messages is None:
            return codec.traits.channel and not codec.traits.keyed
        return (codec.traits.readable or codec.traits.keyed) and self.messages.largest_token < len(
            codec.weights
        )

    def signal_length(self, codec: Clocked, length: int) -> int:
        """The samples of the codec's signal that a fake of `length` can need."""
        if self.gate is None:
            return length
        run_up = 0 if codec.traits.keyed else (RUN_UP + 4) * codec.symbol_period
        spare = run_up + 2 * self.gate.margin + self.overhang * self.schedule.burst_count(length)
        return length + FFT_STEP * math.ceil(spare / FFT_STEP)

    def _plan(self, codec: Clocked, keys: Tensor, capture: Tensor, length: int) -> _Plan:
        schedule, as_recording = (
            self.schedule,
            self.gate is not None and length > max(self.window, self.longest),
        )
        order = schedule.draw(derive(keys, _ORDER), capture % schedule.captures, length, as_recording)
        message_keys = derive(
            derive(derive(keys, _MESSAGE)[:, None], order.transmissions), schedule.message[order.bursts]
        )
        first, offset = order.bursts[:, 0], order.offset
        if as_recording:
            skip, skipped = torch.zeros_like(first), torch.zeros_like(offset)
        elif codec.traits.keyed:
            skip, skipped, offset = self._keyed_cut(codec, first, message_keys[:, :1], capture, offset)
        else:
            skip = ((offset - schedule.lead[first]) / codec.symbol_period).long() - RUN_UP
            skip = skip.minimum(schedule.symbols[first] - 1).clamp(min=0)
            skipped = skip * codec.symbol_period
        ends = schedule.symbols[order.bursts].cumsum(1) - skip[:, None] + codec.first_symbol
        return _Plan(order, message_keys, ends, skipped, offset)

    def _keyed_cut(
        self, codec: Clocked, bursts: Tensor, keys: Tensor, capture: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The symbols and samples to skip, and the offset, where a new message has a new length."""
        assert self.messages is not None
        symbols, real = self.schedule.symbols[bursts, None], self.schedule.samples[bursts]
        columns = torch.arange(int(self.schedule.symbols.max()))
        tokens = self.messages.draw(self._firsts[bursts, None] + columns.minimum(symbols - 1), keys)
        encoded = Encoded(tokens, Channel.ideal(len(tokens)), {"capture": capture, "elapsed": 0 * offset})
        times = codec.symbol_times(encoded, torch.arange(len(columns) + 1).expand(len(bursts), -1), 0).float()
        samples = times.gather(1, symbols)[:, 0] + self.schedule.lead[bursts] + self.schedule.tail[bursts]
        offset = offset + (samples - real) * (offset / real).clamp(0, 1)
        skip = (torch.searchsorted(times, offset[:, None]) - 1 - RUN_UP).minimum(symbols - 1).clamp(min=0)
        return skip[:, 0], times.gather(1, skip)[:, 0], offset

    def tokens(self, codec: Clocked, keys: Tensor, capture: Tensor | None, length: int) -> Tensor:
        """(N, T), with OPEN for those that the prior draws. Frames have no `capture`, and draw one."""
        assert self.messages is not None
        capture = self.schedule.any_capture(uniform(keys, _CAPTURE)) if capture is None else capture
        plan = self._plan(codec, keys, capture, length)
        count = codec.token_count(self.signal_length(codec, length))
        places, slots = torch.arange(codec.first_symbol, count), self._slots(plan, codec.first_symbol, count)
        last = (self._firsts + self.schedule.symbols - 1)[plan.order.bursts]
        entries = last.gather(1, slots) + (places + 1 - plan.ends.gather(1, slots)).clamp(max=0)
        tokens = self.messages.draw(entries, plan.keys.gather(1, slots))
        return F.pad(tokens, (codec.first_symbol, 0), value=OPEN)

    @staticmethod
    def _slots(plan: _Plan, first: int, stop: int) -> Tensor:
        """(N, stop - first): the burst that each of these tokens belongs to."""
        return latest(F.pad(plan.ends - first, (1, -1)), stop - first)

    def settings(self, codec: Clocked, keys: Tensor, capture: Tensor, length: int) -> dict[str, Tensor]:
        """What `placement` needs to know of each fake's bursts: (N, B) under names that start "burst_"."""
        assert self.gate is not None
        plan, schedule = self._plan(codec, keys, capture, length), self.schedule
        found = {name: vars(schedule)[name][plan.order.bursts] for name in _OF_BURST}
        found["lead"][:, 0] += plan.skipped
        found |= {"end": plan.ends, "gap": torch.cat([-plan.offset[:, None], plan.order.gaps[:, :-1]], 1)}
        settings = {f"burst_{name}": values for name, values in found.items()}
        if codec.traits.keyed:  # it needs no gate, since it puts each pulse at its time
            slots = self._slots(plan, 0, codec.token_count(self.signal_length(codec, length)) + 1)
            waits = (found["gap"] + found["lead"] + F.pad(found["tail"], (1, -1))).double()
            settings["delay"] = waits.cumsum(1).gather(1, slots)
            settings |= {name: found[name].gather(1, slots) for name in ("level", "frequency")}
        return settings

    def placement(self, codec: Clocked, encoded: Encoded, length: int) -> Placement:
        own = {name: encoded.settings[f"burst_{name}"] for name in (*_OF_BURST, "end", "gap")}
        edges = F.pad(own["end"], (1, 0), value=codec.first_symbol)
        times = codec.symbol_times(encoded, edges, self.signal_length(codec, length))
        samples = (times.diff() + own["lead"] + own["tail"]).clamp(min=0)
        stop = (own["gap"] + samples).cumsum(1)
        start = stop - samples
        whole = torch.stack([start, stop, start + own["lead"] - times[:, :-1]]).round().long()
        return Placement(*whole, own["level"])  # type: ignore[call-arg]


def has_bursts(encoded: Encoded) -> bool:
    """Whether `Bursts.settings` were drawn for it. The tokens of a window or of a prefix have none."""
    return "burst_end" in encoded.settings


BURSTS = Layout(
    Bursts,
    {
        "window": int,
        "schedule": SCHEDULE,
        "messages": MESSAGES.or_none(),
        "gate": GATE.or_none(),
        "overhang": float,
    },
)
