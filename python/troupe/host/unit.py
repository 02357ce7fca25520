"""What one call of the factory made: a single env, or a vector env."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from troupe.host import spaces
from troupe.host.adapters import MASK, Masked
from troupe.host.errors import SetupError
from troupe.host.making import Maker

UNKNOWN_SCENE = -1
BUILD, RESET, STEP, VECTOR_STEP = CALLS = range(4)


class Unit:
    def __init__(
        self, maker: Maker, plan: dict[str, Any], data_root: str | None, status: memoryview
    ) -> None:
        self.group: int = plan["group"]
        self.row: int = plan["row"]
        self.seed: int = plan["seed"]
        self.status = status
        """Gets one of `codes` before each call of the env, so the actor can place a crash."""
        self.codes = [1 + plan["id"] * len(CALLS) + call for call in CALLS]
        self.is_new = True
        self.is_directed = self.is_resting = False
        """A directed env does not reset itself, but rests until it is given another episode."""
        self.resetting: Any = None
        """Which envs of a vector env will spend their next step on a reset, if any."""

        self._note_scenes(plan["scenes"])
        self.announce(BUILD)
        self.env = maker.make(
            scenes=list(self._scenes),
            num_envs=plan["size"],
            data_root=data_root,
            **{name: plan[name] for name in ("seed", "index", "device")},
        )
        self.is_vector = hasattr(self.env, "single_observation_space")
        self.size = int(self.env.num_envs) if self.is_vector else 1

        layers = [self.env]
        while (inner := getattr(layers[-1], "env", None)) is not None and inner not in layers:
            layers.append(inner)
        self.module = type(layers[-1]).__module__
        self._told = _first_with("set_scenes", layers)
        self.can_be_told = self._told is not None
        self._lister = _first_with("set_episode", layers)
        self.takes_episodes = self._lister is not None and self.size == 1

        self.notices: list[str] = []
        self._read_spaces(maker, _first_with("action_masks", layers))

    def announce(self, call: int) -> None:
        self.status[0] = self.codes[call]

    def set_scenes(self, scenes: list[dict[str, Any]]) -> None:
        before = self._scenes
        self._note_scenes(scenes)
        if self._told is not None and self._scenes != before:
            self.announce(BUILD)
            self._told.set_scenes(list(self._scenes))

    def direct(self, seed: int, episode: int | None) -> None:
        """For the next reset. `episode` is a place in the list of the unit's only scene."""
        self.seed, self.is_directed, self.is_resting, self.resetting = seed, True, False, None
        if episode is not None:
            self.announce(RESET)
            self._lister.set_episode(self._scenes[0], episode)

    def notice_mask(self, info: dict[str, Any]) -> None:
        """The spaces are fixed before any `info` is seen, so a mask there must be asked for."""
        if self.ignores_masks and MASK in info:
            self.notices.append(
                f'its info has an "{MASK}": set `env.action_mask` to "info" to use it'
            )

    def scene_id(self, reported: object) -> int:
        """From the `scene` that a reset's info may hold. An env with one scene need not say."""
        if len(self._scene_ids) == 1:
            return next(iter(self._scene_ids.values()))
        return self._scene_ids.get(str(reported), UNKNOWN_SCENE)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _read_spaces(self, maker: Maker, masker: Any) -> None:
        prefix = "single_" if self.is_vector else ""
        space = getattr(self.env, f"{prefix}observation_space")
        self.action_space = getattr(self.env, f"{prefix}action_space")
        is_auto = maker.mask_source == "auto"
        is_observed = is_auto and spaces.kind_of(space) == "Dict" and MASK in space.spaces

        seen = spaces.Flattener(maker.leave_out + [f"observation.{MASK}"] * is_observed)
        acted = spaces.Flattener()
        observation = seen.flatten(space, "observation") or {"tuple": []}
        action = acted.flatten(self.action_space, "action")
        for path in set(maker.leave_out).difference(seen.paths):
            [nearest] = difflib.get_close_matches(path, seen.paths, 1, 0)
            raise SetupError(f"`env.leave_out`: there is no `{path}`; the nearest is `{nearest}`")
        self.leaves, self.action_leaves, self.notices = seen.leaves, acted.leaves, seen.notices

        readers: list[tuple[Any, Callable[[Any, Any], Any]]] = [
            (maker.mask_source == "info", lambda _, info: info[MASK]),
            (is_observed, lambda observation, _: observation[MASK]),
            (is_auto and masker is not None, lambda *_: masker.action_masks()),
        ]
        read = next((read for applies, read in readers if applies), None)
        self.spaces = {"observation": observation, "action": action, "has_mask": read is not None}
        self.ignores_masks = is_auto and read is None
        if read is not None:
            shape = (spaces.count_options(action),)
            self.env = Masked(
                self.env, read, (self.size, *shape) if self.is_vector else shape, action
            )
            self.leaves = [replace(leaf, keys=(0, *leaf.keys)) for leaf in self.leaves]
            self.leaves.append(spaces.Leaf(MASK, (1,), np.dtype(bool), shape, False))

    def _note_scenes(self, scenes: list[dict[str, Any]]) -> None:
        self._scenes: list[str] = [scene["name"] for scene in scenes]
        self._scene_ids: dict[str, int] = {scene["name"]: scene["id"] for scene in scenes}


def _first_with(method: str, layers: list[Any]) -> Any:
    return next((layer for layer in layers if hasattr(layer, method)), None)
