"""From a jaxpr to a `Program`. What has no rule raises `NotImplementedError`."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from jaxica._src.execution.definite import inverse_factor_p
from jaxica._src.execution.kernel import indexing, matrices, scatters, sums
from jaxica._src.execution.kernel.program import Buffer, Program
from jaxica._src.execution.kernel.scalars import Number, apply, clamped
from jaxica._src.execution.kernel.values import (
    Value,
    blank,
    checked_kind,
    constant,
    fill,
    in_memory,
    prepared,
    single,
    stored,
    warps,
)
from jaxica._src.execution.lane_rules import Equation, Variable, aval
from jaxica._src.execution.lanes import CALLS, called, holds, scan_sections
from jaxica._src.execution.platforms import by_platform_p, program_for

_MOST_ELEMENTS = 2**18  # in an array, beyond which one block is too little for a member
_TRIPS = 4  # that a loop is expected to make


class Kernel(NamedTuple):
    program: Program
    shared_bytes: int
    inputs: list[list[Buffer]]
    """The real parts and any imaginary ones of each argument, or nothing if it is not used."""
    outputs: list[list[Buffer]]


def _kind(variable: Variable) -> str:
    if aval(variable).size > _MOST_ELEMENTS:
        raise NotImplementedError("so large an array")
    return checked_kind(aval(variable).dtype)


def _apply(program: Program, e: Equation, args: list[Value]) -> list[Value]:
    name, avals = e.primitive.name, [v.aval for v in e.invars]
    if name in _RULES and not e.effects:
        for variable in e.outvars:
            _kind(variable)
        results = _RULES[name](program, e, *args)
        return [results] if isinstance(results, Value) else results
    if e.primitive.is_high(*avals, **e.params):
        return _expanded(e.primitive.to_lojax, program, e, *args)
    raise NotImplementedError(name)


def _evaluate(program: Program, closed: core.ClosedJaxpr | core.Jaxpr, *args: Value) -> list[Value]:
    jaxpr = closed.jaxpr if isinstance(closed, core.ClosedJaxpr) else closed
    uses = Counter(v for v in jaxpr.outvars if isinstance(v, core.Var))
    needed = []
    for e in reversed(jaxpr.eqns):
        if any(uses[v] for v in e.outvars) or e.effects:
            needed.append(e)
            uses.update({v for v in e.invars if isinstance(v, core.Var)})
    values: dict[Variable, Value] = {}

    def define(variables: Sequence[core.Var], found: Sequence[Value]) -> None:
        for v, x in zip(variables, found, strict=True):
            values[v] = prepared(program, x, uses[v] * warps(x.size)) if uses[v] else x

    def read(v: Variable) -> Value:
        return (
            constant(program, np.asarray(v.val, aval(v).dtype)) if isinstance(v, core.Literal) else values[v]
        )

    for v, x in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        if uses[v] and _kind(v):
            values[v] = constant(program, np.asarray(x, aval(v).dtype))
    define(jaxpr.invars, args)
    for e in reversed(needed):
        define(e.outvars, _apply(program, e, [read(v) for v in e.invars]))
    return [read(v) for v in jaxpr.outvars]


def _expanded(function: Callable, program: Program, e: Equation, *args: Value) -> list[Value]:
    return _evaluate(
        program, jax.make_jaxpr(partial(function, **e.params))(*(v.aval for v in e.invars)), *args
    )


def _scatter(program: Program, e: Equation, x: Value, starts: Value, updates: Value) -> Value:
    (places,) = _expanded(scatters.targets, program, e, x, starts, updates)
    return scatters.scattered(program, e, x, places, updates)


def _call(program: Program, e: Equation, *args: Value) -> list[Value]:
    jaxpr, own = called(e, args)
    return _evaluate(program, jaxpr, *own)


def _by_platform(program: Program, e: Equation, *args: Value) -> list[Value]:
    jaxpr = program_for(False, **e.params)
    return _evaluate(program, e.params["jaxpr"] if holds(jaxpr.jaxpr, "cholesky") else jaxpr, *args)


def _platform_index(_: Program, e: Equation) -> Value:
    index = next(i for i, names in enumerate(e.params["platforms"]) if names is None or "cuda" in names)
    return single(np.int32(index), "i", known=True)


def _in_register(program: Program, x: Value) -> Number:
    fill(program, target := blank((), x.kind), x)
    return target.at([])


def _cond(program: Program, e: Equation, index: Value, *args: Value) -> list[Value]:
    branches = e.params["branches"]
    if index.known:
        return _evaluate(program, branches[clamped(index.at([]), len(branches) - 1)], *args)
    chosen, results = _in_register(program, index), [blank(aval(v).shape, _kind(v)) for v in e.outvars]
    for k, branch in enumerate(branches):
        with program.around_stages(program.when(apply("eq", clamped(chosen, len(branches) - 1), k))):
            for target, x in zip(results, _evaluate(program, branch, *args), strict=True):
                fill(program, target, x)
    return results


def _started(program: Program, args: Sequence[Value]) -> list[Value]:
    return [stored(program, x._replace(known=False)) for x in args]


def _carry(program: Program, state: list[Value], results: Sequence[Value]) -> None:
    """A formula may read any of the `state`, so all are evaluated before that changes."""
    changes = [(old, new) for old, new in zip(state, results, strict=True) if new.home is not old.home]
    safe = [
        x.known or (x.home is not None and not any(x.home is old.home for old in state)) for _, x in changes
    ]
    changes = [(old, new if s else stored(program, new)) for (old, new), s in zip(changes, safe, strict=True)]
    for old, new in changes:
        fill(program, old, new)


def _while(program: Program, e: Equation, *args: Value) -> list[Value]:
    n_test, n_fixed = e.params["cond_nconsts"], len(args) - len(e.outvars)
    fixed = [prepared(program, x, _TRIPS * warps(x.size)) for x in args[:n_fixed]]
    state, going = _started(program, args[n_fixed:]), blank((), "b")
    with program.around_stages(program.repeat(going.at([]))):
        fill(program, going, _evaluate(program, e.params["cond_jaxpr"], *fixed[:n_test], *state)[0])
        with program.around_stages(program.when(going.at([]))):
            _carry(program, state, _evaluate(program, e.params["body_jaxpr"], *fixed[n_test:], *state))
    return state


def _scan(program: Program, e: Equation, *args: Value) -> list[Value]:
    length, carried = e.params["length"], scan_sections(e)
    fixed = [prepared(program, x, length * warps(x.size)) for x in args[: carried.start]]
    state, stacks = _started(program, args[carried]), []
    for v in e.outvars[len(state) :]:
        stacks.append(in_memory(aval(v).shape, _kind(v)))
        program.keep(stacks[-1].home)
    if not length:
        return state + stacks
    with program.around_stages(program.count(length)) as trip:

        def row(x: Value) -> Value:
            place = length - 1 - trip if e.params["reverse"] else trip
            return Value(x.shape[1:], x.kind, lambda index: x.at([place, *index]), max(x.cost, 1))

        results = _evaluate(program, e.params["jaxpr"], *fixed, *state, *map(row, args[carried.stop :]))
        for stack, x in zip(stacks, results[len(state) :], strict=True):
            fill(program, row(stack), x)
        _carry(program, state, results[: len(state)])
    return state + stacks


_RULES: dict[str, indexing.Rule] = {
    **indexing.RULES,
    **sums.RULES,
    **dict.fromkeys(CALLS, _call),
    by_platform_p.name: _by_platform,
    "cond": _cond,
    "eigh": partial(_expanded, matrices.eigh),
    inverse_factor_p.name: matrices.inverse_factor,
    "platform_index": _platform_index,
    "scan": _scan,
    **dict.fromkeys(["scatter", "scatter-add"], _scatter),
    "sort": partial(_expanded, matrices.sort),
    matrices.sweep_p.name: matrices.sweep,
    "while": _while,
}


def translated(closed: core.ClosedJaxpr, threads: int) -> Kernel:
    jaxpr, used = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals))
    program, args = Program(threads), [v for v, u in zip(closed.jaxpr.invars, used, strict=True) if u]

    def in_rows(variables: Sequence[Variable]) -> list[Value]:
        return [in_memory(aval(v).shape, _kind(v), "row") for v in variables]

    inputs, outputs = in_rows(args), in_rows(jaxpr.outvars)
    for target, x in zip(
        outputs, _evaluate(program, core.ClosedJaxpr(jaxpr, closed.consts), *inputs), strict=True
    ):
        fill(program, target, x)
    homes = (x.home for x in inputs)
    return Kernel(
        program, program.place(), [next(homes) if u else [] for u in used], [x.home for x in outputs]
    )
