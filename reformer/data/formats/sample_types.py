"""The types of headerless samples, and the signs that bytes are of another type than they are said to be.

Only plain cases count: bytes that could be of the stated type are taken to be.
"""

from typing import IO

import numpy as np

SAMPLE_TYPES = {"cu8": "u1", "cs8": "i1", "cu16": "<u2", "cs16": "<i2", "cf32": "<f4", "cf64": "<f8"}
RAW_TYPES = SAMPLE_TYPES | {f"r{name[1:]}": dtype for name, dtype in SAMPLE_TYPES.items()}  # r: real

_MAGIC = {
    b"RIFF": "a WAV file",
    b"RF64": "a WAV file",
    b"\x93NUMPY": "a .npy file",
    b"PK\3\4": "a zip archive, .npz or .pt file",
    b"\x89HDF": "an HDF5 file",
    b"MATLAB ": "a .mat file",
    b"\x1f\x8b\x08": "a .gz file",
}
_PROBES, _PROBE_BYTES = 32, 2048  # spread over the file, to meet both bursts and idle air
_FEWEST_BYTES = 1024  # fewer prove nothing
_FEWEST_LEVELS = 16  # nor does a constant or a bare constellation
_SANE = (1e-15, 1e10)  # magnitudes of float samples, from volts at an antenna to 32-bit counts
_ALIKE, _UNLIKE = 0.15, 0.4  # the `_distance` of I from Q is mostly below one, and seldom above the other
_EVERY_BYTE = np.arange(256)
_NUMERALS = np.frombuffer(b"0123456789+-.,;eEij() \t\r\n", np.uint8)


def probe(file: IO[bytes], size: int, offset: int = 0) -> np.ndarray:
    """Bytes from all over the `size` at `offset`, in pieces that start on a sample of any type."""
    pieces = []
    for first in range(0, size, max(size // _PROBES // 16 * 16, _PROBE_BYTES)):
        file.seek(offset + first)
        piece = file.read(min(_PROBE_BYTES, size - first))
        pieces.append(piece[: len(piece) // 16 * 16])
    return np.frombuffer(b"".join(pieces), np.uint8)


def other_container(data: np.ndarray) -> str | None:
    """What the bytes are, if they are not bare samples."""
    head = data[:8].tobytes()
    if len(data) and np.isin(data, _NUMERALS).mean() > 0.9 and np.isin(list(b"\n,"), data).any():
        return "text, such as a .csv file"
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def other_type(data: np.ndarray, stated: str) -> str | None:
    """The sample type that the bytes plainly have, if it is not `stated`, one of SAMPLE_TYPES."""
    if len(data) < _FEWEST_BYTES:
        return None
    with np.errstate(all="ignore"):
        likely = _float_type(data) or _integer_type(data, stated)
    return None if likely == stated else likely


def _float_type(data: np.ndarray) -> str | None:
    """Floats have sane sizes, and lose them when read from half-way through. Integers of one size do not."""
    widened = not (data.view("<u4")[::2] & 0x07FFFFFF).any()  # doubles made from singles or from counts
    for name, width in (("cf64", 8),) if widened else (("cf32", 4), ("cf64", 8)):
        values, halfway = data.view(f"<f{width}"), data[width // 2 : -(width // 2)].view(f"<f{width}")
        both_signs = any((part < 0).any() and (part > 0).any() for part in (values[::2], values[1::2]))
        if both_signs and _sane_share(values) > 0.95 and (widened or _sane_share(halfway) < 0.6):
            return name
    return None


def _sane_share(values: np.ndarray) -> float:
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    if len(np.unique(sizes)) < _FEWEST_LEVELS:
        return 0
    return float(np.mean((sizes > _SANE[0]) & (sizes < _SANE[1])))


def _integer_type(data: np.ndarray, stated: str) -> str:
    dtype = np.dtype(SAMPLE_TYPES[stated])
    if len(np.unique(data.view("<u4"))) < _FEWEST_LEVELS:
        return stated
    if dtype.kind == "f":
        values = data.view(dtype)
        huge = np.mean(~(abs(values) < 1e20))  # small integers read as huge floats, NaN or tiny ones
        tiny = np.mean((abs(values) < 1e-30) & (values != 0))
        if huge < 0.02 or tiny < 0.02:
            return stated
    width = _integer_width(data, _ALIKE) or min(dtype.itemsize, 2)
    signed = _is_signed(data if width == 1 else data[1::2])
    if signed is None:
        signed = dtype.kind != "u"
    if (width, "i" if signed else "u") == (dtype.itemsize, dtype.kind):
        return stated
    return f"c{'s' if signed else 'u'}{8 * (_integer_width(data, _UNLIKE) or width)}"


def _integer_width(data: np.ndarray, alike: float) -> int | None:
    """1 if even and odd bytes are spread alike, as I and Q are; 2 if they are a value's low and high byte."""
    words = data.view("<u2")
    low, high = words[words != 0].view(np.uint8).reshape(-1, 2).T
    small = np.mean(high == 255 * (low > 127)) > 0.6 and np.mean(high == 255) > 0.1  # a sign
    if _distance(low, high) > _UNLIKE and (small or _distance(low, _EVERY_BYTE) < 0.1):
        return 2
    free = (low % 255 != 0) & (high % 255 != 0)  # neither clipped nor a sign
    low, high = low[free], high[free]
    if len(low) < _FEWEST_BYTES / 4 or np.mean((low - high + 1) % 128 < 3) > 0.7:  # widened by repeating
        return None
    return 1 if _distance(low, high) < alike and _distance(low, _EVERY_BYTE) > 0.3 else None


def _distance(some: np.ndarray, others: np.ndarray) -> float:
    """Total variation: 0 for bytes that are spread alike, and 1 for those with no value in common."""
    first, second = (np.bincount(each, minlength=256) / len(each) for each in (some, others))
    return float(abs(first - second).sum() / 2)


def _is_signed(top: np.ndarray) -> bool | None:
    """Whether the top bytes of I and Q are signed. Read wrongly, a zero crossing leaps from rail to rail."""
    signed, unsigned = top.view(np.int8) + 0.5, top - 127.5
    for answer, right, wrong in ((True, signed, unsigned), (False, unsigned, signed)):
        # The two values nearest zero do not count, since clipped samples that are read wrongly land on them.
        crosses_zero = _density(right, 1, 4) > 0.5 * max(_density(right, 4, 12), _density(right, 12, 48))
        fuller = _density(right, 1, 8) > 3 * _density(wrong, 1, 8) + 1
        clipped = min(np.mean(right == 0.5), np.mean(right == -0.5)) > 0.05
        fills_the_range = not clipped and _density(right, 64, 128) > 1.5 * _density(right, 1, 64) + 1
        smoother = _roughness(wrong) / _roughness(right)
        if (crosses_zero and fuller and smoother > 1.5) or (fills_the_range and smoother > 4):
            return answer
    return None


def _roughness(values: np.ndarray) -> np.floating:
    return np.mean(np.square(values[2:] - values[:-2]))


def _density(values: np.ndarray, low: int, high: int) -> float:
    return np.count_nonzero((abs(values) > low) & (abs(values) < high)) / (high - low)
