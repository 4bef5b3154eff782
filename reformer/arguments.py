"""Checks of the arguments that several public calls share."""

import operator
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from reformer_kernels.random import derive


def whole(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"unknown option {unknown[0]!r}: choose from {', '.join(sorted(known))}")


def seed_or_random(seed: int | None) -> int:
    """A seed of 64 bits; with none given, the next that torch's global generator yields."""
    if seed is None:
        return int(torch.randint(2**63 - 1, ()))
    if whole("seed", seed, -(2**63)) >= 2**64:
        raise ValueError(f"seed must be below 2**64, not {seed}")
    return int(seed) % 2**64


def as_key(seed: int) -> Tensor:
    """A 64-bit seed as the key of a random stream. Mixing it keeps neighbouring seeds' streams apart."""
    return derive(torch.tensor(seed - 2**64 * (seed >= 2**63)), 0)
