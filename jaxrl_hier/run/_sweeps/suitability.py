"""Finding an agent that does not suit its environment, before any run of a sweep starts.

That takes JAX, so it is done in a process of its own, which leaves the accelerators alone.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence

from jaxrl_hier._errors import UsageError
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.run._config.effects import ineffective, unused_keys
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._engine.build import make_agent, read_spec

_MARK, _SECONDS = "Unsuitable: ", 120


def require_suitable(arms: Sequence[tuple[str, str, Settings]], is_new: bool) -> None:
    """Build each arm's agent, given its name, preset and settings, and raise its `UsageError`.

    If the whole sweep `is_new`, each setting must have an effect in some arm.
    """
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([arms, is_new]).encode(),
            capture_output=True,
            timeout=_SECONDS + len(arms),
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
        )
    except subprocess.TimeoutExpired:  # A simulator may wait for something that only a node has.
        return
    _, mark, message = process.stdout.rpartition(_MARK.encode())
    if mark:
        raise UsageError(json.loads(message.splitlines()[0]))


def _first_problem(arms: Sequence[tuple[str, str, Settings]], is_new: bool) -> str | None:
    problems: dict[str, str] = {}
    effective: set[str] = set()
    for name, preset, settings in arms:
        settings, unused = merge(settings), {}
        # Any other failure is left to the run: the simulator may exist only on a cluster's nodes.
        with contextlib.suppress(Exception):
            config = check(preset_under(preset, settings))
            spec = read_spec(config)
            try:
                agent = make_agent(config, spec)
            except UsageError as error:
                return f"In arm {name}, on {config.env.id}: {error}"
            problems |= ineffective(preset, settings, config, agent)
            unused = unused_keys(settings, config, agent)
        effective |= dict(flatten(settings)).keys() - unused.keys()
    return next((x for key, x in problems.items() if is_new and key not in effective), None)


if __name__ == "__main__":
    if problem := _first_problem(*json.load(sys.stdin)):
        print(_MARK + json.dumps(problem))
