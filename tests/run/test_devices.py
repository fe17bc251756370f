"""Seeds under vmap and data-parallel updates give what one seed on one device gives."""

import os
import socket
import subprocess
import sys

import chex
import jax
import pytest
from probes import named, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.run._config.yaml_io import dump_settings
from jaxrl_hier.run._engine.devices import join_hosts
from jaxrl_hier.run._storage.logs import read_rows

pytestmark = pytest.mark.usefixtures("quick_runs")
TOY = {"env": named("Dial"), "settings": {"log_every": 20, "eval.every": 40, "env.time_limit": 7}}
PLANET = {
    "env": {"id": named("Reach"), "action_repeat": 1},
    "steps": 40,
    "log_every": 20,
    "eval.episodes": 0,
    "agent": {"warmup_steps": 20, "update_every": 20, "updates_per_step": 0.1, "capacity": 99},
    "agent.heads": {"value.scale": 0, "continues.scale": 0},
    "agent.batch_size": 8,
    "agent.chunk_length": 4,
    "agent.model": {"stochastic": 2, "belief": 4, "hidden": [4], "embedding": 4},
    "agent.planner": {"horizon": 2, "candidates": 8, "elites": 4, "iterations": 1},
    "agent.id": named("Unpictured"),
}


def assert_alike(run, other):
    assert rows_of(run) == [pytest.approx(row, rel=1e-3, abs=1e-5) for row in rows_of(other)]
    policies = (jaxrl_hier.load_policy(x).params for x in (run, other))
    chex.assert_trees_all_close(*policies, rtol=1e-3, atol=1e-4)


def start(words, devices):
    command = [sys.executable, "-m", "jaxrl_hier", "train", *map(str, words)]
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(command, env=os.environ | variables)


@pytest.mark.parametrize("env", ["Dial", "HostDial"])
def test_each_seed_ends_as_an_ordinary_run(tmp_path, env):
    toy, seen = TOY | {"env": named(env)}, []
    jaxrl_hier.train(
        named("Climber"),
        tmp_path / "all",
        seeds=[5, 6],
        steps=80,
        callback=lambda *x: seen.append(x),
        **toy,
    )
    assert_alike(
        tmp_path / "all/seed-6",
        jaxrl_hier.train(named("Climber"), tmp_path / "one", seed=6, steps=80, **toy),
    )
    assert [row for run, row in seen if run.name == "seed-5"] == read_rows(tmp_path / "all/seed-5")
    assert (
        rows_of(tmp_path / "all/seed-5")[-1]["my/loss"] != rows_of(tmp_path / "one")[-1]["my/loss"]
    )


@pytest.mark.slow
def test_seeds_resume_from_wherever_each_stands_and_spread_over_devices(tmp_path):
    jaxrl_hier.train(named("Climber"), tmp_path / "all", seeds=[0, 1, 2, 3], steps=40, **TOY)
    jaxrl_hier.train(named("Climber"), tmp_path / "all/seed-4", seed=4, steps=80, **TOY)
    words = [named("Climber"), "--out", tmp_path / "all", "--steps", 120, "--seeds", *range(5)]
    assert start(words, devices=4).wait() == 0
    for seed in (3, 4):
        alone = jaxrl_hier.train(
            named("Climber"), tmp_path / f"{seed}", seed=seed, steps=120, **TOY
        )
        assert_alike(tmp_path / f"all/seed-{seed}", alone)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": [1, 1]}, "distinct"),
        ({"seeds": 3}, "takes a list"),
        ({"seeds": [1, 2], "seed": 1}, "not both"),
        ({"seeds": [1, 2], "data_parallel": True}, "cannot be data-parallel"),
    ],
)
def test_seeds_that_cannot_be_are_refused(tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        jaxrl_hier.train("td3", tmp_path, **options)


@pytest.mark.slow
def test_four_devices_and_two_hosts_match_one_device(tmp_path):
    (tmp_path / "small.yaml").write_text(dump_settings(PLANET))
    words = ["planet", "--config", tmp_path / "small.yaml", "--out"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    joined = [*words, tmp_path / "hosts", "--coordinator", address, "--hosts", 2, "--host-index"]

    hosts = [start([*joined, index], devices=1) for index in range(2)]
    assert [host.wait() for host in hosts] == [0, 0]
    assert start([*words, tmp_path / "devices", "--data-parallel"], devices=4).wait() == 0
    alone = jaxrl_hier.train("planet", tmp_path / "one", settings=PLANET)
    assert_alike(tmp_path / "devices", alone)
    assert_alike(tmp_path / "hosts", alone)


@pytest.mark.parametrize(("tasks", "cards"), [("2", [0, 1, 2, 3]), ("8", None)])
def test_slurm_s_only_task_on_a_host_takes_all_its_cards(monkeypatch, tasks, cards):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **x: calls.append(x))
    for name, value in {
        "STEP_NUM_TASKS": tasks,
        "STEP_NUM_NODES": "2",
        "GPUS_ON_NODE": "4",
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    join_hosts("auto", None, None)
    assert calls == [{"local_device_ids": cards}]
