"""An env whose action is a Tuple."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

# By the safe's model number: the key that fits it, and where its dial must stand.
MODELS = {1: (2, -30.0), 4: (0, 60.0), 6: (1, 10.0)}
Action = tuple[int, NDArray[np.float32]]


class Safe(gymnasium.Env[int, Action]):
    """One try at a safe: half marks for the key, and half for the dial."""

    observation_space = spaces.Discrete(7)
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-90, 90, (1,))])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.model = int(self.np_random.choice(list(MODELS)))
        return self.model, {}

    def step(self, action: Action) -> tuple[int, float, bool, bool, dict[str, Any]]:
        key, dial = MODELS[self.model]
        nearness = 1 - abs(float(action[1][0]) - dial) / 180
        return self.model, (float(action[0] == key) + nearness) / 2, True, False, {}
