"""The `jaxrl-hier` command: each subcommand is a thin call of a Python function."""

import collections
import contextlib
import dataclasses
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import jaxrl_hier
from jaxrl_hier._errors import NonFiniteError, UsageError, WorkerError, require
from jaxrl_hier.run._config.presets import PRESETS
from jaxrl_hier.run._process import import_for_good

_Repeats = tyro.conf.UseAppendAction
_Trust = Annotated[bool, tyro.conf.FlagCreatePairsOff]
_REPEATED_FLAGS = ("--label", "--title", "--range")


def _none() -> Any:
    return dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Presets:
    """List the presets, each with the task that it trains on by default."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse(flags)
        for name, summary in jaxrl_hier.presets().items():
            print(f"{name:<{max(map(len, PRESETS))}}  {summary}")


@dataclasses.dataclass(frozen=True)
class Check:
    """Run random episodes, describe the environment, and suggest presets.

    Any setting under env is a flag too, such as --env.kwargs.size 9.
    """

    env: Annotated[str, tyro.conf.arg(metavar="ID")]
    """Name a Gymnasium id, or a class or factory as file.py:name or module:name."""
    episodes: int = 10
    """Run this many episodes, or as many as 30 seconds allow."""
    seed: int = 0
    """The seed decides the episodes."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print one JSON object."""

    def run(self, flags: Sequence[str]) -> None:
        from jaxrl_hier.run._checks.survey import describe_check

        with contextlib.redirect_stdout(sys.stderr):
            result = jaxrl_hier.check_env(
                self.env, episodes=self.episodes, seed=self.seed, settings=_settings(flags)
            )
        print(json.dumps(result) if self.json else describe_check(result))


@dataclasses.dataclass(frozen=True)
class Train:
    """Train an agent, or resume the run in a folder.

    Any setting is a flag too, such as --agent.low.discount 0.9.
    `jaxrl-hier train PRESET --help` lists them.
    """

    preset: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="PRESET")]
    """Name a preset, or an agent as file.py:name or module:name."""
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """This folder holds the run."""
    env: Annotated[str | None, tyro.conf.arg(metavar="ID")] = None
    """Name a Gymnasium id, or a class or factory as file.py:name or module:name."""
    seed: Annotated[str | None, tyro.conf.arg(metavar="N")] = None
    """The seed decides every random draw."""
    seeds: Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="N N...")] = None
    """Train a run for each in DIR/seed-N. A range such as 0-4 includes both ends."""
    steps: Annotated[str | None, tyro.conf.arg(metavar="N")] = None
    """Train for this many steps over all environments. A larger number extends a run."""
    config: Annotated[Path | None, tyro.conf.arg(metavar="FILE.yaml")] = None
    """The settings in this file override the preset's."""
    callback: Annotated[str | None, tyro.conf.arg(metavar="FILE.py:NAME")] = None
    """This function (folder, row) or (folder, row, run) gets every row of metrics."""
    init_from: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """Start from that run's networks and statistics. See also --init-from.parts and .freeze."""
    data: Annotated[str | None, tyro.conf.arg(metavar="FILE|MINARI_ID")] = None
    """Also learn from this data, such as demonstrations. See --agent.data_fraction."""
    data_parallel: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Divide each batch of a world model over all devices."""
    coordinator: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT")] = None
    """To train across hosts, give the first one's address, or auto to ask the cluster."""
    hosts: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """This many hosts train together."""
    host_index: Annotated[int | None, tyro.conf.arg(metavar="I")] = None
    """This is the number of this host, counting from 0."""
    trust: _Trust = False
    """From now on, run the code that a stored run names: in --out, --init-from or --config."""

    def run(self, flags: Sequence[str]) -> None:
        if self.coordinator or self.hosts or self.host_index:
            from jaxrl_hier.run._engine.devices import join_hosts

            join_hosts(self.coordinator or "", self.hosts, self.host_index)
        given = _arguments(self, flags, "seed", "steps")
        given = {k: x for k, x in given.items() if k not in ("coordinator", "hosts", "host_index")}
        given["data_parallel"] |= bool(self.coordinator)
        require(
            not any(x.startswith("--fit.") for x in flags),
            "The settings under fit are those of `jaxrl-hier fit`, which learns from data alone.",
        )
        jaxrl_hier.train(**given)


@dataclasses.dataclass(frozen=True)
class Fit:
    """Train an agent on logged data alone, and validate its model. Or resume that.

    Name a table's columns with --table.observation NAME... and --table.action NAME...
    Any setting is a flag too. `jaxrl-hier fit PRESET --help` lists them.
    """

    preset: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="PRESET")]
    """Name a preset, or an agent as file.py:name or module:name."""
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """This folder holds the run."""
    data: Annotated[str | None, tyro.conf.arg(metavar="FILE|MINARI_ID")] = None
    """Learn from this NPZ, CSV or Parquet file, or Minari dataset."""
    env: Annotated[str | None, tyro.conf.arg(metavar="ID")] = None
    """Take the spaces from this environment, and evaluate the policy in it."""
    seed: Annotated[str | None, tyro.conf.arg(metavar="N")] = None
    """The seed decides every random draw."""
    seeds: Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="N N...")] = None
    """Fit a run for each in DIR/seed-N. A range such as 0-4 includes both ends."""
    updates: Annotated[str | None, tyro.conf.arg(metavar="N")] = None
    """Take the gradient steps that so many decisions would earn. A larger number extends a run."""
    config: Annotated[Path | None, tyro.conf.arg(metavar="FILE.yaml")] = None
    """The settings in this file override the preset's."""
    callback: Annotated[str | None, tyro.conf.arg(metavar="FILE.py:NAME")] = None
    """This function (folder, row) or (folder, row, run) gets every row of metrics."""
    init_from: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """Start from that run's networks and statistics."""
    trust: _Trust = False
    """From now on, run the code that a stored run names: in --out, --init-from or --config."""

    def run(self, flags: Sequence[str]) -> None:
        jaxrl_hier.fit(**_arguments(self, flags, "seed", "updates"))


@dataclasses.dataclass(frozen=True)
class Eval:
    """Score a run's policy on fresh episodes.

    Any setting under env is a flag too, and changes the task, such as --env.kwargs.size 9.
    So are --eval.max_steps and --eval.sample.
    """

    folder: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """This folder holds the run."""
    episodes: int = 10
    """Run this many episodes, for each target if the environment names targets."""
    seed: int = 0
    """The seed decides the episodes."""
    video: Annotated[Path | None, tyro.conf.arg(metavar="FILE.gif")] = None
    """Also film an episode for each target, as a .gif or a .webp."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print one JSON object."""
    checkpoint: Annotated[str, tyro.conf.arg(metavar="last|best|STEP")] = "last"
    """Score the last policy, the best by evaluation, or that of a snapshot's step."""
    trust: _Trust = False
    """From now on, run the code that this run names."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse([x for x in flags if x.startswith("--") and not x.startswith(("--env", "--eval."))])
        with contextlib.redirect_stdout(sys.stderr):  # environments print things
            result = jaxrl_hier.evaluate(
                self.folder,
                episodes=self.episodes,
                seed=self.seed,
                video=self.video,
                checkpoint=self.checkpoint,
                settings=_settings(flags),
                trust=self.trust,
            )
        if self.json:
            print(json.dumps(result))
            return
        by_target = result.pop("success_by_target", {})
        result |= {f"success at {name}": rate for name, rate in by_target.items()}
        for name, value in result.items():
            print(f"{name:<{max(map(len, result))}}  {value is True or round(value, 3)}")


@dataclasses.dataclass(frozen=True)
class Audit:
    """Compare a planner's predicted returns with the true simulator's, iteration by iteration."""

    folder: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """This folder holds the run."""
    rival: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """The model of this other run scores the same candidates."""
    decisions: int = 20
    """Audit this many decisions."""
    probability: float = 0.1
    """Each decision is audited with this probability."""
    seed: int = 0
    """The seed decides the episodes."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER")] = None
    """Write audit.png and audit.npz here, and not in the run's folder."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print one JSON object."""
    trust: _Trust = False
    """From now on, run the code that these runs name."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse(flags)
        settings = {k: x for k, x in vars(self).items() if k not in ("folder", "json")}
        with contextlib.redirect_stdout(sys.stderr):
            result = jaxrl_hier.audit(self.folder, **settings)
        if self.json:
            print(json.dumps(result))
            return
        for model, figures in result.items():
            print(f"{model}, by iteration")
            for name, values in figures.items():
                print(f"  {name:<16}", *(f"{'-' if x is None else round(x, 3):>9}" for x in values))
        print(f"Plot: {(self.out or self.folder) / 'audit.png'}")


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Train every arm and seed in a file, here or on Slurm. Run it again to go on."""

    file: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="FILE.yaml")]
    """The file has a preset and settings. It may add seeds, arms, grid, workers, together,
    callback and slurm."""
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """Each run goes in ARM/seed-N under this folder."""
    workers: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Train this many runs at a time on this machine, whatever the file says."""
    trust: _Trust = False
    """From now on, run the code that the runs in --out name, and those of any init_from."""

    def run(self, flags: Sequence[str]) -> int:
        _refuse(flags)
        outcome = jaxrl_hier.sweep(self.file, self.out, workers=self.workers, trust=self.trust)
        if failed := sum(map(bool, outcome.values())):
            return _fail(1, f"error: {failed} of {len(outcome)} runs failed.")
        return 0


@dataclasses.dataclass(frozen=True)
class Report:
    """Compare runs over their seeds, in tables, curves and one HTML page."""

    folders: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="DIR...")]
    """These are runs, or folders with runs under them."""
    out: Annotated[Path, tyro.conf.arg(metavar="FOLDER")]
    """This folder gets report.html, summary.csv, runs.csv and the plots."""
    by: Annotated[str | None, tyro.conf.arg(metavar="SETTING")] = None
    """Group by this setting, such as agent.lr or preset, and not by arm."""
    baseline: Annotated[str | None, tyro.conf.arg(metavar="ARM")] = None
    """This arm is subtracted from the others. The default is the first."""
    metric: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """Compare this metric. The default is the evaluations' success, or else their return."""
    format: Literal["png", "pdf", "svg"] = "png"
    """With pdf or svg, each panel is also written by itself, at a column's width."""
    label: Annotated[list[tuple[str, str]], _Repeats, tyro.conf.arg(metavar="ARM TEXT")] = _none()
    """Call this arm so. Repeat the flag for others."""
    title: Annotated[list[tuple[str, str]], _Repeats, tyro.conf.arg(metavar="ENV TEXT")] = _none()
    """Call this environment so. Repeat the flag for others."""
    order: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME...")] = ()
    """These arms, and these environments, come first and in this order."""
    ylabel: Annotated[str | None, tyro.conf.arg(metavar="TEXT")] = None
    """Call the metric so."""
    range: Annotated[
        list[tuple[str, float, float]], _Repeats, tyro.conf.arg(metavar="ENV LOW HIGH")
    ] = _none()
    """In the aggregate over tasks, these scores count as 0 and as 1. Repeat the flag for others."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse(flags)
        jaxrl_hier.report(
            self.folders,
            self.out,
            by=self.by,
            baseline=self.baseline,
            metric=self.metric,
            format=self.format,
            labels=dict(self.label),
            titles=dict(self.title),
            order=self.order,
            ylabel=self.ylabel,
            ranges={env: (low, high) for env, low, high in self.range},
        )


@dataclasses.dataclass(frozen=True)
class Export:
    """Write a run's replay, or fresh episodes of its policy, as a Minari dataset."""

    folder: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """This folder holds the run."""
    dataset: Annotated[str, tyro.conf.arg(metavar="MINARI_ID")]
    """The new dataset gets this id, such as pendulum/expert-v0."""
    episodes: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Write this many fresh episodes of the policy, and not the replay."""
    seed: int = 0
    """The seed decides those episodes."""
    checkpoint: Annotated[str, tyro.conf.arg(metavar="last|best|STEP")] = "last"
    """The policy is the last, the best by evaluation, or that of a snapshot's step."""
    trust: _Trust = False
    """From now on, run the code that this run names."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse(flags)
        settings = {name: x for name, x in vars(self).items() if name != "folder"}
        result = jaxrl_hier.export(self.folder, **settings)
        print("Wrote {episodes:,} episodes with {steps:,} steps to {path}".format(**result))


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake, 1 for a failed run."""
    owns_process = args is None
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    trains = args[0] in ("train", "fit", "sweep")
    try:
        if args[0] in ("train", "fit") and {"-h", "--help"} & set(args[2:]) and args[1][:1] != "-":
            from jaxrl_hier.run._config.help import describe_settings

            print(describe_settings(args[1], fits=args[0] == "fit"))
            return 0
        command, flags = tyro.cli(
            Presets | Check | Train | Fit | Eval | Sweep | Report | Audit | Export,
            prog="jaxrl-hier",
            description="Long-horizon reinforcement learning in JAX.",
            args=args,
            return_unknown_args=True,
        )
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
            _check_repeats(args)
            if owns_process and not isinstance(command, Presets):
                import_for_good()
            return command.run(flags) or 0
    except UsageError as error:
        return _fail(2, f"error: {error}")
    except NonFiniteError as error:
        return _fail(1, f"error: {error} Existing checkpoints are untouched.")
    except WorkerError as error:
        return _fail(1, f"error: {error}\nThe same command goes on from the last checkpoint.")
    except OSError as error:
        return _fail(1, f"error: {error}" + trains * "\nExisting checkpoints are untouched.")
    except KeyboardInterrupt:
        resumes = " The same command goes on from the last checkpoint."
        return _fail(130, "Interrupted." + trains * resumes)


def _fail(status: int, message: str) -> int:
    print(message, file=sys.stderr)
    return status


def _arguments(command: Any, flags: Sequence[str], *numbers: str) -> dict[str, Any]:
    """Return a command's fields as a function's arguments, with the other flags as `settings`."""
    from jaxrl_hier.run._config.yaml_io import parse_value

    given, settings = vars(command), _settings(flags)
    require(not (command.env and "env.id" in settings), "Give --env or --env.id, but not both.")
    parsed = {name: parse_value(given[name]) for name in numbers if given[name] is not None}
    return given | parsed | {"settings": settings}


def _refuse(flags: Sequence[str]) -> None:
    require(not flags, f"Unknown arguments: {' '.join(flags)}. See --help.")


def _settings(flags: Sequence[str]) -> dict[str, Any]:
    """Read `--name VALUE`, `--name=VALUE` and, for a list, `--name VALUE VALUE...`."""
    from jaxrl_hier.run._config.yaml_io import parse_value

    given: list[tuple[str, list[str]]] = []
    for word in flags:
        if word.startswith("--"):
            flag, *value = word[2:].split("=", 1)
            given.append((flag.replace("-", "_"), value))
        else:
            require(given, f"Unexpected argument {word!r}. Write settings as --name VALUE.")
            given[-1][1].append(word)
    settings: dict[str, Any] = {}
    for name, words in given:
        require(words, f"--{name} needs a value.")
        if words[0].startswith(("[", "{")) and words[0][-1] not in "]}":  # the shell split [1, 2]
            words = [" ".join(words)]
        require(
            len(words) == 1 or not any(word.endswith(",") for word in words),
            f"--{name} has commas between its values. Leave them out, or write '[1, 2]'.",
        )
        is_text = name.startswith("table.") and words[0][:1] != "[" and words != ["null"]
        values = words if is_text else [parse_value(word) for word in words]
        settings.pop(name, None)  # later settings override earlier ones, so a repeat moves last
        settings[name] = values if len(values) > 1 else values[0]
    return settings


def _check_repeats(args: Sequence[str]) -> None:
    """The last of a repeated flag counts. Refuse those that people expect to add up."""
    names = [word.partition("=")[0].replace("_", "-") for word in args if word.startswith("--")]
    for name, count in collections.Counter(names).items():
        require(
            count == 1 or name not in ("--config", "--seeds"),
            f"{name} is given {count} times. Give it once, with everything that it should hold.",
        )
        if count > 1 and name not in _REPEATED_FLAGS:
            warnings.warn(f"{name} is given {count} times, and the last counts.", stacklevel=1)
