"""Arrays under any name and in any order, from MATLAB, HDF5 and PyTorch."""

import io
import itertools
import os

import h5py
import numpy as np
import pytest
import torch
from scipy.io import savemat

from reformer import load_signals, make_dataset


@pytest.fixture(params=["mat", "7.3", "h5", "npz"])
def save(request, tmp_path):
    def write(**arrays):
        path = tmp_path / f"a.{request.param.replace('7.3', 'mat')}"
        if request.param == "mat":
            savemat(path, arrays)
        elif request.param == "npz":
            np.savez(path, **arrays)
        else:
            with h5py.File(path, "w") as file:
                for name, values in arrays.items():
                    values = (
                        np.array(np.atleast_2d(values).T, order="C") if request.param == "7.3" else values
                    )
                    is_complex = np.iscomplexobj(values)
                    file[name] = values.view([("real", "f4"), ("imag", "f4")]) if is_complex else values
        return path

    return write


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_axes_in_any_order_follow_the_labels(save, noise, order):
    x, y = noise(5, 128), [0, 2, 1, 1, 0]
    signals = load_signals(save(X=np.stack([x.real, x.imag], 2).transpose(order), Y=np.eye(3)[y].T, Z=[y]))
    assert np.array_equal(signals.iq, x)
    assert signals.labels.tolist() == signals.snr_db.tolist() == y


def test_one_complex_array_of_any_name_with_its_tuning(save, noise):
    x = noise(2048, 1)
    for arrays in (
        {"Y": x, "XDelta": 1 / 7.68e6, "InputCenter": 3.5e9},
        {"rxdata": x, "x": np.arange(2048.0), "sampleRate": 7_680_000, "cntrFreq": 3.5e9},
        {"I": x.real, "Q": x.imag, "Fs": 7.68e6, "fc": 3.5e9},
    ):
        signals = load_signals(save(**arrays))
        assert np.array_equal(signals.iq, x.reshape(2, 1024))
        assert (signals.sample_rate, signals.center_frequency.tolist()) == (7.68e6, [3.5e9] * 2)


def test_the_user_names_the_arrays(save, noise, named):
    path = save(tx=noise(3, 128), rx=(x := noise(3, 128)), device=[4, 7, 4])
    with pytest.raises(ValueError, match=r"'rx', 'tx'.*--array"):
        load_signals(path)
    with pytest.raises(ValueError, match=r"no array named labels.*--label-from"):
        load_signals(path, array="rx")
    assert np.array_equal(load_signals(path, array="rx", label_from="device").iq, x)
    assert named(path, array="rx", label_from="device") == ["4", "7", "4"]


def test_real_rows_need_their_layout(save, noise):
    x = noise(3, 128)
    for layout, rows in (("iiqq", np.hstack([x.real, x.imag])), ("iqiq", x.view("f4"))):
        path = save(data=rows, label=[[1.0, 2.0, 2.0]])
        with pytest.raises(ValueError, match=r"--layout.*iqiq.*iiqq"):
            load_signals(path)
        signals = load_signals(path, layout=layout)
        assert np.array_equal(signals.iq, x)
        assert (signals.labels.tolist(), signals.classes) == ([0, 1, 1], ["1", "2"])


def test_unlabelled_windows_in_a_file_are_counted(save, noise, caplog):
    signals = load_signals(save(X=(x := noise(4, 128)), y=[1, -1, 0, -1]))
    assert np.array_equal(signals.iq, x[::2])
    assert signals.classes == ["0", "1"]
    assert "Left out 2 unlabelled windows" in caplog.text


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("matlab_class", "peak"), [(6, 1221), (10, 1221 / 32768)])  # double, int16
def test_matlab_counts_are_scaled_by_their_class_and_not_their_storage(put, is_complex, matlab_class, peak):
    pairs, file = np.tile(np.array([1221, -3], "i2"), (1024, 1)), io.BytesIO()
    savemat(file, {"x": pairs[:, :1] if is_complex else pairs})
    data = bytearray(file.getvalue())
    if is_complex:  # SciPy writes no complex integers: append the imaginary part, and set the flag
        data += data[-2056:-2048] + bytes(pairs[:, 1].copy())
        data[132:136], data[145] = (len(data) - 136).to_bytes(4, "little"), 8
    data[144] = matlab_class
    assert np.allclose(load_signals(put("a.mat", data)).iq, peak * (1 - 3j / 1221))


@pytest.mark.parametrize(("count", "window"), [(200, 1024), (300, 128), (256, 200), (4, 500)])
def test_matlab_frames_in_rows_or_columns(tmp_path, count, window):
    x = make_dataset(["qpsk"], count, window=window, snr_db=5, seed=0).iq
    for matrix in (x, x.T):
        savemat(tmp_path / "a.mat", {"frames": matrix})
        assert np.array_equal(load_signals(tmp_path / "a.mat").iq, x)


def test_white_frames_go_by_their_shape_or_are_asked_for(tmp_path, noise):
    savemat(tmp_path / "a.mat", {"frames": (x := noise(1024, 200))})
    assert np.array_equal(load_signals(tmp_path / "a.mat").iq, x.T)
    assert np.array_equal(load_signals(tmp_path / "a.mat", layout="rows").iq, x)
    savemat(tmp_path / "a.mat", {"frames": x[:128]})
    with pytest.raises(ValueError, match=r"128 x 200.*--layout"):
        load_signals(tmp_path / "a.mat")


def test_structs_and_groups(tmp_path, noise):
    savemat(tmp_path / "a.mat", {"capture": {"rx": (x := noise(1024)), "fs": 1e6, "site": "roof"}})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["capture/rx"] = x
        file["capture/rx"].attrs["Sample Rate"] = 1e6
    signals = load_signals(tmp_path)
    assert np.array_equal(signals.iq, [x, x])
    assert signals.sample_rate == 1e6


@pytest.mark.parametrize(
    ("window", "snr_db", "first"),
    [(1024, [-20, 30], "OOK"), (256, [0, 2], "0"), (1024, [1, 7], "0"), (1024, None, "0")],
)
def test_only_radioml_gets_its_names(tmp_path, window, snr_db, first):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"], file["Y"] = np.ones((24, window, 2), "f4"), np.eye(24)
        if snr_db:
            file["Z"] = np.tile(snr_db, 12)[:, None]
    assert load_signals(tmp_path).classes[0] == first


def test_pytorch_files(tmp_path, noise, named):
    x, path = torch.tensor(noise(3, 128)), tmp_path / "a.pt"
    planar = torch.view_as_real(x).mT
    for data, classes in (
        (x, "aaa"),
        (list(x), "aaa"),
        ((planar, torch.tensor([1, 0, 1])), "101"),
        ({"data": planar, "labels": np.array([1, 0, 1]), "classes": ["p", "q"]}, "qpq"),
        (list(zip(planar, "qpq", strict=True)), "qpq"),
    ):
        torch.save(data, path)
        assert np.array_equal(load_signals(path).iq, x)
        assert named(path) == list(classes)


def test_pairs_of_unequal_windows_are_refused(tmp_path):
    torch.save([(torch.ones(2, 128), 0), (torch.ones(2, 129), 1)], tmp_path / "a.pt")
    with pytest.raises(ValueError, match="differ in shape"):
        load_signals(tmp_path)


def test_a_tensor_of_labels_beside_one_of_windows(tmp_path, noise, named):
    torch.save(torch.tensor(noise(3, 128)), tmp_path / "X.pt")
    torch.save(torch.tensor([1, 0, 1]), tmp_path / "y.pt")
    assert named(tmp_path) == named(tmp_path / "X.pt") == list("101")


def test_a_pytorch_file_runs_nothing(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Maker(), tmp_path / "a.pt")
    with pytest.raises(ValueError, match="Python objects"):
        load_signals(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_torchs_old_format_is_refused_with_its_cause(tmp_path):
    torch.save(torch.ones(2, 2, 128), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="save it again"):
        load_signals(tmp_path / "old.pt")
