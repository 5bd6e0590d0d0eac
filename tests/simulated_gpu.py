"""A torch device that computes on the CPU and, like CUDA, refuses tensors of another device.

It finds errors of placement, and says nothing of kernels, NCCL, autocast or memory. torch cannot
remove a device again, so call `install` only in a process of its own.
"""

import contextlib
import functools

import safetensors.torch
import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "simulated"
SUPPORTED = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")

aten = torch.ops.aten
_CROSSING = {aten.copy_, aten._to_copy, aten.to}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_FACTORIES = (
    *("empty.memory_format", "empty_strided", "zeros", "ones", "full", "scalar_tensor", "eye"),
    *("arange", "arange.start", "arange.start_step", "randperm"),
)


class DeviceTensor(torch.Tensor):
    """A tensor of the simulated device, whose values are those of the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=f"{NAME}:0", **layout
        )
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.host!r})"

    def tolist(self):
        return self.host.tolist()

    def numpy(self, **_):
        raise TypeError("A tensor on a GPU is no NumPy array. Use Tensor.cpu() first.")

    def __deepcopy__(self, memo):
        twin = DeviceTensor(self.host.clone()).requires_grad_(self.requires_grad)
        twin._is_param = getattr(self, "_is_param", False)
        return twin

    # With these two, `Module.to` swaps a parameter's contents and keeps its identity, as for CUDA.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return DeviceTensor(tensors["host"])

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        if operator.overloadpacket is aten._has_compatible_shallow_copy_type:
            return False
        _check_devices(operator, args, kwargs)
        return _compute(operator, args, kwargs or {})


def _check_devices(operator, args, kwargs):
    """CUDA allows CPU tensors only in copies, as indices, and as single numbers."""
    if operator.overloadpacket in _CROSSING:
        return
    if operator.overloadpacket in _INDEXING:
        args = (args[0], *args[2:])
    for leaf in tree_leaves((args, kwargs)):
        on_cpu = isinstance(leaf, torch.Tensor) and not isinstance(leaf, DeviceTensor)
        if on_cpu and (leaf.dim() > 0 or "_fused_" in str(operator)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}.")


def _compute(operator, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda each: each.host, (args, kwargs))
    host_args, host_kwargs = tree_map_only(
        torch.device, lambda _: torch.device("cpu"), (host_args, host_kwargs)
    )
    with torch.inference_mode(False), torch.no_grad():
        result = operator(*host_args, **host_kwargs)
    if any(isinstance(leaf, torch.device) and leaf.type == "cpu" for leaf in leaves):
        return result

    inputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    given = {id(getattr(tensor, "host", tensor)): tensor for tensor in inputs}

    def wrap(host):
        if operator._schema.is_mutable and id(host) in given:
            return given[id(host)]
        # A view is an inference tensor only if its base is one.
        inference = (
            args[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()
        )
        with torch.inference_mode(inference):
            return DeviceTensor(host)

    return tree_map_only(torch.Tensor, wrap, result)


def _create(operator, *args, **kwargs):
    with torch.inference_mode(False):
        host = operator(*args, **kwargs | {"device": "cpu", "pin_memory": False})
    return DeviceTensor(host)


def _copy_from(source, target, non_blocking=False):
    _compute(aten.copy_.default, (target, source), {})
    return target


def _save_weights(module, path):
    """safetensors looks for shared weights by their addresses, which these tensors lack."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    safetensors.torch.save_file(weights, path)


@functools.cache
def install():
    """Add the device to torch, and make it this process's only GPU in tabtide's eyes."""
    from tabtide.models import devices

    class DeviceModule(backend_registration._DummyBackendModule):
        get_rng_state = staticmethod(lambda device=0: torch.get_rng_state())
        set_rng_state = staticmethod(lambda state, device=0: None)
        get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16])
        device = staticmethod(contextlib.nullcontext)

    backend_registration._setup_privateuseone_for_python_backend(NAME, DeviceModule())
    kernels = torch.library.Library("aten", "IMPL")
    for name in _FACTORIES:
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(aten, packet), overload or "default")
        kernels.impl(name, functools.partial(_create, operator), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    autocast = torch.library.Library("_", "IMPL")
    autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    torch.autograd.set_multithreading_enabled(False)

    safetensors.torch.save_model = _save_weights
    devices.gpu_count = lambda: 1
    devices.gpu_device = lambda number: f"{NAME}:{number}"
    return kernels, autocast  # the cache keeps them registered
