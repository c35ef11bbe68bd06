"""Independent component analysis with more sources than sensors, on JAX.

Arrays are `(..., sensors, samples)`, and leading axes are a batch. `jaxica.audio`, `jaxica.radio`,
`jaxica.mne`, `jaxica.sklearn` and `jaxica.plot` are imported on first use.
"""

import importlib
from types import ModuleType

from jaxica import metrics, simulate
from jaxica._src.algebra.detectors import gamma, phi, psi
from jaxica._src.algebra.limits import max_sources
from jaxica._src.api.count import count_sources
from jaxica._src.api.decompose import decompose
from jaxica._src.api.identify import identify
from jaxica._src.api.joint import JointResult, joint_diagonalize, joint_off_diagonalize
from jaxica._src.api.matrices import Decomposition, decompose_matrices
from jaxica._src.api.moments import Moments, cumulant
from jaxica._src.api.pickles import find_moved_classes
from jaxica._src.api.separate import separate
from jaxica._src.api.standard_errors import standard_errors
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import Estimator, IdentificationWarning, Status
from jaxica._src.result.storage import load, save
from jaxica._src.statistics.tiles import Tiles

__version__ = "0.1.0"

__all__ = [
    "Decomposition",
    "Estimator",
    "IdentificationWarning",
    "JointResult",
    "Mixture",
    "Moments",
    "Status",
    "Tiles",
    "count_sources",
    "cumulant",
    "decompose",
    "decompose_matrices",
    "gamma",
    "identify",
    "joint_diagonalize",
    "joint_off_diagonalize",
    "load",
    "max_sources",
    "metrics",
    "phi",
    "psi",
    "save",
    "separate",
    "simulate",
    "standard_errors",
]

find_moved_classes()


def __getattr__(name: str) -> ModuleType:
    if name in ("audio", "mne", "plot", "radio", "sklearn"):
        return importlib.import_module(f"jaxica.{name}")
    raise AttributeError(f"module 'jaxica' has no attribute {name!r}")
