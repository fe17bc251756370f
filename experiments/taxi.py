"""Gymnasium's Taxi, in which an action that its mask forbids raises."""

import gymnasium
import numpy as np


class StrictTaxi(gymnasium.Wrapper):
    """The mask is in `info`, as in Taxi itself, and in the method that sb3-contrib reads."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Taxi-v4"))

    def action_masks(self) -> np.ndarray:
        return self.unwrapped.action_mask(self.unwrapped.s) == 1

    def step(self, action: int) -> tuple:
        if not self.action_masks()[action]:
            raise ValueError(f"Action {action} is illegal here.")
        return self.env.step(action)
