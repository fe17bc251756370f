"""What keeps the compiled steps fast, checked without timing anything."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build, state_shapes
from jax.extend.core import jaxprs_in_params
from probes import named
from ruamel.yaml import YAML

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
    leaves, structure = jax.tree.flatten(state_shapes(loop))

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


def test_training_keeps_compiled_programs_quietly_and_an_import_changes_nothing(tmp_path):
    variables = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "TF_"))}
    variables |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    program = (
        "import jax; before = dict(jax.config.values)\n"
        "from jaxrl_hier import Training, load_policy, train\n"
        "assert before.items() <= jax.config.values.items()\n"
        "jax.config.update('jax_compilation_cache_max_size', 10**8); jax.numpy.ones(3) + 1\n"
        "hit = lambda event, **_: event.endswith('cache_hits') and print('hit')\n"
        "jax.monitoring.register_event_listener(hit)\n"
        "Training('td3', settings={'agent.hidden': [4]})\n"
        "assert jax.config.jax_compilation_cache_max_size == 10**8"
    )
    first, second = (
        subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
        for _ in range(2)
    )
    assert (first.stdout, first.stderr, second.stderr) == (b"", b"", b"")
    assert b"hit" in second.stdout and any(tmp_path.rglob("jaxrl_hier/*/*"))


def branches(jaxpr, platform):
    """Count the conditionals that one platform runs. None is any platform that is not named."""
    count = 0
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):
            inner = [inner[platforms.index(platform and (platform,))]]
        count += equation.primitive.name == "cond" and not platforms
        count += sum(branches(x, platform) for x in inner)
    return count


@pytest.mark.thorough
@pytest.mark.parametrize("preset", ["ppo", "sac"])
def test_the_manual_s_wide_sizes_train_with_no_branch_on_an_accelerator(preset):
    page = (Path(__file__).parents[2] / "docs/accelerators.md").read_text("utf-8")
    sizes = YAML(typ="safe").load(page.partition(f"# wide-{preset}.yaml")[2].partition("```")[0])
    _, loop = build(preset, named("Dial"), sizes | {"agent.hidden": [8]})
    rollout = jax.make_jaxpr(loop._collect)(*state_shapes(loop)).jaxpr
    assert branches(rollout, "cpu") == 1 and branches(rollout, None) == 0
    state = loop.advance(loop.init(KEY), loop.warmup_cycles, update=False)
    metrics = jax.device_get(loop.advance(state, 1, update=True).train.metrics)
    metrics.check()
    assert any(name.startswith(f"{preset}/") for name in metrics.means())
