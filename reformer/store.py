"""Nested dicts and lists of tensors and plain values, as one versioned safetensors file. No pickle."""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from reformer.files import atomic
from reformer.migration import migrated

FORMAT_VERSION = 3
_TENSOR, _COMPLEX = "$tensor", "$complex"


def write(path: str | os.PathLike[str], kind: str, tree: dict[str, Any], overwrite: bool) -> None:
    tensors: dict[str, Tensor] = {}

    def outline(node: Any, name: str) -> Any:
        if isinstance(node, Tensor) and node.is_complex():
            return {_COMPLEX: outline(torch.view_as_real(node.resolve_conj()), name)}
        if isinstance(node, Tensor):
            tensors[name] = node.detach().cpu().contiguous().clone()
            return {_TENSOR: name}
        if isinstance(node, dict):
            return {key: outline(value, f"{name}.{key}".lstrip(".")) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [outline(value, f"{name}.{i}") for i, value in enumerate(node)]
        return node

    header = {"kind": kind, "version": FORMAT_VERSION, **outline(tree, "")}
    with atomic(path, overwrite) as temporary:
        temporary.write_bytes(save(tensors, {"reformer": json.dumps(header)}))


def read(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such {kind} file")
    try:
        with safe_open(path, "pt") as file:

            def revive(node: dict[str, Any]) -> Any:
                if _COMPLEX in node:
                    return torch.view_as_complex(node[_COMPLEX])
                return file.get_tensor(node[_TENSOR]).clone() if _TENSOR in node else node

            tree = json.loads((file.metadata() or {}).get("reformer", "{}"), object_hook=revive)
    except (SafetensorError, json.JSONDecodeError, RuntimeError, TypeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a ReFormer {kind} ({error})") from error
    if not isinstance(tree, dict) or tree.get("kind") != kind or not isinstance(tree.get("version"), int):
        raise ValueError(f"{path} is not a ReFormer {kind}")
    if tree["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {tree['version']}, from a newer ReFormer; "
            f"this one reads up to version {FORMAT_VERSION}"
        )
    with blaming(path, kind):
        return migrated(tree)


@contextmanager
def blaming(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Name the file whose tree is not as its format says."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid {kind}: {cause}") from error


@dataclass(frozen=True)
class Layout:
    """What a file holds of an object: names and types that belong to the format, not to the class.

    A name that a file lacks takes `build`'s default, so a field can be added without a migration.
    """

    build: Callable[..., Any]
    fields: dict[str, Any]  # name -> a type, a Layout, or a list of one Layout
    values: Callable[[Any], dict[str, Any]] = vars
    optional: bool = False

    def or_none(self) -> "Layout":
        return replace(self, optional=True)


def stored(kind: Any, value: Any) -> Any:
    """`value` as plain dicts and lists, which `rebuild` takes back."""
    if isinstance(kind, list):
        return [stored(kind[0], item) for item in value]
    if not isinstance(kind, Layout) or value is None:
        return value
    values = kind.values(value)
    return {name: stored(field, values[name]) for name, field in kind.fields.items()}


def rebuild(kind: Any, node: Any) -> Any:
    """The value of a type or layout from a file's `node`. Types and finiteness are checked."""
    origin, arguments = (list, kind) if isinstance(kind, list) else (get_origin(kind), get_args(kind))
    if isinstance(kind, Layout):
        if node is None and kind.optional:
            return None
        if not isinstance(node, dict) or node.keys() - kind.fields.keys():
            raise ValueError(f"found something else where {', '.join(kind.fields)} belong")
        return kind.build(**{name: rebuild(kind.fields[name], value) for name, value in node.items()})
    if origin is UnionType:
        return None if node is None else rebuild(arguments[0], node)
    if origin in (list, tuple) and isinstance(node, list | tuple):
        return origin(rebuild(arguments[0], item) for item in node)
    if origin is dict and isinstance(node, dict):
        return {key: rebuild(arguments[1], value) for key, value in node.items()}
    if (
        kind is Tensor
        and isinstance(node, Tensor)
        and node.dtype in (torch.float32, torch.complex64, torch.int64)
    ):
        if not node.isfinite().all():
            raise ValueError("it holds NaN or infinite weights")
        return node.contiguous()
    if kind in (int, bool, str, dict) and type(node) is kind:
        return node
    if kind is float and type(node) in (int, float) and math.isfinite(node):
        return float(node)
    raise ValueError(f"found {type(node).__name__} where a valid {getattr(kind, '__name__', kind)} belongs")


def fill(module: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Give a module, which may be on the meta device, the stored tensors if they are those it needs."""
    found, expected = ({k: (*v.shape, v.dtype) for k, v in d.items()} for d in (tensors, module.state_dict()))
    if wrong := [name for name in expected | found if found.get(name) != expected.get(name)]:
        raise ValueError(f"its config disagrees with its tensor {wrong[0]!r}")
    module.load_state_dict(tensors, assign=True)
    module.eval()
