"""The training loop, presets, run folders and the command line. All file I/O lives here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_hier.run._audit import audit
    from jaxrl_hier.run._policy import Policy
    from jaxrl_hier.run._presets import presets
    from jaxrl_hier.run._report import report
    from jaxrl_hier.run._sweep import sweep
    from jaxrl_hier.run._train import train
    from jaxrl_hier.run._trained import evaluate, load_policy

__all__ = ["Policy", "audit", "evaluate", "load_policy", "presets", "report", "sweep", "train"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `jaxrl-hier --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "trained" if name in ("evaluate", "load_policy") else name.lower()
    return getattr(importlib.import_module(f"{__name__}._{module}"), name)
