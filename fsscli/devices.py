"""Choosing a device, and all that is done differently on a processor and on a GPU."""

import ctypes
import os
import platform
from abc import ABC, abstractmethod

import torch

from fsscli.errors import FssError

GB = 1e9


def pick_device(name: str) -> torch.device:
    """Under torchrun, ``cuda`` is the process's own GPU."""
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
    return torch.device(kind, int(number)) if kind == "cuda" else torch.device(kind)


class Hardware(ABC):
    """How work suits one device. ``hardware(device)`` gives it."""

    encode_batch: int  # images in one pass of an encoder
    score_batch: int  # queries and supports in one pass of a head
    wide_score_batch: int  # the same, for features as wide as a ResNet's
    # Whether kernels loop over images and heads, and leave out padding. That keeps a processor's data in its cache,
    # and no bit of an image's result then depends on its neighbours. A GPU would have to wait for each size.
    prefers_loops: bool
    pins_memory: bool
    reads_cache_freely: bool  # whether the system's own file cache makes a copy of cached features needless
    differentiates_dilation_in_bfloat16: bool
    process_backend: str  # of torch.distributed
    bench_images: int  # in each split of fss bench
    bench_episodes: int
    bench_matrix_side: int

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def workers(self) -> int:
        """Processes that read ahead, unless ``runtime.workers`` says otherwise."""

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
        """Make it the device on which this process talks to the others."""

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
    prefers_loops = True
    pins_memory = False
    reads_cache_freely = True
    differentiates_dilation_in_bfloat16 = False  # oneDNN's gradient of a dilated depthwise kernel is wrong
    process_backend = "gloo"
    bench_images, bench_episodes, bench_matrix_side = 8, 32, 1536

    @property
    def title(self) -> str:
        return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"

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


class Gpu(Hardware):
    encode_batch = 32
    score_batch = wide_score_batch = 128
    prefers_loops = False
    pins_memory = True
    reads_cache_freely = False
    differentiates_dilation_in_bfloat16 = True
    process_backend = "cpu:gloo,cuda:nccl"
    bench_images, bench_episodes, bench_matrix_side = 256, 2048, 8192

    @property
    def title(self) -> str:
        return torch.cuda.get_device_name(self.device)

    @property
    def workers(self) -> int:
        return min(8, (os.cpu_count() or 1) - 1)

    @property
    def feature_bytes(self) -> float:
        free, _ = torch.cuda.mem_get_info(self.device)
        return free / 2

    @property
    def native_float(self) -> torch.dtype:
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    @property
    def generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self.device.index]

    @property
    def peak_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated(self.device)

    def make_current(self) -> None:
        torch.cuda.set_device(self.device)


def hardware(device: torch.device) -> Hardware:
    return Processor(device) if device.type == "cpu" else Gpu(device)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Unmapping each one makes every big tensor pay for fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        if not libc.mallopt(mmap_threshold, 256 << 20):
            libc.mallopt(mmap_threshold, 32 << 20)  # the most that older releases accept
        libc.mallopt(trim_threshold, 512 << 20)
