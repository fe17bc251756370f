"""Pictures of what the agents' models predict."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

_CONTEXT, _WINDOWS, _MOST_ENTRIES, _MOST_FRAMES = 5, 16, 8, 15

Pair = tuple[np.ndarray, np.ndarray]
"""A head's targets and its predictions, `[T, windows, ...]`."""


def open_loop_windows(rows: int, horizon: int) -> tuple[np.ndarray, int]:
    """Return the rows `[T, windows]` of windows across an episode, and how many to filter."""
    context = min(_CONTEXT, rows - 1)
    length = min(context + horizon, rows)
    starts = np.unique(np.linspace(0, rows - length, _WINDOWS).astype(int))
    return np.arange(length)[:, None] + starts, context


def draw_predictions(pairs: dict[str, Pair], context: int) -> dict[str, np.ndarray]:
    """Draw the first window beside its prediction, and each head's error against the horizon."""
    images = {name: pair for name, pair in pairs.items() if pair[0].ndim == 5}
    curves = {name: pair for name, pair in pairs.items() if name not in images}
    figure = Figure(figsize=(12, 2.1 * len(images) + 4.4), layout="constrained")
    seen = "One observation is" if context == 1 else f"{context} observations are"
    figure.suptitle(f"{seen} seen, then only the actions")
    heights = [1] * len(images) + [2]
    *strips, rest = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for strip, pair in zip(strips, images.values(), strict=True):
        _draw_frames(strip, pair, context)
    _draw_curves(rest, curves, context)
    return {"predictions": as_pixels(figure), "prediction_error": _draw_errors(pairs, context)}


def draw_next_frames(rows: dict[str, np.ndarray], times: np.ndarray) -> np.ndarray:
    """Draw rows of uint8 images `[len(times), H, W, C]`. Of a grey stack, draw the newest."""
    figure = Figure(figsize=(1.5 * len(times) + 0.4, 1.5 * len(rows) + 0.3), layout="constrained")
    blank: dict[str, list] = {"xticks": [], "yticks": []}
    grid = figure.subplots(len(rows), len(times), squeeze=False, subplot_kw=blank)
    for row, (label, frames) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, x in zip(row, frames, strict=True):
            axes.imshow(x[..., -1] if x.shape[-1] % 3 else x[..., -3:], "gray", vmin=0, vmax=255)
    for axes, t in zip(grid[0], times, strict=True):
        axes.set_title(f"step {t}", fontsize=9)
    return as_pixels(figure)


def as_pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _draw_frames(figure: SubFigure, pair: Pair, context: int) -> None:
    stride = -(-(len(pair[0]) - context + 1) // _MOST_FRAMES)
    times = range(context - 1, len(pair[0]), stride)
    grid = figure.subplots(2, len(times), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for row, frames, label in zip(grid, pair, ("true", "predicted"), strict=True):
        row[0].set_ylabel(label)
        for axes, t in zip(row, times, strict=True):
            frame = np.clip(frames[t, 0], 0, 1)
            axes.imshow(frame if frame.shape[-1] == 3 else frame.mean(-1), "gray", vmin=0, vmax=1)
    for axes, t in zip(grid[0], times, strict=True):
        axes.set_title(f"+{t - context + 1}" if t >= context else "last seen", fontsize=9)


def _draw_curves(figure: SubFigure, pairs: dict[str, Pair], context: int) -> None:
    panels = {}
    for name, pair in pairs.items():
        true, predicted = (x[1:, 0].reshape(len(x) - 1, -1).T for x in pair)  # row 0 has no reward
        for i in range(min(len(true), _MOST_ENTRIES - 1)):
            panels[f"{name}[{i}]" if len(true) > 1 else name] = true[i], predicted[i]
    columns = min(len(panels), 4)
    for place, (title, (true, predicted)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(-(-len(panels) // columns), columns, place)
        ahead = np.arange(len(true)) - context + 2
        axes.plot(ahead, true, color="0.2", label="true")
        axes.plot(ahead, predicted, ".-", label="predicted")
        axes.axvline(0, color="0.8", zorder=0)
        axes.set_title(title, parse_math=False, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.supxlabel("decisions ahead (values are in the model's units)", fontsize=10)


def _draw_errors(pairs: dict[str, Pair], context: int) -> np.ndarray:
    figure = Figure(figsize=(4.5 * len(pairs), 3.6), layout="constrained")
    for place, (name, (true, predicted)) in enumerate(pairs.items(), 1):
        axes = figure.add_subplot(
            1, len(pairs), place, xlabel="decisions ahead", ylabel="RMS error"
        )
        true, predicted = (x[context - 1 :].astype(float) for x in (true, predicted))
        for label, guess, style in (("model", predicted, ".-"), ("no change", true[0], "k:")):
            error = np.sqrt(((guess - true) ** 2).reshape(len(true), -1).mean(1))
            axes.plot(error, style, label=label)
        axes.set_title(name, parse_math=False)
        axes.set_ylim(0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return as_pixels(figure)
