"""Finding the runs under some folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxrl_hier._errors import require, suggestion
from jaxrl_hier._settings.nested import flatten, merge
from jaxrl_hier.run._config.schema import describe
from jaxrl_hier.run._reports.reading.pooling import (
    in_arms,
    with_paired_sources,
    with_siblings_identity,
)
from jaxrl_hier.run._reports.reading.runs import Result, read_arm, read_run
from jaxrl_hier.run._storage.folder import RunFolder, seed_folder


def read_results(
    folders: Sequence[str | os.PathLike[str]], by: str | None, metric: str | None
) -> list[Result]:
    """Return the runs in or under the folders, each in an arm whose runs differ only in seed."""
    found: dict[Path, Result] = {}
    for folder in (RunFolder(folder).path for folder in folders):
        runs = list(_under(folder, metric))
        require(runs, f"There is no run in {folder}. Name folders that train or sweep wrote.")
        found |= {x.path: x for x in runs if x.is_in_sweep or x.path not in found}
    results = with_siblings_identity(with_paired_sources(list(found.values())))
    if by:
        names = {name for result in results for name in result.settings}
        ((key, _),) = flatten(merge({by: 0}))
        require(key in names, f"No run has the setting {by}.{suggestion(by, names)}")
        results = [
            x._replace(name=describe(key, x.settings.get(key, "unset"))) if x.settings else x
            for x in results
        ]
    return in_arms(results)


def _under(root: Path, metric: str | None) -> Iterator[Result]:
    """Yield each run once. Links are followed last, so that they do not change the order."""
    visited, links = set(), [root]

    def walk(folder: Path) -> Iterator[Result]:
        if folder.resolve() in visited:
            return
        visited.add(folder.resolve())
        if RunFolder(folder).holds_run():
            yield read_run(folder, metric)
            return
        for child in sorted(folder.glob("[!.]*/"), key=_order):
            if not child.is_symlink():
                yield from walk(child)
            elif not os.path.lexists(folder / "run.json"):  # What is left of a run is still one.
                links.append(child)
        arm = read_arm(folder)
        for seed in arm.get("seeds", ()):
            if not RunFolder(run := seed_folder(folder.resolve(), seed)).holds_run():
                env = describe("env", arm["env"])
                yield Result(run, env, arm["name"], seed, {}, {}, [], is_in_sweep=True)

    for link in links:  # the list grows on the way
        yield from walk(link)


def _order(folder: Path) -> tuple[int, str]:
    """Sort arms as their sweep names them, and seed 2 before seed 10."""
    place = read_arm(folder).get("place", 0)
    return place, re.sub(r"\d+", lambda x: x[0].zfill(12), folder.name)
