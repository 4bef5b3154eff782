"""One reader for each file format. A reader takes a path and yields `Source`s, without loading them."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from reformer.data.formats.raw import SAMPLE_TYPES, read_raw
from reformer.data.source import Source

# Format -> its reader's module and function, imported on first use.
READERS = {
    "hdf5": ("hdf5", "read_hdf5"),
    "mat": ("matlab", "read_mat"),
    "npy": ("numpy_files", "read_npy"),
    "npz": ("numpy_files", "read_npz"),
    "radioml2016": ("radioml2016", "read_pickle"),
    "sigmf": ("sigmf_in", "read_sigmf"),
    "torchsig-npy": ("torchsig_sets", "read_npy_folder"),
    "wav": ("wav", "read_wav"),
}
SUFFIXES = {
    "cf32": (".cf32", ".cfile", ".fc32", ".complex"),
    "cf64": (".cf64", ".fc64"),
    "cs16": (".cs16", ".sc16", ".ci16", ".complex32s"),
    "cs8": (".cs8", ".sc8", ".ci8", ".complex16s"),
    "cu16": (".cu16", ".complex32u"),
    "cu8": (".cu8", ".complex16u"),
    "hdf5": (".h5", ".hdf5"),
    "mat": (".mat",),
    "npy": (".npy",),
    "npz": (".npz",),
    "radioml2016": (".pkl", ".pickle"),
    "sigmf": (".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"),
    "wav": (".wav",),
}
AMBIGUOUS = (".iq", ".bin", ".dat", ".data", ".raw")


def named_format(path: Path) -> str | None:
    """The format that a file's name states."""
    name = path.name.lower()
    return next((format for format, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def read(path: Path, format: str) -> Iterator[Source]:
    if not path.is_dir() and path.stat().st_size == 0:
        raise ValueError("it is empty")
    if format in SAMPLE_TYPES:
        return read_raw(path, format)
    module, function = READERS[format]
    return getattr(import_module(f"{__package__}.{module}"), function)(path)
