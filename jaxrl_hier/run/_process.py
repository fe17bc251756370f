"""What we change in a process that is our own: the command's, or that of a sweep's worker."""

import gc
import importlib


def import_for_good() -> None:
    """Import JAX and the agents, and keep their objects from every later garbage collection.

    Collections would otherwise take a second while a run starts, and half of one at its exit.
    """
    gc.set_threshold(50_000)
    importlib.import_module("jaxrl_hier.agents")
    gc.freeze()
