"""Settings that a release has stored under other names still mean the same."""

import dataclasses

import pytest

import jaxrl_hier
from jaxrl_hier import UsageError, agents
from jaxrl_hier._settings.nested import merge
from jaxrl_hier._settings.references import portable
from jaxrl_hier.run._config.schema import check, preset_under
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
