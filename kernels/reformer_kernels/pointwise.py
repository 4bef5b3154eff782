"""The launchers of the pointwise kernels. The CPU's module and the GPU's build them from one source."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reformer_kernels import reference

MOST_ERROR = 1e-5  # some tens of float32's roundings, at the size of the check's values


@dataclass(frozen=True)
class Pointwise:
    """Each method is the function of that name in reference.py."""

    module: Callable[[], Any]
    site: Callable[[torch.device], object]  # where the module is to run a job

    def derive(self, keys: Tensor, counters: Tensor | int) -> Tensor:
        return self._counted(self.module().derive, torch.int64, keys, counters)

    def uniform(self, keys: Tensor, counters: Tensor | int) -> Tensor:
        return self._counted(self.module().uniform, torch.float32, keys, counters)

    def _counted(self, kernel: Callable, dtype: torch.dtype, keys: Tensor, counters: Tensor | int) -> Tensor:
        if not isinstance(counters, int):
            counters = torch.as_tensor(counters, dtype=torch.int64, device=keys.device)
            keys, counters = torch.broadcast_tensors(keys, counters)
        out = keys.new_empty(keys.shape, dtype=dtype)
        kernel(
            _rows(keys),
            counters if isinstance(counters, int) else _rows(counters),
            out,
            self.site(out.device),
        )
        return out

    def complex_normal(self, keys: Tensor, count: int) -> Tensor:
        out = keys.new_empty((len(keys), count), dtype=torch.complex64)
        self.module().complex_normal(keys.contiguous(), out, self.site(out.device))
        return out

    def tone(self, phase: Tensor, frequency: Tensor, count: int) -> Tensor:
        both = [x.double().resolve_neg().contiguous() for x in torch.broadcast_tensors(phase, frequency)]
        out = frequency.new_empty((len(both[0]), count), dtype=torch.complex64)
        self.module().tone(*both, out, self.site(out.device))
        return out

    def interpolate(self, ring: Tensor, step: int, clock: Tensor, count: int) -> Tensor:
        shape = torch.broadcast_tensors(ring[..., 0], clock)[0].shape
        rows = ring.resolve_conj().expand(*shape, -1).reshape(math.prod(shape), ring.shape[-1]).contiguous()
        out = ring.new_empty(len(rows), count)
        self.module().interpolate(rows, step, clock.float().contiguous(), out, self.site(out.device))
        return out.view(*shape, count)

    def agrees(self, device: torch.device) -> bool:
        """Whether each kernel gives its reference's values on a tiny input."""
        keys, clock = torch.tensor([5, -6]), torch.tensor([0.02, -0.03])
        calls: dict[str, tuple] = {
            "derive": (keys[:, None], torch.arange(37)),
            "uniform": (keys, 3),
            "complex_normal": (keys, 37),
            "tone": (clock, 9 * clock, 37),
            "interpolate": (reference.complex_normal(keys, 80), 2, clock, 37),
        }
        for name, arguments in calls.items():
            found = getattr(self, name)(*(x.to(device) if isinstance(x, Tensor) else x for x in arguments))
            if not (found.cpu() - getattr(reference, name)(*arguments)).abs().le(MOST_ERROR).all():
                return False
        return True


def _rows(x: Tensor) -> Tensor:
    """With at most two dimensions, which the kernels read at any strides."""
    return x.flatten(0, -2) if x.ndim > 2 else x
