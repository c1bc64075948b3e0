"""Choosing a device, and all that is done differently on a processor and on a GPU."""

import ctypes
import gc
import math
import os
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from fsscli.errors import FssError
from fsscli.progress import Reporter

MB, GB = 1e6, 1e9
MOST_WORKERS = 16  # each holds a batch, and takes its turns at the interpreter's lock
CORES_A_LANE = 4  # more cores share one image's small steps badly
LANE_BATCH = 8  # the most images that a lane predicts at once
# It waits, in any thread, for copies to reach the host, and returns them.
type Download[Key] = Callable[[], Mapping[Key, Tensor]]


def pick_device(name: str) -> torch.device:
    """Under torchrun, ``cuda`` is the process's own GPU. Picking a GPU switches TF32 off for the process."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, number = name.lower().partition(":")
    if not colon:
        number = os.environ.get("LOCAL_RANK", "0")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise FssError(f"--device {name} is unknown. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(number) >= torch.cuda.device_count():
        raise FssError(
            f"--device {name}: torch sees {torch.cuda.device_count()} CUDA devices. Use --device cpu or auto."
        )
    if kind == "cpu":
        return torch.device(kind)
    # What stays in float32 here (thresholds, solves and scores) needs all its bits. The rest is in 16 bits already.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return torch.device(kind, int(number))


class Hardware(ABC):
    """How work suits one device. ``hardware(device)`` gives it."""

    fuses_optimisers: bool
    has_own_memory: bool
    replays_graphs: bool
    reads_cache_freely: bool  # whether the system's own file cache makes a copy of cached features needless
    differentiates_dilation_in_bfloat16: bool
    process_backend: str  # of torch.distributed
    bench_images: int  # in each split of fss bench
    bench_episodes: int

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def encode_batch(self) -> int:
        """Images in one pass of an encoder."""

    @property
    @abstractmethod
    def score_batch(self) -> int:
        """Queries and supports in one pass of a head."""

    @property
    @abstractmethod
    def wide_score_batch(self) -> int:
        """The same, for features as wide as a ResNet's."""

    @property
    def prefers_loops(self) -> bool:
        """Whether kernels loop over images and heads, and leave out padding.

        That keeps a processor's data in its cache, and no bit of an image's result then depends on its neighbours.
        A GPU would have to wait for each size, and a compiled graph cannot follow them.
        """
        return False

    @property
    @abstractmethod
    def workers(self) -> int:
        """Threads that read ahead, unless ``runtime.workers`` says otherwise."""

    @property
    @abstractmethod
    def feature_bytes(self) -> float:
        """Memory for keeping features, unless ``runtime.memory_gb`` says otherwise."""

    @property
    @abstractmethod
    def native_float(self) -> torch.dtype:
        """The narrowest float that it multiplies natively."""

    @property
    @abstractmethod
    def generator(self) -> torch.Generator:
        """The one that random tensors on the device are drawn from."""

    @property
    def has_int8(self) -> bool:
        return False

    @property
    def peak_bytes(self) -> int | None:
        """The most of its own memory used so far, if it has its own."""
        return None

    def make_current(self) -> None:  # noqa: B027
        """Make it the device that torch uses where none is named, as in talking to other processes."""

    @abstractmethod
    def lanes(self) -> AbstractContextManager[int]:
        """Gives the number of threads that should each predict images of their own during the block."""

    def pinned(self, values: Tensor) -> Tensor:
        """In memory that the device can fetch by itself."""
        return values

    def upload(self, values: Tensor) -> Tensor:
        """From the host to the device, without waiting for the work that it has queued."""
        return self.pinned(values).to(self.device, non_blocking=True)

    def download[Key](self, tensors: Mapping[Key, Tensor]) -> Download[Key]:
        """Start to copy them to the host."""
        return lambda: tensors

    def images_at_once(self, count: int) -> int:
        """How many of ``count`` images to work on together, where results must not depend on the batch."""
        return 1 if self.prefers_loops else count

    def float_dtype(self, precision: str) -> torch.dtype:
        if precision == "auto":
            return self.native_float
        return torch.bfloat16 if precision == "bfloat16" else torch.float32

    def encoder_dtype(self, precision: str, encoder_has_int8: bool) -> torch.dtype:
        int8 = encoder_has_int8 and self.has_int8
        if precision == "int8" and not int8:
            raise FssError("The int8 precision needs --device cpu on an x86 processor. Use the precision auto.")
        return torch.int8 if int8 and precision in ("auto", "int8") else self.float_dtype(precision)


class Processor(Hardware):
    encode_batch = 2
    score_batch = 12
    wide_score_batch = 2  # more cost page faults
    fuses_optimisers = False  # it would gain nothing, and move the last bits of the published runs
    has_own_memory = False
    replays_graphs = False
    reads_cache_freely = True
    differentiates_dilation_in_bfloat16 = False  # oneDNN's gradient of a dilated depthwise kernel is wrong
    process_backend = "gloo"
    bench_images, bench_episodes = 8, 32

    @property
    def title(self) -> str:
        return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"

    @property
    def prefers_loops(self) -> bool:
        return not torch.compiler.is_compiling()

    @property
    def workers(self) -> int:
        return 0  # its cores are busy with the model

    @property
    def feature_bytes(self) -> float:
        return 1.5 * GB

    @property
    def native_float(self) -> torch.dtype:
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32

    @property
    def generator(self) -> torch.Generator:
        return torch.default_generator

    @property
    def has_int8(self) -> bool:
        return platform.machine().lower() in ("x86_64", "amd64") and bool(torch.backends.mkldnn.is_available())

    @contextmanager
    def lanes(self) -> Iterator[int]:
        cores = torch.get_num_threads()
        count = cores // CORES_A_LANE
        if count < 2:
            yield 1
            return
        torch.set_num_threads(cores // count)  # each new thread gets a team of this size
        try:
            yield count
        finally:
            torch.set_num_threads(cores)


class Gpu(Hardware):
    """Half of its free memory is for keeping features, and batches are sized to fit well in the other half."""

    fuses_optimisers = True
    has_own_memory = True
    replays_graphs = True
    reads_cache_freely = False
    differentiates_dilation_in_bfloat16 = True
    process_backend = "cpu:gloo,cuda:nccl"
    bench_images, bench_episodes = 512, 4096

    @property
    def title(self) -> str:
        return torch.cuda.get_device_name(self.device)

    @property
    def encode_batch(self) -> int:
        return self._batch(150 * MB, 32)

    @property
    def score_batch(self) -> int:
        return self._batch(60 * MB, 128)

    @property
    def wide_score_batch(self) -> int:
        return self._batch(200 * MB, 128)

    def _batch(self, image_bytes: float, most: int) -> int:
        """A power of two, so that it seldom changes. ``image_bytes`` is above the shipped recipes' peaks."""
        fitting = max(1, self._free_bytes / 2 / image_bytes)
        return min(most, 2 ** int(math.log2(fitting)))

    @property
    def _free_bytes(self) -> int:
        """With what torch has freed, and holds for reuse."""
        free, _ = torch.cuda.mem_get_info(self.device)
        return free + torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(MOST_WORKERS, max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1))

    @property
    def feature_bytes(self) -> float:
        return self._free_bytes / 2

    @property
    def native_float(self) -> torch.dtype:
        # torch.cuda.is_bf16_supported would ask the current device, which may be another.
        return torch.bfloat16 if torch.cuda.get_device_properties(self.device).major >= 8 else torch.float16

    @property
    def generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self.device.index]

    @property
    def peak_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated(self.device)

    def make_current(self) -> None:
        torch.cuda.set_device(self.device)

    def lanes(self) -> AbstractContextManager[int]:
        """While one waits for the device, others have the host. Their batches together make ``encode_batch``."""
        return nullcontext(max(1, self.encode_batch // LANE_BATCH))

    def pinned(self, values: Tensor) -> Tensor:
        with torch.cuda.device(self.device):  # a new thread's current device is 0
            return values.pin_memory()

    def download[Key](self, tensors: Mapping[Key, Tensor]) -> Download[Key]:
        copies = {key: values.to("cpu", non_blocking=True) for key, values in tensors.items()}
        copied = torch.cuda.current_stream(self.device).record_event()

        def wait() -> Mapping[Key, Tensor]:
            copied.synchronize()
            return copies

        return wait


def hardware(device: torch.device) -> Hardware:
    return Processor(device) if device.type == "cpu" else Gpu(device)


def within_memory[Done](job: Callable[[int], Done], size: int, reporter: Reporter | None = None) -> Done:
    """``job(size)``. Each time that a GPU runs out of memory, the job is called again with half the size."""
    while True:
        try:
            return job(size)
        except torch.OutOfMemoryError:
            if size == 1:
                raise
        gc.collect()  # only now has the traceback let go of the job's tensors
        size //= 2
        (reporter or Reporter()).note(f"The GPU ran out of memory. Going on with batches of {size}.")


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Unmapping each one makes every big tensor pay for fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        if not libc.mallopt(mmap_threshold, 256 << 20):
            libc.mallopt(mmap_threshold, 32 << 20)  # the most that older releases accept
        libc.mallopt(trim_threshold, 512 << 20)
