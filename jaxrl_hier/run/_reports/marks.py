"""What must be said wherever a score is given: which seeds are not plain, final, greedy scores."""

import collections
from collections.abc import Iterable

from jaxrl_hier.run._reports.reading.runs import Result

_STOPPED = "stopped early"
_UNFINISHED = "unfinished (last score counted)"
_STALE = "without a final score (last score counted)"
_UNSCORED = "without a score (left out)"
_CUT = "scored on cut episodes"
_SAMPLED = "scored with sampled actions"
_ORDER = (_STOPPED, _UNFINISHED, _STALE, _UNSCORED, _CUT, _SAMPLED)


def has_final_score(result: Result, metric: str) -> bool:
    """Tell whether a run has ended, and the metric's last finite value is of the final policy."""
    due = result.rows if metric.startswith("eval/") else [x for x in result.rows if metric in x]
    return result.finished and any(row is due[-1] for row in result.rows_with(metric)[-1:])


def marks(result: Result, metric: str, *, of_curve: bool = False) -> list[str]:
    """Return what qualifies a run's last value of a metric, or any point of its curve."""
    if not (rows := result.rows_with(metric)):
        return [_UNSCORED]
    rows, is_evaluated = rows if of_curve else rows[-1:], metric.startswith("eval/")
    is_sampled = result.settings["eval.sample"] or any(row.get("eval/sampled") for row in rows)
    applies = {
        _STOPPED: result.state == "stopped early",
        _UNFINISHED: not result.finished,
        _STALE: result.finished and not has_final_score(result, metric),
        _CUT: is_evaluated and any(row.get("eval/cut_episodes") for row in rows),
        _SAMPLED: is_evaluated and is_sampled,
    }
    return [mark for mark, holds in applies.items() if holds]


def counted(marked: Iterable[list[str]], unit: str) -> list[str]:
    """Sum up the marks of several runs in phrases such as "2 of 5 seeds stopped early"."""
    runs = list(marked)
    counts = collections.Counter(mark for own in runs for mark in own)
    whole = f"{len(runs)} {unit}{'s' * (len(runs) > 1)}"
    return [f"{counts[mark]} of {whole} {mark}" for mark in _ORDER if counts[mark]]
