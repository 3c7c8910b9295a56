"""What the hardware offers."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from typing import Any

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def best_device() -> torch.device:
    """The device to compute on, made ready for that."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if platform.libc_ver()[0] == "glibc":
        # Freed tensors would go back to the kernel, and a third of a step to page faults.
        for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 1 << 30)):
            ctypes.CDLL(None).mallopt(option, size)
    return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """Native support only: emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def computing(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    enabled = precision == "bfloat16" and has_bf16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)
