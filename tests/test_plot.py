import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt

from jaxica import plot

matplotlib.use("agg")
RNG = np.random.default_rng(0)
A = np.array([[1, 0, 1, 1], [0, 1, 1, -1], [0.5, 0.5, -1, 1]])
Y = A @ RNG.uniform(-1, 1, (4, 50_000))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_lines_follow_the_columns_and_skip_padding():
    ax = plot.directions(Y + 100, np.pad(A, ((0, 0), (0, 1))), sensors=(2, 0))
    for line, column in zip(ax.lines, A[[2, 0]].T, strict=True):
        assert np.linalg.det([line.get_xydata()[1], column]) == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(ax.collections[0].get_offsets().mean(0), 0, atol=0.05)


def test_a_complex_source_is_one_point():
    column = np.array([[1], [1j * 3**0.5]])
    ax = plot.directions(column @ np.exp(1j * np.arange(500))[None], column)
    np.testing.assert_allclose(ax.texts[0].get_position(), [90, 60])
    np.testing.assert_allclose(ax.collections[0].get_offsets() - [90, 60], 0, atol=1e-6)


def test_the_sources_stand_above_the_noise_floor():
    lines = {line.get_label(): line for line in plot.spectrum(Y).lines}
    floor = lines["noise floor"].get_ydata()
    above = [np.sum(lines[s].get_ydata() > floor[lines[s].get_xdata() - 1]) for s in ("positive", "negative")]
    assert above == [0, 4]  # uniform sources have negative kurtosis


def test_a_long_signal_keeps_its_spike():
    x = np.zeros((1, 1_000_000))
    x[0, 654_321], x[0, 5] = 1, np.nan
    time, trace = plot.sources(x, sample_rate=1000).lines[0].get_data()
    assert len(time) < 50_000
    assert time[trace.argmin()] == pytest.approx(654.321, abs=0.06)  # the axis points down


def test_names_are_not_mathtext():
    names = [r"$\nonsense$", "$a_$", "c"]
    for ax in plot.directions(Y, A, names=names), plot.sources(Y, names=names):
        file = io.StringIO()
        with plt.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(file, format="svg")
        assert ">$a_$<" in file.getvalue()


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match="index the batch"):
        plot.directions(Y[None], A)
