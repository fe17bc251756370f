"""How a fit is set up: from its data to its spaces, its held-out steps and its loop."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrl_hier._errors import require
from jaxrl_hier.core import Agent, EnvSpec, PyTree
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._space_text import space_as_list
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.run._config.schema import RunConfig, fitting_of
from jaxrl_hier.run._datasets.read import read_dataset, spaces_of_data
from jaxrl_hier.run._engine.build import column_names, frozen_fields, make_agent, read_spec
from jaxrl_hier.run._fitting.loop import MODEL, FitLoop
from jaxrl_hier.run._fitting.validation import Validator, hold_out
from jaxrl_hier.run._logs.goals import with_goals
from jaxrl_hier.run._logs.source import read_log
from jaxrl_hier.run._logs.spaces import with_bounds


class Fit(NamedTuple):
    config: RunConfig
    """These are the settings with all that the data has shown."""
    loop: FitLoop
    validator: Validator | None
    data_digest: str | None

    def report(self, policy: PyTree) -> dict[str, Any]:
        """Return the contents of `validation.json`. Images have no columns to judge."""
        assert self.config.fit
        if not self.validator:
            return {}
        agent, errors = self.loop.agent, self.loop.errors
        space = agent.dynamics(policy).space if errors else self.loop.spec.observation_space  # type: ignore[attr-defined]
        names = column_names(self.config, space)
        reward = "reward" + "_" * ("reward" in names)
        scores = functools.partial(errors, policy) if errors else None
        return self.validator.report(
            space, names, reward if self.config.fit.has_rewards else None, scores
        )


def set_up_fit(config: RunConfig, held: Any, spec: EnvSpec | None) -> Fit:
    """Read the data, which may be `held` in memory. Any `spec` is that of the environment."""
    assert config.fit
    log = read_log(config, held)
    fitting = fitting_of({"agent": config.agent})
    reads_goals = fitting.reads_goals
    require(
        not config.fit.position or (log and not reads_goals),
        "fit.position is for hiro-explore, on a file or on arrays. Leave it out.",
    )
    if log and not reads_goals:
        log = with_goals(log, config.fit.position)
    has_rewards = not log or log.reward is not None
    has_policy = has_rewards or not reads_goals
    fit = dataclasses.replace(config.fit, has_rewards=has_rewards, has_policy=has_policy)
    require(
        spec is None or fit.action_low is fit.action_high is None,
        "The environment gives the actions' bounds. Leave out fit.action_low and fit.action_high.",
    )
    if spec is None:
        seen, actions = spaces_of_data(config, log)
        actions = with_bounds(actions, fit.action_low, fit.action_high)
        fit = dataclasses.replace(fit, spaces=(space_as_list(seen), space_as_list(actions)))
        spec = read_spec(dataclasses.replace(config, fit=fit))
    agent = make_agent(config, spec)
    has_model = bool(getattr(agent, "dynamics", lambda _: None)(None))
    if reads_goals and getattr(agent, "relabels_rewards", False):
        require(fit.has_rewards, "Hindsight needs the data's rewards, to keep any costs in them.")
    require(
        has_policy or has_model,
        f"The data has no rewards, so only a model can be fitted, and {type(agent).__name__} has "
        "none for these observations. Fit value-plan or planet, or give the rewards.",
    )
    require(
        fit.has_rewards
        or reads_goals
        or "desired_goal" in getattr(spec.observation_space, "spaces", ()),
        "With no rewards and no goals, the policy would have nowhere to go. Say with fit.position "
        "which entries are the position, so that it can be given goals.",
    )
    if fit.model_updates is None:
        share = fitting.model_share if fit.has_rewards else 1
        fit = dataclasses.replace(fit, model_updates=round(share * config.steps))
    config = dataclasses.replace(config, fit=fit)
    assert config.fit and config.fit.model_updates is not None

    steps, digest = read_dataset(config, agent, spec, log)
    assert steps
    validator = None
    if not any(map(is_image, leaf_spaces(spec.observation_space))) or has_model:
        trained, held_out = hold_out(steps, fit.held_out)
        validator = Validator(spec, trained, held_out, fit.horizon)
        steps = trained if has_model else steps

    def build(frozen: Sequence[str]) -> Agent:
        return make_agent(config, spec, frozen=frozen) if frozen else agent

    is_frozen = config.init_from and MODEL in config.init_from.freeze
    loop = FitLoop(
        build,
        spec,
        frozen_fields(config, agent),
        steps,
        validator if has_model else None,
        model_steps=0 if is_frozen else config.fit.model_updates,
        has_rewards=bool(fit.has_rewards),
    )
    return Fit(config, loop, validator, digest)
