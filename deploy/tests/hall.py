"""A user's own env, with scenes from a dataset: a bright half of a large frame shows what pays."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Hall(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, scenes, side=2):
        self.rooms = scenes
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)

    @staticmethod
    def scenes():
        return Path(os.environ.get("HALL_DATA", "/data"), "scenes.txt").read_text().split()

    def set_scenes(self, scenes):
        self.rooms = scenes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.half = self.np_random.integers(2)
        self.frame = np.zeros(self.observation_space.shape, np.uint8)
        np.array_split(self.frame, 2)[self.half][:] = 1
        return self.frame, {"scene": str(self.np_random.choice(self.rooms))}

    def step(self, action):
        return self.frame, float(action == self.half), True, False, {}
