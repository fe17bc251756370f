"""The `jaxrl-hier` command: each subcommand is a thin call of a Python function."""

import contextlib
import dataclasses
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import jaxrl_hier
from jaxrl_hier._errors import NonFiniteError, UsageError, require
from jaxrl_hier.run._presets import PRESETS
from jaxrl_hier.run._yaml import parse_value


@dataclasses.dataclass(frozen=True)
class Presets:
    """List the presets."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse(flags)
        for name, summary in jaxrl_hier.presets().items():
            print(f"{name:<{max(map(len, PRESETS))}}  {summary}")


@dataclasses.dataclass(frozen=True)
class Train:
    """Train an agent, or resume the run in a folder.

    Any setting is a flag too, such as --agent.low.discount 0.9.
    `jaxrl-hier train PRESET --help` lists them.
    """

    preset: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="PRESET")]
    """A preset's name, or an agent as file.py:name or module:name."""
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """The run's folder."""
    env: Annotated[str | None, tyro.conf.arg(metavar="ID")] = None
    """A Gymnasium id, or a class or factory as file.py:name or module:name."""
    seed: Annotated[str | None, tyro.conf.arg(metavar="N")] = None
    """Decides every random draw."""
    steps: Annotated[str | None, tyro.conf.arg(metavar="N")] = None
    """Environment steps over all copies. A larger number extends a run."""
    config: Annotated[Path | None, tyro.conf.arg(metavar="FILE.yaml")] = None
    """Settings to lay over the preset's."""

    def run(self, flags: Sequence[str]) -> None:
        seed, steps = (None if x is None else parse_value(x) for x in (self.seed, self.steps))
        jaxrl_hier.train(
            self.preset,
            self.out,
            env=self.env,
            seed=seed,
            steps=steps,
            config=self.config,
            settings=_settings(flags),
        )


@dataclasses.dataclass(frozen=True)
class Eval:
    """Score a run's last policy on fresh greedy episodes."""

    folder: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """The run's folder."""
    episodes: int = 10
    """How many, for each target if the environment names targets."""
    seed: int = 0
    """Decides the episodes."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print one JSON object."""

    def run(self, flags: Sequence[str]) -> None:
        _refuse(flags)
        with contextlib.redirect_stdout(sys.stderr):  # environments print things
            result = jaxrl_hier.evaluate(self.folder, episodes=self.episodes, seed=self.seed)
        if self.json:
            print(json.dumps(result))
            return
        by_target = result.pop("success_by_target", {})
        result |= {f"success at {name}": rate for name, rate in by_target.items()}
        for name, value in result.items():
            print(f"{name:<{max(map(len, result))}}  {round(value, 3)}")


@dataclasses.dataclass(frozen=True)
class Audit:
    """Compare a planner's predicted returns with the true simulator's, iteration by iteration."""

    folder: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """The run's folder."""
    rival: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Another run, whose model scores the same candidates."""
    decisions: int = 20
    """How many to audit."""
    probability: float = 0.1
    """With which each decision is audited."""
    seed: int = 0
    """Decides the episodes."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER")] = None
    """For audit.png and audit.npz, in place of the run's."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print one JSON object."""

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


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake, 1 for a failed run."""
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    sys.path.append(str(Path.cwd()))  # `module:name` finds the user's files, as `python -m` would
    try:
        if args[0] == "train" and {"-h", "--help"} & set(args[2:]) and args[1][:1] != "-":
            from jaxrl_hier.run._help import describe_settings

            print(describe_settings(args[1]))
            return 0
        command, flags = tyro.cli(
            Presets | Train | Eval | Audit,
            prog="jaxrl-hier",
            description="Long-horizon reinforcement learning in JAX.",
            args=args,
            return_unknown_args=True,
        )
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            command.run(flags)
    except UsageError as error:
        return _fail(2, f"error: {error}")
    except NonFiniteError as error:
        return _fail(1, f"error: {error} Existing checkpoints are untouched.")
    except OSError as error:
        return _fail(1, f"error: {error}\nExisting checkpoints are untouched.")
    except KeyboardInterrupt:
        return _fail(130, "Interrupted. The same command goes on from the last checkpoint.")
    return 0


def _fail(status: int, message: str) -> int:
    print(message, file=sys.stderr)
    return status


def _refuse(flags: Sequence[str]) -> None:
    require(not flags, f"Unknown arguments: {' '.join(flags)}. See --help.")


def _settings(flags: Sequence[str]) -> dict[str, Any]:
    """Read `--name VALUE`, `--name=VALUE` and, for a list, `--name VALUE VALUE...`."""
    texts: dict[str, list[str]] = {}
    name = None
    for word in flags:
        if word.startswith("--"):
            flag, *value = word[2:].split("=", 1)
            texts[name := flag.replace("-", "_")] = value
        else:
            require(name, f"Unexpected argument {word!r}. Write settings as --name VALUE.")
            texts[str(name)].append(word)
    settings = {}
    for name, words in texts.items():
        require(words, f"--{name} needs a value.")
        values = [parse_value(word) for word in words]
        settings[name] = values if len(values) > 1 else values[0]
    return settings
