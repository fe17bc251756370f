"""The model's predictions, the critics' values and any keypoints, beside what happened."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from jaxrl_hier.actor_critic import gae
from jaxrl_hier.agents._plots.predictions import as_pixels, draw_predictions
from jaxrl_hier.core import PyTree, Transition, index
from jaxrl_hier.networks._keypoints import pixel_positions

_WINDOWS = 16


def draw_open_loop(
    model_step: Callable[..., PyTree], episode: Transition, horizon: int
) -> dict[str, np.ndarray]:
    """In windows across an `episode [T]` of features, see one step and imagine `horizon` more."""
    length = min(horizon + 1, len(episode.reward))
    if length < 2:
        return {}
    starts = np.unique(np.linspace(0, len(episode.reward) - length, _WINDOWS).astype(int))
    steps = index(episode, np.arange(length)[:, None] + starts)

    def step(features: jax.Array, action: jax.Array) -> tuple[jax.Array, PyTree]:
        features, reward, _ = model_step(features, action, jax.random.key(0))
        return features, (features, reward)

    true = steps.next_obs, steps.reward
    _, imagined = jax.lax.scan(step, true[0][0], steps.action[1:])
    pairs = {
        name: (np.array(real), np.array(jnp.concatenate([real[:1], predicted])))
        for name, real, predicted in zip(("features", "reward"), true, imagined, strict=True)
    }
    return draw_predictions(pairs, context=1)


def draw_values(episode: Transition, discount: float) -> np.ndarray:
    """Draw an `episode [T]` whose observations are values, beside its discounted returns."""
    values, _, rewards, next_values, continues = episode
    ended = continues == 0
    errors = gae(rewards, values, next_values, terminated=ended, discount=discount, lam=1.0)
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="decision", ylabel="discounted, normalised reward")
    axes.plot(values + errors, color="0.2", label="what followed, with the value at the time limit")
    axes.plot(values, label="the critics' value")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return as_pixels(figure)


def draw_keypoints(frames: dict[str, jax.Array], points: dict[str, jax.Array]) -> np.ndarray:
    """Draw a row for each image: its `frames [N, H, W, C]` under their `points [N, count, 2]`."""
    columns = len(next(iter(frames.values())))
    figure = Figure(figsize=(2 * columns, 2 * len(frames)), layout="constrained")
    grid = figure.subplots(len(frames), columns, squeeze=False)
    for row, name in zip(grid, frames, strict=True):
        places = pixel_positions(points[name], *frames[name].shape[1:3])
        for axes, frame, place in zip(row, np.array(frames[name]), places, strict=True):
            axes.imshow(frame if frame.shape[-1] == 3 else frame.mean(-1), "gray", vmin=0, vmax=255)
            axes.scatter(*place.T, 16, range(len(place)), cmap="hsv", edgecolors="white", lw=0.5)
            axes.set_axis_off()
    return as_pixels(figure)
