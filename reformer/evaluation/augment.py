"""Classic augmentations of a batch of complex windows (N, L), drawn from torch's generator."""

import math
from collections.abc import Callable, Collection

import torch
from torch import Tensor

from reformer_kernels.backends import choose

MAX_FREQUENCY_SHIFT = 1e-3  # cycles a sample
NOISE_SNR_DB = (20, 40)


def _uniform(x: Tensor, low: float, high: float) -> Tensor:
    return torch.empty(x.shape[0]).uniform_(low, high)


def _for_half(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    rows = torch.randperm(x.shape[0])[: (x.shape[0] + 1) // 2]
    y = x.clone()
    y.numpy()[rows.numpy()] = change(x.index_select(0, rows)).numpy()  # NumPy copies rows whole
    return y


def _rotation(x: Tensor) -> Tensor:
    return x * torch.polar(torch.ones(x.shape[0]), _uniform(x, -math.pi, math.pi))[:, None]


def _frequency_shift(x: Tensor) -> Tensor:
    shift = _uniform(x, -MAX_FREQUENCY_SHIFT, MAX_FREQUENCY_SHIFT).double()
    return choose("tone", x.device)(torch.zeros_like(shift), shift, x.shape[1], x)


def _time_shift(x: Tensor) -> Tensor:
    count, length = x.shape
    firsts = torch.randint(length, (count,)) + torch.arange(0, 2 * length * count, 2 * length)
    return torch.cat([x, x], 1).view(-1).unfold(0, length, 1).index_select(0, firsts)


def _noise(x: Tensor) -> Tensor:
    noise = choose("moment", x.device)(x, 2) * 10 ** (_uniform(x, *NOISE_SNR_DB) / -10)
    none, keys = x.new_zeros(noise.shape), torch.randint(2**62, noise.shape)
    return choose("front_end", x.device)(x, none, none, torch.ones_like(noise), keys, noise.sqrt())


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "rotation": _rotation,
    "conjugation": lambda x: _for_half(x, torch.conj_physical),
    "reversal": lambda x: _for_half(x, torch.fliplr),
    "time shift": _time_shift,
    "frequency shift": _frequency_shift,
    "noise": lambda x: _for_half(x, _noise),
}


def augment(x: Tensor, names: Collection[str]) -> Tensor:
    if unknown := set(names) - set(AUGMENTATIONS):
        raise ValueError(f"unknown augmentation {min(unknown)!r}: choose from {', '.join(AUGMENTATIONS)}")
    for name, change in AUGMENTATIONS.items():
        if name in names:
            x = change(x)
    return x
