"""Refuse what cannot fit, before it is allocated."""

import contextlib
import functools
import os
from pathlib import Path

import jax


@functools.cache
def device_memory() -> int:
    """Bytes on the default device: for a CPU, the machine's memory or its container's limit."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    limits = []
    with contextlib.suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=2**34)


def require_memory(n_bytes: int, job: str, remedy: str) -> None:
    if n_bytes > device_memory():
        raise ValueError(
            f"{job} needs about {n_bytes / 2**30:,.1f} GiB of memory, "
            f"and the device has {device_memory() / 2**30:.1f} GiB. {remedy}"
        )


def piece_bytes() -> int:
    """How much of a batch moves at a time: what a CPU caches, or a share of an accelerator's memory."""
    return 2**24 if jax.default_backend() == "cpu" else device_memory() // 16
