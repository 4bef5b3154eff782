"""The class of a file that has no labels, from its folders or its name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath
from unicodedata import normalize

from reformer.data.formats.byte_streams import plain_name
from reformer.data.options import Options
from reformer.data.source import printable

# Names that sort the captures of a class, and are not classes: the parts of a split, and occasions.
_SPLIT = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|eval|dev|holdout)([-_ ]?(set|data))?", re.I)
_OCCASION = re.compile(
    r"(day|week|session|run|take|fold|batch|part|set|split|shard|trial|site|location|rx|receiver|snr)"
    r"([-_ =]*[-+]?\d.*|[-_ ]\w|(?-i:[A-Z]))"
    r"|[-+]?\d+[-_ ]?(db|m|ft)|(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d.*"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|indoors?|outdoors?|near|far|raw|clean|noisy",
    re.I,
)
_ORDER = r"(2|4|8|16|32|64|128|256|512|1024|2048)"
_MODULATION = re.compile(
    rf"(pi.?4.?)?({_ORDER}[-_]?)?(d?[bq]psk|oqpsk|a?psk|qam|pam|ask|ook|(g|cp)?fsk|g?msk|ofdm|c4fm|lora"
    rf"|(wb|nb)?fm|am([-_][ds]sb.*)?)([-_]?{_ORDER})?",
    re.I,
)
# A counter, a date, a frequency or a rate, and all that follows it.
_NUMBERS = re.compile(r"[_ ]\(?-?\d[\d.-]*([kmg]?(hz|sps)?|db)\)?([_ ].*)?$|-\d+$", re.I)
_ADVICE = "pass --label-from (label_from=) as"


def class_names(names: list[str], root: str, options: Options) -> list[str | None]:
    """The class of each file, by its path within the folder `root`; None if the path gives none."""
    paths = [PurePosixPath(normalize("NFC", name)) for name in names]  # macOS stores accents apart
    root = normalize("NFC", root)
    if pattern := options.label_pattern:
        return [match[1] or None if (match := pattern.search(str(path))) else None for path in paths]
    if options.label_from == "name":
        return [_named(path) for path in paths]
    if options.label_from == "parent":
        return [path.parent.name or root for path in paths]
    folders = [path.parts[:-1] for path in paths]
    if options.label_from == "folder":
        return _at(0, folders) if any(folders) else [root] * len(paths)

    level, sure = _class_level(folders)
    if not sure and (named := _by_names(paths)):
        return named
    return [root] * len(paths) if level is None else _at(level, folders)


def _at(level: int, folders: list[tuple[str, ...]]) -> list[str | None]:
    return [parts[level] if len(parts) > level else None for parts in folders]


def _all(pattern: re.Pattern[str], names: Collection[str]) -> bool:
    return all(pattern.fullmatch(name) for name in names)


def _sorts(names: Collection[str]) -> bool:
    return all(_SPLIT.fullmatch(name) or _OCCASION.fullmatch(name) for name in names)


def _numbered(names: Collection[str]) -> bool:
    """Whether they differ only in their numbers."""
    return len({re.sub(r"\d+", "0", name) for name in names}) == 1


def _class_level(folders: list[tuple[str, ...]]) -> tuple[int | None, bool]:
    """The depth of the class folders, and whether they surely are that: several, and no occasions."""
    levels = [set(filter(None, _at(level, folders))) for level in range(max(map(len, folders)))]
    named = [level for level, names in enumerate(levels) if not _sorts(names)]
    if varied := [level for level in named if len(levels[level]) > 1]:
        if len(varied) > 1 and not _all(_MODULATION, levels[varied[0]]) and not _numbered(levels[varied[1]]):
            _refuse_crossed(folders, *varied[:2])
        return varied[0], True
    if named and all(len(parts) > named[0] for parts in folders):
        return named[0], False
    level = next((level for level, names in enumerate(levels) if not _all(_SPLIT, names)), None)
    return level, False


def _refuse_crossed(folders: list[tuple[str, ...]], upper: int, lower: int) -> None:
    """Where the same subfolders recur in several folders, either may be the classes."""
    pairs = {(parts[upper], parts[lower]) for parts in folders if len(parts) > lower}
    recurring = sorted(name for name, times in Counter(inner for _, inner in pairs).items() if times > 1)
    if len(recurring) > 1:
        outer = sorted({outer for outer, _ in pairs})
        raise ValueError(
            printable(f"the classes could be the folders {outer[:3]} or their subfolders {recurring[:3]}: ")
            + f"{_ADVICE} folder for the top ones, parent for the lowest, or a pattern"
        )


def _named(path: PurePosixPath) -> str:
    """A file's name without the date before it or the numbers after it."""
    stem = PurePosixPath(plain_name(path)).stem
    name = re.sub(r"^(\d[\d-]{2,}[_ ])+(?=.)", "", stem)
    if _MODULATION.fullmatch(name):
        return name
    short = _NUMBERS.sub("", name)
    return (short if short != name else name.rstrip("0123456789")) or stem


def _by_names(paths: list[PurePosixPath]) -> list[str | None] | None:
    """The classes that the files' names give, where the folders give none."""
    names = [_named(path) for path in paths]
    if len(set(names)) < 2 or _sorts(set(names)):
        return None
    if _all(_MODULATION, set(names)):
        return list(names)
    series = defaultdict(set)  # a name -> the counters that follow it
    for name, path in zip(names, paths, strict=True):
        if counter := re.fullmatch(rf"{re.escape(name)}[-_ ]?(\d{{1,5}})(\.[a-z].*)", path.name, re.I):
            series[name].add(int(counter[1]))
    counters = [number for numbers in series.values() for number in numbers]
    if len(series) > 1 and (len(set(counters)) < len(counters) or min(map(len, series.values())) > 1):
        raise ValueError(
            printable(f"the files' names could be their classes, {sorted(series)[:3]}: ")
            + f"{_ADVICE} name if they are, or as parent for their folder"
        )
    return None
