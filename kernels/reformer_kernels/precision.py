"""Plain float32 tensors on the CPU, whatever the caller has set."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


@contextmanager
def float32() -> Iterator[None]:
    """Switch autocast off, and make float32 and the CPU the defaults. It also works as a decorator."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    # A device context slows every operation, so it is entered only where it is needed.
    on_cpu = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    try:
        with on_cpu, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        torch.set_default_dtype(default)
