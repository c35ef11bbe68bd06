"""A block of GPU threads in NumPy. It runs a kernel's statements, and fails on a race or a stray address."""

import jax
import numpy as np

from jaxica._src.execution.kernel.program import Repeat, When, Write
from jaxica._src.execution.kernel.scalars import OPERATIONS, TYPES, Scalar

NOBODY, SEVERAL = -1, -2


class Block:
    def __init__(self, kernel, rows):
        self.threads, self.rows, self.tables = np.arange(kernel.program.threads), rows, kernel.program.tables
        self.shared = np.full(kernel.shared_bytes, 255, np.uint8)  # NaN
        self.reader, self.writer = np.full((2, kernel.shared_bytes), NOBODY)  # since the last barrier
        self.owner = np.full(kernel.shared_bytes, None)
        self.registers = {}

    def locate(self, buffer, index, active, writing):
        index, threads = np.broadcast_to(index, active.shape)[active], self.threads[active]
        assert ((index >= 0) & (index < buffer.size)).all()
        if buffer.space != "shared":
            return self.rows[buffer] if buffer.space == "row" else self.tables[
                buffer.kind
            ], index + buffer.offset
        width = TYPES[buffer.kind]().itemsize
        places, threads = (buffer.offset + index[:, None]) * width + np.arange(width), threads[:, None]
        assert ((self.writer[places] == NOBODY) | (self.writer[places] == threads)).all(), (
            "a race with a write"
        )
        alone = (self.reader[places] == NOBODY) | (self.reader[places] == threads)
        if writing:
            assert alone.all(), "a race with a read"
            self.writer[places], self.owner[places] = threads, buffer
            assert (self.writer[places] == threads).all(), "two threads write one place"
        else:
            assert (self.owner[places] == buffer).all(), "never written, or overwritten"
            self.reader[places] = np.where(alone, threads, SEVERAL)
            self.reader[places[self.reader[places] != threads]] = SEVERAL
        return self.shared.view(TYPES[buffer.kind]), index + buffer.offset

    def value(self, x, active, seen):
        if not isinstance(x, Scalar):
            return np.asarray(x)
        if x not in seen:
            args = [self.value(y, active, seen) for y in x.args]
            if x.operation == "thread":
                found = self.threads
            elif x.operation == "register":
                found = self.registers[x]
            elif x.operation == "load":
                memory, index = self.locate(x.source, args[0], active, writing=False)
                found = np.zeros(len(active), memory.dtype)
                found[active] = memory[index]
            elif x.operation == "shuffle":
                assert (active.reshape(-1, 32).all(1) == active.reshape(-1, 32).any(1)).all()
                found = np.broadcast_to(args[0], active.shape)[self.threads ^ x.source]
            else:
                assert len({y.dtype.kind for y in args[x.operation == "select" :]}) == 1, x
                found = OPERATIONS[x.operation](*args)
            seen[x] = found.astype(TYPES[x.kind])
        return seen[x]

    def write(self, targets, values, active):
        seen = {}
        values = [np.broadcast_to(self.value(x, active, seen), active.shape) for x in values]
        indices = [[self.value(i, active, seen) for i in x.args] for x in targets]
        for target, index, x in zip(targets, indices, values, strict=True):
            assert x.dtype.kind == target.kind
            if target.operation == "register":
                self.registers[target] = np.where(active, x, self.registers.get(target, x))
            else:
                memory, index = self.locate(target.source, *index, active, writing=True)
                memory[index] = x[active]

    def run(self, statements, active):
        for statement in statements:
            match statement:
                case Write(targets, values):
                    self.write(targets, values, active)
                case When(condition, body):
                    if (chosen := active & self.value(condition, active, {})).any():
                        self.run(body, chosen)
                case Repeat(condition, body):
                    going = active
                    while going.any():
                        self.run(body, going)
                        going = going & self.value(condition, going, {})
                case _:
                    assert active.all(), "a barrier that some threads skip"
                    self.reader[:] = self.writer[:] = NOBODY


def launch(kernel, size, inputs):
    """In place of `mosaic.launch`."""
    buffers = [x for planes in kernel.outputs for x in planes]

    def on_the_host(*arrays):
        outputs = [np.zeros((size, x.size), TYPES[x.kind]) for x in buffers]
        for member in range(size):
            rows = [np.asarray(x)[member] for x in (*arrays, *outputs)]
            block = Block(kernel, dict(zip([*inputs, *buffers], rows, strict=True)))
            with np.errstate(all="ignore"):
                block.run(kernel.program.body, block.threads >= 0)
        return outputs

    shapes = [jax.ShapeDtypeStruct((size, x.size), TYPES[x.kind]) for x in buffers]
    return dict(zip(buffers, jax.pure_callback(on_the_host, shapes, *inputs.values()), strict=True))
