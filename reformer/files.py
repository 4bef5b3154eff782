"""Output files that appear whole or not at all, and never in an input's place."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]


def check_output(path: StrPath, overwrite: bool, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before any work is done, an output that is an input, exists already or cannot be written."""
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise OSError(f"{path} is a folder or a device: name a file to write")
        for source in map(Path, inputs):
            if source.exists() and (source.samefile(target) or target.is_relative_to(source.resolve())):
                raise ValueError(f"{path} is an input, and inputs are never replaced: choose another output")
        if not overwrite:
            raise FileExistsError(f"{path} already exists: pass --overwrite (overwrite=True) to replace it")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}: {target.parent}") from error


@contextmanager
def atomic(path: StrPath, overwrite: bool = False) -> Iterator[Path]:
    """Yield a hidden name beside `path`, with its suffix, that takes its place if the block succeeds."""
    with atomic_group([path], overwrite) as (partial,):
        yield partial


@contextmanager
def atomic_group(paths: Sequence[StrPath], overwrite: bool = False) -> Iterator[list[Path]]:
    """`atomic` for files that belong together: none is renamed until all are on the disk."""
    for path in paths:
        check_output(path, overwrite)
    targets = [Path(os.path.realpath(path)) for path in paths]
    partials = [
        target.with_name(f".partial-{secrets.token_hex(6)}{Path(path).suffix}")
        for path, target in zip(paths, targets, strict=True)
    ]
    try:
        yield partials
        for path, target, partial in zip(paths, targets, partials, strict=True):
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            check_output(path, overwrite)  # a long job gives another writer time to take the name
            if target.exists():
                shutil.copymode(target, partial)
        for target, partial in zip(targets, partials, strict=True):
            partial.replace(target)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            raise OSError(error.errno, os.strerror(error.errno), str(paths[0])) from error
        raise
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


def is_model(path: Path) -> bool:
    """Whether a file is named as safetensors, or begins as ours do."""
    if path.suffix.lower() == ".safetensors" or not path.is_file():
        return path.suffix.lower() == ".safetensors"
    with path.open("rb") as file:
        return file.read(64)[8:].startswith(b'{"__metadata__":{"reformer"')
