"""Compiles the Triton kernel for one GPU generation with no GPU: `python compile_triton.py 90`.

The real launcher supplies the arguments, so Triton specialises it as it would on a device. Prints JSON.
"""

import contextlib
import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from reformer_kernels.gpu import runtime, search

compiled = {}


def compile_only(kernel):
    run = kernel.run

    def record(*args, **kwargs):
        binary = run(*args, **kwargs | {"warmup": True})
        compiled[binary.hash] = {
            "name": binary.name,
            "shared": binary.metadata.shared,
            "ptx": binary.asm["ptx"],
        }

    kernel.run = record


target = GPUTarget("cuda", int(sys.argv[1]), 32)
triton.runtime.driver.set_active(
    SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
)
runtime.selected = lambda device: contextlib.nullcontext()
compile_only(search.search_kernel)

search.search(torch.ones(512, 64), torch.ones(128, 64), 1.0, 1)
search.search(torch.ones(1, 2), torch.ones(256, 2), 1e-5, -(2**63), torch.ones(256))
search.search(torch.ones(9, 20).bfloat16(), torch.ones(1, 20))
print(json.dumps(list(compiled.values())))
