"""What a library would do: the inverse factor, eigenvectors and sorting."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxica._src.execution.kernel.program import Program, register
from jaxica._src.execution.kernel.scalars import (
    THREAD,
    Number,
    apply,
    conjugate,
    converted,
    multiply_add,
    select,
    unflattened,
)
from jaxica._src.execution.kernel.values import Value, constant, in_memory, prepared, stored
from jaxica._src.execution.lane_rules import Equation
from jaxica._src.numerics.linalg import nonzero, off_diagonal, squared, take
from jaxica._src.numerics.precision import epsilon

_SWEEPS = 30  # a few do, unless the matrix has a NaN

sweep_p = core.Primitive("jaxica_sweep")
sweep_p.multiple_results = True
sweep_p.def_abstract_eval(lambda *args: args)


def inverse_factor(program: Program, _: Equation, matrix: Value) -> Value:
    """Step j finds column j of the factor L and row j of its inverse W, both from row j of L.

    Thread i keeps row i of L and column i of W in registers.
    """
    n, kind = matrix.shape[-1], matrix.kind
    if len(matrix.shape) > 2 or n > program.threads:
        raise NotImplementedError("a large or batched inverse factor")
    matrix = prepared(program, matrix, 2 * n)
    factor, half = (in_memory((n, n), kind) for _ in range(2))
    row, column = ([register(kind) for _ in range(n)] for _ in range(2))
    # Without a first value, they would stay alive through all of an enclosing loop.
    program.write(row + column, [converted(0, kind)] * 2 * n)
    for j in range(n):
        pivot, below = matrix.at([j, j]), conjugate(matrix.at([j, THREAD]))
        inverse = converted(apply("eq", THREAD, j), kind)
        for k in range(j):
            entry = apply("neg", known := factor.at([k, j]))
            pivot = multiply_add(pivot, entry, conjugate(known))
            below, inverse = (
                multiply_add(below, row[k], conjugate(entry)),
                multiply_add(inverse, entry, column[k]),
            )
        pivot = converted(pivot, "f")
        scale = select(apply("lt", np.float32(0), pivot), apply("rsqrt", pivot), np.float32(np.nan))
        with program.stage(), program.when(apply("lt", THREAD, n)):
            program.write([row[j], column[j]], [apply("mul", x, scale) for x in (below, inverse)])
            program.write([factor.at([j, THREAD]), half.at([j, THREAD])], [row[j], column[j]])
    return half


def sort(*args: Array, dimension: int, num_keys: int, **_: object) -> list[Array]:
    """Stable, with NaN last: each place takes the element that so many others precede."""
    if num_keys > 1 or jnp.iscomplexobj(args[0]):
        raise NotImplementedError("a sort by several keys")
    key, places = jnp.moveaxis(args[0], dimension, -1), jnp.arange(args[0].shape[dimension])
    a, b = key[..., :, None], key[..., None, :]
    tied = (a == b) | ((a != a) & (b != b))
    rank = jnp.where(tied, places[:, None] < places, (a < b) | (b != b)).sum(-2)
    order = jnp.moveaxis(((rank[..., None] == places) * places[:, None]).sum(-2), -1, dimension)
    return [jnp.take_along_axis(x, order, dimension, mode="clip") for x in args]


def _rounds(n: int) -> np.ndarray:
    """`(n - 1, n / 2, 2)`: a round robin of an even number of players."""
    turn, seat = np.ogrid[: n - 1, : n // 2]
    return np.stack(
        [(turn + seat) % (n - 1), np.where(seat, (turn - seat) % (n - 1), n - 1)], -1, dtype=np.int32
    )


def _rotation(first: Number, second: Number, coupling: Number) -> list[Number]:
    """The cosine and sine that clear the `coupling` of two diagonal entries, in a matrix of size one."""
    gap = apply("mul", converted(apply("sub", first, second), "f"), np.float32(0.5))
    square = converted(apply("mul", coupling, conjugate(coupling)), "f")
    length = apply("add", apply("abs", gap), apply("sqrt", multiply_add(square, gap, gap)))
    length = apply("max", length, np.float32(1e-15))
    scale = apply("rsqrt", multiply_add(square, length, length))
    sign = select(apply("lt", gap, np.float32(0)), apply("neg", scale), scale)
    return [apply("mul", length, scale), apply("mul", conjugate(coupling), sign)]


def _turned(pair: Sequence[Number], cos: Number, sin: Number) -> list[Number]:
    (a, b), back = pair, apply("neg", conjugate(sin))
    return [multiply_add(apply("mul", a, cos), b, sin), multiply_add(apply("mul", b, cos), a, back)]


def sweep(program: Program, _: Equation, *args: Value) -> list[Value]:
    """Jacobi's rotations of every pair. A thread turns the four entries where two pairs cross, in place."""
    m, basis = (stored(program, x._replace(known=False)) for x in args)
    half, rounds = m.shape[0] // 2, constant(program, _rounds(m.shape[0]))
    cosines, sines = (in_memory((half,), kind) for kind in ("f", m.kind))

    def choose(pair: Number) -> None:
        i, j = (rounds.at([trip, pair, side]) for side in (0, 1))
        program.write(
            [cosines.at([pair]), sines.at([pair])], _rotation(m.at([i, i]), m.at([j, j]), m.at([i, j]))
        )

    def turn(flat: Number) -> None:
        p, q = unflattened(flat, (half, half))
        rows, columns = ([rounds.at([trip, pair, side]) for side in (0, 1)] for pair in (p, q))
        places = [[x.at([i, j]) for j in columns] for x in (m, basis) for i in rows]
        top, bottom, *vectors = (_turned(row, cosines.at([q]), sines.at([q])) for row in places)
        (a, c), (b, d) = (
            _turned(x, cosines.at([p]), conjugate(sines.at([p]))) for x in zip(top, bottom, strict=True)
        )
        b, c = (select(apply("eq", p, q), converted(0, m.kind), x) for x in (b, c))
        program.write([x for row in places for x in row], [a, b, c, d, *vectors[0], *vectors[1]])

    with program.around_stages(program.count(2 * half - 1)) as trip:
        for count, work in (half, choose), (half * half, turn):
            with program.stage():
                program.spread(count, work)
    return [m, basis]


def eigh(matrix: Array, *, lower: bool, subset_by_index: object, **_: object) -> list[Array]:
    if matrix.ndim > 2 or not lower or subset_by_index:
        raise NotImplementedError("a batched or partial eigh")
    n = len(matrix)
    matrix = jnp.where(np.tri(n, dtype=bool), matrix, matrix.conj().T)
    size = nonzero(jnp.abs(matrix).max())

    def unfinished(state: list[Array]) -> Array:
        return (squared(off_diagonal(state[0])).sum() > epsilon(size) ** 2) & (state[2] < _SWEEPS)

    start = [jnp.pad(matrix / size, (0, n % 2)), jnp.eye(n + n % 2, dtype=matrix.dtype), jnp.int32(0)]
    m, basis = lax.while_loop(unfinished, lambda s: [*sweep_p.bind(*s[:2]), s[2] + 1], start)[:2]
    lengths = squared(basis).sum(0)  # which rounding in the rotations lets drift
    values = (m.diagonal().real / lengths)[:n] * size
    values, order = sort(values, jnp.arange(n, dtype=jnp.int32), dimension=0, num_keys=1)
    return [take(basis[:n] * lax.rsqrt(lengths), np.s_[:], order), values]
