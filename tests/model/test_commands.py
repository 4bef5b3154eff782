"""The train, sample, info and demo commands, alone and under torchrun."""

import logging
import subprocess
import sys

import numpy as np
import pytest
import torch

import reformer
from reformer import cli


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a fresh folder, and returns its exit status or message, and what it printed."""
    monkeypatch.chdir(tmp_path)

    def command(*args):
        monkeypatch.setattr(sys, "argv", ["reformer", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    yield command
    logging.getLogger("reformer").setLevel(logging.NOTSET)


def torchrun(*args):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*command, *map(str, args)], check=True, timeout=120)


def test_help_imports_no_torch():
    script = (
        "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules)); import reformer.__main__"
    )
    lines = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True).split()
    assert "sample" in lines and lines[-1] == "False"


def test_train_then_sample_as_python_would(run, short_set, tmp_path):
    names = ["[red]a/b c", "信号\x1b[2J"]
    reformer.Signals(short_set.iq, short_set.labels, names).save("data.npz")
    assert run("train", "data.npz", "-o", "m.safetensors", "--steps", 3)[0] == 0
    assert run("sample", "m.safetensors", "-n", 5, "-o", "f.npz", "--seed", 4, "--top-p", 0.9)[0] == 0
    fakes = reformer.load_signals("f.npz")
    assert fakes.classes == names
    np.testing.assert_array_equal(
        fakes.iq, reformer.sample_signals(reformer.load("m.safetensors"), 5, seed=4, top_p=0.9).iq
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "f.npz", "m.safetensors"]
    text = run("info", (tmp_path / "m.safetensors").rename("model"))[1]
    assert "[red]a/b c" in text and "信号" in text and "\x1b" not in text


@pytest.mark.parametrize("name", ["f.sigmf", "f.h5", "f.cf32", "f.cs16", "f.cu8"])
def test_every_output_format_loads_back(run, bundled, name):
    assert run("sample", "-n", 3, "-o", name, "--seed", 0, "--classes", "2fsk,4ask", "--snr-db", 5)[0] == 0
    fakes, expected = (
        reformer.load_signals(name),
        reformer.sample_signals(bundled, 3, ["2fsk", "4ask"], seed=0, snr_db=5),
    )
    assert [fakes.classes[i] for i in fakes.labels] == ["2fsk"] * 3 + ["4ask"] * 3
    np.testing.assert_allclose(fakes.iq, expected.iq, atol=0.01)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("train data.npz -o data.npz --overwrite", "inputs are never replaced"),
        ("train data.npz -o old.npz", "already exists"),
        ("train data.npz -o missing/m.safetensors", "cannot write"),
        ("train nothing.npz -o m.safetensors", "nothing.npz"),
        ("sample -o old.npz", "already exists"),
        ("sample data.npz -o f.npz", "not a ReFormer model"),
        ("sample -o f.npz -n 0", "n must be"),
        ("sample -o f.npz -n 1000000000000", "GB free"),
        ("sample -o f.npz --classes fm", "unknown class 'fm'"),
        ("sample -o f.npz --temperature nan", "temperature"),
        ("sample -o f.npz --channel mine", "own, pooled, none"),
        ("scenes -o s.sigmf -o old.npz", "cannot be written as npz"),
        ("scenes -o s.sigmf --sample-rate 1e6 --signal-rate 2e6", "too wide"),
        ("scenes -o s.sigmf --length 1000000000000", "GB free"),
    ],
)
def test_errors_are_one_line_and_lose_nothing(run, short_set, tmp_path, monkeypatch, args, cause):
    short_set.save("data.npz")
    (tmp_path / "old.npz").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(reformer, "train", lambda *_, **__: pytest.fail("training started"), raising=False)
    message = run(*args.split())[0]
    assert cause in message and "\n" not in message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_sweep_and_every_prompt_in_one_command(run, bundled):
    prompts = (
        "--snr-db -20:18:2 --multipath 0:2 --doppler 1e-4 --clock-ppm -50:50 --phase-noise 0.005 --seed 0"
    )
    options = {"multipath": (0, 2), "doppler": 1e-4, "clock_ppm": (-50, 50), "phase_noise": 0.005, "seed": 0}
    options["snr_db"] = range(-20, 20, 2)
    assert run(*f"sample -n 20 -o f.h5 --classes 4ask --channel pooled {prompts}".split())[0] == 0
    assert run(*f"dataset -n 20 -o d.h5 --classes 4ask {prompts}".split())[0] == 0
    fakes = reformer.sample_signals(bundled, 20, "4ask", channel="pooled", **options)
    for name, expected in (("f.h5", fakes), ("d.h5", reformer.make_dataset(["4ask"], 20, **options))):
        written = reformer.load_signals(name)
        assert written.snr_db.tolist() == list(range(-20, 20, 2))
        np.testing.assert_array_equal(written.iq, expected.iq)


def test_scenes_in_every_form_and_in_shards(run, bundled, tmp_path, monkeypatch):
    command = "scenes -n 3 --length 8192 --sample-rate 2e6 --signal-rate 250e3 --seed 1 --image-size 32"
    assert run(*f"{command} -o s.sigmf -o yolo -o s.png".split())[0] == 0
    whole = reformer.sample_scenes(bundled, 3, length=8192, sample_rate=2e6, signal_rate=250e3, seed=1)
    assert reformer.load_scenes("s.sigmf").boxes == whole.boxes
    assert len(list(tmp_path.glob("yolo/labels/*/*.txt"))) == 3 and (tmp_path / "s.png").exists()
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        assert run(*f"{command} -o s.sigmf".split())[0] == 0
    shards = [reformer.load_scenes(f"s-{rank}-of-2.sigmf") for rank in "01"]
    np.testing.assert_allclose(np.concatenate([shard.iq for shard in shards]), whole.iq, atol=1e-3)


def test_codecs_by_class_and_for_all(run, short_set):
    short_set.save("data.npz")
    assert run("train", "data.npz", "-o", "m", "--steps", 2, "--codec", "waveform,2fsk=fsk")[0] == 0
    assert {name: each.codec for name, each in reformer.load("m").quality.items()} == {
        "bpsk": "waveform",
        "2fsk": "fsk",
    }
    assert "'2fsk': 12 windows; fsk (2 levels" in run("info", "m")[1]


def test_info_and_demo(run, tmp_path):
    assert "using " in run("info")[1]
    assert run("demo", "--steps", 1)[0] == 0
    assert len(reformer.load_signals("demo/fakes.npz")) == 6000
    assert (tmp_path / "demo/constellations.png").read_bytes().startswith(b"\x89PNG")


def test_two_ranks_train_one_model_as_good_as_one_process(short_set, tmp_path):
    short_set.save(tmp_path / "data.npz")
    runs = {"default": {"steps": 40}, "paper-nano": {"steps": 40, "layers": 1, "quantizer": "ema"}}
    (tmp_path / "job.py").write_text(f"""
import os, reformer
os.chdir({str(tmp_path)!r})
for preset, options in {runs}.items():
    model = reformer.train(reformer.load_signals("data.npz"), preset, device="cpu", **options)
    model.save(preset + os.environ["RANK"])
""")
    torchrun(tmp_path / "job.py")
    for preset, options in runs.items():
        assert (tmp_path / f"{preset}0").read_bytes() == (tmp_path / f"{preset}1").read_bytes()
        shared, alone = (
            reformer.load(tmp_path / f"{preset}0"),
            reformer.train(short_set, preset, progress=False, **options),
        )
        for stage, curve in alone.history.items():
            assert min(point[2] for point in shared.history[stage]) < 1.15 * min(point[2] for point in curve)


def test_shards_together_are_the_single_process_fakes(bundled, tmp_path):
    torchrun(
        "-m",
        "reformer",
        "sample",
        "-n",
        3,
        "-o",
        tmp_path / "f.npz",
        "--seed",
        1,
        "--classes",
        "4ask,2fsk,ofdm-256",
        "--device",
        "cpu",
    )
    shards = reformer.Signals.concatenate(
        [reformer.load_signals(tmp_path / f"f-{rank}-of-2.npz") for rank in (0, 1)]
    )
    whole = reformer.sample_signals(bundled, 3, [0, 4, 5], seed=1, device="cpu")
    assert [shards.classes[i] for i in shards.labels] == [whole.classes[i] for i in whole.labels]
    torch.testing.assert_close(shards.iq, whole.iq, atol=1e-4, rtol=0)
