"""A run's settings: their types, and how layers of them merge into one checked whole."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from jaxrl_hier._errors import (
    require,
    require_at_most,
    suggestion,
)
from jaxrl_hier._settings.bounds import (
    Bound,
    Checked,
    Count,
    Finite,
    Horizon,
    Positive,
    Size,
    Steps,
    StepsOrZero,
)
from jaxrl_hier._settings.building import build, setting_names
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.references import is_reference, resolve
from jaxrl_hier._settings.untyped import untyped
from jaxrl_hier.core._protocol import HELD_STEPS, Fitting
from jaxrl_hier.run._config.env_kwargs import read_kwargs, require_no_quoted_values
from jaxrl_hier.run._config.presets import PRESETS, known_repeat
from jaxrl_hier.run._config.seed_lists import Seed

MAX_EPISODES = 1_000_000
NO_ENV = "none"
"""This is the `env.id` of a fit that has no environment."""
IN_MEMORY = "arrays or a table, passed in Python"
"""This is the `data` of a run that was not given a name for it."""
_MAX_ROLLOUT = 100_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Checked):
    """The environment."""

    id: str
    """This names a Gymnasium id, or a class or factory as `module:name` or `file.py:name`."""
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """These keyword arguments are passed to the environment's constructor."""
    time_limit: Steps | None = None
    """An episode is truncated after this many steps. None keeps the environment's own limit."""
    num_envs: Size = 1
    """This many environments collect experience in parallel."""
    workers: Count = 0
    """This many subprocesses step the Gymnasium environments in training, which changes no result.
    0 steps them here, one after another. JAX environments ignore this."""
    worker_timeout: Positive = 300.0
    """A worker counts as hung if it takes more seconds than this to import your code, or to make,
    step or reset its environments."""
    action_repeat: Horizon | Literal["auto"] = 1
    """Each action is held for this many steps. With auto, that is 1, except in known simulators:
    PlaNet's published value for a DeepMind Control task, and 2 for its others and the pendulums.
    A preset's own repeat holds only in those simulators too."""
    pixels: Annotated[int, Bound(16, 4_096)] | Literal["auto"] | None = None
    """The observation's images are resized to this side. If it has none, the agent observes
    rendered frames. With auto, images stay as they are, and frames are rendered at 64."""
    frame_stack: Annotated[int, Bound(1, 100)] = 1
    """Each image becomes a stack of this many of its latest frames, which shows motion to an agent
    without memory. An image that is a stack already stays as it is."""
    fast_rendering: bool | Literal["multisampled"] = False
    """A MuJoCo environment draws without shadows, reflections and multisampling, which is several
    times as fast in software. With multisampled, edges stay smooth, and show movements of less than
    a pixel. Other environments ignore this."""
    categorical: bool = False
    """Read each Box of whole numbers in the observation as codes, such as a grid's tiles, which
    are embedded and not taken for pixels or magnitudes. MiniGrid's own ids need no such setting."""
    signals: tuple[str, ...] = ()
    """These numbers in each step's `info` are passed on to the agent. PlaNet learns a head for
    each. Like rewards, they are summed over an action's repeats."""
    goal_info: tuple[str, ...] = ()
    """These entries of each step's `info`, such as `crashed` or `force[1]`, are stored for
    `compute_reward`. A new run with hindsight finds them by itself, and with an action repeat adds
    `held_steps`, the number of simulator steps that a decision took."""
    action_masks: bool = True
    """Obey an action mask in `obs["action_mask"]`, in `info["action_mask"]` or from a method
    `action_masks()`. If this is false, the agent may choose any action."""
    mask_in_info: bool | None = None
    """A new run finds out by one reset whether `info` holds the action mask, and stores the answer
    here, so that its policy loads without a reset."""
    simulator: bool = False
    """Let the agent roll out plans in a second instance of a JAX, MuJoCo or classic-control
    environment. The observation becomes a Dict of the "observation" and the complete "state"."""
    batched_reward: str | None = None
    """A function `(qpos, qvel, action) -> reward` of many states at once, as file.py:name, makes
    a MuJoCo simulator faster. None takes a built-in one, or else the task's own, step by step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action_repeat == "auto":
            object.__setattr__(self, "action_repeat", known_repeat(self.id))
        if self.action_repeat == 1:
            names = tuple(name for name in self.goal_info if name != HELD_STEPS)
            object.__setattr__(self, "goal_info", names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig(Checked):
    """The episodes that score the policy, during training and at its end."""

    every: Annotated[int, Bound(0)] = 5_000
    """The policy is evaluated every this many steps. 0 evaluates at the end only."""
    episodes: Annotated[int, Bound(0, MAX_EPISODES)] = 10
    """An evaluation runs this many episodes, for each target if the environment names targets. 0
    turns evaluation off. Every environment of a ready-made VectorEnv runs equally many."""
    max_steps: Steps = 100_000
    """An evaluation episode is cut after this many steps if the environment has no time limit. The
    score then counts its `cut_episodes`."""
    sample: bool = False
    """Draw the actions as in training, and mark the score as `sampled`. Where observations repeat,
    the greedy actions of a policy without memory can get stuck in a loop."""
    metrics: dict[str, str] = dataclasses.field(default_factory=dict)
    """Each of these named functions `episode -> number` is logged at every evaluation. An episode
    is a `Step` of `[T, ...]` arrays."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class InitConfig(Checked):
    """Another run, from whose learner this one starts."""

    run: str = ""
    """The parts come from the run in this folder. `--init-from DIR` is short for it."""
    checkpoint: Literal["last", "best"] | StepsOrZero = "last"
    """The parts come from this checkpoint: `last`, `best` or a step."""
    parts: tuple[str, ...] | None = None
    """These of the agent's parts are loaded. None loads all but the replay."""
    freeze: tuple[str, ...] = ()
    """These of the loaded parts stay as they are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.run, "it needs a run's folder. Give one with --init-from")
        require(self.parts != (), "parts needs at least one name")
        object.__setattr__(self, "run", str(Path(self.run).expanduser().resolve()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableConfig(Checked):
    """The columns of a table. A row has an observation, the action then taken, and its reward."""

    observation: tuple[str, ...] | str = ()
    """These columns make up the observation."""
    action: tuple[str, ...] | str = ()
    """These columns make up the action."""
    reward: str | None = "auto"
    """This column holds the reward. With auto, that is any column named reward."""
    terminated: str | None = "auto"
    """This column is 1 or true where the row's action ended the task. With auto, that is any named
    terminated, terminal or done."""
    truncated: str | None = "auto"
    """This column is 1 or true where an episode was cut after the row. With auto, that is any named
    truncated or timeout."""
    episode: str | None = "auto"
    """A new episode begins wherever this column changes. With auto, that is any named episode."""
    time: str | None = "auto"
    """This column of numbers or dates shows gaps. With auto, that is any named time, timestamp,
    datetime, date, t or step, or an index of dates."""
    time_format: str = "ISO8601"
    """Dates have this format, such as %d.%m.%Y %H:%M."""
    separator: str = ","
    """This character separates the fields of a CSV file."""
    decimal: str = "."
    """This character is the decimal point of a CSV file."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in ("observation", "action"):
            if isinstance(name := getattr(self, role), str):
                object.__setattr__(self, role, (name,))
        names = [*self.observation, *self.action]
        twice = [name for name in names if names.count(name) > 1]
        require(not twice, f"observation and action name {twice[:1]} twice")
        object.__setattr__(self, "separator", self.separator.replace("\\t", "\t"))
        require(
            len(self.separator) == len(self.decimal) == 1 and self.separator != self.decimal,
            "separator and decimal must be two different characters",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FitConfig(Checked):
    """Training on the data alone."""

    held_out: Annotated[float, Bound(0, 0.5, above=True)] = 0.1
    """This share of the data validates the model: whole episodes, or the end of a long log."""
    horizon: Horizon = 20
    """The model is validated on predictions of up to this many steps."""
    model_updates: StepsOrZero | None = None
    """The model trains first, for at most this many of the updates. A new run turns None into the
    agent's share of them, or all if there are no rewards."""
    action_low: Finite | tuple[Finite, ...] | None = None
    """With no environment, continuous actions have these lower bounds. None takes the data's."""
    action_high: Finite | tuple[Finite, ...] | None = None
    """They have these upper bounds."""
    position: tuple[int, ...] = ()
    """For hiro-explore, these entries of a flat observation are the position. The log then becomes
    that of a goal task, with them as its `achieved_goal`."""
    spaces: tuple[Any, ...] = ()
    """With no environment, a new run stores here the observation and action spaces of its data."""
    has_rewards: bool | None = None
    """A new run stores here whether its data has rewards."""
    has_policy: bool | None = None
    """It stores here whether it learns a policy, for which most agents need rewards."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(Checked):
    """Everything that defines a run."""

    seed: Seed = 0
    """The seed decides every random draw."""
    steps: Steps = 100_000
    """The run takes this many simulator steps over all environments, counting repeated actions.
    The number is rounded up to whole rollouts."""
    log_every: Annotated[int, Bound(1)] = 1_000
    """A row of metrics is logged every this many steps."""
    checkpoint_seconds: Positive = 45.0
    """A checkpoint is saved every this many seconds, or less often if saving would take over 5% of
    the time."""
    snapshot_every: Annotated[int, Bound(0)] = 0
    """The learner is kept, without its replay buffers, every this many steps. 0 keeps none."""
    video: bool = False
    """If this is true, the run ends by filming episodes like those of an evaluation."""
    env: EnvConfig
    eval: EvalConfig = EvalConfig()
    init_from: InitConfig | None = None
    """Start from the networks and statistics of the run in this folder. Its settings are
    init_from.checkpoint, init_from.parts and init_from.freeze."""
    data: str | None = None
    """The agent also learns from this Minari dataset or NPZ, CSV or Parquet file, as
    agent.data_fraction of each batch. Unless it is set, env.action_repeat becomes the data's."""
    table: TableConfig | None = None
    """If the data is a table, these settings name its columns, such as table.observation."""
    fit: FitConfig | None = None
    """Collect nothing, and learn from the data alone. `fit` turns this on, and so does giving any
    of its settings, such as fit.held_out."""
    agent: dict[str, Any]
    """The agent's `id` is a `module:name` or `file.py:name`. Its own settings stand beside it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data and is_file_name(self.data):
            object.__setattr__(self, "data", str(Path(self.data).expanduser().resolve()))
        require(self.data or not (self.fit or self.table), "No data is set. Give it with --data")
        if self.fit:
            require(
                self.agent.get("data_fraction", 1) == 1 and not self.agent.get("curiosity"),
                "A fit collects nothing, so it takes no curiosity and an agent.data_fraction of 1",
            )

    def with_mask_in_info(self, found: bool | None) -> "RunConfig":
        """Return these settings with another `env.mask_in_info`. None has it found out again."""
        return dataclasses.replace(self, env=dataclasses.replace(self.env, mask_in_info=found))


@dataclasses.dataclass(frozen=True)
class _NoSettings:
    pass


def is_file_name(data: str) -> bool:
    """Tell a file from a Minari id, which has no suffix."""
    return bool(Path(data).suffix) and not re.search(r"-v\d+$", data)


def fitting_of(settings: Settings) -> Fitting:
    """Return what `fit` changes in the agent of these nested settings."""
    agent_class, config = agent_parts(settings.get("agent", {}))
    require(
        hasattr(agent_class, "fitting"),
        f"{agent_class.__name__} cannot learn from data alone. Fit value-plan, planet, sac, "
        "sac-her, td3 or hiro-explore.",
    )
    return agent_class.fitting(config)


def preset_settings(preset: str) -> Settings:
    """Return a preset's settings. An agent's reference is a preset that has only that agent."""
    if is_reference(preset):
        return {"agent.id": preset}
    require(
        preset in PRESETS,
        f"There is no preset {preset!r}.{suggestion(preset, PRESETS)} "
        f"Choose from {', '.join(PRESETS)}, or name an agent as file.py:name.",
    )
    return PRESETS[preset].settings


def preset_under(preset: str, explicit: Settings) -> Settings:
    """Lay settings over a preset's.

    Another environment does not inherit its keywords, nor an action repeat that may not suit it.
    """
    base, explicit = merge(preset_settings(preset)), merge(explicit)
    if explicit.get("fit") is not None:
        own = {"agent.id": explicit.get("agent", {}).get("id", base["agent"]["id"])}
        fitting, env = fitting_of(merge(base, own)), {"id": NO_ENV, "num_envs": 1}
        layer = {"env": env, "steps": fitting.updates, "log_every": 1_000, "eval.every": 0}
        fitted = PRESETS[preset].fitted if preset in PRESETS else {}
        base = merge(base, layer, {"agent": fitting.settings}, fitted)
        base["env"].pop("kwargs", None)
    if (data := str(explicit.get("data"))) == IN_MEMORY or is_file_name(data):
        base = merge(base, {"env.action_repeat": 1})  # A log's row is one step, unless it is said.
    env = base.get("env", {})
    if (env_id := merge(base, explicit).get("env", {}).get("id")) != env.get("id"):
        env.pop("kwargs", None)
        if isinstance(env.get("action_repeat"), int):
            env["action_repeat"] = min(env["action_repeat"], known_repeat(str(env_id)))
    settings = merge(base, explicit)
    if isinstance(kwargs := settings.get("env", {}).get("kwargs"), dict):
        require_no_quoted_values(str(env_id), kwargs)
    return settings


def is_complete(settings: Settings) -> bool:
    """Tell whether nested settings are all those of a run, as its `config.yaml` has them."""
    return {"seed", "steps", "log_every", "checkpoint_seconds", "env", "eval", "agent"} <= {
        *settings
    }


def check(settings: Settings) -> RunConfig:
    """Return the settings typed and checked, with every default of the agent filled in."""
    require("id" in settings.get("env", {}), "No environment is set. Give one with --env.")
    agent = settings.get("agent", {})
    _, agent_config = agent_parts(agent)
    complete = merge({"agent": {"id": agent["id"]}}, {"agent": agent_config})["agent"]
    names = [*setting_names(type(agent_config), "agent."), *dict(flatten(complete, "agent."))]
    config = build(RunConfig, settings, "", known=names)
    _require_rollout_fits(config.env, agent_config)
    env = dataclasses.replace(config.env, kwargs=read_kwargs(config.env.id, config.env.kwargs))
    return dataclasses.replace(config, env=env, agent=untyped("agent", complete))


def agent_parts(settings: Settings) -> tuple[Any, Any]:
    """Return the agent's class, and its settings as an instance of its `Config`."""
    require(isinstance(settings.get("id"), str), "agent.id must be a file.py:name or module:name.")
    agent_class = resolve(settings["id"])
    missing = [
        m for m in ("init", "policy", "act", "record", "update") if not hasattr(agent_class, m)
    ]
    require(not missing, f"{settings['id']} is not an agent: it has no {', '.join(missing)}.")
    own = {name: value for name, value in settings.items() if name != "id"}
    config_class = getattr(agent_class, "Config", _NoSettings)
    known = list(setting_names(RunConfig, ""))
    return agent_class, build(config_class, own, "agent.", known, owner_of=_owners)


def _owners(name: str) -> str:
    """Say which of the built-in agents have a setting, if any has."""
    references = sorted({preset.settings["agent.id"] for preset in PRESETS.values()})
    classes = map(resolve, references)
    owners = [x.__name__ for x in classes if name in setting_names(x.Config, "agent.")]
    return f" It belongs to another agent ({', '.join(owners)})." if owners else ""


def _require_rollout_fits(env: EnvConfig, agent_config: Any) -> None:
    rollout = getattr(agent_config, "rollout_steps", 1)
    decisions = env.num_envs * (rollout if isinstance(rollout, int) else 1)
    name = "env.num_envs times env.action_repeat times any agent.rollout_steps"
    require_at_most(name, decisions * int(env.action_repeat), _MAX_ROLLOUT)


def differences(stored: RunConfig, wanted: RunConfig) -> dict[str, tuple[Any, Any]]:
    """Return the settings that differ, each as (stored, wanted)."""
    old, new = (dict(flatten(dataclasses.asdict(config))) for config in (stored, wanted))
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    for section, own in (("env", "env.kwargs."), ("agent", "agent.")):
        if len(set(pairs[f"{section}.id"])) > 1:  # the rest of the section follows from that
            pairs = {
                k: v for k, v in pairs.items() if k == f"{section}.id" or not k.startswith(own)
            }
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def describe(key: str, value: object) -> str:
    """Return a setting as part of an arm's name. Of a file's path only the name stays."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    text = Path(text).name if ".py:" in text else text
    return text if key in ("preset", "env", "env.id") else f"{key.removeprefix('agent.')}={text}"
