"""Checkpoints: `KIND/STEP/` holds a manifest and one Orbax item for each part.

Training resumes from those of the kind `checkpoints`. Those in `best` and `snapshots` hold a
learner without its replay buffers.
"""

import itertools
import json
import numbers
import os
import re
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_hier._errors import NonFiniteError, UsageError, require
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._packing import is_key
from jaxrl_hier.core._trees import named_leaves
from jaxrl_hier.replay import ReplayBuffer
from jaxrl_hier.run._engine.loop import LoopState
from jaxrl_hier.run._engine.metrics import MetricAccumulator
from jaxrl_hier.run._storage.files import (
    KINDS,
    PARTIAL,
    entries,
    remove,
    require_all_plain,
    saved_steps,
    sync,
)
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._storage.items import read_item, write_item
from jaxrl_hier.run._storage.logs import LOG, Row, last_logged_step, read_rows
from jaxrl_hier.run._storage.migrations import FORMAT_VERSION, migrate

LATEST, BEST, SNAPSHOTS = KINDS
Score = tuple[float, float]
_KEPT = 2


def score_of(row: Row) -> Score | None:
    """Return what ranks an evaluation: its success, and then its return."""
    if "eval/return_mean" not in row:
        return None
    return row.get("eval/success", 0.0), row["eval/return_mean"]


class Restored(NamedTuple):
    step: int
    seconds: float
    tree: PyTree


class Checkpoints:
    """The checkpoints of one run. One becomes visible by a rename, once it is whole on the disk."""

    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, run / LATEST
        self._has_read_back = False

    def steps(self, kind: str = LATEST) -> list[int]:
        return saved_steps(self._run, kind)

    def save(
        self, step: int, seconds: float, parts: dict[str, PyTree], log: dict[str, int]
    ) -> None:
        """Write a checkpoint with a summary of the `log`, and then keep only the newest two."""
        self._write(LATEST, step, seconds, parts, {"log": log})
        for old in self.steps()[:-_KEPT]:
            self._remove(LATEST, old)
        self._remove_beaten()

    def keep(
        self, step: int, seconds: float, learner: PyTree, policy: PyTree, score: Score | None = None
    ) -> None:
        """Write a snapshot, or with a `score` the new best, unless that step has one already."""
        kind = BEST if score else SNAPSHOTS
        if step not in self.steps(kind):
            state = LoopState.of_learner(_without_replay(learner, policy))
            notes = {"score": score, "score_checksum": _score_checksum(score)} if score else {}
            self._write(kind, step, seconds, {"state": state, "policy": policy}, notes)
            self._remove_beaten()

    def best_score(self) -> Score | None:
        """Return the score to beat. A damaged best is set aside, so that another can follow it."""
        for step in reversed(self.steps(BEST)):
            place = self._run / BEST / str(step)
            try:
                for part in ("state", "policy"):
                    manifest = _read_manifest(place, part)
                    if manifest.checksum:
                        _read(place / part, manifest.checksum)
                return manifest.score
            except ValueError as error:
                warnings.warn(f"A damaged best policy is set aside. {error}", stacklevel=2)
                _set_aside(place, "damaged")
        return None

    def restore(self, part: str, shapes: PyTree, choice: str | int = "last") -> Restored:
        """Load one part of the last checkpoint, the best or that of a step, where it is sound."""
        if isinstance(choice, str) and choice.strip().lower() == "last":
            return self._restore_last(part, shapes)
        if isinstance(choice, str) and choice.strip().lower() == "best":
            return self._restore_best(part, shapes)
        step = _as_step(choice)
        places = [self._run / k / str(x) for k in KINDS for x in self.steps(k) if x == step]
        require(places, f"{self._run} has no checkpoint {choice}. {self._choices()}")
        return self._first_sound(places, part, shapes)[0]

    def _restore_last(self, part: str, shapes: PyTree) -> Restored:
        if not (steps := self.steps()):
            self.require_none_lost(first_step=0)
            raise UsageError(f"There is no checkpoint in {self._folder} yet. Train the run first.")
        places = [self._folder / str(step) for step in reversed(steps)]
        restored, is_first = self._first_sound(places, part, shapes)
        if is_first and (logged := last_logged_step(self._run)) > restored.step:
            warnings.warn(
                f"Using step {restored.step}, the newest in {self._folder}, though {LOG} reaches "
                f"step {logged}. The run was killed between two saves, is still training, or has "
                "lost its later checkpoints.",
                stacklevel=3,
            )
        return restored

    def _restore_best(self, part: str, shapes: PyTree) -> Restored:
        """Each best has beaten those before it, so the newest is the best of all."""
        folder = self._run / BEST
        places = [folder / str(step) for step in reversed(self.steps(BEST))]
        require(
            places,
            f"There is no best policy in {folder}. Training keeps one at its evaluations, unless "
            f"eval.episodes is 0. {self._choices()}",
        )
        restored, is_first = self._first_sound(places, part, shapes)
        kept = _read_manifest(folder / str(restored.step), part).score or ()
        logged = {row["step"]: score for row in read_rows(self._run) if (score := score_of(row))}
        if is_first and logged and logged[step := max(logged, key=logged.__getitem__)] > kept:
            warnings.warn(
                f"Using step {restored.step}, the best in {folder}, though {LOG} has a better "
                f"evaluation at step {step}. That policy is lost, or was never kept.",
                stacklevel=3,
            )
        return restored

    def _first_sound(
        self, places: Sequence[Path], part: str, shapes: PyTree
    ) -> tuple[Restored, bool]:
        """Load a part from the first place where it is sound. Tell if that is the first of all."""
        problems: list[str] = []
        for place in places:
            try:
                restored = self._load(place, part, shapes)
            except ValueError as error:
                problems.append(str(error))
                continue
            used = f"Using step {restored.step} in {place.parent.name}"
            for problem in problems:
                warnings.warn(f"{used}, as a checkpoint is damaged. {problem}", stacklevel=4)
            return restored, not problems
        raise UsageError("\n".join(["No checkpoint can be read. Nothing was changed.", *problems]))

    def _choices(self) -> str:
        """Return sentences that list what the run has."""
        newest = {"last": self.steps(), "best": self.steps(BEST)}
        choices = [f"{name} (step {steps[-1]})" for name, steps in newest.items() if steps]
        choices += map(str, sorted({step for kind in KINDS for step in self.steps(kind)}))
        listing = f"Choose from {', '.join(choices)}." if choices else "It has none yet."
        return listing if self.steps(SNAPSHOTS) else f"{listing} snapshot_every keeps more."

    def _write(
        self, kind: str, step: int, seconds: float, parts: dict[str, PyTree], notes: dict[str, Any]
    ) -> None:
        """The first one is read back, so that a run learns at once if its path cannot hold one."""
        arrays = {part: named_arrays(tree) for part, tree in parts.items()}
        for name, array in arrays["policy"].items():  # a learner may hold NaN on purpose
            if np.isnan(array).any():
                raise NonFiniteError(f"The policy's {name} became non-finite by step {step}.")
        folder = self._run / kind
        partial = folder / f"{step}{PARTIAL}"
        checksums = {part: _checksum(part_arrays) for part, part_arrays in arrays.items()}
        manifest = {"format_version": FORMAT_VERSION, "step": step, "seconds": seconds}
        try:
            partial.mkdir(parents=True)
            written = [part for part in arrays if arrays[part]]
            for part in written:
                write_item(partial / part, arrays[part])
            text = json.dumps(manifest | {"checksums": checksums} | notes)
            (partial / "manifest.json").write_text(text, encoding="utf-8")
            for path in (*partial.rglob("*"), partial):
                sync(path)
            if written and not self._has_read_back:
                smallest = "policy" if "policy" in written else "state"
                _read(partial / smallest, checksums[smallest])
                self._has_read_back = True
            partial.rename(folder / str(step))
            sync(folder)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            remove(partial)
            raise OSError(f"Cannot save step {step} in {folder}: {_brief(error)}") from error

    def _remove(self, kind: str, step: int) -> None:
        place = self._run / kind / str(step)
        remove(place.rename(place.with_name(f"{step}{PARTIAL}")))

    def _remove_beaten(self) -> None:
        """Keep the best, and the best up to each checkpoint, to which a resume may go back."""
        resumable = self.steps()
        for step, beaten_at in itertools.pairwise(self.steps(BEST)):
            if not any(step <= x < beaten_at for x in resumable):
                self._remove(BEST, step)

    def require_none_lost(self, first_step: int) -> None:
        """Refuse a run that has no checkpoint, but has logged past the step of its first save."""
        logged = last_logged_step(self._run)
        require(
            self.steps() or logged <= (first_step if self._folder.exists() else 0),
            f"There is no checkpoint in {self._folder}, though {LOG} reaches step {logged}. "
            f"Restore the checkpoints, or move {LOG} away to train from the start.",
        )

    def tidy(self, resumed_step: int) -> None:
        """Remove unfinished saves, and set aside what was saved after the step that resumes."""
        saved = {kind: self.steps(kind) for kind in KINDS}  # This refuses a linked folder.
        self._folder.mkdir(exist_ok=True)
        for kind, steps in saved.items():
            folder = self._run / kind
            for name in entries(folder):
                if name.endswith(PARTIAL):
                    remove(folder / name)
            for step in steps:
                if step > resumed_step:
                    _set_aside(folder / str(step), "damaged" if kind == LATEST else "dropped")

    def _load(self, place: Path, part: str, shapes: PyTree) -> Restored:
        """Raise a `ValueError` that names the file, if it is damaged or does not fit."""
        item = place / part
        version, seconds, checksum, _ = _read_manifest(place, part)
        expected = dict(named_leaves(jax.eval_shape(_without_key_types, shapes)))
        is_empty = not checksum and not item.exists()  # Orbax cannot write an item with no arrays
        stored = {} if is_empty else _read(item, checksum)
        if version != FORMAT_VERSION:
            config = RunFolder(self._run).config()
            assert config is not None
            stored = migrate(version, part, stored, config, shapes)
        stored = _blank_metrics(shapes) | stored
        if place.parent.name != LATEST:
            stored = _empty_replay(shapes) | stored

        def fill(name: str, shape: Any) -> jax.Array:
            want = expected[name]
            array = stored.get(name) if want.size else np.zeros(want.shape, want.dtype)
            if array is None or (array.shape, array.dtype) != (want.shape, want.dtype):
                raise ValueError(
                    f"{item}: {name} does not fit: the agent or environment has changed, in its "
                    "code or in config.yaml"
                )
            leaf = jax.numpy.array(array)
            return jax.random.wrap_key_data(leaf) if is_key(shape) else leaf

        leaves = [fill(name, shape) for name, shape in named_leaves(shapes)]
        tree = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
        return Restored(int(place.name), seconds, tree)


class _Manifest(NamedTuple):
    version: int
    seconds: float
    checksum: int
    """This is the checksum of one part."""
    score: Score | None


def _read_manifest(place: Path, part: str) -> _Manifest:
    file = place / "manifest.json"
    try:
        require_all_plain(place)
        manifest = json.loads(file.read_bytes())
        version = manifest.get("format_version", 1)
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"it has format {version}, which needs a newer jaxrl_hier")
        if manifest["step"] != int(place.name):
            raise ValueError(f"it describes step {manifest['step']}")
        score = tuple(manifest["score"]) if place.parent.name == BEST else None
        if score is not None and _score_checksum(score) != manifest["score_checksum"]:
            raise ValueError("its score has been changed")
        checksum = manifest["checksums"][part]
        return _Manifest(int(version), float(manifest["seconds"]), checksum, score)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} cannot be read: {_brief(error)}") from error


def _score_checksum(score: Sequence[float]) -> int:
    return _checksum({"score": np.array(score, "<f8")})


def _as_step(choice: object) -> float | None:
    """Read a step as `--steps` is read, so that 5e4 and 50_000 are numbers too."""
    try:
        return float(choice) if isinstance(choice, str | numbers.Real) else None
    except (ValueError, OverflowError):
        return None


def _set_aside(place: Path, reason: str) -> None:
    names = (place.with_name(f"{place.name}.{reason}-{i}") for i in itertools.count(1))
    place.rename(next(name for name in names if not os.path.lexists(name)))


def _is_replay(node: PyTree) -> bool:
    return isinstance(node, ReplayBuffer)


def _without_replay(learner: PyTree, policy: PyTree) -> PyTree:
    """Leave out the replay buffers, unless the policy holds their items and so acts with them."""
    acting = set(map(id, jax.tree.leaves(policy)))

    def is_left_out(node: PyTree) -> bool:
        return _is_replay(node) and acting.isdisjoint(map(id, jax.tree.leaves(node.items)))

    return jax.tree.map(lambda x: None if is_left_out(x) else x, learner, is_leaf=_is_replay)


def _empty_replay(shapes: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves of the replay buffers, as they are while nothing is stored in them."""
    buffers = jax.tree.map(lambda x: x if _is_replay(x) else None, shapes, is_leaf=_is_replay)
    leaves = named_leaves(jax.eval_shape(_without_key_types, buffers))
    return {name: np.zeros(leaf.shape, leaf.dtype) for name, leaf in leaves}


def _read(item: Path, checksum: int) -> dict[str, np.ndarray]:
    try:
        arrays = read_item(item)
        if _checksum(arrays) != checksum:
            raise ValueError("its checksum is not the one in manifest.json")
    except Exception as error:  # damage surfaces as nearly any kind of error
        raise ValueError(f"{item} cannot be read: {_brief(error)}") from error
    return arrays


def _without_key_types(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def named_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves by name, without the empty ones, which Orbax refuses."""
    leaves = named_leaves(_without_key_types(tree))
    return {name: np.asarray(leaf) for name, leaf in leaves if np.size(leaf)}


def _blank_metrics(shapes: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves with which metrics start, for those that the agent has gained since."""

    def is_metrics(node: PyTree) -> bool:
        return isinstance(node, MetricAccumulator)

    return named_arrays(
        jax.tree.map(lambda x: x.blank() if is_metrics(x) else None, shapes, is_leaf=is_metrics)
    )


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, checksum)
    return checksum


def _brief(error: Exception) -> str:
    """Return the start of a message, or the system's own words for an error of TensorStore's."""
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return str(error).partition(" [source locations")[0].partition("\n")[0][:300]
