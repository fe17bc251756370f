"""`--data`: a Minari dataset or a log, checked as a run's environment is and laid out as steps."""

import contextlib
import functools
import hashlib
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.nested import Settings, merge
from jaxrl_hier.core import Agent, EnvSpec, PyTree, Step, index
from jaxrl_hier.core._protocol import ACTION_MASK, HELD_STEPS
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.envs._adapters.families import minigrid
from jaxrl_hier.envs._checks import (
    REWARD,
    TERMINATED,
    TRUNCATED,
    Field,
    InfoReader,
    WrongValueError,
    describe_space,
)
from jaxrl_hier.envs._goal_info import read_entries
from jaxrl_hier.envs._masks import WITHOUT_MASKS, MaskField, space_with_mask, with_mask
from jaxrl_hier.run._config.schema import IN_MEMORY, NO_ENV, EnvConfig, RunConfig, is_file_name
from jaxrl_hier.run._datasets.adapt import (
    SpaceReader,
    recorded_spaces,
    require_count,
    require_own_units,
)
from jaxrl_hier.run._datasets.recorded import SPACES, Recorded
from jaxrl_hier.run._datasets.store import ACTION_REPEAT, stored_name
from jaxrl_hier.run._logs.log import Log, real_steps
from jaxrl_hier.run._logs.spaces import action_space, in_space, observation_space


class Dataset(NamedTuple):
    steps: Step | None = None
    """`[N, 1]`: the episodes, end to end."""
    digest: str | None = None
    """This hash of the steps tells whether the data has changed."""


def with_repeat_of_data(explicit: Settings) -> Settings:
    """Hold actions as long as the dataset did, unless the user has set `env.action_repeat`."""
    if not isinstance(name := explicit.get("data"), str):
        return explicit
    if name == IN_MEMORY or is_file_name(name):
        return explicit
    dataset, first = Recorded(name), None
    if len(dataset.spaces) == len(SPACES):
        first = next(dataset.episodes(*dataset.spaces.values(), first=1), None)
    return merge({"env.action_repeat": min(dataset.action_repeats(first))}, explicit)


def spaces_of_data(config: RunConfig, log: Log | None) -> list[Space]:
    """Return the observation and action spaces of a run's `log`, or else of its Minari dataset."""
    if log:
        actions = action_space(log.action, finds_switches=bool(config.table))
        return [observation_space(log.obs), actions]
    dataset = Recorded(config.data or "")
    require(
        len(dataset.spaces) == len(SPACES),
        f"The dataset {dataset.name} does not state its spaces. Name its environment with --env.",
    )
    return [dataset.spaces[kind] for kind in SPACES]


def read_dataset(config: RunConfig, agent: Agent, spec: EnvSpec, log: Log | None) -> Dataset:
    """Return a run's `log` or any Minari dataset as steps, or refuse data that does not fit."""
    if (name := config.data) is None:
        return Dataset()
    require(
        hasattr(agent, "prepare_data"),
        f"{type(agent).__name__} cannot learn from a dataset. Leave out --data, or use sac, "
        "sac-her, td3, uvf, value-plan, planet or hiro-explore.",
    )
    if log:
        require(
            config.fit or log.reward is not None,
            f"There are no rewards in {log.name}, and training needs them. Only fit does without.",
        )
        name, steps = log.name, real_steps(log, needs_outcomes=hasattr(agent, "dynamics"))
        steps = _logged_steps(name, steps, spec)
    else:
        name, steps = f"the dataset {name}", _recorded_steps(name, config, spec)

    digest = hashlib.sha256()
    own = steps._replace(info={name: steps.info[name] for name in spec.signals})
    for array in jax.tree.leaves(own):
        digest.update(np.ascontiguousarray(array).data)
    action = _in_bounds(steps.action, spec.action_space, name)
    return Dataset(steps._replace(action=action), digest.hexdigest())


def _logged_steps(name: str, steps: Step, spec: EnvSpec) -> Step:
    require(not spec.signals, f"env.signals needs a Minari dataset, since {name} has no infos.")
    obs, next_obs = (
        in_space(f"The observations of {name}", x, spec.observation_space)
        for x in (steps.obs, steps.next_obs)
    )
    action = in_space(f"The actions of {name}", steps.action, spec.action_space)
    entries = read_entries({HELD_STEPS: spec.action_repeat}, spec.goal_info)
    info: PyTree = {key: np.full(len(steps.reward), x, np.float32) for key, x in entries.items()}
    return index(
        steps._replace(obs=obs, action=action, next_obs=next_obs, info=info), np.s_[:, None]
    )


def _recorded_steps(name: str, config: RunConfig, spec: EnvSpec) -> Step:
    dataset = Recorded(name)
    stored = recorded_spaces(dataset, config.env)
    if config.env.id == NO_ENV:  # The user may have given other bounds.
        stored[1] = spec.action_space
    else:
        require_own_units(dataset, config.env)
    read = _EpisodeReader(name, stored, spec, config.env)
    episodes, repeats = [], set()
    for episode in dataset.episodes(*stored):
        with _blaming(f"Episode {episode.id} of the dataset {name}"):
            episodes.append(read(episode))
        repeats |= dataset.action_repeats(episode)
    require(episodes, f"The dataset {name} has no steps.")
    require(
        len(repeats) == 1,
        f"The dataset {name} joins parts with the action repeats {sorted(repeats)}, and a run has "
        "only one. Combine only datasets that have the same repeat.",
    )
    (repeat,) = repeats
    require(
        repeat == spec.action_repeat,
        f"The dataset {name} has an action repeat of {repeat}, but this run has "
        f"{spec.action_repeat}. Train with --env.action_repeat {repeat}.",
    )
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:, None], *episodes)


class _EpisodeReader:
    """Turns one of Minari's episodes into steps `[T]`, in the dtypes of the agent's own."""

    def __init__(self, name: str, stored: list[Space], spec: EnvSpec, config: EnvConfig) -> None:
        observed = space_with_mask(stored[0], spec.action_space) if spec.masked else stored[0]
        self._obs = SpaceReader(name, "observation", observed, spec.observation_space, config)
        self._action = SpaceReader(name, "action", stored[1], spec.action_space, config)
        self._spec, self._signals, self._info = spec, spec.signals, InfoReader(spec.signals)
        self._is_minigrid = minigrid.has_minigrid_id(config.id.rpartition(":")[2])

    def __call__(self, episode: Any) -> Step:
        length = len(episode.rewards)

        def checked(field: Field, name: str, values: Any) -> Any:
            require_count(name, values, length)
            return field.stack(values)

        obs = episode.observations
        if self._spec.masked:
            obs = with_mask(obs, self._masks(episode, length + 1))
        obs = self._obs(obs, length + 1)
        reward = checked(REWARD, "rewards", episode.rewards)
        terminated = checked(TERMINATED, "terminations", episode.terminations)
        truncated = checked(TRUNCATED, "truncations", episode.truncations)
        truncated[-1] |= not terminated[-1]
        infos = _infos_of_steps(episode, self._signals)
        if self._is_minigrid:
            infos = minigrid.with_success(infos, reward)
        signals = self._info.select(infos)
        steps = Step(
            obs=index(obs, slice(-1)),
            action=self._action(episode.actions, length),
            reward=reward,
            next_obs=index(obs, slice(1, None)),
            terminated=terminated,
            truncated=truncated,
            first=np.roll(terminated | truncated, 1),
            info={
                x: checked(self._info.fields[x], f"infos of {x}", signals[x]) for x in self._signals
            },
        )
        for field, array in named_leaves(steps):
            require(np.isfinite(array).all(), f"It has a NaN or an infinity in its {field}.")
        return steps._replace(info=self._derived(infos, length) | steps.info)

    def _masks(self, episode: Any, count: int) -> np.ndarray:
        """Return the flat action masks `[count, N]` in an episode's observations or infos."""
        holders = [x for x in (episode.observations, episode.infos) if isinstance(x, dict)]
        masks = next((x[ACTION_MASK] for x in holders if ACTION_MASK in x), None)
        require(
            masks is not None,
            'The task has an action mask, but no "action_mask" is in its observations or infos. '
            f"Minari's DataCollector needs record_infos=True. {WITHOUT_MASKS}",
        )
        for part in jax.tree.leaves(masks):
            require_count("action masks", part, count)
        read = MaskField(self._spec.action_space, "The action mask")
        return np.stack([read(index(masks, t), t == count - 1) for t in range(count)])

    def _derived(self, infos: dict[str, Any], length: int) -> dict[str, PyTree]:
        """Return what hindsight reads of the steps. It does without what was not recorded."""
        if not (names := self._spec.goal_info):
            return {}
        arrays = {name: x for name, x in infos.items() if np.shape(x)[:1] == (length,)}
        arrays.setdefault(HELD_STEPS, np.full(length, self._spec.action_repeat))
        rows = [read_entries(index(arrays, t), names) for t in range(length)]
        return {name: np.array([row[name] for row in rows], np.float32) for name in names}


def _infos_of_steps(episode: Any, signals: tuple[str, ...]) -> dict[str, Any]:
    """Return all of an episode's infos as recorded, `[T, ...]`, without any of the reset."""
    length = len(episode.rewards)
    infos = {name: x for name, x in episode.infos.items() if name != ACTION_REPEAT}
    for name in set(signals) - set(infos):
        if stored_name(name) in infos:
            infos[name] = infos.pop(stored_name(name))
        else:  # Minari's own collector nests the parts of a name with slashes.
            with contextlib.suppress(LookupError):
                infos[name] = functools.reduce(operator.getitem, name.split("/"), infos)
    return jax.tree.map(lambda x: x[1:] if np.shape(x)[:1] == (length + 1,) else x, infos)


@contextlib.contextmanager
def _blaming(episode: str) -> Iterator[None]:
    """Lay a refusal on the dataset, and not on the environment."""
    try:
        yield
    except UsageError as error:
        cause = str(error)
        if isinstance(error, WrongValueError):
            cause = "{} must be {}, but the dataset has {}.".format(*error.args)
        raise UsageError(f"{episode} does not fit this run. {cause} Correct the dataset.") from None


def _in_bounds(actions: PyTree, space: Space, name: str) -> PyTree:
    """Refuse actions outside their box, unless only rounding has put them there."""

    def clipped(part: Space, action: np.ndarray) -> np.ndarray:
        if not isinstance(part, spaces.Box):
            return action
        inside = np.clip(action, part.low, part.high).astype(action.dtype)
        is_near = np.isclose(inside, action, rtol=1e-5 * (action.dtype.kind == "f"), atol=1e-6)
        if not is_near.all():
            raise UsageError(
                f"{re.sub('^the ', 'The ', name)} has the action {action[~is_near][0]:g}, outside "
                f"{describe_space(part)}. Record the actions as the environment applied them: "
                "clipped, if it clips them."
            )
        return inside

    return nest(space, map(clipped, leaf_spaces(space), leaf_values(space, actions)))
