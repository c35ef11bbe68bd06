"""What to say when an optional dependency is absent."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around the imports of an extra: a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("jaxica"):
            raise
        raise ImportError(
            f'{error.name} is not installed: run pip install ".[{extra}]" in a clone of jaxica.'
        ) from error
