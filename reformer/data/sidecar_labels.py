"""Give sources the labels that lie beside their files, in an array or a table."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

import numpy as np

from reformer.data.convert import as_rate
from reformer.data.fields import as_per_window
from reformer.data.formats.byte_streams import plain_name
from reformer.data.formats.label_table import LabelTable, read_label_table
from reformer.data.formats.registry import named_format
from reformer.data.labels import UNLABELLED, as_labels
from reformer.data.options import Options
from reformer.data.sidecars import ARRAY_FORMATS, UNREAD_TABLES, bare_array, key, role
from reformer.data.source import LONGEST_WINDOW, Source, blame, stored_windows

Files = dict[Path, list[Source]]


def apply_sidecars(files: Files, sidecars: list[Path], options: Options, alone: bool) -> list[Path]:
    """Label the files that have no labels of their own, and return the sidecars that were of no use.

    alone: one file was asked for, so a table beside it may be about others.
    """
    in_folder, with_key = defaultdict(list), defaultdict(list)
    for path in sorted(files, key=str):  # TorchSig's order
        with_key[path.parent, key(path)].append(path)
        for folder in path.parents:
            in_folder[folder].append(path)
    class_lists = {path.parent: path for path in sidecars if role(path) == "classes"}

    def nameless(paths: list[Path]) -> Files:
        return {path: files[path] for path in paths if all(s.spans.classes is None for s in files[path])}

    unused, listed = [], []
    # Labels come last, since only nameless files are served; and the nearest and most specific first.
    for sidecar in sorted(
        sidecars, key=lambda path: (role(path) == "labels", -len(path.parts), not key(path))
    ):
        partners = with_key[sidecar.parent, key(sidecar)]
        below = nameless(partners if partners and key(sidecar) else in_folder[sidecar.parent])
        own = nameless(partners or [path for path in below if path.parent == sidecar.parent])
        with blame(sidecar):
            if named_format(sidecar) in ARRAY_FORMATS:
                used = _apply_array(sidecar, _sources(own), class_lists.get(sidecar.parent))
            elif sidecar.suffix.lower() in UNREAD_TABLES:
                if used := bool(own):
                    raise ValueError(
                        "labels are not read from such a file: save it as CSV, or pass --label-from"
                    )
            else:
                table = _apply_table(sidecar, below, own, options, stranger=alone and not partners)
                listed += list(below) if table and table.files is not None else []
                used = table is not None
        unused += [sidecar] * (not used)
    for source in _sources(nameless(listed)):  # no table has a row for them
        source.label(UNLABELLED, [])
    return unused


def _sources(files: Files) -> list[Source]:
    return [source for sources in files.values() for source in sources]


def _apply_array(path: Path, sources: list[Source], class_list: Path | None) -> bool:
    if not sources or role(path) == "classes":
        return bool(sources)
    if len(sources) > 1:
        raise ValueError("it could belong to several files: name it as its own, as in a.npy and a_labels.npy")
    values, count = np.atleast_1d(bare_array(path).whole()), len(sources[0].spans.first)
    if role(path) == "snr_db":
        sources[0].state("snr_db", as_per_window("snr_db", values, count))
    else:
        _deal(sources, *as_labels(values, class_list and bare_array(class_list).whole(), count), {})
    return True


def _apply_table(path: Path, below: Files, own: Files, options: Options, stranger: bool) -> LabelTable | None:
    """The table, if it was of use. It may name any file `below` it; if it names none, it is about its `own`.

    stranger: it lies beside a file that is loaded alone, and is not named after it.
    """
    names, sources = _FileNames(path.parent, below), _sources(own or below)
    count = sum(len(source.spans.first) for source in sources)
    if not below or (
        stranger and count == 1 and not any(_stem(file.name).encode() in path.read_bytes() for file in below)
    ):
        return None
    table = read_label_table(path, options.label_key, lambda cell: bool(names.matches(cell)), count)
    if table is None:
        return None
    if table.files is not None:
        _by_name(table, table.files, names, below)
    elif stranger and (len(table.labels) != count or count == 1):
        return None
    elif table.torchsig:
        _deal(_sources(below), *as_labels(table.labels), table.numbers, split=True)
    elif not own:
        return None  # a list of the class folders
    elif len(sources) > 1:
        raise ValueError("it could belong to several files: add a column named file, with their names")
    else:
        _deal(sources, *as_labels(table.labels), table.numbers)
    return table


def _stem(name: str) -> str:
    return PurePosixPath(plain_name(PurePosixPath(name))).stem


class _FileNames:
    """The files that a cell may name: by the end of their path, with their suffix or without."""

    def __init__(self, folder: Path, paths: Collection[Path]) -> None:
        self.paths: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in paths:
            *folders, name = self._parts(path.relative_to(folder).as_posix())
            for each in {name, _stem(name), name.replace(".sigmf-meta", ".sigmf-data")}:
                for skipped in range(len(folders) + 1):
                    self.paths[(*folders[skipped:], each)].append(path)

    def matches(self, cell: str) -> list[Path]:
        parts = self._parts(cell)
        return next((self.paths[parts[i:]] for i in range(len(parts)) if parts[i:] in self.paths), [])

    @staticmethod
    def _parts(name: str) -> tuple[str, ...]:
        return PurePosixPath(normalize("NFC", name).replace("\\", "/")).parts


def _by_name(table: LabelTable, cells: list[str], names: _FileNames, files: Files) -> None:
    """A file has one row, or a row for each of its windows."""
    rows_of: dict[Path, list[int]] = defaultdict(list)
    for row, cell in enumerate(cells):
        if len(matches := names.matches(cell)) > 1:
            raise ValueError(f"{cell!r} names {len(matches)} files: give its folder and suffix too")
        rows_of[matches[0]].append(row)
    for path, rows in rows_of.items():
        for source in files[path]:
            if len(rows) != len(source.spans.first) and len({table.labels[row] for row in rows}) > 1:
                raise ValueError(f"it gives {path.name} different labels: keep one row for it")
            used = rows if len(rows) == len(source.spans.first) else rows[:1]
            numbers = {name: [values[row] for row in used] for name, values in table.numbers.items()}
            _deal([source], *as_labels([table.labels[row] for row in used]), numbers)


def _deal(
    sources: list[Source],
    labels: np.ndarray,
    classes: list[str],
    numbers: dict[str, Any],
    split: bool = False,
) -> None:
    """Give rows to `sources` in turn: one to each, or one to each of their windows.

    A recording with several rows is so many windows end to end. With `split` it is, whatever their length.
    """
    each, spare = divmod(len(labels), len(sources))
    for source in sources:
        divides = source.window is None and each and not spare and source.length % each == 0
        if divides and (split or (each > 1 and source.length // each <= LONGEST_WINDOW)):
            _split(source, each)
    counts = [1 if len(labels) == len(sources) else len(source.spans.first) for source in sources]
    if len(labels) != sum(counts):
        raise ValueError(f"it has {len(labels)} labels for {sum(counts)} windows: it needs one row for each")

    for source, stop, count in zip(sources, np.cumsum(counts), counts, strict=True):
        source.label(labels[stop - count : stop], classes)
        for name, column in numbers.items():
            values = np.array(column[stop - count : stop])
            known = np.unique(values[~np.isnan(values)])
            if name == "sample_rate" and len(known) > 1:
                raise ValueError(f"it gives one file several sample rates: {known.tolist()}")
            if name == "sample_rate" and len(known):
                source.sample_rate = source.sample_rate or as_rate(known[0])
            elif len(known):
                source.state(name, values)


def _split(source: Source, count: int) -> None:
    size, fields = source.length // count, source.spans.fields
    source.spans, source.unannotated = stored_windows(count, size, source.open).spans, False
    source.window = size if size <= LONGEST_WINDOW else None
    for name, values in fields.items():
        source.state(name, values[0])
