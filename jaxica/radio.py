"""From the columns of a mixture to the directions of the emitters, given where the antennas stand."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxica._src.api.inputs import numeric
from jaxica._src.execution.dispatch import is_traced
from jaxica._src.numerics.linalg import squared
from jaxica._src.numerics.precision import as_float, own_settings
from jaxica._src.solvers.implicit import implicit_root
from jaxica._src.types import Flag, Scalar
from jaxica.simulate import steering

__all__ = ["bearings"]

_GRID = 1024  # azimuths tried: three to a lobe of an array 50 wavelengths wide
_PEAKS = (
    16  # of the grid, which are all climbed: a sparse array has side lobes nearly as high as the main one
)
_HALVINGS = 52  # of the bracket around a peak, down to rounding in float64


def _misfit(azimuth: Scalar, column: Array, positions: Array) -> Scalar:
    """The squared sine of the angle between a unit column and a steering vector, exact even near zero."""
    a = steering(positions, azimuth[None])[:, 0]
    return squared(column - a * jnp.vdot(a, column)).sum()


_slope = jax.grad(_misfit)


def _search(column: Array, positions: Array) -> Scalar:
    """The azimuth of least misfit, by bisection of the slope around the best points of a grid."""
    spacing = 2 * np.pi / _GRID
    grid = spacing * (jnp.arange(_GRID, dtype=positions.dtype) + 0.5)
    fit = squared(column.conj() @ steering(positions, grid))
    peaks = jnp.where((fit >= jnp.roll(fit, 1)) & (fit >= jnp.roll(fit, -1)), fit, 0)

    def halve(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        azimuths, step = state
        slopes = jax.vmap(_slope, (0, None, None))(azimuths, column, positions)
        return (azimuths - step * jnp.sign(slopes), step / 2), None

    start = grid[lax.top_k(peaks, _PEAKS)[1]], jnp.asarray(spacing / 2, grid.dtype)
    azimuths = lax.scan(halve, start, length=_HALVINGS)[0][0]
    return azimuths[jax.vmap(_misfit, (0, None, None))(azimuths, column, positions).argmin()]


def _line(positions: Array) -> tuple[Flag, Scalar]:
    """Whether the antennas are on a line, to rounding, and its azimuth in `(-pi / 2, pi / 2]`."""
    x, y = (positions - positions.mean(0)).T
    axis = jnp.arctan2(2 * x @ y, x @ x - y @ y) / 2
    axis = jnp.where(axis < 1e-5 - np.pi / 2, axis + np.pi, axis)  # rounding must not pick the side
    off = jnp.abs(y * jnp.cos(axis) - x * jnp.sin(axis)).max()
    return off <= 8 * np.finfo(np.float32).eps * jnp.abs(positions).max(), axis


def _bearing(column: Array, positions: Array) -> Scalar:
    on_line, axis = _line(lax.stop_gradient(positions))
    size = lax.stop_gradient(jnp.abs(column).max())
    known = jnp.isfinite(size) & (size > 0)
    column = jnp.where(known, column, 1) / jnp.where(known, size, 1)
    parameters = column / jnp.sqrt(squared(column).sum()), positions - positions.mean(0)
    azimuth = _search(*lax.stop_gradient(parameters))
    azimuth = jnp.where(on_line & (jnp.sin(azimuth - axis) < 0), 2 * axis - azimuth, azimuth)
    azimuth = (azimuth + np.pi) % (2 * np.pi) - np.pi
    return jnp.where(known, implicit_root(lambda x, given: _slope(x, *given), azimuth, parameters), jnp.nan)


@jax.jit
@own_settings
def _bearings(mixing: Array, positions: Array) -> Array:
    mixing = as_float(mixing)
    each = jnp.vectorize(jax.vmap(_bearing, (1, None)), signature="(j,r),(j,2)->(r)")
    return each(mixing, positions.astype(mixing.real.dtype))


def bearings(mixing: ArrayLike, positions: ArrayLike) -> Array:
    """The azimuth `(..., R)` of each column, in radians from the x axis towards the y axis, within +-pi.

    It is the inverse of `simulate.steering` for emitters in the plane of the array: the direction whose
    steering vector is nearest to the column, whatever its scale and phase. A zero column gives NaN.

    Antennas on a line cannot tell a direction from its mirror image in that line. The one returned lies
    anticlockwise from the line: in `[0, pi]` for a line along x, and towards negative x for one along y.
    Gaps of over half a wavelength in a regular array can make further directions look alike.

    Args:
        mixing: `(..., J, R)` complex columns, such as `Mixture.mixing`. They set the precision.
        positions: `(J, 2)` or `(..., J, 2)`, in wavelengths, for an array up to about 50 of them wide.

    Raises:
        ValueError: the shapes do not match, `mixing` is real, or the positions do not make an array.
    """
    a, p = numeric(mixing, "mixing"), numeric(positions, "positions")
    if a.ndim < 2 or a.shape[-2] < 2:
        raise ValueError(
            f"mixing must be (..., antennas, emitters) with two or more antennas, not {a.shape}."
        )
    if not jnp.iscomplexobj(a):
        raise ValueError("mixing is real, and a bearing lies in the phases: identify complex (IQ) samples.")
    if p.shape[-2:] != (a.shape[-2], 2) or jnp.iscomplexobj(p):
        raise ValueError(
            f"positions must be real and ({a.shape[-2]}, 2), an x and a y in wavelengths for each row of "
            f"mixing, not {p.dtype} and {p.shape}."
        )
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[-3::-1], p.shape[-3::-1], strict=False)):
        raise ValueError(f"The batch {p.shape[:-2]} of positions does not match mixing's {a.shape[:-2]}.")
    if not is_traced(p):
        width = np.ptp(np.asarray(p, float), axis=-2).max(-1)
        if not (np.isfinite(width) & (width > 0)).all():
            raise ValueError("positions must be finite, and not all the same.")
    return _bearings(a, p)
