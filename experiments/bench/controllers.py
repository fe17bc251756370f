"""The contenders of control_race.py. Each builds a `reset` and an `act` on NumPy arrays.

The peers search within ±1. Their model applies the limits of an action, and adds a penalty for a
constraint. Every contender searches ten times as long in an episode's first decision.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from control_tasks import WEIGHTS, Array, Task

FIRST_SEARCHES = 10
Built: TypeAlias = tuple[Callable[[], None], Callable[[np.ndarray], np.ndarray]]


class Contender(NamedTuple):
    build: Callable[..., Built]
    ranges: dict[str, list | tuple[float, float]]
    """Tuning draws from each list, and between the logarithms of each pair."""
    defaults: dict[str, Any]
    """These are the library's own, where it has any. The first trial has them."""


def ours(task: Task, candidates: int, iterations: int, share: float, **settings: Any) -> Built:
    import jax.numpy as jnp

    from jaxrl_hier.planning import MPC, Controller

    def step(x: Array, action: Array, key: Array) -> tuple:
        x = task.step(jnp, x, action)
        return x, -task.cost(jnp, x, action), 1.0

    mpc = MPC(
        step,
        horizon=task.horizon,
        low=task.low,
        high=task.high,
        constraint=task.constraint and (lambda x, action: task.constraint(jnp, x)),
        max_change=task.max_change,
        candidates=candidates,
        elites=max(round(share * candidates), 2),
        iterations=iterations,
        **settings,
    )
    controller = Controller(mpc)
    return controller.reset, controller


class PeerModel:
    """A task whose state also holds the last action, if the rate of change is limited."""

    def __init__(self, xp: Any, task: Task, penalty: float, margin: float) -> None:
        low, high = np.float32([task.low, task.high])
        self.xp, self.task, self.penalty, self.margin = xp, task, penalty, margin
        self.center, self.half_width = xp.asarray(high + low) / 2, xp.asarray(high - low) / 2
        self.change = task.max_change and xp.asarray(np.float32(task.max_change))
        self.held = len(low) if task.max_change else 0

    def action(self, last: Array, unit: Array) -> Array:
        action = self.center + self.half_width * self.xp.clip(unit, -1, 1)
        return self.xp.clip(action, last - self.change, last + self.change) if self.held else action

    def split(self, z: Array) -> tuple[Array, Array]:
        return (z[..., : -self.held], z[..., -self.held :]) if self.held else (z, z)

    def step(self, z: Array, unit: Array) -> Array:
        x, last = self.split(z)
        x = self.task.step(self.xp, x, action := self.action(last, unit))
        return self.xp.concatenate([x, action], -1) if self.held else x

    def cost(self, z: Array, unit: Array) -> Array:
        x, action = self.split(z)
        cost = self.task.cost(self.xp, x, action if self.held else self.action(z, unit))
        if self.task.constraint:
            excess = self.xp.clip(self.task.constraint(self.xp, x) + self.margin, 0, None)
            cost = cost + self.penalty * excess.sum(-1)
        return self.xp.nan_to_num(cost, nan=1e9, posinf=1e9)


class PeerLoop:
    """Hands `decide(state, is_first)` the last action too, and limits the one that it returns."""

    def __init__(self, task: Task, decide: Callable[[np.ndarray, bool], Array]) -> None:
        self.model, self.decide = PeerModel(np, task, 0, 0), decide

    def reset(self) -> None:
        self.last, self.is_first = np.zeros(self.model.held, np.float32), True

    def act(self, x: np.ndarray) -> np.ndarray:
        z = np.concatenate([x, self.last], dtype=np.float32) if self.model.held else np.float32(x)
        self.last = self.model.action(self.last, np.asarray(self.decide(z, self.is_first)))
        self.is_first = False
        return self.last


@functools.cache
def _torch() -> tuple[Any, Callable, Callable]:
    """Return PyTorch, and the model's methods compiled once for all sizes and settings."""
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    WEIGHTS["torch"] = [*map(torch.asarray, WEIGHTS["numpy"])]
    return torch, *(torch.compile(x, dynamic=True) for x in (PeerModel.step, PeerModel.cost))


def _torch_model(task: Task, penalty: float, margin: float, compiled: bool) -> tuple:
    torch, *methods = _torch()
    model = PeerModel(torch, task, torch.tensor(penalty), torch.tensor(margin))
    methods = methods if compiled else (PeerModel.step, PeerModel.cost)
    size = len(task.start(np.random.default_rng())) + model.held
    return torch, *(functools.partial(x, model) for x in methods), size


def mppi(
    task: Task,
    candidates: int,
    iterations: int,
    std: float,
    temperature: float,
    knots: int | None,
    penalty: float,
    margin: float,
    compiled: bool = True,
) -> Built:
    from pytorch_mppi.mppi import KMPPI, MPPI, RBFKernel

    torch, step, cost, size = _torch_model(task, penalty, margin, compiled)
    ones = torch.ones(len(task.low))
    settings = {"num_samples": candidates, "horizon": task.horizon, "lambda_": temperature}
    if knots:
        settings |= {"num_support_pts": knots, "kernel": RBFKernel(task.horizon / knots)}
    build = KMPPI if knots else MPPI
    peer = build(step, cost, size, torch.diag(ones * std**2), u_min=-ones, u_max=ones, **settings)

    def decide(z: np.ndarray, is_first: bool) -> Array:
        if is_first:
            peer.reset()
        for i in range(iterations * (FIRST_SEARCHES if is_first else 1)):
            action = peer.command(torch.from_numpy(z), shift_nominal_trajectory=i == 0)
        return action

    loop = PeerLoop(task, decide)
    return loop.reset, loop.act


def icem(
    task: Task,
    candidates: int,
    iterations: int,
    std: float,
    share: float,
    penalty: float,
    margin: float,
    compiled: bool = True,
    **settings: float,
) -> Built:
    from pytorch_icem import iCEM

    torch, step, cost, size = _torch_model(task, penalty, margin, compiled)
    peer = iCEM(
        step,
        lambda z, unit: cost(z, unit).sum(-1),
        size,
        len(task.low),
        sigma=torch.ones((1,) * len(task.low)),  # It wants an axis for each entry, by mistake.
        num_samples=candidates,
        num_elites=max(round(share * candidates), 2),
        horizon=task.horizon,
        warmup_iters=FIRST_SEARCHES * iterations,
        online_iters=iterations,
        **settings,
    )
    peer.sigma = torch.full((len(task.low),), std)

    def decide(z: np.ndarray, is_first: bool) -> Array:
        if is_first:
            peer.reset()
        return peer.command(torch.from_numpy(z))

    loop = PeerLoop(task, decide)
    return loop.reset, loop.act


def cma_es(
    task: Task,
    candidates: int,
    iterations: int,
    std: float,
    knots: int | None,
    remembers: bool,
    takes_best: bool,
    penalty: float,
    margin: float,
) -> Built:
    """Search over changes to the last plan, and keep the covariance if it `remembers`."""
    import jax
    import jax.numpy as jnp
    from evosax.algorithms import CMA_ES

    model, steps = PeerModel(jnp, task, penalty, margin), np.arange(task.horizon)
    places = np.linspace(0, steps[-1], knots or task.horizon)
    basis = np.stack([np.interp(steps, places, x) for x in np.eye(len(places))], 1)
    zero = jnp.zeros((len(places), len(task.low)))
    peer = CMA_ES(candidates, zero)
    params = peer.default_params.replace(std_init=std)

    def step(z: Array, unit: Array) -> tuple[Array, Array]:
        return (z := model.step(z, unit)), model.cost(z, unit)

    @jax.jit
    def search(key: Array, plan: Array, old: Any, z: Array, count: int) -> tuple:
        def iterate(i: Array, state: Any) -> Any:
            changes, state = peer.ask(jax.random.fold_in(key, i), state, params)
            costs = jax.vmap(lambda x: jax.lax.scan(step, z, plan + basis @ x)[1].sum())(changes)
            return peer.tell(key, changes, costs, state, params)[0]

        state = peer.init(key, zero, params)
        state = state.replace(C=old.C, B=old.B, D=old.D) if remembers else state
        state = jax.lax.fori_loop(0, count, iterate, state)
        change = state.best_solution if takes_best else state.mean
        plan = jnp.clip(plan + basis @ change.reshape(zero.shape), -1, 1)
        return plan[0], jax.random.split(key)[0], jnp.concatenate([plan[1:], plan[-1:]]), state

    memory = [jax.random.PRNGKey(0)]
    start = jnp.zeros((task.horizon, len(task.low))), peer.init(memory[0], zero, params)

    def decide(z: np.ndarray, is_first: bool) -> Array:
        memory[1:] = start if is_first else memory[1:]
        action, *memory[:] = search(*memory, z, iterations * (FIRST_SEARCHES if is_first else 1))
        return action

    loop = PeerLoop(task, decide)
    return loop.reset, loop.act


_KNOTS, _SHARE, _STD = [None, None, 4, 6, 10], (0.03, 0.3), (0.02, 1.0)
_SOFT = {"std": _STD, "penalty": (30.0, 1e4), "margin": (0.03, 1.0)}
_USUAL = {"std": 0.5, "penalty": 1e3, "margin": 0.3}
CONTENDERS = {
    "ours": Contender(
        ours, {"share": _SHARE, "max_std": _STD, "knots": _KNOTS}, {"share": 1 / 8, "max_std": 1.0}
    ),
    "evosax": Contender(
        cma_es,
        _SOFT | {"knots": _KNOTS, "remembers": [False, True], "takes_best": [False, True]},
        _USUAL | {"std": 1.0, "knots": None, "remembers": False, "takes_best": False},
    ),
    "pytorch-mppi": Contender(
        mppi,
        _SOFT | {"temperature": (0.003, 10.0), "knots": _KNOTS},
        _USUAL | {"temperature": 1.0, "knots": None},
    ),
    "pytorch-icem": Contender(
        icem,
        _SOFT | {"share": _SHARE, "noise_beta": (0.5, 4.0), "alpha": (0.01, 0.5)},
        _USUAL | {"share": 0.1},
    ),
}
