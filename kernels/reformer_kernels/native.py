"""The C++ CPU engine: whether it can be used, with which instruction set, and its launchers."""

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reformer_kernels import reference, reference_signals
from reformer_kernels.pointwise import Pointwise, dense, maybe
from reformer_kernels.precision import float32
from reformer_kernels.testing import random_weights, signals_agree
from reformer_kernels.weights import Band, Draw, Filters, Predictors, Weights

MOST_DIVERGENCE = 4e-4  # nats a token
TRIAL_TOKENS = 128

_engines: WeakKeyDictionary[Weights, dict[str, Any]] = WeakKeyDictionary()


@cache
def module() -> Any:
    return import_module("reformer_kernels._cpu")


def instruction_set() -> str:
    """The best one that this CPU runs, unless REFORMER_ISA names another."""
    return os.environ.get("REFORMER_ISA") or _best_instruction_set()


@cache
def _best_instruction_set() -> str:
    return next(name for name, runs in module().instruction_sets().items() if runs)


_pointwise = Pointwise(module, lambda _: instruction_set())
derive, uniform, complex_normal = _pointwise.derive, _pointwise.uniform, _pointwise.complex_normal
phasor, power, tone, interpolate = (
    _pointwise.phasor,
    _pointwise.power,
    _pointwise.tone,
    _pointwise.interpolate,
)
moment, convert = _pointwise.moment, _pointwise.convert
compress, fir, front_end = _pointwise.compress, _pointwise.fir, _pointwise.front_end


@cache
@float32()
def unavailable() -> str | None:
    """Why the engine cannot be used, or None once it has matched the reference on a tiny model."""
    try:
        module()
    except ImportError as error:
        return f"the C++ engine was not built, or does not load ({error})"
    w = random_weights(1, 2, 12, codes=20, classes=2, books=2, span=3, positions=0)
    labels, tokens, logits = (
        torch.arange(2),
        torch.full((2, 5), -1),
        torch.empty(2, 2, 5, 20),
    )
    generate(w, labels, labels, tokens, Draw(), logits[0])
    reference.generate(w, labels, labels, tokens, Draw(), logits[1])
    close = torch.allclose(logits[0], logits[1], atol=0.15)  # rounding to bytes moves them by about 0.02
    if not (close and signals_agree(sys.modules[__name__], torch.device("cpu"))):
        return f"its {instruction_set()} build disagrees with the reference"
    return None


def generate(
    w: Weights, labels: Tensor, keys: Tensor, tokens: Tensor, draw: Draw, logits: Tensor | None = None
) -> None:
    """As `reference.generate`, in one call on all of torch's threads."""
    isa, engines = instruction_set(), _engines.setdefault(w, {})
    if isa not in engines:
        engines[isa] = _fastest_faithful(w, isa)
    _run(engines[isa], labels, keys, tokens, draw, logits)


def _fastest_faithful(w: Weights, isa: str) -> Any:
    """The engine that multiplies in bytes, unless a few trial sequences show that this changes the model."""
    arrays = {name: tensor.contiguous().numpy() for name, tensor in w.tensors().items()}
    precise, fast = (module().Engine(arrays, w.final_norm, flag, isa) for flag in (True, False))
    keys = torch.arange(min(max(len(w.prompt), 4), 16))
    labels = keys * len(w.prompt) // len(keys)
    tokens = torch.full((len(keys), min(len(w.position) or TRIAL_TOKENS, TRIAL_TOKENS)), -1)
    logits = torch.empty(2, *tokens.shape, w.embed.shape[1], dtype=torch.float32)
    for engine, out in zip((precise, fast), logits, strict=True):
        _run(engine, labels, keys, tokens, Draw(), out)
    right, rounded = logits.clamp(min=-1e30).log_softmax(3)
    return fast if (right.exp() * (right - rounded)).sum(2).mean() < MOST_DIVERGENCE else precise


def _run(
    engine: Any, labels: Tensor, keys: Tensor, tokens: Tensor, draw: Draw, logits: Tensor | None
) -> None:
    engine.generate(
        labels.contiguous().numpy(),
        keys.contiguous().numpy(),
        tokens.numpy(),
        None if logits is None else logits.numpy(),
        draw.temperature,
        draw.top_k,
        draw.top_p,
        torch.get_num_threads(),
    )


def search(slices: Tensor, codebook: Tensor, temperature: float, seed: int, bias: Tensor | None) -> Tensor:
    bias = codebook.new_zeros(len(codebook)) if bias is None else bias
    arrays = (tensor.float().contiguous().numpy() for tensor in (slices, codebook, bias))
    found = module().search(*arrays, temperature, seed % 2**64, torch.get_num_threads(), instruction_set())
    return torch.from_numpy(found)


def grow(x: Tensor, tokens: Tensor, first: int, book: Predictors) -> None:
    arrays = (tensor.contiguous().numpy() for tensor in (tokens, book.means, book.whiteners, book.predictors))
    anchor = None if book.anchor is None else torch.view_as_real(book.anchor).numpy()
    samples = torch.view_as_real(x).numpy()
    module().grow(samples, *arrays, anchor, first, book.limit, torch.get_num_threads(), instruction_set())


def decode(tokens: Tensor, net: Filters) -> Tensor:
    """Tokens (N, T) -> (N, 2 T, 2). Its reference is the network that `net` was folded from."""
    arrays = (tensor.contiguous().numpy() for tensor in (tokens, net.table, net.filters, net.biases))
    y = module().decode(*arrays, torch.get_num_threads(), instruction_set())
    return torch.from_numpy(y).view(len(tokens), 2 * tokens.shape[1], 2)


def vco(steps: Tensor, scale: Tensor, anchor: int, signal: Tensor | None) -> Tensor:
    if steps.dtype != torch.float32 or steps.stride(1) not in (1, 2) or steps.is_neg():
        steps = dense(steps, torch.float32)
    rest = dense(scale, torch.float32, len(steps)), anchor, maybe(signal, torch.complex64)
    return _pointwise.run("vco", (steps.shape[0], steps.shape[1]), steps, *rest)


def shape(
    values: Tensor,
    band: Band,
    delay: Tensor,
    taps: Tensor | None,
    clock: Tensor | None,
    step: int,
    count: int,
) -> Tensor:
    """FFTs that are too large for the cache, or have a large prime factor, are left to torch."""
    step = 1 if clock is None else step
    if not (module().transforms(band.symbols) and module().transforms(step * band.samples)):
        return reference_signals.shape(values, band, delay, taps, clock, step, count, sys.modules[__name__])
    path = dense(delay, torch.float64), maybe(taps, torch.complex64), maybe(clock, torch.float32)
    return _pointwise.run(
        "shape", (values.shape[0], count), dense(values, torch.complex64), band, *path, step
    )


def multicarrier(
    values: Tensor,
    response: Tensor,
    carriers: Tensor,
    size: int,
    phase: Tensor,
    slope: Tensor,
    entries: Tensor,
    count: int,
) -> Tensor:
    sent = dense(values, torch.complex64), dense(response, torch.complex64), carriers.contiguous(), size
    timing = dense(phase, torch.float64), dense(slope, torch.float64), dense(entries, torch.int64)
    if not module().transforms(size):
        return reference_signals.multicarrier(*sent, *timing, count, sys.modules[__name__])
    return _pointwise.run("multicarrier", (values.shape[0], count), *sent, *timing)
