"""The choice of backend, and the counter-based random numbers."""

import logging
import sys

import pytest
import torch
from scipy.stats import kstest

from reformer_kernels import backends, native, reference
from reformer_kernels.random import complex_normal, derive, uniform

CPU = torch.device("cpu")


@pytest.fixture
def fresh():
    caches = (native.module, native.unavailable, backends.say_once)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


def test_auto_takes_the_native_engine():
    assert backends.choose("generate", CPU) is native.generate
    assert backends.choose("generate", CPU, "reference") is reference.generate


def test_a_missing_engine_is_reported_once(fresh, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "reformer_kernels._cpu", None)
    with caplog.at_level(logging.WARNING):
        assert backends.choose("generate", CPU) is reference.generate
        assert backends.choose("search", CPU) is reference.search
    assert ["not built" in message for message in caplog.messages] == [True]
    with pytest.raises(ValueError, match="not built"):
        backends.choose("generate", CPU, "native")


def test_a_wrong_engine_is_not_used(fresh, monkeypatch):
    right = native.generate
    monkeypatch.setattr(native, "generate", lambda *args: (right(*args), args[-1].add_(0.2)))
    assert "disagrees" in native.unavailable()


def test_random_numbers_are_splitmix64_and_well_distributed():
    assert int(derive(torch.tensor(0), 0)) % 2**64 == 0xE220A8397B1DCDAF  # its published first output
    assert kstest(uniform(torch.tensor(1), torch.arange(20000)), "uniform").pvalue > 1e-3
    noise = complex_normal(torch.arange(20), 1000).flatten()
    assert kstest(torch.view_as_real(noise).flatten() * 2**0.5, "norm").pvalue > 1e-3
    assert max(noise.square().mean().abs(), (noise[1:] * noise[:-1].conj()).mean().abs()) < 0.03
