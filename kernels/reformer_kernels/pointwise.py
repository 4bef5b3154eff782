"""The launchers of the pointwise kernels. The CPU's module and the GPU's build them from one source."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reformer_kernels import reference_signals as reference

LONGEST_ROW = 1 << 29


@dataclass(frozen=True)
class Pointwise:
    """The methods are named after their functions in reference_signals.py."""

    module: Callable[[], Any]
    site: Callable[[torch.device], object]  # where the module is to run a job

    def derive(self, keys: Tensor, counters: Tensor | int) -> Tensor:
        return self._counted(self.module().derive, torch.int64, keys, counters)

    def uniform(self, keys: Tensor, counters: Tensor | int) -> Tensor:
        return self._counted(self.module().uniform, torch.float32, keys, counters)

    def _counted(self, kernel: Callable, dtype: torch.dtype, keys: Tensor, counters: Tensor | int) -> Tensor:
        if isinstance(counters, Tensor):
            if counters.dtype != torch.int64 or counters.device != keys.device:
                counters = counters.to(keys.device, torch.int64)
            if counters.shape != keys.shape:
                keys, counters = torch.broadcast_tensors(keys, counters)
        else:
            counters = operator.index(counters)
        out = torch.empty_like(keys, dtype=dtype, memory_format=torch.contiguous_format)
        kernel(
            _rows(keys),
            counters if isinstance(counters, int) else _rows(counters),
            out,
            self.site(out.device),
        )
        return out

    def run(
        self, name: str, shape: tuple[int, int], *arguments: Any, dtype: torch.dtype = torch.complex64
    ) -> Tensor:
        """A new tensor of `shape`, that the module's function `name` has filled."""
        out = arguments[0].new_empty(shape, dtype=dtype)
        getattr(self.module(), name)(*arguments, out, self.site(out.device))
        return out

    def complex_normal(self, keys: Tensor, count: int) -> Tensor:
        return self.run("complex_normal", (keys.shape[0], count), keys.contiguous())

    def phasor(self, cycles: Tensor) -> Tensor:
        doubles = cycles.dtype == torch.float64
        flat = dense(cycles, torch.float64 if doubles else torch.float32).view(_flat(cycles))
        return self.run("phasor", _flat(cycles), flat, doubles).view(cycles.shape)

    def power(self, x: Tensor) -> Tensor:
        if x.dtype != torch.complex64:
            return reference.power(x)
        flat = dense(x, torch.complex64).view(_flat(x))
        return self.run("power", _flat(x), flat, dtype=torch.float32).view(x.shape)

    def moment(self, x: Tensor, order: int, on: Tensor | None = None) -> Tensor:
        if x.dtype != torch.complex64 or not x.numel():
            return reference.moment(x, order, on)
        rows = dense(x, torch.complex64).view(-1, x.shape[-1])
        on = None if on is None else dense(on, torch.bool).view(rows.shape)
        return self.run("moment", (rows.shape[0], 1), rows, order, on, dtype=torch.float32).view(x.shape[:-1])

    def tone(self, phase: Tensor, frequency: Tensor, count: int, signal: Tensor | None = None) -> Tensor:
        rows = broadcast_rows(phase, frequency, signal)
        both = dense(phase, torch.float64, rows), dense(frequency, torch.float64, rows)
        return self.run("tone", (rows, count), *both, maybe(signal, torch.complex64, rows))

    def interpolate(self, ring: Tensor, step: int, clock: Tensor, count: int) -> Tensor:
        return self.run(
            "interpolate",
            (ring.shape[0], count),
            dense(ring, torch.complex64),
            step,
            dense(clock, torch.float32),
        )

    def compress(self, x: Tensor, amount: Tensor) -> Tensor:
        rows = broadcast_rows(x, amount)
        return self.run(
            "compress",
            (rows, x.shape[1]),
            dense(x, torch.complex64, rows),
            dense(amount, torch.float32, rows),
        )

    def convert(self, x: Tensor, low: Tensor, high: Tensor, origin: float, step: float) -> Tensor:
        rails = (dense(rail, torch.float32, x.shape[0]) for rail in (low, high))
        return self.run("convert", (x.shape[0], x.shape[1]), dense(x, torch.complex64), *rails, origin, step)

    def fir(self, x: Tensor, taps: Tensor, spacing: int) -> Tensor:
        shape = x.shape[0], x.shape[1] - (taps.shape[1] - 1) * spacing
        return self.run("fir", shape, dense(x, torch.complex64), dense(taps, torch.complex64), spacing)

    def front_end(
        self,
        signal: Tensor,
        image: Tensor,
        dc: Tensor,
        gain: Tensor,
        keys: Tensor | None,
        spread: Tensor | None,
    ) -> Tensor:
        rows = broadcast_rows(signal, gain)
        return self.run(
            "front_end",
            (rows, signal.shape[1]),
            *(dense(x, torch.complex64, rows) for x in (signal, image, dc)),
            dense(gain, torch.float32, rows),
            maybe(keys, torch.int64),
            maybe(spread, torch.float32),
        )


def dense(x: Tensor, dtype: torch.dtype, rows: int | None = None) -> Tensor:
    """`x` as the kernels read it: of this type, contiguous, and with one row repeated to `rows`."""
    if rows is not None and x.shape[0] != rows:
        x = x.expand(rows, *x.shape[1:])
    if x.dtype == dtype and x.is_contiguous() and not (x.is_conj() or x.is_neg()):
        return x
    return x.new_empty(x.shape, dtype=dtype).copy_(x)


def maybe(x: Tensor | None, dtype: torch.dtype, rows: int | None = None) -> Tensor | None:
    return None if x is None else dense(x, dtype, rows)


def broadcast_rows(*tensors: Tensor | None) -> int:
    for x in tensors:
        if x is not None and x.shape[0] != 1:
            return x.shape[0]
    return 1


def _flat(x: Tensor) -> tuple[int, int]:
    """A shape for any tensor: one row, unless that is longer than a kernel counts."""
    return (1, x.numel()) if x.numel() <= LONGEST_ROW else (x.numel() // x.shape[-1], x.shape[-1])


def _rows(x: Tensor) -> Tensor:
    """With at most two dimensions, which the kernels read at any strides."""
    return x.flatten(0, -2) if x.ndim > 2 else x
