"""Tell the files that describe samples, such as y.npy, labels.csv or metadata.csv, from the samples."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from reformer.data.formats.array_names import ALIASES
from reformer.data.formats.byte_streams import plain_name
from reformer.data.formats.layout import Array
from reformer.data.formats.numpy_files import npy_array
from reformer.data.formats.registry import named_format
from reformer.data.formats.text_samples import holds_samples
from reformer.data.labels import is_one_hot
from reformer.data.options import Options
from reformer.data.source import blame

# A word in a file's name -> what the file holds. The other words tell which samples it belongs to.
_ROLES = {
    **dict.fromkeys(("labels", "label", "y", "targets", "metadata", "manifest"), "labels"),
    **dict.fromkeys(("snr", "snrs", "z"), "snr_db"),
    "classes": "classes",
}
_ANY_ROLE = re.compile(rf"(?<![a-z])({'|'.join(_ROLES)})(?![a-z])", re.I)
ARRAY_FORMATS = ("npy", "pt")
UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".json", ".parquet")


def role(path: Path) -> str | None:
    return next((_ROLES[word] for word in _words(path) if word in _ROLES), None)


def key(path: Path) -> tuple[str, ...]:
    """What X_train.npy has in common with y_train.npy, and bpsk.npy with bpsk_labels.csv."""
    return tuple(word for word in _words(path) if word not in _ROLES and word not in ALIASES["iq"])


def find_sidecars(paths: Collection[Path]) -> list[Path]:
    """Those of `paths` that describe others."""
    keys = {(path.parent, key(path)) for path in paths if not role(path)}
    return [path for path in paths if role(path) and _describes(path, (path.parent, key(path)) in keys)]


def sidecars_of(path: Path) -> list[Path]:
    """For a file that is loaded alone: those named after it, and the tables and class lists beside it."""
    found = []
    for name in sorted(filter(_ANY_ROLE.search, os.listdir(path.parent))):
        other = path.with_name(name)
        shared = not key(other) and (role(other) == "classes" or named_format(other) == "csv")
        if other != path and not name.startswith(".") and other.is_file() and role(other):
            found += [other] * ((shared or key(other) == key(path)) and _describes(other, not role(path)))
    return found


def bare_array(path: Path) -> Array:
    """The array of a .npy or .pt file; one of objects if that holds several."""
    if named_format(path) == "npy":
        return npy_array(path)
    from reformer.data.formats.torch_files import load_pt

    data = load_pt(path)
    several = isinstance(data, Mapping) or (isinstance(data, list | tuple) and any(map(np.ndim, data)))
    return Array.of(None if several else data)


def _words(path: Path) -> list[str]:
    return re.split(r"[\W_]+", Path(plain_name(path)).stem.lower())


def _describes(path: Path, has_partner: bool) -> bool:
    """A capture may have such a word in its name too, as snr_10.npy has."""
    paired = has_partner or not key(path)
    if named_format(path) in ARRAY_FORMATS:
        return paired and _is_per_window(path)
    if named_format(path) == "csv":
        return role(path) == "labels" and (paired or not holds_samples(path, Options()))
    return path.suffix.lower() in UNREAD_TABLES and "labels" in _words(path)


def _is_per_window(path: Path) -> bool:
    with blame(path):
        array = bare_array(path)
        if array.is_complex or array.dtype == object or len(array.shape) > 2:
            return False
        if array.size == max(array.shape, default=1):
            return True
        head = array.head()
        return is_one_hot(head) or is_one_hot(head.T)
