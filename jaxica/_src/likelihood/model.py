"""The law of the sources and the noise: as it is stored, and as the real model that the algebra reads.

A real source is a mixture of a few Gaussians. A complex source has two real *parts*, so a complex mixture is
a real one of twice the size. Its parts are either independent, once turned by a phase, or *circular*: a
mixture of a few blurred rings around one centre.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Inexact

from jaxica._src.numerics.linalg import add_diagonal, real_matrix, real_rows

NOISE_FLOOR = 1e-3  # of the whitened variance: bounds the likelihood, and the conditioning in float32


class SourceModel(NamedTuple):
    """The law of `s` and `n` in `z = mixing @ s + n`. Parts are the real and, if any, the imaginary one.

    A circular source reads only the law of part 0, whose `means` are then the radii of its rings. The last
    two fields are `None` only in results that were stored without them.
    """

    phase: Inexact[Array, "... R"]  # a source is `phase * (centre + part 0 + 1j * part 1)`
    logits: Float[Array, "... R parts components"]
    means: Float[Array, "... R parts components"]
    deviations: Float[Array, "... R parts components"]
    noise: Inexact[Array, "... axes axes"]  # n has covariance `parts * (noise @ noise + NOISE_FLOOR * I)`
    circular: Bool[Array, "... R"] | None = None
    centre: Inexact[Array, "... R"] | None = None  # zero unless circular


class RealModel(NamedTuple):
    """A model on D real sensors and N real sources, or a gradient with respect to one.

    Which of them are circular is not fitted, so the flags of `circular_parts` travel beside the model.
    """

    columns: Array  # (N, D)
    covariance: Array  # (D, D)
    log_weights: Array  # (components, N)
    means: Array  # (components, N)
    variances: Array  # (components, N)
    centres: Array  # (N,)

    def _energies(self, circular: Array | None) -> Array:
        """Each component's mean square. A ring shares its squared radius between two parts."""
        return self.means**2 * if_ring(circular, 1 / 2) + self.variances

    def power(self, circular: Array | None) -> Array:
        return jnp.sum(jnp.exp(self.log_weights) * self._energies(circular), 0)

    def flatness(self, circular: Array | None) -> Array:
        """`E[s^2]^2 / E[s^4]`: 1 for two levels, 1/3 for a Gaussian, near 0 for a sparse source."""
        fourth = 3 * self._energies(circular) ** 2 - 2 * self.means**4 * if_ring(circular, 3 / 16)
        return self.power(circular) ** 2 / (jnp.sum(jnp.exp(self.log_weights) * fourth, 0) + NOISE_FLOOR**2)


def circular_parts(model: SourceModel) -> Array | None:
    """The flag of each real source, or `None` for a model that cannot have rings."""
    return None if model.circular is None or model.means.shape[1] == 1 else jnp.tile(model.circular, 2)


def if_ring(circular: Array | None, value: float, otherwise: float = 1.0) -> Array:
    return jnp.where(False if circular is None else circular, value, otherwise)


def real_model(mixing: Array, model: SourceModel) -> RealModel:
    noise, columns = real_matrix(model.noise), real_matrix(mixing * model.phase).T
    laws = [jax.nn.log_softmax(model.logits), model.means, model.deviations**2]
    if model.circular is not None:
        laws = [jnp.where(model.circular[:, None, None], x[:, :1], x) for x in laws]
    log_weights, means, variances = (x.T.reshape(x.shape[-1], -1) for x in laws)
    centres = jnp.zeros_like(means[0]) if model.centre is None else real_rows(model.centre)
    return RealModel(
        columns, add_diagonal(noise @ noise, NOISE_FLOOR), log_weights, means, variances, centres
    )
