"""The arrays of one mixture, by shape: J sensors or axes, R sources, T samples, K matrices or blocks, and N
coordinates of a Hermitian matrix."""

from collections.abc import Callable

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Inexact, Int, Shaped, UInt32

type Scalar = Float[Array, ""]
type Flag = Bool[Array, ""]
type Count = Int[Array, ""]
type KeyWords = UInt32[Array, "2"] | None

type Samples = Shaped[Array, "J T"]
type Mask = Bool[Array, " T"] | None
type Square = Inexact[Array, "J J"]
type Quartic = Float[Array, "N N"]  # fourth-order statistics, as a map on Hermitian matrices
type Columns = Inexact[Array, "J R"]
type PerSource = Float[Array, " R"]
type Basis = Inexact[Array, "R R"]
type MatrixSet = Inexact[Array, "R R K"]

type AnyArray = Array | np.ndarray  # a batch, which stays on the host if it came from there
type Operator = Callable[[Array], Array]
