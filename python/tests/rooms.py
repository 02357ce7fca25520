"""An env whose every result is known, with scenes whose names are hard to print."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

NAMES = ['say "hi"', "two\nlines", "\x1b[31mred\x1b[0m", "back\\slash {x}", "café\x9b\u202e"]


class Rooms(gymnasium.Env):
    """Scene k pays k for each of its 10 steps, and succeeds if k is odd."""

    scenes = NAMES
    observation_space = spaces.Dict(
        {
            "arm": spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=4)]),
            "a frame": spaces.Box(0, 255, (2, 2), np.uint8),
        }
    )
    action_space = spaces.Discrete(2, start=7)
    observation = {"arm": (np.zeros(2, np.float32), 5), "a frame": np.ones((2, 2), np.uint8)}

    def __init__(self, scenes, delay=0.0):
        self.rooms, self.delay, self.episodes = scenes, delay, 0

    def reset(self, *, seed=None, options=None):
        self.room, self.steps = self.rooms[self.episodes % len(self.rooms)], 0
        self.episodes += 1
        return self.observation, {"scene": self.room}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.steps += 1
        number = NAMES.index(self.room)
        info = {"success": number % 2 == 1, 'odd\n"name': {"steps": self.steps}}
        info |= {"text": "no", "unknown": np.nan, "row": np.ones(3)}
        return self.observation, number, self.steps == 10, False, info


def vector(scenes, num_envs, mode):
    makers = [lambda i=i: Rooms(scenes[i::num_envs]) for i in range(num_envs)]
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


vector.scenes = NAMES
