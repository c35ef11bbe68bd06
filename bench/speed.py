"""Speed against the alternatives, on whatever device is there: `python -m bench.speed [PART ...]`.

Prints a table, and writes it as JSON and as a picture. Times are for one mixture, the best of the warm calls.
`--spm FOLDER` adds the Subspace Power Method, from the folder that holds its `SPM.py`.
"""

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import jaxica
from bench import peers
from bench.harness import choose, compiled, machine, timed
from bench.published import AS_PRINTED
from jaxica import metrics, simulate
from tests import problems, reference

ON_CPU = jax.default_backend() == "cpu"


def degrees(truth, estimate):
    return float(np.degrees(np.median(metrics.angular_error(truth, np.asarray(estimate)))))


def draw(size, n_sensors, n_sources, n_samples, **options):
    """An accelerator gets a batch that fills it."""
    batch = (size if ON_CPU or size == 1 else 32 * size,)
    key = jax.random.key(n_sensors * n_sources + n_samples)
    return jax.jit(
        partial(
            simulate.mixture,
            n_sensors=n_sensors,
            n_sources=n_sources,
            n_samples=n_samples,
            batch=batch,
            snr_db=30,
            **options,
        )
    )(key)[:2]


class Rival(NamedTuple):
    name: str
    run: Callable
    size: int
    """It takes so many of the first members."""


def loop(name, function, inputs, most):
    members = np.asarray(inputs[:most])
    return Rival(name, lambda: [function(x) for x in members], len(members))


def best_seconds(ours, theirs):
    """Each in turn, several times over, so that a slow spell of the machine falls on them all. A peer gets
    the better of one BLAS thread and all."""
    rounds = []
    for threads in 1, None, 1, None:
        rounds.append([timed(run, 0.3)[2] for run in ours])
        with threadpool_limits(threads):
            rounds[-1] += [timed(run, 0.2)[2] for run in theirs]
    return np.min(rounds, axis=0)


def rows(work, function, inputs, truth, rivals):
    """Ours, eagerly and under `jit`, beside each peer. Errors are on the members that the peer was given."""
    result, first, _ = timed(partial(function, inputs), 0)
    program, compile_s, mib = compiled(function, inputs)
    eager, jit, *theirs = 1e3 * best_seconds(
        [partial(function, inputs), partial(program, inputs)], [rival.run for rival in rivals]
    )
    row = {"work": work, "eager_ms": eager / len(inputs), "jit_ms": jit / len(inputs)}
    row |= {"first_call_s": first, "compile_s": compile_s, "mib": mib}
    if not rivals:
        yield row | {"degrees": degrees(truth, result)}
    for (name, run, size), total in zip(rivals, theirs, strict=True):
        peer = {"peer": name, "peer_ms": total / size, "peer_degrees": degrees(truth[:size], run())}
        ratios = {f"{way}_x": peer["peer_ms"] / row[f"{way}_ms"] for way in ("eager", "jit")}
        yield row | peer | ratios | {"degrees": degrees(truth[:size], result[:size])}


def mixing(n_sources, function=jaxica.identify, **options):
    return lambda x: function(x, n_sources, **options).mixing


def samples_against_the_paper(args, size, n_sensors, n_sources, n_samples, complex=False):
    y, a = draw(size, n_sensors, n_sources, n_samples, complex=complex)
    most = min(size, 256 // n_sources)
    rivals = [loop("NumPy", lambda x: reference.identify(x, n_sources), y, most)]
    if args.spm and not complex:
        spm = peers.spm(args.spm)
        rivals.append(loop("SPM", lambda x: spm(reference.cumulant(x), n_sources), y, most))
    if find_spec("torch") and not ON_CPU and not complex:
        tensor = __import__("torch").from_dlpack(y[:4096])
        rivals.append(Rival("PyTorch", lambda: peers.torch_algorithm_1(tensor, n_sources).cpu(), len(tensor)))
    work = f"{len(y)} x {'complex ' * complex}({n_sensors},{n_sources}), {n_samples}"
    if size > 1:
        yield from rows(f"{work}, as printed", mixing(n_sources, **AS_PRINTED), y, a, rivals[:1] + rivals[2:])
    yield from rows(f"{work}, defaults", mixing(n_sources), y, a, rivals)


def batches(args):
    for sizes in (1024, 4, 6, 5000), (64, 8, 16, 20_000), (1024, 4, 6, 5000, True), (300, 5, 8, 7001):
        yield from samples_against_the_paper(args, *sizes)
    y, a = draw(32, 5, 12, 50_000)
    rival = loop("NumPy", lambda x: reference.algorithm_3(reference.cumulant(x), 12), y, 4)
    yield from rows(f"{len(y)} x (5,12), 50000, defaults", mixing(12), y, a, [rival])


def single(args):
    for sizes in (1, 4, 6, 5000), (1, 8, 16, 20_000):
        yield from samples_against_the_paper(args, *sizes)


def exact(args):
    with jax.enable_x64():
        for n_sensors, n_sources in (15, 75), (25, 208), (32, 340):
            a = problems.columns(np.random.default_rng(n_sources), 1, n_sensors, n_sources)
            c = simulate.exact_cumulant(a)
            rivals = (
                [loop("SPM", partial(peers.spm(args.spm), n_sources=n_sources), c, 1)] if args.spm else []
            )
            yield from rows(
                f"exact ({n_sensors},{n_sources}), float64", mixing(n_sources, jaxica.decompose), c, a, rivals
            )


def square(_):
    for n in 4, 8:
        y, a = draw(256, n, n, 5000)
        rival = loop("FastICA", partial(peers.fastica, n_sources=n), y, 64)
        yield from rows(f"{len(y)} x ({n},{n}), 5000", mixing(n), y, a, [rival])
    rng = np.random.default_rng(0)
    q, noise = np.linalg.qr(rng.normal(size=(256, 1, 12, 12)))[0], 0.01 * rng.normal(size=(256, 12, 12, 12))
    sets = jnp.asarray(q * rng.normal(size=(256, 12, 1, 12)) @ q.mT + noise + noise.mT)
    rival = loop("pyRiemann", peers.rjd, sets, 16)
    yield from rows(
        "256 sets of 12 matrices 12 x 12", lambda m: jaxica.joint_diagonalize(m).basis, sets, q[:, 0], [rival]
    )


def stages(args):
    """Under `jit`. The floor is the longer of reading the input and the cumulant's distinct products."""
    y, _ = draw(1024, 4, 6, 5000)
    c, mixture = jaxica.cumulant(y), jaxica.identify(y, 6)
    for name, function, inputs in [
        ("cumulant", jaxica.cumulant, [y]),
        ("algebra", mixing(6, jaxica.decompose, refine=None), [c]),
        ("algebra and fit", mixing(6, jaxica.decompose), [c]),
        ("identify, all fields", lambda y: jaxica.identify(y, 6), [y]),
        ("grad of identify", jax.grad(lambda y: (jaxica.identify(y, 6).mixing ** 3).sum()), [y]),
        ("separate", jaxica.separate, [y, mixture]),
    ]:
        program, compile_s, mib = compiled(function, *inputs)
        operations = 2 * 35 * y[:, 0].size * (inputs[0] is y and name != "separate")
        floor = max(inputs[0].nbytes / args.machine["bytes_per_second"], operations / args.machine["flops"])
        seconds = timed(partial(program, *inputs))[2]
        yield {
            "work": f"(4,6) stage: {name}",
            "jit_ms": 1e3 * seconds / len(y),
            "floor_ms": 1e3 * floor / len(y),
            "compile_s": compile_s,
            "mib": mib,
        }


def scale(_):
    for size, n_sensors, n_sources, n_samples in (
        (1, 4, 6, 10**6),
        (1, 4, 6, 10**7),
        (1, 20, 100, 10**6),
        (1, 64, 64, 10**5),
    ):
        y, a = draw(size, n_sensors, n_sources, n_samples)
        yield from rows(f"({n_sensors},{n_sources}), {n_samples}", mixing(n_sources), y, a, [])
    rng = np.random.default_rng(1)
    a = problems.spread_columns(rng, 4, 6)
    chunks = [(problems.observed(rng, a, 10**6) + 1000).astype(np.float32) for _ in range(10)]

    def stream():
        moments = jaxica.Moments.of(chunks[0])
        for index in range(1, 100):
            moments = moments.update(chunks[index % 10])
        return jaxica.identify(moments, 6).mixing

    result, first, seconds = timed(stream)
    yield {
        "work": "(4,6), 1e8 streamed (1e7 distinct)",
        "eager_ms": 1e3 * seconds,
        "first_call_s": first,
        "degrees": degrees(a, result),
    }


COLUMNS = (
    "peer eager_x jit_x eager_ms jit_ms peer_ms floor_ms degrees peer_degrees first_call_s compile_s mib"
)


def line(row):
    cells = (row.get(name, "") for name in COLUMNS.split())
    return f"{row['work']:44}" + "".join(f"{x:>13.3g}" if isinstance(x, float) else f"{x:>13}" for x in cells)


def picture(results, path):
    import matplotlib.pyplot as plt

    rated = [row for row in results if "peer" in row][::-1]
    figure, axis = plt.subplots(figsize=(9, 1 + 0.3 * len(rated)), layout="constrained")
    for way, shift in ("eager", 0.2), ("jit", -0.2):
        axis.barh(np.arange(len(rated)) + shift, [row[f"{way}_x"] for row in rated], 0.4, label=way)
    axis.set_yticks(range(len(rated)), [f"{row['work']} / {row['peer']}" for row in rated])
    axis.set(xscale="log", xlabel="times faster")
    axis.axvline(1, color="k")
    axis.legend()
    figure.savefig(path, dpi=120)


def main():
    parts, args = choose(
        __doc__, [batches, single, exact, square, stages, scale], spm=None, out=Path("bench/results")
    )
    args.machine, results = machine(), []
    print(args.machine, line({"work": "work", **{name: name for name in COLUMNS.split()}}), sep="\n")
    for part in parts:
        for row in part(args):
            results.append(row)
            print(line(row), flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "speed.json").write_text(json.dumps({"machine": args.machine, "results": results}, indent=1))
    if any("peer" in row for row in results):
        picture(results, args.out / "speed.png")


if __name__ == "__main__":
    main()
