"""Control tasks for the race of planners, written once for JAX, PyTorch and NumPy.

Each function takes the array library as `xp`, and states and actions with any leading axes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any


class Task(NamedTuple):
    step: Callable[[Any, Array, Array], Array]
    """`(xp, x, action) -> next x`."""
    cost: Callable[[Any, Array, Array], Array]
    """`(xp, next x, action) -> cost`."""
    start: Callable[[np.random.Generator], np.ndarray]
    low: list[float]
    high: list[float]
    horizon: int
    decisions: int
    """An episode has this many steps."""
    constraint: Callable[[Any, Array], Array] | None = None
    """`(xp, next x) -> [..., constraints]`, of which none may be above 0."""
    max_change: list[float] | None = None


def entries(x: Array) -> list[Array]:
    return [x[..., i] for i in range(x.shape[-1])]


def linear_step(xp: Any, x: Array, action: Array) -> Array:
    """Two unit masses are joined by a spring, and each is pushed."""
    (p, q, v, w), (f, g), dt = entries(x), entries(action), 0.1
    v, w = v + dt * (f + q - p), w + dt * (g + p - q)
    return xp.stack([p + dt * v, q + dt * w, v, w], -1)


STATE_WEIGHTS, ACTION_WEIGHT = (1.0, 1.0, 0.1, 0.1), 0.1


def linear_cost(xp: Any, x: Array, action: Array) -> Array:
    of_state = sum(
        weight * entry**2 for weight, entry in zip(STATE_WEIGHTS, entries(x), strict=True)
    )
    return of_state + ACTION_WEIGHT * (action**2).sum(-1)


def cartpole_step(xp: Any, x: Array, action: Array) -> Array:
    """A cart of 1 kg carries 0.1 kg on a rod of 0.5 m. The angle is 0 when that is upright."""
    (place, angle, speed, spin), force, dt = entries(x), action[..., 0], 0.04
    sin, cos = xp.sin(angle), xp.cos(angle)
    push = (force + 0.1 * sin * (0.5 * spin**2 - 9.81 * cos)) / (1 + 0.1 * sin**2)
    speed, spin = speed + dt * push, spin + dt * (9.81 * sin - push * cos) / 0.5
    return xp.stack([place + dt * speed, angle + dt * spin, speed, spin], -1)


def cartpole_cost(xp: Any, x: Array, action: Array) -> Array:
    place, angle, speed, spin = entries(x)
    effort = 0.01 * (speed**2 + spin**2) + 0.001 * action[..., 0] ** 2
    return 2 * (1 - xp.cos(angle)) + 0.2 * place**2 + effort


GOAL = (20.0, 0.0)
OBSTACLES = ((6, 0, 1.5), (10, 3.5, 1.2), (10.5, -3, 1.4), (14, 0.5, 1.3), (16.5, -3.5, 1.0))
"""Each is a disc, with its x, y and radius."""


def car_step(xp: Any, x: Array, action: Array) -> Array:
    """A kinematic bicycle with a wheelbase of 1.5 m takes an acceleration and a steering angle."""
    (east, north, heading, speed), (acceleration, steering), dt = entries(x), entries(action), 0.1
    speed = speed + dt * (acceleration - 0.3 * speed)
    heading = heading + dt * speed * xp.tan(steering) / 1.5
    east, north = east + dt * speed * xp.cos(heading), north + dt * speed * xp.sin(heading)
    return xp.stack([east, north, heading, speed], -1)


def car_distance(xp: Any, x: Array) -> Array:
    return xp.sqrt((x[..., 0] - GOAL[0]) ** 2 + (x[..., 1] - GOAL[1]) ** 2)


def car_cost(xp: Any, x: Array, action: Array) -> Array:
    return car_distance(xp, x) + 0.05 * (action**2).sum(-1)


def car_overlaps(xp: Any, x: Array) -> Array:
    return xp.stack(
        [r**2 - (x[..., 0] - a) ** 2 - (x[..., 1] - b) ** 2 for a, b, r in OBSTACLES], -1
    )


def quadrotor_step(xp: Any, x: Array, action: Array) -> Array:
    """Four rotors, 0.15 m from the middle of 1 kg, each give a thrust. Angles are Euler's."""
    east, north, up, u, v, w, roll, pitch, yaw, p, q, r = entries(x)
    (front, right, back, left), dt = entries(action), 0.04
    thrust = front + right + back + left
    p = p + dt * (0.15 * (left - right) - 0.02 * q * r) / 0.02
    q = q + dt * (0.15 * (back - front) + 0.02 * p * r) / 0.02
    r = r + dt * 0.02 * (front + back - left - right) / 0.04
    sin_roll, cos_roll, sin_pitch, cos_pitch = (
        f(angle) for angle in (roll, pitch) for f in (xp.sin, xp.cos)
    )
    sin_yaw, cos_yaw, turn = xp.sin(yaw), xp.cos(yaw), q * sin_roll + r * cos_roll
    u = u + dt * thrust * (cos_roll * sin_pitch * cos_yaw + sin_roll * sin_yaw)
    v = v + dt * thrust * (cos_roll * sin_pitch * sin_yaw - sin_roll * cos_yaw)
    w = w + dt * (thrust * cos_roll * cos_pitch - 9.81)
    roll = roll + dt * (p + turn * sin_pitch / cos_pitch)
    pitch, yaw = pitch + dt * (q * cos_roll - r * sin_roll), yaw + dt * turn / cos_pitch
    place = [east + dt * u, north + dt * v, up + dt * w]
    return xp.stack([*place, u, v, w, roll, pitch, yaw, p, q, r], -1)


def quadrotor_cost(xp: Any, x: Array, action: Array) -> Array:
    place, velocity, attitude, spin = ((x[..., i : i + 3] ** 2).sum(-1) for i in (0, 3, 6, 9))
    effort = ((action - 9.81 / 4) ** 2).sum(-1)
    return place + 0.1 * velocity + 0.3 * attitude + 0.01 * spin + 0.01 * effort


def network_features(xp: Any, x: Array, action: Array, layers: list[Array]) -> Array:
    _, angle, speed, spin = entries(x)
    inputs = [xp.sin(angle), xp.cos(angle), speed / 10, spin / 10, action[..., 0] / 10]
    return xp.tanh(xp.tanh(xp.stack([*inputs, 1 + 0 * spin], -1) @ layers[0]) @ layers[1])


def fitted_network() -> list[np.ndarray]:
    """Return two random layers of 128, and a last one fitted to the cartpole's changes of speed."""
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=(n, 128)) / np.sqrt(n) for n in (6, 128)]
    x, action = np.split(rng.uniform(-1, 1, (5_000, 5)) * [1, np.pi, 10, 12, 10], [4], 1)
    features, change = network_features(np, x, action, layers), cartpole_step(np, x, action) - x
    last = np.linalg.solve(features.T @ features + 0.1 * np.eye(128), features.T @ change[:, 2:])
    return [np.float32(layer) for layer in (*layers, last)]


WEIGHTS = dict.fromkeys(("numpy", "jax.numpy"), fitted_network())
"""These are the network's, by the name of the array library. PyTorch's contenders add theirs."""


def network_step(xp: Any, x: Array, action: Array) -> Array:
    layers, (place, angle, speed, spin) = WEIGHTS[xp.__name__], entries(x)
    change = network_features(xp, x, action, layers) @ layers[2]
    speed, spin = speed + change[..., 0], spin + change[..., 1]
    return xp.stack([place + 0.04 * speed, angle + 0.04 * spin, speed, spin], -1)


def uniform(*half_widths: float, middle: Any = 0) -> Callable[[np.random.Generator], np.ndarray]:
    return lambda rng: np.float32(middle + rng.uniform(-1, 1, len(half_widths)) * half_widths)


TASKS = {
    "linear": Task(linear_step, linear_cost, uniform(1, 1, 0.5, 0.5), [-5, -5], [5, 5], 20, 40),
    "cartpole": Task(
        cartpole_step,
        cartpole_cost,
        uniform(0.5, 0.3, 0.2, 0.2, middle=np.array([0, np.pi, 0, 0])),
        low=[-10],
        high=[10],
        horizon=40,
        decisions=80,
    ),
    "car": Task(
        car_step,
        car_cost,
        uniform(1, 4, 0.6, 1, middle=np.array([0, 0, 0, 1])),
        low=[-3, -0.6],
        high=[2, 0.6],
        horizon=30,
        decisions=100,
        constraint=car_overlaps,
        max_change=[1, 0.1],
    ),
    "quadrotor": Task(
        quadrotor_step,
        quadrotor_cost,
        uniform(*np.repeat([2, 0.5, 0.3, 0.5], 3)),
        low=[0] * 4,
        high=[6] * 4,
        horizon=25,
        decisions=75,
    ),
}
TASKS["network"] = TASKS["cartpole"]._replace(step=network_step)
