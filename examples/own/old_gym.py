"""An env as Gym 0.22 has them, and habitat-lab with it."""

from __future__ import annotations

import random
from typing import Any

from gymnasium import spaces


class Corridor:
    """Walk to the door at place 9."""

    observation_space = spaces.Discrete(10)
    action_space = spaces.Discrete(2)

    def seed(self, seed: int) -> None:
        self.random = random.Random(seed)

    def reset(self) -> int:
        self.place, self.steps = self.random.randrange(5), 0
        return self.place

    def step(self, action: int) -> tuple[int, float, bool, dict[str, Any]]:
        self.place, self.steps = max(0, self.place + 2 * action - 1), self.steps + 1
        is_there, is_late = self.place == 9, self.steps == 12
        info = {"TimeLimit.truncated": is_late and not is_there, "success": is_there}
        return self.place, float(is_there), is_there or is_late, info
