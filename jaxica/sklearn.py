"""A scikit-learn transformer that can stand in for FastICA, and can find more components than features."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Literal, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxica._src.extras import needs
from jaxica._src.identify import Method, Refine, identify
from jaxica._src.mixture import Mixture
from jaxica._src.moments import Moments
from jaxica._src.precision import full_precision
from jaxica._src.separate import separate
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.accumulate import centralize
from jaxica._src.statistics.central import measure
from jaxica._src.statistics.whitening import Statistics, whiten

with needs("sklearn"):
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import Tags, assert_all_finite, check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["ICA"]

_SHORT = 1024  # samples: shorter data are padded to this, so that all their lengths share compiled code
_BLOCK = 8192


def _numbers(X: Any, **checks: Any) -> np.ndarray:
    """`check_array`, which refuses complex numbers, extended to them."""
    if np.asarray(X).dtype.kind != "c":
        return check_array(X, dtype=[np.float64, np.float32], input_name="X", **checks)
    X = np.asarray(X)
    for part in X.real, X.imag:
        check_array(part, input_name="X", **checks)
    return X


def _precision(x: np.ndarray | jax.Array) -> AbstractContextManager:
    return jax.enable_x64(np.finfo(x.dtype).bits > 32)


def _padded(X: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """`(sensors, samples)` and its mask."""
    if len(X) > _SHORT:
        return X.T, None
    return np.pad(X.T, ((0, 0), (0, _SHORT - len(X)))), np.arange(_SHORT) < len(X)


def _second_moments(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point amid the data and the mean products about it, a cache-sized block at a time."""
    origin = np.tile(
        X[:_BLOCK].mean(0), (min(len(X), _BLOCK), 1)
    )  # tiled, as broadcasting short rows is slow
    with np.errstate(all="ignore"):  # `identify` reports what is not finite
        blocks = (X[i : i + _BLOCK] - origin[: len(X) - i] for i in range(0, len(X), _BLOCK))
        return origin[0], np.sum([block.T @ block.conj() / len(X) for block in blocks], axis=0)


@jax.jit
@full_precision
def _statistics(y: Any, mask: Any = None) -> Statistics:
    return whiten(centralize(y.shape[0], y.summary) if isinstance(y, Moments) else measure(len(y), y, mask))


class ICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Independent component analysis of `(samples, features)`, real or complex, by `jaxica.identify`.

    Args:
        n_components: up to `jaxica.max_sources(n_features)`. `None` is the numerical rank of the data, and
            "auto" counts the sources.
        method, refine, solver: as in `jaxica.identify`.
        whiten: "unit-variance" gives sources of unit variance, and "arbitrary-variance" unit columns of
            `mixing_`. `False` identifies without whitening; the sources still have unit variance.
        random_state: for the random starts of `method="gamma"`. `None` is the same as 0.
        algorithm, fun, max_iter, tol: accepted so that a call of FastICA works as it is. They have no effect.

    Attributes:
        mixing_: `(n_features, n_components)`.
        components_: `(n_components, n_features)`, the best linear unmixing.
        mean_: `(n_features,)`.
        n_components_: the number of components found.
        mixture_: the `jaxica.Mixture`, with its `status` and `ok`.
        n_iter_: the identifications made: one by `fit`, and one by each `partial_fit`.
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] | None = None,
        *,
        method: Method = "auto",
        refine: Refine = "auto",
        solver: SolverChoice = "auto",
        whiten: Literal["unit-variance", "arbitrary-variance"] | bool = "unit-variance",
        random_state: int | np.random.RandomState | None = None,
        algorithm: str = "parallel",
        fun: Any = "logcosh",
        max_iter: int = 200,
        tol: float = 1e-4,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.refine = refine
        self.solver = solver
        self.whiten = whiten
        self.random_state = random_state
        self.algorithm = algorithm
        self.fun = fun
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Identify the mixture. Gives an `IdentificationWarning` if the result is not `ok`."""
        X = self._validated(X, reset=True, ensure_min_samples=2, ensure_all_finite=False)
        self.__dict__.pop("moments_", None)
        with _precision(X), ThreadPoolExecutor(1) as beside:
            second = beside.submit(_second_moments, X)
            try:
                mixture = self._identify(*_padded(X))
            except ValueError:
                assert_all_finite(X, input_name="X")  # only now, which saves a pass over good data
                raise
        origin, products = second.result()
        shift = mixture.mean - origin
        variances = _variances(mixture, products - np.outer(shift, shift.conj()))
        self._adopt(mixture, variances if mixture.posterior is None else _sources(X, mixture).var(0))
        self.n_iter_ = 1
        return self

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Add a chunk, and identify from all the chunks once they hold more samples than features."""
        first = not hasattr(self, "moments_")
        X = self._validated(X, reset=first and not hasattr(self, "mixture_"))
        if first and hasattr(self, "mixture_"):
            warnings.warn("fit keeps no moments, so partial_fit starts again from this chunk.", stacklevel=2)
        with _precision(X if first else self.moments_.count):
            samples, mask = _padded(X)
            moments = Moments.of(samples, mask=mask)
            self.moments_: Moments = jax.device_get(moments if first else self.moments_.merge(moments))
            self.n_iter_ = 0 if first else self.n_iter_
            if self.moments_.count > X.shape[1]:
                mixture = self._identify(self.moments_, None)
                statistics = jax.device_get(_statistics(self.moments_))
                root = statistics.from_white * statistics.scale
                self._adopt(mixture, _variances(mixture, root @ root.conj().T))
                self.n_iter_ += 1
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The sources `(samples, n_components)`, as `jaxica.separate` estimates them."""
        check_is_fitted(self, "mixture_")
        X = self._validated(X, reset=False)
        if self.mixture_.posterior is None:
            return (X - self.mean_) @ self.components_.T
        return _sources(X, self.mixture_) / self._deviations

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Mix sources `(samples, n_components)` back into features."""
        check_is_fitted(self, "mixture_")
        return _numbers(X) @ self.mixing_.T + self.mean_

    def _validated(self, X: Any, reset: bool, **checks: Any) -> np.ndarray:
        array = _numbers(X, **checks)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return array

    def _identify(self, y: Any, mask: np.ndarray | None) -> Mixture:
        if self.whiten not in ("unit-variance", "arbitrary-variance", True, False):
            raise ValueError(
                f"whiten must be 'unit-variance', 'arbitrary-variance' or False, not {self.whiten!r}."
            )
        key = check_random_state(self.random_state or 0).randint(2**32, size=2, dtype=np.uint32)
        options: dict[str, Any] = {"method": self.method, "refine": self.refine, "solver": self.solver}
        options.update(whiten=bool(self.whiten), mask=mask, key=key)
        if self.n_components is not None:
            return jax.device_get(identify(y, self.n_components, **options))
        try:  # full rank is the usual case, and then needs no pass of its own
            if (mixture := identify(y, y.shape[0], **options)).rank == y.shape[0]:
                return jax.device_get(mixture)
        except ValueError:
            pass  # any cause but the rank raises again below
        return jax.device_get(identify(y, max(int(_statistics(y, mask).live.sum()), 1), **options))

    def _adopt(self, mixture: Mixture, variances: np.ndarray) -> None:
        scaled = (variances > 0) & (self.whiten != "arbitrary-variance")
        self._deviations = np.sqrt(np.where(scaled, variances, 1))
        self.mixture_ = mixture
        self.mixing_ = np.asarray(mixture.mixing) * self._deviations
        self.components_ = np.asarray(mixture.unmixing) / self._deviations[:, None]
        self.mean_ = np.array(mixture.mean)
        self.n_components_ = self._n_features_out = len(variances)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _variances(mixture: Mixture, covariance: np.ndarray) -> np.ndarray:
    unmixing = np.asarray(mixture.unmixing)
    return (unmixing @ covariance * unmixing.conj()).sum(1).real


def _sources(X: np.ndarray, mixture: Mixture) -> np.ndarray:
    with _precision(X if X.real.itemsize > mixture.scale.itemsize else mixture.scale):
        return np.asarray(separate(_padded(X)[0], mixture)).T[: len(X)]
