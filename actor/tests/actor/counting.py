"""An env whose every observation says where it came from, in each of Gymnasium's forms."""

import ctypes
import os
import signal
import subprocess
import sys
import time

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

    def hang(self, _):
        time.sleep(600)

    def signals(self, _):
        self.fault = None
        for name in ("HUP", "INT", "TERM", "USR1", "USR2"):
            os.kill(os.getpid(), getattr(signal, f"SIG{name}"))
        # A simulator must still be able to end its own children.
        child = subprocess.Popen(["sleep", "600"])
        child.terminate()
        assert child.wait() == -signal.SIGTERM

    def blur(self, observation):
        observation["last"] = (5, np.full((2, 2), 0.5))

    def misshape(self, observation):
        observation["where"] = 1.0


class Rooms(gymnasium.Env):
    """Shows its seed and its steps so far. Episodes last four steps, and take scenes in turn."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1e6, (2,))

    def __init__(self, scenes, seed, spoil=None):
        self.rooms, self.seed, self.steps = scenes, seed, 0
        self.spoil = spoil if seed == 100 else None
        assert "unbuildable" not in scenes

    def reset(self, *, seed=None, options=None):
        room = self.rooms[self.steps // 4 % len(self.rooms)]
        assert room != "unloadable"
        return np.array([self.seed, self.steps], np.float32), {"scene": room}

    def step(self, action):
        self.steps += 1
        observation, reward = np.array([self.seed, self.steps], np.float32), 1.0
        if self.spoil == "crash" and self.steps == 6:
            os._exit(1)
        if self.spoil == "reward" and self.steps == 6:
            reward = np.inf
        if (self.spoil, self.steps) in [("observation", 6), ("final", 8)]:
            observation[1] = np.nan
        return observation, reward, False, self.steps % 4 == 0, {}


class TellableRooms(Rooms):
    def set_scenes(self, scenes):
        self.rooms = scenes


def vector(num_envs, mode):
    class Copying(gymnasium.ObservationWrapper):
        def observation(self, observation):
            return {**observation, "where": observation["where"].copy()}

    # Gymnasium's own same-step mode keeps the final observation by reference.
    makers = [lambda: Copying(Counting())] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


def cartpole(state):
    class FromState(gymnasium.Wrapper):
        def reset(self, **arguments):
            result = self.env.reset(**arguments)
            self.unwrapped.state = np.array(state)
            return result

    return FromState(gymnasium.make("CartPole-v1"))


def pair():
    return vector(2, "NextStep")


class Constant(gymnasium.Env):
    """Env i shows a 2x2 array of i, and its episodes last `lengths[i]` steps."""

    action_space = spaces.Discrete(5)
    observation_space = spaces.Box(0, 9, (2, 2))

    def __init__(self, index, lengths):
        self.observation, self.length = (
            np.full((2, 2), index, np.float32),
            lengths[index % len(lengths)],
        )
        self.is_seeded = False

    def reset(self, *, seed=None, options=None):
        assert self.is_seeded == (seed is None), "it is seeded once, at first"
        self.is_seeded, self.steps = True, 0
        return self.observation, {}

    def step(self, action):
        self.steps += 1
        return self.observation, 1.0, self.steps == self.length, False, {}


def spoilt(seed, spoil):
    return Rooms(["only"], seed, spoil)
