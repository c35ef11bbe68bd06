"""Random keys travel through batches as their two words."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxica._src.types import KeyWords


def member_key(words: KeyWords) -> Array:
    return jax.random.wrap_key_data(jnp.zeros(2, jnp.uint32) if words is None else words, impl="threefry2x32")
