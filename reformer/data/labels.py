"""Labels in any of their usual forms, as class indices and names."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from reformer.data.convert import as_array

UNLABELLED = -1
_NO_NAME = ("", "-1", "None", "nan", "<NA>")  # what a missing label becomes among names


def as_names(values: Iterable[Any]) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def as_labels(labels: Any, classes: Any = None, count: int | None = None) -> tuple[np.ndarray, list[str]]:
    """Class indices and names, from labels given as names, one-hot rows or integers.

    None, NaN, -1, an empty name and a row of zeros give UNLABELLED. With `count`, the number of windows,
    the labels may run along either axis.
    """
    labels = as_array(labels)
    if isinstance(classes, str):
        raise TypeError(f"classes must be a list of names, not the one string {classes!r}")
    names = None if classes is None else as_names(classes.tolist() if hasattr(classes, "tolist") else classes)
    if labels.ndim == 2 and len(labels) != count == labels.shape[1]:
        labels = labels.T
    one_column = names is not None and len(names) == 1 and labels.shape[1:] == (1,) and (labels == 1).all()
    if one_column or (labels.ndim == 2 and labels.shape[1] > 1):
        names = as_names(range(labels.shape[1])) if names is None else names
        labels = _from_one_hot(labels, len(names))
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(f"labels must be names, integers or one-hot rows, not of shape {labels.shape}")

    values, indices = np.unique(_plain(labels.reshape(-1)), return_inverse=True)
    positions, names = (_of_names if values.dtype.kind in "SU" else _of_numbers)(values, names)
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"duplicate class name {repeated[0]!r}")
    if "" in names:
        raise ValueError("a class name is empty")
    return np.array(positions, np.int64)[indices], names


def is_one_hot(rows: np.ndarray) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) <= 1).all())


def _from_one_hot(rows: np.ndarray, classes: int) -> np.ndarray:
    if rows.dtype.kind not in "biuf" or not is_one_hot(rows):
        raise ValueError(f"labels of shape {rows.shape} must be one-hot: a single 1 in each row")
    if rows.shape[1] != classes:
        raise ValueError(f"one-hot labels have {rows.shape[1]} columns for {classes} classes")
    return np.where(rows.any(axis=1), rows.argmax(axis=1), UNLABELLED)


def _plain(labels: np.ndarray) -> np.ndarray:
    """Python objects as an array of numbers if they all are, or else of names."""
    if labels.dtype != object:
        return labels
    values = [UNLABELLED if value is None else value for value in labels]
    numeric = all(isinstance(value, int | float | np.number) for value in values)
    return np.array(values if numeric else as_names(values))


def _of_names(values: np.ndarray, names: list[str] | None) -> tuple[list[int], list[str]]:
    found = as_names(values.tolist())
    if names is None:
        names = [name for name in found if name not in _NO_NAME]
    position = dict.fromkeys(_NO_NAME, UNLABELLED) | {name: index for index, name in enumerate(names)}
    if unknown := [name for name in found if name not in position]:
        raise ValueError(f"label {unknown[0]!r} is not among the classes {names}")
    return [position[name] for name in found], names


def _of_numbers(values: np.ndarray, names: list[str] | None) -> tuple[list[int], list[str]]:
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), UNLABELLED, values)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all() or (values % 1).any():
        raise ValueError("labels must be whole numbers or names, without fractions")
    found = [int(value) for value in values.tolist()]
    if names is None:
        return _of_names(np.array(as_names(found), str), None)
    if outside := [value for value in found if not UNLABELLED <= value < len(names)]:
        raise ValueError(f"label {outside[0]} is out of range for {len(names)} classes, counted from 0")
    return found, names
