"""Which floats the library computes in, and under which of JAX's settings."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike


def own_settings[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Trace `function` as it was written to be, whatever the caller's settings.

    That includes full-precision products: NVIDIA GPUs default to TF32, which has three digits.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.disable_jit(False),
        ):
            return function(*args, **kwargs)

    return wrapped


@own_settings
def float_type(dtype: DTypeLike) -> jnp.dtype:
    """The float type for data of `dtype`: its own, or one of at least 32 bits that holds it."""
    wide = jnp.issubdtype(dtype, jnp.integer) and jnp.dtype(dtype).itemsize > 2
    return jnp.dtype(
        jax.dtypes.canonicalize_dtype(jnp.float64 if wide else jnp.promote_types(dtype, "float32"))
    )


def as_float(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(float_type(x.dtype))


def epsilon(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)
