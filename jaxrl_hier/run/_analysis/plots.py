"""What a finished run shows: its learning curve, maps, the agent's own pictures and a video."""

import functools
import itertools
import re
from pathlib import Path

import gymnasium
import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image

from jaxrl_hier.core import Step
from jaxrl_hier.envs._tasks.maze import Maze, waypoint_of
from jaxrl_hier.run._analysis.maps import draw_goal_space, draw_paths
from jaxrl_hier.run._analysis.video import film
from jaxrl_hier.run._engine.build import SHOWN_STEPS
from jaxrl_hier.run._engine.evaluator import KEPT_EPISODES, Evaluator
from jaxrl_hier.run._engine.policy import Policy
from jaxrl_hier.run._storage.files import replacing
from jaxrl_hier.run._storage.logs import Row, read_rows

_BY_TARGET = "eval/success_by_target/"


def draw_all(
    run: Path, title: str, policy: Policy, evaluator: Evaluator | None, camera: gymnasium.Env | None
) -> dict[str, Path]:
    """Write each picture that the agent and the environment allow. Return their paths by kind."""
    paths = {"Learning curve": run / "curve.png"}
    _draw_curve(read_rows(run), title, paths["Learning curve"])
    if evaluator is None:
        return paths

    @functools.cache
    def episodes_for(target: str) -> list[Step]:
        episodes = evaluator.run_episodes(
            policy.params, jax.random.PRNGKey(0), evaluator.targets[target], SHOWN_STEPS
        )
        return evaluator.latest.get(target) or list(itertools.islice(episodes, KEPT_EPISODES))

    if isinstance(maze := evaluator.envs.env, Maze):
        episodes = {target: episodes_for(target) for target in evaluator.targets}
        paths["Paths"] = run / "paths.png"
        draw_paths(maze, episodes, paths["Paths"])
        steps = jax.tree.map(lambda *xs: np.concatenate(xs), *itertools.chain(*episodes.values()))
        xy, extras = maze.locate(steps.obs), steps.extras
        if isinstance(extras, dict) and "position" in extras and waypoint_of(extras, xy) is None:
            paths["Goal space"] = run / "goal_space.png"
            draw_goal_space(xy, extras["position"], paths["Goal space"])
    if pictures := getattr(policy.agent, "pictures", None):
        longest = max(
            episodes_for(list(evaluator.targets)[-1]), key=lambda episode: len(episode.reward)
        )
        for name, picture in pictures(policy.params, longest).items():
            paths[name] = run / re.sub(r"[/\\:]", "_", f"{name}.png")  # A name is no path.
            with replacing(paths[name]) as stream:
                Image.fromarray(np.asarray(picture)).save(stream, "png")
    if camera:
        paths["Video"] = run / "video.gif"
        film(camera, policy, paths["Video"])
    return paths


def _draw_curve(rows: list[Row], title: str, path: Path) -> None:
    """Plot the return against steps, and success beside it if the task reports any."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    kind = "sampled" if "eval/sampled" in names else "greedy"
    kind += ", with cut episodes" * ("eval/cut_episodes" in names)
    by_target = {n: f"{kind}, to {n.removeprefix(_BY_TARGET)}" for n in names if _BY_TARGET in n}
    panels = {"return": {"train/return": "training", "eval/return_mean": kind}}
    values = {x: x for x in names if x.endswith("/value") and not x.startswith("model/")}
    if "train/return" not in names and (values or "validation/error" in names):  # as in a fit
        panels = panels if "eval/return_mean" in names else {}
        panels |= {"the critics' mean value": values} if values else {}
    if "validation/error" in names:
        panels["held-out error, in standard deviations"] = {"validation/error": "the model"}
    if {"train/success", "eval/success"} & set(names):
        scored = by_target or {"eval/success": kind}
        panels["success at the last step"] = {"train/success": "training", **scored}

    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for column, (quantity, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), column, xlabel="steps", ylabel=quantity)
        for name, label in lines.items():
            points = [(row["step"], row[name]) for row in rows if name in row]
            faint = {"color": "0.7", "linewidth": 1} if label == "training" else {"marker": "."}
            if points:
                axes.plot(*zip(*points, strict=True), label=label, **faint)
        for text in axes.legend(frameon=False).get_texts() if axes.lines else ():
            text.set_parse_math(False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=110)
