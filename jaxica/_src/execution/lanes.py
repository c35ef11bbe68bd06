"""Run the jaxpr of one small mixture on many, with the batch as the last axis of every array.

`vmap` puts the batch first, which leaves rows of a few numbers and a library call for each tiny product.
With the batch last, every operation is a loop over members that fills the vector lanes. This file follows
calls and loops, and `lane_rules` does the rest. Derivatives have been taken before any of it runs. What they
do not understand raises, and `schedule` then runs it the plain way.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jaxtyping import PyTree

from jaxica._src.execution.definite import inverse_factor_p
from jaxica._src.execution.elimination import eliminated
from jaxica._src.execution.lane_rules import (
    ARRAY_RULES,
    Equation,
    Rule,
    Variable,
    all_widened,
    bind,
    by_vmap,
    one_by_one,
    stored,
    varies,
    widened,
)
from jaxica._src.execution.loops import in_turns
from jaxica._src.execution.platforms import by_platform_p, program_for

_PLAIN_CALLS = "checkpoint", "closed_call", "eval_jaxpr", "jit", "remat2"
CALLS = *_PLAIN_CALLS, "custom_jvp_call", "custom_linear_solve", "custom_vmap_call"
_LAPACK = "cholesky", "eigh", "lu", "qr", "svd", "triangular_solve"  # whose batches can deadlock a CPU
_LARGE = 128  # numbers in a member
_UNROLLED = 8  # trips of a loop on an accelerator, whose kernels can then fuse


class _Lanes(NamedTuple):
    size: int
    on_cpu: bool


def _apply(equation: Equation, lanes: _Lanes, args: list[Array]) -> PyTree:
    name = equation.primitive.name
    if not any(map(varies, args, equation.invars)):
        return bind(equation, *args)
    if name in _CONTROL_RULES:
        return _CONTROL_RULES[name](equation, lanes, *args)
    avals = [v.aval for v in equation.invars]
    if equation.primitive.is_high(*avals, **equation.params):
        expand = partial(equation.primitive.to_lojax, **equation.params)  # as JAX does before it compiles
        return _evaluate(jax.make_jaxpr(expand)(*avals), lanes, *args)
    calls = any(core.jaxprs_in_params(equation.params)) and not name.startswith(("reduce", "scatter"))
    if calls or equation.effects:
        raise NotImplementedError(f"Lanes cannot follow {name}, which has effects or a program of its own.")
    rule = one_by_one if lanes.on_cpu and name in _LAPACK else ARRAY_RULES.get(name, by_vmap)
    return rule(equation, lanes.size, *args)


def _evaluate(program: core.ClosedJaxpr | core.Jaxpr, lanes: _Lanes, *args: Array) -> list[Array]:
    jaxpr = program.jaxpr if isinstance(program, core.ClosedJaxpr) else program
    values = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(program, "consts", ()), *args], strict=True)
    )

    def read(variable: Variable) -> Array:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for equation in jaxpr.eqns:
        with equation.ctx.manager:
            result = _apply(equation, lanes, [read(v) for v in equation.invars])
        results = result if equation.primitive.multiple_results else [result]
        values.update(zip(equation.outvars, results, strict=True))
    return [read(v) for v in jaxpr.outvars]


def _for_each(program: core.ClosedJaxpr, lanes: _Lanes, *args: Array) -> list[Array]:
    """`_evaluate`, with an axis of members in every result."""
    return all_widened(_evaluate(program, lanes, *args), program.jaxpr.outvars, lanes.size)


def on_lanes(program: core.ClosedJaxpr, on_cpu: bool, *args: Array) -> list[Array]:
    """What `vmap` of the closed jaxpr gives: the members are along the first axis here."""
    moved = [jnp.moveaxis(x, 0, -1) for x in args]
    # A CPU would otherwise gather a large argument's members again in each loop that reads it.
    moved = [stored(x) if on_cpu and x[..., 0].size > _LARGE else x for x in moved]
    results = _for_each(program, _Lanes(len(args[0]), on_cpu), *moved)
    return [jnp.moveaxis(x, -1, 0) for x in results]


def called[T](equation: Equation, args: Sequence[T]) -> tuple[core.Jaxpr | core.ClosedJaxpr, Sequence[T]]:
    """What one of the `CALLS` runs, and on which of its operands."""
    if equation.primitive.name != "custom_linear_solve":
        (jaxpr,) = (p for p in equation.params.values() if isinstance(p, core.Jaxpr | core.ClosedJaxpr))
        return jaxpr, args
    lengths = equation.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    return equation.params["jaxprs"].solve, [*args[first : first + lengths.solve], *args[sum(lengths) :]]


def _call(equation: Equation, lanes: _Lanes, *args: Array) -> list[Array]:
    jaxpr, own = called(equation, args)
    return _evaluate(jaxpr, lanes, *own)


def _by_platform(equation: Equation, lanes: _Lanes, *args: Array) -> list[Array]:
    return _evaluate(program_for(lanes.on_cpu, **equation.params), lanes, *args)


def _inverse_factor(equation: Equation, lanes: _Lanes, x: Array) -> Array:
    if not lanes.on_cpu and x.shape[-2] > _UNROLLED:  # a library's few launches beat several for each row
        return by_vmap(equation, lanes.size, x)
    function = jnp.vectorize(eliminated, signature="(n,n)->(n,n)")
    return _for_each(jax.make_jaxpr(function)(equation.invars[0].aval), lanes, x)[0]


def _cond(equation: Equation, lanes: _Lanes, index: Array, *args: Array) -> list[Array]:
    if jnp.ndim(index):
        return by_vmap(equation, lanes.size, index, *args)
    return lax.switch(index, [partial(_for_each, b, lanes) for b in equation.params["branches"]], *args)


def _varying(body: core.Jaxpr, flags: Sequence[bool], carry: Sequence[Variable]) -> set[Variable]:
    """The variables of a loop's body that may come to differ between members, from the inputs that do."""
    varying: set[Variable] = {v for v, flag in zip(body.invars, flags, strict=True) if flag}

    def reached(variable: Variable) -> bool:
        return not isinstance(variable, core.Literal) and variable in varying

    for _ in carry:
        for equation in body.eqns:
            if any(map(reached, equation.invars)):
                varying.update(equation.outvars)
        varying.update(v for v, out in zip(carry, body.outvars, strict=False) if reached(out))
    return varying


def scan_sections(equation: Equation) -> slice:
    """The operands that a scan carries. Its constants come before, and what it scans after."""
    body = equation.params["jaxpr"]
    # What is scanned has one more axis outside than inside. JAX's own count of it varies between releases.
    n_whole, n_carry = (
        sum(v.aval.ndim == inner.ndim for v, inner in zip(*pair, strict=True))
        for pair in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    return slice(n_whole - n_carry, n_whole)


def _scan(equation: Equation, lanes: _Lanes, *args: Array) -> list[Array]:
    """A counter stays a scalar, as indices that are the same for all members move whole lanes."""
    body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
    carried = scan_sections(equation)
    carry = body.jaxpr.invars[carried]
    varying = _varying(body.jaxpr, [*map(varies, args, equation.invars)], carry)

    def shaped(state: Sequence[Array]) -> list[Array]:
        return [widened(x, v, lanes.size) if v in varying else x for x, v in zip(state, carry, strict=True)]

    def step(state: list[Array], x: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        results = _evaluate(body, lanes, *args[: carried.start], *state, *x)
        return shaped(results[: len(carry)]), results[len(carry) :]

    unroll, state = not lanes.on_cpu and length <= _UNROLLED, shaped(args[carried])
    if unroll:  # or XLA would fold a constant start for every member while it compiles
        state = lax.optimization_barrier(state)
    last, stacked = lax.scan(step, state, args[carried.stop :], length, reverse, unroll)
    return [*last, *stacked]


def holds(jaxpr: core.Jaxpr, *names: str) -> bool:
    """Whether the program, or one within it, has such a primitive."""
    own = any(e.primitive.name in names for e in jaxpr.eqns)
    return own or any(holds(inner, *names) for inner in core.subjaxprs(jaxpr))


def _while(equation: Equation, lanes: _Lanes, *args: Array) -> list[Array]:
    if lanes.on_cpu and holds(equation.params["body_jaxpr"].jaxpr, *_LAPACK):
        return one_by_one(equation, lanes.size, *args)  # or finished members would pay for each call
    n_test, n_fixed = equation.params["cond_nconsts"], len(args) - len(equation.outvars)
    own = {i: args[i] for i in range(n_fixed) if varies(args[i], equation.invars[i])}

    def run(name: str, constants: range, state: list[Array], data: dict[int, Array]) -> list[Array]:
        few = lanes._replace(size=state[0].shape[-1])
        return _for_each(equation.params[name], few, *(data.get(i, args[i]) for i in constants), *state)

    return in_turns(
        lambda *both: run("cond_jaxpr", range(n_test), *both)[0],
        partial(run, "body_jaxpr", range(n_test, n_fixed)),
        all_widened(args[n_fixed:], equation.outvars, lanes.size),
        own,
        axis=-1,
        by_shares=lanes.on_cpu,
    )


_CONTROL_RULES: dict[str, Rule] = {
    **dict.fromkeys(CALLS, _call),
    by_platform_p.name: _by_platform,
    "cond": _cond,
    inverse_factor_p.name: _inverse_factor,
    "scan": _scan,
    "while": _while,
}
