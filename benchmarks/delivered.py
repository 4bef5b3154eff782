"""Is the SNR of fakes what their label says, and do the boxes of scenes hold their signals?

python -m benchmarks.delivered MODEL ... [--snr-db 0 10 20] [--seeds 0 1 2 3 4]

Both are measured in NumPy, with none of the product's estimators. A fake is set against its twin: the same
fake with no noise added. What the twin does not explain is noise. So is any that its tokens or its converter
leave, which is read in its gaps or else in its quietest band. A burst is on where the twin is strong.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

import reformer
from benchmarks.records import print_table
from reformer import Model
from reformer.codecs.tokenizer import Tokenizer
from reformer.sampling.link import clear_parts

FAKES, SCENES = 40, 4  # of each class, for each seed
LEAST_SAMPLES = 1024  # of a fake: fewer cannot show an SNR to a fraction of a decibel
LEAST_ON = 64  # samples: a fake with fewer lies in a gap, and has no SNR to measure
GAP_DB = -12  # below the highest power, where a twin is off


def power(x: np.ndarray) -> float:
    return float(np.mean(abs(x) ** 2))


def measured_snr(x: np.ndarray, twin: np.ndarray, keyed: bool, noisy: bool) -> float:
    """In dB; NaN where the twin is mostly noise."""
    envelope = ndimage.uniform_filter1d(abs(twin) ** 2, 9)
    on, quiet = envelope > 0.3 * envelope.max(), envelope < envelope.max() * 10 ** (GAP_DB / 10)
    quiet = ndimage.binary_erosion(quiet, np.ones(17))
    # A receiver's DC is neither signal nor noise, but a carrier at 0 Hz cannot be told from it.
    basis = np.stack([twin, np.ones_like(twin)][: 1 + (np.var(twin) > power(twin) / 2)], 1)
    fitted = np.linalg.lstsq(basis, x)[0]
    gain, rest = abs(fitted[0]) ** 2, x - basis @ fitted
    if keyed and quiet.mean() > 0.05:
        own = np.var(twin[quiet])
        shared = np.var(x[quiet]) - np.var(rest[quiet])  # the twin's noise, which may be the same background
    else:
        on[:] = True
        own = np.sort(signal.welch(twin, nperseg=32, detrend=False, return_onesided=False)[1])[:6].mean()
        shared = gain * own
    own, shared = own * noisy, shared * noisy
    sent = power(twin[on]) - own
    return 10 * np.log10(gain * sent / (power(rest) + shared)) if sent > own / 2 else np.nan


def snr_errors(model: Model, label: int, snr_db: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each fake's measured SNR less its label, and whether that is capped."""
    able, errors, capped = clear_parts(model.tokenizer, label, snr_db), [], []
    total = sum(model.tokenizer.parts[index].share for index in able)
    for index in able:  # one part at a time, since a higher prompt would not draw from the noisier ones
        others = set(model.tokenizer.of_class(label)) - {index}
        parts = [
            replace(p, least_noise=1e9) if i in others else p for i, p in enumerate(model.tokenizer.parts)
        ]
        alone, part = replace(model, tokenizer=Tokenizer(parts)), parts[index]
        count, length = max(1, round(FAKES * part.share / total)), max(model.window, LEAST_SAMPLES)
        fakes = reformer.sample_signals(alone, count, label, seed=seed, snr_db=snr_db, length=length)
        unlimited = [*parts[:index], replace(part, least_noise=1e-10), *parts[index + 1 :]]
        twins = reformer.sample_signals(
            replace(model, tokenizer=Tokenizer(unlimited)), count, label, seed=seed, snr_db=100, length=length
        )
        keyed = part.holds_noise or bool(part.burst_length) or part.codec.kind == "pulses"
        noisy = part.holds_noise or bool(part.receiver.step)
        sent = reformer.sample_signals(alone, count, label, seed=seed, channel="none", length=length)
        errors += [
            measured_snr(x, twin, keyed, noisy) - level if np.sum(abs(clean) > 0.5) >= LEAST_ON else np.nan
            for x, twin, clean, level in zip(fakes.iq, twins.iq, sent.iq, fakes.snr_db, strict=True)
        ]
        capped += (fakes.snr_db < snr_db).tolist()
    return np.array(errors), np.array(capped)


def box_shares(model: Model, label: int, seed: int) -> list[float]:
    """The share of each scene's energy inside its one box, 100 dB over the noise."""
    scenes, shares = (
        reformer.sample_scenes(
            model, SCENES, classes=label, seed=seed, signals=1, snr_db=100, length=1 << 16
        ),
        [],
    )
    for x, boxes in zip(scenes.iq.astype(complex), scenes.boxes, strict=True):
        for box in boxes:
            spectrum = np.fft.fft(x[box.start : box.stop], 4 * len(x), norm="ortho")
            frequency = np.fft.fftfreq(len(spectrum), 1 / scenes.sample_rate)
            inside = spectrum[(frequency >= box.low) & (frequency <= box.high)]
            shares.append(np.sum(abs(inside) ** 2) / np.sum(abs(x) ** 2))
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--snr-db", nargs="+", type=float, default=[0, 10, 20])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    args = parser.parse_args()
    logging.getLogger("reformer").setLevel(logging.ERROR)

    def row(path: Path, model: Model, label: int) -> list[str]:
        cells = [path.stem, model.classes[label], model.quality[model.classes[label]].codec]
        for snr_db in args.snr_db:
            errors, capped = map(
                np.concatenate, zip(*(snr_errors(model, label, snr_db, s) for s in args.seeds), strict=True)
            )
            errors = errors[np.isfinite(errors)]
            found = (
                f"{np.median(errors):+.1f}, {np.mean(abs(errors) <= 1):.0%}" if len(errors) else "no signal"
            )
            cells.append(found + f" ({capped.mean():.0%} capped)" * bool(capped.any()))
        return [
            *cells,
            f"{min(share for seed in args.seeds for share in box_shares(model, label, seed)):.2%}",
        ]

    models = ((path, reformer.load(path)) for path in args.models)
    levels = [f"at {snr_db:g} dB: median error, share within 1 dB" for snr_db in args.snr_db]
    rows = (row(path, model, label) for path, model in models for label in range(len(model.classes)))
    print_table(["model", "class", "codec", *levels, "least energy in a box"], rows)


if __name__ == "__main__":
    main()
