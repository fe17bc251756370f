"""Conversions of what an environment or a dataset gives, which keep each value or refuse it.

The only change that they make to a number is rounding to the precision of its float type.
"""

import decimal
import math
import numbers
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax.typing import DTypeLike

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree, zeros
from jaxrl_hier.core._tracing import is_traced

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_IMMUTABLE_TYPES = (int, float, np.generic, jax.Array)
_INTEGER_TYPES = {int, np.int32, np.int64}
_REAL_TYPES = (numbers.Real, decimal.Decimal, np.bool_)


class WrongValueError(UsageError):
    """A refused value. Its `args` are its name, what was expected, and what was given."""

    def __str__(self) -> str:
        return (
            "{} must be {}, but the environment gave {}. "
            "Correct the environment, or convert the value in a wrapper."
        ).format(*self.args)


def refuse(name: str, expected: str, value: object) -> NoReturn:
    """Raise the error for a value that is not what the environment should give."""
    shape = getattr(value, "shape", None)
    given = reprlib.repr(value)
    if shape is not None and hasattr(value, "dtype"):
        given = f"an array of {value.dtype} with shape {tuple(shape)}"
        if isinstance(value, np.ndarray | np.generic) and value.size <= 6:
            given = f"{reprlib.repr(value.tolist())}, {given}" if shape else repr(value.tolist())
    raise WrongValueError(name, expected, given)


class Field:
    """One array that an environment returns, with the shape and dtype that the agent gets.

    Axes of length 1 may be added or missing. Any `limits` are the lowest and highest values.
    """

    def __init__(
        self,
        name: str,
        expected: str,
        dtype: DTypeLike,
        shape: tuple[int, ...] = (),
        limits: tuple[Any, Any] | None = None,
    ) -> None:
        self.name, self.expected = name, expected
        self._dtype, self._shape, self._limits = np.dtype(dtype), shape, limits

    def __call__(self, value: Any) -> np.ndarray:
        """Return a converted array, on the host. It may be the value itself."""
        return self._converted(self._reshaped(self.as_array(value, np), value), value)

    def stack(self, values: list[Any] | np.ndarray) -> np.ndarray:
        """Convert many values, along a new first axis. Regular ones are checked all at once."""
        if self._limits and not self._shape and set(map(type, values)) <= _INTEGER_TYPES:
            low, high = map(int, self._limits)
            if low <= min(values) and max(values) <= high:
                return np.array(values, self._dtype)
        try:
            batch = np.array(values)
            is_regular = batch.shape[1:] == self._shape and batch.dtype.kind in "biuf"
        except ValueError:
            is_regular = False
        return self._converted(batch, values) if is_regular else np.array([*map(self, values)])

    def rows(self, value: Any, rows: tuple[int, ...]) -> np.ndarray:
        """Convert one value, or a batch of them if there are `rows`."""
        if not rows:
            return self(value)
        array = self.as_array(value, np)
        require(
            array.shape[:1] == rows,
            f"{self.name} must have the batch's {rows[0]} rows, but has the shape {array.shape}.",
        )
        return self.stack(array)

    def batch_shape(self, value: Any) -> tuple[int, ...]:
        """Return the leading axis of a batch of these values, or () for anything else."""
        shape = self.as_array(value, np).shape
        return shape[:1] if shape[1:] == self._shape else ()

    def traced(self, value: Any) -> tuple[jax.Array, Any]:
        """Convert under `jit`, which cannot raise for a value. Also return whether it was kept."""
        if not is_traced(value):
            return jnp.asarray(self(value)), True
        array = self._reshaped(self.as_array(value, jnp), value)
        if not jnp.isdtype(array.dtype, ("bool", "integral", "real floating")):
            refuse(self.name, self.expected, value)
        converted = array.astype(self._dtype)
        if np.can_cast(array.dtype, self._dtype):
            kept = jnp.array(True)
        elif self._dtype.kind == "f":
            kept = jnp.isfinite(converted) == jnp.isfinite(array)
        else:
            kept = (converted.astype(array.dtype) == array) & ((converted < 0) == (array < 0))
        is_in_limits = array.dtype == bool and self is SUCCESS
        if self._limits is not None and not is_in_limits:
            kept &= ~self._outside(converted)
        return converted, kept.all()

    def as_array(self, value: Any, xp: ModuleType) -> Any:
        try:
            return xp.asarray(value)
        except (TypeError, ValueError):
            refuse(self.name, self.expected, value)

    def _converted(self, array: np.ndarray, value: Any) -> np.ndarray:
        converted = array if array.dtype == self._dtype else self._cast(array, value)
        if self._limits is not None and np.count_nonzero(self._outside(converted)):
            self._refuse_entry(array, self._outside(converted))
        return converted

    def _reshaped(self, array: Any, value: Any) -> Any:
        if [n for n in array.shape if n != 1] != [n for n in self._shape if n != 1]:
            refuse(self.name, self.expected, value if array.size <= 6 else array)
        return array.reshape(self._shape)

    def _cast(self, array: np.ndarray, value: Any) -> np.ndarray:
        if array.dtype.kind not in "biuf":
            is_real = array.dtype == object and all(isinstance(x, _REAL_TYPES) for x in array.flat)
            if not (is_real or jnp.issubdtype(array.dtype, jnp.floating)):
                refuse(self.name, self.expected, value)
        try:
            converted = _strict_cast(array, self._dtype)
        except (ArithmeticError, ValueError):
            size = np.abs(array.ravel())
            refuse(self.name, self.expected, array.ravel()[size.argmax()])
        if self._dtype.kind != "f" and np.count_nonzero(converted != array):
            self._refuse_entry(array, converted != array)
        return converted

    def _outside(self, converted: Any) -> Any:
        assert self._limits is not None
        return (converted < self._limits[0]) | (converted > self._limits[1])

    def _refuse_entry(self, array: np.ndarray, wrong: np.ndarray) -> NoReturn:
        refuse(self.name, self.expected, array[wrong][0])


@np.errstate(over="raise", invalid="raise")
def _strict_cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return array.astype(dtype)


def _number_field(name: str) -> Field:
    return Field(name, "one real number within the range of float32", np.float32)


REWARD = _number_field("A reward")
TERMINATED = Field("The flag terminated", "True or False", bool)
TRUNCATED = Field("The flag truncated", "True or False", bool)
SUCCESS = Field(
    "The success in a step's info", "True, False or one number from 0 to 1", np.float32, (), (0, 1)
)


def as_number(field: Field, value: Any) -> Any:
    """Return a float. A NumPy float32 stays one, so that sums of them round as its owner's do."""
    kind = type(value)
    if kind is np.float32:
        return value
    if kind in (float, np.float64, int, bool, np.bool_) and not abs(value) > LARGEST_FLOAT32:
        return float(value)
    field(value)
    number = np.asarray(value).ravel()[0]
    return number if isinstance(number, np.float32) else float(number)


def as_flag(field: Field, value: Any) -> bool:
    return bool(value if type(value) in (bool, np.bool_) else field(value))


def as_info(info: Any) -> Mapping[str, Any]:
    """Return a step's info as a mapping. None and an empty list stand for an empty one."""
    if type(info) is dict or isinstance(info, Mapping):
        return info
    if info is None or (isinstance(info, list | tuple) and not info):
        return {}
    refuse("A step's info", "a dict", info)


def as_frame(frame: Any) -> np.ndarray:
    """Return a rendered frame as a new uint8 `[H, W, 3]`. Grey is repeated, and alpha dropped."""
    name, expected = "A rendered frame", "an array [H, W, 3] of whole numbers from 0 to 255"
    try:
        shape = np.shape(frame)
    except ValueError:
        shape = ()
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
        refuse(name, expected, np.asarray(frame) if shape else frame)
    pixels = np.atleast_3d(Field(name, expected, np.uint8, shape)(np.array(frame)))
    return pixels.repeat(3, -1) if pixels.shape[-1] == 1 else pixels[..., :3]


class InfoReader:
    """Picks from a step's info the `success`, which is NaN if there is none, and the signals."""

    def __init__(self, signals: Sequence[str]) -> None:
        self._signals = [name for name in signals if name != "success"]
        self._required = signals
        own = {name: _number_field(f"info[{name!r}], in env.signals,") for name in self._signals}
        self.fields = {"success": SUCCESS} | own

    def select(self, info: Any) -> dict[str, Any]:
        """Return the values for `fields`, unconverted."""
        info = as_info(info)
        success = info.get("is_success")
        if success is None:
            success = info.get("success")
        values = {"success": math.nan if success is None else success}
        for name in self._required:
            if name not in info:
                raise UsageError(f"env.signals names {name}, but a step's info has {list(info)}.")
        for name in self._signals:
            values[name] = info[name]
        return values

    def __call__(self, info: Any) -> dict[str, Any]:
        """Return the values as numbers, on the host."""
        values = self.select(info)
        for name in self._signals:
            values[name] = as_number(self.fields[name], values[name])
        if type(values["success"]) is not bool:
            values["success"] = success = as_number(SUCCESS, values["success"])
            if success < 0 or success > 1:
                refuse(SUCCESS.name, SUCCESS.expected, success)
        return values


class ObservationReader:
    """Copies observations into the structure and JAX dtypes of their space.

    Entries of a dict that the space does not list are left out. A Box's bounds are not enforced.

    Attributes:
        fields: one for each array, in the space's order.
        is_array: whether the space is neither a Dict nor a Tuple.
    """

    def __init__(self, space: Space, name: str = "The observation") -> None:
        self._name, self._is_dict = name, isinstance(space, spaces.Dict)
        self._parts: dict[Any, ObservationReader] | None = None
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            self._parts = {key: ObservationReader(x, f"{name}[{key!r}]") for key, x in parts}
            self.fields: list[Field] = [x for part in self._parts.values() for x in part.fields]
        else:
            self.fields = [array_field(space, name)]
        self.is_array = self._parts is None

    def __call__(self, obs: PyTree) -> PyTree:
        """Return a converted copy, on the host."""
        pairs = zip(self.fields, self.split(obs, []), strict=True)
        return self._joined(field(x) for field, x in pairs)

    def stack(self, values: list[Any]) -> PyTree:
        """Convert and stack the observations that `split` has put into one list."""
        count = len(self.fields)
        batches = [field.stack(values[i::count]) for i, field in enumerate(self.fields)]
        return self._joined(iter(batches))

    def rows(self, obs: PyTree, rows: tuple[int, ...]) -> PyTree:
        """Convert one observation, or a batch of them if there are `rows`."""
        pairs = zip(self.fields, self.split(obs, []), strict=True)
        return self._joined(field.rows(x, rows) for field, x in pairs)

    def batch_shape(self, obs: PyTree) -> tuple[int, ...]:
        """Return the leading axis of a batch of observations, or () for a single one."""
        return max(map(Field.batch_shape, self.fields, self.split(obs, [])))

    def traced(self, obs: PyTree) -> tuple[PyTree, list[Any]]:
        """Convert under `jit`. Also return, for each of the `fields`, whether it was kept."""
        pairs = zip(self.fields, self.split(obs, []), strict=True)
        results = [field.traced(x) for field, x in pairs]
        return self._joined(x for x, _ in results), [kept for _, kept in results]

    def split(self, obs: PyTree, values: list[Any]) -> list[Any]:
        """Append a value for each field. What an environment may write to again is copied."""
        if self._parts is None:
            if type(obs) is int:
                values.append(obs)
            elif type(obs) is np.ndarray:
                values.append(obs.copy())
            elif isinstance(obs, _IMMUTABLE_TYPES):
                values.append(obs)
            else:
                values.append(self.fields[0].as_array(obs, jnp if is_traced(obs) else np).copy())
            return values
        try:
            if self._is_dict or len(obs) == len(self._parts):
                for key, part in self._parts.items():
                    part.split(obs[key], values)
                return values
        except UsageError:
            raise
        except (LookupError, TypeError, ValueError):
            pass
        expected = f"a tuple of {len(self._parts)}"
        if self._is_dict:
            expected = f"a dict with the keys {list(self._parts)}"
        given = dict.fromkeys(obs, ...) if isinstance(obs, Mapping) else obs
        refuse(self._name, f"{expected}, as its observation_space says", given)

    def _joined(self, arrays: Iterator[Any]) -> PyTree:
        if self._parts is None:
            return next(arrays)
        parts = [part._joined(arrays) for part in self._parts.values()]
        return dict(zip(self._parts, parts, strict=True)) if self._is_dict else tuple(parts)


def array_field(space: Space, name: str) -> Field:
    """Describe the members of a Box, Discrete, MultiDiscrete or MultiBinary space."""
    example = zeros(space)
    dtype, limits = example.dtype, None
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        last = np.minimum(np.int64(space.start) + count - 1, np.iinfo(dtype).max)
        limits = np.asarray(space.start, dtype), np.asarray(last, dtype)
    elif isinstance(space, spaces.MultiBinary):
        limits = np.asarray(0, dtype), np.asarray(1, dtype)
    values = "real numbers" if dtype.kind == "f" else "whole numbers"
    within = f"in {describe_space(space)}" if limits else f"that {dtype} can hold"
    expected = f"{values} {within}, with its space's shape {example.shape}"
    return Field(name, expected, dtype, example.shape, limits)


def describe_space(space: Space) -> str:
    """Return a space as one line, without most of the entries of its large arrays."""
    with np.printoptions(threshold=16, edgeitems=2):
        if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim > 1:
            cells = space.nvec.reshape(-1, space.shape[-1])
            if (cells == cells[0]).all() and not space.start.any():
                return f"MultiDiscrete({cells[0]} in the shape {space.shape})"
        if isinstance(space, spaces.Dict):
            return f"Dict({', '.join(f'{k!r}: {describe_space(x)}' for k, x in space.items())})"
        if isinstance(space, spaces.Tuple):
            return f"Tuple({', '.join(map(describe_space, space))})"
        return " ".join(str(space).split())


def split_jax_reset(result: Any) -> tuple[PyTree, PyTree, Mapping[str, Any]]:
    """Return the state, the observation and any info that a `JaxEnv`'s reset gave."""
    require(
        isinstance(result, tuple | list)
        and (len(result) == 2 or (len(result) == 3 and isinstance(result[2], Mapping))),
        "A JaxEnv's reset must return (state, observation), or (state, observation, info).",
    )
    return result[0], result[1], result[2] if len(result) == 3 else {}


def split_jax_step(result: Any) -> tuple[PyTree, Any]:
    """Return the state and the outcome that a `JaxEnv`'s step gave."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    require(
        is_pair and isinstance(result[1], tuple | list) and 2 <= len(result[1]) <= 5,
        "A JaxEnv's step must return (state, Outcome(obs, reward, terminated, ...)).",
    )
    return result[0], result[1]
