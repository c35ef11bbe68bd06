"""ICA of EEG and MEG, as the `ICA` object that the rest of MNE works with."""

import logging
import warnings
from typing import Any

import jax
import numpy as np

from jaxica._src.api.identify import identify
from jaxica._src.execution.host import bucketed, precision_of
from jaxica._src.extras import needs
from jaxica._src.pipeline.plan import TOLERANCE
from jaxica._src.result.mixture import Mixture
from jaxica._src.result.status import IdentificationWarning, Status

with needs("mne"):
    from mne import BaseEpochs
    from mne.io import BaseRaw
    from mne.preprocessing import ICA

__all__ = ["fit_ica"]

_ABSENT = 1e-10  # a variance under this share of the largest is rounding, also of a file in single precision


def _principal_components(ica: ICA, inst: BaseRaw | BaseEpochs) -> np.ndarray:
    """`(components, samples)` of what `ica` was fitted to."""
    sources = ica.get_sources(inst)
    if isinstance(inst, BaseEpochs):
        return ica.mixing_matrix_ @ np.hstack(sources.get_data())
    return ica.mixing_matrix_ @ sources.get_data(reject_by_annotation="omit")


def _announce(mixture: Mixture, tolerance: float) -> None:
    """Any EEG has a nearly Gaussian background, so it is a failure only if no map is determined."""
    determined, status = int(np.sum(mixture.errors < tolerance)), Status(int(mixture.status))
    degrees = np.degrees(tolerance)
    tally = f"{determined} of the {len(mixture.errors)} maps are determined to {degrees:.3g} degrees."
    if determined and status in (Status.OK, Status.NOT_DETERMINED):
        logging.getLogger("mne").info("%s `errors_` says which.", tally)
    else:
        warnings.warn(f"{tally} {status.advice}", IdentificationWarning, stacklevel=3)


def fit_ica(
    inst: BaseRaw | BaseEpochs, n_components: int | float | None = None, *, picks: Any = None, **options: Any
) -> ICA:
    """A fitted `mne.preprocessing.ICA` whose components come from `jaxica.identify`.

    MNE prepares the data as for its own methods: it leaves out bad channels and spans annotated as bad,
    applies active projections, scales each channel type and keeps the principal components. As there, the
    sources have unit variance and come in falling order of the variance that they explain. The further
    attribute `errors_` holds their maps' errors, in radians; `save` does not keep it.

    Args:
        inst: `Raw` or `Epochs`, preloaded or not, and high-pass filtered.
        n_components: up to the rank of the data, which `None` stands for, or a share of the variance.
        picks: the channels, as in `ICA.fit`. By default the good data channels.
        **options: for `jaxica.identify`, except `mask` and `init`.

    Raises:
        ValueError: `n_components` is over the number of channels or their rank.
    """
    if refused := sorted(options.keys() & {"mask", "init"}):
        raise ValueError(
            f"fit_ica takes no {refused[0]}, since MNE chooses the samples and axes. To leave samples out, "
            "annotate them as bad or drop their epochs."
        )
    # With no iteration, MNE's own fit is its preparation alone.
    ica = ICA(n_components, method="infomax", max_iter=0).fit(inst, picks)
    variances = ica.pca_explained_variance_
    if ica.n_components_ > (rank := int(np.sum(variances > _ABSENT * variances[0]))):
        raise ValueError(
            f"The {len(variances)} channels have rank {rank}, too little for {ica.n_components_} components: "
            "an average reference, projections and interpolation all lower it. Pass n_components=None."
        )
    y = _principal_components(ica, inst)
    with precision_of(y), warnings.catch_warnings(action="ignore", category=IdentificationWarning):
        samples, mask = bucketed(y)
        mixture = jax.device_get(identify(samples, len(y), mask=mask, **options))
    if np.linalg.matrix_rank(mixture.mixing) < len(y):
        raise ValueError(f"The data do not hold {len(y)} separate components: lower n_components.")
    _announce(mixture, options.get("tolerance", TOLERANCE))

    deviations = np.linalg.solve(mixture.mixing, y).std(1)
    order = np.argsort(-deviations)
    ica.mixing_matrix_, ica.errors_ = (mixture.mixing * deviations)[:, order], mixture.errors[order]
    ica.unmixing_matrix_ = np.linalg.inv(ica.mixing_matrix_)
    ica.method, ica.fit_params, ica.n_iter_ = "jaxica", {}, 1
    return ica
