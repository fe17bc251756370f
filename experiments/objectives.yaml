# Each objective added to PlaNet, for the table in docs/results.md.
#   jaxrl-hier sweep experiments/objectives.yaml --out runs/objectives
#   jaxrl-hier report runs/objectives --out reports/objectives
preset: planet-search
steps: 3000
seeds: [31]
workers: 2
eval.episodes: 30

arms:
  plain:
  global_prior: {agent.objectives.global_prior.scale: 0.1}
  overshooting: {agent.objectives.overshooting.distance: 4}
  latent_prior: {agent.objectives.latent_prior.scale: 0.1}
  embedding_l2: {agent.objectives.embedding_l2.scale: 0.01}
  inverse: {agent.objectives.inverse.scale: 10}
  cpc: {agent.objectives.cpc.scale: 100, agent.heads.vector.scale: 0}
  l2: {agent.objectives.l2.scale: 50, agent.heads.reward: {scale: 0, output: deterministic}}
  ranking: {preset: planet-ranking}
  ranking-step: {preset: planet-ranking, agent.objectives.ranking: {pairs: step, window: 1}}
  ranking-rank: {preset: planet-ranking, agent.objectives.ranking.pairs: rank}
