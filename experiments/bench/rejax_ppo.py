"""rejax's PPO on gymnax's CartPole, with the sizes of ours.py."""

import jax
import rejax
from timing import GYMNAX_ROLLOUTS, main, report


def make_ppo(**settings: int) -> rejax.PPO:
    return rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        num_envs=16,
        num_steps=128,
        num_epochs=4,
        num_minibatches=8,
        learning_rate=1e-3,
        max_grad_norm=0.5,
        normalize_observations=True,
        normalize_rewards=True,
        **settings,
    )


def whole_run(seeds: int) -> None:
    """Train for a million steps, with no evaluation."""
    ppo = make_ppo(total_timesteps=10**6, eval_freq=10**6, skip_initial_evaluation=True)
    key, train = jax.random.PRNGKey(0), ppo.replace(eval_callback=lambda *_: ()).train
    if seeds > 1:
        key, train = jax.random.split(key, seeds), jax.vmap(train)
    jax.block_until_ready(jax.jit(train)(key))


def gymnax_ppo(seeds: int) -> None:
    ppo = make_ppo()

    def train(state: object) -> object:
        return jax.lax.fori_loop(0, GYMNAX_ROLLOUTS, lambda _, x: ppo.train_iteration(x), state)

    key, init = jax.random.PRNGKey(0), ppo.init_state
    if seeds > 1:
        key, init, train = jax.random.split(key, seeds), jax.vmap(init), jax.vmap(train)
    # One call beforehand settles the weak types, so that the timed calls compile only once.
    state, train = jax.jit(lambda key, train=train: train(init(key)))(key), jax.jit(train)

    def work() -> None:
        nonlocal state
        state = jax.block_until_ready(train(state))

    report(work, seeds * GYMNAX_ROLLOUTS * 16 * 128)


if __name__ == "__main__":
    main(globals())
