# The tables that tables.py writes into docs/results.md. A row reads results/NAME.jsonl, or those of
# its lines that match `where`, and is left out until there are some. Its `measures` are named in
# tables.py, and its `machine` is that of the slowest seed. With no machine, it shows no time.

suite:
  - {title: "`sac`", preset: sac, machine: Zen 5}
  - {title: "`value-plan`", preset: value-plan, machine: Zen 5}
  - {title: Its actor, preset: value-plan, measure: actor_alone}
  - {title: "`planet`", preset: planet, machine: Zen 3}
  - {title: Its own actor, preset: planet, measure: actor_alone}
  - {title: "`planet-search`", preset: planet-search, machine: Zen 3}

off-policy:
  - {name: td3-pendulum, task: Pendulum-v1, preset: "`td3`", measures: [return], machine: Zen 3}
  - &hopper {name: sac-hopper-v5, task: Hopper-v5, preset: "`sac`, with a repeat of 2", measures: [return], machine: Zen 5}
  - {<<: *hopper, name: value-plan-hopper-v5, preset: "`value-plan`, with a repeat of 2"}
  - &sbx {<<: *hopper, name: sbx-sac, where: {env: Hopper-v5}, preset: SBX's SAC, steps: 200_000}
  - {<<: *hopper, name: sac-walker2d-v5, task: Walker2d-v5}
  - {<<: *sbx, where: {env: Walker2d-v5}, task: Walker2d-v5, machine: Zen 3}
  - &puck {name: sac-her-push, task: Built-in puck, preset: "`sac-her`", measures: [success], machine: Zen 3}
  - {<<: *puck, name: sac-her-push-no-hindsight, preset: "Without hindsight, boost or rebate", machine: Zen 5}
  - {<<: *puck, name: sac-her-fetch-push, task: FetchPush-v4}
  - {<<: *puck, name: sac-her-fetch-pick, task: FetchPickAndPlace-v4, preset: "`sac-her`, with 25 demonstrations"}

any-action:
  - &minatar {name: sac-grid-asterix, task: Asterix, preset: "`sac-grid`", measures: [return], machine: Zen 3, published: "PPO: 15 at 10M steps"}
  - {<<: *minatar, name: sac-grid-breakout, task: Breakout, published: "PPO: 28, likewise"}
  - {<<: *minatar, name: sac-grid-freeway, task: Freeway, published: "PPO: 58, likewise"}
  - {<<: *minatar, name: sac-grid-space-invaders, task: Space Invaders, published: "PPO: 131, likewise"}
  - &taxi {name: sac-taxi, task: "Taxi, to 7", preset: "`sac`", measures: [small return, reached], level: 7, machine: Zen 3}
  - {<<: *taxi, name: sac-taxi-no-mask, preset: Without the mask}
  - {<<: *taxi, name: ppo-taxi, preset: "`ppo`"}
  - {<<: *taxi, name: ppo-taxi-no-mask, preset: Without the mask}
  - &shop {<<: *taxi, name: sac-inventory, task: "Inventory, to 361", measures: [return, reached], level: 361}
  - {<<: *shop, name: value-plan-inventory, preset: "`value-plan`", measures: [return], machine: Zen 5}
  - {<<: *shop, name: ppo-inventory, preset: "`ppo`"}
  - {name: sac-her-bit-flip, task: Flipping 20 bits, preset: "`sac-her`", measures: [success, solved], machine: Zen 3}

pixels:
  - &frames {name: value-plan-pixels-cartpole, task: Cartpole swingup, preset: "`value-plan-pixels`", measures: [return], machine: Zen 3, published: "DreamerV3: 615. DrQ: 773"}
  - {<<: *frames, name: value-plan-pixels-cup, task: Cup catch, published: "DreamerV3: 877. DrQ: 880"}
  - {<<: *frames, name: value-plan-pixels-finger, task: Finger spin, published: "DreamerV3: 505. DrQ: 870"}
  - {<<: *frames, name: value-plan-pixels-walker, task: Walker walk, published: "DreamerV3: 639. DrQ: 448"}

hiro:
  - &maze {name: hiro-point-maze, task: Point maze, preset: "`hiro-point-maze`", measures: [worst], machine: Zen 3}
  - {<<: *maze, name: hiro-point-maze-none, preset: "With `relabel none`"}
  - {<<: *maze, name: hiro-point-maze-fun, preset: "With `relabel fun`"}
  - {<<: *maze, name: hiro-point-maze-no-stalls, preset: "With `stall_threshold 0`"}
  - {<<: *maze, name: td3-point-maze, preset: "`td3`, with more updates in all", machine: Xeon 2.8}
  - {<<: *maze, name: hiro-repr-noisy-maze, task: "Noisy point maze", preset: "`hiro-repr`", machine: Xeon 2.8}
  - {<<: *maze, name: hiro-noisy-maze, task: "Noisy point maze", preset: "With all 12 entries as the goal space", machine: Xeon 2.8}
  - {name: hiro-umaze, task: PointMaze_UMazeDense-v3, preset: "`hiro`", measures: [success], machine: Zen 3}
  - {name: hiro-inverted-pendulum, task: InvertedPendulum-v5, preset: "`hiro`", measures: [return], machine: Zen 3}
  - {<<: *maze, name: hiro-ant-maze, task: Ant Maze, preset: "`hiro-ant-maze`", machine: Xeon 2.8}
  - &learned {<<: *maze, name: hiro-repr-ant, task: Ant Maze, preset: "`hiro-repr-ant`", machine: Zen 5}
  - {<<: *learned, name: hiro-repr-ant-images, task: Ant Maze with images}

subgoals:
  - &dense {name: hiro-plan-dense, task: Point maze, preset: "`hiro-plan`", measures: [worst, solved], machine: Xeon 2.0}
  - {<<: *dense, name: hiro-matched-dense, preset: "`hiro`, with as many updates"}
  - &sparse {<<: *dense, name: hiro-plan-sparse, task: Sparse U-maze, measures: [success, solved]}
  - {<<: *sparse, name: hiro-plan-sparse-no-planning, preset: Without planning}
  - &failed {<<: *sparse, name: hiro-plan-sparse-no-curiosity, preset: Without curiosity, measures: [success]}
  - {<<: *failed, name: hiro-sparse, preset: "`hiro`, with as many updates"}
  - {<<: *failed, name: td3-sparse, preset: "`td3`, with as many updates"}
  - {<<: *failed, name: planet-sparse, preset: "`planet-search`, holding each action for 10 steps", machine: Zen 3}
  - {<<: *sparse, name: hiro-plan-long, task: Long sparse maze}
  - {<<: *sparse, name: hiro-plan-sac-long, task: Long sparse maze, preset: "With SAC at the high level", machine: Zen 5}
  - {<<: *dense, name: hiro-plan-ant, task: Ant Maze, preset: "`hiro-plan`'s high level over `hiro-ant-maze`'s low one"}

graphs:
  - &long {name: hiro-explore-long, task: Long sparse maze, preset: "`hiro-explore`", measures: [success, solved], machine: Zen 3}
  - &large {<<: *long, name: hiro-explore-large, task: PointMaze_Large-v3, measures: [success], machine: Zen 5}
  - {<<: *large, name: sac-her-large, preset: "`sac-her`, with a boost that never fades"}
  - &strip {<<: *large, name: hiro-explore-fatal, task: A fatal strip, measures: [success, return], machine: Zen 3}
  - {<<: *strip, name: hiro-explore-toll, task: A strip with a toll}
  - {<<: *large, name: hiro-explore-noisy-maze, task: Sparse noisy point maze, preset: With a learned goal space}
  - &ant {<<: *large, name: hiro-explore-ant-maze, task: "Ant Maze, rewarded only at its far target", preset: "`hiro-explore-ant`", machine: Zen 3, published: "DHRL: 0.91, with random targets"}
  - {<<: *ant, name: hiro-explore-ant-complex, task: Ant Complex maze, published: "DHRL: 0.40 at 4M steps"}
  - {<<: *ant, name: hiro-explore-ant-push, task: Ant Push, published: "HIRO: 0.92 at 10M steps, by its best checkpoint"}
  - {<<: *ant, name: hiro-explore-ant-fall, task: Ant Fall, published: "HIRO: 0.66, likewise"}

mazes:
  - &stitch {name: fit-pointmaze-medium-navigate, task: "Point, medium, navigate", preset: "`hiro-explore`", steps: 1_000_000, measures: [success, direct], machine: Zen 3}
  - {<<: *stitch, name: fit-pointmaze-large-navigate, task: "Point, large, navigate"}
  - {<<: *stitch, name: fit-pointmaze-giant-navigate, task: "Point, giant, navigate", machine: Zen 5}
  - {<<: *stitch, name: fit-pointmaze-teleport-navigate, task: "Point, teleport, navigate"}
  - {<<: *stitch, name: fit-pointmaze-medium-stitch, task: "Point, medium, stitch"}
  - {<<: *stitch, name: fit-pointmaze-large-stitch, task: "Point, large, stitch"}
  - {<<: *stitch, name: fit-pointmaze-giant-stitch, task: "Point, giant, stitch"}
  - {<<: *stitch, name: fit-pointmaze-teleport-stitch, task: "Point, teleport, stitch"}
  - &legs {<<: *stitch, name: fit-antmaze-large-stitch, task: "Ant, large, stitch", preset: "`hiro-explore-ant`", machine: Zen 5}
  - {<<: *legs, name: fit-antmaze-giant-stitch, task: "Ant, giant, stitch"}
  - {<<: *stitch, name: fit-thin-walls, task: Aimless walks among thin walls, steps: 300_000, measures: [success]}

ablations:
  tasks: {complex: "the Complex maze after 500,000 steps", push: "Ant Push after 1,000,000"}
  arms:
    whole: "`hiro-explore-ant`"
    no-counts: Failed edges are avoided only within an episode
    no-forgetting: Edge counts never fade
    no-exploring: No exploration before reaching the goal
    no-novelty: Exploration ignores visit counts
    no-clearance: Paths hug the walls
    no-relabelling: Subgoals are not relabelled
    no-routes: Only the direct route is tried

memory:
  - &memory {name: memory-cartpole-planet, task: "PositionOnlyCartPoleEasy, to 0.95", preset: "`planet`", measures: [small return, reached], level: 0.95, machine: Zen 5}
  - {<<: *memory, name: memory-cartpole-ppo, preset: "`ppo-recurrent`"}
  - &recall {<<: *memory, name: memory-repeat-planet, task: "RepeatPreviousEasy, to 0.95"}
  - {<<: *recall, name: memory-repeat-ppo, preset: "`ppo-recurrent`"}

logs:
  - &log {name: fit-cartpole-random-value-plan, task: "Cartpole swingup, random: 42", preset: "`value-plan`", steps: 20_000, measures: [return, error], machine: Zen 5}
  - {<<: *log, name: fit-cartpole-random-mpc, task: "The same, without rewards", preset: "Its model, under `MPC`", measures: [success]}
  - {<<: *log, name: fit-reacher-random-value-plan, task: "Reacher easy, random: 45"}
  - {<<: *log, name: fit-linear-value-plan, task: A linear system, measures: [error]}
  - &medium {<<: *log, name: fit-walker-medium-value-plan, task: "Walker walk, half trained: 510", steps: 100_000}
  - &cloned {<<: *medium, name: fit-walker-medium-td3, preset: "`td3`", measures: [return]}
  - &bc {<<: *cloned, name: d3rlpy, where: {env: dm_control/walker-walk-v0, algorithm: td3+bc}, preset: d3rlpy's TD3+BC}
  - &iql {<<: *cloned, name: d3rlpy, where: {env: dm_control/walker-walk-v0, algorithm: iql}, preset: d3rlpy's IQL}
  - {<<: *medium, name: fit-hopper-medium-value-plan, task: &hop "Hopper-v5, half trained: 1,967"}
  - {<<: *cloned, name: fit-hopper-medium-td3, task: *hop}
  - {<<: *bc, where: {env: Hopper-v5, algorithm: td3+bc}, task: *hop}
  - {<<: *iql, where: {env: Hopper-v5, algorithm: iql}, task: *hop}

hidden: [sac, planet]

losses: [cheetah-run, walker-walk-hidden]

planet:
  - &own {name: planet-pendulum, task: Pendulum-v1, preset: "`planet`", measures: [return], machine: Zen 5}
  - {<<: *own, name: planet-cartpole, task: CartPole-v1}
  - &pendulum {<<: *own, name: planet-search-pendulum, preset: "`planet-search`", machine: Zen 3}
  - {<<: *pendulum, name: planet-pendulum-bfloat16, preset: "In bfloat16", machine: Xeon 2.0}
  - {<<: *pendulum, name: planet-ranking, preset: "`planet-ranking`"}
  - {<<: *pendulum, name: planet-ensemble, preset: "`planet-ensemble`"}
  - {<<: *pendulum, name: planet-search-cartpole, task: "CartPole-v1, with a repeat of 2"}
  - {<<: *pendulum, name: planet-swingup, task: Cartpole swingup}
  - {<<: *pendulum, name: cem-simulator, task: Cartpole swingup, preset: "`cem-simulator`", steps: None, machine: null}
  - {<<: *pendulum, name: planet-cheetah, task: Cheetah run, machine: Xeon 2.0, published: "TD-MPC2: 519"}
  - &pixels {name: planet-pixel-pendulum, task: Pixel pendulum, preset: "`planet-pixels`", measures: [return], machine: Zen 3}
  - {<<: *pixels, name: planet-cpc, preset: "`planet-cpc`"}
  - {<<: *pixels, name: planet-pixels-distractor, task: "Pixel pendulum with distractor"}
  - {<<: *pixels, name: planet-cpc-distractor, task: "Pixel pendulum with distractor", preset: "`planet-cpc`"}
  - {<<: *pixels, name: planet-pixel-swingup, task: "Cartpole swingup, from frames", published: "PlaNet: 563"}
  - {name: planet-driving, task: Intersection, preset: "`planet-driving`", measures: [worst], machine: Zen 3}

ppo:
  - &ppo {name: ppo-cartpole, task: CartPole-v1, preset: "`ppo`", measures: [return], machine: Zen 3}
  - {<<: *ppo, name: ppo-pendulum, task: Pendulum-v1}
  - &lake {name: exploration-lake, where: {arm: curiosity}, task: Open lake, preset: "`ppo-curiosity`", steps: 1_000_000, measures: [return, first], machine: Zen 5}
  - {<<: *lake, where: {arm: plain}, preset: With no bonus}
  - {<<: *lake, where: {arm: constant}, preset: With a constant bonus}
  - &car {<<: *lake, name: exploration-car, task: MountainCar-v0, steps: 300_000, machine: Zen 3}
  - {<<: *car, where: {arm: plain}, preset: With no bonus}
  - &grid {name: ppo-explore-doorkey-8, task: DoorKey-8x8, preset: "`ppo-explore`, sampled", measures: [small return], machine: Zen 5, published: "DEIR: 0.91 at 123,000 steps"}
  - &hard {<<: *grid, name: ppo-explore-doorkey-16, task: DoorKey-16x16, published: "E3B: 0.98. ICM: 0.07"}
  - {<<: *hard, name: ppo-explore-multiroom, task: MultiRoom-N6, measures: [success], published: "PPO and ICM: 0"}
  - {<<: *hard, name: ppo-explore-keycorridor, task: KeyCorridorS3R3, measures: [success], published: ""}
  - &repeat {<<: *hard, name: ppo-recurrent-repeat, task: RepeatPreviousEasy, preset: "`ppo-recurrent`", published: "POPGym: about 1 within 15M steps"}
  - {<<: *repeat, name: ppo-repeat, preset: "`ppo`", published: ""}
  - {<<: *repeat, name: ppo-recurrent-cartpole, task: PositionOnlyCartPoleEasy}
  - {<<: *repeat, name: ppo-position-cartpole, task: PositionOnlyCartPoleEasy, preset: "`ppo`", published: ""}
