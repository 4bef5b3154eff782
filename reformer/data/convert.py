"""Users' samples and rates, checked and brought to our types."""

import math
from typing import Any

import numpy as np

CLOCK_ERROR = 1e-3  # KiwiSDRs state 11,999 to 12,001 Hz; nominal rates lie ten times as far apart


def as_array(value: Any) -> np.ndarray:
    """A NumPy array from an array, a list or a tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().resolve_conj()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16
            value = value.float()
    return np.asarray(value)


def full_scale(values: np.ndarray) -> np.ndarray:
    """float32 values. Integers of up to 32 bits are ADC counts, brought to [-1, 1) as in SigMF."""
    with np.errstate(over="ignore", invalid="ignore"):  # what overflows is refused as infinite
        if values.dtype.kind == "f" or values.itemsize > 4:
            return values.astype(np.float32, copy=False)
    half = 2.0 ** (8 * values.itemsize - 1)
    return ((values - half if values.dtype.kind == "u" else values) / half).astype(np.float32)


def check_layout(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "cfiu":
        raise TypeError(f"iq must hold numbers, not {dtype}")
    if 0 in shape:
        raise ValueError(f"iq is empty: its shape is {shape}")
    if not (len(shape) == 2 if dtype.kind == "c" else len(shape) == 3 and 2 in shape[1:]):
        kind = "complex" if dtype.kind == "c" else "real-only"
        raise ValueError(f"iq must be complex (N, L), or real (N, 2, L) or (N, L, 2), not {kind} {shape}")


def as_windows(iq: Any) -> np.ndarray:
    """complex64 (N, L) from complex (N, L), or real (N, 2, L) or (N, L, 2)."""
    iq = as_array(iq)
    check_layout(iq.shape, iq.dtype)
    if iq.dtype.kind == "c":
        with np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(iq, np.complex64)
    pairs = iq.swapaxes(1, 2) if iq.shape[1] == 2 else iq
    return np.ascontiguousarray(full_scale(pairs)).view(np.complex64)[..., 0]


def as_rate(sample_rate: Any) -> float | None:
    if sample_rate is not None and not 0 < float(sample_rate) < math.inf:
        raise ValueError(f"the sample rate must be positive and finite, not {sample_rate}")
    return None if sample_rate is None else float(sample_rate)


def common_rate(rates: list[float]) -> float | None:
    """The one rate that all of `rates` are, within the error of receivers' clocks, or None."""
    return float(np.median(np.unique(rates))) if max(rates) <= min(rates) * (1 + CLOCK_ERROR) else None
