"""Labels beside their samples, and samples as text, as people and spreadsheets save them."""

import gzip

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer import load_signals


@pytest.mark.parametrize(
    ("name", "data", "classes"),
    [
        ("labels.csv", "b\na\nb\n", "bab"),
        ("labels.csv", "b,a,b", "bab"),
        ("Labels.CSV", "\ufeffLabel\r\n b \r\n\r\na\r\nb", "bab"),
        ("labels.csv", "device\nb\na\nb\n", "bab"),
        ("labels.csv", ",0\n0,b\n1,a\n2,b\n", "bab"),
        ("labels.csv", "Bench 3;;\n;;\nid;Class;note\n1;b;x, y\n2;a;\n3;b;\nTotal;3;\n", "bab"),
        ("labels.csv", "a,b\n0,1\n1,0\n0,1\n", "bab"),
        ("labels.csv", "label\nb\n\na\n", "ba"),
        ("labels.csv", "label\n\nb\na\n\n\n", "ba"),
        ("y.txt", "1.000000000000000000e+00\n-1.000000000000000000e+00\n0.000000000000000000e+00\n", "10"),
        ("metadata.csv", "0,b,1,1e6\n1,a,0,1e6\n2,b,1,1e6\n", "bab"),
        ("y.npy", np.eye(2)[[1, 0, 1]], "101"),
        ("labels.npy", np.array(["b", "a", "b"]), "bab"),
        ("X_labels.npy", np.array([[1, -1, 0]]), "10"),
    ],
)
def test_labels_beside_an_array(tmp_path, put, noise, named, name, data, classes):
    path = put("X.npy", noise(3, 128))
    put(name, data)
    assert named(tmp_path) == named(path) == list(classes)


def test_each_array_has_its_own_labels_names_and_snr(tmp_path, put, noise, named):
    for part, y in (("test", [1]), ("train", [0, 1])):
        put(f"X_{part}.npy", noise(len(y), 128))
        put(f"y_{part}.npy", y)
        put(f"snr_{part}.npy", np.multiply(y, 10))
    put("classes.npy", ["a", "b"])
    assert named(tmp_path) == list("bab")
    assert named(tmp_path / "X_train.npy", snr_db=0) == ["a"]


@pytest.mark.parametrize(
    "table",
    [
        "file,label,snr_db\nx/1.cf32,b,1.5\nx/2.cf32,a,-3\ngone.cf32,c,0\n",
        "sep=;\nSNR (dB);Modulation;File name\n-3;a;2\n1,5;b;1\n;;\n",
        'path\tlabel\tsnr\n"C:\\captures\\x\\1.cf32"\tb\t1.5e0\n2.cf32\ta\t\N{MINUS SIGN}3\n3.cf32\t-1\t\n',
    ],
)
def test_a_table_of_files(tmp_path, put, noise, caplog, table):
    paths = [put(f"x/{i}.cf32", noise(1024)) for i in (1, 2, 3)]
    put("labels.csv", table)
    signals = load_signals(tmp_path)
    assert [signals.classes[i] for i in signals.labels] == ["b", "a"]
    assert signals.snr_db.tolist() == [1.5, -3]
    assert f"Left out 1 unlabelled recordings, as in {paths[2]}" in caplog.text


def test_the_user_names_the_column(tmp_path, put, noise, named):
    path = put("1.cf32", noise(1024))
    put("metadata.csv", "file,label,Device ID\n1.cf32,qpsk,7\n")
    assert (named(path), named(tmp_path, label_from="device id")) == (["qpsk"], ["7"])


def test_torchsigs_folder_of_wav_files(tmp_path, put, noise):
    x = noise(4, 200) / 5
    for name, pair in (("a.wav", x[:2]), ("b.wav", x[2:])):
        soundfile.write(tmp_path / name, pair.view("f4").reshape(-1, 2), 8000, "FLOAT")
    put("metadata.csv", "".join(f"{i},{name},0,8000\n" for i, name in enumerate("abba")))
    signals = load_signals(tmp_path)
    assert np.array_equal(signals.iq, x)
    assert (signals.labels.tolist(), signals.classes) == ([0, 1, 1, 0], ["a", "b"])


def test_tables_of_other_things_leave_the_class_folders_alone(tmp_path, put, noise, named):
    for name in "ab":
        put(f"{name}/1.cf32", noise(1024))
    put("labels.txt", "b\na\n")
    put("metadata.csv", "file,gain\na/1.cf32,20\nb/1.cf32,30\n")
    assert named(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("labels.csv", "label\na\nb\n", "2 labels for 3 windows"),
        ("labels.csv", "", "no rows"),
        ("labels.csv", "file,label\nX.npy,\n", "no rows"),
        ("labels.csv", "file,label\nother.npy,a\n", "none of the files.*other.npy"),
        ("labels.csv", "a\nb\nA\n", "'a' and 'A' may be one class"),
        ("labels.csv", "id,label\n2,a\n0,b\n1,b\n", "not in the order of their index"),
        ("labels.csv", "tx,rx\na,c\nb,c\nb,d\n", "no column named label"),
        ("labels.csv", "label,snr\na,1\nb,low\nb,2\n", "line 3, column 2: 'low'"),
        ("labels.csv", "é\nb\nb\n".encode("cp1252"), "CSV UTF-8"),
        ("labels.xlsx", b"PK", "save it as CSV"),
        ("onehot.npy", np.eye(2)[[1, 0, 1]], "one-hot labels, not I/Q"),
    ],
)
def test_labels_in_doubt_are_refused(tmp_path, put, noise, name, data, cause):
    put("X.npy", noise(3, 128))
    put(name, data)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        load_signals(tmp_path)


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("", "{i},{q}"),
        ("", "{i:.9e} {q:.9e}"),
        ("0,1\n", "{i},{q}"),
        ("Q\tI\n", "{q}\t{i}"),
        (",real,imag\n", "{n},{i},{q}"),
        ("", "{n}e-6,{i},{q}"),
        ("Capture 3\n\nTime (s);I (V);Q (V);gain\ns;V;V;dB\n", "{n};{i};{q};20;"),
        ("", "{i}{q:+}i"),
        ("iq\n", " ({i} + {q}j)"),
    ],
)
def test_a_recording_as_text(put, counts, head, row):
    text = head + "\r\n".join(row.format(n=n, i=x.real, q=x.imag) for n, x in enumerate(counts[1].tolist()))
    text = text.replace(".", ",") if ";" in row else text
    for path in (put("a/1.csv", text), put("b/1.csv.gz", gzip.compress(text.encode()))):
        assert np.array_equal(load_signals(path.parent).iq, [counts[1]])


def test_windows_as_text_with_their_labels_and_an_instruments_rate(put, counts):
    x = counts[1].reshape(4, 256)
    rows = [",".join(f"{v.real}{v.imag:+}i" for v in row) for row in x.tolist()]
    assert np.array_equal(load_signals(put("a.csv", "\n".join(rows))).iq, x)
    header = "XDelta,4e-6\n" + ",".join(f"s{i}" for i in range(256)) + ",label\n"
    signals = load_signals(put("b.csv", header + "".join(map("{},{}\n".format, rows, "abba"))))
    assert np.array_equal(signals.iq, x)
    assert (signals.labels.tolist(), signals.sample_rate) == ([0, 1, 1, 0], 250e3)


@pytest.mark.parametrize(("line", "cause"), [("n/a,1", "line 3, column 1"), ("1", "line 3 has 1 values")])
def test_a_bad_line_of_samples_is_named(put, line, cause):
    with pytest.raises(ValueError, match=cause):
        load_signals(put("a.csv", f"I,Q\n1,2\n{line}\n3,4\n"), 2)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=4, max_size=40).filter(any),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_numbers_come_back_from_text(tmp_path_factory, values, separator, end):
    pairs, path = (
        np.array(values[: len(values) // 2 * 2]).reshape(-1, 2),
        tmp_path_factory.mktemp("t") / "a.csv",
    )
    path.write_bytes(
        end.join(separator.join(map(str, row)) for row in [["I", "Q"], *pairs.tolist()]).encode()
    )
    assert np.array_equal(load_signals(path, 1, keep_idle=True).iq, pairs.view(complex))


def test_tables_for_parts_of_a_folder_and_one_that_is_about_other_files(tmp_path, put, noise, named):
    for part, label in (("test", "a"), ("train", "b")):
        put(f"{part}/{label}1.cf32", noise(1024))
        put(f"{part}_labels.csv", f"file,label\n{label}1.cf32,{label}\n")
    assert named(tmp_path) == ["a", "b"]
    put("labels.csv", "cat,dog\n0.3,0.7\n")
    assert named(put("capture.cf32", noise(1024))) == ["capture"]
