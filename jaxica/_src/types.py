"""The arrays of one mixture, by shape: J sensors or axes, R sources, T samples, K matrices or blocks, and N
coordinates of a Hermitian matrix."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Inexact, Int, Shaped, UInt32

Scalar: TypeAlias = Float[Array, ""]
Flag: TypeAlias = Bool[Array, ""]
Count: TypeAlias = Int[Array, ""]
KeyWords: TypeAlias = UInt32[Array, "2"] | None

Samples: TypeAlias = Shaped[Array, "J T"]
Mask: TypeAlias = Bool[Array, " T"] | None
Square: TypeAlias = Inexact[Array, "J J"]
Quartic: TypeAlias = Float[Array, "N N"]  # fourth-order statistics, as a map on Hermitian matrices
Columns: TypeAlias = Inexact[Array, "J R"]
PerSource: TypeAlias = Float[Array, " R"]
Basis: TypeAlias = Inexact[Array, "R R"]
MatrixSet: TypeAlias = Inexact[Array, "R R K"]

AnyArray: TypeAlias = Array | np.ndarray  # a batch, which stays on the host if it came from there
Operator: TypeAlias = Callable[[Array], Array]
