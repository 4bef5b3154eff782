"""What `torch.save` wrote: a tensor, a dictionary of them, (iq, labels) or a list of (iq, label) pairs."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reformer.data.formats.arrays import from_objects
from reformer.data.options import Options
from reformer.data.source import Source


def read_pt(path: Path, options: Options) -> Iterator[Source]:
    yield from_objects(load_pt(path), options)


def load_pt(path: Path) -> Any:
    # NumPy arrays, which often sit beside the tensors, are built from these.
    numbers = [type(np.dtype(code)) for code in "?bBhHiIlLefdFDU"]
    arrays = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float64().__reduce__()[0], *numbers]
    try:
        with torch.serialization.safe_globals(arrays):  # type: ignore[arg-type]
            data = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise ValueError("it is damaged, or larger than the memory that is free") from None
    except pickle.UnpicklingError as error:
        if not zipfile.is_zipfile(path):
            raise ValueError(
                "it is damaged, or has the format of torch 1.5 and before, which cannot be opened safely: "
                "if you trust it, load it yourself and save it again"
            ) from error
        raise ValueError(
            "it is damaged, or holds Python objects, which are not unpickled: "
            "save tensors, as in torch.save({'iq': x, 'labels': y}, path)"
        ) from error

    if isinstance(data, list | tuple) and data and all(_is_pair(item) for item in data):
        if not all(_same_shape(iq, data[0][0]) for iq, _ in data):
            raise ValueError("its windows differ in shape: cut them to one length")
        data = (torch.stack([iq for iq, _ in data]), [np.asarray(label).tolist() for _, label in data])
    elif isinstance(data, list | tuple) and data and all(_same_shape(item, data[0]) for item in data):
        data = torch.stack(list(data))
    if not isinstance(data, torch.Tensor | np.ndarray | Mapping | list | tuple):
        raise ValueError(f"it holds a {type(data).__name__}, and no tensor")
    return data


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], torch.Tensor)


def _same_shape(item: object, first: object) -> bool:
    return isinstance(item, torch.Tensor) and isinstance(first, torch.Tensor) and item.shape == first.shape
