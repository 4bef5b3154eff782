"""Plain float32 tensors on the CPU, whatever the caller has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def float32() -> Iterator[None]:
    """Switch autocast off, and make float32 and the CPU the defaults. It also works as a decorator."""
    default = torch.empty(0)
    with ExitStack() as stack:  # each context costs time, so it is entered only where it changes something
        if default.dtype != torch.float32:
            stack.callback(torch.set_default_dtype, default.dtype)
            torch.set_default_dtype(torch.float32)
        if not default.is_cpu:
            stack.enter_context(torch.device("cpu"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield
