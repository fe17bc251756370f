"""`Training`: the loop of `train` in memory, for a notebook."""

import contextlib
import copy
import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import merge
from jaxrl_hier._settings.references import require_not_importing
from jaxrl_hier.core import EnvSpec, PyTree
from jaxrl_hier.envs._vector import VectorEnv
from jaxrl_hier.run._analysis.load import require_evaluation
from jaxrl_hier.run._config.effects import require_effects
from jaxrl_hier.run._config.schema import RunConfig, check, differences
from jaxrl_hier.run._engine.build import make_agent, with_chosen_parts, with_found_mask
from jaxrl_hier.run._engine.collector import initial_memory
from jaxrl_hier.run._engine.evaluator import Evaluator, evaluation_key
from jaxrl_hier.run._engine.loop import LoopState, copied
from jaxrl_hier.run._engine.metrics import Diagnosis
from jaxrl_hier.run._engine.policy import Policy
from jaxrl_hier.run._signals import deferred_signals
from jaxrl_hier.run._training.seeds import Seeds
from jaxrl_hier.run._training.setup import explicit_settings, make_loop, open_envs, set_up
from jaxrl_hier.run._training.transfer import load_start


class Training:
    """Trains in memory, with no folder: advance, inspect, change and go on.

    The arguments are those of `train`. If nothing is changed, the learner is the one that `train`
    reaches with the same seed. All that you take from it stays valid while it trains on.
    """

    def __init__(
        self,
        preset: str | type,
        *,
        env: str | Callable[..., Any] | None = None,
        seed: int | None = None,
        steps: int | float | None = None,
        config: str | os.PathLike[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        init_from: str | os.PathLike[str] | None = None,
        data: Any = None,
        trust: bool = False,
    ) -> None:
        require_not_importing("Training")
        named = {"env": env, "seed": seed, "steps": steps, "init_from": init_from, "data": data}
        explicit = explicit_settings(preset, config, settings, trust=trust, **named)
        self._preset, self._config = explicit.preset, explicit.new_config()
        require(not self._config.fit, "Training collects steps. To learn from data alone, use fit.")
        self._held = explicit.held
        with contextlib.ExitStack() as on_failure:
            self._envs, self._loop, *_ = set_up(self._config, on_failure, explicit, held=self._held)
            self._agent, self._config = self._loop.agent, with_found_mask(self._config, self._envs)
            loaded = load_start(self._config, self._agent, trust=trust).arrays
            state = self._loop.init(jax.random.PRNGKey(self._config.seed), loaded)
            self._seeds = Seeds(self._loop, [state])
            on_failure.pop_all()
        self._evaluators: dict[int, Evaluator] = {}
        self._diagnosis = Diagnosis(is_pretrained=bool(self._config.init_from))
        self._chunk, self._seconds = 1, 0.0
        self._is_lent = False  # whether the user may hold the learner, so that it cannot be donated
        self._has_failed = False

    @property
    def step(self) -> int:
        """This many simulator steps have been taken, over all environments."""
        return self._seeds.steps[0]

    @property
    def config(self) -> RunConfig:
        """These are the present settings. `configure` changes them."""
        return self._config

    @property
    def agent(self) -> Any:
        """This is the agent. Assign another one, whose learner has the same shapes, to go on."""
        return self._agent

    @agent.setter
    def agent(self, agent: Any) -> None:
        self._go_on_with(agent, self._envs, self._config)

    @property
    def spec(self) -> EnvSpec:
        """This is the `EnvSpec` from which an agent for this environment is built."""
        return with_chosen_parts(self._config, self._envs.spec)

    @property
    def state(self) -> PyTree:
        """This is the agent's learner. Assign another one of the same shapes to go on from it."""
        self._is_lent = True
        return self._seeds.state.train.learner

    @state.setter
    def state(self, learner: PyTree) -> None:
        state, present = self._seeds.state, self._seeds.state.train.learner
        _require_same_shapes(present, learner, "The new state")
        learner = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), present, learner)
        train = state.train._replace(learner=learner)
        if self._has_failed:  # the fault would be raised again, and may have reached the episodes
            state = self._loop.start(train._replace(metrics=train.metrics.blank()))
        else:
            state = state._replace(train=train)
        self._seeds.state, self._is_lent, self._has_failed = state, True, False
        self._seeds.check()

    def advance(self, steps: int | float | None = None) -> dict[str, float]:
        """Train for this many more steps, rounded up to whole rollouts, or up to `config.steps`.

        Returns a row of metrics: `step`, `seconds` of training, and means since the row before.
        An interrupt takes effect after a whole rollout, so that training can go on from there.

        Raises:
            NonFiniteError: for a NaN or an infinity. Assign an earlier `state` to go on.
        """
        require(steps is None or steps >= 0, f"steps must be 0 or more, got {steps}.")
        last_step = self._config.steps if steps is None else self.step + steps
        require(last_step <= 2e9, f"Training is limited to 2,000,000,000 steps, got {steps} more.")
        seeds, began = self._seeds, time.monotonic()
        seeds.check()
        if self._is_lent:
            seeds.state = seeds.state._replace(train=copied(seeds.state.train))
            self._is_lent = False
        with deferred_signals() as signals:
            try:
                while self.step < last_step and not signals:
                    chunk = 1 if seeds.begins_updates() else self._chunk
                    self._chunk, (metrics,) = seeds.advance(chunk, {0: last_step})
                    self._diagnosis.check_rewards(self._agent, metrics, self.step)
            except Exception:
                self._has_failed = True
                raise
            finally:
                self._seconds += time.monotonic() - began
        row = {"step": self.step, "seconds": round(self._seconds, 3), **seeds.metrics()[0].means()}
        seeds.clear_metrics()
        self._diagnosis.check_row(self._agent, row)
        return row

    def policy(self, *, greedy: bool = True, seed: int = 0) -> Policy:
        """Return the present policy, as `load_policy` would."""
        params = copied(self._agent.policy(self._seeds.state.train.learner))
        return Policy(self._agent, params, self._envs.spec, greedy=greedy, seed=seed)

    def evaluate(self, *, episodes: int = 10, seed: int = 0) -> dict[str, Any]:
        """Score the present policy, as `evaluate` would. This does not affect training."""
        require_evaluation(episodes, seed)
        if episodes not in self._evaluators:
            self._evaluators[episodes] = Evaluator(self._config, self._loop.agent, episodes)
        (params,), (metrics,) = self._seeds.policies(), self._seeds.metrics()
        key, evaluator = evaluation_key(seed, during_training=False), self._evaluators[episodes]
        result = evaluator(params, key, self.step, has_success=metrics.has_success())
        return {"step": self.step, "episodes": evaluator.episodes, **result}

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Go on with other settings, such as `{"agent.actor_lr": 1e-4}`, and the same learner.

        A change under `agent` builds the agent again, and one under `env` starts new episodes.

        Raises:
            UsageError: if the learner would not fit. Nothing is changed then.
        """
        old = self._config
        stored, changes = dataclasses.asdict(old), merge(settings)
        if changes.get("env", {}).get("id", old.env.id) != old.env.id:
            del stored["env"]["kwargs"]  # another environment does not inherit them
        new = check(merge(stored, changes))
        new = new if new.env == old.env else new.with_mask_in_info(None)
        for name in differences(old, new):
            is_past = (
                name.startswith(("seed", "init_from", "data", "table", "fit"))
                and name != "init_from.freeze"
            )
            require(not is_past, f"{name} cannot change. Begin another Training.")
        with contextlib.ExitStack() as on_failure:
            has_same_parts = new.agent.get("state_parts") == old.agent.get("state_parts")
            has_same_envs = new.env == old.env and has_same_parts
            envs = self._envs if has_same_envs else open_envs(new, on_failure)
            if new.agent != old.agent or with_chosen_parts(new, envs.spec) != self.spec:
                agent = make_agent(new, envs.spec)
                require_effects(self._preset, changes, new, agent)
                self._go_on_with(agent, envs, new)
            elif not has_same_envs:
                self._go_on_with(self._agent, envs, new)
            on_failure.pop_all()
        self._config = with_found_mask(new, envs)
        self._close_evaluators()

    def close(self) -> None:
        """Release the environments. The end of a `with` block does that too."""
        self._close_evaluators()
        self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _go_on_with(self, agent: Any, envs: VectorEnv, config: RunConfig) -> None:
        """Build the loop again around the present state, or raise and change nothing."""
        require(
            hasattr(agent, "schedule") and not isinstance(agent, type),
            f"{agent!r} is not an agent. Build one, as in Agent(training.spec, config).",
        )
        # JAX remembers what it traced for an object, which may have been changed in place since.
        loop = make_loop(config, copy.copy(agent), envs, held=self._held).loop
        train, collector = self._seeds.state
        require(
            loop.cycle_steps == self._loop.cycle_steps,
            f"A rollout would have {loop.cycle_steps} steps in place of {self._loop.cycle_steps}, "
            "but its size cannot change. Begin another Training, and assign it this one's state.",
        )
        shapes = loop.shapes()
        _require_same_shapes(train.learner, shapes.learner, "The new agent's learner")
        train = train._replace(metrics=shapes.metrics.continuing(train.metrics))
        has_same_memory = _shapes(initial_memory(agent)) == _shapes(initial_memory(self._agent))
        if envs is self._envs and has_same_memory:
            state = LoopState(train, collector)
        else:
            state = loop.start(train)
        if envs is not self._envs:
            self._envs.close()
        self._agent, self._envs, self._loop = agent, envs, loop
        self._seeds, self._chunk = Seeds(loop, [state]), 1
        self._close_evaluators()

    def _close_evaluators(self) -> None:
        while self._evaluators:
            self._evaluators.popitem()[1].envs.close()


def _shapes(tree: PyTree) -> dict[str, tuple[int, ...]]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): tuple(getattr(leaf, "shape", ()))
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _require_same_shapes(present: PyTree, new: PyTree, subject: str) -> None:
    before, after = _shapes(present), _shapes(new)
    remedy = "The state's structure and shapes cannot change. Begin another Training."
    for name in before | after:
        require(
            before.get(name) == after.get(name),
            f"{subject} has {after.get(name, 'nothing')} for {name or 'its root'}, where the "
            f"present one has {before.get(name, 'nothing')}. {remedy}",
        )
    require(
        len({jax.tree.structure(present), jax.tree.structure(new)}) == 1,
        f"{subject} is made of other types than the present one. {remedy}",
    )
