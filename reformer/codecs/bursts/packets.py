"""Fit bursts of any modulation: a codec to their insides, then their ramps, timing and shared content."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import numpy as np
import torch

from reformer.channel.receiver import Receiver
from reformer.codecs.base import Candidate, Readable, Setup
from reformer.codecs.bursts.content import symbol_content
from reformer.codecs.bursts.gate import Gate
from reformer.codecs.bursts.heard import Found, Heard, background_of, pool_of, schedule_of
from reformer.codecs.bursts.reading import read_symbols
from reformer.codecs.bursts.structure import Bursts
from reformer.codecs.choice import Choice, choose
from reformer.codecs.registry import CODECS, FALLBACK, STEADY
from reformer.data.captures import Capture
from reformer.dsp.idle_air import BANDS, IdleAir, idle_air, steady_dc
from reformer.dsp.keying import find_bursts
from reformer.dsp.preamble import ramp, shared_start
from reformer.dsp.pulses import MAX_PERIOD

WHOLE_SHARE = 0.6  # of a capture's time on the air, that must lie in bursts with both ends seen
SHORTEST_WINDOW, LONGEST_WINDOW, TRIAL_WINDOWS = 128, 4096, 8
FITTED_SHARE = 0.6  # of the bursts' samples, that must lie in bursts long enough for a window
MOST_WINDOWS = 256
MOST_BURSTS = 512  # of all captures
MARGINS = (4, 64)  # samples either side of an edge, over which its ramp is measured
HEADER = 1.5  # times the preamble: a header follows it, often in a modulation of its own
KNEE = 0.05  # of a burst's power: OFDM is seldom below it


@dataclass(frozen=True)
class Packet:
    capture: Capture
    start: int  # places
    stop: int
    level: float  # rms

    def samples(self, before: int = 0, after: int = 0) -> np.ndarray:
        """At a power of 1, from so far before its start to so far after its end, or zeros."""
        places = np.arange(self.start - before, self.stop + after)
        known = (places >= 0) & (places < len(self.capture.samples))
        return self.capture.samples.take(places, mode="clip") * known / np.float32(self.level)


def find_packets(capture: Capture, most: int) -> list[Packet]:
    """Its first whole bursts; none if the signal is continuous, or its bursts are mostly cut."""
    runs, borders = find_bursts(capture.samples), capture.borders
    whole = np.searchsorted(borders, runs[:, 0]) == np.searchsorted(borders, runs[:, 1], "right")
    if np.diff(runs[whole]).sum() <= WHOLE_SHARE * np.diff(runs).sum():
        return []
    x = capture.samples
    return [
        Packet(capture, a, b, float(np.sqrt(np.mean(abs(x[a:b]) ** 2))))
        for a, b in runs[whole][:most].tolist()
    ]


def fit_packets(captures: list[Capture], receiver: Receiver, wanted: str, setup: Setup) -> list[Found]:
    """One for each codec that wins captures in bursts. Captures that are in none are for others to fit."""
    each = [found for capture in captures if (found := find_packets(capture, MOST_BURSTS // len(captures)))]
    packets = [packet for found in each for packet in found]
    if not packets:
        return []
    margin = _margin(each)
    head = len(shared_start([p.samples(margin) for p in packets], margin).samples)
    head, window = max(round(HEADER * (head - margin)), margin), captures[0].iq.shape[1]
    x, owners = _insides(each, window, head, margin, setup.generator)
    choices = choose(x, wanted, setup) if len(x) else "no burst is long enough"
    if len(x) and wanted in ("auto", STEADY) and _may_be_slow(choices):
        longer, theirs = _insides(each, LONGEST_WINDOW, head, margin, setup.generator)
        if not isinstance(CODECS[STEADY].fit(longer[:TRIAL_WINDOWS], setup), str):
            x, owners, choices = longer, theirs, choose(longer, STEADY, setup)
    if isinstance(choices, str):
        return []
    # A capture goes to the codec that won most of its windows.
    codecs = list({id(choice.codec): choice.codec for choice in choices}.values())
    rows = [torch.cat([choice.rows for choice in choices if choice.codec is codec]) for codec in codecs]
    winners = torch.stack([owners[own].bincount(minlength=len(each)) for own in rows]).argmax(0).tolist()
    return [
        _fitted(
            codecs[place],
            x[rows[place]],
            [f for f, w in zip(each, winners, strict=True) if w == place],
            receiver,
            setup,
        )
        for place in sorted(set(winners))
    ]


def _may_be_slow(choices: list[Choice] | str) -> bool:
    """FSK that is too slow for a window has no winner, or one that halves its symbols."""
    if isinstance(choices, str):
        return True
    codec = choices[0].codec
    return codec.kind == FALLBACK or (codec.kind == STEADY and 2 * codec.symbol_period > MAX_PERIOD)


def _margin(each: list[list[Packet]]) -> int:
    gaps = [later.start - earlier.stop for found in each for earlier, later in pairwise(found)]
    shortest = np.quantile([p.stop - p.start for found in each for p in found], 0.1)
    return int(np.clip(min(np.quantile(gaps, 0.1) / 2 if gaps else math.inf, shortest / 8), *MARGINS))


def _insides(
    each: list[list[Packet]], longest: int, head: int, tail: int, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Windows from within the bursts, in random order and clear of their ends, and each one's capture."""
    sizes = np.sort([p.stop - p.start for found in each for p in found])
    usual = sizes[np.searchsorted(sizes.cumsum(), (1 - FITTED_SHARE) * sizes.sum())]
    head = head if usual - head - tail >= max(SHORTEST_WINDOW, usual / 4) else tail
    window = int(np.clip(usual - head - tail, SHORTEST_WINDOW, longest))
    windows, owners = [], []
    for index, found in enumerate(each):
        for packet in found:
            x, room = packet.samples(), packet.stop - packet.start - window
            if room >= 0 and (room >= head + tail or usual - window < head + tail):
                first, last = (head, room - tail) if room >= head + tail else (room // 2, room // 2)
                starts = np.linspace(first, last, round((last - first) / window) + 1).astype(int)
                windows += [x[start : start + window] for start in starts]
                owners += [index] * len(starts)
    order = torch.randperm(len(windows), generator=generator)[:MOST_WINDOWS]
    return torch.from_numpy(np.array(windows, np.complex64))[order], torch.tensor(owners, dtype=torch.long)[
        order
    ]


def _fitted(
    codec: Candidate, x: torch.Tensor, each: list[list[Packet]], receiver: Receiver, setup: Setup
) -> Found:
    """`x` holds the windows that the codec won."""
    captures, packets = [found[0].capture for found in each], [packet for found in each for packet in found]
    which = np.repeat(np.arange(len(each)), [len(found) for found in each])
    gains = np.array([np.median([packet.level for packet in found]) for found in each])
    margin, around = _margin(each), codec.surroundings(x)
    idle = [_idle_air(found, margin) for found in each]
    background, idle_powers = background_of(idle, receiver)
    heard = [
        Heard(index, float(p.capture.time(np.array(p.start))), p.stop - p.start, level=p.level / gains[index])
        for index, p in zip(which.tolist(), packets, strict=True)
    ]

    preamble, tokens = np.zeros(0, complex), None
    if codec.traits.readable:
        heard, tokens = _with_symbols(cast(Readable, codec), heard, packets, x.shape[1])
    else:
        carrier = float(around.pool.samples.frequency.median())
        heard, preamble = _on_the_grid(codec, heard, packets, margin, x.shape[1])
        preamble = preamble * np.exp(-2j * np.pi * carrier * np.arange(len(preamble)))
    schedule, messages = schedule_of(heard, captures), None
    if tokens is not None:
        known = codec.weights.numpy(), cast(Readable, codec).symmetries.numpy(), setup.forget_bits
        messages, originals = symbol_content(tokens, schedule, *known)
        schedule = replace(schedule, message=torch.from_numpy(originals))

    # Within a burst the noise is what the codec leaves. Where tokens hold it, there is no other.
    own = around.pool.samples
    noise = float((own.noise * own.gain.square()).median())
    colour = torch.nn.functional.interpolate(around.colour[None, None], BANDS, mode="linear")[0, 0].numpy()
    airs = [IdleAir(colour * noise * gain**2, np.zeros(0), np.zeros(0), 0j) for gain in gains]
    busy, busy_powers = background_of(airs, receiver)
    floors = idle_powers[which] / np.array([packet.level**2 for packet in packets])
    edges = np.array(
        [abs(p.samples(margin, margin)[np.r_[: 2 * margin, -2 * margin : 0]]) ** 2 for p in packets]
    )
    rise, fall = ramp(edges[:, : 2 * margin], floors), ramp(edges[:, : 2 * margin - 1 : -1], floors)[::-1]
    gate = Gate(
        margin,
        torch.tensor(rise, dtype=torch.float32),
        torch.tensor(np.r_[fall[0], fall[2:], 0], dtype=torch.float32),
        torch.tensor(preamble[: 0 if setup.forget_bits else None], dtype=torch.complex64),
        busy,
        torch.tensor(busy_powers / idle_powers, dtype=torch.float32),
        KNEE,
    )
    overhang = float((-schedule.lead - schedule.tail - schedule.gap + schedule.gap_jitter).max().clamp(min=0))
    bursts = Bursts(captures[0].iq.shape[1], schedule, messages, gate, min(overhang, captures[0].iq.shape[1]))
    jitter = around.pool.jitter | ({"timing": 0.5} if codec.traits.symbols else {})
    rows, signal = torch.arange(len(own)), float(own.gain.median())
    pool = pool_of(
        replace(around.pool, jitter=jitter),
        rows,
        gains * signal,
        list(idle_powers[:, None]),
        steady_dc(idle),
        captures,
        setup.generator,
    )
    return Found(codec, bursts, pool, background, captures, around.least_noise, x)


def _idle_air(packets: list[Packet], margin: int) -> IdleAir:
    """Bursts that were cut or left out are no idle air either."""
    capture = packets[0].capture
    idle = np.ones(len(capture.samples), bool)
    for start, stop in find_bursts(capture.samples).tolist():
        idle[max(start - margin // 2, 0) : stop + margin // 2] = False
    return idle_air(capture.samples, idle)


def _with_symbols(
    codec: Readable, heard: list[Heard], packets: list[Packet], window: int
) -> tuple[list[Heard], list[np.ndarray]]:
    """A burst that is shorter than the codec's windows is read in one of its own length."""
    sizes = np.array([min(packet.stop - packet.start, window) for packet in packets])
    sizes = np.where(sizes < window, sizes // 32 * 32, window)
    tokens: list[np.ndarray] = [np.zeros(0)] * len(packets)
    for size in np.unique(sizes).tolist():
        members = np.flatnonzero(sizes == size).tolist()
        for i, symbols in zip(
            members, read_symbols(codec, [packets[i].samples() for i in members], size), strict=True
        ):
            lead, count = float(symbols.starts[0]), len(symbols.tokens)
            tail = heard[i].samples - lead - count * codec.symbol_period
            heard[i], tokens[i] = heard[i]._replace(symbols=count, lead=lead, tail=tail), symbols.tokens
    return heard, tokens


def _on_the_grid(
    codec: Candidate, heard: list[Heard], packets: list[Packet], margin: int, window: int
) -> tuple[list[Heard], np.ndarray]:
    """Bursts as whole symbols that begin where the real ones do, and the preamble that they share."""
    preamble, slips = shared_start([packet.samples(margin) for packet in packets], margin)
    period, lead = codec.symbol_period, 0.0
    long = [i for i, packet in enumerate(packets) if packet.stop - packet.start >= window + margin][:32]
    if codec.traits.symbols and long:
        ends = torch.from_numpy(np.array([packets[i].samples()[-window - margin : -margin] for i in long]))
        times = codec.symbol_times(codec.encode(ends, 0), torch.tensor([[1, 2]]), window).numpy()
        period = float(np.median(np.diff(times)))
        starts = times[:, 0] + np.array([heard[i].samples - window - margin - slips[i] for i in long])
        lead = np.angle(np.exp(2j * np.pi * starts / period).sum()) / (2 * np.pi) * period
        lead = lead if lead < margin else lead - period
        if len(preamble):  # it ends with a symbol
            preamble = preamble[
                : round(margin + lead + (len(preamble) + period / 4 - margin - lead) // period * period)
            ]
    placed = []
    for burst, slip in zip(heard, slips, strict=True):
        samples = burst.samples - slip
        count = max(math.ceil((samples - lead - margin) / period), 1)
        placed.append(
            burst._replace(
                start=burst.start + slip,
                samples=samples,
                symbols=count,
                lead=lead,
                tail=samples - lead - count * period,
            )
        )
    return placed, preamble
