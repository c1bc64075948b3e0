"""CUDA devices for a machine that has none. It needs a CUDA build of torch.

A simulated tensor says that it is on ``cuda:N``, so autocast and every branch on the device take their CUDA paths.
Its numbers come from the processor's kernels. It refuses what CUDA refuses (mixed devices, mixed types, too much
memory), and counts operators and the host's waits. It knows nothing of CUDA's own kernels, streams or NCCL.
"""

import sys
import threading
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch._dynamo  # optimisers import it, and it must not see the simulated devices
import torch.nn.functional as F
from torch._subclasses.fake_tensor import in_kernel_invocation_manager
from torch.optim.optimizer import _foreach_supported_types as optimised_types
from torch.utils._foreach_utils import _foreach_supported_types as clipped_types
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "lift_fresh"}
# The host needs their values, or a size that depends on values.
READ_BACK = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim"}
CHECKED = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd"}  # the host reads their status
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# CUDA sums 16-bit products in 32 bits. The processor's 16-bit kernels are slow, and some are wrong.
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
PRODUCTS |= {f"_scaled_dot_product_flash_attention_for_cpu{part}" for part in ("", "_backward")}
STAGED_BYTES = 65536  # CUDA takes this much from memory that is not pinned without making the host wait


def mapped(change, value):
    """``change`` applied to each tensor in ``value``."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)([mapped(change, item) for item in value])
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    return value


def tensors_in(value):
    found = []
    mapped(found.append, value)
    return found


def caller():
    """The innermost line of the package."""
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("fsscli."):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "outside the package"


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers, device, gpu):
        layout = numbers.shape, numbers.stride(), numbers.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=numbers.dtype, device=device)
        tensor.numbers, tensor.gpu = numbers, gpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        gpu = next(x.gpu for x in tensors_in((args, kwargs)) if isinstance(x, OnGpu))
        return gpu.run(operator, args, kwargs or {})

    def __repr__(self):
        return f"{self.numbers} on {self.device}"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError(f"can't convert {self.device} device type tensor to numpy")

    @torch.no_grad()
    def backward(self):
        """Run the graph's own nodes, the latest first. torch's engine would ask the driver for its streams."""
        nodes, unvisited = set(), [self.grad_fn]
        while unvisited:
            node = unvisited.pop()
            if node is not None and node not in nodes:
                nodes.add(node)
                unvisited += [source for source, _ in node.next_functions]
        leaves = {node for node in nodes if hasattr(node, "variable")}
        gradients = {(self.grad_fn, 0): torch.ones_like(self)}
        for node in sorted(nodes - leaves, key=lambda node: -node._sequence_nr()):
            results = node(*(gradients.pop((node, slot), None) for slot in range(len(node._input_metadata))))
            results = results if isinstance(results, tuple) else (results,)
            for (source, slot), gradient in zip(node.next_functions, results, strict=True):
                if source is not None and gradient is not None:
                    form = source._input_metadata[slot]
                    gradient, earlier = gradient.sum_to_size(form.shape).to(form.dtype), gradients.get((source, slot))
                    gradients[source, slot] = gradient if earlier is None else earlier + gradient
        for (node, _), gradient in gradients.items():
            leaf = node.variable
            if leaf.grad is not None:
                leaf.grad += gradient
            else:
                leaf.grad = gradient if gradient.stride() == leaf.stride() else torch.empty_like(leaf).copy_(gradient)


class Graph:
    """Like a CUDA graph, it repeats its operators on the very memory that they had, and no Python between them."""

    def __init__(self):
        self.steps = []

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        for compute, args, kwargs, results in self.steps:
            for place, values in zip(tensors_in(results), tensors_in(compute(args, kwargs)), strict=True):
                place.copy_(values)


class Gpu:
    """Two devices that share one memory. With ``shapes_only``, nothing is computed and the host reads zeros."""

    def __init__(self, bfloat16=True, capacity=80e9, shapes_only=False):
        self.bfloat16, self.capacity, self.shapes_only = bfloat16, capacity, shapes_only
        self.operators = 0
        self.waits = Counter()  # by the line that waited
        self.touched = set()  # the numbers of the devices
        self.used = self.peak = self.refusals = 0  # bytes, bytes, and allocations
        self._held, self._pinned, self._downloads = weakref.WeakSet(), weakref.WeakSet(), []
        self._thread, self._lock = threading.local(), threading.RLock()

    # Operators

    def run(self, operator, args, kwargs):
        name, given = operator.overloadpacket.__name__, tensors_in((args, kwargs))
        own = [x for x in given if isinstance(x, OnGpu)]
        named = next((x for x in (*args, *kwargs.values()) if isinstance(x, torch.device)), None)
        if not own and (named is None or named.type != "cuda"):
            return operator(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(
            operator.name(), COMPOSITE
        ):  # autograd has not taken it apart
            with Creating(self):
                return operator._op_dk(COMPOSITE, *args, **kwargs)
        device = named or own[0].device
        if device.type == "cuda":
            device = torch.device("cuda", self.index(device))
        if name == "_to_copy" and device.type == "cpu":
            host = torch.empty_like(args[0].numbers, dtype=kwargs.get("dtype"), device="cpu")
            return self._download(host, args[0], kwargs.get("non_blocking"))
        if name == "copy_" and not isinstance(args[0], OnGpu):
            return self._download(args[0], args[1], any(args[2:]))
        if name in ("_to_copy", "copy_"):
            self._check_upload(given[-1], kwargs.get("non_blocking") or any(args[2:]))
        else:
            self._check(operator, name, args, kwargs, given)
        return self._wrapped(operator, name, args, kwargs, given, device)

    def _check(self, operator, name, args, kwargs, given):
        if name in INDEXING and isinstance(args[0], OnGpu):
            if any(x.dtype == torch.bool or not isinstance(x, OnGpu) for x in tensors_in(args[1])):
                self.wait()
            given = [args[0], *tensors_in(args[2:])]
        takes_scalars = torch.Tag.pointwise in operator.tags or name in {"fill_", "masked_fill_", *INDEXING}
        written = args[0] if operator._schema.is_mutable else None
        devices = {x.device for x in given if x.is_cuda or x.ndim or not takes_scalars or x is written}
        if kwargs.get("generator") is not None:
            devices.add(kwargs["generator"].device)
        if len(devices) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found {devices}")
        if name in PRODUCTS and "attention" not in name and len({x.dtype for x in given}) > 1:
            raise RuntimeError(f"Expected all tensors to have the same type in {operator}")
        if name in READ_BACK or name in CHECKED:
            self.wait()

    def _wrapped(self, operator, name, args, kwargs, given, device):
        plain_args, plain_kwargs = mapped(lambda x: getattr(x, "numbers", x), (args, kwargs))
        if "device" in kwargs:
            plain_kwargs["device"] = torch.device("meta" if self.shapes_only else "cpu")
        results = self._computed(operator, name, plain_args, plain_kwargs)
        if (
            self._graph
            and not operator.is_view
            and name not in NO_KERNEL
            and torch.Tag.inplace_view not in operator.tags
        ):
            if any(x.ndim and not isinstance(x, OnGpu) for x in given):
                raise RuntimeError("A graph would not see later changes to the host's tensor")
            step = mapped(torch.Tensor.detach, (plain_args, plain_kwargs, results))
            self._graph.steps.append((partial(self._computed, operator, name), *step))
        if torch.Tag.inplace_view in operator.tags:  # the wrapper's own shape changes too
            flags = SimpleNamespace(in_kernel_invocation=False)
            with torch._C._DisableTorchDispatch(), in_kernel_invocation_manager(flags):
                operator(*args, **kwargs)
        elif not operator.is_view and name not in NO_KERNEL and name not in READ_BACK:
            self.operators += 1
        changed = {id(getattr(x, "numbers", x)): x for x in given} if operator._schema.is_mutable else {}

        def wrap(numbers):
            if id(numbers) in changed:
                return changed[id(numbers)]
            self._allocate(numbers.untyped_storage())
            return OnGpu(numbers, device, self)

        if operator.is_view:  # a view is an inference tensor just if its base is
            with torch.inference_mode(args[0].is_inference()):
                return mapped(wrap, results)
        return mapped(wrap, results)

    def _computed(self, operator, name, args, kwargs):
        if self.shapes_only and name in READ_BACK:
            zeros = mapped(lambda x: torch.zeros_like(x, device="cpu"), args)
            return mapped(lambda x: x.to("meta"), operator(*zeros, **kwargs))
        if self.shapes_only and not operator._schema.returns:  # it only changes numbers
            return None
        if name in ("_softmax", "_log_softmax") and args[2]:  # only CUDA widens as it goes
            return operator(args[0].float(), args[1], False)
        if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
            return operator(*args[:3], args[0].dtype).to(args[3])
        if name in PRODUCTS and args[0].itemsize == 2 and not self.shapes_only:
            wide_args, wide_kwargs = mapped(torch.Tensor.float, (args, kwargs))
            results = operator(*wide_args, **wide_kwargs)
            if name.endswith("for_cpu"):  # its second result is always wide
                return results[0].to(args[0].dtype), results[1]
            return mapped(lambda x: x.to(args[0].dtype), results)
        return operator(*args, **kwargs)

    @property
    def _graph(self):
        """The one that this thread is capturing."""
        return getattr(self._thread, "graph", None)

    @contextmanager
    def capturing(self, graph, pool, stream, capture_error_mode):
        self._thread.graph = graph
        try:
            yield
        finally:
            self._thread.graph = None

    # Transfers

    def pin(self, tensor):
        if tensor.is_cuda:
            raise RuntimeError("only dense CPU tensors can be pinned")
        self.index()
        pinned = tensor.clone()
        self._pinned.add(pinned.untyped_storage())
        return pinned

    def _check_upload(self, source, non_blocking):
        if isinstance(source, OnGpu):
            return
        if not non_blocking or (source.nbytes > STAGED_BYTES and source.untyped_storage() not in self._pinned):
            self.wait()

    def _download(self, host, source, non_blocking):
        """Until the host has waited, it reads nonsense."""
        self.operators += 1
        with self._lock:
            self._downloads.append((host.fill_(1), 0 if self.shapes_only else source.numbers.clone()))
        if not non_blocking:
            self.wait()
        return host

    def wait(self):
        if self._graph:
            raise RuntimeError("operation not permitted when stream is capturing")
        with self._lock, torch.inference_mode():
            self.waits[caller()] += 1
            while self._downloads:
                host, numbers = self._downloads.pop()
                host[...] = numbers

    @contextmanager
    def never_waited_for(self):
        earlier = self.waits.copy()
        yield
        assert self.waits == earlier, f"The host waited in {dict(self.waits - earlier)}"

    # Memory and devices

    def _allocate(self, storage):
        with self._lock:
            if storage in self._held:
                return
            if self.used + storage.nbytes() > self.capacity:
                self.refusals += 1
                raise torch.OutOfMemoryError("CUDA out of memory")
            self._held.add(storage)
            self.used += storage.nbytes()
            self.peak = max(self.peak, self.used)
            weakref.finalize(storage, self._free, storage.nbytes())

    def _free(self, size):
        with self._lock:
            self.used -= size

    def index(self, device=None):
        """The number of the device that a call touches. Each thread begins on device 0."""
        index = device.index if isinstance(device, torch.device) else device
        index = getattr(self._thread, "current", 0) if index is None else index
        self.touched.add(index)
        return index

    def driver(self):
        """What replaces the functions of ``torch.cuda``."""

        def asking(answer):
            def ask(device=None):
                self.index(device)
                return answer()

            return ask

        @contextmanager
        def current(device):
            earlier, self._thread.current = getattr(self._thread, "current", 0), self.index(device)
            yield
            self._thread.current = earlier

        event = SimpleNamespace(synchronize=self.wait)
        return {
            "_lazy_init": lambda: None,
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": self.index,
            "device": current,
            "set_device": lambda device: setattr(self._thread, "current", self.index(device)),
            "get_device_name": asking(lambda: "simulated"),
            "get_device_properties": asking(lambda: SimpleNamespace(major=8 if self.bfloat16 else 7)),
            "mem_get_info": asking(lambda: (self.capacity - self.used, self.capacity)),
            "memory_allocated": asking(lambda: self.used),
            "memory_reserved": asking(lambda: self.used),
            "max_memory_allocated": asking(lambda: self.peak),
            "current_stream": asking(lambda: SimpleNamespace(record_event=lambda: event)),
            "Stream": asking(lambda: SimpleNamespace(wait_stream=lambda other: None)),
            "stream": nullcontext,
            "CUDAGraph": Graph,
            "graph": self.capturing,
            "is_current_stream_capturing": lambda: False,
            "default_generators": (torch.default_generator,) * 2,
            "manual_seed_all": lambda seed: None,
        }


class Creating(TorchDispatchMode):
    """Catches the operators that are given a device, and no tensor on it."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return self.gpu.run(operator, args, kwargs or {})

    def __enter__(self):
        """Without the flags that the base class sets for the whole process, which threads would leave in disorder."""
        self._lifted = torch._C._only_lift_cpu_tensors()
        torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=...) then makes a copy that is seen here
        torch._C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *error):
        torch._C._pop_torch_dispatch_stack(None)
        torch._C._set_only_lift_cpu_tensors(self._lifted)


def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None):
    """One fused operator, as on CUDA. torch would ask the driver which to take."""
    if not query.is_cuda:
        return torch._C._nn.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale
        )
    if torch.is_autocast_enabled("cuda"):
        query, key, value = (x.to(torch.get_autocast_dtype("cuda")) for x in (query, key, value))
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    return fused(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)[0]


@contextmanager
def simulated(**properties):
    """Yield a ``Gpu``. This thread sees it, and so does each thread that is started meanwhile."""
    gpu, run_thread = Gpu(**properties), threading.Thread.run

    def run_with_gpu(thread):
        with Creating(gpu):
            run_thread(thread)

    torch._C._ensureCUDADeviceGuardSet()  # one that needs no driver
    with pytest.MonkeyPatch.context() as patch, Creating(gpu):
        for name, replacement in gpu.driver().items():
            patch.setattr(torch.cuda, name, replacement)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        patch.setattr(torch.backends.cudnn, "enabled", False)  # batch_norm would ask it for its version
        patch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
        patch.setattr(torch.Tensor, "pin_memory", lambda tensor: gpu.pin(tensor))
        patch.setattr(F, "scaled_dot_product_attention", attention)
        patch.setattr(threading.Thread, "run", run_with_gpu)
        for types in (optimised_types, clipped_types):
            types.append(OnGpu)
        try:
            yield gpu
        finally:
            for types in (optimised_types, clipped_types):
                types.remove(OnGpu)
