"""What a class's captures show beyond their windows: pulses, packets, or frames in a continuous signal."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from reformer.channel.receiver import Receiver
from reformer.codecs.base import Readable, Setup
from reformer.codecs.bursts.frames import fit_frames
from reformer.codecs.bursts.heard import Found
from reformer.codecs.bursts.packets import fit_packets
from reformer.codecs.bursts.structure import Bursts
from reformer.codecs.choice import Choice, choose
from reformer.codecs.registry import CODECS, FALLBACK, KEYED
from reformer.data.captures import Capture, captures_of
from reformer.data.signals import Signals

MOST_CAPTURES, MOST_SAMPLES = 32, 1 << 21  # of a class
LEAST_SEEN = 0.25  # of a class's samples or of the most: captures that hold less do not speak for it
WINDOWS_AT_ONCE = 256
TRIAL_WINDOWS = 32


def class_captures(data: Signals, label: int, effort: float) -> list[Capture]:
    """None where the windows' places are unknown, or say little of the class."""
    count, most = np.sum(data.labels == label), int(max(effort, 0.25) * MOST_SAMPLES)
    captures = captures_of(data, label, MOST_CAPTURES, most)
    seen = sum(len(capture.rows) for capture in captures)
    return captures if seen >= LEAST_SEEN * min(count, most / data.window) else []


def unclipped(capture: Capture, receiver: Receiver) -> Capture:
    batches = torch.from_numpy(capture.iq).split(WINDOWS_AT_ONCE)
    return replace(capture, iq=torch.cat([receiver.undo(batch) for batch in batches]).numpy())


def fit_bursts(captures: list[Capture], receiver: Receiver, wanted: str, setup: Setup) -> list[Found]:
    """Each kind of transmitter that pauses, with its captures."""
    if not captures or receiver.levelled:  # windows that were scaled one by one do not fit together
        return []
    setup = replace(setup, insist=wanted != "auto")
    keyed = CODECS[KEYED].fit_captures(captures, receiver, setup) if wanted in ("auto", KEYED) else None
    if wanted == KEYED:
        return [keyed] if keyed else []
    if keyed and keyed.doubtful:
        packets = fit_packets(captures, receiver, wanted, setup)
        codecs = [found.codec for found in packets] or [_continuous_codec(keyed.captures, setup)]
        # The shape of a coded pulse is its bits.
        if any(codec.kind != FALLBACK for codec in codecs) or (setup.forget_bits and packets):
            return packets
    found = [keyed] if keyed else []
    return found + fit_packets(without(captures, found), receiver, wanted, setup)


def without(captures: list[Capture], found: list[Found]) -> list[Capture]:
    taken = {int(capture.rows[0]) for each in found for capture in each.captures}
    return [capture for capture in captures if capture.rows[0] not in taken]


def _continuous_codec(captures: list[Capture], setup: Setup) -> Readable:
    x = torch.from_numpy(np.concatenate([capture.iq for capture in captures]))
    choices = choose(
        x[torch.randperm(len(x), generator=setup.generator)[:TRIAL_WINDOWS]], "auto", replace(setup, effort=0)
    )
    return choices[0].codec  # type: ignore[union-attr, return-value]


def frames_by_codec(
    choices: list[Choice], rows: np.ndarray, captures: list[Capture]
) -> dict[int, Bursts | None]:
    """By the `id` of each codec that reads symbols, for the captures whose windows `rows` it mostly won."""
    codecs = {id(choice.codec): choice.codec for choice in choices}
    won = [
        rows[torch.cat([c.rows for c in choices if c.codec is codec]).numpy()] for codec in codecs.values()
    ]
    votes = [[np.isin(capture.rows, own).sum() for own in won] for capture in captures]
    found = {}
    for place, (key, codec) in enumerate(codecs.items()):
        own = [capture for capture, each in zip(captures, votes, strict=True) if 3 * each[place] > sum(each)]
        if own and codec.traits.readable:
            found[key] = fit_frames(cast(Readable, codec), own)
    return found
