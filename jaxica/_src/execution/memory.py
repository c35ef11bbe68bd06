"""Refuse what cannot fit, before it is allocated."""

import contextlib
import functools
import os
import sys
from pathlib import Path

import jax


def current_device() -> jax.Device:
    """Where an array from the host would go."""
    device = jax.default_device.value
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def on_a_cpu() -> bool:
    return current_device().platform == "cpu"


@functools.cache
def _installed(device: jax.Device) -> int:
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    limits = []
    with contextlib.suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in "memory.max", "memory/memory.limit_in_bytes":  # the two versions of control groups
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits, default=2**34)


def device_memory() -> int:
    """Bytes on the default device. On a CPU, the least of the machine's, its container's, and what `ulimit`
    leaves this process."""
    limits = [_installed(current_device())]
    if sys.platform == "linux" and on_a_cpu():
        import resource

        for kind, field in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                pages = int(Path("/proc/self/statm").read_text().split()[field])
                limits.append(max(limit - pages * resource.getpagesize(), 0))
    return min(limits)


def require_memory(n_bytes: int, job: str, remedy: str) -> None:
    if n_bytes > device_memory():
        raise ValueError(
            f"{job} needs about {n_bytes / 2**30:,.1f} GiB of memory, "
            f"and {device_memory() / 2**30:.1f} GiB are available. {remedy}"
        )


def piece_bytes() -> int:
    """How much of a batch moves at a time: what a CPU caches, or a share of an accelerator's memory."""
    return 2**24 if on_a_cpu() else device_memory() // 16


def tile_bytes() -> int:
    """For the largest temporary of a tile on an accelerator. Without one at hand, it is taken to be large."""
    return 2**31 if on_a_cpu() else device_memory() // 28
