"""Receivers that judge whole recordings. They know their protocols, and share no code with ReFormer.

rtl_433 and dsdccx are other people's programs: Debian's packages rtl-433 and dsdcc.
"""

import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

# ETSI TS 102 361-1, table 9.2: voice and data from a base station, and from a mobile.
DMR_SYNCS = (0x755FD7DF75F7, 0xDFF57D75DF5D, 0x7F7D5DD57DFD, 0xD5D7F77FD757)
DMR_SYMBOL, DMR_SLOT = 10, 1440  # samples at 48 kS/s
# IEEE 802.11, the long training sequence on subcarriers -26 to 26.
LONG_TRAINING = "++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++"


def _rtl_433(x: np.ndarray, *options: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "recording_250k.cu8"
        np.clip(np.rint(x.astype(np.complex64).view(np.float32) * 128 + 127.5), 0, 255).astype(
            np.uint8
        ).tofile(path)
        return subprocess.run(
            ["rtl_433", "-r", path, *options], capture_output=True, text=True, check=True
        ).stdout


def devices(x: np.ndarray, *options: str) -> set[str]:
    """The models that rtl_433 decodes from a recording at 250 kS/s."""
    return {json.loads(line)["model"] for line in _rtl_433(x, "-F", "json", *options).splitlines()}


def pulse_trains(x: np.ndarray) -> list[np.ndarray]:
    """rtl_433's packages of 16 pulses or more, each (P, 2): pulse and gap in microseconds."""
    packages = _rtl_433(x, "-R", "0", "-w", "OOK:-").split(";end")
    rows = [
        [line.split() for line in text.splitlines() if line[:1].isdigit()]
        for text in packages
        if ";ook" in text
    ]
    return [np.array(each, float) for each in rows if len(each) >= 16]


def bursts_in(trains: list[np.ndarray], pause: float) -> list[np.ndarray]:
    """The widths, pulse and gap in turn, between gaps of `pause` or more. Lone sync pulses are left out."""
    pieces = [p for train in trains for p in np.split(train, np.flatnonzero(train[:-1, 1] >= pause) + 1)]
    return [piece.ravel()[:-1] for piece in pieces if len(piece) >= 8]


def payload(bursts: list[np.ndarray], limits: np.ndarray) -> bytes | None:
    """A recording's commonest burst, as which pulses and gaps are longer than their `limits` (2,)."""
    counts = Counter((burst > np.resize(limits, len(burst))).tobytes() for burst in bursts)
    return counts.most_common(1)[0][0] if counts else None


def _discriminator(x: np.ndarray) -> np.ndarray:
    x = signal.oaconvolve(x, signal.firwin(63, 0.3), "same")
    return np.angle(x[1:] * x[:-1].conj())


def dsdcc_syncs(x: np.ndarray) -> int:
    """The times that dsdccx locks to a DMR sync word, at 48 kS/s."""
    audio = np.clip(_discriminator(x) * 46000, -32000, 32000).astype("<i2").tobytes()
    command = ["dsdccx", "-i", "-", "-o", "-", "-n", "-fr", "-T3"]
    return subprocess.run(command, input=audio, capture_output=True, check=False).stderr.count(
        b"good sync found"
    )


def dmr_syncs(x: np.ndarray) -> np.ndarray:
    """The samples at which the discriminator's output correlates with a sync word to 0.95."""
    levels = ndimage.uniform_filter1d(_discriminator(x), DMR_SYMBOL // 2)
    taps = np.lib.stride_tricks.sliding_window_view(levels, 23 * DMR_SYMBOL + 1)[:, ::DMR_SYMBOL]
    taps = taps - taps.mean(1, keepdims=True)
    words = np.array([[1 - (word >> shift & 2) for shift in range(46, -1, -2)] for word in DMR_SYNCS])
    match = (taps @ words.T).max(1) / (np.linalg.norm(taps, axis=1) * np.sqrt(24) + 1e-12)
    return signal.find_peaks(match, 0.95, distance=24 * DMR_SYMBOL)[0]


def on_the_slots(syncs: np.ndarray) -> int:
    """How many sync words lie a whole number of time slots after the one before, to half a symbol."""
    slots = np.diff(syncs) / DMR_SLOT
    return int(np.sum(abs(slots - slots.round()) * DMR_SLOT <= DMR_SYMBOL / 2))


def burst_lengths(x: np.ndarray, smoothing: int = 16) -> np.ndarray:
    """In samples, of the whole runs above half the usual high magnitude."""
    envelope = ndimage.uniform_filter1d(abs(x), smoothing)
    on = envelope > np.quantile(envelope, 0.9) / 2
    edges = np.flatnonzero(np.diff(on))[int(on[0]) :]
    return np.diff(edges)[::2]


def mode_s_replies(x: np.ndarray) -> list[bytes]:
    """At 2 MS/s: the first 56 bits after each Mode S preamble, where nearly all have one chip on."""
    m = np.lib.stride_tricks.sliding_window_view(abs(x), 16 + 112)
    pulses, spaces = m[:, [0, 2, 7, 9]], m[:, [4, 5, 11, 12, 13, 14]]
    shaped = (pulses > m[:, [1, 1, 6, 8]]).all(1) & (pulses[:, 1:] > m[:, [3, 8, 10]]).all(1)
    shaped &= spaces.max(1) < pulses.mean(1) * 2 / 3
    found, last = [], -m.shape[1]
    for place in np.flatnonzero(shaped):
        chips, level = m[place, 16:].reshape(-1, 2), pulses[place].mean()
        one_on = (chips.max(1) > level / 2) & (abs(chips.sum(1) / np.median(chips.sum(1)) - 1) < 0.7)
        if place >= last + m.shape[1] and one_on.mean() >= 0.95 and abs(np.diff(chips)).mean() > level / 4:
            found.append(np.packbits(chips[:, 0] > chips[:, 1]).tobytes())
            last = place
    return found


def wifi_packets(x: np.ndarray) -> list[int]:
    """At 20 MS/s, where the long training symbols start in each packet that a standard receiver locks to.

    Schmidl and Cox's plateau on the short symbols finds a packet and its carrier. Both long symbols must then
    correlate to 0.7 with the standard's, 64 samples apart and where the short ones say.
    """
    bins = np.zeros(64)
    bins[np.arange(-26, 27)] = ["-0+".index(sign) - 1 for sign in LONG_TRAINING]
    long = np.fft.ifft(bins) / np.linalg.norm(np.fft.ifft(bins))
    lagged = np.convolve(x[16:] * x[:-16].conj(), np.ones(48), "valid")
    energy = np.convolve((abs(x[16:]) ** 2 + abs(x[:-16]) ** 2) / 2, np.ones(48), "valid")
    plateau = np.diff(abs(lagged) > 0.75 * energy + 1e-12, prepend=False, append=False)
    found = []
    for first, stop in np.flatnonzero(plateau).reshape(-1, 2):
        near = x[stop : stop + 288]
        if stop - first >= 64 and len(near) == 288:
            near = near * np.exp(-1j * np.angle(lagged[first:stop].sum()) / 16 * np.arange(288))
            views = np.lib.stride_tricks.sliding_window_view(near, 64)
            # Between two samples, a symbol's correlation is shared by both.
            match = abs(views @ long.conj()) / (np.linalg.norm(views, axis=1) + 1e-12)
            match = np.hypot(match[1:], match[:-1])
            both = np.minimum(match[:-64], match[64:])
            if both.max() > 0.7:
                found.append(int(stop + both.argmax()))
    return found


def wifi_starts(x: np.ndarray) -> int:
    """How many packets begin, by their power alone, early enough for a whole preamble."""
    power = ndimage.uniform_filter1d(abs(x[:-400]) ** 2, 12)
    on = ndimage.binary_opening(power > np.quantile(power, 0.7) / 60, np.ones(200))
    return int(np.sum(on[1:] & ~on[:-1]))
