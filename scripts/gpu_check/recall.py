"""A task that needs memory, on NumPy alone: see a cue, wait, and then name it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CUES = 4
DELAY_STEPS = 5


# Troupe knows a space by its class's name, so these can stand in for Gymnasium's.
@dataclass
class Discrete:
    n: int


@dataclass
class Box:
    low: float
    high: float
    shape: tuple[int, ...]
    dtype: str


class Recall:
    observation_space = Box(0.0, 1.0, (CUES,), "float32")
    action_space = Discrete(CUES)

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def reset(self, seed: int | None = None) -> tuple[NDArray[Any], dict[str, Any]]:
        self._cue, self._steps = int(self._random.integers(CUES)), 0
        return np.eye(CUES)[self._cue], {}

    def step(self, action: int) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        self._steps += 1
        is_last = self._steps > DELAY_STEPS
        return np.zeros(CUES), float(is_last and action == self._cue), is_last, False, {}
