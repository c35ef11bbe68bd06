"""Mixtures with a known answer. Every function takes a JAX key and works under `jit` and `vmap`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, random
from jax.typing import ArrayLike

from jaxica._src.numerics.precision import own_settings

__all__ = [
    "FAMILIES",
    "Simulation",
    "circular_array",
    "exact_cumulant",
    "mix",
    "mixture",
    "random_mixing",
    "sources",
    "steering",
]

type Shape = tuple[int, ...]


def _levels(count: int) -> Callable[[Array, Shape], Array]:
    deviation = ((count**2 - 1) / 12) ** 0.5
    return lambda key, shape: (random.randint(key, shape, 0, count) - (count - 1) / 2) / deviation


# Each family as the law of one real coordinate, with zero mean and unit variance.
_LAWS: dict[str, Callable[[Array, Shape], Array]] = {
    "gaussian": random.normal,
    "sparse": random.normal,
    "laplace": lambda key, shape: random.laplace(key, shape) / 2**0.5,
    "exponential": lambda key, shape: random.exponential(key, shape) - 1,
    "uniform": lambda key, shape: random.uniform(key, shape, minval=-(3**0.5), maxval=3**0.5),
    "bpsk": _levels(2),
    "qpsk": _levels(2),
    "qam16": _levels(4),
}
FAMILIES = tuple(_LAWS)
_ACTIVE = 0.2


class Simulation(NamedTuple):
    """Observations `y = mixing @ sources + noise`, with the truth behind them."""

    y: Array
    mixing: Array
    sources: Array


@own_settings
def sources(key: Array, family: str, shape: Shape, *, complex: bool = False) -> Array:
    """Independent samples of one of `FAMILIES`, with zero mean and unit variance.

    "sparse" is Gaussian 20% of the time and zero otherwise. "qpsk" and "qam16" are always complex and
    "bpsk" is always real; the others follow `complex`.
    """
    if family not in _LAWS:
        raise ValueError(f"Unknown family {family!r}: choose from {', '.join(FAMILIES)}.")
    key, gate = random.split(key)
    if family in ("qpsk", "qam16") or (complex and family != "bpsk"):
        x = jax.lax.complex(*_LAWS[family](key, (2, *shape))) / 2**0.5
    else:
        x = _LAWS[family](key, shape)
    return x * random.bernoulli(gate, _ACTIVE, shape) / _ACTIVE**0.5 if family == "sparse" else x


@own_settings
def random_mixing(
    key: Array, n_sensors: int, n_sources: int, *, batch: Shape = (), complex: bool = False
) -> Array:
    """`(*batch, n_sensors, n_sources)` with columns drawn uniformly from the unit sphere."""
    a = sources(key, "gaussian", (*batch, n_sensors, n_sources), complex=complex)
    return a / jnp.linalg.norm(a, axis=-2, keepdims=True)


@own_settings
def circular_array(n_sensors: int, radius: float = 0.55) -> Array:
    """The `(n_sensors, 2)` positions, in wavelengths, of antennas spaced evenly on a circle."""
    angle = 2 * jnp.pi * jnp.arange(1, n_sensors + 1) / n_sensors
    return radius * jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=-1)


@own_settings
def steering(positions: ArrayLike, azimuth: ArrayLike, elevation: ArrayLike = 0.0) -> Array:
    """Unit steering vectors `(..., J, R)` for `positions` `(J, 2)` and angles `(..., R)` in radians."""
    direction = (
        jnp.stack([jnp.cos(azimuth), jnp.sin(azimuth)], -2) * jnp.cos(jnp.atleast_1d(elevation))[..., None, :]
    )
    phase = jnp.asarray(positions) @ direction
    return jnp.exp(2j * jnp.pi * phase) / phase.shape[-2] ** 0.5


@own_settings
def mix(
    key: Array,
    mixing: ArrayLike,
    n_samples: int,
    *,
    family: str | Sequence[str] = "sparse",
    snr_db: float | None = None,
) -> Simulation:
    """Send sources through `mixing` `(..., J, R)`. A sequence of families is dealt to the sources in turn.

    `snr_db` adds white Gaussian noise: mean signal power over noise power at a sensor.
    """
    a = jnp.asarray(mixing)
    *batch, n_sensors, n_sources = a.shape
    names = [family] if isinstance(family, str) else list(family)
    noise_key, *keys = random.split(key, n_sources + 1)
    rows = [
        sources(k, names[r % len(names)], (*batch, n_samples), complex=jnp.iscomplexobj(a))
        for r, k in enumerate(keys)
    ]
    x = jnp.stack(rows, axis=-2) if rows else jnp.zeros((*batch, 0, n_samples))
    y = a @ x
    if snr_db is not None:
        power = jnp.sum(jnp.abs(a) ** 2, axis=(-2, -1), keepdims=True) / n_sensors
        noise = sources(noise_key, "gaussian", y.shape, complex=jnp.iscomplexobj(y))
        y = y + jnp.sqrt(power * 10 ** (-snr_db / 10)) * noise
    return Simulation(y, a, x)


def mixture(
    key: Array,
    n_sensors: int,
    n_sources: int,
    n_samples: int,
    *,
    batch: Shape = (),
    family: str | Sequence[str] = "sparse",
    snr_db: float | None = None,
    complex: bool = False,
) -> Simulation:
    """`mix` with a `random_mixing` matrix for each member of the batch."""
    matrix_key, key = random.split(key)
    a = random_mixing(matrix_key, n_sensors, n_sources, batch=batch, complex=complex)
    return mix(key, a, n_samples, family=family, snr_db=snr_db)


@own_settings
def exact_cumulant(mixing: ArrayLike, autocumulants: ArrayLike = 1.0) -> Array:
    """`c_ijkl = sum_r k_r a_ir a_jr* a_kr* a_lr`, the cumulant that infinitely many samples would give."""
    a = jnp.asarray(mixing)
    outer = a[..., :, None, :] * a[..., None, :, :].conj()
    weights = jnp.atleast_1d(autocumulants)[..., None, None, :]
    return jnp.einsum("...ijr,...klr->...ijkl", outer * weights, outer.conj())
