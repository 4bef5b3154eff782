"""Trained models of outside data beside the signal simulators, core for core. `benchmarks.speed` runs it.

ReFormer goes through `sample_batch` to finished I/Q, with each fake's own channel and an SNR prompt. GNU
Radio has its channel model. TorchSig's generators have no channel, and are spared their resampling.
"""

import json
import logging
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

import reformer
from benchmarks.records import print_table

GNU_RADIOS_PYTHON = "/usr/bin/python3"
WINDOW, FAKES, ROUNDS = 1024, 16_384, 5


def best_rate(
    work: Callable[[], object], count: int, clock: Callable[[], float], rounds: int = ROUNDS
) -> float:
    seconds = []
    for _ in range(rounds):
        start = clock()
        work()
        seconds.append(clock() - start)
    return count / min(seconds)


def gnu_radio(script: str, *arguments: object) -> str:
    command = [GNU_RADIOS_PYTHON, Path(__file__).with_name(script), *arguments]
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def torchsig_rates() -> dict[str, float]:
    from torchsig.signals.builders import constellation, fsk, ofdm

    rng, count = np.random.default_rng(0), 500
    generators = {
        "8psk": partial(constellation.constellation_modulator_baseband, "8psk", "srrc", WINDOW, 4, 0.35, rng),
        "gmsk": partial(fsk.fsk_modulator_baseband, 2, "gmsk", WINDOW, 4, rng),
        "ofdm": partial(ofdm.ofdm_modulator_baseband, 64, WINDOW, 1, rng, 16),
    }
    return {
        name: best_rate(lambda make=make: [make() for _ in range(count)], count, time.process_time)
        for name, make in generators.items()
    }


def radios_model() -> reformer.Model:
    with tempfile.TemporaryDirectory() as folder:
        gnu_radio("gnuradio_sets.py", folder, "--per-class", 10)
        return reformer.train(reformer.load_signals(Path(folder, "gnuradio_radios.npz")), device="cpu")


def our_rates(model: reformer.Model, name: str) -> tuple[float, float, float]:
    """Fakes a second on one thread, the same on all, and calls a second for one fake."""
    sample, threads = (
        partial(reformer.sample_batch, model, name, snr_db=(0, 12), device="cpu"),
        torch.get_num_threads(),
    )
    together = best_rate(partial(sample, FAKES), FAKES, time.perf_counter)
    calls = best_rate(partial(sample, 1), 1, time.perf_counter, 200)
    torch.set_num_threads(1)
    alone = best_rate(partial(sample, FAKES), FAKES, time.perf_counter)
    torch.set_num_threads(threads)
    return alone, together, calls


def main(paths: Sequence[Path]) -> None:
    """Classes of other models, at `paths`, are set beside GNU Radio's GMSK."""
    logging.getLogger("reformer").setLevel(logging.ERROR)
    radios = radios_model()
    theirs = json.loads(gnu_radio("gnuradio_speed.py").splitlines()[-1]), torchsig_rates()
    cases = [(radios, name, [rates[name] for rates in theirs]) for name in theirs[0]]
    cases += [
        (model, name, [theirs[0]["gmsk"]]) for model in map(reformer.load, paths) for name in model.classes
    ]
    rows = []
    for model, name, peers in cases:
        alone, together, calls = our_rates(model, name)
        rates = [f"{rate:,.0f}" for rate in (alone, *peers)] + [""] * (2 - len(peers))
        rows.append(
            (name, *rates, f"{alone / max(peers):.1f}x", f"{together / alone:.2f}x", f"{1e3 / calls:.2f}")
        )
    threads = f"{torch.get_num_threads()} threads over one"
    print_table(
        ("fakes a second", "ReFormer", "GNU Radio", "TorchSig", "over the faster", threads, "one fake, ms"),
        rows,
    )
