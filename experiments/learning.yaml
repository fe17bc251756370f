# The experiments of learning.py. Each is a sweep with one arm, and `episodes` to score it on.

hiro-point-maze: &maze {preset: hiro-point-maze, seeds: [61, 62, 63, 64, 65, 66, 67, 68, 69, 70], episodes: 100}
hiro-point-maze-fun: {<<: *maze, agent.relabel: fun, seeds: &five [61, 62, 63, 64, 65]}
hiro-point-maze-none: {<<: *maze, agent.relabel: none, seeds: *five}
hiro-point-maze-no-stalls: {<<: *maze, agent.stall_threshold: 0, seeds: *five}
td3-point-maze: &flat
  <<: *maze
  seeds: [21, 22, 23, 24, 25]
  preset: td3
  env: {id: jaxrl_hier/PointMaze-v0, num_envs: 10}
  steps: 500_000
  eval.every: 25_000
  agent.updates_per_step: 0.14

td3-pendulum: &three {preset: td3, env: Pendulum-v1, steps: 20_000, seeds: [21, 22, 23], episodes: 100}
hiro-umaze: {<<: *three, preset: hiro, env: "gymnasium_robotics:PointMaze_UMazeDense-v3", steps: 300_000}
hiro-inverted-pendulum: {<<: *three, preset: hiro, env: InvertedPendulum-v5, steps: 200_000}
hiro-repr-noisy-maze: &noisy {<<: *three, preset: hiro-repr, env: "experiments/noisy_maze.py:NoisyMaze", steps: 500_000}
hiro-noisy-maze: {<<: *noisy, agent: {goal_space: null, subgoal_range: null}}
hiro-ant-maze: &ant {preset: hiro-ant-maze, env.kwargs.threads: 1, seeds: [21, 22], episodes: 100}
hiro-repr-ant: &learned {<<: *ant, preset: hiro-repr-ant, seeds: [91, 92]}
hiro-repr-ant-images:
  <<: *learned
  env.kwargs.top_down_view: true
  env.kwargs.relative_target: true
  agent.high.masked_dims: [0, 1, -1]
  agent.representation.masked_dims: [0, 1, -1]
  agent.low.masked_dims: &place [0, 1, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98, 99, 100, 101, 102, 103, 104]
  agent.representation.action_masked_dims: *place
ppo-cartpole: &ppo {preset: ppo, env: CartPole-v1, steps: 100_000, seeds: [71, 72, 73, 74, 75], episodes: 100}
ppo-pendulum: {<<: *ppo, env: Pendulum-v1, steps: 300_000}

sac-her-push: &push {preset: sac-her, seeds: [91, 92], episodes: 100}
sac-her-push-no-hindsight: {<<: *push, agent.hindsight: 0, seeds: [41, 42, 43]}
sac-her-fetch-push: &fetch {<<: *push, env: "experiments/fetch.py:push", steps: 400_000, eval.every: 25_000}
# First write the demonstrations: python experiments/fetch.py fetch/pick-and-place-v0
sac-her-fetch-pick: {<<: *fetch, env: "experiments/fetch.py:pick_and_place", steps: 200_000, data: fetch/pick-and-place-v0}

# MinAtar needs gymnax 1.1, which docs/environments.md says how to install.
sac-grid-asterix: &minatar {preset: sac-grid, env: "gymnax:Asterix-MinAtar", seeds: [101, 102], episodes: 100}
sac-grid-breakout: {<<: *minatar, env: "gymnax:Breakout-MinAtar"}
sac-grid-freeway: {<<: *minatar, env: "gymnax:Freeway-MinAtar"}
sac-grid-space-invaders: {<<: *minatar, env: "gymnax:SpaceInvaders-MinAtar"}
sac-taxi: &taxi
  {preset: sac, env: "experiments/taxi.py:StrictTaxi", steps: 25_000, eval.every: 2_500, eval.episodes: 200, seeds: [101, 102, 103], episodes: 1000}
sac-taxi-no-mask: &unmasked {<<: *taxi, env: Taxi-v4, env.action_masks: false, steps: 60_000, eval.every: 5_000}
ppo-taxi: {<<: *taxi, preset: ppo, steps: 120_000, eval.every: 10_000}
ppo-taxi-no-mask: {<<: *unmasked, preset: ppo, steps: 600_000, eval.every: 20_000}
sac-inventory: &inventory
  {<<: *taxi, env: "experiments/inventory.py:Inventory", steps: 40_000, eval.every: 4_000, eval.episodes: 1000, episodes: 2000}
ppo-inventory: {<<: *inventory, preset: ppo, steps: 400_000, eval.every: 20_000}
value-plan-inventory: {<<: *inventory, seeds: [101, 102], preset: value-plan, steps: 20_000, eval.every: 0, eval.episodes: 1, episodes: 300}
sac-her-bit-flip: {<<: *taxi, preset: sac-her, env: "experiments/bit_flip.py:BitFlip", steps: 40_000, eval.every: 5_000}

# suite.py runs the DeepMind Control tasks.
sac-hopper-v5: &gymnasium
  {preset: sac, env: Hopper-v5, env.action_repeat: 2, steps: 200_000, eval.every: 0, eval.episodes: 1, seeds: [81, 82], episodes: 20}
sac-walker2d-v5: {<<: *gymnasium, env: Walker2d-v5}
value-plan-hopper-v5: {<<: *gymnasium, preset: value-plan, seeds: [91, 92]}

value-plan-pixels-cartpole: &frames
  {<<: *gymnasium, preset: value-plan-pixels, env: dm_control/cartpole-swingup-v0, steps: 100_000, log_every: 10_000, seeds: [61, 62], episodes: 10}
value-plan-pixels-cup: {<<: *frames, env: dm_control/ball_in_cup-catch-v0}
value-plan-pixels-finger: {<<: *frames, env: dm_control/finger-spin-v0}
value-plan-pixels-walker: {<<: *frames, env: dm_control/walker-walk-v0}

# Planners are slow, so they play few episodes, and fewest where those are long and alike.
planet-pendulum: &new {preset: planet, seeds: [91, 92, 93], episodes: 30}
planet-cartpole: {<<: *new, env: CartPole-v1, steps: 10_000, episodes: 10}
planet-search-pendulum: &planet {preset: planet-search, seeds: [31, 32, 33], episodes: 30}
planet-pendulum-bfloat16: {<<: *planet, agent.model.compute: bfloat16}
planet-search-cartpole: {<<: *planet, env: CartPole-v1, env.action_repeat: 2, steps: 10_000, episodes: 10}
planet-swingup: &swingup {<<: *planet, env: dm_control/cartpole-swingup-v0, steps: 50_000, episodes: 10}
planet-cheetah: {<<: *swingup, env: dm_control/cheetah-run-v0, steps: 100_000}
planet-pixel-pendulum: &seen {<<: *planet, preset: planet-pixels, eval.episodes: 1, seeds: [71, 72, 73, 74, 75]}
planet-pixel-swingup: {<<: *swingup, preset: planet-pixels, steps: 100_000, log_every: 5_000, eval.episodes: 1, seeds: [71, 72]}
planet-ranking: {<<: *planet, preset: planet-ranking}
planet-ensemble: {<<: *planet, preset: planet-ensemble}
planet-cpc: {<<: *seen, preset: planet-cpc, seeds: [91, 92, 93, 94, 95]}
planet-cpc-distractor: &distractor {<<: *seen, preset: planet-cpc, env.kwargs.distractor: true, steps: 20_000, seeds: [91, 92, 93]}
planet-pixels-distractor: {<<: *distractor, preset: planet-pixels}
planet-driving: {<<: *planet, preset: planet-driving, seeds: [41, 42, 43]}
cem-simulator: {preset: cem-simulator, env: dm_control/cartpole-swingup-v0, eval.episodes: 0, seeds: [21], episodes: 3}

hiro-plan-dense: &dense {<<: *maze, preset: hiro-plan, seeds: [26, 27, 28, 29, 30]}
hiro-matched-dense: &matched
  <<: *maze
  preset: hiro
  seeds: [21, 22, 23, 24, 25]
  steps: 150_000
  eval.every: 5_000
  agent: {low.updates_per_step: 1.16, high.updates_per_step: 0.24}
hiro-plan-long: &long
  <<: *dense
  env.time_limit: 1_000
  env.kwargs:
    reward_type: sparse
    train_on: targets
    layout: |
      #######
      #S....#
      #.###.#
      #.#...#
      ###.###
      #G....#
      #######
hiro-plan-sparse: &sparse
  <<: *dense
  steps: 100_000
  eval.every: 5_000
  env.kwargs: {reward_type: sparse, train_on: targets, targets: [[0, 8]]}
hiro-plan-sparse-no-planning: {<<: *sparse, agent.planner.iterations: 0, seeds: &few [26, 27, 28]}
hiro-plan-sparse-no-curiosity: {<<: *sparse, agent.explore_fraction: 0, seeds: *few}
hiro-sparse: {<<: [{seeds: *few, preset: hiro}, *sparse, *matched]}
td3-sparse: {<<: [{seeds: *few, preset: td3, agent.updates_per_step: 1.4, agent.hidden: [64, 64]}, *sparse, *flat]}
planet-sparse:
  <<: *sparse
  preset: planet-search
  env: {id: jaxrl_hier/PointMaze-v0, action_repeat: 10}
  log_every: 5_000
  eval.every: 0
  seeds: *few
  episodes: 10
# The ant's own low level, and fewer updates of the high one, so that an hour holds as many steps.
hiro-plan-ant:
  <<: *ant
  steps: 2_000_000
  seeds: [26]
  episodes: 30
  agent:
    id: jaxrl_hier.agents:HIROPlan
    model.updates_per_step: 0.02
    relabels_per_step: 0.05
    planner.discount: 0.98
    high: {hidden: [64, 64], tau: 0.05, critic_lr: 0.001}

hiro-explore-long: &explore {<<: *long, preset: hiro-explore, seeds: [61, 62, 63, 64, 65], episodes: 100}
hiro-explore-large: &large
  {preset: hiro-explore, env: "gymnasium_robotics:PointMaze_Large-v3", steps: 300_000, eval.every: 50_000, seeds: [61, 62, 63], episodes: 100}
hiro-explore-fatal: &hazard
  {preset: hiro-explore, env: "experiments/hazards.py:Hazard", steps: 150_000, seeds: [91, 92, 93], episodes: 100}
hiro-explore-toll: {<<: *hazard, env.kwargs.toll: 20}
hiro-explore-noisy-maze:
  <<: *hazard
  env: "experiments/noisy_maze.py:NoisyMaze"
  env.kwargs: {reward_type: sparse, train_on: targets}
  agent.goal_space: learned
  steps: 400_000
  eval.every: 50_000
  seeds: [94, 95, 96]
sac-her-large: {<<: *large, preset: sac-her, agent.motion_episodes: 1e30}
hiro-plan-sac-long: {<<: *long, seeds: [61, 62, 63], eval.every: 25_000, agent.high: {algorithm: sac, temperature: 0.005, target_entropy: -2}}
hiro-explore-ant-maze: &walker
  {preset: hiro-explore-ant, env.kwargs.threads: 1, steps: 1_000_000, eval.every: 100_000, seeds: [61, 62], episodes: 100}
hiro-explore-ant-complex: &complex
  <<: *walker
  steps: 3_000_000
  eval.every: 500_000
  seeds: [61, 62, 91]
  env.time_limit: 2_000
  env.kwargs:
    layout: .#.#.../.....#./.#.#.##/.###..#/...##.#/##.#.../S..#...
    targets: [[40, 8], [16, 48], [40, 48], [16, 32]]
hiro-explore-ant-push: &block {<<: *walker, env: jaxrl_hier/AntPush-v0, steps: 4_000_000, eval.every: 250_000, seeds: [71, 72, 73, 74, 91]}
hiro-explore-ant-fall: {<<: *block, env: jaxrl_hier/AntFall-v0}
complex-whole: &whole {<<: *complex, steps: 500_000, eval.every: 0, eval.episodes: 1, video: false, seeds: [61], episodes: 20}
complex-no-counts: {<<: *whole, agent.half_life_steps: 1}
complex-no-forgetting: {<<: *whole, agent.half_life_steps: 100_000_000}
complex-no-exploring: {<<: *whole, agent.explore_fraction: 0}
complex-no-novelty: {<<: *whole, agent.journey.novelty_exponent: 0}
complex-no-clearance: {<<: *whole, agent.journey.clearance: 0}
complex-no-relabelling: {<<: *whole, agent.hindsight: 0, agent.low_relabel: 0}
push-whole: &short {<<: *block, steps: 1_000_000, eval.every: 0, eval.episodes: 1, video: false, seeds: [71]}
push-no-routes: {<<: *short, agent.routes: 1}

ppo-explore-doorkey-8: &grid
  {preset: ppo-explore, env: "minigrid:MiniGrid-DoorKey-8x8-v0", steps: 300_000, eval.every: 0, eval.episodes: 1, seeds: [71, 72, 73], episodes: 100}
ppo-explore-doorkey-16: {<<: *grid, env: "minigrid:MiniGrid-DoorKey-16x16-v0", steps: 3_000_000}
ppo-explore-multiroom: {<<: *grid, env: "minigrid:MiniGrid-MultiRoom-N6-v0", steps: 4_000_000}
ppo-explore-keycorridor: {<<: *grid, env: "minigrid:MiniGrid-KeyCorridorS3R3-v0", steps: 4_000_000}
ppo-recurrent-repeat: &repeat {<<: *grid, preset: ppo-recurrent, env: "popgym:popgym-RepeatPreviousEasy-v0", steps: 3_000_000, log_every: 100_000, seeds: [61, 62, 63]}
ppo-recurrent-cartpole: &position {<<: *repeat, env: "popgym:popgym-PositionOnlyCartPoleEasy-v0"}
ppo-repeat: {<<: *repeat, preset: ppo}
ppo-position-cartpole: {<<: *position, preset: ppo}

memory-cartpole-planet: &memory
  {preset: planet, env: "popgym:popgym-PositionOnlyCartPoleEasy-v0", steps: 5_000, eval.every: 500, eval.episodes: 20, seeds: [91, 92, 93], episodes: 100}
memory-cartpole-ppo: {<<: *memory, preset: ppo-recurrent, steps: 60_000, eval.every: 2_000}
memory-repeat-planet: &recall {<<: *memory, env: "popgym:popgym-RepeatPreviousEasy-v0", steps: 60_000, eval.every: 4_000}
memory-repeat-ppo: {<<: *recall, preset: ppo-recurrent, steps: 1_000_000, eval.every: 20_000}
