"""Reading SigMF."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
import sigmf

from reformer import load_signals
from reformer.data.split import split

DATATYPES = [
    "ci8",
    "cu8",
    *(f"c{t}_{e}" for t in ("i16", "u16", "i32", "u32", "f32", "f64") for e in ("le", "be")),
]


def note(start, count, label, **more):
    return {"sample_start": start, "sample_count": count, "label": label, **more}


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_datatype_loads_as_the_library_reads_it(sigmf_pair, counts, datatype):
    kind, bits = datatype[1], int(datatype[2:].split("_")[0])
    values = counts[0] / 128 if kind == "f" else (counts[0] + 128 * (kind == "u")) * 2 ** (bits - 8)
    dtype = f"{'>' if datatype.endswith('be') else '<'}{kind}{bits // 8}"
    meta = sigmf_pair(values.astype(dtype), datatype=datatype, sample_rate=48000)
    signals = load_signals(meta.with_suffix(".sigmf-data"))
    assert np.array_equal(signals.iq[0], counts[1])
    assert np.array_equal(signals.iq[0], sigmf.fromfile(meta).read_samples())
    assert signals.sample_rate == 48000


def test_annotations_label_and_folders_label_the_rest(tmp_path, sigmf_pair, noise):
    x = noise(1000)
    notes = [
        note(5600, 130, "b"),
        note(5010, 300, "a"),
        note(5100, 100, "a"),
        {"sample_start": 5800, "label": "c"},
    ]
    sigmf_pair(x, notes, [{"sample_start": 5000}], name="mixed/1", offset=5000)
    sigmf_pair(x[:128], [{"sample_start": 0, "comment": "not a class"}], name="d/1")
    signals = load_signals(tmp_path, 128)
    assert [signals.classes[i] for i in signals.labels] == list("daabc")
    assert signals.start.tolist() == [0, 10, 138, 600, 800]
    assert np.array_equal(signals.iq, [x[start : start + 128] for start in signals.start])


def test_headers_trailers_and_captures_are_never_inside_a_window(tmp_path, sigmf_pair, noise):
    first, second = noise(200), noise(300)
    captures = [{"sample_start": 0, "header_bytes": 5}, {"sample_start": 200, "header_bytes": 3}]
    data = b"head:" + bytes(first) + b"hd:" + bytes(second) + b"end"
    sigmf_pair(data, [note(0, 500, "a")], captures, dataset="a.bin", trailing_bytes=3)
    for path in (tmp_path, tmp_path / "a.bin"):
        assert np.array_equal(load_signals(path, 128).iq, [first[:128], second[:128], second[128:256]])


def test_channels_are_kept_apart(sigmf_pair, noise):
    x = noise(128, 2)
    assert np.array_equal(load_signals(sigmf_pair(x, num_channels=2), 128).iq, x.T)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
def test_an_archive_of_several_recordings(tmp_path, sigmf_pair, noise, suffix):
    x, buffer = noise(2, 128), io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w")
        if suffix == ".zip"
        else tarfile.open(None, f"w:{suffix[1:]}", buffer) as out
    ):
        for samples, name in zip(x, "ab", strict=True):
            sigmf_pair(samples, [note(0, 128, name)], name=f"{name}/take")
            for file in (tmp_path / name).iterdir():
                (out.write if suffix == ".zip" else out.add)(file, f"{name}/{file.name}")
    path = tmp_path / f"all.sigmf{suffix}"
    path.write_bytes(buffer.getvalue())
    signals = load_signals(path, 128)
    assert np.array_equal(signals.iq, x)
    assert (signals.classes, len(set(signals.recording))) == (["a", "b"], 2)
    path.write_bytes(buffer.getvalue()[:1500])
    with pytest.raises(ValueError, match="truncated"):
        load_signals(path, 128)


@pytest.mark.parametrize("centre", [0, 915e6])
def test_overlapping_annotations_are_separated_by_band(sigmf_pair, centre):
    tones = np.exp(2j * np.pi * np.outer([-0.2, 0.1], np.arange(6000))) * [[1], [0.1]]
    notes = [
        note(500, 5000, name, freq_lower_edge=centre + f - 5e4, freq_upper_edge=centre + f + 5e4)
        for name, f in (("a", -2e5), ("b", 1e5))
    ]
    captures = [{"sample_start": 0, "frequency": 915e6}]
    signals = load_signals(sigmf_pair(tones.sum(axis=0).astype("c8"), notes, captures, sample_rate=1e6), 500)
    assert abs(signals.iq.reshape(2, -1) - tones[:, 500:5500]).max() < 2e-3
    assert np.bincount(split(signals, 0.2, seed=0)[1].labels).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"annotations": [note(0, 200, "a"), note(100, 200, "b")]}, "'a', 'b'. overlap"),
        ({"annotations": [note(0, 2000, "a")]}, "truncated"),
        ({"annotations": [note(-1, 200, "a")]}, "core:sample_start must be"),
        ({"annotations": [note(0, "200", "a")]}, "core:sample_count must be"),
        ({"annotations": [note(0, 20, "a")]}, "too short"),
        ({"captures": [{"sample_start": 9999}]}, "truncated"),
        ({"datatype": "rf32_le"}, "real-only"),
        ({"datatype": "cf16_le"}, "not a SigMF data type"),
        ({"num_channels": 10**9}, "core:num_channels"),
        ({"sample_rate": "1 MHz"}, "core:sample_rate"),
        ({"sha512": "0" * 128}, "sha512"),
    ],
)
def test_bad_metadata_is_refused_with_its_cause(sigmf_pair, noise, changes, cause):
    with pytest.raises(ValueError, match=rf"a\.sigmf-meta.*{cause}"):
        load_signals(sigmf_pair(noise(512), **changes), 128)


@pytest.mark.parametrize("lost", ["meta", "data"])
def test_half_a_pair_is_refused(tmp_path, sigmf_pair, noise, lost):
    sigmf_pair(noise(1024)).with_suffix(f".sigmf-{lost}").unlink()
    with pytest.raises(ValueError, match=f"sigmf-{lost} is missing"):
        load_signals(tmp_path)


def test_metadata_cannot_point_outside_its_folder(sigmf_pair, noise):
    meta = sigmf_pair(noise(1024), dataset="a.bin")
    meta.write_text(meta.read_text().replace("a.bin", "../a.bin"))
    with pytest.raises(ValueError, match="same folder"):
        load_signals(meta)


def test_an_overlap_without_bands_is_left_out_and_counted(sigmf_pair, noise, caplog):
    x, notes = noise(1000), [note(0, 800, "packet"), note(128, 200, "header"), note(700, 300, "other")]
    signals = load_signals(sigmf_pair(x, notes), 128)
    assert (signals.classes, signals.labels.tolist()) == (["packet", "other"], [0, 0, 0, 1])
    assert np.array_equal(signals.iq, [x[start : start + 128] for start in (0, 328, 456, 800)])
    assert "600 annotated samples where classes overlap; no window is left of ['header']" in caplog.text
