"""From the tokens of real bursts to `Messages`: which of them repeat each other, and what is kept of each."""

from collections import Counter, defaultdict

import numpy as np
import torch

from reformer.codecs.bursts.fields import fields_of
from reformer.codecs.bursts.messages import OPEN, Messages, as_choice
from reformer.codecs.bursts.recurring import shared
from reformer.codecs.bursts.schedule import Schedule

VARIANT = (
    0.25  # of its tokens: a burst that differs less from a repeated one is that message, ended or misread
)
LEAST_VARIANT = 8  # tokens
REPEAT_ERRORS, REPEAT_SLIP = 0.1, 3  # of symbols and in symbols, by which two readings of one message differ
RECENT = 8  # messages of its transmission, that a burst may repeat
MOST_CHOICES = 64
DATA_SHARE = 0.1  # of all pairs of tokens: a pair that is as common is a data symbol


class Writer:
    """Collects the choices that patterns refer to."""

    def __init__(self) -> None:
        self.rows: list[tuple[np.ndarray, int]] = [(np.zeros(1, int), 0)]
        self.known: dict[tuple[bytes, int], int] = {}

    def choice(self, tokens: np.ndarray, field: int) -> int:
        row = self.known.setdefault((tokens.tobytes(), field), len(self.rows))
        if row == len(self.rows):
            self.rows.append((tokens, field))
        return as_choice(row)

    def messages(self, patterns: list[np.ndarray]) -> Messages:
        counts = [len(tokens) for tokens, _ in self.rows]
        choices = np.array([np.pad(tokens, (0, max(counts) - len(tokens))) for tokens, _ in self.rows])
        parts = np.concatenate(patterns), choices, counts, [field for _, field in self.rows]
        return Messages(*(torch.tensor(np.asarray(part), dtype=torch.long) for part in parts))


def keyed_content(
    bursts: list[np.ndarray], schedule: Schedule, endless: bool, forget: bool, rng: np.random.Generator
) -> tuple[Writer, list[np.ndarray], np.ndarray]:
    """Patterns for bursts whose symbols are pairs of tokens, and the burst that each one repeats.

    Messages of one length are recombined field by field. If they are pieces of an `endless` train, or mostly
    of different lengths, they keep what recurs and get random symbols elsewhere.
    """
    writer, originals = Writer(), _originals(bursts, schedule.transmission.numpy())
    families: dict[int, dict[bytes, np.ndarray]] = defaultdict(dict)
    for index in np.unique(originals):
        families[len(bursts[index])][bursts[index].tobytes()] = bursts[index]
    lone = [size for size, family in families.items() if len(family) == 1]
    total = sum(size * len(family) for size, family in families.items())
    if forget or endless or (len(lone) >= 3 and 2 * sum(lone) > total):
        return writer, _with_random_symbols(bursts, schedule.capture.numpy(), forget, writer, rng), originals

    patterns = {
        size: _recombined(np.array(list(each.values())), writer, rng) for size, each in families.items()
    }
    varied = []
    for tokens, original in zip(bursts, (bursts[i] for i in originals), strict=True):
        own = np.repeat(_pairs(tokens) != _pairs(original[: len(tokens)]), 2)[: len(tokens)]
        varied.append(np.where(own, tokens, patterns[len(original)][: len(tokens)]))
    return writer, varied, originals


def _pairs(tokens: np.ndarray) -> np.ndarray:
    """A number for each two tokens along the last axis. A last one alone counts as a pair."""
    padded = np.pad(tokens + 1, [(0, 0)] * (tokens.ndim - 1) + [(0, tokens.shape[-1] % 2)])
    return padded[..., ::2] << 16 | padded[..., 1::2]


def _originals(bursts: list[np.ndarray], transmissions: np.ndarray) -> np.ndarray:
    originals = np.arange(len(bursts))
    for members in np.split(originals.copy(), np.flatnonzero(np.diff(transmissions)) + 1):
        firsts = {bursts[i].tobytes(): i for i in members[::-1]}
        counts = Counter(bursts[i].tobytes() for i in members).most_common(RECENT)
        repeated = [firsts[name] for name, count in counts if count > 1]
        repeated.sort(key=lambda first: -len(bursts[first]))
        for i in members:
            like = (j for j in repeated if _is_variant(bursts[i], bursts[j]))
            originals[i] = next(like, firsts[bursts[i].tobytes()])
    return originals


def _is_variant(tokens: np.ndarray, original: np.ndarray) -> bool:
    """A transmitter may stop in the middle of a repeat."""
    return (
        LEAST_VARIANT <= len(tokens) <= len(original) and np.mean(tokens != original[: len(tokens)]) < VARIANT
    )


def _recombined(family: np.ndarray, writer: Writer, rng: np.random.Generator) -> np.ndarray:
    """Each field's values are stored in an order of their own, so no column is a real message."""
    family = family[rng.permutation(len(family))[:MOST_CHOICES]]
    pattern, fields = family[0].copy(), np.repeat(fields_of(_pairs(family)), 2)[: family.shape[1]]
    for field in np.unique(fields[fields >= 0]):
        values = family[rng.permutation(len(family))]
        for place in np.flatnonzero(fields == field):
            pattern[place] = writer.choice(np.ascontiguousarray(values[:, place]), int(field))
    return pattern


def _with_random_symbols(
    bursts: list[np.ndarray], captures: np.ndarray, forget: bool, writer: Writer, rng: np.random.Generator
) -> list[np.ndarray]:
    """To `forget`, every data symbol is drawn, and all as often. Rarer pairs, as of a sync, are timing."""
    symbols = np.concatenate([tokens[: len(tokens) // 2 * 2].reshape(-1, 2) for tokens in bursts])
    if not len(symbols):
        return bursts
    if forget:
        alphabet, counts = np.unique(symbols, axis=0, return_counts=True)
        alphabet = alphabet[counts >= min(DATA_SHARE * counts.sum(), np.sort(counts)[-2:][0])][:MOST_CHOICES]
        drawn = [np.isin(_pairs(tokens), _pairs(alphabet)) for tokens in bursts]
        for mask, tokens in zip(drawn, bursts, strict=True):
            mask[-1] |= len(tokens) % 2 == 1 and tokens[-1] in alphabet[:, 0]
    else:
        alphabet = symbols[rng.permutation(len(symbols))[:MOST_CHOICES]]
        names, numbers = np.unique(np.concatenate([_pairs(tokens) for tokens in bursts]), return_inverse=True)
        numbered = np.split(numbers, np.cumsum([(len(tokens) + 1) // 2 for tokens in bursts])[:-1])
        drawn = [~mask for mask in shared(numbered, captures, np.arange(len(names))[None])]
    halves, longest = alphabet.T.copy(), max(map(len, bursts))
    random = np.array([writer.choice(halves[place % 2], place // 2) for place in range(longest)])
    return [
        np.where(np.repeat(mask, 2)[: len(b)], random[: len(b)], b)
        for mask, b in zip(drawn, bursts, strict=True)
    ]


def symbol_content(
    bursts: list[np.ndarray],
    schedule: Schedule,
    weights: np.ndarray,
    symmetries: np.ndarray,
    forget: bool,
) -> tuple[Messages, np.ndarray]:
    """For bursts of a modulation: messages that keep what is shared, and the burst that each one repeats.

    The prior draws the rest, unless a message is repeated and must come out the same each time.
    """
    bursts, originals, slips = list(bursts), np.arange(len(bursts)), np.zeros(len(bursts), int)
    transmissions = schedule.transmission.numpy()
    for i in range(len(bursts)):
        earlier = np.unique(originals[:i][transmissions[:i] == transmissions[i]])[-RECENT:]
        for j in earlier:
            if found := _as_repeat(bursts[i], bursts[j], symmetries):
                originals[i], (bursts[i], slips[i]) = j, found
                break
    masks = shared(bursts, schedule.capture.numpy(), symmetries)
    writer, repeated = Writer(), np.bincount(originals)[originals] > 1
    codes = np.searchsorted(
        weights.cumsum(), (np.arange(4 * len(weights)) + 0.5) / (4 * len(weights)) * weights.sum()
    )
    patterns = []
    for tokens, mask, slip, again in zip(bursts, masks, slips, repeated, strict=True):
        rest = (
            [writer.choice(codes, place + slip + REPEAT_SLIP) for place in range(len(tokens))]
            if again
            else OPEN
        )
        patterns.append(np.where(mask & (not forget), tokens, rest))
    return writer.messages(patterns), originals


def _as_repeat(
    tokens: np.ndarray, original: np.ndarray, symmetries: np.ndarray
) -> tuple[np.ndarray, int] | None:
    """`tokens` in the original's numbering, and the place there of the first; None if they differ."""
    if abs(len(tokens) - len(original)) > 2 * REPEAT_SLIP or len(tokens) < 8 * REPEAT_SLIP:
        return None
    inner = np.arange(REPEAT_SLIP, min(len(tokens), len(original)) - REPEAT_SLIP)
    slips = np.arange(-REPEAT_SLIP, REPEAT_SLIP + 1)
    errors = (symmetries[:, None, tokens[inner]] != original[inner + slips[:, None]]).mean(2)
    turn, slip = np.unravel_index(errors.argmin(), errors.shape)
    return (symmetries[turn, tokens], int(slips[slip])) if errors.min() < REPEAT_ERRORS else None
