"""Batches of environments, their description, and agents, built from a run's settings."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.references import resolve
from jaxrl_hier.core import Agent, EnvSpec, Part
from jaxrl_hier.core._protocol import ACTION_MASK, HELD_STEPS
from jaxrl_hier.core._space_text import entry_names, space_from_list
from jaxrl_hier.envs._adapters.goal_functions import Judge
from jaxrl_hier.envs._adapters.goal_trial import try_goal_task
from jaxrl_hier.envs._adapters.wrappers import Masked, checked_layer, jax_env_inside
from jaxrl_hier.envs._masks import WITHOUT_MASKS
from jaxrl_hier.envs._ready_made import ReadyMadeVectorEnv, StandIn
from jaxrl_hier.envs._survey.observed import observed_space
from jaxrl_hier.envs._vector import HostVectorEnv, JaxVectorEnv, VectorEnv
from jaxrl_hier.envs._workers import WorkerVectorEnv
from jaxrl_hier.run._compilation import prepare_compiler
from jaxrl_hier.run._config.schema import NO_ENV, EnvConfig, RunConfig, agent_parts
from jaxrl_hier.run._engine.make_env import make_env, open_env, time_limit

SHOWN_STEPS = 10_000
"""Pictures and videos show this much of an episode that has no time limit."""
_OPENS_ONCE = (
    "\nThe first one was made. If only one can be open, train with --env.num_envs 1 and "
    "--eval.episodes 0, and evaluate afterwards with --episodes 1."
)


def make_agent(config: RunConfig, spec: EnvSpec, *, frozen: Sequence[str] = ()) -> Agent:
    """Build a run's agent, for which these parts are `frozen` too."""
    prepare_compiler()
    agent_class, settings = agent_parts(config.agent)
    require(
        not spec.masked or getattr(agent_class, "obeys_masks", False),
        f"{config.env.id} has an action mask, which {agent_class.__name__} cannot obey. Use an "
        "agent that does, such as ppo. Your own agent reads spec.action_mask(obs), and sets "
        f"obeys_masks = True. {WITHOUT_MASKS}",
    )
    spec = with_chosen_parts(config, spec)
    spec = dataclasses.replace(spec, frozen=(*spec.frozen, *frozen))
    return agent_class(spec, settings) if hasattr(agent_class, "Config") else agent_class(spec)


def with_chosen_parts(config: RunConfig, spec: EnvSpec) -> EnvSpec:
    """Return an environment's description as the run's agent gets it."""
    agent_class = resolve(config.agent["id"])
    loaded, frozen = chosen_parts(config, agent_class)
    if config.fit:  # It never has a warm-up to act through.
        loaded = getattr(agent_class, "parts", {})
    return dataclasses.replace(spec, loaded=tuple(loaded), frozen=tuple(frozen))


def chosen_parts(config: RunConfig, agent_class: type) -> tuple[dict[str, Part], dict[str, Part]]:
    """Return the parts that `init_from` loads, and those that it freezes."""
    if not (settings := config.init_from):
        return {}, {}
    parts = getattr(agent_class, "parts", {"learner": Part(("",))})
    loaded = settings.parts or [name for name in parts if name not in ("replay", "graph")]
    for name in (*loaded, *settings.freeze):
        require(
            name in parts,
            f"init_from: {agent_class.__name__} has no part {name}. It has {', '.join(parts)}.",
        )
    return {name: parts[name] for name in loaded}, {name: parts[name] for name in settings.freeze}


def frozen_fields(config: RunConfig, agent: Agent) -> list[str]:
    return [
        field for part in chosen_parts(config, type(agent))[1].values() for field in part.fields
    ]


def make_vector_env(
    config: EnvConfig,
    num_envs: int,
    *,
    num_host_envs: int | None = None,
    fallback_limit: int | None = None,
    state_parts: Sequence[str] | None = None,
    shared: gymnasium.Env | None = None,
) -> VectorEnv:
    """Return a batch of environments: compiled if they are pure JAX, else `num_host_envs` of them.

    The `state_parts` are the agent's. A `shared` environment serves as the first of the batch.
    Evaluation gives `num_host_envs`, and uses no workers.
    """
    is_training, count = num_host_envs is None, num_host_envs or num_envs
    if is_training:  # A ready-made vector is evaluated at the size at which it trains.
        config = dataclasses.replace(config, num_envs=count)
    # With workers, one of them takes the reset that shows whether info holds a mask.
    asks_workers = is_training and config.workers and config.mask_in_info is None and not shared

    def anew(**changes: Any) -> VectorEnv:
        on_failure.close()
        changed = dataclasses.replace(config, **changes)
        return make_vector_env(
            changed, num_envs, fallback_limit=fallback_limit, state_parts=state_parts
        )

    if asks_workers:
        config = dataclasses.replace(config, mask_in_info=False)
    with contextlib.ExitStack() as on_failure:
        env = on_failure.enter_context(make_env(config, fallback_limit, shared=shared))
        masks = checked_layer(env).masks
        config = dataclasses.replace(config, mask_in_info=bool(masks and masks.source == "info"))
        judge = _judge(config, env)
        spec = make_spec(config, env, state_parts, judge)
        batch: VectorEnv
        if (jax_env := jax_env_inside(env)) is not None:
            if asks_workers:
                return anew(mask_in_info=None, workers=0)
            limit, space = time_limit(env), spec.observation_space
            batch = JaxVectorEnv(
                jax_env, num_envs, limit, spec.action_repeat, spec.signals, space, masks
            )
            batch.spec = dataclasses.replace(spec, num_envs=num_envs)
        elif isinstance(env.unwrapped, StandIn):
            batch = ReadyMadeVectorEnv(env.unwrapped, spec, time_limit(env), masks)
            require(
                not is_training or batch.spec.num_envs == count,
                f"{config.id} has {batch.spec.num_envs} environments. Set env.num_envs to that, "
                "or let the factory take the argument num_envs.",
            )
        elif config.workers and is_training:
            require(
                not config.id.startswith("__main__:"),
                "Workers cannot import an environment from a notebook. Put it in a file.",
            )
            make = functools.partial(make_env, config, fallback_limit)
            batch = WorkerVectorEnv(
                make,
                env,
                spec,
                source=config.id.rpartition(":")[0],
                workers=config.workers,
                timeout=config.worker_timeout,
            )
            on_failure.pop_all()  # The batch closes its example too.
            on_failure.callback(batch.close)
            if asks_workers and masks and not masks.source and batch.meets_mask_in_info():
                return anew(mask_in_info=True)
        else:
            envs = [env]
            while len(envs) < count:
                with making_another():
                    envs.append(on_failure.enter_context(make_env(config, fallback_limit)))
            batch = HostVectorEnv(envs, spec)
        batch.time_limit, batch.judge, batch.masks = time_limit(env), judge, masks
        on_failure.pop_all()
    return batch


def with_found_mask(config: RunConfig, envs: VectorEnv) -> RunConfig:
    """Return a run's settings with what its environments have shown, to spare others a reset."""
    return config.with_mask_in_info(envs.masks.source == "info" if envs.masks else None)


@contextlib.contextmanager
def making_another() -> Iterator[None]:
    """Add a remedy to the failure of an environment that has been made once already."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{str(error).removesuffix(_OPENS_ONCE)}{_OPENS_ONCE}") from error


def open_shared_env(config: RunConfig) -> contextlib.AbstractContextManager[gymnasium.Env | None]:
    """With evaluation off, open the one environment that training and its pictures use in turn."""
    if config.eval.episodes or config.env.id == NO_ENV:
        return contextlib.nullcontext()
    return open_env(config.env, filmed=config.video)


def make_camera(config: RunConfig, shared: gymnasium.Env | None = None) -> gymnasium.Env:
    """Return an environment that renders every simulator step, or say why there can be no video."""
    single = dataclasses.replace(config.env, action_repeat=1)
    stride = int(config.env.action_repeat)
    return make_env(
        single,
        min(config.eval.max_steps, SHOWN_STEPS),
        filmed=True,
        shared=shared,
        stack_stride=stride,
    )


def with_goal_info(config: RunConfig) -> RunConfig:
    """Return a new run's settings, with the entries of `info` that its hindsight must store."""
    if not getattr(agent_parts(config.agent)[1], "reads_goal_functions", False):
        return config
    require(config.env.id != NO_ENV, "Hindsight needs the task's compute_reward. Give --env.")
    return dataclasses.replace(config, env=with_found_entries(config.env))


def with_found_entries(config: EnvConfig) -> EnvConfig:
    """Add to `goal_info` what a goal task's methods read, or refuse a task unfit for hindsight."""
    with _open_plain(config) as env:
        found = (*config.goal_info, *try_goal_task(env, config.signals))
    return dataclasses.replace(config, goal_info=(*dict.fromkeys((*found, HELD_STEPS)),))


def _judge(config: EnvConfig, env: gymnasium.Env) -> Judge:
    make, entries = functools.partial(_open_plain, config), (*config.signals, *config.goal_info)
    return Judge(env, make, entries, alone=config.num_envs == 1)


def _open_plain(config: EnvConfig) -> gymnasium.Env:
    return open_env(dataclasses.replace(config, pixels=None))


def read_spec(config: RunConfig) -> EnvSpec:
    """Describe a run's environment, which is made and closed again but never rendered."""
    if config.fit and config.fit.spaces and config.env.id == NO_ENV:
        seen, actions = map(space_from_list, config.fit.spaces)
        env, is_masked = config.env, ACTION_MASK in getattr(seen, "keys", tuple)()
        repeat, is_masked = int(env.action_repeat), is_masked and env.action_masks
        return EnvSpec(seen, actions, num_envs=env.num_envs, action_repeat=repeat, masked=is_masked)
    with open_env(config.env, to_step=False) as opened:
        wrapped = make_env(config.env, shared=opened)
    return make_spec(config.env, wrapped, config.agent.get("state_parts"))


def column_names(config: RunConfig, space: gymnasium.Space) -> list[str]:
    """Name the entries of a flat observation, by a table's columns if those are its entries."""
    if config.table and isinstance(space, gymnasium.spaces.Box):
        return [*config.table.observation]
    return entry_names(space, "observation")


def make_spec(
    config: EnvConfig,
    env: gymnasium.Env,
    state_parts: Sequence[str] | None = None,
    judge: Judge | None = None,
) -> EnvSpec:
    """Describe an environment from `make_env`, for an agent that reads the `state_parts`."""
    return EnvSpec(
        observed_space(env, state_parts, categorical=config.categorical),
        env.action_space,
        num_envs=config.num_envs,
        action_repeat=int(config.action_repeat),
        signals=config.signals,
        goal_info=config.goal_info,
        goal_functions=(judge or _judge(config, env)).goal_functions(),
        roll_out=env.get_wrapper_attr("roll_out") if config.simulator else None,
        masked=isinstance(env, Masked),
    )
