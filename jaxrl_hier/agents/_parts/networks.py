"""Users' own Flax modules, made from a setting and checked before anything compiles."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.core import PyTree, Reference, batched_zeros, resolve
from jaxrl_hier.core._observations import image_names

Shapes: TypeAlias = dict[str, tuple[int, ...]]
"""The shapes of an observation's "vector" and of any images and grids."""
_LEADING_AXES = ((), (3,), (2, 3))


def make_module(setting: str, reference: Reference, **sizes: int) -> nn.Module:
    """Return a module, or build one from a class or a function, with the `sizes` that it names."""
    made = resolve(reference)
    if callable(made) and not isinstance(made, nn.Module):
        names = inspect.signature(made).parameters
        try:
            made = made(**{name: size for name, size in sizes.items() if name in names})
        except TypeError as error:
            given = f"only {' and '.join(sizes)}" if sizes else "no arguments"
            raise UsageError(f"{setting} is built with {given}, but {error}.") from error
    require(
        isinstance(made, nn.Module),
        f"{setting} must name a flax.linen.Module, but gives a {type(made).__name__}.",
    )
    return made


def own_network(
    setting: str, reference: Reference, inputs: dict[str, PyTree], outputs: int | None = None
) -> tuple[nn.Module, int]:
    """Return a user's module from the `inputs` of one item to `[..., outputs]`, and that size.

    With `outputs` None, the module may give a vector of any size.
    """
    module = make_module(setting, reference, **({"outputs": outputs} if outputs else {}))
    shown = (f"{name} {_described(x)}" for name, x in inputs.items())
    signature = f"({', '.join(shown)}) -> [..., {outputs or 'features'}]"
    for leading in _LEADING_AXES:
        arguments = batched_zeros(tuple(inputs.values()), *leading)

        def run(arguments: PyTree = arguments) -> PyTree:
            return module.apply(checked_init(setting, module, *arguments), *arguments)

        shape = getattr(require_runs(setting, signature, run), "shape", None)
        outputs = outputs or (shape[-1] if shape else 1)
        require(
            shape == (*leading, outputs),
            f"{setting} must map {signature}. For leading axes {list(leading)} it gives "
            f"{'no array' if shape is None else list(shape)}, and not {[*leading, outputs]}.",
        )
    assert outputs
    return module, outputs


def checked_init(setting: str, module: nn.Module, *arguments: PyTree) -> PyTree:
    variables = module.init(jax.random.PRNGKey(0), *arguments)
    others = sorted(variables.keys() - {"params"})
    require(not others, f"{setting} may hold only params, but has {others}. Try nn.LayerNorm.")
    return variables


def require_runs(setting: str, signature: str, function: Callable[[], Any]) -> Any:
    """Return the shapes that a function of a user's module gives, or say why it fails."""
    try:
        return jax.eval_shape(function)
    except UsageError:
        raise
    except Exception as error:  # Users' code may raise anything.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise UsageError(
            f"{setting} must map {signature}, with any leading axes and no random draws. "
            f"It fails with {cause}"
        ) from error


def example_parts(shapes: Shapes) -> dict[str, jax.Array]:
    """Return the normalised parts of one observation, as an encoder reads them."""
    return {name: jnp.zeros(shape) for name, shape in shapes.items()}


def unused_by_convolutions(parts: Collection[str]) -> Unused:
    """Return the settings that have no effect if the built-in layers encode just these parts."""
    needs = "an image for the built-in convolutions"
    return {
        **unused("embedding", "width", unless={*parts} - {"vector"}, needs=f"{needs}, or a grid"),
        **unused("image_layers", unless=image_names(parts), needs=needs),
    }


def _described(example: PyTree) -> str:
    if isinstance(example, dict):
        return "{" + ", ".join(f"{name}: {_described(x)}" for name, x in example.items()) + "}"
    return f"[{', '.join(['...', *map(str, np.shape(example))])}]"
