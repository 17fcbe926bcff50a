"""Two emulated GPUs, "emulated:0" and "emulated:1", for machines that have none.

Their tensors live in the host's memory and the CPU's kernels do the work, but a GPU's rules hold: devices do
not mix, each has its own random numbers, and autocast follows CUDA's lists. No GPU kernel is emulated.

Importing this changes torch for the whole process, and must come before any backward pass. It rests on
private parts of torch 2.13.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.utils import backend_registration

TYPE = "emulated"


@dataclass
class Hardware:
    """What a test may set, and what it may read afterwards."""

    has_float64: bool = True  # Apple's GPUs have none
    has_tf32: bool = False  # products keep 10 bits of each factor, as NVIDIA's may
    downloads: list = field(default_factory=list)  # the bytes of each result that the host waited for
    uploads: list = field(default_factory=list)
    uses: Counter = field(default_factory=Counter)  # by index


hardware = Hardware()

aten = torch.ops.aten
_ON_CPU = DispatchKeySet(DispatchKey.CPU)
_HostGenerator = torch.Generator
_random_states = [_HostGenerator().manual_seed(index).get_state() for index in range(2)]

_WAITED_FOR = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2")
_TAKE_HOST_INDICES = ("index", "index_put_", "_index_put_impl_")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_READ_NO_VALUES = ("as_strided", "view", "_reshape_alias", "unfold", "set_", "is_set_to")
_READ_NO_VALUES += ("view_as_real", "view_as_complex")
_BUILT_FOR_EACH_DEVICE = ("copy_", "convolution", "convolution_backward", "native_layer_norm")
_AUTOCAST_TO_HALF = (*_PRODUCTS, "matmul", "linear", "einsum", "conv2d", "scaled_dot_product_attention")
_AUTOCAST_TO_FLOAT32 = ("softmax.int", "log_softmax.int", "layer_norm", "exp", "rsqrt", "pow.Tensor_Scalar")


class _Backend(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    def device_count(self):
        return len(_random_states)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=0):
        hardware.uses[_index(device)] += 1
        return _random_states[_index(device)]

    def set_rng_state(self, state, device=0):
        _random_states[_index(device)] = state

    def manual_seed_all(self, seed):
        _random_states[:] = [_HostGenerator().manual_seed(seed).get_state() for _ in _random_states]


class _Shell(Tensor):
    """Only a subclass can be made on any device without a kernel. A view of it is a plain tensor."""

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


class _Generator(_HostGenerator):
    is_emulated: ClassVar = {}  # by address, as a kernel gets a new Python object

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        cls.is_emulated[generator._cdata] = torch.device(device).type == TYPE
        return generator


def _index(device):
    return device if isinstance(device, int) else torch.device(device).index or 0


def _is_emulated(value):
    return isinstance(value, Tensor) and value.device.type == TYPE


def _mapped(change, value):
    """Of each tensor within. torch's pytree would take most of the tests' time."""
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([_mapped(change, item) for item in value])
    return change(value) if isinstance(value, Tensor) else value


def _lent_to(index, host, tensor=None):
    """A tensor of that device, on the memory of `host`."""
    if host.dtype == torch.float64 and not hardware.has_float64:
        raise TypeError("this device has no float64")
    memory, device = host.untyped_storage(), torch.device(TYPE, index)
    if tensor is None:
        shell = Tensor._make_wrapper_subclass(_Shell, [0], dtype=host.dtype, device=device)
        tensor = aten.as_strided.default.redispatch(_ON_CPU, shell, [0], [1])
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, memory.nbytes())
    storage.owner = memory
    aten.set_.source_Storage_storage_offset.redispatch(_ON_CPU, tensor, storage, 0, [0], [1])
    return aten.as_strided_.default.redispatch(_ON_CPU, tensor, *_geometry(host))


def _on_host(tensor):
    host, storage = torch.empty(0, dtype=tensor.dtype, device="cpu"), tensor.untyped_storage()
    if hasattr(storage, "owner"):
        host.set_(storage.owner).as_strided_(*_geometry(tensor))
    return host


def _geometry(tensor):
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _device_of(name, arguments, keywords):
    """The index of the one device that an operation runs on."""
    if name == "copy_":
        target, source = arguments[:2]
        if getattr(source, "device", target.device) != target.device:
            (hardware.uploads if _is_emulated(target) else hardware.downloads).append(target.nbytes)
        return _index((target if _is_emulated(target) else source).device)
    leaves = [*arguments, *keywords.values()]
    leaves += [item for each in leaves if isinstance(each, list | tuple) for item in each]
    if name in _TAKE_HOST_INDICES:
        indices = [each for each in arguments[1] if each is not None]
        hardware.uploads += [each.nbytes for each in indices if each.is_cpu]
        hardware.downloads += [8 for each in indices if _is_emulated(each) and each.dtype == torch.bool]
        leaves = [arguments[0], *filter(_is_emulated, indices), *arguments[2:]]
    devices = {each.device for each in leaves if isinstance(each, Tensor) and (each.ndim or not each.is_cpu)}
    if len(devices) > 1:
        raise RuntimeError(f"{name} expected all tensors on one device, and got {sorted(map(str, devices))}")
    generators = [each for each in leaves if isinstance(each, _HostGenerator)]
    if not all(_Generator.is_emulated.get(each._cdata) for each in generators):
        raise RuntimeError(f"{name} got a generator of the CPU")
    if name in _WAITED_FOR:
        hardware.downloads.append(8)
    return _index(devices.pop() if devices else keywords["device"])


@contextmanager
def _drawing_on(index):
    of_host = torch.get_rng_state()
    torch.set_rng_state(_random_states[index])
    try:
        yield
    finally:
        _random_states[index] = torch.get_rng_state()
        torch.set_rng_state(of_host)


def _to_ten_bits(factor):
    fraction, exponent = factor.frexp()
    return torch.ldexp((fraction * 2048).round() / 2048, exponent)


def _run(operator, name, *arguments, **keywords):
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        index = _device_of(name, arguments, keywords)
        hardware.uses[index] += 1
        given = {}  # by the id of what the CPU's kernel gets

        def lowered(tensor):
            host = _on_host(tensor) if _is_emulated(tensor) else tensor
            given[id(host)] = tensor, host, _geometry(host)
            return host

        arguments, keywords = _mapped(lowered, (list(arguments), keywords))
        if "device" in keywords:
            keywords["device"] = torch.device("cpu")
        if "out" in keywords or not torch._C._should_allow_numbers_as_tensors(name):
            for place, parameter in enumerate(operator._schema.arguments[: len(arguments)]):
                if isinstance(parameter.type, torch.TensorType):  # torch hands a wrapped number over bare
                    arguments[place] = torch.as_tensor(arguments[place], device="cpu")
        if hardware.has_tf32 and name in _PRODUCTS and arguments[-1].dtype == torch.float32:
            arguments[-2:] = map(_to_ten_bits, arguments[-2:])
        if torch.Tag.nondeterministic_seeded in operator.tags:
            with _drawing_on(index):
                result = operator(*arguments, **keywords)
        else:
            result = operator(*arguments, **keywords)
        for tensor, host, geometry in given.values():
            if tensor is not host and _geometry(host) != geometry:  # it was resized
                _lent_to(index, host, tensor)
        return _mapped(lambda x: given[id(x)][0] if id(x) in given else _lent_to(index, x), result)


def _autocast(operator, to_half, *arguments, **keywords):
    dtype = torch.get_autocast_dtype(TYPE) if to_half else torch.float32

    def cast(tensor):
        is_eligible = _is_emulated(tensor) and tensor.is_floating_point() and tensor.itemsize < 8
        return tensor.to(dtype) if is_eligible else tensor

    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        arguments, keywords = _mapped(cast, (arguments, keywords))
        return operator(*arguments, **keywords)


def _sparse_csr_tensor(*parts, on_cpu=torch.sparse_csr_tensor, **options):
    """Sparse tensors are emulated only as far as `sampled_addmm` needs them."""
    return parts if _is_emulated(parts[0]) else on_cpu(*parts, **options)


def _sampled_addmm(where, left, right, on_cpu=torch.sparse.sampled_addmm, **options):
    if not _is_emulated(left):
        return on_cpu(where, left, right, **options)
    index = _device_of("sampled_addmm", (where, left, right), {})
    with torch._C.DisableTorchFunction():
        where, left, right = _mapped(_on_host, (where, left, right))
        values = on_cpu(
            torch.sparse_csr_tensor(*where, check_invariants=True), left, right, **options
        ).values()
        return SimpleNamespace(values=partial(_lent_to, index, values))


def _operator(full_name):
    name, _, overload = full_name.partition(".")
    return name, getattr(getattr(aten, name), overload or "default")


def _install():
    backend_registration._setup_privateuseone_for_python_backend(TYPE, _Backend())
    # autograd would start a thread for the first device alone.
    on_one_thread = torch.autograd.set_multithreading_enabled(False)
    torch.autograd.grad, torch.autograd.backward = map(
        on_one_thread, (torch.autograd.grad, torch.autograd.backward)
    )
    torch.accelerator.empty_cache = lambda: None
    torch.Generator = _Generator
    torch.sparse_csr_tensor, torch.sparse.sampled_addmm = _sparse_csr_tensor, _sampled_addmm
    kernels, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        if not qualified.startswith("aten::") or has_kernel(qualified, "CompositeImplicitAutograd"):
            continue
        full_name = qualified.removeprefix("aten::")
        if has_kernel(qualified, "CPU") or full_name in _BUILT_FOR_EACH_DEVICE:
            name, operator = _operator(full_name)
            if name in _READ_NO_VALUES:
                kernels.impl(full_name, partial(operator.redispatch, _ON_CPU), "PrivateUse1")
            else:
                kernels.impl(full_name, partial(_run, operator, name), "PrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for full_name in _AUTOCAST_TO_HALF + _AUTOCAST_TO_FLOAT32:
        kernel = partial(_autocast, _operator(full_name)[1], full_name in _AUTOCAST_TO_HALF)
        kernels.impl(full_name, kernel, "AutocastPrivateUse1")
    return kernels, others


_libraries = _install()  # the kernels last as long as these do
