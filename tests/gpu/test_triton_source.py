"""The Triton kernel with no GPU: it compiles, and the interpreted tests notice a broken index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.emulation import ROOT

SHARED_BYTES = 64 << 10  # the least that a block may have on any supported GPU


@pytest.mark.parametrize("generation", [75, 90])
def test_the_kernel_compiles(generation):
    command = [sys.executable, Path(__file__).with_name("compile_triton.py"), str(generation)]
    kernels = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert {kernel["name"] for kernel in kernels} == {"search_kernel"}
    for kernel in kernels:
        assert f".target sm_{generation}" in kernel["ptx"]
        assert kernel["shared"] <= SHARED_BYTES


def test_a_broken_index_is_caught_by_the_tests_and_at_first_use(tmp_path):
    package = shutil.copytree(ROOT / "kernels/reformer_kernels", tmp_path / "reformer_kernels")
    source, right = package / "gpu/search.py", "tl.load(bias + code,"
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, "tl.load(bias + code // 2,"))
    chosen = "first_use_check_passes or (indices_match and 64-128 and False)"
    command = [sys.executable, "-m", "pytest", "-q", "--confcutdir=tests/gpu", "-o", "pythonpath=."]
    run = subprocess.run(
        [*command, "-p", "no:cacheprovider", "tests/gpu/device/test_search.py", "-k", chosen],
        cwd=ROOT,
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.stdout.splitlines()[-1].startswith("2 failed,"), run.stdout
    assert "the Triton codebook search disagrees" in run.stdout
