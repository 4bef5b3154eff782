"""Our synthesiser held against TorchSig, its classes, and its data sets."""

import h5py
import numpy as np
import pytest
from scipy.signal import welch

from reformer import load_signals, make_dataset
from reformer.data.modulation import constellation


@pytest.fixture(scope="module")
def torchsig():
    pytest.importorskip("torchsig")
    return lambda module: pytest.importorskip(f"torchsig.{module}")


def assert_alike(ours, theirs):
    """In spectrum, and in the distribution of the envelope."""
    ours, theirs = (x / np.sqrt(np.mean(abs(x) ** 2)) for x in (ours, theirs))
    spectra = [welch(x, nperseg=64, return_onesided=False, detrend=False)[1] for x in (ours, theirs)]
    assert abs(spectra[0] - spectra[1]).sum() / spectra[0].sum() < 0.04
    levels = np.linspace(0.05, 0.95, 19)
    assert abs(np.quantile(abs(ours), levels) - np.quantile(abs(theirs), levels)).max() < 0.03


def ours(name, **options):
    return make_dataset([name], 1, window=2**17, seed=0, **options).iq[0]


def test_constellations_are_torchsigs(torchsig):
    maps = torchsig("signals.builders.constellation_maps").all_symbol_maps
    shared = [name for name in maps if constellation(name) is not None]
    assert {"4ask", "16psk", "32qam_cross", "qpsk", "ook", "256qam"} <= set(shared)
    for name in shared:
        theirs = np.array(maps[name]) / np.abs(maps[name]).max()
        assert len(theirs) == len(constellation(name))
        assert abs(theirs[:, None] - constellation(name)).min(axis=1).max() < 1e-6, name


@pytest.mark.parametrize("name", ["4ask", "16psk", "32qam_cross", "qpsk"])
def test_linear_classes_match_torchsig(torchsig, name):
    make = torchsig("signals.builders.constellation").constellation_modulator_baseband
    theirs = make(name, "srrc", 2**17, 2, 0.35, np.random.default_rng(0))[200:-200]
    assert_alike(ours(name), theirs)
    with pytest.raises(AssertionError):
        assert_alike(ours(name, rolloff=0.5), theirs)


@pytest.mark.parametrize(
    ("name", "order", "shape"), [("2fsk", 2, (1, None, None)), ("4gmsk", 4, (0.5, 0.35, 3))]
)
def test_fsk_matches_torchsig(torchsig, name, order, shape):
    fsk = torchsig("signals.builders.fsk")
    theirs = fsk.fsk_modulator_baseband(order, name[1:], 2**17, 6, np.random.default_rng(0), shape)
    assert_alike(ours(name, sps=fsk.fsk_symbol_timing(order, 6, *shape)[1]), theirs)


def test_ofdm_matches_torchsig(torchsig):
    theirs = torchsig("signals.builders.ofdm").ofdm_modulator(
        256, 0.25e6, 1e6, 2**18, np.random.default_rng(0)
    )
    assert_alike(make_dataset(["ofdm-256"], 1, window=2**18, seed=0, sps=4).iq[0], theirs)


def test_torchsig_classes_pass_through_our_channel(torchsig):
    classes = ["lora", "am-dsb", "torchsig:qpsk", "qpsk"]
    data = make_dataset(classes, 2, window=333, seed=0, snr_db=20, timing=(0, 1))
    assert (data.classes, data.iq.shape) == (classes, (8, 333))
    assert np.array_equal(data.iq, make_dataset(classes, 2, window=333, seed=0, snr_db=20, timing=(0, 1)).iq)
    assert (
        abs(np.sum(data.iq[:, 1:] * data.iq[:, :-1].conj(), axis=1)) > 0.4 * np.sum(abs(data.iq) ** 2, axis=1)
    ).all()
    with pytest.raises(ValueError, match="unknown modulation 'nope'"):
        make_dataset(["nope"])


@pytest.fixture
def endless(torchsig):
    metadata = torchsig("utils.defaults").TorchSigDefaults().default_dataset_metadata
    metadata |= {"num_iq_samples_dataset": 1024, "fft_size": 64, "fft_stride": 64}
    metadata |= {"signal_duration_in_samples_min": 900, "signal_duration_in_samples_max": 1024}
    return torchsig("datasets.datasets").TorchSigIterableDataset(["qpsk", "2fsk"], metadata=metadata, seed=0)


@pytest.mark.parametrize("layout", ["HDF5", "HomogeneousHDF5", "PackedHDF5"])
def test_data_sets_on_disk_and_as_objects(torchsig, endless, tmp_path, layout):
    handlers, records = torchsig("utils.file_handlers"), [next(endless) for _ in range(12)]
    with getattr(handlers, f"{layout}Writer")(tmp_path) as writer:
        writer.write(0, records)
    reader = getattr(handlers, f"{layout}Reader")
    static = torchsig("datasets.datasets").StaticTorchSigDataset(
        tmp_path, reader, target_labels=["class_index"]
    )
    for data in (tmp_path, tmp_path / "data.h5", records, static):
        signals = load_signals(data)
        assert np.array_equal(signals.iq, [record.data for record in records])
        assert [signals.classes[i] for i in signals.labels] == [
            r.component_signals[0].class_name for r in records
        ]
        assert np.allclose(signals.snr_db, [record.component_signals[0].snr_db for record in records])
        assert signals.sample_rate == 1e7
    assert static.target_labels == ["class_index"]


def test_an_endless_data_set_needs_a_count(endless):
    with pytest.raises(ValueError, match="per_class"):
        load_signals(endless)
    signals = load_signals(endless, per_class=5)
    assert sorted(signals.classes) == ["2fsk", "qpsk"]
    assert np.bincount(signals.labels).max() == 5


def test_the_2_0_layout_with_two_signals_in_a_record(tmp_path, noise):
    x = noise(8192)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["0/data"] = x
        for i, (name, first) in enumerate([("a", 100), ("b", 5000)]):
            for key, value in {
                "class_name": name,
                "start_in_samples": first,
                "duration_in_samples": 1100,
            }.items():
                file[f"0/metadata/{i}/{key}"] = value
    signals = load_signals(tmp_path)
    assert signals.classes == ["a", "b"]
    assert np.array_equal(signals.iq, [x[100:1124], x[5000:6024]])
    with h5py.File(tmp_path / "data.h5", "a") as file:
        file["1/data"], file["1/metadata/0/class_name"] = np.ones((64, 64), "f4"), "a"
    with pytest.raises(ValueError, match="spectrogram"):
        load_signals(tmp_path)


def test_the_npy_and_csv_layout(tmp_path, noise):
    x = noise(3, 128)
    np.save(tmp_path / "0.npy", x[:1])
    np.save(tmp_path / "1.npy", x[1:])
    (tmp_path / "info.json").write_text("{}")
    (tmp_path / "metadata.csv").write_text("0,QPSK,1,1e6\n1,BPSK,0,1e6\n2,QPSK,1,1e6\n")
    signals = load_signals(tmp_path)
    assert np.array_equal(signals.iq, x)
    assert ([signals.classes[i] for i in signals.labels], signals.sample_rate) == (
        ["QPSK", "BPSK", "QPSK"],
        1e6,
    )


def test_a_wideband_record_loses_only_its_overlap(tmp_path, noise, caplog):
    x = noise(8192)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["0/data"] = x
        for i, (name, first) in enumerate([("a", 0), ("b", 2000)]):
            fields = {"class_name": name, "start_in_samples": first, "duration_in_samples": 3500}
            for key, value in (fields | {"center_freq": 0, "bandwidth": 1, "sample_rate": 4}).items():
                file[f"0/metadata/{i}/{key}"] = value
    assert np.array_equal(load_signals(tmp_path).iq, [x[:1024], x[3500:4524]])
    assert "classes overlap" in caplog.text
