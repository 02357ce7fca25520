"""What one call of the factory made: a single env, or a vector env."""

from __future__ import annotations

from typing import Any

from troupe.host import spaces
from troupe.host.errors import EnvError
from troupe.host.making import Maker

UNKNOWN_SCENE = -1


class Unit:
    def __init__(self, maker: Maker, plan: dict[str, Any], host_context: dict[str, Any]) -> None:
        self.group: int = plan["group"]
        self.row: int = plan["row"]
        self.seed: int = plan["seed"]
        self._index: int = plan["index"]
        self._scene_ids: dict[str, int] = dict(plan["scenes"])
        self.env = maker.make(
            scenes=list(self._scene_ids),
            seed=self.seed,
            index=self._index,
            num_envs=plan["size"],
            **host_context,
        )
        self.is_vector = hasattr(self.env, "single_observation_space")
        self.size = int(self.env.num_envs) if self.is_vector else 1

        prefix = "single_" if self.is_vector else ""
        observation_space = getattr(self.env, f"{prefix}observation_space")
        action_space = getattr(self.env, f"{prefix}action_space")
        observation, self.leaves = spaces.flatten(observation_space, "observation")
        action, _ = spaces.flatten(action_space, "action")
        self.spaces = {"observation": observation, "action": action}
        self.first_action = int(getattr(action_space, "start", 0))

    def scene_id(self, reported: object) -> int:
        """From the `scene` that a reset's info may hold. An env with one scene need not say."""
        if len(self._scene_ids) == 1:
            return next(iter(self._scene_ids.values()))
        return self._scene_ids.get(str(reported), UNKNOWN_SCENE)

    def failure(self, method: str) -> EnvError:
        """To be raised from the env's own exception."""
        scene = f" (scene {next(iter(self._scene_ids))!r})" if len(self._scene_ids) == 1 else ""
        return EnvError(f"env {self._index}{scene} failed in {method}")
