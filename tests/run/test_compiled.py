"""What keeps the compiled steps fast, checked without timing anything."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build
from probes import named

from jaxrl_hier.core._batches import scan_prefetched
from jaxrl_hier.networks import Head
from jaxrl_hier.networks._precision import Narrowed

KEY, PIXELS = jax.random.PRNGKey(0), "jaxrl_hier/PixelPendulum-v0"
CONVOLUTIONS = {"image_side": None, "image_hidden": None, "compute": "bfloat16"}


@pytest.mark.parametrize(
    ("preset", "env", "settings"),
    [
        ("td3", named("Reach"), {}),
        pytest.param("hiro-repr", named("Reach"), {}, marks=pytest.mark.slow),
        pytest.param("hiro-plan", named("Reach"), {}, marks=pytest.mark.slow),
        pytest.param("ppo-curiosity", PIXELS, {}, marks=pytest.mark.slow),
        ("planet-pixels", PIXELS, {"agent.model": CONVOLUTIONS}),
    ],
)
@pytest.mark.thorough
def test_training_lowers_for_accelerators_with_no_call_to_the_host(preset, env, settings):
    _, loop = build(preset, env, settings)
    leaves, structure = jax.tree.flatten(jax.eval_shape(loop.init, KEY))

    def advance(leaves):
        return jax.tree.leaves(loop.advance(jax.tree.unflatten(structure, leaves), 2, update=True))

    exported = jax.export.export(jax.jit(advance), platforms=["cuda", "tpu"])(leaves)
    program = exported.mlir_module()
    assert [(x.shape, x.dtype) for x in exported.out_avals] == [(x.shape, x.dtype) for x in leaves]
    assert "callback" not in program
    assert ("stablehlo.convolution" in program) == (env == PIXELS)
    assert ("xbf16>" in program) == bool(settings)


def test_a_narrowed_head_rounds_its_products_but_not_its_density_or_gradient():
    head, features = Head((3,), hidden=(16,)), jax.random.normal(KEY, (50, 8))
    params, target = head.init(KEY, features), jnp.ones((50, 3))

    def loss(network, params):
        return -network.apply(params, features).log_prob(target).mean()

    (wide, slope), (narrow, rounded) = (
        jax.jit(jax.value_and_grad(functools.partial(loss, network)))(params)
        for network in (head, Narrowed(head, jnp.bfloat16))
    )
    assert narrow.dtype == jnp.float32 and 0 < abs(narrow - wide) < 0.02
    for exact, rough in zip(*map(jax.tree.leaves, (slope, rounded)), strict=True):
        assert rough.dtype == jnp.float32
        np.testing.assert_allclose(rough, exact, atol=0.05)


@pytest.mark.parametrize("ahead", [0, 4, 99])
def test_drawing_ahead_changes_no_result(ahead):
    keys, total = jax.random.split(KEY, 6), 0.0
    for key in keys:
        total = total / 2 + jax.random.uniform(key)
    got, _ = scan_prefetched(
        lambda x, draw: (x / 2 + draw, {}), 0.0, jax.random.uniform, keys[:, None], ahead
    )
    assert got == pytest.approx(total)


def test_the_command_keeps_compiled_programs_and_an_import_does_not(tmp_path):
    variables = {k: x for k, x in os.environ.items() if "COMPILATION_CACHE" not in k}
    variables |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    program = (
        "import os; from jaxrl_hier.run._cli import main\n"
        "assert 'JAX_COMPILATION_CACHE_DIR' not in os.environ\n"
        "main(['presets']); import jax; print(jax.config.jax_compilation_cache_dir)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert printed.splitlines()[-1].startswith(str(tmp_path))
