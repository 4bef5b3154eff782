"""SigMF's metadata file, parsed with each field checked for its type."""

import json
from pathlib import Path, PurePath
from typing import Any

Metadata = dict[str, Any]


def data_file(meta: Path) -> Path:
    """The file that a .sigmf-meta describes."""
    data = meta.with_name(data_name(meta, parse(meta.read_bytes())))
    capitals = meta.with_suffix(".SIGMF-DATA")
    return capitals if not data.exists() and capitals.exists() else data


def parse(text: bytes) -> Metadata:
    try:
        metadata = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its metadata is not valid JSON: {error}") from error
    if isinstance(metadata, dict) and "global" not in metadata:
        metadata = metadata.get("_metadata")  # where the ORACLE set keeps it
    if not isinstance(metadata, dict) or not isinstance(metadata.get("global"), dict):
        raise ValueError('its metadata has no "global" object')
    for section in ("captures", "annotations"):
        items = metadata.setdefault(section, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ValueError(f'"{section}" must be a list of objects')
    return metadata


def data_name(meta: PurePath, metadata: Metadata) -> str:
    name = get(metadata["global"], "core:dataset", str, f"{meta.stem}.sigmf-data")
    if not name.strip(".") or "/" in name or "\0" in name:
        raise ValueError(f"core:dataset must name a file in the same folder, not {name!r}")
    return name


def get(item: Metadata, key: str, kind: type, default: Any = ...) -> Any:
    """A field of the right type: a string, a list, a finite float, or an int that is a count."""
    value = item.get(key)
    if value is None:
        if default is ...:
            raise ValueError(f"{key} is missing")
        return default
    if kind not in (int, float):
        valid = isinstance(value, kind)
    else:
        valid = type(value) in (int, float) and abs(value) < 1e300
        valid = valid and (kind is float or (0 <= value < 2**62 and value % 1 == 0))
    if not valid:
        wanted = {int: "a whole number, 0 or more", float: "a number", str: "a string", list: "a list"}[kind]
        raise ValueError(f"{key} must be {wanted}, not {value!r:.60}")
    return kind(value)
