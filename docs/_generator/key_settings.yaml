# Each agent's page of settings: its class, and the ten settings that the page shows first.
sac:
  class: SAC
  first: [warmup_steps, updates_per_step, discount, n_step, actor_lr, critic_lr, critic_hidden,
          target_entropy, hindsight, env.action_repeat]
td3:
  class: TD3
  first: [warmup_steps, updates_per_step, discount, n_step, actor_lr, critic_lr, hidden, noise,
          target_noise, tau]
uvf:
  class: UVF
  first: [goal_space, reward, explore_sampler, eval_sampler, relative_goals, hindsight, discount,
          noise, warmup_steps, updates_per_step]
ppo:
  class: PPO
  first: [env.num_envs, rollout_steps, lr, epochs, batch_size, discount, entropy_weight, memory,
          normalize_rewards, curiosity.weight]
value-plan:
  class: ValuePlan
  first: [planner.horizon, planner.candidates, imagined_fraction, updates_per_step, warmup_steps,
          discount, n_step, curiosity.weight, keypoints.count, env.action_repeat]
planet:
  class: PlaNet
  first: [env.action_repeat, planner.iterations, planner.horizon, updates_per_step, warmup_steps,
          chunk_length, prior.discount, prior.updates_per_step, lr, objectives.divergence.free_nats]
cem-simulator:
  class: SimulatorPlanner
  first: [planner.horizon, planner.candidates, planner.elites, planner.iterations, planner.discount,
          planner.initial_std, planner.warm_start, planner.noise_color, env.action_repeat,
          env.batched_reward]
hiro:
  class: HIRO
  first: [goal_space, subgoal_range, period, relabel, warmup_steps, low.updates_per_step,
          low.masked_dims, high.updates_per_step, high.discount, high.noise]
hiro-plan:
  class: HIROPlan
  first: [goal_space, subgoal_range, period, planner.horizon, planner.candidates, explore_fraction,
          novelty, model.members, high.discount, low.updates_per_step]
hiro-explore:
  class: HIROExplore
  first: [goal_space, cell_size, nodes, practice_steps, subgoal_range, journey.patience,
          explore_fraction, routes, half_life_steps, low.updates_per_step]
