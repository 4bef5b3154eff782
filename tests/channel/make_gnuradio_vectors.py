#!/usr/bin/python3
"""Remake gnuradio_vectors.npz: what GNU Radio 3.10's blocks do, for tests that run without it.

/usr/bin/python3 tests/channel/make_gnuradio_vectors.py
"""

from pathlib import Path

import numpy as np
from gnuradio import analog, blocks, channels, gr
from gnuradio import filter as filters

CLOCK_PPM, DOPPLER, PHASE_NOISE, TAPS = 900, 0.004, 0.02, [1, 0.4j, -0.2, 0.1 + 0.1j]
LAGS, LEVELS = np.arange(0, 300, 10), np.array([0.01, 0.1, 0.5, 1, 2, 4])


def run(source, *stages):
    top, sink = gr.top_block(), blocks.vector_sink_c()
    top.connect(source, *stages, sink)
    top.run()
    return np.array(sink.data(), np.complex64)


def through(x, *stages):
    return run(blocks.vector_source_c(x.tolist()), *stages)


def correlation(x):
    return np.array([np.mean(x[:, lag:] * x[:, : x.shape[1] - lag].conj()).real for lag in LAGS])


# Noise in a fifth of the band either side, where GNU Radio's eight-tap interpolator is accurate.
white = np.random.default_rng(0).normal(size=2048).view(complex)
sent = np.fft.ifft(np.fft.fft(white) * (abs(np.fft.fftfreq(1024)) < 0.2)).astype(np.complex64)
fading = np.array(
    [
        through(np.ones(20_000, complex), channels.fading_model(8, DOPPLER, False, 0, seed))
        for seed in range(1, 101)
    ]
)
steps = analog.noise_source_f(analog.GR_GAUSSIAN, PHASE_NOISE, 1)
walk = run(steps, blocks.head(gr.sizeof_float, 2_000_000), analog.frequency_modulator_fc(1))
np.savez(
    Path(__file__).with_name("gnuradio_vectors.npz"),
    sent=sent,
    clock_ppm=CLOCK_PPM,
    fast=through(sent, filters.mmse_resampler_cc(0, 1 + 1e-6 * CLOCK_PPM)),
    taps=TAPS,
    echoed=through(sent, filters.fir_filter_ccc(1, TAPS)),
    three_halves=through(sent, filters.rational_resampler_ccc(3, 2)),
    lags=LAGS,
    levels=LEVELS,
    doppler=DOPPLER,
    fading_correlation=correlation(fading),
    fading_below=(abs(fading.reshape(-1, 1)) ** 2 < LEVELS).mean(0),
    phase_noise=PHASE_NOISE,
    walk_correlation=correlation(walk[None]),
)
