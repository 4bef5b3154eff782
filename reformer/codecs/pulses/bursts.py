"""From measured trains of pulses to their bursts, each with its tokens. An endless train is cut in pieces."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from reformer.codecs.bursts.heard import Heard
from reformer.codecs.pulses.shapes import Look
from reformer.codecs.pulses.trains import Train
from reformer.codecs.pulses.widths import Codebook, in_pairs

LONGEST_MESSAGE = 512  # pulses: a longer burst is an endless train
LEAST_PIECES, PIECE_PULSES = 4, (32, 256)  # that such a train is cut in, so that what recurs in it shows
MATCHED_TOKENS = 32  # of a train's start, that are sought again near its end
SAME_DURATION = 0.15  # a burst too weak to read takes the message of a clear one that is this near in length


def heard_bursts(
    trains: list[Train], looks: list[Look], book: Codebook
) -> tuple[list[Heard], list[np.ndarray], bool]:
    """Each burst with its tokens, and whether most pulses lie in endless trains."""
    heard, tokens, clear, chopped = [], [], [], 0
    for index, (train, look) in enumerate(zip(trains, looks, strict=True)):
        rises, falls, chip = train.rises, train.rises + train.widths, book.widths[index, 0]
        levels, frequencies = (
            look.levels / look.usual(look.levels),
            look.frequencies - look.usual(look.frequencies),
        )
        for number, (burst, own) in enumerate(zip(train.bursts, book.tokens[index], strict=True)):
            endless = _fills_capture(train)
            for pulses, piece in _pieces(own, book.on, endless):
                first, last = burst.start + pulses.start, burst.start + pulses.stop - 1
                piece, lead, tail = in_pairs(piece) if book.chips else (piece, 0, 0)
                size = max(falls[last] - rises[first], 1), len(piece)
                margins = -chip * lead, book.stretch[index] - chip * tail
                closing = rises[last + 1] - falls[last] if endless else math.nan
                heard.append(
                    Heard(index, rises[first], *size, *margins, levels[number], frequencies[number], closing)
                )
                tokens.append(piece)
                clear.append(train.clear[burst].all())
                chopped += len(pulses) * (2 * len(pulses) <= burst.stop - burst.start)
    _lend_messages(heard, tokens, np.array(clear))
    return heard, tokens, 2 * chopped > sum(len(train.runs) for train in trains)


def _fills_capture(train: Train) -> bool:
    """Whether it was under way as the recording began, and never pauses."""
    if len(train.bursts) > 1 or len(train.runs) < 3:
        return False
    period = np.diff(train.rises).max()
    return bool(max(train.rises[0], len(train.capture.samples) - train.runs[-1, 1]) <= period)


def _pieces(tokens: np.ndarray, on: np.ndarray, endless: bool) -> Iterator[tuple[range, np.ndarray]]:
    """The pulses and the tokens of a burst, or of each piece of a train.

    An `endless` one stops where it best goes on as it began, so that a stagger is unbroken in a loop.
    """
    firsts = np.r_[np.flatnonzero(np.diff(on[tokens], prepend=False) & on[tokens]), len(tokens)]
    count = len(firsts) - 1
    if endless:
        ends = np.arange(count - 1, count // 2 - 1, -1)[: PIECE_PULSES[1]]
        ahead = np.pad(tokens, (0, MATCHED_TOKENS), constant_values=-1)
        same = ahead[firsts[ends, None] + np.arange(MATCHED_TOKENS)] == ahead[:MATCHED_TOKENS]
        count = int(ends[same.cumprod(1).sum(1).argmax()])
    long = count > LONGEST_MESSAGE or (endless and count >= LEAST_PIECES * PIECE_PULSES[0])
    pieces = max(LEAST_PIECES, math.ceil(count / PIECE_PULSES[1])) if long else 1
    for first, stop in pairwise(np.linspace(0, count, pieces + 1).astype(int).tolist()):
        piece = tokens[firsts[first] : firsts[stop]]
        yield range(first, stop), piece[: np.flatnonzero(on[piece])[-1] + 1]


def _lend_messages(heard: list[Heard], tokens: list[np.ndarray], clear: np.ndarray) -> None:
    """Misreadings would be sent as they were read, under new noise. So faint bursts borrow their tokens."""
    lenders = np.flatnonzero(clear)
    sizes = np.array([len(tokens[i]) for i in lenders])
    common = np.array([np.sum(sizes == size) for size in sizes])
    for i in np.flatnonzero(~clear):
        if (near := abs(sizes / len(tokens[i]) - 1) < SAME_DURATION).any():
            lender = lenders[np.argmax(common * near)]
            tokens[i], heard[i] = (
                tokens[lender],
                heard[i]._replace(lead=heard[lender].lead, tail=heard[lender].tail),
            )
