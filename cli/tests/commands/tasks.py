"""Envs for the tests of whole runs."""

import json
import os
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Steady(gymnasium.Env):
    """Reward 1 for ever."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, False, False, {}


class Choiceless(Steady):
    """With no policy gradient to disturb the value."""

    action_space = spaces.Discrete(1)


def crowd():
    return gymnasium.vector.SyncVectorEnv([Steady] * 100)


class Raising(Steady):
    def step(self, action):
        raise ValueError("the simulator broke")


class Stubborn(Steady):
    """Starts a process of its own, and then never finishes a step."""

    def step(self, action):
        subprocess.Popen(["sleep", "600"])
        Path("stuck").touch()
        time.sleep(600)


class Pixels(Steady):
    """One bright half of a frame shows which action pays."""

    observation_space = spaces.Dict(
        frame=spaces.Box(0, 255, (36, 36, 3), np.uint8), noise=spaces.Discrete(3)
    )

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.side = self.np_random.integers(2)
        frame = np.zeros((36, 36, 3), np.uint8)
        frame[18 * self.side :][:18] = 255
        self.observation = {"frame": frame, "noise": self.np_random.integers(3)}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.side), True, False, {}


class Levels(gymnasium.Env):
    """Plays MiniGrid levels in turn, and writes down each that it plays."""

    scenes = [
        "Empty-5x5",
        "Empty-6x6",
        "Empty-8x8",
        "DoorKey-5x5",
        "DoorKey-6x6",
        "LavaGapS5",
        "LavaGapS6",
        "FourRooms",
    ]

    def __init__(self, scenes, seed, index, device, sensors):
        from minigrid.wrappers import ImgObsWrapper

        self.levels = [
            ImgObsWrapper(gymnasium.make(f"MiniGrid-{name}-v0", max_steps=12)) for name in scenes
        ]
        self.observation_space = self.levels[0].observation_space
        self.action_space = self.levels[0].action_space
        self.record = Path(f"env-{index}.json")
        told = {"scenes": scenes, "seed": seed, "device": device, "sensors": sensors}
        self.facts = {**told, "actor": os.getppid(), "played": []}

    def reset(self, *, seed=None, options=None):
        self.level = self.levels[len(self.facts["played"]) % len(self.levels)]
        scene = self.level.spec.id.removeprefix("MiniGrid-").removesuffix("-v0")
        self.facts["played"].append(scene)
        return self.level.reset(seed=seed)[0], {"scene": scene}

    def step(self, action):
        return self.level.step(action)

    def close(self):
        self.record.write_text(json.dumps(self.facts))
