"""The four algorithms, each from an N x N cumulant to unit columns."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Inexact

from jaxica._src.algebra.columns import dominant_columns
from jaxica._src.algebra.eigenmatrices import eigenmatrices
from jaxica._src.algebra.fixed_space import fixed_space_terms
from jaxica._src.algebra.systems import gamma_system, phi_system, psi_system
from jaxica._src.pipeline.plan import Plan
from jaxica._src.solvers.joint import solve_jointly
from jaxica._src.statistics.hermitian import unpack
from jaxica._src.types import Flag, Quartic, Scalar


def algebraic_columns(
    cumulant: Quartic, plan: Plan, key: Array, noise: Scalar
) -> tuple[Inexact[Array, "J found"], Flag]:
    """The columns, at most N of them, and whether the solver converged."""
    rough = plan.fits and plan.solver in ("auto", "jacobi")
    if plan.method == "jade":  # all slices, not the leading ones: a strong source would crowd out a weak one
        return solve_jointly(unpack(cumulant, plan.complex), None, plan.solver, rough=rough)
    eigen = eigenmatrices(cumulant, min(plan.n_sources, len(cumulant)), rough=rough)
    if plan.matrix_free:
        return dominant_columns(fixed_space_terms(eigen, plan.complex, key), plan.complex), jnp.array(True)
    h = unpack(eigen.scaled, plan.complex)
    if plan.method == "gamma":
        q, converged = solve_jointly(
            gamma_system(h), eigen.signs, plan.solver, off=True, rough=rough, key=key, noise=noise
        )
    else:
        system = phi_system if plan.method == "phi" else psi_system
        q, converged = solve_jointly(system(h, rough), eigen.signs, plan.solver, rough=rough)
        q = eigen.signs[:, None] * q  # W = Q D Q^T, and the inverse of Q^T is Q but for the signature
    return dominant_columns(eigen.scaled @ q, plan.complex), converged
