"""Agents and loops built from settings, with no run folder."""

import jax

from jaxrl_hier._settings.nested import merge
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._engine.build import make_agent, make_vector_env, with_goal_info
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._engine.loop import Loop


def build(preset, env, *settings):
    config = with_goal_info(check(preset_under(preset, merge({"env": env}, *settings))))
    parts = config.agent.get("state_parts")
    batch = make_vector_env(config.env, config.env.num_envs, state_parts=parts)
    return config, Loop(make_agent(config, batch.spec), batch)


def collect(loop, cycles, *, update=False):
    """Return the learner after some cycles."""
    return loop.advance(loop.init(jax.random.PRNGKey(0)), cycles, update=update).train.learner


def trained(preset, env, steps, settings):
    """Return the agent, its learner after training, and its score on 50 greedy episodes."""
    config, loop = build(preset, env, settings)
    learner = collect(loop, steps // loop.cycle_steps, update=True)
    evaluator = Evaluator(config, loop.agent, 50)
    return loop.agent, learner, evaluator(loop.agent.policy(learner), jax.random.PRNGKey(1), steps)


def state_shapes(loop):
    return jax.eval_shape(loop.start, loop.shapes())
