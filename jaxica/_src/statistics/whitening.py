"""The statistics of the whitened samples: all that the algebra sees of a recording."""

import jax.numpy as jnp
from jax import lax

from jaxica._src.execution.definite import inverse_factor
from jaxica._src.numerics.linalg import add_diagonal, squared
from jaxica._src.numerics.precision import epsilon
from jaxica._src.statistics import hermitian
from jaxica._src.statistics.central import Statistics


def whiten(statistics: Statistics) -> Statistics:
    """Finish the whitening that the frame began. A Cholesky factor, unlike eigenvectors, is smooth."""
    frame, covariance, pseudo = statistics.frame, statistics.covariance, statistics.pseudo
    assert covariance is not None and pseudo is not None

    # What an axis adds to the stronger ones decides whether it holds more than rounding.
    fixed, rounding = lax.stop_gradient((covariance, squared(frame.forward * frame.rounding).sum(1)))
    ridge = 10 * len(fixed) * epsilon(fixed) * fixed.diagonal().real + 1e-30
    live = inverse_factor(add_diagonal(fixed, ridge)).diagonal().real ** -2 > rounding + 4 * ridge
    whitener = inverse_factor(add_diagonal(jnp.where(live[:, None] & live, covariance, 0), ~live))
    whitener = jnp.where(live[:, None], whitener, 0)
    inverse = covariance @ whitener.conj().T
    return statistics._replace(
        frame=frame._replace(forward=whitener @ frame.forward, backward=frame.backward @ inverse),
        covariance=whitener @ inverse,
        pseudo=whitener @ pseudo @ whitener.T,
        fourth=hermitian.transform(statistics.fourth, whitener),
    )
