"""`fit`: training on a log alone."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier._settings.nested import merge
from jaxrl_hier.run._training.run import Callback
from jaxrl_hier.run._training.train import train


def fit(
    preset: str | type,
    out: str | os.PathLike[str],
    *,
    data: Any = None,
    env: str | Callable[..., Any] | None = None,
    seed: int | None = None,
    seeds: Sequence[int | str] | None = None,
    updates: int | float | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: str | Callback | None = None,
    init_from: str | os.PathLike[str] | None = None,
    progress: bool = True,
    trust: bool = False,
) -> Path:
    """Train an agent on logged data alone in the folder `out`, or resume that. Return the folder.

    The folder is a run like any other, and also holds `validation.json`. The arguments that are
    not listed here are those of `train`.

    Args:
        data: a Minari id, an NPZ, CSV or Parquet file, a dict of arrays, or a DataFrame. The
            settings under `table` name a table's columns.
        env: an environment that gives the spaces, and in which the policy is evaluated. None of
            its steps is learned from.
        updates: the agent takes the gradient steps that this many decisions would earn. A larger
            number extends a stored run. It is stored as `steps`.
    """
    return train(
        preset,
        out,
        env=env,
        seed=seed,
        seeds=seeds,
        steps=updates,
        config=config,
        settings=merge({"fit": {}}, settings or {}),
        callback=callback,
        init_from=init_from,
        data=data,
        progress=progress,
        trust=trust,
    )
