"""Counter-based random numbers: a draw depends on its key and counter alone, on every device and engine."""

from torch import Tensor

from reformer_kernels.backends import choose


def derive(keys: Tensor, counters: Tensor | int) -> Tensor:
    """Output number `counters` of the SplitMix64 stream that starts at `keys` (int64, broadcast)."""
    return choose("derive", keys.device)(keys, counters)


def uniform(keys: Tensor, counters: Tensor | int) -> Tensor:
    """float32 values strictly between 0 and 1."""
    return choose("uniform", keys.device)(keys, counters)


def complex_normal(keys: Tensor, count: int) -> Tensor:
    """Circular Gaussian values of power 1: (B, count) complex64 for keys (B,)."""
    return choose("complex_normal", keys.device)(keys, count)
