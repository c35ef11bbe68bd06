"""The order and phase of columns, which ICA leaves free."""

__lazy_modules__ = ["optax"]

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Int

from jaxica._src.numerics.linalg import squared, unit_columns
from jaxica._src.types import Columns


def best_order(truth: Columns, estimate: Array) -> Int[Array, " R"]:
    """For each column of `truth`, the index of its best match in `estimate`, one to one."""
    overlap = jnp.nan_to_num(squared(unit_columns(truth).conj().T @ unit_columns(estimate)))
    rows, columns = optax.assignment.hungarian_algorithm(jax.lax.stop_gradient(-overlap))
    return columns[jnp.argsort(rows)]


def anchors[Matrix: (Array, np.ndarray)](columns: Matrix, share: float) -> Matrix:
    """The entry of each column that is made positive: the first to reach this `share` of the largest."""
    first = (abs(columns) >= share * abs(columns).max(0)).argmax(0)
    return columns[first, np.arange(columns.shape[1])]
