"""The choice between a native kernel and its PyTorch reference."""

import logging
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from reformer_kernels import native, reference, reference_signals
from reformer_kernels.gpu import engine

BACKENDS = ("auto", "native", "reference")
_CPU = torch.device("cpu")


def probe(operation: str, device: torch.device) -> tuple[ModuleType | None, str | None]:
    """The module with the native `operation` for `device`, or the reason why there is none."""
    module: ModuleType
    if device.type == "cpu":
        module, reason = native, native.unavailable()
    elif device.type == "cuda" and operation != "search":
        module, reason = engine, engine.unavailable(device)
    elif device.type == "cuda" and find_spec("triton"):
        module = import_module("reformer_kernels.gpu.search")
        reason = module.unavailable(device)
    else:
        return None, f"there is no kernel for {device.type} in this installation"
    return (None, reason) if reason else (module, None)


def choose(operation: str, device: torch.device, backend: str = "auto") -> Callable:
    """An operation as its reference defines it. `auto` says once why it has to fall back."""
    if backend == "auto" and device == _CPU and not native.unavailable():  # the common case
        return getattr(native, operation)
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    module, reason = (None, None) if backend == "reference" else probe(operation, device)
    if reason and backend == "native":
        raise ValueError(f"the native backend cannot be used: {reason}")
    if reason:
        say_once(f"using the slower PyTorch reference: {reason}")
    return getattr(module or (reference if hasattr(reference, operation) else reference_signals), operation)


@cache
def say_once(message: str) -> None:
    logging.getLogger("reformer.kernels").warning("%s", message)
