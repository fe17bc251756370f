"""A dataset's spaces and observations, turned into those that a run's agent gets."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, index
from jaxrl_hier.core._images import frames_shape, is_image
from jaxrl_hier.core._spaces import is_supported, leaf_spaces, leaf_values, nest
from jaxrl_hier.core._trees import stack
from jaxrl_hier.envs import FrameStack, Pixels
from jaxrl_hier.envs._adapters.families import minigrid
from jaxrl_hier.envs._adapters.wrappers import layers
from jaxrl_hier.envs._checks import ObservationReader, describe_space
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._datasets.recorded import SPACES, Recorded
from jaxrl_hier.run._datasets.store import stored_name
from jaxrl_hier.run._engine.make_env import open_env


def open_unrendered(config: EnvConfig) -> gymnasium.Env:
    """Make a run's environment with its own observations, to ask about it."""
    return open_env(dataclasses.replace(config, pixels=None))


def require_own_units(dataset: Recorded, config: EnvConfig) -> None:
    """Refuse data that was recorded through a normalising wrapper which the environment lacks."""
    for name in sorted(dataset.wrappers() & {"NormalizeObservation", "NormalizeReward"}):
        with open_unrendered(config) as env:
            require(
                any(type(layer).__name__ == name for layer in layers(env)),
                f"The dataset {dataset.name} was recorded through {name}, so its numbers are not "
                f"those of {config.id}. Record it with the DataCollector inside that wrapper.",
            )


def recorded_spaces(dataset: Recorded, config: EnvConfig) -> list[Space]:
    """Return a dataset's two spaces. If it names the run's environment instead, that has them."""
    if missing := [kind for kind in SPACES if kind not in dataset.spaces]:
        named = dataset.env_spec()
        with open_unrendered(config) as env:
            own = env.unwrapped.spec
            require(
                own and _task(named) == _task(vars(own)),
                f"The dataset {dataset.name} does not state its {' or '.join(missing)}, and names "
                f"another environment than {config.id}. To ask that one would run its code, "
                f"{named.get('entry_point')!r} and any wrappers. If you trust it, load the dataset "
                "with Minari, and use the copy that minari.combine_datasets([dataset], NEW_ID) "
                "makes.",
            )
            return [dataset.spaces.get(kind, getattr(env, kind)) for kind in SPACES]
    return [dataset.spaces[kind] for kind in SPACES]


def _task(spec: dict[str, Any]) -> str:
    kwargs = spec.get("kwargs")
    kwargs = kwargs | {"render_mode": None} if isinstance(kwargs, dict) else kwargs
    parts = spec.get("id"), spec.get("entry_point"), kwargs, spec.get("additional_wrappers") or ()
    return json.dumps(parts, sort_keys=True, default=repr)


class SpaceReader:
    """Checks an episode's observations or actions, and converts them as an environment's are."""

    def __init__(
        self, dataset: str, kind: str, stored: Space, own: Space, config: EnvConfig
    ) -> None:
        """Refuse a `stored` "observation" or "action" space that cannot become the run's `own`."""
        self._kind, self._stored, self._own = kind, stored, own
        self._fields = ObservationReader(own, f"The {kind}").fields
        self._space = _renamed(own, stored, stored, _as_space)
        self._adapters: gymnasium.Env | None = None
        if kind == "observation" and _images(self._space) and not _is_alike(self._space, own):
            self._adapters = _image_adapters(_Tape(self._space), own, config)
        require(
            _is_alike(self._adapters.observation_space if self._adapters else self._space, own),
            f"The {kind}_space of the dataset {dataset} does not match that of {config.id}.\n"
            f"  dataset:     {describe_space(stored)}\n  environment: {describe_space(own)}\n"
            "Train with the environment, wrappers and env settings that recorded it.",
        )

    def __call__(self, values: PyTree, count: int) -> PyTree:
        """Return arrays `[count, ...]`."""
        values = _renamed(self._own, self._stored, values)
        for part in leaf_values(self._space, values):
            require_count(f"{self._kind}s", part, count)
        if self._adapters:
            first, _ = self._adapters.reset(options={"observations": values, "count": count})
            values = stack([first, *(self._adapters.step(None)[0] for _ in range(count - 1))])
        pairs = zip(self._fields, leaf_values(self._own, values), strict=True)
        return nest(self._own, [field.stack(x) for field, x in pairs])


def require_count(name: str, values: Any, count: int) -> None:
    shape = np.shape(values)
    require(
        shape[:1] == (count,),
        f"It has {name} of shape {shape}, where its length asks for {(count, *shape[1:])}.",
    )


class _Tape(gymnasium.Env):
    """Shows recorded observations in turn, so that an environment's wrappers can work on them."""

    def __init__(self, space: Space) -> None:
        self.observation_space = space
        self._rest: Iterator[PyTree] = iter(())

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._rest = (index(options["observations"], i) for i in range(options["count"]))
        return next(self._rest), {}

    def step(self, action: None) -> Any:
        return next(self._rest), 0.0, False, False, {}


def _image_adapters(env: gymnasium.Env, own: Space, config: EnvConfig) -> gymnasium.Env:
    """Resize and stack images as the run does. Those that were shrunken are not enlarged again."""
    stored, wanted = (_images(x) for x in (env.observation_space, own))
    if config.pixels and wanted and stored != wanted:
        with open_unrendered(config) as actual:
            unresized = _images(actual.observation_space)
        side = wanted[0][0]
        if stored == unresized or (not unresized and min(map(min, stored)) >= side):
            env = Pixels(env, side)
    elif isinstance(config.pixels, int):  # This gives grey images their channel.
        env = Pixels(env, config.pixels)
    return FrameStack(env, config.frame_stack) if config.frame_stack > 1 else env


def _images(space: Space) -> list[tuple[int, ...]]:
    """Return the heights and widths of a space's images, in order of size."""
    return sorted(frames_shape(x)[1:3] for x in leaf_spaces(space) if is_image(x))


def _renamed(
    own: Space | None, stored: Space, values: PyTree, wrap: Callable[[Any], Any] = lambda x: x
) -> PyTree:
    """Give the entries of dicts their names in `own`, and drop the text that no agent reads."""
    if isinstance(own, spaces.Dict) and isinstance(stored, spaces.Dict):
        keys = {stored_name(key): key for key in own} | {key: key for key in own}
        kept = {name: keys.get(name, name) for name in stored if is_supported(stored[name])}
        return wrap(
            {
                key: _renamed(own.spaces.get(key), stored[name], values[name], wrap)
                for name, key in kept.items()
            }
        )
    if isinstance(own, spaces.Tuple) and isinstance(stored, spaces.Tuple):
        parts = itertools.zip_longest(own.spaces[: len(stored)], stored, values)
        return wrap(tuple(_renamed(*part, wrap) for part in parts))
    return values


def _as_space(parts: Any) -> Space:
    return spaces.Tuple(parts) if isinstance(parts, tuple) else spaces.Dict(list(parts.items()))


def _is_alike(stored: Space, own: Space) -> bool:
    """Compare spaces, apart from the width of their numbers and whether codes are declared so."""
    if isinstance(stored, spaces.Dict) and isinstance(own, spaces.Dict):
        return set(stored) == set(own) and all(_is_alike(stored[x], own[x]) for x in own)
    if isinstance(stored, spaces.Tuple) and isinstance(own, spaces.Tuple):
        return len(stored) == len(own) and all(map(_is_alike, stored, own))
    if isinstance(own, spaces.MultiDiscrete) and minigrid.grid_space(stored) == own:
        return True
    if stored.shape != own.shape or (limits := _limits(stored)) is None:
        return False
    is_float = [np.dtype(x.dtype).kind == "f" for x in (stored, own)]
    tolerance = 1e-5 if all(is_float) else 0
    return is_float[0] == is_float[1] and np.allclose(limits, _limits(own), rtol=tolerance)


def _limits(space: Space) -> Any:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return space.start, np.int64(space.start) + count - 1
    return None
