"""Model files: whole round trips, released formats, and damaged or hostile files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import reformer
from reformer.model import BUNDLED
from reformer.training import loop

FIXTURES = Path(__file__).with_name("format-1")


@pytest.fixture(params=["default_model", "nano_model"])
def saved(request, tmp_path):
    model = request.getfixturevalue(request.param)
    model.save(tmp_path / "model.safetensors")
    return model, tmp_path / "model.safetensors"


def edit(path, change):
    with safe_open(path, "pt") as file:
        header, tensors = (
            json.loads(file.metadata()["reformer"]),
            {k: v.clone() for k, v in load_file(path).items()},
        )
    change(header, tensors)
    save_file(tensors, path, {"reformer": json.dumps(header)})


def test_a_model_comes_back_whole_and_is_replaced_only_on_request(saved):
    model, path = saved
    loaded = reformer.load(path)
    assert (repr(loaded), loaded.history) == (repr(model), model.history)
    assert reformer.sample_batch(loaded, [0, 1], seed=0).equal(reformer.sample_batch(model, [0, 1], seed=0))
    with pytest.raises(FileExistsError):
        model.save(path)


@pytest.mark.parametrize("name", ["default", "paper-nano"])
def test_format_1_opens_with_the_same_logits_and_fakes(name):
    model, expected = (
        reformer.load(FIXTURES / f"{name}.safetensors"),
        load_file(FIXTURES / f"{name}-expected.safetensors"),
    )
    torch.testing.assert_close(
        model.prior(expected["labels"], expected["inputs"]), expected["logits"], atol=1e-4, rtol=0
    )
    fakes = reformer.sample_batch(
        model, expected["labels"], seed=0, temperature=0, backend="reference", device="cpu"
    )
    torch.testing.assert_close(fakes, expected["fakes"], atol=0.02, rtol=0)


@pytest.mark.parametrize("name", ["default", "paper-nano"])
def test_a_format_1_model_says_that_it_was_never_judged_and_can_be_saved_again(name, tmp_path):
    old = reformer.load(FIXTURES / f"{name}.safetensors")
    assert {quality.verdict for quality in old.quality.values()} == {"doubtful"}
    old.save(tmp_path / "model")
    labels = range(len(old.classes))
    fakes = [
        reformer.sample_batch(model, labels, seed=0) for model in (old, reformer.load(tmp_path / "model"))
    ]
    assert fakes[0].equal(fakes[1])


@pytest.mark.parametrize(("preset", "left", "loss"), [("default", 9, 0.8648), ("paper-nano", 12, 3.0639)])
def test_a_format_1_checkpoint_resumes(preset, left, loss, tmp_path, monkeypatch):
    """`loss` is where the release that wrote the checkpoint ended."""
    shutil.copy(FIXTURES / f"{preset}.checkpoint", tmp_path / "run")
    step, steps = loop._step, []
    monkeypatch.setattr(loop, "_step", lambda *args: steps.append(args) or step(*args))
    options = {"steps": 24, "layers": 1, "width": 8, "heads": 2, "device": "cpu", "progress": False}
    data = reformer.load_signals(FIXTURES / "checkpoint-data.npz")
    model = reformer.train(data, preset, checkpoint=tmp_path / "run", **options)
    assert len(steps) == left
    assert model.history["prior"][-1][2] == pytest.approx(loss, rel=0.03)
    assert reformer.sample_batch(model, [0, 1]).isfinite().all()


def test_format_2_opens_with_the_same_logits_and_fakes_from_every_codec():
    folder = FIXTURES.with_name("format-2")
    model, expected = (
        reformer.load(folder / "default.safetensors"),
        load_file(folder / "default-expected.safetensors"),
    )
    assert {part.codec.kind for part in model.tokenizer.parts} == {"linear", "fsk", "ofdm", "waveform"}
    logits = model.prior(torch.arange(len(model.tokenizer.parts)), expected["inputs"])
    torch.testing.assert_close(logits, expected["logits"], atol=1e-4, rtol=0)
    fakes = reformer.sample_batch(model, expected["labels"], seed=0, backend="reference", device="cpu")
    torch.testing.assert_close(fakes, expected["fakes"], atol=0.02, rtol=0)


def test_a_format_2_checkpoint_resumes_to_the_model_and_fakes_of_its_release(tmp_path, monkeypatch):
    """The release that wrote the checkpoint went on from it to `resumed`. One class has coloured noise."""
    folder = FIXTURES.with_name("format-2")
    shutil.copy(folder / "default.checkpoint", tmp_path / "run")
    step, steps = loop._step, []
    monkeypatch.setattr(loop, "_step", lambda *args: steps.append(args) or step(*args))
    options = {"steps": 24, "layers": 1, "width": 8, "heads": 2, "device": "cpu", "progress": False}
    data = reformer.load_signals(folder / "checkpoint-data.npz")
    model = reformer.train(data, checkpoint=tmp_path / "run", **options)
    released, expected = (
        reformer.load(folder / "resumed.safetensors"),
        load_file(folder / "resumed-expected.safetensors"),
    )
    assert len(steps) == 9
    assert model.history["prior"][-1][2] == pytest.approx(released.history["prior"][-1][2], rel=0.03)
    for ours, theirs in zip(model.tokenizer.parts, released.tokenizer.parts, strict=True):
        assert ours.codec.weights.equal(theirs.codec.weights)
        assert ours.background.colour.equal(theirs.background.colour)
    fakes = reformer.sample_batch(released, expected["labels"], seed=0, backend="reference", device="cpu")
    torch.testing.assert_close(fakes, expected["fakes"], atol=0.02, rtol=0)


def test_a_field_that_a_file_lacks_takes_its_default_and_an_unknown_codec_is_named(default_model, tmp_path):
    default_model.save(path := tmp_path / "model")
    edit(path, lambda header, _: header["tokenizer"]["codecs"][0]["state"].pop("offset"))
    assert reformer.sample_batch(reformer.load(path), 0, seed=0).equal(
        reformer.sample_batch(default_model, 0, seed=0)
    )
    edit(path, lambda header, _: header["tokenizer"]["codecs"][0].update(kind="chirps"))
    with pytest.raises(ValueError, match=r"'chirps'.*newer ReFormer"):
        reformer.load(path)


def test_the_bundled_model_is_small(bundled):
    assert BUNDLED.stat().st_size < 2e6
    assert bundled.classes == reformer.make_dataset(n=1).classes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h, t: h.update(version=4), "newer ReFormer"),
        (lambda h, t: h.update(kind="checkpoint"), "not a ReFormer model"),
        (lambda h, t: h.update(window=10**9), "128 to 4096"),
        (lambda h, t: h.update(classes=["a", "a"]), "class names"),
        (lambda h, t: h.pop("prior"), "'prior' is missing"),
        (lambda h, t: h["prior"]["config"].update(width=48), "disagrees"),
        (lambda h, t: h["prior"]["config"].update(layers=5), "disagrees"),
        (lambda h, t: h["prior"]["config"].update(layers=10**9), "layers must be"),
        (lambda h, t: h["prior"]["config"].update(heads="many"), "valid int"),
        (lambda h, t: t["prior.weights.embed"].fill_(torch.inf), "NaN or infinite"),
        (lambda h, t: t[min(k for k in t if k.startswith("tokenizer"))].fill_(torch.nan), "NaN or infinite"),
        (lambda h, t: t.pop("prior.weights.head"), "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, change, cause):
    edit(saved[1], change)
    with pytest.raises(ValueError, match=f"model.safetensors.*{cause}"):
        reformer.load(saved[1])


def test_no_tensor_of_the_wrong_shape_or_type_is_accepted(saved):
    _, path = saved
    whole = path.read_bytes()
    for name, tensor in load_file(path).items():
        for wrong in (tensor[None].clone(), tensor.double()):
            edit(path, lambda _, tensors: tensors.update({name: wrong}))  # noqa: B023
            with pytest.raises(ValueError, match=r"model\.safetensors"):
                reformer.load(path)
            path.write_bytes(whole)


def test_truncated_foreign_and_missing_files(saved):
    _, path = saved
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole[:-1], b"\x80\x04K\x01." * 10):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated"):
            reformer.load(path)
    with pytest.raises(FileNotFoundError):
        reformer.load(path.with_name("other"))


def test_the_largest_claimed_size_is_refused_under_a_memory_and_time_cap(default_model, tmp_path):
    default_model.save(path := tmp_path / "model.safetensors")
    sizes = {"layers": 64, "width": 2048, "heads": 2048, "span": 4096}  # 15 GB
    edit(path, lambda header, _: header["prior"]["config"].update(sizes))
    script = """
import resource, sys, reformer.model
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
reformer.load(sys.argv[1])
"""
    assert (
        "config disagrees"
        in subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True).stderr
    )
