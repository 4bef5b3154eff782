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
