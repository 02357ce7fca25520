"""A policy with its own memory, for an ordinary Gymnasium loop."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any

from troupe.client.records import Step
from troupe.client.spaces import map_leaves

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

    def act(self, observation: Any, reward: float | None = None, action_mask: Any = None) -> Any:
        """`reward` is the last step's. It and the mask are needed only by a run that takes them."""
        inputs = {"action_mask": action_mask}
        if self.last:
            action = self._action(self.last)
            inputs.update(previous_action=action, previous_reward=reward, is_first=False)
        self.last = self._client.act(
            observation,
            self.last.state if self.last else None,
            sample=self._sample,
            seed=self._random.getrandbits(64),
            is_batch=False,
            **{name: value for name, value in inputs.items() if value is not None},
        )
        return self._action(self.last)

    @staticmethod
    def _action(step: Step) -> Any:
        def only_row(leaf: Any) -> Any:
            is_integer = leaf.ndim == 1 and leaf.dtype.kind == "i"
            return int(leaf[0]) if is_integer else leaf[0, ...].copy()

        return map_leaves(only_row, step.actions)
