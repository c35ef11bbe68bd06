"""Emit a `Kernel` through Mosaic GPU, and launch a block of it for each member."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.experimental.mosaic.gpu as mgpu
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, gpu, llvm, math, memref, scf

from jaxica._src.execution.kernel.program import WARP, Buffer, Repeat, Statement, When, Write
from jaxica._src.execution.kernel.scalars import TESTS, Number, Scalar, kind_of
from jaxica._src.execution.kernel.translate import Kernel

_STORED = {"f": np.float32, "i": np.int32, "b": np.int8}
# Any other operation on floats has the same name in the dialect `math`.
_FLOAT: dict[str, Callable] = {
    **{name: getattr(arith, name + "f") for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{
        "max": arith.maximumf,
        "min": arith.minimumf,
        "abs": math.absf,
        "pow": math.powf,
        "round": math.roundeven,
    },
}
_WHOLE: dict[str, Callable] = {
    **{name: getattr(arith, name + "i") for name in ("add", "sub", "mul")},
    **{name: getattr(arith, name + "si") for name in ("div", "rem", "max", "min")},
    **{"neg": lambda x: arith.subi(_constant(x.type, 0), x), "abs": math.absi},
}
_BITS: dict[str, Callable] = {"and": arith.andi, "or": arith.ori, "xor": arith.xori}
_TRUTHS = _BITS | {"max": arith.ori, "min": arith.andi}
_ORDERS = {"eq": "OEQ eq eq", "ne": "UNE ne ne", "lt": "OLT slt ult", "le": "OLE sle ule"}  # by kind


def _type(kind: str) -> ir.Type:
    return ir.F32Type.get() if kind == "f" else ir.IntegerType.get_signless(32 if kind == "i" else 1)


def _constant(of: ir.Type, number: float) -> ir.Value:
    return mgpu.c(number, of)


def _converted(x: ir.Value, source: str, target: str) -> ir.Value:
    casts = {
        "bf": arith.uitofp,
        "bi": arith.extui,
        "if": arith.sitofp,
        "fi": arith.fptosi,
        "ib": arith.trunci,
    }
    return x if source == target else casts[source + target](_type(target), x)


def _operation(x: Scalar, args: list[ir.Value]) -> ir.Value:
    name, kind = x.operation, kind_of(x.args[-1])
    if name == "select":
        return arith.select(*args)
    if name == "convert":
        return _converted(args[0], kind, x.kind)
    if name in ("quotient", "remainder"):
        # Not by the high word of a product: where two of those nest, ptxas can miscompile the address.
        quotient = arith.divui(*args)
        return quotient if name == "quotient" else arith.subi(args[0], arith.muli(quotient, args[1]))
    if name == "shuffle":
        word = "f" if kind == "f" else "i"
        distance, width = (_constant(_type("i"), n) for n in (x.source, WARP))
        return _converted(
            gpu.shuffle(_converted(args[0], kind, word), distance, width, gpu.ShuffleMode.XOR)[0], word, kind
        )
    if name in TESTS:
        order = _ORDERS[name].split()["fib".index(kind)]
        if kind == "f":
            return arith.cmpf(getattr(arith.CmpFPredicate, order), *args)
        return arith.cmpi(getattr(arith.CmpIPredicate, order), *args)
    if kind != "f":
        return (_WHOLE | _BITS if kind == "i" else _TRUTHS)[name](*args)
    flags = ir.Attribute.parse("#arith.fastmath<contract,nsz>")
    return (_FLOAT.get(name) or getattr(math, name))(*args, fastmath=flags)


class _Emitter:
    def __init__(self, kernel: Kernel, memories: dict[Any, ir.Value]) -> None:
        self.memories, self.member = memories, gpu.block_id(gpu.Dimension.x)
        self.last_thread = _constant(_type("i"), kernel.program.threads - 1)
        self.registers = {
            x: memref.alloca(ir.MemRefType.get((), _type(x.kind)), [], []) for x in kernel.program.registers
        }

    def address(self, x: Scalar, value: Callable[[Number], ir.Value]) -> tuple[ir.Value, list[ir.Value]]:
        if x.operation == "register":
            return self.registers[x], []
        buffer, index = x.source, ir.IndexType.get()
        place = arith.addi(arith.index_cast(index, value(x.args[0])), _constant(index, buffer.offset))
        if buffer.space == "row":
            return self.memories[buffer], [self.member, place]
        return self.memories[buffer.space, buffer.kind], [place]

    def reader(self) -> Callable[[Number], ir.Value]:
        """For one statement, within which equal formulas are emitted once."""
        seen: dict[object, ir.Value] = {}

        def emitted(x: Scalar) -> ir.Value:
            if x.operation == "thread":
                # Opaque, or the compiler would keep all that follows from it in registers throughout.
                thread = llvm.inline_asm(_type("i"), [], "mov.u32 $0, %tid.x;", "=r", has_side_effects=True)
                return arith.andi(thread, self.last_thread)
            if x.operation not in ("load", "register"):
                return _operation(x, [value(y) for y in x.args])
            found = memref.load(*self.address(x, value))
            return arith.trunci(_type("b"), found) if x.source and x.kind == "b" else found

        def value(x: Number) -> ir.Value:
            if not isinstance(x, Scalar):
                kind, number = kind_of(x), np.asarray(x).item()
                if (kind, number) not in seen:
                    seen[kind, number] = _constant(_type(kind), number if kind == "f" else int(number))
                return seen[kind, number]
            if x not in seen:
                key = (x.operation, x.kind, x.source, *map(value, x.args)) if x.args else x
                seen[x] = seen[key] = seen[key] if key in seen else emitted(x)
            return seen[x]

        return value

    def emit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Write(targets, values):
                    value = self.reader()
                    for target, x, place in [
                        (t, value(x), self.address(t, value)) for t, x in zip(targets, values, strict=True)
                    ]:
                        byte = target.source and target.kind == "b"
                        memref.store(arith.extui(ir.IntegerType.get_signless(8), x) if byte else x, *place)
                case When(condition, body):
                    with mgpu.when(self.reader()(condition)):
                        self.emit(body)
                case Repeat(condition, body):
                    loop = scf.WhileOp([], [])
                    with ir.InsertionPoint(loop.before.blocks.append()):
                        self.emit(body)
                        scf.condition(self.reader()(condition), [])
                    with ir.InsertionPoint(loop.after.blocks.append()):
                        scf.yield_([])
                case _:
                    gpu.barrier()


def launch(kernel: Kernel, size: int, inputs: dict[Buffer, Array]) -> dict[Buffer, Array]:
    """The rows of the kernel's outputs, for `size` members."""
    tables = {("table", kind): x for kind, x in kernel.program.tables.items()}
    args = [x.astype(_STORED[x.dtype.kind]) for x in (*inputs.values(), *map(jnp.asarray, tables.values()))]
    outputs = [x for planes in kernel.outputs for x in planes if x.size]
    shared = [jax.ShapeDtypeStruct((kernel.shared_bytes // t().itemsize,), t) for t in _STORED.values()]

    def body(_: object, *memories: Any) -> None:
        names = [*inputs, *tables, *outputs, *(("shared", kind) for kind in _STORED)]
        named = dict(zip(names, [*memories[:-1], *memories[-1].members], strict=True))
        _Emitter(kernel, named).emit(kernel.program.body)

    with mlir.make_ir_context(), ir.Location.unknown():
        function = mgpu.as_gpu_kernel(
            body,
            grid=(size, 1, 1),
            block=(kernel.program.threads, 1, 1),
            in_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args],
            out_shape=[jax.ShapeDtypeStruct((size, x.size), _STORED[x.kind]) for x in outputs],
            smem_scratch_shape=mgpu.Union(shared),
            kernel_name="jaxica",
        )
    return dict(zip(outputs, function(*args), strict=True))
