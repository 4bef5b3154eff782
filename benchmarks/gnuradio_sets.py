#!/usr/bin/python3
"""Two labelled sets from GNU Radio's modulators and channel models, for `benchmarks.outside`.

/usr/bin/python3 benchmarks/gnuradio_sets.py FOLDER [--per-class 300] [--window 1024] [--snr-db 18] [--seed 0]

It runs on the Python that has GNU Radio 3.10 (Debian: `apt install gnuradio`), and imports nothing of
ReFormer.

gnuradio_radioml.npz  RadioML 2016's eleven classes at 8 samples a symbol, with drifting clocks and Rician
fading. gnuradio_radios.npz   PSK, QAM, offset QPSK, FSK and OFDM, with compression, phase noise, echoes and
clock error.

One run of a flow graph is one recording: it has a channel of its own, and gives five windows.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from gnuradio import analog, blocks, channels, digital, gr
from gnuradio import filter as filters

Random = np.random.Generator
Transmitter = Callable[[Random, int], np.ndarray]  # at least so many samples

WINDOWS_A_RECORDING = 5
SETTLING = 1500  # samples at each end of a recording, where the filters fill and drain
FILTER_PHASES = 32
AUDIO_RATE = 44_100


def flow(samples: np.ndarray, *stages: object) -> np.ndarray:
    """Bytes, floats or complex samples through a chain of blocks that ends in complex ones."""
    sources = {"i": blocks.vector_source_b, "f": blocks.vector_source_f, "c": blocks.vector_source_c}
    top, output = gr.top_block(), blocks.vector_sink_c()
    top.connect(sources[samples.dtype.kind](samples.tolist()), *stages, output)
    top.run()
    return np.asarray(output.data())


def ring(order: int) -> np.ndarray:
    return np.exp(1j * np.linspace(0, 2 * np.pi, order, endpoint=False))


def line(order: int) -> np.ndarray:
    return np.arange(1 - order, order, 2) + 0j


def square(order: int) -> np.ndarray:
    side = line(round(order**0.5))
    return np.add.outer(side, 1j * side).ravel()


def shaped(points: np.ndarray, sps: int, rng: Random, count: int, rolloff: float = 0.35) -> np.ndarray:
    """Random points through a polyphase root-raised-cosine filter of 11 symbols."""
    taps = filters.firdes.root_raised_cosine(FILTER_PHASES, FILTER_PHASES, 1, rolloff, 11 * FILTER_PHASES)
    return flow(
        rng.choice(points, count // sps + 16), filters.pfb_arb_resampler_ccf(sps, taps, FILTER_PHASES)
    )


def offset_qpsk(rng: Random, count: int) -> np.ndarray:
    plain = shaped(square(4), 4, rng, count)
    return plain.real[2:] + 1j * plain.imag[:-2]


def packed_bits(modulator: Callable[[int], object], sps: int, rng: Random, count: int) -> np.ndarray:
    return flow(rng.integers(256, size=count // (8 * sps) + 2), modulator(sps))


def cpfsk(rng: Random, count: int) -> np.ndarray:
    return flow(rng.integers(2, size=count // 8 + 1), analog.cpfsk_bc(k=0.5, ampl=1, samples_per_sym=8))


def four_level_fsk(rng: Random, count: int) -> np.ndarray:
    """As DMR: a roll-off of 0.2 and an index of 0.27."""
    deviation = shaped(line(4), 8, rng, count, rolloff=0.2).real
    return flow(deviation, analog.frequency_modulator_fc(0.27 * np.pi / 8))


def ofdm(rng: Random, count: int) -> np.ndarray:
    """As 802.11a's data symbols: 16QAM on 48 of 64 subcarriers, four pilots and a prefix of 16."""
    carriers = np.arange(-32, 32)
    values = rng.choice(square(16), (count // 80 + 1, 64)) * ((carriers != 0) & (abs(carriers) <= 26))
    values[:, np.isin(abs(carriers), (7, 21))] = 3.2
    bodies = np.fft.ifft(np.fft.ifftshift(values, 1)).ravel()
    return flow(
        bodies, blocks.stream_to_vector(gr.sizeof_gr_complex, 64), digital.ofdm_cyclic_prefixer(64, 80)
    )


def speech(rng: Random, count: int, oversampling: float = 1) -> np.ndarray:
    """Noise up to 2.6 kHz whose loudness comes and goes like syllables, at a multiple of the audio rate."""
    frequency = np.fft.rfftfreq(count, 1 / (AUDIO_RATE * oversampling))
    sound = np.fft.irfft(np.fft.rfft(rng.normal(size=count)) / np.sqrt(1 + (frequency / 2600) ** 8), count)
    syllables = np.arange(count) / (AUDIO_RATE * oversampling * rng.uniform(0.04, 0.11)) + rng.random()
    return 0.3 * sound / sound.std() * abs(np.sin(np.pi * syllables))


RADIOML: dict[str, Transmitter] = {
    "BPSK": partial(shaped, ring(2), 8),
    "QPSK": partial(shaped, ring(4), 8),
    "8PSK": partial(shaped, ring(8), 8),
    "PAM4": partial(shaped, line(4), 8),
    "QAM16": partial(shaped, square(16), 8),
    "QAM64": partial(shaped, square(64), 8),
    "GFSK": partial(packed_bits, partial(digital.gfsk_mod, sensitivity=0.1, bt=0.35), 8),
    "CPFSK": cpfsk,
    "WBFM": lambda rng, count: flow(speech(rng, count // 5 + 100), analog.wfm_tx(AUDIO_RATE, 5 * AUDIO_RATE)),
    "AM-DSB": lambda rng, count: speech(rng, count, 4.5) + (1 + 0j),
    "AM-SSB": lambda rng, count: flow(speech(rng, count, 4.5), filters.hilbert_fc(401)),
}
RADIOS: dict[str, Transmitter] = {
    "qpsk": partial(shaped, ring(4), 4),
    "8psk": partial(shaped, ring(8), 4),
    "16qam": partial(shaped, square(16), 4),
    "64qam": partial(shaped, square(64), 4),
    "oqpsk": offset_qpsk,
    "gmsk": partial(packed_bits, partial(digital.gmsk_mod, bt=0.3), 4),
    "gfsk": partial(packed_bits, partial(digital.gfsk_mod, sensitivity=0.32 * np.pi / 4, bt=0.5), 4),
    "4fsk": four_level_fsk,
    "ofdm": ofdm,
}


def fading(sent: np.ndarray, rng: Random) -> np.ndarray:
    """At 200 kS/s: clock and carrier walk by up to 50 and 500 Hz, and three paths fade at 1 Hz."""
    walks = (0.01, 50, 0.01, 500)  # the step and the bound of each
    paths = ([0, 0.9, 1.7], [1, 0.8, 0.3], 8)  # delays in samples, magnitudes, and taps to interpolate them
    rician = (8, 1, True, 4)  # sinusoids, Doppler, a line of sight, and its K factor
    return flow(
        sent, channels.dynamic_channel_model(200e3, *walks, *rician, *paths, 0, int(rng.integers(1, 2**31)))
    )


def hardware(sent: np.ndarray, rng: Random) -> np.ndarray:
    """Rapp's amplifier, an oscillator's random walk, two echoes, and errors of carrier and clock."""
    saturation = rng.uniform(1.5, 2.5)
    amplified = sent * (1 + abs(sent / saturation) ** 4) ** (-1 / 4)
    oscillator = np.exp(1j * rng.normal(scale=0.006, size=len(sent)).cumsum())
    channel = channels.channel_model(
        noise_voltage=0,
        frequency_offset=rng.uniform(-2e-3, 2e-3),
        epsilon=1 + rng.uniform(-200e-6, 200e-6),
        taps=[1, *rng.normal(scale=0.1, size=4).view(complex)],
    )
    return flow(amplified * oscillator, channel)


SETS = {"gnuradio_radioml": (RADIOML, fading), "gnuradio_radios": (RADIOS, hardware)}


def unit_power(samples: np.ndarray) -> np.ndarray:
    return samples / np.linalg.norm(samples) * len(samples) ** 0.5


def recording(
    transmit: Transmitter, channel: Callable, rng: Random, window: int, snr_db: float
) -> np.ndarray:
    """(5, window): one window from each fifth of a recording, at a mean magnitude of 1."""
    fifth = 4 * window
    length = WINDOWS_A_RECORDING * fifth
    received = channel(unit_power(transmit(rng, length + 2 * SETTLING)), rng)[SETTLING : SETTLING + length]
    noise = rng.normal(scale=10 ** (-snr_db / 20) / 2**0.5, size=2 * length).view(complex)
    received = unit_power(received) * np.exp(1j * rng.uniform(0, 2 * np.pi)) + noise
    starts = np.arange(0, length, fifth) + rng.integers(fifth - window, size=WINDOWS_A_RECORDING)
    windows = received[starts[:, None] + np.arange(window)]
    return windows / abs(windows).mean(1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--per-class", type=int, default=300, help="windows")
    parser.add_argument("--window", type=int, default=1024, help="samples")
    parser.add_argument("--snr-db", type=float, default=18, help="in the full band")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    takes = np.arange(args.per_class) // WINDOWS_A_RECORDING
    for name, (transmitters, channel) in SETS.items():
        rng, iq = np.random.default_rng(args.seed), []
        for transmit in transmitters.values():
            recordings = [recording(transmit, channel, rng, args.window, args.snr_db) for _ in set(takes)]
            iq.append(np.concatenate(recordings)[: args.per_class])
        labels = np.repeat(np.arange(len(iq)), args.per_class)
        path = args.folder / f"{name}.npz"
        np.savez(
            path,
            iq=np.concatenate(iq).astype(np.complex64),
            labels=labels,
            classes=list(transmitters),
            recording=labels * args.per_class + np.tile(takes, len(iq)),
        )
        print(path)


if __name__ == "__main__":
    main()
