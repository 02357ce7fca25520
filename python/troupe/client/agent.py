"""A policy with its own memory, for an ordinary Gymnasium loop."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any

from troupe.client.records import Step

if TYPE_CHECKING:
    from troupe.client.client import Client


class Agent:
    """Plays one env. Call `reset` whenever that is reset."""

    def __init__(self, client: Client, sample: bool, seed: int | None) -> None:
        self._client = client
        self._sample = sample
        self._random = random.Random(seed)
        self.last: Step | None = None
        """Of the latest action of this episode, as a batch of one."""

    def reset(self) -> None:
        self.last = None

    def act(self, observation: Any) -> int:
        state = self.last.state if self.last else None
        seed = self._random.getrandbits(64)
        self.last = self._client.act(
            observation, state, sample=self._sample, seed=seed, is_batch=False
        )
        return int(self.last.actions[0])
