"""Arrays as formulas for one element, which fuse into their users until storing them is cheaper."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxica._src.execution.kernel.program import WARP, Buffer, Program, register
from jaxica._src.execution.kernel.scalars import (
    TYPES,
    Index,
    Number,
    Scalar,
    flattened,
    joined,
    parts,
    unflattened,
)

type Shape = tuple[int, ...]

_STAGE = 16  # instructions that a stage costs before it does any work
_LARGE = 4000  # elements, from which an array is worth so many times more to keep out of shared memory
_SCARCE = 4
_LONGEST = 300  # instructions in one formula
AHEAD = 4  # samples whose loads a thread awaits together
_TILE = 2  # elements that a thread finds together, so that they share their loads


class Value(NamedTuple):
    shape: Shape
    kind: str
    at: Callable[[Index], Number]
    cost: int
    """Roughly the instructions for one element."""
    known: bool = False
    """Whether it is a constant, which `at` gives for arrays of indices too."""
    home: Any = None
    """The buffers or the register that hold just this array."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def checked_kind(dtype: np.dtype) -> str:
    if str(dtype) not in ("float32", "complex64", "int32", "bool"):
        raise NotImplementedError(f"arrays of {dtype}")
    return dtype.kind


def single(x: Number, kind: str, shape: Shape = (), *, known: bool = False) -> Value:
    """All of whose elements are the register or constant `x`."""
    return Value(shape, kind, lambda _: x, 0, known, None if known else x)


def in_buffers(buffers: Sequence[Buffer], shape: Shape, kind: str) -> Value:
    def at(index: Index) -> Number:
        return joined([Scalar("load", x.kind, (flattened(index, shape),), x) for x in buffers])

    return Value(shape, kind, at, 1 if buffers[0].space == "shared" else 2, home=buffers)


def in_memory(shape: Shape, kind: str, space: str = "shared") -> Value:
    return in_buffers([Buffer(space, k, math.prod(shape)) for k in kind.replace("c", "ff")], shape, kind)


def blank(shape: Shape, kind: str) -> Value:
    """A place to `fill`. Every thread has its own copy of a single number."""
    if math.prod(shape) == 1:
        return single(register(kind), kind, shape)
    return in_memory(shape, kind)


def constant(program: Program, data: np.ndarray) -> Value:
    kind = checked_kind(data.dtype)
    planes = [
        x.astype(TYPES[k]).ravel()
        for x, k in zip((data.real, data.imag), kind.replace("c", "ff"), strict=False)
    ]
    if all((x == x[:1]).all() or x.size == 1 for x in planes):
        return single(
            joined([x[0] if x.size else x.sum(dtype=x.dtype) for x in planes]), kind, data.shape, known=True
        )

    def at(index: Index) -> Number:
        if isinstance(flat := flattened(index, data.shape), Scalar):
            return joined([Scalar("load", x.dtype.kind, (flat,), program.table(x)) for x in planes])
        return joined([x[flat] for x in planes])

    return Value(data.shape, kind, at, 1, known=True)


def warps(count: int) -> int:
    return -(-count // WARP)


def _tile(program: Program, value: Value) -> tuple[int, int]:
    """An axis, and the elements along it that one thread takes."""
    most = min(value.size // WARP, _TILE if value.size < _LARGE else AHEAD) if value.cost > 4 else 1
    tiles = [
        (axis, width) for axis, n in enumerate(value.shape) for width in range(1, most + 1) if n % width == 0
    ]
    tiles = [(axis, width) for axis, width in tiles if value.size // width > program.threads // 2]
    return max(tiles, key=lambda x: (x[1], x[0] == len(value.shape) - 2), default=(0, 1))


def fill(program: Program, target: Value, value: Value, tile: tuple[int, int] | None = None) -> None:
    axis, width = tile or _tile(program, value)
    shape = [n // width if a == axis else n for a, n in enumerate(value.shape)]

    def work(flat: Number) -> None:
        index = unflattened(flat, shape)
        own = [[i + k * shape[a] if a == axis else i for a, i in enumerate(index)] for k in range(width)]
        program.write([*map(target.at, own)], [*map(value.at, own)])

    with program.stage():
        if target.cost == 0:
            work(0)
        elif value.size:
            program.spread(math.prod(shape), work)


def stored(program: Program, value: Value, tile: tuple[int, int] | None = None) -> Value:
    if value.known and value.size:
        planes = [np.broadcast_to(x, value.shape) for x in parts(value.at(list(np.indices(value.shape))))]
        return constant(program, planes[0] if len(planes) == 1 else planes[0] + 1j * planes[1])
    fill(program, target := blank(value.shape, value.kind), value, tile)
    return target


def prepared(program: Program, value: Value, evaluations: int) -> Value:
    """`value`, stored if that is cheaper for a formula that warps evaluate so many times."""
    if value.cost <= 1 or (value.known and value.size >= _LARGE):
        return value
    storing = (warps(value.size) * (value.cost + 2) + evaluations + _STAGE) * (
        _SCARCE if value.size >= _LARGE else 1
    )
    if value.size == 1:
        storing = value.cost
    worth = value.known or evaluations * value.cost > storing or value.cost > _LONGEST
    return stored(program, value) if worth else value
