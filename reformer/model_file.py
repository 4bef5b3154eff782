"""A whole model as one safetensors file, and the checks that it passes on the way back in."""

from typing import Any

import torch
from torch import Tensor

from reformer import store
from reformer.codecs.tokenizer import TOKENIZER, Tokenizer
from reformer.data.signals import as_rate
from reformer.files import StrPath
from reformer.prior.transformer import Prior, PriorConfig
from reformer.quality import Quality
from reformer.store import Layout, fill, rebuild, stored

MIN_WINDOW, MAX_WINDOW, MAX_CLASSES = 128, 4096, 1024


def check_size(window: int, classes: int) -> None:
    if not MIN_WINDOW <= window <= MAX_WINDOW:
        raise ValueError(f"windows must have {MIN_WINDOW} to {MAX_WINDOW} samples, not {window}")
    if not 1 <= classes <= MAX_CLASSES:
        raise ValueError(f"a model has 1 to {MAX_CLASSES} classes, not {classes}")


def _prior(config: PriorConfig, weights: dict[str, Tensor]) -> Prior:
    with torch.device("meta"):  # nothing is allocated until the file's tensors are known to fit
        prior = Prior(config)
    fill(prior, weights)
    return prior


_SIZES = dict.fromkeys(("layers", "heads", "width", "classes", "span"), int)
_CONFIG = Layout(PriorConfig, {**_SIZES, "codes": tuple[int, ...], "relative": bool, "final_norm": bool})
_QUALITY = Layout(
    Quality, {"codec": str, "verdict": str, "reason": str, "windows": int, "fixed_content": bool}
)
_FIELDS = {
    "preset": str,
    "classes": list[str],
    "window": int,
    "sample_rate": float | None,
    "history": dict[str, list[list[float]]],
    "quality": [_QUALITY],
    "tokenizer": TOKENIZER,
    "prior": Layout(
        _prior,
        {"config": _CONFIG, "weights": dict[str, Tensor]},
        lambda prior: {"config": prior.config, "weights": prior.state_dict()},
    ),
}


def write(fields: dict[str, Any], path: StrPath, overwrite: bool) -> None:
    """`fields` are those of a `Model`."""
    fields = {**fields, "quality": list(fields["quality"].values())}
    store.write(
        path, "model", {name: stored(kind, fields[name]) for name, kind in _FIELDS.items()}, overwrite
    )


def read(path: StrPath) -> dict[str, Any]:
    """The fields of the `Model` in a file."""
    tree = store.read(path, "model")
    with store.blaming(path, "model"):
        fields = {name: rebuild(kind, tree[name]) for name, kind in _FIELDS.items()}
        _check(fields["classes"], fields["window"], fields["tokenizer"], fields["prior"].config)
        history = {
            stage: [(int(step), train, held) for step, train, held in curve]
            for stage, curve in fields["history"].items()
        }
        quality = dict(zip(fields["classes"], fields["quality"], strict=True))
        return fields | {
            "history": history,
            "quality": quality,
            "sample_rate": as_rate(fields["sample_rate"]),
        }


def _check(classes: list[str], window: int, tokenizer: Tokenizer, config: PriorConfig) -> None:
    check_size(window, len(classes))
    labels = [part.label for part in tokenizer.parts]
    if sorted(set(labels)) != list(range(len(set(classes)))) or len(set(classes)) < len(classes):
        raise ValueError("its class names do not fit its tokenizer")
    fits = (
        config.classes == len(labels) and config.codes * (len(labels) // len(config.codes)) == tokenizer.codes
    )
    if not fits or labels != sorted(labels) or config.relative != tokenizer.keeps_channel_apart:
        raise ValueError("its tokenizer does not fit its prior")
    if not config.relative and any(part.codec.token_count(window) != config.span for part in tokenizer.parts):
        raise ValueError("its tokenizer does not fit its window")
