"""What the hardware offers."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SWITCH = threading.RLock()


def best_device() -> torch.device:
    """The device to compute on, made ready for that."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if platform.libc_ver()[0] == "glibc":
        # Freed tensors would go back to the kernel, and a third of a step to page faults.
        # Only the first arena heeds these, so other threads must share it.
        options = {_M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 1 << 30, _M_ARENA_MAX: 1}
        for option, size in options.items():
            ctypes.CDLL(None).mallopt(option, size)
    return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """Native support only: emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """It would make a full-precision score depend on the machine. All threads share the switch."""
    if device.type != "cuda":
        yield
        return
    with _SWITCH, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def computing(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    enabled = precision == "bfloat16" and has_bf16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


class _ExactOnSmallMaps(nn.modules.conv._ConvNd):
    def forward(self, maps: Tensor) -> Tensor:
        if min(maps.shape[2:]) > 2 or not torch.is_grad_enabled():
            return self._conv_forward(maps, self.weight, self.bias)
        with torch.autocast("cpu", enabled=False):
            return self._conv_forward(maps.float(), self.weight, self.bias)


class _Conv2d(_ExactOnSmallMaps, nn.Conv2d):
    pass


class _Conv3d(_ExactOnSmallMaps, nn.Conv3d):
    pass


def guard_small_maps(network: nn.Module) -> None:
    """On a CPU in bf16, torch gives wrong gradients to a convolution over a side of 1 or 2."""
    for layer in network.modules():
        if type(layer) in (nn.Conv2d, nn.Conv3d):
            layer.__class__ = _Conv2d if type(layer) is nn.Conv2d else _Conv3d
