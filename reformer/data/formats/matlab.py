"""MATLAB's .mat: SciPy reads versions up to 7, and version 7.3 is HDF5 with the axes reversed."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque

from reformer.data.convert import full_scale
from reformer.data.formats.arrays import from_arrays
from reformer.data.formats.layout import Array
from reformer.data.options import Options
from reformer.data.source import Source

Variables = Iterator[tuple[str, Array]]  # a struct's fields are named as paths


def read_mat(path: Path, options: Options) -> Iterator[Source]:
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            arrays = dict(_version_7_3(file))
    else:
        arrays = dict(_up_to_version_7(path))
    yield from_arrays(arrays, options, matlab=True, file_name=path.name)


def _up_to_version_7(path: Path) -> Variables:
    """MATLAB stores whole-valued doubles as small integers, so an array's class is not its type in the file.

    SciPy gives either the class or the imaginary part, so the file is read once for each.
    """
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        typed = loadmat(path, mat_dtype=True)
    for name, values in loadmat(path).items():
        if not name.startswith("__"):
            yield from _variable(name, values, typed.pop(name))


def _variable(name: str, values: Any, typed: Any) -> Variables:
    if isinstance(values, MatlabOpaque):
        yield _unreadable(values[0][0].decode() if name == "None" else name, (1,))
    elif not isinstance(values, np.ndarray):  # a sparse matrix
        yield _unreadable(name, values.shape)
    elif values.dtype.names and values.size == 1:
        for field in values.dtype.names:
            yield from _variable(f"{name}/{field}", values[field].item(), typed[field].item())
    elif values.dtype == object:
        pairs = zip(values.flat, typed.flat, strict=True)
        yield _cells(name, [array for pair in pairs for _, array in _variable(name, *pair)])
    elif values.dtype.kind == "U":
        yield name, Array.of(np.char.rstrip(values))  # a character matrix is padded
    elif values.dtype.kind != "c":
        yield name, Array.of(typed)
    elif typed.dtype.kind in "iu":
        real, imag = (full_scale(part.astype(typed.dtype)) for part in (values.real, values.imag))
        yield name, Array.of(real + 1j * imag)
    else:
        yield name, Array.of(values)


def _version_7_3(group: h5py.Group) -> Variables:
    for name, item in group.items():
        if isinstance(item, h5py.Dataset):
            yield _dataset(item.name[1:], item)
        elif not name.startswith("#"):
            yield from _version_7_3(item)


def _dataset(name: str, item: h5py.Dataset) -> tuple[str, Array]:
    kind = item.attrs.get("MATLAB_class")
    if "MATLAB_object_decode" in item.attrs or not isinstance(item, h5py.Dataset):
        return _unreadable(name, (1,))
    values = np.empty(0, "u2") if item.attrs.get("MATLAB_empty") else np.asarray(item[()]).T
    if kind == b"cell":
        return _cells(name, [_dataset(name, item.file[reference])[1] for reference in values.flat])
    if kind == b"char":
        values = np.array([row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in values])
    return name, Array.of(values)


def _cells(name: str, cells: list[Array]) -> tuple[str, Array]:
    """Names or numbers as a vector, with '' for an empty cell, and vectors of one length as rows."""
    sizes = {cell.size for cell in cells}
    if any(cell.dtype == object for cell in cells) or (max(sizes, default=0) > 1 and len(sizes) > 1):
        return _unreadable(name, (len(cells),))
    return name, Array.of([cell.whole().squeeze() if cell.size else "" for cell in cells])


def _unreadable(name: str, shape: tuple[int, ...]) -> tuple[str, Array]:
    """A variable that is refused only if it is needed."""

    def refuse() -> Any:
        raise ValueError(f"{name} is a string, categorical or other object: save names with cellstr")

    return name, Array(shape, np.dtype(object), refuse)
