"""Small signals and files for the data tests."""

import json

import numpy as np
import pytest

from reformer import load_signals


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape: (rng.standard_normal((*shape, 2)).view(complex)[..., 0] / 2**0.5).astype(
        np.complex64
    )


@pytest.fixture
def counts():
    """1024 samples as 8-bit counts (1024, 2), which every format holds exactly, and as they should load."""
    pairs = np.random.default_rng(1).integers(-128, 128, (1024, 2))
    return pairs, (pairs[:, 0] + 1j * pairs[:, 1]) / 128


@pytest.fixture
def sigmf_pair(tmp_path):
    """Write a SigMF pair; keys are given without their "core:"."""

    def core(item):
        return {f"core:{key}": value for key, value in item.items()}

    def write(data, annotations=(), captures=({"sample_start": 0},), name="a", **info):
        meta = tmp_path / f"{name}.sigmf-meta"
        meta.parent.mkdir(exist_ok=True)
        meta.with_name(info.get("dataset", f"{meta.stem}.sigmf-data")).write_bytes(bytes(data))
        sections = {"captures": [*map(core, captures)], "annotations": [*map(core, annotations)]}
        meta.write_text(
            json.dumps({"global": core({"datatype": "cf32_le", "version": "1.2.0", **info}), **sections})
        )
        return meta

    return write


@pytest.fixture
def put(tmp_path):
    """Write text, bytes or an array under the test's folder; a .npy name gets NumPy's header."""

    def write(name, data):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, data)
        else:
            path.write_bytes(data.encode() if isinstance(data, str) else bytes(data))
        return path

    return write


@pytest.fixture
def named():
    """The class of each window at a path."""

    def load(path, *arguments, **options):
        signals = load_signals(path, *arguments, **options)
        return [signals.classes[i] for i in signals.labels]

    return load
