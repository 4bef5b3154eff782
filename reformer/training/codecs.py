"""The tokenizer stage of the default preset: a codec for each kind of window, class by class."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer import ranks
from reformer.channel.background import Background
from reformer.channel.receiver import Receiver
from reformer.channel.spread import SAMPLES, spread
from reformer.codecs.base import Setup
from reformer.codecs.bursts.heard import Found
from reformer.codecs.choice import OFFERING_CLASSES, Choice, choose, offers
from reformer.codecs.kinds import features
from reformer.codecs.part import Part
from reformer.codecs.tokenizer import TOKENIZER, Tokenizer
from reformer.data.captures import placed_rows
from reformer.data.signals import Signals
from reformer.dsp.phasors import normalised
from reformer.dsp.spectrum import MOST_NOISE, sharpened, smooth_bands
from reformer.store import rebuild, stored
from reformer.training.bursts import class_captures, fit_bursts, frames_by_codec, unclipped, without
from reformer.training.run import Run

STREAM = 4  # of the run's random numbers
FIT_SAMPLES = 1 << 21  # of each class
CHANNEL_SAMPLES = 1 << 18  # of each part, whose channels are measured
FULL_EFFORT_CLASSES = 8  # beyond this many, each class is fitted on fewer samples
FULL_EFFORT_MINUTES = 3
LEAST_DEVIATION = 0.25  # of a feature, in its least step that matters: a few windows understate it
PASSBAND_WINDOWS = 32
IN_BAND = 30  # a band with this share of the highest's power, or more, is the signal's own
LEAST_KEPT = 0.05  # of a noise that rounding alone seems to explain
MOST_SPILL = 2.5  # times the real power in a band, beyond which fakes need the receiver's filter
DEEPEST = 1e-7  # of the mean spectrum: nothing lower matters


def fit_codecs(
    data: Signals, kept: list[Part], wanted: dict[str, str], stochastic: bool, forget_bits: bool, run: Run
) -> Tokenizer:
    """Fit the classes in `wanted`, each with that codec or "auto". Ranks share them out."""
    todo = [label for label, name in enumerate(data.classes) if name in wanted]
    done = run.stages.setdefault("tokenizer", {})
    effort = min(1, FULL_EFFORT_CLASSES / len(todo), (run.minutes or math.inf) / FULL_EFFORT_MINUTES)
    sounding = np.asarray(data.iq.any(1))

    def shuffled(label: int, most: int) -> np.ndarray:
        rows = np.flatnonzero(sounding & (data.labels == label))
        return rows[torch.randperm(len(rows), generator=run.generator(STREAM, label))[:most].numpy()]

    task = run.bar.add_task("tokenizer", total=len(todo), note="")
    offering = [shuffled(label, PASSBAND_WINDOWS) for label in todo[:OFFERING_CLASSES]]
    periods = offers([torch.from_numpy(data.iq[rows]) for rows in offering]) if todo[1:] else []
    for first in range(0, len(todo), ranks.count()):
        mine = {}
        for label in todo[first : first + ranks.count()][ranks.rank() :][:1]:
            if str(label) not in done:
                rows = shuffled(label, max(64, int(effort * FIT_SAMPLES) // data.window))
                setup = Setup(run.generator(STREAM, label, 1), stochastic, run.steps, effort, periods)
                setup = replace(setup, forget_bits=forget_bits)
                fitted = _fit_class(data, rows, label, wanted[data.classes[label]], setup)
                mine[str(label)] = stored(TOKENIZER, Tokenizer(fitted))
        for theirs in ranks.gather(mine):
            done.update(theirs)
        run.bar.update(task, advance=ranks.count())
        if run.save_is_due():
            run.save()

    parts = [part for label in todo for part in rebuild(TOKENIZER, done[str(label)]).parts]
    # A channel that goes with the tokens, as a burst's level does, must stay with its own windows.
    free = [index for index, part in enumerate(parts) if not (part.pool.levels or part.burst_length)]
    if free:
        pools, modulators, white = (
            [parts[i].pool for i in free],
            [parts[i].codec.modulator for i in free],
            [parts[i].background.is_white for i in free],
        )
        pools = spread(pools, modulators, white, run.generator(STREAM))
        for index, pool in zip(free, pools, strict=True):
            parts[index] = replace(parts[index], pool=pool)
    for label in todo:
        pauses = any(part.label == label and part.burst_length for part in parts)  # zeros are then its gaps
        if not pauses and (silent := 1 - float(sounding[data.labels == label].mean())):
            parts = _with_silence(parts, label, silent, data.window)
    return Tokenizer(sorted(kept + parts, key=lambda part: part.label))


def _with_silence(parts: list[Part], label: int, share: float, window: int) -> list[Part]:
    """With a part for a class's windows of only zeros, as a squelch leaves. No codec is fitted to them."""
    main = next(part for part in parts if part.label == label)
    pool = replace(main.pool, samples=replace(main.pool.samples, gain=0 * main.pool.samples.gain))
    seen = features(torch.zeros(1, window, dtype=torch.complex64))
    looks = torch.cat([seen, torch.full_like(seen, LEAST_DEVIATION)])
    silence = Part(label, main.codec, pool, share, least_noise=MOST_NOISE, looks=looks)
    return [replace(p, share=p.share * (1 - share)) if p.label == label else p for p in parts] + [silence]


def _fit_class(data: Signals, rows: np.ndarray, label: int, wanted: str, setup: Setup) -> list[Part]:
    """A part for each transmitter whose captures show bursts, and parts for the other windows of `rows`."""
    receiver = Receiver.fit(torch.from_numpy(data.iq[rows]))
    captures = [unclipped(capture, receiver) for capture in class_captures(data, label, setup.effort)]
    parts, seen = [], sum(len(capture.rows) for capture in captures)
    pausing = fit_bursts(captures, receiver, wanted, setup)
    if pausing:
        # Captures that were not looked at are taken to be like those that were.
        known = np.mean(np.isin(rows, placed_rows(data, label)))
        for found in pausing:
            share = float(known) * sum(len(capture.rows) for capture in found.captures) / seen
            parts.append(_burst_part(found, label, receiver, max(share, 1 / len(rows))))
        captures = without(captures, pausing)
        looked_at = np.concatenate([rows[:0], *(capture.rows for capture in captures)])
        rows = rows[np.isin(rows, looked_at) | ~np.isin(rows, placed_rows(data, label))]
    if len(rows):
        x, left = receiver.undo(torch.from_numpy(data.iq[rows])), 1 - sum(part.share for part in parts)
        choices = choose(x, wanted, setup)
        if isinstance(choices, str):
            raise ValueError(f"class {data.classes[label]!r} does not fit the {wanted} codec: {choices}")
        frames = {} if setup.forget_bits else frames_by_codec(choices, rows, captures)
        for choice in choices:
            part = _part(x, label, receiver, choice, setup.effort)
            share = part.share * max(left, 1e-6) if pausing else part.share
            parts.append(replace(part, share=share, bursts=frames.get(id(choice.codec))))
    return sorted(parts, key=lambda part: -part.share)


def _looks(x: Tensor) -> Tensor:
    seen = features(x)
    return torch.stack([seen.mean(0), (seen.var(0, correction=0) + LEAST_DEVIATION**2).sqrt()])


def _burst_part(found: Found, label: int, receiver: Receiver, share: float) -> Part:
    x = torch.from_numpy(np.concatenate([capture.iq for capture in found.captures]))
    part = Part(label, found.codec, found.pool, share, receiver, found.background, bursts=found.bursts)
    part = replace(part, least_noise=found.least_noise, looks=_looks(x[:: math.ceil(len(x) / SAMPLES)]))
    if found.windows is None or part.holds_noise:
        return part
    inside = replace(part, background=found.bursts.gate.busy)  # type: ignore[union-attr, arg-type]
    return replace(part, passband=_passband(inside, found.windows[:PASSBAND_WINDOWS]))


def _part(x: Tensor, label: int, receiver: Receiver, choice: Choice, effort: float) -> Part:
    x = x[choice.rows[: min(SAMPLES, max(32, int(effort * CHANNEL_SAMPLES) // x.shape[1]))]]
    found = choice.codec.surroundings(x)
    part = Part(label, choice.codec, found.pool, choice.share, receiver, Background(found.colour[None]))
    part = replace(part, least_noise=found.least_noise, looks=_looks(x))
    if part.codec.traits.symbols and not part.codec.traits.keyed:
        part = replace(part, passband=_passband(part, x[:PASSBAND_WINDOWS]))
    return _before_rounding(part)


def _passband(part: Part, x: Tensor) -> Tensor | None:
    """The filter that takes off what side lobes and phase noise put where the windows have none."""
    encoded = part.codec.encode(x, 0)
    real = smooth_bands(normalised(encoded.channel.undo(x))) + DEEPEST
    signal = smooth_bands(normalised(part.transmit(encoded, torch.arange(len(x)), x.shape[1]))) + DEEPEST
    if (signal < MOST_SPILL * real).all():
        return None
    share = (encoded.channel.noise / (1 + encoded.channel.noise)).median()
    colour = part.background.colour[:1]
    noise = F.interpolate((colour / colour.mean())[None], len(real), mode="linear")[0, 0] * share
    noise = noise.roll(-round(len(real) * float(encoded.channel.frequency.median())))
    wanted = torch.maximum(real - noise, real / 10)  # beside the noise, the rest cannot be told more finely
    # Inside the band the two differ only by the data that they happen to carry.
    outside = (signal < signal.max() / IN_BAND) | (signal > IN_BAND * real)
    return sharpened((wanted / signal).clamp(max=1).where(outside, 1))


def _before_rounding(part: Part) -> Part:
    """Without the converter's own noise, step^2 / 6, which rounding the fakes will add again."""
    samples = part.pool.samples
    if not (part.receiver.step and samples.noise.any()):
        return part
    rounding = part.receiver.step**2 / 6 / (samples.noise * samples.gain.square()).clamp(min=1e-36)
    colour = part.background.colour
    if part.background.is_white:
        kept = (1 - rounding).clamp(min=LEAST_KEPT)
    else:
        colour = torch.maximum(colour - rounding.median(), LEAST_KEPT * colour)
        colour, kept = colour / colour.mean(), colour.mean()
    pool = replace(part.pool, samples=replace(samples, noise=samples.noise * kept))
    return replace(part, pool=pool, background=replace(part.background, colour=colour))
