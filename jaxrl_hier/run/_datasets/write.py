"""`export`: a run's replay, or fresh episodes of its policy, as a Minari dataset."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import EnvSpec, PyTree, Step, index, zeros
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.run._analysis.load import load_run, open_run, require_evaluation
from jaxrl_hier.run._config.schema import EnvConfig, RunConfig
from jaxrl_hier.run._datasets.store import ACTION_REPEAT, dataset_folder, import_minari
from jaxrl_hier.run._engine.evaluator import Evaluator, evaluation_key
from jaxrl_hier.run._storage.files import writing_to

_REMEDY = "Export fresh episodes of its policy, with --episodes N."


def export(
    run: str | os.PathLike[str],
    dataset: str,
    *,
    episodes: int | None = None,
    seed: int = 0,
    checkpoint: str | int = "last",
) -> dict[str, Any]:
    """Write a run's replay as a new Minari dataset. Return its `path`, `episodes` and `steps`.

    Args:
        run: the run's folder.
        dataset: a Minari id that is not taken, such as "pendulum/expert-v0".
        episodes: write this many fresh greedy episodes of the policy, and not the replay.
        seed: decides those episodes.
        checkpoint: "last", "best" or a step. The best and the snapshots hold no replay.
    """
    folder = dataset_folder(dataset)
    require(not folder.exists(), f"The dataset {dataset} exists in {folder}. Name another version.")
    if episodes is None:
        loaded = load_run(run, checkpoint)
        require(hasattr(loaded.agent, "replay_steps"), f"{run} keeps no replay. {_REMEDY}")
        stored = _split(
            loaded.agent.replay_steps(loaded.state), loaded.spec, f"The replay of {run}"
        )
        source = f"The replay at step {loaded.step}."
        return _write(dataset, stored, loaded.config, loaded.spec, source)

    require_evaluation(episodes, seed)
    config, spec, agent, (step, _, params) = open_run(run, checkpoint)
    evaluator = Evaluator(config, agent, episodes)
    with contextlib.closing(evaluator.envs):
        played = evaluator.play(params, evaluation_key(seed, during_training=False), {})
        return _write(dataset, played, config, spec, f"Greedy episodes at step {step}.")


def _split(steps: Step, spec: EnvSpec, subject: str) -> Iterator[Step]:
    require(len(steps.reward), f"{subject} is empty at this checkpoint. {_REMEDY}")
    shapes = jax.tree.map(np.shape, (index(steps.obs, 0), zeros(spec.observation_space)))
    require(shapes[0] == shapes[1], f"{subject} holds only shrunken observations. {_REMEDY}")
    pieces = np.split(np.arange(len(steps.reward)), np.flatnonzero(steps.first)[1:])
    return (index(steps, piece) for piece in pieces)


def _write(
    dataset: str, episodes: Iterable[Step], config: RunConfig, spec: EnvSpec, source: str
) -> dict[str, Any]:
    """Write the dataset beside its place, and move it there once it is whole."""
    minari, folder = import_minari(), dataset_folder(dataset)
    root, namespace = minari.storage.get_dataset_path(), dataset.rpartition("/")[0]
    with writing_to(folder), tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
        (partial := Path(scratch, "dataset")).mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            partial / "data",
            spec.observation_space,
            spec.action_space,
            _registered_spec(config.env),
            jpeg_encoding=False,
        )
        storage.update_metadata(
            {
                "dataset_id": dataset,
                "minari_version": minari.__version__,
                "algorithm_name": config.agent["id"].rpartition(":")[2],
                "description": f"{source} The environment is {Path(config.env.id).name}.",
                ACTION_REPEAT: spec.action_repeat,
            }
        )
        buffer = minari.data_collector.EpisodeBuffer
        storage.update_episodes(buffer(**_fields(episode, spec)) for episode in episodes)
        result = {"path": folder, "episodes": storage.total_episodes, "steps": storage.total_steps}
        if namespace and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        partial.rename(folder)
    return result


def _fields(episode: Step, spec: EnvSpec) -> dict[str, Any]:
    """Lay out an episode as Minari does, with T + 1 observations and infos."""

    def in_own_dtypes(space: gymnasium.Space, values: PyTree) -> PyTree:
        pairs = zip(leaf_values(space, values), leaf_spaces(space), strict=True)
        return nest(space, [np.asarray(x, part.dtype) for x, part in pairs])

    obs = jax.tree.map(lambda a, b: np.concatenate([a[:1], b]), episode.obs, episode.next_obs)
    reported = {name: x for name, x in episode.info.items() if not np.isnan(x).all()}
    return {
        "observations": in_own_dtypes(spec.observation_space, obs),
        "actions": in_own_dtypes(spec.action_space, episode.action),
        "rewards": np.asarray(episode.reward, float),
        "terminations": episode.terminated,
        "truncations": episode.truncated,
        "infos": {name: np.append(0, np.nan_to_num(x)) for name, x in reported.items()},
    }


def _registered_spec(config: EnvConfig) -> gymnasium.envs.registration.EnvSpec | None:
    """Return what `recover_environment` needs, if Gymnasium alone can make the same environment."""
    spec = gymnasium.registry.get(config.id.rpartition(":")[2])
    is_plain = config.action_repeat == config.frame_stack == 1
    is_plain &= not (config.pixels or config.simulator)
    if not (spec and is_plain and isinstance(spec.entry_point, str)):
        return None
    limit = config.time_limit or spec.max_episode_steps
    return dataclasses.replace(spec, kwargs=spec.kwargs | config.kwargs, max_episode_steps=limit)
