"""Find the samples, the labels and the tuning among a container's arrays, by their names."""

import posixpath
import re
from collections.abc import Mapping

from reformer.data.formats.layout import Array
from reformer.data.options import Options

# Our name for an array -> the names that it goes by, as `plain` spells them, the likeliest first.
ALIASES = {
    "iq": ("iq", "x", "data", "signals", "samples"),
    "labels": ("labels", "label", "y"),
    "classes": ("classes", "classnames"),
    "snr_db": ("snrdb", "snr", "snrs", "z"),
    "frequency_offset": ("frequencyoffset",),
    "sample_rate": ("samplerate", "fs", "samprate", "samplingrate", "samplingfrequency", "sampleratehz"),
    "sample_interval": ("sampleinterval", "xdelta"),
    "center_frequency": (
        *("centerfrequency", "centrefrequency", "centerfreq", "centrefreq"),
        *("fc", "cntrfreq", "inputcenter"),
    ),
    "recording": ("recording",),
    "start": ("start",),
    "synthetic": ("synthetic",),
}
FIELDS = {alias: name for name, aliases in ALIASES.items() for alias in aliases}
I_NAMES, Q_NAMES = (
    ("i", "re", "real", "inphase", "idata"),
    ("q", "im", "imag", "imaginary", "quadrature", "qdata"),
)


def plain(name: str) -> str:
    """A name without its letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_samples(arrays: Mapping[str, Array], options: Options) -> list[str]:
    """The name of the I/Q array, or those of I and of Q. Arrays in groups are named as paths."""
    if options.array and not _is_generated(arrays):
        if len(chosen := _named(arrays, plain(posixpath.basename(options.array)), options.array)) != 1:
            raise ValueError(f"it has no single array named {options.array!r} among {sorted(arrays)}")
        return chosen

    long = [key for key, array in arrays.items() if array.size > 1]
    complexes = [key for key in long if arrays[key].is_complex]
    named = next(filter(None, (_named(arrays, alias) for alias in ALIASES["iq"])), [])
    named = [key for key in named if key in complexes or 2 in arrays[key].shape or not complexes]
    halves = [key for names in (I_NAMES, Q_NAMES) for alias in names for key in _named(arrays, alias)]
    if not named and not complexes and len(halves) == 2 and _key(halves[0]) in I_NAMES:
        return halves
    unknown = [key for key in long if _key(key) not in FIELDS]
    if len(found := named or complexes or unknown or long) != 1:
        raise ValueError(f"which of {sorted(found or arrays)} holds the I/Q? Name it with --array (array=)")
    return found


def find_fields(arrays: Mapping[str, Array], samples: list[str], options: Options) -> dict[str, str]:
    """Our name -> the container's, for what it holds besides the samples."""
    others = {key: array for key, array in arrays.items() if key not in samples and not array.is_complex}
    fields = {}
    for name, aliases in ALIASES.items():
        if name == "labels" and options.label_key and not _is_generated(arrays):
            aliases = (plain(options.label_key),)
        for alias in aliases:
            found = _named(others, alias)
            beside = [
                key for key in found if posixpath.dirname(key) in (posixpath.dirname(samples[0]), samples[0])
            ]
            if name != "iq" and len(beside or found) == 1:
                fields[name] = (beside or found)[0]
                break
    return fields


def _is_generated(arrays: Mapping[str, Array]) -> bool:
    """Fakes have our names, though a command reads them with the options of the real signals."""
    return "synthetic" in arrays


def _key(name: str) -> str:
    return plain(posixpath.basename(name))


def _named(arrays: Mapping[str, Array], alias: str, exactly: str = "") -> list[str]:
    """The arrays of that name: those outside any group if there are some."""
    found = [exactly] if exactly in arrays else [key for key in arrays if _key(key) == alias]
    return [key for key in found if "/" not in key] or found
