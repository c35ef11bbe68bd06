"""The cores of a CPU, and the BLAS threads that would compete for them."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib.util import find_spec

from jaxica._src.execution.memory import on_a_cpu

_lock, _limits = threading.Lock(), contextlib.ExitStack()
_n_callers = 0


def n_workers() -> int:
    if not on_a_cpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=1)
def _limiter(_n_modules: int) -> Callable[..., contextlib.AbstractContextManager]:
    """The loaded libraries are looked up again only after further imports."""
    return importlib.import_module("threadpoolctl").ThreadpoolController().limit


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """The limit holds for the whole process, so the first caller sets it and the last one lifts it."""
    global _n_callers
    with _lock:
        if _n_callers == 0 and find_spec("threadpoolctl"):
            _limits.enter_context(_limiter(len(sys.modules))(limits=1, user_api="blas"))
        _n_callers += 1
    try:
        yield
    finally:
        with _lock:
            _n_callers -= 1
            if _n_callers == 0:
                _limits.close()
