"""Runs of earlier formats: their damage is named too, and they pool with today's."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from probes import Climber, Dial, named

from jaxrl_hier import UsageError, load_policy, train
from jaxrl_hier.run._config.yaml_io import dump_settings, read_settings
from jaxrl_hier.run._reports.reading.results import read_results
from jaxrl_hier.run._storage.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ARCHIVES = ("format-1", "format-2", "format-2-more")


def unpacked(archive, folder):
    shutil.unpack_archive(Path(__file__).parents[1] / f"released/{archive}.zip", folder)
    return sorted(file.parent for file in folder.glob("*/run.json"))


@pytest.mark.parametrize("archive", ARCHIVES)
def test_an_old_run_pools_with_a_new_one_of_its_settings(archive, tmp_path):
    for run in unpacked(archive, tmp_path):
        old, new = RunFolder(run), RunFolder(tmp_path / "new" / run.name)
        with new.locked():
            new.create(old.record()["preset"], dataclasses.replace(old.config(), seed=7))
        arms = [x.arm for x in read_results([old.path, new.path], None, None)]
        assert arms == [run.name] * 2


@pytest.mark.parametrize("archive", ARCHIVES[:2])
def test_settings_that_were_cut_are_refused_and_comments_are_not(archive, tmp_path):
    for run in unpacked(archive, tmp_path):
        file, folder = run / "config.yaml", RunFolder(run)
        text, settings = file.read_text(), folder.settings()
        within_value = text.rpartition(" ")[0] + " 7"
        for cut in (text[: len(text) // 2], "".join(text.splitlines(True)[:-1]), within_value):
            file.write_text(cut)
            with pytest.raises(UsageError, match=r"config\.yaml"):
                folder.settings()
        file.write_text("# mine\n" + text, encoding="utf-8-sig", newline="\r\n")
        assert folder.settings() == settings


def test_a_run_of_format_2_is_checked_against_its_copy_until_it_is_resumed(tmp_path):
    unpacked("format-2", tmp_path)
    folder, file = RunFolder(tmp_path / "td3"), tmp_path / "td3/config.yaml"
    config, written = folder.config(), read_settings(file)
    file.write_text(dump_settings(written | {"seed": 1}))
    with pytest.raises(UsageError, match=r"config\.yaml was cut or edited"):
        folder.config()
    file.write_text(dump_settings(dict(sorted(written.items()))))
    folder.update(dataclasses.replace(folder.config(), steps=80))
    assert folder.config() == dataclasses.replace(config, steps=80)


def test_a_cut_log_of_format_1_gets_a_warning(tmp_path):
    unpacked("format-1", tmp_path)
    log = tmp_path / "uvf/metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(True)[:-1]))
    with pytest.warns(UserWarning, match="metrics.jsonl has lost rows"):
        assert not read_results([log.parent], None, None)[0].finished


def test_a_run_without_checksums_opens_and_names_a_setting_that_it_lacks(tmp_path, quick_runs):
    train(Climber, tmp_path, env=Dial, steps=25, settings={"eval.episodes": 0})
    params, file = load_policy(tmp_path).params, tmp_path / "config.yaml"
    record = {"package": "jaxrl_hier", "format_version": 1, "preset": named("Climber")}
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert load_policy(tmp_path).params == params
    file.write_text("".join(file.read_text().splitlines(True)[:-1]))
    with pytest.warns(UserWarning, match=r"config\.yaml lacks agent\.diverge_at"):
        load_policy(tmp_path, trust=True)
