"""An env whose every observation says where it came from, in each of Gymnasium's forms."""

import ctypes
import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces


class Counting(gymnasium.Env):
    """Episode k of seed s lasts 1 + (s + k) % 4 steps. Odd episodes hit a time limit."""

    action_space = spaces.Discrete(3, start=5)
    observation_space = spaces.Dict(
        where=spaces.Box(0, 1e6, (3,)),
        last=spaces.Tuple([spaces.Discrete(4, start=4), spaces.Box(0, 255, (2, 2), np.uint8)]),
    )

    def __init__(self, fault=None):
        self.fault = fault
        # Reused, as many simulators do, so a final observation is lost unless it is copied.
        self.where = np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        self.where[:] = (self.where[0], self.where[1] + 1, 0) if seed is None else (seed, 0, 0)
        return self.observe(4), {}

    def step(self, action):
        self.where[2] += 1
        seed, episode, step = self.where.astype(int)
        ended = step > (seed + episode) % 4
        observation = self.observe(action)
        if self.fault:
            getattr(self, self.fault)(observation)
        return observation, action * step, ended and episode % 2 == 0, ended and episode % 2, {}

    def observe(self, action):
        return {"where": self.where, "last": (action, np.full((2, 2), action, np.uint8))}

    def chatter(self, _):
        self.fault = None
        print('{"error": "from print"}')
        os.write(1, b"\n\n")
        assert sys.stdin.read() == ""

    def divide(self, _):
        return 1 / 0

    def segfault(self, _):
        ctypes.string_at(0)

    def leave(self, _):
        os._exit(3)

    def misshape(self, observation):
        observation["where"] = 1.0


def vector(num_envs, mode):
    class Copying(gymnasium.ObservationWrapper):
        def observation(self, observation):
            return {**observation, "where": observation["where"].copy()}

    # Gymnasium's own same-step mode keeps the final observation by reference.
    makers = [lambda: Copying(Counting())] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


def pair():
    return vector(2, "NextStep")
