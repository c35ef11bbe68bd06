"""What XLA's program for an H100 will do, counted on a machine without one. These are counts, not times.

It needs the `cuda` extra. A kernel is charged its operands and results once, as if there were no cache. A
loop of unknown length makes the trips that it made for a smaller batch, with the same schedule, on the CPU.
A single recording's search for outliers counts one trip.
"""

import contextlib
import math
import os
import re
from collections import Counter
from functools import partial
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax import lax
from jax.experimental import topologies

import jaxica
from jaxica import simulate
from jaxica._src.api.routes import all_statistics
from jaxica._src.execution import loops, schedule, tiles

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_352_000_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}
INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<shape>.+?) (?P<code>[a-z][-\w]*)\((?P<args>.*?)\)"
)


class Instruction(NamedTuple):
    code: str
    size: int
    operands: list
    text: str


def compiled(function, shape, dtype):
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" gpu_device_info {{ {fields} }} runtime_version {{ major: 13 }}'
    (device,) = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=target).devices
    y = jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(device))
    return jax.jit(function).lower(y).compile().as_text()


def computations(text):
    """Each by its name, as its instructions by theirs. The entry is the last."""
    found = {}
    for block in re.split(r"\n(?=(?:ENTRY )?%\S+ \()", text)[1:]:
        body = found[re.search(r"%(\S+)", block)[1]] = {}
        for match in filter(None, map(INSTRUCTION.match, block.splitlines())):
            arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", match["shape"])
            bits = sum(
                int(width or 8) * math.prod(map(int, filter(None, n.split(",")))) for width, n in arrays
            )
            operands = re.findall(r"%([-.\w]+)", match["args"])
            body[match["name"]] = Instruction(match["code"], bits // 8, operands, match.string)
    return found


def touched(body, name):
    """The bytes of a value that a fused kernel reads."""
    users = {user: x for user, x in body.items() if name in x.operands}
    partly = {"slice", "dynamic-slice", "gather"}
    sizes = (
        touched(body, user)
        if x.code == "bitcast"
        else x.size
        if x.code in partly and x.operands[0] == name
        else body[name].size
        for user, x in users.items()
    )
    return min(sum(sizes), body[name].size)


def tally(program, name, trips, times=1, n_tiles=None):
    """For a computation that runs so many `times`, over `n_tiles`. Every branch of a conditional counts."""
    total, body = Counter(), program[name]
    for x in body.values():
        called = re.findall(r"(?:calls|body|to_apply|computations?)=\{?((?:%[-.\w]+(?:, )?)+)", x.text)
        called = re.findall(r"%([-.\w]+)", " ".join(called))
        if x.code == "fusion":
            inside = program[called[0]]
            read = sum(touched(inside, p) for p, y in inside.items() if y.code == "parameter")
            total.update(launches=times, bytes=times * (x.size + read))
        elif x.code in ("copy", "custom-call", "sort"):
            total.update(launches=times, bytes=times * (x.size + sum(body[p].size for p in x.operands)))
        elif x.code in ("while", "conditional", "call"):
            known, labels = (
                re.search(r'trip_count":\{"n":"(\d+)', x.text),
                re.findall(r"trips_\d+_\d+", x.text),
            )
            waiting = x.code == "while" and not known
            n = (
                trips[labels[-1]] * (n_tiles or times)
                if waiting and labels
                else times * int(known[1] if known else 1)
            )
            total["waits"] += (n + times) * waiting + times * (x.code == "conditional")
            for inner in called:
                total.update(tally(program, inner, trips, n, n_tiles or (times if waiting else None)))
    return total


@contextlib.contextmanager
def labelled_loops(trips=None):
    """Name the loops over a batch by their state and their order, and add up their `trips` if asked."""
    seen, plain = Counter(), lax.while_loop

    def while_loop(unfinished, step, state):
        leaves = jax.tree.leaves(state)
        if not (np.ndim(leaves[0]) == 1 and leaves[0].dtype == bool):
            return plain(unfinished, step, state)
        label = f"trips_{len(leaves)}_{seen[len(leaves)]}"
        seen[len(leaves)] += 1

        def counted(state):
            jax.debug.callback(lambda: trips.update([label]))
            return step(state)

        with jax.named_scope(label):
            return plain(unfinished, step if trips is None else counted, state)

    jax.clear_caches()
    with mock.patch.object(lax, "while_loop", while_loop):
        yield


def trips_of(function, y, size):
    """On `y`, with the loops that a batch of this `size` would have."""
    trips, as_accelerator = Counter(), partial(schedule.run, on_cpu=False)

    def run(*args, jaxpr, on_cpu):
        return as_accelerator(*args, jaxpr=jaxpr)

    filling = mock.patch.object(loops, "_FILLING", loops._FILLING * len(y) / size)
    with labelled_loops(trips), filling, mock.patch.object(tiles, "run", run):
        jax.block_until_ready(jax.jit(function)(y))
        jax.effects_barrier()
    return trips


def counts(size, n_sensors, n_sources, n_samples, complex):
    """Of the statistics, and of all of `identify`."""
    few = min(size, 2048, 2**26 // (n_sensors * n_samples))
    y = simulate.mixture(
        jax.random.key(0), n_sensors, n_sources, n_samples, batch=(few,), snr_db=30, complex=complex
    ).y
    whole = partial(jaxica.identify, n_sources=n_sources)
    trips, totals = trips_of(whole, y, size), []
    for function in partial(all_statistics, mask=None, screen=True), whole:
        with labelled_loops():
            program = computations(compiled(function, (size, *y.shape[1:]), y.dtype))
        totals.append(tally(program, list(program)[-1], trips))
    return totals[0]["bytes"] / (size * y[0].nbytes), totals[1]


def table():
    """To be called before JAX has computed anything."""
    os.environ["NPROC"] = "1"  # XLA's threads: with two, a GPU's batches of LAPACK can deadlock a CPU
    jax.config.update("jax_platforms", "cpu")
    print("COUNTS from the compiler for an H100. Nothing here ran on a GPU.\n")
    print(
        "| work, samples | passes over the samples | launches | waits | traffic, GB |\n|---|---|---|---|---|"
    )
    for size, *sizes, complex in [
        (100_000, 4, 6, 5000, False),
        (100_000, 4, 6, 5000, True),
        (4096, 8, 16, 20_000, False),
        (1, 4, 6, 10**7, False),
        (1, 4, 6, 5000, False),
    ]:
        passes, total = counts(size, *sizes, complex)
        work = f"{size} x {'complex ' * complex}({sizes[0]},{sizes[1]}), {sizes[2]}"
        cells = f"{passes:.1f} | {total['launches']} | {total['waits']} | {total['bytes'] / 1e9:.3g}"
        print(f"| {work} | {cells} |", flush=True)
