"""A scikit-learn transformer that can stand in for FastICA, and can find more components than features."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Literal, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxica._src.api.identify import identify
from jaxica._src.api.moments import Moments, statistics_of
from jaxica._src.api.options import Kind, Method, Refine
from jaxica._src.api.separate import separate
from jaxica._src.api.subspace import principal_subspace
from jaxica._src.execution.dispatch import over_batch
from jaxica._src.execution.host import bucketed, precision_of
from jaxica._src.extras import needs
from jaxica._src.result.mixture import Mixture
from jaxica._src.solvers.joint import SolverChoice
from jaxica._src.statistics.outliers import screened
from jaxica._src.statistics.whitening import second_order, whiten
from jaxica._src.types import AnyArray

with needs("sklearn"):
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import Tags, assert_all_finite, check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["ICA"]


def _numbers(X: ArrayLike, **checks: object) -> np.ndarray:
    """`check_array`, which refuses complex numbers, extended to them."""
    if np.asarray(X).dtype.kind != "c":
        return check_array(X, dtype=[np.float64, np.float32], input_name="X", **checks)
    X = np.asarray(X)
    for part in X.real, X.imag:
        check_array(part, input_name="X", **checks)
    return X


def _rank(y: Array | Moments, mask: Array | None) -> Array:
    n = y.shape[0]
    if isinstance(y, Moments):
        return whiten(statistics_of(y, n_axes=n, screen=True)).live.sum()
    return second_order(screened(y, mask, n, screen=True)).live.sum()


class ICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Independent component analysis of `(samples, features)`, real or complex, by `jaxica.identify`.

    Args:
        n_components: up to `jaxica.max_sources(n_features)`. `None` is the numerical rank of the data, and
            "auto" counts the sources.
        statistics, method, refine, solver: as in `jaxica.identify`.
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

    statistics: Kind = "cumulant"  # for estimators that were pickled without it

    def __init__(
        self,
        n_components: int | Literal["auto"] | None = None,
        *,
        statistics: Kind = "cumulant",
        method: Method = "auto",
        refine: Refine = "auto",
        solver: SolverChoice = "auto",
        whiten: Literal["unit-variance", "arbitrary-variance"] | bool = "unit-variance",
        random_state: int | np.random.RandomState | None = None,
        algorithm: str = "parallel",
        fun: str | Callable = "logcosh",
        max_iter: int = 200,
        tol: float = 1e-4,
    ) -> None:
        self.n_components = n_components
        self.statistics = statistics
        self.method = method
        self.refine = refine
        self.solver = solver
        self.whiten = whiten
        self.random_state = random_state
        self.algorithm = algorithm
        self.fun = fun
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Identify the mixture. Gives an `IdentificationWarning` if the result is not `ok`."""
        X = self._validated(X, reset=True, ensure_min_samples=2, ensure_all_finite=False)
        self.__dict__.pop("moments_", None)
        with precision_of(X):
            try:
                mixture = self._identify(X.T)
            except ValueError:
                assert_all_finite(X, input_name="X")  # only now, which saves a pass over good data
                raise
        # The deviations are those of the linear estimates, and of the samples that were not set aside.
        known = mixture.linear and not mixture.outliers
        self._adopt(mixture, mixture.deviations if known else _sources(X, mixture).std(0))
        self.n_iter_ = 1
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add a chunk, and identify from all the chunks once they hold more samples than features."""
        if self.statistics != "cumulant":
            raise ValueError(f"statistics={self.statistics!r} needs the whole recording: use fit.")
        first = not hasattr(self, "moments_")
        X = self._validated(X, reset=first and not hasattr(self, "mixture_"))
        if first and hasattr(self, "mixture_"):
            warnings.warn("fit keeps no moments, so partial_fit starts again from this chunk.", stacklevel=2)
        with precision_of(X if first else self.moments_.count):
            samples, mask = bucketed(X.T)
            moments = Moments.of(samples, mask=mask)
            self.moments_: Moments = jax.device_get(moments if first else self.moments_.merge(moments))
            self.n_iter_ = 0 if first else self.n_iter_
            if self.moments_.count > X.shape[1]:
                mixture = self._identify(self.moments_)
                self._adopt(
                    mixture, _deviations(self.moments_, mixture) if mixture.outliers else mixture.deviations
                )
                self.n_iter_ += 1
        return self

    def transform(self, X: ArrayLike, copy: bool = True) -> np.ndarray:
        """The sources `(samples, n_components)`, as `jaxica.separate` estimates them. X is never changed."""
        check_is_fitted(self, "mixture_")
        X = self._validated(X, reset=False)
        if self.mixture_.linear:
            return (X - self.mean_) @ self.components_.T
        return _sources(X, self.mixture_) / self._deviations

    def inverse_transform(self, X: ArrayLike, copy: bool = True) -> np.ndarray:
        """Mix sources `(samples, n_components)` back into features."""
        check_is_fitted(self, "mixture_")
        return _numbers(X) @ self.mixing_.T + self.mean_

    def _validated(self, X: ArrayLike, reset: bool, **checks: object) -> np.ndarray:
        array = _numbers(X, **checks)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return array

    def _identify(self, y: np.ndarray | Moments) -> Mixture:
        """Fewer components than features lie where FastICA's do: among the axes of most variance."""
        fewer = isinstance(self.n_components, Integral) and 0 < int(self.n_components) < y.shape[0]
        inverts = self.statistics == "cumulant" and self.method in ("auto", "infomax", "jade")
        if not (fewer and self.whiten and inverts):
            return self._identify_all(y)
        subspace = principal_subspace(y, int(self.n_components))  # type: ignore[arg-type]
        return subspace.embedded(self._identify_all(subspace.projected(y)))

    def _identify_all(self, y: np.ndarray | Moments) -> Mixture:
        mask = None
        if isinstance(y, np.ndarray):
            if y.shape[1] <= len(y):
                raise ValueError(
                    f"{y.shape[1]} samples are too few for {len(y)} features: lower n_components."
                )
            if self.statistics == "cumulant":  # padding would take up tiles
                y, mask = bucketed(y)
        if self.whiten not in ("unit-variance", "arbitrary-variance", True, False):
            raise ValueError(
                f"whiten must be 'unit-variance', 'arbitrary-variance' or False, not {self.whiten!r}."
            )
        key = check_random_state(self.random_state or 0).randint(2**32, size=2, dtype=np.uint32)
        options: dict = {"method": self.method, "refine": self.refine, "solver": self.solver}
        options.update(statistics=self.statistics, whiten=bool(self.whiten), mask=mask, key=key)
        if self.n_components is not None:
            return jax.device_get(identify(y, self.n_components, **options))
        try:  # full rank is the usual case, and then needs no pass of its own
            if (mixture := identify(y, y.shape[0], **options)).rank == y.shape[0]:
                return jax.device_get(mixture)
        except ValueError:
            pass  # any cause but the rank raises again below
        return jax.device_get(identify(y, max(int(over_batch(_rank, (), y, mask)), 1), **options))

    def _adopt(self, mixture: Mixture, deviations: AnyArray) -> None:
        scaled = (deviations > 0) & (self.whiten != "arbitrary-variance")
        self._deviations = np.where(scaled, deviations, 1)
        self.mixture_ = mixture
        self.mixing_ = np.asarray(mixture.mixing) * self._deviations
        self.components_ = np.asarray(mixture.unmixing) / self._deviations[:, None]
        self.mean_ = np.array(mixture.mean)
        self.n_components_ = self._n_features_out = len(deviations)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _deviations(moments: Moments, mixture: Mixture) -> np.ndarray:
    """Of the sources, with the outliers that `mixture.deviations` leaves out."""
    frame = moments.every.frame
    return np.linalg.norm(mixture.unmixing @ frame.backward, axis=1)


def _sources(X: np.ndarray, mixture: Mixture) -> np.ndarray:
    with precision_of(X, mixture.scale):
        y = bucketed(X.T)[0] if mixture.statistics == "cumulant" else X.T
        return np.asarray(separate(y, mixture)).T[: len(X)]
