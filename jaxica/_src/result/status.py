"""Why a mixture failed, and what to do about it."""

import enum
from collections.abc import Callable
from typing import NamedTuple


class Wording(NamedTuple):
    """How an interface spells the remedies that advice names."""

    option: Callable[[str, object], str] = "{}={!r}".format
    skip_missing: str = "mask them out"
    recount: str = "see count_sources"
    steady_signals: str = "jaxica.identify"


PYTHON = Wording()


class Status(enum.IntEnum):
    """The verdict on one mixture. `Status(code).advice` says what to do about it."""

    OK = 0
    NOT_FINITE = 1
    TOO_LITTLE_RANK = 2
    NOT_CONVERGED = 3
    NOT_DETERMINED = 4
    MORE_SOURCES = 5

    @property
    def advice(self) -> str:
        return advice(self, PYTHON)


class Estimator(enum.IntEnum):
    """What gave one mixture its columns."""

    UNKNOWN = 0
    ALGEBRA = 1
    CUMULANT_FIT = 2
    JADE = 3
    INFOMAX = 4
    LIKELIHOOD = 5
    SOUND = 6
    TILES = 7


class IdentificationWarning(UserWarning):
    """Some mixtures are not `ok`."""


def advice(status: Status, words: Wording) -> str:
    return {
        Status.OK: "",
        Status.NOT_FINITE: (
            f"The values are not finite (NaN, infinite or too large to square): {words.skip_missing}."
        ),
        Status.TOO_LITTLE_RANK: (
            "The data have too little rank: sensors are constant, duplicated or dependent."
        ),
        Status.NOT_CONVERGED: (
            "The search did not converge to a solution: try solver='auto', another key or another n_sources. "
            "With decompose, give the noise of a cumulant that is not exact."
        ),
        Status.NOT_DETERMINED: (
            "The data do not determine every column, and `errors` says which: sources may be Gaussian or "
            f"fewer than asked for ({words.recount}), or the samples too few."
        ),
        Status.MORE_SOURCES: (
            "The data may hold more sources than were counted: they are too short to rule that out, or not a "
            "mixture of a few independent ones. A column may stand for two: give the number if you know it."
        ),
    }[status]
