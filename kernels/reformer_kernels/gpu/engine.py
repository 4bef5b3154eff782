"""The CUDA engine: whether it can be used on a device, and its operations."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor

from reformer_kernels import reference, reference_signals
from reformer_kernels.gpu import attention, loop, runtime, whole
from reformer_kernels.pointwise import Pointwise
from reformer_kernels.testing import random_predictors, random_weights, signals_agree
from reformer_kernels.weights import PAST, STEP, Draw, Predictors, Weights

MOST_ERROR = 0.02  # in the first-use check; float16 moves its logits by about a tenth of this

_pointwise = Pointwise(runtime.module, runtime.site)
derive, uniform, complex_normal = _pointwise.derive, _pointwise.uniform, _pointwise.complex_normal
phasor, power, tone, interpolate = (
    _pointwise.phasor,
    _pointwise.power,
    _pointwise.tone,
    _pointwise.interpolate,
)
moment, convert = _pointwise.moment, _pointwise.convert
compress, fir, front_end = _pointwise.compress, _pointwise.fir, _pointwise.front_end
vco, shape, multicarrier = (
    partial(getattr(reference_signals, name), ops=sys.modules[__name__])
    for name in ("vco", "shape", "multicarrier")
)


def generate(
    w: Weights, labels: Tensor, keys: Tensor, tokens: Tensor, draw: Draw, logits: Tensor | None = None
) -> None:
    """`reference.generate`: in one launch if the model allows it, else by a graph for each step."""
    if not tokens.numel():
        return
    _check_indices(w, labels, tokens)
    if whole.takes(w):
        whole.generate(w, labels, keys, tokens, draw, logits)
    elif w.width // w.heads <= attention.MAX_HEAD_SIZE:
        loop.generate(w, labels, keys, tokens, draw, logits)
    else:
        reference.generate(w, labels, keys, tokens, draw, logits)


def _check_indices(w: Weights, labels: Tensor, tokens: Tensor) -> None:
    """An index out of range on a GPU would end all CUDA work in the process, so it is refused here."""
    if 0 < len(w.position) < tokens.shape[1]:
        raise ValueError(f"the model has {len(w.position)} positions, fewer than {tokens.shape[1]} tokens")
    lowest, highest, top_token = torch.stack([*labels.aminmax(), tokens.amax()]).tolist()
    if lowest < 0 or highest >= len(w.prompt):
        raise ValueError(f"labels must be from 0 to {len(w.prompt) - 1}")
    if top_token >= w.embed.shape[1]:
        raise ValueError(f"given tokens must be below {w.embed.shape[1]}")


def grow(x: Tensor, tokens: Tensor, first: int, book: Predictors) -> None:
    packed = {name: value.contiguous() for name, value in vars(book).items() if isinstance(value, Tensor)}
    book = replace(book, limit=book.limit, **packed)
    runtime.module().grow(x, tokens.contiguous(), first, book, runtime.site(x.device))


@cache
def unavailable(device: torch.device) -> str | None:
    """Why the engine cannot be used on `device`, or None once each kernel has matched its reference."""
    if find_spec(runtime.MODULE) is None:
        return "the CUDA kernels are not built: reinstall with nvcc on the PATH"
    checks: dict[str, Callable[[torch.device], bool]] = {
        "CUDA generation": _generates,
        "the CUDA attention step": _attends,
        "the CUDA waveform decoder": _grows,
        "a pointwise CUDA kernel": partial(signals_agree, sys.modules[__name__]),
    }
    return next(filter(None, (runtime.failure(name, check, device) for name, check in checks.items())), None)


def _close(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found.cpu(), expected, rtol=0, atol=MOST_ERROR)


def _generates(device: torch.device) -> bool:
    """Whether a tiny model, run past its span, gives the reference's logits and its draws from them."""
    w = random_weights(2, 2, 16, codes=12, classes=2, books=2, span=3, positions=0)
    labels, keys = torch.tensor([1, 0]), torch.tensor([5, -6])
    tokens, logits = torch.full((2, 5), -1, device=device), w.prompt.new_empty(2, 5, 12, device=device)
    whole.generate(w.to(device), labels.to(device), keys.to(device), tokens, Draw(), logits)
    tokens, logits = tokens.cpu(), logits.cpu()
    expected, u = torch.empty_like(logits), reference_signals.uniform(keys[:, None], torch.arange(5))
    reference.generate(w, labels, keys, tokens.clone(), Draw(), expected)
    return _close(logits, expected) and reference.pick(logits.flatten(0, 1), u.flatten(), Draw()).equal(
        tokens.flatten()
    )


def _attends(device: torch.device) -> bool:
    values = torch.view_as_real(reference_signals.complex_normal(torch.arange(3), 64)).flatten(1)
    qkv, cache, distance = (
        values[0, :48].view(1, 3, 2, 8),
        values[1].view(2, 1, 2, 4, 8),
        values[2, :8].view(2, 4),
    )
    moved = [x.to(device, copy=True) for x in (qkv, cache, torch.tensor([6]), distance)]
    return _close(
        attention.attend(moved[0], moved[1], 4, *moved[2:]), reference.attend(qkv, cache, distance, 6)
    )


def _grows(device: torch.device) -> bool:
    book, tokens = random_predictors(3), torch.tensor([[2, 0, 1]])
    expected = reference_signals.complex_normal(torch.tensor([1]), PAST + 3 * STEP)
    found = expected.to(device, copy=True)
    grow(found, tokens.to(device), 0, book.to(device))
    reference.grow(expected, tokens, 0, book)
    return _close(found, expected)
