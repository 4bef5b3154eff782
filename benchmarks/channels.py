"""Do prompted and pooled fakes prepare a classifier for receivers and channels that its data never showed?

/usr/bin/python3 benchmarks/gnuradio_channels.py runs/gnuradio.npz
python -m benchmarks.channels receiver runs/gnuradio.npz
python -m benchmarks.channels flat runs/gnuradio.npz  # or selective
python -m benchmarks.channels shifted CAPTURES --sample-rate 250e3

Finished arms and models are kept in --out. Each arm's accuracy is that of the CNN of `gain`.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import reformer
from benchmarks.records import Records, print_table
from reformer import Model, Signals
from reformer.evaluation.augment import AUGMENTATIONS
from reformer.evaluation.classifier import STEPS, fit
from reformer.sampling.impair import impaired, prompt_in

WINDOWS, FAKES = 10, 1000  # a class
EXACT = ("rotation", "conjugation", "reversal", "time shift")
CLASSIC = {"none": (), "rotation, time shift": ("rotation", "time shift"), "exact four": EXACT}
CLASSIC["all six"] = tuple(AUGMENTATIONS)
MOST_TUNING_ERROR = 0.02  # of a receiver, in cycles a sample
MOST_SHIFT_HZ, SHIFTED_SNR_DB = 10e3, (0, 20)
Random = np.random.Generator


@dataclass
class Trial:
    train: Signals
    test: Signals
    real_prompts: dict[str, Any]  # the best that can be added to real windows
    fake_prompts: dict[str, list[dict[str, Any]]]  # by arm, for equal shares of its fakes
    augmentations: tuple[str, ...]  # of the fakes: those that leave every class as it is
    ideal: Signals | None = None  # many noise-free windows: what a perfect generator would start from


def noise(rng: Random, shape: tuple[int, ...]) -> np.ndarray:
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def labelled(iq: np.ndarray, classes: Any) -> Signals:
    """From (classes, windows, samples)."""
    return Signals(iq.reshape(-1, iq.shape[2]), np.arange(len(iq)).repeat(iq.shape[1]), list(classes))


def receiver(rng: Random) -> Callable[[np.ndarray], np.ndarray]:
    """One with its own noise colour, spur, tuning error, gain and clipping, for windows of power 1."""
    pole = rng.uniform(0.2, 0.7) * np.exp(2j * np.pi * rng.random())
    noise_size, spur_size = 10 ** (-rng.uniform(14, 22) / 20), 10 ** (-rng.uniform(12, 22) / 20)
    spur, offset = rng.uniform(-0.45, 0.45), rng.uniform(-MOST_TUNING_ERROR, MOST_TUNING_ERROR)
    gain, rail = 10 ** rng.uniform(-0.5, 0.5), rng.uniform(1.1, 2.0)

    def receive(x: np.ndarray) -> np.ndarray:
        time, frequency = np.arange(x.shape[1]), np.fft.fftfreq(x.shape[1])
        colour = np.sqrt(1 - abs(pole) ** 2) / (1 - pole * np.exp(-2j * np.pi * frequency))
        x = x * np.exp(2j * np.pi * offset * time) + noise_size * np.fft.ifft(
            np.fft.fft(noise(rng, x.shape)) * colour
        )
        x += spur_size * np.exp(2j * np.pi * (spur * time + rng.random((len(x), 1))))
        return gain * (x.real.clip(-rail, rail) + 1j * x.imag.clip(-rail, rail))

    return receive


def new_receiver(args: argparse.Namespace, seed: int) -> Trial:
    """Each class is captured through a receiver of its own, and tested through the other classes'."""
    rng, stored = np.random.default_rng(seed), np.load(args.data)
    clean = rng.permutation(stored["steady"], axis=1)
    receivers = [receiver(rng) for _ in clean]
    train = np.array([own(x[:WINDOWS]) for own, x in zip(receivers, clean, strict=True)])
    test = []
    for own, x in zip(receivers, clean, strict=True):
        others = [other for other in receivers if other is not own]
        shares = np.array_split(x[WINDOWS:], len(others))
        test.append(np.concatenate([other(share) for other, share in zip(others, shares, strict=True)]))
    sets = (labelled(iq, stored["classes"]) for iq in (train, np.array(test)))
    real = {"frequency_offset": (-MOST_TUNING_ERROR, MOST_TUNING_ERROR), "snr_db": (10, 22)}
    return Trial(*sets, real, {"fakes, own": [{}], "fakes, pooled": [{"channel": "pooled"}]}, EXACT)


def new_channel(args: argparse.Namespace, seed: int) -> Trial:
    """From a steady channel at 10 dB to fading and clock error at 0 to 25 dB."""
    rng, stored = np.random.default_rng(seed), np.load(args.data)
    train, test = rng.permutation(stored["steady"], axis=1)[:, :WINDOWS], stored[args.trial]
    train = train + 10 ** (-10 / 20) * noise(rng, train.shape)
    test = test + 10 ** (-rng.uniform(0, 25, (*test.shape[:2], 1)) / 20) * noise(rng, test.shape)
    prompts = {"doppler": (0, 2e-4), "clock_ppm": (-100, 100), "snr_db": (0, 25)}
    prompts |= {"multipath": (0, 1.5)} if args.trial == "selective" else {}
    sets = (labelled(iq, stored["classes"]) for iq in (train, test))
    return Trial(
        *sets,
        prompts,
        {"fakes, unprompted": [{}], "fakes, prompted": [prompts]},
        EXACT,
        labelled(stored["steady"], stored["classes"]),
    )


def shifted(args: argparse.Namespace, seed: int) -> Trial:
    """From one capture of each device to the others, moved in frequency and with noise added."""
    rng, data = np.random.default_rng(seed), reformer.load_signals(args.data, sample_rate=args.sample_rate)
    chosen = [rng.choice(np.unique(data.recording[data.labels == label])) for label in np.unique(data.labels)]
    train, test = data[np.isin(data.recording, chosen)], data[~np.isin(data.recording, chosen)]
    most, x = MOST_SHIFT_HZ / data.sample_rate, test.iq
    x = x * np.exp(2j * np.pi * rng.uniform(-most, most, (len(x), 1)) * np.arange(test.window))
    size = np.sqrt(np.mean(abs(x) ** 2, 1, keepdims=True)) * 10 ** (
        -rng.uniform(*SHIFTED_SNR_DB, (len(x), 1)) / 20
    )
    test = Signals(x + size * noise(rng, x.shape), test.labels, test.classes)
    # The noise is set by a window's mean power, which is up to 10 dB below that of its pulses.
    prompts = {"frequency_shift": (-most, most), "snr_db": (SHIFTED_SNR_DB[0], SHIFTED_SNR_DB[1] + 10)}
    # So a window in a gap keeps its receiver's background, which a fake at a low SNR has buried.
    halves = [prompts, {"frequency_shift": prompts["frequency_shift"]}]
    arms = {"fakes, prompted": [prompts], "fakes, prompted, half at their own SNR": halves}
    return Trial(train, test, prompts, arms, ())


TRIALS = {"receiver": new_receiver, "flat": new_channel, "selective": new_channel, "shifted": shifted}


def kept_model(path: Path, train: Signals, seed: int) -> Model:
    if not path.exists():
        reformer.train(train, seed=seed, progress=False).save(path)
    return reformer.load(path)


def arms(
    trial: Trial, model: Callable[[], Model], seed: int, steps: int
) -> Iterator[tuple[str, Callable[[], float]]]:
    count = FAKES * max(1, steps // STEPS)  # so that a longer training sees each as often

    def arm(signals: Callable[[], Signals], names: tuple[str, ...]) -> Callable[[], float]:
        return lambda: fit(signals(), steps=steps, seed=seed, augmentations=names, device="cpu").accuracy(
            trial.test
        )

    moved = cache(lambda: impaired(trial.train, count, seed, prompt_in(trial.real_prompts)))
    for name, names in CLASSIC.items():
        yield f"real; {name}", arm(lambda: trial.train, names)
    for name in ("rotation, time shift", "exact four"):
        yield f"real, impaired; {name}", arm(moved, CLASSIC[name])
    if ideal := trial.ideal:
        yield (
            "real, 200 noise-free windows, impaired",
            arm(lambda: impaired(ideal, count, seed, prompt_in(trial.real_prompts)), EXACT),
        )

    def fakes(shares: list[dict[str, Any]]) -> Signals:
        each = count // len(shares)
        return Signals.concatenate(
            [reformer.sample_signals(model(), each, seed=seed + 1000 * i, **o) for i, o in enumerate(shares)]
        )

    for name, shares in trial.fake_prompts.items():
        yield name, arm(partial(fakes, shares), trial.augmentations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trial", choices=TRIALS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sample-rate", type=float, help="of captures that do not state it")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--arms", default="", help="only those whose names match this pattern")
    parser.add_argument("--steps", type=int, default=STEPS, help="of the classifier")
    parser.add_argument("--out", type=Path, default=Path("runs/channels"))
    args, results = parser.parse_args(), {}
    for seed in args.seeds:
        trial, stem = TRIALS[args.trial](args, seed), args.out / f"{TRIALS[args.trial].__name__}-{seed}"
        records = Records(args.out / f"{args.trial}-{seed}-{args.steps}.json")
        model = cache(
            lambda s=stem, t=trial, seed=seed: kept_model(s.with_suffix(".safetensors"), t.train, seed)
        )
        for name, measure in arms(trial, model, seed, args.steps):
            if re.search(args.arms, name):
                results.setdefault(name, []).append(100 * (1 - records.get(name, measure)))
    rows = ([name, f"{np.mean(e):.1f}", " ".join(f"{each:.1f}" for each in e)] for name, e in results.items())
    print_table(["trained on", "error, %", "by seed"], rows)


if __name__ == "__main__":
    main()
