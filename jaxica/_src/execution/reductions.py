"""Sums of many products of a few long rows, in one pass over an accelerator's memory.

XLA writes out any factor that several sums share. So here the products are formed inside the reduction: an
element is a sample with the sums so far, and combining two multiplies out their samples and clears them.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxica._src.execution.platforms import by_platform
from jaxica._src.numerics.linalg import fused_sum, in_whole_vectors
from jaxica._src.types import Samples

type Terms = Callable[[Sequence[Array]], list[Array]]

MOST_SUMS = 400  # beyond which matrix products are cheaper, although they write their factors out
_AT_ONCE = 92  # sums, which stay in a thread's registers


def few_rows(y: Samples) -> bool:
    """Whether it pays to take each real row on its own."""
    return len(y) * (1 + jnp.iscomplexobj(y)) <= 12


def pair_products(rows: Sequence[Array]) -> list[Array]:
    """In the order of a matrix's upper triangle."""
    return [a * b for a, b in itertools.combinations_with_replacement(rows, 2)]


def _one_pass(terms: Terms, rows: list[Array], part: slice) -> list[Array]:
    n, zero = len(rows), np.zeros((), rows[0].dtype)

    def total(element: Sequence[Array]) -> list[Array]:
        return [*map(lax.add, element[n:], terms(element[:n])[part])]

    def combine(a: Sequence[Array], b: Sequence[Array]) -> list:
        return [zero] * n + [*map(lax.add, total(a), total(b))]

    element = rows + [jnp.zeros_like(rows[0])] * (part.stop - part.start)
    element = lax.reduce(element, [zero] * len(element), combine, [rows[0].ndim - 1])
    first, *rest = total(element)
    # StableHLO's simplifier crashes on such a reduction if one of its results is unused.
    return [first + 0 * sum(element[:n]), *rest]


def _in_passes(terms: Terms, rows: list[Array]) -> Array:
    count = len(jax.eval_shape(terms, rows))
    edges = np.linspace(0, count, -(-count // _AT_ONCE) + 1).astype(int)
    return jnp.stack(
        [x for a, b in itertools.pairwise(edges) for x in _one_pass(terms, rows, slice(a, b))], -1
    )


def _folded(terms: Terms, rows: list[Array]) -> Array:
    """For a CPU, where a short sum fuses with its terms."""
    rows = [in_whole_vectors(x).reshape(*x.shape[:-1], 16, -1) for x in rows]
    return jnp.moveaxis(jnp.stack([fused_sum(x, x.ndim - 2) for x in terms(rows)]).sum(-1), 0, -1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def row_sums(terms: Terms, rows: list[Array]) -> Array:
    """The sums of the `terms(rows)` over the last axis, along a new one. They must vanish with the rows."""
    return by_platform(partial(_folded, terms), partial(_in_passes, terms), rows)


@row_sums.defjvp
def _row_sums_jvp(terms: Terms, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    changes = jax.jvp(terms, primals, tangents)[1]
    return row_sums(terms, *primals), jnp.stack([x.sum(-1) for x in changes], -1)
