"""Scenes beside TorchSig's wideband generator, in samples a second of one thread's CPU time.

python -m benchmarks.scene_speed MODEL ... [--signals 3]

Both make 2**18 samples at 2 MHz with as many signals, each on for 1/16 to 1/2 of the scene and 50 to 250 kHz
wide, over white noise and with no other impairment. A model is taken to be at 250 kHz.
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from pathlib import Path

import torch

import reformer
from benchmarks.records import print_table

LENGTH, RATE, SIGNAL_RATE = 1 << 18, 2_000_000, 250_000
ROUNDS, SCENES = 3, 4 + 16 + 64  # a data set makes its first scenes in batches of these sizes
Maker = Callable[[int], object]
ALIKE = ["qpsk", "8psk", "16qam", "64qam", "2gmsk", "2gfsk", "4fsk", "ofdm-64"]  # as benchmarks.gnuradio_sets


def speeds_of(makers: dict[str, tuple[Maker, int]]) -> dict[str, float]:
    """For makers of so many scenes, the best of ROUNDS runs. They take turns, so that load hits all alike."""
    best = dict.fromkeys(makers, 0.0)
    for make, _ in makers.values():
        make(2)
    for _, (name, (make, count)) in product(range(ROUNDS), makers.items()):
        start = time.process_time()
        make(count)
        best[name] = max(best[name], count * LENGTH / (time.process_time() - start))
    return best


def torchsig_maker(classes: str | list[str], signals: int) -> Maker:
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
    return lambda count: [next(data) for _ in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--signals", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("reformer").setLevel(logging.ERROR)
    peers = {"TorchSig, all its classes": "all", "TorchSig, PSK, QAM, FSK and OFDM": ALIKE}
    makers = {name: (torchsig_maker(classes, args.signals), 20) for name, classes in peers.items()}
    options = {"length": LENGTH, "sample_rate": RATE, "signal_rate": SIGNAL_RATE, "signals": args.signals}
    for path in args.models:
        model, options = reformer.load(path), options | {"seed": 0, "device": "cpu"}
        data = reformer.SceneDataset(model, **options)
        makers[f"{path.stem}, sample_scenes"] = partial(reformer.sample_scenes, model, **options), SCENES
        makers[f"{path.stem}, SceneDataset"] = lambda n, d=data: sum(1 for _ in islice(d, n)), SCENES
    speeds = speeds_of(makers)
    peer = max(speeds[name] for name in peers)
    rows = ([name, f"{each / 1e6:.1f}", f"{each / peer:.1f}"] for name, each in speeds.items())
    print_table(["generator", "million samples a second", "over the faster TorchSig"], rows)


if __name__ == "__main__":
    main()
