"""Find the data files at a path, each one's format, and the class that its folder gives it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reformer.data.formats.raw import SAMPLE_TYPES
from reformer.data.formats.registry import AMBIGUOUS, READERS, named_format
from reformer.data.source import blame, printable


class File(NamedTuple):
    path: Path
    format: str
    name: str  # within the folder that was asked for
    folder: str | None  # its class if it has no labels; None where it lies beside the class folders


def find_files(root: Path, format: str | None) -> tuple[list[File], list[Path]]:
    """The files to read, and what was passed over: notes, hidden files and empty folders."""
    if format is not None and (format := format.lower()) not in (known := [*SAMPLE_TYPES, *READERS]):
        raise ValueError(f"unknown format {format!r}: choose from {', '.join(known)}")
    if not root.exists():
        raise FileNotFoundError(f"{printable(root)} does not exist")
    if root.is_file():
        path = _described(_metas_of(root)).get(root, root)
        return [File(path, _format(path, format, True), path.name, root.stem)], []
    if not root.is_dir():
        raise ValueError(f"{printable(root)} is neither a file nor a folder")

    entries = list(_walk(root, {root.resolve()}))
    paths = [path for path in entries if _is_data(path)]
    tables = {
        path for path in entries if path.name == "metadata.csv" and path.with_name("info.json").exists()
    }
    used = set(_described([path for path in paths if path.suffix.lower() == ".sigmf-meta"]))
    used |= {path for path in paths if path.suffix == ".npy" and path.with_name("metadata.csv") in tables}
    paths = sorted({*paths, *tables} - used)
    if not paths:
        raise ValueError(
            f"{printable(root)} holds no data files; raw ones need a suffix such as .cf32 or .iq"
        )
    override = all(named_format(path) for path in paths)  # otherwise `format` is for the ambiguous files
    flat = all(path.parent == root for path in paths)
    files = []
    for path in paths:
        inside = path.relative_to(root)
        folder = root.resolve().name if flat else inside.parts[0] if len(inside.parts) > 1 else None
        kind = "torchsig-npy" if path in tables else _format(path, format, override)
        files.append(File(path, kind, inside.as_posix(), folder))
    return files, sorted({*entries} - {*paths} - used)


def input_files(*paths: Path | None) -> list[Path]:
    """Every file that loading `paths` may read, for `check_output`."""
    files: list[Path] = []
    for path in filter(None, paths):
        if path.is_dir():
            files += _walk(path, {path.resolve()})
        else:
            pairs = _described(_metas_of(path))
            files += [path, *pairs, *pairs.values()]
    return files


def _metas_of(path: Path) -> list[Path]:
    names = (path.name, path.stem)
    metas = [path.with_name(name + suffix) for name in names for suffix in (".sigmf-meta", ".SIGMF-META")]
    return [meta for meta in metas if meta.is_file()]


def _is_data(path: Path) -> bool:
    """A broken link counts, so that it is refused and not passed over."""
    named = named_format(path) is not None or path.suffix.lower() in AMBIGUOUS
    return named and not path.name.startswith(".") and (path.is_file() or not path.exists())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Files, and the folders that are empty or not entered: hidden ones, and links to one seen already."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith(".") and path.resolve() not in seen:
            seen.add(path.resolve())
            yield from list(_walk(path, seen)) or [path]
        else:
            yield path


def _described(metas: list[Path]) -> dict[Path, Path]:
    """Data file -> the SigMF metadata file that it is read through."""
    described = {}
    for meta in metas:
        from reformer.data.formats.sigmf_in import data_file

        with blame(meta):
            described[data_file(meta)] = meta
    return described


def _format(path: Path, format: str | None, override: bool) -> str:
    named = named_format(path)
    if format and (named is None or (override and named in SAMPLE_TYPES)):
        return format
    if named:
        return named
    from reformer.data.formats.radioml2016 import MAGIC

    with path.open("rb") as file:
        if path.suffix.lower() == ".dat" and file.read(8).startswith(MAGIC):
            return "radioml2016"
    raise ValueError(
        f"{printable(path)}: its name does not say what type its samples are: "
        f"pass --format (format=) as one of {', '.join(SAMPLE_TYPES)}"
    )
