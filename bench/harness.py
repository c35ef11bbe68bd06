"""What the benchmarks share: timing, the limits of the machine, and the command line."""

import argparse
import os
import platform
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np


def timed(function, budget=1.5):
    """The result, the first call's seconds, and the best of the warm calls that fit in the budget."""
    seconds = []
    while len(seconds) < 2 or (sum(seconds[1:]) < budget and len(seconds) < 50):
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    return result, seconds[0], min(seconds[1:])


def compiled(function, *args):
    """`function` under `jit`, the seconds that took, and the MiB that it needs beside its arguments."""
    start = time.perf_counter()
    program = jax.jit(function).lower(*args).compile()
    memory = program.memory_analysis()
    return (
        program,
        time.perf_counter() - start,
        (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 2**20,
    )


def machine():
    device, cpu = jax.devices()[0], platform.processor()
    if (info := Path("/proc/cpuinfo")).exists():
        cpu = next(
            (line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line),
            cpu,
        )
    n = 2048 if device.platform == "cpu" else 8192
    block, square = jnp.ones((n, 8 * n), np.float32), jnp.ones((n, n), np.float32)
    total, product = jax.jit(jnp.sum), jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    return {
        "device": device.device_kind,
        "cpu": cpu,
        "cores": os.cpu_count(),
        "jax": jax.__version__,
        "python": platform.python_version(),
        "bytes_per_second": block.nbytes / timed(lambda: total(block), 0.5)[2],
        "flops": 2 * n**3 / timed(lambda: product(square), 0.5)[2],
    }


def choose(description, parts, **options):
    """Parse a command line that names some `parts`, with further `--options` given by their defaults."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(by_name)}; all by default"
    )
    for name, default in options.items():
        parser.add_argument(f"--{name}", type=Path if default is None else type(default), default=default)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(by_name):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    return [by_name[name] for name in args.parts or by_name], args
