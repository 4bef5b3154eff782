"""The measurements of `gpu_check`, one part in a process. Each result is printed at once, as JSON."""

import argparse
import json
import runpy
import statistics
import time
import traceback
from collections.abc import Callable, Mapping
from functools import partial

import torch
import torch._inductor.config
from torch import Tensor

import reformer
from benchmarks import shapes
from benchmarks.gpu_check import OURS, RESULT, ROOT
from benchmarks.torch_peer import TorchPeer
from reformer.evaluation.classifier import fit
from reformer_kernels import testing
from reformer_kernels.gpu import attention, engine
from reformer_kernels.gpu.search import search
from reformer_kernels.weights import Draw, Weights

SAMPLING_TARGET, ATTENTION_TARGET, SEARCH_TARGET = 5.0, 0.7, 3.0
WARM_STEPS = 4  # compile, record the CUDA graph, and replay it

Work = Callable[[], object]


class Bench:
    def __init__(self, dry: bool) -> None:
        self.dry = dry
        self.device = torch.device("cpu" if dry else "cuda")

    def seconds(self, work: Work, calls: int) -> float:
        """The median wall time of a call, over up to 9 rounds or about a second, device included."""
        rounds: list[float] = []
        rounds_wanted, calls = (1, 1) if self.dry else (9, calls)
        wait = torch.get_device_module(self.device).synchronize
        while len(rounds) < rounds_wanted and sum(rounds) < 1:
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            wait()
            rounds.append(time.perf_counter() - start)
        return statistics.median(rounds) / calls

    def compare(
        self,
        case: str,
        unit: str,
        target: float,
        calls: int,
        entries: Mapping[str, tuple[float, Callable[[], Work]]],
    ) -> None:
        """`entries` maps a name to the units that one call does and to a function that warms that call up."""
        for name, (amount, prepare) in entries.items():
            result: dict[str, object]
            try:
                result = {"rate": amount / self.seconds(prepare(), calls)}
            except Exception as error:  # one entry's failure must not hide the others
                traceback.print_exc()
                result = {"error": type(error).__name__}
            row = {
                "case": case,
                "name": name,
                "unit": unit,
                "target": target,
                "peers": len(entries) - 1,
            } | result
            print(RESULT, json.dumps(row), flush=True)

    def search(self) -> None:
        codebook = torch.randn(128, 64, device=self.device)
        for count in (16,) if self.dry else (512, 32 * 512):
            slices = torch.randn(count, 64, device=self.device)
            for kind, temperature, peer in (("nearest", 0.0, _nearest), ("stochastic", 1.0, _stochastic)):
                calls = {
                    OURS: partial(search, slices, codebook, temperature),
                    "cdist, eager": partial(peer, slices, codebook),
                    "cdist, compiled": partial(torch.compile(peer, dynamic=False), slices, codebook),
                }
                entries = {name: (count / 1e6, partial(_warm, call)) for name, call in calls.items()}
                self.compare(f"search, {kind}, {count} x 128 x 64", "M slices/s", SEARCH_TARGET, 100, entries)

    def attention(self) -> None:
        """The bytes of a full float16 cache read in a second, beside those that a copy reads and writes."""
        slots = 4 if self.dry else 512
        for batch, size in ((1, 2),) if self.dry else ((8192, 2), (8192, 8), (1024, 64)):
            normal = partial(torch.randn, device=self.device)
            cache = normal(attention.cache_shape(batch, 8, slots, size), dtype=torch.float16)
            position = torch.tensor([slots - 1], device=self.device)
            attend = partial(attention.attend, normal(batch, 3, 8, size), cache, slots, position)
            entries = {
                OURS: (cache.nbytes / 1e9, partial(_warm, attend)),
                "memory copy": (2 * cache.nbytes / 1e9, partial(_warm, partial(cache.clone().copy_, cache))),
            }
            self.compare(f"attention, batch {batch}, head size {size}", "GB/s", ATTENTION_TARGET, 20, entries)

    def sampling(self, preset: str, batch: int) -> None:
        w = self.weights(preset)
        labels, keys = w.codes.new_zeros(batch), torch.arange(batch, device=self.device)

        def ours() -> None:
            engine.generate(w, labels, keys, labels.new_full((batch, len(w.position)), -1), Draw())

        entries = {
            OURS: (batch, partial(_warm, ours)),
            "SDPA, eager": (batch, partial(self.peer, preset, batch, compiled=False)),
            "SDPA, compiled": (batch, partial(self.peer, preset, batch, compiled=True)),
        }
        self.compare(f"sampling, {preset}, batch {batch}", "sequences/s", SAMPLING_TARGET, 1, entries)

    def fakes(self) -> None:
        """The bundled model through `sample_batch`, beside the CPU engine on all of this machine's cores."""
        model = reformer.load()
        labels = list(range(len(model.classes)))
        cases = [(2, {})] if self.dry else [(32_768, {}), (32_768, {"snr_db": (0, 20)})]
        for n, prompt in cases:
            call = partial(reformer.sample_batch, model, labels, n, **prompt)
            for result, device in (("left on the GPU", self.device), ("brought to the CPU", None)):
                calls = {OURS: partial(call, device=device), "CPU engine": partial(call, device="cpu")}
                entries = {name: (n * len(labels), partial(_warm, work)) for name, work in calls.items()}
                case = f"fakes, {n * len(labels)}{' with noise' * bool(prompt)}, {result}"
                self.compare(case, "fakes/s", 1, 1, entries)

    def training(self) -> None:
        """Whole calls on a small set, beside the same calls on the CPU."""
        data = reformer.make_dataset(
            ["bpsk", "2fsk"], 10, window=128 if self.dry else 1024, seed=0, snr_db=20
        )
        steps, train = 1 if self.dry else 100, partial(reformer.train, data, progress=False)
        jobs = {"classifier": partial(fit, data)}
        if not self.dry:
            jobs |= {"default": partial(train, codec="waveform"), "paper-nano": partial(train, "paper-nano")}
        for case, job in jobs.items():
            calls = {OURS: partial(job, device=self.device), "CPU": partial(job, device="cpu")}
            entries = {name: (steps, partial(_warm_briefly, work, steps)) for name, work in calls.items()}
            self.compare(f"training, {case}, {steps} steps", "steps/s", 1, 1, entries)

    def peer(self, preset: str, batch: int, compiled: bool) -> Work:
        w = self.weights(preset)
        # cuDNN's attention builds a plan for each key length, which the eager peer would pay at every step.
        torch.backends.cuda.enable_cudnn_sdp(compiled)
        peer = TorchPeer(w, batch, len(w.position), torch.float16, compiled=compiled)
        peer.generate(WARM_STEPS)
        return peer.generate

    def weights(self, preset: str) -> Weights:
        if self.dry:
            return testing.random_weights(1, *shapes.SHAPES[preset][1:], positions=2)
        return shapes.random_weights(preset).to(self.device)


def _warm(work: Work) -> Work:
    work()
    return work


def _warm_briefly(job: Callable[..., object], steps: int) -> Work:
    job(steps=2)
    return partial(job, steps=steps)


def _nearest(slices: Tensor, codebook: Tensor) -> Tensor:
    return torch.cdist(slices, codebook).argmin(1)


def _stochastic(slices: Tensor, codebook: Tensor) -> Tensor:
    return torch.multinomial((-torch.cdist(slices, codebook).square()).softmax(1), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["compile", "search", "attention", "sampling", "fakes", "training"])
    parser.add_argument("preset", nargs="?")
    parser.add_argument("batch", nargs="?", type=int)
    parser.add_argument("--dry-run", action="store_true")
    options = parser.parse_args()
    bench = Bench(options.dry_run)
    # Peers are compiled ahead while the GPU is busy, and must not keep the block sizes that won then.
    torch._inductor.config.autotune_local_cache = False
    if options.dry_run:
        # By its path, since some distributions install a package of their own named `tests`.
        runpy.run_path(str(ROOT / "tests/gpu/emulation.py"))["install"]()
        torch.compiler.set_stance(force_backend="eager")
    if options.part == "compile":
        bench.peer(options.preset, options.batch, compiled=True)
    elif options.part == "sampling":
        bench.sampling(options.preset, options.batch)
    else:
        getattr(bench, options.part)()


if __name__ == "__main__":
    main()
