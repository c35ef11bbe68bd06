"""Keep sharded samples where they are: each device runs the whole kernel on its own share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxica._src.types import AnyArray


class Layout(NamedTuple):
    mesh: Mesh | AbstractMesh
    spec: tuple
    """The mesh axes over which each axis of the array is split."""


def layout_of(x: AnyArray, depth: int) -> Layout | None:
    """How `x`, with `depth` batch axes, lies on several devices. `None` if it is on one."""
    traced = isinstance(x, jax.core.Tracer)
    sharding = jax.typeof(x).sharding if traced else getattr(x, "sharding", None)
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1 or sharding.mesh.manual_axes:
        return None
    mesh, spec = sharding.mesh, [*sharding.spec, *[None] * (x.ndim - len(sharding.spec))]
    if traced and not any(spec) and (mesh.explicit_axes or (depth == 0 and hasattr(x, "batch_dim"))):
        return None  # any split is along the axis of an enclosing `vmap`, which `tiles` deals with
    if traced and not mesh.explicit_axes:
        # `jit` hides which axis an automatic mesh splits: take the first of the batch that divides, or time.
        even = [axis for axis in (*range(depth), x.ndim - 1) if x.ndim and x.shape[axis] % mesh.size == 0]
        spec = [mesh.axis_names if axis in even[:1] else None for axis in range(x.ndim)]
    return Layout(mesh, tuple(spec))


def on_shards[T](
    function: Callable[..., T], layout: Layout, spec: tuple, args: PyTree, specs: PyTree = None
) -> T:
    """`function` on each device's share of `args`. `spec` splits results, and `args` unless `specs` do."""
    specs = specs or jax.tree.map(lambda _: PartitionSpec(*spec), args)
    if layout.mesh.explicit_axes:
        args = jax.tree.map(lambda x, s: jax.sharding.reshard(x, NamedSharding(layout.mesh, s)), args, specs)
    return jax.shard_map(
        function, mesh=layout.mesh, in_specs=specs, out_specs=PartitionSpec(*spec), check_vma=False
    )(*args)
