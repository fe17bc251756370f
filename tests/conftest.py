import contextlib
import functools
import gc
import os
import threading
import time
from pathlib import Path

import hypothesis
import jax
import pytest
from jax._src.interpreters import mlir

ROOT = Path(__file__).parents[1]

gc.set_threshold(50_000)  # tracing makes many small objects
flags = [os.getenv("XLA_FLAGS", ""), "--xla_cpu_parallel_codegen_split_count=1"]  # no core is idle
if jax.__version_info__ < (0, 11):  # the older code generator is twice as quick, while it lasts
    flags.append("--xla_cpu_use_fusion_emitters=false")
    # Unoptimised, it gets some gradients wrong if LLVM selects instructions in its fast way.
    flags.append("--xla_backend_extra_options=-fast-isel=0")
os.environ["XLA_FLAGS"] = " ".join(flags).strip()
# JAX keeps an MLIR context of a megabyte for each program, and each one slows all later lowering.
context_of = functools.cache(lambda thread, make=mlir.make_ir_context: make())
mlir.make_ir_context = lambda: context_of(threading.get_ident())

hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


def in_a_large_frame(function):
    """Call a function with room for all the frames below it.

    CPython allocates frames in blocks of 16 KiB, which it maps and unmaps whenever a call crosses
    a block's end, as tracing does all the time. A frame of 1 MiB gets a block of twice that size.
    """
    return function()


in_a_large_frame.__code__ = in_a_large_frame.__code__.replace(co_stacksize=2**17)


def pytest_runtest_setup(item):
    item.runtest = functools.partial(in_a_large_frame, item.runtest)


def pytest_sessionfinish():
    gc.freeze()  # or the collections at exit would search JAX's caches for many seconds


@pytest.fixture(autouse=True, scope="session")
def quick_compilation():
    """A third of the time is compilation, which resumed runs and later sessions would repeat."""
    cache = ROOT / ".pytest_cache/d/compiled"  # `pytest --cache-clear` empties it.
    for file in cache.glob("*"):
        with contextlib.suppress(FileNotFoundError):  # Another worker was first.
            if time.time() - file.stat().st_mtime > 24 * 3600:
                file.unlink()
    settings = {
        "jax_disable_most_optimizations": True,
        "jax_compilation_cache_dir": str(cache),
        "jax_compilation_cache_max_size": -1,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True, scope="session")
def own_record_of_trust(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's state directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True, scope="session")
def repository_is_not_hashed():
    """To trust a class in a test, each run would otherwise read all the Python files here."""
    from jaxrl_hier.run._storage.trust import facts

    files = facts.importable_files
    facts.importable_files = lambda folder: [] if folder.is_relative_to(ROOT) else files(folder)


@pytest.fixture
def no_pictures(monkeypatch):
    """Spare a test the time of drawing at the end of each run."""
    monkeypatch.setattr("jaxrl_hier.run._training.train.draw_all", lambda *args: {})
