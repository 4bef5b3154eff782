"""`Link`: from a part's tokens, through the channel and the receiver that the options ask for, to I/Q."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from reformer.channel.activity import Activity, cleaned, measure_activity, pulses_on, within
from reformer.channel.arrival import arrival, retuned
from reformer.channel.propagation import source_length
from reformer.channel.receiver import Receiver
from reformer.channel.snr import at_snr, measure_snr
from reformer.channel.state import Channel
from reformer.codecs.base import Encoded
from reformer.codecs.part import Part
from reformer.codecs.tokenizer import Tokenizer
from reformer.dsp.phasors import moment, scaled
from reformer.dsp.resample import resample
from reformer.dsp.spectrum import band_centre
from reformer.model import Model
from reformer.model_file import MIN_WINDOW
from reformer.sampling.options import Options
from reformer_kernels.random import derive, uniform

IDLE_DB = 0  # a part that is never cleaner is taken for idle air, unless its class has no other
NEARLY_DB = 3  # below a class's cleanest part, within which others also serve an SNR that none can reach
# The fields of a `Channel`, by whom they belong to. Those of the path mean the same only under one modulator.
TRANSMITTER = ("timing", "compression", "tx_image")
PATH = ("multipath", "clock", "drift", "phase_noise", "amplitude_noise")
RECEIVER = ("gain", "noise", "frequency", "rx_image", "dc")
# A prompt takes the place of what was learned of the same impairment.
REPLACED = {
    "multipath": "multipath",
    "doppler": "amplitude_noise",
    "clock_ppm": "clock",
    "phase_noise": "phase_noise",
}
_HOST, _HOSTS_CHANNEL = (1 << 32) + 1, (1 << 32) + 2  # streams of a channel's key
_PROPAGATION, _WHITE = 1 << 32, (1 << 32) + 1  # and of a decoder's


def clear_parts(tokenizer: Tokenizer, label: int, snr_db: float = -math.inf) -> list[int]:
    """The parts of a class that hold a transmission and can be as clean as `snr_db`, or else come nearest."""
    if len(indices := tokenizer.of_class(label)) == 1:
        return indices
    limits = {index: tokenizer.parts[index].cleanest_db for index in indices}
    best, needed = max(limits.values()), max(snr_db, IDLE_DB)
    sounding = [index for index in limits if tokenizer.parts[index].pool.samples.gain.any()] or list(limits)
    return [index for index in sounding if limits[index] >= (needed if needed <= best else best - NEARLY_DB)]


def only(channel: Channel, names: tuple[str, ...]) -> Channel:
    """An ideal channel, but for these fields of `channel`."""
    return Channel.ideal(len(channel), **{name: vars(channel)[name] for name in names})


def activity_of(part: Part, encoded: Encoded, signal: Tensor) -> Activity:
    """Of the `signal` that a part has made of `encoded`."""
    if part.holds_noise:
        return measure_activity(signal)
    if part.codec.traits.keyed:
        return Activity(pulses_on(signal), None)
    spans = part.spans(encoded, signal.shape[1])
    return Activity(None if spans is None else within(spans, signal.shape[1], signal.device), None)


def as_sent(signal: Tensor, activity: Activity) -> Tensor:
    """Without the noise that it holds, and at a power of 1 while it is on."""
    if activity.noise is None:
        return signal
    signal = cleaned(signal, activity)
    return scaled(signal, moment(signal, 2, activity.on).clamp(min=1e-30).rsqrt())


class Host(NamedTuple):
    """A part that lends its receiver to some `rows` of a batch, and what it has drawn for them."""

    part: Part
    rows: Tensor
    settings: dict[str, Tensor]


class Arrived(NamedTuple):
    """Signals at an antenna, and on the CPU what their receiver is to make of each."""

    signal: Tensor
    activity: Activity
    channel: Channel
    snr_db: Tensor | None
    keys: Tensor


class Link:
    def __init__(self, model: Model, options: Options) -> None:
        self.tokenizer, self.classes, self.window = model.tokenizer, len(model.classes), model.window
        self.prompt, self.channel, self.step = options.prompt, options.channel, options.step
        self.kept, self.length = options.length, max(options.length, MIN_WINDOW)  # estimators need this many
        self.source_length = max(source_length(self.prompt, self.length, self.step), MIN_WINDOW)
        self._propagates = any(name in self.prompt for name in REPLACED)

    def deliver(
        self,
        part: Part,
        tokens: Tensor,
        channel_keys: Tensor,
        keys: Tensor,
        numbers: Tensor,
        record: set[str],
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Fakes (N, length), and at least the facts that are named in `record`.

        Those are `snr_db`, `snr_asked`, `frequency_offset`, `bursts` (N, B, 2), and the `power` that arrives
        while on.
        """
        encoded = part.draw(tokens, channel_keys, length=self.source_length)
        channel, hosts = encoded.channel, None
        if self.channel == "pooled":
            channel, hosts = self._pooled(part, channel, channel_keys)
        elif self.channel == "none":
            channel = only(channel, TRANSMITTER)
        asked = self.prompt.draw(channel_keys, numbers)
        if replaced := [field for name, field in REPLACED.items() if name in asked]:
            channel = replace(channel, **{name: torch.zeros_like(vars(channel)[name]) for name in replaced})
        encoded = encoded._replace(channel=channel)  # all but its tokens stays on the CPU, as the keys do

        signal, activity = part.transmit(encoded, keys, self.source_length), Activity(None, None)
        if record or (self.channel != "own" and part.holds_noise):
            activity = activity_of(part, encoded, signal)
        if self.channel != "own":
            signal, activity = as_sent(signal, activity), activity._replace(noise=None)
        path_keys = derive(keys, _PROPAGATION) if self._propagates else keys
        signal, activity, offset = arrival(
            signal, activity, channel, self.prompt, asked, path_keys, self.length, self.step
        )

        target = asked["snr_db"].clamp(max=part.cleanest_db) if "snr_db" in asked else None
        arrived, measured = Arrived(signal, activity, channel, target, keys), "snr_db" in record
        if hosts is None:
            iq, snr_db = self._received(None if self.channel == "none" else part, encoded, arrived, measured)
        else:
            iq, snr_db = self._received_by(hosts, tokens, arrived, measured)
        iq, offset = retuned(iq, offset, asked)
        facts = {} if snr_db is None else {"snr_db": snr_db, "snr_asked": asked.get("snr_db", snr_db)}
        if "frequency_offset" in record:
            facts["frequency_offset"] = offset if part.codec.traits.channel else band_centre(iq.cpu())
        if "power" in record:
            facts["power"] = moment(signal, 2, activity.on).cpu().clamp(min=1e-30)
        if "bursts" in record:
            facts["bursts"] = self._bursts(part, encoded, asked)
        return iq, facts

    def _bursts(self, part: Part, encoded: Encoded, asked: dict[str, Tensor]) -> Tensor:
        """The spans (N, B, 2) of a part's bursts, in a fake's own samples. One that never pauses has one."""
        spans = part.spans(encoded, self.source_length)
        if spans is None:
            return torch.tensor([0, self.kept]).expand(len(encoded.tokens), 1, 2)
        fast = 1 + 1e-6 * asked["clock_ppm"][:, None, None].double() if "clock_ppm" in asked else 1
        return (spans.cpu().double() / (self.step * fast)).round().long().clamp(max=self.kept)

    def measure(self, part: Part, channel: Channel, iq: Tensor) -> dict[str, Tensor]:
        """What `deliver` records, for real windows (N, L) whose `channel` the part has found."""
        noise = channel.noise + channel.white
        signal = channel.undo(part.receiver.undo(iq))
        activity = measure_activity(signal) if part.holds_noise else Activity(None, noise)
        snr_db = measure_snr(signal, activity, None, channel.gain, Receiver())
        return {"snr_db": snr_db, "frequency_offset": channel.frequency}

    def _received(
        self, host: Part | None, encoded: Encoded, arrived: Arrived, record: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Through the receiver of `host`, or an ideal one.

        Under `snr_db` a background is kept only where idle air has shown it. Elsewhere it is what the codec
        left of the windows, and white noise takes its place.
        """
        signal, activity, channel, snr_db, keys = arrived
        receiver, noise = host.receiver if host else Receiver(), None
        if host and (snr_db is None or host.burst_length or host.codec.traits.keyed):
            # What a receiver adds while a burst is on is known only for its own, as it was.
            busy = signal if snr_db is None and self.channel == "own" else None
            noise = self._background(host, encoded, busy, keys)
        if snr_db is not None:
            output, snr_db = at_snr(signal, activity, channel, receiver, snr_db, derive(keys, _WHITE), noise)
            return receiver.apply(output, self.window), snr_db
        snr_db = measure_snr(signal, activity, noise, channel.gain, receiver) if record else None
        return receiver.apply(channel.to(signal.device).front_end(signal, noise), self.window), snr_db

    def _background(self, host: Part, encoded: Encoded, signal: Tensor | None, keys: Tensor) -> Tensor | None:
        if self.step == 1:
            noise = host.noise(encoded, keys, self.length, signal)
        else:
            noise = host.noise(encoded, keys, self.source_length)
            noise = None if noise is None else resample(noise, self.length, self.step)
        return noise.real * math.sqrt(2) + 0j if noise is not None and host.receiver.real else noise

    def _received_by(
        self, hosts: list[Host], tokens: Tensor, arrived: Arrived, record: bool
    ) -> tuple[Tensor, Tensor | None]:
        """`_received`, with each of `hosts` for its rows."""
        order, delivered = torch.cat([host.rows for host in hosts]), torch.empty(len(tokens))
        places, sizes = order.to(tokens.device), [len(host.rows) for host in hosts]
        signals, on, outputs = arrived.signal[places].split(sizes), arrived.activity.on, []
        masks = [None] * len(hosts) if on is None else on[places].split(sizes)
        for (host, rows, settings), signal, mask in zip(hosts, signals, masks, strict=True):
            channel, snr_db = arrived.channel[rows], None if arrived.snr_db is None else arrived.snr_db[rows]
            own = Arrived(signal, Activity(mask, None), channel, snr_db, arrived.keys[rows])
            iq, found = self._received(host, Encoded(tokens[: len(rows)], channel, settings), own, record)
            outputs.append(iq)
            delivered[rows] = math.nan if found is None else found
        return torch.cat(outputs)[order.argsort().to(tokens.device)], delivered if record else None

    @cached_property
    def _hosts(self) -> tuple[Tensor, Tensor]:
        """The parts that lend their channels, and their cumulative shares. Every class has an equal one."""
        classes = [clear_parts(self.tokenizer, label) for label in range(self.classes)]
        shares = [torch.tensor([self.tokenizer.parts[index].share for index in each]) for each in classes]
        indices = torch.tensor([index for each in classes for index in each])
        return indices, torch.cat([each / each.sum() for each in shares]).cumsum(0) / self.classes

    def _pooled(self, part: Part, own: Channel, keys: Tensor) -> tuple[Channel, list[Host]]:
        """Around each fake's `own` transmitter, the channel of a part that is drawn for it."""
        indices, edges = self._hosts
        drawn, hosts = indices[torch.bucketize(uniform(keys, _HOST), edges[:-1])], []
        values = {name: vars(own)[name].clone() for name in (*PATH, *RECEIVER, "phase")}
        for index in drawn.unique().tolist():
            host, rows = self.tokenizer.parts[index], (drawn == index).nonzero()[:, 0]
            lent, settings = host.pool.draw(derive(keys[rows], _HOSTS_CHANNEL), None)
            if host.holds_noise:
                lent = replace(lent, noise=lent.noise.clamp(min=host.least_noise))
            for name in RECEIVER + PATH * (host.codec.modulator == part.codec.modulator):
                values[name][rows] = vars(lent)[name]
            values["phase"][rows] += lent.phase  # it is random if either is
            hosts.append(Host(host, rows, settings))
        return replace(own, **values), hosts
