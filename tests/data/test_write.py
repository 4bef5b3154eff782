"""Every output loads back whole, and a failed write leaves the old file as it was."""

import logging
import signal
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
import sigmf
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer import Signals, load_signals
from reformer.data.write import output_files, write_signals
from reformer.files import atomic, check_output

STEPS = {"cu8": 2**-7, "cs8": 2**-7, "cs16": 2**-15}
SUFFIXES = ["npz", "h5", "sigmf", "sigmf-meta", "cf32", "cf64", *STEPS]
NAMES = ["a b", "../x/y", "<b>[red]", "信号\n", "=1+1", " unused "]


def same(loaded, signals, tolerance=0):
    assert (loaded.classes, loaded.sample_rate) == (signals.classes, signals.sample_rate)
    assert np.array_equal(loaded.labels, signals.labels)
    assert abs(loaded.iq - signals.iq).max() <= tolerance
    assert loaded.fields().keys() == signals.fields().keys()
    for name, values in signals.fields().items():
        np.testing.assert_array_equal(loaded.fields()[name], values)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("scale", [1e-6, 0.2, 3e4])
def test_everything_survives_a_round_trip(tmp_path, noise, suffix, scale):
    iq = noise(12, 333) * scale
    iq[4:9] *= 1e-3  # which would be idle air in a recording
    fields = {
        "recording": list("ééééééééébbb"),
        "start": np.arange(12) * 333,
        "snr_db": [np.nan] * 6 + [3] * 6,
        "center_frequency": [433.92e6] * 3 + [np.nan] * 9,
        "synthetic": [1] * 12,
    }
    signals = Signals(iq, [4, 4, 0, 1, 1, 1, 1, 2, 3, 0, 0, 0], NAMES, sample_rate=2.4e6, **fields)
    files = signals.save(tmp_path / f"out.{suffix}")
    assert sorted(tmp_path.iterdir()) == sorted(files)
    for path in (*files, tmp_path):
        same(load_signals(path), signals, abs(iq).max() * 2 * STEPS.get(suffix, 0))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(SUFFIXES[:6]),
    st.lists(st.integers(0, 2), min_size=1, max_size=6),
    st.integers(3, 130),
    st.integers(1, 3),
)
def test_chunks_of_any_size_load_back(tmp_path_factory, suffix, labels, window, step):
    iq = np.arange(len(labels) * window).reshape(-1, window) * (1 - 2j)
    signals, path = Signals(iq, labels), tmp_path_factory.mktemp("out") / f"a.{suffix}"
    chunks = (signals[i : i + step] for i in range(0, len(labels), step))
    write_signals(chunks, path, count=len(labels), synthetic=False)
    same(load_signals(path), signals)


@pytest.mark.parametrize(
    ("name", "format"), [("a.sigmf", None), ("a", "sigmf"), ("a.sigmf-data", "cs16"), ("a.cf32", None)]
)
def test_sigmf_is_valid_labelled_and_marked(tmp_path, noise, name, format):
    signals = Signals(noise(3, 128) / 5, ["a", "a", "b"], sample_rate=1e6)
    files = write_signals([signals], tmp_path / name, count=3, format=format)
    assert files == output_files(tmp_path / name, format)
    recording = sigmf.fromfile(files[-1])
    recording.validate()
    assert np.allclose(recording.read_samples(), signals.iq.ravel(), atol=3e-5)
    assert [(a["core:label"], a["core:sample_count"]) for a in recording.get_annotations()] == [
        ("a", 256),
        ("b", 128),
    ]
    assert recording.sample_rate == 1e6
    assert recording.description.startswith("Synthetic")
    assert recording.get_global_field("reformer:synthetic") is True


def test_other_tools_read_npz_hdf5_and_raw(tmp_path, noise):
    signals = Signals(noise(3, 128), [1, 0, 1], ["a", "b"])
    for suffix in ("npz", "hdf5", "cfile"):
        signals.save(tmp_path / f"a.{suffix}")
    with np.load(tmp_path / "a.npz") as file:
        same(Signals(**file), signals)
    with h5py.File(tmp_path / "a.hdf5") as file:
        assert np.array_equal(file["X"], signals.planar().swapaxes(1, 2))
        assert (file["Y"][()].tolist(), file["Z"].shape) == ([[0, 1], [1, 0], [0, 1]], (3, 1))
    assert np.array_equal(np.fromfile(tmp_path / "a.cfile", "<c8"), signals.iq.ravel())


@pytest.mark.parametrize(("peak", "top"), [(1, 127), (3e4, 127), (1e-6, 127), (0.5, 64)])
def test_integers_never_wrap_and_the_gain_is_reported(tmp_path, caplog, peak, top):
    with caplog.at_level(logging.INFO):
        Signals([[peak - peak * 1j] * 4], [0]).save(tmp_path / "a.cs8")
    assert np.fromfile(tmp_path / "a.cs8", "i1").tolist() == [top, -top] * 4
    assert ("gain" in caplog.text) == (top == 127)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.npz", {"count": 3}, "3 windows were announced"),
        ("a.h5", {"count": 1}, "1 windows were announced"),
        ("a.txt", {}, "cannot tell how to write"),
        ("a.cf32", {"format": "cs8"}, "named as cf32"),
        ("missing/a.npz", {}, "cannot write"),
    ],
)
def test_a_refused_write_leaves_nothing(tmp_path, name, options, cause):
    with pytest.raises((ValueError, OSError), match=cause):
        write_signals([Signals(np.ones((2, 8), complex), [0, 0])], tmp_path / name, **{"count": 2, **options})
    assert not list(tmp_path.iterdir())


def test_outputs_are_replaced_on_request_and_inputs_never(tmp_path):
    path, link = tmp_path / "a.npz", tmp_path / "link.npz"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        check_output(path, False)
    for source in (path, link, tmp_path):
        with pytest.raises(ValueError, match="is an input"):
            check_output(link, True, [source])
    with pytest.raises(OSError, match="folder"):
        check_output(tmp_path, True)
    with atomic(link, overwrite=True) as partial:
        partial.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(FileExistsError), atomic(tmp_path / "a") as partial:
        partial.write_text("mine")
        (tmp_path / "a").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


FAILING_WRITER = """
import os, resource, signal, sys
import numpy as np
from reformer import Signals
from reformer.data.write import write_signals

def chunks(kill):
    yield from [Signals(np.ones((100, 1024), complex), [0] * 100)] * 2
    if kill:
        os.kill(os.getpid(), signal.SIGKILL)

hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))  # writes fail as on a full disk
for path in sys.argv[1:]:
    try:
        write_signals(chunks(False), path, count=200, overwrite=True)
    except OSError as error:
        print(error, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
write_signals(chunks(True), sys.argv[1], count=200, overwrite=True)
"""


def test_a_full_disk_or_a_kill_leaves_the_old_files_whole(tmp_path, noise):
    signals, paths = Signals(noise(2, 128), [0, 1]), [tmp_path / f"a.{suffix}" for suffix in SUFFIXES[:5]]
    before = {file: file.read_bytes() for path in paths for file in signals.save(path)}
    run = subprocess.run([sys.executable, "-c", FAILING_WRITER, *paths], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (-signal.SIGKILL, "")
    assert [f"File too large: '{tmp_path}/a." in line for line in run.stdout.splitlines()] == [True] * 5
    assert {file: file.read_bytes() for file in tmp_path.glob("[!.]*")} == before
    assert len(list(tmp_path.glob(".*"))) == 1  # only the kill leaves its part, which loading passes over
    assert len(load_signals(tmp_path)) == 10


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["npz", "h5", "sigmf", "cs16"])
def test_writing_and_choosing_hold_little_of_a_file(tmp_path, noise, suffix):
    chunk, path = Signals(noise(50, 1024), [0] * 50), tmp_path / f"a.{suffix}"
    chunk.save(path)  # so that no import is measured
    load_signals(path)
    _, writing = peak_memory(lambda: write_signals([chunk] * 160, path, count=8000, overwrite=True))
    chosen, reading = peak_memory(lambda: load_signals(path, per_class=80))
    assert np.allclose(chosen.iq, chunk.iq[0], atol=1e-3)
    assert max(writing, reading) < 8000 * 1024 * 8 / 10


CHOOSER = """
import sys
from reformer import load_signals
signals = load_signals(sys.argv[1], classes=["BPSK", "FM"], snr_db=(10, 30), per_class=2000)
kilobytes = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(len(signals), int(signals.iq.real.sum()), kilobytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_a_selection_from_five_gigabytes(tmp_path):
    rows = np.arange(24 * 26 * 1024)
    with h5py.File(tmp_path / "big.hdf5", "w") as file:
        x = file.create_dataset("X", (len(rows), 1024, 2), "f4")  # sparse: only one class is written
        x[3 * 26 * 1024 + 15 * 1024 : 4 * 26 * 1024, 0] = np.ones((11 * 1024, 2), "f4")
        file["Y"], file["Z"] = (
            np.eye(24, dtype="i1")[rows // (26 * 1024)],
            rows[:, None] // 1024 % 26 * 2 - 20,
        )
    assert (tmp_path / "big.hdf5").stat().st_size > 5e9
    output = subprocess.check_output([sys.executable, "-c", CHOOSER, tmp_path / "big.hdf5"])
    count, total, kilobytes = map(int, output.split())
    assert (count, total) == (4000, 2000)
    assert kilobytes < 400_000


@pytest.mark.parametrize("suffix", SUFFIXES[:5])
def test_one_window_of_several_classes_loads_back(tmp_path, noise, suffix):
    signals = Signals(noise(1, 300), [1], ["a", "b", "c"])
    same(load_signals(signals.save(tmp_path / f"a.{suffix}")[0]), signals)
