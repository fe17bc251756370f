"""Settings that a release has stored under other names still mean the same."""

import dataclasses
import shutil
import zipfile
from pathlib import Path

import pytest
from probes import box

import jaxrl_hier
from jaxrl_hier import UsageError, agents
from jaxrl_hier._settings.nested import merge
from jaxrl_hier._settings.references import portable
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.run._config.schema import agent_parts, check, preset_under
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._storage.folder import read_config_file
from jaxrl_hier.run._storage.upgrade import upgraded

OLD = {
    "hiro-plan": {
        "env.copies": ("env.num_envs", 3),
        "agent.low.blind_to": ("agent.low.masked_dims", [1]),
        "agent.waves": ("agent.fourier_features", 5),
        "agent.wave_scale": ("agent.fourier_scale", 0.3),
        "agent.rare_first": ("agent.priority_exponent", 0.3),
        "agent.curious_share": ("agent.explore_fraction", 0.3),
        "agent.stall": ("agent.stall_threshold", 0.3),
        "agent.target_swap": ("agent.goal_relabel_prob", 0.3),
    },
    "hiro-repr": {"agent.representation.blind_to": ("agent.representation.masked_dims", [0])},
    "td3": {"agent.blind_to": ("agent.masked_dims", [1])},
    "ppo": {
        "agent.output_length": ("agent.policy_init_scale", 0.3),
        "agent.samples_when_greedy": ("eval.sample", True),
    },
}


@pytest.mark.parametrize("preset", OLD)
def test_an_old_name_means_the_new_one_in_a_file_and_is_refused_elsewhere(preset, tmp_path):
    for old, (new, value) in OLD[preset].items():
        (file := tmp_path / "mine.yaml").write_text(f"{old}: {str(value).lower()}\n")
        read = check(preset_under(preset, read_config_file(file, preset)))
        assert read == check(preset_under(preset, {new: value})) != check(preset_under(preset, {}))
        with pytest.raises(UsageError, match=f"There is no setting {old}"):
            check(preset_under(preset, {old: value}))


def test_a_sweep_s_file_is_upgraded_too(tmp_path, monkeypatch):
    def refuse(arms, is_new):
        raise UsageError(f"It got {arms[0][2]}")

    monkeypatch.setattr("jaxrl_hier.run._sweeps.sweep.require_suitable", refuse)
    (file := tmp_path / "sweep.yaml").write_text("preset: td3\ngrid: {agent.blind_to: [[1]]}\n")
    with pytest.raises(UsageError, match=r"It got.*'masked_dims': \[1\]"):
        jaxrl_hier.sweep(file, tmp_path / "out")


class Derived(agents.HIRO):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(agents.HIROConfig):
        stall: int = 0


def test_a_user_s_agent_keeps_its_own_names_and_is_imported_only_if_trusted():
    own = {"agent": {"id": portable(Derived), "stall": 4}, "env.kwargs.copies": 2}
    stored = merge(own, {"agent.low.blind_to": [1]})
    assert upgraded(stored, trusted=True) == merge(own, {"agent.low.masked_dims": [1]})
    assert upgraded(stored) == stored


def stored_config(archive, preset, tmp_path, **edits):
    """Return the agent's settings in an archived config.yaml, as `--config` reads a copy of it."""
    with zipfile.ZipFile(Path(__file__).with_name(f"{archive}.zip")) as runs:
        (file := tmp_path / "copy.yaml").write_bytes(runs.read(f"{preset}/config.yaml"))
    stored = merge(read_settings(file), {"agent": edits})
    return check(preset_under(preset, upgraded(stored, preset))).agent


def test_a_stored_run_keeps_the_defaults_of_its_time(tmp_path):
    assert stored_config("format-1", "td3", tmp_path)["convolutions"] is False
    assert stored_config("format-1", "hiro-plan", tmp_path)["planner"]["discount"] == 0.97
    assert stored_config("format-1", "ppo-curiosity", tmp_path)["kl_weight"] == 0
    assert stored_config("format-2", "ppo-curiosity", tmp_path, kl_weight=2)["kl_weight"] == 2
    assert stored_config("format-2-more", "value-plan", tmp_path)["curiosity_steps"] is None


def test_a_stored_run_loses_only_the_settings_that_had_no_effect(tmp_path):
    idle = stored_config("format-2", "td3", tmp_path, target_entropy=-1)
    assert "target_entropy" not in idle
    tuned = stored_config("format-2", "td3", tmp_path, target_entropy=-1, algorithm="sac")
    assert (idle["algorithm_kwargs"], tuned["algorithm_kwargs"]) == ({}, {"target_entropy": -1})
    edits = {"algorithm": "td3", "ddpg": True, "residual_weight": 0.5, "constraint_weight": 0}
    cls, config = agent_parts(stored_config("format-2-more", "value-plan", tmp_path, **edits))
    losses = cls(EnvSpec(box(3), box(1, 1)), config).actor_critic._losses
    assert (losses.ddpg, losses.residual_weight, losses.discount) == (True, 0.5, 0.98)
    single = stored_config("format-2-more", "sac", tmp_path, ddpg=True)
    assert (single["num_critics"], single["delay"]) == (1, 1)
    assert stored_config("format-2-more", "hiro-explore", tmp_path)["high"] == {"capacity": 40}


@pytest.mark.parametrize("listed", [[0, 1], [1]])
def test_a_seed_that_is_added_to_a_release_s_takes_its_settings(listed, tmp_path, monkeypatch):
    def stop(config, *arguments, **keywords):
        seeds = keywords["seeds"]
        raise UsageError(f"{seeds} seeds, {config.agent['convolutions']}, {config.agent['hidden']}")

    monkeypatch.setattr("jaxrl_hier.run._training.train.set_up", stop)
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path)
    shutil.move(tmp_path / "td3", tmp_path / "seeds/seed-0")
    with pytest.raises(UsageError, match=rf"{len(listed)} seeds, False, \[4\]"):
        jaxrl_hier.train("td3", tmp_path / "seeds", seeds=listed)


def test_a_new_file_with_another_algorithm_s_setting_is_refused():
    for settings in ({}, dataclasses.asdict(check(preset_under("td3", {})))):
        written = merge(settings, {"agent.target_entropy": -1})
        with pytest.raises(UsageError, match=r"no setting agent\.target_entropy"):
            check(preset_under("td3", upgraded(written, "td3")))
