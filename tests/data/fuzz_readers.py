"""Fuzz the readers that hold parsing code of our own: python tests/data/fuzz_readers.py READER SECONDS.

A damaged file must load, or be refused in one line that names it, within caps on time and memory and with no
warning. An error that our own code did not foresee is a finding too. The files of each finding are kept.
"""

import argparse
import gzip
import json
import logging
import pickle
import random
import resource
import shutil
import signal
import struct
import sys
import tarfile
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np

from reformer import Signals, load_signals

IQ = (np.random.default_rng(0).standard_normal((4, 128, 2)) / 4).astype("f4")
VALUES = [
    None,
    True,
    0,
    -1,
    1,
    3,
    129,
    0.5,
    1e-300,
    2**31,
    2**62 - 1,
    2**64,
    1e300,
    float("nan"),
    "",
    "a",
    [],
    {},
    [[]],
]
KEYS = ["core:offset", "core:num_channels", "core:trailing_bytes", "core:header_bytes", "core:dataset"]


def sigmf(folder):
    notes = [
        {
            "sample_start": i * 100,
            "sample_count": 400,
            "label": "ab"[i],
            "freq_lower_edge": i - 1,
            "freq_upper_edge": i,
        }
        for i in range(2)
    ]
    sections = {
        "captures": [{"sample_start": 0, "frequency": 100}, {"sample_start": 300, "header_bytes": 0}],
        "annotations": notes,
    }
    metadata = {
        name: [{f"core:{k}": v for k, v in item.items()} for item in items]
        for name, items in sections.items()
    }
    metadata["global"] = {"core:datatype": "cf32_le", "core:sample_rate": 4}
    IQ.tofile(folder / "a.sigmf-data")
    (folder / "a.sigmf-meta").write_text(json.dumps(metadata))
    Signals(IQ, list("aabb"), recording="r", start=range(0, 512, 128), snr_db=1).save(folder / "b.cs16")
    return [folder / "a.sigmf-meta", folder / "b.cs16.sigmf-meta"]


def archive(folder):
    with tarfile.open(folder / "a.sigmf", "w") as tar:
        for file in (sigmf(folder)[0], folder / "a.sigmf-data"):
            tar.add(file, file.name)
    return [folder / "a.sigmf"]


def wav(folder):
    body = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, 3, 2, 8000, 64000, 8, 32)
    body += b"".join(b"kiwi\2\0\0\0..data" + struct.pack("<I", x.nbytes) + bytes(x) for x in IQ)
    (folder / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    head = body[:28] + b"data" + bytes(4)
    (folder / "b.wav").write_bytes(b"RIFF" + struct.pack("<I", len(head)) + head + bytes(IQ))
    return [folder / "a.wav", folder / "b.wav"]


def numpy(folder):
    np.save(folder / "a.npy", IQ)
    return [folder / "a.npy", *Signals(IQ, list("aabb"), snr_db=1).save(folder / "a.npz")]


def radioml2016(folder):
    for protocol in (0, 2, 5):
        (folder / f"{protocol}.pkl").write_bytes(
            pickle.dumps({("a", 0): IQ[:1], ("b", np.int64(2)): IQ[1:2]}, protocol)
        )
    return sorted(folder.glob("*.pkl"))


def gnuradio_header(count, rate=48000.0, frequency=None):
    """As File Meta Sink writes it for `count` bytes of complex floats."""

    def entries(**values):
        return (
            b"".join(b"\t\7\2" + struct.pack(">H", len(k)) + k.encode() + v for k, v in values.items())
            + b"\6"
        )

    extra = entries(**({"rx_freq": struct.pack(">Bd", 4, frequency)} if frequency else {}))
    fixed = entries(
        strt=struct.pack(">BQ", 11, 149 + len(extra)),
        bytes=struct.pack(">BQ", 11, count),
        cplx=b"\0",
        type=struct.pack(">Bi", 3, 5),
        size=struct.pack(">Bi", 3, 8),
        rx_time=struct.pack(">BiBQBd", 12, 2, 11, 0, 4, 0),
        rx_rate=struct.pack(">Bd", 4, rate),
        version=struct.pack(">Bi", 3, 0),
    )
    return fixed + extra


def raw(folder):
    files = {
        "a.cfile": b"".join(gnuradio_header(x.nbytes, frequency=1e8) + bytes(x) for x in IQ),
        "b_433.92M_250k.cf32.gz": gzip.compress(bytes(IQ)),
        "c.cs16": bytes((IQ * 9000).astype("<i2")),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


def csv(folder):
    rows = "".join(f"{n};{i:.3f};{q:.3f}\n" for n, (i, q) in enumerate(IQ[0])).replace(".", ",")
    (folder / "a.csv").write_text("XDelta;1e-6\nTime (s);I;Q\n" + rows)
    np.savetxt(folder / "b.txt", IQ.view("c8")[..., 0], fmt="%.2f%+.2fi" + ",%.2f%+.2fi" * 127)
    np.savetxt(folder / "c.tsv", IQ[0], fmt="%.3f")
    return [folder / "a.csv", folder / "b.txt", folder / "c.tsv"]


def labels(folder):
    tables = {
        "a/labels.csv": "Bench\nfile,label,SNR (dB),fs\nX.npy,a,1.5,8000\nother.cf32,b,,8000\n",
        "b/labels.csv": ",a,b\n0,1,0\n1,0,1\n2,0,0\n3,1,0\n",
        "c/metadata.csv": "0,a,0,1e6\n1,b,1,1e6\n2,a,0,1e6\n3,b,1,1e6\n",
        "d/y.txt": "a\nb\n\nb\n",
    }
    for name, text in tables.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)
        np.save((folder / name).with_name("X.npy"), IQ)
    return [folder / name for name in tables]


def pt(folder):
    import torch

    torch.save({"iq": torch.tensor(IQ), "labels": np.array([0, 1, 1, -1]), "fs": 1e6}, folder / "a.pt")
    torch.save([(torch.tensor(x), "a") for x in IQ], folder / "b.pt")
    return [folder / "a.pt", folder / "b.pt"]


READERS = {make.__name__: make for make in (sigmf, archive, wav, numpy, radioml2016, raw, csv, labels, pt)}


def load(path):
    """A table of labels is read with the folder that it lies in."""
    return load_signals(path.parent if path.with_name("X.npy").exists() else path, 128)


def mutate_json(text, rng):
    metadata = json.loads(text)
    items = [metadata, metadata["global"], *metadata["captures"], *metadata["annotations"]]
    for _ in range(rng.randint(1, 3)):
        item = rng.choice(items)
        key = rng.choice([*item, rng.choice(KEYS)])
        item.pop(key, None)
        if rng.random() < 0.8:
            item[key] = rng.choice(VALUES)
    return json.dumps(metadata).encode()


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        near = int(rng.expovariate(1 / 100)) % (len(data) + 1)  # the structure is mostly at the ends
        at = rng.choice([near, near, len(data) - near, rng.randint(0, len(data))])
        mark = bytes([rng.choice(b'\n\r,; ".e')])  # that means something in a table
        patch = rng.choice(
            [rng.randbytes(1), rng.randbytes(4), b"\0" * 4, b"\xff\xff\xff\x7f", b"9", b"-", b"", mark]
        )
        data[at : at + rng.choice([len(patch)] * 6 + [0, 1, len(data)])] = patch
    return data


def fault(path):
    """What is wrong with the way that `path` loads, if anything."""
    try:
        with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
            load(path)
    except (ValueError, OSError) as error:
        cause = error.__cause__
        if not str(error).isprintable() or not any(name in str(error) for name in (path.name, "X.npy")):
            return f"poor message: {error!r}"
        if cause and not isinstance(cause, ValueError | OSError):
            frame = traceback.extract_tb(cause.__traceback__)[-1]
            unforeseen = "reformer" in Path(frame.filename).parts and not frame.line.startswith("raise ")
            if isinstance(cause, MemoryError) or unforeseen:
                return f"{type(cause).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    except Exception as error:
        return f"uncaught {error!r}"
    return next((f"warning: {w.message}" for w in caught if w.category is RuntimeWarning), None)


def fuzz(reader, seed, folder):
    """Yield (path, fault or None) for ever, with the damaged file at `path`."""
    rng, originals = random.Random(seed), {path: path.read_bytes() for path in READERS[reader](folder)}
    for path in originals:
        load(path)
    while True:
        path = rng.choice(list(originals))
        mutate = mutate_json if path.suffix == ".sigmf-meta" and rng.random() < 0.9 else mutate_bytes
        path.write_bytes(mutate(originals[path], rng))
        yield path, fault(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    logging.disable()
    root, findings, runs = Path(tempfile.mkdtemp(prefix="fuzz-")), set(), 0
    (root / "work").mkdir()
    print(f"seed {options.seed}; if this is killed for time, the slow file is in {root}/work", flush=True)
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    deadline = time.monotonic() + options.seconds
    for path, finding in fuzz(options.reader, options.seed, root / "work"):
        signal.setitimer(signal.ITIMER_PROF, 5)  # CPU seconds for the next file
        runs += 1
        if finding and finding[:40] not in findings:
            findings.add(finding[:40])
            print(
                f"{shutil.copytree(path.parent, root / str(runs)) / path.name}: {finding[:200]}", flush=True
            )
        if time.monotonic() > deadline:
            break
    print(f"{options.reader}: {runs} files, {len(findings)} findings")
    if not findings:
        shutil.rmtree(root)
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
