"""Whether a receiver has found symbols: its error must grow when it is mistuned.

The control is the same windows, received at a wrong symbol rate. It shares the signal's distribution and
the receiver's freedom to fit a short window, and lacks only the symbols.
"""

import numpy as np

LEAST_OPENING = 0.15  # the error's RMS must be e^0.15 times smaller, 1.3 dB, however many symbols there are
SEARCH_LUCK = 2.5  # over the root of the symbol count: what the best of all hypotheses gains on noise
LEAST_NEWS = 0.1  # share of the symbols: random bits have 0.5, and a tone none


def news(decisions: np.ndarray, on: np.ndarray) -> np.ndarray:
    """How many of each window's decisions the best short period, of up to 8 symbols, fails to foretell."""
    lags = range(1, int(np.clip(on.shape[1] // 4, 4, 8)) + 1)
    changes = [(decisions[:, lag:] != decisions[:, :-lag]) & on[:, lag:] & on[:, :-lag] for lag in lags]
    return np.min([changed.sum(1) for changed in changes], 0)


def wrong_rate(rate: float, symbols: float) -> float:
    """A rate that slips by two symbols or more over `symbols`, and is no simple fraction of the true one."""
    return rate * (1 + max(0.087, 2 / symbols))


def opens(error: np.ndarray, mistuned: np.ndarray, symbols: float) -> bool:
    """From each window's RMS error. The better half of the windows decides, as the rest may be idle."""
    better = (len(error) + 1) // 2
    opening = np.log(np.sort(mistuned)[:better] / np.sort(error)[:better])
    luck = SEARCH_LUCK / (symbols * better) ** 0.5
    return bool(opening.min() > 0 and np.median(opening) > LEAST_OPENING + luck)
