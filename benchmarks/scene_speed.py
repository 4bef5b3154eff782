"""Scenes beside TorchSig's wideband generator, in samples a second of one thread's CPU time.

python -m benchmarks.scene_speed MODEL ... [--signals 3]

Both make 2**18 samples at 2 MHz with as many signals, each on for 1/16 to 1/2 of the scene and 50 to 250 kHz
wide, over white noise and with no other impairment. A model is taken to be at 250 kHz.
"""

import argparse
import logging
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch

import reformer
from benchmarks.records import print_table

LENGTH, RATE, SIGNAL_RATE = 1 << 18, 2_000_000, 250_000
ALIKE = ["qpsk", "8psk", "16qam", "64qam", "2gmsk", "2gfsk", "4fsk", "ofdm-64"]  # as benchmarks.gnuradio_sets


def speed(make: Callable[[int], object], count: int) -> float:
    """The better of two runs, after one to warm up."""
    make(2)
    seconds = []
    for _ in range(2):
        start = time.process_time()
        make(count)
        seconds.append(time.process_time() - start)
    return count * LENGTH / min(seconds)


def torchsig_speed(classes: str | list[str], signals: int) -> float:
    from torchsig.datasets.datasets import TorchSigIterableDataset
    from torchsig.utils.defaults import TorchSigDefaults

    ranges = {
        "num_signals": (signals, signals),
        "snr_db": (0, 30),
        "signal_duration_in_samples": (LENGTH // 16, LENGTH // 2),
        "bandwidth": (SIGNAL_RATE // 5, SIGNAL_RATE),
        "signal_center_freq": (-RATE // 2, RATE // 2 - 1),
        "frequency": (-RATE // 2, RATE // 2 - 1),
    }
    metadata = TorchSigDefaults().default_dataset_metadata
    metadata |= {"num_iq_samples_dataset": LENGTH, "sample_rate": RATE, "cochannel_overlap_probability": 0}
    metadata |= {
        f"{name}_{end}": v
        for name, ends in ranges.items()
        for end, v in zip(("min", "max"), ends, strict=True)
    }
    data = TorchSigIterableDataset(metadata=metadata, signal_generators=classes, seed=0)
    return speed(lambda count: [next(data) for _ in range(count)], 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--signals", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("reformer").setLevel(logging.ERROR)
    speeds = {"TorchSig, all its classes": torchsig_speed("all", args.signals)}
    speeds["TorchSig, PSK, QAM, FSK and OFDM"] = torchsig_speed(ALIKE, args.signals)
    peer = max(speeds.values())
    options = {"length": LENGTH, "sample_rate": RATE, "signal_rate": SIGNAL_RATE, "signals": args.signals}
    for path in args.models:
        model, options = reformer.load(path), options | {"seed": 0, "device": "cpu"}
        items = iter(reformer.SceneDataset(model, **options))
        speeds[f"{path.stem}, sample_scenes"] = speed(
            lambda n, m=model, o=options: reformer.sample_scenes(m, n, **o), 100
        )
        speeds[f"{path.stem}, SceneDataset"] = speed(lambda n, i=items: sum(1 for _ in islice(i, n)), 100)
    rows = ([name, f"{each / 1e6:.1f}", f"{each / peer:.1f}"] for name, each in speeds.items())
    print_table(["generator", "million samples a second", "over the faster TorchSig"], rows)


if __name__ == "__main__":
    main()
