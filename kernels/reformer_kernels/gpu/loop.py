"""Generation for wide models: one decode step, draw included, is captured as a CUDA graph and replayed."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from math import ceil, prod
from threading import Lock
from typing import NamedTuple

import torch
from torch import Tensor

from reformer_kernels import reference
from reformer_kernels.gpu import attention, runtime
from reformer_kernels.reference_signals import uniform
from reformer_kernels.weights import Draw, Weights

MIN_BATCH = 16  # fewer sequences take no less time
MAX_BATCH = 8192  # fills any GPU; more would only take memory
FREE_SHARE = 0.5  # of free memory, the most that a batch takes
KEPT_SHARE = 1 / 16  # of all memory, the most that graphs hold between calls
KEPT_GRAPHS = 16


class _Step:
    """One decode step over fixed buffers. A graph freezes Python values, so all that varies is here."""

    def __init__(
        self, w: Weights, batch: int, length: int, draw: Draw, dtype: torch.dtype, biased: bool, logits: bool
    ) -> None:
        copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in w.tensors().items()}
        self.w = replace(w, final_norm=w.final_norm, **copies)
        self.draw, self.biased = draw, biased
        self.cache = w.prompt.new_zeros(_cache_shape(w, batch), dtype=dtype)
        self.x = w.prompt.new_zeros(batch, w.width)
        self.books = w.codes.new_zeros(batch)
        self.position = w.codes.new_zeros(1)
        self.u = w.prompt.new_zeros(length, batch)
        self.tokens = w.codes.new_zeros(length, batch)
        self.logits = w.prompt.new_empty(length, batch, w.head.shape[1]) if logits else None

    def __call__(self) -> None:
        w, t = self.w, self.position
        x = self.x + w.position[t] if len(w.position) else self.x
        scores = reference.step(w, x, self.books, self._attend)
        if self.logits is not None:
            self.logits.index_copy_(0, t, scores[None])
        given = self.tokens[t]
        tokens = torch.where(given < 0, reference.pick(scores, self.u[t][0], self.draw), given)
        self.tokens.index_copy_(0, t, tokens)
        self.x.copy_(w.embed[self.books, tokens[0]])
        t += 1

    def _attend(self, layer: int, qkv: Tensor) -> Tensor:
        distance = self.w.distance[layer] if self.biased else None
        return attention.attend(qkv, self.cache[layer], self.w.span, self.position, distance)

    def load(self, labels: Tensor, keys: Tensor, tokens: Tensor) -> None:
        """Start these sequences in the first rows. Other rows run on with valid leftovers, unread."""
        count, length = tokens.shape
        self.x[:count] = self.w.prompt[labels]
        self.books[:count] = self.w.book(labels)
        self.u[:, :count] = uniform(keys, torch.arange(length, device=keys.device)[:, None])
        self.tokens[:, :count] = tokens.T
        self.position.zero_()


class _Graph(NamedTuple):
    step: _Step
    replay: Callable[[], None]
    size: int  # in bytes


_kept: dict[Hashable, _Graph] = {}  # from the least recently used
_lock = Lock()


@torch.no_grad()
def generate(
    w: Weights, labels: Tensor, keys: Tensor, tokens: Tensor, draw: Draw, logits: Tensor | None = None
) -> None:
    """`reference.generate` for weights on a GPU, with float32 arithmetic and a float16 cache."""
    count, length = tokens.shape
    w = replace(w, distance=w.distance[:, :, :length])
    dtype = torch.float16 if attention.half_holds(w) else torch.float32
    shapes = tuple(t.shape for t in w.tensors().values())
    with _lock, runtime.selected(w.device), torch.autocast(w.device.type, enabled=False):
        free, total = runtime.free_bytes(w.device), runtime.total_bytes(w.device)
        row_bytes = _row_bytes(w, length, dtype, logits is not None)
        most = max(1, min(MAX_BATCH, int(free * FREE_SHARE) // row_bytes))
        batch = min(_bucket(ceil(count / ceil(count / most))), most)
        recipe = (batch, length, draw, dtype, bool(w.distance.any()), logits is not None)
        key = (w.device, shapes, w.final_norm, recipe)
        if (graph := _kept.pop(key, None)) is None:
            with torch.inference_mode(False), torch.no_grad():  # a later call may be outside inference mode
                step = _Step(w, *recipe)
                graph = _Graph(step, runtime.capture(step), batch * row_bytes + _weight_bytes(w))
        try:
            for name, tensor in graph.step.w.tensors().items():
                tensor.copy_(getattr(w, name))
            for first in range(0, count, batch):
                rows, used = slice(first, first + batch), min(batch, count - first)
                graph.step.load(labels[rows], keys[rows], tokens[rows])
                runtime.repeat(graph.replay, length)
                tokens[rows] = graph.step.tokens[:, :used].T
                if logits is not None and graph.step.logits is not None:
                    logits[rows] = graph.step.logits[:, :used].transpose(0, 1)
        finally:
            runtime.current_stream().synchronize()  # the buffers may be freed next, or used on another stream
        if graph.size <= total * KEPT_SHARE:
            _kept[key] = graph
        while len(_kept) > KEPT_GRAPHS or sum(kept.size for kept in _kept.values()) > total * KEPT_SHARE:
            del _kept[next(iter(_kept))]


def _bucket(count: int) -> int:
    """A graph's batch for `count` sequences: 16, 24, 32, 48 and so on, so that calls share graphs."""
    power = max(MIN_BATCH, 1 << (count - 1).bit_length())
    return 3 * power // 4 if power > MIN_BATCH and count <= 3 * power // 4 else power


def _cache_shape(w: Weights, batch: int) -> tuple[int, ...]:
    return w.layers, *attention.cache_shape(batch, w.heads, w.span, w.width // w.heads)


def _weight_bytes(w: Weights) -> int:
    return sum(tensor.nbytes for tensor in w.tensors().values())


def _row_bytes(w: Weights, length: int, dtype: torch.dtype, logits: bool) -> int:
    """An upper estimate of what one sequence takes: its cache, its buffers and a step's temporaries."""
    vocabulary = w.head.shape[1]
    gathered_head = vocabulary * w.width if len(w.head) > 1 else 0
    floats = length * (12 + vocabulary * logits) + 16 * (w.width + vocabulary) + gathered_head
    return prod(_cache_shape(w, 1)) * dtype.itemsize + 4 * floats
