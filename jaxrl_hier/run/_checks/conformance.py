"""`check_agent`: whether an agent keeps the contract on which the training loop relies."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import EnvSpec, PyTree, Step, index, merge_time, zeros
from jaxrl_hier.distributions import for_space
from jaxrl_hier.run._engine.build import make_agent
from jaxrl_hier.run._engine.collector import Collector, for_agent, initial_memory
from jaxrl_hier.run._engine.loop import Loop
from jaxrl_hier.run._storage.checkpoints import Checkpoints, named_arrays
from jaxrl_hier.run._training.setup import explicit_settings, make_loop, set_up


def check_agent(
    preset: str | type,
    *,
    env: str | Callable[..., Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Run an agent through its warm-up and a few updates, and check that it keeps the protocol.

    - `act` keeps the shapes and dtypes of the memory, and `record` and `update` those of the
      learner, so that each is traced once. Metrics are scalars.
    - Greedy actions lie in the action space, and all actions obey any action mask.
    - Under `vmap`, one seed's update does not depend on another's.
    - A new instance of the agent goes on from a checkpoint exactly as the first would.

    The arguments are those of `train`. Small networks and buffers make the check quick.

    Raises:
        UsageError: names the first rule that the agent breaks.
    """
    explicit = explicit_settings(preset, None, settings, env=env)
    config = explicit.new_config()
    key, other_key = jax.random.split(jax.random.PRNGKey(config.seed))
    with contextlib.ExitStack() as stack:
        envs, loop, *_ = set_up(config, stack, explicit)
        agent = loop.agent
        anew = make_loop(config, make_agent(config, envs.spec), envs).loop
        collector = Collector(agent, envs, agent.schedule.rollout_steps, greedy=False)
        learner, other_learner = map(jax.jit(agent.init), (key, other_key))
        _check_shapes(loop, collector, learner, key)
        learner, steps = _warm_up(loop, collector, learner, key)

    learn, resumed = (jax.jit(functools.partial(_learn_beside, x)) for x in (loop, anew))
    learner = learn(learner, learner, steps, key)
    policy = agent.policy(learner)
    act = jax.vmap(lambda obs: agent.act(policy, initial_memory(agent), obs, key, greedy=True)[0])
    greedy = jax.jit(act)(merge_time(steps.obs))
    _check_actions(greedy, envs.spec.action_space)
    if envs.spec.masked:
        for actions in (greedy, merge_time(steps.action)):
            _check_legal(actions, merge_time(steps.obs), envs.spec)

    alone, beside = (learn(learner, x, steps, other_key) for x in (learner, other_learner))
    _check_equal(alone, beside, "Under vmap, the learner's {} depends on another seed's.")

    with tempfile.TemporaryDirectory() as folder:
        Checkpoints(Path(folder)).save(1, 0.0, {"state": learner, "policy": policy}, {})
        restored = Checkpoints(Path(folder)).restore("state", loop.shapes().learner).tree
    _check_equal(
        alone,
        resumed(restored, restored, steps, other_key),
        "After a resume, the learner's {} differs. Keep all state and draws in the learner.",
    )


def _learn_beside(loop: Loop, first: PyTree, second: PyTree, steps: Step, key: jax.Array) -> PyTree:
    """Record and update two learners under `vmap`, and return the first."""

    def learn(learner: PyTree) -> PyTree:
        return loop.update(loop.record(learner, steps)[0], steps, key, *loop.data)[0]

    pair = jax.tree.map(lambda *x: jnp.stack(x), first, second)
    return index(jax.vmap(learn, axis_size=2)(pair), 0)


def _check_shapes(loop: Loop, collector: Collector, learner: PyTree, key: jax.Array) -> None:
    agent, memory = loop.agent, initial_memory(loop.agent)
    steps = jax.eval_shape(collector.example, agent.policy(learner), key)
    obs = zeros(loop.spec.observation_space)
    for greedy in (False, True):
        act = functools.partial(agent.act, greedy=greedy)
        decision = jax.eval_shape(act, agent.policy(learner), memory, obs, key)
        _check_types(memory, decision[1], "act changes the memory", weak=False)
    for name, arguments in (("record", (steps,)), ("update", (steps, key, *loop.data))):
        changed, metrics = jax.eval_shape(getattr(loop, name), learner, *arguments)
        _check_types(learner, changed, f"{name} changes the learner", weak=True)
        for metric, value in metrics.items():
            require(not value.shape, f"{name} logs {metric} of shape {value.shape}, not a scalar.")


def _check_types(before: PyTree, after: PyTree, fault: str, *, weak: bool) -> None:
    """Refuse any change that would make `jit` trace again. With `weak`, a weak type counts too."""
    before = jax.eval_shape(lambda: before)
    structures = {jax.tree.structure(before), jax.tree.structure(after)}
    require(len(structures) == 1, f"{fault}'s structure.")
    for (path, a), b in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        old, new = (f"{'weak ' * (weak and x.weak_type)}{x.dtype}{list(x.shape)}" for x in (a, b))
        require(old == new, f"{fault}{jax.tree_util.keystr(path)} from {old} to {new}.")


def _warm_up(
    loop: Loop, collector: Collector, learner: PyTree, key: jax.Array
) -> tuple[PyTree, Step]:
    """Record the warm-up's rollouts, and return the learner with one more."""
    agent = loop.agent
    state = collector.start(key, {})
    for i in range(loop.warmup_cycles + 1):
        state, steps = collector.roll(agent.policy(learner), state, jax.random.fold_in(key, i))
        steps = for_agent(steps, loop.spec)
        learner = loop.record(learner, steps)[0] if i < loop.warmup_cycles else learner
    return learner, steps


def _check_actions(actions: PyTree, space: gymnasium.Space) -> None:
    actions = jax.device_get(actions)
    for i in range(len(jax.tree.leaves(actions)[0])):
        action = index(actions, i)
        require(space.contains(action), f"The greedy action {action} is not in {space}.")


def _check_legal(actions: PyTree, obs: PyTree, spec: EnvSpec) -> None:
    family, mask = for_space(spec.action_space), spec.action_mask(obs)
    params = np.zeros((len(jax.tree.leaves(actions)[0]), family.param_size), np.float32)
    masked, unmasked = (family(params, action_mask=x).log_prob(actions) for x in (mask, None))
    is_illegal = np.isneginf(masked) & ~np.isneginf(unmasked)
    action = jax.device_get(index(actions, is_illegal.argmax()))
    require(not is_illegal.any(), f"The agent chose {action}, which its action mask forbids.")


def _check_equal(first: PyTree, second: PyTree, message: str) -> None:
    others = named_arrays(second)
    for name, array in named_arrays(first).items():
        require(np.array_equal(array, others[name], equal_nan=True), message.format(name))
