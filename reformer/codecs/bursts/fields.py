"""Divide messages of one length into fields that can be drawn apart.

A place that is the same in all messages is fixed. The others vary, each on its own unless it is tied to
another. A few messages prove little, so near places are taken for tied sooner than far ones.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from scipy import stats
from scipy.sparse.csgraph import connected_components

NEAR = 8  # symbols
WORD = 8  # symbols: a run of varying ones that is no longer is one number, such as a button's or a nibble
NIBBLE = 4  # symbols
CHANCE = 0.01  # that any pair of a message's places is taken for tied when none is
MOST_PLACES = 512  # that are tested for ties


def fields_of(messages: np.ndarray) -> np.ndarray:
    """The field of each place of different `messages` (D, U), or -1 where they all agree."""
    places = np.flatnonzero((messages != messages[0]).any(0))
    fields = np.full(messages.shape[1], -1)
    fields[places] = np.arange(len(places))
    if not 1 < len(places) <= MOST_PLACES:
        return fields
    values = np.stack([np.unique(column, return_inverse=True)[1] for column in messages[:, places].T], 1)
    information, choices = _mutual_information(values), values.max(0)
    entropy, pairs = information.diagonal(), len(places) * (len(places) - 1) / 2
    # The G-test: 2 D times the information is chi-squared where two places are independent.
    proven = stats.chi2.sf(2 * len(values) * information, choices[:, None] * choices) < CHANCE / pairs

    run = np.r_[0, (np.diff(places) > 1).cumsum()]
    in_word = np.bincount(run)[run] <= WORD
    near = (abs(places[:, None] - places) <= NEAR) & in_word[:, None] & in_word
    exact = near & (information > np.maximum(entropy[:, None], entropy) - 1e-9)
    # Words that are tied anywhere stay whole, as a command does with its check.
    linked = ((proven | exact) & (run[:, None] != run)).any(1)
    whole = (run[:, None] == run) & in_word & np.isin(run, run[linked])
    # Neighbours that never leave their usual values together may be the keys of a pad.
    unusual = values != stats.mode(values).mode
    exclusive = near & np.diag(~(unusual[:, 1:] & unusual[:, :-1]).any(0), 1)
    fields[places] = connected_components(
        proven | exact | whole | exclusive | _twin_nibbles(places, values), directed=False
    )[1]
    return fields


def _twin_nibbles(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(V, V): the places of near nibbles that divide the messages alike, as a command and its check do.

    Longer words differ in all of a few messages by chance, which is no sign of a tie.
    """
    tied, nibbles = np.zeros((len(places),) * 2, bool), defaultdict(list)
    for word in np.split(np.arange(len(places)), np.flatnonzero(np.diff(places) >= NIBBLE) + 1):
        if np.ptp(places[word]) < NIBBLE:
            _, firsts, which = np.unique(values[:, word], True, True, axis=0)
            nibbles[firsts[which].tobytes()].append(word)
    for words in nibbles.values():
        for first, second in pairwise(words):
            both = np.r_[first, second]
            tied[np.ix_(both, both)] |= places[second[0]] - places[first[-1]] <= NEAR
    return tied


def _mutual_information(values: np.ndarray) -> np.ndarray:
    """(V, V) in nats, between the columns of whole numbers (D, V). The diagonal holds their entropies."""
    firsts = np.r_[0, (values.max(0) + 1).cumsum()]
    marks = np.zeros((len(values), firsts[-1]))
    np.put_along_axis(marks, values + firsts[:-1], 1, 1)
    joint, single = marks.T @ marks / len(values), marks.mean(0)
    terms = joint * np.log(np.where(joint > 0, joint / np.outer(single, single), 1))
    return np.add.reduceat(np.add.reduceat(terms, firsts[:-1], 0), firsts[:-1], 1)
