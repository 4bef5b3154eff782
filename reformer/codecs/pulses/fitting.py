"""Fit the pulses codec: to whole captures, with their bursts, or to windows whose places are unknown."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from reformer.channel.pool import Pool, typical_gap
from reformer.channel.receiver import Receiver
from reformer.channel.state import Channel
from reformer.codecs.base import Setup
from reformer.codecs.bursts.content import keyed_content
from reformer.codecs.bursts.gate import Gate
from reformer.codecs.bursts.heard import Found, background_of, noise_levels, pool_of, schedule_of
from reformer.codecs.bursts.messages import OPEN, Messages
from reformer.codecs.bursts.structure import Bursts
from reformer.codecs.pulses.bursts import heard_bursts
from reformer.codecs.pulses.codec import PulsesCodec
from reformer.codecs.pulses.shapes import BODY, KNEE, STEADY_CARRIER, FrontEnd, Look, PulseFit
from reformer.codecs.pulses.trains import (
    LIKE_SHARE,
    LIKE_WIDTH,
    Train,
    find_train,
    in_bursts,
    without_cut_pulses,
)
from reformer.codecs.pulses.widths import Codebook, fit_codebook, width_classes
from reformer.data.captures import Capture
from reformer.dsp.idle_air import IdleAir, idle_air, steady_dc
from reformer.dsp.keying import SHORTEST_BURST, keying
from reformer.dsp.spectrum import CLEANEST
from reformer.dsp.statistics import steady_image

NOT_KEYED = "its magnitude does not switch between two levels that stand clear of the noise"
MOST_SAMPLES = 1 << 18  # of windows with no places
SWITCHING = 0.5  # the share of them that must hold an edge
LEAST_STEPS = 3  # of the converter: below this, its lowest bit comes and goes like pulses
LEAST_PULSES = 8  # in a capture, unless the user insists
LEAST_WITNESSES = 3  # captures, among which a width that only one has is a stranger's
MOST_CLOCK_SPREAD = 0.005  # either way, by which a fake's clock differs from its capture's
CUT_SHARE = 0.05  # of the holes between windows: if more of them cut a pulse, they are not idle air
EXPLAINED = 0.8  # of the pulses' power beside the noise, that their mean shape must predict
DENSE = 0.3  # the share of time on, above which a train with no pauses may be symbols of ASK
CLIPPED = 3  # times the rails: a magnitude beyond is only a guess
MOST_TOKENS = 1 << 16  # of all captures' bursts
LONGEST_TAIL, TAIL_WIDTHS = 1024, 3  # in samples, and in the longest usual pulse
FILLS = 8  # codes for silences that double from the shortest, with which any gap can be spelt
OFF_GRID = 0.382  # samples added to that silence, so that bursts start anywhere between two samples
LEAST_IDLE = 0.1  # of a capture: with less beyond the tails, the gaps between pulses must show its noise
SHOWS_NOISE = 24  # samples in a pulse
IMAGE_BLOCK = 256  # samples
TAIL_POWER = 0.3  # of the noise: where a pulse's tail has more, the residual is partly its error
SAME_NOISE = 0.3  # the logarithm of the noise within pulses over that of idle air, up to which they are one
CLEANER = 100  # than the data, that fakes can be: a shape is a mean over many pulses


class _Measured(NamedTuple):
    trains: list[Train]
    book: Codebook
    looks: list[Look]
    airs: list[IdleAir]
    pulse_widths: np.ndarray
    lead: int
    tail: int
    image: complex


def fit(x: torch.Tensor, setup: Setup) -> list[PulsesCodec] | str:
    """For windows with no places. Unless the user insists, most must hold pulses that are wide and clear."""
    rows = x[: max(MOST_SAMPLES // x.shape[1], 1)].numpy()
    switching = np.array([keying(abs(row)) is not None for row in rows])
    if switching.mean() < SWITCHING and not setup.insist:
        return NOT_KEYED
    rows = rows[switching] if switching.any() else rows
    peaks = np.quantile(abs(rows), 0.99, 1)
    # Windows are laid far apart, so that each is a burst of its own, at its own level and carrier.
    capture = Capture(
        rows / np.maximum(peaks, peaks.max() / 10)[:, None],
        64 * x.shape[1] * np.arange(len(rows)),
        np.arange(len(rows)),
    )
    train = find_train(capture, np.inf)
    train = train and without_cut_pulses(train)[0]
    if not train or len(train.runs) < 2 or train.gaps.min() > x.shape[1]:
        return NOT_KEYED
    if not setup.insist and (len(train.runs) < LEAST_PULSES or np.median(train.widths) < SHOWS_NOISE):
        return "its pulses are too few or too short to be sure of"
    found = _measure(
        [replace(train, firsts=np.r_[0, np.flatnonzero(train.gaps > x.shape[1]) + 1, len(train.runs)])],
        Receiver(),
    )
    if not (setup.insist or _is_keyed(found.looks[0], found.airs[0])):
        return "its pulses differ from each other"
    counts = np.bincount(np.concatenate(found.book.tokens[0]), minlength=len(found.book.on))
    codec = _codec(found, counts, setup)
    return [replace(codec, looks=codec.looks * torch.tensor([1, float(np.median(peaks))]))]


def fit_captures(captures: list[Capture], receiver: Receiver, setup: Setup) -> Found | None:
    """For those of the captures that are keyed, if any is."""
    ceiling = CLIPPED * (receiver.high - receiver.low) / 2 if receiver.clips else np.inf
    loud = [each for each in captures if setup.insist or abs(each.iq).max() > LEAST_STEPS * receiver.step]
    trains = [train for capture in loud if (train := _whole_train(capture, ceiling, setup.insist))]
    while trains:
        found = _measure(
            [_bounded(train, MOST_TOKENS // len(trains)) for train in _before_strays(in_bursts(trains))],
            receiver,
        )
        keyed = [setup.insist or _is_keyed(*pair) for pair in zip(found.looks, found.airs, strict=True)]
        if all(keyed):
            return _with_bursts(found, receiver, setup)
        trains = [train for train, kept in zip(trains, keyed, strict=True) if kept]
    return None


def _whole_train(capture: Capture, ceiling: float, insist: bool) -> Train | None:
    train = find_train(capture, ceiling)
    if train is None:
        return None
    train, cut = without_cut_pulses(train)
    thinned = cut > max(2, CUT_SHARE * (len(capture.borders) - 2))
    return None if thinned or len(train.runs) < (2 if insist else LEAST_PULSES) else train


def _bounded(train: Train, tokens: int) -> Train:
    """Its first bursts, of about so many tokens."""
    assert train.firsts is not None
    most = tokens // (4 if train.chip else 2)
    if len(train.runs) <= most:
        return train
    firsts = train.firsts[train.firsts <= most]
    return _head(train, firsts if firsts[-1] > most // 2 else np.r_[firsts, most])


def _head(train: Train, firsts: np.ndarray) -> Train:
    """Its pulses before the last of `firsts`, and the windows up to that one."""
    windows = int(train.runs[firsts[-1], 0]) // train.capture.iq.shape[1] + 1
    capture = replace(train.capture, iq=train.capture.iq[:windows], starts=train.capture.starts[:windows])
    return Train(
        capture, train.runs[: firsts[-1]], train.clear[: firsts[-1]], train.smoothing, train.chip, firsts
    )


def _before_strays(trains: list[Train]) -> list[Train]:
    """Each ends where another transmitter breaks in, with widths that no other capture has."""
    if len(trains) < LEAST_WITNESSES or trains[0].chip:
        return trains
    kept = []
    for train in trains:
        others = np.sort(np.concatenate([other.widths for other in trains if other is not train]))
        known = np.diff(np.searchsorted(others, np.outer(train.widths, [1 - LIKE_WIDTH, 1 + LIKE_WIDTH])))[
            :, 0
        ]
        first = int(np.argmax([np.mean(known[burst] == 0) > 1 - LIKE_SHARE for burst in train.bursts]))
        kept.append(_head(train, train.firsts[: first + 1]) if first else train)  # type: ignore[index]
    return kept


def _is_keyed(look: Look, air: IdleAir) -> bool:
    signal = float(np.max(look.levels)) ** 2
    return look.explained > EXPLAINED * signal / (signal + air.power) and not look.flips


def _measure(trains: list[Train], receiver: Receiver) -> _Measured:
    widths, gaps = (np.concatenate([getattr(train, name) for train in trains]) for name in ("widths", "gaps"))
    sizes = [len(train.runs) for train in trains]
    kinds = width_classes(widths, np.repeat(np.arange(len(trains)), sizes))
    if trains[0].chip:
        kinds = np.unique((widths / trains[0].chip).round(), return_inverse=True)[1]
    pulse_widths = (np.bincount(kinds, widths) / np.bincount(kinds)).astype(np.float32)
    lead = int(np.clip(np.quantile(gaps, 0.1) / 4, 1, max(8, np.quantile(widths, 0.1) / 4)))
    tail = min(np.quantile(gaps, 0.9) - lead, TAIL_WIDTHS * np.quantile(widths, 0.9))
    tail = int(np.clip(tail, 2, LONGEST_TAIL))

    rails, image = (receiver.low, receiver.high) if receiver.clips else (-np.inf, np.inf), _image(trains)

    def fitted(train: Train, own: np.ndarray) -> tuple[Look, IdleAir]:
        idle = ~_near(train, lead, tail)
        idle = idle if idle.mean() > LEAST_IDLE else ~_near(train, lead, lead)
        air = idle_air(FrontEnd(image=image).undo(train.capture.samples), idle)
        return PulseFit(
            train, FrontEnd(*rails, image, air.dc), own, pulse_widths.astype(float), lead, tail
        ).run(), air

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        each = threads.map(fitted, trains, np.split(kinds, np.cumsum(sizes)[:-1]))
        looks, airs = map(list, zip(*each, strict=True))
    trains = [replace(train, runs=look.runs) for train, look in zip(trains, looks, strict=True)]
    return _Measured(trains, fit_codebook(trains), looks, airs, pulse_widths, lead, tail, image)


def _image(trains: list[Train]) -> complex:
    """The receiver's I/Q imbalance, which shows where the carrier turns within its pulses."""
    on = np.concatenate([train.capture.samples[_near(train, 0, 0)][: 32 * IMAGE_BLOCK] for train in trains])
    blocks = torch.from_numpy(on[: len(on) // IMAGE_BLOCK * IMAGE_BLOCK]).view(-1, IMAGE_BLOCK)
    image = steady_image(blocks) if len(blocks) > 2 else None
    return 0j if image is None else complex(image)


def _near(train: Train, before: float, after: float) -> np.ndarray:
    """Mask of the samples from so far before a pulse to so far after it."""
    count = len(train.capture.samples)
    first, stop = np.ceil(train.runs + np.array([-before, after])).clip(0, count).astype(int).T
    return (np.bincount(first, minlength=count + 1) - np.bincount(stop, minlength=count + 1)).cumsum()[
        :-1
    ] > 0


def _codec(found: _Measured, counts: np.ndarray, setup: Setup) -> PulsesCodec:
    """The codebook's codes, which were sent so often, and after them the silences."""
    book, looks = found.book, found.looks
    silences = (found.lead + found.tail + OFF_GRID) * 2.0 ** np.arange(FILLS)
    counts = np.r_[counts, np.zeros(len(book.on) + FILLS - len(counts))]
    usual = [(look.usual(look.frequencies), look.usual(look.levels)) for look in looks]

    def real(values: object) -> torch.Tensor:
        return torch.tensor(np.array(values), dtype=torch.float32)

    return PulsesCodec(
        torch.tensor(np.r_[book.on, np.zeros(FILLS)], dtype=torch.long),
        real(counts / counts.sum() + 1e-6),
        real(np.c_[book.widths.clip(0.25), np.tile(silences, (len(looks), 1))]),
        real(found.pulse_widths),
        torch.tensor(np.array([np.concatenate(look.shapes) for look in looks]), dtype=torch.complex64),
        found.lead,
        found.tail,
        real(book.stretch),
        real(book.jitter),
        real([look.level_jitter for look in looks]),
        real([look.frequency_jitter for look in looks]),
        real([look.phase_step for look in looks]),
        real(usual),
        max(train.smoothing for train in found.trains),
        setup.stochastic,
    )


def _with_bursts(found: _Measured, receiver: Receiver, setup: Setup) -> Found:
    book, captures = found.book, [train.capture for train in found.trains]
    heard, tokens, endless = heard_bursts(found.trains, found.looks, book)
    schedule, silence = schedule_of(heard, captures), len(book.on)
    rng = np.random.default_rng(setup.seed())
    writer, patterns, originals = keyed_content(tokens, schedule, endless, setup.forget_bits, rng)
    messages = writer.messages([np.r_[pattern, silence] for pattern in patterns])
    sent = _sent(messages)
    codec = _codec(found, np.bincount(sent.flatten(), minlength=silence + 1), setup)

    symbols = torch.tensor([len(pattern) + 1 for pattern in patterns])
    pause = codec.widths[0, silence]
    schedule = replace(
        schedule, symbols=symbols, message=torch.from_numpy(originals), tail=schedule.tail - pause
    )
    if setup.forget_bits:  # a burst's real length would tell how many of its bits are ones
        owner = torch.repeat_interleave(symbols)
        durations = torch.zeros(len(symbols)).index_add(
            0, owner, codec.widths[schedule.capture[owner], sent].mean(0)
        )
        schedule = replace(schedule, samples=(durations + schedule.lead + schedule.tail).clamp(min=1))

    background, idle_powers = background_of(found.airs, receiver)
    busy, busy_powers = background_of(
        [_busy_air(*each) for each in zip(found.trains, found.looks, found.airs, strict=True)], receiver
    )
    ratios = torch.tensor(busy_powers / idle_powers).float()
    steady = ratios.log().median().abs() < SAME_NOISE  # spurs and clicks then go on through the pulses
    ones, no_preamble = torch.ones(1), torch.zeros(0, dtype=torch.complex64)
    gate = Gate(found.lead + 1, ones, ones, no_preamble, None if steady else busy, ratios, KNEE)
    overhang = float((-schedule.lead - schedule.tail - schedule.gap + schedule.gap_jitter).max().clamp(min=0))

    frequency, gain = codec.looks.T
    own = Channel.ideal(len(gain), frequency=frequency, rx_image=torch.full((len(gain),), found.image))
    settings = {"elapsed": torch.zeros(len(gain))}
    pool = pool_of(
        Pool(own, {"frequency": typical_gap(frequency), "clock": _clock_spread(codec)}, settings),
        None,
        gain.numpy(),
        [_noise_levels(*pair, found.lead, receiver) for pair in zip(found.trains, found.looks, strict=True)],
        steady_dc(found.airs),
        captures,
        setup.generator,
    )
    bursts = Bursts(captures[0].iq.shape[1], schedule, messages, gate, overhang)
    least_noise = max(float(pool.samples.noise.min()) / CLEANER, CLEANEST)
    return Found(
        codec, bursts, pool, background, captures, least_noise, doubtful=_may_be_symbols(found, endless)
    )


def _clock_spread(codec: PulsesCodec) -> float:
    """As far as the captures' clocks lie apart, so that a fake has no real one's timing."""
    clocks = (codec.widths @ codec.weights).log()
    return min(float(clocks.max() - clocks.min()), MOST_CLOCK_SPREAD)


def _sent(messages: Messages) -> torch.Tensor:
    """(most, entries): the token of each entry under every column of the choices."""
    rows = (OPEN - 1 - messages.pattern).clamp(min=0)
    columns = torch.arange(messages.choices.shape[1])[:, None] % messages.counts[rows]
    return messages.pattern.where(messages.pattern >= 0, messages.choices[rows, columns])


def _may_be_symbols(found: _Measured, endless: bool) -> bool:
    """Long pulses that are no plain tone may be one packet over and over, and a dense train may be ASK."""
    coded = np.median([look.plain for look in found.looks]) < STEADY_CARRIER
    width = np.median(np.concatenate([train.widths for train in found.trains]))
    unbroken = all(len(train.bursts) == 1 and len(train.capture.borders) == 2 for train in found.trains)
    duty = np.median([train.widths.sum() / len(train.capture.samples) for train in found.trains])
    return bool((coded and width >= SHORTEST_BURST) or ((endless or unbroken) and duty > DENSE))


def _busy_air(train: Train, look: Look, air: IdleAir) -> IdleAir:
    """The noise within pulses. Where they are too short to show it, it is that of idle air."""
    if np.median(train.widths) < SHOWS_NOISE:
        return air
    edge = np.median(train.widths) * (1 - BODY) / 2
    found = idle_air(look.residual, _near(train, -edge, -edge), steady=False)
    return found._replace(colour=found.colour * look.busy_noise / (found.power + 1e-300))


def _noise_levels(train: Train, look: Look, lead: int, receiver: Receiver) -> np.ndarray:
    """The power between the pulses, in the windows that have any. A gain control makes it differ."""
    near = _near(train, lead, lead)
    tails = abs(train.capture.samples - look.dc - look.residual) ** 2 > TAIL_POWER * np.median(
        abs(look.residual[~near]) ** 2
    )
    off = ~(near | (tails & (tails[~near].mean() < 0.8))).reshape(train.capture.iq.shape)
    return noise_levels(look.residual.reshape(off.shape), off & ~off.all(1, keepdims=True), receiver)
