"""The statements that a block of threads runs, with the barriers and the shared memory that they need."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxica._src.execution.kernel.scalars import THREAD, TYPES, Number, Scalar, apply, joined, parts

WARP = 32


@dataclass(eq=False)
class Buffer:
    """A flat array in "shared" memory, in the "table" of constants, or in a member's own "row"."""

    space: str
    kind: str
    size: int
    offset: int = 0  # in elements


class Write(NamedTuple):
    """All the `values` are found before any goes to its target, which is a register or a load."""

    targets: list[Scalar]
    values: list[Number]


class When(NamedTuple):
    condition: Number
    body: list["Statement"]


class Repeat(NamedTuple):
    """The `condition` is asked after each trip."""

    condition: Number
    body: list["Statement"]


class Barrier:
    pass


type Statement = Write | When | Repeat | Barrier


def register(kind: str) -> Number:
    return joined([Scalar("register", k) for k in kind.replace("c", "ff")])


def _touched(statements: Iterable[Statement]) -> tuple[list[Buffer], list[Buffer]]:
    """The shared buffers that they read and that they write."""
    pending, seen, read, written = list[object](statements), set(), [], []
    while pending:
        match pending.pop():
            case Write(targets, values):
                written += [x.source for x in targets if x.source]
                pending += [*values, *(i for x in targets for i in x.args)]
            case When(condition, body) | Repeat(condition, body):
                pending += [condition, *body]
            case Scalar() as x if x not in seen:
                seen.add(x)
                read += [x.source] * (x.operation == "load")
                pending += x.args
    return [x for x in read if x.space == "shared"], [x for x in written if x.space == "shared"]


class Program:
    """Threads may part ways within a `stage`. Outside of one they all take the same path."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.body: list[Statement] = []
        self.registers: dict[Scalar, None] = {}
        self.tables = {kind: np.zeros(1, dtype) for kind, dtype in TYPES.items()}
        self._constants: dict[tuple[str, bytes], Buffer] = {}
        self._epoch = 0  # the barriers so far
        self._lives: dict[Buffer, list[int]] = {}  # the first and last epoch
        self._read: set[Buffer] = set()  # since the last barrier
        self._written: set[Buffer] = set()

    def table(self, data: np.ndarray) -> Buffer:
        kind = data.dtype.kind
        if (key := (kind, data.tobytes())) not in self._constants:
            self._constants[key] = Buffer("table", kind, data.size, len(self.tables[kind]))
            self.tables[kind] = np.append(self.tables[kind], data)
        return self._constants[key]

    def write(self, targets: Sequence[Number], values: Sequence[Number]) -> None:
        statement = Write(*([part for x in side for part in parts(x)] for side in (targets, values)))
        self.registers |= {x: None for x in statement.targets if x.operation == "register"}
        self.body.append(statement)

    @contextmanager
    def _apart(self) -> Iterator[list[Statement]]:
        outer, self.body = self.body, []
        yield self.body
        self.body = outer

    @contextmanager
    def when(self, condition: Number) -> Iterator[None]:
        with self._apart() as body:
            yield
        self.body.append(When(condition, body))

    @contextmanager
    def repeat(self, condition: Number) -> Iterator[None]:
        with self._apart() as body:
            yield
        self.body.append(Repeat(condition, body))

    @contextmanager
    def count(self, trips: int) -> Iterator[Number]:
        self.write([trip := register("i")], [0])
        with self.repeat(apply("lt", trip, trips)):
            yield trip
            self.write([trip], [trip + 1])

    def spread(
        self, count: int, work: Callable[[Number], None], lane: Number = THREAD, lanes: int = 0
    ) -> None:
        """`work(i)` for each i below `count`, shared among so many `lanes`, or all the threads."""
        lanes = lanes or self.threads
        trips = -(-count // lanes)
        if trips == 1:
            with self.when(apply("lt", lane, count)):
                return work(lane)
        with (
            self.count(trips) as trip,
            self.when(count % lanes == 0 or apply("lt", trip * lanes + lane, count)),
        ):
            work(trip * lanes + lane)

    def keep(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._lives.setdefault(buffer, [self._epoch, 0])[1] = self._epoch

    def _barrier(self) -> None:
        if self._read or self._written:
            self.body.append(Barrier())
        self._epoch, self._read, self._written = self._epoch + 1, set(), set()

    @contextmanager
    def stage(self) -> Iterator[None]:
        with self._apart() as body:
            yield
        read, written = _touched(body)
        if self._written.intersection(read + written) or self._read.intersection(written):
            self._barrier()
        self._read.update(read)
        self._written.update(written)
        self.keep(read + written)
        self.body += body

    @contextmanager
    def around_stages[T](self, control: AbstractContextManager[T]) -> Iterator[T]:
        """A `when`, `repeat` or `count` whose condition is the same for all threads and reads no buffer."""
        self._barrier()
        start = self._epoch
        with control as result:
            yield result
            self._barrier()
        self.keep([buffer for buffer, (first, last) in self._lives.items() if first < start <= last])

    def place(self) -> int:
        """Give each shared buffer its offset, the largest first, and return the bytes that they take."""
        placed: list[tuple[int, int, int, int]] = []
        for buffer in sorted(self._lives, key=lambda x: -x.size):
            (first, last), width, start = self._lives[buffer], TYPES[buffer.kind]().itemsize, 0
            size = -(-buffer.size * width // 16) * 16
            for low, high, *_ in sorted(x for x in placed if x[2] <= last and first <= x[3]):
                start = max(start, high) if low < start + size else start
            placed.append((start, start + size, first, last))
            buffer.offset = start // width
        return max((x[1] for x in placed), default=16)
