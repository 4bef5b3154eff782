"""From annotations to spans; those that overlap in time are separated by their frequency bands."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from reformer.data.source import Spans

MAX_AT_ONCE = 256
NO_BAND = (math.nan, math.nan)


class Annotation(NamedTuple):
    first: int
    stop: int
    label: str
    band: tuple[float, float] = NO_BAND  # cycles a sample


def to_spans(annotations: Iterable[Annotation]) -> Spans:
    """Samples that two classes claim, with no bands to tell them apart, are left out of both."""
    kept: list[Annotation] = []
    running: list[int] = []
    filtered: set[int] = set()
    clashes: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for new in sorted(each._replace(label=normalize("NFC", each.label)) for each in annotations):
        running = [i for i in running if kept[i].stop > new.first]
        if len(running) >= MAX_AT_ONCE:
            raise ValueError(f"more than {MAX_AT_ONCE} annotations overlap at sample {new.first}")
        first = new.first
        for i in running:
            old = kept[i]
            if old.band[1] <= new.band[0] or new.band[1] <= old.band[0]:
                filtered |= {i, len(kept)}
            elif old.label == new.label:  # the same samples marked twice are loaded once
                first = max(first, min(old.stop, new.stop))
            else:
                for index in (i, len(kept)):
                    clashes[index].append((new.first, min(old.stop, new.stop)))
        running.append(len(kept))
        kept.append(new._replace(first=first))

    position = {name: i for i, name in enumerate(dict.fromkeys(each.label for each in kept))}
    rows, bands, overlap = [], [], Counter[str]()
    for i, each in enumerate(kept):
        pieces = _without(each, clashes[i]) if i in clashes else [(each.first, each.stop)]
        rows += [(*piece, position[each.label]) for piece in pieces]
        bands += [each.band if i in filtered else NO_BAND] * len(pieces)
        if i in clashes:
            overlap[each.label] += each.stop - each.first - sum(stop - first for first, stop in pieces)
    firsts, stops, labels = np.array(rows, np.int64).reshape(-1, 3).T
    band = np.array(bands).reshape(-1, 2) if filtered else None
    return Spans(firsts, stops, labels, list(position), band, overlap=overlap)


def _without(annotation: Annotation, holes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    pieces, first = [], annotation.first
    for start, stop in [*sorted(holes), (annotation.stop, annotation.stop)]:
        if start > first:
            pieces.append((first, start))
        first = max(first, stop)
    return pieces
