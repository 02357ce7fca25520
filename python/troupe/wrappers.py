"""Wrappers that any config may name in `env.wrappers`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray


class KeepIndices(gymnasium.ObservationWrapper):
    """Keeps some entries of a vector observation. Hiding velocities makes a task need memory."""

    def __init__(self, env: gymnasium.Env[Any, Any], indices: Sequence[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Box):
            raise TypeError(f"KeepIndices needs a Box observation, not {space}")
        self._indices = np.array(indices, dtype=np.intp)
        self.observation_space = gymnasium.spaces.Box(
            space.low[self._indices], space.high[self._indices], dtype=space.low.dtype.type
        )

    def observation(self, observation: NDArray[Any]) -> NDArray[Any]:
        return observation[self._indices]


class FirstActions(gymnasium.Wrapper):
    """Offers only the first `count` of a Discrete's actions, where the rest do nothing useful."""

    def __init__(self, env: gymnasium.Env[Any, Any], count: int) -> None:
        super().__init__(env)
        space = env.action_space
        if not isinstance(space, gymnasium.spaces.Discrete) or count > space.n:
            raise TypeError(
                f"FirstActions needs a Discrete of {count} or more actions, not {space}"
            )
        self.action_space = gymnasium.spaces.Discrete(count, start=space.start)
