"""The formats and their readers. A reader takes a path and options, and yields `Source`s without loading."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from reformer.data.formats.byte_streams import COMPRESSED, plain_name
from reformer.data.formats.raw import read_raw
from reformer.data.formats.sample_types import RAW_TYPES
from reformer.data.options import Options
from reformer.data.source import Source

# Format -> its reader's module and function, imported on first use.
READERS = {
    "csv": ("text_samples", "read_csv"),
    "hdf5": ("hdf5", "read_hdf5"),
    "mat": ("matlab", "read_mat"),
    "npy": ("numpy_files", "read_npy"),
    "npz": ("numpy_files", "read_npz"),
    "pt": ("torch_files", "read_pt"),
    "radioml2016": ("radioml2016", "read_pickle"),
    "sigmf": ("sigmf_in", "read_sigmf"),
    "wav": ("wav", "read_wav"),
}
SUFFIXES = {
    "cf32": (".cf32", ".cfile", ".fc32", ".complex", "_fc.raw"),  # the last is gqrx's
    "cf64": (".cf64", ".fc64"),
    "cs16": (".cs16", ".sc16", ".ci16", ".complex32s"),
    "cs8": (".cs8", ".sc8", ".ci8", ".complex16s"),
    "cu16": (".cu16", ".complex32u"),
    "cu8": (".cu8", ".complex16u"),
    "csv": (".csv", ".tsv", ".txt"),
    "hdf5": (".h5", ".hdf5"),
    "mat": (".mat",),
    "npy": (".npy",),
    "npz": (".npz",),
    "pt": (".pt",),
    "radioml2016": (".pkl", ".pickle"),
    "sigmf": (".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf.zip"),
    "wav": (".wav",),
}
AMBIGUOUS = (".iq", ".bin", ".dat", ".data", ".raw")


def named_format(path: Path) -> str | None:
    """The format that a file's name states."""
    name = plain_name(path).lower()
    return next((format for format, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def has_data_suffix(path: Path) -> bool:
    return named_format(path) is not None or plain_name(path).lower().endswith(AMBIGUOUS)


def read(path: Path, format: str, options: Options) -> Iterator[Source]:
    if path.stat().st_size == 0:
        raise ValueError("it is empty")
    if format in RAW_TYPES:
        insisted = options.format == named_format(path)
        return read_raw(path, format, check=not insisted)
    if path.suffix.lower() in COMPRESSED and format not in ("csv", "sigmf"):
        raise ValueError(f"compressed {format} files are not read: decompress it")
    module, function = READERS[format]
    return getattr(import_module(f"{__package__}.{module}"), function)(path, options)
