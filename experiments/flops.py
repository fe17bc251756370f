"""Count the GFLOP of products and convolutions that a preset needs to learn and act, a step.

python experiments/flops.py sac dm_control/quadruped-walk-v0
"""

import argparse
import functools
import math

import jax
from jax.extend.core import Jaxpr

import jaxrl_hier
from jaxrl_hier.core import zeros


def flops(program: Jaxpr) -> int:
    """Count two operations for each multiplication, and a scan's body once for each step."""
    total = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * depth * equation.outvars[0].aval.size
        if equation.primitive.name == "conv_general_dilated":
            kernel, axes = equation.invars[1].aval, equation.params["dimension_numbers"].rhs_spec
            total += 2 * kernel.size // kernel.shape[axes[0]] * equation.outvars[0].aval.size
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            total += equation.params.get("length", 1) * flops(inner)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("preset")
    parser.add_argument("env")
    options = parser.parse_args()
    with jaxrl_hier.Training(options.preset, env=options.env) as training:
        agent, spec = training.agent, training.spec
        program = jax.make_jaxpr(agent.update)(training.state, None, jax.random.key(0))
        acting = jax.make_jaxpr(functools.partial(agent.act, greedy=False))(
            agent.policy(training.state),
            agent.init_memory(),
            zeros(spec.observation_space),
            jax.random.key(0),
        )
    decisions = agent.schedule.rollout_steps * spec.num_envs
    per_decision = flops(program.jaxpr) / decisions + flops(acting.jaxpr)
    print(f"{per_decision / spec.action_repeat / 1e9:.2f} GFLOP a step")


if __name__ == "__main__":
    main()
