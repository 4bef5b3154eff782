"""Classes from folders and file names, links, fakes beside captures, and inputs that are never replaced."""

import gzip

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

import reformer
from reformer import Signals, load_signals, make_dataset
from reformer.cli import app


@pytest.fixture
def tree(put, noise, tmp_path):
    def make(names):
        for name in names.split():
            put(f"set/{name}.cf32", noise(1024))
        return tmp_path / "set"

    return make


@pytest.mark.parametrize(
    ("files", "label_from", "classes"),
    [
        ("test/a/1 test/b/1 train/a/1 train/b/1", None, "a b a b"),
        ("dataset/a/1 dataset/b/1", None, "a b"),
        ("v1/Training/a/1 v1/val_set/b/1", None, "a b"),
        ("a/test/1 a/train/1 b/test/1 b/train/1", None, "a a b b"),
        ("day1/a/1 day1/b/1 day2/a/1 day2/b/1", None, "a b a b"),
        ("a/day1/1 a/day2/1 b/day1/1 b/day2/1", None, "a a b b"),
        ("-5dB/a/1 -5dB/b/1 10dB/a/1", None, "a b a"),
        ("a/01/1 a/02/1 b/01/1 b/02/1", None, "a a b b"),
        ("bpsk/lab/1 bpsk/roof/1 qpsk/lab/1 qpsk/roof/1", None, "bpsk bpsk qpsk qpsk"),
        ("doorbell/monday/1 doorbell/tuesday/1", None, "doorbell doorbell"),
        ("car/1 train/1", None, "car train"),
        ("test/1 train/1", None, "set set"),
        ("day1/1 day2/1", None, "day1 day2"),
        ("16qam_001 bpsk_001 bpsk_002 ofdm-64_1 qam64", None, "16qam bpsk bpsk ofdm-64 qam64"),
        ("test/bpsk001 train/qpsk-1", None, "bpsk qpsk"),
        ("0dB/bpsk_1 0dB/qpsk_1 10dB/bpsk_1", None, "bpsk qpsk bpsk"),
        ("monday tuesday garage", None, "set set set"),
        ("20150830_gfile007 gfile002 gfile007", None, "set set set"),
        ("g001_433.92M_250k g002_433.92M_250k", None, "set set"),
        ("car_key_1 door_1 door_2_433.92M", "name", "car_key door door"),
        ("dev1_01 dev2_01", "name", "dev1 dev2"),
        ("bpsk_1 qpsk_1", "parent", "set set"),
        ("lab/a/1 lab/b/1 roof/a/1 roof/b/1", "parent", "a b a b"),
        ("lab/a/1 lab/b/1 roof/a/1 roof/b/1", "folder", "lab lab roof roof"),
        ("x/run-tx7-1 x/run-tx9-1", r"-(tx\d)-", "tx7 tx9"),
    ],
)
def test_the_class_of_each_file(tree, named, files, label_from, classes):
    assert named(tree(files), label_from=label_from) == classes.split()


@pytest.mark.parametrize(
    ("files", "label_from", "cause"),
    [
        ("lab/a/1 lab/b/1 roof/a/1 roof/b/1", None, "'lab', 'roof'.*'a', 'b'.*--label-from"),
        ("door_001 key_001", None, "'door', 'key'.*--label-from"),
        ("all/a/1 all/b/1 all/2", None, "2.cf32.*beside the class folders"),
        ("a b", "(a)", "b.cf32.*does not match"),
        ("a b", "names", "no array or column named 'names'"),
        ("a b", "(a", "not a regular expression"),
    ],
)
def test_classes_in_doubt_are_asked_for(tree, files, label_from, cause):
    with pytest.raises(ValueError, match=cause):
        load_signals(tree(files), label_from=label_from)


@pytest.mark.parametrize(
    ("labels", "classes"), [((0, 0), "a a b b"), (([0, 0], [0, 0]), "a a b b"), (([0, 1], [1, 0]), "0 1 1 0")]
)
def test_a_number_that_every_class_folder_has_is_no_label(tmp_path, noise, named, labels, classes):
    for folder, y in zip("ab", labels, strict=True):
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "1.npz", X=noise(2, 128), y=y)
    assert named(tmp_path) == classes.split()


def test_links_neither_rename_nor_relabel(tree, put, noise, named):
    root, outside = tree("bpsk/1 qpsk/day/1"), put("elsewhere/fsk/1.cf32", noise(1024)).parent
    (root / "latest").symlink_to("qpsk")
    (root / "bpsk/more").symlink_to("../qpsk/day")
    (root / "bpsk/0.cf32").symlink_to("../qpsk/day/1.cf32")
    (root / "bpsk/up").symlink_to("../..")
    for name, target in (("fsk", outside), ("a", outside), ("b", "fsk")):
        (root / name).symlink_to(target)
    assert named(root) == ["bpsk", "fsk", "qpsk"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: (folder.rmdir(), folder.symlink_to("unmounted")), "leads nowhere"),
        (lambda folder: (folder / "1.cf32").symlink_to("../a/1.cf32"), "only links"),
        (lambda folder: (folder / "1.7z").write_bytes(bytes(9000)), "1.7z and nothing that can be read"),
    ],
)
def test_a_class_that_cannot_be_read_is_not_passed_over(tree, make, cause):
    root = tree("a/1 b/1")
    (root / "c").mkdir()
    make(root / "c")
    with pytest.raises(ValueError, match=f"set/c.*{cause}"):
        load_signals(root)


def test_compressed_captures_are_a_class_and_notes_are_not(tree, put, noise, named):
    put("set/b/1.cf32.gz", gzip.compress(bytes(noise(1024))))
    put("set/plots/spectrum.png", bytes(9000))
    put("set/a/log.csv", "time,rssi\n" + "".join(f"{i},-{i % 7}.5\n" for i in range(2000)))
    put("set/a/old/1.zip", bytes(9000))
    assert named(tree("a/1")) == ["a", "b"]


@pytest.mark.parametrize("suffix", ["npz", "h5", "sigmf", "sigmf-meta", "cf32", "cu8"])
def test_fakes_beside_captures_are_left_out(tree, noise, named, caplog, suffix):
    root, fakes = tree("a/1 b/1"), Signals(noise(3, 256), list("aac"), synthetic=True, sample_rate=5)
    path = fakes.save(root / f"a/more.{suffix}")[0]
    load_signals(path)[1:].save(root / "copied.npz")
    assert named(root) == ["a", "b"]
    assert "Left out 5 generated windows" in caplog.text
    assert load_signals(path).synthetic.tolist() == [1] * 3


def test_fakes_are_told_from_the_synthesised_set_that_taught_them(tmp_path, named):
    real = make_dataset(["qpsk"], 2, seed=0)
    fakes = reformer.sample_signals(reformer.load(), 1, ["4ask"], seed=0)
    fakes.save(tmp_path / "fakes.npz")
    assert named(tmp_path) == ["4ask"]
    Signals.concatenate([fakes, real]).save(tmp_path / "both.h5")
    assert named(tmp_path) == ["qpsk"] * 2
    assert load_signals(tmp_path / "both.h5").synthetic.tolist() == [1, 2, 2]


def test_a_file_that_is_marked_only_as_a_whole(tree, noise, named):
    root = tree("a/1")
    with h5py.File(root / "fakes.h5", "w") as file:
        file["X"], file["Y"], file.attrs["synthetic"] = noise(2, 1024), [0, 1], True
    assert named(root) == ["a"]


@pytest.mark.parametrize(
    "command",
    [
        "train a.sigmf-meta -o a.sigmf-data",
        "train a.sigmf-data -o a.sigmf-meta",
        "train raw.sigmf-meta -o other.bin",
        "train set -o set/b/1.cf32",
        "train set -o outside/1.cf32",
        "train arrays/X.npy -o arrays/labels.csv",
        "gain set -o report.json",
        "evaluate a.sigmf-meta set -o report.json",
    ],
)
def test_no_command_replaces_a_file_that_it_reads(
    tmp_path, monkeypatch, tree, put, sigmf_pair, noise, command
):
    sigmf_pair(noise(1024))
    sigmf_pair(noise(1024), name="raw", dataset="other.bin")
    (tree("a/1") / "b").symlink_to(put("outside/1.cf32", noise(1024)).parent)
    (tmp_path / "report.json").symlink_to("outside/1.cf32")
    put("arrays/X.npy", noise(2, 128))
    put("arrays/labels.csv", "a\nb\n")
    monkeypatch.chdir(tmp_path)
    assert "is an input" in str(CliRunner().invoke(app, [*command.split(), "--overwrite"]).exception)
