"""`export`: a run's replay, or fresh episodes of its policy, as a Minari dataset."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import EnvSpec, PyTree, Step, index, zeros
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.run._analysis.load import load_run, open_run, require_evaluation
from jaxrl_hier.run._config.schema import RunConfig
from jaxrl_hier.run._datasets.hdf5 import append_episodes
from jaxrl_hier.run._datasets.recovery import recoverable_spec
from jaxrl_hier.run._datasets.staging import require_free, staged
from jaxrl_hier.run._datasets.store import (
    ACTION_REPEAT,
    dataset_folder,
    import_minari,
    stored_name,
)
from jaxrl_hier.run._engine.evaluator import Evaluator, evaluation_key

_REMEDY = "Export fresh episodes of its policy, with --episodes N."


def export(
    run: str | os.PathLike[str],
    dataset: str,
    *,
    episodes: int | None = None,
    seed: int = 0,
    checkpoint: str | int = "last",
    trust: bool = False,
) -> dict[str, Any]:
    """Write a run's replay as a new Minari dataset. Return its `path`, `episodes` and `steps`.

    Args:
        run: the run's folder.
        dataset: a Minari id that is not taken, such as "pendulum/expert-v0".
        episodes: write this many fresh episodes, as `evaluate` runs them, and not the replay.
        seed: decides those episodes.
        checkpoint: "last", "best" or a step. The best and the snapshots hold no replay.
        trust: run the code that the run names from now on, as for `load_run`.
    """
    require_free(dataset)
    if episodes is None:
        loaded = load_run(run, checkpoint, trust=trust)
        require(hasattr(loaded.agent, "replay_steps"), f"{run} keeps no replay. {_REMEDY}")
        stored = _split(
            loaded.agent.replay_steps(loaded.state), loaded.spec, f"The replay of {run}"
        )
        writer = _Writer(loaded.config, loaded.spec)
        return writer.write(dataset, stored, f"The replay at step {loaded.step}.")

    require_evaluation(episodes, seed)
    config, spec, agent, (step, _, params) = open_run(run, checkpoint, trust=trust)
    writer, evaluator = _Writer(config, spec), Evaluator(config, agent, episodes)
    with contextlib.closing(evaluator.envs):
        fresh = evaluator.run_episodes(params, evaluation_key(seed, during_training=False), {})
        kind = "Sampled" if config.eval.sample else "Greedy"
        return writer.write(dataset, fresh, f"{kind} episodes at step {step}.")


def _split(steps: Step, spec: EnvSpec, subject: str) -> Iterator[Step]:
    require(len(steps.reward), f"{subject} is empty at this checkpoint. {_REMEDY}")
    shapes = jax.tree.map(np.shape, (index(steps.obs, 0), zeros(spec.observation_space)))
    require(shapes[0] == shapes[1], f"{subject} holds only shrunken observations. {_REMEDY}")
    starts = np.flatnonzero(steps.first[1:] | steps.done[:-1]) + 1
    return (index(steps, piece) for piece in np.split(np.arange(len(steps.reward)), starts))


class _Writer:
    """Writes a run's episodes in Minari's layout."""

    def __init__(self, config: RunConfig, spec: EnvSpec) -> None:
        self._config, self._spec, self._minari = config, spec, import_minari()
        self._spaces = _stored_space(spec.observation_space), _stored_space(spec.action_space)
        self._env_spec = recoverable_spec(config.env, *self._spaces)

    def write(self, dataset: str, episodes: Iterable[Step], source: str) -> dict[str, Any]:
        folder, repeat = dataset_folder(dataset), self._spec.action_repeat
        metadata = {
            "dataset_id": dataset,
            "minari_version": self._minari.__version__,
            "algorithm_name": self._config.agent["id"].rpartition(":")[2],
            "description": f"{source} The environment is `{Path(self._config.env.id).name}`, with "
            f"an action repeat of {repeat}.",
        }
        with _explaining_full_disk(folder), staged(dataset) as partial:
            storage = self._minari.dataset.minari_storage.MinariStorage.new(
                partial / "data", *self._spaces, self._env_spec, jpeg_encoding=False
            )
            storage.update_metadata(metadata)
            append_episodes(storage, map(self._buffer, episodes))
            counts = {"episodes": storage.total_episodes, "steps": storage.total_steps}
        return {"path": folder} | counts

    def _buffer(self, episode: Step) -> Any:
        """Lay out an episode with T + 1 observations and infos. One that was cut is truncated."""

        def stored(own: Space, space: Space, values: PyTree) -> PyTree:
            pairs = zip(leaf_values(own, values), leaf_spaces(space), strict=True)
            return nest(space, [np.asarray(x, part.dtype) for x, part in pairs])

        obs = jax.tree.map(lambda a, b: np.concatenate([a[:1], b]), episode.obs, episode.next_obs)
        truncated = np.array(episode.truncated)
        truncated[-1] |= not episode.terminated[-1]
        infos = {
            name: np.insert(np.nan_to_num(x), 0, 0, axis=0)
            for name, x in zip(_stored_names(episode.info), episode.info.values(), strict=True)
            if not np.isnan(x).all()
        }
        infos[ACTION_REPEAT] = np.full(len(truncated) + 1, self._spec.action_repeat, np.int32)
        return self._minari.data_collector.EpisodeBuffer(
            observations=stored(self._spec.observation_space, self._spaces[0], obs),
            actions=stored(self._spec.action_space, self._spaces[1], episode.action),
            rewards=np.asarray(episode.reward, float),
            terminations=np.asarray(episode.terminated),
            truncations=truncated,
            infos=infos,
        )


def _stored_space(space: Space) -> Space:
    """Return the space with keys that HDF5 can hold."""
    if isinstance(space, spaces.Dict):
        parts = map(_stored_space, space.values())
        return spaces.Dict(list(zip(_stored_names(space), parts, strict=True)))
    return spaces.Tuple(map(_stored_space, space)) if isinstance(space, spaces.Tuple) else space


def _stored_names(keys: Iterable[Any]) -> list[str]:
    names: dict[str, Any] = {}
    for key in keys:
        other = names.setdefault(name := stored_name(key), key)
        require(other == key, f"A dataset would hold {other!r} and {key!r} as {name}. Rename one.")
    return list(names)


@contextlib.contextmanager
def _explaining_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno,
            f"{os.strerror(error.errno)}, so {folder} was not written. Make room, export fewer "
            "episodes, or set MINARI_DATASETS_PATH to another disk.",
        ) from error
