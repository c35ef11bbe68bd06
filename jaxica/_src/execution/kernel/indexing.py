"""The operations that give each element from a few others. A rule takes the program, the equation and its
operands, and gives the formula of its result."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from jax import lax

from jaxica._src.execution.kernel.program import Program
from jaxica._src.execution.kernel.scalars import (
    OPERATIONS,
    Index,
    Number,
    Pair,
    apply,
    clamped,
    conjugate,
    converted,
    flattened,
    kind_of,
    select,
    unflattened,
)
from jaxica._src.execution.kernel.values import Value, prepared, stored, warps
from jaxica._src.execution.lane_rules import Equation, aval

type Rule = Callable[..., Value | list[Value]]

_SLOW = {"div", "sqrt", "rsqrt", "exp", "log", "log1p", "pow", "acos", "atan", "atan2", "sin", "cos", "tanh"}
_FREE = {"copy", "stop_gradient", "real", "imag", "conj", "complex"}
_PIECES = 3  # beyond which a thread takes one element of each, instead of choosing among them


def result(
    e: Equation, at: Callable[[Index], Number], args: Sequence[Value], cost: int = 0, n: int = 0
) -> Value:
    shape, kind = aval(e.outvars[n]).shape, aval(e.outvars[n]).dtype.kind
    return Value(shape, kind, at, cost + sum(x.cost for x in args), all(x.known for x in args))


def _for_result(program: Program, e: Equation, args: Sequence[Value]) -> list[Value]:
    """Prepared for being read once for each element of the result."""
    return [prepared(program, x, warps(aval(e.outvars[0]).size)) for x in args]


def _within(x: Value, index: Index) -> Number:
    return x.at([i if n > 1 else 0 for i, n in zip(index, x.shape, strict=False)])


def _power(e: Equation, x: Number) -> Number:
    one = converted(1, kind_of(x))
    power = reduce(partial(apply, "mul"), [x] * abs(e.params["y"]) or [one])
    return power if e.params["y"] >= 0 else apply("div", one, power)


def _sign(_: Equation, x: Number) -> Number:
    zero, one, minus = (converted(n, kind_of(x)) for n in (0, 1, -1))
    if isinstance(x, Pair):
        return select(apply("eq", x, zero), x, apply("div", x, apply("abs", x)))
    return select(apply("lt", zero, x), one, select(apply("lt", x, zero), minus, x))


def _choice(_: Equation, which: Number, *cases: Number) -> Number:
    if kind_of(which) == "b":
        return select(which, cases[-1], cases[0])
    return reduce(
        lambda rest, k: select(apply("eq", which, k), cases[k], rest), range(1, len(cases)), cases[0]
    )


def _round(e: Equation, x: Number) -> Number:
    if e.params["rounding_method"] != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise NotImplementedError("rounding away from zero")
    return apply("round", x)


ELEMENTWISE: dict[str, Callable[..., Number]] = {
    **{name: lambda e, *x: apply(e.primitive.name, *x) for name in OPERATIONS},
    **dict.fromkeys(["copy", "stop_gradient"], lambda _, x: x),
    "add_any": lambda _, a, b: apply("add", a, b),
    "clamp": lambda _, low, x, high: apply("min", apply("max", x, low), high),
    "complex": lambda _, real, imag: Pair(real, imag),
    "conj": lambda _, x: conjugate(converted(x, "c")),
    "convert_element_type": lambda e, x: converted(x, aval(e.outvars[0]).dtype.kind),
    "ge": lambda _, a, b: apply("le", b, a),
    "gt": lambda _, a, b: apply("lt", b, a),
    "imag": lambda _, x: x.imag,
    "integer_pow": _power,
    "is_finite": lambda _, x: apply("lt", apply("abs", x), np.float32(np.inf)),
    "not": lambda _, x: apply("xor", x, converted(-1, kind_of(x))),
    "pow": lambda _, x, y: apply("pow", x, converted(y, kind_of(x))),
    "real": lambda _, x: x.real,
    "round": _round,
    "select_n": _choice,
    "sign": _sign,
    "square": lambda _, x: apply("mul", x, x),
}


def _elementwise(program: Program, e: Equation, *args: Value) -> Value:
    name, ready = e.primitive.name, _for_result(program, e, args)
    cost = 8 if name in _SLOW else 0 if name in _FREE else 1
    return result(e, lambda index: ELEMENTWISE[name](e, *(_within(x, index) for x in ready)), ready, cost)


def _iota(_: Program, e: Equation) -> Value:
    return result(e, lambda index: converted(index[e.params["dimension"]], e.params["dtype"].kind), [])


def _broadcast(program: Program, e: Equation, x: Value) -> Value:
    (x,) = _for_result(program, e, [x])
    return result(e, lambda index: _within(x, [index[a] for a in e.params["broadcast_dimensions"]]), [x])


def _tile(program: Program, e: Equation, x: Value) -> Value:
    (x,) = _for_result(program, e, [x])
    return result(
        e, lambda index: x.at([divmod(i, n)[1] for i, n in zip(index, x.shape, strict=True)]), [x], 2
    )


def transposed(x: Value, order: Sequence[int]) -> Value:
    shape, back = tuple(x.shape[a] for a in order), np.argsort(order).tolist()
    return x._replace(shape=shape, at=lambda index: x.at([index[a] for a in back]), home=None)


def _reshape(_: Program, e: Equation, x: Value) -> Value:
    shape = aval(e.outvars[0]).shape
    if e.primitive.name == "reshape" and e.params["dimensions"]:
        x = transposed(x, e.params["dimensions"])
    if [n for n in shape if n != 1] != [n for n in x.shape if n != 1]:
        cost = 0 if x.home or x.cost == 0 or len(x.shape) == 1 else 2
        return result(e, lambda i: x.at(unflattened(flattened(i, shape), x.shape)), [x], cost)._replace(
            home=x.home
        )

    def at(index: Index) -> Number:
        rest = (i for i, n in zip(index, shape, strict=True) if n != 1)
        return x.at([0 if n == 1 else next(rest) for n in x.shape])

    return result(e, at, [x])._replace(home=x.home)


def _slice(_: Program, e: Equation, x: Value) -> Value:
    steps = [*zip(e.params["start_indices"], e.params["strides"] or itertools.repeat(1), strict=False)]
    return result(
        e, lambda index: x.at([i * step + start for i, (start, step) in zip(index, steps, strict=True)]), [x]
    )


def _split(_: Program, e: Equation, x: Value) -> list[Value]:
    axis, sizes = e.params["axis"], e.params.get("sizes")

    def at(n: int, index: Index) -> Number:
        if sizes is None:
            return x.at([*index[:axis], n, *index[axis:]])
        return x.at([*index[:axis], index[axis] + sum(sizes[:n]), *index[axis + 1 :]])

    return [result(e, partial(at, n), [x], n=n) for n in range(len(e.outvars))]


def _reverse(_: Program, e: Equation, x: Value) -> Value:
    axes = e.params["dimensions"]
    return result(
        e, lambda index: x.at([x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index)]), [x]
    )


def _overlaid(under: Number, x: Value, index: Index, axes: Sequence[int]) -> Number:
    """`x` at the `index`, or `under` where that is out of bounds along one of the `axes`."""
    inside: Number = True
    index = list(index)
    for a in axes:
        index[a], wanted = clamped(index[a], x.shape[a] - 1), index[a]
        inside = apply("and", inside, apply("eq", index[a], wanted))
    return select(inside, x.at(index), under) if x.size else under


def _pad(_: Program, e: Equation, x: Value, padding: Value) -> Value:
    lows, highs, gaps = zip(*e.params["padding_config"], strict=True)
    if any(gaps):
        raise NotImplementedError("interior padding")
    axes = [a for a in range(len(lows)) if lows[a] > 0 or highs[a] > 0]

    def at(index: Index) -> Number:
        return _overlaid(padding.at([]), x, [i - low for i, low in zip(index, lows, strict=True)], axes)

    return result(e, at, [x, padding], 3 * len(axes))


def _concatenate(program: Program, e: Equation, *args: Value) -> Value:
    stacks = e.primitive.name == "stack"
    axis = e.params["axis" if stacks else "dimension"]
    sizes = [1 if stacks else x.shape[axis] for x in args]
    pieces = [piece for piece in zip(args, np.cumsum([0, *sizes]).tolist(), sizes, strict=False) if piece[2]]

    def at(index: Index) -> Number:
        found, i = None, index[axis]
        for x, start, size in pieces:
            own = x.at(
                [*index[:axis], *([] if stacks else [clamped(i - start, size - 1)]), *index[axis + 1 :]]
            )
            found = own if found is None else select(apply("le", start, i), own, found)
        return found

    whole = result(e, at, args, 3 * len(pieces))
    return stored(program, whole, (axis, len(args))) if len(args) > _PIECES and {*sizes} == {1} else whole


def _dynamic_slice(_: Program, e: Equation, x: Value, *starts: Value) -> Value:
    room = np.subtract(x.shape, e.params["slice_sizes"]).tolist()

    def at(index: Index) -> Number:
        return x.at([i + clamped(s.at([]), most) for i, s, most in zip(index, starts, room, strict=True)])

    return result(e, at, [x, *starts], 2)


def _dynamic_update(_: Program, e: Equation, x: Value, update: Value, *starts: Value) -> Value:
    room = np.subtract(x.shape, update.shape).tolist()

    def at(index: Index) -> Number:
        own = [i - clamped(s.at([]), most) for i, s, most in zip(index, starts, room, strict=True)]
        return _overlaid(x.at(index), update, own, np.flatnonzero(room).tolist())

    return result(e, at, [x, update, *starts], 6)


def _gather(program: Program, e: Equation, x: Value, starts: Value) -> Value:
    numbers, room = e.params["dimension_numbers"], np.subtract(x.shape, e.params["slice_sizes"]).tolist()
    dropped = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
    sliced = [a for a in range(len(x.shape)) if a not in dropped]
    x, starts = _for_result(program, e, [x, starts])

    def at(index: Index) -> Number:
        batch = [i for a, i in enumerate(index) if a not in numbers.offset_dims]
        own: list[Number] = [0] * len(x.shape)
        for a, b in zip(sliced, numbers.offset_dims, strict=True):
            own[a] = index[b]
        for a, b in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
            own[a] = batch[b]
        inside: Number = True
        for k, a in enumerate(numbers.start_index_map):
            start = starts.at([*batch, k])
            valid = start if trusted else clamped(start, room[a])
            own[a], inside = own[a] + valid, apply("and", inside, trusted or apply("eq", valid, start))
        if e.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return x.at(own)
        return select(inside, x.at(own), converted(np.real(e.params["fill_value"]), x.kind))

    # An index from the data is clamped whatever it promises, since a NaN could have chosen it.
    trusted = starts.known and e.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return result(e, at, [x, *[starts] * len(numbers.start_index_map)], 1)


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(["concatenate", "stack"], _concatenate),
    **dict.fromkeys(["reshape", "squeeze"], _reshape),
    **dict.fromkeys(["split", "unstack"], _split),
    "broadcast_in_dim": _broadcast,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "iota": _iota,
    "optimization_barrier": lambda program, _, *args: [x if x.home else stored(program, x) for x in args],
    "pad": _pad,
    "rev": _reverse,
    "slice": _slice,
    "tile": _tile,
    "transpose": lambda _, e, x: transposed(x, e.params["permutation"]),
}
