"""Other libraries' wrappers, which would hide an episode's end from the loop."""

from typing import Any

from jaxrl_hier._errors import require

_WORDS = ("AutoReset", "EpisodeWrapper", "Vmap")


def require_no_training_wrapper(env: Any, inner: str) -> None:
    """Refuse a wrapper that resets, batches or keeps time. Each holds the next as `inner`."""
    while env is not None:
        name = type(env).__name__
        require(
            not any(word in name for word in _WORDS),
            f"The loop resets, batches and times an environment itself, and {name} would give it "
            "false steps. Pass the environment without that wrapper.",
        )
        env = vars(env).get(inner)
