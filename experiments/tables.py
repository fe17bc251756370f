"""Write the tables of docs/results.md and README.md from experiments/results.

    python experiments/tables.py

tables.yaml and headlines.yaml set them out. A table stands between the comments
`<!-- table: NAME -->` and `<!-- end -->`, and the text around it is left alone. A test fails if a
page is out of date.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean

from learning import read_lines
from losses import ARMS
from ruamel.yaml import YAML
from suite import POSITIONS, PUBLISHED, TASKS

HERE = Path(__file__).parent
PAGES, RESULTS = (HERE.parent / "docs/results.md", HERE.parent / "README.md"), HERE / "results"


def whole(value: float) -> str:
    return f"{round(value):,}".replace("-", "−")


def fraction(value: float) -> str:
    return f"{round(value, 2):g}".replace("-", "−")


def thousands(steps: int | None) -> str:
    return "never" if steps is None else f"{round(steps / 1000, 1):,g}"


def solved_from(curve: dict[str, float], level: float) -> int | None:
    """Return the step of the first evaluation from which the score stays at `level` or above."""
    held = [*itertools.takewhile(lambda step: curve[step] >= level, reversed(curve))]
    return int(held[-1]) if held else None


def reached_at(curve: dict[str, float], level: float) -> int | None:
    """Return the step of the first evaluation whose score is `level` or above."""
    return next((int(step) for step, score in curve.items() if score >= level), None)


MEASURES: dict[str, tuple[str, Callable[[dict], str]]] = {
    "return": ("Return", lambda run: whole(run["return_mean"])),
    "small return": ("Return", lambda run: fraction(run["return_mean"])),
    "success": ("Success", lambda run: fraction(run["success"])),
    "direct": ("With no search", lambda run: fraction(run["without_search"])),
    "worst": ("Worst goal", lambda run: fraction(min(run["success_by_target"].values()))),
    "solved": ("Solved from", lambda run: thousands(solved_from(run["curve"], 0.9))),
    "reached": ("Reached at", lambda run: thousands(reached_at(run["curve"], run["level"]))),
    "error": ("Error", lambda run: fraction(run["errors"]["model"] / run["errors"]["linear"])),
    "first": ("First success", lambda run: thousands(run["first_success"])),
}
"""Each has its words in a table, and gives one seed's entry."""


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |\n" for cells in (header, *rows)]
    return lines[0] + "|" + "---|" * len(header) + "\n" + "".join(lines[1:])


def minutes(runs: list[dict]) -> str:
    """Return the slowest seed's CPU time, or its wall time where only that was stored."""
    slowest = max(run.get("cpu_seconds") or run["seconds"] for run in runs) / 60
    figure = f"{slowest:.1f}" if slowest < 10 else whole(slowest)
    return figure if all("cpu_seconds" in run for run in runs) else f"{figure} wall"


def family_table(rows: list[dict], results: Path) -> str:
    """Return a row for each experiment that has stored results."""
    lines = []
    for row in rows:
        runs = read_lines(results / f"{row['name']}.jsonl")
        level, where = {"level": row.get("level")}, row.get("where", {})
        runs = [run | level for run in runs if where.items() <= run.items()]
        if not runs:
            continue
        measures = [MEASURES[name] for name in row["measures"]]
        scores = [f"{words}: {' / '.join(map(entry, runs))}" for words, entry in measures]
        steps = row.get("steps") or runs[0]["step"]
        lines.append(
            [
                row["task"],
                row["preset"],
                steps if isinstance(steps, str) else whole(steps),
                "<br>".join(scores),
                row.get("published", ""),
                f"{minutes(runs)} ({row['machine']})" if row["machine"] else "",
                f"`{row['name']}`",
            ]
        )
    header = ["Task", "Preset", "Steps", "By seed", "Published", "CPU minutes", "NAME"]
    return markdown(header, lines)


def suite_column(column: dict, results: Path) -> list[str]:
    """Return every seed on each task, the mean if all tasks have a result, and the time."""
    tasks = [read_lines(results / f"{column['preset']}-{task}.jsonl") for task in TASKS]
    scores = [[run[column.get("measure", "return_mean")] for run in runs] for runs in tasks]
    overall = whole(mean(map(mean, scores))) if all(scores) else ""
    runs = [*itertools.chain(*tasks)]
    time = f"{minutes(runs)} ({column['machine']})" if runs and "machine" in column else ""
    return [*(" / ".join(map(whole, seeds)) for seeds in scores), overall, time]


def suite_table(columns: list[dict], results: Path) -> str:
    table = {"Task": [*(x.replace("-", " ").capitalize() for x in TASKS), "Mean", "CPU minutes"]}
    for column in columns:
        if any(cells := suite_column(column, results)):
            table[column["title"]] = cells
    for name, (_, returns) in PUBLISHED.items():
        table[name] = [*map(whole, returns), whole(mean(returns)), ""]
    return markdown([*table], [*zip(*table.values(), strict=True)])


def hidden_table(presets: list[str], results: Path) -> str:
    """Return each preset's seeds with velocities and without, and the share that it keeps."""
    table = {"Task": [*(x.replace("-", " ").capitalize() for x in POSITIONS), "Mean"]}
    for preset in presets:
        seen, hidden = (
            [read_lines(results / f"{preset}-{task}{suffix}.jsonl") for task in POSITIONS]
            for suffix in ("", "-hidden")
        )
        for title, tasks in ((f"`{preset}`", seen), (f"`{preset}`, hidden", hidden)):
            table[title] = [" / ".join(whole(x["return_mean"]) for x in runs) for runs in tasks]
            table[title].append(whole(grand_mean(tasks, "return_mean")) if all(tasks) else "")
        if all(seen + hidden):
            share = grand_mean(hidden, "return_mean") / grand_mean(seen, "return_mean")
            table[title][-1] += f" ({share:.0%})"
    return markdown([*table], [*zip(*table.values(), strict=True)])


def loss_table(tasks: list[str], results: Path) -> str:
    """Return each seed's return and open-loop error, with a row for each task and loss."""
    rows = [
        [
            f"`{task}`",
            words,
            " / ".join(whole(run["return_mean"]) for run in runs),
            " / ".join(f"{run['open_loop_error']['3']:.3f}" for run in runs),
            minutes(runs),
        ]
        for task in tasks
        for arm, (words, _) in ARMS.items()
        if (runs := read_lines(results / f"losses-{task}-{arm}.jsonl"))
    ]
    return markdown(["Task", "Loss", "Return", "Error 3 decisions ahead", "CPU minutes"], rows)


def ablation_table(grid: dict, results: Path) -> str:
    """Return each seed's success and return in the experiments TASK-ARM, with a row an arm."""

    def cell(name: str) -> str:
        runs = read_lines(results / f"{name}.jsonl")
        return " / ".join(f"{fraction(x['success'])} ({whole(x['return_mean'])})" for x in runs)

    tasks, arms = grid["tasks"], grid["arms"]
    rows = [
        [words, f"`{arm}`", *(cell(f"{task}-{arm}") for task in tasks)]
        for arm, words in arms.items()
    ]
    titles = [f"`{task}`: {words}" for task, words in tasks.items()]
    return markdown(["Agent", "ARM", *titles], rows)


def grand_mean(tasks: list[list[dict]], key: str) -> float:
    """Return the mean over tasks of the mean over each task's seeds."""
    return mean(mean(run[key] for run in runs) for runs in tasks)


def success_by_seed(tasks: list[list[dict]]) -> str:
    (runs,) = tasks
    return f"Success {' / '.join(fraction(run['success']) for run in runs)}"


def seeds_solved(tasks: list[list[dict]]) -> str:
    """Count the seeds that reach each target in 90% of their episodes or more."""
    (runs,) = tasks
    return f"Solved in {sum(min(run['success_by_target'].values()) >= 0.9 for run in runs)}"


SUMMARIES: dict[str, Callable[[list[list[dict]]], str]] = {
    "mean return": lambda tasks: f"Return {whole(grand_mean(tasks, 'return_mean'))}",
    "mean small return": lambda tasks: f"Return {fraction(grand_mean(tasks, 'return_mean'))}",
    "mean success": lambda tasks: f"Success {fraction(grand_mean(tasks, 'success'))}",
    "success by seed": success_by_seed,
    "seeds solved": seeds_solved,
}
"""Each gives one entry for all the seeds of a row's tasks."""


def headline_table(rows: list[dict], results: Path) -> str:
    """Return one figure for each row, beside the fewest seeds that any of its tasks has."""
    published = {name: whole(mean(returns)) for name, (_, returns) in PUBLISHED.items()}
    lines = []
    for row in rows:
        names = row.get("names") or [f"{row['preset']}-{task}" for task in TASKS]
        tasks = [read_lines(results / f"{name}.jsonl") for name in names]
        lines.append(
            [
                f"`{row['preset']}`",
                row["task"],
                whole(tasks[0][0]["step"]),
                str(min(map(len, tasks))),
                SUMMARIES[row["measure"]](tasks),
                row.get("published", "").format_map(published),
                minutes([*itertools.chain(*tasks)]),
            ]
        )
    header = ["Preset", "Task", "Steps", "Seeds", "Result", "Published", "CPU minutes"]
    return markdown(header, lines)


def rewritten(page: str, results: Path = RESULTS) -> str:
    """Return the page with each of its tables made anew."""
    load = YAML(typ="safe", pure=True).load
    tables = load(HERE / "tables.yaml") | {"headlines": load(HERE / "headlines.yaml")}
    makers = {"suite": suite_table, "ablations": ablation_table, "headlines": headline_table}
    makers |= {"hidden": hidden_table, "losses": loss_table}

    def table(found: re.Match) -> str:
        make = makers.get(found[1], family_table)
        return f"<!-- table: {found[1]} -->\n\n{make(tables[found[1]], results)}\n<!-- end -->"

    return re.sub(r"<!-- table: (\S+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page.read_text("utf-8")), "utf-8")
