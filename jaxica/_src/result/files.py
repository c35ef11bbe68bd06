"""Files that appear whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete. A failure names `path`."""
    draft = path.with_name(f".jaxica-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror or f"Cannot write ({error})", str(path)) from error
    finally:
        with contextlib.suppress(OSError):  # a read-only disk refuses even if there is no draft
            draft.unlink()
