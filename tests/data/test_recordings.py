"""Raw and WAV recordings: their sample type, headers and tuning, resampling, and real-valued ones."""

import bz2
import gzip
import itertools
import json
import runpy
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from reformer import Signals, load_signals, make_dataset
from reformer.data.formats.sample_types import SAMPLE_TYPES, other_type

gnuradio_header = runpy.run_path(str(Path(__file__).with_name("fuzz_readers.py")))["gnuradio_header"]


def encoded(x, format):
    values, dtype = x.astype(complex).view(float), np.dtype(SAMPLE_TYPES[format])
    if dtype.kind != "f":
        half = 2 ** (8 * dtype.itemsize - 1)
        values = np.clip(np.rint(values * half), -half, half - 1) + half * (dtype.kind == "u")
    return values.astype(dtype).tobytes()


def tone(frequency, length):
    return np.exp(2j * np.pi * frequency * np.arange(length))


@pytest.mark.parametrize(
    ("true", "stated"), list(itertools.permutations(["cu8", "cs8", "cs16", "cf32", "cf64"], 2))
)
def test_bytes_of_another_type_are_refused_with_the_likely_one(put, noise, true, stated):
    x = 0.03 * noise(8192) + 0.4 * tone(0.03, 8192) * (np.arange(8192) > 5000)
    path = put(f"a.{stated}", encoded(x, true))
    with pytest.raises(ValueError, match=f"look like {true}, not {stated}.*--format {true}"):
        load_signals(path)
    assert np.allclose(load_signals(path, format=true, keep_idle=True).iq.ravel(), x, atol=0.006)


def test_a_type_that_is_stated_twice_is_believed(put, noise):
    assert len(load_signals(put("a.cs8", encoded(0.03 * noise(2048), "cu8")), format="cs8")) == 2


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from(["bpsk", "ook", "16qam", "2fsk", "ofdm-64"]),
    st.sampled_from(list(SAMPLE_TYPES)),
    st.floats(-40, 10),
    st.floats(0, 60),
    st.sampled_from([0, 0.01, 0.25]),
)
def test_bytes_of_the_stated_type_are_never_refused(name, format, level_db, snr_db, offset):
    x = make_dataset([name], 1, window=2048, seed=0, snr_db=snr_db, frequency_offset=offset).iq[0]
    assert other_type(np.frombuffer(encoded(x * 10 ** (level_db / 20), format), "u1"), format) is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"0.5,-0.25\n" * 500, "text"), (gzip.compress(bytes(9000)), r"\.gz"), (b"PK\3\4" * 999, "zip")],
)
def test_a_format_does_not_make_samples_of_other_files(put, data, cause):
    with pytest.raises(ValueError, match=f"{cause}.*not bare cu8"):
        load_signals(put("a.dat", data), 16, format="cu8")


def test_compressed_raw_files(put, counts):
    data = bytes(counts[0].astype("i1"))
    assert np.array_equal(load_signals(put("a.cs8.gz", gzip.compress(data))).iq, [counts[1]])
    signals = load_signals(put("b.iq.bz2", bz2.compress(data)), format="cs8")
    assert np.array_equal(signals.iq, [counts[1]])
    assert signals.classes == ["b"]


def test_gnu_radios_inline_headers(put, noise):
    x = noise(4, 192)
    headers = [gnuradio_header(1536, frequency=1e8)] * 2 + [
        gnuradio_header(n, frequency=2e8) for n in (1536, 0)
    ]
    signals = load_signals(
        put("a.cfile", b"".join(h + bytes(row) for h, row in zip(headers, x, strict=True))), 128
    )
    assert np.array_equal(signals.iq.ravel(), x.ravel())
    assert (signals.sample_rate, signals.center_frequency.tolist()) == (48000, [1e8] * 3 + [2e8] * 3)


def wav_header(size):
    return b"RIFF" + struct.pack(
        "<I8sIHHIIHH4sI", size + 36, b"WAVEfmt ", 16, 1, 2, 8000, 32000, 4, 16, b"data", size
    )


@pytest.mark.parametrize("size", [0, 400, 2**32 - 40])
def test_a_wav_whose_length_is_wrong(put, counts, size):
    pairs = (counts[0] * 256).astype("<i2")
    pairs[[0, 100]] = 0x4142  # which reads as a chunk's name
    signals = load_signals(put("a.wav", wav_header(size) + bytes(pairs)))
    assert np.array_equal(signals.iq.view("f4").reshape(-1, 2), pairs / 32768)


def test_a_wav_past_four_gigabytes_ends_before_its_next_chunk(put):
    with (path := put("a.wav", wav_header(2**22))).open("r+b") as file:
        file.seek(44 + 2**32 + 2**22)  # sparse
        file.write(b"LIST" + struct.pack("<I", 2**22) + bytes(2**22))
    assert load_signals(path, 2**20, keep_idle=True, per_class=1).start.tolist() == [512 * 2**20]


def test_oracles_sigmf(put, noise):
    x = noise(2048) / 100
    put("a.sigmf-data", x.astype("<c16"))
    inner = {"global": {"core:datatype": "cf32"}, "captures": [{"core:sample_start": 0, "frequency": 2.45e9}]}
    path = put("a.sigmf-meta", json.dumps({"data_file": "a.sigmf-data", "_metadata": inner}))
    with pytest.raises(ValueError, match=r"is cf32, but.*--format cf64"):
        load_signals(path)
    signals = load_signals(path, format="cf64")
    assert np.array_equal(signals.iq.ravel(), x)
    assert signals.center_frequency[0] == 2.45e9


@pytest.mark.parametrize(
    ("name", "rate", "centre"),
    [
        ("g001_433.92M_250k.cf32", 250e3, 433.92e6),
        ("g002_868M_1024k.cf32", 1024e3, 868e6),
        ("rtlsdr_868.625M_2M4_issue48.cf32", 2.4e6, 868.625e6),
        ("gqrx_20240327_110612_100900000_1800000_fc.raw", 1.8e6, 100.9e6),
        ("SDRSharp_20150804_204423Z_7100kHz_IQ.cf32", None, 7.1e6),
        ("baseband_145800000Hz_12-00-00_01-01-2024.cf32", None, 145.8e6),
        ("HackRF-20200101_120000-433_920MHz-2_5MSps-2MHz.complex", 2.5e6, 433.92e6),
        ("wifi_2.412GHz_20Msps.cf32", 20e6, 2.412e9),
        ("x_fc915M_fs2e6.cf32", 2e6, 915e6),
        ("dmr_48k.cf32", 48e3, None),
        ("GPS_L1_10ms_4MHz.cf32", None, None),
        ("fsk_9k6_8sps_100m.cf32", None, None),
    ],
)
def test_tuning_in_a_files_name(put, noise, name, rate, centre):
    signals = load_signals(put(name, noise(1024)))
    assert (signals.sample_rate, signals.center_frequency) == (rate, centre)


def test_a_stated_rate_stands_and_a_bare_number_gives_way(put, noise):
    assert load_signals(put("qpsk_100k.cf32", noise(1024)), sample_rate=1e6).sample_rate == 1e6
    with pytest.raises(ValueError, match="mixed sample rates"):
        load_signals(put("g1_433.92M_250k.cf32", noise(1024)), sample_rate=1e6)


def test_no_file_lends_its_tuning_to_another(tmp_path, put, sigmf_pair, noise):
    sigmf_pair(noise(1024), captures=[{"sample_start": 0, "frequency": 9e8}], name="a/1", sample_rate=1e6)
    put("b/1.cf32", noise(1024))
    signals = load_signals(tmp_path)
    assert signals.sample_rate is None
    np.testing.assert_array_equal(signals.center_frequency, [9e8, np.nan])
    assert load_signals(tmp_path, sample_rate=1e6).sample_rate == 1e6
    with pytest.raises(ValueError, match=r"1\.cf32: it states no rate.*--sample-rate"):
        load_signals(tmp_path, resample=1e6)


def test_rates_that_differ_by_a_clocks_error_load_together(tmp_path, noise):
    x = noise(1024) / 5
    for rate in (11_999, 12_001):
        soundfile.write(tmp_path / f"{rate}.wav", x.view("f4").reshape(-1, 2), rate, "FLOAT")
    signals = load_signals(tmp_path)
    assert np.array_equal(signals.iq, [x, x])
    assert signals.sample_rate == 12_000


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from([11_999, 12_000, 8000, 44_100, 250_000]), st.floats(-3000, 3000), st.integers(1, 3))
def test_a_resampled_tone_is_the_same_tone(rate, frequency, step):
    data = {"iq": tone(frequency / rate, rate // 4), "fs": rate}
    signals = load_signals(data, 500, resample=12_000, per_class=6 // step, keep_idle=True)
    time = signals.start[:, None] + np.arange(500)
    error = abs(signals.iq - np.exp(2j * np.pi * frequency / 12_000 * time))
    assert error[(time > 50) & (time < 2950)].max() < 1e-3
    assert signals.sample_rate == 12_000


def test_resampling_keeps_bursts_and_annotations_in_place_and_aliases_out(tmp_path, put, sigmf_pair, noise):
    x = 0.001 * noise(40_000)
    x[20_400:23_600] += tone(0.05, 3200)
    put("a/g1_433M_125k.cf32", x)
    notes = [{"sample_start": 8000, "sample_count": 8000, "label": "b"}]
    sigmf_pair((tone(0.01, 20_000) + tone(0.3, 20_000)).astype("c8"), notes, name="b/1", sample_rate=1e6)
    with pytest.raises(ValueError, match=r"125000.*1000000.*--resample"):
        load_signals(tmp_path)
    signals = load_signals(tmp_path, 2000, resample=250e3)
    assert signals.start.tolist() == [40_000, 42_000, 44_000, 46_000, 2000]
    assert np.allclose(signals.iq[-1], tone(0.04, 4000)[2000:], atol=1e-3)


def test_stored_windows_are_resampled_each_on_its_own():
    signals = load_signals(Signals([tone(0.02, 512), np.zeros(512)], [0, 1], sample_rate=2), resample=1)
    assert np.allclose(signals.iq[0, 30:-30], tone(0.04, 256)[30:-30], atol=1e-3)
    assert not signals.iq[1].any()
    assert load_signals(Signals(signals.iq, [0, 1], sample_rate=12_001), resample=12_000).window == 256


def test_raw_samples_under_a_text_suffix(put, noise):
    assert np.array_equal(load_signals(put("a.txt", x := noise(1024)), format="cf32").iq, [x])


def test_real_recordings_load_as_their_analytic_signal_on_request(tmp_path, put, sigmf_pair):
    x = 0.5 * tone(0.1, 4096)
    real = x.real.astype("f4")
    soundfile.write(tmp_path / "a.wav", real, 8000, "FLOAT")
    text = put("a.csv", "\n".join(map(str, real)))
    for path in (
        tmp_path / "a.wav",
        sigmf_pair(real, datatype="rf32_le"),
        put("a.npy", real),
        text,
        put("a.bin", real),
    ):
        with pytest.raises(ValueError, match=r"real-only.*--analytic"):
            load_signals(path, format="rf32")
        signals = load_signals(path, format="rf32", analytic=True)
        assert np.allclose(signals.iq[1:3].ravel(), x[1024:3072], atol=1e-4)
