"""The environments that every trainer in the benchmark steps, under Gymnasium 0.29 or 1.x."""

import functools
import math
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Frame = NDArray[np.uint8]
Info = dict[str, Any]

if TYPE_CHECKING:
    VectorEnv = gymnasium.vector.VectorEnv[Any]
else:
    # Its type parameters differ between Gymnasium's versions.
    VectorEnv = gymnasium.vector.VectorEnv

# CartPole-v1's constants, in SI units (Barto, Sutton and Anderson, 1983).
GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_POLE = 0.5
PUSH = 10.0
TIME_STEP = 0.02
POSITION_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)
STEP_LIMIT = 500
START_SPREAD = 0.05


def cartpole() -> gymnasium.Env[Floats, int]:
    """Workload V: CartPole-v1 without its velocities, so that the policy needs a memory."""
    return _HideVelocities(gymnasium.make("CartPole-v1", disable_env_checker=True))


def pendulum() -> gymnasium.Env[Floats, Floats]:
    return gymnasium.make("Pendulum-v1", disable_env_checker=True)


class BatchedCartPole(VectorEnv):
    """`cartpole`'s dynamics for many envs at once.

    An env restarts in the step that ends its episode. `info["final_obs"]` has one row per env: the
    observation before any restart.
    """

    def __init__(self, num_envs: int, seed: int | None = None) -> None:
        self.num_envs = num_envs
        # Gymnasium 0.29's `close` reads these; its constructor, which 1.x lacks, would set them.
        self.closed = False
        self.viewer = None
        self.single_observation_space = _position_and_angle()
        self.single_action_space = Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        # Gymnasium names the modes only since 1.1.
        if hasattr(gymnasium.vector, "AutoresetMode"):
            self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self._random = np.random.default_rng(seed)
        # Rows: position, velocity, angle, angular velocity.
        self._state = np.zeros((4, num_envs))
        self._steps = np.zeros(num_envs, dtype=np.int64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._restart(np.arange(self.num_envs))
        return self._observe(), {}

    def step(self, actions: NDArray[np.integer[Any]]) -> tuple[Floats, Floats, Flags, Flags, Info]:
        # These are views, so the Euler step below updates the state.
        position, velocity, angle, spin = self._state
        sin, cos = np.sin(angle), np.cos(angle)
        force = np.where(actions == 1, PUSH, -PUSH)
        drive = (force + POLE_MASS * HALF_POLE * spin**2 * sin) / TOTAL_MASS
        inertia = HALF_POLE * (4 / 3 - POLE_MASS / TOTAL_MASS * cos**2)
        spin_rate = (GRAVITY * sin - cos * drive) / inertia
        position += TIME_STEP * velocity
        velocity += TIME_STEP * (drive - POLE_MASS * HALF_POLE / TOTAL_MASS * spin_rate * cos)
        angle += TIME_STEP * spin
        spin += TIME_STEP * spin_rate
        self._steps += 1

        terminated = (np.abs(position) > POSITION_LIMIT) | (np.abs(angle) > ANGLE_LIMIT)
        truncated = self._steps >= STEP_LIMIT
        ended = terminated | truncated
        info = {"final_obs": self._observe(), "_final_obs": ended}
        self._restart(np.flatnonzero(ended))
        return self._observe(), np.ones(self.num_envs, np.float32), terminated, truncated, info

    def _restart(self, envs: NDArray[np.intp]) -> None:
        self._state[:, envs] = self._random.uniform(-START_SPREAD, START_SPREAD, (4, len(envs)))
        self._steps[envs] = 0

    def _observe(self) -> Floats:
        return np.ascontiguousarray(self._state[::2].T, dtype=np.float32)


class Frames(gymnasium.Env[Frame, np.int64]):
    """Workload P: 1×64×64 frames that cost almost nothing, so the time goes to the trainer."""

    END_PROBABILITY = 1 / 100
    SHAPE = (1, 64, 64)

    def __init__(self) -> None:
        self._pool = _noise(self.SHAPE)
        self.observation_space = Box(0, 255, self.SHAPE, np.uint8)
        self.action_space = Discrete(4)
        self._shown = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Frame, Info]:
        super().reset(seed=seed)
        return self._next_frame(), {}

    def step(self, action: np.int64) -> tuple[Frame, float, bool, bool, Info]:
        reward = float(action == self._shown % 4)
        terminated = self.np_random.random() < self.END_PROBABILITY
        return self._next_frame(), reward, terminated, False, {}

    def _next_frame(self) -> Frame:
        self._shown = int(self.np_random.random() * len(self._pool))
        frame: Frame = self._pool[self._shown].copy()
        return frame


class LargeFrames(Frames):
    SHAPE = (3, 256, 256)


class Endless(gymnasium.Env[Any, np.int64]):
    """Nearly free, with CartPole's spaces."""

    ENDS = False

    def __init__(self) -> None:
        self.observation_space = _position_and_angle()
        self.action_space = Discrete(2)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[Any, float, bool, bool, Info]:
        return self._observe(), float(action), self.ENDS, False, {}

    def _observe(self) -> Any:
        return np.array([0.3, -0.1], np.float32)


class Fleeting(Endless):
    ENDS = True


class ManyLeaves(Endless):
    def __init__(self) -> None:
        super().__init__()
        names = [f"leaf{number:02}" for number in range(50)]
        self.observation_space = Dict(dict.fromkeys(names, _position_and_angle()))
        self._leaves = dict.fromkeys(names, super()._observe())

    def _observe(self) -> Any:
        return self._leaves.copy()


class _HideVelocities(gymnasium.ObservationWrapper[Floats, int, Floats]):
    def __init__(self, env: gymnasium.Env[Floats, int]) -> None:
        super().__init__(env)
        self.observation_space = _position_and_angle()

    def observation(self, observation: Floats) -> Floats:
        return observation[::2].copy()


def _position_and_angle() -> gymnasium.Space[Any]:
    # Twice the limits, as in Gymnasium, so that an episode's last observation lies inside.
    high = np.array([2 * POSITION_LIMIT, 2 * ANGLE_LIMIT], dtype=np.float32)
    return Box(-high, high, dtype=np.float32)


@functools.cache
def _noise(shape: tuple[int, ...]) -> Frame:
    """Constant frames would leave most units dead and their gradients zero."""
    return np.random.default_rng(0).integers(0, 256, (16, *shape), dtype=np.uint8)
