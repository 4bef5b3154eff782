"""The default model with one part at a time patched out, for `benchmarks.quality`."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import reformer
from benchmarks import quality_sets as sets
from reformer import Model, Signals
from reformer.codecs.linear.modem import Modem
from reformer.evaluation.gain import train_arm

Mean = Callable[..., dict[str, float]]
SYMBOLS = "symbols: every class as a waveform"
WITHOUT: dict[str, Callable[[], Any]] = {
    "nothing": nullcontext,
    SYMBOLS: nullcontext,
    "aligning short windows": partial(patch.object, Modem, "is_short", lambda *_: False),
    "spreading and lending channels": partial(
        patch, "reformer.training.codecs.spread", lambda pools, *_: pools
    ),
    "forgetting chance patterns": partial(
        patch, "reformer.training.train.forget_chance_patterns", lambda *_: None
    ),
}


def model_without(part: str, train: Signals, seed: int) -> Model:
    with WITHOUT[part]():
        return reformer.train(
            train, seed=seed, codec="waveform" if part == SYMBOLS else "auto", progress=False
        )


def accuracy(make: sets.Maker, part: str, seed: int) -> float:
    train = make(sets.SHOTS, seed)
    fakes = reformer.sample_signals(model_without(part, train, seed), sets.FAKES, seed=seed)
    return train_arm(train, fakes, sets.CLASSIC, seed=seed).accuracy(make(sets.TEST, seed + 1000))


def pace(part: str, seed: int) -> float:
    model = model_without(part, sets.FEW_SHOT(sets.SHOTS, seed), seed)
    began = time.process_time()
    return len(reformer.sample_signals(model, sets.FAKES)) / (time.process_time() - began)


def rows(mean: Mean) -> Iterator[tuple[str, ...]]:
    short, echoing = (partial(accuracy, sets.HARD[name]) for name in ("128-sample windows", "multipath"))
    studies: list[tuple[str, str, Callable[[str, int], float], list[str]]] = [
        ("128-sample windows", "accuracy", short, [SYMBOLS, "aligning short windows"]),
        ("multipath", "accuracy", echoing, ["spreading and lending channels"]),
        ("few-shot", "fakes a CPU second", pace, ["forgetting chance patterns"]),
    ]
    for data, measure, run, parts in studies:
        whole, *figures = (
            mean(
                f"{data}, {measure}, without {part}",
                lambda seed, run=run, part=part: {"figure": run(part, seed)},
            )["figure"]
            for part in ("nothing", *parts)
        )
        yield from (
            (part, data, measure, f"{x:.3g}", f"{whole:.3g}") for part, x in zip(parts, figures, strict=True)
        )
