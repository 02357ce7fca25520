"""Envs for the tests of whole runs."""

import ctypes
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


def limited():
    assert os.environ["OMP_THREAD_LIMIT"] == "1"
    return Steady()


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


class Tallied(Steady):
    """Writes down how many steps the envs of its process took."""

    steps = 0

    def step(self, action):
        Tallied.steps += 1
        return super().step(action)

    def close(self):
        Path("steps-taken").write_text(str(Tallied.steps))


class Wide(Steady):
    """128 KiB to an observation."""

    observation_space = spaces.Box(0, 1, (32768,))
    observation = np.linspace(0, 1, 32768, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 1.0, False, False, {}


class Rooms(Steady):
    """Plays its scenes in turn, for ten steps each, and can be made to go wrong.

    `fault` strikes in `scene`, or in any. The devices "slow" and "broken" stand for such hosts.
    """

    scenes = {
        "attic": 10,
        "bath": 20,
        "cellar": 30,
        "den": 40,
        "entry": 50,
        "flat": 60,
        "garage": 70,
        "hall": 80,
    }
    version = os.environ.get("ROOMS_VERSION", "1")

    def __init__(self, scenes, seed, index, device, fault="", scene=None, once=False, reward=1.0):
        self.rooms, self.index, self.device, self.episodes = scenes, index, device, 0
        self.fault, self.faulty_room, self.once, self.reward = fault, scene, once, reward
        with open("made.jsonl", "a") as made:
            made.write(json.dumps({"seed": seed, "device": device, "actor": os.getppid()}) + "\n")
        if fault == "raise in build" and scene in scenes:
            raise FileNotFoundError("a mesh is missing")
        if fault == "load slowly" and index == 0:
            time.sleep(4)

    def reset(self, *, seed=None, options=None):
        self.room, self.steps = self.rooms[self.episodes % len(self.rooms)], 0
        self.episodes += 1
        if self.strikes("segfault in reset"):
            ctypes.string_at(0)
        if self.index == 0 and self.episodes == 3 and self.strikes("load slowly"):
            time.sleep(4)
        return np.ones(1, np.float32), {"scene": self.room}

    def step(self, action):
        self.steps += 1
        observation, reward = np.ones(1, np.float32), self.reward
        if self.device == "slow":
            time.sleep(0.01)
        if self.steps == 5:
            if self.device == "broken" or self.strikes("raise"):
                raise ValueError("the simulator broke")
            if self.strikes("segfault"):
                ctypes.string_at(0)
            if self.strikes("hang"):
                time.sleep(600)
            if self.strikes("nan observation"):
                observation[0] = np.nan
            if self.strikes("infinite reward"):
                reward = np.inf
        return observation, reward, self.steps == 10, False, {}

    def strikes(self, fault):
        if fault != self.fault or self.faulty_room not in (None, self.room):
            return False
        if self.once and Path("struck").exists():
            return False
        Path("struck").write_text(str(self.index))
        return True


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


class Glimpses(Pixels):
    """A new frame at each of twelve steps."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        reward = float(action == self.side)
        return Pixels.reset(self)[0], reward, self.steps == 12, False, {}


class Sluggish(Steady):
    """Slow for as long as there is a file called "slow"."""

    def step(self, action):
        if os.path.exists("slow"):
            time.sleep(0.002)
        return super().step(action)
