"""How many sources each method can identify."""

import math

from jax import Array

METHODS = ("auto", "phi", "psi", "gamma", "jade", "infomax")

# Sizes where counting parameters promises too much: real (3, 5) has a continuum of decompositions,
# real (4, 8) has two, and complex (3, 6) has several.
_EXCEPTIONS = {(3, False): 4, (4, False): 7, (3, True): 5}


def n_entries(n_sensors: int, complex: bool) -> int:
    """The number of distinct real numbers in a cumulant."""
    return math.comb(n_sensors + 1, 2) ** 2 if complex else math.comb(n_sensors + 3, 4)


def n_parameters[T: (int, Array)](n_sensors: T, complex: bool) -> T:
    """Of one source: its kurtosis, and a unit column whose phase is idle."""
    return 2 * n_sensors - 1 if complex else n_sensors


def max_sources(n_sensors: int, *, complex: bool = False, method: str = "auto") -> int:
    """The largest number of sources that `method` accepts for this many sensors.

    "phi" and "psi" need `R (R - 1) / 2` independent rank-1 conditions. "gamma" and "auto" go on for as
    long as the cumulant has one decomposition: while it has more entries than the model has parameters.

    >>> [max_sources(5, method=m) for m in ("jade", "phi", "psi", "gamma")]
    [5, 10, 10, 13]
    """
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}: choose from {', '.join(METHODS)}.")
    if n_sensors < 1:
        raise ValueError(f"At least one sensor is needed, not {n_sensors}.")
    if method in ("jade", "infomax") or n_sensors == 1:
        return n_sensors
    if method in ("phi", "psi"):
        conditions = math.comb(n_sensors, 2) ** 2 if complex else n_sensors**2 * (n_sensors**2 - 1) // 12
        return (1 + math.isqrt(1 + 8 * conditions)) // 2
    entries, each = n_entries(n_sensors, complex), n_parameters(n_sensors, complex)
    # The complex count keeps one source in reserve: its borderline cases have not been classified.
    counted = entries // each - 1 if complex else (entries - 1) // each
    return _EXCEPTIONS.get((n_sensors, complex), counted)
