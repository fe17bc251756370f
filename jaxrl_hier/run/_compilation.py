"""What makes compiling cheaper: a cache on disk, and less effort for programs that do little."""

import contextlib
import ctypes
import functools
import logging
import os
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import platformdirs

from jaxrl_hier.core import PyTree

_CACHE = {
    "jax_compilation_cache_max_size": (-1, 2**30),
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.1),
}
"""Each of these settings has JAX's default, and the value that replaces it."""
_IS_JAX_0_10 = jax.__version_info__ < (0, 11)
# The fusion emitters of JAX 0.10 ignore the level.
_UNOPTIMISED: dict[str, int] = {"xla_backend_optimization_level": 0} | (
    {"xla_cpu_use_fusion_emitters": False} if _IS_JAX_0_10 else {}
)
_COMPILED = "/jax/core/compile/backend_compile_duration"
_LONG_COMPILE_SECONDS = 1.0


def jit_unoptimised(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Compile four times as soon, to code five times as slow. It cannot be called under `jit`."""
    return jax.jit(function, compiler_options=_UNOPTIMISED)


def compile_in_thread(function: jax.stages.Wrapped, *shapes: PyTree) -> Callable[[], object]:
    """Begin to compile a function for arguments of these shapes, and return what waits for that.

    A later call finds the program in JAX's own cache, or else raises the compiler's error itself.
    """
    thread = ThreadPoolExecutor(1)
    compiled = thread.submit(function.lower(*shapes).compile)
    thread.shutdown(wait=False)
    return compiled.exception


@functools.cache
def prepare_compiler() -> None:
    """Do this when an agent is first built, so that an import changes none of JAX's settings."""
    if jax.config.values["jax_enable_compilation_cache"]:
        _cache_compilations()
    _release_memory_after_compiling()


def _cache_compilations() -> None:
    """Keep compiled programs for later processes, unless the user has a cache already."""
    # Hosts that share a home folder may have different processors.
    folder = platformdirs.user_cache_path("jaxrl_hier") / platform.node()
    if not jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        for name, (default, value) in _CACHE.items():
            if jax.config.values[name] == default and name.upper() not in os.environ:
                jax.config.update(name, value)
    # JAX 0.10 logs a false alarm on each load. Its C++ keeps a level when Python's is put back.
    is_chosen = jax.config.values["jax_logging_level"] not in (None, "NOTSET")
    if _IS_JAX_0_10 and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1" and not is_chosen:
        levels = {x: x.level for x in map(logging.getLogger, ("jax", "jaxlib"))}
        for name in ("CRITICAL", jax.config.values["jax_logging_level"]):
            jax.config.update("jax_logging_level", name)
        for logger, level in levels.items():
            logger.setLevel(level)


def _release_memory_after_compiling() -> None:
    """From now on, return free memory to the system after each long compilation.

    The compiler frees up to a gigabyte in small pieces, which glibc would keep for the whole run.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    malloc_trim = ctypes.CDLL(None).malloc_trim

    def listen(event: str, duration_secs: float, **_: str | int) -> None:
        if event == _COMPILED and duration_secs > _LONG_COMPILE_SECONDS:
            malloc_trim(0)

    jax.monitoring.register_event_duration_secs_listener(listen)
