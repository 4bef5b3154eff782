"""RadioML 2016: a Python 2 pickle of {(class, SNR): float32 (N, 2, L)}, read without running it."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reformer.data.formats.arrays import from_memory
from reformer.data.options import Options
from reformer.data.source import Source

MAGIC = (b"(dp0\n", b"(dp1\n", b"\x80\x02}q")  # how Python 2 starts a pickled dict


def _numbers(data: Any, dtype: "_Dtype", shape: Any = (), order: str = "C") -> np.ndarray:
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype.value).reshape(shape, order=order)  # type: ignore[call-overload]


class _Dtype:
    """Stands in for NumPy's, whose unpickling trusts the file's flags and sizes."""

    def __init__(self, code: str, *_: Any) -> None:
        if not (isinstance(code, str) and code[:1] in "fciuSU" and code[1:].isdigit()):
            raise ValueError(f"it holds an array of type {code!r}, not of numbers")
        self.value = np.dtype(code)

    def __setstate__(self, state: tuple) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array:
    value: np.ndarray

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, by_column, data = state[-4:]
        self.value = _numbers(data, dtype, shape, "F" if by_column else "C")


class _Unpickler(pickle._Unpickler):
    """The Python one: the C one allocates as large a table as a file asks for."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {  # made anew each time, since a pickle can set attributes on them
            ("numpy", "ndarray"): None,
            ("numpy", "dtype"): lambda *arguments: _Dtype(*arguments),
            ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(),
            ("numpy.core.multiarray", "scalar"): lambda dtype, data: _numbers(data, dtype).item(),
            ("numpy.core.numeric", "_frombuffer"): lambda *arguments: _numbers(*arguments),
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        key = (module.replace("._core", ".core"), name)
        if key not in stand_ins:
            raise ValueError(
                f"its pickle asks for {module}.{name}; only arrays and plain containers are read"
            )
        return stand_ins[key]


def read_pickle(path: Path, options: Options) -> Iterator[Source]:
    with path.open("rb") as file:
        try:
            table = _Unpickler(file, encoding="latin1").load()
        except (
            EOFError,
            pickle.UnpicklingError,
            LookupError,
            AttributeError,
            TypeError,
            MemoryError,
        ) as error:
            raise ValueError(f"it is truncated or not a pickle ({type(error).__name__})") from error
    if not isinstance(table, dict) or not table:
        raise ValueError("it is not a RadioML 2016 dictionary of (class, SNR): windows")
    groups = []
    for key, item in table.items():
        iq = item.value if hasattr(item, "value") else item
        match key:
            case (str() | bytes() as name, int() | float() as snr) if (
                isinstance(iq, np.ndarray) and iq.ndim > 1
            ):
                groups.append((name.decode() if isinstance(name, bytes) else name, snr, iq))
            case _:
                raise ValueError("it is not a RadioML 2016 dictionary of (class, SNR): windows")
    for name, snr, iq in sorted(groups, key=lambda group: group[:2]):
        source = from_memory(iq, labels=[name] * len(iq), snr_db=snr)
        source.part = f"#{name}@{snr}"
        yield source
