"""A few random steps of a goal task, which show whether hindsight can teach it, and from what."""

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, zeros
from jaxrl_hier.envs._adapters.goal_functions import (
    RESULTS,
    Method,
    call,
    find_method,
    in_own_dtypes,
    unchecked,
)
from jaxrl_hier.envs._adapters.wrappers import checked_layer
from jaxrl_hier.envs._checks import REWARD, Field, ObservationReader, as_info, as_number
from jaxrl_hier.envs._goal_info import entry_names

_EPISODES, _STEPS = 5, 8
_OTHERWISE = "Or set agent.hindsight to 0."


class _TrialStep(NamedTuple):
    earlier_achieved: PyTree
    earlier_goal: PyTree
    achieved: PyTree
    goal: PyTree
    reward: float
    info: Mapping[str, Any]


class _Watched(dict[str, Any]):
    """An info that notes which keys are asked for."""

    def __init__(self, info: Mapping[str, Any], asked: set[str]) -> None:
        super().__init__(info)
        self._asked = asked

    def __getitem__(self, key: str) -> Any:
        self._asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._asked.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def try_goal_task(env: gymnasium.Env, signals: Collection[str] = ()) -> tuple[str, ...]:
    """Name the numbers in `info` that a task's goal functions read, apart from the `signals`.

    It steps the `Checked` environment, and refuses a task that hindsight would misrepresent. One
    that is no goal task at all is left for the agent to refuse.
    """
    methods = {name: find_method(env, name) for name in RESULTS}
    if not (methods["compute_reward"] and _has_like_goals(env.observation_space)):
        return ()
    trial = list(_random_steps(env))
    asked: set[str] = set()
    field = Field("The result of compute_reward", *RESULTS["compute_reward"])

    def judge(step: _TrialStep, goal: PyTree) -> float:
        arguments = *copy.deepcopy((step.achieved, goal)), _Watched(step.info, asked)
        return float(field(call("compute_reward", methods["compute_reward"], *arguments)))

    judged = np.array([[judge(x, x.earlier_goal), judge(x, x.goal)] for x in trial])
    # With one place as both goals, only an info that knows of the real goal can show the distance.
    first = trial[0].achieved
    by_info = np.array([judge(x._replace(achieved=first), first) for x in trial])
    changes = np.mean([(_flat(x.goal) != _flat(x.earlier_goal)).any() for x in trial])
    require(
        changes <= 0.5,
        f"The desired_goal changed in {changes:.0%} of the steps, but hindsight takes it as a "
        f"fixed point. If it is an offset, give the point to which it leads instead. {_OTHERWISE}",
    )
    require(
        any(
            judge(x, goal) != judge(x, x.achieved)
            for x in trial
            for goal in _other_goals(x, env.observation_space["desired_goal"])  # type: ignore[index]
        )
        and asked.isdisjoint({"is_success", "success"})
        and not _follows_goal(by_info, trial),
        "The environment's compute_reward must judge the desired_goal that it is given. This one "
        "takes the goal, the distance or the success from the environment or from info. "
        + _OTHERWISE,
    )
    _require_same_reward(trial, judged, np.array([judge(x, x.achieved) for x in trial]))
    for step in trial:
        goals = copy.deepcopy((step.achieved, step.goal))
        call(
            "compute_terminated", methods["compute_terminated"], *goals, _Watched(step.info, asked)
        )
    _ask_after_rare_events(trial[0], methods.values(), asked)
    keys = sorted(key for key in asked if isinstance(key, str) and key not in signals)
    return tuple(name for key in keys for name in _steady_names(key, trial))


def _steady_names(key: str, trial: list[_TrialStep]) -> tuple[str, ...]:
    """Name an entry's numbers, unless its shape varies. One that was never seen is one number."""
    seen = {tuple(entry_names(key, x.info[key])) for x in trial if key in x.info} or {(key,)}
    return seen.pop() if len(seen) == 1 else ()


def _has_like_goals(space: gymnasium.Space) -> bool:
    names = "achieved_goal", "desired_goal"
    if not (isinstance(space, spaces.Dict) and space.keys() >= set(names)):
        return False
    achieved, desired = (jax.tree.map(np.shape, zeros(space[name])) for name in names)
    return bool(achieved == desired)


def _random_steps(env: gymnasium.Env) -> Iterator[_TrialStep]:
    space: Any = env.observation_space
    goals = spaces.Dict({name: space[name] for name in ("achieved_goal", "desired_goal")})
    reader = ObservationReader(goals)

    def read(obs: PyTree) -> PyTree:
        return in_own_dtypes(goals, reader(obs))

    env.action_space.seed(0)
    draw = checked_layer(env).random_action
    env.step(draw(*env.reset(seed=0)))  # This step alone is checked against Gymnasium's API.
    for seed in range(_EPISODES):
        obs, info = env.reset(seed=seed)
        now = read(obs)
        for _ in range(_STEPS):
            obs, reward, *ends, info = unchecked(env).step(draw(obs, info))
            earlier, now = (now["achieved_goal"], now["desired_goal"]), read(obs)
            step_reward, info = as_number(REWARD, reward), dict(as_info(info))
            yield _TrialStep(*earlier, now["achieved_goal"], now["desired_goal"], step_reward, info)
            if any(ends):
                break


def _ask_after_rare_events(
    step: _TrialStep, methods: Collection[Method | None], asked: set[str]
) -> None:
    """Find what is read only when some other entry, such as a crash, is set."""
    for _ in range(2):
        for key in sorted(asked, key=str):
            for method in filter(None, methods):
                with contextlib.suppress(Exception):  # The task has never met such an info.
                    info = _Watched({**step.info, key: True}, asked)
                    method(*copy.deepcopy((step.achieved, step.goal)), info)


def _other_goals(step: _TrialStep, space: gymnasium.Space) -> Iterator[PyTree]:
    yield step.goal
    space.seed(0)
    yield space.sample()
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):  # type: ignore[arg-type]
        yield np.add(step.achieved, 1e3, dtype=space.dtype)


def _require_same_reward(trial: list[_TrialStep], judged: np.ndarray, best: np.ndarray) -> None:
    """Refuse rewards that differ from `compute_reward` in a way that may depend on the goal.

    `judged [N, 2]` are its answers for the goals before and after each step, and `best` at a goal.
    """
    rewards = np.array([x.reward for x in trial])
    judged = judged[np.arange(len(trial)), np.abs(judged - rewards[:, None]).argmin(1)]
    rest = rewards - judged
    if not np.isfinite(rest).all() or np.isclose(judged, rewards, 1e-4, 1e-5).mean() > 0.5:
        return
    # While a reward never varies, a large constant rest may as well be a change of its scale.
    may_be_scaled = (
        _is_constant(rest) and _is_constant(judged) and abs(rest[0]) > abs(judged[0]) / 10 > 0
    )
    require(
        not (may_be_scaled or _follows_goal(rest, trial, judged))
        and np.mean(rest > best - judged) <= 0.5,
        f"A step's reward was {rewards[0]:g} where the environment's compute_reward gives "
        f"{judged[0]:g}, and the difference may depend on the goal, so hindsight would teach "
        "another task. Make them agree, in any wrapper that changes rewards or goals too. "
        f"{_OTHERWISE}",
    )


def _follows_goal(values: np.ndarray, trial: list[_TrialStep], *more: np.ndarray) -> bool:
    """Tell whether the distances from the goal, and any `more`, explain how values `[N]` vary."""
    if not np.isfinite(values).all() or _is_constant(values):
        return False
    places = np.array([[_flat(x.earlier_achieved), _flat(x.achieved)] for x in trial])
    distances = np.linalg.norm(places - np.array([[_flat(x.goal)] for x in trial]), axis=-1)
    causes = np.nan_to_num(np.column_stack([np.ones(len(trial)), distances, *more]))
    unexplained = values - causes @ np.linalg.lstsq(causes, values)[0]
    return len(trial) > 2 * causes.shape[1] and bool(unexplained.var() < 0.1 * values.var())


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.allclose(values, values[0], 1e-3, 1e-5))


def _flat(goal: PyTree) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(goal)], dtype=float)
