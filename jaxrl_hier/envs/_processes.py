"""The life of a worker process: how it starts, what it takes from its parent, and how it ends.

A worker that Python spawns imports the user's script before anything else. These import it only
when they are told to, once they are off the accelerator and bound to end with their parent.
"""

import contextlib
import multiprocessing
import multiprocessing.spawn
import os
import pickle
import signal
import sys
import threading
import traceback
import types
import warnings
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import jax

from jaxrl_hier._errors import UsageError, WorkerError, require
from jaxrl_hier._settings.references import import_source, require_not_importing
from jaxrl_hier.envs._masks import UnexpectedMaskError


def start(servant: Any) -> tuple[Connection, Any]:
    """Return a pipe and a process, which calls the methods of the `servant` that it is sent.

    It takes `(name, arguments)`, or None to close. It answers each call, and its own start, with
    None or an exception.
    """
    require_not_importing("train")
    require(
        not multiprocessing.current_process().daemon,
        "A daemonic process, such as one of a multiprocessing.Pool, cannot have workers. Set "
        "env.workers to 0, or use concurrent.futures.ProcessPoolExecutor.",
    )
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(servant, theirs))
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = main
        theirs.close()
    return ours, process


def kill(processes: dict[Connection, Any]) -> None:
    """End the workers and whatever they have started, and forget them."""
    while processes:
        pipe, process = processes.popitem()
        _kill_group(process.pid)
        process.kill()
        process.join()
        pipe.close()


def script() -> dict[str, str]:
    """Return where the user's script is, for `import_code`. A notebook or a pipe gives none."""
    data = multiprocessing.spawn.get_preparation_data("")
    if os.path.isfile(path := data.get("init_main_from_path", "")):
        return {"init_main_from_path": path}
    return {key: x for key, x in data.items() if key == "init_main_from_name"}


def registered_ids() -> list[bytes]:
    """Return Gymnasium's registry, less any entry that cannot be sent. Most are never needed."""
    entries = []
    for entry in gymnasium.registry.values():
        with contextlib.suppress(Exception):
            entries.append(cloudpickle.dumps(entry))
    return entries


def import_code(script: dict[str, str], source: str, ids: list[bytes]) -> None:
    """In a worker, import the script and the environment's source, and take the parent's ids."""
    multiprocessing.spawn.prepare(script)
    if source:
        import_source(source)
    _defer_to_parent()  # The script may have set handlers or a platform of its own.
    for pickled in ids:
        with contextlib.suppress(Exception):
            entry = pickle.loads(pickled)
            gymnasium.registry[entry.id] = entry
    warnings.filterwarnings("ignore", ".*Overriding environment")  # A later import repeats some.


def _serve(servant: Any, pipe: Connection) -> None:
    _defer_to_parent()
    _end_with_parent()
    with contextlib.closing(servant), contextlib.suppress(EOFError, ConnectionError):
        pipe.send(None)
        for method, arguments in iter(pipe.recv, None):
            failure: Exception | None = None
            try:
                getattr(servant, method)(*arguments)
            except UnexpectedMaskError as error:
                failure = error
            except UsageError as error:
                failure = UsageError(str(error))
            except Exception:  # Users' code may raise anything.
                trace = traceback.format_exc().rstrip()
                failure = WorkerError(f"An environment's worker failed.\n{trace}")
            pipe.send(failure)


def _defer_to_parent() -> None:
    """Leave it the accelerator, and outlive a signal to the whole job so that it can save."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_platforms", "cpu")
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)


def _end_with_parent() -> None:
    """Lead a group of processes, which a simulator's own ones join, and which dies as one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform != "win32":
        os.setsid()
    if sys.platform == "linux":
        import fcntl

        # The kernel kills the group when the parent's pipe closes, even if the GIL is held.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        parent.join()
        _kill_group(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):  # It is empty.
            os.killpg(leader, signal.SIGKILL)
