"""Show that the low level learns to close on its subgoals in Push and Fall, in a short run of each.

    python experiments/ant_subgoals.py

Each run gives one line of experiments/results/ant-subgoals.jsonl, with two curves. The distance is
the mean over training steps. The progress is the distance closed in a step, in replayed steps.
The high level asks for more as it learns, which hides the low level's gain. So each line also has
the distance left to the same random subgoals, held for 100 steps, before and after training.
"""

import argparse
import json
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp

import jaxrl_hier
from jaxrl_hier.agents import HIRO
from jaxrl_hier.core import PyTree
from jaxrl_hier.envs import JaxEnv

STEPS, SEED = 200_000, 21
SETTINGS = {"env.kwargs.threads": 1, "eval.episodes": 0, "video": False, "log_every": 10_000}


def distance_left(ant: JaxEnv, agent: HIRO, policy: PyTree) -> float:
    def episode(key: jax.Array) -> jax.Array:
        def step(carry: tuple, _: None) -> tuple:
            state, obs, low = carry
            memory = agent.init_memory()._replace(low=low._replace(segment_step=1))
            action, memory, _ = agent.act(policy, memory, obs, key, greedy=True)
            state, outcome = ant.step(state, action, key)
            return (state, outcome.obs, memory.low), jnp.linalg.norm(memory.low.subgoal)

        reset_key, subgoal_key = jax.random.split(key)
        state, obs = ant.reset(reset_key)
        subgoal = jax.random.uniform(subgoal_key, (2,), minval=-4, maxval=4)
        low = agent.init_memory().low._replace(obs=obs, subgoal=subgoal)
        return jax.lax.scan(step, (state, obs, low), length=100)[1][-1]

    return round(
        float(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 40)).mean()), 2
    )


def measure(env: str, run: Path) -> dict:
    jaxrl_hier.train("hiro-ant-maze", run, env=env, seed=SEED, steps=STEPS, settings=SETTINGS)
    rows = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    policy, ant = jaxrl_hier.load_policy(run), gymnasium.make(env).unwrapped.jax_env
    agent, unit = policy.agent, policy.agent.config.subgoal_range  # of the intrinsic reward
    actor = jax.jit(lambda key: agent.init(key).low.actor_critic.actor)(jax.random.key(SEED))
    untrained = policy.params._replace(low=policy.params.low._replace(actor=actor))
    held = [distance_left(ant, agent, params) for params in (untrained, policy.params)]

    def curve(name: str, factor: float) -> dict:
        return {row["step"]: round(factor * row[name], 3) for row in rows if name in row}

    distance, progress = curve("low/subgoal_distance", 1), curve("low/reward", unit)
    return {"env": env, "seed": SEED, "held": held, "distance": distance, "progress": progress}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where run folders go")
    runs = parser.parse_args().runs / "ant-subgoals"
    results = [measure(f"jaxrl_hier/Ant{task}-v0", runs / task) for task in ("Push", "Fall")]
    lines = "".join(json.dumps(result) + "\n" for result in results)
    (Path(__file__).parent / "results/ant-subgoals.jsonl").write_text(lines)
    print(lines)


if __name__ == "__main__":
    main()
