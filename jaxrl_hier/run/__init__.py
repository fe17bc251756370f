"""The training loop, presets, run folders and the command line. All file I/O lives here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_hier.run._analysis.audit import audit
    from jaxrl_hier.run._analysis.load import LoadedRun, evaluate, load_policy, load_run
    from jaxrl_hier.run._analysis.model import Model, load_model
    from jaxrl_hier.run._checks.conformance import check_agent
    from jaxrl_hier.run._checks.survey import check_env
    from jaxrl_hier.run._config.presets import presets
    from jaxrl_hier.run._datasets.write import export
    from jaxrl_hier.run._engine.policy import Policy
    from jaxrl_hier.run._reports.report import report
    from jaxrl_hier.run._sweeps.sweep import sweep
    from jaxrl_hier.run._training.fit import fit
    from jaxrl_hier.run._training.in_memory import Training
    from jaxrl_hier.run._training.run import LiveRun
    from jaxrl_hier.run._training.train import train

__all__ = [
    "LiveRun",
    "LoadedRun",
    "Model",
    "Policy",
    "Training",
    "audit",
    "check_agent",
    "check_env",
    "evaluate",
    "export",
    "fit",
    "load_model",
    "load_policy",
    "load_run",
    "presets",
    "report",
    "sweep",
    "train",
]

_MODULES = {
    "LiveRun": "_training.run",
    "LoadedRun": "_analysis.load",
    "Policy": "_engine.policy",
    "Training": "_training.in_memory",
    "audit": "_analysis.audit",
    "check_agent": "_checks.conformance",
    "check_env": "_checks.survey",
    "evaluate": "_analysis.load",
    "export": "_datasets.write",
    "fit": "_training.fit",
    "load_model": "_analysis.model",
    "Model": "_analysis.model",
    "load_policy": "_analysis.load",
    "load_run": "_analysis.load",
    "presets": "_config.presets",
    "report": "_reports.report",
    "sweep": "_sweeps.sweep",
    "train": "_training.train",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `jaxrl-hier --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
