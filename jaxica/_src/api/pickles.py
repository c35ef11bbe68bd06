"""Pickles name each class by its module, so those of format version 1 need the modules that it had."""

import sys
from types import ModuleType

from jaxica._src.api.moments import Moments
from jaxica._src.likelihood.model import SourceModel
from jaxica._src.result.mixture import Mixture, Posterior

_MOVED: dict[str, dict] = {
    "mixture": {"Mixture": Mixture, "Posterior": Posterior},
    "moments": {"Moments": Moments},
    "refine": {},
    "refine.posterior": {"SourceModel": SourceModel},
    "statistics.accumulate": {"Summary": type("Summary", (), {"__new__": lambda _, *fields: fields})},
}


def find_moved_classes() -> None:
    for name, classes in _MOVED.items():
        module = sys.modules[f"jaxica._src.{name}"] = ModuleType(f"jaxica._src.{name}")
        module.__dict__.update(classes)
