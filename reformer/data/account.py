"""Count what a load leaves out, and refuse to lose a class in silence.

`position` gives each chosen class its index, and `found` holds its number of windows.
"""

from collections import Counter

import numpy as np

from reformer.data.cut import Cut
from reformer.data.labels import UNLABELLED
from reformer.data.source import Notes, Source, printable


def count_unlabelled(sources: list[Source], notes: Notes) -> None:
    for kind, stored in (("windows", True), ("recordings", False)):
        counts = Counter[str]()
        for source in sources:
            if bool(source.window) == stored:
                counts[source.file] += int((source.spans.labels == UNLABELLED).sum())
        if counts.total():
            most = printable(counts.most_common(1)[0][0])
            notes.losses.append(f"Left out {counts.total()} unlabelled {kind}, as in {most}")


def count_overlap(cuts: list[Cut], position: dict[str, int], found: np.ndarray, notes: Notes) -> list[str]:
    """Note the samples that several classes claimed, and return the classes that this left with no window."""
    overlap = Counter[str]()
    for each in cuts:
        overlap.update({name: count for name, count in each.spans.overlap.items() if name in position})
    lost = [name for name in overlap if not found[position[name]]]
    if lost and not found.any():
        raise ValueError(
            printable(
                f"{cuts[0].source.file}: the annotations of {lost} overlap, with no separate frequency "
            )
            + "bands, and leave no window: give them bands, or pass a smaller --window (window=)"
        )
    if overlap:
        rest = printable(f"; no window is left of {lost}") if lost else ""
        notes.losses.append(f"Left out {overlap.total()} annotated samples where classes overlap{rest}")
    return lost


def count_short(
    cuts: list[Cut], position: dict[str, int], found: np.ndarray, overlapped: list[str], notes: Notes
) -> None:
    """Note what is shorter than a window, and refuse to lose a class that way."""
    short = 0
    for each in cuts:
        sizes, labels = each.spans.stop - each.spans.first, each.spans.labels
        for label in np.unique(labels[(sizes < each.window) & (labels != UNLABELLED)]):
            if (name := each.classes[label]) in position and name not in overlapped:
                if not found[position[name]]:
                    raise ValueError(
                        f"{printable(each.source.file)}: class {name!r} is in stretches of at most "
                        f"{sizes[labels == label].max()} samples, too short for a window of "
                        f"{each.window}: pass a smaller --window (window=), or choose other --classes"
                    )
                short += int((sizes[labels == label] < each.window).sum())
    if not found.any():
        raise ValueError(f"{printable(cuts[0].source.file)}: there are no windows of {list(position)}")
    if short:
        notes.losses.append(f"Left out {short} recordings or annotations shorter than a window")


def count_idle(
    cuts: list[Cut], position: dict[str, int], found: np.ndarray, notes: Notes
) -> dict[str, float]:
    """Note how many windows were idle, and return their share of each class."""
    idle = np.zeros(len(position), np.int64)
    for each in cuts:
        if each.idle and (name := each.classes[each.spans.labels[0]]) in position:
            idle[position[name]] += each.idle
    if dropped := idle.sum():
        total = dropped + found.sum()
        notes.remarks.append(
            f"Dropped {dropped} of {total} windows ({dropped / total:.0%}) as idle; --keep-idle keeps them"
        )
    return dict(zip(position, (idle / np.maximum(idle + found, 1)).tolist(), strict=True))
