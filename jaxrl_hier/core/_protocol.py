"""The contract between an agent and the training loop."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import gymnasium
import jax

PyTree: TypeAlias = Any
Metrics: TypeAlias = dict[str, jax.Array]
ACTION_MASK = "action_mask"
HELD_STEPS = "held_steps"
"""With an action repeat, this entry of a step's info counts the simulator steps that it took.
An agent gets it only if its `goal_info` names it."""


class GoalFunctions(NamedTuple):
    """A goal task's reward and termination for any goal. Both work under `jit` and `vmap`.

    Hindsight needs them. They map `(achieved_goal, desired_goal, info)` of one step to a scalar.
    The `info` holds the step's signals and `goal_info`. The task finds any other entry as it was in
    one example step.
    """

    compute_reward: Callable[[PyTree, PyTree, dict[str, jax.Array]], jax.Array]
    compute_terminated: Callable[[PyTree, PyTree, dict[str, jax.Array]], jax.Array] | None = None


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """All that an agent knows of its task: one environment's spaces, and how many of them run."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    _: dataclasses.KW_ONLY
    num_envs: int = 1
    action_repeat: int = 1
    """Each action is held for this many simulator steps. An agent sees only their summed reward."""
    signals: tuple[str, ...] = ()
    """The entries of the environment's `info` that `Step.info` holds beside `success`."""
    roll_out: Callable[[jax.Array, PyTree, PyTree], tuple[PyTree, ...]] | None = None
    """With `env.simulator`: `(key, obs["state"], actions [J, H, ...])` gives the observations,
    rewards and continues `[J, H, ...]`. After a plan's first step, a choice that a mask forbids is
    replaced by the first legal one."""
    goal_functions: GoalFunctions | None = dataclasses.field(default=None, compare=False)
    """These are the environment's `compute_reward` and `compute_terminated`, if it has them."""
    loaded: tuple[str, ...] = ()
    """These of the agent's `parts` start from another run, so the agent should act with them from
    the first step."""
    frozen: tuple[str, ...] = ()
    """These parts stay as they were loaded. The loop undoes any change after `record` and `update`,
    and an agent saves time by making none."""
    goal_info: tuple[str, ...] = ()
    """`Step.info` also holds these entries, which the `goal_functions` read."""
    masked: bool = False
    """Some actions are illegal. The observation is then a Dict with an "action_mask"."""

    def action_mask(self, obs: PyTree) -> jax.Array | None:
        """Flag the legal choices `[..., N]` in observations, or return None if all always are.

        The values of each discrete entry of the action lie end to end, and a bit has two.
        """
        return obs[ACTION_MASK].astype(bool) if self.masked else None

    @property
    def info_names(self) -> tuple[str, ...]:
        """A batch of environments reports these entries of each step's info."""
        held = (HELD_STEPS,) * (self.action_repeat > 1)
        return (*dict.fromkeys(("success", *self.signals, *self.goal_info, *held)),)


class Part(NamedTuple):
    """A piece of a learner that a new run can take from another, and freeze."""

    fields: tuple[str, ...]
    """The piece is all that lies under these dotted names in the learner."""
    settings: tuple[str, ...] = ()
    """These settings give the arrays their meaning, so a difference between the runs warns."""

    def plus(self, *fields: str, settings: tuple[str, ...] = ()) -> "Part":
        """Return this part with more fields and settings."""
        return Part((*self.fields, *fields), (*self.settings, *settings))


class Fitting(NamedTuple):
    """What `fit` changes in an agent's preset. Settings have dotted names, without `agent.`."""

    settings: dict[str, Any]
    sizes: tuple[str, ...] = ()
    """These of the settings shape the networks, so a run that starts from the fit takes them."""
    updates: int = 100_000
    """A fit is this long by default."""
    parts: tuple[str, ...] = ()
    """A run that starts from the fit loads these parts, if they are not the usual ones."""
    reads_goals: bool = True
    """Without this, the agent sets its own goals, and the data needs no goals and no rewards."""
    model_share: float = 0.4
    """A model takes at most this share of the updates by default, if a policy is to follow."""


class Dynamics(NamedTuple):
    """An agent's model, as pure functions of one state, in the environment's units.

    A state is any PyTree. An action is flat: its continuous entries, and then one-hot codes.
    """

    space: gymnasium.Space
    """The model predicts the observation, or those entries of a Dict that this space has."""
    observe: Callable[[PyTree, jax.Array | None, PyTree], PyTree]
    """`(state, action, next obs) -> next state`. The first two are None as an episode begins."""
    step: Callable[[PyTree, jax.Array], tuple[PyTree, jax.Array, jax.Array]]
    """`(state, action) -> (next state, reward, continues)`."""
    predict: Callable[[PyTree], jax.Array]
    """`state -> [D]`: the observation, as `encode` flattens it."""
    disagreement: Callable[[PyTree], jax.Array]
    """`state -> scalar`: an ensemble's on the step to this state, over the most that it allows."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """How the loop alternates between acting and learning."""

    rollout_steps: int = 1
    """Each environment takes this many steps between two calls of `record` and `update`."""
    warmup_steps: int = 0
    """`update` begins after this many steps over all environments."""
    overlap: bool = False
    """With a Gymnasium environment, run `update` in a thread during the next rollout, which then
    acts with the policy from before it. `update` gets None for its steps."""
    noise_hold: int = 1
    """In training, `act` gets the same key for this many steps in a row, within one rollout."""


class Decision(NamedTuple):
    """What `Agent.act` returns, for one environment."""

    action: PyTree
    memory: PyTree = ()
    """This is handed to the episode's next `act`."""
    extras: PyTree = ()
    """This comes back in `Step.extras`: a log-probability or a subgoal, say."""


class Step(NamedTuple):
    """One real transition. `next_obs` is the observation before any reset."""

    obs: PyTree
    action: PyTree
    reward: jax.Array
    next_obs: PyTree
    terminated: jax.Array
    """The task ended: nothing follows, so do not bootstrap."""
    truncated: jax.Array
    """The episode was cut short: bootstrap from `next_obs`."""
    first: jax.Array
    """`obs` begins an episode. After a resume this can follow a step that did not end one."""
    info: dict[str, jax.Array]
    """Signals from the environment. `success` is 0 or 1, or NaN if the task reports none."""
    extras: PyTree = ()

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


class Agent(Protocol):
    """Pure functions over three kinds of state, each a PyTree of arrays.

    - The *learner* is all that training needs: networks, optimisers, replay.
    - The *policy* is the part of it that acts. It is saved apart and loads without the rest.
    - The *memory* belongs to one environment and is reset at the start of each episode.

    The loop builds an agent as `cls(spec, config)`, where `config` is an instance of the dataclass
    `cls.Config`, or as `cls(spec)` if there is no such attribute. More methods are optional:

    - `observe(memory, step) -> (memory, reset)` sees each transition of one environment as it
      happens. A true `reset` truncates a training episode.
    - `pictures(policy, episode) -> {name: uint8 [H, W, 3]}` draws from an evaluation episode, a
      `Step` of `[T, ...]`, when training ends.
    - `search(policy, memory, obs, key) -> (decision, candidates [I, J, H, ...])` and
      `foresee(policy, memory, obs, action, key) -> (memory, score_fn)` let a planner be audited.
    - `diagnose(row) -> [text]` reads a row of metrics on the host, and returns warnings.
    - `prepare_data(steps) -> data` lets a run take `--data`. The `steps [N, 1]` are a dataset's
      episodes, end to end. `update` then gets the `data` as a fourth argument, and a new learner
      first passes through `measure_data(learner, steps)`, if the agent has that, piece by piece.
      Any `start_from_data(learner, data)` then sees the whole.
    - The class method `fitting(config) -> Fitting` lets `fit` train the agent on data alone.
      `update` then gets None for its steps.
    - `dynamics(policy) -> Dynamics | None` gives the model that `fit` validates and `load_model`
      returns. `fit` first trains the part "world_model" with the others frozen, and then the rest.
    - `unused_settings() -> {name: what it needs}` names the settings, or sections, that have no
      effect as the agent is built. A run refuses a change to any of them.
    - `replay_steps(learner)` returns what `export` writes: a NumPy `Step` of `[N]`, with the
      stored episodes end to end.

    A class attribute `parts`, a dict of `Part`s by name, says what `init_from` can load and freeze.
    If `relabels_rewards` is true, as with hindsight, a task that has given no reward yet gets no
    warning. A task with an action mask is refused unless `obeys_masks` is true, which promises
    that `act` and `update` heed `EnvSpec.action_mask`.
    """

    schedule: Schedule

    def init(self, key: jax.Array) -> PyTree:
        """Return a new learner."""

    def policy(self, learner: PyTree) -> PyTree:
        """Return the part of the learner that `act` needs."""

    def init_memory(self) -> PyTree:
        """Return one environment's memory at the start of an episode."""
        return ()

    def act(
        self, policy: PyTree, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        """Choose an action for one environment. `greedy` is static, and turns exploration off."""

    def record(self, learner: PyTree, steps: Step) -> tuple[PyTree, Metrics]:
        """Take in a rollout of `[rollout_steps, num_envs, ...]`. Metrics are scalars."""

    def update(self, learner: PyTree, steps: Step, key: jax.Array) -> tuple[PyTree, Metrics]:
        """Take the gradient steps that are due once `steps` are recorded. Metrics are scalars."""
