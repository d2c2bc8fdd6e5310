"""A stand-in for a GPU, which finds mixed devices and work that a CUDA graph cannot capture. It patches torch for good.

It says nothing of real kernels, streams, memory or speed. The file that MOCK_CUDA_FAULT names can hold `no kernels`, or
`wrong sums`, which spoils the scores and leaves the backbone's vectors alone.
"""

import os
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
TRANSFERS = (aten._to_copy, aten.copy_, aten.to)
INDEXING = (aten.index, aten.index_put, aten.index_put_)
WAITS_FOR_VALUES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
FACTORIES = ("arange", "empty", "eye", "full", "ones", "zeros")
_thread = threading.local()


class OnGpu(torch.Tensor):
    """It has a shape and a device. Its `real_values` are an ordinary tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, device="cuda:0", **layout)
        tensor.real_values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["real_values"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnGpu(parts["real_values"])

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, _):
        pass


class _Arrivals(TorchDispatchMode):
    """For the calls that put something on the GPU, in which no argument is there yet."""

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        return _dispatch(operator, args, kwargs or {})


def _dispatch(operator, args, kwargs):
    kwargs = {name: value for name, value in kwargs.items() if name != "pin_memory"}
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_gpu = [each for each in tensors if isinstance(each, OnGpu)]
    target = kwargs.get("device") and kwargs["device"].type
    if not on_gpu and target != "cuda":
        return operator(*args, **kwargs)
    if not on_gpu and _fault() == "no kernels":
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    is_mixed = any(each.dim() and not isinstance(each, OnGpu) for each in tensors)
    is_indexing = operator.overloadpacket in INDEXING and isinstance(args[0], OnGpu)
    if on_gpu and is_mixed and not (is_indexing or operator.overloadpacket in TRANSFERS):
        raise RuntimeError(f"{operator} got tensors on two devices")
    if is_indexing:
        waits = any(each is not None and each.dtype == torch.bool for each in args[1])
    else:
        waits = any(tag in WAITS_FOR_VALUES for tag in operator.tags)
    steps = getattr(_thread, "steps", None)
    if steps is not None and (waits or is_mixed or target == "cpu"):
        raise RuntimeError(f"{operator} is not permitted while a graph is captured")

    inner_args, inner_kwargs = tree_map_only(OnGpu, lambda each: each.real_values, (args, kwargs))
    inner_kwargs |= {"device": torch.device("cpu")} if target == "cuda" else {}
    result = _compute(operator, inner_args, inner_kwargs)
    if steps is not None and not operator.is_view:
        steps.append((operator, inner_args, inner_kwargs, result))
    if operator._schema.is_mutable:
        return kwargs.get("out", args[0]) if operator._schema.returns else None
    return result if target == "cpu" else tree_map_only(torch.Tensor, OnGpu, result)


def _compute(operator, args, kwargs):
    result = operator(*args, **kwargs)
    return result + 50 if operator is aten.logsumexp.default and _fault() == "wrong sums" else result


def _fault():
    return Path(os.environ.get("MOCK_CUDA_FAULT", os.devnull)).read_text()


class Stream:
    def __init__(self, *_):
        pass

    wait_stream = __init__


class Graph:
    """Replays the captured operators into the tensors that they first made."""

    def __init__(self):
        self.steps = []

    def pool(self):
        return None

    def replay(self):
        for operator, args, kwargs, result in self.steps:
            for old, new in zip(tree_leaves(result), tree_leaves(_compute(operator, args, kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and not operator._schema.is_mutable and not old.is_set_to(new):
                    old.copy_(new)


@contextmanager
def _capturing(graph, *_, **__):
    _thread.steps = graph.steps
    try:
        yield
    finally:
        _thread.steps = None


def _under(context, function):
    def wrapped(*args, **kwargs):
        with context():
            return function(*args, **kwargs)

    return wrapped


def install():
    """Call it before the product is imported."""
    answers = {"is_available": True, "device_count": 1, "get_device_capability": (9, 0), "_lazy_init": None}
    answers |= {"manual_seed_all": None, "current_stream": Stream(), "stream": nullcontext(), "device": nullcontext()}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    torch.cuda.Stream, torch.cuda.CUDAGraph, torch.cuda.graph = Stream, Graph, _capturing
    for owner, name in (*((torch, each) for each in FACTORIES), (torch.Tensor, "to")):
        setattr(owner, name, _under(_Arrivals, getattr(owner, name)))
    attention = functional.scaled_dot_product_attention
    functional.scaled_dot_product_attention = _under(lambda: sdpa_kernel(SDPBackend.MATH), attention)
    # Each thread needs torch's dummy guard for a device that is not there.
    torch._C._ensureCUDADeviceGuardSet()
    threading.Thread.run = _under(lambda: nullcontext(torch._C._ensureCUDADeviceGuardSet()), threading.Thread.run)
