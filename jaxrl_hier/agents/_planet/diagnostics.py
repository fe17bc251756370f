"""What PlaNet's model makes of real observations, and its open-loop predictions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.agents._planet.preprocessing import SequencePreprocessor, SequenceStats
from jaxrl_hier.core import PyTree, Step, index
from jaxrl_hier.replay import Chunk
from jaxrl_hier.world_model import Latent, WorldModel, WorldModelParams, filter_states, imagine


def filtered_states(
    model: WorldModel,
    preprocessor: SequencePreprocessor,
    params: WorldModelParams,
    stats: SequenceStats,
    obs: PyTree,
    actions: PyTree,
) -> Latent:
    """Return the posteriors `[T + 1, ...]` of raw observations and the actions between."""
    (obs, leading), actions = preprocessor.read_obs(obs), preprocessor.read_actions(actions)
    require(
        leading and actions.shape[:-1] == (leading[0] - 1, *leading[1:]),
        f"filter takes observations [T + 1, ...] and actions [T, ...], but their leading axes are "
        f"{list(leading)} and {list(actions.shape[:-1])}.",
    )
    key = jax.random.PRNGKey(0)
    actions = jnp.concatenate([jnp.zeros((1, *actions.shape[1:])), actions])
    embeddings = model.embed(params, preprocessor.inputs(key, stats, obs))
    transition, correct = model.steps(index(params.dynamics, 0), sample=False)
    start = model.start(leading[1:])
    return filter_states(key, transition, correct, start, actions, embeddings)[1]


def imagined_states(
    model: WorldModel,
    preprocessor: SequencePreprocessor,
    params: WorldModelParams,
    start: Latent,
    actions: PyTree,
) -> Latent:
    """Return the priors `[H, ...]` after raw actions. One `start` may serve many plans."""
    actions = preprocessor.read_actions(actions)
    batch = actions.shape[1:-1]
    require(
        actions.ndim > 1 and start.mean.shape[:-1] in ((), batch),
        f"imagine takes a state [...] and actions [H, ...], but their leading axes are "
        f"{list(start.mean.shape[:-1])} and {list(actions.shape[:-1])}.",
    )
    start = jax.tree.map(lambda x: jnp.broadcast_to(x, (*batch, x.shape[-1])), start)
    transition, _ = model.steps(index(params.dynamics, 0), sample=False)
    return imagine(jax.random.PRNGKey(0), transition, start, actions)


def open_loop_pictures(
    model: WorldModel,
    preprocessor: SequencePreprocessor,
    params: WorldModelParams,
    stats: SequenceStats,
    episode: Step,
    horizon: int,
) -> dict[str, np.ndarray]:
    """In windows across an episode, filter a few steps and imagine `horizon` more."""
    from jaxrl_hier.agents._plots.predictions import draw_predictions, open_loop_windows

    rows, first_rows = preprocessor.rows(episode)
    rows = jax.tree.map(lambda a, b: np.concatenate([a[:1], b]), first_rows, rows)
    times, context = open_loop_windows(len(rows.reward), horizon)
    chunk = Chunk(index(rows, times), jnp.ones(times.shape, bool), jnp.asarray(times == 0))

    @jax.jit
    def compare(params: WorldModelParams, stats: SequenceStats, chunk: Chunk) -> dict[str, PyTree]:
        batch_key, filter_key, imagine_key = jax.random.split(jax.random.PRNGKey(0), 3)
        batch = preprocessor.batch(batch_key, stats, chunk, training=False)
        embeddings = model.embed(params, batch.inputs)
        filtered = model.filter(params, index(params.dynamics, 0), batch, embeddings, filter_key)
        known = index(filtered.posteriors, np.s_[:context])
        ahead = imagine(imagine_key, filtered.transition, index(known, -1), batch.action[context:])
        features = jnp.concatenate([known.features, ahead.features])
        pairs = {
            name: (head.target(batch), filtered.heads[name](features))
            for name, head in model.heads.items()
            if name not in ("continues", "value")
        }
        for name in pairs.keys() & batch.inputs.keys() - {"vector"}:
            brightness = functools.partial(preprocessor.brightness, stats, name)
            pairs[name] = jax.tree.map(brightness, pairs[name])
        return pairs

    return draw_predictions(jax.device_get(compare(params, stats, chunk)), context)
