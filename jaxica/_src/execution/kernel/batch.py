"""Which programs run as a kernel, and on what blocks."""

import os

import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxica._src.execution.kernel.translate import Kernel, translated
from jaxica._src.execution.memory import current_device

_CORES, _SHARED_BYTES = 132, 224 * 1024  # Hopper's multiprocessors, and the memory of each
_THREADS = 64, 128, 256  # in a block
_BUSY = 512  # threads on a multiprocessor, which is about what its registers hold


def has_kernels() -> bool:
    """They are made for Hopper."""
    hopper = getattr(current_device(), "compute_capability", None) == "9.0"
    return hopper and os.environ.get("JAXICA_KERNELS") != "0"


def kernel_for(jaxpr: core.ClosedJaxpr, size: int) -> Kernel:
    """With the fewest threads in a block that keep the device busy, as a small stage leaves many idle."""
    kernel = translated(jaxpr, _THREADS[-1])
    if kernel.shared_bytes > _SHARED_BYTES:
        raise NotImplementedError(f"{kernel.shared_bytes} bytes for a member")
    blocks = min(_SHARED_BYTES // kernel.shared_bytes, -(-size // _CORES))
    threads = next((n for n in _THREADS if n * blocks >= _BUSY), _THREADS[-1])
    return kernel if threads == kernel.program.threads else translated(jaxpr, threads)


def on_blocks(jaxpr: core.ClosedJaxpr, *args: Array) -> list[Array]:
    """What `vmap` of the closed jaxpr gives."""
    from jaxica._src.execution.kernel import mosaic

    size = len(args[0])
    kernel = kernel_for(jaxpr, size)
    inputs = {
        buffer: part(x).reshape(size, -1) if len(planes) == 2 else x.reshape(size, -1)
        for planes, x in zip(kernel.inputs, args, strict=True)
        for buffer, part in zip(planes, (jnp.real, jnp.imag), strict=False)
        if buffer.size
    }
    rows, results = mosaic.launch(kernel, size, inputs), []
    for planes, x in zip(kernel.outputs, jaxpr.out_avals, strict=True):
        found = [rows.get(buffer, jnp.zeros(0)).reshape(size, *x.shape) for buffer in planes]
        results.append(lax.complex(*found) if len(found) == 2 else found[0].astype(x.dtype))
    return results
