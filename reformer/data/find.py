"""Find the data files at a path, each one's format, and the files that describe them."""

from pathlib import Path
from typing import NamedTuple

from reformer.data.formats.byte_streams import open_plain
from reformer.data.formats.radioml2016 import MAGIC
from reformer.data.formats.registry import READERS, has_data_suffix, named_format
from reformer.data.formats.sample_types import RAW_TYPES, SAMPLE_TYPES
from reformer.data.formats.text_samples import holds_samples
from reformer.data.options import Options
from reformer.data.sidecars import find_sidecars, sidecars_of
from reformer.data.source import blame, printable
from reformer.data.walk import walk

# Documents, pictures, code and models. A file of any other kind may be a capture that we cannot read.
_NOTES = (
    *(".md", ".rst", ".txt", ".log", ".pdf", ".html", ".doc", ".docx", ".odt", ".xlsx", ".pptx", ".tex"),
    *(".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".xml", ".db"),
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".fig", ".safetensors"),
    *(".py", ".pyc", ".ipynb", ".m", ".sh", ".grc", ".c", ".cpp", ".h", "readme", "license", "makefile"),
)
_SMALLEST_CAPTURE = 256  # bytes: a window of 128 samples of 8 bits


class Found(NamedTuple):
    formats: dict[Path, str]  # of the data files
    sidecars: list[Path]
    passed: list[Path]  # notes, hidden files, empty folders and second names


def find_files(root: Path, options: Options) -> Found:
    if options.format not in (None, *(known := [*RAW_TYPES, *READERS])):
        raise ValueError(f"unknown format {options.format!r}: choose from {', '.join(known)}")
    if not root.exists():
        raise FileNotFoundError(f"{printable(root)} does not exist")
    if root.is_file():
        path = _described(_metas_of(root)).get(root, root)
        # Raw samples are sometimes saved as .txt.
        misnamed = named_format(path) == "csv" and not holds_samples(path, Options(analytic=True))
        format = options.format if misnamed and options.format else _format(path, options.format, True)
        return Found({path: format}, sidecars_of(root), [])
    if not root.is_dir():
        raise ValueError(f"{printable(root)} is neither a file nor a folder")

    files, passed = walk(root)
    if broken := [path for path in files if not path.exists() and not _is_note(path)]:
        raise ValueError(f"{printable(broken[0])} is a link that leads nowhere: mend or remove it")
    files = [path for path in files if path.is_file()]
    sidecars = find_sidecars(files)
    used = {*sidecars, *_described([path for path in files if path.suffix.lower() == ".sigmf-meta"])}
    paths = [path for path in files if path not in used and _is_data(path, options)]
    passed = sorted({*passed, *files} - {*paths} - used)
    if not paths:
        raise ValueError(
            f"{printable(root)} holds no data files; raw ones need a suffix such as .cf32 or .iq"
        )
    _refuse_lost_class(root, paths, passed, options)
    override = all(named_format(path) for path in paths)  # otherwise `format` is for the ambiguous files
    return Found({path: _format(path, options.format, override) for path in paths}, sidecars, passed)


def input_files(*paths: Path | None) -> list[Path]:
    """Every file that loading `paths` may read, for `check_output`."""
    files: list[Path] = []
    for path in (path.expanduser() for path in paths if path):
        if path.is_dir():
            files += (file for part in walk(path) for file in part if file.is_file())
        elif path.is_file():
            pairs = _described(_metas_of(path))
            files += [path, *pairs, *pairs.values(), *sidecars_of(path)]
    return files


def _is_data(path: Path, options: Options) -> bool:
    return holds_samples(path, options) if named_format(path) == "csv" else has_data_suffix(path)


def _is_note(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower().endswith(_NOTES)


def _refuse_lost_class(root: Path, paths: list[Path], passed: list[Path], options: Options) -> None:
    """Refuse a folder beside those with data that holds what may be captures, but none that is read."""
    with_data = {folder for path in paths for folder in path.parents}
    with_classes = {folder.parent for folder in with_data if folder != root}
    linked_to = {path.resolve() for path in paths if path.is_symlink()}
    for path in passed:
        folder = next((f for f in path.parents if f.parent in with_data), root)
        if path.parent in with_data or folder.parent not in with_classes or _is_note(path):
            continue
        if (not path.is_symlink() and path.resolve() in linked_to) or (
            options.classes and folder.name not in options.classes
        ):
            continue
        if path.is_symlink() and (path.is_dir() or _is_data(path, options)):
            cause = "only links to files that other folders hold, so their class is in doubt"
        elif path.is_file() and path.stat().st_size >= _SMALLEST_CAPTURE:
            cause = f"{path.name} and nothing that can be read as I/Q"
        else:
            continue
        raise ValueError(
            printable(f"{folder} holds {cause}: mend that, move it away, or choose others with --classes")
        )


def _metas_of(path: Path) -> list[Path]:
    names = (path.name, path.stem)
    metas = [path.with_name(name + suffix) for name in names for suffix in (".sigmf-meta", ".SIGMF-META")]
    return [meta for meta in metas if meta.is_file()]


def _described(metas: list[Path]) -> dict[Path, Path]:
    """Data file -> the SigMF metadata file that it is read through."""
    described = {}
    for meta in metas:
        from reformer.data.formats.sigmf_metadata import data_file

        with blame(meta):
            described[data_file(meta)] = meta
    return described


def _format(path: Path, format: str | None, override: bool) -> str:
    named = named_format(path)
    if format and (named is None or (override and named in SAMPLE_TYPES)):
        return format
    if named:
        return named
    with blame(path), open_plain(path) as file:
        if path.suffix.lower() == ".dat" and file.read(8).startswith(MAGIC):
            return "radioml2016"
    raise ValueError(
        f"{printable(path)}: its name does not say what it holds: pass --format (format=) as one of "
        f"{', '.join(SAMPLE_TYPES)} for bare samples, or {', '.join(READERS)}"
    )
