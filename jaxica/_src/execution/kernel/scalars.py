"""Formulas for one number, which each thread evaluates. Those of constants are evaluated at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

type Number = Any  # a Scalar, a Pair, or NumPy's constants, which may be an array of them
type Index = Sequence[Number]

TYPES: dict[str, Any] = {"f": np.float32, "i": np.int32, "b": np.bool_}
TESTS: dict[str, Callable] = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **TESTS,
    **{
        name: getattr(np, name)
        for name in [
            "abs",
            "acos",
            "atan",
            "atan2",
            "cos",
            "exp",
            "floor",
            "log",
            "log1p",
            "pow",
            "sin",
            "sqrt",
            "tanh",
        ]
    },
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,  # whole numbers are then truncated
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": np.rint,
    "select": np.where,
    "convert": lambda x: x,
    "quotient": np.floor_divide,  # these two are for indices, which are not negative
    "remainder": np.remainder,
}
_NEUTRAL = {"add": 0, "mul": 1, "and": True, "or": False}


@dataclass(eq=False, slots=True)
class Scalar:
    """One of the `OPERATIONS`, or a "thread", "register", "load" or "shuffle". Operators are for indices."""

    operation: str
    kind: str
    args: tuple = ()
    source: Any = None  # the buffer of a load, or the distance of a shuffle
    __array_ufunc__ = None

    def __add__(self, other: Number) -> Number:
        return apply("add", self, other)

    def __sub__(self, other: Number) -> Number:
        return apply("sub", self, other)

    def __rsub__(self, other: Number) -> Number:
        return apply("sub", other, self)

    def __mul__(self, other: Number) -> Number:
        return apply("mul", self, other)

    def __divmod__(self, count: int) -> tuple[Number, Number]:
        return (self, 0) if count == 1 else (apply("quotient", self, count), apply("remainder", self, count))

    __radd__, __rmul__ = __add__, __mul__


class Pair(NamedTuple):
    real: Number
    imag: Number


THREAD = Scalar("thread", "i")


def parts(x: Number) -> tuple:
    return x if isinstance(x, Pair) else (x,)


def joined(parts: Sequence[Number]) -> Number:
    return Pair(*parts) if len(parts) == 2 else parts[0]


def kind_of(x: Number) -> str:
    return "c" if isinstance(x, Pair) else x.kind if isinstance(x, Scalar) else np.asarray(x).dtype.kind


def is_constant(x: Number, value: Number) -> bool:
    return not isinstance(x, Scalar | Pair) and np.ndim(x) == 0 and x == value


def _simplified(name: str, kind: str, first: Number, last: Number) -> Number | None:
    for a, b in (first, last), (last, first):
        if name in _NEUTRAL and (kind == "b") == (name in ("and", "or")) and is_constant(a, _NEUTRAL[name]):
            return b
        if name == "mul" and kind == "i" and is_constant(a, 0):
            return 0
    return first if name == "sub" and is_constant(last, 0) else None


def apply(name: str, *args: Number, kind: str | None = None) -> Number:
    if any(isinstance(x, Pair) for x in args):
        return _complex(name, *args)
    kind = kind or ("b" if name in TESTS else kind_of(args[-1]))
    if not any(isinstance(x, Scalar) for x in args):
        with np.errstate(all="ignore"):
            return np.asarray(OPERATIONS[name](*args)).astype(TYPES[kind])
    if name == "select" and not isinstance(args[0], Scalar):
        return args[1] if args[0] else args[2]
    simpler = _simplified(name, kind, args[0], args[-1])
    return Scalar(name, kind, args) if simpler is None else simpler


def select(condition: Number, first: Number, second: Number) -> Number:
    return joined([apply("select", condition, *x) for x in zip(parts(first), parts(second), strict=True)])


def converted(x: Number, kind: str) -> Number:
    if kind_of(x) == kind:
        return x
    if kind == "b":
        return apply("ne", x, converted(0, kind_of(x)))
    if kind == "c":
        return Pair(converted(x, "f"), np.float32(0))
    return converted(x.real, kind) if isinstance(x, Pair) else apply("convert", x, kind=kind)


def clamped(x: Number, most: int) -> Number:
    return apply("min", apply("max", x, 0), most)


def conjugate(x: Number) -> Number:
    return Pair(x.real, apply("neg", x.imag)) if isinstance(x, Pair) else x


def multiply_add(total: Number, a: Number, b: Number) -> Number:
    """In a form that contracts to fused multiply-adds."""
    if not isinstance(total, Pair):
        return apply("add", total, apply("mul", a, b))

    def added(total: Number, pair: tuple[Number, Number]) -> Number:
        return total if any(is_constant(x, 0) for x in pair) else multiply_add(total, *pair)

    a, b = converted(a, "c"), converted(b, "c")
    real = reduce(added, [(a.real, b.real), (apply("neg", a.imag), b.imag)], total.real)
    return Pair(real, reduce(added, [(a.real, b.imag), (a.imag, b.real)], total.imag))


def _size(x: Pair) -> Number:
    """With no overflow in the squares."""
    low, high = (apply(name, apply("abs", x.real), apply("abs", x.imag)) for name in ("min", "max"))
    ratio = select(apply("eq", low, high), np.float32(1), apply("div", low, high))
    return apply("mul", high, apply("sqrt", multiply_add(np.float32(1), ratio, ratio)))


def _complex(name: str, *args: Number) -> Number:
    args = tuple(converted(x, "c") for x in args)
    each = (apply(name, *x) for x in zip(*args, strict=True))
    match name:
        case "add" | "sub" | "neg":
            return Pair(*each)
        case "eq" | "ne":
            return apply("and" if name == "eq" else "or", *each)
        case "mul":
            return multiply_add(converted(0, "c"), *args)
        case "abs":
            return _size(*args)
        case "div" if is_constant(args[1].imag, 0):
            return Pair(*(apply("div", x, args[1].real) for x in args[0]))
        case "div":
            size = _size(args[1])
            return apply("div", apply("mul", args[0], conjugate(apply("div", args[1], size))), size)
    raise NotImplementedError(f"complex {name}")


def flattened(index: Index, shape: Sequence[int]) -> Number:
    flat: Number = 0
    for i, n in zip(index, shape, strict=True):
        undoes = [getattr(x, "operation", "") for x in (flat, i)] == ["quotient", "remainder"]
        if undoes and flat.args == i.args and i.args[1] == n:
            flat = i.args[0]
        elif n > 1:
            flat = flat * n + i
    return flat


def unflattened(flat: Number, shape: Sequence[int]) -> list[Number]:
    index: list[Number] = [0] * len(shape)
    axes = [a for a, n in enumerate(shape) if n > 1] or None
    if axes is None:
        return index
    for axis in reversed(axes[1:]):
        flat, index[axis] = divmod(flat, shape[axis])
    index[axes[0]] = flat
    return index
