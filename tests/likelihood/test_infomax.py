import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import jaxica
from jaxica import Estimator, Status
from jaxica._src.likelihood import scores
from jaxica._src.likelihood.contrast import blended
from jaxica._src.likelihood.infomax import White
from jaxica._src.numerics.precision import own_settings
from tests import problems
from tests.problems import degrees, quiet
from tests.recordings import LAWS, jammer, kind

pytestmark = quiet


@pytest.mark.parametrize("complex", [False, True])
def test_a_learnt_score_satisfies_steins_identity_and_has_the_stated_slope(x64, complex):
    s = problems.gaussian(np.random.default_rng(0), (1, 50_000), complex) ** 3 + 0.3
    s = (s - s.mean()) / s.std()
    learnt = scores.learn(s, 50_000.0)
    psi, slope, _ = scores.score(learnt, s)
    np.testing.assert_allclose((psi * s.conj()).mean().real, 1, rtol=1e-2)
    np.testing.assert_allclose(slope.mean(), learnt.information[0], rtol=1e-8)
    steps = [1e-6, 1e-6j][: 1 + complex]
    differences = [(scores.score(learnt, s + h)[0] - scores.score(learnt, s - h)[0]) / (2 * h) for h in steps]
    np.testing.assert_allclose(np.mean(differences, 0).real, slope, atol=1e-5)


@pytest.mark.parametrize(
    ("law", "share"),
    [("laplace", 1), ("skewed", 0.7), ("uniform", 0.6), ("sparse", 0.5), ("bpsk", 0.5), ("pam", 0.5)],
)
def test_clean_mixtures_come_out_better_than_from_fastica(law, share):
    FastICA = pytest.importorskip("sklearn.decomposition").FastICA
    y, a = kind(4, 4, 5000, law, 60)(np.random.default_rng(1), 32)
    mixture = jaxica.identify(y, 4)
    theirs = np.array([FastICA(random_state=0).fit(member.T).mixing_ for member in y])
    assert mixture.ok.mean() > 0.9
    assert np.median(degrees(a, mixture.mixing)) < share * np.median(degrees(a, theirs))


@pytest.mark.parametrize(
    ("law", "n_sources"), [("pulses", 4), ("ternary", 4), pytest.param("keyed", 3, marks=pytest.mark.slow)]
)
def test_sources_without_kurtosis_are_not_left_blended(law, n_sources):
    y, a = kind(4, n_sources, 5000, law, 60)(np.random.default_rng(1), 128 if law == "keyed" else 32)
    mixture = jaxica.identify(y, n_sources)
    assert mixture.ok.mean() > 0.9
    assert degrees(a, mixture.mixing)[mixture.ok].max() < 5


@pytest.mark.parametrize("law", ["pulses", "ternary", "keyed"])
def test_two_blends_are_told_from_two_sources(law):
    s = LAWS[law](np.random.default_rng(2), (4, 5000))
    white = White((s - s.mean(1, keepdims=True)) / s.std(1, keepdims=True), 5000.0)
    w = np.eye(4, dtype=s.dtype)
    w[:2, :2] = [[0.8, 0.6], [-0.6, 0.8]]
    assert jax.jit(own_settings(blended))(w, white, np.ones(4, bool)).tolist() == [True, True, False, False]


def test_the_error_of_a_source_that_is_mostly_noise_covers_its_bias():
    rng = np.random.default_rng(4)
    a = np.array([[1, 0.6], [0, 0.8]]) * [1, 0.15]
    y = a @ LAWS["qpsk"](rng, (64, 2, 5000)) + 0.1 * problems.gaussian(rng, (64, 2, 5000), True)
    mixture = jaxica.identify(y, 2, method="infomax")
    real, stated = degrees(a, mixture.mixing).max(1), np.degrees(mixture.errors.max(1))
    assert (real < 3 * stated).all()


@pytest.mark.slow
def test_no_error_is_under_the_cramer_rao_bound():
    """For two sources of information h on the axes, that is `sqrt(h / (h^2 - 1) / T)`. The hyperbolic
    secant's law has `h = pi^2 / 8`, and is far enough from Gaussian for h to be learnt to a few percent."""
    y, h = np.log(np.abs(np.random.default_rng(5).standard_cauchy((64, 2, 50_000)))), np.pi**2 / 8
    errors = jaxica.identify(y, 2, method="infomax").errors
    assert errors.min() > 0.9 * (h / (h * h - 1) / 50_000) ** 0.5


@pytest.mark.parametrize("law", ["qpsk", "bpsk"])
def test_complex_symbols_circular_or_not_leave_no_saddle_unnoticed(law):
    y, a = kind(4, 3, 5000, law, 40, complex=True)(np.random.default_rng(2), 128)
    mixture = jaxica.identify(y, 3)
    assert mixture.ok.mean() > 0.97
    assert degrees(a, mixture.mixing)[mixture.ok].max() < 5
    assert np.median(degrees(a, mixture.mixing)) < 0.2


@pytest.mark.parametrize(
    "draw",
    [
        kind(4, 4, 5000, "sparse", 5),
        pytest.param(kind(4, 3, 5000, "qpsk", 20, jammer(10)), marks=pytest.mark.slow),
    ],
    ids=["noise", "jammer"],
)
def test_the_cumulant_fit_takes_over_where_noise_biases_the_likelihood(draw):
    y, a = draw(np.random.default_rng(3), 128)
    chosen, alone = (jaxica.identify(y, a.shape[-1], method=method) for method in ("auto", "infomax"))
    worst, biased = (degrees(a, mixture.mixing).max(1) for mixture in (chosen, alone))
    assert (chosen.estimator == Estimator.CUMULANT_FIT).mean() > 0.9
    assert (worst < 10).mean() > 0.85
    assert (biased > 30).mean() > 0.2
    assert (alone.ok & (biased > 30)).sum() <= 2


def test_masked_samples_and_the_start_change_nothing_but_the_order():
    rng = np.random.default_rng(4)
    a = problems.columns(rng, 4, 4)
    y = a @ rng.laplace(size=(4, 5000))
    mixture = jaxica.identify(y, 4)
    assert mixture.estimator == Estimator.INFOMAX
    start = a[:, ::-1] * [1, -1, 1, -1]
    padded = np.insert(y, [0, 2000, 5000], np.nan, 1)
    other = jaxica.identify(padded, 4, mask=np.isfinite(padded[0]), init=start)
    assert (other.mixing * start).sum(0).min() > 0.99
    assert degrees(mixture.mixing, other.mixing).max() < 0.05


@pytest.mark.slow
def test_rounding_is_not_a_source():
    y, _ = kind(4, 4, 5000, "laplace", 200)(np.random.default_rng(5), 32)
    mixture = jaxica.identify((y - y.mean(1, keepdims=True)).round(3), 4)
    assert (mixture.rank == 3).all()
    assert (mixture.status == Status.TOO_LITTLE_RANK).all()
    assert (jaxica.identify(y.round(3), 4).rank == 4).mean() > 0.95


@pytest.mark.slow
def test_many_channels_need_no_cumulant():
    y, a = kind(96, 96, 20_000, "sparse", 200)(np.random.default_rng(6), 1)
    program = jax.jit(lambda y: jaxica.identify(y, 96)).lower(y[0]).compile()
    assert program.memory_analysis().temp_size_in_bytes < 8 * y[0].nbytes
    assert degrees(a[0], program(y[0]).mixing).max() < 1


def test_a_blink_is_determined_in_real_eeg(data):
    import scipy.signal

    y = np.fromfile(data / "eeg/eeglab_data.fdt", "<f4").reshape(-1, 32).T
    y = scipy.signal.sosfiltfilt(scipy.signal.butter(4, 1, "high", fs=128, output="sos"), y)
    mixture = jaxica.identify(y, 32)
    blink = np.abs(mixture.mixing[0] * jaxica.separate(y, mixture)[:, y[0].argmax()]).argmax()
    assert np.degrees(mixture.errors[blink]) < 10
    assert np.abs(mixture.mixing[:, blink]).argmax() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's limits and signals")
@pytest.mark.slow
def test_a_process_limit_is_respected_and_a_long_call_hears_an_interrupt():
    script = """
import os, resource, signal, numpy as np, jaxica
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
y = np.random.default_rng(0).normal(size=(200, 60_000)).astype(np.float32)
jaxica.cumulant(y[:2])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
for refused in lambda: jaxica.identify(y[:80], 80, method="jade"), lambda: jaxica.count_sources(y[:80]):
    try:
        refused()
    except ValueError as error:
        print(error, flush=True)
resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
from jaxica._src.execution import dispatch
wait = dispatch._awaited
dispatch._awaited = lambda result: print("running", flush=True) or wait(result)
try:
    jaxica.identify(y, 200)
except KeyboardInterrupt:
    print("interrupted", flush=True)
os._exit(0)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        assert all("GiB are available" in process.stdout.readline() for _ in range(2))
        assert process.stdout.readline() == "running\n"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
