"""Stream windows to a file that appears only when it is whole."""

from collections.abc import Iterable
from pathlib import Path

from reformer.data.formats.byte_streams import COMPRESSED
from reformer.data.formats.registry import named_format
from reformer.data.formats.sample_types import SAMPLE_TYPES
from reformer.data.formats.stream import Chunk, Stream
from reformer.files import StrPath, atomic_group

FORMATS = ("npz", "hdf5", "sigmf", *SAMPLE_TYPES)


def output_files(path: StrPath, format: str | None = None) -> list[Path]:
    """The files that `write_signals` would make, for `check_output`; it refuses the same bad formats."""
    return plan_output(Path(path), format)[1]


def write_signals(
    chunks: Iterable[Chunk],
    path: StrPath,
    *,
    count: int,
    format: str | None = None,
    overwrite: bool = False,
    synthetic: bool = True,
) -> list[Path]:
    """Write `count` windows, in chunks with the same classes, and return the files.

    `synthetic` marks as fakes the windows that have no mark yet.
    """
    format, files = plan_output(Path(path), format)
    with atomic_group(files, overwrite) as partial:
        stream = Stream(chunks, count, synthetic)
        if format == "npz":
            from reformer.data.formats.numpy_files import write_npz

            write_npz(stream, partial[0])
        elif format == "hdf5":
            from reformer.data.formats.hdf5 import write_hdf5

            write_hdf5(stream, partial[0])
        else:
            from reformer.data.formats.sigmf_out import window_metadata, write_sigmf

            write_sigmf(
                stream, count * stream.window, lambda: window_metadata(stream), format, files, partial
            )
    return files


def plan_output(path: Path, format: str | None) -> tuple[str, list[Path]]:
    """npz, hdf5 or a sample type, and the files to write, data first."""
    named, suffix = named_format(path), path.suffix.lower()
    if suffix in COMPRESSED:
        raise ValueError(f"cannot write {path}: outputs are written uncompressed")
    chosen = format.lower() if format else named
    if chosen not in FORMATS:
        raise ValueError(
            f"cannot tell how to write {path}: use a suffix or --format among {', '.join(FORMATS)}"
        )
    if named not in (None, chosen) and not (named == "sigmf" and chosen in SAMPLE_TYPES):
        raise ValueError(f"{path} is named as {named}, so it cannot be written as {chosen}")
    if chosen in ("npz", "hdf5"):
        return chosen, [path]
    if "sigmf" not in (named, chosen):
        return chosen, [path, path.with_name(f"{path.name}.sigmf-meta")]
    if named and not suffix.startswith(".sigmf"):
        raise ValueError(f"cannot write {path}: SigMF archives are written uncompressed, as .sigmf")
    stem = path.stem if named else path.name
    pair = [path.with_name(f"{stem}.sigmf-{kind}") for kind in ("data", "meta")]
    return "cf32" if chosen == "sigmf" else chosen, [path] if suffix == ".sigmf" else pair
