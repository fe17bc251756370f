"""An action mask, from wherever and in whatever form a task gives it, as one flat array."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Literal, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree, index
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.core._spaces import (
    choice_sizes,
    first_choice,
    is_continuous,
    is_supported,
    leaf_spaces,
    leaf_values,
    nest,
)
from jaxrl_hier.envs._checks import Field, as_info, describe_space, refuse

Source: TypeAlias = Literal["observation", "method", "info"]
SOURCE_NAMES = {
    "observation": 'obs["action_mask"]',
    "method": "action_masks()",
    "info": 'info["action_mask"]',
}
WITHOUT_MASKS = "To ignore the mask, set env.action_masks to false."


class UnexpectedMaskError(UsageError):
    """An `info` holds a mask, in a task that was taken to have none."""


def has_choices(space: Space) -> bool:
    """Tell whether an action space has a discrete part, to which a mask could apply."""
    return is_supported(space) and not all(map(is_continuous, leaf_spaces(space)))


def space_with_mask(observation_space: Space, action_space: Space) -> spaces.Dict:
    """Return the space of the observations that `with_mask` makes."""
    is_dict = isinstance(observation_space, spaces.Dict)
    parts: Any = observation_space.spaces if is_dict else {"observation": observation_space}  # type: ignore[attr-defined]
    mask = spaces.MultiBinary(sum(choice_sizes(action_space)))
    return spaces.Dict([*{**parts, ACTION_MASK: mask}.items()])


def with_mask(obs: PyTree, mask: Any) -> dict[str, Any]:
    """Put a flat mask into an observation. One that is no dict goes under "observation"."""
    return {**(obs if isinstance(obs, Mapping) else {"observation": obs}), ACTION_MASK: mask}


class MaskField:
    """Converts an action space's masks to int8 `[sum(choice_sizes)]`, or refuses them.

    A mask is one array, or a tuple or dict of the parts' masks, in which None allows everything.
    Only an episode's last state may leave a part without a legal choice.
    """

    def __init__(self, space: Space, name: str) -> None:
        self._space, self._sizes = space, choice_sizes(space)
        self._starts, self.size = np.cumsum((0, *self._sizes[:-1])), sum(self._sizes)
        self.name = name
        self._form = (
            f"{self.size} flags of 0 or 1, one for each value of each discrete entry of "
            f"{describe_space(space)}"
        )
        self.expected = f"{self._form}, and allow an action in every state but an episode's last"
        self._flags = Field(name, self._form, np.int8, (self.size,), (0, 1))

    def __call__(self, mask: Any, is_last: bool = False) -> np.ndarray:
        """Return a converted copy, on the host."""
        flags = np.array(self._flags(self._flat(mask, np)))
        if not (is_last or np.maximum.reduceat(flags, self._starts).all()):
            self._refuse_dead_end(flags)
        return flags

    def rows(self, masks: Any, rows: tuple[int, ...]) -> np.ndarray:
        """Convert one mask, or if there are `rows`, a sequence with a mask for each.

        A tuple or dict of the parts' masks `[N, ...]` is a batch too, as Gymnasium makes them.
        """
        if not rows:
            return self(masks)
        each = list(masks) if np.iterable(masks) else []
        parts = jax.tree.leaves(masks) if isinstance(masks, tuple | Mapping) else ()
        if parts and all(np.ndim(x) > 1 and len(x) == rows[0] for x in parts):
            require(
                isinstance(masks, Mapping) or len(masks) != rows[0] or len(masks) == 1,
                f"{self.name} is a tuple that could hold rows or parts. Give one array of the "
                f"shape [{rows[0]}, {self.size}].",
            )
            each = [index(masks, row) for row in range(rows[0])]
        require(len(each) == rows[0], f"{self.name} must have the batch's {rows[0]} rows.")
        return np.array([*map(self, each)])

    def traced(self, mask: Any, is_last: Any) -> tuple[Any, Any]:
        """Convert under `jit`, which cannot raise for a value. Also return whether it was kept."""
        flags, kept = self._flags.traced(self._flat(mask, jnp))
        counts = jnp.cumsum(flags, dtype=jnp.int32)[self._starts + self._sizes - 1]
        return flags, kept & (is_last | (jnp.diff(counts, prepend=0) > 0).all())

    def sample(self, space: Space, flags: np.ndarray) -> PyTree:
        """Draw a legal action with the generator of an environment's own action `space`."""
        blocks = iter(np.split(flags, self._starts[1:]))

        def legal(part: Space, drawn: Any) -> Any:
            if is_continuous(part):
                return drawn
            start = first_choice(part)
            choices = [space.np_random.choice(np.flatnonzero(next(blocks))) for _ in start.flat]
            return (start + np.reshape(choices, start.shape)).astype(part.dtype)[()]

        return nest(space, map(legal, leaf_spaces(space), leaf_values(space, space.sample())))

    def _flat(self, mask: Any, xp: ModuleType) -> Any:
        if type(mask) is np.ndarray and mask.shape == (self.size,):
            return mask
        try:
            if mask is not None:
                return xp.concatenate(_pieces(mask, self._space, self._sizes, xp))
        except (LookupError, TypeError, ValueError):
            pass
        refuse(self.name, self._form, mask)

    def _refuse_dead_end(self, flags: np.ndarray) -> NoReturn:
        entry = np.maximum.reduceat(flags, self._starts).argmin()
        what = "action" if len(self._sizes) == 1 else f"value of the action's entry {entry}"
        raise UsageError(
            f"{self.name} forbids every {what}, in a state that is not its episode's last. End the "
            "episode there, or allow an action that does nothing."
        )


def _pieces(mask: Any, space: Space | None, sizes: tuple[int, ...], xp: ModuleType) -> list[Any]:
    """Return a mask's flat arrays in the order of the space, or raise if they do not fit it."""
    if mask is None:
        return [xp.ones(sum(sizes), bool)]
    if isinstance(mask, Mapping):
        if not isinstance(space, spaces.Dict):
            raise TypeError
        parts = [(mask[name], part) for name, part in space.items() if has_choices(part)]
    elif not (isinstance(mask, tuple | list) and any(map(_is_part, mask))):
        return [xp.asarray(mask).reshape(sum(sizes))]
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        children = [*space.values()] if isinstance(space, spaces.Dict) else [*space]
        if len(mask) != len(children):  # It may leave out the continuous parts.
            children = [*filter(has_choices, children)]
        if len(mask) != len(children):
            return _pieces(mask, None, sizes, xp)
        parts = [pair for pair in zip(mask, children, strict=True) if has_choices(pair[1])]
    else:  # Each item is an entry, or a row of them.
        rows = zip(mask, np.reshape(sizes, (len(mask), -1)).tolist(), strict=True)
        return [x for own, row in rows for x in _pieces(own, None, tuple(row), xp)]
    return [x for own, part in parts for x in _pieces(own, part, choice_sizes(part), xp)]


def _is_part(item: Any) -> bool:
    return item is None or isinstance(item, tuple | list | Mapping) or np.ndim(item) > 0


class MaskReader:
    """Takes each state's mask from where its task gives it.

    With no `source`, the task's reset gave none, and a mask that appears later is refused.
    """

    def __init__(self, action_space: Space, source: Source | None) -> None:
        self.source = source
        if source:
            self.field = MaskField(action_space, f"The action mask in {SOURCE_NAMES[source]}")

    def pick(self, obs: PyTree, info: Any, method: Callable[[], Any] | None = None) -> Any:
        """Return a state's mask as it was given, or None if it has none."""
        if self.source == "method":
            assert method
            return method()
        if self.source == "observation":
            return obs.get(ACTION_MASK) if isinstance(obs, Mapping) else None
        mask = as_info(info).get(ACTION_MASK)
        if not self.source and mask is not None:
            raise UnexpectedMaskError(
                'The environment gave info["action_mask"], but not at its first reset. Every reset '
                f"must give it too: a JaxEnv's returns (state, observation, info). {WITHOUT_MASKS}"
            )
        return mask

    def __call__(
        self,
        obs: PyTree,
        info: Any,
        method: Callable[[], Any] | None = None,
        *,
        terminated: bool = False,
        truncated: bool = False,
    ) -> np.ndarray | None:
        """Return a state's flat mask, on the host. A terminal state needs to give none."""
        mask = self.pick(obs, info, method)
        if not self.source:
            return None
        if mask is None and terminated:
            return np.zeros(self.field.size, np.int8)
        return self.field(mask, terminated or truncated)
