"""What may be known of each window besides its class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reformer.data.convert import as_array
from reformer.data.labels import as_names

PER_WINDOW = {
    "recording": None,
    "start": np.int64,
    "snr_db": np.float32,
    "frequency_offset": np.float32,
    "center_frequency": np.float64,
    "synthetic": np.int8,
}
MEASURED = ("snr_db", "frequency_offset", "center_frequency")  # NaN where unknown

# The values of `synthetic`: off the air, a model's fake, or from the synthesiser.
RECORDED, FAKE, SIMULATED = 0, 1, 2
MARKS = (RECORDED, SIMULATED, FAKE)  # the most real first


def as_per_window(name: str, values: Any, count: int) -> np.ndarray | None:
    if values is None:
        return None
    array = as_array(values)
    if array.size != 1 and array.shape not in ((count,), (count, 1), (1, count)):
        raise ValueError(f"{name} has shape {array.shape} for {count} windows")
    array = np.array(as_names(array.flat)) if array.dtype.kind in "OS" else array.reshape(-1)
    numeric = array.dtype.kind in "fiu"
    if name == "start" and not (numeric and (abs(array) < 2**62).all() and (array % 1 == 0).all()):
        raise ValueError("start must hold whole numbers of samples")
    if name == "synthetic" and not np.isin(array, MARKS).all():
        raise ValueError(f"synthetic must be True, False or {SIMULATED}")
    with np.errstate(over="ignore"):
        return np.broadcast_to(array, count).astype(PER_WINDOW[name] or array.dtype)


def join_fields(parts: Sequence[dict[str, np.ndarray]], sizes: Sequence[int], window: int) -> dict[str, Any]:
    """Concatenate per-window fields. A window of unknown origin counts as a recording of its own."""
    unknown = {
        "recording": lambda i, n: np.char.add(f"#{i}.", np.arange(n).astype(f"U{len(str(n))}")),
        "start": lambda i, n: np.arange(n) * window,
        "snr_db": lambda i, n: np.full(n, np.nan, np.float32),
        "frequency_offset": lambda i, n: np.full(n, np.nan, np.float32),
        "center_frequency": lambda i, n: np.full(n, np.nan),
        "synthetic": lambda i, n: np.full(n, RECORDED, np.int8),
    }
    return {
        name: np.concatenate(
            [part[name] if name in part else fill(i, sizes[i]) for i, part in enumerate(parts)]
        )
        for name, fill in unknown.items()
        if any(name in part for part in parts)
    }


def as_bursts(values: Any, count: int, window: int) -> np.ndarray | None:
    if values is None:
        return None
    spans = as_array(values)
    shaped = spans.ndim == 3 and spans.shape[::2] == (count, 2) and spans.dtype.kind in "iu"
    if not (
        shaped and ((spans[..., 0] >= 0) & (spans[..., 0] <= spans[..., 1]) & (spans[..., 1] <= window)).all()
    ):
        raise ValueError(f"bursts must be whole numbers ({count}, B, 2), each a start and a stop in a window")
    return spans.astype(np.int64)


def join_bursts(parts: Sequence[np.ndarray | None], sizes: Sequence[int], window: int) -> np.ndarray | None:
    """Concatenate spans (N, B, 2), padded with empty ones. A window with none known is one burst."""
    if all(part is None for part in parts):
        return None
    known = [
        np.tile([0, window], (n, 1, 1)) if part is None else part
        for part, n in zip(parts, sizes, strict=True)
    ]
    most = max(part.shape[1] for part in known)
    return np.concatenate([np.pad(part, ((0, 0), (0, most - part.shape[1]), (0, 0))) for part in known])
