"""Does a detector that has seen only fake scenes find real bursts?

python -m benchmarks.detection CAPTURES --sample-rate 250e3 [--seeds 0 1 2 3 4]

CAPTURES has a folder for each class. Half of each one's files are held out. The detector of docs/detector.py
is trained on scenes of fakes from the other half, and on scenes of that half's real bursts. Both are scored
on scenes of the held-out bursts. Real bursts are cut out by their envelopes, declipped, freed of their noise
by spectral subtraction, and placed by the same code.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage, signal

import reformer
from benchmarks.channels import kept_model
from benchmarks.records import Records, print_table
from docs import detector
from reformer import Signals
from reformer.channel.receiver import Receiver
from reformer.scenes.compose import Composer
from reformer.scenes.images import spectrogram, yolo_rows
from reformer.scenes.sources import Burst, Fakes, Request, Source, cut

LENGTH, OVERSAMPLING, TEST_SCENES = 1 << 18, 4, 200
TRAINING_SCENES = 800  # that are made, and then drawn from
SHORTEST = 2000  # samples: less is a stray pulse of another transmitter
LONG_GAP, LEAST_GAP = 1.8, 600  # a pause between bursts: over the usual long gap, and in samples
BANDS, SCATTERS = 128, 3  # of a spectrum; and deviations of its noise, from which a band holds signal
IDLE = 8192  # samples either side of a burst, whose gaps show its noise
EDGE = 24  # samples that are kept before and after a burst


def real_bursts(x: torch.Tensor) -> Iterator[torch.Tensor]:
    """Those of one recording, at 0 Hz and at a power of 1 while on."""
    envelope = ndimage.uniform_filter1d(abs(x.numpy()), 9)
    on = envelope > (np.quantile(envelope, 0.3) + np.quantile(envelope, 0.99)) / 2
    on = ndimage.binary_opening(on, np.ones(25))
    rises, falls = np.flatnonzero(np.diff(on, prepend=False, append=False)).reshape(-1, 2).T
    gaps = rises[1:] - falls[:-1]
    pauses = gaps > max(LEAST_GAP, LONG_GAP * np.quantile(gaps, 0.85) if len(gaps) > 10 else 0)
    receiver, quiet = Receiver.fit(x[None]), ~ndimage.binary_dilation(on, np.ones(4 * EDGE))
    for first, stop in zip(rises[np.r_[True, pauses]], falls[np.r_[pauses, True]], strict=True):
        if stop - first >= SHORTEST and first >= SHORTEST and stop + EDGE < len(x):
            span, near = slice(first - EDGE, stop + EDGE), slice(max(first - IDLE, 0), stop + IDLE)
            idle = x.numpy()[near][quiet[near]]
            yield denoised(receiver.undo(x[None, span])[0].numpy(), on[span], idle)


def density(x: np.ndarray) -> np.ndarray:
    return signal.welch(x, nperseg=BANDS, detrend=False, return_onesided=False)[1]


def denoised(y: np.ndarray, on: np.ndarray, idle: np.ndarray) -> torch.Tensor:
    """A burst with its gaps emptied, and the spectrum of `idle` air taken off its own.

    Pulses keep their skirts wherever those rise above the scatter of the noise, so that boxes do not shrink
    with a capture's SNR.
    """
    gate = ndimage.gaussian_filter1d(ndimage.binary_dilation(on, np.ones(EDGE)) * 1.0, EDGE / 8)
    above = density(y * gate) / (density(idle) * np.mean(gate**2))
    share = 1 - min(1, np.quantile(above, 0.3)) / above  # a receiver that is driven hard has less noise
    share *= ndimage.uniform_filter1d(share, 5, mode="wrap") > SCATTERS * np.sqrt(BANDS / 5 / gate.sum())
    gains = np.interp(np.fft.fftfreq(len(y)), np.fft.fftfreq(BANDS), share.clip(0) ** 0.5, period=1)
    y = np.fft.ifft(np.fft.fft(y * gate) * gains)
    y = y * np.exp(-1j * np.angle(np.vdot(y[:-1], y[1:])) * np.arange(len(y)))
    return torch.from_numpy(y / np.sqrt(np.mean(abs(y[on]) ** 2))).cfloat()


class RealBursts:
    """A source for `Composer`, from whole recordings."""

    def __init__(self, recordings: Signals) -> None:
        self.classes, self.sample_rate = recordings.classes, recordings.sample_rate
        self.found: list[list[torch.Tensor]] = [[] for _ in self.classes]
        for name in np.unique(recordings.recording):
            own = recordings[recordings.recording == name]
            self.found[own.labels[0]] += real_bursts(torch.from_numpy(own.iq).flatten())
        self.longest = max(len(iq) for own in self.found for iq in own)

    def bursts(self, requests: Sequence[Request]) -> list[Burst]:
        made = []
        for number, _, most in requests:
            label = number % len(self.classes)
            iq = self.found[label][(number >> 16) % len(self.found[label])]
            made.append(Burst(self.classes[label], iq if len(iq) <= most else cut(iq, most, number >> 32)))
        return made


def scenes(source: Source, n: int, seed: int) -> detector.Batch:
    composer = Composer(source, length=LENGTH, sample_rate=OVERSAMPLING * source.sample_rate)
    images, rows = (
        torch.empty(n, 1, detector.SIZE, detector.SIZE),
        torch.full((n, composer.signals[1], 5), -1.0),
    )
    for scene, _, iq, boxes in composer.segments(seed, range(n)):
        images[scene, 0] = spectrogram([iq], LENGTH, detector.SIZE)
        rows[scene, : len(boxes)] = torch.from_numpy(
            yolo_rows(boxes, source.classes, LENGTH, composer.sample_rate)
        )
    return images, rows


def score(source: Source, test: detector.Batch, seed: int, steps: int) -> float:
    torch.manual_seed(seed)
    images, rows = scenes(source, TRAINING_SCENES, seed)
    picks = (torch.randint(len(images), (detector.BATCH,)) for _ in count())
    network = detector.train(((images[some], rows[some]) for some in islice(picks, steps)), steps)
    return detector.f1_score(network, [test])


def halves(args: argparse.Namespace, seed: int) -> tuple[Signals, Signals, Signals]:
    """The training files' windows as `train` gets them, and all of theirs and of the held-out files'."""
    busy, whole = (
        reformer.load_signals(args.captures, sample_rate=args.sample_rate, keep_idle=k) for k in (False, True)
    )
    rng = np.random.default_rng(seed)
    files = [
        rng.permutation(np.unique(whole.recording[whole.labels == label]))
        for label in range(len(whole.classes))
    ]
    held = np.concatenate([own[: len(own) // 2] for own in files])
    return (
        busy[~np.isin(busy.recording, held)],
        whole[~np.isin(whole.recording, held)],
        whole[np.isin(whole.recording, held)],
    )


def measure(args: argparse.Namespace, seed: int) -> dict[str, float]:
    records = Records(args.out / f"detection-{seed}.json")
    if not {"fake scenes", "scenes of real bursts"} <= records.read().keys():
        windows, training, held = halves(args, seed)
        test = scenes(RealBursts(held), TEST_SCENES, 1000 + seed)
        fakes = Fakes(kept_model(records.path.with_suffix(".safetensors"), windows, seed), None, device="cpu")
        records.get("fake scenes", lambda: score(fakes, test, seed, args.steps))
        records.get("scenes of real bursts", lambda: score(RealBursts(training), test, seed, args.steps))
    return records.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("captures", type=Path)
    parser.add_argument("--sample-rate", type=float, help="of captures that do not state it")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--steps", type=int, default=600, help="of the detector")
    parser.add_argument("--out", type=Path, default=Path("runs/detection"))
    args = parser.parse_args()
    runs = [measure(args, seed) for seed in args.seeds]
    scores = {name: [run[name] for run in runs] for name in runs[0]}
    rows = (
        [name, f"{np.mean(f1):.3f}", " ".join(f"{each:.3f}" for each in f1)] for name, f1 in scores.items()
    )
    print_table(["trained on", "F1", "by seed"], rows)


if __name__ == "__main__":
    main()
