"""The default model with one part at a time patched out, for `benchmarks.quality`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from reformer.tokenizer.base import Prompt
from reformer.tokenizer.symbols import fit as symbol_fit
from reformer.tokenizer.symbols.codec import SymbolCodec

import reformer
from benchmarks import quality_sets as sets
from reformer import Model, Signals
from reformer.channel.measure import envelope_spread
from reformer.channel.state import turn
from reformer.data.split import split
from reformer.evaluation.discriminator import discriminate
from reformer.evaluation.gain import train_arm

Mean = Callable[..., dict[str, float]]
_front_ends, _fit_constellation = symbol_fit._front_ends, symbol_fit.fit_constellation


def _without_echoes(*args: Any) -> list[SymbolCodec]:
    return [replace(codec, echoes=False) for codec in _front_ends(*args)[:1]]


_without_alignment = partial(patch.object, SymbolCodec, "is_short", lambda *_: False)


@contextmanager
def _without_carriers() -> Iterator[None]:
    with _without_alignment(), patch("reformer.tokenizer.symbols.blind.find_carriers", lambda *_: {}):
        yield


CHANNEL_ALONE = "tokens: real windows through the channel stage"
WITHOUT: dict[str, Callable[[], Any]] = {
    "nothing": nullcontext,
    "the symbol codec": partial(patch, "reformer.training.adaptive.fit_symbols", lambda *_: None),
    "carrier recovery": _without_carriers,
    "aligning short windows": _without_alignment,
    "fitting through the noise": partial(
        patch.object,
        symbol_fit,
        "fit_constellation",
        lambda z, noise, *rest: _fit_constellation(z, noise / 10, *rest),
    ),
    "pooling channels over classes": partial(
        patch, "reformer.training.adaptive.share", lambda pools, *_: pools
    ),
    "forgetting chance patterns": partial(
        patch, "reformer.training.train.forget_chance_patterns", lambda *_: None
    ),
    "echoes": partial(
        patch.multiple,
        symbol_fit,
        _front_ends=_without_echoes,
        _choose_impairments=lambda c, e: (c, e.channel),
    ),
    "repeats": partial(patch, "reformer.tokenizer.waveform.fit.find_repeats", lambda _: None),
    "the polar form": partial(patch, "reformer.tokenizer.waveform.fit.STEADY_ENVELOPE", 0),
    "declipping": partial(patch, "reformer.channel.receiver.Receiver.undo", lambda _, x: x),
    "the transformer's context": nullcontext,
    CHANNEL_ALONE: nullcontext,
}


def through_the_channel(model: Model, real: Signals, n: int) -> Signals:
    """Real windows with their carrier and timing taken out and new ones put in; noise and symbols stay."""
    tokens, parts = reformer.encode(model, real), []
    for label, part in enumerate(model.tokenizer.classes):
        rows = torch.from_numpy(np.resize(np.flatnonzero(real.labels == label), n))
        old, new = (
            tokens.channel[rows],
            model.tokenizer.draw_channel(
                tokens.ids[rows, : part.codec.token_count(real.window)],
                label,
                torch.arange(n) + label * n,
                Prompt(),
            ),
        )
        period = part.codec.pulse.period if isinstance(part.codec, SymbolCodec) else 0
        delay = turn(-torch.fft.fftfreq(real.window) * period * (new.timing - old.timing)[:, None])
        bare = torch.fft.ifft(torch.fft.fft(old.undo(torch.from_numpy(real.iq)[rows])) * delay)
        parts.append(part.receiver.apply(new.apply(bare, None)))
    return Signals(torch.cat(parts), np.repeat(np.arange(len(parts)), n), real.classes)


def fakes_without(
    part: str, train: Signals, seed: int, n: int = sets.FAKES, steps: int | None = None
) -> Signals:
    with WITHOUT[part]():
        model = reformer.train(train, seed=seed, steps=steps, progress=False)
    if part == CHANNEL_ALONE:
        return through_the_channel(model, train, n)
    if part == "the transformer's context":
        for label, each in enumerate(model.tokenizer.classes):
            model.prior.head.data[label] = 0
            model.prior.head_bias.data[label, : model.codes[label]] = each.codec.weights.log()
    return reformer.sample_signals(model, n, seed=seed)


def accuracy(make: sets.Maker, part: str, seed: int) -> float:
    train = make(sets.SHOTS, seed)
    trained = train_arm(train, fakes_without(part, train, seed), sets.CLASSIC, seed=seed)
    return trained.accuracy(make(sets.TEST, seed + 1000))


def prefix(part: str, seed: int) -> float:
    return sets.prefix_correlation(
        fakes_without(part, reformer.make_dataset(["ofdm-256"], 50, seed=seed), seed, 200, 20)
    )


def told(part: str, seed: int) -> float:
    train, test = sets.FEW_SHOT(sets.SHOTS, seed), sets.FEW_SHOT(sets.TEST, seed + 1000)
    return discriminate(test, fakes_without(part, train, seed, sets.TEST), seed=seed).accuracy


def ripple(part: str, seed: int) -> float:
    fakes = fakes_without(part, reformer.make_dataset(["2fsk"], 50, seed=seed), seed, 200, 100)
    return envelope_spread(torch.from_numpy(fakes.iq))


def pace(part: str, seed: int) -> float:
    with WITHOUT[part]():
        model = reformer.train(sets.FEW_SHOT(sets.SHOTS, seed), seed=seed, progress=False)
    began = time.process_time()
    return len(reformer.sample_signals(model, sets.FAKES)) / (time.process_time() - began)


def told_captures(folder: Path, part: str, seed: int) -> float:
    train, test = split(reformer.load_signals(folder, per_class=60), 0.35, seed)
    return discriminate(test, fakes_without(part, train, seed, 100, 300), seed=seed).accuracy


def rows(mean: Mean, folder: Path | None) -> Iterator[tuple[str, ...]]:
    short = [CHANNEL_ALONE, "the symbol codec", "carrier recovery", "aligning short windows"]
    studies: list[tuple[str, str, Callable[[str, int], float], list[str], int]] = [
        ("128-sample windows", "accuracy", partial(accuracy, sets.HARD["128-sample windows"]), short, 3),
        ("varied channels", "accuracy", partial(accuracy, sets.VARIED), ["pooling channels over classes"], 3),
        ("multipath", "accuracy", partial(accuracy, sets.HARD["multipath"]), ["echoes"], 2),
        ("few-shot", "discriminator", told, ["fitting through the noise"], 2),
        ("few-shot", "fakes a CPU second", pace, ["forgetting chance patterns"], 1),
        ("OFDM", "prefix correlation", prefix, ["repeats"], 1),
        ("clean FSK", "spread of the envelope", ripple, ["the polar form"], 1),
    ]
    if folder:
        parts = ["declipping", "the transformer's context"]
        studies.append(("captures", "discriminator", partial(told_captures, folder), parts, 1))
    for data, measure, run, parts, seeds in studies:
        whole, *figures = (
            mean(
                f"{data}, {measure}, without {part}",
                lambda seed, run=run, part=part: {"figure": run(part, seed)},
                seeds,
            )["figure"]
            for part in ("nothing", *parts)
        )
        yield from (
            (part, data, measure, f"{x:.3g}", f"{whole:.3g}") for part, x in zip(parts, figures, strict=True)
        )
