#!/usr/bin/python3
"""GNU Radio's modulators with its channel model, in windows a second of CPU time, as JSON.

It runs on the Python that has GNU Radio 3.10, for `benchmarks.simulators`, and imports nothing of ReFormer.
Each flow graph streams into a null sink, with no Python between windows and one channel for all of them.
"""

import json
import os
import time
from collections.abc import Callable

import numpy as np
from gnuradio import blocks, channels, digital, fft, gr
from gnuradio import filter as filters

WINDOW, WINDOWS, SAMPLES_A_SYMBOL = 1024, 8000, 4


def psk() -> list[object]:
    """A plain interpolating filter, which is faster than the resampler in `generic_mod`."""
    taps = filters.firdes.root_raised_cosine(1, SAMPLES_A_SYMBOL, 1, 0.35, 11 * SAMPLES_A_SYMBOL)
    points = np.exp(2j * np.pi * np.arange(256) / 8)
    return [
        digital.chunks_to_symbols_bc(points.tolist()),
        filters.interp_fir_filter_ccf(SAMPLES_A_SYMBOL, taps),
    ]


def ofdm() -> list[object]:
    """16QAM on all of 64 subcarriers, with a prefix of 16."""
    points = digital.constellation_16qam().points() * 16
    spectra = [digital.chunks_to_symbols_bc(points), blocks.stream_to_vector(gr.sizeof_gr_complex, 64)]
    return [*spectra, fft.fft_vcc(64, False, []), digital.ofdm_cyclic_prefixer(64, 80)]


MODULATORS: dict[str, Callable[[], list[object]]] = {
    "8psk": psk,
    "gmsk": lambda: [digital.gmsk_mod(SAMPLES_A_SYMBOL, bt=0.3)],
    "ofdm": ofdm,
}


def rate(modulator: list[object]) -> float:
    data = blocks.vector_source_b(np.random.default_rng(0).integers(256, size=1 << 16).tolist(), True)
    channel = channels.channel_model(0.3, frequency_offset=1e-3, epsilon=1.0001, taps=[1, 0.1j, -0.05])
    end = blocks.head(gr.sizeof_gr_complex, WINDOW * WINDOWS), blocks.null_sink(gr.sizeof_gr_complex)
    top = gr.top_block()
    top.connect(data, *modulator, channel, *end)
    start = time.process_time()
    top.run()
    return WINDOWS / (time.process_time() - start)


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # blocks on several cores take more CPU time
    print(json.dumps({name: max(rate(make()) for _ in range(5)) for name, make in MODULATORS.items()}))
