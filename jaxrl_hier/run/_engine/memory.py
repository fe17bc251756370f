"""Giving back the memory that compiling leaves behind."""

import ctypes
import functools
import platform

import jax

_COMPILED = "/jax/core/compile/backend_compile_duration"
_LEAST_SECONDS = 1.0


@functools.cache
def release_memory_after_compiling() -> None:
    """From now on, return free memory to the system after each long compilation.

    The compiler frees up to a gigabyte in small pieces, which glibc would keep for the whole run.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    malloc_trim = ctypes.CDLL(None).malloc_trim

    def listen(event: str, duration_secs: float, **_: str | int) -> None:
        if event == _COMPILED and duration_secs > _LEAST_SECONDS:
            malloc_trim(0)

    jax.monitoring.register_event_duration_secs_listener(listen)
