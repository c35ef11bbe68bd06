"""Check what users pass, by shape and type alone, and leave host arrays on the host."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxica._src.execution.dispatch import is_traced
from jaxica._src.numerics.precision import own_settings
from jaxica._src.types import AnyArray


def numeric(x: object, name: str) -> AnyArray:
    if isinstance(x, np.ma.MaskedArray):
        raise ValueError(f"{name} is a masked array: pass its data, and mask= for the samples to use.")
    array = x if isinstance(x, Array) else own_settings(jnp.asarray)(x) if is_traced(x) else np.asarray(x)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise ValueError(f"{name} must be an array of numbers, not of {array.dtype}.")
    if isinstance(array, np.ndarray):
        native = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        narrowed = jax.dtypes.canonicalize_dtype(native) != native and native.kind in "iu"
        return array.astype(float if narrowed else native, copy=False)  # JAX would wrap 64-bit integers
    return array


def broadcast(batch: tuple[int, ...], x: AnyArray, core: tuple[int, ...], name: str) -> AnyArray:
    """`x` broadcast to `(*batch, *core)`, where only the batch axes may stretch."""
    shape = (*batch, *core)
    if x.shape == shape:
        return x
    fits = len(core) <= x.ndim <= len(shape) and x.shape[x.ndim - len(core) :] == core
    if not fits or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"{name} has shape {x.shape}, but {shape} is needed, or {core} for the whole batch.")
    return np.broadcast_to(x, shape) if isinstance(x, np.ndarray) else jnp.broadcast_to(x, shape)


def samples(y: object, mask: object, *, chunk: bool = False) -> tuple[AnyArray, AnyArray | None]:
    """`y` as `(..., sensors, samples)` and its mask. A `chunk` of a recording may be as short as it likes."""
    y = numeric(y, "y")
    if y.ndim < 2 or y.shape[-2] == 0:
        raise ValueError(f"y must be (..., sensors, samples), not {y.shape}. For one sensor, pass y[None].")
    n_sensors, n_samples = y.shape[-2:]
    if n_samples <= n_sensors and not (chunk and n_sensors <= 128):
        raise ValueError(
            f"y has shape {y.shape}: {n_sensors} sensors and only {n_samples} samples, where at least "
            f"{n_sensors + 1} are needed. If it is (samples, sensors), transpose it: y.swapaxes(-1, -2)."
        )
    if mask is not None:
        mask = numeric(mask, "mask")
        if mask.dtype != bool:
            if not is_traced(mask) and not ((mask == 0) | (mask == 1)).all():
                raise ValueError(
                    "mask must be true for the samples to use and false elsewhere, not weights or indices."
                )
            mask = mask != 0
        mask = broadcast(y.shape[:-2], mask, (n_samples,), "mask")
    return y, mask


def matrix_set(matrices: object) -> AnyArray:
    m = numeric(matrices, "matrices")
    if m.ndim < 3 or m.shape[-1] != m.shape[-2] or 0 in m.shape[-3:]:
        raise ValueError(
            f"matrices must be (..., K, R, R), not {m.shape}. For one matrix, pass matrices[None]."
        )
    return m


def key_words(key: Array | None, batch: tuple[int, ...]) -> AnyArray | None:
    """The words of one key, or of one for each member, broadcast over the batch."""
    if key is None:
        return None
    if not hasattr(key, "dtype") or not (
        jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.dtype == np.uint32
    ):
        raise ValueError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}.")
    return broadcast(batch, jax.random.key_data(key)[..., -2:], (2,), "key")
