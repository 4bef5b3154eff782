"""Training, sampling and judging through the public calls, on a GPU."""

import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

import reformer
from reformer.evaluation.classifier import fit
from tests.gpu.checks import PROMPTS, check_fakes


@pytest.fixture(scope="module")
def data():
    return reformer.make_dataset(["bpsk", "2fsk"], 12, window=256, seed=0, snr_db=25, sample_rate=1e6)


@pytest.mark.parametrize("options", PROMPTS.values(), ids=PROMPTS)
def test_the_bundled_model(gpu, options):
    model = reformer.load()
    model.sample_rate = 1e6
    check_fakes(model, gpu, 64, **options)


@pytest.mark.parametrize(("preset", "codec"), [("default", "waveform"), ("paper-nano", "auto")])
def test_a_short_training_learns_what_a_cpu_does_and_samples(gpu, data, tmp_path, preset, codec):
    options = {"codec": codec, "steps": 60, "layers": 2, "progress": False}
    reformer.train(data, preset, device=gpu, **options).save(tmp_path / "model")
    model, on_cpu = reformer.load(tmp_path / "model"), reformer.train(data, preset, device="cpu", **options)
    (steps, _, loss), (cpu_steps, _, cpu_loss) = (each.history["prior"][-1] for each in (model, on_cpu))
    # The paper's quantizer draws its noise on the device, so its tokens differ.
    assert steps == cpu_steps and loss == pytest.approx(cpu_loss, rel=0.02 if preset == "default" else 0.2)
    check_fakes(model, gpu, 32)


def test_with_no_device_only_a_large_job_goes_to_the_gpu(gpu):
    code = """if True:
        import reformer, torch
        model = reformer.load()
        assert reformer.sample_batch(model, "16psk", 64).is_cpu and not torch.cuda.is_initialized()
        reformer.sampling.placement.WORTH_A_GPU = 1e-3
        assert reformer.sample_batch(model, "16psk", 512).is_cpu and torch.cuda.is_initialized()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_default_device_changes_nothing(gpu):
    model = reformer.load()
    expected = reformer.sample_batch(model, [0, 4], 3, seed=0, device=gpu)
    with torch.device(gpu):
        assert reformer.sample_batch(reformer.load(), [0, 4], 3, seed=0, device=gpu).equal(expected)


def test_scenes_are_those_of_a_cpu(gpu):
    model = reformer.load()
    model.sample_rate = 1e5
    options = {"n": 2, "length": 1 << 15, "sample_rate": 1e6, "seed": 0}
    found, expected = (reformer.sample_scenes(model, device=device, **options) for device in (gpu, "cpu"))
    assert abs(found.iq - expected.iq).max() < 1e-3 * abs(expected.iq).max()


def test_a_classifier_learns_repeats_and_comes_home(gpu, data):
    state = torch.cuda.get_rng_state()
    first, second = (fit(data, steps=100, device=gpu) for _ in range(2))
    assert first.accuracy(data) == 1 and (first.logits(data) == second.logits(data)).all()
    assert all(weight.is_cpu for weight in first.network.parameters())
    assert torch.cuda.get_rng_state().equal(state)


def test_a_forked_worker_is_told_to_use_spawn(gpu):
    loader = DataLoader(
        reformer.FakeDataset(reformer.load(), device=gpu), num_workers=1, multiprocessing_context="fork"
    )
    with pytest.raises(ValueError, match="spawn"):
        next(iter(loader))


def test_more_ranks_than_gpus_train_one_model(gpu, data, tmp_path):
    data.save(tmp_path / "data.npz")
    ranks = f"--nproc-per-node={torch.cuda.device_count() + 1}"
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        ranks,
        "-m",
        "reformer",
        "train",
    ]
    options = ["--codec=waveform", "--steps=10", "--device=cuda", "-o", tmp_path / "model.safetensors"]
    subprocess.run([*command, tmp_path / "data.npz", *options], check=True)
    assert reformer.load(tmp_path / "model.safetensors").classes == data.classes
