"""Scenes: where their signals are, what their boxes hold, and their files and data set."""

import json
import pickle
from itertools import combinations, islice

import numpy as np
import pytest
import sigmf
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

import reformer
from docs import detector
from reformer import SceneDataset, sample_scenes
from reformer.scenes import compose
from reformer.scenes.boxes import place
from reformer.scenes.compose import Composer
from reformer.scenes.images import spectrogram
from reformer.scenes.scenes import collect
from reformer.scenes.sources import Burst, Request, _one_burst
from tests.radio import decibels, noise, tensor

SMALL = {"length": 1 << 14, "sample_rate": 8e6, "seed": 0}


def in_box(x, box, rate):
    """The energy of `x` inside a box."""
    x = x * ((np.arange(len(x)) >= box.start) & (np.arange(len(x)) < box.stop))
    frequency = np.fft.fftfreq(2 * len(x), 1 / rate)
    return np.sum(
        abs(np.fft.fft(x, 2 * len(x), norm="ortho"))[(frequency >= box.low) & (frequency <= box.high)] ** 2
    )


def meet(a, b):
    return a.start < b.stop and b.start < a.stop and a.low < b.high and b.low < a.high


class Chirps:
    """A source whose bursts are known exactly: 400 samples that sweep a fifth of its band."""

    classes, sample_rate, longest = ["chirp"], 48e3, 400

    @staticmethod
    def at(time):
        return (
            np.exp(1j * np.pi * 0.2 / 400 * (time - 200) ** 2) * np.sin(np.pi * time.clip(0, 400) / 400) ** 2
        )

    def bursts(self, requests):
        return [Burst("chirp", tensor(self.at(np.arange(400)))) for _ in requests]


@pytest.mark.parametrize("rate", [2e6, 123_457, 96e3, 48e3, 20e3])
def test_a_burst_is_resampled_exactly(rate):
    scenes = collect(Composer(Chirps(), length=30_000, sample_rate=rate, signals=1, snr_db=100), 0, 1)
    size, time = abs(scenes.iq[0]), np.arange(30_000)
    middle = np.average(time, weights=size**2)
    assert size / size.max() == pytest.approx(abs(Chirps.at(200 + (time - middle) * 48e3 / rate)), abs=0.01)


@settings(max_examples=30)
@given(st.floats(0.3, 60), st.floats(1.05, 3), st.integers(0, 99))
def test_at_any_rate_and_length_a_box_holds_its_burst(ratio, room, seed):
    rate, length = 48e3 * ratio, max(256, int(400 * ratio * room))
    scenes = collect(Composer(Chirps(), length=length, sample_rate=rate, signals=1, snr_db=100), seed, 1)
    x, (box,) = scenes.iq[0], scenes.boxes[0]
    assert 0 <= box.start < box.stop <= length and -rate / 2 <= box.low < box.high <= rate / 2
    assert in_box(np.pad(x, (0, 8 * length)), box, rate) > 0.99 * np.sum(abs(x) ** 2)


@pytest.mark.parametrize(
    "options", [{}, {"sample_rate": 1.7e6, "length": 5001}, {"multipath": 1, "doppler": 1e-3}]
)
def test_boxes_hold_99_percent_and_are_tight(default_model, options):
    scenes = sample_scenes(default_model, 12, **SMALL | {"signals": 1, "snr_db": 100} | options)
    assert scenes.iq.dtype == np.complex64 and {box.label for (box,) in scenes.boxes} == set(scenes.classes)
    for x, (box,) in zip(scenes.iq, scenes.boxes, strict=True):
        total, wide, long = np.sum(abs(x) ** 2), (box.high - box.low) / 5, (box.stop - box.start) // 20
        assert in_box(x, box, scenes.sample_rate) > 0.99 * total
        for smaller in (
            box._replace(start=box.start + 4 * long),
            box._replace(low=box.low + wide, high=box.high - wide),
        ):
            assert in_box(x, smaller, scenes.sample_rate) < 0.99 * total


@pytest.mark.parametrize("coloured", [False, True])
def test_snr_is_over_the_background_in_the_box(default_model, coloured):
    recording = np.convolve(noise((40_000,)), [0.02, 0.016], "same") if coloured else None
    scenes, empty = (
        sample_scenes(default_model, 8, signals=1, snr_db=snr_db, background=recording, **SMALL)
        for snr_db in ((0, 30), -200)
    )
    for x, alone, (box,) in zip(scenes.iq, empty.iq, scenes.boxes, strict=True):
        floor = in_box(alone, box._replace(start=0, stop=len(x)), 8e6) / len(x)
        assert decibels(np.mean(abs(x - alone)[box.start : box.stop] ** 2) / floor) == pytest.approx(
            box.snr_db, abs=0.7
        )
        if coloured:
            first = abs(recording - alone[0]).argmin()
            np.testing.assert_allclose(alone, recording[first : first + len(x)], atol=1e-6)


def test_a_background_file_gives_its_rate_and_may_be_short(default_model, tmp_path):
    recording = (0.01 * noise((5000,))).astype(np.complex64)
    recording.tofile(path := tmp_path / "quiet_4Msps.cf32")
    scenes = sample_scenes(default_model, length=12_000, signals=0, background=path, seed=0)
    assert scenes.sample_rate == 4e6 and scenes.boxes == [[]]
    assert set(scenes.iq[0]) == set(recording) and (scenes.iq[0, 5000:] == scenes.iq[0, :-5000]).all()
    with pytest.raises(ValueError, match="cannot fill a band"):
        sample_scenes(default_model, background=path, sample_rate=8e6)
    with pytest.raises(ValueError, match="silent"):
        sample_scenes(default_model, background=0 * recording, **SMALL)


def test_boxes_overlap_only_on_request(default_model, caplog):
    apart, free = (
        sample_scenes(default_model, 10, signals=(4, 7), overlap=o, **SMALL) for o in (False, True)
    )
    assert {len(boxes) for boxes in apart.boxes} <= {4, 5, 6, 7} and "room" not in caplog.text
    clashes = [
        sum(meet(*pair) for boxes in s.boxes for pair in combinations(boxes, 2)) for s in (apart, free)
    ]
    assert clashes[0] == 0 < clashes[1]
    crowded = sample_scenes(default_model, 2, signals=200, **SMALL)
    assert len(crowded.boxes[0]) < 200 and caplog.text.count("no room") == 1


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 100), st.integers(1, 25)), max_size=12), st.integers(0, 99))
def test_boxes_that_fit_side_by_side_are_all_placed(sizes, seed):
    sizes = np.array(sizes, int).reshape(-1, 2)
    room = np.array([100, max(sizes[:, 1].sum(), 1)])
    corners, taken = place(sizes, room, False, np.random.default_rng(seed)), np.zeros(room, int)
    for (time, band), (long, wide) in zip(corners, sizes, strict=True):
        taken[time : time + long, band : band + wide] += 1
    assert corners.min(initial=0) >= 0 and taken.max() <= 1 and taken.sum() == sizes.prod(1).sum()


def test_a_scene_depends_on_its_number_alone(default_model, monkeypatch):
    many = sample_scenes(default_model, 9, **SMALL)
    monkeypatch.setattr(compose, "BATCH_SEGMENTS", 1)
    few = sample_scenes(default_model, 3, **SMALL)
    assert few.boxes == many.boxes[:3] != many.boxes[3:6]
    np.testing.assert_allclose(few.iq, many.iq[:3], atol=1e-3)


def test_a_long_scene_comes_in_pieces(default_model, monkeypatch, tmp_path):
    monkeypatch.setattr(compose, "SEGMENT", 5000)
    recording = 1e-6 * noise((30_000,))
    scenes = sample_scenes(default_model, 2, signals=6, snr_db=80, background=recording, **SMALL)
    for x, boxes in zip(scenes.iq, scenes.boxes, strict=True):
        assert len(boxes) == 6 and max(box.start for box in boxes) > 5000
        assert sum(in_box(x, box, 8e6) for box in boxes) > 0.99 * np.sum(abs(x) ** 2)
    x = tensor(scenes.iq[0])
    torch.testing.assert_close(spectrogram(x.split(1001), len(x), 64), spectrogram([x], len(x), 64))


@pytest.mark.parametrize("name", ["s.sigmf", "s.sigmf-meta", "s.cs16"])
def test_sigmf_validates_and_loads_back(default_model, tmp_path, name):
    scenes = sample_scenes(default_model, 4, signals=(2, 3), snr_db=25, duration=8000, **SMALL)
    stored = sigmf.fromfile(scenes.save(tmp_path / name)[-1])
    stored.validate()
    first, box = stored.get_annotations()[0], scenes.boxes[0][0]
    assert (first["core:freq_lower_edge"], first["core:freq_upper_edge"]) == (box.low, box.high)
    back = reformer.load_scenes(tmp_path / name)
    assert (back.boxes, back.classes, back.sample_rate) == (scenes.boxes, scenes.classes, 8e6)
    np.testing.assert_allclose(back.iq, scenes.iq, atol=0.01)
    windows = reformer.load_signals(tmp_path / name)
    assert set(windows.classes) == {box.label for boxes in scenes.boxes for box in boxes}
    assert windows.synthetic.all()


def test_yolo_boxes_lie_on_what_is_bright(default_model, tmp_path):
    scenes = sample_scenes(default_model, 3, classes=["16qam"], signals=2, snr_db=20, **SMALL)
    scenes.classes.append('a: "b"\n$x^$ \\ 信号\x85📡')
    scenes.boxes[0][0] = scenes.boxes[0][0]._replace(label=scenes.classes[1])
    folder = scenes.save(tmp_path / "set", image_size=128)[0]
    assert list(yaml.safe_load((folder / "data.yaml").read_text())["names"].values()) == scenes.classes
    images = sorted(folder.glob("images/*/*.png"))
    assert [path.parent.name for path in images] == ["train", "train", "val"]
    for path in images:
        image, inside = np.asarray(Image.open(path)), np.zeros((128, 128), bool)
        rows = np.loadtxt(folder / "labels" / path.parent.name / f"{path.stem}.txt")
        for _, x, y, w, h in 128 * rows:
            inside[round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)] = True
        assert len(rows) == 2 and (inside & (image > 90)).sum() > 0.8 * (inside | (image > 90)).sum()
    scenes.boxes[0][0] = scenes.boxes[0][0]._replace(label="$x^$")
    assert Image.open(scenes.save(tmp_path / "preview.png")[0]).format == "PNG"

    with pytest.raises(FileExistsError, match="overwrite"):
        scenes.save(folder)
    sample_scenes(default_model, **SMALL).save(folder, overwrite=True, image_size=16)
    assert len(list(folder.rglob("*.png"))) == 1
    with pytest.raises(FileExistsError, match="other files"):
        scenes.save(tmp_path, overwrite=True, format="yolo")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["preview.png", "set"]


def test_a_folder_of_someone_elses_labels_is_never_replaced(default_model, tmp_path):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    (tmp_path / "data.yaml").write_text(json.dumps({"names": ["cat"]}))
    with pytest.raises(FileExistsError, match="other files"):
        sample_scenes(default_model, **SMALL).save(tmp_path, overwrite=True, format="yolo")


def test_the_data_set_batches_and_never_repeats(default_model):
    data = SceneDataset(default_model, image_size=32, signals=(1, 3), **SMALL)
    loader = DataLoader(data, 2, num_workers=2, multiprocessing_context="fork")
    images, boxes = map(
        torch.cat, zip(*(batch for _ in range(2) for batch in islice(loader, 3)), strict=True)
    )
    assert (images.shape, boxes.shape) == ((12, 1, 32, 32), (12, 3, 5))
    assert len(images.unique(dim=0)) == 12 and set(boxes[..., 0].unique().tolist()) == {-1, 0, 1, 2}
    plain = SceneDataset(default_model, background=noise((20_000,)), **SMALL)
    copied = pickle.loads(pickle.dumps(plain))
    x = next(iter(plain))[0]
    assert x.shape == (2, 1 << 14) and x.equal(next(iter(copied))[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sample_rate": 4e5}, "'16qam' is .* Hz wide, too wide for a band of 400000 Hz"),
        ({"sample_rate": 1e12}, "1000 times"),
        ({"n": 0}, "n must be"),
        ({"n": 10**9}, "memory"),
        ({"length": 10}, "length"),
        ({"signals": 1.5}, "whole"),
        ({"signals": 10**6}, "signals"),
        ({"duration": 10**6}, "duration"),
        ({"snr_db": (9, 1)}, "snr_db"),
        ({"classes": ["fm"]}, "unknown class"),
        ({"channel": "own"}, "unknown option 'channel'"),
    ],
)
def test_bad_options_name_their_cause(default_model, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        sample_scenes(default_model, **SMALL | options)


def test_a_burst_is_picked_by_its_air_time():
    fake, spans = torch.ones(3000, dtype=torch.complex64), [[10, 20], [100, 1090], [2900, 3000]]
    numbers = np.random.default_rng(0).integers(2**62, size=300).tolist()
    lengths = [len(_one_burst(fake, spans, Request(number, 50, 2000))) for number in numbers]
    assert set(lengths) <= {10, 990} and lengths.count(990) > 290  # the last is cut off by the fake's end


def test_the_example_detector_learns_where_boxes_are(default_model):
    images, rows = next(iter(DataLoader(SceneDataset(default_model, image_size=detector.SIZE, **SMALL), 4)))
    perfect = iter(
        detector.targets(rows) * torch.tensor([20, 1, 1])[:, None, None] - torch.eye(3)[0, :, None, None] * 10
    )
    assert detector.f1_score(lambda _: next(perfect)[None], [(images, rows)]) > 0.85
    torch.manual_seed(0)
    logits, line = (
        detector.train([(images, rows)] * 12, 12).train()(images)[:, 0],
        detector.targets(rows)[:, 0] > 0,
    )
    assert logits[line].mean() > logits[~line].mean() + 1
