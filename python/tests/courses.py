"""Envs for evaluating, collecting and exporting."""

import json
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Course(gymnasium.Env):
    """Episodes last 3 or 30 steps. Repeating the cue of the step before pays."""

    observation_space = spaces.Box(0, 40, (3,))
    action_space = spaces.Discrete(2, start=1)

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.steps, self.cue = self.np_random.choice([3, 30]), 0, 1
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == self.before)
        if self.fault and self.steps == 20 and Path("armed").exists():
            if self.fault == "once":
                Path("armed").unlink(missing_ok=True)
            if self.fault != "reward":
                os._exit(1)
            reward = np.nan
        is_over = self.steps == self.length
        return self.observe(), reward, is_over, False, {"success": self.length == 3, "step": 1}

    def observe(self):
        self.before, self.cue = self.cue, self.np_random.integers(1, 3)
        return np.array([self.cue, self.steps, self.length], np.float32)


class Endless(Course):
    def step(self, action):
        self.length = 0
        self.steps %= 30
        return super().step(action)


def vector(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Course] * num_envs, autoreset_mode=mode)


class Pool(gymnasium.vector.SyncVectorEnv):
    """Like EnvPool, it takes a seed only when it is made."""

    def __init__(self, num_envs, seed):
        super().__init__([Course] * num_envs)
        super().reset(seed=seed)

    def reset(self, *, seed=None, options=None):
        return super().reset()


class Houses(Course):
    """Cannot be told new scenes. It writes down each that it is made for."""

    scenes = ["attic", "barn", "cellar", "dome"]

    def __init__(self, scenes):
        super().__init__()
        self.houses = scenes
        with open("made.jsonl", "a") as log:
            log.write(json.dumps([os.getpid(), scenes]) + "\n")

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.house = self.houses[self.np_random.integers(len(self.houses))]
        return observation, {"scene": self.house}

    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "letters": len(self.house)}


class Listed(Houses):
    scenes = {"attic": 5, "barn": 0, "cellar": 11, "dome": 21}
    episode = -1

    def set_scenes(self, scenes):
        self.houses = scenes

    def set_episode(self, scene, number):
        assert [scene] == self.houses and number < self.scenes[scene]
        self.episode = number

    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "listed": self.episode}


class Cameras(Course):
    observation_space = spaces.Dict(
        {
            "rgb": spaces.Box(0, 255, (36, 40, 3), np.uint8),
            "depth/near": spaces.Box(0, 10, (1, 44, 36)),
            "depth near": spaces.Box(0, 255, (36, 36), np.uint8),
            "rest": spaces.Tuple(
                [spaces.Discrete(2, start=1), spaces.Box(-9, 9, (2, 2), np.float64)]
                + [spaces.Box(0, 1, (), bool)]
            ),
        }
    )

    def observe(self):
        super().observe()
        random = self.np_random
        return {
            "rgb": random.integers(0, 128, (36, 40, 3), np.uint8) * np.uint8(self.cue),
            "depth/near": 10 * random.random((1, 44, 36), np.float32),
            "depth near": random.integers(0, 256, (36, 36), np.uint8),
            "rest": (self.cue, random.normal(self.length / 3, 1, (2, 2)), np.array(self.cue == 1)),
        }


class Painted(Course):
    """Shows each picture twice, and saves all that it shows."""

    def __init__(self, render_mode=None, is_smooth=False):
        super().__init__()
        self.render_mode, self.is_smooth, self.frames = render_mode, is_smooth, []

    def render(self):
        assert self.render_mode == "rgb_array"
        frame = np.full((40, 60, 3), (250, 240, 7), np.uint8)
        if self.is_smooth:
            frame[..., 0], frame[..., 2] = 3 * np.indices((40, 60))
        frame[self.steps // 2 :][:9, 5:20] = (self.steps // 2, 90, 200)
        self.frames.append(frame)
        np.save("frames.npy", self.frames)
        return frame


class EndlessCameras(Endless, Cameras):
    pass


class World(Course):
    """Its episodes' length comes from the factory's seed."""

    def __init__(self, seed):
        super().__init__()
        self.world = 3 + seed % 27

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.world
        return result


class Walker(Course):
    """Goes through 20 episodes of its own, whatever the seed."""

    place = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0)
        self.length, self.place = 1 + self.place % 20, self.place + 1
        return self.observe(), {}


class Uneven(Houses):
    """Its episodes are short in ten scenes, and long in the ten that sort after them."""

    scenes = [f"{kind}{number}" for kind in ("brief", "long") for number in range(10)]

    def reset(self, *, seed=None, options=None):
        _, info = super().reset(seed=seed)
        self.length = 3 if self.house.startswith("brief") else 30
        return self.observe(), info


class Flaky(Course):
    """Crashes once in each episode whose seed has a file."""

    def reset(self, *, seed=None, options=None):
        self.trap = Path(f"trap-{seed}")
        return super().reset(seed=seed)

    def step(self, action):
        if self.trap.exists():
            self.trap.unlink()
            os._exit(1)
        return super().step(action)


class Stuck(Endless):
    def step(self, action):
        if self.steps == 7:
            Path("stuck").touch()
            time.sleep(600)
        return super().step(action)


class Anything(Course):
    """Has the actions of `ACTIONS[kind]`, and refuses any that is outside them or masked."""

    ACTIONS = {
        "discrete": spaces.Discrete(4, start=-1),
        "multi-discrete": spaces.MultiDiscrete([[2, 3], [3, 3]], start=[[1, 0], [0, -2]]),
        "multi-binary": spaces.MultiBinary(3),
        "continuous": spaces.Box(np.array([0, -np.inf]), np.array([9, np.inf]), dtype=np.float64),
        "mixed": spaces.Dict(
            move=spaces.Box(1, 2, (2,)),
            tools=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]),
        ),
    }
    observation_space = spaces.Dict(
        cue=spaces.MultiDiscrete([2, 31], start=[1, 0]),
        flags=spaces.MultiBinary(3),
        grid=spaces.Box(0, 9, (3, 3, 2), np.uint8),
        count=spaces.Box(0, 30, (2,), np.int32),
        small=spaces.Box(-1, 1, (2,), np.float16),
        note=spaces.Text(5),
    )

    def __init__(self, kind):
        super().__init__()
        self.action_space = self.ACTIONS[kind]

    def step(self, action):
        assert self.action_space.contains(action), action
        _, _, *rest = super().step(1)
        reward = float(np.tanh(spaces.flatten(self.action_space, action)[0])) * (self.cue - 1.4)
        return self.observe(), reward, *rest

    def observe(self):
        super().observe()
        return {
            "cue": np.array([self.cue, self.steps]),
            "flags": self.np_random.integers(0, 2, 3, np.int8),
            "grid": self.np_random.integers(0, 10, (3, 3, 2), np.uint8),
            "count": np.array([self.steps, self.length], np.int32),
            "small": self.np_random.uniform(-1, 1, 2).astype(np.float16),
            "note": "hello",
        }


class Tempting(Course):
    """Each step masks other actions, and would pay well for them."""

    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.deal()

    def step(self, action):
        assert self.allowed[action], "a masked action was taken"
        observation, _, *ends, _ = super().step(action)
        return observation, float(action), *ends, self.deal()

    def deal(self):
        self.allowed = self.np_random.permutation([1, 1, 0, 0, 0]).astype(np.int8)
        return {"action_mask": self.allowed}


class Tiles(Course):
    """For the encoder in examples/own."""

    observation_space = spaces.Box(0, 255, (56, 56, 3), np.uint8)

    def observe(self):
        super().observe()
        return self.np_random.integers(0, 128, (56, 56, 3), np.uint8) * np.uint8(self.cue)


class Paused(Course):
    def step(self, action):
        if self.steps == 0 and not hasattr(self, "secret"):
            self.secret = 6 * 7
            breakpoint()
        return super().step(action)


class Swapped(Course):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(4)])

    def action_masks(self):
        return np.ones(4), np.ones(2)
