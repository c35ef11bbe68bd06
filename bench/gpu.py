"""Check a GPU's answers against the CPU's, and time it: `python -m bench.gpu`. It prints the docs' table.

With no GPU it prints the compiler's counts instead. `--device cpu` rehearses the rest on small batches.
"""

import os
import shutil
import warnings
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too

import jax
import numpy as np

import jaxica
from bench import counts, peers
from bench.harness import timed
from jaxica import simulate
from tests import problems
from tests.recordings import LAWS

CHECKS = {
    "phi": (6, {}),
    "psi": (6, {"method": "psi"}),
    "gamma": (6, {"method": "gamma"}),
    "complex": (6, {}),
    "likelihood": (6, {"refine": "likelihood"}),
    "infomax": (4, {}),
    "jade": (4, {"method": "jade"}),
    "spectra": (6, {"statistics": "spectra"}),
    "grad": (6, {}),
}


def disagreement(device, name):
    """The median over members of the largest difference, relative to the largest entry."""
    (n_sources, options), rng = CHECKS[name], np.random.default_rng(0)
    a = np.tile(problems.spread_columns(rng, 4, n_sources, name == "complex"), (40, 1, 1))
    y = a @ LAWS["modes"](rng, (40, 6, 5000)) if name == "spectra" else problems.observed(rng, a)
    y[::7, 0, 99] = 100

    def mixing(y):
        return jaxica.identify(y, n_sources, init=a, **options).mixing

    function = jax.jit(jax.grad(lambda y: (mixing(y) ** 3).sum()) if name == "grad" else mixing)
    found, expected = (np.asarray(function(jax.device_put(y, d))) for d in (device, jax.devices("cpu")[0]))
    return np.median(np.abs(found - expected).max((1, 2)) / np.abs(expected).max((1, 2)))


def timings(sizes):
    print("| mixtures | a second | first call, s | PyTorch, a second | ratio | error, ours / theirs |")
    print("|---" * 6 + "|")
    for size in sizes:
        few = min(size, 10_000)
        y, a = simulate.mixture(jax.random.key(0), 4, 6, 5000, batch=(few,), snr_db=30)[:2]
        many = jax.numpy.tile(y, (size // few, 1, 1))
        mixture, first, seconds = timed(partial(jaxica.identify, many, 6))
        cells = f"{size} | {size / seconds:,.0f} | {first:.0f}"
        ours = np.median(problems.degrees(a[:256], mixture.mixing[:256]))
        if not find_spec("torch"):
            print(f"| {cells} | | | {ours:.1f} |", flush=True)
            continue
        tensor = __import__("torch").from_dlpack(y)  # beyond these it would take the batch in such pieces
        found, _, theirs = timed(lambda tensor=tensor: peers.torch_algorithm_1(tensor, 6).cpu().numpy())
        errors = f"{ours:.1f} / {np.median(problems.degrees(a[:256], found[:256])):.1f}"
        print(
            f"| {cells} | {few / theirs:,.0f} | {theirs / few * size / seconds:.1f} | {errors} |", flush=True
        )


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    platform = parser.parse_args().device
    warnings.simplefilter("ignore")
    if platform == "gpu" and not shutil.which("nvidia-smi"):
        return counts.table()
    device = jax.devices(platform)[0]
    print(f"{device.device_kind}, JAX {jax.__version__}")
    with ThreadPoolExecutor(os.cpu_count() if platform == "gpu" else 1) as pool:  # most of it is compilation
        gaps = dict(zip(CHECKS, pool.map(partial(disagreement, device), CHECKS), strict=True))
    print("Relative difference from the CPU:", ", ".join(f"{name} {gap:.0e}" for name, gap in gaps.items()))
    if not np.max(list(gaps.values())) < 0.02:
        raise SystemExit("The answers disagree.")
    timings([1, 100, 10_000, 100_000] if platform == "gpu" else [1, 100])


if __name__ == "__main__":
    main()
