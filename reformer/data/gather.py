"""Turn what the user names into sources, each with its file, its tuning and its classes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from reformer.data.fields import MARKS, RECORDED
from reformer.data.find import find_files
from reformer.data.formats import registry
from reformer.data.formats.arrays import from_memory, from_objects
from reformer.data.formats.byte_streams import plain_name
from reformer.data.formats.sample_types import RAW_TYPES
from reformer.data.naming import class_names
from reformer.data.options import Options
from reformer.data.sidecar_labels import Files, apply_sidecars
from reformer.data.signals import Signals
from reformer.data.source import Notes, Source, blame, printable
from reformer.data.tuning import named_tuning


def gather(data: Any, options: Options, notes: Notes) -> list[Source]:
    if isinstance(data, str | os.PathLike):
        return _from_path(Path(data).expanduser(), options, notes)
    sources = list(_in_memory(data, options))
    _refuse_missing_key(sources, options)
    for source in sources:
        source.spans.classes = ["signal"] if source.spans.classes is None else source.spans.classes
    return sources


def _in_memory(data: Any, options: Options) -> Iterator[Source]:
    arrays = isinstance(data, tuple) and len(data) in (2, 3) and hasattr(data[0], "__array__")
    if isinstance(data, Signals):
        known = {"labels": data.labels, "classes": data.classes, "sample_rate": data.sample_rate}
        yield from_memory(data.iq, **known, **data.fields())
    elif arrays or isinstance(data, Mapping) or hasattr(data, "__array__"):
        yield from_objects(data, options)
    elif hasattr(data, "__getitem__") or hasattr(data, "__iter__"):
        from reformer.data.formats.torchsig_sets import read_objects

        yield from read_objects(data, options.per_class)
    else:
        raise TypeError(
            f"cannot load signals from a {type(data).__name__}: pass a path, arrays or a data set"
        )


def _from_path(root: Path, options: Options, notes: Notes) -> list[Source]:
    found = find_files(root, options)
    files: Files = {}
    for path, format in found.formats.items():
        with blame(path):
            files[path] = list(registry.read(path, format, options))
        for source in files[path]:
            source.file = str(path)
            source.recording = path.relative_to(root).as_posix() if root.is_dir() else path.name
    if root.is_dir():
        files = _most_real(files, notes)

    unused = found.sidecars
    if not options.label_from_path:
        unused = apply_sidecars(files, found.sidecars, options, alone=not root.is_dir())
    if root.is_dir() and (passed := sorted(found.passed + unused)):
        notes.remarks.append(f"Passed over {len(passed)} (notes, links, hidden, empty): {_some(passed)}")
    for path, sources in files.items():
        for source in sources:
            _tune(source, path, found.formats[path], options)
    _name(files, root, options)
    return [source for sources in files.values() for source in sources]


def _some(paths: list[Path]) -> str:
    return ", ".join(printable(path.name) for path in paths[:3]) + ", ..." * (len(paths) > 3)


def _most_real(files: Files, notes: Notes) -> Files:
    """Without the generated windows, if there are more real ones: fakes are often written beside captures."""

    def marks(source: Source) -> np.ndarray:
        return source.spans.fields.get("synthetic", np.full(len(source.spans.first), RECORDED))

    present = {mark for sources in files.values() for source in sources for mark in np.unique(marks(source))}
    if len(present) < 2:
        return files
    best = min(present, key=MARKS.index)
    kept, touched, count = {}, [], 0
    for path, sources in files.items():
        generated = [marks(source) != best for source in sources]
        for source, mask in zip(sources, generated, strict=True):
            if mask.any():
                source.spans = source.spans.only(~mask)
        if lost := sum(int(mask.sum()) for mask in generated):
            touched.append(path)
            count += lost
        if not lost or any(len(source.spans.first) for source in sources):
            kept[path] = sources
    notes.losses.append(
        f"Left out {count} generated windows (fakes) beside real ones, in {_some(touched)}; "
        "name such a file itself to load it"
    )
    return kept


def _tune(source: Source, path: Path, format: str, options: Options) -> None:
    """Take from a recording's name what the file itself does not state."""
    if source.window:
        return
    named = named_tuning(Path(plain_name(path)).stem)
    if not (named.bare_rate and (options.sample_rate or format not in RAW_TYPES)):
        source.sample_rate = source.sample_rate or named.sample_rate
    source.state("center_frequency", named.center_frequency)


def _name(files: Files, root: Path, options: Options) -> None:
    """Give the class of its folder or name to each file that names none."""
    sources = [source for each in files.values() for source in each]
    _refuse_missing_key(sources, options)
    nameless = any(source.spans.classes is None for source in sources)
    numbers = [_lone_number(source) for source in sources]
    recurring = all(numbers) and len(set(numbers)) < len(numbers)
    if not (nameless or recurring or options.label_from_path):
        return

    names: list[str | None] = [normalize("NFC", Path(plain_name(root)).stem)] * len(sources)
    if root.is_dir() or options.label_from_path:
        folder = (root if root.is_dir() else root.parent).resolve().name
        names = class_names([source.recording for source in sources], folder, options)
    # A number is no label if it is the only one in its class folder, and recurs in another.
    pairs = {(name, number) for name, number in zip(names, numbers, strict=True) if number}
    local = len({name for name, _ in pairs}) == len(pairs) > len({number for _, number in pairs})
    for source, name, number in zip(sources, names, numbers, strict=True):
        if source.spans.classes is None or (number and (local or options.label_from_path)):
            if name is None and options.label_pattern:
                raise ValueError(f"{printable(source.file)}: its path does not match --label-from")
            if name is None:
                raise ValueError(
                    f"{printable(source.file)}: it has no labels and lies beside the class folders: "
                    "move it into one"
                )
            source.spans.classes = [name]


def _refuse_missing_key(sources: list[Source], options: Options) -> None:
    if options.label_key and (nameless := [source for source in sources if source.spans.classes is None]):
        raise ValueError(
            printable(f"{nameless[0].file}: it has no array or column named {options.label_key!r}; ")
            + "--label-from also takes folder, parent, name, or a pattern with a group in ()"
        )


def _lone_number(source: Source) -> str | None:
    """The label of a file whose only one is a number, such as y = 0."""
    classes = source.spans.classes or []
    return classes[0] if len(classes) == 1 and classes[0].isdecimal() else None
