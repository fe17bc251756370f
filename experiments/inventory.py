"""A shop with two suppliers, whose action is mixed and masked, and the best base-stock rule for it.

python experiments/inventory.py
"""

import itertools
import json
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

NOBODY, REGULAR, EXPRESS = range(3)
DAYS, DEMAND, MOST_ORDERED, MOST_STOCKED = 50, 5, 30, 60
PRICE, HOLDING, FIXED, UNIT_COSTS = 3.0, 0.1, 3.0, (0.0, 1.0, 2.0)
LEAD_TIME, SOLD_OUT = 3, 0.3


class Inventory(gymnasium.Env):
    """Each day, choose a supplier and a quantity, and then meet a Poisson demand or lose it.

    The regular supplier is cheap, delivers after three days, and takes one order at a time. The
    express one delivers at once, at twice the price, but is sold out on 30% of the days. An order
    that cannot be taken raises. The observation is the stock and what arrives on each later day.
    """

    observation_space = spaces.Box(0, MOST_STOCKED, (LEAD_TIME,))
    action_space = spaces.Dict(supplier=spaces.Discrete(3), quantity=spaces.Box(0, MOST_ORDERED))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self._goods, self._day, self._due = np.zeros(LEAD_TIME + 1), 0, 0
        self._goods[0] = self.np_random.uniform(0, 20)
        return self._observe()

    def step(self, action: dict) -> tuple:
        supplier, goods = int(action["supplier"]), self._goods
        if not self._legal[supplier]:
            raise ValueError(f"Supplier {supplier} takes no order today.")
        quantity = float(action["quantity"][0]) * (supplier != NOBODY)
        goods[LEAD_TIME if supplier == REGULAR else 0] += quantity
        self._due = self._day + LEAD_TIME if supplier == REGULAR else self._due
        sold = min(goods[0], self.np_random.poisson(DEMAND))
        left = goods[0] - sold
        cost = FIXED * (supplier != NOBODY) + UNIT_COSTS[supplier] * quantity + HOLDING * left
        self._goods = np.array([min(left + goods[1], MOST_STOCKED), *goods[2:], 0])
        self._day += 1
        obs, info = self._observe()
        return obs, PRICE * sold - cost, False, self._day == DAYS, info

    def _observe(self) -> tuple[np.ndarray, dict]:
        self._legal = np.array([True, self._day >= self._due, self.np_random.random() > SOLD_OUT])
        return np.float32(self._goods[:LEAD_TIME]), {"action_mask": self._legal}


def base_stock(obs: np.ndarray, legal: np.ndarray, levels: tuple[int, ...]) -> dict:
    """For each supplier, order up to a level when the goods fall below a lower one."""
    regular_below, regular_up_to, express_below, express_up_to = levels
    if legal[EXPRESS] and obs[0] < express_below:
        return {"supplier": EXPRESS, "quantity": [express_up_to - obs[0]]}
    if legal[REGULAR] and obs.sum() < regular_below:
        return {"supplier": REGULAR, "quantity": [min(regular_up_to - obs.sum(), MOST_ORDERED)]}
    return {"supplier": NOBODY, "quantity": [0]}


def mean_return(levels: tuple[int, ...], seeds: range) -> float:
    env, total = Inventory(), 0.0
    for seed in seeds:
        obs, info = env.reset(seed=seed)
        for _ in range(DAYS):
            obs, reward, _, _, info = env.step(base_stock(obs, info["action_mask"], levels))
            total += reward
    return total / len(seeds)


if __name__ == "__main__":
    grid = itertools.product(range(14, 27, 2), range(28, 45, 3), (0, 2, 4), (6, 10, 14))
    ranked = sorted(grid, key=lambda levels: mean_return(levels, range(20)))
    best = max(ranked[-20:], key=lambda levels: mean_return(levels, range(20, 320)))
    result = {"levels": best, "return_mean": round(float(mean_return(best, range(1000, 3000))), 1)}
    Path(__file__).with_name("results").joinpath("base_stock.json").write_text(
        json.dumps(result) + "\n"
    )
    print(result)
