"""MuJoCo's C engine as a pure function that compiled code can call."""

import os
import threading
from types import ModuleType

import jax
import numpy as np

from jaxrl_hier._errors import UsageError


class Physics:
    """Steps a model from (qpos, qvel) alone, so a PyTree holds all of a simulation's state.

    Each call starts the solver cold, runs in float64 and rounds its result to float32.
    """

    def __init__(self, xml: str, *, substeps: int, threads: int | None = None) -> None:
        self._mujoco = mujoco = _import_mujoco()
        _require_cpu_backend()
        self.model = mujoco.MjModel.from_xml_string(xml)
        threads = threads or min(os.cpu_count() or 1, 8)
        self._pool = mujoco.rollout.Rollout(nthread=threads if threads > 1 else 0)
        self._scratch = [mujoco.MjData(self.model) for _ in range(threads)]
        self._substeps, self._lock = substeps, threading.Lock()

    def step(self, qpos: jax.Array, qvel: jax.Array, control: jax.Array) -> tuple[jax.Array, ...]:
        """Return the next qpos and qvel. Under `vmap` one call of `rollout` steps them all."""
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, np.float32) for x in (qpos, qvel))
        return jax.pure_callback(
            self._step_on_host, shapes, qpos, qvel, control, vmap_method="broadcast_all"
        )

    def capsules(self, qpos: np.ndarray) -> np.ndarray:
        """Return the two ends of every capsule in a pose, `[capsules, 2, 3]`."""
        data = self._mujoco.MjData(self.model)
        data.qpos = qpos
        self._mujoco.mj_kinematics(self.model, data)
        chosen = self.model.geom_type == self._mujoco.mjtGeom.mjGEOM_CAPSULE
        reach = data.geom_xmat[chosen, 2::3] * self.model.geom_size[chosen, 1:2]
        return np.stack([data.geom_xpos[chosen] - reach, data.geom_xpos[chosen] + reach], 1)

    def _step_on_host(self, *arrays: jax.Array) -> tuple[np.ndarray, ...]:
        qpos, qvel, control = (np.asarray(x, float).reshape(-1, x.shape[-1]) for x in arrays)
        start = np.hstack([np.zeros((len(qpos), 1)), qpos, qvel])  # the first entry is the time
        controls = np.repeat(control[:, None], self._substeps, axis=1)
        with self._lock:
            states, _ = self._pool.rollout(self.model, self._scratch, start, controls)
        end = states[:, -1, 1:].astype(np.float32).reshape(*arrays[0].shape[:-1], -1)
        return tuple(np.split(end, [self.model.nq], -1))


def _require_cpu_backend() -> None:
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        raise UsageError(
            "MuJoCo's engine runs on the host, for which JAX needs its CPU backend too. "
            "Unset JAX_PLATFORMS, or set it to cuda,cpu."
        ) from None


def _import_mujoco() -> ModuleType:
    try:
        import mujoco.rollout
    except ModuleNotFoundError:
        raise UsageError("This environment needs MuJoCo. Run: pip install mujoco") from None
    return mujoco
