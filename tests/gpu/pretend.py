"""A pretend device: CPU tensors that say that they are elsewhere, and keep that device's rules.

torch's meta device stops at the first operation whose shape depends on data. Here the values are real. A
tensor is on the device if its storage is in a set, so views follow it. Launches go through the shim.
"""

import contextlib
import weakref
from collections import Counter
from functools import cache, partial

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from reformer import ranks
from reformer_kernels import backends
from reformer_kernels.gpu import engine, runtime
from tests.gpu import emulation

aten = torch.ops.aten
CPU = torch.device("cpu")
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
INDEXING = {
    aten.index,
    aten.index_put,
    aten.index_put_,
    aten._index_put_impl_,
}  # these take indices from the CPU
NO_WORK = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten._unsafe_view, aten.detach_}


class MixedDevices(RuntimeError):
    pass


class Pretend:
    def __init__(self, name):
        self.device, self.storages, self.operations = torch.device(name), weakref.WeakSet(), Counter()
        self.generators = []
        self.within = False  # a call on the device, whose temporaries are there too

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self.storages

    def place(self, tensor, on_device):
        with torch._C.DisableTorchFunction():
            if on_device and self.device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
                raise TypeError("this device has no float64")
            (self.storages.add if on_device else self.storages.discard)(tensor.untyped_storage())
        return tensor

    def is_meant(self, device):
        return device is not None and torch.device(device).type == self.device.type

    def generator(self, device="cpu", make=torch.Generator):
        generator = make()
        self.generators += [generator] * self.is_meant(device)
        return generator


class Names(TorchFunctionMode):
    """Answers what a tensor is asked about its device, and takes the device's name out of arguments."""

    def __init__(self, pretend):
        super().__init__()
        self.pretend = pretend

    def __torch_function__(self, function, types, args=(), kwargs=None):
        pretend, kwargs = self.pretend, dict(kwargs or {})
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        there = bool(args) and isinstance(args[0], Tensor) and pretend.holds(args[0])
        answers = {
            "device": pretend.device,
            "is_cpu": False,
            f"is_{pretend.device.type}": True,
            "get_device": 0,
        }
        if there and name in answers:
            return answers[name]
        if there and name in ("numpy", "__array__"):
            raise MixedDevices("NumPy cannot read the device's memory")
        if name in ("to", "cpu"):
            return self.moved(*args, **kwargs | {"device": CPU} if name == "cpu" else kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        asked = kwargs.get("device")
        there = there if asked is None else pretend.is_meant(asked)
        if kwargs.get("generator") is not None and there != any(
            g is kwargs["generator"] for g in pretend.generators
        ):
            raise MixedDevices(f"{name} has a generator of another device")
        if name == "as_tensor" and isinstance(args[0], Tensor):
            return self.moved(*args, **kwargs)
        if name == "tolist":
            pretend.operations[name] += there
        if not (asked is not None or (there and name in ("new_tensor", "__deepcopy__"))):
            pretend.within = any(pretend.holds(x) for x in tree_leaves(args) if isinstance(x, Tensor))
            try:
                return function(*args, **kwargs)
            finally:
                pretend.within = False
        with _disable_current_modes():
            made = function(*args, **kwargs | ({"device": CPU} if pretend.is_meant(asked) else {}))
        pretend.operations[name] += there and "empty" not in name
        return pretend.place(made, there)

    def moved(self, tensor, *args, copy=False, **kwargs):
        pretend, was_there = self.pretend, self.pretend.holds(tensor)
        if args and isinstance(args[0], Tensor):
            args = (pretend.device if pretend.holds(args[0]) else CPU, args[0].dtype, *args[1:])
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        there = was_there if device is None else pretend.is_meant(device)
        options = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
        if there == was_there:
            return tensor.to(copy=copy, **options)
        pretend.operations["transfer"] += 1
        with _disable_current_modes():
            return pretend.place(tensor.to(copy=True, **options), there)


class Rules(TorchDispatchMode):
    """Refuses operands on two devices, counts operations, and leaves their results on the device."""

    def __init__(self, pretend):
        super().__init__()
        self.pretend = pretend

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        pretend, kwargs, family = self.pretend, kwargs or {}, function.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not (any(map(pretend.holds, tensors)) if tensors else pretend.within):
            return function(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(
            function.name(), COMPOSITE
        ):  # whole in inference mode
            with self:
                return function._op_dk(COMPOSITE, *args, **kwargs)
        operands = [args[0], *args[2:3]] if family in INDEXING else tensors
        strays = [t for t in operands if isinstance(t, Tensor) and t.ndim and not pretend.holds(t)]
        if function._schema.is_mutable and not pretend.holds(tensors[0]):
            strays.append(tensors[0])
        if strays and family is not aten.copy_:
            raise MixedDevices(f"{function} has a CPU tensor {tuple(strays[0].shape)}")
        result = function(*args, **kwargs)
        pretend.operations[family.__name__] += not (function.is_view or family in NO_WORK)
        for leaf in tree_leaves(result) if family is not aten.copy_ else ():
            if isinstance(leaf, Tensor):
                pretend.place(leaf, True)
        return result


def _launched(pretend, kernel, *arguments):
    pretend.operations["launch"] += 1
    kernel(*arguments)


@cache
def _checked(device, check=engine.unavailable.__wrapped__):
    """The kernels' first-use check, kept apart from that of a true GPU."""
    return check(device)


@contextlib.contextmanager
def pretending(name="cuda:0"):
    """Inside, the machine seems to have this device, and it is the default one."""
    pretend = Pretend(name)

    with pytest.MonkeyPatch.context() as patch:
        emulation.install(patch.setattr, wrap=lambda value: value)
        module = runtime.module()
        for name, kernel in vars(module).items():
            if not name.startswith("_"):
                patch.setattr(module, name, partial(_launched, pretend, kernel))
        probe = backends.probe
        patch.setattr(
            backends,
            "probe",
            lambda operation, device: (
                (backends.reference, None)  # Triton compiles for a true device
                if operation == "search" and pretend.is_meant(device)
                else probe(operation, device)
            ),
        )
        patch.setattr(ranks, "_default_gpu", lambda process: pretend.device)
        patch.setattr(torch, "Generator", pretend.generator)
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "default_generators", [torch.default_generator.clone_state()])
        patch.setattr(torch.cuda, "get_rng_state", lambda device: None)
        patch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
        patch.setattr(engine, "unavailable", _checked)
        try:
            with Names(pretend), Rules(pretend):
                yield pretend
        finally:
            ranks._tried.cache_clear()
