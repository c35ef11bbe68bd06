"""The `jaxica` command. Data flow from a reader (`arrays`, `sound`, `tables`) through `analysis`."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxica._src.extras import needs
from jaxica.cli.arguments import parser
from jaxica.cli.demo import demo
from jaxica.cli.report import FAILED, device, one_line

_CACHE_BYTES = 2**28


def use_compilation_cache() -> None:
    """Keep compiled code between runs, unless the user has set JAX's cache up already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(home, "jaxica", "compiled")))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    options = parser().parse_args(argv)
    if argv is None:  # the process is the command's own. Tracing makes many objects and little garbage.
        gc.set_threshold(100_000)
        gc.freeze()
        atexit.register(gc.freeze)  # nor is it worth a search on the way out
    try:
        use_compilation_cache()
        print(f"device: {device()}")
        if options.command == "demo":
            return demo(options.mixtures)
        with needs("cli"):
            from jaxica.cli.commands import run
        return run(options)
    except (ImportError, OSError, ValueError) as error:
        print(f"jaxica: {one_line(error)}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return 130
