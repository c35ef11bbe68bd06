"""Reductions and products. A short one is spelt out, and a long one is shared among the lanes of a warp."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from jax.extend import core

from jaxica._src.execution.kernel.indexing import ELEMENTWISE, Rule, transposed
from jaxica._src.execution.kernel.program import WARP, Program, register
from jaxica._src.execution.kernel.scalars import (
    Index,
    Number,
    Pair,
    Scalar,
    apply,
    converted,
    is_constant,
    joined,
    kind_of,
    multiply_add,
    parts,
    select,
    unflattened,
)
from jaxica._src.execution.kernel.values import AHEAD, Shape, Value, in_buffers, in_memory, prepared, warps
from jaxica._src.execution.lane_rules import Equation, aval

type Combine = Callable[[list[Number], list[Number]], list[Number]]
type Step = Callable[[list[Number], Index, Number], list[Number]]

_SHORT = 24  # terms
_SHARE = 8  # terms for each thread, from which several warps share a reduction


def _shuffled(x: Number, distance: int) -> Number:
    """From the lane whose number differs in that bit."""
    return joined(
        [Scalar("shuffle", p.kind, (p,), distance) if isinstance(p, Scalar) else p for p in parts(x)]
    )


def _lanes(program: Program, count: int, length: int) -> int:
    """The threads that share each of `count` reductions."""
    most = min(max(program.threads // count, 1), max(length // _SHARE, min(WARP, length)))
    return 1 << (most.bit_length() - 1)


def evaluations(program: Program, count: int, length: int) -> int:
    """Of a term, by warps."""
    lanes = 1 if length <= _SHORT else _lanes(program, count, length)
    return warps(count * lanes) * -(-length // lanes)


def reduced(
    program: Program,
    shape: Shape,
    length: int,
    initial: list[Number],
    step: Step,
    combine: Combine,
    cost: int,
) -> list[Value]:
    """`step(totals, index, k)` adds the term k, at this `cost`. `combine` joins two lanes' totals."""
    kinds, count = [kind_of(x) for x in initial], math.prod(shape)
    if length <= _SHORT or count == 0:

        def at(n: int, index: Index) -> Number:
            return reduce(lambda totals, k: step(totals, index, k), range(length), initial)[n]

        return [Value(shape, kind, partial(at, n), cost * length) for n, kind in enumerate(kinds)]

    lanes = _lanes(program, count, length)
    wide = (*shape, warps(lanes))
    results = [in_memory(wide, kind) for kind in kinds]
    # A total that always returns to its first value takes no register.
    totals = [register(kind) for kind in kinds]
    fixed = [
        not isinstance(x, Pair) and is_constant(y, x)
        for x, y in zip(initial, combine(totals, totals), strict=True)
    ]
    totals = [x if f else total for x, f, total in zip(initial, fixed, totals, strict=True)]

    def update(values: list[Number]) -> None:
        program.write(*([x for x, f in zip(side, fixed, strict=True) if not f] for side in (totals, values)))

    def work(flat: Number) -> None:
        which, lane = divmod(flat, lanes)
        index = unflattened(apply("min", which, count - 1), shape)  # all of a warp must reach the shuffles
        update(initial)

        def add(*terms: Number) -> None:
            update(reduce(lambda totals, k: step(totals, index, k), terms, totals))

        stride = AHEAD * lanes
        bulk = length // stride * stride if length >= AHEAD * stride else 0
        if bulk:
            with program.count(bulk // stride) as trip:
                add(*(trip * stride + lane + k for k in range(0, stride, lanes)))
        if bulk < length:
            program.spread(length - bulk, lambda k: add(bulk + k), lane, lanes)
        for bit in range(min(lanes, WARP).bit_length() - 1):
            update(combine(totals, [_shuffled(x, 1 << bit) for x in totals]))
        warp, place = divmod(lane, WARP)
        with program.when(apply("and", apply("eq", place, 0), apply("lt", which, count))):
            program.write([x.at([*index, warp]) for x in results], totals)

    with program.stage():
        program.spread(WARP * warps(count * lanes), work)

    def across(totals: list[Number], index: Index, k: Number) -> list[Number]:
        own = [x.at([*index, k]) for x in results]
        return combine(totals, own) if k else own

    if lanes <= WARP:
        return [in_buffers(x.home, shape, x.kind) for x in results]
    return reduced(program, shape, warps(lanes), initial, across, combine, 2 * len(results))


def _along(
    program: Program, args: Sequence[Value], axes: Sequence[int], initial: list[Number], combine: Combine
) -> list[Value]:
    kept = [a for a in range(len(args[0].shape)) if a not in axes]
    shape, inner = (tuple(args[0].shape[a] for a in group) for group in (kept, axes))
    times = evaluations(program, max(math.prod(shape), 1), math.prod(inner))
    args = [transposed(prepared(program, x, times), [*kept, *axes]) for x in args]

    def step(totals: list[Number], index: Index, k: Number) -> list[Number]:
        return combine(totals, [x.at([*index, *unflattened(k, inner)]) for x in args])

    return reduced(program, shape, math.prod(inner), initial, step, combine, sum(x.cost + 1 for x in args))


def _extreme(kind: str, sign: int) -> Number:
    return {
        "f": np.float32(sign * np.inf),
        "i": np.int32(sign * 2**31 - (sign > 0)),
        "b": np.bool_(sign > 0),
    }[kind]


def _named(name: str, program: Program, e: Equation, x: Value) -> Value:
    limits = {"max": -1, "or": -1, "min": 1, "and": 1}
    if name in ("and", "or") and x.kind != "b":
        raise NotImplementedError("a reduction of bits")
    initial = _extreme(x.kind, limits[name]) if name in limits else converted(int(name == "mul"), x.kind)
    return _along(program, [x], e.params["axes"], [initial], lambda a, b: [apply(name, *a, *b)])[0]


def _place_of(sign: int, program: Program, e: Equation, x: Value) -> Value:
    """The first greatest, or for a `sign` of -1 least. A NaN beats any number."""
    (axis,) = e.params["axes"]
    numbers = x._replace(kind="f" if x.kind == "f" else "i")
    numbers = numbers._replace(at=lambda index: converted(x.at(index), numbers.kind), home=None)

    def combine(a: list[Number], b: list[Number]) -> list[Number]:
        invalid = [apply("ne", y[0], y[0]) for y in (a, b)]
        tie = apply("or", apply("eq", a[0], b[0]), apply("and", *invalid))
        beats = apply("or", apply("lt", *(b[0], a[0])[::sign]), invalid[0])
        first = select(tie, apply("lt", a[1], b[1]), beats)
        return [select(first, p, q) for p, q in zip(a, b, strict=True)]

    places, initial = (
        Value(x.shape, "i", lambda index: index[axis], 0),
        [_extreme(numbers.kind, -sign), x.shape[axis]],
    )
    return _along(program, [numbers, places], [axis], initial, combine)[1]


def _general(program: Program, e: Equation, *args: Value) -> list[Value]:
    jaxpr, n = e.params["jaxpr"].jaxpr, len(args) // 2

    def combine(a: list[Number], b: list[Number]) -> list[Number]:
        values = dict(zip(jaxpr.invars, a + b, strict=True))

        def read(v: core.Var | core.Literal) -> Number:
            return (
                converted(np.asarray(v.val), aval(v).dtype.kind) if isinstance(v, core.Literal) else values[v]
            )

        for inner in jaxpr.eqns:
            values[inner.outvars[0]] = ELEMENTWISE[inner.primitive.name](inner, *map(read, inner.invars))
        return [read(v) for v in jaxpr.outvars]

    return _along(program, args[:n], e.params["dimensions"], [x.at([]) for x in args[n:]], combine)


def _dot(program: Program, e: Equation, *args: Value) -> Value:
    summed, shared = e.params["dimension_numbers"]
    shape, kind = aval(e.outvars[0]).shape, aval(e.outvars[0]).dtype.kind
    inner, n_shared = [args[0].shape[a] for a in summed[0]], len(shared[0])
    times, middle = (
        evaluations(program, max(math.prod(shape), 1), math.prod(inner)),
        len(args[0].shape) - len(inner),
    )
    left, right = (
        transposed(
            prepared(program, x, times), [*b, *(a for a in range(len(x.shape)) if a not in (*b, *s)), *s]
        )
        for x, b, s in zip(args, shared, summed, strict=True)
    )

    def step(totals: list[Number], index: Index, k: Number) -> list[Number]:
        own = unflattened(k, inner)
        factors = left.at([*index[:middle], *own]), right.at([*index[:n_shared], *index[middle:], *own])
        return [multiply_add(totals[0], *(converted(x, kind) for x in factors))]

    def combine(a: list[Number], b: list[Number]) -> list[Number]:
        return [apply("add", *a, *b)]

    return reduced(
        program, shape, math.prod(inner), [converted(0, kind)], step, combine, left.cost + right.cost + 1
    )[0]


RULES: dict[str, Rule] = {
    **{f"reduce_{name}": partial(_named, name) for name in ("and", "max", "min", "or")},
    "argmax": partial(_place_of, 1),
    "argmin": partial(_place_of, -1),
    "dot_general": _dot,
    "reduce": _general,
    "reduce_prod": partial(_named, "mul"),
    "reduce_sum": partial(_named, "add"),
}
