"""The options of every sampling call, checked once."""

import inspect
import math
import numbers
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reformer.arguments import check_names, whole
from reformer.channel.prompt import LIMITS, Prompt
from reformer.channel.propagation import source_length
from reformer.data.convert import as_rate
from reformer.data.signals import as_array, as_windows
from reformer.model import Model
from reformer.model_file import MIN_WINDOW
from reformer_kernels.weights import Draw

MAX_LENGTH = 1 << 22
MAX_RATIO = 1000  # between two sample rates
CHANNELS = ("own", "pooled", "none")


@dataclass(frozen=True)
class Options:
    draw: Draw
    prompt: Prompt
    channel: str
    sample_rate: float | None  # of the fakes
    step: float  # the model's samples for each of a fake's
    prefix: Tensor | None
    length: int

    @property
    def prompted(self) -> bool:
        """Whether the fakes' channel is other than that of the training data."""
        return bool(self.prompt) or self.channel != "own" or self.step != 1

    @staticmethod
    def of(
        model: Model,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        channel: str = "own",
        sample_rate: float | None = None,
        prefix: Any = None,
        length: int | None = None,
        **prompts: Any,
    ) -> "Options":
        check_model(model)
        check_names(prompts, NAMES)
        draw = _draw(temperature, top_k, top_p, model)
        prefix = None if prefix is None else _prefix(prefix)
        given = 0 if prefix is None else prefix.shape[1]
        default = model.window if given < model.window else given + model.window
        length = default if length is None else whole("length", length, given + 1)
        if length > MAX_LENGTH:
            raise ValueError(f"length must be at most {MAX_LENGTH}, not {length}")
        rate = as_rate(sample_rate) or model.sample_rate
        options = Options(
            draw,
            Prompt.of(**prompts),
            check_channel(channel),
            rate,
            rate_step(model.sample_rate, rate),
            prefix,
            length,
        )
        if (given or length != model.window or options.prompted) and not model.tokenizer.keeps_channel_apart:
            raise ValueError(
                "prefix, length, channel, sample_rate and prompts need a model of the default preset"
            )
        if given and options.prompted:
            raise ValueError(
                "a continuation keeps the prefix's channel: give no prompt, channel or sample_rate"
            )
        if source_length(Prompt(), length, options.step) > MAX_LENGTH:
            raise ValueError(f"at this sample_rate, length must be at most {int(MAX_LENGTH / options.step)}")
        return options


NAMES: tuple[str, ...] = (
    "seed",
    "device",
    "backend",
    *list(inspect.signature(Options.of).parameters)[1:-1],
    *LIMITS,
)


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"expected a model from reformer.train or reformer.load, not {type(model).__name__}")


def check_channel(channel: Any) -> str:
    if not (isinstance(channel, str) and channel in CHANNELS):
        raise ValueError(f"unknown channel {channel!r}: choose from {', '.join(CHANNELS)}")
    return channel


def rate_step(own: float | None, rate: float | None) -> float:
    """The samples at a model's `own` rate for each at another."""
    if rate is None:
        return 1.0
    if own is None:
        raise ValueError(
            "the model's own sample rate is unknown: train with --sample-rate, or set model.sample_rate"
        )
    if not 1 / MAX_RATIO <= own / rate <= MAX_RATIO:
        raise ValueError(
            f"sample_rate {rate:g} Hz is more than {MAX_RATIO} times from the model's {own:g} Hz"
        )
    return own / rate


def _draw(temperature: float, top_k: int | None, top_p: float | None, model: Model) -> Draw:
    top_p = 1.0 if top_p is None else top_p
    for name, value in (("temperature", temperature), ("top_p", top_p)):
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be finite and not negative, not {temperature}")
    if not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
    kept = 0 if top_k is None else min(whole("top_k", top_k, 1), max(model.tokenizer.codes))
    # Beyond these bounds float32 cannot hold the value, and the result would be the same.
    return Draw(0.0 if temperature < 1e-12 else min(float(temperature), 1e12), kept, max(float(top_p), 1e-12))


def _prefix(prefix: Any) -> Tensor:
    """Complex (N, P) from one signal or a batch, in any layout that `Signals` takes."""
    array = as_array(getattr(prefix, "iq", prefix))
    iq = as_windows(array[None] if array.ndim == (1 if array.dtype.kind == "c" else 2) else array)
    signal = torch.tensor(iq)
    if signal.shape[1] < MIN_WINDOW // 2:
        raise ValueError(f"a prefix needs at least {MIN_WINDOW // 2} samples, not {signal.shape[1]}")
    if not signal.isfinite().all() or not signal.any(1).all():
        raise ValueError("a prefix is all zeros, or holds NaN or infinite values")
    return signal
