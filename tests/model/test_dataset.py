"""`FakeDataset` in a DataLoader."""

import copy
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

from reformer import FakeDataset


def take(items, count):
    windows, labels = zip(*islice(items, count), strict=True)
    return torch.stack(windows), torch.tensor(labels)


def distinct(windows):
    return len(windows.flatten(1).unique(dim=0))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_and_epochs_never_repeat_and_a_seed_does(default_model, context):
    def epochs(how):
        loader = DataLoader(
            FakeDataset(default_model, seed=0), 16, num_workers=2, multiprocessing_context=how
        )
        return torch.cat([x for _ in range(2) for x, _ in islice(loader, 4)])

    windows = epochs(context)
    assert distinct(windows) == len(windows) == 128
    assert epochs("fork").equal(windows)


def test_ranks_and_chunks_never_repeat_and_classes_are_even(default_model, monkeypatch):
    windows, labels = take(FakeDataset(default_model, seed=0), 1280)
    monkeypatch.setenv("RANK", "1")
    assert distinct(torch.cat([windows, take(FakeDataset(default_model, seed=0), 100)[0]])) == 1380
    assert torch.bincount(labels).tolist() == pytest.approx([1280 / 3] * 3, abs=2)


def test_a_copy_still_moves_on_at_each_epoch_and_keeps_to_its_classes(default_model):
    loader = DataLoader(copy.deepcopy(FakeDataset(default_model, classes="2fsk", seed=0)), 4, num_workers=1)
    (first, labels), (second, _) = next(iter(loader)), next(iter(loader))
    assert distinct(torch.cat([first, second])) == 8 and labels.tolist() == [1] * 4


def test_real_windows_mix_in_under_the_models_labels(default_model, noisy_set):
    real = noisy_set[noisy_set.labels > 0]
    real.classes, real.labels = ["ofdm-64", "2fsk"], 2 - real.labels
    windows, labels = take(FakeDataset(default_model, real, 0.25, seed=0), 1280)
    matches = (windows[:, None, 0, :8] == torch.from_numpy(noisy_set.planar())[:, 0, :8]).all(2)
    assert matches.any(1).float().mean() == pytest.approx(0.25, abs=0.04)
    rows, sources = matches.nonzero().T
    assert labels[rows].tolist() == noisy_set.labels[sources].tolist()


def test_options_and_transforms_apply(default_model):
    windows, _ = take(FakeDataset(default_model, seed=0, length=300, transform=lambda x: x.abs()), 4)
    assert windows.shape == (4, 2, 300) and windows.min() >= 0
    with pytest.raises(ValueError, match="snr_db"):
        FakeDataset(default_model, snr_db=800)


def test_torchsig_transforms_draw_afresh_in_each_epoch(default_model):
    transforms = pytest.importorskip("torchsig.transforms.transforms")
    plain, turned = (
        FakeDataset(default_model, seed=0, transform=t) for t in (None, transforms.CarrierPhaseOffset(seed=1))
    )
    angles = []
    for _ in range(2):
        before, after = (torch.complex(*take(data, 5)[0].unbind(1)) for data in (plain, turned))
        torch.testing.assert_close(after.abs(), before.abs())
        angles.append((after * before.conj()).sum(1).angle())
    assert torch.pdist(torch.cat(angles)[:, None]).min() > 1e-3
