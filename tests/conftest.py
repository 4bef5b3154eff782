"""Small trained models that many tests share, and the rule that CI skips nothing but hardware."""

import math
import pkgutil
import signal
from importlib import import_module

import pytest
from hypothesis import settings

import reformer

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Hypothesis draws on the constants of loaded modules, so what is loaded must not depend on the tests' order.
for module in pkgutil.walk_packages(reformer.__path__, "reformer."):
    if module.name != "reformer.__main__":
        import_module(module.name)

HARDWARE = ("needs a GPU", "needs nvcc", "needs another CPU")


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail tests that skip for want of a package")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)


def _forbid_skip(report, config):
    if (
        report.skipped
        and config.getoption("--no-skips")
        and not any(r in str(report.longrepr) for r in HARDWARE)
    ):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def noisy_set():
    """A linear, a constant-envelope and an OFDM class, each window with its own channel."""
    channel = {
        "snr_db": 20,
        "phase": (-math.pi, math.pi),
        "frequency_offset": (-1e-3, 1e-3),
        "timing": (0, 2),
    }
    return reformer.make_dataset(
        ["16qam", "2fsk", "ofdm-64"], 24, window=512, seed=0, sample_rate=1e6, **channel
    )


@pytest.fixture(scope="session")
def default_model(noisy_set):
    return reformer.train(noisy_set, steps=60, progress=False)


@pytest.fixture(scope="session")
def waveform_model(noisy_set):
    return reformer.train(noisy_set[noisy_set.labels > 0], codec="waveform", steps=60, progress=False)


@pytest.fixture(scope="session")
def short_set():
    return reformer.make_dataset(["bpsk", "2fsk"], 12, window=128, seed=0)


@pytest.fixture(scope="session")
def nano_model(short_set):
    return reformer.train(short_set, "paper-nano", steps=25, layers=2, progress=False)


@pytest.fixture(scope="session")
def bundled():
    return reformer.load()
