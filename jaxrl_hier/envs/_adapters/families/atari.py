"""Atari games: single ones with Gymnasium's preprocessing, and ale-py's vector environment."""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from jaxrl_hier._errors import UsageError
from jaxrl_hier.envs._adapters.nested import has_class

_LONGEST_EPISODE = 4_500
_CHANGE_THE_SCORE = ("reward_clipping", "episodic_life", "life_loss_info")


def is_atari(env_id: str) -> bool:
    return env_id.startswith("ALE/") or "NoFrameskip-v" in env_id


def make_atari(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    """Return a game whose step is four frames, seen as the last four grey 84 by 84 images.

    With the keyword `obs_type="ram"`, it is seen as the console's 128 bytes of memory.
    """
    try:
        ale, _ = map(importlib.import_module, ("ale_py", "cv2"))
    except ModuleNotFoundError:
        raise UsageError(
            "This needs the atari extra. Run: pip install ale-py opencv-python-headless"
        ) from None
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    from_ram = kwargs.get("obs_type") == "ram"
    own: dict[str, Any] = {"frameskip": 1, "obs_type": "grayscale"} | kwargs
    if from_ram:
        own["obs_type"] = "grayscale"  # the preprocessing needs a screen
    game: Any = gymnasium.make(env_id, disable_env_checker=True, **own)
    frame_skip = 1 if from_ram and "frameskip" in kwargs else 4
    env: gymnasium.Env = wrappers.AtariPreprocessing(game, frame_skip=frame_skip)
    if from_ram:
        ram = spaces.Box(0, 255, (128,), np.uint8)
        env = wrappers.TransformObservation(env, lambda _: game.unwrapped.ale.getRAM(), ram)
    else:
        env = wrappers.FrameStackObservation(env, 4)
    return wrappers.TimeLimit(env, _LONGEST_EPISODE)


def lift_frame_limit(env: Any) -> None:
    """Remove the emulator's own limit of 108,000 frames, from the next seeded reset on."""
    if type(env).__name__ == "AtariEnv":
        env.ale.setInt("max_num_frames_per_episode", 0)


def with_whole_games(make: Callable[[], Any], *, lift_limit: bool) -> Any:
    """Call `make`, in which any `AtariVectorEnv` has the game's own rewards by default.

    That class clips unless it is told not to, and cannot be asked or changed once it is made.
    """
    if not (module := sys.modules.get("ale_py.vector_env")):
        env = make()
        if not has_class(getattr(env, "unwrapped", None), "AtariVectorEnv"):
            return env
        env.close()
        return with_whole_games(make, lift_limit=lift_limit)
    original = module.AtariVectorEnv.__init__

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        lifted = {"max_num_frames_per_episode": 2**31 - 1} if lift_limit else {}
        original(self, *args, **{"reward_clipping": False} | kwargs | lifted)
        self.changes_to_score = [name for name in _CHANGE_THE_SCORE if kwargs.get(name)]

    with mock.patch.object(module.AtariVectorEnv, "__init__", init):
        return make()


def fault_of_vector(env: Any) -> str | None:
    """Say why an `AtariVectorEnv` cannot run whole games for their own scores, if it is one."""
    if not has_class(env, "AtariVectorEnv"):
        return None
    version = sys.modules["ale_py"].__version__
    if [int(x) for x in re.findall(r"\d+", version)[:3]] < [0, 12, 1]:
        return (
            f"The AtariVectorEnv of ale-py {version} hangs or fails when it resets one game of "
            "several. Run: pip install 'ale-py>=0.12.1'"
        )
    if not hasattr(env, "changes_to_score"):
        return "This AtariVectorEnv may clip rewards. Have the factory make a new one at each call."
    if env.changes_to_score:
        return (
            f"With {' and '.join(env.changes_to_score)}, no score of an AtariVectorEnv would be "
            "that of a whole game. Leave that out. The built-in agents need no clipping."
        )
    if env.batch_size != env.num_envs:
        return "An AtariVectorEnv must step all its games at once. Leave out batch_size."
    return None
