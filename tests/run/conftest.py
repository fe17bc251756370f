import dataclasses

import pytest

from jaxrl_hier._settings.references import is_reference, resolve
from jaxrl_hier.run._analysis.plots import draw_all
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._training.setup import set_up

LOOPS, EVALUATORS = {}, {}


def program(config):
    """Return what decides a run's compiled code. A class is the same under any of its names."""
    env, agent = (resolve(x) if is_reference(x) else x for x in (config.env.id, config.agent["id"]))
    parts = config.init_from and (config.init_from.parts, config.init_from.freeze)
    task = dataclasses.replace(config.env, id="", mask_in_info=None)
    settings = task, config.agent | {"id": ""}, parts, config.data
    return env, agent, repr(settings)


def shared_set_up(config, *args, **kwargs):
    key = program(config)
    setup = LOOPS.get(key) or set_up(config, *args, **kwargs)
    return LOOPS.setdefault(key, setup) if setup.envs.pure else setup


def shared_evaluator(config, agent, episodes, shared=None):
    key = program(config), repr(dataclasses.replace(config.eval, every=0, episodes=episodes))
    evaluator = EVALUATORS.get(key) or Evaluator(config, agent, episodes, shared)
    return EVALUATORS.setdefault(key, evaluator) if evaluator.envs.pure else evaluator


@pytest.fixture(scope="module")
def quick_runs():
    """Runs on a JAX environment share their compiled code, and draw no pictures.

    A sweep also starts no process to build its agents.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxrl_hier.run._training.train.draw_all", lambda *args: {})
        patch.setattr("jaxrl_hier.run._training.train.set_up", shared_set_up)
        patch.setattr("jaxrl_hier.run._training.train.Evaluator", shared_evaluator)
        patch.setattr("jaxrl_hier.run._analysis.load.Evaluator", shared_evaluator)
        patch.setattr("jaxrl_hier.run._sweeps.sweep.require_suitable", lambda *arms: None)
        yield


@pytest.fixture
def pictures(quick_runs, monkeypatch):
    monkeypatch.setattr("jaxrl_hier.run._training.train.draw_all", draw_all)


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    def run_locally(jobs, out, workers):
        return [(job, out / "no.log", job()) for job in jobs]

    monkeypatch.setattr("jaxrl_hier.run._sweeps.sweep.run_locally", run_locally)
