"""Choosing a device and a precision."""

import ctypes
import os
import platform

import torch

from fsscli.errors import FssError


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


def float_dtype(precision: str, device: torch.device) -> torch.dtype:
    """For ``auto``, the narrowest float that the hardware multiplies natively."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def encoder_dtype(precision: str, device: torch.device, has_int8: bool) -> torch.dtype:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    int8 = has_int8 and device.type == "cpu" and x86 and torch.backends.mkldnn.is_available()
    if precision == "int8" and not int8:
        raise FssError("The int8 precision needs --device cpu on an x86 processor. Use the precision auto.")
    return torch.int8 if int8 and precision in ("auto", "int8") else float_dtype(precision, device)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Unmapping each one makes every big tensor pay for fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        if not libc.mallopt(mmap_threshold, 256 << 20):
            libc.mallopt(mmap_threshold, 32 << 20)  # the most that older releases accept
        libc.mallopt(trim_threshold, 512 << 20)
