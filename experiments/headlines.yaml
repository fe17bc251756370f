# The table that tables.py writes into README.md. A row reads results/NAME.jsonl for each of its
# `names`, or for each task of suite.py. In `published`, {BRO} is that agent's mean in suite.py.

- &suite {preset: value-plan, task: 8 DeepMind Control tasks, measure: mean return, published: "TD-MPC2 {TD-MPC2}, BRO {BRO}"}
- {<<: *suite, preset: planet, task: The same, published: "DreamerV3 481"}
- {<<: *suite, preset: sac, task: The same, published: "Plain SAC {Plain SAC}, SimbaV2 {SimbaV2}"}
- preset: value-plan-pixels
  task: 4 of them, from pixels
  names: [value-plan-pixels-cartpole, value-plan-pixels-cup, value-plan-pixels-finger, value-plan-pixels-walker]
  measure: mean return
  published: DreamerV3 659, DrQ 743
- preset: sac-grid
  task: 4 MinAtar games
  names: [sac-grid-asterix, sac-grid-breakout, sac-grid-freeway, sac-grid-space-invaders]
  measure: mean return
  published: PPO 58 at 10M steps
- {preset: sac-her, task: FetchPush, names: [sac-her-fetch-push], measure: success by seed}
- {preset: hiro-point-maze, task: The maze above, names: [hiro-point-maze], measure: seeds solved}
- {preset: td3, task: The same, names: [td3-point-maze], measure: seeds solved}
- {preset: hiro-explore, task: Sparse PointMaze Large, names: [hiro-explore-large], measure: mean success}
- {preset: hiro-explore-ant, task: Ant Push, names: [hiro-explore-ant-push], measure: mean success, published: HIRO 0.92 at 10M steps}
- {preset: hiro-explore-ant, task: Ant Fall, names: [hiro-explore-ant-fall], measure: mean success, published: HIRO 0.66 at 10M steps}
- {preset: ppo-explore, task: "DoorKey-16x16, sampled actions", names: [ppo-explore-doorkey-16], measure: mean small return, published: "E3B 0.98, ICM 0.07"}
